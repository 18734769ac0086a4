//! The error model that all normalisations share.

use rayon::prelude::*;

use crate::bound::lanes::Lanes;
use crate::bound::linear::SCATTERED;
use crate::bound::sum::{Sum, growth};
use crate::bound::texture::Texture;
use crate::bound::{Approx, Bounds, Errors, Operand, Scene};
use crate::ops::layers::WAIVED;
use crate::ops::maths::reduce::Moments;

/// Each of the `rows` is normalised, and belongs to one of `groups` in turn. A row is a run of
/// `channels` equal parts, each with a weight and a bias.
pub struct Norm {
    pub rows: Lanes,
    pub groups: usize,
    pub channels: usize,
    /// Whether the mean is subtracted.
    pub centres: bool,
    /// Whether the statistics are the input's own, rather than running ones.
    pub measures: bool,
    /// Whether running statistics are updated.
    pub tracks: bool,
    /// Whether a parameter's gradient may be added up row by row in the storage dtype.
    pub staged: bool,
}

struct Statistics {
    mean: Approx,
    variance: Approx,
    rstd: Approx,
    /// With an infinity in the row, it depends on the formula which results are NaN.
    is_waived: bool,
}

/// A row's statistics, as the backward pass finds them: saved in the storage dtype.
#[derive(Clone, Copy)]
struct Saved {
    mean: Approx,
    rstd: Approx,
}

impl Saved {
    /// The sum of `g` times the normalised `x`. The errors of the statistics are the same in every
    /// term, so they are applied to the sums, where terms have cancelled.
    fn project(
        self,
        scene: &Scene,
        count: usize,
        g: impl Fn(usize) -> Approx,
        x: impl Fn(usize) -> Approx,
    ) -> (Approx, Approx) {
        let plain = scene.arith.sum(count, &g);
        let centred = scene.arith.sum(count, |j| g(j) * scene.arith.stored(x(j) - self.mean.value));
        // Some kernels sum `g * x`, and subtract the mean's part afterwards.
        let centred = centred.blurred(self.mean.value.abs() * plain.work);
        (plain, self.rstd * (centred - self.mean.error() * plain.value))
    }
}

impl Norm {
    pub fn new(rows: Lanes, groups: usize, channels: usize) -> Self {
        Self { rows, groups, channels, centres: true, measures: true, tracks: false, staged: false }
    }

    /// The number of elements in a channel of a row.
    fn inner(&self) -> usize {
        self.rows.length / self.channels.max(1)
    }

    fn statistics(&self, scene: &Scene, x: &Operand) -> Vec<Statistics> {
        let (arith, length) = (scene.arith, self.rows.length);
        let eps = Approx::constant(scene.call.float("eps"));
        let running = (!self.measures).then(|| super::RUNNING.map(|name| scene.input(name)));
        self.rows.map(|row| {
            let x = |j| x.at(self.rows.index(row, j));
            let (mean, variance) = match &running {
                // A kernel may fold these into one scale and one shift, which then cancel.
                Some([mean, variance]) => {
                    (mean.at(row % self.groups).rounded(4.0), variance.at(row % self.groups))
                }
                None if self.centres => {
                    let moments = Moments::of(arith, length, x);
                    (moments.mean, moments.squares / length as f64)
                }
                None => (Approx::default(), arith.sum(length, |j| x(j) * x(j)) / length as f64),
            };
            // Statistics may be stored between two kernels, and the variance taken about such a mean.
            // A variance that overflows on the way is a fault, though.
            let offset =
                if self.measures { arith.storage.unit * mean.value * mean.value } else { 0.0 };
            let stored = variance.value.abs() + eps.value + arith.storage.min_normal;
            let variance = Approx { shared: variance.shared + offset, ..variance };
            let widened = Approx { shared: variance.shared + stored, ..variance + eps };
            let is_waived =
                !variance.value.is_finite() && (0..length).all(|j| !x(j).value.is_nan());
            Statistics { mean, variance, rstd: widened.rsqrt().share(), is_waived }
        })
    }

    pub fn model(&self, scene: &Scene) -> Bounds {
        let (x, arith, rows) = (scene.input("input"), scene.arith, &self.rows);
        let (weight, bias) = (scene.optional("weight"), scene.optional("bias"));
        let (statistics, inner, count) = (self.statistics(scene, &x), self.inner(), rows.length);
        let parameter = |of: &Option<Operand>, row: usize, j: usize| {
            of.as_ref().map(|of| of.values[row % self.groups * self.channels + j / inner])
        };
        let mut bounds = Bounds::of(rows.errors(|row, lane| {
            let Statistics { mean, rstd, is_waived, .. } = statistics[row];
            let (mean, rstd) = (arith.stored(mean), arith.stored(rstd));
            lane.fill(|j| {
                let y = (x.at(rows.index(row, j)) - mean) * rstd;
                let y = parameter(&weight, row, j).map_or(y, |w| arith.stored(y) * w);
                if is_waived { WAIVED } else { parameter(&bias, row, j).map_or(y, |b| y + b) }
            });
        }));
        if self.tracks && count > 0 {
            self.track(scene, &statistics, &mut bounds);
        }
        let Some(g) = scene.upstream() else { return bounds };
        let save = |row: &Statistics| {
            let mut mean = if self.measures { arith.stored(row.mean).share() } else { row.mean };
            // Stored differences from one mean round alike, as if the mean itself were off.
            mean.shared += if self.centres { 0.5 / row.rstd.value } else { 0.0 };
            Saved { mean, rstd: arith.stored(row.rstd).share() }
        };
        let saved: Vec<_> = statistics.iter().map(save).collect();
        let grad = rows.errors(|row, lane| {
            let (x, saved) = (|j| x.at(rows.index(row, j)), saved[row]);
            let pulled = |j| match parameter(&weight, row, j) {
                Some(w) => g.at(rows.index(row, j)) * w,
                None => g.at(rows.index(row, j)),
            };
            if !self.measures {
                return lane.fill(|j| saved.rstd * pulled(j));
            }
            // Differentiating the reciprocal root cubes it, which may underflow.
            if saved.rstd.value.powi(3) < arith.working.min_normal {
                return lane.fill(|_| Approx::UNKNOWN);
            }
            let (plain, projected) = saved.project(scene, count, pulled, x);
            let shift = if self.centres { plain / count as f64 } else { Approx::default() };
            let tilt = projected / count as f64 * saved.rstd;
            // PyTorch composes this of stored steps where the layouts differ.
            let (shift, tilt) = (arith.stored(shift), arith.stored(tilt));
            lane.fill(|j| {
                let along = arith.stored(arith.stored(x(j) - saved.mean) * tilt);
                saved.rstd * (arith.stored(pulled(j) - along) - shift)
            });
        });
        self.parameters(scene, &x, &g, &saved, bounds.with("input", grad))
    }

    /// Adds the running statistics, which move toward the mean of each channel's rows.
    fn track(&self, scene: &Scene, statistics: &[Statistics], bounds: &mut Bounds) {
        let (arith, count) = (scene.arith, self.rows.length as f64);
        let momentum = Approx::constant(scene.call.float("momentum"));
        let samples = self.rows.count / self.groups;
        for name in super::RUNNING {
            let before = scene.input(name);
            let after = Errors::collect(self.groups, self.rows.length * samples, |channel| {
                let row = |sample: usize| &statistics[sample * self.groups + channel];
                let kept = arith.stored((1.0 - momentum) * before.at(channel));
                let total = arith.sum(samples, |sample| {
                    let measured = match name {
                        "running_mean" => row(sample).mean,
                        _ => row(sample).variance * count / (count - 1.0),
                    };
                    arith.stored(kept + arith.stored(measured) * momentum)
                });
                let is_waived = (0..samples).any(|sample| row(sample).is_waived);
                if is_waived { WAIVED } else { total / samples as f64 }
            });
            bounds.after.insert(name.into(), after);
        }
    }

    /// Adds the gradients of the weight and the bias, which are sums over rows.
    fn parameters(
        &self,
        scene: &Scene,
        x: &Operand,
        g: &Operand,
        saved: &[Saved],
        mut bounds: Bounds,
    ) -> Bounds {
        let (of_g, inner) = (Texture::of(&g.values, g.shape), self.inner());
        let of_both = Texture::product([of_g, Texture::of(&x.values, x.shape)]);
        for (name, texture) in [("weight", of_both), ("bias", of_g)] {
            if !scene.wants(name) {
                continue;
            }
            let length = scene.whole.first().len() / scene.whole.tensor(name).len().max(1);
            let (of_sizes, of_result) = texture.coefficients(length);
            let samples = self.rows.count / self.groups;
            let storing = if self.staged {
                0.5 * growth(samples.min(SCATTERED), texture.alike())
            } else {
                0.0
            };
            let total = |index: usize| {
                let sum = Sum::of(samples, |sample| {
                    let row = sample * self.groups + index / self.channels;
                    let at = |j| self.rows.index(row, index % self.channels * inner + j);
                    let (g, x) = (|j| g.at(at(j)), |j| x.at(at(j)));
                    let part = match name {
                        "weight" => saved[row].project(scene, inner, g, x).1,
                        _ => scene.arith.sum(inner, g),
                    };
                    if self.staged { scene.arith.stored(part) } else { part }.independent()
                });
                let total =
                    sum.total(scene.arith, texture.alike(), 0.0).blurred(of_sizes * sum.size);
                let partial = sum.peak.max(sum.size / (samples as f64).sqrt());
                (total.work, total.storage() + storing * partial)
            };
            let (work, stored) =
                (0..self.groups * self.channels).into_par_iter().map(total).unzip();
            let mut errors = Errors::new(work, stored, length);
            // In mixed precision, intermediates are narrower than this gradient.
            let narrower = scene.arith.storage.unit / scene.call.tensor(name).dtype.unit();
            errors.stored.iter_mut().for_each(|error| *error *= narrower);
            errors.traits.growth = of_result;
            bounds = bounds.with(name, errors);
        }
        bounds
    }
}
