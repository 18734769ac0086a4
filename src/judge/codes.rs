//! Judges a quantised result by its codes.

use super::block::Block;
use crate::tensor::DType;

/// Makes each expected value the code that it rounds to. Its tolerance then reaches the codes of
/// all the values within the model's error, and falls short of the next.
pub fn set_tolerances(block: &mut Block, dtype: DType) {
    let Some(format) = dtype.float() else {
        return;
    };
    for i in 0..block.got.len() {
        let got = block.got[i];
        let truth = block.expected[i];
        let error = block.model[i];
        let is_special = truth.is_nan() || (truth.is_infinite() && dtype.has_infinity());
        if !error.is_finite() || (truth.is_nan() && !dtype.has_nan()) {
            block.tolerance[i] = f64::INFINITY;
        } else if is_special {
            block.tolerance[i] = 0.0;
        } else if got.is_infinite() && format.round(truth + error.copysign(got)) == got {
            // A format that has infinities may overflow to them, as well as saturate.
            block.expected[i] = got;
            block.tolerance[i] = 0.0;
        } else {
            let nearest = dtype.saturate(truth);
            let side = if got == nearest { truth } else { got } - nearest;
            let furthest = dtype.saturate(truth + error.copysign(side));
            block.expected[i] = nearest;
            block.tolerance[i] = (furthest - nearest).abs() + format.spacing(furthest) / 4.0;
        }
    }
}
