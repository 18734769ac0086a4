//! One pass over a tensor and its expected values, which gathers every figure that a verdict needs.

use std::ops::AddAssign;

use rayon::prelude::*;

use super::Expected;
use super::block::scan_chunk;
use crate::case::Rule;
use crate::ops::bound::precision::Formula;
use crate::tensor::{CHUNK, DType, View};

/// How many of the worst elements a scan keeps.
const WORST: usize = 5;

/// A rule, with the figures that apply to one tensor.
#[derive(Clone, Copy)]
#[expect(
    clippy::large_enum_variant,
    reason = "a tensor has one, and it is most often `Auto`"
)]
pub enum Gauge<'a> {
    Auto(Formula<'a>),
    Close {
        rtol: f64,
        atol: f64,
        /// Whether the expected value is first rounded to the tensor's dtype.
        rounded: bool,
    },
    Ulp(f64),
    Ascend {
        /// The largest absolute error, relative error, and share of the elements with larger ones.
        prec: f64,
        /// What is added to the divisor of a relative error.
        least: f64,
    },
}

impl<'a> Gauge<'a> {
    pub fn new(rule: Rule, expected: &Expected<'a>) -> Self {
        let dtype = expected.dtype;
        match rule {
            Rule::Auto(precision) => Self::Auto(Formula::new(expected.bound, dtype, precision)),
            Rule::Close { rtol, atol } => Self::close(rtol, atol),
            Rule::Torch => {
                let (rtol, atol) = Rule::torch_table(dtype);
                Self::close_to_rounded(rtol, atol)
            }
            Rule::Peer(times) => Self::close(0.0, times * expected.peer.unwrap_or(0.0)),
            Rule::Ulp(count) => Self::Ulp(count),
            Rule::Ascend { prec, prec16 } => match dtype {
                DType::BF16 => Self::close_to_rounded(prec16, prec16),
                DType::F16 => Self::Ascend {
                    prec: prec16,
                    least: 6e-8,
                },
                other if other.is_float() => Self::Ascend { prec, least: 1e-9 },
                _ => Self::close_to_rounded(0.0, 0.0),
            },
            Rule::Exact => Self::close_to_rounded(0.0, 0.0),
        }
    }

    pub fn close(rtol: f64, atol: f64) -> Self {
        Self::Close {
            rtol,
            atol,
            rounded: false,
        }
    }

    fn close_to_rounded(rtol: f64, atol: f64) -> Self {
        Self::Close {
            rtol,
            atol,
            rounded: true,
        }
    }

    /// Whether a result is compared with the expected value as its own dtype would hold it.
    #[inline(always)]
    pub fn rounds_expected(self) -> bool {
        match self {
            Self::Auto(_) => false,
            Self::Close { rounded, .. } => rounded,
            Self::Ulp(_) | Self::Ascend { .. } => true,
        }
    }
}

/// A wrong element.
#[derive(Debug, Clone, Copy)]
pub struct Mismatch {
    pub index: usize,
    pub got: f64,
    pub expected: f64,
    pub tolerance: f64,
    /// Its error, in tolerances.
    pub used: f64,
}

impl Mismatch {
    /// The worse of two has used more of its tolerance, or else has the larger error.
    #[inline]
    fn severity(&self) -> (f64, f64) {
        // `min` turns a NaN into infinity.
        let error = (self.got - self.expected).abs().min(f64::INFINITY);
        (self.used, error)
    }
}

/// Figures that add up over the elements.
#[derive(Clone, Copy)]
pub enum Sum {
    SquaredError,
    FourthPowerError,
    SquaredExpected,
    /// The relative errors.
    Relative,
    /// The number of elements in the whole-tensor tests. The sums that follow are over these, in
    /// units of each one's whole-tensor allowance.
    Counted,
    /// The squares of the errors.
    Squares,
    /// The parts of the errors that rounding does not explain, positive away from zero.
    Lean,
    /// The sizes of the true values.
    Sizes,
    /// The parts of the allowances by which errors may lean.
    Systematic,
    /// The squares of the errors that half the true values would have.
    HalfSquares,
}

pub const SUMS: usize = Sum::HalfSquares as usize + 1;

/// Figures of which the largest counts.
#[derive(Clone, Copy)]
pub enum Max {
    Absolute,
    Relative,
    /// The error, in tolerances.
    Used,
    /// The size of the expected value.
    Expected,
    /// The size of the expected value, in tolerances.
    Sharpness,
    /// The error, in whole-tensor allowances.
    Spike,
}

pub const MAXIMA: usize = Max::Spike as usize + 1;

/// How many elements have an error above the `ascend` rule's `prec`.
#[derive(Debug, Clone, Copy, Default)]
pub struct AscendErrors {
    pub absolute: usize,
    pub relative: usize,
}

impl AscendErrors {
    pub fn fewer(self) -> usize {
        self.absolute.min(self.relative)
    }

    /// The rule fails a tensor if both counts are above the share `prec` of its elements.
    pub fn are_too_many(self, elements: usize, prec: f64) -> bool {
        self.fewer() as f64 > elements as f64 * prec
    }
}

impl AddAssign for AscendErrors {
    #[inline(always)]
    fn add_assign(&mut self, other: Self) {
        self.absolute += other.absolute;
        self.relative += other.relative;
    }
}

/// What the `ascend` rule counts in the kernel's result, and would count in two wrong ones.
#[derive(Debug, Clone, Copy, Default)]
pub struct AscendCounts {
    pub kernel: AscendErrors,
    pub zeros: AscendErrors,
    /// For a result of half the true values.
    pub halves: AscendErrors,
}

#[derive(Debug, Clone, Default)]
pub struct Scan {
    pub sums: [f64; SUMS],
    pub maxima: [f64; MAXIMA],
    pub mismatched: usize,
    /// Elements whose tolerance is not finite.
    pub unjudged: usize,
    /// Mismatches in which one side is NaN.
    pub wrong_nan: usize,
    /// Mismatches in which one side is NaN or infinite.
    pub wrong_special: usize,
    /// Elements that are rightly NaN or infinite.
    pub right_special: usize,
    pub ascend: AscendCounts,
    /// The worst few mismatches, the worst first.
    pub worst: Vec<Mismatch>,
    /// One bit for each element, set where it is wrong.
    wrong: Vec<u64>,
}

impl Scan {
    /// `replaced` holds values to expect in place of the golden's, sorted by index.
    pub fn of(got: View, expected: &Expected, gauge: Gauge, replaced: &[(usize, f64)]) -> Self {
        let mut wrong = vec![0_u64; got.len().div_ceil(64)];
        let chunks: Vec<_> = wrong
            .par_chunks_mut(CHUNK / 64)
            .enumerate()
            .map(|(i, bits)| scan_chunk(got, expected, gauge, replaced, i * CHUNK, bits))
            .collect();
        // Chunks are added in order, so that the sums do not depend on the number of threads.
        let mut scan = Self {
            wrong,
            ..Self::default()
        };
        for chunk in chunks {
            scan.add(chunk);
        }
        scan
    }

    pub fn sum(&self, which: Sum) -> f64 {
        self.sums[which as usize]
    }

    pub fn max(&self, which: Max) -> f64 {
        self.maxima[which as usize]
    }

    #[inline]
    pub fn is_wrong(&self, index: usize) -> bool {
        is_set(&self.wrong, index)
    }

    /// The row-major indices of the wrong elements, in order.
    pub fn wrong(&self) -> impl Iterator<Item = usize> {
        let words = (0..self.wrong.len()).filter(|&word| self.wrong[word] != 0);
        words.flat_map(|word| (word * 64..(word + 1) * 64).filter(|&index| self.is_wrong(index)))
    }

    /// Counts a wrong element, and sets its bit among `chunk_bits`, which are those of its chunk.
    #[inline]
    pub fn add_mismatch(&mut self, chunk_bits: &mut [u64], miss: Mismatch) {
        chunk_bits[miss.index % CHUNK / 64] |= 1 << (miss.index % 64);
        self.mismatched += 1;
        self.keep_if_among_worst(miss);
    }

    fn add(&mut self, chunk: Self) {
        for (sum, part) in self.sums.iter_mut().zip(chunk.sums) {
            *sum += part;
        }
        for (largest, part) in self.maxima.iter_mut().zip(chunk.maxima) {
            *largest = largest.max(part);
        }
        self.ascend.kernel += chunk.ascend.kernel;
        self.ascend.zeros += chunk.ascend.zeros;
        self.ascend.halves += chunk.ascend.halves;
        self.mismatched += chunk.mismatched;
        self.unjudged += chunk.unjudged;
        self.wrong_nan += chunk.wrong_nan;
        self.wrong_special += chunk.wrong_special;
        self.right_special += chunk.right_special;
        for miss in chunk.worst {
            self.keep_if_among_worst(miss);
        }
    }

    #[inline]
    fn keep_if_among_worst(&mut self, miss: Mismatch) {
        let severity = miss.severity();
        let worst = &mut self.worst;
        if worst.len() < WORST || worst[WORST - 1].severity() < severity {
            let place = worst.partition_point(|known| known.severity() >= severity);
            worst.insert(place, miss);
            worst.truncate(WORST);
        }
    }
}

#[inline]
pub fn is_set(bits: &[u64], index: usize) -> bool {
    bits[index / 64] >> (index % 64) & 1 == 1
}
