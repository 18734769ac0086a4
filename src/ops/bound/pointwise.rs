//! The model of a function that is applied to each element.

use super::{Approx, Arith, Bounds, Errors, ModelContext};

/// A point with no derivative, and the slopes to its left and right.
pub type Corner = (f64, f64, f64);

/// How a function departs from a smooth one that is computed in floating point.
#[derive(Debug, Default)]
pub struct Pieces {
    pub corners: Vec<Corner>,
    /// Whether it is discontinuous at its corners.
    pub jumps: bool,
    /// Whether IEEE 754 defines it at the infinities, so that a NaN there has to be matched.
    pub is_standard: bool,
    /// Whether the output, and the gradient, are exact but for the errors that they are given.
    pub copies: (bool, bool),
}

/// The model of a smooth function of the op's `input`.
///
/// `backward` gets the input, the output as it was saved for the backward pass, and the upstream
/// gradient. It should be the usual formula that loses the most, since sound kernels use it.
pub fn unary(
    context: &ModelContext,
    forward: impl Fn(Approx) -> Approx + Sync,
    backward: impl Fn(Approx, Approx, Approx) -> Approx + Sync,
) -> Bounds {
    Pieces::default().model(context, forward, backward)
}

impl Pieces {
    /// As [`unary`], for a function with these departures.
    pub fn model(
        &self,
        context: &ModelContext,
        forward: impl Fn(Approx) -> Approx + Sync,
        backward: impl Fn(Approx, Approx, Approx) -> Approx + Sync,
    ) -> Bounds {
        if context.is_integral() {
            return Bounds::default();
        }
        let arith = context.arith;
        let input = context.input("input");
        let count = input.values.len();
        let (copies_output, copies_gradient) = self.copies;
        let is_converted = !context.inputs["input"].dtype.is_float();
        let read = |i| {
            if is_converted {
                input.at(i).rounded(1.0)
            } else {
                input.at(i)
            }
        };
        let output = |i| {
            let x = read(i);
            self.adjust_output(arith, x, forward(x))
        };
        let mut bounds = Bounds::of(collect(count, copies_output, &output));
        bounds.doubt = doubt(context, &self.positions().collect::<Vec<_>>());
        let Some(g) = context.upstream() else {
            return bounds;
        };
        let gradient = |i| {
            let x = read(i);
            let y = forward(x);
            if !self.has_gradient(arith, x, y) {
                return Approx::UNKNOWN;
            }
            let g = g.at(i);
            self.adjust_gradient(arith, x, g, backward(x, arith.stored(y), g))
        };
        bounds.with("input", collect(count, copies_gradient, &gradient))
    }

    #[inline(always)]
    fn positions(&self) -> impl Iterator<Item = f64> {
        self.corners.iter().map(|&(at, ..)| at)
    }

    /// A corner that the dtype cannot hold moves onto a neighbour in some kernels.
    #[inline(always)]
    fn is_on_moved_corner(&self, arith: Arith, x: Approx) -> bool {
        self.positions()
            .any(|at| x.value != at && x.value == arith.storage.round(at))
    }

    /// The formula's result `y`, with what an infinite `x` or a nearby corner changes about it.
    #[inline(always)]
    fn adjust_output(&self, arith: Arith, x: Approx, y: Approx) -> Approx {
        let (copies_output, _) = self.copies;
        if x.value.is_infinite() {
            // The formula gives NaN where the limit may well exist.
            if y.value.is_nan() && !self.is_standard {
                return Approx::WAIVED;
            }
            if !copies_output {
                return finite(y);
            }
        }
        if self.jumps {
            let is_near = |at: f64| (x.value - at).abs() < arith.reach(x);
            if self.is_on_moved_corner(arith, x) || self.positions().any(is_near) {
                return Approx::UNKNOWN;
            }
            return y;
        }
        let may_cross = |at: f64| arith.may_cross(x, Approx::exact(at));
        if self.positions().any(may_cross) {
            y.widest(x)
        } else {
            y
        }
    }

    /// Whether sound kernels agree on the gradient at the input `x`, whose output is `y`.
    #[inline(always)]
    fn has_gradient(&self, arith: Arith, x: Approx, y: Approx) -> bool {
        if x.value.is_nan() || y.value.is_nan() || self.is_on_moved_corner(arith, x) {
            return false;
        }
        x.value.is_finite() || !self.corners.is_empty()
    }

    /// On a corner a kernel may take either slope, so `gradient` gets the errors of the steeper.
    #[inline(always)]
    fn adjust_gradient(&self, arith: Arith, x: Approx, g: Approx, gradient: Approx) -> Approx {
        let Some(&(_, left, right)) = self.corners.iter().find(|&&(at, ..)| at == x.value) else {
            return gradient;
        };
        let (_, copies_gradient) = self.copies;
        if copies_gradient {
            return gradient.widest(g);
        }
        let steepest = left.abs().max(right.abs());
        gradient.widest(g * arith.scalar(steepest))
    }
}

/// `element` is a trait object so that the parallel loop is compiled once, not once for each op.
fn collect(count: usize, is_copied: bool, element: &(dyn Fn(usize) -> Approx + Sync)) -> Errors {
    let errors = Errors::collect(count, 1, element);
    if is_copied { errors.copied() } else { errors }
}

/// The limit at an infinite input has a bound, though the formula on the way to it may have none.
pub fn finite(y: Approx) -> Approx {
    if (y.work + y.storage()).is_finite() {
        y
    } else {
        Approx::constant(y.value).rounded(4.0)
    }
}

/// The elements of `input` that a kernel may see on either side of one of these kinks.
pub fn doubt(context: &ModelContext, kinks: &[f64]) -> Vec<usize> {
    let Some(reach) = context.reach() else {
        return Vec::new();
    };
    let input = context.input("input");
    let is_near_kink = |&i: &usize| {
        let x = input.at(i);
        kinks.iter().any(|kink| (x.value - kink).abs() <= reach(x))
    };
    (0..input.values.len()).filter(is_near_kink).collect()
}
