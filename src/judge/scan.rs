//! One pass over a tensor and its golden, which gathers every figure that a verdict needs.
//!
//! Sums run in fixed lanes over fixed chunks, so they are the same on any CPU and thread count.

use multiversion::multiversion;
use rayon::prelude::*;

use super::Rule;
use crate::bound::Arith;
use crate::bound::precision::Formula;
use crate::golden::Expected;
use crate::tensor::dtype::FloatFormat;
use crate::tensor::{CHUNK, DType, View};

const BLOCK: usize = 512;
const LANES: usize = 8;
const WORST: usize = 5;
/// The root mean square of one rounding is below this share of the `rounding` term.
const TYPICAL_ROUNDING: f64 = 0.4;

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
        let close = |(rtol, atol)| Self::Close { rtol, atol, rounded: true };
        match (rule, expected.dtype) {
            (Rule::Auto(precision), dtype) => {
                Self::Auto(Formula::new(expected.bound, dtype, precision))
            }
            (Rule::Close { rtol, atol }, _) => Self::Close { rtol, atol, rounded: false },
            (Rule::Torch, dtype) => close(Rule::torch_table(dtype)),
            (Rule::Ulp(count), _) => Self::Ulp(count),
            (Rule::Ascend { prec16, .. }, DType::BF16) => close((prec16, prec16)),
            (Rule::Ascend { prec16, .. }, DType::F16) => Self::Ascend { prec: prec16, least: 6e-8 },
            (Rule::Ascend { prec, .. }, dtype) if dtype.is_float() => {
                Self::Ascend { prec, least: 1e-9 }
            }
            (Rule::Exact | Rule::Ascend { .. }, _) => close((0.0, 0.0)),
        }
    }
}

#[derive(Debug, Clone, Copy)]
pub struct Miss {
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
    /// Elements at which zeros would fail, and those at which half the value would.
    CatchZeros,
    CatchHalf,
    /// Elements in the whole-tensor tests. The rest are in units of each element's allowance.
    Counted,
    Squares,
    Lean,
    HalfSquares,
}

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

#[derive(Debug, Clone, Default)]
pub struct Scan {
    sums: [f64; 9],
    maxima: [f64; 5],
    pub mismatched: usize,
    pub unjudged: usize,
    /// Mismatches in which one side is NaN, and those in which one side is not finite.
    pub wrong_nan: usize,
    pub wrong_special: usize,
    /// Elements that are rightly NaN or infinite.
    pub right_special: usize,
    /// The `ascend` rule's absolute and relative counts: of the kernel, of zeros and of halves.
    pub ascend: [[usize; 2]; 3],
    pub worst: Vec<Miss>,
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
        Self { wrong, ..parts.into_iter().fold(Self::default(), Self::join) }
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
        let words = self.wrong.iter().enumerate().filter(|(_, word)| **word != 0);
        words.flat_map(|(at, &word)| {
            (0..64).filter(move |bit| word >> bit & 1 == 1).map(move |bit| at * 64 + bit)
        })
    }

    fn join(mut self, other: Self) -> Self {
        self.sums.iter_mut().zip(other.sums).for_each(|(a, b)| *a += b);
        self.maxima.iter_mut().zip(other.maxima).for_each(|(a, b)| *a = a.max(b));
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

    fn rank(&mut self, miss: Miss) {
        let key = |miss: &Miss| (miss.used, (miss.got - miss.expected).abs().min(f64::INFINITY));
        if self.worst.len() < WORST || self.worst.last().is_some_and(|last| key(last) < key(&miss))
        {
            self.worst.insert(self.worst.partition_point(|known| key(known) >= key(&miss)), miss);
            self.worst.truncate(WORST);
        }
    }

    fn miss(&mut self, bits: &mut [u64], miss: Miss) {
        bits[miss.index % CHUNK / 64] |= 1 << (miss.index % 64);
        self.mismatched += 1;
        self.rank(miss);
    }
}

/// A run of elements. Those past its end, and those that are already settled, are all zeros.
struct Block {
    start: usize,
    got: [f64; BLOCK],
    expected: [f64; BLOCK],
    tolerance: [f64; BLOCK],
    /// The model's part of the tolerance, under `auto`.
    model: [f64; BLOCK],
}

#[multiversion(targets("x86_64+avx512f+avx512dq+avx512bw+avx512vl", "x86_64+avx2"))]
fn chunk(
    got: View,
    expected: &Expected,
    gauge: Gauge,
    replaced: &[(usize, f64)],
    first: usize,
    bits: &mut [u64],
) -> Scan {
    let (mut scan, zeros, dtype) = (Scan::default(), [0.0; BLOCK], expected.dtype);
    let mut block = Block { start: 0, got: zeros, expected: zeros, tolerance: zeros, model: zeros };
    let (mut sums, mut maxima) = ([[0.0; LANES]; 9], [[0.0; LANES]; 5]);
    let format = Arith::of(dtype).storage;
    for start in (first..got.len().min(first + CHUNK)).step_by(BLOCK) {
        let count = BLOCK.min(got.len() - start);
        block.start = start;
        got.read(start, &mut block.got[..count]);
        expected.values.read(start, &mut block.expected[..count]);
        if let Gauge::Auto(formula) = gauge {
            formula.model(
                start,
                &block.expected[..count],
                &mut block.model[..count],
                &mut block.tolerance[..count],
            );
        }
        let from = replaced.partition_point(|&(index, _)| index < start);
        for &(index, value) in
            replaced[from..].iter().take_while(|(index, _)| *index < start + count)
        {
            block.expected[index - start] = value;
        }
        block.set_tolerances(gauge, dtype);
        (count..BLOCK).for_each(|i| block.clear(i));
        if dtype.size() == 8 && !dtype.is_float() && expected.values.dtype == dtype {
            block.tell_large_integers_apart(got, expected.values, count);
        }
        let each = block.got.iter().zip(&block.expected).zip(&block.tolerance);
        if !each.fold(true, |all, ((a, b), c)| all & (a - b).is_finite() & c.is_finite()) {
            block.settle_specials(gauge, format, &mut scan, bits);
        }
        if block.tally(&mut sums, &mut maxima) {
            block.record(&mut scan, bits);
        }
        match gauge {
            Gauge::Auto(formula) if dtype.is_float() && !formula.is_exact() => {
                block.tally_whole(&formula, format, &mut sums, &mut maxima)
            }
            Gauge::Ascend { prec, least } => block.tally_ascend(prec, least, &mut scan.ascend),
            _ => {}
        }
    }
    scan.sums = sums.map(|lanes| lanes.iter().sum());
    scan.maxima = maxima.map(|lanes| lanes.into_iter().fold(0.0, f64::max));
    scan
}

/// `b` if it is larger, so that a NaN from 0 / 0 is passed over.
#[inline(always)]
fn larger(a: f64, b: f64) -> f64 {
    if b > a { b } else { a }
}

#[inline(always)]
fn count(condition: bool) -> f64 {
    if condition { 1.0 } else { 0.0 }
}

impl Block {
    #[inline(always)]
    fn clear(&mut self, i: usize) {
        (self.got[i], self.expected[i], self.tolerance[i], self.model[i]) = (0.0, 0.0, 0.0, 0.0);
    }

    #[inline(always)]
    fn set_tolerances(&mut self, gauge: Gauge, dtype: DType) {
        let format = dtype.float();
        if let (
            Gauge::Close { rounded: true, .. } | Gauge::Ulp(_) | Gauge::Ascend { .. },
            Some(format),
        ) = (gauge, format)
        {
            self.expected.iter_mut().for_each(|value| *value = format.round(*value));
        }
        let size = crate::bound::plane::size;
        macro_rules! each {
            (|$i:ident| $tolerance:expr) => {
                for $i in 0..BLOCK {
                    self.tolerance[$i] = $tolerance;
                }
            };
        }
        match (gauge, format) {
            (Gauge::Auto(f), Some(_)) => {
                each!(|i| f.rounding * size(self.expected[i]) + f.underflow + self.model[i])
            }
            (Gauge::Auto(_), None) => {
                each!(|i| if self.model[i].is_finite() { 0.0 } else { f64::INFINITY })
            }
            (Gauge::Close { rtol, atol, .. }, _) => {
                each!(|i| (atol + rtol * size(self.expected[i])).min(f64::MAX))
            }
            (Gauge::Ulp(count), Some(format)) => {
                each!(|i| (count * format.spacing(size(self.expected[i]))).min(f64::MAX))
            }
            (Gauge::Ulp(count), None) => self.tolerance.fill(count),
            (Gauge::Ascend { prec, least }, _) => {
                each!(|i| prec
                    * larger(1.0, larger(size(self.got[i]), size(self.expected[i])) + least));
            }
        }
    }

    /// Past 2^53, different integers can read as the same float.
    fn tell_large_integers_apart(&mut self, got: View, expected: View, count: usize) {
        for i in
            (0..count).filter(|i| got.raw(self.start + i, 1) != expected.raw(self.start + i, 1))
        {
            if self.got[i] == self.expected[i] && self.got[i].abs() > 9e15 {
                self.got[i] = self.got[i].next_up();
            }
        }
    }

    /// Judges and clears the elements in which something is not finite.
    fn settle_specials(
        &mut self,
        gauge: Gauge,
        format: FloatFormat,
        scan: &mut Scan,
        bits: &mut [u64],
    ) {
        for i in 0..BLOCK {
            let (got, expected, tolerance) = (self.got[i], self.expected[i], self.tolerance[i]);
            let reach = if matches!(gauge, Gauge::Auto(_)) { tolerance } else { 0.0 };
            // A value that is finite in float64 may rightly overflow in the tensor's dtype.
            let overflows =
                got.is_infinite() && format.round(expected + reach.copysign(got)) == got;
            if !tolerance.is_finite() {
                scan.unjudged += 1;
            } else if (got - expected).is_finite() {
                continue;
            } else if got == expected || (got.is_nan() && expected.is_nan()) || overflows {
                scan.right_special += 1;
            } else {
                scan.wrong_special += 1;
                scan.wrong_nan += usize::from(got.is_nan() || expected.is_nan());
                scan.ascend[0] = scan.ascend[0].map(|count| count + 1);
                scan.miss(
                    bits,
                    Miss { index: self.start + i, got, expected, tolerance, used: f64::INFINITY },
                );
            }
            self.clear(i);
        }
    }

    /// Returns whether any element is out of tolerance.
    #[inline(always)]
    fn tally(&self, sums: &mut [[f64; LANES]; 9], maxima: &mut [[f64; LANES]; 5]) -> bool {
        let (mut s, mut m, mut over) = (*sums, *maxima, [0.0; LANES]);
        for base in (0..BLOCK).step_by(LANES) {
            for lane in 0..LANES {
                let (size, tolerance) =
                    (self.expected[base + lane].abs(), self.tolerance[base + lane]);
                let error = (self.got[base + lane] - self.expected[base + lane]).abs();
                let relative = if size > 0.0 { error / size } else { 0.0 };
                s[Sum::SquaredError as usize][lane] += error * error;
                s[Sum::SquaredExpected as usize][lane] += size * size;
                s[Sum::Relative as usize][lane] += relative;
                s[Sum::CatchZeros as usize][lane] += count(size > tolerance);
                s[Sum::CatchHalf as usize][lane] += count(0.5 * size > tolerance);
                m[Max::Absolute as usize][lane] = larger(m[Max::Absolute as usize][lane], error);
                m[Max::Relative as usize][lane] = larger(m[Max::Relative as usize][lane], relative);
                m[Max::Used as usize][lane] =
                    larger(m[Max::Used as usize][lane], error / tolerance);
                m[Max::Expected as usize][lane] = larger(m[Max::Expected as usize][lane], size);
                over[lane] += count(error > tolerance);
            }
        }
        (*sums, *maxima) = (s, m);
        over != [0.0; LANES]
    }

    fn record(&self, scan: &mut Scan, bits: &mut [u64]) {
        for i in 0..BLOCK {
            let (got, expected, tolerance) = (self.got[i], self.expected[i], self.tolerance[i]);
            if (got - expected).abs() > tolerance {
                let used = (got - expected).abs() / tolerance;
                scan.miss(bits, Miss { index: self.start + i, got, expected, tolerance, used });
            }
        }
    }

    /// An element leans by as much as it lies outside the results that a typical error, followed
    /// by a correct rounding, can give. So rounding alone never leans, whatever the data.
    #[inline(always)]
    fn tally_whole(
        &self,
        formula: &Formula,
        format: FloatFormat,
        sums: &mut [[f64; LANES]; 9],
        maxima: &mut [[f64; LANES]; 5],
    ) {
        let (mut s, mut m) = (*sums, *maxima);
        for base in (0..BLOCK).step_by(LANES) {
            for lane in 0..LANES {
                let (got, expected, model) =
                    (self.got[base + lane], self.expected[base + lane], self.model[base + lane]);
                let systematic = formula.systematic * model + formula.underflow;
                let (low, high) =
                    (format.round(expected - systematic), format.round(expected + systematic));
                let typical = TYPICAL_ROUNDING * formula.rounding * expected.abs()
                    + formula.typical * model
                    + formula.underflow;
                let allowance = larger(typical, larger(expected - low, high - expected));
                let counts = (expected != 0.0 || model > 0.0) && allowance > 1e-300;
                let weight = if counts { 1.0 / allowance } else { 0.0 };
                let outside = larger(0.0, got - high) - larger(0.0, low - got);
                let (share, half) = ((got - expected).abs() * weight, 0.5 * expected * weight);
                s[Sum::Counted as usize][lane] += count(counts);
                s[Sum::Squares as usize][lane] += share * share;
                s[Sum::Lean as usize][lane] +=
                    if expected < 0.0 { -outside } else { outside } * weight;
                s[Sum::HalfSquares as usize][lane] += half * half;
                m[Max::Spike as usize][lane] = larger(m[Max::Spike as usize][lane], share);
            }
        }
        (*sums, *maxima) = (s, m);
    }

    #[inline(always)]
    fn tally_ascend(&self, prec: f64, least: f64, counts: &mut [[usize; 2]; 3]) {
        for (kernel, counts) in counts.iter_mut().enumerate() {
            let (own, share) = [(1.0, 0.0), (0.0, 0.0), (0.0, 0.5)][kernel];
            for (got, expected) in self.got.iter().zip(&self.expected) {
                let got = own * got + share * expected;
                let error = (got - expected).abs();
                counts[0] += usize::from(error > prec);
                counts[1] +=
                    usize::from(error / (larger(got.abs(), expected.abs()) + least) > prec);
            }
        }
    }
}
