//! A worker's results, checked against the files that they are said to lie in.

use std::time::Duration;

use indexmap::IndexMap;

use super::placement::Placed;
use crate::base::digest::checksum;
use crate::protocol::{CallError, Done, Value};
use crate::tensor::{DType, Tensor, View, numel, shape};

/// The results of a call. They borrow the worker's memory, which the next call overwrites.
pub struct Answer<'a> {
    pub done: Done,
    /// Where each input was put, by name.
    pub placed: IndexMap<String, Placed>,
    /// The time that it took to make the inputs.
    pub placing: Duration,
    /// The time from then until the reply had come.
    pub calling: Duration,
    pub(super) inputs: &'a [u8],
    pub(super) results: &'a [u8],
}

/// Checks that every result is a row-major tensor within a file of `file_size` bytes. Returns
/// where the last of them ends.
pub fn check_results(done: &Done, file_size: usize) -> Result<usize, CallError> {
    let mut last_end = 0;
    for value in done.outputs.iter().chain(&done.grads) {
        let tensor = match value {
            Value::None => continue,
            Value::Tensor(tensor) => tensor,
            _ => return Err(CallError::breach("a result is not a tensor")),
        };
        let dtype = DType::try_from(tensor.dtype.clone()).map_err(CallError::breach)?;
        let is_dense = numel(&tensor.shape).checked_mul(dtype.size()) == Some(tensor.bytes);
        let end = tensor.offset.saturating_add(tensor.bytes);
        if !is_dense || tensor.strides.is_some() || end > file_size {
            let why = "a result does not lie row-major within the outputs file";
            return Err(CallError::breach(why));
        }
        last_end = last_end.max(end);
    }
    Ok(last_end)
}

impl Answer<'_> {
    /// The outputs in order, with `None` where the kernel gave none.
    pub fn outputs(&self) -> Vec<Option<View<'_>>> {
        let outputs = &self.done.outputs;
        outputs.iter().map(|value| self.view(value)).collect()
    }

    /// The gradient of the input at this position in the job's `wrt`.
    pub fn grad(&self, index: usize) -> Option<View<'_>> {
        self.view(self.done.grads.get(index)?)
    }

    /// An input as the call left it.
    pub fn after(&self, name: &str) -> Option<Tensor> {
        let placed = self.placed.get(name)?;
        let dtype = placed.dtype;
        let shape = &placed.wire.shape;
        let stored = View {
            dtype,
            shape,
            bytes: self.storage(placed),
        };
        let Some(strides) = &placed.wire.strides else {
            return Some(stored.to_tensor());
        };
        let mut tensor = Tensor::zeros(dtype, shape);
        for (index, element) in tensor.bytes_mut().chunks_mut(dtype.size()).enumerate() {
            let location = shape::locate(index, shape, strides);
            element.copy_from_slice(stored.raw(location, 1));
        }
        Some(tensor)
    }

    /// Whether a guarded call changed an input's bytes, shape or strides.
    pub fn changed(&self, name: &str) -> bool {
        if self.done.changed.iter().any(|changed| changed == name) {
            return true;
        }
        self.placed
            .get(name)
            .is_some_and(|placed| checksum(self.storage(placed)) != placed.storage_checksum)
    }

    fn view<'v>(&'v self, value: &'v Value) -> Option<View<'v>> {
        let Value::Tensor(tensor) = value else {
            return None;
        };
        Some(View {
            dtype: DType::parse(&tensor.dtype)?,
            shape: &tensor.shape,
            bytes: &self.results[tensor.offset..][..tensor.bytes],
        })
    }

    fn storage(&self, placed: &Placed) -> &[u8] {
        &self.inputs[placed.range()]
    }
}
