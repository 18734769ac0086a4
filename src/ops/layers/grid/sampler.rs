//! The pixels that a point of a grid reads, and their weights.
//!
//! Points are numbered over the whole batch. An image is one channel of one sample.

use crate::ops::Call;
use crate::ops::bound::Approx;
use crate::ops::layers::filter::{self, Filter};
use crate::tensor::numel;

/// Past this many pixels from the image, float32 cannot tell one pixel from the next.
const FARTHEST: f64 = (1 << 22) as f64;

#[derive(Clone, Copy, PartialEq)]
enum Padding {
    Zeros,
    Border,
    Reflection,
}

pub struct Sampler<'a> {
    /// `None` for the nearest pixel.
    pub filter: Option<Filter>,
    padding: Padding,
    align_corners: bool,
    pub plane: &'a [usize],
    pub channels: usize,
    pub points_per_sample: usize,
}

/// A pixel that a point reads.
#[derive(Clone, Copy)]
pub struct Corner {
    /// Its index within the image, or `None` outside it.
    pub pixel: Option<usize>,
    pub weight: Approx,
}

/// A coordinate that the padding has brought into the image.
struct Folded {
    at: f64,
    /// Its derivative by the coordinate that was given.
    slope: f64,
}

/// The pixel and the weight of each corner that lies in the image.
pub fn pixels(corners: &[Corner]) -> impl Iterator<Item = (usize, Approx)> {
    corners
        .iter()
        .filter_map(|corner| Some((corner.pixel?, corner.weight)))
}

/// Whether a coordinate is within rounding of a whole number.
pub fn is_on_pixel(at: Approx) -> bool {
    (at.value - at.value.round()).abs() <= filter::reach(at)
}

impl<'a> Sampler<'a> {
    pub fn new(call: &'a Call) -> Self {
        let input = &call.first().shape;
        let grid = &call.tensor("grid").shape;
        let filter = match call.text("mode") {
            "nearest" => None,
            "bicubic" => Some(Filter::CUBIC),
            _ => Some(Filter::Linear),
        };
        let padding = match call.text("padding_mode") {
            "border" => Padding::Border,
            "reflection" => Padding::Reflection,
            _ => Padding::Zeros,
        };
        Self {
            filter,
            padding,
            align_corners: call.flag("align_corners"),
            plane: &input[2..],
            channels: input[1],
            points_per_sample: numel(&grid[1..grid.len() - 1]),
        }
    }

    pub fn rank(&self) -> usize {
        self.plane.len()
    }

    fn image(&self, point: usize, channel: usize) -> usize {
        point / self.points_per_sample * self.channels + channel
    }

    /// Where the image that a point reads in a channel starts in the input.
    pub fn image_start(&self, point: usize, channel: usize) -> usize {
        self.image(point, channel) * numel(self.plane)
    }

    pub fn output_index(&self, point: usize, channel: usize) -> usize {
        self.image(point, channel) * self.points_per_sample + point % self.points_per_sample
    }

    pub fn point_of_output(&self, output: usize) -> usize {
        let sample = output / self.points_per_sample / self.channels;
        sample * self.points_per_sample + output % self.points_per_sample
    }

    /// Where the image that an output reads starts in the input.
    pub fn image_start_of_output(&self, output: usize) -> usize {
        output / self.points_per_sample * numel(self.plane)
    }

    /// The axis of an element of the grid, which lists the last axis first.
    pub fn axis_of_coordinate(&self, index: usize) -> usize {
        self.rank() - 1 - index % self.rank()
    }

    /// Pixels per unit of the grid.
    fn gain(&self, axis: usize) -> f64 {
        (self.plane[axis] as f64 - f64::from(self.align_corners)) / 2.0
    }

    /// A point's coordinates in pixels, unless one is not finite or is too far away to have a pixel.
    pub fn locate(&self, grid: &[f64], point: usize) -> Option<Vec<Approx>> {
        let along = |axis: usize| {
            let given = grid[(point + 1) * self.rank() - 1 - axis];
            let size = self.plane[axis] as f64;
            let mut at = given * self.gain(axis) + (size - 1.0) / 2.0;
            let reflects = self.padding == Padding::Reflection;
            if !reflects {
                // Anywhere well outside reads the same.
                at = at.clamp(-8.0, size + 8.0);
            }
            let folding = if reflects { 2.0 } else { 1.0 };
            let error = folding * (2.0 * at.abs() + size);
            (given.is_finite() && at.abs() < FARTHEST).then(|| Approx::exact(at).blurred(error))
        };
        (0..self.rank()).map(along).collect()
    }

    /// Applies the padding to a coordinate.
    fn fold(&self, axis: usize, at: f64) -> Folded {
        let mut folded = match self.padding {
            Padding::Zeros => return Folded { at, slope: 1.0 },
            Padding::Border => Folded { at, slope: 1.0 },
            Padding::Reflection => self.reflect(axis, at),
        };
        let last = self.plane[axis] as f64 - 1.0;
        let is_inside = 0.0 < folded.at && folded.at < last;
        if !is_inside {
            folded.slope = 0.0;
        }
        folded.at = folded.at.clamp(0.0, last);
        folded
    }

    fn reflect(&self, axis: usize, at: f64) -> Folded {
        let span = 2.0 * self.gain(axis);
        if span == 0.0 {
            return Folded {
                at: 0.0,
                slope: 0.0,
            };
        }
        let last = self.plane[axis] as f64 - 1.0;
        let edge = (last - span) / 2.0;
        let phase = (at - edge).rem_euclid(2.0 * span);
        if phase < span {
            Folded {
                at: edge + phase,
                slope: 1.0,
            }
        } else {
            Folded {
                at: edge + 2.0 * span - phase,
                slope: -1.0,
            }
        }
    }

    /// The positions read on one axis, with their weights or, for `slopes`, the derivatives of
    /// those by the grid. For the nearest pixel they are the candidates, each with a weight of 1.
    fn taps(&self, axis: usize, at: Approx, slopes: bool) -> Vec<Corner> {
        let size = self.plane[axis] as f64;
        let pixel = |at: f64| (0.0..size).contains(&at).then_some(at as usize);
        let folded = self.fold(axis, at.value);
        let Some(filter) = self.filter else {
            let reach = filter::reach(at);
            let first = (folded.at - reach).round() as i64;
            let last = (folded.at + reach).round() as i64;
            let candidate = |position: i64| Corner {
                pixel: pixel(position as f64),
                weight: Approx::exact(1.0),
            };
            return (first..=last).map(candidate).collect();
        };
        // The linear filter pads the coordinate, and the cubic one each of its taps.
        let is_linear = filter == Filter::Linear;
        let centre = if is_linear { folded.at } else { at.value };
        let direction = if is_linear { folded.slope } else { 1.0 };
        let corner = |tap: filter::Tap| {
            let mut position = tap.position as f64;
            if !is_linear {
                position = self.fold(axis, position).at;
            }
            let weight = if slopes {
                tap.slope * (direction * self.gain(axis))
            } else {
                tap.weight
            };
            Corner {
                pixel: pixel(position),
                weight,
            }
        };
        filter.taps(at.with_value(centre)).map(corner).collect()
    }

    /// The pixels that a point reads, with their weights, or the derivatives of those along an axis.
    pub fn corners(&self, at: &[Approx], derivative: Option<usize>) -> Vec<Corner> {
        let mut corners = vec![Corner {
            pixel: Some(0),
            weight: Approx::exact(1.0),
        }];
        for (axis, size) in self.plane.iter().enumerate() {
            let taps = self.taps(axis, at[axis], derivative == Some(axis));
            let mut extended = Vec::with_capacity(corners.len() * taps.len());
            for corner in &corners {
                for tap in &taps {
                    let both = corner.pixel.zip(tap.pixel);
                    extended.push(Corner {
                        pixel: both.map(|(outer, position)| outer * size + position),
                        weight: corner.weight * tap.weight,
                    });
                }
            }
            corners = extended;
        }
        corners
    }
}
