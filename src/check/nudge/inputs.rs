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

/// The bits of a float64 that TF32 lacks.
const BEYOND_TF32: u64 = (1 << 42) - 1;

/// How the inputs are moved.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub enum Nudge {
    /// `size` holds the bits of the largest relative change.
    Random { size: u64, seed: u64 },
    /// To values that TF32 holds, so that truncating them loses nothing.
    ToTf32,
}

impl Nudge {
    /// Where a value goes, and where else if that is out of range.
    fn choices(self, value: f64) -> [f64; 2] {
        let bits = value.to_bits();
        match self {
            Self::Random { size, seed } => {
                let stream = Stream::new(seed, "nudge");
                let change = f64::from_bits(size) * stream.signed((bits ^ (bits >> 29)) as usize);
                [value * (1.0 + change), value * (1.0 - change)]
            }
            Self::ToTf32 => [bits & !BEYOND_TF32, (bits | BEYOND_TF32) + 1].map(f64::from_bits),
        }
    }
}

/// The case has gradients only if `attempt` checks them.
pub fn nudged(case: &Case, attempt: &Attempt, nudge: Nudge) -> io::Result<Case> {
    memory::require(case.bytes(true).total().saturating_mul(MEMORY_FACTOR))?;
    let mut case = case.clone();
    for input in case.inputs.values_mut() {
        let source = &mut input.source;
        if source.dtype.is_float() {
            let values = nudged_values(&source.tensor(), nudge);
            source.recipe = Recipe::of_values(source.dtype, &values);
        }
    }
    let Some(upstream) = attempt.upstream_grads.first() else {
        case.grad = None;
        return Ok(case);
    };
    if let Some(grad) = &mut case.grad {
        let values = nudged_values(&upstream.input.source.tensor(), nudge);
        grad.upstream = Upstream::Values(values);
    }
    Ok(case)
}

/// Equal values stay equal, and none leaves the tensor's range. So ties, broadcast axes and an op's
/// domain are kept. A tensor of whole numbers is likely a mask or a count, and is left alone.
fn nudged_values(tensor: &Tensor, nudge: Nudge) -> Vec<f64> {
    let mut values = tensor.values().into_owned();
    let finite = || values.iter().copied().filter(|value| value.is_finite());
    if finite().all(|value| value.fract() == 0.0) {
        return values;
    }
    let least = finite().fold(f64::INFINITY, f64::min);
    let greatest = finite().fold(f64::NEG_INFINITY, f64::max);
    for value in values.iter_mut().filter(|value| value.is_finite()) {
        let mut choices = nudge.choices(*value).into_iter();
        if let Some(inside) = choices.find(|choice| (least..=greatest).contains(choice)) {
            *value = inside;
        }
    }
    values
}
