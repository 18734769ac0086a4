//! Serves a request, whose op may be followed by others, with a function that knows single ops.

use std::time::Instant;

use super::files::Files;
use super::{Call, Error, Results, Tensor};
use crate::protocol::{CallRequest, Done, PassTimes, Step, Value, WireTensor, milliseconds_since};

type Kernels<'a> = dyn FnMut(&Call) -> Result<Results, Error> + 'a;

pub fn answer(
    request: &CallRequest,
    files: &mut Files,
    kernels: &mut Kernels,
) -> Result<Done, Error> {
    if !request.in_place.is_empty() {
        return Err(Error::unsupported(
            "this worker's kernels cannot write to their inputs",
        ));
    }
    let mut chain = Chain::load(request, files)?;
    let start = Instant::now();
    let mut results = chain.run(&request.wrt, kernels)?;
    let mut times = PassTimes {
        forward_ms: milliseconds_since(start),
        backward_ms: 0.0,
    };
    if let Some(timing) = request.timing {
        times = timing.measure(|| chain.time_passes(&request.wrt, kernels))?;
    }

    let mut done = Done {
        forward_ms: times.forward_ms,
        backward_ms: (!request.wrt.is_empty()).then_some(times.backward_ms),
        ..Done::default()
    };
    for output in &results.outputs {
        done.outputs.push(put(output, files)?);
    }
    for name in &request.wrt {
        done.grads.push(match results.grads.remove(name) {
            Some(grad) => put(&grad, files)?,
            None => Value::None,
        });
    }
    Ok(done)
}

/// A request with its tensors loaded, which can be run any number of times.
struct Chain<'a> {
    /// The op, and then the steps of `then`.
    calls: Vec<Call>,
    /// `links[i]` is the parameter of `calls[i + 1]` that takes the first output of `calls[i]`.
    links: Vec<&'a str>,
    /// The gradients of the last call's outputs.
    upstream: Vec<Option<Tensor>>,
}

impl<'a> Chain<'a> {
    fn load(request: &'a CallRequest, files: &Files) -> Result<Self, Error> {
        let mut calls = vec![load_call(&request.op, files)?];
        for step in &request.then {
            calls.push(load_call(step, files)?);
        }
        let mut upstream = Vec::new();
        for value in &request.upstream {
            upstream.push(match value {
                Value::Tensor(place) => Some(read(place, files)?),
                _ => None,
            });
        }
        Ok(Self {
            calls,
            links: request.then.iter().map(Step::chained_parameter).collect(),
            upstream,
        })
    }

    /// Returns the last call's outputs, and the first call's gradients with respect to `wrt`.
    fn run(&mut self, wrt: &[String], kernels: &mut Kernels) -> Result<Results, Error> {
        let last = self.calls.len() - 1;
        for index in 0..last {
            let results = kernels(self.forward_call(index))?;
            let Some(output) = results.outputs.into_iter().next() else {
                return Err(Error::failed("there is no output to apply `then` to"));
            };
            let parameter = self.links[index].to_owned();
            self.calls[index + 1].tensors.insert(parameter, output);
        }
        if wrt.is_empty() {
            return kernels(self.forward_call(last));
        }

        // By the chain rule, the gradient of each link is the upstream of the call before it.
        let upstream = self.upstream.clone();
        let Results { outputs, mut grads } = kernels(self.backward_call(last, wrt, upstream))?;
        for index in (0..last).rev() {
            let Some(upstream) = grads.remove(self.links[index]) else {
                return Ok(Results::new(outputs));
            };
            grads = kernels(self.backward_call(index, wrt, vec![Some(upstream)]))?.grads;
        }
        Ok(Results { outputs, grads })
    }

    /// Sets a call up to ask for no gradients.
    fn forward_call(&mut self, index: usize) -> &Call {
        let call = &mut self.calls[index];
        call.wrt.clear();
        call.upstream.clear();
        call
    }

    /// Sets a call up to ask for the gradient of its link, or for those of `wrt` if it is the first.
    fn backward_call(
        &mut self,
        index: usize,
        wrt: &[String],
        upstream: Vec<Option<Tensor>>,
    ) -> &Call {
        let call = &mut self.calls[index];
        call.wrt = match index {
            0 => wrt.to_vec(),
            _ => vec![self.links[index - 1].to_owned()],
        };
        call.upstream = upstream;
        call
    }

    /// The function does both passes at once, so the backward pass's time is what asking for
    /// gradients adds.
    fn time_passes(&mut self, wrt: &[String], kernels: &mut Kernels) -> Result<PassTimes, Error> {
        let mut time = |wrt: &[String]| -> Result<f64, Error> {
            let start = Instant::now();
            // The results are freed after the clock is read.
            let _results = self.run(wrt, kernels)?;
            Ok(milliseconds_since(start))
        };
        let forward_ms = time(&[])?;
        let both_ms = time(wrt)?;
        Ok(PassTimes {
            forward_ms,
            backward_ms: (both_ms - forward_ms).max(0.0),
        })
    }
}

fn load_call(step: &Step, files: &Files) -> Result<Call, Error> {
    let mut call = Call {
        op: step.name.clone(),
        ..Call::default()
    };
    for argument in step.args.iter().chain(&step.defaults) {
        let name = &argument.name;
        match &argument.value {
            Value::Tensor(place) => {
                call.tensors.insert(name.clone(), read(place, files)?);
            }
            Value::Sequence(items) => {
                for (index, item) in items.iter().enumerate() {
                    if let Value::Tensor(place) = item {
                        let tensor = read(place, files)?;
                        call.tensors.insert(format!("{name}.{index}"), tensor);
                    }
                }
            }
            _ => {}
        }
        call.attrs.insert(name.clone(), argument.value.clone());
    }
    Ok(call)
}

fn read(place: &WireTensor, files: &Files) -> Result<Tensor, Error> {
    Ok(Tensor::new(&place.dtype, &place.shape, files.read(place)?))
}

fn put(tensor: &Tensor, files: &mut Files) -> Result<Value, Error> {
    Ok(files.put(tensor.dtype(), tensor.shape(), tensor.bytes())?)
}

#[cfg(test)]
mod tests {
    use std::os::fd::AsRawFd;
    use std::os::unix::fs::FileExt;

    use serde_json::json;

    use super::*;
    use crate::protocol::Memory;

    /// `square` calls its tensor `input`, and `square_x` calls it `x`.
    fn kernels(call: &Call) -> Result<Results, Error> {
        let name = if call.op() == "square" { "input" } else { "x" };
        let x = call.tensor(name)?.to_f32()?[0];
        let results = Results::new([Tensor::from_f32(&[], &[x * x])]);
        let Some(upstream) = call.upstream(0) else {
            return Ok(results);
        };
        assert_eq!(call.wrt(), [name]);
        let grad = 2.0 * x * upstream.to_f32()?[0];
        Ok(results.with_grad(name, Tensor::from_f32(&[], &[grad])))
    }

    /// Squares 3 and applies `then`. Returns the output, and the gradient under an upstream of 3.
    fn square_then(then: serde_json::Value) -> (f32, f32) {
        // One file serves as both, since the inputs are read before any result is written.
        let file = tempfile::tempfile().unwrap();
        file.write_all_at(&3_f32.to_ne_bytes(), 0).unwrap();
        let memory = Memory {
            inputs: file.as_raw_fd(),
            outputs: file.as_raw_fd(),
        };
        let mut files = Files::inherit(Some(memory)).unwrap();
        let three = json!({"tensor": {"dtype": "float32", "shape": [], "offset": 0, "bytes": 4}});
        let request = json!({
            "op": {"name": "square", "args": [{"name": "input", "value": three}]},
            "then": then,
            "wrt": ["input"],
            "upstream": [three],
        });
        let request = serde_json::from_value(request).unwrap();
        let done = answer(&request, &mut files, &mut kernels).unwrap();
        let number = |value: &Value| match value {
            Value::Tensor(place) => read(place, &files).unwrap().to_f32().unwrap()[0],
            other => panic!("{other:?} is not a tensor"),
        };
        (number(&done.outputs[0]), number(&done.grads[0]))
    }

    #[test]
    fn each_step_takes_the_output_before_it_under_the_name_that_the_request_gives() {
        let then = json!([
            {"name": "square_x", "args": [], "chained": "x"},
            {"name": "square", "args": [], "chained": "input"},
        ]);
        assert_eq!(square_then(then), (6561.0, 3.0 * 8.0 * 2187.0));
    }

    #[test]
    fn the_name_is_input_if_the_request_gives_none() {
        let then = json!([{"name": "square", "args": []}]);
        assert_eq!(square_then(then), (81.0, 3.0 * 4.0 * 27.0));
    }
}
