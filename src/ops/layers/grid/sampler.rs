//! The pixels that a point of a grid reads, and their weights.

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
    /// In one sample of the batch.
    pub points: usize,
}

/// A pixel of a plane, or `None` outside it, with its weight.
pub type Corner = (Option<usize>, Approx);

impl<'a> Sampler<'a> {
    pub fn new(call: &'a Call) -> Self {
        let (input, grid) = (&call.first().shape, &call.tensor("grid").shape);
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
        let (align_corners, points) = (call.flag("align_corners"), numel(&grid[1..grid.len() - 1]));
        Self {
            filter,
            padding,
            align_corners,
            plane: &input[2..],
            channels: input[1],
            points,
        }
    }

    /// Pixels per unit of the grid.
    fn gain(&self, axis: usize) -> f64 {
        (self.plane[axis] as f64 - f64::from(self.align_corners)) / 2.0
    }

    /// A point's coordinates in pixels, if it has any. The grid lists the last axis first.
    pub fn locate(&self, grid: &[f64], point: usize) -> Option<Vec<Approx>> {
        let rank = self.plane.len();
        let along = |axis: usize| {
            let (given, size) = (grid[(point + 1) * rank - 1 - axis], self.plane[axis] as f64);
            let at = given * self.gain(axis) + (size - 1.0) / 2.0;
            let at = match self.padding {
                Padding::Reflection => at,
                // Anywhere well outside reads the same.
                _ => at.clamp(-8.0, size + 8.0),
            };
            let folding = if self.padding == Padding::Reflection {
                2.0
            } else {
                1.0
            };
            let error = folding * (2.0 * at.abs() + size);
            (given.is_finite() && at.abs() < FARTHEST).then(|| Approx::exact(at).blurred(error))
        };
        (0..rank).map(along).collect()
    }

    /// Brings a coordinate into the image, and gives the slope of doing so.
    fn fold(&self, axis: usize, at: f64) -> (f64, f64) {
        let (last, span) = (self.plane[axis] as f64 - 1.0, 2.0 * self.gain(axis));
        let (at, slope) = match self.padding {
            Padding::Zeros => return (at, 1.0),
            Padding::Border => (at, 1.0),
            Padding::Reflection if span == 0.0 => (0.0, 0.0),
            Padding::Reflection => {
                let edge = (last - span) / 2.0;
                let phase = (at - edge).rem_euclid(2.0 * span);
                if phase < span {
                    (edge + phase, 1.0)
                } else {
                    (edge + 2.0 * span - phase, -1.0)
                }
            }
        };
        (
            at.clamp(0.0, last),
            if 0.0 < at && at < last { slope } else { 0.0 },
        )
    }

    /// The positions read on one axis, with their weights or, for `slopes`, the derivatives of
    /// those by the grid. For the nearest pixel they are the candidates, each with a weight of 1.
    fn along(&self, axis: usize, at: Approx, slopes: bool) -> Vec<Corner> {
        let inside = |at: f64| {
            (0.0..self.plane[axis] as f64)
                .contains(&at)
                .then_some(at as usize)
        };
        let (folded, direction) = self.fold(axis, at.value);
        let Some(filter) = self.filter else {
            let reach = filter::reach(at);
            let (first, last) = ((folded - reach).round(), (folded + reach).round());
            let candidates = first as i64..=last as i64;
            return candidates
                .map(|at| (inside(at as f64), Approx::exact(1.0)))
                .collect();
        };
        // The linear filter pads the coordinate, and the cubic one each of its taps.
        let is_linear = filter == Filter::Linear;
        let (value, direction) = if is_linear {
            (folded, direction)
        } else {
            (at.value, 1.0)
        };
        let corner = |tap: filter::Tap| {
            let position = tap.position as f64;
            let position = if is_linear {
                position
            } else {
                self.fold(axis, position).0
            };
            (
                inside(position),
                if slopes {
                    tap.slope * (direction * self.gain(axis))
                } else {
                    tap.weight
                },
            )
        };
        filter.taps(Approx { value, ..at }).map(corner).collect()
    }

    /// The pixels that a point reads, with their weights, or the derivatives of those along an axis.
    pub fn corners(&self, at: &[Approx], derivative: Option<usize>) -> Vec<Corner> {
        let mut corners = vec![(Some(0), Approx::exact(1.0))];
        for (axis, size) in self.plane.iter().enumerate() {
            let taps = self.along(axis, at[axis], derivative == Some(axis));
            let extend = |&(start, weight): &Corner| {
                taps.iter().map(move |&(position, factor)| {
                    (
                        start.zip(position).map(|(start, at)| start * size + at),
                        weight * factor,
                    )
                })
            };
            corners = corners.iter().flat_map(extend).collect();
        }
        corners
    }
}
