//! The compact form in which a plane of errors is stored.
//!
//! Each block of elements has two 16-bit codes, a slope and an offset, such that every element's
//! error is at most `slope * |expected| + offset`. A code is the exponent and top five mantissa
//! bits of a float64, rounded up. Small tensors have blocks of one element.

use multiversion::multiversion;
use rayon::prelude::*;

const BLOCK: usize = 16;
/// Blocks per unit of parallel work.
const RUN: usize = 1024;
const SMALL: usize = 4096;
const SHIFT: u32 = 47;

/// Elements per block, in a tensor of `len` elements.
pub fn block_size(len: usize) -> usize {
    if len <= SMALL { 1 } else { BLOCK }
}

fn encode(x: f64) -> u16 {
    ((x.min(f64::INFINITY).abs().to_bits() + ((1 << SHIFT) - 1)) >> SHIFT) as u16
}

#[inline(always)]
fn decode(code: u16) -> f64 {
    f64::from_bits(u64::from(code) << SHIFT)
}

/// Encodes a plane that arrives in runs of any length.
#[derive(Debug)]
pub struct Encoder {
    block: usize,
    codes: Vec<[u16; 2]>,
    /// The errors and expected values of an unfinished block.
    pending: (Vec<f64>, Vec<f64>),
}

impl Encoder {
    pub fn new(len: usize) -> Self {
        Self {
            block: block_size(len),
            codes: Vec::new(),
            pending: Default::default(),
        }
    }

    pub fn push(&mut self, errors: &[f64], expected: &[f64]) {
        let head = ((self.block - self.pending.0.len()) % self.block).min(errors.len());
        let tail = errors.len() - (errors.len() - head) % self.block;
        self.hold(&errors[..head], &expected[..head]);
        let (run, block, known) = (RUN * self.block, self.block, self.codes.len());
        self.codes.resize(known + (tail - head) / block, [0, 0]);
        let runs = errors[head..tail]
            .par_chunks(run)
            .zip(expected[head..tail].par_chunks(run));
        runs.zip(self.codes[known..].par_chunks_mut(RUN)).for_each(
            |((errors, expected), codes)| match block {
                BLOCK => fit_all(errors.as_chunks().0, expected.as_chunks().0, codes),
                _ => codes
                    .iter_mut()
                    .zip(errors)
                    .for_each(|(code, &error)| *code = [0, encode(error)]),
            },
        );
        self.hold(&errors[tail..], &expected[tail..]);
    }

    /// Takes a run whose errors are all zero.
    pub fn skip(&mut self, expected: &[f64]) {
        let head = ((self.block - self.pending.0.len()) % self.block).min(expected.len());
        let tail = expected.len() - (expected.len() - head) % self.block;
        self.hold(&[0.0; BLOCK][..head], &expected[..head]);
        self.codes
            .resize(self.codes.len() + (tail - head) / self.block, [0, 0]);
        self.hold(&[0.0; BLOCK][..expected.len() - tail], &expected[tail..]);
    }

    fn hold(&mut self, errors: &[f64], expected: &[f64]) {
        self.pending.0.extend(errors);
        self.pending.1.extend(expected);
        if self.pending.0.len() == self.block {
            self.flush();
        }
    }

    fn flush(&mut self) {
        let (errors, expected) = std::mem::take(&mut self.pending);
        // Repeating an element leaves the lines as they are.
        let padded = |part: &[f64]| std::array::from_fn(|i| part[i % part.len()]);
        self.codes
            .extend((!errors.is_empty()).then(|| fit(&padded(&errors), &padded(&expected))));
    }

    /// The codes, unless every error is zero.
    pub fn finish(mut self) -> Option<Vec<[u16; 2]>> {
        self.flush();
        self.codes
            .iter()
            .any(|&pair| pair != [0, 0])
            .then_some(self.codes)
    }
}

#[multiversion(targets("x86_64+avx512f+avx512dq+avx512bw+avx512vl", "x86_64+avx2"))]
fn fit_all(errors: &[[f64; BLOCK]], expected: &[[f64; BLOCK]], codes: &mut [[u16; 2]]) {
    for ((errors, expected), code) in errors.iter().zip(expected).zip(codes) {
        *code = fit(errors, expected);
    }
}

/// Joins a block's terms by halves, which vectorises.
#[inline(always)]
fn halve(term: impl Fn(usize) -> f64, join: impl Fn(f64, f64) -> f64) -> f64 {
    let mut terms = [0.0; BLOCK];
    (0..BLOCK).for_each(|i| terms[i] = term(i));
    (0..8).for_each(|i| terms[i] = join(terms[i], terms[i + 8]));
    (0..4).for_each(|i| terms[i] = join(terms[i], terms[i + 4]));
    join(join(terms[0], terms[2]), join(terms[1], terms[3]))
}

/// The tightest of three lines: flat, through the origin, or with the slope of the largest element.
#[inline(always)]
fn fit(errors: &[f64; BLOCK], expected: &[f64; BLOCK]) -> [u16; 2] {
    let larger = |a: f64, b: f64| if b > a { b } else { a };
    let flat = halve(|i| errors[i], larger);
    if flat == 0.0 || flat == f64::INFINITY {
        return [0, encode(flat)];
    }
    let (mut sizes, mut slopes, mut weights) = ([0.0; BLOCK], [0.0; BLOCK], [0.0; BLOCK]);
    for i in 0..BLOCK {
        sizes[i] = size(expected[i]);
        slopes[i] = larger(0.0, errors[i] / sizes[i]);
        weights[i] = 1.0 / (errors[i] + flat * 1e-100);
    }
    let largest = halve(|i| sizes[i], larger);
    let slope = halve(
        |i| {
            if sizes[i] == largest && largest > 0.0 {
                slopes[i]
            } else {
                0.0
            }
        },
        larger,
    );
    let offset = halve(|i| larger(0.0, errors[i] - slope * sizes[i]), larger);
    let lines = [
        (0.0, flat),
        (slope, offset),
        (halve(|i| slopes[i], larger), 0.0),
    ];
    let (by_size, plain) = (
        halve(|i| sizes[i] * weights[i], |a, b| a + b),
        halve(|i| weights[i], |a, b| a + b),
    );
    let waste = lines.map(|(slope, offset)| slope * by_size + offset * plain);
    let best = (1..3).fold(0, |best, line| {
        if waste[line] < waste[best] {
            line
        } else {
            best
        }
    });
    [encode(lines[best].0), encode(lines[best].1)]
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
    codes: &'a [[u8; 4]],
}

impl<'a> Plane<'a> {
    /// `None` if `bytes` are not the codes of a tensor of `len` elements.
    pub fn new(bytes: &'a [u8], len: usize) -> Option<Self> {
        let (block, codes) = (block_size(len), bytes.as_chunks().0);
        (codes.len() == len.div_ceil(block)).then_some(Self { block, codes })
    }

    /// The slope and the offset of a block.
    #[inline(always)]
    fn line(&self, block: usize) -> [f64; 2] {
        let [a, b, c, d] = self.codes[block];
        [
            decode(u16::from_le_bytes([a, b])),
            decode(u16::from_le_bytes([c, d])),
        ]
    }
}

/// Writes the errors of the elements from `start` on, given their expected values: those of the
/// line `base`, and of each plane times its weight. `start` is the start of a block.
#[inline(always)]
pub fn combine(
    base: [f64; 2],
    planes: [(Option<Plane>, f64); 2],
    start: usize,
    expected: &[f64],
    errors: &mut [f64],
) {
    let line = |block: usize| {
        let mut line = base;
        for (plane, weight) in &planes {
            if let Some([slope, offset]) = plane.map(|plane| plane.line(block)) {
                line = [line[0] + weight * slope, line[1] + weight * offset];
            }
        }
        line
    };
    match planes[0].0.or(planes[1].0).map(|plane| plane.block) {
        None => along(base, expected, errors),
        Some(BLOCK) => {
            let ((blocks, rest), (out, last)) = (
                expected.as_chunks::<BLOCK>(),
                errors.as_chunks_mut::<BLOCK>(),
            );
            for (i, (expected, errors)) in blocks.iter().zip(out).enumerate() {
                along(line(start / BLOCK + i), expected, errors);
            }
            if !rest.is_empty() {
                along(line(start / BLOCK + blocks.len()), rest, last);
            }
        }
        Some(_) => {
            for i in 0..expected.len() {
                along(line(start + i), &expected[i..=i], &mut errors[i..=i]);
            }
        }
    }
}

#[inline(always)]
fn along([slope, offset]: [f64; 2], expected: &[f64], errors: &mut [f64]) {
    for (error, &y) in errors.iter_mut().zip(expected) {
        *error = slope * size(y) + offset;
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
        errors
            .chunks(1001)
            .zip(expected.chunks(1001))
            .for_each(|(e, y)| encoder.push(e, y));
        let codes = encoder.finish().unwrap();
        let mut back = vec![0.0; errors.len()];
        let plane = Plane::new(bytemuck::cast_slice(&codes), errors.len());
        combine(
            [0.0; 2],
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
    fn the_usual_shapes_of_error_stay_tight() {
        let noise = |i| Stream::new(0, "y").signed(i);
        assert!(loosening(noise, |i, _| 10.0 + noise(i + 1)) < 1.3);
        assert!(loosening(|i| (40.0 * noise(i)).exp(), |i, y| y * (8.0 + noise(i + 1))) < 1.4);
        assert!(loosening(noise, |_, y| 0.1 + 50.0 * y.abs()) < 1.2);
    }
}
