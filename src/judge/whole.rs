//! The whole-tensor tests of `auto`, for errors that are too small to see in any one element.

use super::Expected;
use super::scan::{Scan, Sum};
use super::verdict::{Figure, Whole};
use crate::base::words::short;
use crate::tensor::View;
use crate::tensor::generate::Stream;

/// How many elements are looked at to estimate how many are distinct.
const SAMPLE: usize = 2048;
/// Chance moves a mean of `n` independent errors by less than this over the root of `n`.
const CHANCE: f64 = 4.0;
/// The lean, in allowances, that is put down to the error model's being inexact.
const LEAN: f64 = 0.15;

/// The results of two tests: of the errors' root mean square, and of their lean to one side.
pub struct WholeTests {
    /// How much of its allowance each test took. More than 1 is a failure.
    pub shares: Whole,
    /// Whether a result of half the true values would fail.
    pub halves_fail: bool,
    /// About the least common factor that would fail, as a relative error.
    pub sharpness: f64,
    leans_away_from_zero: bool,
}

impl WholeTests {
    /// Returns `None` if no element takes part in the tests, as under any rule but `auto`.
    pub fn of(scan: &Scan, distinct: f64) -> Option<Self> {
        let count = scan.sum(Sum::Counted);
        if count == 0.0 {
            return None;
        }
        let chance = CHANCE / distinct.min(count).sqrt();
        let rms = |squares: Sum| (scan.sum(squares) / count).sqrt() / (1.0 + chance);
        let lean = scan.sum(Sum::Lean) / count / (LEAN + chance);
        let to_lean = scan.sum(Sum::Systematic) + count * (LEAN + chance);
        Some(Self {
            sharpness: (0.5 / rms(Sum::HalfSquares)).min(to_lean / scan.sum(Sum::Sizes)),
            shares: Whole {
                rms: Figure(rms(Sum::Squares)),
                bias: Figure(lean.abs()),
            },
            halves_fail: rms(Sum::HalfSquares) > 1.0,
            leans_away_from_zero: lean > 0.0,
        })
    }

    /// Why a tensor whose elements all pass fails as a whole, if it does.
    pub fn failure(&self) -> Option<String> {
        let Whole { rms, bias } = self.shares;
        if rms.0 > 1.0 {
            let times = short(rms.0, 3);
            return Some(format!(
                "each element is within its bound, but their RMS error is {times} times what rounding explains"
            ));
        }
        if bias.0 > 1.0 {
            let times = short(bias.0, 3);
            let direction = if self.leans_away_from_zero {
                "away from"
            } else {
                "toward"
            };
            return Some(format!(
                "each element is within its bound, but the errors lean {direction} zero, {times} times as far as rounding explains"
            ));
        }
        None
    }
}

/// How many independent errors the RMS error of `compared` elements rests on.
pub fn independent(
    expected: &Expected,
    scan: &Scan,
    compared: f64,
    has_shape_of_input: bool,
) -> f64 {
    let len = expected.values.len();
    let params = expected.bound.traits;
    let row = params.length.max(1);
    // Where a reduction is spread back over its row, as in a norm, the row shares its error.
    let rows_share_errors = has_shape_of_input && !params.independent && len.is_multiple_of(row);
    let by_rows = if rows_share_errors { len / row } else { len };
    // A few large errors can outweigh the rest.
    let by_weight = 3.0 * scan.sum(Sum::SquaredError).powi(2) / scan.sum(Sum::FourthPowerError);
    compared.min(by_rows as f64).min(by_weight)
}

/// How many independent errors the tensor has at most: equal results are likely to have equal
/// errors. It is the inverse of the chance that two elements are equal in the tensor's dtype.
pub fn distinct(expected: &Expected) -> f64 {
    let len = expected.values.len();
    let elements_per_sample = len as f64 / len.min(SAMPLE) as f64;
    let mut sizes: Vec<_> = sample(expected.values, elements_per_sample)
        .into_iter()
        .map(|value| expected.dtype.round(value).abs())
        .filter(|size| *size > 0.0 && size.is_finite())
        .map(f64::to_bits)
        .collect();
    sizes.sort_unstable();
    let equal_pairs: f64 = sizes
        .chunk_by(u64::eq)
        .map(|equal| (equal.len() * (equal.len() - 1)) as f64)
        .sum();
    let count = sizes.len() as f64;
    (count * count / (equal_pairs + count / elements_per_sample).max(1.0)).max(1.0)
}

/// One value from a random place in each stretch of the tensor, or all the values of a small one.
fn sample(values: View, stretch: f64) -> Vec<f64> {
    let len = values.len();
    if len <= SAMPLE {
        let mut all = vec![0.0; len];
        values.read(0, &mut all);
        return all;
    }
    let stream = Stream::new(0, "sample");
    let pick = |i: usize| {
        let index = ((i as f64 + stream.fraction(i)) * stretch) as usize;
        values.at(index.min(len - 1))
    };
    (0..SAMPLE).map(pick).collect()
}
