//! Serves a request with a function that knows only single ops.

use std::time::Instant;

use super::serve::{Files, timed};
use super::{Call, Error, Results, Tensor};
use crate::protocol::{self, Done, Step, Value};

type Kernels<'a> = dyn FnMut(&Call) -> Result<Results, Error> + 'a;

pub fn answer(
    request: &protocol::CallRequest,
    files: &mut Files,
    kernels: &mut Kernels,
) -> Result<Done, Error> {
    if !request.in_place.is_empty() {
        return Err(Error::unsupported(
            "this worker's kernels cannot write to their inputs",
        ));
    }
    let steps = [&request.op].into_iter().chain(&request.then);
    let mut steps = steps
        .map(|step| load(step, files))
        .collect::<Result<Vec<_>, _>>()?;
    let upstream = request.upstream.iter().map(|value| match value {
        Value::Tensor(place) => read(place, files).map(Some),
        _ => Ok(None),
    });
    let upstream = upstream.collect::<Result<Vec<_>, _>>()?;
    let mut measured = |wrt: &[String]| {
        let started = Instant::now();
        let results = run(&mut steps, wrt, &upstream, kernels)?;
        Ok::<_, Error>((results, 1e3 * started.elapsed().as_secs_f64()))
    };
    let (mut results, whole) = measured(&request.wrt)?;
    // The function does both passes at once, so the backward one takes what it adds.
    let [forward_ms, backward_ms] = match request.timing {
        None => [whole, 0.0],
        Some(timing) => timed(timing, || {
            let forward = measured(&[])?.1;
            Ok([forward, (measured(&request.wrt)?.1 - forward).max(0.0)])
        })?,
    };
    let mut put = |tensor: Option<Tensor>| {
        tensor.map_or(Ok(Value::None), |own| {
            files.put(own.dtype(), own.shape(), own.bytes())
        })
    };
    Ok(Done {
        outputs: results
            .outputs
            .into_iter()
            .map(|own| put(Some(own)))
            .collect::<Result<_, _>>()?,
        grads: request
            .wrt
            .iter()
            .map(|name| put(results.grads.remove(name)))
            .collect::<Result<_, _>>()?,
        forward_ms,
        backward_ms: (!request.wrt.is_empty()).then_some(backward_ms),
        ..Done::default()
    })
}

fn read(place: &protocol::WireTensor, files: &Files) -> Result<Tensor, Error> {
    Ok(Tensor::new(&place.dtype, &place.shape, files.read(place)?))
}

fn load(step: &Step, files: &Files) -> Result<Call, Error> {
    let mut call = Call {
        op: step.name.clone(),
        chained: step.chained.clone(),
        ..Call::default()
    };
    for argument in step.args.iter().chain(&step.defaults) {
        let name = &argument.name;
        match &argument.value {
            Value::Tensor(place) => drop(call.tensors.insert(name.clone(), read(place, files)?)),
            Value::Sequence(items) => {
                for (index, item) in items.iter().enumerate() {
                    if let Value::Tensor(place) = item {
                        call.tensors
                            .insert(format!("{name}.{index}"), read(place, files)?);
                    }
                }
            }
            _ => {}
        }
        call.attrs.insert(name.clone(), argument.value.clone());
    }
    Ok(call)
}

/// The parameter of a later step that takes the output of the one before.
fn link(step: &Call) -> String {
    step.chained.clone().unwrap_or_else(|| "input".into())
}

/// Forward through all steps but the last, and then backward from it by the chain rule.
fn run(
    steps: &mut [Call],
    wrt: &[String],
    upstream: &[Option<Tensor>],
    kernels: &mut Kernels,
) -> Result<Results, Error> {
    for index in 1..steps.len() {
        (steps[index - 1].wrt, steps[index - 1].upstream) = (Vec::new(), Vec::new());
        let given = kernels(&steps[index - 1])?.outputs.into_iter().next();
        let given = given.ok_or_else(|| Error::failed("there is no output to apply `then` to"))?;
        let name = link(&steps[index]);
        steps[index].tensors.insert(name.into(), given);
    }
    let (mut all, mut upstream) = (None::<Results>, upstream.to_vec());
    for (index, step) in steps.iter_mut().enumerate().rev() {
        let wanted = if index == 0 {
            wrt.to_vec()
        } else {
            vec![link(step).into()]
        };
        (step.wrt, step.upstream) = if wrt.is_empty() {
            Default::default()
        } else {
            (wanted, upstream)
        };
        let mut own = kernels(step)?;
        let passed = (index > 0).then(|| own.grads.remove(&link(step))).flatten();
        let all = all.get_or_insert(Results::new(own.outputs));
        if index == 0 {
            all.grads = own.grads;
        }
        if wrt.is_empty() || passed.is_none() {
            break;
        }
        upstream = vec![passed];
    }
    all.ok_or_else(|| Error::failed("the call has no op"))
}
