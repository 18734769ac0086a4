//! How far data departs from the varied values whose rounding errors cancel.
//!
//! A long sum rounds the same way at every step when its terms are equal, when they differ by less
//! than the last place of the running total, or when they are too small to register in it. Two
//! shares, each from 0 to 1, say how much of that a sum has: `alike` is the share of its terms that
//! are equal, and `bias` the share that round the same way for any of these reasons.

use super::approx::SINGLE;
use super::sum::growth;
use crate::tensor::generate::Stream;
use crate::tensor::{Tensor, shape};

/// Up to this length, assuming the worst about a sum's terms costs less than a factor of two.
const SHORT: usize = 16;

/// The distance between the quartiles of a normal distribution, in standard deviations.
const QUARTILES_APART: f64 = 1.35;

/// One value from each of `size` equal runs of `count`, sorted.
pub fn sample(count: usize, size: usize, value: impl Fn(usize) -> f64) -> Vec<f64> {
    let size = size.min(count);
    let run = count / size.max(1);
    let stream = Stream::new(0, "");
    let pick = |k: usize| value(k * count / size + stream.word(k as u64) as usize % run);
    let mut values: Vec<_> = (0..size).map(pick).collect();
    values.sort_unstable_by(f64::total_cmp);
    values
}

/// The chance that two of these sorted values are equal. Zeros never round, and do not count.
pub fn collisions(sorted: &[f64]) -> f64 {
    let runs = sorted.chunk_by(|a, b| a == b).filter(|run| run[0] != 0.0);
    let equal_pairs: usize = runs.map(|run| run.len() * (run.len() - 1)).sum();
    let all_pairs = sorted.len() * sorted.len().saturating_sub(1);
    equal_pairs as f64 / all_pairs.max(1) as f64
}

/// How much of a rounding bias survives when values of this deviation meet a grid of this step.
fn lockstep(deviation: f64, step: f64) -> f64 {
    let phase = std::f64::consts::TAU * deviation / step;
    if phase.is_nan() {
        0.0
    } else {
        libm::exp(-0.5 * phase * phase)
    }
}

/// The mean error, in half steps, of rounding those of the values that are below one step.
#[inline(always)]
fn absorbed(count: usize, step: f64, value: impl Fn(usize) -> f64) -> f64 {
    let mut lost = 0.0_f64;
    for i in 0..count {
        let x = value(i);
        if x.abs() < step {
            lost += if x.abs() <= 0.5 * step {
                -x
            } else {
                step.copysign(x) - x
            };
        }
    }
    let lost = lost.abs();
    if lost == 0.0 {
        0.0
    } else {
        2.0 * lost / (step * count as f64)
    }
}

/// The shares `(alike, bias)` of `count` terms whose partial sums reach `peak`.
#[inline(always)]
pub fn of_terms(count: usize, peak: f64, term: impl Fn(usize) -> f64) -> (f64, f64) {
    if count <= SHORT || !peak.is_finite() {
        return (1.0, 1.0);
    }
    let sorted = sample(count, (count / 8).clamp(SHORT, 512), &term);
    let quartile = |k: usize| sorted[k * sorted.len() / 4];
    let deviation = (quartile(3) - quartile(1)) / QUARTILES_APART;
    // The last place of the running total.
    let step = 2.0 * SINGLE * peak;
    let registers = (2.0 * quartile(2).abs() / step).min(1.0);
    let nearly_equal = lockstep(deviation, step) * registers;
    let alike = collisions(&sorted).sqrt();
    let bias = alike.max(nearly_equal) + absorbed(count, step, term);
    (alike, bias.min(1.0))
}

/// Describes a tensor whose elements are factors of products that the model never forms, so that
/// [`of_terms`] cannot look at them. Which of its axes a sum runs along is not known, so each
/// figure is that of the worst axis.
#[derive(Debug, Clone, Copy)]
pub struct Texture {
    alike: f64,
    /// The typical relative difference between nearby elements.
    variation: f64,
    /// From 0, where signs are random, to 1, where nearby elements have the same sign.
    coherence: f64,
}

/// The working error of a sum, as `of_sizes * (sum of the terms' sizes) + of_result * |sum|`.
#[derive(Debug, Clone, Copy)]
pub struct SumCoefficients {
    pub of_sizes: f64,
    pub of_result: f64,
}

impl Texture {
    pub fn of(values: &[f64], shape: &[usize]) -> Self {
        let alike = if values.len() == 1 {
            1.0
        } else {
            collisions(&sample(values.len(), 512, |i| values[i])).sqrt()
        };
        let has_one_sign = values.iter().all(|&x| x >= 0.0) || values.iter().all(|&x| x <= 0.0);
        let mut worst = Self {
            alike,
            variation: f64::INFINITY,
            coherence: f64::from(has_one_sign),
        };
        for (&size, stride) in shape.iter().zip(shape::strides(shape)) {
            if let Some(axis) = Self::along_axis(values, size, stride) {
                worst.coherence = worst.coherence.max(axis.coherence);
                worst.alike = worst.alike.max(axis.alike);
                worst.variation = worst.variation.min(axis.variation);
            }
        }
        worst
    }

    pub fn of_tensor(tensor: &Tensor) -> Self {
        Self::of(&tensor.values(), &tensor.shape)
    }

    /// Compares pairs of elements that are near each other on one axis, if it has any.
    fn along_axis(values: &[f64], size: usize, stride: usize) -> Option<Self> {
        if size <= 1 {
            return None;
        }
        let stream = Stream::new(1, "");
        let mut pairs = 0.0_f64;
        let mut equal_pairs = 0.0;
        let mut sign_agreement = 0.0;
        let mut squares = 0.0;
        for k in 0..values.len().min(1024) {
            let index = stream.word(k as u64) as usize % values.len();
            let position = index / stride % size;
            let neighbour = (position + 1 + k % (size - 1).min(16)) % size;
            let a = values[index];
            let b = values[index - position * stride + neighbour * stride];
            if a != 0.0 && b != 0.0 && (a - b).is_finite() {
                let difference = (a - b) / (a.abs() + b.abs());
                pairs += 1.0;
                equal_pairs += f64::from(a == b);
                sign_agreement += a.signum() * b.signum();
                squares += 2.0 * difference * difference;
            }
        }
        if pairs == 0.0 {
            return None;
        }
        // Signs agree by chance as well, so only an excess over that counts.
        let excess = (sign_agreement / pairs - 4.0 / pairs.sqrt()).max(0.0);
        Some(Self {
            alike: (equal_pairs / pairs).sqrt(),
            variation: (squares / pairs).sqrt(),
            coherence: excess.sqrt(),
        })
    }

    /// The texture of products with these factors.
    pub fn product(factors: impl IntoIterator<Item = Self>) -> Self {
        let mut product = Self {
            alike: 1.0,
            variation: 0.0,
            coherence: 1.0,
        };
        for factor in factors {
            product.alike *= factor.alike;
            product.variation = product.variation.max(factor.variation);
            product.coherence *= factor.coherence;
        }
        product
    }

    pub fn alike(self) -> f64 {
        self.alike
    }

    pub fn coherence(self) -> f64 {
        self.coherence
    }

    /// The share of `count` such terms that round the same way in their sum.
    pub fn bias(self, count: usize) -> f64 {
        let step = 2.0 * SINGLE * count as f64;
        self.alike.max(lockstep(self.variation, step))
    }

    /// The share of their summed bounds that one rounding of each of `count` such terms leaves in
    /// their sum, even if all are toward zero.
    pub fn surviving(self, count: usize) -> f64 {
        (4.0 / (count.max(1) as f64).sqrt() + self.alike + self.coherence).min(1.0)
    }

    /// The working error of a sum of `count` such terms. Where signs come in runs, partial sums may
    /// exceed the total.
    pub fn coefficients(self, count: usize) -> SumCoefficients {
        let growth = growth(count, self.bias(count));
        SumCoefficients {
            of_sizes: (count + 1).min(4) as f64 + growth * self.coherence,
            of_result: growth * (1.0 - self.coherence),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn bias(count: usize, term: impl Fn(usize) -> f64) -> f64 {
        let total = (0..count).map(&term).sum();
        let (_, bias) = of_terms(count, total, term);
        bias
    }

    #[test]
    fn only_terms_that_round_alike_have_a_bias() {
        let noise = |i| Stream::new(3, "x").fraction(i);
        assert_eq!(bias(4096, |_| 0.1), 1.0);
        assert!(bias(4096, |i| 1000.0 + 0.01 * noise(i)) > 0.9);
        assert!(bias(4096, |i| if i == 0 { 1.0 } else { 5e-8 * noise(i) }) > 0.3);
        assert!(bias(4096, noise) < 0.01);
    }
}
