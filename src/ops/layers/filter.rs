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

/// An element that a filter reads.
pub struct Tap {
    pub position: i64,
    pub weight: Approx,
    /// The derivative of the weight by the coordinate.
    pub slope: Approx,
}

/// Upper bounds that hold at every distance from a filter's centre.
struct Limits {
    slope: f64,
    curvature: f64,
    /// On the roundings in the filter's formula, whose terms cancel.
    roundings: f64,
}

fn sinc(x: f64) -> f64 {
    libm::sin(PI * x) / (PI * x)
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

    fn limits(self) -> Limits {
        match self {
            Self::Linear => Limits {
                slope: 1.0,
                curvature: 0.0,
                roundings: 1.0,
            },
            Self::Cubic(_) | Self::Lanczos => Limits {
                slope: 1.5,
                curvature: 5.0,
                roundings: 12.0,
            },
        }
    }

    fn value(self, distance: f64) -> f64 {
        let d = distance.abs();
        if d >= self.radius() {
            return 0.0;
        }
        if d == 0.0 {
            return 1.0;
        }
        match self {
            Self::Linear => 1.0 - d,
            Self::Cubic(a) if d < 1.0 => ((a + 2.0) * d - (a + 3.0)) * d * d + 1.0,
            Self::Cubic(a) => a * (d - 1.0) * (d - 2.0) * (d - 2.0),
            Self::Lanczos => sinc(d) * sinc(d / 3.0),
        }
    }

    /// The slope is taken from the right, where the two sides differ.
    fn slope(self, distance: f64) -> f64 {
        const STEP: f64 = 1e-6;
        match self {
            Self::Linear if (-1.0..0.0).contains(&distance) => 1.0,
            Self::Linear if (0.0..1.0).contains(&distance) => -1.0,
            Self::Linear => 0.0,
            Self::Cubic(_) | Self::Lanczos => {
                (self.value(distance + STEP) - self.value(distance - STEP)) / (2.0 * STEP)
            }
        }
    }

    /// The weight at a distance that may be off by its errors.
    pub fn weight(self, distance: Approx) -> Approx {
        if distance.value.abs() > self.radius() + reach(distance) {
            return Approx::default();
        }
        let limits = self.limits();
        distance
            .through(self.value(distance.value), limits.slope)
            .blurred(limits.roundings)
    }

    /// Every element that a kernel may read for this coordinate, if only with a weight of zero.
    pub fn taps(self, at: Approx) -> impl Iterator<Item = Tap> {
        let reach = reach(at).min(1.0);
        let first = (at.value - reach - self.radius()).ceil() as i64;
        let last = (at.value + reach + self.radius()).floor() as i64;
        let limits = self.limits();
        (first..=last).map(move |position| {
            let distance = at.with_value(at.value - position as f64);
            let slope = distance.through(self.slope(distance.value), limits.curvature);
            Tap {
                position,
                weight: self.weight(distance),
                slope: slope.blurred(limits.roundings),
            }
        })
    }
}

/// How far from a coordinate float32 arithmetic may put it.
pub fn reach(at: Approx) -> f64 {
    SAFETY * SINGLE * at.work
}

/// The size of a weight times the size of an element. A sum of these has the errors of the blend,
/// whatever its order. Its value is NaN where the blend must be, and infinite where it depends on
/// the formula whether an infinity, or a NaN with no weight, reaches the result.
#[inline(always)]
pub fn term(weight: Approx, size: Approx) -> Approx {
    if size.value.is_finite() {
        weight.abs() * size
    } else if size.value.is_nan() && weight.value.abs() > reach(weight) {
        Approx::UNKNOWN
    } else {
        Approx::exact(f64::INFINITY)
    }
}

/// Takes the verdict off a sum of [`term`]s that depends on the formula.
#[inline(always)]
pub fn waive_if_infinite(sum: Approx) -> Approx {
    if sum.value.is_infinite() {
        Approx::WAIVED
    } else {
        sum
    }
}
