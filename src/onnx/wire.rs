//! Values on their way to a worker and back.

use super::value::{Array, Value};
use crate::protocol::{self, ALIGNMENT, WireTensor};
use crate::tensor::{DType, UnknownDType};

/// What is wrong with a worker's description of a result.
#[derive(Debug, thiserror::Error)]
pub enum ResultError {
    #[error(transparent)]
    DType(#[from] UnknownDType),
    #[error("a result does not lie row-major within the outputs file")]
    Misplaced,
    #[error("a result is not a tensor, a sequence or `none`")]
    NotAValue,
}

/// What the inputs file of a call is to hold.
#[derive(Default)]
pub struct InputsFile {
    pub bytes: Vec<u8>,
}

impl InputsFile {
    /// Appends a tensor, and describes it for the request.
    pub fn add_tensor(&mut self, dtype: DType, shape: &[usize], bytes: &[u8]) -> WireTensor {
        let offset = self.bytes.len().next_multiple_of(ALIGNMENT);
        self.bytes.resize(offset, 0);
        self.bytes.extend(bytes);
        WireTensor {
            dtype: dtype.name().into(),
            shape: shape.into(),
            offset,
            bytes: bytes.len(),
            ..WireTensor::default()
        }
    }

    /// Appends the tensors in a value, and describes it for the request.
    pub fn add_value(&mut self, value: &Value) -> protocol::Value {
        match value {
            Value::None => protocol::Value::None,
            Value::Tensor(array) => {
                let tensor = self.add_tensor(array.dtype, &array.shape, &array.bytes);
                protocol::Value::Tensor(tensor)
            }
            Value::Sequence(items) => {
                let items = items.iter().map(|item| self.add_value(item));
                protocol::Value::Sequence(items.collect())
            }
        }
    }
}

/// Copies a result out of the outputs file.
pub fn receive(value: &protocol::Value, outputs: &[u8]) -> Result<Value, ResultError> {
    match value {
        protocol::Value::None => Ok(Value::None),
        protocol::Value::Tensor(tensor) => receive_tensor(tensor, outputs).map(Value::Tensor),
        protocol::Value::Sequence(items) => {
            let items = items.iter().map(|item| receive(item, outputs));
            Ok(Value::Sequence(items.collect::<Result<_, _>>()?))
        }
        _ => Err(ResultError::NotAValue),
    }
}

fn receive_tensor(tensor: &WireTensor, outputs: &[u8]) -> Result<Array, ResultError> {
    let dtype = DType::named(&tensor.dtype).ok_or_else(|| UnknownDType {
        name: tensor.dtype.clone(),
    })?;
    if tensor.strides.is_some() {
        return Err(ResultError::Misplaced);
    }
    let end = tensor.offset.saturating_add(tensor.bytes);
    let bytes = outputs
        .get(tensor.offset..end)
        .ok_or(ResultError::Misplaced)?;
    Array::new(dtype, tensor.shape.clone(), bytes.into()).ok_or(ResultError::Misplaced)
}
