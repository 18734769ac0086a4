//! The bound of a result that an untraced reference has already rounded to codes.
//!
//! Such a result jumps or stays, so it has no sensitivity to measure. An element gets room only as
//! far as it jumps when the inputs move by their own rounding.

use super::{Bounds, Errors, ModelContext, sensitivity};
use crate::protocol::CallError;
use crate::tensor::DType;
use crate::tensor::dtype::pow2;

const DRAWS: u64 = 3;
/// A long sum in float32 errs by about this much.
const LEAST_STEP: f64 = pow2(-17);
/// No kernel computes in a format that is coarser than bfloat16.
const LARGEST_STEP: f64 = pow2(-7);

/// `dtypes` has those that a kernel gives the results of the forward pass, in their order.
pub fn bound_rounded(
    context: &mut ModelContext,
    dtypes: &[DType],
    bounds: &mut Bounds,
) -> Result<(), CallError> {
    let results = context.results;
    let mut jumps = Vec::new();
    for (index, (tensor, dtype)) in results.all().zip(dtypes).enumerate() {
        let is_held = |x: &f64| !x.is_finite() || dtype.round(*x) == *x;
        if dtype.is_floating_code() && tensor.values().iter().all(is_held) {
            jumps.push((index, tensor, vec![0.0_f64; tensor.len()]));
        }
    }
    if jumps.is_empty() {
        return Ok(());
    }

    let step = (2.0 * context.arith.storage.unit).clamp(LEAST_STEP, LARGEST_STEP);
    for draw in 0..DRAWS {
        for step in [step, -step] {
            let inputs = sensitivity::shaken_inputs(context, draw, step);
            let moved = (context.rerun)(context.call, &inputs, None)?;
            for (index, tensor, largest) in &mut jumps {
                let Some(moved) = moved.all().nth(*index) else {
                    continue;
                };
                let values = tensor.values();
                for ((jump, a), b) in largest.iter_mut().zip(&*values).zip(&*moved.values()) {
                    *jump = jump.max((a - b).abs());
                }
            }
        }
    }

    for (index, _, extra) in jumps {
        let mut forward = bounds.outputs.iter_mut().chain(bounds.after.values_mut());
        if let Some(errors) = forward.nth(index) {
            *errors = Errors {
                extra,
                ..Errors::default()
            };
            errors.traits.inferred = true;
        }
    }
    Ok(())
}
