//! The filters that blend the elements around a fractional coordinate.

use std::f64::consts::PI;

use crate::ops::bound::approx::SINGLE;
use crate::ops::bound::{Approx, SAFETY};

#[derive(Debug, Clone, Copy, PartialEq)]
pub enum Filter {
    Linear,
    /// Keys's cubic, with its parameter.
    Cubic(f64),
    Lanczos,
}

pub struct Tap {
    pub position: i64,
    pub weight: Approx,
    /// The derivative of the weight by the coordinate.
    pub slope: Approx,
}

impl Filter {
    /// The cubic that PyTorch uses unless it antialiases.
    pub const CUBIC: Self = Self::Cubic(-0.75);

    pub fn radius(self) -> f64 {
        match self {
            Self::Linear => 1.0,
            Self::Cubic(_) => 2.0,
            Self::Lanczos => 3.0,
        }
    }

    /// Bounds on the filter's slope and curvature, and on the roundings in its formula, whose
    /// terms cancel.
    fn limits(self) -> (f64, f64, f64) {
        match self {
            Self::Linear => (1.0, 0.0, 1.0),
            Self::Cubic(_) | Self::Lanczos => (1.5, 5.0, 12.0),
        }
    }

    fn value(self, distance: f64) -> f64 {
        let (d, sinc) = (distance.abs(), |x: f64| libm::sin(PI * x) / (PI * x));
        match self {
            _ if d >= self.radius() => 0.0,
            _ if d == 0.0 => 1.0,
            Self::Linear => 1.0 - d,
            Self::Cubic(a) if d < 1.0 => ((a + 2.0) * d - (a + 3.0)) * d * d + 1.0,
            Self::Cubic(a) => a * (d - 1.0) * (d - 2.0) * (d - 2.0),
            Self::Lanczos => sinc(d) * sinc(d / 3.0),
        }
    }

    /// From the right, where the two sides differ.
    fn slope(self, distance: f64) -> f64 {
        const STEP: f64 = 1e-6;
        match self {
            Self::Linear if (-1.0..0.0).contains(&distance) => 1.0,
            Self::Linear if (0.0..1.0).contains(&distance) => -1.0,
            Self::Linear => 0.0,
            _ => (self.value(distance + STEP) - self.value(distance - STEP)) / (2.0 * STEP),
        }
    }

    /// The weight at a distance that may be off by its errors.
    pub fn weight(self, distance: Approx) -> Approx {
        let (steepest, _, formula) = self.limits();
        match distance.value.abs() > self.radius() + reach(distance) {
            true => Approx::default(),
            false => distance
                .through(self.value(distance.value), steepest)
                .blurred(formula),
        }
    }

    /// Every element that a kernel may read for this coordinate, if only with a weight of zero.
    pub fn taps(self, at: Approx) -> impl Iterator<Item = Tap> {
        let (radius, reach) = (self.radius(), reach(at).min(1.0));
        let (first, last) = (
            (at.value - reach - radius).ceil(),
            (at.value + reach + radius).floor(),
        );
        let (_, curvature, formula) = self.limits();
        (first as i64..=last as i64).map(move |position| {
            let distance = Approx {
                value: at.value - position as f64,
                ..at
            };
            let slope = distance.through(self.slope(distance.value), curvature);
            Tap {
                position,
                weight: self.weight(distance),
                slope: slope.blurred(formula),
            }
        })
    }
}

/// How far from a coordinate float32 arithmetic may put it.
pub fn reach(at: Approx) -> f64 {
    SAFETY * SINGLE * at.work
}

/// A weight times an element, of which only the size is kept. A sum of these has the errors of the
/// blend, whatever its order. Its value is NaN where the blend must be, and infinite where it
/// depends on the formula whether an infinity, or a NaN with no weight, reaches the result.
#[inline(always)]
pub fn term(weight: Approx, size: Approx) -> Approx {
    match size.value {
        value if value.is_finite() => {
            Approx {
                value: weight.value.abs(),
                ..weight
            } * size
        }
        value if value.is_nan() && weight.value.abs() > reach(weight) => Approx::UNKNOWN,
        _ => Approx::exact(f64::INFINITY),
    }
}

/// The size of a number, with its errors.
#[inline(always)]
pub fn size(x: Approx) -> Approx {
    Approx {
        value: x.value.abs(),
        ..x
    }
}

/// The errors of a sum of [`term`]s.
#[inline(always)]
pub fn verdict(sum: Approx) -> Approx {
    if sum.value.is_infinite() {
        super::WAIVED
    } else {
        sum
    }
}
