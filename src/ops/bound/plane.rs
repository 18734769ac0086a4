//! The compact form in which a plane of errors is stored.
//!
//! Each block of elements has two 16-bit codes, a slope and an offset, such that every element's
//! error is at most `slope * |expected| + offset`. A code is the exponent and top five mantissa
//! bits of a float64, rounded up. Small tensors have blocks of one element, and so no slopes.
//! Where their offsets lie close together, each is stored as one byte: its distance from a base.

use std::ops::Range;

use rayon::prelude::*;

use super::fit::fit_all;
use crate::tensor::{DType, Tensor, View};

pub const BLOCK: usize = 16;
/// Blocks per unit of parallel work.
const RUN: usize = 1024;
/// A tensor of up to this many elements has blocks of one element.
const SMALL: usize = 4096;
/// The low bits of a float64 that a code drops.
const SHIFT: u32 = 47;

/// Elements per block, in a tensor of `len` elements.
pub fn block_size(len: usize) -> usize {
    if len <= SMALL { 1 } else { BLOCK }
}

#[inline(always)]
pub(super) fn encode(x: f64) -> u16 {
    ((x.min(f64::INFINITY).abs().to_bits() + ((1 << SHIFT) - 1)) >> SHIFT) as u16
}

#[inline(always)]
pub(super) fn decode(code: u16) -> f64 {
    f64::from_bits(u64::from(code) << SHIFT)
}

/// The bound `slope * |expected| + offset` on the errors of a block.
#[derive(Debug, Clone, Copy)]
pub struct Line {
    pub slope: f64,
    pub offset: f64,
}

impl Line {
    #[inline(always)]
    fn flat(offset: f64) -> Self {
        Self { slope: 0.0, offset }
    }

    #[inline(always)]
    fn of_pair([a, b, c, d]: [u8; 4]) -> Self {
        Self {
            slope: decode(u16::from_le_bytes([a, b])),
            offset: decode(u16::from_le_bytes([c, d])),
        }
    }

    #[inline(always)]
    fn add(&mut self, weight: f64, other: Self) {
        self.slope += weight * other.slope;
        self.offset += weight * other.offset;
    }

    #[inline(always)]
    pub(super) fn codes(self) -> [u16; 2] {
        [encode(self.slope), encode(self.offset)]
    }

    /// Writes the errors that this line gives for these expected values.
    #[inline(always)]
    fn write(self, expected: &[f64], errors: &mut [f64]) {
        for (error, &y) in errors.iter_mut().zip(expected) {
            *error = self.slope * size(y) + self.offset;
        }
    }
}

/// Encodes a plane that arrives in runs of any length.
#[derive(Debug)]
pub struct Encoder {
    block: usize,
    codes: Vec<[u16; 2]>,
    /// The errors and expected values of an unfinished block.
    pending_errors: Vec<f64>,
    pending_expected: Vec<f64>,
}

impl Encoder {
    pub fn new(len: usize) -> Self {
        Self {
            block: block_size(len),
            codes: Vec::new(),
            pending_errors: Vec::new(),
            pending_expected: Vec::new(),
        }
    }

    /// Takes the errors and the expected values of the next run of elements.
    pub fn push(&mut self, errors: &[f64], expected: &[f64]) {
        let whole = self.whole_blocks(errors.len());
        self.hold(&errors[..whole.start], &expected[..whole.start]);
        self.encode_blocks(&errors[whole.clone()], &expected[whole.clone()]);
        self.hold(&errors[whole.end..], &expected[whole.end..]);
    }

    /// Takes a run whose errors are all zero.
    pub fn skip(&mut self, expected: &[f64]) {
        let zeros = [0.0; BLOCK];
        let whole = self.whole_blocks(expected.len());
        self.hold(&zeros[..whole.start], &expected[..whole.start]);
        self.add_zero_codes(whole.len());
        self.hold(&zeros[..expected.len() - whole.end], &expected[whole.end..]);
    }

    /// The part of the next `len` elements that makes whole blocks. The elements before it finish
    /// the pending block, and those after it begin another.
    fn whole_blocks(&self, len: usize) -> Range<usize> {
        let missing = (self.block - self.pending_errors.len()) % self.block;
        let start = missing.min(len);
        start..len - (len - start) % self.block
    }

    fn add_zero_codes(&mut self, elements: usize) -> &mut [[u16; 2]] {
        let known = self.codes.len();
        self.codes.resize(known + elements / self.block, [0, 0]);
        &mut self.codes[known..]
    }

    fn encode_blocks(&mut self, errors: &[f64], expected: &[f64]) {
        let block = self.block;
        let codes = self.add_zero_codes(errors.len());
        if block == 1 {
            for (code, &error) in codes.iter_mut().zip(errors) {
                *code = Line::flat(error).codes();
            }
            return;
        }
        let (errors, _) = errors.as_chunks::<BLOCK>();
        let (expected, _) = expected.as_chunks::<BLOCK>();
        errors
            .par_chunks(RUN)
            .zip(expected.par_chunks(RUN))
            .zip(codes.par_chunks_mut(RUN))
            .for_each(|((errors, expected), codes)| fit_all(errors, expected, codes));
    }

    /// Adds elements to the pending block, and encodes it once it is full.
    fn hold(&mut self, errors: &[f64], expected: &[f64]) {
        self.pending_errors.extend(errors);
        self.pending_expected.extend(expected);
        if self.pending_errors.len() == self.block {
            self.flush();
        }
    }

    fn flush(&mut self) {
        if self.pending_errors.is_empty() {
            return;
        }
        // Repeating an element leaves the lines as they are.
        let padded = |part: &[f64]| std::array::from_fn(|i| part[i % part.len()]);
        let errors = padded(&self.pending_errors);
        let expected = padded(&self.pending_expected);
        let mut codes = [[0, 0]];
        fit_all(&[errors], &[expected], &mut codes);
        self.codes.extend(codes);
        self.pending_errors.clear();
        self.pending_expected.clear();
    }

    /// The plane as it is stored, unless every error is zero.
    pub fn finish(mut self) -> Option<Tensor> {
        self.flush();
        if self.codes.iter().all(|&pair| pair == [0, 0]) {
            return None;
        }
        let tensor = |dtype, shape: &[usize], bytes: &[u8]| {
            View {
                dtype,
                shape,
                bytes,
            }
            .to_tensor()
        };
        let pairs = bytemuck::cast_slice(&self.codes);
        Some(match self.as_bytes() {
            Some(bytes) => tensor(DType::U8, &[bytes.len()], &bytes),
            None => tensor(DType::U16, &[self.codes.len(), 2], pairs),
        })
    }

    /// The base in two bytes, and then a byte for each offset, if they fit. A zero stays zero.
    fn as_bytes(&self) -> Option<Vec<u8>> {
        if self.block > 1 {
            return None;
        }
        let offsets = self.codes.iter().map(|&[_, offset]| offset);
        let base = offsets.clone().filter(|&offset| offset > 0).min()? - 1;
        let mut bytes = base.to_le_bytes().to_vec();
        for offset in offsets {
            bytes.push(offset.saturating_sub(base).try_into().ok()?);
        }
        Some(bytes)
    }
}

/// The size of an expected value, as far as a bound depends on it.
#[inline(always)]
pub fn size(expected: f64) -> f64 {
    if expected.abs() < f64::INFINITY {
        expected.abs()
    } else {
        0.0
    }
}

/// A stored plane.
#[derive(Debug, Clone, Copy)]
pub struct Plane<'a> {
    block: usize,
    codes: Codes<'a>,
}

#[derive(Debug, Clone, Copy)]
enum Codes<'a> {
    Pairs(&'a [[u8; 4]]),
    Bytes { base: u16, distances: &'a [u8] },
}

impl<'a> Plane<'a> {
    /// `None` if `bytes` are not the codes of a tensor of `len` elements.
    pub fn new(bytes: &'a [u8], len: usize) -> Option<Self> {
        let block = block_size(len);
        let codes = if bytes.len() == 4 * len.div_ceil(block) {
            Codes::Pairs(bytes.as_chunks().0)
        } else if block == 1 && bytes.len() == 2 + len {
            let (base, distances) = bytes.split_first_chunk()?;
            let base = u16::from_le_bytes(*base);
            Codes::Bytes { base, distances }
        } else {
            return None;
        };
        Some(Self { block, codes })
    }

    #[inline(always)]
    fn line(&self, block: usize) -> Line {
        match self.codes {
            Codes::Pairs(pairs) => Line::of_pair(pairs[block]),
            Codes::Bytes { base, distances } => match distances[block] {
                0 => Line::flat(0.0),
                distance => Line::flat(decode(base.saturating_add(distance.into()))),
            },
        }
    }
}

/// As [`combine`], but gives the lines of `N` whole blocks of a tensor that is not small.
#[inline(always)]
pub fn lines<const N: usize>(
    base: Line,
    planes: [(Option<Plane>, f64); 2],
    start: usize,
) -> [Line; N] {
    let mut sums = [base; N];
    for (plane, weight) in planes {
        if let Some(Codes::Pairs(pairs)) = plane.map(|plane| plane.codes) {
            for (sum, &pair) in sums.iter_mut().zip(&pairs[start / BLOCK..][..N]) {
                sum.add(weight, Line::of_pair(pair));
            }
        }
    }
    sums
}

/// Writes the errors of the elements from `start` on, given their expected values: those of the
/// line `base`, and of each plane times its weight. `start` is the start of a block.
#[inline(always)]
pub fn combine(
    base: Line,
    planes: [(Option<Plane>, f64); 2],
    start: usize,
    expected: &[f64],
    errors: &mut [f64],
) {
    let line = |block: usize| {
        let mut sum = base;
        for (plane, weight) in &planes {
            if let Some(plane) = plane {
                sum.add(*weight, plane.line(block));
            }
        }
        sum
    };
    let Some(any_plane) = planes.iter().find_map(|&(plane, _)| plane) else {
        return base.write(expected, errors);
    };
    if any_plane.block == 1 {
        for i in 0..expected.len() {
            line(start + i).write(&expected[i..=i], &mut errors[i..=i]);
        }
        return;
    }
    let first_block = start / BLOCK;
    let (expected_blocks, expected_rest) = expected.as_chunks::<BLOCK>();
    let (error_blocks, error_rest) = errors.as_chunks_mut::<BLOCK>();
    for (i, (expected, errors)) in expected_blocks.iter().zip(error_blocks).enumerate() {
        line(first_block + i).write(expected, errors);
    }
    if !expected_rest.is_empty() {
        line(first_block + expected_blocks.len()).write(expected_rest, error_rest);
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::tensor::generate::Stream;

    /// The largest factor by which storing loosens an error. It must never tighten one.
    fn loosening(value: impl Fn(usize) -> f64, error: impl Fn(usize, f64) -> f64) -> f64 {
        let expected: Vec<_> = (0..10_007).map(value).collect();
        let errors: Vec<_> = expected
            .iter()
            .enumerate()
            .map(|(i, &y)| error(i, y))
            .collect();
        let mut encoder = Encoder::new(expected.len());
        for (errors, expected) in errors.chunks(1001).zip(expected.chunks(1001)) {
            encoder.push(errors, expected);
        }
        let codes = encoder.finish().unwrap();
        let mut back = vec![0.0; errors.len()];
        let plane = Plane::new(codes.bytes(), errors.len());
        combine(
            Line::flat(0.0),
            [(plane, 1.0), (None, 0.0)],
            0,
            &expected,
            &mut back,
        );
        let ratios: Vec<_> = back
            .iter()
            .zip(&errors)
            .map(|(back, error)| back / error)
            .collect();
        assert!(ratios.iter().all(|&ratio| ratio > 1.0 - 1e-12));
        ratios.into_iter().fold(0.0, f64::max)
    }

    #[test]
    fn a_small_plane_takes_a_byte_for_each_element_where_that_loses_nothing() {
        for (largest, bytes) in [(248.0, 2 + 4), (249.0, 16), (f64::INFINITY, 16)] {
            let errors = [1.0, 0.0, 3.3, largest];
            let mut encoder = Encoder::new(4);
            encoder.push(&errors, &[1.0; 4]);
            let stored = encoder.finish().unwrap();
            assert_eq!(stored.bytes().len(), bytes);
            let plane = Plane::new(stored.bytes(), 4).unwrap();
            for (index, error) in errors.into_iter().enumerate() {
                assert_eq!(plane.line(index).offset, decode(encode(error)));
            }
        }
    }

    #[test]
    fn the_usual_shapes_of_error_stay_tight() {
        let noise = |i| Stream::new(0, "y").signed(i);
        assert!(loosening(noise, |i, _| 10.0 + noise(i + 1)) < 1.3);
        assert!(loosening(|i| (40.0 * noise(i)).exp(), |i, y| y * (8.0 + noise(i + 1))) < 1.4);
        assert!(loosening(noise, |_, y| 0.1 + 50.0 * y.abs()) < 1.2);
    }
}
