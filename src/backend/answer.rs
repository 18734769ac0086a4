//! A worker's results, checked against the files that they are said to lie in.

use std::time::Duration;

use indexmap::IndexMap;

use super::job::Placed;
use crate::base::digest::checksum;
use crate::protocol::{self, Done, Value};
use crate::tensor::{DType, Tensor, View, numel, shape};

/// It borrows the worker's memory, which the next call overwrites.
pub struct Answer<'a> {
    pub done: Done,
    pub placed: IndexMap<String, Placed>,
    /// The time that it took to make the inputs, and then to get the reply.
    pub placing: Duration,
    pub calling: Duration,
    pub(super) inputs: &'a [u8],
    pub(super) results: &'a [u8],
}

/// The end of the last result, or what is wrong with the description of one.
pub fn extent(done: &Done, available: usize) -> Result<usize, String> {
    let end = |value: &Value| match value {
        Value::None => Ok(0),
        Value::Tensor(tensor) => {
            let size = DType::try_from(tensor.dtype.clone())?.size();
            let whole = numel(&tensor.shape).checked_mul(size) == Some(tensor.bytes);
            let end = tensor.offset.saturating_add(tensor.bytes);
            match whole && tensor.strides.is_none() && end <= available {
                true => Ok(end),
                false => Err("a result does not lie row-major within the outputs file".to_owned()),
            }
        }
        _ => Err("a result is not a tensor".into()),
    };
    done.outputs
        .iter()
        .chain(&done.grads)
        .try_fold(0, |last, value| Ok(end(value)?.max(last)))
}

impl Answer<'_> {
    fn view<'v>(&'v self, value: Option<&'v Value>) -> Option<View<'v>> {
        let Value::Tensor(protocol::WireTensor {
            dtype,
            shape,
            offset,
            bytes,
            ..
        }) = value?
        else {
            return None;
        };
        Some(View {
            dtype: DType::parse(dtype)?,
            shape,
            bytes: &self.results[*offset..][..*bytes],
        })
    }

    pub fn outputs(&self) -> Vec<Option<View<'_>>> {
        self.done
            .outputs
            .iter()
            .map(|value| self.view(Some(value)))
            .collect()
    }

    /// By the position in `wrt`.
    pub fn grad(&self, index: usize) -> Option<View<'_>> {
        self.view(self.done.grads.get(index))
    }

    fn storage(&self, placed: &Placed) -> &[u8] {
        &self.inputs[placed.wire.offset..][..placed.wire.bytes]
    }

    /// An input as the call left it.
    pub fn after(&self, name: &str) -> Option<Tensor> {
        let placed = self.placed.get(name)?;
        let (dtype, shape) = (placed.dtype, &placed.wire.shape);
        let stored = View {
            dtype,
            shape,
            bytes: self.storage(placed),
        };
        let Some(strides) = &placed.wire.strides else {
            return Some(stored.to_tensor());
        };
        let mut tensor = Tensor::zeros(dtype, shape);
        for (index, bytes) in tensor.bytes_mut().chunks_mut(dtype.size()).enumerate() {
            bytes.copy_from_slice(stored.raw(shape::locate(index, shape, strides), 1));
        }
        Some(tensor)
    }

    /// Whether a judged call changed an input's bytes, shape or strides.
    pub fn changed(&self, name: &str) -> bool {
        self.done.changed.iter().any(|changed| changed == name)
            || self
                .placed
                .get(name)
                .is_some_and(|p| checksum(self.storage(p)) != p.storage)
    }
}
