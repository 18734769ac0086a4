//! Where the outputs of one resized axis lie in its input, and with what weights they read it.

use crate::ops::bound::approx::SINGLE;
use crate::ops::bound::{Approx, Arith};
use crate::ops::layers::filter::Filter;
use crate::ops::layers::regions::Span;
use crate::tensor::DType;

/// A coordinate is a rounded scale times a position, less a half: three roundings.
const COORDINATE_ROUNDINGS: f64 = 3.0;

pub struct ResizedAxis {
    pub input: usize,
    pub output: usize,
    /// The scale factor, where coordinates come from it rather than from the two sizes.
    pub scale: Option<f64>,
    pub align_corners: bool,
}

/// A position that is read, and the weight that it gets.
#[derive(Clone, Copy)]
pub struct Weighted {
    pub position: usize,
    pub weight: Approx,
}

impl ResizedAxis {
    /// The distance in the input between two outputs.
    fn step(&self) -> f64 {
        if self.align_corners {
            if self.output == 1 {
                return 0.0;
            }
            return (self.input - 1) as f64 / (self.output - 1) as f64;
        }
        match self.scale {
            Some(scale) => 1.0 / scale,
            None => self.input as f64 / self.output as f64,
        }
    }

    /// Some of PyTorch's kernels copy an axis that keeps its size, and others apply its scale.
    pub fn is_disputed(&self) -> bool {
        self.input == self.output && self.input > 1 && self.step() > 0.0 && self.step() != 1.0
    }

    /// The positions that an output may be a copy of. In `nearest-exact`, outputs are `centred`.
    pub fn nearest(&self, output: usize, centred: bool) -> Span {
        let step = self.step();
        let half = if centred { 0.5 } else { 0.0 };
        let at = (output as f64 + half) * step;
        // Either way of scaling, by a product or by a quotient, is exact for a power of two.
        let (mantissa, _) = libm::frexp(step);
        let is_exact = mantissa == 0.5 && at < 0.25 / SINGLE;
        let reach = if is_exact {
            0.0
        } else {
            COORDINATE_ROUNDINGS * SINGLE * at
        };
        let position = |at: f64| (at as usize).min(self.input - 1);
        let mut first = position(at - reach);
        let mut last = position(at + reach);
        // Some of PyTorch's kernels ignore the scale where the size is kept or doubled.
        if !centred && [self.input, 2 * self.input].contains(&self.output) {
            let unscaled = output / (self.output / self.input);
            first = first.min(unscaled);
            last = last.max(unscaled);
        }
        Span::between(first, last + 1)
    }

    /// What an output reads through a filter of fixed width. Taps beyond the edge read the edge.
    pub fn taps(&self, output: usize, filter: Filter) -> Vec<Weighted> {
        let half = if self.align_corners { 0.0 } else { 0.5 };
        let scaled = (output as f64 + half) * self.step();
        let at = Approx::exact(scaled - half).blurred(COORDINATE_ROUNDINGS * scaled);
        let mut taps = Vec::new();
        for tap in filter.taps(at) {
            // One weight may be what is left of 1 once the others are stored.
            let noise = if tap.weight.value == 0.0 { 0.0 } else { 0.5 };
            taps.push(Weighted {
                position: tap.position.clamp(0, self.input as i64 - 1) as usize,
                weight: Approx {
                    noise,
                    ..tap.weight
                },
            });
        }
        // A kernel may move a coordinate before the first element onto it, and so read the second.
        if at.value < 0.0 && self.input > 1 && taps.iter().all(|tap| tap.position == 0) {
            taps.push(Weighted {
                position: 1,
                weight: Approx::default(),
            });
        }
        taps
    }

    /// What an output reads through a filter that widens with the step, and is cut off and
    /// normalised at the edges.
    pub fn antialiased_taps(&self, output: usize, filter: Filter) -> Vec<Weighted> {
        let centre = (output as f64 + 0.5) * self.step();
        let width = self.step().max(1.0);
        let reach = filter.radius() * width + 1.0;
        let first = (centre - reach) as usize;
        let end = ((centre + reach) as usize).min(self.input);
        let centre = Approx::exact(centre).rounded(COORDINATE_ROUNDINGS);
        let mut taps = Vec::new();
        for position in first..end {
            let distance = (position as f64 + 0.5 - centre) / Approx::constant(width);
            taps.push(Weighted {
                position,
                weight: filter.weight(distance),
            });
        }
        let total = Arith::of(DType::F32).sum(taps.len(), |i| taps[i].weight);
        for tap in &mut taps {
            tap.weight = tap.weight / total;
        }
        taps
    }
}
