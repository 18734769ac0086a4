//! The whole-tensor tests of `auto`, for errors that are too small to see in any one element.

use std::collections::HashMap;

use super::scan::{Scan, Sum};
use super::verdict::{Figure, Whole};
use crate::golden::Expected;
use crate::tensor::generate::Stream;

const SAMPLE: usize = 2048;
/// Chance moves a mean of `n` independent errors by less than this over the root of `n`.
const CHANCE: f64 = 4.0;
/// The lean, in allowances, that is put down to the model's being inexact.
const LEAN: f64 = 0.15;

pub struct Tests {
    pub shares: Whole,
    /// Whether errors lean away from zero.
    pub outward: bool,
    /// Whether a result of half the value would fail.
    pub catch_half: bool,
}

pub fn tests(scan: &Scan, expected: &Expected) -> Option<Tests> {
    let count = Some(scan.sum(Sum::Counted)).filter(|&count| count > 0.0)?;
    let chance = CHANCE / distinct(expected).min(count).sqrt();
    let rms = |squares: Sum| (scan.sum(squares) / count).sqrt() / (1.0 + chance);
    let lean = scan.sum(Sum::Lean) / count / (LEAN + chance);
    Some(Tests {
        shares: Whole { rms: Figure(rms(Sum::Squares)), bias: Figure(lean.abs()) },
        outward: lean > 0.0,
        catch_half: rms(Sum::HalfSquares) > 1.0,
    })
}

/// How many independent errors the RMS error rests on. A few large ones can outweigh the rest,
/// and where a reduction is spread back over its row, as in a norm, the row shares its error.
pub fn independent(expected: &Expected, scan: &Scan, compared: f64, spread: bool) -> f64 {
    let (len, traits) = (expected.values.len(), expected.bound.traits);
    let row = traits.length.max(1);
    let rows =
        if spread && !traits.independent && len.is_multiple_of(row) { len / row } else { len };
    let by_weight = 3.0 * scan.sum(Sum::SquaredError).powi(2) / scan.sum(Sum::Fourth);
    compared.min(rows as f64).min(by_weight).min(distinct(expected))
}

/// How many independent errors the tensor has at most: equal results are likely to have equal
/// errors. It is the inverse of the chance that two elements are equal in the tensor's dtype.
fn distinct(expected: &Expected) -> f64 {
    let (len, stream) = (expected.values.len(), Stream::new(0, "sample"));
    let stretch = len as f64 / len.min(SAMPLE) as f64;
    let mut counts = HashMap::<u64, f64>::new();
    for i in 0..len.min(SAMPLE) {
        let index = ((i as f64 + stream.fraction(i)) * stretch) as usize;
        let value = expected.dtype.round(expected.values.at(index.min(len - 1))).abs();
        if value > 0.0 && value.is_finite() {
            *counts.entry(value.to_bits()).or_default() += 1.0;
        }
    }
    let (all, pairs) =
        counts.values().fold((0.0, 0.0), |(all, pairs), n| (all + n, pairs + n * (n - 1.0)));
    (all * all / (pairs + all / stretch).max(1.0)).max(1.0)
}
