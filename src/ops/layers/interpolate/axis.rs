//! Where the outputs of one resized axis lie in its input, and with what weights they read it.

use crate::ops::bound::approx::SINGLE;
use crate::ops::bound::{Approx, Arith};
use crate::ops::layers::filter::Filter;
use crate::ops::layers::regions::Span;
use crate::tensor::DType;

/// A coordinate is a rounded scale times a position, less a half: three roundings.
const COORDINATE: f64 = 3.0;

pub struct Axis {
    pub input: usize,
    pub output: usize,
    /// The scale factor, where coordinates come from it rather than from the two sizes.
    pub scale: Option<f64>,
}

/// An input position and its weight.
pub type Tap = (usize, Approx);

impl Axis {
    /// The distance in the input between two outputs.
    fn step(&self, align_corners: bool) -> f64 {
        match (align_corners, self.scale) {
            (true, _) if self.output == 1 => 0.0,
            (true, _) => (self.input - 1) as f64 / (self.output - 1) as f64,
            (false, Some(scale)) => 1.0 / scale,
            (false, None) => self.input as f64 / self.output as f64,
        }
    }

    /// Some of PyTorch's kernels copy an axis that keeps its size, and others apply its scale.
    pub fn is_disputed(&self, align_corners: bool) -> bool {
        self.input == self.output
            && self.input > 1
            && self.step(align_corners) > 0.0
            && self.step(align_corners) != 1.0
    }

    /// The positions that an output may be a copy of.
    pub fn nearest(&self, output: usize, centred: bool) -> Span {
        let step = self.step(false);
        let at = (output as f64 + if centred { 0.5 } else { 0.0 }) * step;
        // Either way of scaling, by a product or by a quotient, is exact for a power of two.
        let is_exact = libm::frexp(step).0 == 0.5 && at < 0.25 / SINGLE;
        let reach = if is_exact {
            0.0
        } else {
            COORDINATE * SINGLE * at
        };
        let [mut first, mut last] =
            [at - reach, at + reach].map(|at| (at as usize).min(self.input - 1));
        // Some of PyTorch's kernels ignore the scale where the size is kept or doubled.
        if !centred && [self.input, 2 * self.input].contains(&self.output) {
            let plain = output / (self.output / self.input);
            (first, last) = (first.min(plain), last.max(plain));
        }
        Span::between(first, last + 1)
    }

    /// A filter of fixed width, whose taps beyond the edge read the edge.
    pub fn taps(&self, output: usize, filter: Filter, align_corners: bool) -> Vec<Tap> {
        let half = if align_corners { 0.0 } else { 0.5 };
        let scaled = (output as f64 + half) * self.step(align_corners);
        let at = Approx::exact(scaled - half).blurred(COORDINATE * scaled);
        let inside = |position: i64| position.clamp(0, self.input as i64 - 1) as usize;
        // One weight may be what is left of 1 once the others are stored.
        let weight = |weight: Approx| Approx {
            noise: 0.5 * f64::from(weight.value != 0.0),
            ..weight
        };
        filter
            .taps(at)
            .map(|tap| (inside(tap.position), weight(tap.weight)))
            .collect()
    }

    /// A filter that widens with the step, and is cut off and normalised at the edges.
    pub fn antialiased(&self, output: usize, filter: Filter, align_corners: bool) -> Vec<Tap> {
        let step = self.step(align_corners);
        let (centre, width) = ((output as f64 + 0.5) * step, step.max(1.0));
        let reach = filter.radius() * width + 1.0;
        let positions = (centre - reach) as usize..((centre + reach) as usize).min(self.input);
        let weight = |position: usize| {
            let centre = Approx::exact(centre).rounded(COORDINATE);
            (
                position,
                filter.weight((position as f64 + 0.5 - centre) / Approx::constant(width)),
            )
        };
        let taps: Vec<_> = positions.map(weight).collect();
        let total = Arith::of(DType::F32).sum(taps.len(), |i| taps[i].1);
        taps.into_iter()
            .map(|(position, weight)| (position, weight / total))
            .collect()
    }
}
