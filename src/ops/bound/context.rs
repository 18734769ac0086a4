//! What an error model is given.

use std::borrow::Cow;

use indexmap::IndexMap;

use super::texture::Texture;
use super::{Approx, Arith, Errors, SAFETY};
use crate::ops::{Call, Output};
use crate::protocol::CallError;
use crate::tensor::{DType, Tensor};

/// Tensors by name, in the order of the op's parameters.
pub type Tensors = IndexMap<String, Tensor>;

/// What the reference returned.
#[derive(Debug, Default)]
pub struct Results {
    pub outputs: Vec<Tensor>,
    /// The gradients, by the name of the input.
    pub grads: Tensors,
    /// The inputs that the op updates in place, as it left them.
    pub after: Tensors,
}

impl Results {
    /// The outputs, the updated inputs, and then the gradients.
    pub fn all(&self) -> impl Iterator<Item = &Tensor> {
        let forward = self.outputs.iter().chain(self.after.values());
        forward.chain(self.grads.values())
    }
}

/// Runs the reference on other inputs. With an upstream gradient, it gives gradients as well.
pub type Rerun<'a> =
    dyn FnMut(&Call, &Tensors, Option<&Tensor>) -> Result<Results, CallError> + Sync + 'a;

/// One call of an op, as the reference computed it.
///
/// A large case is cut into pieces, and a chain has several steps. A model sees one step of one
/// piece at a time. If it reads tensors through [`Self::input`] and [`Self::upstream`], the errors
/// of the other steps come with them, and it needs to know no more about chains.
pub struct ModelContext<'a> {
    /// The attributes, and the shapes and dtypes of this piece.
    pub call: &'a Call,
    /// The call that this is a piece of. A sum that runs across pieces, such as the gradient of a
    /// weight, takes its length from here.
    pub whole: &'a Call,
    /// The formats that a kernel stores and computes in.
    pub arith: Arith,
    /// The bare inputs, to alter and pass to [`Self::rerun`].
    pub inputs: &'a Tensors,
    /// In a chain, the errors that earlier steps left in the first input.
    pub input_errors: Option<&'a Errors>,
    /// The bare gradient of the first output, if the case has gradients.
    pub upstream: Option<&'a Tensor>,
    /// In a chain, the errors that later steps left in the upstream gradient.
    pub upstream_errors: Option<&'a Errors>,
    pub results: &'a Results,
    /// In a chain with gradients, the working roundoff that decides [`super::Bounds::doubt`].
    pub margin: Option<f64>,
    /// The dtype that the reference computes in.
    pub rounds_to: DType,
    /// Lets a model have the reference do its indexing: run on absolute values, a convolution
    /// gives the summed sizes of its terms.
    pub rerun: &'a mut Rerun<'a>,
}

impl<'a> ModelContext<'a> {
    /// An input that the op requires.
    pub fn input(&self, name: &str) -> Operand<'a> {
        self.optional(name)
            .unwrap_or_else(|| unreachable!("{} has `{name}`", self.call.name))
    }

    /// An input, or `None` if the call has no tensor of this name.
    pub fn optional(&self, name: &str) -> Option<Operand<'a>> {
        self.assert_declared(name);
        let tensor = self.inputs.get(name)?;
        let is_first = self.call.first().name == name;
        let errors = if is_first { self.input_errors } else { None };
        Some(Operand::new(tensor, errors))
    }

    /// The gradient of the first output. Where it is `None`, a model stops after the forward pass.
    pub fn upstream(&self) -> Option<Operand<'a>> {
        let tensor = self.upstream?;
        Some(Operand::new(tensor, self.upstream_errors))
    }

    /// Whether the gradient of this input is checked. A model can skip the work for one that is not.
    pub fn wants(&self, name: &str) -> bool {
        self.assert_declared(name);
        self.results.grads.contains_key(name)
    }

    /// A misspelt name is a bug in the model, and would read as an input that was left out.
    #[track_caller]
    fn assert_declared(&self, name: &str) {
        if let Some(op) = self.call.op {
            let is_declared = self.inputs.contains_key(name) || op.param(name).is_some();
            assert!(is_declared, "{} declares no parameter `{name}`", op.name);
        }
    }

    /// A function that says how far a kernel's value may be from `x`, for finding the elements of
    /// [`super::Bounds::doubt`]. `None` if they are not needed.
    pub fn reach(&self) -> Option<impl Fn(Approx) -> f64 + Sync + use<>> {
        let working = self.margin?;
        let storage = self.arith.storage.unit;
        Some(move |x: Approx| SAFETY * (working * x.work + storage * x.storage()))
    }

    /// Whether the first output holds integers, which are exact and have no gradient.
    pub fn is_integral(&self) -> bool {
        !self.results.outputs[0].dtype.is_float()
    }

    /// Whether this input has a narrower dtype than the output, so that its gradient is rounded.
    pub fn narrows(&self, name: &str) -> bool {
        self.whole_output()
            .is_some_and(|output| output.dtype != self.whole.tensor(name).dtype)
    }

    /// The first output of the whole call, as a kernel is to give it. `None` for a custom op.
    pub fn whole_output(&self) -> Option<Output> {
        let shape_rule = self.whole.op?.shape;
        // After a custom op, only the call that is computed knows its input's shape. That call has
        // been checked, and it is never cut.
        let outputs = shape_rule(self.whole).or_else(|_| shape_rule(self.call));
        outputs.ok()?.into_iter().next()
    }
}

/// A tensor that a model reads, with the errors that it already carries.
pub struct Operand<'a> {
    pub shape: &'a [usize],
    /// The true values, row-major.
    pub values: Cow<'a, [f64]>,
    /// What other steps of a chain left in it. Outside a chain, it is exact.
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

    /// The element at a row-major index, with its errors.
    #[inline(always)]
    pub fn at(&self, index: usize) -> Approx {
        let value = self.values[index];
        let Some(errors) = self.errors else {
            return Approx::exact(value);
        };
        let read = |plane: &[f64]| plane.get(index).copied().unwrap_or(0.0);
        Approx {
            value,
            work: read(&errors.work),
            shared: 0.0,
            noise: read(&errors.stored),
        }
    }

    pub fn texture(&self) -> Texture {
        Texture::of(&self.values, self.shape)
    }
}
