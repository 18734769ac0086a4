//! Screens a block in float32, which takes half the instructions of the tally in float64.
//!
//! The screen never fails an element. It takes a block only if every element is clearly within its
//! tolerance, and all is far from the ends of float32's range. It leaves any other to the tally.
//! As there, every CPU works on the same eight lanes with only basic IEEE operations, and what is
//! generic over `Simd` is `#[inline(always)]`.

use fearless_simd::prelude::*;
use fearless_simd::{Level, dispatch, f32x8};

use super::Expected;
use super::block::BLOCK;
use super::scan::{Gauge, MAXIMA, Max, SUMS, Sum};
use super::tally::{LANES, TYPICAL_ROUNDING, Tally};
use crate::ops::bound::plane;
use crate::ops::bound::precision::Formula;
use crate::tensor::dtype::pow2;
use crate::tensor::{DType, View, widen_to_singles};

const ROWS: usize = BLOCK / LANES;
/// The lines of the error model in a block.
const LINES: usize = BLOCK / plane::BLOCK;
/// An error above this share of its tolerance is judged in float64.
const CLEAR: f32 = 0.99;
/// A tolerance or an allowance below this is judged in float64.
const LEAST: f32 = pow2(-80) as f32;
/// It stands in for what is smaller, and is too small to show beside [`LEAST`]. Many CPUs are slow
/// on subnormal numbers.
const TINY: f32 = pow2(-110) as f32;

type Singles = [f32; BLOCK];

/// One block at a time of a tensor that can be screened.
#[repr(C, align(64))]
pub struct Screen<'a> {
    got: Singles,
    expected: Singles,
    model: Singles,
    all_got: View<'a>,
    all_expected: View<'a>,
    formula: Formula<'a>,
    /// Both are as in the tally's `Allowance`. A float32 result needs no shift.
    shift: f32,
    min_normal: f32,
}

/// What a block adds to a tally, lane by lane.
struct Figures {
    sums: [[f64; LANES]; SUMS],
    maxima: [[f64; LANES]; MAXIMA],
}

impl<'a> Screen<'a> {
    /// `None` unless the rule is `auto`, and float32 holds both sides.
    pub fn new(got: View<'a>, expected: &Expected<'a>, gauge: Gauge<'a>) -> Option<Self> {
        let Gauge::Auto(formula) = gauge else {
            return None;
        };
        let dtype = expected.dtype;
        let fits = matches!(dtype, DType::F32 | DType::F16 | DType::BF16)
            && got.dtype == dtype
            && expected.values.dtype == DType::F32;
        if !fits || plane::block_size(got.len()) != plane::BLOCK {
            return None;
        }
        let format = dtype.float()?;
        let shift = match dtype {
            DType::F32 => 0.0,
            _ => 3.0 * format.unit * pow2(23),
        };
        Some(Self {
            got: [0.0; BLOCK],
            expected: [0.0; BLOCK],
            model: [0.0; BLOCK],
            all_got: got,
            all_expected: expected.values,
            formula,
            shift: shift as f32,
            min_normal: format.min_normal as f32,
        })
    }

    /// Adds the block that begins at `start` to the tally, and returns whether it did.
    #[inline(always)]
    pub fn take(&mut self, level: Level, start: usize, tally: &mut Tally) -> bool {
        if start + BLOCK > self.all_got.len() || self.formula.has_extra(start..start + BLOCK) {
            return false;
        }
        self.load(start);
        dispatch!(level, simd => {
            let mut figures = Figures::new();
            let is_clear = self.add_errors(simd, &mut figures)
                && (self.formula.is_exact() || self.add_whole(simd, &mut figures))
                && figures.are_finite();
            if is_clear {
                tally.add_lanes(&figures.sums, &figures.maxima);
            }
            is_clear
        })
    }

    #[inline(always)]
    fn load(&mut self, start: usize) {
        let got = self.all_got.raw(start, BLOCK);
        widen_to_singles(self.all_got.dtype, got, &mut self.got);
        let expected = self.all_expected.raw(start, BLOCK);
        widen_to_singles(DType::F32, expected, &mut self.expected);

        let lines = self.formula.lines::<LINES>(start);
        let (expected, _) = self.expected.as_chunks::<{ plane::BLOCK }>();
        let (model, _) = self.model.as_chunks_mut::<{ plane::BLOCK }>();
        for ((line, expected), model) in lines.iter().zip(expected).zip(model) {
            let slope = line.slope as f32;
            let least = if line.offset > 0.0 { TINY } else { 0.0 };
            let offset = line.offset as f32 + least;
            for (model, expected) in model.iter_mut().zip(expected) {
                *model = slope * expected.abs() + offset;
            }
        }
    }

    #[inline(always)]
    fn underflow(&self) -> f32 {
        (self.formula.underflow as f32).max(TINY)
    }

    /// Adds the figures that every rule reports, and returns whether every element is clear.
    #[inline(always)]
    fn add_errors<S: Simd>(&self, simd: S, figures: &mut Figures) -> bool {
        let zero = f32x8::splat(simd, 0.0);
        let one = f32x8::splat(simd, 1.0);
        let rounding = self.formula.rounding as f32;
        let underflow = self.underflow();
        let mut relatives = zero;
        let mut tolerances = zero;
        let mut most_error = zero;
        let mut most_relative = zero;
        let mut most_used = zero;
        let mut most_size = zero;
        let mut sharpness = zero;
        let mut least_tolerance = one;
        for row in 0..ROWS {
            let expected = load(simd, &self.expected, row);
            let error = (load(simd, &self.got, row) - expected).abs();
            let size = expected.abs();
            let tolerance = size * rounding + underflow + load(simd, &self.model, row);
            let inverse = one / tolerance;
            let relative = size.simd_gt(zero).select(error / size, zero);
            let matters = size.max(error).simd_gt(zero);
            relatives += relative;
            tolerances += tolerance;
            most_error = most_error.max(error);
            most_relative = most_relative.max(relative);
            most_used = most_used.max(error * inverse);
            most_size = most_size.max(size);
            sharpness = sharpness.max(size * inverse);
            least_tolerance = least_tolerance.min(matters.select(tolerance, one));
        }
        let is_clear = if self.formula.allows_no_error() {
            sharpness = most_size.simd_gt(zero).select(one * f32::INFINITY, zero);
            most_error.simd_eq(zero)
        } else {
            most_used.simd_le(CLEAR) & least_tolerance.simd_ge(LEAST) & sharpness.simd_le(f32::MAX)
        };
        figures.set_sum(Sum::Relative, relatives);
        figures.set_max(Max::Absolute, most_error);
        figures.set_max(Max::Relative, most_relative);
        figures.set_max(Max::Used, most_used);
        figures.set_max(Max::Expected, most_size);
        figures.set_max(Max::Sharpness, sharpness);
        self.add_powers(figures, most_error, most_size);
        (is_clear & tolerances.simd_le(f32::MAX)).all_true()
    }

    /// Powers would leave the range of float32, so they are taken of shares of the largest number.
    /// A NaN on either side reaches these sums, whatever a CPU's `max` has made of it.
    #[inline(always)]
    fn add_powers<S: Simd>(
        &self,
        figures: &mut Figures,
        most_error: f32x8<S>,
        most_size: f32x8<S>,
    ) {
        let simd = most_error.simd;
        let zero = f32x8::splat(simd, 0.0);
        let one = f32x8::splat(simd, 1.0);
        let error_unit = most_error.max(TINY);
        let size_unit = most_size.max(TINY);
        let per_error = one / error_unit;
        let per_size = one / size_unit;
        let mut squares = zero;
        let mut fourth_powers = zero;
        let mut squared_sizes = zero;
        for row in 0..ROWS {
            let expected = load(simd, &self.expected, row);
            let error = (load(simd, &self.got, row) - expected) * per_error;
            let square = error * error;
            let size = expected * per_size;
            squares += square;
            fourth_powers += square * square;
            squared_sizes += size * size;
        }
        figures.set_powers(Sum::SquaredError, squares, error_unit, 2);
        figures.set_powers(Sum::FourthPowerError, fourth_powers, error_unit, 4);
        figures.set_powers(Sum::SquaredExpected, squared_sizes, size_unit, 2);
    }

    /// Adds the figures of the whole-tensor tests, which the tally's `add_whole` explains. Returns
    /// whether every allowance is in range.
    #[inline(always)]
    fn add_whole<S: Simd>(&self, simd: S, figures: &mut Figures) -> bool {
        let zero = f32x8::splat(simd, 0.0);
        let one = f32x8::splat(simd, 1.0);
        let formula = &self.formula;
        let rounding = (TYPICAL_ROUNDING * formula.rounding) as f32;
        let underflow = self.underflow();
        let mut counted = zero;
        let mut squares = zero;
        let mut lean = zero;
        let mut squared_sizes = zero;
        let mut sizes = zero;
        let mut leeway = zero;
        let mut spike = zero;
        let mut most_weight = zero;
        for row in 0..ROWS {
            let got = load(simd, &self.got, row);
            let expected = load(simd, &self.expected, row);
            let model = load(simd, &self.model, row);
            let size = expected.abs();

            let systematic = model * formula.systematic as f32 + underflow;
            let (low, high) = self.rounded_range(expected, systematic);
            let typical = size * rounding + model * formula.typical as f32 + underflow;
            let allowance = typical.max((expected - low).max(high - expected));

            let counts = size.max(model).simd_gt(zero);
            let weight = counts.select(one / allowance, zero);
            let weighted_error = (got - expected).abs() * weight;
            let weighted_size = size * weight;
            let outside = (got - got.max(low).min(high)) * weight;

            counted += counts.select(one, zero);
            squares += weighted_error * weighted_error;
            lean += expected.simd_lt(zero).select(-outside, outside);
            squared_sizes += weighted_size * weighted_size;
            sizes += weighted_size;
            leeway += systematic * weight;
            spike = spike.max(weighted_error);
            most_weight = most_weight.max(weight);
        }
        figures.set_sum(Sum::Counted, counted);
        figures.set_sum(Sum::Squares, squares);
        figures.set_sum(Sum::Lean, lean);
        figures.set_sum(Sum::Sizes, sizes);
        figures.set_sum(Sum::Systematic, leeway);
        figures.set_sum(Sum::HalfSquares, squared_sizes * 0.25);
        figures.set_max(Max::Spike, spike);
        most_weight.simd_le(1.0 / LEAST).all_true()
    }

    /// The least and the greatest value of the dtype that `x` rounds to, if it is off by `reach`.
    #[inline(always)]
    fn rounded_range<S: Simd>(&self, x: f32x8<S>, reach: f32x8<S>) -> (f32x8<S>, f32x8<S>) {
        if self.shift == 0.0 {
            return (x - reach, x + reach);
        }
        // A reach that float64 would register has to move `x` off a tie here too.
        let last_place = x.abs() * f32::EPSILON;
        let registers = (reach * pow2(30) as f32).simd_gt(last_place);
        let reach = registers.select(reach.max(last_place), reach);
        (self.round(x - reach), self.round(x + reach))
    }

    #[inline(always)]
    fn round<S: Simd>(&self, x: f32x8<S>) -> f32x8<S> {
        let power_of_two = f32x8::from_bits(x.to_bits() & f32::INFINITY.to_bits());
        let shift = power_of_two.max(self.min_normal) * self.shift;
        (x + shift) - shift
    }
}

impl Figures {
    #[inline(always)]
    fn new() -> Self {
        Self {
            sums: [[0.0; LANES]; SUMS],
            maxima: [[0.0; LANES]; MAXIMA],
        }
    }

    #[inline(always)]
    fn set_sum<S: Simd>(&mut self, which: Sum, lanes: f32x8<S>) {
        self.sums[which as usize] = widen(lanes);
    }

    /// Sets a sum of powers of numbers that were divided by `unit`.
    #[inline(always)]
    fn set_powers<S: Simd>(&mut self, which: Sum, lanes: f32x8<S>, unit: f32x8<S>, power: u32) {
        let mut sums = widen(lanes);
        for (sum, unit) in sums.iter_mut().zip(widen(unit)) {
            for _ in 0..power {
                *sum *= unit;
            }
        }
        self.sums[which as usize] = sums;
    }

    #[inline(always)]
    fn set_max<S: Simd>(&mut self, which: Max, lanes: f32x8<S>) {
        self.maxima[which as usize] = widen(lanes);
    }

    #[inline(always)]
    fn are_finite(&self) -> bool {
        let sums = self.sums.as_flattened().iter();
        sums.fold(true, |all, sum| all & sum.is_finite())
    }
}

#[inline(always)]
fn widen<S: Simd>(lanes: f32x8<S>) -> [f64; LANES] {
    let mut wide = [0.0; LANES];
    for (wide, &single) in wide.iter_mut().zip(lanes.as_slice()) {
        *wide = single.into();
    }
    wide
}

#[inline(always)]
fn load<S: Simd>(simd: S, singles: &Singles, row: usize) -> f32x8<S> {
    let (rows, _) = singles.as_chunks::<LANES>();
    f32x8::load_array_ref(simd, &rows[row])
}
