//! What small steps show about a user's reference: whether it rounds to float32 inside, and which
//! of its integer results hang on a rounding.

use super::sensitivity::{self, FINE};
use super::{Bounds, Model, ModelContext, NO_VERDICT, Results};
use crate::protocol::{CallError, CallErrorKind};
use crate::tensor::dtype::pow2;
use crate::tensor::{DType, Tensor};

/// float32 registers a step of this size, and curvature hardly does.
const WIDER: f64 = pow2(-17);
/// The share by which the slopes over the two steps may differ in float64.
const AGREEMENT: f64 = 0.002;

fn values(results: &Results) -> impl Iterator<Item = &Tensor> {
    results.outputs.iter().chain(results.after.values())
}

/// Runs `model`, and allows for the reference's own errors. Sets `scene.rounds_to`.
pub fn examined(context: &mut ModelContext, model: Model) -> Result<Bounds, CallError> {
    let wider = either_way(context, WIDER)?;
    if let (Some(wider), DType::F64) = (&wider, context.rounds_to)
        && either_way(context, FINE)?.is_some_and(|fine| casts(context.results, &fine, wider))
    {
        context.rounds_to = DType::F32;
    }
    let mut bounds = model(context)?;
    if context.rounds_to != DType::F64 {
        let factor = 1.0 + context.rounds_to.unit() / context.arith.working.unit;
        let all = bounds.outputs.iter_mut().chain(bounds.after.values_mut());
        for errors in all.chain(bounds.grads.values_mut()) {
            errors.work.iter_mut().for_each(|error| *error *= factor);
            // Its last rounding, which the kernel's own may not undo.
            let last = if errors.traits.rounds {
                factor - 1.0
            } else {
                0.0
            };
            errors.traits.growth = errors.traits.growth * factor + last;
            errors.traits.floor *= factor;
        }
    }
    if let Some(wider) = wider.filter(|_| context.call.op.is_none()) {
        waive_flips(context.results, &wider, &mut bounds);
    }
    Ok(bounds)
}

/// The results a step ahead and a step behind, unless that leaves the op's domain.
fn either_way(context: &mut ModelContext, step: f64) -> Result<Option<[Results; 2]>, CallError> {
    let mut run = |step| {
        let inputs = sensitivity::shaken_inputs(context, 0, step);
        (context.rerun)(context.call, &inputs, None)
    };
    match run(step).and_then(|ahead| Ok([ahead, run(-step)?])) {
        Err(CallError {
            kind: CallErrorKind::Error | CallErrorKind::Unsupported,
            ..
        }) => Ok(None),
        other => other.map(Some),
    }
}

/// A cast swallows the fine step, so the slope over it lacks a part that the wider one has.
fn casts(base: &Results, fine: &[Results; 2], wider: &[Results; 2]) -> bool {
    let slopes = |[ahead, behind]: &[Results; 2], index: usize, step: f64| {
        let (ahead, behind) = (
            values(ahead).nth(index)?.values(),
            values(behind).nth(index)?.values(),
        );
        Some(
            ahead
                .iter()
                .zip(&*behind)
                .map(|(a, b)| (a - b) / step)
                .collect::<Vec<_>>(),
        )
    };
    values(base)
        .enumerate()
        .filter(|(_, tensor)| tensor.dtype.is_float())
        .any(|(index, tensor)| {
            let Some((fine, wider)) = slopes(fine, index, FINE).zip(slopes(wider, index, WIDER))
            else {
                return false;
            };
            let (mut live, mut odd) = (0, 0);
            for ((y, a), b) in tensor.values().iter().zip(fine).zip(wider) {
                live += usize::from(y.is_finite() && *y != 0.0);
                // A result that is nothing but float64's own noise has a far steeper fine slope.
                let differs = (a - b).abs() > AGREEMENT * a.abs().max(b.abs()) + 1e-5 * y.abs();
                odd += usize::from(differs && a.abs() < 1000.0 * b.abs());
            }
            4 * odd > live.max(1)
        })
}

/// An integer that so small a step changes lies at a threshold or a tie, where either is right.
fn waive_flips(base: &Results, moved: &[Results; 2], bounds: &mut Bounds) {
    let errors = bounds.outputs.iter_mut().chain(bounds.after.values_mut());
    for (index, (tensor, errors)) in values(base).zip(errors).enumerate() {
        let others = moved
            .iter()
            .filter_map(|results| values(results).nth(index));
        for other in others.filter(|other| !tensor.dtype.is_float() && other.shape == tensor.shape)
        {
            for i in
                (0..tensor.len()).filter(|&i| tensor.view().raw(i, 1) != other.view().raw(i, 1))
            {
                errors.work.resize(tensor.len(), 0.0);
                errors.work[i] = NO_VERDICT;
            }
        }
    }
}
