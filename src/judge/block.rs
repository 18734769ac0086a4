//! The arithmetic of a scan, a block of elements at a time.
//!
//! Sums run in fixed lanes over fixed chunks, so they are the same on any CPU and thread count.

use multiversion::multiversion;

use super::scan::{Gauge, Max, Miss, SUMS, Scan, Sum};
use crate::bound::Arith;
use crate::bound::precision::Formula;
use crate::golden::Expected;
use crate::tensor::dtype::FloatFormat;
use crate::tensor::{CHUNK, DType, View};

const BLOCK: usize = 512;
const LANES: usize = 64;
/// The root mean square of one rounding is below this share of the `rounding` term.
const TYPICAL_ROUNDING: f64 = 0.4;

/// A run of elements. Those past its end, and those that are already settled, are all zeros.
struct Block {
    start: usize,
    count: usize,
    got: [f64; BLOCK],
    expected: [f64; BLOCK],
    tolerance: [f64; BLOCK],
    /// The model's part of the tolerance, under `auto`.
    model: [f64; BLOCK],
}

#[multiversion(targets("x86_64+avx512f+avx512dq+avx512bw+avx512vl", "x86_64+avx2"))]
pub fn chunk(
    got: View,
    expected: &Expected,
    gauge: Gauge,
    replaced: &[(usize, f64)],
    first: usize,
    bits: &mut [u64],
) -> Scan {
    let (mut scan, mut block, dtype) = (Scan::default(), Block::new(), expected.dtype);
    let (mut sums, mut maxima) = ([[0.0; LANES]; SUMS], [[0.0; LANES]; 5]);
    let format = Arith::of(dtype).storage;
    for start in (first..got.len().min(first + CHUNK)).step_by(BLOCK) {
        block.load(start, got, expected, gauge, replaced);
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

/// Visits each element with the share of its tolerance that it took: NaN if it is wrongly NaN or
/// infinite, and 0 if it is rightly so or has no verdict.
pub fn shares(
    got: View,
    expected: &Expected,
    gauge: Gauge,
    replaced: &[(usize, f64)],
    mut visit: impl FnMut(usize, f64),
) {
    let (mut block, format) = (Block::new(), Arith::of(expected.dtype).storage);
    for start in (0..got.len()).step_by(BLOCK) {
        let mut bits = [0; CHUNK / 64];
        block.load(start, got, expected, gauge, replaced);
        block.settle_specials(gauge, format, &mut Scan::default(), &mut bits);
        for (i, index) in (start..got.len().min(start + BLOCK)).enumerate() {
            let special = bits[index % CHUNK / 64] >> (index % 64) & 1 == 1;
            let share = larger(0.0, (block.got[i] - block.expected[i]).abs() / block.tolerance[i]);
            visit(index, if special { f64::NAN } else { share });
        }
    }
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
    fn new() -> Self {
        let zeros = [0.0; BLOCK];
        Self { start: 0, count: 0, got: zeros, expected: zeros, tolerance: zeros, model: zeros }
    }

    #[inline(always)]
    fn load(
        &mut self,
        start: usize,
        got: View,
        expected: &Expected,
        gauge: Gauge,
        replaced: &[(usize, f64)],
    ) {
        let dtype = expected.dtype;
        let count = BLOCK.min(got.len() - start);
        self.start = start;
        got.read(start, &mut self.got[..count]);
        expected.values.read(start, &mut self.expected[..count]);
        if let Gauge::Auto(formula) = gauge {
            formula.model(
                start,
                &self.expected[..count],
                &mut self.model[..count],
                &mut self.tolerance[..count],
            );
        }
        let from = replaced.partition_point(|&(index, _)| index < start);
        for &(index, value) in
            replaced[from..].iter().take_while(|(index, _)| *index < start + count)
        {
            self.expected[index - start] = value;
        }
        self.set_tolerances(gauge, dtype);
        self.count = count;
        (count..BLOCK).for_each(|i| self.clear(i));
        if dtype.size() == 8 && !dtype.is_float() && expected.values.dtype == dtype {
            self.tell_large_integers_apart(got, expected.values, count);
        }
    }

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
    fn tally(&self, sums: &mut [[f64; LANES]; SUMS], maxima: &mut [[f64; LANES]; 5]) -> bool {
        let (s, m, mut over) = (sums, maxima, false);
        for base in (0..BLOCK).step_by(LANES).take(self.count.div_ceil(LANES)) {
            for lane in 0..LANES {
                let (size, tolerance) =
                    (self.expected[base + lane].abs(), self.tolerance[base + lane]);
                let error = (self.got[base + lane] - self.expected[base + lane]).abs();
                let relative = if size > 0.0 { error / size } else { 0.0 };
                s[Sum::SquaredError as usize][lane] += error * error;
                s[Sum::Fourth as usize][lane] += (error * error) * (error * error);
                s[Sum::SquaredExpected as usize][lane] += size * size;
                s[Sum::Relative as usize][lane] += relative;
                s[Sum::CatchZeros as usize][lane] += count(size > tolerance);
                s[Sum::CatchHalf as usize][lane] += count(0.5 * size > tolerance);
                m[Max::Absolute as usize][lane] = larger(m[Max::Absolute as usize][lane], error);
                m[Max::Relative as usize][lane] = larger(m[Max::Relative as usize][lane], relative);
                m[Max::Used as usize][lane] =
                    larger(m[Max::Used as usize][lane], error / tolerance);
                m[Max::Expected as usize][lane] = larger(m[Max::Expected as usize][lane], size);
                over |= error > tolerance;
            }
        }
        over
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
        sums: &mut [[f64; LANES]; SUMS],
        maxima: &mut [[f64; LANES]; 5],
    ) {
        let (s, m) = (sums, maxima);
        for base in (0..BLOCK).step_by(LANES).take(self.count.div_ceil(LANES)) {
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
