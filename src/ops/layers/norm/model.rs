//! The error model that all normalisations share.

use std::iter::repeat_n;
use std::ops::Range;

use rayon::prelude::*;

use crate::ops::bound::lanes::{Elements, Lanes};
use crate::ops::bound::linear::SCATTERED;
use crate::ops::bound::sum::{Sum, growth};
use crate::ops::bound::texture::Texture;
use crate::ops::bound::{Approx, Arith, Bounds, Errors, ModelContext, Operand};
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

/// Lets a closure that is bound to a name carry an attribute.
fn hot<F: Fn(usize) -> Approx>(closure: F) -> F {
    closure
}

impl Saved {
    /// The sum of `g` times the normalised `x`. The errors of the statistics are the same in every
    /// term, so they are applied to the sums, where terms have cancelled.
    fn project(
        self,
        arith: Arith,
        part: Range<usize>,
        g: &Elements,
        x: &Elements,
        weights: Option<&[f64]>,
    ) -> (Approx, Approx) {
        let (first, count) = (part.start, part.len());
        let pulled = hot(
            #[inline(always)]
            |j| match weights {
                Some(weights) => g.at(first + j) * weights[j],
                None => g.at(first + j),
            },
        );
        let plain = arith.sum(count, pulled);
        let centred = arith.sum(
            count,
            #[inline(always)]
            |j| pulled(j) * arith.stored(x.at(first + j) - self.mean.value),
        );
        // Some kernels sum `g * x`, and subtract the mean's part afterwards.
        let centred = centred.blurred(self.mean.value.abs() * plain.work);
        (
            plain,
            self.rstd * (centred - self.mean.error() * plain.value),
        )
    }
}

impl Norm {
    pub fn new(rows: Lanes, groups: usize, channels: usize) -> Self {
        Self {
            rows,
            groups,
            channels,
            centres: true,
            measures: true,
            tracks: false,
            staged: false,
        }
    }

    /// The number of elements in a channel of a row.
    fn inner(&self) -> usize {
        self.rows.length / self.channels.max(1)
    }

    /// The parts of a row, each with its values of these parameters. With none, it is one part.
    fn parts<'a, const N: usize>(
        &'a self,
        row: usize,
        of: [&'a Option<Operand>; N],
    ) -> impl Iterator<Item = (Range<usize>, [Option<f64>; N])> {
        let (count, size) = match of.iter().any(|parameter| parameter.is_some()) {
            true => (self.channels, self.inner()),
            false => (1, self.rows.length),
        };
        (0..count).map(move |channel| {
            let index = row % self.groups * self.channels + channel;
            (
                channel * size..(channel + 1) * size,
                of.map(|of| Some(of.as_ref()?.values[index])),
            )
        })
    }

    fn statistics(&self, context: &ModelContext, x: &Operand) -> Vec<Statistics> {
        let (arith, length) = (context.arith, self.rows.length);
        let eps = Approx::constant(context.call.float("eps"));
        let running = (!self.measures).then(|| super::RUNNING.map(|name| context.input(name)));
        self.rows.map(|row| {
            let x = self.rows.read(x, row);
            let x = hot(
                #[inline(always)]
                |j| x.at(j),
            );
            let (mean, variance) = match &running {
                // A kernel may fold these into one scale and one shift, which then cancel.
                Some([mean, variance]) => (
                    mean.at(row % self.groups).rounded(4.0),
                    variance.at(row % self.groups),
                ),
                None if self.centres => {
                    let moments = Moments::of(arith, length, x);
                    (moments.mean, moments.squares / length as f64)
                }
                None => (
                    Approx::default(),
                    arith.sum(length, |j| x(j) * x(j)) / length as f64,
                ),
            };
            // Statistics may be stored between two kernels, and the variance taken about such a mean.
            // A variance that overflows on the way is a fault, though.
            let offset = if self.measures {
                arith.storage.unit * mean.value * mean.value
            } else {
                0.0
            };
            let stored = variance.value.abs() + eps.value + arith.storage.min_normal;
            let variance = Approx {
                shared: variance.shared + offset,
                ..variance
            };
            let widened = Approx {
                shared: variance.shared + stored,
                ..variance + eps
            };
            let is_waived =
                !variance.value.is_finite() && (0..length).all(|j| !x(j).value.is_nan());
            Statistics {
                mean,
                variance,
                rstd: widened.rsqrt().share(),
                is_waived,
            }
        })
    }

    pub fn model(&self, context: &ModelContext) -> Bounds {
        let (x, arith, rows) = (context.input("input"), context.arith, &self.rows);
        let (weight, bias) = (context.optional("weight"), context.optional("bias"));
        let (statistics, count) = (self.statistics(context, &x), rows.length);
        let mut bounds = Bounds::of(rows.errors(|row, lane| {
            let Statistics {
                mean,
                rstd,
                is_waived,
                ..
            } = statistics[row];
            if is_waived {
                return lane.fill(|_| WAIVED);
            }
            let (x, mean, rstd) = (rows.read(&x, row), arith.stored(mean), arith.stored(rstd));
            for (part, [weight, bias]) in self.parts(row, [&weight, &bias]) {
                lane.combine(
                    part,
                    [&x, &x],
                    #[inline(always)]
                    move |x, _| {
                        let y = (x - mean) * rstd;
                        let y = if let Some(weight) = weight {
                            arith.stored(y) * weight
                        } else {
                            y
                        };
                        if let Some(bias) = bias { y + bias } else { y }
                    },
                );
            }
        }));
        if self.tracks && count > 0 {
            self.track(context, &statistics, &mut bounds);
        }
        let Some(g) = context.upstream() else {
            return bounds;
        };
        let save = |row: &Statistics| {
            let mut mean = if self.measures {
                arith.stored(row.mean).share()
            } else {
                row.mean
            };
            // Stored differences from one mean round alike, as if the mean itself were off.
            mean.shared += if self.centres {
                0.5 / row.rstd.value
            } else {
                0.0
            };
            Saved {
                mean,
                rstd: arith.stored(row.rstd).share(),
            }
        };
        let saved: Vec<_> = statistics.iter().map(save).collect();
        let grad = rows.errors(|row, lane| {
            let (x, g, saved) = (rows.read(&x, row), rows.read(&g, row), saved[row]);
            let parts = || self.parts(row, [&weight]);
            if !self.measures {
                return parts().for_each(|(part, [weight])| {
                    lane.combine(part, [&g, &g], |g, _| {
                        saved.rstd * weight.map_or(g, |w| g * w)
                    })
                });
            }
            // Differentiating the reciprocal root cubes it, which may underflow.
            if saved.rstd.value.powi(3) < arith.working.min_normal {
                return lane.fill(|_| Approx::UNKNOWN);
            }
            let spread = parts().filter_map(|(part, [weight])| Some(repeat_n(weight?, part.len())));
            let weights: Vec<_> = spread.flatten().collect();
            let weights = weight.as_ref().map(|_| &weights[..]);
            let (plain, projected) = saved.project(arith, 0..count, &g, &x, weights);
            let shift = if self.centres {
                plain / count as f64
            } else {
                Approx::default()
            };
            let tilt = projected / count as f64 * saved.rstd;
            // PyTorch composes this of stored steps where the layouts differ.
            let (shift, tilt) = (arith.stored(shift), arith.stored(tilt));
            for (part, [weight]) in parts() {
                lane.combine(
                    part,
                    [&x, &g],
                    #[inline(always)]
                    move |x, g| {
                        let pulled = if let Some(weight) = weight {
                            g * weight
                        } else {
                            g
                        };
                        let along = arith.stored(arith.stored(x - saved.mean) * tilt);
                        saved.rstd * (arith.stored(pulled - along) - shift)
                    },
                );
            }
        });
        self.parameters(context, &x, &g, &saved, bounds.with("input", grad))
    }

    /// Adds the running statistics, which move toward the mean of each channel's rows.
    fn track(&self, context: &ModelContext, statistics: &[Statistics], bounds: &mut Bounds) {
        let (arith, count) = (context.arith, self.rows.length as f64);
        let momentum = Approx::constant(context.call.float("momentum"));
        let samples = self.rows.count / self.groups;
        for name in super::RUNNING {
            let before = context.input(name);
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
                if is_waived {
                    WAIVED
                } else {
                    total / samples as f64
                }
            });
            bounds.after.insert(name.into(), after);
        }
    }

    /// Adds the gradients of the weight and the bias, which are sums over rows.
    fn parameters(
        &self,
        context: &ModelContext,
        x: &Operand,
        g: &Operand,
        saved: &[Saved],
        mut bounds: Bounds,
    ) -> Bounds {
        if !context.wants("weight") && !context.wants("bias") {
            return bounds;
        }
        let (of_g, inner) = (Texture::of(&g.values, g.shape), self.inner());
        let rows = self
            .rows
            .map(|row| [self.rows.read(g, row), self.rows.read(x, row)]);
        let of_both = Texture::product([of_g, Texture::of(&x.values, x.shape)]);
        for (name, texture) in [("weight", of_both), ("bias", of_g)] {
            if !context.wants(name) {
                continue;
            }
            let length = context.whole.first().len() / context.whole.tensor(name).len().max(1);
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
                    let ([g, x], first) = (&rows[row], index % self.channels * inner);
                    let part = match name {
                        "weight" => {
                            saved[row]
                                .project(context.arith, first..first + inner, g, x, None)
                                .1
                        }
                        _ => context.arith.sum(inner, |j| g.at(first + j)),
                    };
                    if self.staged {
                        context.arith.stored(part)
                    } else {
                        part
                    }
                    .independent()
                });
                let total = sum
                    .total(context.arith, texture.alike(), 0.0)
                    .blurred(of_sizes * sum.size);
                let partial = sum.peak.max(sum.size / (samples as f64).sqrt());
                (total.work, total.storage() + storing * partial)
            };
            let (work, stored) = (0..self.groups * self.channels)
                .into_par_iter()
                .map(total)
                .unzip();
            let mut errors = Errors::new(work, stored, length);
            // In mixed precision, intermediates are narrower than this gradient.
            let narrower = context.arith.storage.unit / context.call.tensor(name).dtype.unit();
            errors
                .stored
                .iter_mut()
                .for_each(|error| *error *= narrower);
            errors.traits.growth = of_result;
            bounds = bounds.with(name, errors);
        }
        bounds
    }
}
