//! The arithmetic of a scan, a block of elements at a time.
//!
//! `scan_chunk` is compiled once for each instruction set. A function gets its vector instructions
//! only by being inlined into it, so those that every block goes through are `#[inline(always)]`.

use fearless_simd::Level;
use multiversion::multiversion;

use super::scan::{AscendCounts, AscendErrors, Gauge, Mismatch, Scan, is_set};
use super::screen::Screen;
use super::tally::{Allowance, Take, Tally};
use super::{Expected, codes};
use crate::ops::bound::Arith;
use crate::ops::bound::plane::size;
use crate::tensor::dtype::FloatFormat;
use crate::tensor::{CHUNK, DType, View};

pub const BLOCK: usize = 256;

/// One number for each element of a block.
pub type Run = [f64; BLOCK];

/// Consecutive elements of a tensor. Those past its end, and those that are already judged, are
/// all zeros.
#[repr(C, align(64))]
pub struct Block {
    pub got: Run,
    pub expected: Run,
    pub tolerance: Run,
    /// The error model's part of the tolerance, under `auto`.
    pub model: Run,
    /// The index of the first element in the tensor.
    pub start: usize,
}

/// Scans the chunk that begins at the element `first`, and sets the `bits` of its wrong elements.
#[multiversion(targets("x86_64+avx512f+avx512dq+avx512bw+avx512vl", "x86_64+avx2"))]
pub fn scan_chunk(
    got: View,
    expected: &Expected,
    gauge: Gauge,
    replaced: &[(usize, f64)],
    first: usize,
    bits: &mut [u64],
) -> Scan {
    let dtype = expected.dtype;
    let format = Arith::of(dtype).storage;
    let level = Level::new();
    let whole = match gauge {
        Gauge::Auto(formula) if dtype.is_float() && !formula.is_exact() && !formula.by_code => {
            Some(Allowance::new(&formula, format))
        }
        _ => None,
    };
    let mut scan = Scan::default();
    let mut block = Block::new();
    let mut tally = Tally::new();
    let mut screen = Screen::new(got, expected, gauge);
    let end = got.len().min(first + CHUNK);
    for start in (first..end).step_by(BLOCK) {
        if replaced.is_empty()
            && let Some(screen) = &mut screen
            && screen.take(level, start, &mut tally)
        {
            continue;
        }
        block.load(start, got, expected, gauge, replaced);
        let is_sound = tally.add(level, &block, whole.as_ref(), Take::IfSound);
        if !is_sound {
            if block.has_specials() {
                block.judge_specials(gauge, format, &mut scan, bits);
            }
            block.record_mismatches(&mut scan, bits);
            tally.add(level, &block, whole.as_ref(), Take::Always);
        }
        if let Gauge::Ascend { prec, least } = gauge {
            block.count_for_ascend(prec, least, &mut scan.ascend);
        }
    }
    scan.sums = tally.sums();
    scan.maxima = tally.maxima();
    scan
}

/// Visits each element with the share of its tolerance that it took: NaN if it is wrongly NaN or
/// infinite, and 0 if it is rightly so or has no verdict.
pub fn visit_shares(
    got: View,
    expected: &Expected,
    gauge: Gauge,
    replaced: &[(usize, f64)],
    mut visit: impl FnMut(usize, f64),
) {
    let format = Arith::of(expected.dtype).storage;
    let mut block = Block::new();
    for start in (0..got.len()).step_by(BLOCK) {
        let mut wrong_specials = [0; CHUNK / 64];
        block.load(start, got, expected, gauge, replaced);
        block.judge_specials(gauge, format, &mut Scan::default(), &mut wrong_specials);
        for i in 0..BLOCK.min(got.len() - start) {
            let index = start + i;
            if is_set(&wrong_specials, index % CHUNK) {
                visit(index, f64::NAN);
            } else {
                let error = (block.got[i] - block.expected[i]).abs();
                visit(index, larger(0.0, error / block.tolerance[i]));
            }
        }
    }
}

/// Visits each block, with the number of its elements. Those that are not finite, or that have no
/// verdict, are cleared.
pub fn visit_blocks(
    got: View,
    expected: &Expected,
    gauge: Gauge,
    mut visit: impl FnMut(&Block, usize),
) {
    let format = Arith::of(expected.dtype).storage;
    let mut block = Block::new();
    for start in (0..got.len()).step_by(BLOCK) {
        block.load(start, got, expected, gauge, &[]);
        if block.has_specials() {
            block.judge_specials(gauge, format, &mut Scan::default(), &mut [0; CHUNK / 64]);
        }
        visit(&block, BLOCK.min(got.len() - start));
    }
}

/// Returns `a` unless `b` is larger, so that a `b` that is NaN, as from 0 / 0, is passed over.
#[inline(always)]
fn larger(a: f64, b: f64) -> f64 {
    if b > a { b } else { a }
}

impl Block {
    fn new() -> Self {
        let zeros = [0.0; BLOCK];
        Self {
            start: 0,
            got: zeros,
            expected: zeros,
            tolerance: zeros,
            model: zeros,
        }
    }

    /// Reads the elements from `start` on, and works out their tolerances.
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
            formula.model(start, &self.expected[..count], &mut self.model[..count]);
        }
        let first_replaced = replaced.partition_point(|&(index, _)| index < start);
        for &(index, value) in &replaced[first_replaced..] {
            if index >= start + count {
                break;
            }
            self.expected[index - start] = value;
        }
        if gauge.rounds_expected()
            && let Some(format) = dtype.float()
        {
            for value in &mut self.expected {
                *value = format.round(*value);
            }
        }
        self.set_tolerances(gauge, dtype);
        for i in count..BLOCK {
            self.clear(i);
        }
        let is_wide_integer = dtype.size() == 8 && !dtype.is_float();
        if is_wide_integer && expected.values.dtype == dtype {
            self.tell_large_integers_apart(got, expected.values, count);
        }
    }

    /// Each rule has a loop of its own, so that the loop is vectorised.
    #[inline(always)]
    fn set_tolerances(&mut self, gauge: Gauge, dtype: DType) {
        match (gauge, dtype.float()) {
            (Gauge::Auto(formula), _) if formula.by_code => codes::set_tolerances(self, dtype),
            (Gauge::Auto(formula), Some(_)) => {
                for i in 0..BLOCK {
                    let rounding = formula.rounding * size(self.expected[i]);
                    self.tolerance[i] = rounding + formula.underflow + self.model[i];
                }
            }
            (Gauge::Auto(formula), None) if formula.bounds_integers() => {
                self.tolerance = self.model;
            }
            // An integer must be exact, unless the model has no bound for it.
            (Gauge::Auto(_), None) => {
                for i in 0..BLOCK {
                    let is_bounded = self.model[i].is_finite();
                    self.tolerance[i] = if is_bounded { 0.0 } else { f64::INFINITY };
                }
            }
            (Gauge::Close { rtol, atol, .. }, _) => {
                for i in 0..BLOCK {
                    self.tolerance[i] = (atol + rtol * size(self.expected[i])).min(f64::MAX);
                }
            }
            (Gauge::Ulp(count), Some(format)) => {
                for i in 0..BLOCK {
                    let ulp = format.spacing(size(self.expected[i]));
                    self.tolerance[i] = (count * ulp).min(f64::MAX);
                }
            }
            (Gauge::Ulp(count), None) => self.tolerance.fill(count),
            (Gauge::Ascend { prec, least }, _) => {
                for i in 0..BLOCK {
                    let scale = larger(size(self.got[i]), size(self.expected[i])) + least;
                    self.tolerance[i] = prec * larger(1.0, scale);
                }
            }
        }
    }

    #[inline(always)]
    fn clear(&mut self, i: usize) {
        self.got[i] = 0.0;
        self.expected[i] = 0.0;
        self.tolerance[i] = 0.0;
        self.model[i] = 0.0;
    }

    /// Past 2^53, different integers can read as the same float. This moves one of each such pair.
    fn tell_large_integers_apart(&mut self, got: View, expected: View, count: usize) {
        for i in 0..count {
            let index = self.start + i;
            let differ = got.raw(index, 1) != expected.raw(index, 1);
            if differ && self.got[i] == self.expected[i] && self.got[i].abs() > 9e15 {
                self.got[i] = self.got[i].next_up();
            }
        }
    }

    /// Whether any error or tolerance is not finite.
    #[inline(always)]
    fn has_specials(&self) -> bool {
        // Zero times a finite number is a zero, and times any other is NaN.
        let mut bits = 0;
        for i in 0..BLOCK {
            bits |= (0.0 * (self.got[i] - self.expected[i]) + 0.0 * self.tolerance[i]).to_bits();
        }
        let without_sign = bits << 1;
        without_sign != 0
    }

    /// Judges and clears the elements whose error or tolerance is not finite.
    fn judge_specials(
        &mut self,
        gauge: Gauge,
        format: FloatFormat,
        scan: &mut Scan,
        bits: &mut [u64],
    ) {
        let is_auto = matches!(gauge, Gauge::Auto(_));
        for i in 0..BLOCK {
            let got = self.got[i];
            let expected = self.expected[i];
            let tolerance = self.tolerance[i];
            // A value that is finite in float64 may rightly overflow in the tensor's dtype. Under
            // `auto`, so may any value within the tolerance of it.
            let reach = if is_auto { tolerance } else { 0.0 };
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
                scan.ascend.kernel.absolute += 1;
                scan.ascend.kernel.relative += 1;
                scan.add_mismatch(bits, self.mismatch(i, f64::INFINITY));
            }
            self.clear(i);
        }
    }

    fn record_mismatches(&self, scan: &mut Scan, bits: &mut [u64]) {
        for i in 0..BLOCK {
            let error = (self.got[i] - self.expected[i]).abs();
            if error > self.tolerance[i] {
                scan.add_mismatch(bits, self.mismatch(i, error / self.tolerance[i]));
            }
        }
    }

    #[inline(always)]
    fn mismatch(&self, i: usize, used: f64) -> Mismatch {
        Mismatch {
            index: self.start + i,
            got: self.got[i],
            expected: self.expected[i],
            tolerance: self.tolerance[i],
            used,
        }
    }

    /// Every value in the block must be finite.
    #[inline(always)]
    fn count_for_ascend(&self, prec: f64, least: f64, counts: &mut AscendCounts) {
        counts.kernel += ascend_errors(&self.got, 1.0, &self.expected, prec, least);
        counts.zeros += ascend_errors(&self.expected, 0.0, &self.expected, prec, least);
        counts.halves += ascend_errors(&self.expected, 0.5, &self.expected, prec, least);
    }
}

/// The errors of a result that is `values` times `factor`.
#[inline(always)]
fn ascend_errors(values: &Run, factor: f64, expected: &Run, prec: f64, least: f64) -> AscendErrors {
    let mut errors = AscendErrors::default();
    for (value, expected) in values.iter().zip(expected) {
        let got = factor * value;
        let absolute = (got - expected).abs();
        let relative = absolute / (larger(got.abs(), expected.abs()) + least);
        errors.absolute += usize::from(absolute > prec);
        errors.relative += usize::from(relative > prec);
    }
    errors
}
