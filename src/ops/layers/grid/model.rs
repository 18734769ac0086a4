//! The error model of sampling on a grid.

use rayon::prelude::*;

use super::sampler::{Corner, Sampler, is_on_pixel, pixels};
use crate::ops::bound::linear::SCATTERED;
use crate::ops::bound::sum::growth;
use crate::ops::bound::{Approx, Arith, Bounds, Errors, ModelContext, Operand};
use crate::ops::layers::filter;
use crate::tensor::numel;

/// The corners of each point of the grid, or `None` for a point that cannot be located.
type Points = [Option<Vec<Corner>>];

pub fn model(context: &ModelContext) -> Bounds {
    let sampler = Sampler::new(context.call);
    let x = context.input("input");
    let grid = context.input("grid").values;
    let corners_of = |point| Some(sampler.corners(&sampler.locate(&grid, point)?, None));
    let points: Vec<_> = (0..grid.len() / sampler.rank())
        .into_par_iter()
        .map(corners_of)
        .collect();
    let bounds = Bounds::of(output_errors(context, &sampler, &x, &points));
    let Some(g) = context.upstream() else {
        return bounds;
    };
    let bounds = bounds.with("input", input_gradient(context, &sampler, &g, &points));
    if sampler.filter.is_none() || !context.wants("grid") {
        return bounds;
    }
    bounds.with("grid", grid_gradient(context, &sampler, &x, &grid, &g))
}

/// The size of a blend of the image that begins at `start`. Each step of it may be stored.
fn blend(arith: Arith, x: &Operand, start: usize, corners: &[Corner]) -> Approx {
    let mut sum = Approx::default();
    for (pixel, weight) in pixels(corners) {
        sum = sum + filter::term(arith.stored(weight), x.at(start + pixel).abs());
    }
    Approx {
        shared: sum.storage() + 2.0 * sum.value,
        noise: 0.0,
        ..sum
    }
}

fn output_errors(
    context: &ModelContext,
    sampler: &Sampler,
    x: &Operand,
    points: &Points,
) -> Errors {
    let blends = sampler.filter.is_some();
    let taps_per_axis = sampler.filter.map_or(1.0, |filter| 2.0 * filter.radius());
    let taps = taps_per_axis.powi(sampler.rank() as i32) as usize;
    let errors = Errors::collect(points.len() * sampler.channels, taps, |output| {
        let Some(corners) = &points[sampler.point_of_output(output)] else {
            return Approx::WAIVED;
        };
        let start = sampler.image_start_of_output(output);
        if blends {
            return filter::waive_if_infinite(blend(context.arith, x, start, corners));
        }
        // A chain is not asked about its kinks.
        if corners.len() > 1 && context.margin.is_some() {
            return Approx::WAIVED;
        }
        match pixels(corners).next() {
            Some((pixel, _)) => x.at(start + pixel),
            None => Approx::default(),
        }
    });
    if blends { errors } else { errors.copied() }
}

/// The terms that have been scattered into one pixel.
#[derive(Clone, Copy, Default)]
struct Scattered {
    sum: Approx,
    count: usize,
}

impl Scattered {
    /// The addition's own rounding is left out. It is counted once the number of terms is known.
    fn add(&mut self, term: Approx) {
        self.sum = Approx {
            work: self.sum.work + term.work,
            ..self.sum + term
        };
        self.count += 1;
    }
}

/// The errors of the input's gradient, into which every point adds its upstream value.
fn input_gradient(
    context: &ModelContext,
    sampler: &Sampler,
    g: &Operand,
    points: &Points,
) -> Errors {
    let scatter_image = |(image, sums): (usize, &mut [Scattered])| {
        let count = sampler.points_per_sample;
        for output in image * count..(image + 1) * count {
            let Some(corners) = &points[sampler.point_of_output(output)] else {
                sums.fill(Scattered {
                    sum: Approx::UNKNOWN,
                    count: 0,
                });
                return;
            };
            let size = g.at(output).abs();
            for (pixel, weight) in pixels(corners) {
                sums[pixel].add(if sampler.filter.is_some() {
                    filter::term(context.arith.stored(weight), size)
                } else if corners.len() == 1 {
                    size
                } else {
                    // Either candidate for the nearest pixel may get it.
                    Approx::UNKNOWN
                });
            }
        }
    };
    let mut sums = vec![Scattered::default(); context.call.first().len()];
    let images = sums.par_chunks_mut(numel(sampler.plane)).enumerate();
    images.for_each(scatter_image);

    let alike = g.texture().alike();
    let length = sums.iter().map(|pixel| pixel.count).max().unwrap_or(0);
    Errors::collect(sums.len(), length, |index| {
        let Scattered { sum, count } = sums[index];
        let storing = 1.0 + 0.5 * growth(count.min(SCATTERED), alike);
        let mut total = sum.rounded(growth(count, alike));
        total.shared += storing * sum.value;
        total
    })
}

fn grid_gradient(
    context: &ModelContext,
    sampler: &Sampler,
    x: &Operand,
    grid: &[f64],
    g: &Operand,
) -> Errors {
    Errors::collect(grid.len(), sampler.channels, |index| {
        let point = index / sampler.rank();
        let axis = sampler.axis_of_coordinate(index);
        let Some(at) = sampler.locate(grid, point) else {
            return Approx::UNKNOWN;
        };
        if context.margin.is_some() && is_on_pixel(at[axis]) {
            return Approx::UNKNOWN;
        }
        let corners = sampler.corners(&at, Some(axis));
        context.arith.sum(sampler.channels, |channel| {
            let start = sampler.image_start(point, channel);
            let slope = blend(context.arith, x, start, &corners);
            slope * g.at(sampler.output_index(point, channel)).abs()
        })
    })
}
