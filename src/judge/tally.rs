//! The sums and maxima of a scan, in one pass of vector instructions.
//!
//! Every CPU works on the same eight lanes, with only basic IEEE operations, so the figures are the
//! same to the bit on all of them, and for any number of threads.

use fearless_simd::prelude::*;
use fearless_simd::{Level, dispatch, f64x8};

use super::block::{BLOCK, Block, Run};
use super::scan::{MAXIMA, Max, SUMS, Sum};
use crate::ops::bound::precision::Formula;
use crate::tensor::dtype::{FloatFormat, pow2};

const LANES: usize = 8;
/// The root mean square of one rounding is below this share of the `rounding` term.
const TYPICAL_ROUNDING: f64 = 0.4;

/// `b` if it is larger, so that a NaN from 0 / 0 is passed over.
#[inline(always)]
pub fn larger(a: f64, b: f64) -> f64 {
    if b > a { b } else { a }
}

/// What the whole-tensor tests need of a formula and a dtype.
#[derive(Clone, Copy)]
pub struct Allowance {
    rounding: f64,
    typical: f64,
    systematic: f64,
    underflow: f64,
    min_normal: f64,
    /// Times a power of two, a number whose last place is the dtype's spacing there.
    shift: f64,
}

impl Allowance {
    pub fn new(formula: &Formula, format: FloatFormat) -> Self {
        Self {
            rounding: TYPICAL_ROUNDING * formula.rounding,
            typical: formula.typical,
            systematic: formula.systematic,
            underflow: formula.underflow,
            min_normal: format.min_normal,
            shift: if format.unit < pow2(-52) {
                0.0
            } else {
                3.0 * format.unit * pow2(52)
            },
        }
    }

    /// To the dtype's digits, but with no largest value.
    #[inline(always)]
    fn round<S: Simd>(&self, x: f64x8<S>) -> f64x8<S> {
        let binade = f64x8::from_bits(x.to_bits() & f64::INFINITY.to_bits());
        let shift = binade.max(self.min_normal).min(pow2(200)) * self.shift;
        (x + shift) - shift
    }
}

#[derive(Clone, PartialEq, Debug)]
#[repr(C, align(64))]
pub struct Tally {
    sums: [[f64; LANES]; SUMS],
    maxima: [[f64; LANES]; MAXIMA],
}

/// Whether a block may count.
#[derive(Clone, Copy, PartialEq)]
pub enum Take {
    /// Only if every element is within a finite tolerance.
    IfSound,
    /// The caller has cleared all that is not finite.
    Always,
}

impl Tally {
    pub fn new() -> Self {
        Self {
            sums: [[0.0; LANES]; SUMS],
            maxima: [[0.0; LANES]; MAXIMA],
        }
    }

    pub fn totals(&self) -> ([f64; SUMS], [f64; MAXIMA]) {
        let largest = |lanes: [f64; LANES]| lanes.into_iter().fold(0.0, f64::max);
        (
            self.sums.map(|lanes| lanes.iter().sum()),
            self.maxima.map(largest),
        )
    }

    /// Returns whether the block was taken.
    pub fn add(
        &mut self,
        level: Level,
        block: &Block,
        whole: Option<&Allowance>,
        take: Take,
    ) -> bool {
        dispatch!(level, simd => {
            let taken = self.elements(simd, block, take);
            if taken {
                self.catches(simd, block);
                if let Some(allowance) = whole {
                    self.whole(simd, block, allowance);
                }
            }
            taken
        })
    }

    #[inline(always)]
    fn sum<S: Simd>(&mut self, which: Sum, terms: f64x8<S>) {
        let lanes = &mut self.sums[which as usize];
        (terms + f64x8::load_array(terms.simd, *lanes)).store_array(lanes);
    }

    #[inline(always)]
    fn max<S: Simd>(&mut self, which: Max, terms: f64x8<S>) {
        let lanes = &mut self.maxima[which as usize];
        terms.max(*lanes).store_array(lanes);
    }

    /// No NaN reaches a `max` in a block that is taken: CPUs differ in what that gives.
    #[inline(always)]
    fn elements<S: Simd>(&mut self, simd: S, block: &Block, take: Take) -> bool {
        let zero = f64x8::splat(simd, 0.0);
        let [mut squares, mut fourths, mut scale, mut relatives] = [zero; 4];
        let [
            mut most_error,
            mut most_relative,
            mut most_used,
            mut most_size,
        ] = [zero; 4];
        let mut sound = zero.simd_eq(zero);
        for row in 0..BLOCK / LANES {
            let (expected, tolerance) = (
                at(simd, &block.expected, row),
                at(simd, &block.tolerance, row),
            );
            let (error, size) = ((at(simd, &block.got, row) - expected).abs(), expected.abs());
            let (square, relative) = (error * error, size.simd_gt(zero).select(error / size, zero));
            sound = sound & error.simd_le(tolerance) & tolerance.simd_le(f64::MAX);
            squares += square;
            fourths += square * square;
            scale += size * size;
            relatives += relative;
            most_error = most_error.max(error);
            most_relative = most_relative.max(relative);
            most_used = most_used.max(error.simd_gt(zero).select(error / tolerance, zero));
            most_size = most_size.max(size);
        }
        if take == Take::IfSound && !sound.all_true() {
            return false;
        }
        self.sum(Sum::SquaredError, squares);
        self.sum(Sum::Fourth, fourths);
        self.sum(Sum::SquaredExpected, scale);
        self.sum(Sum::Relative, relatives);
        self.max(Max::Absolute, most_error);
        self.max(Max::Relative, most_relative);
        self.max(Max::Used, most_used);
        self.max(Max::Expected, most_size);
        true
    }

    #[inline(always)]
    fn catches<S: Simd>(&mut self, simd: S, block: &Block) {
        let (zero, one) = (f64x8::splat(simd, 0.0), f64x8::splat(simd, 1.0));
        // One element at which a half would fail settles both questions.
        if zero.simd_lt(self.sums[Sum::CatchHalf as usize]).any_true() {
            return;
        }
        for row in 0..BLOCK / LANES {
            let (size, tolerance) = (
                at(simd, &block.expected, row).abs(),
                at(simd, &block.tolerance, row),
            );
            self.sum(Sum::CatchZeros, size.simd_gt(tolerance).select(one, zero));
            self.sum(
                Sum::CatchHalf,
                (size * 0.5).simd_gt(tolerance).select(one, zero),
            );
        }
    }

    /// An element leans by as much as it lies outside the results that a typical error, followed by
    /// a correct rounding, can give. So rounding alone never leans, whatever the data.
    #[inline(always)]
    fn whole<S: Simd>(&mut self, simd: S, block: &Block, own: &Allowance) {
        let (zero, one) = (f64x8::splat(simd, 0.0), f64x8::splat(simd, 1.0));
        let [mut counted, mut squares, mut lean, mut sizes, mut spike] = [zero; 5];
        for row in 0..BLOCK / LANES {
            let (got, expected) = (at(simd, &block.got, row), at(simd, &block.expected, row));
            let (model, size) = (at(simd, &block.model, row), expected.abs());
            let systematic = model * own.systematic + own.underflow;
            let (low, high) = (
                own.round(expected - systematic),
                own.round(expected + systematic),
            );
            let typical = size * own.rounding + model * own.typical + own.underflow;
            let allowance = typical.max((expected - low).max(high - expected));
            let counts = size.max(model).simd_gt(zero) & allowance.simd_gt(1e-300);
            let weight = counts.select(one / allowance, zero);
            let (share, whole) = ((got - expected).abs() * weight, size * weight);
            let outside = (got - got.max(low).min(high)) * weight;
            counted += counts.select(one, zero);
            squares += share * share;
            lean += expected.simd_lt(zero).select(-outside, outside);
            sizes += whole * whole;
            spike = spike.max(share);
        }
        self.sum(Sum::Counted, counted);
        self.sum(Sum::Squares, squares);
        self.sum(Sum::Lean, lean);
        self.sum(Sum::HalfSquares, sizes * 0.25);
        self.max(Max::Spike, spike);
    }
}

#[inline(always)]
fn at<S: Simd>(simd: S, run: &Run, row: usize) -> f64x8<S> {
    f64x8::load_array_ref(simd, &run.as_chunks::<LANES>().0[row])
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
        Allowance::new(
            &Formula::new(bound, dtype, Precision::default()),
            dtype.float().unwrap(),
        )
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

    fn tally(level: Level, block: &Block, dtype: DType) -> Option<Tally> {
        let mut tally = Tally::new();
        tally
            .add(level, block, Some(&allowance(dtype)), Take::IfSound)
            .then_some(tally)
    }

    #[test]
    fn every_instruction_set_gives_the_same_bits() {
        let mut levels = vec![Level::new()];
        #[cfg(target_arch = "x86_64")]
        levels.extend(Level::new().as_avx2().map(Level::Avx2));
        for dtype in [DType::F64, DType::F32, DType::F16, DType::BF16] {
            let block = block(dtype);
            let plain = tally(Level::baseline(), &block, dtype).unwrap();
            assert_eq!(
                plain.totals().0[Sum::Lean as usize],
                0.0,
                "rounding leans in {dtype}"
            );
            for &level in &levels {
                assert_eq!(
                    tally(level, &block, dtype).as_ref(),
                    Some(&plain),
                    "{level:?}"
                );
            }
        }
    }

    #[test]
    fn one_unsound_element_anywhere_keeps_a_block_out() {
        for i in 0..BLOCK {
            for (error, room) in [
                (1e4, 1.0),
                (f64::NAN, 1.0),
                (0.0, f64::INFINITY),
                (0.0, f64::NAN),
            ] {
                let mut block = block(DType::F32);
                (block.got[i], block.tolerance[i]) = (block.got[i] + error, room);
                assert_eq!(
                    tally(Level::new(), &block, DType::F32),
                    None,
                    "{i} {error} {room}"
                );
            }
        }
    }

    #[test]
    fn a_saturated_element_does_not_hide_the_lean_of_the_rest() {
        let mut block = block(DType::F16);
        block.got = block.expected.map(|y| y * (1.0 - 2.9 * DType::F16.unit()));
        (block.got[0], block.expected[0], block.tolerance[0]) = (65504.0, 65560.0, 64.0);
        let (sums, _) = tally(Level::new(), &block, DType::F16).unwrap().totals();
        assert!(sums[Sum::Lean as usize] < -0.3 * sums[Sum::Counted as usize]);
    }
}
