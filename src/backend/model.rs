//! Backends that run whole ONNX models.

use super::Backend;
use crate::protocol::{ALIGNMENT, CallError, Done, Inference, Request, Value};

/// The results of a model. They borrow the worker's memory, which the next request overwrites.
pub struct Inferred<'a> {
    pub done: Done,
    /// The inputs file, as the worker left it.
    pub inputs: &'a [u8],
    pub results: &'a [u8],
}

impl Backend {
    /// The same backend with workers that take [`Self::infer`] in place of [`Self::call`].
    pub fn for_models(self) -> Self {
        Self {
            runs_models: true,
            worker: None,
            ..self
        }
    }

    /// Runs a model. The offsets in the request refer to `inputs`.
    pub fn infer(&mut self, request: Inference, inputs: &[u8]) -> Result<Inferred<'_>, CallError> {
        let worker = self.worker()?;
        let files = &mut worker.files;
        files.inputs.grow(inputs.len().max(ALIGNMENT))?;
        files.inputs.bytes_mut()[..inputs.len()].copy_from_slice(inputs);
        files.inputs_used = inputs.len();
        worker.poison();

        let request = Request::Infer(request);
        let (done, worker) = self.exchange(&request, self.timeout, check_results)?;
        Ok(Inferred {
            done,
            inputs: worker.files.inputs.bytes(),
            results: worker.files.results.bytes(),
        })
    }
}

/// A model's results may be sequences, and of any element type, so only their extent is checked.
fn check_results(done: &Done, file_size: usize) -> Result<usize, CallError> {
    let end = last_end(&done.outputs);
    if end > file_size {
        let why = "a result does not lie within the outputs file";
        return Err(CallError::breach(why));
    }
    Ok(end)
}

/// Where the last of these values' tensors ends.
fn last_end(values: &[Value]) -> usize {
    let ends = values.iter().map(|value| match value {
        Value::Tensor(tensor) => tensor.offset.saturating_add(tensor.bytes),
        Value::Sequence(items) => last_end(items),
        _ => 0,
    });
    ends.max().unwrap_or(0)
}
