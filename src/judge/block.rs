//! The arithmetic of a scan, a block of elements at a time.

use fearless_simd::Level;
use multiversion::multiversion;

use super::scan::{Gauge, Mismatch, Scan};
use super::tally::{Allowance, Take, Tally, larger};
use crate::judge::Expected;
use crate::ops::bound::Arith;
use crate::tensor::dtype::FloatFormat;
use crate::tensor::{CHUNK, DType, View};

pub const BLOCK: usize = 256;

pub type Run = [f64; BLOCK];

/// A run of elements. Those past its end, and those that are already settled, are all zeros.
#[repr(C, align(64))]
pub struct Block {
    pub got: Run,
    pub expected: Run,
    pub tolerance: Run,
    /// The model's part of the tolerance, under `auto`.
    pub model: Run,
    pub start: usize,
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
    let (mut tally, format) = (Tally::new(), Arith::of(dtype).storage);
    let level = Level::new();
    let whole = match gauge {
        Gauge::Auto(formula) if dtype.is_float() && !formula.is_exact() => {
            Some(Allowance::new(&formula, format))
        }
        _ => None,
    };
    for start in (first..got.len().min(first + CHUNK)).step_by(BLOCK) {
        block.load(start, got, expected, gauge, replaced);
        if !tally.add(level, &block, whole.as_ref(), Take::IfSound) {
            if block.has_specials() {
                block.settle_specials(gauge, format, &mut scan, bits);
            }
            block.record(&mut scan, bits);
            tally.add(level, &block, whole.as_ref(), Take::Always);
        }
        if let Gauge::Ascend { prec, least } = gauge {
            block.tally_ascend(prec, least, &mut scan.ascend);
        }
    }
    (scan.sums, scan.maxima) = tally.totals();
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
            let share = larger(
                0.0,
                (block.got[i] - block.expected[i]).abs() / block.tolerance[i],
            );
            visit(index, if special { f64::NAN } else { share });
        }
    }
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
        let from = replaced.partition_point(|&(index, _)| index < start);
        for &(index, value) in replaced[from..]
            .iter()
            .take_while(|(index, _)| *index < start + count)
        {
            self.expected[index - start] = value;
        }
        self.set_tolerances(gauge, dtype);
        (count..BLOCK).for_each(|i| self.clear(i));
        if dtype.size() == 8 && !dtype.is_float() && expected.values.dtype == dtype {
            self.tell_large_integers_apart(got, expected.values, count);
        }
    }

    #[inline(always)]
    fn has_specials(&self) -> bool {
        // Zero times a finite number is a zero, and times any other is NaN.
        let mut bits = 0;
        for i in 0..BLOCK {
            bits |= (0.0 * (self.got[i] - self.expected[i]) + 0.0 * self.tolerance[i]).to_bits();
        }
        bits << 1 != 0
    }

    #[inline(always)]
    fn clear(&mut self, i: usize) {
        (
            self.got[i],
            self.expected[i],
            self.tolerance[i],
            self.model[i],
        ) = (0.0, 0.0, 0.0, 0.0);
    }

    #[inline(always)]
    fn set_tolerances(&mut self, gauge: Gauge, dtype: DType) {
        let format = dtype.float();
        if let (
            Gauge::Close { rounded: true, .. } | Gauge::Ulp(_) | Gauge::Ascend { .. },
            Some(format),
        ) = (gauge, format)
        {
            self.expected
                .iter_mut()
                .for_each(|value| *value = format.round(*value));
        }
        let size = crate::ops::bound::plane::size;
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
                each!(|i| if self.model[i].is_finite() {
                    0.0
                } else {
                    f64::INFINITY
                })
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
                    * larger(
                        1.0,
                        larger(size(self.got[i]), size(self.expected[i])) + least
                    ));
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
            let reach = if matches!(gauge, Gauge::Auto(_)) {
                tolerance
            } else {
                0.0
            };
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
                    Mismatch {
                        index: self.start + i,
                        got,
                        expected,
                        tolerance,
                        used: f64::INFINITY,
                    },
                );
            }
            self.clear(i);
        }
    }

    fn record(&self, scan: &mut Scan, bits: &mut [u64]) {
        for i in 0..BLOCK {
            let (got, expected, tolerance) = (self.got[i], self.expected[i], self.tolerance[i]);
            if (got - expected).abs() > tolerance {
                let used = (got - expected).abs() / tolerance;
                scan.miss(
                    bits,
                    Mismatch {
                        index: self.start + i,
                        got,
                        expected,
                        tolerance,
                        used,
                    },
                );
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
