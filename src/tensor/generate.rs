//! The counter-based generator behind every random input.
//!
//! Generated inputs are never stored, so these bits are a promise: an element depends only on the
//! seed, the input's name and its index. Only integer and basic IEEE operations appear here,
//! because a maths library differs between machines.

use std::ops::Range;

use half::f16;
use half::slice::HalfFloatSliceExt;
use multiversion::multiversion;

use super::dtype::{DType, pow2};

/// The number of elements that are made at a time. It is even, as one random word makes two.
const BLOCK: usize = 1024;

/// One input's endless sequence of random words: SplitMix64, entered at a hashed position.
#[derive(Debug, Clone, Copy, PartialEq)]
pub struct Stream(u64);

#[inline(always)]
fn mix(mut z: u64) -> u64 {
    z = (z ^ (z >> 30)).wrapping_mul(0xbf58_476d_1ce4_e5b9);
    z = (z ^ (z >> 27)).wrapping_mul(0x94d0_49bb_1331_11eb);
    z ^ (z >> 31)
}

impl Stream {
    pub fn new(seed: u64, name: &str) -> Self {
        let mut key = Self(seed).word(0);
        for byte in name.bytes() {
            key = Self(key).word(byte.into());
        }
        Self(key)
    }

    #[inline(always)]
    pub fn word(self, counter: u64) -> u64 {
        let step = counter.wrapping_add(1).wrapping_mul(0x9e37_79b9_7f4a_7c15);
        mix(self.0.wrapping_add(step))
    }

    /// A number that is uniform in [0, 1).
    #[inline(always)]
    pub fn fraction(self, index: usize) -> f64 {
        (self.word(index as u64) >> 11) as f64 * pow2(-53)
    }

    /// A number that is uniform in [-1, 1).
    pub fn signed(self, index: usize) -> f64 {
        2.0 * self.fraction(index) - 1.0
    }
}

/// The least and greatest value of a floating `dtype` in [lo, hi), if there is any.
pub fn representable(dtype: DType, lo: f64, hi: f64) -> Option<(f64, f64)> {
    let format = dtype.float()?;
    let below = |x: f64| x - format.spacing(x.next_down());
    let first = format.round(lo).max(-format.max);
    let last = format.round(hi).min(format.max);
    let first = if first < lo { -below(-first) } else { first };
    let last = if last >= hi { below(last) } else { last };
    (first <= last).then_some((first, last))
}

/// Fills `out` with the elements from index `start` on, a block at a time.
///
/// Values come in pairs, so `make(first, block)` is always given an even index and an even length.
/// `store(values, bytes)` then writes the part of the block that was asked for.
fn in_blocks<T: Copy + Default>(
    dtype: DType,
    start: usize,
    out: &mut [u8],
    make: impl Fn(usize, &mut [T]),
    store: impl Fn(&[T], &mut [u8]),
) {
    let size = dtype.size();
    let mut block = [T::default(); BLOCK + 2];
    let skip = start % 2;
    for (i, bytes) in out.chunks_mut(BLOCK * size).enumerate() {
        let count = bytes.len() / size;
        let first = start - skip + i * BLOCK;
        let length = (skip + count).next_multiple_of(2);
        make(first, &mut block[..length]);
        store(&block[skip..skip + count], bytes);
    }
}

/// Writes the elements from `start` on, uniform in `range`, which must hold a value of `dtype`.
pub fn uniform(stream: Stream, dtype: DType, range: Range<f64>, start: usize, out: &mut [u8]) {
    let Range { start: lo, end: hi } = range;
    let Some((least, greatest)) = representable(dtype, lo, hi) else {
        let whole_numbers = lo.ceil() as i128..hi.ceil() as i128;
        return uniform_integers(stream, dtype, whole_numbers, start, out);
    };
    let singles = SingleRange {
        base: lo as f32,
        width: (hi - lo) as f32,
        least: least as f32,
        greatest: greatest as f32,
    };
    if matches!(dtype, DType::F32 | DType::F16 | DType::BF16) && singles.width.is_normal() {
        let make = |first, block: &mut [f32]| uniform_singles(stream, singles, first, block);
        let store = |block: &[f32], bytes: &mut [u8]| narrow(dtype, block, bytes);
        in_blocks(dtype, start, out, make, store);
    } else {
        let make = |first: usize, block: &mut [f64]| {
            for (i, value) in block.iter_mut().enumerate() {
                let t = stream.fraction(first + i);
                *value = (lo * (1.0 - t) + hi * t).clamp(least, greatest);
            }
        };
        let store = |block: &[f64], bytes: &mut [u8]| dtype.encode(block, bytes);
        in_blocks(dtype, start, out, make, store);
    }
}

fn uniform_integers(
    stream: Stream,
    dtype: DType,
    range: Range<i128>,
    start: usize,
    out: &mut [u8],
) {
    let size = dtype.size();
    let width = (range.end - range.start) as u128;
    for (i, bytes) in out.chunks_exact_mut(size).enumerate() {
        let word = stream.word((start + i) as u64);
        let step = (u128::from(word) * width) >> 64;
        let value = range.start + step as i128;
        bytes.copy_from_slice(&value.to_le_bytes()[..size]);
    }
}

/// A uniform range, for the dtypes whose values are made in `f32`.
#[derive(Clone, Copy)]
struct SingleRange {
    base: f32,
    width: f32,
    /// The least and greatest value of the dtype within the range. Values are clamped to them, so
    /// that rounding cannot take one outside.
    least: f32,
    greatest: f32,
}

/// Each half of a word gives one value, from its upper 24 bits.
#[multiversion(targets("x86_64+avx512f+avx512dq+avx512bw+avx512vl", "x86_64+avx2"))]
fn uniform_singles(stream: Stream, range: SingleRange, first: usize, out: &mut [f32]) {
    let SingleRange {
        base,
        width,
        least,
        greatest,
    } = range;
    let mut words = [0_u64; BLOCK / 2 + 1];
    for (i, word) in words[..out.len() / 2].iter_mut().enumerate() {
        *word = stream.word((first / 2 + i) as u64);
    }
    for (value, &bits) in out.iter_mut().zip(bytemuck::cast_slice::<u64, u32>(&words)) {
        let fraction = (bits >> 8) as i32 as f32 * pow2(-24) as f32;
        let x = base + fraction * width;
        let x = if x < least { least } else { x };
        *value = if x > greatest { greatest } else { x };
    }
}

/// Rounds finite values to `dtype`, which is float32, float16 or bfloat16.
#[multiversion(targets("x86_64+avx512f+avx512dq+avx512bw+avx512vl", "x86_64+avx2"))]
fn narrow(dtype: DType, values: &[f32], bytes: &mut [u8]) {
    match dtype {
        DType::F16 => {
            let halves = &mut [f16::ZERO; BLOCK][..values.len()];
            halves.convert_from_f32_slice(values);
            bytes.copy_from_slice(bytemuck::cast_slice(halves));
        }
        DType::BF16 => {
            for (raw, value) in bytes.as_chunks_mut().0.iter_mut().zip(values) {
                let bits = value.to_bits();
                // The carry rounds to nearest, and the lowest bit that is kept breaks a tie.
                let rounded = bits + 0x7fff + (bits >> 16 & 1);
                *raw = ((rounded >> 16) as u16).to_le_bytes();
            }
        }
        _ => bytes.copy_from_slice(bytemuck::cast_slice(values)),
    }
}

/// A normal distribution.
#[derive(Clone, Copy)]
pub struct Normal {
    pub mean: f64,
    pub std: f64,
}

/// Writes the elements from `start` on, normally distributed within the finite range of `dtype`.
pub fn normal(stream: Stream, dtype: DType, normal: Normal, start: usize, out: &mut [u8]) {
    let max = dtype.float().map_or(f64::MAX, |format| format.max);
    let make = |first, block: &mut [f64]| normal_doubles(stream, normal, max, first, block);
    if matches!(dtype, DType::F16 | DType::BF16) {
        let store = |block: &[f64], bytes: &mut [u8]| {
            let singles = &mut [0.0; BLOCK][..block.len()];
            for (single, &x) in singles.iter_mut().zip(block) {
                *single = x as f32;
            }
            narrow(dtype, singles, bytes);
        };
        in_blocks(dtype, start, out, make, store);
    } else {
        let store = |block: &[f64], bytes: &mut [u8]| dtype.encode(block, bytes);
        in_blocks(dtype, start, out, make, store);
    }
}

/// Box and Muller's transform: one word gives a radius and an angle, and so two values.
#[multiversion(targets("x86_64+avx512f+avx512dq+avx512bw+avx512vl", "x86_64+avx2"))]
fn normal_doubles(stream: Stream, normal: Normal, max: f64, first: usize, out: &mut [f64]) {
    let Normal { mean, std } = normal;
    for (i, pair) in out.as_chunks_mut::<2>().0.iter_mut().enumerate() {
        let word = stream.word((first / 2 + i) as u64);
        // 33 bits for the radius, 30 for an angle within a half turn, and one for the half.
        let fraction = |bits: u64| f64::from_bits(1023 << 52 | bits) - 1.0;
        let for_radius = fraction(word >> 31 << 19 | 1 << 18);
        let for_angle = fraction((word & 0x7fff_fffe) << 21 | 1 << 21);
        let radius = (-2.0 * ln(for_radius)).sqrt();
        let radius = f64::from_bits(radius.to_bits() | word << 63) * std;
        // The series converges faster for half the angle, which is doubled again below.
        let half_angle = (for_angle - 0.5) * std::f64::consts::FRAC_PI_2;
        let (sin, cos) = sin_cos(half_angle);
        let place = |unit: f64| {
            let x = mean + radius * unit;
            if x.abs() > max { max.copysign(x) } else { x }
        };
        *pair = [place(2.0 * sin * cos), place((cos - sin) * (cos + sin))];
    }
}

/// The logarithm of a positive normal number, to about nine digits, by the series of atanh.
#[inline(always)]
fn ln(x: f64) -> f64 {
    let biased = (x * std::f64::consts::SQRT_2).to_bits() >> 52;
    let mantissa = x * f64::from_bits((2046 - biased) << 52);
    let exponent = f64::from_bits(1075 << 52 | biased) - (pow2(52) + 1023.0);
    let z = (mantissa - 1.0) / (mantissa + 1.0);
    let w = z * z;
    let series = 2.0 + w * (2.0 / 3.0 + w * (2.0 / 5.0 + w * (2.0 / 7.0 + w * (2.0 / 9.0))));
    exponent * std::f64::consts::LN_2 + z * series
}

/// Taylor's series, to about seven digits within an eighth of a turn of zero.
#[inline(always)]
fn sin_cos(x: f64) -> (f64, f64) {
    let w = x * x;
    let sin =
        1.0 + w * (-1.0 / 6.0 + w * (1.0 / 120.0 + w * (-1.0 / 5040.0 + w * (1.0 / 362880.0))));
    let cos = 1.0 + w * (-0.5 + w * (1.0 / 24.0 + w * (-1.0 / 720.0 + w * (1.0 / 40320.0))));
    (x * sin, cos)
}
