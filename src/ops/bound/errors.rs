//! What an error model returns.

use indexmap::IndexMap;
use rayon::prelude::*;
use serde::{Deserialize, Serialize};

use super::traced::TracedParams;
use super::{Approx, Results};

/// The errors of every tensor that a call computes. A tensor that has no entry is held to be
/// exact, so the default suits an op on integers.
///
/// A typical model returns `Bounds::of(output).with("input", gradient)`.
#[derive(Debug, Default)]
pub struct Bounds {
    /// In the order of the op's outputs.
    pub outputs: Vec<Errors>,
    /// The gradients, by the name of the input.
    pub grads: IndexMap<String, Errors>,
    /// By the name of an input that the op updates in place.
    pub after: IndexMap<String, Errors>,
    /// The elements of the first output that lie within rounding of a kink. In a chain, a kernel
    /// may see them on either side of it, so their upstream gradient is set to zero. An op with
    /// kinks lists them whenever [`super::ModelContext::reach`] gives a function.
    pub doubt: Vec<usize>,
}

impl Bounds {
    /// The bounds of one output, and so far of no gradient.
    pub fn of(output: Errors) -> Self {
        Self {
            outputs: vec![output],
            ..Self::default()
        }
    }

    /// The bounds of these results, from errors in the order of [`Results::all`].
    pub fn in_order_of(results: &Results, mut errors: impl Iterator<Item = Errors>) -> Self {
        Self {
            outputs: errors.by_ref().take(results.outputs.len()).collect(),
            after: results.after.keys().cloned().zip(errors.by_ref()).collect(),
            grads: results.grads.keys().cloned().zip(errors).collect(),
            doubt: Vec::new(),
        }
    }

    /// Adds the errors of an input's gradient.
    pub fn with(mut self, input: &str, grad: Errors) -> Self {
        self.grads.insert(input.into(), grad);
        self
    }
}

/// The errors of one tensor before its final rounding, as two planes with a number for each
/// element, row-major. [`Errors::collect`] makes them from a formula.
///
/// An empty plane is all zeros, and a number that is not finite means that its element has no
/// verdict. The default is an exact tensor.
#[derive(Debug, Default, Clone)]
pub struct Errors {
    /// The error from arithmetic, in units of the working roundoff.
    pub work: Vec<f64>,
    /// The error from intermediates kept in the storage dtype, in units of its roundoff.
    pub stored: Vec<f64>,
    /// Absolute room for single elements, which their neighbours do not share.
    pub extra: Vec<f64>,
    pub traits: BoundParams,
}

/// Names one of the two planes of [`Errors`].
#[derive(Debug, Clone, Copy)]
pub enum ErrorKind {
    Work,
    Stored,
}

impl ErrorKind {
    pub const BOTH: [Self; 2] = [Self::Work, Self::Stored];
}

impl Errors {
    /// The errors of a computed tensor, from ready planes. `length` is [`BoundParams::length`].
    pub fn new(work: Vec<f64>, stored: Vec<f64>, length: usize) -> Self {
        Self {
            work,
            stored,
            extra: Vec::new(),
            traits: BoundParams {
                rounds: true,
                length,
                ..BoundParams::default()
            },
        }
    }

    /// The errors of a computed tensor of `count` elements. `element` gets each row-major index, in
    /// parallel. Only the errors of what it returns are kept: the value comes from the reference.
    /// `length` is [`BoundParams::length`].
    pub fn collect(count: usize, length: usize, element: impl Fn(usize) -> Approx + Sync) -> Self {
        let mut work = Vec::new();
        let mut stored = Vec::new();
        (0..count)
            .into_par_iter()
            .with_min_len((4096 / length.max(1)).max(1))
            .map(|i| element(i).planes())
            .unzip_into_vecs(&mut work, &mut stored);
        Self::new(work, stored, length)
    }

    /// Marks the tensor as copied from an input, as the result of a relu or a maximum is. It then
    /// gets no final rounding, and has to match exactly wherever its planes are zero.
    pub fn copied(mut self) -> Self {
        self.traits.rounds = false;
        self
    }

    pub fn is_exact(&self) -> bool {
        let mut errors = self.work.iter().chain(&self.stored);
        !self.traits.rounds && errors.all(|&error| error == 0.0)
    }

    pub fn plane(&self, kind: ErrorKind) -> &[f64] {
        match kind {
            ErrorKind::Work => &self.work,
            ErrorKind::Stored => &self.stored,
        }
    }

    pub fn plane_mut(&mut self, kind: ErrorKind) -> &mut Vec<f64> {
        match kind {
            ErrorKind::Work => &mut self.work,
            ErrorKind::Stored => &mut self.stored,
        }
    }
}

/// The parts of a bound that hold for a whole tensor. [`super::precision::Formula`] turns them,
/// with the planes, into a tolerance.
///
/// A model that is written on [`Approx`] numbers needs only the first two, and [`Errors::collect`]
/// sets those. The others serve models that estimate a sum without forming its terms.
#[derive(Debug, Default, Clone, Copy, PartialEq, Serialize, Deserialize)]
pub struct BoundParams {
    /// Whether the result is computed, and so rounded to its dtype, rather than copied.
    pub rounds: bool,
    /// The number of terms in the longest reduction behind an element, or 1 if there is none. It
    /// sizes the allowances for underflow and for a declared `accumulate`.
    pub length: usize,
    /// Working error in proportion to the element's size, besides that in the plane.
    pub growth: f64,
    /// Working error that every element has, however small it is.
    pub floor: f64,
    /// Whether elements are sums of varied products. Their errors are then independent, and the
    /// tests over the whole tensor are stricter.
    pub independent: bool,
    /// What a declared `compute` costs by rounding the operands, per unit of the working plane.
    /// `None` stands for 1.
    pub operands: Option<f64>,
    /// Whether `length` is a guess, which a spec may replace. The working plane is then per step.
    pub inferred: bool,
    /// Set if the bound comes from tracing a reference. The working plane is then absolute.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub traced: Option<TracedParams>,
}

impl BoundParams {
    /// The same parameters, in numbers that JSON can hold.
    pub fn finite(self) -> Self {
        let finite = |x: f64| if x.is_nan() { 0.0 } else { x.min(f64::MAX) };
        Self {
            growth: finite(self.growth),
            floor: finite(self.floor),
            operands: self.operands.map(finite),
            ..self
        }
    }

    /// Parameters that hold for two pieces of one tensor.
    pub fn join(self, other: Self) -> Self {
        Self {
            rounds: self.rounds || other.rounds,
            length: self.length.max(other.length),
            growth: self.growth.max(other.growth),
            floor: self.floor.max(other.floor),
            independent: self.independent && other.independent,
            operands: self.operands.zip(other.operands).map(|(a, b)| a.max(b)),
            inferred: self.inferred || other.inferred,
            // A traced case is never cut.
            traced: self.traced.or(other.traced),
        }
    }
}
