//! A worker's results, checked against the files that they are said to lie in.

use std::time::Duration;

use indexmap::IndexMap;

use super::placement::Placed;
use crate::base::digest::checksum;
use crate::protocol::{CallError, Done, Value};
use crate::tensor::poison::Pattern;
use crate::tensor::{DType, Tensor, View, layout, numel, shape};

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

/// A write to memory that belongs to no element of an input.
pub struct StrayWrite {
    /// The first and the last place that was written, in elements from the input's first.
    pub first: isize,
    pub last: isize,
    /// Whether they lie in gaps between its elements, rather than out of its bounds.
    pub is_between: bool,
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
        if placed.is_dense() {
            return Some(stored.to_tensor());
        }
        let strides = placed.strides();
        let mut tensor = Tensor::zeros(dtype, shape);
        for (index, element) in tensor.bytes_mut().chunks_mut(dtype.size()).enumerate() {
            let location = placed.wire.start + shape::locate(index, shape, &strides);
            element.copy_from_slice(stored.raw(location, 1));
        }
        Some(tensor)
    }

    /// Whether a guarded call changed an input's bytes, shape or strides.
    pub fn changed(&self, name: &str) -> bool {
        if self.done.changed.iter().any(|changed| changed == name) {
            return true;
        }
        let Some(placed) = self.placed.get(name) else {
            return false;
        };
        if !self.storage_changed(placed) {
            return false;
        }
        let differs = |after: Tensor| checksum(after.bytes()) != placed.content_checksum;
        placed.is_dense() || self.after(name).is_some_and(differs)
    }

    /// What a guarded call wrote around an input, or in its gaps. Where inputs share a storage,
    /// only the first has any.
    pub fn stray_write(&self, name: &str) -> Option<StrayWrite> {
        let placed = self.placed.get(name)?;
        let shares_storage = |other: &&Placed| other.wire.offset == placed.wire.offset;
        let members: Vec<_> = self.placed.values().filter(shares_storage).collect();
        if !std::ptr::eq(members[0], placed) {
            return None;
        }
        let dtype = placed.dtype;
        let start = (placed.wire.offset / dtype.size() + placed.wire.start) as isize;
        let mut places = Vec::new();
        let mut add = |offset: usize, pattern: Pattern, bytes: &[u8]| {
            for index in pattern.overwritten(bytes) {
                places.push((offset / dtype.size() + index) as isize - start);
            }
        };
        for margin in placed.margins() {
            add(
                margin.start,
                placed.poison.of_margins(),
                &self.inputs[margin],
            );
        }
        if !placed.is_dense() && self.storage_changed(placed) {
            add(
                placed.wire.offset,
                placed.poison.of_gaps(),
                &self.without_elements(&members),
            );
        }
        let first = *places.iter().min()?;
        let last = *places.iter().max()?;
        let span = layout::span(&placed.wire.shape, &placed.strides());
        Some(StrayWrite {
            first,
            last,
            is_between: first >= 0 && last < span as isize,
        })
    }

    /// The storage of these inputs, with poison in place of their elements.
    fn without_elements(&self, members: &[&Placed]) -> Vec<u8> {
        let mut storage = self.storage(members[0]).to_vec();
        for placed in members {
            let mut blank = Tensor::zeros(placed.dtype, &placed.wire.shape);
            placed.poison.of_gaps().fill(blank.bytes_mut());
            let start = placed.wire.start * placed.dtype.size();
            layout::scatter(blank.view(), &placed.strides(), &mut storage[start..]);
        }
        storage
    }

    fn storage_changed(&self, placed: &Placed) -> bool {
        checksum(self.storage(placed)) != placed.storage_checksum
    }

    fn view<'v>(&'v self, value: &'v Value) -> Option<View<'v>> {
        let Value::Tensor(tensor) = value else {
            return None;
        };
        Some(View {
            dtype: DType::on_wire(&tensor.dtype)?,
            shape: &tensor.shape,
            bytes: &self.results[tensor.offset..][..tensor.bytes],
        })
    }

    fn storage(&self, placed: &Placed) -> &[u8] {
        &self.inputs[placed.range()]
    }
}
