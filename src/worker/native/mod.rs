//! The worker behind `c@LIBRARY`: opcheck itself, in a child process. See `docs/native.md`.

mod abi;
mod argument;
mod buffer;
mod float_environment;
mod form;
mod guard;
mod library;
mod pass;

use std::ffi::CString;
use std::path::Path;
use std::process::ExitCode;

use buffer::Buffer;
use guard::{POISON, SECOND_POISON};
use library::Library;
use pass::{Pass, Plan};

use super::Error;
use super::files::Files;
use super::serve::{self, Started};
use crate::base::digest::sha256;
use crate::base::words::{count, grouped};
use crate::protocol::{ALIASED, CallRequest, Defect, Done, Hello, Ready, Value};
use crate::tensor::{numel, shape};

/// The argument with which opcheck starts itself as this worker.
pub const COMMAND: &str = "native-worker";

pub fn main() -> ExitCode {
    serve::serve(start)
}

fn start(hello: &Hello) -> Result<Started<'static>, Error> {
    let library = Library::open(Path::new(hello.file.as_deref().unwrap_or_default()))?;
    // If the user names no function, each op has its own, and may or may not have a backward one.
    let function = hello.function.clone();
    let mut gradients = true;
    if let Some(function) = &function {
        if library.kernel(function).is_none() {
            return Err(Error::failed(not_exported(&library, function)));
        }
        gradients = library.backward_kernel(function).is_some();
    }
    let checksum = sha256(&std::fs::read(&library.path)?);
    let mut layouts = library.layouts();
    layouts.push(ALIASED.into());
    let ready = Ready {
        framework: "c".into(),
        version: checksum[..12].into(),
        device: hello.device.as_deref().unwrap_or("cpu").into(),
        gradients,
        layouts,
        buffers: true,
        ..Ready::default()
    };
    Ok(Started {
        ready,
        answer: Box::new(move |request, files| {
            let function = function.as_ref().unwrap_or(&request.op.name);
            answer(&plan(&library, function, request)?, files)
        }),
    })
}

fn not_exported(library: &Library, function: &str) -> String {
    let path = library.path.display();
    format!("{path} exports no function `{function}`; in C++, it needs `extern \"C\"`")
}

/// Finds the kernels for a request, unless it is of a kind that a C library cannot serve.
fn plan<'a>(
    library: &'a Library,
    function: &str,
    request: &'a CallRequest,
) -> Result<Plan<'a>, Error> {
    let Some(forward) = library.kernel(function) else {
        return Err(Error::unsupported(not_exported(library, function)));
    };
    if !request.then.is_empty() {
        return Err(Error::unsupported(
            "C has no ops of its own for `then`: use `fused: true`",
        ));
    }
    // The runner asks for poison in every call whose results it judges.
    let is_for_reference = !request.poison;
    if is_for_reference {
        return Err(Error::unsupported(
            "a C library cannot be a reference, as nothing gives its outputs' shapes",
        ));
    }
    let backward = if request.wrt.is_empty() {
        None
    } else {
        library.backward_kernel(function)
    };
    Ok(Plan {
        library,
        request,
        op: CString::new(request.op.name.as_str())?,
        forward,
        backward,
    })
}

fn answer(plan: &Plan, files: &mut Files) -> Result<Done, Error> {
    let pass = plan.run(files, POISON)?;
    let mut defects = stray_writes(&pass);
    defects.extend(unwritten_results(&pass, plan, files)?);
    let times = match plan.request.timing {
        Some(timing) => timing.measure(|| plan.run(files, POISON).map(|pass| pass.times))?,
        None => pass.times,
    };

    write_back(&pass, files)?;
    let has_backward = plan.backward.is_some();
    let mut done = Done {
        forward_ms: times.forward_ms,
        backward_ms: has_backward.then_some(times.backward_ms),
        forward_only: !has_backward && !plan.request.wrt.is_empty(),
        defects,
        ..Done::default()
    };
    for output in &pass.outputs {
        done.outputs.push(match output {
            Some(buffer) => put(buffer, files)?,
            None => Value::None,
        });
    }
    for grad in &pass.grads {
        let form = &grad.form;
        let total = total_gradient(&pass, grad);
        done.grads
            .push(files.put(form.dtype.name(), &form.shape, &total)?);
    }
    Ok(done)
}

/// Inputs that share a storage each have a copy of it, so only the bytes that changed go back.
fn write_back(pass: &Pass, files: &Files) -> Result<(), Error> {
    let mut originals = Vec::new();
    for input in &pass.inputs {
        originals.push(files.read(input.place)?);
    }
    for (input, original) in pass.inputs.iter().zip(originals) {
        let after = input.buffer.unpacked();
        if after == original {
            continue;
        }
        let mut merged = files.read(input.place)?;
        for (index, byte) in after.into_iter().enumerate() {
            if byte != original[index] {
                merged[index] = byte;
            }
        }
        files.write_back(input.place, &merged)?;
    }
    Ok(())
}

/// The gradient of a tensor is the sum of those of the arguments that it was passed for.
fn total_gradient(pass: &Pass, grad: &Buffer) -> Vec<u8> {
    let identity = |grad: &Buffer| pass.identities[grad.form.name.subject()];
    let mut bytes = grad.unpacked();
    if identity(grad).is_none() {
        return bytes;
    }
    let dtype = grad.form.dtype;
    let mut total = vec![0.0; numel(&grad.form.shape)];
    let mut part = total.clone();
    for other in pass
        .grads
        .iter()
        .filter(|other| identity(other) == identity(grad))
    {
        dtype.decode(&other.unpacked(), &mut part);
        for (sum, term) in total.iter_mut().zip(&part) {
            *sum += term;
        }
    }
    dtype.encode(&total, &mut bytes);
    bytes
}

fn put(buffer: &Buffer, files: &mut Files) -> Result<Value, Error> {
    let form = &buffer.form;
    Ok(files.put(form.dtype.name(), &form.shape, &buffer.unpacked())?)
}

fn defect(buffer: &Buffer, message: String) -> Defect {
    Defect {
        tensor: buffer.form.name.to_string(),
        message,
    }
}

/// Finds writes outside a buffer, and padding that is not zero.
fn stray_writes(pass: &Pass) -> Vec<Defect> {
    let mut defects = Vec::new();
    for buffer in pass.buffers() {
        if let Some(message) = buffer.overrun() {
            defects.push(defect(buffer, message));
        }
        if let Some(message) = buffer.dirty_padding() {
            defects.push(defect(buffer, message));
        }
    }
    defects
}

/// Finds elements of the results that still hold the poison. One may equal the poison by chance,
/// so it counts only if it also holds a different poison after a second pass.
fn unwritten_results(pass: &Pass, plan: &Plan, files: &Files) -> Result<Vec<Defect>, Error> {
    let suspects: Vec<_> = pass
        .results()
        .map(|buffer| buffer.holding(POISON))
        .collect();
    if suspects.iter().all(Vec::is_empty) {
        return Ok(Vec::new());
    }
    let second_pass = plan.run(files, SECOND_POISON)?;
    let mut defects = Vec::new();
    for (buffer, mut unwritten) in second_pass.results().zip(suspects) {
        let still_poisoned = buffer.holding(SECOND_POISON);
        unwritten.retain(|index| still_poisoned.binary_search(index).is_ok());
        let Some(&first) = unwritten.first() else {
            continue;
        };
        let number = grouped(unwritten.len());
        let all = count(numel(&buffer.form.shape), "element");
        let first = shape::coordinates(first, &buffer.form.shape);
        let message = format!(
            "the kernel left {number} of {all} unwritten, or added to them, from {first:?}"
        );
        defects.push(defect(buffer, message));
    }
    Ok(defects)
}
