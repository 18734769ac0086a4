//! Numbers that carry a bound on their own error, so that a model reads like the op's formula.

use std::ops::{Add, Div, Mul, Neg, Sub};

use super::NO_VERDICT;
use crate::tensor::DType;
use crate::tensor::dtype::{FloatFormat, pow2};

/// The roundoff of float32. It sizes second-order terms in every case, which is safe for float64.
pub const SINGLE: f64 = pow2(-24);

/// The cost of a transcendental function, in roundings: two ulp, and four with `SAFETY`.
const TRANSCENDENTAL: f64 = 4.0;

/// A result below the normal range of float32 may come out as zero. In units of [`SINGLE`].
const UNDERFLOW: f64 = pow2(-126) / SINGLE;

/// A true value, and bounds on how far a sound kernel's value may be from it.
///
/// The operators `+`, `-`, `*` and `/` pass on the errors of their operands, to first order, and
/// add their own rounding. A plain `f64` beside an `Approx` is exact. So `(x - mean) * rstd` is both
/// a formula and its error analysis.
///
/// Errors are absolute, and are counted in units of a roundoff: one rounding of a number of size 3
/// adds 3 to `work`. The value may therefore be off by
/// `working roundoff * work + storage roundoff * (shared + noise)`.
///
/// The default is an exact zero.
#[derive(Debug, Clone, Copy, Default)]
pub struct Approx {
    /// The true value.
    pub value: f64,
    /// Error from arithmetic, in units of the working roundoff.
    pub work: f64,
    /// Error from storage that other elements may share, so that it adds up in a sum. It is in units
    /// of the storage roundoff, as `noise` is.
    pub shared: f64,
    /// Error from storage that is this element's own, so that it averages out in a sum.
    pub noise: f64,
}

/// The formats in which a kernel keeps its tensors and does its arithmetic.
#[derive(Debug, Clone, Copy)]
pub struct Arith {
    /// The case's dtype, in which tensors are kept.
    pub storage: FloatFormat,
    /// float32, or float64 in a float64 case.
    pub working: FloatFormat,
}

impl Arith {
    pub fn of(dtype: DType) -> Self {
        let single = FloatFormat {
            unit: SINGLE,
            min_normal: pow2(-126),
            max: f32::MAX.into(),
        };
        let storage = dtype.float().unwrap_or(single);
        Self {
            storage,
            working: if dtype == DType::F64 { storage } else { single },
        }
    }

    /// `x` after a trip through a tensor of the storage dtype. Use it on each intermediate that a
    /// sound kernel may write to memory: an output that is saved for the backward pass, or a step of
    /// an op that PyTorch composes of others. Do not use it on the final result.
    ///
    /// A value that may overflow the dtype gets an infinite error, which leaves no verdict on what
    /// is computed from it. Where that overflow would be a fault, use [`Self::stored_total`].
    #[inline(always)]
    pub fn stored(self, x: Approx) -> Approx {
        let size = x.value.abs();
        let cost = if size + self.storage.unit * x.storage() > self.storage.max {
            f64::INFINITY
        } else {
            size + self.storage.min_normal
        };
        // Zeros and infinities are stored exactly. `|` does not branch, so loops still vectorise.
        let cost = if (size == 0.0) | (size == f64::INFINITY) {
            0.0
        } else {
            cost
        };
        Approx {
            noise: x.noise + cost,
            ..x
        }
    }
}

impl Approx {
    /// A value about which rounding allows no statement, such as a gradient where there is no
    /// derivative. What is computed from it has no verdict, except that an output which should be
    /// NaN or infinite still has to be so.
    pub const UNKNOWN: Self = Self {
        value: f64::NAN,
        work: f64::NAN,
        shared: 0.0,
        noise: 0.0,
    };

    /// A final result on which sound kernels differ, even as to whether it is finite. Return it as
    /// it is: arithmetic on it may turn it into [`Self::UNKNOWN`].
    pub const WAIVED: Self = Self {
        work: NO_VERDICT,
        ..Self::UNKNOWN
    };

    /// A number that a kernel holds without error, such as a count or an element of an input.
    #[inline(always)]
    pub fn exact(value: f64) -> Self {
        Self {
            value,
            ..Self::default()
        }
    }

    /// A number that a kernel rounds once, to the working precision, such as `eps` or `1 / sqrt(2)`.
    #[inline(always)]
    pub fn constant(value: f64) -> Self {
        Self::exact(value).rounded(1.0)
    }

    /// All of the error from storage.
    #[inline(always)]
    pub fn storage(self) -> f64 {
        self.shared + self.noise
    }

    /// This element's entries in the two planes of [`super::Errors`]: `work`, then `stored`.
    #[inline(always)]
    pub fn planes(self) -> (f64, f64) {
        (self.work, self.storage())
    }

    #[inline(always)]
    pub fn is_exact(self) -> bool {
        self.work == 0.0 && self.storage() == 0.0
    }

    /// This value, with the greater of its own errors and those of `other`. Use it where sound
    /// kernels choose between two formulas, or may take either of two branches.
    #[inline(always)]
    pub fn widest(self, other: Self) -> Self {
        let greater = |a: f64, b: f64| if b > a || b.is_nan() { b } else { a };
        Self {
            value: self.value,
            work: greater(self.work, other.work),
            shared: greater(self.shared, other.shared),
            noise: greater(self.noise, other.noise),
        }
    }

    /// Marks the storage error as `shared`. Use it on a value that many elements use, such as a
    /// mean: its error is the same in all of them, and does not average out when they are summed.
    #[inline(always)]
    pub fn share(self) -> Self {
        Self {
            shared: self.storage(),
            noise: 0.0,
            ..self
        }
    }

    /// Marks the storage error as `noise`. Use it on a value that is about to be summed with others
    /// whose errors have nothing to do with its own, such as the totals of different rows.
    #[inline(always)]
    pub fn independent(self) -> Self {
        Self {
            noise: self.storage(),
            shared: 0.0,
            ..self
        }
    }

    /// Whether this is [`Self::WAIVED`].
    #[inline(always)]
    pub fn is_waived(self) -> bool {
        self.work == NO_VERDICT
    }

    /// Another value, with this one's errors.
    #[inline(always)]
    pub fn with_value(self, value: f64) -> Self {
        Self { value, ..self }
    }

    /// Zero, with this value's errors. Add it to a formula that is exposed to those errors though
    /// the value itself cancels.
    #[inline(always)]
    pub fn error(self) -> Self {
        self.with_value(0.0)
    }

    /// This value after so many more roundings. Use it for steps that the formula does not spell
    /// out, and whose errors are in proportion to the value.
    #[inline(always)]
    pub fn rounded(self, times: f64) -> Self {
        self.blurred(times * self.value.abs())
    }

    /// This value, with the error of one more rounding of a number of this `size`. Use it where a
    /// kernel passes through something larger than the result: `exp(x) - 1` is blurred by 1.
    #[inline(always)]
    pub fn blurred(self, size: f64) -> Self {
        Self {
            work: self.work + size,
            ..self
        }
    }

    /// Allows a result that is below the normal range of float32 to come out as zero.
    #[inline(always)]
    pub fn flushed(self) -> Self {
        self.blurred(UNDERFLOW)
    }

    /// A function of this number, given the function's `value` and `slope` there. The errors are
    /// scaled by the slope, and none is added, so it suits a function that is computed exactly.
    #[inline(always)]
    pub fn through(self, value: f64, slope: f64) -> Self {
        let gain = |error: f64| {
            if error == 0.0 {
                0.0
            } else {
                error * slope.abs()
            }
        };
        Self {
            value,
            work: gain(self.work),
            shared: gain(self.shared),
            noise: gain(self.noise),
        }
    }

    /// As [`Self::through`], for a function from a maths library, which adds a few ulp of its own.
    #[inline(always)]
    pub fn library(self, value: f64, slope: f64) -> Self {
        self.through(value, slope).rounded(TRANSCENDENTAL)
    }

    /// Kernels often take `exp2` of a product, whose factor and result are both rounded.
    #[inline(always)]
    pub fn exp(self) -> Self {
        if self.value == f64::NEG_INFINITY {
            return Self::exact(0.0);
        }
        let y = libm::exp(self.value);
        self.rounded(1.5).library(y, y).flushed()
    }

    #[inline(always)]
    pub fn ln(self) -> Self {
        self.library(libm::log(self.value), 1.0 / self.value)
    }

    #[inline(always)]
    pub fn exp_m1(self) -> Self {
        let argument = if self.value.is_finite() {
            self.rounded(1.5)
        } else {
            self
        };
        argument.library(libm::expm1(self.value), libm::exp(self.value))
    }

    #[inline(always)]
    pub fn ln_1p(self) -> Self {
        self.library(libm::log1p(self.value), 1.0 / (1.0 + self.value))
    }

    #[inline(always)]
    pub fn abs(self) -> Self {
        self.with_value(self.value.abs())
    }

    /// Kernels often take the exponential of a multiple of the logarithm.
    pub fn pow(self, exponent: Self) -> Self {
        let base = self.value;
        let power = exponent.value;
        let y = libm::pow(base, power);
        let result = self.library(y, power * libm::pow(base, power - 1.0));
        let log = libm::log(base.abs());
        if !(log * power).is_finite() {
            return result;
        }
        (result + exponent.rounded(3.0).through(0.0, y * log)).flushed()
    }

    #[inline(always)]
    pub fn rsqrt(self) -> Self {
        let y = 1.0 / self.value.sqrt();
        self.library(y, 0.5 * y / self.value)
    }

    /// The logistic function, as `1 / (1 + exp(-x))`.
    #[inline(always)]
    pub fn sigmoid(self) -> Self {
        let small = libm::exp(-self.value.abs());
        let numerator = if self.value < 0.0 { small } else { 1.0 };
        let y = numerator / (1.0 + small);
        let slope = small / ((1.0 + small) * (1.0 + small));
        let argument = if small == 0.0 {
            Self::exact(0.0)
        } else {
            self.rounded(1.5)
        };
        argument.library(y, slope).rounded(2.0).flushed()
    }

    #[inline(always)]
    pub fn tanh(self) -> Self {
        let y = libm::tanh(self.value);
        self.library(y, 1.0 - y * y)
    }
}

impl Add for Approx {
    type Output = Self;

    #[inline(always)]
    fn add(self, other: Self) -> Self {
        let value = self.value + other.value;
        Self {
            value,
            work: self.work + other.work + value.abs(),
            shared: self.shared + other.shared,
            noise: self.noise + other.noise,
        }
    }
}

impl Mul for Approx {
    type Output = Self;

    #[inline(always)]
    fn mul(self, other: Self) -> Self {
        let a = self.value.abs();
        let b = other.value.abs();
        Self {
            value: self.value * other.value,
            work: a * other.work + b * self.work + a * b,
            shared: a * other.shared + b * self.shared,
            noise: a * other.noise + b * self.noise,
        }
    }
}

impl Div for Approx {
    type Output = Self;

    /// Kernels often multiply by an approximate reciprocal.
    #[inline(always)]
    fn div(self, other: Self) -> Self {
        let reciprocal = 1.0 / other.value;
        let factor = other.through(reciprocal, reciprocal * reciprocal);
        self * factor.rounded(2.0)
    }
}

impl Neg for Approx {
    type Output = Self;

    #[inline(always)]
    fn neg(self) -> Self {
        self.with_value(-self.value)
    }
}

impl Sub for Approx {
    type Output = Self;

    #[inline(always)]
    fn sub(self, other: Self) -> Self {
        self + -other
    }
}

/// A plain number beside an [`Approx`] is exact.
macro_rules! with_plain_numbers {
    ($($trait:ident $method:ident),*) => {$(
        impl $trait<f64> for Approx {
            type Output = Self;

            #[inline(always)]
            fn $method(self, other: f64) -> Self {
                self.$method(Self::exact(other))
            }
        }

        impl $trait<Approx> for f64 {
            type Output = Approx;

            #[inline(always)]
            fn $method(self, other: Approx) -> Approx {
                Approx::exact(self).$method(other)
            }
        }
    )*};
}

with_plain_numbers!(Add add, Sub sub, Mul mul, Div div);
