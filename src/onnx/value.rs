//! What a graph takes and gives, and how it is read from a `.pb` file.

use std::fs::File;
use std::io::{Read, Seek, SeekFrom};
use std::path::{Component, Path};

use prost::Message;

use super::element::Element;
use super::proto::{self, Container, Type};
use crate::base::words::{self, count};
use crate::tensor::DType;

/// No protobuf message can be longer.
const LARGEST_MESSAGE: u64 = i32::MAX as u64;
/// The bytes in which a string's length is written ahead of it.
const PREFIX: usize = size_of::<u64>();

#[derive(Debug, Clone, PartialEq)]
pub enum Value {
    /// An optional with nothing in it. One that has something is that thing.
    None,
    Tensor(Array),
    Sequence(Vec<Value>),
}

/// A row-major tensor, with its bytes as the worker protocol has them.
#[derive(Debug, Clone, PartialEq)]
pub struct Array {
    pub element: Element,
    pub shape: Vec<usize>,
    pub bytes: Vec<u8>,
}

/// The bytes of a file that holds one message. The error is to follow the file's name.
pub fn read_message(path: &Path) -> Result<Vec<u8>, String> {
    let unreadable = |error| format!("cannot be read: {error}");
    match path.metadata().map_err(unreadable)? {
        about if !about.is_file() => Err("is not a file".into()),
        about if about.len() > LARGEST_MESSAGE => Err(format!(
            "is too large: it has {}, and a protobuf message has at most 2 GiB",
            words::bytes(about.len())
        )),
        about => {
            // Decoding copies the elements.
            crate::base::memory::require(2 * about.len() as usize).map_err(unreadable)?;
            std::fs::read(path).map_err(unreadable)
        }
    }
}

pub fn decode<M: Message + Default>(bytes: &[u8], what: &str) -> Result<M, String> {
    M::decode(bytes).map_err(|error| format!("is not an ONNX {what}: {error}"))
}

impl Value {
    /// The value with the name that its file gives it. Only `kind` can tell what a file holds.
    pub fn read(path: &Path, kind: &Type) -> Result<(String, Self), String> {
        let (bytes, folder) = (read_message(path)?, path.parent().unwrap_or(path));
        if kind.tensor.is_some() {
            let tensor: proto::Tensor = decode(&bytes, "tensor")?;
            return Ok((
                tensor.name.clone(),
                Self::Tensor(Array::of(tensor, folder)?),
            ));
        }
        let optional = kind.optional.is_some();
        let container: Container = decode(&bytes, if optional { "optional" } else { "sequence" })?;
        Ok((
            container.name.clone(),
            Self::of(container, optional, folder)?,
        ))
    }

    fn of(container: Container, optional: bool, folder: &Path) -> Result<Self, String> {
        let Container {
            tensors,
            sequences,
            optionals,
            ..
        } = container;
        let tensors = tensors
            .into_iter()
            .map(|tensor| Array::of(tensor, folder).map(Self::Tensor));
        let mut items = tensors
            .chain(
                sequences
                    .into_iter()
                    .map(|inner| Self::of(inner, false, folder)),
            )
            .chain(
                optionals
                    .into_iter()
                    .map(|inner| Self::of(inner, true, folder)),
            )
            .collect::<Result<Vec<_>, _>>()?;
        match (optional, items.len()) {
            (false, _) => Ok(Self::Sequence(items)),
            (true, ..=1) => Ok(items.pop().unwrap_or(Self::None)),
            (true, _) => Err("holds an optional with several values".into()),
        }
    }
}

fn elements(shape: &[usize]) -> Option<usize> {
    match shape.contains(&0) {
        true => Some(0),
        false => shape
            .iter()
            .try_fold(1_usize, |product, &size| product.checked_mul(size)),
    }
}

impl Array {
    /// `None` unless the bytes are just those of so many elements.
    pub fn new(element: Element, shape: Vec<usize>, bytes: Vec<u8>) -> Option<Self> {
        let wanted = elements(&shape)?;
        let array = Self {
            element,
            shape,
            bytes,
        };
        let fits = match element.size() {
            Some(size) => wanted.checked_mul(size) == Some(array.bytes.len()),
            None => {
                let strings = array.strings();
                let used: usize = strings.iter().map(|text| PREFIX + text.len()).sum();
                strings.len() == wanted && used == array.bytes.len()
            }
        };
        fits.then_some(array)
    }

    /// Of a tensor of strings.
    pub fn strings(&self) -> Vec<&[u8]> {
        let mut rest = &self.bytes[..];
        let next = || {
            let (length, tail) = rest.split_first_chunk::<PREFIX>()?;
            let text;
            (text, rest) = tail.split_at_checked(u64::from_le_bytes(*length).try_into().ok()?)?;
            Some(text)
        };
        std::iter::from_fn(next).collect()
    }

    fn of(mut tensor: proto::Tensor, folder: &Path) -> Result<Self, String> {
        let element = Element::of_code(tensor.element).ok_or(match tensor.element {
            0 => "holds a tensor with no element type".into(),
            code => format!("holds a tensor of the unknown element type {code}"),
        })?;
        let dims = std::mem::take(&mut tensor.dims);
        let shape: Option<Vec<usize>> = dims.iter().map(|&size| size.try_into().ok()).collect();
        let (wanted, shape) = shape
            .and_then(|shape| Some((elements(&shape)?, shape)))
            .ok_or_else(|| format!("holds a tensor of the impossible shape {dims:?}"))?;
        let raw = match tensor.external {
            true => Some(external(&tensor.whereabouts, folder)?),
            false => tensor.raw.take().filter(|_| element != Element::String),
        };
        let is_raw = raw.is_some();
        let stored = raw.unwrap_or_else(|| typed(&tensor, element));
        let held = stored.len();
        let bytes = match element {
            // Outside `raw_data`, 6-bit elements are not packed.
            Element::Small(small) if is_raw || small.bits != 6 => {
                let packed = wanted
                    .checked_mul(small.bits as usize)
                    .map(|bits| bits.div_ceil(8));
                (packed == Some(held)).then(|| small.unpack(&stored, wanted))
            }
            _ => Some(stored),
        };
        bytes
            .and_then(|bytes| Self::new(element, shape, bytes))
            .ok_or_else(|| {
                let held = match element {
                    Element::String => count(tensor.strings.len(), "string"),
                    _ => count(held, "byte"),
                };
                format!(
                    "holds {held} for a tensor of {} and the shape {dims:?}",
                    element.name()
                )
            })
    }
}

/// The elements, from whichever field holds those of this type when `raw_data` does not.
fn typed(tensor: &proto::Tensor, element: Element) -> Vec<u8> {
    use Element::{Complex, Plain};
    let size = element.size().unwrap_or(0);
    let narrowed = |word: u64| word.to_le_bytes().into_iter().take(size);
    match element {
        Plain(DType::F32) | Complex(DType::F32) => bytemuck::cast_slice(&tensor.floats).into(),
        Plain(DType::F64) | Complex(_) => bytemuck::cast_slice(&tensor.doubles).into(),
        Plain(DType::I64) => bytemuck::cast_slice(&tensor.int64s).into(),
        Plain(DType::U32 | DType::U64) => tensor
            .uint64s
            .iter()
            .flat_map(|&word| narrowed(word))
            .collect(),
        Element::String => {
            let framed = |text: &Vec<u8>| [&(text.len() as u64).to_le_bytes()[..], text].concat();
            tensor.strings.iter().flat_map(framed).collect()
        }
        _ => tensor
            .int32s
            .iter()
            .flat_map(|&word| narrowed(word as u64))
            .collect(),
    }
}

/// The elements of a tensor that keeps them in another file of its folder.
fn external(whereabouts: &[proto::Entry], folder: &Path) -> Result<Vec<u8>, String> {
    let field = |key| {
        whereabouts
            .iter()
            .find(|entry| entry.key == key)
            .map(|entry| &entry.value)
    };
    let location = Path::new(field("location").ok_or("does not say where its elements are")?);
    let trouble = |why: &str| format!("keeps its elements in {}, {why}", location.display());
    let path = folder.join(location);
    let inside = |part| matches!(part, Component::Normal(_) | Component::CurDir);
    if !location.components().all(inside) || !path.is_file() {
        return Err(trouble("which is not a file of its folder"));
    }
    let number = |key| field(key).map(|text| text.parse::<u64>()).transpose();
    let (Ok(offset), Ok(length)) = (number("offset"), number("length")) else {
        return Err(trouble("at an offset or length that is no number"));
    };
    let read = || {
        let (mut file, mut bytes, offset) = (File::open(&path)?, Vec::new(), offset.unwrap_or(0));
        let length = file
            .metadata()?
            .len()
            .saturating_sub(offset)
            .min(length.unwrap_or(u64::MAX));
        crate::base::memory::require(length as usize)?;
        file.seek(SeekFrom::Start(offset))?;
        file.take(length).read_to_end(&mut bytes).map(|_| bytes)
    };
    read().map_err(|error| trouble(&format!("which cannot be read: {error}")))
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    proptest! {
        #[test]
        fn any_tensor_is_whole_or_refused(
            dims in prop::collection::vec(prop_oneof![-1..4_i64, any::<i64>()], 0..4),
            element in 0..30,
            raw in prop::option::of(prop::collection::vec(any::<u8>(), 0..9)),
            int32s in prop::collection::vec(any::<i32>(), 0..5),
        ) {
            let tensor = proto::Tensor { dims, element, raw, int32s, ..Default::default() };
            if let Ok(Array { element, shape, bytes }) = Array::of(tensor, Path::new("")) {
                let size = element.size().unwrap_or(PREFIX);
                prop_assert_eq!(bytes.len(), crate::tensor::numel(&shape) * size);
            }
        }
    }
}
