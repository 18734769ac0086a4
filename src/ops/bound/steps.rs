//! Steps for which first-order error analysis is not enough: their argument's error may be as
//! large as the argument, or may carry it across a branch.

use super::{Approx, Arith, SAFETY};

/// A spec may declare arithmetic about this coarse after the bound has been stored.
const COARSEST: f64 = 1e-3;
/// In units of the least normal number: more than a usual gradient over the largest number.
const NEARLY_SUBNORMAL: f64 = 4.0;

impl Arith {
    /// How far a sound kernel's value may be from `x`.
    #[inline(always)]
    pub fn reach(self, x: Approx) -> f64 {
        SAFETY * (self.working.unit * x.work + self.storage.unit * x.storage())
    }

    /// Whether `x` is sure to be within half of its true size.
    #[inline(always)]
    pub fn is_steady(self, x: Approx) -> bool {
        self.reach(x) <= 0.5 * x.value.abs()
    }

    /// Whether the errors of these two might change which is the greater, in any precision.
    #[inline(always)]
    pub fn may_cross(self, a: Approx, b: Approx) -> bool {
        let errors = a.work + a.storage() + b.work + b.storage();
        let apart = (a.value - b.value).abs() > SAFETY * self.storage.unit.max(COARSEST) * errors;
        errors != 0.0 && !apart
    }

    /// A number from outside the tensors, which a kernel may convert to either of its formats.
    pub fn scalar(self, value: f64) -> Approx {
        if self.storage.round(value) == value || value.is_nan() {
            return Approx::exact(value);
        }
        self.stored(Approx::constant(value)).share()
    }

    /// A sum after a trip through the storage dtype. It must not overflow on the way, because a
    /// kernel need not store it at all.
    #[inline(always)]
    pub fn stored_total(self, total: Approx) -> Approx {
        Approx {
            noise: total.noise + total.value.abs(),
            ..total
        }
    }

    /// `x`, where a kernel may land on the other side of a step of this height.
    #[inline(always)]
    pub fn jumped(self, x: Approx, height: f64) -> Approx {
        x.blurred(height.abs() / self.working.unit)
    }

    /// The greater of two, or NaN if either is.
    #[inline(always)]
    pub fn larger(self, a: Approx, b: Approx) -> Approx {
        let a_wins = a.value >= b.value || a.value.is_nan();
        let winner = if a_wins { a } else { b };
        let loser = if a_wins { b } else { a };
        if self.may_cross(a, b) {
            winner.widest(loser)
        } else {
            winner
        }
    }

    /// The lesser of two, or NaN if either is.
    #[inline(always)]
    pub fn smaller(self, a: Approx, b: Approx) -> Approx {
        -self.larger(-a, -b)
    }

    /// A quotient by a stored divisor. If that overflows, a quotient that is about subnormal may
    /// come out as zero, and a larger one may not.
    #[inline(always)]
    pub fn over(self, dividend: Approx, divisor: Approx) -> Approx {
        let divisor = self.stored(divisor);
        let largest = divisor.value.abs() + self.reach(divisor);
        if largest > self.storage.max && divisor.work.is_finite() {
            let quotient = dividend / divisor.value;
            let size = quotient.value.abs();
            let is_tiny = size < NEARLY_SUBNORMAL * self.storage.min_normal;
            let lost = if is_tiny {
                size / self.storage.unit
            } else {
                size
            };
            return Approx {
                shared: quotient.shared + lost,
                ..quotient
            };
        }
        if self.is_steady(divisor) {
            dividend / divisor
        } else {
            Approx::UNKNOWN
        }
    }

    /// The exponential of a stored argument, stored.
    #[inline(always)]
    pub fn exp(self, x: Approx) -> Approx {
        if x.value == f64::NEG_INFINITY {
            return Approx::exact(0.0);
        }
        let x = self.stored(x);
        let y = x.exp();
        let reach = self.reach(x) / SAFETY;
        if reach < 0.01 {
            return self.stored(y);
        }
        // Over so wide a range, the chord is steeper than the slope at `x`.
        let chord = libm::exp(x.value + reach) * -libm::expm1(-reach) / reach;
        self.stored(y.widest(x.through(y.value, chord)))
    }

    /// The root of this degree of a number that cannot be negative.
    #[inline(always)]
    pub fn root(self, x: Approx, degree: f64) -> Approx {
        let reach = self.reach(x);
        let power = 1.0 / degree;
        let y = libm::pow(x.value, power);
        if self.is_steady(x) || reach == f64::INFINITY {
            return match degree {
                1.0 => x,
                2.0 => x.library(y, 0.5 / y),
                _ => x.pow(self.scalar(power)),
            };
        }
        // Near zero the slope has no limit, so the root of the largest possible value bounds it.
        if degree >= 1.0 {
            x.library(y, libm::pow(x.value + reach, power) / reach)
        } else {
            Approx::UNKNOWN
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::tensor::DType;

    #[test]
    fn a_divisor_may_overflow_but_not_vanish() {
        let half = Arith::of(DType::F16);
        let quotient = |divisor| half.over(Approx::exact(1.0), Approx::exact(divisor));
        assert!(half.reach(quotient(3.0)) < 1e-3);
        assert!((1e-6..1e-5).contains(&half.reach(quotient(1e6))));
        assert!(half.reach(quotient(1e-9)).is_nan());
    }

    #[test]
    fn the_root_of_an_uncertain_zero_has_a_bound() {
        let single = Arith::of(DType::F32);
        let square = Approx::exact(0.0).blurred(1.0);
        let reach = single.reach(single.root(square, 2.0));
        assert!((reach / single.reach(square).sqrt() - 1.0).abs() < 1e-9);
    }
}
