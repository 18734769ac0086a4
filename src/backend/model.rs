//! Backends that run whole ONNX models.

use super::Backend;
use crate::protocol::{ALIGNMENT, CallError, Done, Inference, Request, Value};

/// It borrows the worker's memory, which the next request overwrites.
pub struct Inferred<'a> {
    pub done: Done,
    /// The inputs file, as the worker left it.
    pub inputs: &'a [u8],
    pub results: &'a [u8],
}

impl Backend {
    /// Its workers will take [`Self::infer`], in place of [`Self::call`].
    pub fn for_models(self) -> Self {
        Self {
            models: true,
            worker: None,
            ..self
        }
    }

    /// `inputs` is what the offsets in the request refer to.
    pub fn infer(&mut self, request: Inference, inputs: &[u8]) -> Result<Inferred<'_>, CallError> {
        let timeout = self.patience.timeout;
        let worker = self.worker()?;
        worker.inputs.grow(inputs.len().max(ALIGNMENT))?;
        worker.inputs.bytes_mut()[..inputs.len()].copy_from_slice(inputs);
        worker.used = inputs.len();
        worker.poison();
        let (done, worker) = self.exchange(&Request::Infer(request), timeout, extent)?;
        Ok(Inferred {
            done,
            inputs: worker.inputs.bytes(),
            results: worker.results.bytes(),
        })
    }
}

fn extent(done: &Done, available: usize) -> Result<usize, String> {
    fn end(values: &[Value]) -> usize {
        let of = |value: &Value| match value {
            Value::Tensor(tensor) => tensor.offset.saturating_add(tensor.bytes),
            Value::Sequence(items) => end(items),
            _ => 0,
        };
        values.iter().map(of).max().unwrap_or(0)
    }
    Some(end(&done.outputs))
        .filter(|&end| end <= available)
        .ok_or("a result does not lie within the outputs file".into())
}
