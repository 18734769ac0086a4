//! What a graph takes and gives.

use crate::tensor::{DType, View};

/// The size of the length that is written ahead of each string.
pub const LENGTH_SIZE: usize = size_of::<u64>();

#[derive(Debug, Clone, PartialEq)]
pub enum Value {
    /// An optional with nothing in it. One that has something is that thing.
    None,
    Tensor(Array),
    Sequence(Vec<Value>),
}

pub struct NamedValue {
    pub name: String,
    pub value: Value,
}

/// A row-major tensor, with its bytes as the worker protocol has them.
#[derive(Debug, Clone, PartialEq)]
pub struct Array {
    pub dtype: DType,
    pub shape: Vec<usize>,
    pub bytes: Vec<u8>,
}

/// The number of elements, unless it overflows.
pub fn checked_numel(shape: &[usize]) -> Option<usize> {
    if shape.contains(&0) {
        return Some(0);
    }
    let mut sizes = shape.iter();
    sizes.try_fold(1_usize, |product, &size| product.checked_mul(size))
}

/// The bytes of a tensor of these strings.
pub fn join_strings(strings: &[Vec<u8>]) -> Vec<u8> {
    let mut bytes = Vec::new();
    for text in strings {
        bytes.extend((text.len() as u64).to_le_bytes());
        bytes.extend(text);
    }
    bytes
}

/// The first string in the bytes of a tensor, and the bytes after it.
fn split_string(bytes: &[u8]) -> Option<(&[u8], &[u8])> {
    let (length, rest) = bytes.split_first_chunk::<LENGTH_SIZE>()?;
    let length = usize::try_from(u64::from_le_bytes(*length)).ok()?;
    rest.split_at_checked(length)
}

impl Array {
    /// Gives `None` unless the bytes hold just as many elements as the shape has.
    pub fn new(dtype: DType, shape: Vec<usize>, bytes: Vec<u8>) -> Option<Self> {
        let wanted = checked_numel(&shape)?;
        let array = Self {
            dtype,
            shape,
            bytes,
        };
        let fits = if dtype == DType::String {
            let strings = array.strings();
            let used: usize = strings.iter().map(|text| LENGTH_SIZE + text.len()).sum();
            strings.len() == wanted && used == array.bytes.len()
        } else {
            wanted.checked_mul(dtype.size()) == Some(array.bytes.len())
        };
        fits.then_some(array)
    }

    pub fn view(&self) -> View<'_> {
        View {
            dtype: self.dtype,
            shape: &self.shape,
            bytes: &self.bytes,
        }
    }

    /// The elements of a tensor of strings.
    pub fn strings(&self) -> Vec<&[u8]> {
        let mut strings = Vec::new();
        let mut rest = &self.bytes[..];
        while let Some((text, after)) = split_string(rest) {
            strings.push(text);
            rest = after;
        }
        strings
    }
}
