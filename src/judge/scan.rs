//! One pass over a tensor and its golden, which gathers every figure that a verdict needs.

use rayon::prelude::*;

use super::block::chunk;
use crate::case::Rule;
use crate::judge::Expected;
use crate::ops::bound::precision::Formula;
use crate::tensor::{CHUNK, DType, View};

const WORST: usize = 5;

/// A rule, made ready for one tensor.
#[derive(Clone, Copy)]
pub enum Gauge<'a> {
    Auto(Formula<'a>),
    /// With `rounded`, the expected value is first rounded to the tensor's dtype.
    Close {
        rtol: f64,
        atol: f64,
        rounded: bool,
    },
    Ulp(f64),
    Ascend {
        prec: f64,
        least: f64,
    },
}

impl<'a> Gauge<'a> {
    pub fn new(rule: Rule, expected: &Expected<'a>) -> Self {
        let close = |(rtol, atol)| Self::Close {
            rtol,
            atol,
            rounded: true,
        };
        match (rule, expected.dtype) {
            (Rule::Auto(precision), dtype) => {
                Self::Auto(Formula::new(expected.bound, dtype, precision))
            }
            (Rule::Close { rtol, atol }, _) => Self::Close {
                rtol,
                atol,
                rounded: false,
            },
            (Rule::Torch, dtype) => close(Rule::torch_table(dtype)),
            (Rule::Peer(times), _) => Self::Close {
                rtol: 0.0,
                atol: times * expected.peer.unwrap_or(0.0),
                rounded: false,
            },
            (Rule::Ulp(count), _) => Self::Ulp(count),
            (Rule::Ascend { prec16, .. }, DType::BF16) => close((prec16, prec16)),
            (Rule::Ascend { prec16, .. }, DType::F16) => Self::Ascend {
                prec: prec16,
                least: 6e-8,
            },
            (Rule::Ascend { prec, .. }, dtype) if dtype.is_float() => {
                Self::Ascend { prec, least: 1e-9 }
            }
            (Rule::Exact | Rule::Ascend { .. }, _) => close((0.0, 0.0)),
        }
    }
}

#[derive(Debug, Clone, Copy)]
pub struct Mismatch {
    pub index: usize,
    pub got: f64,
    pub expected: f64,
    pub tolerance: f64,
    pub used: f64,
}

/// Figures that add up over the elements.
#[derive(Clone, Copy)]
pub enum Sum {
    SquaredError,
    SquaredExpected,
    Relative,
    /// Not zero if zeros would fail somewhere, and if half the value would.
    CatchZeros,
    CatchHalf,
    /// Elements in the whole-tensor tests. The rest are in units of each element's allowance.
    Counted,
    Squares,
    Lean,
    HalfSquares,
    /// The errors' fourth powers, not in those units.
    Fourth,
}

pub const SUMS: usize = Sum::Fourth as usize + 1;

/// Figures of which the largest counts.
#[derive(Clone, Copy)]
pub enum Max {
    Absolute,
    Relative,
    Used,
    Expected,
    /// In units of the element's whole-tensor allowance.
    Spike,
}

pub const MAXIMA: usize = Max::Spike as usize + 1;

#[derive(Debug, Clone, Default)]
pub struct Scan {
    pub(super) sums: [f64; SUMS],
    pub(super) maxima: [f64; MAXIMA],
    pub mismatched: usize,
    pub unjudged: usize,
    /// Mismatches in which one side is NaN, and those in which one side is not finite.
    pub wrong_nan: usize,
    pub wrong_special: usize,
    /// Elements that are rightly NaN or infinite.
    pub right_special: usize,
    /// The `ascend` rule's absolute and relative counts: of the kernel, of zeros and of halves.
    pub ascend: [[usize; 2]; 3],
    pub worst: Vec<Mismatch>,
    /// One bit for each element, set where it is wrong.
    wrong: Vec<u64>,
}

impl Scan {
    /// `replaced` holds values to expect in place of the golden's, sorted by index.
    pub fn of(got: View, expected: &Expected, gauge: Gauge, replaced: &[(usize, f64)]) -> Self {
        let mut wrong = vec![0_u64; got.len().div_ceil(64)];
        let chunks = wrong.par_chunks_mut(CHUNK / 64).enumerate();
        let parts: Vec<_> = chunks
            .map(|(i, bits)| chunk(got, expected, gauge, replaced, i * CHUNK, bits))
            .collect();
        Self {
            wrong,
            ..parts.into_iter().fold(Self::default(), Self::join)
        }
    }

    pub fn sum(&self, which: Sum) -> f64 {
        self.sums[which as usize]
    }

    pub fn max(&self, which: Max) -> f64 {
        self.maxima[which as usize]
    }

    pub fn is_wrong(&self, index: usize) -> bool {
        self.wrong[index / 64] >> (index % 64) & 1 == 1
    }

    /// The row-major indices of the wrong elements, in order.
    pub fn wrong(&self) -> impl Iterator<Item = usize> {
        let words = self
            .wrong
            .iter()
            .enumerate()
            .filter(|(_, word)| **word != 0);
        words.flat_map(|(at, &word)| {
            (0..64)
                .filter(move |bit| word >> bit & 1 == 1)
                .map(move |bit| at * 64 + bit)
        })
    }

    fn join(mut self, other: Self) -> Self {
        self.sums
            .iter_mut()
            .zip(other.sums)
            .for_each(|(a, b)| *a += b);
        self.maxima
            .iter_mut()
            .zip(other.maxima)
            .for_each(|(a, b)| *a = a.max(b));
        self.ascend
            .as_flattened_mut()
            .iter_mut()
            .zip(other.ascend.as_flattened())
            .for_each(|(a, b)| *a += b);
        self.mismatched += other.mismatched;
        self.unjudged += other.unjudged;
        self.wrong_nan += other.wrong_nan;
        self.wrong_special += other.wrong_special;
        self.right_special += other.right_special;
        other.worst.into_iter().for_each(|miss| self.rank(miss));
        self
    }

    fn rank(&mut self, miss: Mismatch) {
        let key = |miss: &Mismatch| {
            (
                miss.used,
                (miss.got - miss.expected).abs().min(f64::INFINITY),
            )
        };
        if self.worst.len() < WORST || self.worst.last().is_some_and(|last| key(last) < key(&miss))
        {
            self.worst.insert(
                self.worst.partition_point(|known| key(known) >= key(&miss)),
                miss,
            );
            self.worst.truncate(WORST);
        }
    }

    pub(super) fn miss(&mut self, bits: &mut [u64], miss: Mismatch) {
        bits[miss.index % CHUNK / 64] |= 1 << (miss.index % 64);
        self.mismatched += 1;
        self.rank(miss);
    }
}
