//! The error model and the kinks of sampling on a grid.

use rayon::prelude::*;

use super::sampler::{Corner, Sampler};
use crate::ops::bound::linear::SCATTERED;
use crate::ops::bound::sum::growth;
use crate::ops::bound::texture::Texture;
use crate::ops::bound::{Approx, Bounds, Errors, ModelContext, Operand};
use crate::ops::kinks::{Accepted, Query};
use crate::ops::layers::WAIVED;
use crate::ops::layers::filter::{self, Filter};
use crate::tensor::numel;

impl Sampler<'_> {
    /// Where a point's channel starts in the input, and the index of its output.
    fn place(&self, point: usize, channel: usize) -> (usize, usize) {
        let image = point / self.points * self.channels + channel;
        (
            image * numel(self.plane),
            image * self.points + point % self.points,
        )
    }

    /// The point and the channel of an output.
    fn source(&self, output: usize) -> (usize, usize) {
        let image = output / self.points;
        (
            image / self.channels * self.points + output % self.points,
            image % self.channels,
        )
    }
}

/// Those of the corners that lie in the image.
fn pixels(corners: &[Corner]) -> impl Iterator<Item = (usize, Approx)> {
    corners
        .iter()
        .filter_map(|&(pixel, weight)| Some((pixel?, weight)))
}

fn is_on_pixel(at: Approx) -> bool {
    (at.value - at.value.round()).abs() <= filter::reach(at)
}

/// The size of a blend of the plane that begins at `start`. Each step of it may be stored.
fn blend(context: &ModelContext, x: &Operand, start: usize, corners: &[Corner]) -> Approx {
    let term = |(pixel, weight)| {
        filter::term(
            context.arith.stored(weight),
            filter::size(x.at(start + pixel)),
        )
    };
    let sum = pixels(corners)
        .map(term)
        .fold(Approx::default(), |sum, term| sum + term);
    Approx {
        shared: sum.storage() + 2.0 * sum.value,
        noise: 0.0,
        ..sum
    }
}

pub fn model(context: &ModelContext) -> Bounds {
    let (sampler, x, grid) = (
        Sampler::new(context.call),
        context.input("input"),
        context.input("grid"),
    );
    let rank = sampler.plane.len();
    let locate = |point| sampler.locate(&grid.values, point);
    let corners_of = |point| Some(sampler.corners(&locate(point)?, None));
    let corners: Vec<_> = (0..grid.values.len() / rank)
        .into_par_iter()
        .map(corners_of)
        .collect();
    let (count, taps) = (
        corners.len() * sampler.channels,
        sampler.filter.map_or(1.0, |f| 2.0 * f.radius()),
    );
    let output = Errors::collect(count, taps.powi(rank as i32) as usize, |output| {
        let (point, channel) = sampler.source(output);
        let (start, Some(corners)) = (sampler.place(point, channel).0, &corners[point]) else {
            return WAIVED;
        };
        match sampler.filter {
            Some(_) => filter::verdict(blend(context, &x, start, corners)),
            // A chain is not asked about its kinks.
            None if corners.len() > 1 && context.margin.is_some() => WAIVED,
            None => pixels(corners)
                .next()
                .map_or(Approx::default(), |(at, _)| x.at(start + at)),
        }
    });
    let mut bounds = Bounds::of(if sampler.filter.is_some() {
        output
    } else {
        output.copied()
    });
    let Some(g) = context.upstream() else {
        return bounds;
    };
    bounds = bounds.with("input", scatter(context, &sampler, &g, &corners));
    if sampler.filter.is_none() || !context.wants("grid") {
        return bounds;
    }
    let slope = |index: usize| {
        let (point, axis) = (index / rank, rank - 1 - index % rank);
        let Some(at) = locate(point) else {
            return Approx::UNKNOWN;
        };
        if context.margin.is_some() && is_on_pixel(at[axis]) {
            return Approx::UNKNOWN;
        }
        let corners = sampler.corners(&at, Some(axis));
        context.arith.sum(sampler.channels, |channel| {
            let (start, output) = sampler.place(point, channel);
            blend(context, &x, start, &corners) * filter::size(g.at(output))
        })
    };
    bounds.with(
        "grid",
        Errors::collect(grid.values.len(), sampler.channels, slope),
    )
}

/// The errors of the input's gradient, into which every point adds its upstream value.
fn scatter(
    context: &ModelContext,
    sampler: &Sampler,
    g: &Operand,
    corners: &[Option<Vec<Corner>>],
) -> Errors {
    let (plane, alike) = (
        numel(sampler.plane),
        Texture::of(&g.values, g.shape).alike(),
    );
    let mut sums = vec![(Approx::default(), 0_usize); context.call.first().len()];
    sums.par_chunks_mut(plane)
        .enumerate()
        .for_each(|(image, sums)| {
            for output in image * sampler.points..(image + 1) * sampler.points {
                let Some(corners) = &corners[sampler.source(output).0] else {
                    return sums.fill((Approx::UNKNOWN, 0));
                };
                for (pixel, weight) in pixels(corners) {
                    let term = match sampler.filter {
                        Some(_) => {
                            filter::term(context.arith.stored(weight), filter::size(g.at(output)))
                        }
                        None if corners.len() == 1 => filter::size(g.at(output)),
                        // Either candidate may get it.
                        None => Approx::UNKNOWN,
                    };
                    let (sum, count) = sums[pixel];
                    sums[pixel] = (
                        Approx {
                            work: sum.work + term.work,
                            ..sum + term
                        },
                        count + 1,
                    );
                }
            }
        });
    let length = sums.iter().map(|sum| sum.1).max().unwrap_or(0);
    Errors::collect(sums.len(), length, |index| {
        let (sum, count) = sums[index];
        let storing = 1.0 + 0.5 * growth(count.min(SCATTERED), alike);
        Approx {
            shared: sum.shared + storing * sum.value,
            ..sum.rounded(growth(count, alike))
        }
    })
}

/// Halfway between two pixels, either is the nearest. On a pixel, and at the edges where padding
/// begins, a linear blend has a slope on either side, and anything between them is right.
pub fn kinks(query: &Query) -> Accepted {
    let sampler = Sampler::new(query.call);
    let [x, grid] = ["input", "grid"].map(|name| query.input(name).view().to_values());
    match (query.tensor.as_str(), sampler.filter, query.upstream()) {
        ("output", None, _) => Accepted::where_(query, |output| {
            let ((point, channel), got) = (sampler.source(output), query.got.at(output));
            let start = sampler.place(point, channel).0;
            let is_copy = |&(pixel, _): &Corner| {
                let value = pixel.map_or(0.0, |pixel| x[start + pixel]);
                value == got || (value.is_nan() && got.is_nan())
            };
            sampler
                .locate(&grid, point)
                .is_some_and(|at| sampler.corners(&at, None).iter().any(is_copy))
        }),
        ("grad.grid", Some(Filter::Linear), Some(g)) => {
            let g = g.view().to_values();
            let nearest = |&index: &usize| {
                let (least, most) =
                    slopes(&sampler, [&x, &grid, &g], index, query.got.dtype.unit())?;
                Some((index, query.got.at(index).max(least).min(most)))
            };
            Accepted {
                values: query.wrong.par_iter().filter_map(nearest).collect(),
                note: None,
            }
        }
        _ => Accepted::default(),
    }
}

/// The range of an element of the grid's gradient, if its coordinate is within rounding of a kink.
fn slopes(
    sampler: &Sampler,
    [x, grid, g]: [&[f64]; 3],
    index: usize,
    unit: f64,
) -> Option<(f64, f64)> {
    let rank = sampler.plane.len();
    let (point, axis) = (index / rank, rank - 1 - index % rank);
    let mut at = sampler.locate(grid, point)?;
    let edge = Some(at[axis]).filter(|&at| is_on_pixel(at))?.value.round();
    let blur = at.iter().map(|&at| filter::reach(at)).sum::<f64>();
    let [left, right] = [-0.25, 0.25].map(|side| {
        at[axis].value = edge + side;
        let (corners, mut slope, mut size) = (sampler.corners(&at, Some(axis)), 0.0, 0.0);
        for (start, output) in (0..sampler.channels).map(|channel| sampler.place(point, channel)) {
            for (pixel, weight) in pixels(&corners) {
                let pull = g[output] * x[start + pixel];
                slope += pull * weight.value;
                size += pull.abs()
                    * (4.0 * unit * weight.value.abs() + blur * sampler.plane[axis] as f64);
            }
        }
        (slope - size, slope + size)
    });
    let range = (left.0.min(right.0), left.1.max(right.1));
    // A pixel that is not finite, on either side, leaves no slope to hold a kernel to.
    let is_finite = (left.0 + right.0).is_finite();
    Some(if is_finite {
        range
    } else {
        (f64::NAN, f64::NAN)
    })
}
