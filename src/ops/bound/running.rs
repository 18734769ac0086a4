//! The errors of running totals other than plain sums.

use super::linear::SCATTERED;
use super::sum::{SPREAD, Sum, growth, root_sum_of_squares};
use super::{Approx, Arith, texture};

/// A product under way, whatever the order of its factors.
#[derive(Debug, Clone, Copy)]
pub struct Product {
    /// The factors that are not zero, multiplied. Its errors are relative ones.
    rest: Approx,
    zeros: usize,
    /// The errors of the zeros.
    zero: Approx,
    has_nan: bool,
    has_infinity: bool,
    rise: Swing,
    fall: Swing,
}

/// How far partial products stray from 1 in one direction, as logarithms.
#[derive(Debug, Clone, Copy, Default)]
struct Swing {
    /// The product of every factor that leads that way.
    any_order: f64,
    /// The furthest that any run of neighbours goes.
    run: f64,
    /// The furthest that a run goes which ends at the latest factor.
    latest: f64,
}

impl Swing {
    fn add(&mut self, log: f64) {
        self.any_order += log.max(0.0);
        self.latest = (self.latest + log).max(0.0);
        self.run = self.run.max(self.latest);
    }

    /// Kernels multiply runs or strided lanes, and never sort the factors by size.
    fn extent(self) -> f64 {
        self.any_order.min(2.0 * self.run)
    }
}

impl Product {
    pub fn new() -> Self {
        Self {
            rest: Approx::exact(1.0),
            zeros: 0,
            zero: Approx::default(),
            has_nan: false,
            has_infinity: false,
            rise: Swing::default(),
            fall: Swing::default(),
        }
    }

    pub fn multiply(&mut self, factor: Approx) {
        let size = factor.value.abs();
        if size == 0.0 {
            self.zeros += 1;
            self.zero = self.zero.widest(factor);
            return;
        }
        self.has_nan |= size.is_nan();
        self.has_infinity |= size.is_infinite();
        self.rest.value *= factor.value;
        self.rest.work += 1.0 + factor.work / size;
        self.rest.shared += factor.storage() / size;
        if size.is_finite() {
            let log = libm::log(size);
            self.rise.add(log);
            self.fall.add(-log);
        }
    }

    pub fn total(&self, arith: Arith) -> Approx {
        let overflows = self.rise.extent() > libm::log(arith.working.max);
        let underflows = self.fall.extent() > -libm::log(arith.working.min_normal);
        let value = self.rest.value;
        if !self.has_nan && (overflows || (underflows && self.has_infinity)) {
            return Approx::WAIVED;
        }
        if self.zeros > 0 {
            return self.zero.through(0.0 * value, value);
        }
        let lost = arith.working.min_normal * libm::exp(self.rise.extent());
        let total = self.rest.through(value, value);
        if underflows {
            arith.jumped(total, lost.max(value.abs()))
        } else {
            total
        }
    }
}

impl Default for Product {
    fn default() -> Self {
        Self::new()
    }
}

/// The logarithm of a sum of exponentials under way. A kernel may keep the logarithm itself, and
/// round it at every step.
#[derive(Debug, Clone, Copy)]
pub struct LogSum {
    /// The logarithm so far, with the errors of the terms, each weighted by its share.
    total: Approx,
    /// Roundings that have not yet faded: their number, their sum, and the sum of their squares.
    steps: f64,
    linear: f64,
    squares: f64,
    /// What the terms that are too small to register would have added.
    absorbed: f64,
}

impl LogSum {
    pub const EMPTY: Self = Self {
        total: Approx {
            value: f64::NEG_INFINITY,
            work: 0.0,
            shared: 0.0,
            noise: 0.0,
        },
        steps: 0.0,
        linear: 0.0,
        squares: 0.0,
        absorbed: 0.0,
    };

    pub fn add(&mut self, arith: Arith, term: Approx) {
        if term.value == f64::NEG_INFINITY {
            return;
        }
        let before = self.total.value;
        let gain = libm::log1p(libm::exp(-(before - term.value).abs()));
        let value = before.max(term.value) + gain;
        // The shares that the earlier terms, and this one, have in the new sum.
        let kept = libm::exp(before - value);
        let share = libm::exp(term.value - value);
        let errors = self.total.through(0.0, kept) + term.through(0.0, share);
        self.total = errors.with_value(value);
        let rounding = value.abs() + 12.0 * share.min(1.0 - share).sqrt();
        let units = share / arith.working.unit;
        self.steps = kept * self.steps + 1.0;
        self.linear = kept * self.linear + rounding;
        self.squares = kept * kept * self.squares + rounding * rounding;
        self.absorbed *= kept;
        if units < 2.0 * rounding {
            self.absorbed += units.min(rounding);
        }
    }

    pub fn total(&self, arith: Arith) -> Approx {
        // Steps of about 1 / steps round alike once they span only a few places of the total.
        let bias = self.steps * 2.0 * arith.working.unit * self.total.value.abs().min(1e300);
        let random = SPREAD * self.squares.sqrt() + self.absorbed;
        let roundings = self.linear.min(random + bias * self.linear);
        self.total.blurred(roundings + 4.0)
    }
}

impl Arith {
    /// Terms that are added into one element of a stored tensor, in any order. A kernel may round
    /// after each of the first few. Longer sums get no more room: they need a wider accumulator.
    pub fn scattered(self, count: usize, term: impl Fn(usize) -> Approx) -> Approx {
        match count {
            0 => return Approx::default(),
            1 => return term(0),
            _ => {}
        }
        let sum = Sum::of(count, &term);
        let (alike, bias) = texture::of_terms(count, sum.peak, |i| term(i).value);
        let largest_partial = sum.peak.max(root_sum_of_squares(count, &term));
        let one_rounding = self.stored(Approx::exact(largest_partial)).noise;
        let roundings = 1.0 + 0.5 * growth(count.min(SCATTERED), alike);
        let mut total = sum.total(self, alike, bias);
        total.noise += roundings * one_rounding;
        total
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::tensor::DType;
    use crate::tensor::generate::Stream;

    fn product(factors: &[f64]) -> Approx {
        let mut product = Product::new();
        for &factor in factors {
            product.multiply(Approx::exact(factor));
        }
        product.total(Arith::of(DType::F32))
    }

    #[test]
    fn a_product_has_no_verdict_only_if_some_order_overflows() {
        assert!(product(&[1e30, 2.0, 1e-30]).work.is_finite());
        assert!(!product(&[1e30, 1e-30, 1e30]).work.is_finite());
        assert!(product(&[3.0, 0.0, 5.0]).is_exact());
    }

    #[test]
    fn a_running_logarithm_in_float32_stays_within_its_bound() {
        let arith = Arith::of(DType::F32);
        let stream = Stream::new(0, "x");
        for (mean, spread) in [
            (0.0, 1.0),
            (0.1, 0.0),
            (300.0, 1.0),
            (0.0, 30.0),
            (-11.0, 0.01),
        ] {
            let mut model = LogSum::EMPTY;
            let mut kernel = f32::NEG_INFINITY;
            for i in 0..70_000 {
                let x = (mean + spread * stream.signed(i)) as f32;
                kernel = kernel.max(x) + (-(kernel - x).abs()).exp().ln_1p();
                model.add(arith, Approx::exact(x.into()));
                let total = model.total(arith);
                let error = (f64::from(kernel) - total.value).abs();
                assert!(
                    error <= arith.reach(total),
                    "mean {mean}, spread {spread}, step {i}"
                );
            }
        }
    }
}
