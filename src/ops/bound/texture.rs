//! How far data departs from the varied values whose rounding errors cancel.
//!
//! A long sum rounds the same way at every step when its terms are equal, when they differ by less
//! than the last place of the running total, or when they are too small to register in it.

use super::approx::SINGLE;
use super::sum::growth;
use crate::tensor::generate::Stream;
use crate::tensor::shape;

/// Up to this length, assuming the worst about a sum's terms costs less than a factor of two.
const SHORT: usize = 16;

/// One value from each of `size` equal runs of `count`, sorted.
pub fn sample(count: usize, size: usize, value: impl Fn(usize) -> f64) -> Vec<f64> {
    let (size, stream) = (size.min(count), Stream::new(0, ""));
    let run = count / size.max(1);
    let pick = |k: usize| value(k * count / size + stream.word(k as u64) as usize % run);
    let mut values: Vec<_> = (0..size).map(pick).collect();
    values.sort_unstable_by(f64::total_cmp);
    values
}

/// The chance that two of these sorted values are equal. Zeros never round, and do not count.
pub fn collisions(sorted: &[f64]) -> f64 {
    let runs = sorted.chunk_by(|a, b| a == b).filter(|run| run[0] != 0.0);
    let pairs: usize = runs.map(|run| run.len() * (run.len() - 1)).sum();
    pairs as f64 / (sorted.len() * sorted.len().saturating_sub(1)).max(1) as f64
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

/// The shares `(alike, bias)` of [`super::sum::Sum::total`], for terms whose partial sums reach `peak`.
#[inline(always)]
pub fn of_terms(count: usize, peak: f64, term: impl Fn(usize) -> f64) -> (f64, f64) {
    if count <= SHORT || !peak.is_finite() {
        return (1.0, 1.0);
    }
    let sorted = sample(count, (count / 8).clamp(SHORT, 512), &term);
    let quartile = |k: usize| sorted[k * sorted.len() / 4];
    let step = 2.0 * SINGLE * peak;
    let registers = (2.0 * quartile(2).abs() / step).min(1.0);
    let narrow = lockstep((quartile(3) - quartile(1)) / 1.35, step) * registers;
    let alike = collisions(&sorted).sqrt();
    (
        alike,
        (alike.max(narrow) + absorbed(count, step, term)).min(1.0),
    )
}

/// The same for a factor of products that are never formed here. Which of its axes a sum runs
/// along is not known, so each figure is that of the worst axis.
#[derive(Debug, Clone, Copy)]
pub struct Texture {
    alike: f64,
    /// The typical relative difference between nearby elements.
    variation: f64,
    /// From 0, where signs are random, to 1, where nearby elements have the same sign.
    coherence: f64,
}

impl Texture {
    pub fn of(values: &[f64], shape: &[usize]) -> Self {
        let alike = collisions(&sample(values.len(), 512, |i| values[i])).sqrt();
        let one_sign = values.iter().all(|&x| x >= 0.0) || values.iter().all(|&x| x <= 0.0);
        let alike = if values.len() == 1 { 1.0 } else { alike };
        let mut texture = Self {
            alike,
            variation: f64::INFINITY,
            coherence: f64::from(one_sign),
        };
        let stream = Stream::new(1, "");
        for (&size, stride) in shape
            .iter()
            .zip(shape::strides(shape))
            .filter(|axis| *axis.0 > 1)
        {
            let (mut pairs, mut equal, mut agree, mut squares) = (0.0, 0.0, 0.0, 0.0);
            for k in 0..values.len().min(1024) {
                let i = stream.word(k as u64) as usize % values.len();
                let at = i / stride % size;
                let other = (at + 1 + k % (size - 1).min(16)) % size;
                let (a, b) = (values[i], values[i - at * stride + other * stride]);
                if a != 0.0 && b != 0.0 && (a - b).is_finite() {
                    let difference = (a - b) / (a.abs() + b.abs());
                    pairs += 1.0;
                    equal += f64::from(a == b);
                    agree += a.signum() * b.signum();
                    squares += 2.0 * difference * difference;
                }
            }
            if pairs > 0.0 {
                // Signs agree by chance as well, so only an excess over that counts.
                let excess = (agree / pairs - 4.0 / f64::sqrt(pairs)).max(0.0);
                texture.coherence = texture.coherence.max(excess.sqrt());
                texture.alike = texture.alike.max(f64::sqrt(equal / pairs));
                texture.variation = texture.variation.min(f64::sqrt(squares / pairs));
            }
        }
        texture
    }

    /// The texture of products with these factors.
    pub fn product(factors: impl IntoIterator<Item = Self>) -> Self {
        let constant = Self {
            alike: 1.0,
            variation: 0.0,
            coherence: 1.0,
        };
        factors.into_iter().fold(constant, |a, b| Self {
            alike: a.alike * b.alike,
            variation: a.variation.max(b.variation),
            coherence: a.coherence * b.coherence,
        })
    }

    pub fn alike(self) -> f64 {
        self.alike
    }

    pub fn coherence(self) -> f64 {
        self.coherence
    }

    pub fn bias(self, count: usize) -> f64 {
        self.alike
            .max(lockstep(self.variation, 2.0 * SINGLE * count as f64))
    }

    /// The share of their summed bounds that one rounding of each of `count` such terms leaves in
    /// their sum, even if all are toward zero.
    pub fn surviving(self, count: usize) -> f64 {
        (4.0 / (count.max(1) as f64).sqrt() + self.alike + self.coherence).min(1.0)
    }

    /// The working error of a sum of `count` such terms, as factors of the sum of their sizes and
    /// of the size of their sum. Where signs come in runs, partial sums may exceed the total.
    pub fn coefficients(self, count: usize) -> (f64, f64) {
        let growth = growth(count, self.bias(count));
        (
            (count + 1).min(4) as f64 + growth * self.coherence,
            growth * (1.0 - self.coherence),
        )
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn bias(count: usize, term: impl Fn(usize) -> f64) -> f64 {
        of_terms(count, (0..count).map(&term).sum(), term).1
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
