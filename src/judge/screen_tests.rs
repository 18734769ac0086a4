//! Holds the screen against the tally in float64, which it stands in for.

use fearless_simd::Level;

use super::Expected;
use super::block::{BLOCK, visit_blocks};
use super::scan::{Gauge, Sum};
use super::screen::Screen;
use super::tally::{Allowance, Take, Tally};
use crate::case::Rule;
use crate::ops::bound::BoundParams;
use crate::ops::bound::plane::{Encoder, Plane};
use crate::ops::bound::precision::{Bound, Precision};
use crate::tensor::generate::Stream;
use crate::tensor::{DType, Tensor, TensorName};

const LEN: usize = 32 * BLOCK;
const DTYPES: [DType; 3] = [DType::F32, DType::F16, DType::BF16];

struct Sample {
    dtype: DType,
    truth: Vec<f64>,
    got: Vec<f64>,
    /// The working error of each element, as a multiple of its size.
    work: f64,
}

fn noise(index: usize) -> f64 {
    Stream::new(0, "y").signed(index)
}

impl Sample {
    /// Values of many sizes around `scale`, with some zeros, that are off by up to a rounding.
    fn new(dtype: DType, scale: f64) -> Self {
        let value = |i: usize| scale * (i % 7) as f64 * noise(i) * (3.0 * noise(i + 1)).exp();
        let truth: Vec<_> = (0..LEN).map(|i| DType::F32.round(value(i))).collect();
        let off = |(i, y): (usize, &f64)| y * (1.0 + 0.9 * dtype.unit() * noise(i + 2));
        Self {
            dtype,
            got: truth.iter().enumerate().map(off).collect(),
            truth,
            work: 2.0,
        }
    }

    /// The tallies of the screen and of float64. Each is `None` if it left out a block.
    fn tallies(&self, level: Level) -> (Option<Tally>, Option<Tally>) {
        let errors: Vec<_> = self.truth.iter().map(|y| self.work * y.abs()).collect();
        let mut encoder = Encoder::new(LEN);
        encoder.push(&errors, &self.truth);
        let plane = encoder.finish();
        let truth = Tensor::from_values(&[LEN], self.truth.clone()).cast(DType::F32);
        let got = Tensor::from_values(&[LEN], self.got.clone()).cast(self.dtype);
        let expected = Expected {
            name: &TensorName::output("output"),
            dtype: self.dtype,
            values: truth.view(),
            bound: Bound {
                traits: BoundParams {
                    rounds: self.work > 0.0,
                    ..BoundParams::default()
                },
                work: plane.as_ref().and_then(|it| Plane::new(it.bytes(), LEN)),
                ..Bound::default()
            },
            peer: None,
        };
        let gauge = Gauge::new(Rule::Auto(Precision::default()), &expected);
        let Gauge::Auto(formula) = gauge else {
            unreachable!()
        };

        let mut screen = Screen::new(got.view(), &expected, gauge).unwrap();
        let mut screened = Tally::new();
        let mut starts = (0..LEN).step_by(BLOCK);
        let is_clear = starts.all(|start| screen.take(level, start, &mut screened));

        let whole = Allowance::new(&formula, self.dtype.float().unwrap());
        let whole = (!formula.is_exact()).then_some(&whole);
        let mut wide = Tally::new();
        let mut is_sound = true;
        visit_blocks(got.view(), &expected, gauge, |block, _| {
            is_sound &= wide.add(level, block, whole, Take::IfSound);
        });
        (is_clear.then_some(screened), is_sound.then_some(wide))
    }

    fn is_screened(&self) -> bool {
        self.tallies(Level::new()).0.is_some()
    }

    fn assert_agreement(&self) {
        let (screened, wide) = self.tallies(Level::new());
        let screened = screened.unwrap();
        let wide = wide.unwrap();
        let figures = |tally: &Tally| [&tally.sums()[..], &tally.maxima()[..]].concat();
        for (index, (a, b)) in figures(&screened).iter().zip(figures(&wide)).enumerate() {
            // About one element in 4,000 lies so near a tie that float32 rounds it the other way, and
            // moves the lean by up to 2. The test of the lean leaves 4 √n to chance.
            let leeway = if index == Sum::Lean as usize {
                0.1 * (LEN as f64).sqrt()
            } else {
                2e-4 * b
            };
            let agrees = *a == b || (a - b).abs() <= leeway;
            assert!(agrees, "{}: figure {index} is {a}, not {b}", self.dtype);
        }
    }
}

#[test]
fn its_figures_are_those_of_float64() {
    for dtype in DTYPES {
        Sample::new(dtype, 1.0).assert_agreement();
        Sample::new(dtype, 1e-5).assert_agreement();
    }
    Sample::new(DType::F32, 1e-11).assert_agreement();
    Sample::new(DType::BF16, 1e25).assert_agreement();
}

#[test]
fn a_tie_may_round_either_way_as_in_float64() {
    for dtype in [DType::F16, DType::BF16] {
        let mut sample = Sample::new(dtype, 1.0);
        let tie = |i: usize| 1.0 + dtype.unit() * (2 * (i % 100) + 1) as f64;
        sample.truth = (0..LEN).map(tie).collect();
        sample.got = sample.truth.iter().map(|y| y + dtype.unit()).collect();
        sample.work = 0.5;
        sample.assert_agreement();
    }
}

#[test]
fn a_copied_tensor_is_taken_only_if_it_is_equal() {
    for dtype in DTYPES {
        let mut sample = Sample::new(dtype, 1.0);
        sample.truth = sample.truth.iter().map(|&y| dtype.round(y)).collect();
        sample.got = sample.truth.clone();
        sample.work = 0.0;
        sample.assert_agreement();
        sample.got[7] = dtype.float().unwrap().spacing(0.0);
        assert!(!sample.is_screened(), "{dtype}");
    }
}

#[test]
fn it_takes_nothing_that_float64_would_not() {
    for dtype in DTYPES {
        let least = dtype.float().unwrap().spacing(0.0);
        for scale in [1.0, 1e-20, 1e-36] {
            for index in 0..16 {
                let truth = Sample::new(dtype, scale).truth[index];
                let near = (1..12).map(|steps| truth * (1.0 + f64::from(steps) * dtype.unit()));
                for got in near.chain([truth + 9.0 * least, truth + 1e-34, 1e4]) {
                    let mut sample = Sample::new(dtype, scale);
                    sample.got[index] = got;
                    let (screened, wide) = sample.tallies(Level::new());
                    assert!(screened.is_none() || wide.is_some(), "{dtype}: {got}");
                }
            }
        }
    }
}

#[test]
fn what_is_not_finite_is_left_to_float64() {
    for dtype in DTYPES {
        for special in [f64::NAN, f64::INFINITY, f64::NEG_INFINITY] {
            for (index, work) in [(0, 2.0), (BLOCK - 1, 2.0), (100, 0.0), (BLOCK - 1, 0.0)] {
                let mut sample = Sample::new(dtype, work);
                sample.work = work;
                assert!(sample.is_screened());
                sample.got[index] = special;
                assert!(!sample.is_screened(), "{dtype}: {special} in the result");
                sample.truth[index] = special;
                assert!(!sample.is_screened(), "{dtype}: {special} on both sides");
            }
        }
        let mut unbounded = Sample::new(dtype, 1.0);
        unbounded.work = 1e300;
        assert!(!unbounded.is_screened());
    }
}

#[test]
fn every_instruction_set_gives_the_same_bits() {
    let mut levels = vec![Level::new()];
    #[cfg(target_arch = "x86_64")]
    levels.extend(Level::new().as_avx2().map(Level::Avx2));
    for dtype in DTYPES {
        let sample = Sample::new(dtype, 1.0);
        let plain = sample.tallies(Level::baseline()).0.unwrap();
        for &level in &levels {
            assert_eq!(sample.tallies(level).0.as_ref(), Some(&plain), "{level:?}");
        }
    }
}
