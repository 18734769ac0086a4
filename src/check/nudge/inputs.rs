//! A case with each floating input moved a little.

use std::io;

use crate::base::memory;
use crate::case::{Case, Upstream};
use crate::golden::Attempt;
use crate::tensor::generate::Stream;
use crate::tensor::{Recipe, Tensor};

/// The nudged inputs, their float64 copies and a golden in memory take about this many times the
/// bytes of a call.
const MEMORY_FACTOR: usize = 12;

/// `size` is the largest relative change. The case has gradients only if `attempt` checks them.
pub fn nudged(case: &Case, attempt: &Attempt, size: f64, seed: u64) -> io::Result<Case> {
    memory::require(case.bytes(true).total().saturating_mul(MEMORY_FACTOR))?;
    let stream = Stream::new(seed, "nudge");
    let mut case = case.clone();
    for input in case.inputs.values_mut() {
        let source = &mut input.source;
        if source.dtype.is_float() {
            let values = nudged_values(&source.tensor(), size, stream);
            source.recipe = Recipe::of_values(source.dtype, &values);
        }
    }
    let Some(upstream) = attempt.upstream_grads.first() else {
        case.grad = None;
        return Ok(case);
    };
    if let Some(grad) = &mut case.grad {
        let values = nudged_values(&upstream.input.source.tensor(), size, stream);
        grad.upstream = Upstream::Values(values);
    }
    Ok(case)
}

/// Equal values stay equal, and none leaves the tensor's range. So ties, broadcast axes and an op's
/// domain are kept. A tensor of whole numbers is likely a mask or a count, and is left alone.
fn nudged_values(tensor: &Tensor, size: f64, stream: Stream) -> Vec<f64> {
    let mut values = tensor.values().into_owned();
    let finite = || values.iter().copied().filter(|value| value.is_finite());
    if finite().all(|value| value.fract() == 0.0) {
        return values;
    }
    let least = finite().fold(f64::INFINITY, f64::min);
    let greatest = finite().fold(f64::NEG_INFINITY, f64::max);
    for value in values.iter_mut().filter(|value| value.is_finite()) {
        let bits = value.to_bits();
        let change = size * stream.signed((bits ^ (bits >> 29)) as usize);
        let moved = *value * (1.0 + change);
        let mirrored = *value * (1.0 - change);
        let mut choices = [moved, mirrored].into_iter();
        if let Some(inside) = choices.find(|choice| (least..=greatest).contains(choice)) {
            *value = inside;
        }
    }
    values
}
