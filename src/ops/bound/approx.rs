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

#[derive(Debug, Clone, Copy, Default)]
pub struct Approx {
    /// The true value.
    pub value: f64,
    /// Error from arithmetic, in units of the working roundoff.
    pub work: f64,
    /// Error from storage that other elements may share, so that it adds up in a sum.
    pub shared: f64,
    /// Error from storage that is this element's own, so that it averages out in a sum.
    pub noise: f64,
}

/// The formats in which a kernel keeps its tensors and does its arithmetic.
#[derive(Debug, Clone, Copy)]
pub struct Arith {
    pub storage: FloatFormat,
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

    /// `x` after a trip through a tensor of the storage dtype.
    #[inline(always)]
    pub fn stored(self, x: Approx) -> Approx {
        let size = x.value.abs();
        let cost = if size > self.storage.max {
            f64::INFINITY
        } else {
            size + self.storage.min_normal
        };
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
    /// A value about which rounding allows no statement.
    pub const UNKNOWN: Self = Self {
        value: f64::NAN,
        work: f64::NAN,
        shared: 0.0,
        noise: 0.0,
    };

    /// A final result on which sound kernels differ, even as to whether it is finite.
    pub const WAIVED: Self = Self {
        work: NO_VERDICT,
        ..Self::UNKNOWN
    };

    #[inline(always)]
    pub fn exact(value: f64) -> Self {
        Self {
            value,
            ..Self::default()
        }
    }

    /// A constant, rounded to the working precision.
    #[inline(always)]
    pub fn constant(value: f64) -> Self {
        Self::exact(value).rounded(1.0)
    }

    #[inline(always)]
    pub fn storage(self) -> f64 {
        self.shared + self.noise
    }

    #[inline(always)]
    pub fn planes(self) -> (f64, f64) {
        (self.work, self.storage())
    }

    #[inline(always)]
    pub fn is_exact(self) -> bool {
        self.work == 0.0 && self.storage() == 0.0
    }

    /// This value, with the greater of its own errors and those of `other`.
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

    /// For a value that many elements use, such as a mean.
    #[inline(always)]
    pub fn share(self) -> Self {
        Self {
            shared: self.storage(),
            noise: 0.0,
            ..self
        }
    }

    /// For a value that is summed with others whose errors have nothing to do with its own.
    #[inline(always)]
    pub fn independent(self) -> Self {
        Self {
            noise: self.storage(),
            shared: 0.0,
            ..self
        }
    }

    #[inline(always)]
    pub fn is_waived(self) -> bool {
        self.work == NO_VERDICT
    }

    #[inline(always)]
    pub fn with_value(self, value: f64) -> Self {
        Self { value, ..self }
    }

    /// Zero, with this value's errors.
    #[inline(always)]
    pub fn error(self) -> Self {
        Self { value: 0.0, ..self }
    }

    #[inline(always)]
    pub fn rounded(self, times: f64) -> Self {
        self.blurred(times * self.value.abs())
    }

    /// With one more rounding of a number of this size.
    #[inline(always)]
    pub fn blurred(self, size: f64) -> Self {
        Self {
            work: self.work + size,
            ..self
        }
    }

    /// For a result that may be below the normal range, and so come out as zero.
    #[inline(always)]
    pub fn flushed(self) -> Self {
        self.blurred(UNDERFLOW)
    }

    /// A function of this value, given its result and slope, and computed without error.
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

    /// A function from a maths library, given its result and slope.
    #[inline(always)]
    pub fn library(self, value: f64, slope: f64) -> Self {
        self.through(value, slope).rounded(TRANSCENDENTAL)
    }

    /// Often `exp2` of a product, whose factor and result are both rounded.
    #[inline(always)]
    pub fn exp(self) -> Self {
        if self.value == f64::NEG_INFINITY {
            return Self::exact(0.0);
        }
        let y = libm::exp(self.value);
        self.rounded(1.5).library(y, y).blurred(UNDERFLOW)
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
        Self {
            value: self.value.abs(),
            ..self
        }
    }

    /// Often the exponential of a multiple of the logarithm.
    pub fn pow(self, exponent: Self) -> Self {
        let (base, power) = (self.value, exponent.value);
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
        let y = if self.value < 0.0 { small } else { 1.0 } / (1.0 + small);
        let slope = small / ((1.0 + small) * (1.0 + small));
        let argument = if small == 0.0 {
            Self::exact(0.0)
        } else {
            self.rounded(1.5)
        };
        argument.library(y, slope).rounded(2.0).blurred(UNDERFLOW)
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
        let (a, b) = (self.value.abs(), other.value.abs());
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

    /// Often a product with an approximate reciprocal.
    #[inline(always)]
    fn div(self, other: Self) -> Self {
        let reciprocal = 1.0 / other.value;
        self * other
            .through(reciprocal, reciprocal * reciprocal)
            .rounded(2.0)
    }
}

impl Neg for Approx {
    type Output = Self;

    #[inline(always)]
    fn neg(self) -> Self {
        Self {
            value: -self.value,
            ..self
        }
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
