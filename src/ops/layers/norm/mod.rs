//! Normalisations.

use rayon::prelude::*;

use crate::bound::lanes::Lanes;
use crate::bound::sum::Sum;
use crate::bound::texture::Texture;
use crate::bound::{Approx, Bounds, Errors, Operand, Scene};
use crate::ops::check::{self, Invalid, invalid};
use crate::ops::maths::reduce::Moments;
use crate::ops::split::Rows;
use crate::ops::{Attr, Call, Op, Output, same_shape};
use crate::tensor::{DType, numel};

pub fn ops() -> Vec<Op> {
    let group = "input: Tensor, num_groups: int, weight: Tensor = none, bias: Tensor = none, \
        eps: float = 1e-5";
    let layer = "input: Tensor, normalized_shape: int[], weight: Tensor = none, \
        bias: Tensor = none, eps: float = 1e-5";
    vec![
        Op {
            pieces: Some(group_pieces),
            ..Op::new("group_norm", group, group_shape, |scene| {
                let (shape, groups) =
                    (&scene.call.first().shape, scene.call.int("num_groups") as usize);
                let (channels, inner) = (shape[1] / groups, numel(&shape[2..]));
                Ok(Norm { rows: shape[0] * groups, groups, channels, inner }.model(scene))
            })
            .rows(|_| Rows::of_input(1))
        },
        Op::new("layer_norm", layer, layer_shape, |scene| {
            let (outer, inner) = scene.call.first().shape.split_at(layer_rows(scene.call).axes);
            Ok(Norm { rows: numel(outer), groups: 1, channels: numel(inner), inner: 1 }
                .model(scene))
        })
        .rows(layer_rows),
    ]
}

fn group_shape(call: &Call) -> Result<Vec<Output>, Invalid> {
    check::rank(call.first(), 2..=usize::MAX, "[N, C, ...]")?;
    let (channels, groups) = (call.first().shape[1], check::at_least(call, "num_groups", 1)?[0]);
    if channels % groups != 0 {
        let divisors: Vec<_> =
            (1..=channels.min(4096)).filter(|n| channels % n == 0).take(12).collect();
        let problem = format!("{groups} groups do not divide the {channels} channels");
        return Err(invalid(
            "num_groups",
            problem,
            format!("use a divisor of {channels}: {divisors:?}"),
        ));
    }
    affine(call, &[channels])
}

fn layer_shape(call: &Call) -> Result<Vec<Output>, Invalid> {
    let (shape, normalized) = (&call.first().shape, check::at_least(call, "normalized_shape", 0)?);
    if normalized.is_empty() || !shape.ends_with(&normalized) {
        let problem = format!("the input's shape {shape:?} does not end in {normalized:?}");
        return Err(invalid("normalized_shape", problem, "list the input's last sizes"));
    }
    affine(call, &normalized)
}

fn layer_rows(call: &Call) -> Rows {
    Rows::of_input(call.first().rank() - call.ints("normalized_shape").len())
}

fn affine(call: &Call, shape: &[usize]) -> Result<Vec<Output>, Invalid> {
    for name in ["weight", "bias"] {
        check::shape(call, name, shape)?;
        // Mixed precision keeps these in float32 beside a narrower input.
        if call
            .optional(name)
            .is_some_and(|t| t.dtype != DType::F32 || call.first().dtype.size() > 4)
        {
            check::same_dtype(call, &[name])?;
        }
    }
    same_shape(call)
}

/// One sample of a large group norm is itself too large, so it is cut between its groups.
fn group_pieces(call: &Call, budget: usize) -> Vec<Call> {
    let (input, groups) = (call.first(), call.int("num_groups") as usize);
    let sample = numel(&input.shape[1..]);
    if sample <= budget || input.len() == 0 {
        return Rows::of_input(1).cut(call, input.len(), budget);
    }
    let (step, width) = ((budget / (sample / groups)).max(1), input.shape[1] / groups);
    let piece = |batch: usize, first: usize| {
        let (mut piece, count) = (call.clone(), step.min(groups - first));
        piece.set("num_groups", Attr::Int(count as i64));
        for tensor in piece.tensors_mut() {
            if tensor.name == "input" {
                tensor.start = batch * sample + first * (sample / groups);
                tensor.shape[..2].copy_from_slice(&[1, count * width]);
            } else {
                (tensor.start, tensor.shape) = (first * width, vec![count * width]);
            }
        }
        piece
    };
    (0..input.shape[0]).flat_map(|n| (0..groups).step_by(step).map(move |g| piece(n, g))).collect()
}

/// The input as `[rows, channels, inner]`. Each row is normalised, and belongs to one of `groups`
/// in turn. Each channel of a group has a weight and a bias.
struct Norm {
    rows: usize,
    groups: usize,
    channels: usize,
    inner: usize,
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
    fn model(&self, scene: &Scene) -> Bounds {
        let (x, arith, length) = (scene.input("input"), scene.arith, self.channels * self.inner);
        let (weight, bias) = (scene.optional("weight"), scene.optional("bias"));
        let lanes = Lanes::new(&[self.rows, length], &[1]);
        let eps = Approx::constant(scene.call.float("eps"));
        let statistics = lanes.map(|row| {
            let moments = Moments::of(arith, length, |j| x.at(row * length + j));
            (moments.mean, (moments.squares / length as f64 + eps).rsqrt().share())
        });
        let parameter = |of: &Option<Operand>, row: usize, j: usize| {
            of.as_ref().map(|of| of.values[row % self.groups * self.channels + j / self.inner])
        };
        let bounds = Bounds::of(lanes.errors(|row, lane| {
            let (mut mean, rstd) = statistics[row];
            // Statistics may be stored between two kernels, as in PyTorch's on CUDA. That is sound
            // while the mean is within a few deviations of zero.
            mean.shared += mean.value.abs().min(4.0 / rstd.value);
            let rstd = arith.stored(rstd);
            lane.fill(|j| {
                let y = (x.at(row * length + j) - mean) * rstd;
                let y = parameter(&weight, row, j).map_or(y, |w| arith.stored(y) * w);
                parameter(&bias, row, j).map_or(y, |b| y + b)
            });
        }));
        let Some(g) = scene.upstream() else { return bounds };
        let save = |&(mean, rstd)| Saved {
            mean: arith.stored(mean).share(),
            rstd: arith.stored(rstd).share(),
        };
        let saved: Vec<_> = statistics.iter().map(save).collect();
        let grad = lanes.errors(|row, lane| {
            let (x, saved) = (|j| x.at(row * length + j), saved[row]);
            let pulled = |j| match parameter(&weight, row, j) {
                Some(w) => g.at(row * length + j) * w,
                None => g.at(row * length + j),
            };
            let (plain, projected) = saved.project(scene, length, pulled, x);
            let (shift, tilt) = (plain / length as f64, projected / length as f64 * saved.rstd);
            lane.fill(|j| saved.rstd * (pulled(j) - shift - (x(j) - saved.mean) * tilt));
        });
        self.parameters(scene, &x, &g, &saved, bounds.with("input", grad))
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
        let of_g = Texture::of(&g.values, g.shape);
        let of_both = Texture::product([of_g, Texture::of(&x.values, x.shape)]);
        for (name, texture) in [("weight", of_both), ("bias", of_g)] {
            if !scene.wants(name) {
                continue;
            }
            let length = scene.whole.first().len() / scene.whole.tensor(name).len().max(1);
            let (of_sizes, of_result) = texture.coefficients(length);
            let total = |index: usize| {
                let sum = Sum::of(self.rows / self.groups, |sample| {
                    let row = sample * self.groups + index / self.channels;
                    let first = (row * self.channels + index % self.channels) * self.inner;
                    let (g, x) = (|j| g.at(first + j), |j| x.at(first + j));
                    match name {
                        "weight" => saved[row].project(scene, self.inner, g, x).1.independent(),
                        _ => scene.arith.sum(self.inner, g).independent(),
                    }
                });
                sum.total(scene.arith, texture.alike(), 0.0).blurred(of_sizes * sum.size).planes()
            };
            let (work, stored) =
                (0..self.groups * self.channels).into_par_iter().map(total).unzip();
            let mut errors = Errors::new(work, stored, length);
            errors.traits.growth = of_result;
            bounds = bounds.with(name, errors);
        }
        bounds
    }
}
