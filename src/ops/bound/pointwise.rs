//! The model of a function that is applied to each element.

use super::{Approx, Bounds, Errors, ModelContext};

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
    /// As [`unary`].
    pub fn model(
        &self,
        context: &ModelContext,
        forward: impl Fn(Approx) -> Approx + Sync,
        backward: impl Fn(Approx, Approx, Approx) -> Approx + Sync,
    ) -> Bounds {
        if context.is_integral() {
            return Bounds::default();
        }
        let (input, arith) = (context.input("input"), context.arith);
        let converted = !context.inputs["input"].dtype.is_float();
        let x = |i| {
            if converted {
                input.at(i).rounded(1.0)
            } else {
                input.at(i)
            }
        };
        // A corner that the dtype cannot hold moves onto a neighbour in some kernels.
        let on_moved_corner = |x: Approx| {
            self.corners
                .iter()
                .any(|&(at, ..)| x.value != at && x.value == arith.storage.round(at))
        };
        let output = |i| {
            let (x, y) = (x(i), forward(x(i)));
            let mut corners = self.corners.iter().map(|corner| corner.0);
            match x.value.is_infinite() {
                // The formula gives NaN where the limit may well exist.
                true if y.value.is_nan() && !self.is_standard => Approx::WAIVED,
                true if !self.copies.0 => finite(y),
                _ if self.jumps => {
                    let near = |at: f64| (x.value - at).abs() < arith.reach(x);
                    if on_moved_corner(x) || corners.any(near) {
                        Approx::UNKNOWN
                    } else {
                        y
                    }
                }
                _ => match corners.find(|&at| arith.may_cross(x, Approx::exact(at))) {
                    Some(_) => y.widest(x),
                    None => y,
                },
            }
        };
        let collect = |copies: bool, element: &(dyn Fn(usize) -> Approx + Sync)| {
            let errors = Errors::collect(input.values.len(), 1, element);
            if copies { errors.copied() } else { errors }
        };
        let mut bounds = Bounds::of(collect(self.copies.0, &output));
        bounds.doubt = doubt(
            context,
            &self.corners.iter().map(|c| c.0).collect::<Vec<_>>(),
        );
        let Some(g) = context.upstream() else {
            return bounds;
        };
        let gradient = |i| {
            let (x, y, g) = (x(i), forward(x(i)), g.at(i));
            let undefined = x.value.is_nan() || y.value.is_nan() || on_moved_corner(x);
            if undefined || (x.value.is_infinite() && self.corners.is_empty()) {
                return Approx::UNKNOWN;
            }
            let result = backward(x, arith.stored(y), g);
            match self.corners.iter().find(|corner| corner.0 == x.value) {
                Some(&(_, left, right)) if !self.copies.1 => {
                    result.widest(g * arith.scalar(left.abs().max(right.abs())))
                }
                Some(_) => result.widest(g),
                None => result,
            }
        };
        bounds.with("input", collect(self.copies.1, &gradient))
    }
}

/// The limit at an infinite input has a bound, though the formula on the way to it may have none.
pub fn finite(y: Approx) -> Approx {
    if (y.work + y.storage()).is_finite() {
        y
    } else {
        Approx::constant(y.value).rounded(4.0)
    }
}

/// The elements that a kernel may see on either side of one of these kinks.
pub fn doubt(context: &ModelContext, kinks: &[f64]) -> Vec<usize> {
    let Some(reach) = context.reach() else {
        return Vec::new();
    };
    let x = context.input("input");
    let near = |i: usize, kink: f64| {
        let at = x.at(i);
        (at.value - kink).abs() <= reach(at)
    };
    (0..x.values.len())
        .filter(|&i| kinks.iter().any(|&kink| near(i, kink)))
        .collect()
}
