//! What small steps show about a user's reference: whether it rounds to float32 inside, and which
//! of its integer results hang on a rounding.

use super::sensitivity::{self, FINE};
use super::{Bounds, Errors, Model, ModelContext, NO_VERDICT, Results};
use crate::protocol::{CallError, CallErrorKind};
use crate::tensor::dtype::pow2;
use crate::tensor::{DType, Tensor};

/// float32 registers a step of this size, and curvature hardly does.
const WIDER: f64 = pow2(-17);
/// The share by which the slopes over the two steps may differ in float64.
const AGREEMENT: f64 = 0.002;

/// The reference's results a small step ahead of the inputs, and as far behind them.
struct Stepped {
    step: f64,
    ahead: Results,
    behind: Results,
}

/// The results of the forward pass: the outputs, then the inputs that are updated in place.
fn forward_tensors(results: &Results) -> impl Iterator<Item = &Tensor> {
    results.outputs.iter().chain(results.after.values())
}

/// Runs `model`, and allows for the reference's own errors. Sets `context.rounds_to`.
pub fn examined(context: &mut ModelContext, model: Model) -> Result<Bounds, CallError> {
    let wider = Stepped::run(context, WIDER)?;
    if context.rounds_to == DType::F64
        && let Some(wider) = &wider
        && let Some(fine) = Stepped::run(context, FINE)?
        && casts_to_float32(context.results, &fine, wider)
    {
        context.rounds_to = DType::F32;
    }
    let mut bounds = model(context)?;
    if context.rounds_to != DType::F64 {
        let factor = 1.0 + context.rounds_to.unit() / context.arith.working.unit;
        let forward = bounds.outputs.iter_mut().chain(bounds.after.values_mut());
        for errors in forward.chain(bounds.grads.values_mut()) {
            scale_working_errors(errors, factor);
        }
    }
    let is_custom = context.call.op.is_none();
    if is_custom && let Some(wider) = &wider {
        waive_flips(context.results, wider, &mut bounds);
    }
    Ok(bounds)
}

/// Makes room for a reference that errs as a kernel does, `factor - 1` times as much.
fn scale_working_errors(errors: &mut Errors, factor: f64) {
    for error in &mut errors.work {
        *error *= factor;
    }
    errors.traits.floor *= factor;
    errors.traits.growth *= factor;
    // The reference has a last rounding too, which the kernel's may not undo.
    if errors.traits.rounds {
        errors.traits.growth += factor - 1.0;
    }
}

impl Stepped {
    /// `None` if a step leaves the op's domain.
    fn run(context: &mut ModelContext, step: f64) -> Result<Option<Self>, CallError> {
        let Some(ahead) = run_shifted(context, step)? else {
            return Ok(None);
        };
        let Some(behind) = run_shifted(context, -step)? else {
            return Ok(None);
        };
        Ok(Some(Self {
            step,
            ahead,
            behind,
        }))
    }

    /// The slope of each element of the forward tensor with this index.
    fn slopes(&self, index: usize) -> Option<Vec<f64>> {
        let ahead = forward_tensors(&self.ahead).nth(index)?.values();
        let behind = forward_tensors(&self.behind).nth(index)?.values();
        let pairs = ahead.iter().zip(&*behind);
        Some(pairs.map(|(a, b)| (a - b) / self.step).collect())
    }
}

/// The results on inputs that are shifted by `step`, or `None` if the reference refuses those.
fn run_shifted(context: &mut ModelContext, step: f64) -> Result<Option<Results>, CallError> {
    let inputs = sensitivity::shaken_inputs(context, 0, step);
    match (context.rerun)(context.call, &inputs, None) {
        Ok(results) => Ok(Some(results)),
        Err(CallError {
            kind: CallErrorKind::Error | CallErrorKind::Unsupported,
            ..
        }) => Ok(None),
        Err(error) => Err(error),
    }
}

/// A cast swallows the fine step, so the slope over it lacks a part that the wider one has.
fn casts_to_float32(base: &Results, fine: &Stepped, wider: &Stepped) -> bool {
    for (index, tensor) in forward_tensors(base).enumerate() {
        if tensor.dtype.is_float()
            && let Some(fine) = fine.slopes(index)
            && let Some(wider) = wider.slopes(index)
            && slopes_disagree(&tensor.values(), &fine, &wider)
        {
            return true;
        }
    }
    false
}

/// Whether the two slopes differ at more than a quarter of the values that can move.
fn slopes_disagree(values: &[f64], fine: &[f64], wider: &[f64]) -> bool {
    let mut movable = 0;
    let mut differing = 0;
    for ((y, fine), wider) in values.iter().zip(fine).zip(wider) {
        movable += usize::from(y.is_finite() && *y != 0.0);
        let allowed = AGREEMENT * fine.abs().max(wider.abs()) + 1e-5 * y.abs();
        // A result that is nothing but float64's own noise has a far steeper fine slope.
        let is_above_noise = fine.abs() < 1000.0 * wider.abs();
        differing += usize::from((fine - wider).abs() > allowed && is_above_noise);
    }
    4 * differing > movable.max(1)
}

/// An integer that so small a step changes lies at a threshold or a tie, where either is right.
fn waive_flips(base: &Results, stepped: &Stepped, bounds: &mut Bounds) {
    let all_errors = bounds.outputs.iter_mut().chain(bounds.after.values_mut());
    for (index, (tensor, errors)) in forward_tensors(base).zip(all_errors).enumerate() {
        if tensor.dtype.is_float() {
            continue;
        }
        for results in [&stepped.ahead, &stepped.behind] {
            if let Some(moved) = forward_tensors(results).nth(index)
                && moved.shape == tensor.shape
            {
                waive_differences(tensor, moved, errors);
            }
        }
    }
}

fn waive_differences(tensor: &Tensor, moved: &Tensor, errors: &mut Errors) {
    for i in 0..tensor.len() {
        if tensor.view().raw(i, 1) != moved.view().raw(i, 1) {
            errors.work.resize(tensor.len(), 0.0);
            errors.work[i] = NO_VERDICT;
        }
    }
}
