//! The sums and maxima of a scan.
//!
//! One loop works out each element's terms, and another folds them into fixed lanes. Both are
//! plain enough to compile to vector instructions, and the lanes make the figures the same on any
//! CPU and thread count.

use multiversion::multiversion;

use super::scan::{Max, SUMS, Sum};
use crate::bound::precision::Formula;
use crate::tensor::dtype::{FloatFormat, pow2};

pub const BLOCK: usize = 256;
const LANES: usize = 32;
/// The root mean square of one rounding is below this share of the `rounding` term.
const TYPICAL_ROUNDING: f64 = 0.4;

pub type Run = [f64; BLOCK];

/// `b` if it is larger, so that a NaN from 0 / 0 is passed over.
#[inline(always)]
pub fn larger(a: f64, b: f64) -> f64 {
    if b > a { b } else { a }
}

#[inline(always)]
fn only_if(condition: bool, x: f64) -> f64 {
    f64::from_bits(x.to_bits() & u64::from(condition).wrapping_neg())
}

#[inline(always)]
fn fold(lanes: &mut [f64; LANES], term: impl Fn(usize) -> f64, join: impl Fn(f64, f64) -> f64) {
    for (lane, total) in lanes.iter_mut().enumerate() {
        let pair = |row: usize| join(term(row * LANES + lane), term((row + 1) * LANES + lane));
        *total = join(*total, join(join(pair(0), pair(2)), join(pair(4), pair(6))));
    }
}

pub struct Tally {
    sums: [[f64; LANES]; SUMS],
    maxima: [[f64; LANES]; 5],
    terms: [Run; 4],
}

impl Tally {
    pub fn new() -> Self {
        Self { sums: [[0.0; LANES]; SUMS], maxima: [[0.0; LANES]; 5], terms: [[0.0; BLOCK]; 4] }
    }

    pub fn totals(&self) -> ([f64; SUMS], [f64; 5]) {
        let largest = |lanes: [f64; LANES]| lanes.into_iter().fold(0.0, f64::max);
        (self.sums.map(|lanes| lanes.iter().sum()), self.maxima.map(largest))
    }
}

macro_rules! sum {
    ($tally:ident, $which:ident, $term:expr) => {
        fold(&mut $tally.sums[Sum::$which as usize], $term, |a, b| a + b)
    };
}

macro_rules! max {
    ($tally:ident, $which:ident, $term:expr) => {
        fold(&mut $tally.maxima[Max::$which as usize], $term, larger)
    };
}

/// All three runs are finite. Returns whether any element is out of tolerance.
#[multiversion(targets("x86_64+avx512f+avx512dq+avx512bw+avx512vl", "x86_64+avx2"))]
#[inline(never)]
pub fn elements(tally: &mut Tally, got: &Run, expected: &Run, tolerance: &Run) -> bool {
    let ([error, square, relative, used], mut over) = (&mut tally.terms, 0_u64);
    for i in 0..BLOCK {
        error[i] = (got[i] - expected[i]).abs();
        square[i] = error[i] * error[i];
        relative[i] = only_if(expected[i] != 0.0, error[i] / expected[i].abs());
        used[i] = larger(0.0, error[i] / tolerance[i]);
        over |= u64::from(error[i] > tolerance[i]);
    }
    sum!(tally, SquaredError, |i| square[i]);
    sum!(tally, Fourth, |i| square[i] * square[i]);
    sum!(tally, SquaredExpected, |i| expected[i] * expected[i]);
    sum!(tally, Relative, |i| relative[i]);
    max!(tally, Absolute, |i| error[i]);
    max!(tally, Relative, |i| relative[i]);
    max!(tally, Used, |i| used[i]);
    max!(tally, Expected, |i| expected[i].abs());
    // One element at which a half would fail settles both questions.
    if tally.sums[Sum::CatchHalf as usize].iter().all(|&count| count == 0.0) {
        sum!(tally, CatchZeros, |i| only_if(expected[i].abs() > tolerance[i], 1.0));
        sum!(tally, CatchHalf, |i| only_if(0.5 * expected[i].abs() > tolerance[i], 1.0));
    }
    over != 0
}

/// The terms of the whole-tensor tests. `model` is the model's part of the tolerances.
#[multiversion(targets("x86_64+avx512f+avx512dq+avx512bw+avx512vl", "x86_64+avx2"))]
#[inline(never)]
pub fn whole(
    tally: &mut Tally,
    got: &Run,
    expected: &Run,
    model: &Run,
    formula: &Formula,
    format: FloatFormat,
) {
    let (terms, runs) = (&mut tally.terms, [got, expected, model]);
    match format.unit {
        unit if unit == pow2(-24) => lean(terms, runs, *formula, |x| f64::from(x as f32)),
        unit if unit < pow2(-52) => lean(terms, runs, *formula, |x| x),
        _ => lean(terms, runs, *formula, |x| format.round_narrow(x)),
    }
    let [counts, share, lean, half] = &tally.terms;
    sum!(tally, Counted, |i| counts[i]);
    sum!(tally, Squares, |i| share[i] * share[i]);
    sum!(tally, Lean, |i| lean[i]);
    sum!(tally, HalfSquares, |i| half[i] * half[i]);
    max!(tally, Spike, |i| larger(0.0, share[i]));
}

/// An element leans by as much as it lies outside the results that a typical error, followed by a
/// correct rounding, can give. So rounding alone never leans, whatever the data.
#[inline(always)]
fn lean(terms: &mut [Run; 4], runs: [&Run; 3], formula: Formula, round: impl Fn(f64) -> f64) {
    for i in 0..BLOCK {
        let (got, expected, model) = (runs[0][i], runs[1][i], runs[2][i]);
        let systematic = formula.systematic * model + formula.underflow;
        let (low, high) = (round(expected - systematic), round(expected + systematic));
        let typical = TYPICAL_ROUNDING * formula.rounding * expected.abs()
            + formula.typical * model
            + formula.underflow;
        let allowance = larger(typical, larger(expected - low, high - expected));
        let counts = (expected.abs() + model > 0.0) & (allowance > 1e-300);
        let weight = only_if(counts, 1.0 / allowance);
        let outside = larger(0.0, got - high) - larger(0.0, low - got);
        terms[0][i] = only_if(counts, 1.0);
        terms[1][i] = (got - expected).abs() * weight;
        terms[2][i] = if expected < 0.0 { -outside } else { outside } * weight;
        terms[3][i] = 0.5 * expected * weight;
    }
}
