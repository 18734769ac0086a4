//! Reads the results that were brought back to a case's folder.

use std::path::{Path, PathBuf};

use super::manifest::{Entry, MANIFEST, Manifest, read_json, unavailable};
use crate::backend::channel::Files;
use crate::protocol::{CallError, CallRequest, Defect, Done, Value};
use crate::tensor::file::{Place, Stated};
use crate::tensor::{Role, Tensor, TensorName, layout, npy, numel, shape};

/// `due` is the manifest that an export of the case would write now.
pub fn case(
    folder: &Path,
    due: &Manifest,
    call: &CallRequest,
    files: &mut Files,
) -> Result<Done, CallError> {
    if !folder.is_dir() {
        let folder = folder.display();
        return Err(unavailable(format!(
            "it was not exported: there is no {folder}"
        )));
    }
    if let Some(what) = difference(&read_json(&folder.join(MANIFEST))?, due) {
        let folder = folder.display();
        let message = format!("{folder} is from another export, with {what}: export it again");
        return Err(unavailable(message));
    }
    let mut done = Done {
        outputs: vec![Value::None; call.shapes.len()],
        ..Done::default()
    };
    let mut end = 0;
    for entry in &due.results {
        let name = TensorName::parse(&entry.name);
        let tensor = match result(folder, entry, &mut done.defects) {
            Ok(tensor) => tensor,
            // The outputs may yet show that the kernel is wrong.
            Err(error) if name.role() == Role::Gradient => {
                done.grads.clear();
                done.forward_only = true;
                done.unchecked = Some(error.message + "; --forward-only needs no gradients");
                break;
            }
            Err(error) => return Err(error),
        };
        match name.role() {
            Role::Gradient => done.grads.push(files.append_result(&tensor, &mut end)?),
            Role::After => update_input(&tensor, &name, due, files, &mut done),
            Role::Output => {
                let value = files.append_result(&tensor, &mut end)?;
                for (output, shaped) in done.outputs.iter_mut().zip(&call.shapes) {
                    if shaped.as_ref().is_some_and(|one| one.name == entry.name) {
                        *output = value.clone();
                    }
                }
            }
        }
    }
    Ok(done)
}

/// What the export has that the case does not, if anything. A run may leave out gradients.
fn difference(exported: &Manifest, due: &Manifest) -> Option<&'static str> {
    let are_among = |entries: &[Entry], others: &[Entry]| {
        let mut entries = entries.iter();
        entries.all(|entry| others.iter().any(|other| other.is_like(entry)))
    };
    if exported.case != due.case || exported.steps != due.steps {
        Some("another op or other attributes")
    } else if !are_among(&due.inputs, &exported.inputs) || due.inputs.len() != exported.inputs.len()
    {
        Some("other inputs")
    } else if exported.upstream.is_empty() && !due.upstream.is_empty() {
        Some("no gradients (see --forward-only)")
    } else if !are_among(&due.upstream, &exported.upstream) {
        Some("another upstream gradient")
    } else if !are_among(&due.results, &exported.results) {
        Some("other results")
    } else {
        None
    }
}

/// The result's file, which may have either extension.
fn file_of(folder: &Path, entry: &Entry) -> Result<PathBuf, CallError> {
    let named = folder.join(&entry.file);
    let mut found = vec![named.with_extension("npy"), named.with_extension("bin")];
    found.retain(|path| path.exists());
    match &found[..] {
        [] => Err(unavailable(format!("there is no {}", named.display()))),
        [only] => Ok(only.clone()),
        [first, ..] => {
            let first = first.display();
            Err(unavailable(format!(
                "{first} has a .bin file beside it: remove one"
            )))
        }
    }
}

fn result(folder: &Path, entry: &Entry, defects: &mut Vec<Defect>) -> Result<Tensor, CallError> {
    let path = file_of(folder, entry)?;
    let packing = entry.packing();
    let stated = Stated {
        dtype: Some(entry.dtype),
        shape: Some(entry.stored_shape.as_ref().unwrap_or(&entry.shape)),
    };
    let place = Place { path, name: None };
    let unreadable = |error| unavailable(format!("cannot read {}: {error}", place.path.display()));
    let mut tensor = place.read(stated).map_err(unreadable)?;
    if tensor.dtype != entry.dtype && tensor.dtype == npy::holding(entry.dtype) {
        // numpy lacks the dtype, so the file may have its values in a wider one.
        let narrowed = tensor.cast(entry.dtype);
        let mut pairs = narrowed
            .view()
            .to_values()
            .into_iter()
            .zip(tensor.view().to_values());
        if pairs.all(|(narrow, wide)| narrow == wide || wide.is_nan()) {
            tensor = narrowed;
        }
    }
    let Some(packing) = packing.filter(|packing| packing.stored == tensor.shape) else {
        return Ok(tensor);
    };
    if let Some(message) = packing.dirty_padding(tensor.view(), numel(&entry.shape)) {
        let tensor = entry.name.clone();
        defects.push(Defect { tensor, message });
    }
    Ok(packing.unpack(tensor.view(), &entry.shape))
}

/// Puts a tensor where the kernel would have left it.
fn update_input(
    tensor: &Tensor,
    name: &TensorName,
    due: &Manifest,
    files: &mut Files,
    done: &mut Done,
) {
    let mut inputs = due.inputs.iter();
    let input = inputs.find(|input| input.name == name.subject());
    let Some(wire) = input.and_then(|input| input.place.as_ref()) else {
        return;
    };
    if tensor.shape != wire.shape || tensor.dtype.name() != wire.dtype {
        done.defects.push(Defect {
            tensor: name.to_string(),
            message: format!(
                "it is {} {:?}, and should be {} {:?}",
                tensor.dtype, tensor.shape, wire.dtype, wire.shape
            ),
        });
        return;
    }
    let strides = wire.strides.clone();
    let strides = strides.unwrap_or_else(|| shape::strides(&wire.shape));
    let start = wire.offset + wire.start * tensor.dtype.size();
    layout::scatter(
        tensor.view(),
        &strides,
        &mut files.inputs.bytes_mut()[start..],
    );
}
