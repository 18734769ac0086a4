//! The worker behind `c@LIBRARY`: opcheck itself, in a child process. See `docs/native.md`.

mod abi;
mod buffer;
mod guard;
mod pass;

use std::ffi::CString;
use std::path::Path;
use std::process::ExitCode;

use abi::Library;
use buffer::Buffer;
use guard::PATTERNS;
use pass::{Pass, Plan};

use super::Error;
use super::serve::{self, Files, timed};
use crate::base::digest::sha256;
use crate::base::words::{count, grouped};
use crate::protocol::{CallRequest, Defect, Done, Ready, Value};
use crate::tensor::{numel, shape};

/// The argument with which opcheck starts itself as this worker.
pub const COMMAND: &str = "native-worker";

pub fn main() -> ExitCode {
    serve::serve(|hello| {
        let library = Library::open(Path::new(hello.file.as_deref().unwrap_or_default()))?;
        let symbol = hello.function.clone();
        if let Some(symbol) = symbol
            .as_ref()
            .filter(|symbol| library.kernel(symbol).is_none())
        {
            return Err(Error::failed(absent(&library, symbol)));
        }
        let ready = Ready {
            framework: "c".into(),
            version: sha256(&std::fs::read(&library.path)?)[..12].into(),
            device: hello.device.clone().unwrap_or("cpu".into()),
            gradients: symbol
                .as_ref()
                .is_none_or(|own| library.kernel(&format!("{own}_backward")).is_some()),
            layouts: library.layouts(),
            buffers: true,
            ..Ready::default()
        };
        Ok((ready, move |call: &CallRequest, files: &mut Files| {
            answer(
                &library,
                symbol.as_ref().unwrap_or(&call.op.name),
                call,
                files,
            )
        }))
    })
}

fn absent(library: &Library, symbol: &str) -> String {
    format!(
        "{} exports no function `{symbol}`; in C++, it needs `extern \"C\"`",
        library.path.display()
    )
}

fn answer(
    library: &Library,
    symbol: &str,
    call: &CallRequest,
    files: &mut Files,
) -> Result<Done, Error> {
    let forward = library
        .kernel(symbol)
        .ok_or_else(|| Error::unsupported(absent(library, symbol)))?;
    if !call.then.is_empty() {
        return Err(Error::unsupported(
            "C has no ops of its own for `then`: use `fused: true`",
        ));
    }
    if !call.poison {
        return Err(Error::unsupported(
            "a C library cannot be a reference, as nothing gives its outputs' shapes",
        ));
    }
    let backward = library
        .kernel(&format!("{symbol}_backward"))
        .filter(|_| !call.wrt.is_empty());
    let plan = Plan {
        library,
        call,
        op: CString::new(call.op.name.as_str())?,
        forward,
        backward,
    };
    let pass = plan.run(files, PATTERNS[0])?;
    let defects = defects(&pass, || plan.run(files, PATTERNS[1]))?;
    let time = || Ok(plan.run(files, PATTERNS[0])?.milliseconds);
    let [forward_ms, backward_ms] = call
        .timing
        .map_or(Ok(pass.milliseconds), |own| timed(own, time))?;

    for (place, buffer) in &pass.given {
        files.write_back(place, &buffer.unpacked())?;
    }
    let mut put = |buffer: Option<&Buffer>| {
        buffer.map_or(Ok(Value::None), |own| {
            files.put(own.form.dtype.name(), &own.form.shape, &own.unpacked())
        })
    };
    Ok(Done {
        outputs: pass
            .outputs
            .iter()
            .map(|own| put(own.as_ref()))
            .collect::<Result<_, _>>()?,
        grads: pass
            .grads
            .iter()
            .map(|own| put(Some(own)))
            .collect::<Result<_, _>>()?,
        forward_ms,
        backward_ms: backward.map(|_| backward_ms),
        forward_only: backward.is_none() && !call.wrt.is_empty(),
        defects,
        ..Done::default()
    })
}

/// A result may equal the poison by chance, so one that does is tried `again` on another.
fn defects<'a>(
    pass: &Pass,
    again: impl FnOnce() -> Result<Pass<'a>, Error>,
) -> Result<Vec<Defect>, Error> {
    let mut defects = Vec::new();
    let mut note = |own: &Buffer, message| {
        defects.push(Defect {
            tensor: own.form.name.clone(),
            message,
        })
    };
    for buffer in pass.buffers() {
        buffer
            .overrun()
            .into_iter()
            .chain(buffer.dirty_padding())
            .for_each(|why| note(buffer, why));
    }
    let suspects: Vec<_> = pass
        .results()
        .map(|buffer| buffer.holding(PATTERNS[0]))
        .collect();
    if suspects.iter().any(|own| !own.is_empty()) {
        let second = again()?;
        for (buffer, mut unwritten) in second.results().zip(suspects) {
            let still = buffer.holding(PATTERNS[1]);
            unwritten.retain(|index| still.binary_search(index).is_ok());
            if let Some(&first) = unwritten.first() {
                let (shape, number) = (&buffer.form.shape, grouped(unwritten.len()));
                let (all, first) = (
                    count(numel(shape), "element"),
                    shape::coordinates(first, shape),
                );
                note(
                    buffer,
                    format!(
                        "the kernel left {number} of {all} unwritten, or added to them, from {first:?}"
                    ),
                );
            }
        }
    }
    Ok(defects)
}
