//! Activations. In their formulas `x` is the input, `y` the saved output and `g` the upstream
//! gradient.

mod gated;
mod piecewise;
mod smooth;

use super::probes;
use crate::ops::Op;
use crate::ops::draw::Draw;

pub fn ops() -> Vec<Op> {
    let mut ops = piecewise::ops();
    ops.extend(smooth::ops());
    ops.extend(gated::ops());
    ops
}

/// The probe of an activation that changes its behaviour at these inputs.
fn probe_around(draw: &mut Draw, landmarks: &[f64]) {
    probes::pointwise(draw, landmarks, None);
}

/// Tries where gates saturate, and where exponentials leave the range of float16 and of float32.
fn probe_exponential(draw: &mut Draw) {
    let landmarks = [
        5.0, -5.0, 11.0, -11.0, 20.0, -20.0, 45.0, -45.0, 89.0, -89.0, 100.0,
    ];
    probe_around(draw, &landmarks);
}
