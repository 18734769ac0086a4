//! Serves one call: loads its arguments, runs forward and backward, and stores the results.

use opcheck::internal::protocol::{CallRequest, Done, Memory, PassTimes};
use tch::{Device, Tensor};

use crate::args::{Arg, Args};
use crate::error::{Error, Result};
use crate::memory::{Reader, SharedFile};
use crate::shim::Root;
use crate::{device, ops, shim};

pub struct Worker {
    device: Device,
    inputs: SharedFile,
    outputs: SharedFile,
}

impl Worker {
    pub fn new(device: Device, memory: Memory) -> Result<Self> {
        Ok(Self {
            device,
            inputs: SharedFile::inherit(memory.inputs)?,
            outputs: SharedFile::inherit(memory.outputs)?,
        })
    }

    pub fn call(&mut self, request: &CallRequest) -> Result<Done> {
        // SAFETY: no tensor outlives this function, and `reader` is dropped after all of them.
        let mut reader = unsafe { Reader::new(&mut self.inputs, self.device) }?;
        let mut job = Job::load(request, &mut reader, self.device)?;

        let pass = shim::with_poison(request.poison, || job.run())?;
        let mut times = pass.times;
        let mut done = store(pass, &mut self.outputs)?;
        if let Some(timing) = request.timing
            && timing.runs > 0
        {
            times = timing.measure(|| job.run().map(|pass| pass.times))?;
        }
        reader.write_back()?;

        done.forward_ms = times.forward_ms;
        done.backward_ms = (!request.wrt.is_empty()).then_some(times.backward_ms);
        Ok(done)
    }
}

/// Copies the results to the outputs file, and frees them. Returns a reply that has no times yet.
fn store(pass: Pass, file: &mut SharedFile) -> Result<Done> {
    let output_count = pass.outputs.len();
    let mut results: Vec<_> = pass.outputs.into_iter().map(Some).collect();
    results.extend(pass.grads);
    let mut outputs = file.write(&results)?;
    let grads = outputs.split_off(output_count);
    Ok(Done {
        outputs,
        grads,
        ..Done::default()
    })
}

/// A call with its tensors loaded, ready to run any number of times.
struct Job<'a> {
    request: &'a CallRequest,
    device: Device,
    op: Args,
    then: Vec<Args>,
    upstream: Vec<Arg>,
}

struct Pass {
    outputs: Vec<Tensor>,
    /// The gradients in the order of `wrt`, with `None` for an input that is unused.
    grads: Vec<Option<Tensor>>,
    times: PassTimes,
}

impl<'a> Job<'a> {
    fn load(request: &'a CallRequest, reader: &mut Reader, device: Device) -> Result<Self> {
        let op = Args::load(&request.op, reader)?;
        for path in &request.wrt {
            let _ = op.leaf(path)?.f_set_requires_grad(true)?;
        }
        let mut then = Vec::new();
        for step in &request.then {
            then.push(Args::load(step, reader)?);
        }
        Ok(Self {
            request,
            device,
            op,
            then,
            upstream: Arg::load_all(&request.upstream, reader)?,
        })
    }

    fn run(&mut self) -> Result<Pass> {
        let (outputs, forward_ms) = device::timed(self.device, || self.forward())?;
        let (grads, backward_ms) = device::timed(self.device, || self.backward(&outputs))?;
        Ok(Pass {
            outputs,
            grads,
            times: PassTimes {
                forward_ms,
                backward_ms,
            },
        })
    }

    fn forward(&mut self) -> Result<Vec<Tensor>> {
        let mut outputs = ops::apply(&self.op)?;
        for (args, step) in self.then.iter_mut().zip(&self.request.then) {
            let Some(output) = outputs.into_iter().next() else {
                let op = args.op.clone();
                return Err(Error::NothingToChain { op });
            };
            outputs = args.with_tensor(step.chained_parameter(), output, ops::apply)?;
        }
        Ok(outputs)
    }

    fn backward(&self, outputs: &[Tensor]) -> Result<Vec<Option<Tensor>>> {
        let mut leaves = Vec::new();
        for path in &self.request.wrt {
            leaves.push(self.op.leaf(path)?);
        }
        let mut roots = Vec::new();
        for (output, upstream) in outputs.iter().zip(&self.upstream) {
            if output.requires_grad()
                && let Arg::Tensor(upstream) = upstream
            {
                roots.push(Root { output, upstream });
            }
        }
        if roots.is_empty() {
            return Ok(leaves.iter().map(|_| None).collect());
        }
        Ok(shim::grad(&roots, &leaves)?)
    }
}
