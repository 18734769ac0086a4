//! The counter-based generator behind every random input.
//!
//! Generated inputs are never stored, so these bits are a promise: an element depends only on the
//! seed, the input's name and its index. Only integer and basic IEEE operations appear here,
//! because a maths library differs between machines.

use half::f16;
use half::slice::HalfFloatSliceExt;
use multiversion::multiversion;

use super::dtype::{DType, pow2};

/// Elements made at a time. Even, as one random word makes two of them.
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
        Self(
            name.bytes()
                .fold(Self(seed).word(0), |key, byte| Self(key).word(byte.into())),
        )
    }

    #[inline(always)]
    pub fn word(self, counter: u64) -> u64 {
        mix(self
            .0
            .wrapping_add(counter.wrapping_add(1).wrapping_mul(0x9e37_79b9_7f4a_7c15)))
    }

    /// Uniform in [0, 1).
    #[inline(always)]
    pub fn fraction(self, index: usize) -> f64 {
        (self.word(index as u64) >> 11) as f64 * pow2(-53)
    }

    /// Uniform in [-1, 1).
    pub fn signed(self, index: usize) -> f64 {
        2.0 * self.fraction(index) - 1.0
    }
}

/// The least and greatest value of a floating `dtype` in [lo, hi), if there is any.
pub fn representable(dtype: DType, lo: f64, hi: f64) -> Option<(f64, f64)> {
    let format = dtype.float()?;
    let below = |x: f64| x - format.spacing(x.next_down());
    let (first, last) = (
        format.round(lo).max(-format.max),
        format.round(hi).min(format.max),
    );
    let first = if first < lo { -below(-first) } else { first };
    let last = if last >= hi { below(last) } else { last };
    (first <= last).then_some((first, last))
}

/// Calls `make(first, block)` on blocks that start at even indices, and hands `keep` the parts
/// that were asked for, with their bytes.
fn in_blocks<T: Copy + Default>(
    size: usize,
    start: usize,
    out: &mut [u8],
    make: impl Fn(usize, &mut [T]),
    keep: impl Fn(&[T], &mut [u8]),
) {
    let mut block = [T::default(); BLOCK + 2];
    let skip = start % 2;
    for (i, bytes) in out.chunks_mut(BLOCK * size).enumerate() {
        let count = bytes.len() / size;
        make(
            start - skip + i * BLOCK,
            &mut block[..(skip + count).next_multiple_of(2)],
        );
        keep(&block[skip..skip + count], bytes);
    }
}

/// Elements from `start` on, uniform in [lo, hi), which must hold a value of `dtype`.
pub fn uniform(stream: Stream, dtype: DType, (lo, hi): (f64, f64), start: usize, out: &mut [u8]) {
    let Some((least, greatest)) = representable(dtype, lo, hi) else {
        return integers(
            stream,
            dtype,
            (lo.ceil() as i128, hi.ceil() as i128),
            start,
            out,
        );
    };
    let (base, width) = (lo as f32, (hi - lo) as f32);
    if matches!(dtype, DType::F32 | DType::F16 | DType::BF16) && width.is_normal() {
        let range = [base, width, least as f32, greatest as f32];
        let make = |first, block: &mut [f32]| uniform_singles(stream, range, first, block);
        in_blocks(dtype.size(), start, out, make, |block, bytes| {
            narrow(dtype, block, bytes)
        });
    } else {
        let make = |first: usize, block: &mut [f64]| {
            for (i, value) in block.iter_mut().enumerate() {
                let t = stream.fraction(first + i);
                *value = (lo * (1.0 - t) + hi * t).clamp(least, greatest);
            }
        };
        in_blocks(dtype.size(), start, out, make, |block, bytes| {
            dtype.encode(block, bytes)
        });
    }
}

fn integers(stream: Stream, dtype: DType, (lo, hi): (i128, i128), start: usize, out: &mut [u8]) {
    for (i, bytes) in out.chunks_exact_mut(dtype.size()).enumerate() {
        let step = (u128::from(stream.word((start + i) as u64)) * (hi - lo) as u128) >> 64;
        bytes.copy_from_slice(&(lo + step as i128).to_le_bytes()[..dtype.size()]);
    }
}

#[multiversion(targets("x86_64+avx512f+avx512dq+avx512bw+avx512vl", "x86_64+avx2"))]
fn uniform_singles(stream: Stream, range: [f32; 4], first: usize, out: &mut [f32]) {
    let [base, width, least, greatest] = range;
    let mut words = [0_u64; BLOCK / 2 + 1];
    for (i, word) in words[..out.len() / 2].iter_mut().enumerate() {
        *word = stream.word((first / 2 + i) as u64);
    }
    for (value, &bits) in out.iter_mut().zip(bytemuck::cast_slice::<u64, u32>(&words)) {
        let x = base + (bits >> 8) as i32 as f32 * pow2(-24) as f32 * width;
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
                *raw = (((bits + 0x7fff + (bits >> 16 & 1)) >> 16) as u16).to_le_bytes();
            }
        }
        _ => bytes.copy_from_slice(bytemuck::cast_slice(values)),
    }
}

/// Elements from `start` on, normally distributed and kept within the finite range of `dtype`.
pub fn normal(stream: Stream, dtype: DType, (mean, std): (f64, f64), start: usize, out: &mut [u8]) {
    let max = dtype.float().map_or(f64::MAX, |format| format.max);
    let make = |first, block: &mut [f64]| normal_doubles(stream, [mean, std, max], first, block);
    if matches!(dtype, DType::F16 | DType::BF16) {
        let keep = |block: &[f64], bytes: &mut [u8]| {
            let singles = &mut [0.0; BLOCK][..block.len()];
            singles
                .iter_mut()
                .zip(block)
                .for_each(|(single, &x)| *single = x as f32);
            narrow(dtype, singles, bytes);
        };
        in_blocks(dtype.size(), start, out, make, keep);
    } else {
        in_blocks(dtype.size(), start, out, make, |block, bytes| {
            dtype.encode(block, bytes)
        });
    }
}

/// Box and Muller's transform: one word gives a radius and an angle, and so two values.
#[multiversion(targets("x86_64+avx512f+avx512dq+avx512bw+avx512vl", "x86_64+avx2"))]
fn normal_doubles(stream: Stream, [mean, std, max]: [f64; 3], first: usize, out: &mut [f64]) {
    for (i, pair) in out.as_chunks_mut::<2>().0.iter_mut().enumerate() {
        let word = stream.word((first / 2 + i) as u64);
        // 33 bits for the radius, 30 for an angle within a half turn, and one for the half.
        let fraction = |bits: u64| f64::from_bits(1023 << 52 | bits) - 1.0;
        let radius = (-2.0 * ln(fraction(word >> 31 << 19 | 1 << 18))).sqrt();
        let radius = f64::from_bits(radius.to_bits() | word << 63) * std;
        let half =
            (fraction((word & 0x7fff_fffe) << 21 | 1 << 21) - 0.5) * std::f64::consts::FRAC_PI_2;
        let (sin, cos) = sin_cos(half);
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
