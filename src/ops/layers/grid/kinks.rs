//! The kinks of sampling on a grid.

use rayon::prelude::*;

use super::sampler::{Corner, Sampler, is_on_pixel, pixels};
use crate::ops::kinks::{Accepted, Query};
use crate::ops::layers::filter::{self, Filter};
use crate::ops::layers::is_copy;

pub fn kinks(query: &Query) -> Accepted {
    let sampler = Sampler::new(query.call);
    if sampler.filter.is_none() && query.tensor.is_output("output") {
        either_neighbour(query, &sampler)
    } else if sampler.filter == Some(Filter::Linear) && query.tensor.is_gradient_of("grid") {
        either_slope(query, &sampler)
    } else {
        Accepted::default()
    }
}

fn values(query: &Query, name: &str) -> Vec<f64> {
    query.input(name).view().to_values()
}

/// Halfway between two pixels, either is the nearest.
fn either_neighbour(query: &Query, sampler: &Sampler) -> Accepted {
    let x = values(query, "input");
    let grid = values(query, "grid");
    Accepted::where_(query, |output| {
        let Some(at) = sampler.locate(&grid, sampler.point_of_output(output)) else {
            return false;
        };
        let start = sampler.image_start_of_output(output);
        let was_taken = |corner: &Corner| {
            let value = corner.pixel.map_or(0.0, |pixel| x[start + pixel]);
            is_copy(value, query.got.at(output))
        };
        sampler.corners(&at, None).iter().any(was_taken)
    })
}

/// On a pixel, and at the edges where padding begins, a linear blend has a slope on either side,
/// and anything between them is right.
fn either_slope(query: &Query, sampler: &Sampler) -> Accepted {
    let Some(upstream) = query.upstream() else {
        return Accepted::default();
    };
    let slopes = Slopes {
        sampler,
        x: values(query, "input"),
        grid: values(query, "grid"),
        g: upstream.view().to_values(),
        unit: query.got.dtype.unit(),
    };
    let nearest_valid = |&index: &usize| {
        let valid = slopes.at_kink(index)?;
        Some((index, query.got.at(index).max(valid.least).min(valid.most)))
    };
    Accepted {
        values: query.wrong.par_iter().filter_map(nearest_valid).collect(),
        note: None,
    }
}

struct Interval {
    least: f64,
    most: f64,
}

/// Computes the grid's gradient on either side of a kink.
struct Slopes<'a> {
    sampler: &'a Sampler<'a>,
    x: Vec<f64>,
    grid: Vec<f64>,
    g: Vec<f64>,
    /// The roundoff of the gradient's dtype.
    unit: f64,
}

impl Slopes<'_> {
    /// The range of an element of the gradient, if its coordinate is within rounding of a kink.
    fn at_kink(&self, index: usize) -> Option<Interval> {
        let point = index / self.sampler.rank();
        let axis = self.sampler.axis_of_coordinate(index);
        let mut at = self.sampler.locate(&self.grid, point)?;
        if !is_on_pixel(at[axis]) {
            return None;
        }
        let edge = at[axis].value.round();
        let blur = at.iter().map(|&at| filter::reach(at)).sum::<f64>();
        let [left, right] = [-0.25, 0.25].map(|side| {
            at[axis].value = edge + side;
            let corners = self.sampler.corners(&at, Some(axis));
            self.slope(point, &corners, blur * self.sampler.plane[axis] as f64)
        });
        // A pixel that is not finite, on either side, leaves no slope to hold a kernel to.
        if !(left.least + right.least).is_finite() {
            return Some(Interval {
                least: f64::NAN,
                most: f64::NAN,
            });
        }
        Some(Interval {
            least: left.least.min(right.least),
            most: left.most.max(right.most),
        })
    }

    /// The slope that `corners` give, where rounded coordinates move each weight by `weight_error`.
    fn slope(&self, point: usize, corners: &[Corner], weight_error: f64) -> Interval {
        let mut slope = 0.0;
        let mut slack = 0.0;
        for channel in 0..self.sampler.channels {
            let start = self.sampler.image_start(point, channel);
            let g = self.g[self.sampler.output_index(point, channel)];
            for (pixel, weight) in pixels(corners) {
                let product = g * self.x[start + pixel];
                slope += product * weight.value;
                slack += product.abs() * (4.0 * self.unit * weight.value.abs() + weight_error);
            }
        }
        Interval {
            least: slope - slack,
            most: slope + slack,
        }
    }
}
