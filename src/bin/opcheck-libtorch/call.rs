//! Serves one call: loads its arguments, runs forward and backward, and stores the results.

use tch::{Device, Tensor};

use crate::args::{Arg, Args};
use crate::error::{Error, Result};
use crate::memory::{Reader, SharedFile};
use crate::{device, ops, shim};
use opcheck::internal::protocol::{CallRequest, Done, Memory, Timing};

pub struct Worker {
    device: Device,
    inputs: SharedFile,
    outputs: SharedFile,
}

impl Worker {
    pub fn new(device: Device, memory: &Memory) -> Result<Self> {
        let inputs = SharedFile::inherit(memory.inputs)?;
        Ok(Self {
            device,
            inputs,
            outputs: SharedFile::inherit(memory.outputs)?,
        })
    }

    pub fn call(&mut self, call: &CallRequest) -> Result<Done> {
        // SAFETY: no tensor outlives this function, and `reader` is dropped after all of them.
        let mut reader = unsafe { Reader::new(&mut self.inputs, self.device) }?;
        let mut job = Job::load(call, &mut reader, self.device)?;

        let Pass {
            outputs,
            grads,
            mut times,
        } = shim::with_poison(call.poison, || job.run())?;
        let output_count = outputs.len();
        let results: Vec<_> = outputs.into_iter().map(Some).chain(grads).collect();
        let mut outputs = self.outputs.write(&results)?;
        let grads = outputs.split_off(output_count);
        drop(results);

        if let Some(timing) = call.timing.filter(|timing| timing.runs > 0) {
            times = job.benchmark(timing)?;
        }
        reader.write_back()?;
        Ok(Done {
            outputs,
            grads,
            forward_ms: times.forward,
            backward_ms: (!call.wrt.is_empty()).then_some(times.backward),
            ..Done::default()
        })
    }
}

/// A call with its tensors loaded, ready to run any number of times.
struct Job<'a> {
    device: Device,
    op: Args,
    then: Vec<Args>,
    wrt: &'a [String],
    upstream: Vec<Arg>,
}

struct Pass {
    outputs: Vec<Tensor>,
    grads: Vec<Option<Tensor>>,
    times: Milliseconds,
}

struct Milliseconds {
    forward: f64,
    backward: f64,
}

impl<'a> Job<'a> {
    fn load(call: &'a CallRequest, reader: &mut Reader, device: Device) -> Result<Self> {
        let op = Args::load(&call.op, reader)?;
        for path in &call.wrt {
            let _ = op.leaf(path)?.f_set_requires_grad(true)?;
        }
        let then = call
            .then
            .iter()
            .map(|step| Args::load(step, reader))
            .collect::<Result<_>>()?;
        let upstream = call
            .upstream
            .iter()
            .map(|value| Arg::load(value, reader))
            .collect::<Result<_>>()?;
        Ok(Self {
            device,
            op,
            then,
            wrt: &call.wrt,
            upstream,
        })
    }

    fn run(&mut self) -> Result<Pass> {
        let (outputs, forward) = device::timed(self.device, || self.forward())?;
        let (grads, backward) = device::timed(self.device, || self.backward(&outputs))?;
        Ok(Pass {
            outputs,
            grads,
            times: Milliseconds { forward, backward },
        })
    }

    fn forward(&mut self) -> Result<Vec<Tensor>> {
        let mut outputs = ops::apply(&self.op)?;
        for step in &mut self.then {
            let Some(input) = outputs.into_iter().next() else {
                return Err(Error::Failed(format!(
                    "{} has no output to work on",
                    step.op
                )));
            };
            outputs = step.with_input(input, ops::apply)?;
        }
        Ok(outputs)
    }

    fn backward(&self, outputs: &[Tensor]) -> Result<Vec<Option<Tensor>>> {
        let leaves = self
            .wrt
            .iter()
            .map(|path| self.op.leaf(path))
            .collect::<Result<Vec<_>>>()?;
        let roots: Vec<_> = (outputs.iter().zip(&self.upstream))
            .filter(|(output, _)| output.requires_grad())
            .filter_map(|(output, upstream)| Some((output, upstream.as_tensor()?)))
            .collect();
        if roots.is_empty() {
            return Ok(leaves.iter().map(|_| None).collect());
        }
        Ok(shim::grad(&roots, &leaves)?)
    }

    /// Median times. The pass that gave the results has served as the first warm-up.
    fn benchmark(&mut self, timing: Timing) -> Result<Milliseconds> {
        for _ in 1..timing.warmup {
            self.run()?;
        }
        let (mut forward, mut backward) = (Vec::new(), Vec::new());
        for _ in 0..timing.runs {
            let times = self.run()?.times;
            forward.push(times.forward);
            backward.push(times.backward);
        }
        Ok(Milliseconds {
            forward: median(forward),
            backward: median(backward),
        })
    }
}

fn median(mut samples: Vec<f64>) -> f64 {
    samples.sort_by(f64::total_cmp);
    samples[(samples.len() - 1) / 2].midpoint(samples[samples.len() / 2])
}
