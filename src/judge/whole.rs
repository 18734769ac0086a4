//! The whole-tensor tests of `auto`, for errors that are too small to see in any one element.

use super::scan::{Scan, Sum};
use super::verdict::{Figure, Whole};
use crate::judge::Expected;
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

pub fn tests(scan: &Scan, distinct: f64) -> Option<Tests> {
    let count = Some(scan.sum(Sum::Counted)).filter(|&count| count > 0.0)?;
    let chance = CHANCE / distinct.min(count).sqrt();
    let rms = |squares: Sum| (scan.sum(squares) / count).sqrt() / (1.0 + chance);
    let lean = scan.sum(Sum::Lean) / count / (LEAN + chance);
    Some(Tests {
        shares: Whole {
            rms: Figure(rms(Sum::Squares)),
            bias: Figure(lean.abs()),
        },
        outward: lean > 0.0,
        catch_half: rms(Sum::HalfSquares) > 1.0,
    })
}

/// How many independent errors the RMS error rests on. A few large ones can outweigh the rest,
/// and where a reduction is spread back over its row, as in a norm, the row shares its error.
pub fn independent(expected: &Expected, scan: &Scan, compared: f64, spread: bool) -> f64 {
    let (len, traits) = (expected.values.len(), expected.bound.traits);
    let row = traits.length.max(1);
    let rows = if spread && !traits.independent && len.is_multiple_of(row) {
        len / row
    } else {
        len
    };
    let by_weight = 3.0 * scan.sum(Sum::SquaredError).powi(2) / scan.sum(Sum::Fourth);
    compared.min(rows as f64).min(by_weight)
}

/// How many independent errors the tensor has at most: equal results are likely to have equal
/// errors. It is the inverse of the chance that two elements are equal in the tensor's dtype.
pub fn distinct(expected: &Expected) -> f64 {
    let (len, stream) = (expected.values.len(), Stream::new(0, "sample"));
    let stretch = len as f64 / len.min(SAMPLE) as f64;
    let mut sample = vec![0.0; len.min(SAMPLE)];
    match len <= SAMPLE {
        true => expected.values.read(0, &mut sample),
        false => sample.iter_mut().enumerate().for_each(|(i, value)| {
            let index = ((i as f64 + stream.fraction(i)) * stretch) as usize;
            *value = expected.values.at(index.min(len - 1));
        }),
    }
    let sizes = sample
        .into_iter()
        .map(|value| expected.dtype.round(value).abs());
    let mut sizes: Vec<_> = sizes
        .filter(|x| *x > 0.0 && x.is_finite())
        .map(f64::to_bits)
        .collect();
    sizes.sort_unstable();
    let pairs = sizes
        .chunk_by(u64::eq)
        .map(|run| (run.len() * (run.len() - 1)) as f64);
    let (all, pairs) = (sizes.len() as f64, pairs.sum::<f64>());
    (all * all / (pairs + all / stretch).max(1.0)).max(1.0)
}
