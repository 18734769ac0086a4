//! The `auto` bound: how far rounding can take a sound kernel from the truth, element by element.
//! `docs/auto.md` gives the formula and its reasons.
//!
//! A model runs when a golden is made. It counts error in units of roundoff, so that one stored
//! bound serves whatever precision a spec declares later.

pub mod approx;
pub mod elementwise;
pub mod lanes;
pub mod linear;
pub mod plane;
pub mod pointwise;
pub mod precision;
pub mod running;
pub mod selection;
pub mod sensitivity;
pub mod steadiness;
pub mod steps;
pub mod sum;
pub mod texture;

use std::borrow::Cow;

use indexmap::IndexMap;
use rayon::prelude::*;
use serde::{Deserialize, Serialize};

pub use approx::{Approx, Arith};

use crate::ops::Call;
use crate::protocol::CallError;
use crate::tensor::{DType, Tensor};

/// Raised whenever a model changes, which makes stored goldens stale.
pub const REVISION: u32 = 2;

/// The models count to first order, for one textbook algorithm. This factor covers the others.
pub const SAFETY: f64 = 2.0;

/// A working error that waives the verdict even on an output that should be NaN or infinite.
/// Any other error that is not finite waives it only on finite outputs and on gradients, because
/// arithmetic on a NaN gives such errors by itself, and a NaN must not go missing.
pub const NO_VERDICT: f64 = f64::NEG_INFINITY;

pub type Model = fn(&mut ModelContext) -> Result<Bounds, CallError>;
pub type Tensors = IndexMap<String, Tensor>;

/// What the reference returned.
#[derive(Debug, Default)]
pub struct Results {
    pub outputs: Vec<Tensor>,
    /// By the name of the input.
    pub grads: Tensors,
    /// The inputs that the op updates in place, as it left them.
    pub after: Tensors,
}

/// Runs the reference on other inputs. With an upstream gradient, it gives gradients as well.
pub type Rerun<'a> =
    dyn FnMut(&Call, &Tensors, Option<&Tensor>) -> Result<Results, CallError> + Sync + 'a;

/// One step of one piece of a case, as the reference computed it.
pub struct ModelContext<'a> {
    pub call: &'a Call,
    /// The call that this is a piece of.
    pub whole: &'a Call,
    pub arith: Arith,
    pub inputs: &'a Tensors,
    /// In a chain, the errors that earlier steps left in the first input.
    pub input_errors: Option<&'a Errors>,
    pub upstream: Option<&'a Tensor>,
    /// In a chain, the errors that later steps left in the upstream gradient.
    pub upstream_errors: Option<&'a Errors>,
    pub results: &'a Results,
    /// In a chain with gradients, the working roundoff that decides [`Bounds::doubt`].
    pub margin: Option<f64>,
    /// The dtype that the reference computes in.
    pub rounds_to: DType,
    pub rerun: &'a mut Rerun<'a>,
}

impl<'a> ModelContext<'a> {
    pub fn optional(&self, name: &str) -> Option<Operand<'a>> {
        let errors = self.input_errors.filter(|_| self.call.first().name == name);
        self.inputs
            .get(name)
            .map(|tensor| Operand::new(tensor, errors))
    }

    pub fn input(&self, name: &str) -> Operand<'a> {
        self.optional(name)
            .unwrap_or_else(|| unreachable!("{} has `{name}`", self.call.name))
    }

    pub fn upstream(&self) -> Option<Operand<'a>> {
        self.upstream
            .map(|tensor| Operand::new(tensor, self.upstream_errors))
    }

    pub fn wants(&self, name: &str) -> bool {
        self.results.grads.contains_key(name)
    }

    /// How far a kernel's value may be from `x`, if kinks are being looked for.
    pub fn reach(&self) -> Option<impl Fn(Approx) -> f64 + Sync + use<>> {
        let storage = self.arith.storage.unit;
        self.margin
            .map(|unit| move |x: Approx| SAFETY * (unit * x.work + storage * x.storage()))
    }
}

/// A tensor that a model reads, with the errors that it already carries.
pub struct Operand<'a> {
    pub shape: &'a [usize],
    pub values: Cow<'a, [f64]>,
    pub errors: Option<&'a Errors>,
}

impl<'a> Operand<'a> {
    fn new(tensor: &'a Tensor, errors: Option<&'a Errors>) -> Self {
        Self {
            shape: &tensor.shape,
            values: tensor.values(),
            errors,
        }
    }

    #[inline(always)]
    pub fn at(&self, index: usize) -> Approx {
        let value = self.values[index];
        match self.errors {
            None => Approx::exact(value),
            Some(errors) => {
                let read = |plane: &[f64]| plane.get(index).copied().unwrap_or(0.0);
                Approx {
                    value,
                    work: read(&errors.work),
                    shared: 0.0,
                    noise: read(&errors.stored),
                }
            }
        }
    }
}

#[derive(Debug, Default)]
pub struct Bounds {
    /// An output that has no entry here is exact.
    pub outputs: Vec<Errors>,
    /// By the name of the input.
    pub grads: IndexMap<String, Errors>,
    /// By the name of an input that the op updates in place.
    pub after: IndexMap<String, Errors>,
    /// Elements of the first output that lie within rounding of a kink.
    pub doubt: Vec<usize>,
}

impl Bounds {
    pub fn of(output: Errors) -> Self {
        Self {
            outputs: vec![output],
            ..Self::default()
        }
    }

    pub fn with(mut self, input: &str, grad: Errors) -> Self {
        self.grads.insert(input.into(), grad);
        self
    }
}

/// The errors of one tensor before its final rounding. An empty plane is all zeros, and an element
/// that is not finite means that there is no verdict there. The default is an exact tensor.
#[derive(Debug, Default, Clone)]
pub struct Errors {
    /// From arithmetic, in units of the working roundoff.
    pub work: Vec<f64>,
    /// From intermediates kept in the storage dtype, in units of its roundoff.
    pub stored: Vec<f64>,
    pub traits: BoundParams,
}

/// The parts of a bound that hold for a whole tensor.
#[derive(Debug, Default, Clone, Copy, PartialEq, Serialize, Deserialize)]
pub struct BoundParams {
    /// Whether the result is computed, and so rounded, rather than copied.
    pub rounds: bool,
    /// The length of the longest reduction behind an element.
    pub length: usize,
    /// Working error in proportion to the element, beside that in the plane.
    pub growth: f64,
    /// Working error that every element has.
    pub floor: f64,
    /// Whether elements are sums of varied products, whose errors are independent.
    pub independent: bool,
    /// What rounding the operands costs, per unit of the working plane, if that is not 1.
    pub operands: Option<f64>,
    /// Whether `length` is a guess, which a spec may replace. The working plane is then per step.
    pub inferred: bool,
}

impl BoundParams {
    /// With numbers that JSON can hold.
    pub fn finite(self) -> Self {
        let finite = |x: f64| if x.is_nan() { 0.0 } else { x.min(f64::MAX) };
        let (growth, floor) = (finite(self.growth), finite(self.floor));
        Self {
            growth,
            floor,
            operands: self.operands.map(finite),
            ..self
        }
    }

    /// Traits that hold for two pieces of one tensor.
    pub fn join(self, other: Self) -> Self {
        Self {
            rounds: self.rounds || other.rounds,
            length: self.length.max(other.length),
            growth: self.growth.max(other.growth),
            floor: self.floor.max(other.floor),
            independent: self.independent && other.independent,
            operands: self.operands.zip(other.operands).map(|(a, b)| a.max(b)),
            inferred: self.inferred || other.inferred,
        }
    }
}

impl Errors {
    pub fn new(work: Vec<f64>, stored: Vec<f64>, length: usize) -> Self {
        Self {
            work,
            stored,
            traits: BoundParams {
                rounds: true,
                length,
                ..BoundParams::default()
            },
        }
    }

    /// Collects the errors of `count` elements that are computed independently.
    pub fn collect(count: usize, length: usize, element: impl Fn(usize) -> Approx + Sync) -> Self {
        let elements = (0..count)
            .into_par_iter()
            .with_min_len((4096 / length.max(1)).max(1));
        let (mut work, mut stored) = (Vec::new(), Vec::new());
        elements
            .map(|i| element(i).planes())
            .unzip_into_vecs(&mut work, &mut stored);
        Self::new(work, stored, length)
    }

    /// Marks the tensor as copied, so that it has no error of its own.
    pub fn copied(mut self) -> Self {
        self.traits.rounds = false;
        self
    }

    pub fn is_exact(&self) -> bool {
        !self.traits.rounds
            && self
                .work
                .iter()
                .chain(&self.stored)
                .all(|&error| error == 0.0)
    }
}
