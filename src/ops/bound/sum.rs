//! The error of a sum, whatever the order in which it is added up.

use super::approx::{Approx, Arith};
use super::texture;

/// Independent errors add up to less than this many times the root of their summed squared
/// bounds. Roundings are spread evenly within their bounds, so this is seven deviations or more,
/// with `SAFETY`.
pub const SPREAD: f64 = 2.0;

/// A longer sum may be split between threads, whose totals pass through a stored tensor.
pub const SPLIT: usize = 1 << 15;

/// The rounding of `count` additions, relative to the largest partial sum.
///
/// Varied terms round up as often as down, so the error grows with the root of the count. The share
/// `bias` of the terms rounds the same way each time, and that error grows with the count itself.
pub fn growth(count: usize, bias: f64) -> f64 {
    let steps = count.saturating_sub(1) as f64;
    (2.0 * steps.sqrt() + 0.5 * bias * steps).min(steps)
}

/// A sum under way. Most models want [`Arith::sum`], which also measures how alike the terms are.
#[derive(Debug, Clone, Copy, Default)]
pub struct Sum {
    /// The terms' values and errors, simply added.
    terms: Approx,
    noise_squares: f64,
    /// The sum of the terms' sizes.
    pub size: f64,
    /// The largest partial sum so far.
    pub peak: f64,
    count: usize,
}

impl Sum {
    #[inline(always)]
    pub fn of(count: usize, term: impl Fn(usize) -> Approx) -> Self {
        let mut sum = Self::default();
        for i in 0..count {
            sum.add(term(i));
        }
        sum
    }

    #[inline(always)]
    pub fn add(&mut self, term: Approx) {
        self.terms.value += term.value;
        self.terms.work += term.work;
        self.terms.shared += term.shared;
        self.terms.noise += term.noise;
        self.noise_squares += term.noise * term.noise;
        self.size += term.value.abs();
        let partial = self.terms.value.abs();
        self.peak = if partial > self.peak {
            partial
        } else {
            self.peak
        };
        self.count += 1;
    }

    /// The sum, with the errors of adding it up in any order.
    ///
    /// `alike` is the share of the terms that are equal, and so were stored with equal errors.
    /// `bias` is as in [`growth`].
    #[inline(always)]
    pub fn total(&self, arith: Arith, alike: f64, bias: f64) -> Approx {
        if self.size > arith.working.max && self.size.is_finite() {
            return Approx::UNKNOWN;
        }
        let Approx {
            value,
            work,
            shared,
            noise,
        } = self.terms;
        let noise = noise.min(SPREAD * self.noise_squares.sqrt() + alike * noise);
        // Another order has other partial sums. Of terms that cancel, their sizes bound those.
        let reordering = self.count.saturating_sub(1).min(2) as f64 * self.size;
        let work = work + reordering + growth(self.count, bias) * self.peak;
        Approx {
            value,
            work,
            shared: shared + noise,
            noise: 0.0,
        }
    }
}

impl Arith {
    /// The sum of `count` terms, with the errors of adding them up in any order in the working
    /// precision. `term` is called more than once for each index, to measure the terms' bias.
    #[inline(always)]
    pub fn sum(self, count: usize, term: impl Fn(usize) -> Approx) -> Approx {
        // `Sum::of` would take `term` by reference, and not inline it.
        let mut sum = Sum::default();
        for i in 0..count {
            sum.add(term(i));
        }
        let (alike, bias) = texture::of_terms(
            count,
            sum.peak,
            #[inline(always)]
            |i| term(i).value,
        );
        sum.total(self, alike, bias)
    }

    /// As [`Self::sum`], for a sum that is a whole kernel, which may store one round of partial
    /// totals.
    pub fn reduction(self, count: usize, term: impl Fn(usize) -> Approx) -> Approx {
        let mut total = self.sum(count, &term);
        if count > SPLIT {
            let peak = Sum::of(count, &term).peak;
            total.shared += peak.max(root_sum_of_squares(count, &term));
        }
        total
    }
}

/// The size that a sum of these terms would typically have if their signs were random.
pub fn root_sum_of_squares(count: usize, term: impl Fn(usize) -> Approx) -> f64 {
    let squares = (0..count).map(|i| term(i).value.powi(2));
    squares.sum::<f64>().sqrt()
}
