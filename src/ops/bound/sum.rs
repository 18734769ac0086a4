//! The error of a sum, whatever the order in which it is added up.

use super::approx::{Approx, Arith};
use super::texture;

/// Independent errors add up to less than this many times the root of their summed squared
/// bounds. Roundings are spread evenly within their bounds, so this is seven deviations or more,
/// with `SAFETY`.
pub const SPREAD: f64 = 2.0;

/// A longer sum may be split between threads, whose totals pass through a stored tensor.
pub const SPLIT: usize = 1 << 15;

/// Terms that run on vectors are added up in this many lanes,
const LANES: usize = 4;
/// and are worked out this many at a time.
const RUN: usize = 64;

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

    /// As [`Self::of`], for a function of exact numbers that lie side by side. It runs on vectors.
    #[inline(always)]
    pub fn of_exact<const N: usize>(
        operands: [&[f64]; N],
        term: impl Fn([Approx; N]) -> Approx + Copy,
    ) -> Self {
        let count = operands[0].len();
        let mut sum = if count < RUN {
            Self::default()
        } else {
            sum_whole_runs(operands, term)
        };
        for i in sum.count..count {
            sum.add(term(exact_at(operands, i)));
        }
        sum
    }

    /// Moves the total on by four terms. Only the last partial sum waits for the total before it.
    #[inline(always)]
    fn advance(&mut self, [a, b, c, d]: [f64; 4], peaks: &mut [f64; 4]) {
        let partials = [a, a + b, (a + b) + c, (a + b) + (c + d)];
        for (peak, partial) in peaks.iter_mut().zip(partials) {
            let size = (self.terms.value + partial).abs();
            *peak = if size > *peak { size } else { *peak };
        }
        self.terms.value += partials[3];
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

#[inline(always)]
pub(super) fn exact_at<const N: usize>(operands: [&[f64]; N], index: usize) -> [Approx; N] {
    let mut elements = [Approx::default(); N];
    for (element, values) in elements.iter_mut().zip(operands) {
        element.value = values[index];
    }
    elements
}

/// The sum of the terms, less those after the last whole run.
#[multiversion::multiversion(targets("x86_64+avx2"))]
fn sum_whole_runs<const N: usize, F: Fn([Approx; N]) -> Approx>(
    operands: [&[f64]; N],
    term: F,
) -> Sum {
    let mut sum = Sum::default();
    let mut peaks = [0.0; 4];
    let mut lanes = [[0.0; LANES]; 5];
    let [work, shared, noise, noise_squares, size] = &mut lanes;
    for start in (0..operands[0].len() / RUN).map(|run| run * RUN) {
        let run = operands.map(|values| &values[start..][..RUN]);
        let mut parts = [[0.0; RUN]; 4];
        let [values, works, shareds, noises] = &mut parts;
        for i in 0..RUN {
            let term = term(exact_at(run, i));
            values[i] = term.value;
            works[i] = term.work;
            shareds[i] = term.shared;
            noises[i] = term.noise;
        }
        add_in_lanes(work, works, |x| x);
        add_in_lanes(shared, shareds, |x| x);
        add_in_lanes(noise, noises, |x| x);
        add_in_lanes(noise_squares, noises, |x| x * x);
        add_in_lanes(size, values, f64::abs);
        for &four in values.as_chunks().0 {
            sum.advance(four, &mut peaks);
        }
        sum.count += RUN;
    }
    sum.terms.work = work.iter().sum();
    sum.terms.shared = shared.iter().sum();
    sum.terms.noise = noise.iter().sum();
    sum.noise_squares = noise_squares.iter().sum();
    sum.size = size.iter().sum();
    sum.peak = peaks.into_iter().fold(0.0, f64::max);
    sum
}

#[inline(always)]
fn add_in_lanes(lanes: &mut [f64; LANES], run: &[f64; RUN], term: impl Fn(f64) -> f64) {
    for row in run.as_chunks::<LANES>().0 {
        for (lane, &x) in lanes.iter_mut().zip(row) {
            *lane += term(x);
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

#[cfg(test)]
mod tests {
    use super::*;
    use crate::tensor::DType;
    use crate::tensor::generate::Stream;

    #[test]
    fn a_sum_on_vectors_is_the_plain_one() {
        let arith = Arith::of(DType::BF16);
        let term = |[a, b]: [Approx; 2]| arith.stored(a - 0.25).share() * arith.stored(b);
        for count in [0, 5, RUN, 10 * RUN + 7] {
            let noise = |name| (0..count).map(|i| Stream::new(0, name).signed(i)).collect();
            let a: Vec<_> = noise("a");
            let b: Vec<_> = noise("b");
            let plain = Sum::of(count, |i| term(exact_at([&a, &b], i)));
            let quick = Sum::of_exact([&a, &b], term);
            let figures = |sum: Sum| {
                let total = sum.total(arith, 0.0, 0.0);
                [total.value, total.work, total.shared, sum.size, sum.peak]
            };
            for (quick, plain) in figures(quick).into_iter().zip(figures(plain)) {
                assert!((quick - plain).abs() <= 1e-12 * plain.abs(), "{count}");
            }
        }
    }
}
