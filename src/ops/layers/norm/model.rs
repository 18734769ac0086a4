//! The error model that all normalisations share.

use std::iter::repeat_n;
use std::ops::Range;

use rayon::prelude::*;

use crate::ops::bound::lanes::{Elements, Lane, Lanes, Terms};
use crate::ops::bound::linear::SCATTERED;
use crate::ops::bound::sum::{Sum, growth};
use crate::ops::bound::texture::Texture;
use crate::ops::bound::{Approx, Arith, Bounds, Errors, ModelContext, Operand};
use crate::ops::maths::reduce::Moments;

/// Each of the `rows` is normalised, and belongs to one of `groups` in turn. A row is a run of
/// `channels` equal parts, each with a weight and a bias.
pub struct Norm {
    pub rows: Lanes,
    pub groups: usize,
    pub channels: usize,
    /// Whether the mean is subtracted.
    pub centres: bool,
    /// Whether the op has a parameter `bias`, which a call may still leave out.
    pub has_bias: bool,
    /// Whether the statistics are the input's own, rather than running ones.
    pub measures: bool,
    /// Whether running statistics are updated.
    pub tracks: bool,
    /// Whether a parameter's gradient may be added up row by row in the storage dtype.
    pub staged: bool,
}

/// A row's statistics, as the forward pass finds them.
struct Statistics {
    mean: Approx,
    variance: Approx,
    /// The reciprocal of the standard deviation, with `eps` in it.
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

/// The two sums that the backward pass takes over a part of a row.
struct GradientSums {
    /// Of the upstream gradient.
    plain: Approx,
    /// Of the upstream gradient times the normalised input.
    projected: Approx,
}

/// A run of a row's elements that have the same parameters.
struct Part {
    positions: Range<usize>,
    weight: Option<f64>,
    bias: Option<f64>,
}

impl Saved {
    /// The errors of the statistics are the same in every term, so they are applied to the sums,
    /// where terms have cancelled. `weights`, if given, multiply the elements of `g`.
    fn sums(
        self,
        arith: Arith,
        positions: Range<usize>,
        g: &Elements,
        x: &Elements,
        weights: Option<&Elements>,
    ) -> GradientSums {
        let part = positions;
        match weights {
            Some(weights) => {
                let lanes = [g, weights, x];
                self.sums_of(arith, Terms { lanes, part }, |[g, w, x]| (g * w, x))
            }
            None => {
                let lanes = [g, x];
                self.sums_of(arith, Terms { lanes, part }, |[g, x]| (g, x))
            }
        }
    }

    /// `split` gives a term's weighted gradient, and its input.
    fn sums_of<const N: usize>(
        self,
        arith: Arith,
        terms: Terms<N>,
        split: impl Fn([Approx; N]) -> (Approx, Approx) + Copy,
    ) -> GradientSums {
        let plain = terms.sum(arith, move |elements| split(elements).0);
        let centred = terms.sum(
            arith,
            #[inline(always)]
            move |elements| {
                let (g, x) = split(elements);
                g * arith.stored(x - self.mean.value)
            },
        );
        // Some kernels sum `g * x`, and subtract the mean's part afterwards.
        let centred = centred.blurred(self.mean.value.abs() * plain.work);
        GradientSums {
            plain,
            projected: self.rstd * (centred - self.mean.error() * plain.value),
        }
    }
}

impl Norm {
    /// A norm that centres its rows by their own statistics, and has a weight and a bias.
    pub fn new(rows: Lanes, groups: usize, channels: usize) -> Self {
        Self {
            rows,
            groups,
            channels,
            centres: true,
            has_bias: true,
            measures: true,
            tracks: false,
            staged: false,
        }
    }

    pub fn model(&self, context: &ModelContext) -> Bounds {
        let arith = context.arith;
        let x = context.input("input");
        let weight = context.optional("weight");
        let bias = if self.has_bias {
            context.optional("bias")
        } else {
            None
        };
        let statistics = self.statistics(context, &x);
        let output = self.output(arith, &x, weight.as_ref(), bias.as_ref(), &statistics);
        let mut bounds = Bounds::of(output);
        if self.tracks && self.rows.length > 0 {
            self.add_running(context, &statistics, &mut bounds);
        }
        let Some(g) = context.upstream() else {
            return bounds;
        };
        let saved: Vec<_> = statistics.iter().map(|row| self.save(arith, row)).collect();
        let backward = Backward {
            norm: self,
            arith,
            x: &x,
            g: &g,
            weight: weight.as_ref(),
            saved,
        };
        let grad = self.rows.errors(|row, lane| backward.fill_input(row, lane));
        let mut bounds = bounds.with("input", grad);
        backward.add_parameters(context, &mut bounds);
        bounds
    }

    /// The number of elements in a channel of a row.
    fn channel_length(&self) -> usize {
        self.rows.length / self.channels.max(1)
    }

    /// The number of rows in each group.
    fn samples(&self) -> usize {
        self.rows.count / self.groups
    }

    /// The channels of a row, or the whole row as one part if there are no parameters.
    fn parts(
        &self,
        row: usize,
        weight: Option<&Operand>,
        bias: Option<&Operand>,
    ) -> impl Iterator<Item = Part> {
        let mut count = 1;
        let mut length = self.rows.length;
        if weight.is_some() || bias.is_some() {
            count = self.channels;
            length = self.channel_length();
        }
        (0..count).map(move |channel| {
            let index = row % self.groups * self.channels + channel;
            Part {
                positions: channel * length..(channel + 1) * length,
                weight: weight.map(|weight| weight.values[index]),
                bias: bias.map(|bias| bias.values[index]),
            }
        })
    }

    fn statistics(&self, context: &ModelContext, x: &Operand) -> Vec<Statistics> {
        let arith = context.arith;
        let length = self.rows.length;
        let eps = Approx::constant(context.call.float("eps"));
        let running = (!self.measures).then(|| super::RUNNING.map(|name| context.input(name)));
        self.rows.map(|row| {
            let elements = self.rows.read(x, row);
            let mean;
            let mut variance;
            if let Some([running_mean, running_variance]) = &running {
                // A kernel may fold these into one scale and one shift, which then cancel.
                mean = running_mean.at(row % self.groups).rounded(4.0);
                variance = running_variance.at(row % self.groups);
            } else if self.centres {
                let moments = Moments::of(arith, &elements);
                mean = moments.mean;
                variance = moments.squares / length as f64;
            } else {
                mean = Approx::default();
                let terms = Terms {
                    lanes: [&elements],
                    part: 0..length,
                };
                variance = terms.sum(arith, |[x]| x * x) / length as f64;
            }
            // Statistics may be stored between two kernels, and the variance taken about such a mean.
            // A variance that overflows on the way is a fault, though.
            if self.measures {
                variance.shared += arith.storage.unit * mean.value * mean.value;
            }
            let storing = variance.value.abs() + eps.value + arith.storage.min_normal;
            let with_eps = Approx {
                shared: variance.shared + storing,
                ..variance + eps
            };
            let has_nan = || elements.values.iter().any(|x| x.is_nan());
            Statistics {
                mean,
                variance,
                rstd: with_eps.rsqrt().share(),
                is_waived: !variance.value.is_finite() && !has_nan(),
            }
        })
    }

    fn output(
        &self,
        arith: Arith,
        x: &Operand,
        weight: Option<&Operand>,
        bias: Option<&Operand>,
        statistics: &[Statistics],
    ) -> Errors {
        self.rows.errors(|row, lane| {
            if statistics[row].is_waived {
                return lane.fill(|_| Approx::WAIVED);
            }
            let x = self.rows.read(x, row);
            let mean = arith.stored(statistics[row].mean);
            let rstd = arith.stored(statistics[row].rstd);
            for part in self.parts(row, weight, bias) {
                lane.combine(
                    part.positions,
                    [&x, &x],
                    #[inline(always)]
                    move |x, _| {
                        let mut y = (x - mean) * rstd;
                        if let Some(weight) = part.weight {
                            y = arith.stored(y) * weight;
                        }
                        if let Some(bias) = part.bias {
                            y = y + bias;
                        }
                        y
                    },
                );
            }
        })
    }

    /// Adds the running statistics, which move toward the mean of each channel's rows.
    fn add_running(&self, context: &ModelContext, statistics: &[Statistics], bounds: &mut Bounds) {
        let arith = context.arith;
        let momentum = Approx::constant(context.call.float("momentum"));
        let samples = self.samples();
        let mut add = |name: &str, measured: &(dyn Fn(&Statistics) -> Approx + Sync)| {
            let before = context.input(name);
            let after = Errors::collect(self.groups, self.rows.length * samples, |channel| {
                let row = |sample: usize| &statistics[sample * self.groups + channel];
                if (0..samples).any(|sample| row(sample).is_waived) {
                    return Approx::WAIVED;
                }
                let kept = arith.stored((1.0 - momentum) * before.at(channel));
                let total = arith.sum(samples, |sample| {
                    arith.stored(kept + arith.stored(measured(row(sample))) * momentum)
                });
                total / samples as f64
            });
            bounds.after.insert(name.into(), after);
        };
        let count = self.rows.length as f64;
        add("running_mean", &|row| row.mean);
        add("running_var", &|row| row.variance * count / (count - 1.0));
    }

    fn save(&self, arith: Arith, row: &Statistics) -> Saved {
        let mut mean = row.mean;
        if self.measures {
            mean = arith.stored(mean).share();
        }
        // Stored differences from one mean round alike, as if the mean itself were off.
        if self.centres {
            mean.shared += 0.5 / row.rstd.value;
        }
        Saved {
            mean,
            rstd: arith.stored(row.rstd).share(),
        }
    }
}

/// What the backward pass reads.
struct Backward<'a> {
    norm: &'a Norm,
    arith: Arith,
    x: &'a Operand<'a>,
    g: &'a Operand<'a>,
    weight: Option<&'a Operand<'a>>,
    /// By row.
    saved: Vec<Saved>,
}

impl Backward<'_> {
    /// Fills in one row of the input's gradient.
    fn fill_input(&self, row: usize, lane: &mut Lane) {
        let Self { norm, arith, .. } = *self;
        let g = norm.rows.read(self.g, row);
        let saved = self.saved[row];
        if !norm.measures {
            for part in norm.parts(row, self.weight, None) {
                lane.combine(part.positions, [&g, &g], |g, _| {
                    saved.rstd * part.weight.map_or(g, |weight| g * weight)
                });
            }
            return;
        }
        // Differentiating the reciprocal root cubes it, which may underflow.
        if saved.rstd.value.powi(3) < arith.working.min_normal {
            return lane.fill(|_| Approx::UNKNOWN);
        }
        let x = norm.rows.read(self.x, row);
        let count = norm.rows.length;
        let weights = self.weight_of_each_element(row);
        let sums = saved.sums(arith, 0..count, &g, &x, weights.as_ref());
        // PyTorch composes the rest of stored steps where the layouts differ.
        let mean_of_g = if norm.centres {
            arith.stored(sums.plain / count as f64)
        } else {
            Approx::default()
        };
        let slope_along_x = arith.stored(sums.projected / count as f64 * saved.rstd);
        for part in norm.parts(row, self.weight, None) {
            lane.combine(
                part.positions,
                [&x, &g],
                #[inline(always)]
                move |x, mut g| {
                    if let Some(weight) = part.weight {
                        g = g * weight;
                    }
                    let along_x = arith.stored(arith.stored(x - saved.mean) * slope_along_x);
                    saved.rstd * (arith.stored(g - along_x) - mean_of_g)
                },
            );
        }
    }

    fn weight_of_each_element(&self, row: usize) -> Option<Elements<'static>> {
        let weight = self.weight?;
        let mut weights = Vec::with_capacity(self.norm.rows.length);
        for part in self.norm.parts(row, Some(weight), None) {
            weights.extend(repeat_n(part.weight?, part.positions.len()));
        }
        Some(Elements::exact(weights))
    }

    /// Adds the gradients of the weight and the bias, if they are wanted.
    fn add_parameters(&self, context: &ModelContext, bounds: &mut Bounds) {
        let wants_weight = context.wants("weight");
        let wants_bias = self.norm.has_bias && context.wants("bias");
        if !wants_weight && !wants_bias {
            return;
        }
        let rows = &self.norm.rows;
        let g = rows.map(|row| rows.read(self.g, row));
        let g_texture = self.g.texture();
        if wants_weight {
            let x = rows.map(|row| rows.read(self.x, row));
            let texture = Texture::product([g_texture, self.x.texture()]);
            let grad = self.parameter(context, "weight", texture, |row, positions| {
                let sums = self.saved[row].sums(self.arith, positions, &g[row], &x[row], None);
                sums.projected
            });
            bounds.grads.insert("weight".into(), grad);
        }
        if wants_bias {
            let grad = self.parameter(context, "bias", g_texture, |row, positions| {
                let g = &g[row];
                self.arith
                    .sum(positions.len(), |j| g.at(positions.start + j))
            });
            bounds.grads.insert("bias".into(), grad);
        }
    }

    /// The errors of a parameter's gradient, which is a sum over rows. `term` gives what these
    /// positions of a row add to it.
    fn parameter(
        &self,
        context: &ModelContext,
        name: &str,
        texture: Texture,
        term: impl Fn(usize, Range<usize>) -> Approx + Sync,
    ) -> Errors {
        let Self { norm, arith, .. } = *self;
        let length = context.whole.first().len() / context.whole.tensor(name).len().max(1);
        let coefficients = texture.coefficients(length);
        let samples = norm.samples();
        let channel_length = norm.channel_length();
        let storing = if norm.staged {
            0.5 * growth(samples.min(SCATTERED), texture.alike())
        } else {
            0.0
        };
        // In mixed precision, intermediates are narrower than this gradient.
        let narrowing = arith.storage.unit / context.call.tensor(name).dtype.unit();
        let element_errors = |index: usize| {
            let group = index / norm.channels;
            let first = index % norm.channels * channel_length;
            let sum = Sum::of(samples, |sample| {
                let mut part = term(sample * norm.groups + group, first..first + channel_length);
                if norm.staged {
                    part = arith.stored(part);
                }
                part.independent()
            });
            let total = sum
                .total(arith, texture.alike(), 0.0)
                .blurred(coefficients.of_sizes * sum.size);
            let partial = sum.peak.max(sum.size / (samples as f64).sqrt());
            let stored = total.storage() + storing * partial;
            (total.work, stored * narrowing)
        };
        let elements = (0..norm.groups * norm.channels).into_par_iter();
        let (work, stored) = elements.map(element_errors).unzip();
        let mut errors = Errors::new(work, stored, length);
        errors.traits.growth = coefficients.of_result;
        errors
    }
}
