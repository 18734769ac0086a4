//! The sums and maxima of a scan, in one pass of vector instructions.
//!
//! Every CPU works on the same eight lanes, with only basic IEEE operations, so the figures are the
//! same to the bit on all of them, and for any number of threads. A function that is generic over
//! `Simd` gets its instruction set only by being inlined into `dispatch!`, so each of them is
//! `#[inline(always)]`.

use fearless_simd::prelude::*;
use fearless_simd::{Level, dispatch, f64x8};

use super::block::{BLOCK, Block, Run};
use super::scan::{MAXIMA, Max, SUMS, Sum};
use crate::ops::bound::precision::Formula;
use crate::tensor::dtype::{FloatFormat, pow2};

pub const LANES: usize = 8;
/// The root mean square of one rounding is below this share of the `rounding` term.
pub const TYPICAL_ROUNDING: f64 = 0.4;

/// The terms of an element's allowance in the whole-tensor tests. [`Formula`] explains them.
#[derive(Clone, Copy)]
pub struct Allowance {
    rounding: f64,
    typical: f64,
    systematic: f64,
    underflow: f64,
    min_normal: f64,
    /// Multiplied by a power of two, this gives a float64 whose last place is the dtype's spacing
    /// at that power. Adding such a number and taking it away again rounds to the dtype.
    shift: f64,
}

impl Allowance {
    pub fn new(formula: &Formula, format: FloatFormat) -> Self {
        let is_float64 = format.unit < pow2(-52);
        let shift = if is_float64 {
            0.0
        } else {
            3.0 * format.unit * pow2(52)
        };
        Self {
            rounding: TYPICAL_ROUNDING * formula.rounding,
            typical: formula.typical,
            systematic: formula.systematic,
            underflow: formula.underflow,
            min_normal: format.min_normal,
            shift,
        }
    }

    /// Rounds to the dtype's digits, as if the dtype had no largest value.
    #[inline(always)]
    fn round<S: Simd>(&self, x: f64x8<S>) -> f64x8<S> {
        let power_of_two = f64x8::from_bits(x.to_bits() & f64::INFINITY.to_bits());
        let shift = power_of_two.max(self.min_normal).min(pow2(200)) * self.shift;
        (x + shift) - shift
    }
}

/// Each [`Sum`] and each [`Max`], kept lane by lane.
#[derive(Clone, PartialEq, Debug)]
#[repr(C, align(64))]
pub struct Tally {
    sums: [[f64; LANES]; SUMS],
    maxima: [[f64; LANES]; MAXIMA],
}

/// On what condition a block is added to a tally.
#[derive(Clone, Copy, PartialEq)]
pub enum Take {
    /// Only if every element is within a finite tolerance.
    IfSound,
    /// On none: the caller has cleared all that is not finite.
    Always,
}

impl Tally {
    pub fn new() -> Self {
        Self {
            sums: [[0.0; LANES]; SUMS],
            maxima: [[0.0; LANES]; MAXIMA],
        }
    }

    pub fn sums(&self) -> [f64; SUMS] {
        self.sums.map(|lanes| lanes.iter().sum())
    }

    pub fn maxima(&self) -> [f64; MAXIMA] {
        let largest = |lanes: [f64; LANES]| lanes.into_iter().fold(0.0, f64::max);
        self.maxima.map(largest)
    }

    /// Adds a block, and returns whether it was taken. The whole-tensor figures need `whole`.
    pub fn add(
        &mut self,
        level: Level,
        block: &Block,
        whole: Option<&Allowance>,
        take: Take,
    ) -> bool {
        dispatch!(level, simd => {
            let taken = self.add_errors(simd, block, take);
            if taken {
                self.add_sharpness(simd, block);
                if let Some(allowance) = whole {
                    self.add_whole(simd, block, allowance);
                }
            }
            taken
        })
    }

    /// Adds the figures of a block that was screened. None of them is NaN.
    #[inline(always)]
    pub fn add_lanes(&mut self, sums: &[[f64; LANES]; SUMS], maxima: &[[f64; LANES]; MAXIMA]) {
        let own_sums = self.sums.as_flattened_mut();
        for (sum, part) in own_sums.iter_mut().zip(sums.as_flattened()) {
            *sum += part;
        }
        let own_maxima = self.maxima.as_flattened_mut();
        for (most, &part) in own_maxima.iter_mut().zip(maxima.as_flattened()) {
            *most = if part > *most { part } else { *most };
        }
    }

    #[inline(always)]
    fn add_to<S: Simd>(&mut self, which: Sum, terms: f64x8<S>) {
        let lanes = &mut self.sums[which as usize];
        (terms + f64x8::load_array(terms.simd, *lanes)).store_array(lanes);
    }

    #[inline(always)]
    fn raise<S: Simd>(&mut self, which: Max, terms: f64x8<S>) {
        let lanes = &mut self.maxima[which as usize];
        terms.max(*lanes).store_array(lanes);
    }

    /// Adds the figures that every rule reports, and returns whether the block was taken.
    ///
    /// CPUs differ in what `max` makes of a NaN, so none may reach it in a block that is taken.
    #[inline(always)]
    fn add_errors<S: Simd>(&mut self, simd: S, block: &Block, take: Take) -> bool {
        let zero = f64x8::splat(simd, 0.0);
        let mut squares = zero;
        let mut fourth_powers = zero;
        let mut squared_sizes = zero;
        let mut relatives = zero;
        let mut most_error = zero;
        let mut most_relative = zero;
        let mut most_used = zero;
        let mut most_size = zero;
        let mut sound = zero.simd_eq(zero);
        for row in 0..BLOCK / LANES {
            let expected = load(simd, &block.expected, row);
            let tolerance = load(simd, &block.tolerance, row);
            let error = (load(simd, &block.got, row) - expected).abs();
            let size = expected.abs();
            let square = error * error;
            let relative = size.simd_gt(zero).select(error / size, zero);
            sound = sound & error.simd_le(tolerance) & tolerance.simd_le(f64::MAX);
            squares += square;
            fourth_powers += square * square;
            squared_sizes += size * size;
            relatives += relative;
            most_error = most_error.max(error);
            most_relative = most_relative.max(relative);
            most_used = most_used.max(error.simd_gt(zero).select(error / tolerance, zero));
            most_size = most_size.max(size);
        }
        if take == Take::IfSound && !sound.all_true() {
            return false;
        }
        self.add_to(Sum::SquaredError, squares);
        self.add_to(Sum::FourthPowerError, fourth_powers);
        self.add_to(Sum::SquaredExpected, squared_sizes);
        self.add_to(Sum::Relative, relatives);
        self.raise(Max::Absolute, most_error);
        self.raise(Max::Relative, most_relative);
        self.raise(Max::Used, most_used);
        self.raise(Max::Expected, most_size);
        true
    }

    /// Finds the element that is largest beside its tolerance. Few rows need a division for it.
    #[inline(always)]
    fn add_sharpness<S: Simd>(&mut self, simd: S, block: &Block) {
        let mut most = f64x8::load_array(simd, self.maxima[Max::Sharpness as usize]);
        for row in 0..BLOCK / LANES {
            let size = load(simd, &block.expected, row).abs();
            let tolerance = load(simd, &block.tolerance, row);
            let is_sharper = size.simd_gt(most * tolerance);
            if is_sharper.any_true() {
                most = is_sharper.select(size / tolerance, most);
            }
        }
        self.raise(Max::Sharpness, most);
    }

    /// Adds the figures of the whole-tensor tests.
    ///
    /// An element leans by as much as it lies outside the results that a typical error, followed by
    /// a correct rounding, can give. So rounding alone never leans, whatever the data.
    #[inline(always)]
    fn add_whole<S: Simd>(&mut self, simd: S, block: &Block, terms: &Allowance) {
        let zero = f64x8::splat(simd, 0.0);
        let one = f64x8::splat(simd, 1.0);
        let mut counted = zero;
        let mut squares = zero;
        let mut lean = zero;
        let mut squared_sizes = zero;
        let mut sizes = zero;
        let mut leeway = zero;
        let mut spike = zero;
        for row in 0..BLOCK / LANES {
            let got = load(simd, &block.got, row);
            let expected = load(simd, &block.expected, row);
            let model = load(simd, &block.model, row);
            let size = expected.abs();

            let systematic = model * terms.systematic + terms.underflow;
            let low = terms.round(expected - systematic);
            let high = terms.round(expected + systematic);
            let typical = size * terms.rounding + model * terms.typical + terms.underflow;
            let allowance = typical.max((expected - low).max(high - expected));

            let counts = size.max(model).simd_gt(zero) & allowance.simd_gt(1e-300);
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
        }
        self.add_to(Sum::Counted, counted);
        self.add_to(Sum::Squares, squares);
        self.add_to(Sum::Lean, lean);
        self.add_to(Sum::Sizes, sizes);
        self.add_to(Sum::Systematic, leeway);
        self.add_to(Sum::HalfSquares, squared_sizes * 0.25);
        self.raise(Max::Spike, spike);
    }
}

/// One row of a run that is laid out in rows of `LANES`.
#[inline(always)]
fn load<S: Simd>(simd: S, run: &Run, row: usize) -> f64x8<S> {
    let (rows, _) = run.as_chunks::<LANES>();
    f64x8::load_array_ref(simd, &rows[row])
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::ops::bound::BoundParams;
    use crate::ops::bound::precision::{Bound, Precision};
    use crate::tensor::DType;
    use crate::tensor::generate::Stream;

    fn allowance(dtype: DType) -> Allowance {
        let bound = Bound {
            traits: BoundParams {
                rounds: true,
                ..BoundParams::default()
            },
            ..Bound::default()
        };
        let formula = Formula::new(bound, dtype, Precision::default());
        Allowance::new(&formula, dtype.float().unwrap())
    }

    /// Errors of up to a rounding on values of many sizes, with some zeros.
    fn block(dtype: DType) -> Block {
        let noise = |i| Stream::new(0, "y").signed(i);
        let expected: Run =
            std::array::from_fn(|i| (i % 7) as f64 * noise(i) * (9.0 * noise(i + 1)).exp());
        let model = expected.map(|y| dtype.unit() * y.abs());
        let tolerance = model.map(|model| 3.0 * model + 1e-7);
        Block {
            got: expected.map(|y| dtype.round(y)),
            expected,
            tolerance,
            model,
            start: 0,
        }
    }

    /// The tally of one block, if it is sound.
    fn tally(level: Level, block: &Block, dtype: DType) -> Option<Tally> {
        let mut tally = Tally::new();
        let taken = tally.add(level, block, Some(&allowance(dtype)), Take::IfSound);
        taken.then_some(tally)
    }

    #[test]
    fn every_instruction_set_gives_the_same_bits() {
        let mut levels = vec![Level::new()];
        #[cfg(target_arch = "x86_64")]
        levels.extend(Level::new().as_avx2().map(Level::Avx2));
        for dtype in [DType::F64, DType::F32, DType::F16, DType::BF16] {
            let block = block(dtype);
            let plain = tally(Level::baseline(), &block, dtype).unwrap();
            let lean = plain.sums()[Sum::Lean as usize];
            assert_eq!(lean, 0.0, "rounding leans in {dtype}");
            for &level in &levels {
                let vectorised = tally(level, &block, dtype);
                assert_eq!(vectorised.as_ref(), Some(&plain), "{level:?}");
            }
        }
    }

    #[test]
    fn one_unsound_element_anywhere_keeps_a_block_out() {
        for i in 0..BLOCK {
            for (error, tolerance) in [
                (1e4, 1.0),
                (f64::NAN, 1.0),
                (0.0, f64::INFINITY),
                (0.0, f64::NAN),
            ] {
                let mut block = block(DType::F32);
                block.got[i] += error;
                block.tolerance[i] = tolerance;
                let taken = tally(Level::new(), &block, DType::F32);
                assert_eq!(taken, None, "{i} {error} {tolerance}");
            }
        }
    }

    #[test]
    fn a_saturated_element_does_not_hide_the_lean_of_the_rest() {
        let mut block = block(DType::F16);
        block.got = block.expected.map(|y| y * (1.0 - 2.9 * DType::F16.unit()));
        block.got[0] = 65504.0;
        block.expected[0] = 65560.0;
        block.tolerance[0] = 64.0;
        let sums = tally(Level::new(), &block, DType::F16).unwrap().sums();
        assert!(sums[Sum::Lean as usize] < -0.3 * sums[Sum::Counted as usize]);
    }
}
