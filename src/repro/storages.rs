//! Where a script puts each tensor of a call.

use indexmap::IndexMap;

use super::context::{Library, Storage, StorageView};
use crate::golden::Attempt;
use crate::tensor::poison::Poison;
use crate::tensor::{layout, npy};

/// The storages of the inputs and the upstream gradients.
pub fn of(attempt: &Attempt, library: Library) -> Vec<Storage> {
    let sharing = &attempt.case.sharing;
    let mut tensors = Vec::new();
    for (name, input) in &attempt.case.inputs {
        if !sharing.same_as.contains_key(name) {
            tensors.push((name.clone(), input));
        }
    }
    for grad in &attempt.upstream_grads {
        tensors.push((grad.label(), &grad.input));
    }

    let mut storages = IndexMap::new();
    for (name, input) in tensors {
        // An input's name has no space, so it is never that of a shared storage.
        let key = match sharing.buffers.get(&name) {
            Some(buffer) => format!("in {buffer}"),
            None => name.clone(),
        };
        let dtype = match library {
            Library::Numpy => npy::holding(input.source.dtype),
            Library::Torch | Library::Tinygrad => input.source.dtype,
        };
        let poison = Poison::new(dtype, storages.len());
        let storage = storages.entry(key).or_insert(Storage {
            dtype: dtype.name(),
            length: 0,
            poison: poison.of_margins().hex(),
            views: Vec::new(),
        });
        let shape = &input.source.shape;
        let strides = input.layout.strides_or_row_major(shape);
        let end = input.offset + layout::span(shape, &strides);
        storage.length = storage.length.max(end);
        storage.views.push(StorageView {
            name,
            strides: format!("{strides:?}"),
            offset: input.offset,
        });
    }
    storages.into_values().collect()
}
