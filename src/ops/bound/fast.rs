//! The room that `transcendentals: fast` gives a pointwise op.
//!
//! The figures are those that the PTX manual gives for the `approx` instructions. `ex2.approx` is
//! as good as the usual bound asks, so it needs none.

use super::{Bounds, Errors, ModelContext};
use crate::tensor::dtype::pow2;

/// The relative error of `tanh.approx`, by which a sigmoid is computed too.
const TANH_ERROR: f64 = pow2(-11);
/// The errors are smooth in `x`, so they may all lean one way, and be at their largest throughout.
const MARGIN: f64 = 2.5;

/// The largest absolute errors at `x`.
#[derive(Debug, Clone, Copy)]
pub struct Approximation {
    value: fn(f64) -> f64,
    slope: fn(f64) -> f64,
}

fn of_tanh(x: f64) -> f64 {
    TANH_ERROR * x.abs().min(1.0)
}

fn of_sigmoid(x: f64) -> f64 {
    0.5 * of_tanh(0.5 * x)
}

fn of_sine(x: f64) -> f64 {
    pow2(-20) + pow2(-23) * x.abs()
}

pub const TANH: Approximation = Approximation {
    value: of_tanh,
    slope: |x| 2.0 * of_tanh(x),
};

pub const SIGMOID: Approximation = Approximation {
    value: of_sigmoid,
    slope: of_sigmoid,
};

pub const SILU: Approximation = Approximation {
    value: |x| x.abs() * of_sigmoid(x),
    slope: |x| (1.0 + x.abs()) * of_sigmoid(x),
};

pub const GELU: Approximation = Approximation {
    value: |x| 0.5 * x.abs() * of_tanh(x),
    slope: |x| (0.5 + x.abs() * (0.8 + 0.11 * x * x)) * of_tanh(x),
};

pub const SINE: Approximation = Approximation {
    value: of_sine,
    slope: of_sine,
};

pub const LOGARITHM: Approximation = Approximation {
    value: |_| pow2(-22),
    slope: |_| 0.0,
};

impl Approximation {
    pub fn add_room(self, context: &ModelContext, bounds: &mut Bounds) {
        let name = &context.call.first().name;
        let input = context.inputs[name].values();
        add(
            &mut bounds.outputs[0],
            input.iter().map(|&x| (self.value)(x)),
        );
        if let Some(upstream) = context.upstream
            && let Some(errors) = bounds.grads.get_mut(name)
        {
            let upstream = upstream.values();
            let pairs = input.iter().zip(&*upstream);
            add(errors, pairs.map(|(&x, grad)| (self.slope)(x) * grad.abs()));
        }
    }
}

fn add(errors: &mut Errors, largest: impl ExactSizeIterator<Item = f64>) {
    errors.extra.resize(largest.len(), 0.0);
    for (room, error) in errors.extra.iter_mut().zip(largest) {
        if error.is_finite() {
            *room += MARGIN * error;
        }
    }
}
