//! Values on their way to a worker and back.

use std::ops::Range;

use super::element::Element;
use super::value::{Array, Value};
use crate::protocol::{self, ALIGNMENT};

/// What the inputs file is to hold.
#[derive(Default)]
pub struct Parcel(pub Vec<u8>);

impl Parcel {
    pub fn tensor(&mut self, dtype: &str, shape: &[usize], bytes: &[u8]) -> protocol::WireTensor {
        let offset = self.0.len().next_multiple_of(ALIGNMENT);
        self.0.resize(offset, 0);
        self.0.extend(bytes);
        let (dtype, shape) = (dtype.into(), shape.into());
        protocol::WireTensor {
            dtype,
            shape,
            strides: None,
            format: None,
            c0: None,
            offset,
            bytes: bytes.len(),
        }
    }

    /// The value as a message has it, and the bytes that it takes up.
    pub fn add(&mut self, value: &Value) -> (protocol::Value, Range<usize>) {
        let start = self.0.len();
        let described = match value {
            Value::None => protocol::Value::None,
            Value::Tensor(Array {
                element,
                shape,
                bytes,
            }) => protocol::Value::Tensor(self.tensor(element.name(), shape, bytes)),
            Value::Sequence(items) => {
                protocol::Value::Sequence(items.iter().map(|item| self.add(item).0).collect())
            }
        };
        (described, start..self.0.len())
    }
}

/// A result, or what is wrong with its description.
pub fn receive(value: &protocol::Value, results: &[u8]) -> Result<Value, String> {
    match value {
        protocol::Value::None => Ok(Value::None),
        protocol::Value::Sequence(items) => {
            let items = items.iter().map(|item| receive(item, results));
            items.collect::<Result<_, _>>().map(Value::Sequence)
        }
        protocol::Value::Tensor(tensor) => {
            let element = Element::named(&tensor.dtype)
                .ok_or_else(|| format!("unknown dtype `{}`", tensor.dtype))?;
            let bytes = results
                .get(tensor.offset..)
                .and_then(|rest| rest.get(..tensor.bytes));
            bytes
                .filter(|_| tensor.strides.is_none())
                .and_then(|bytes| Array::new(element, tensor.shape.clone(), bytes.into()))
                .map(Value::Tensor)
                .ok_or("a result does not lie row-major within the outputs file".into())
        }
        _ => Err("a result is not a tensor, a sequence or `none`".into()),
    }
}
