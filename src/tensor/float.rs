//! Binary floating-point formats: their ranges, and rounding to them.

/// 2 to the power `n`, for `n` in the normal range of `f64`.
pub const fn pow2(n: i32) -> f64 {
    f64::from_bits(((n + 1023) as u64) << 52)
}

/// The precision and range of a binary floating-point format.
#[derive(Debug, Clone, Copy)]
pub struct FloatFormat {
    /// The unit roundoff: the largest relative error of one rounding.
    pub unit: f64,
    pub min_normal: f64,
    pub max: f64,
}

impl FloatFormat {
    /// The gap between neighbouring values at `x`.
    #[inline(always)]
    pub fn spacing(self, x: f64) -> f64 {
        let binade = f64::from_bits(x.to_bits() & (0x7ff << 52));
        let binade = if binade > self.min_normal {
            binade
        } else {
            self.min_normal
        };
        binade * (2.0 * self.unit)
    }

    /// Rounds to nearest, ties to even, in one step. A detour through `f32` would round twice.
    #[inline(always)]
    pub fn round(self, x: f64) -> f64 {
        if self.unit < pow2(-52) {
            x
        } else {
            self.round_narrow(x)
        }
    }

    /// Rounds as [`Self::round`] does, for a format narrower than float64. It compiles without a
    /// branch, so a loop over it is vectorised.
    #[inline(always)]
    pub fn round_narrow(self, x: f64) -> f64 {
        let size = if x.abs() > pow2(200) {
            pow2(200)
        } else {
            x.abs()
        };
        // Adding a number whose last place is the spacing makes the hardware do the rounding.
        let shift = self.spacing(size) * (1.5 * pow2(52));
        let rounded = (size + shift) - shift;
        let magnitude = if rounded > self.max {
            f64::INFINITY
        } else {
            rounded
        };
        magnitude.copysign(x)
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::tensor::DType::{F16, F32};

    #[test]
    fn rounding_is_single_and_overflows_to_infinity() {
        assert_eq!(F16.round(1.0 + pow2(-11) + pow2(-40)), 1.0 + pow2(-10));
        assert_eq!(F16.round(1.0 + pow2(-11)), 1.0);
        assert_eq!(F16.round(65519.0), 65504.0);
        assert_eq!(F16.round(-65520.0), f64::NEG_INFINITY);
        assert_eq!(F32.round(0.1), f64::from(0.1_f32));
        assert_eq!(F32.round(1e300), f64::INFINITY);
    }
}
