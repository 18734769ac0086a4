//! A validated case. Specs and the prober both end here, and nothing downstream knows which.

mod address;
mod bind;
mod calls;
mod custom;
mod draft;
#[cfg(test)]
mod draft_tests;
mod framework;
mod packing;
mod rule;
mod sharing;
mod upstream;

use std::path::PathBuf;

use indexmap::IndexMap;

pub use address::{Address, AddressError, Kernels, Launcher};
pub use calls::Calls;
pub use custom::{Custom, Declared, Depends, Mutation};
pub use draft::{Draft, GradDraft, InputDraft, Outline, StepDraft, place_in_list};
pub use framework::Framework;
pub use rule::{Rule, Tolerances};
pub use sharing::Sharing;
pub use upstream::{Upstream, UpstreamError, UpstreamGrad, upstream_name, upstream_position};

use crate::ops::bound::Tensors;
use crate::ops::bound::precision::Precision;
use crate::ops::{Call, Output};
use crate::tensor::layout::Requested;
use crate::tensor::{DType, Layout, Source, TensorName, nibbles, numel};

#[derive(Debug, Clone)]
pub struct Case {
    pub id: String,
    /// The spec file, if the case has one.
    pub origin: Option<PathBuf>,
    pub tags: Vec<String>,
    pub dtype: DType,
    pub seed: u64,
    /// The op, then the steps of `then`. Each of those takes the first output of the one before.
    pub steps: Vec<Call>,
    /// The arguments that a user's function takes by position, if not as PyTorch's does.
    pub order: Option<Vec<String>>,
    pub inputs: IndexMap<String, Input>,
    /// What the last step gives. It is `None` for a custom op, where only the reference can tell.
    pub outputs: Option<Vec<Output>>,
    pub grad: Option<Grad>,
    pub reference: Option<Reference>,
    pub custom: Custom,
    pub terms: Terms,
    pub sharing: Sharing,
    pub calls: Calls,
    /// The calls that the same process gets first.
    pub before: Vec<Case>,
}

#[derive(Debug, Clone)]
pub struct Input {
    pub source: Source,
    pub layout: Layout,
    /// How many elements into its storage it starts.
    pub offset: usize,
}

#[derive(Debug, Clone)]
pub struct Grad {
    /// The inputs that get a gradient. There is at least one.
    pub wrt: Vec<String>,
    pub upstream: Upstream,
    /// The layout of the upstream gradient.
    pub layout: Requested,
    /// The kernel may use the upstream gradient's memory for its own results.
    pub may_mutate: bool,
    /// Whether the reference's gradient has to be the derivative of its forward pass.
    pub self_check: bool,
}

/// A spec's own reference.
#[derive(Debug, Clone)]
pub struct Reference {
    pub address: Address,
    /// The dtype that it runs in.
    pub dtype: DType,
    /// The Python packages whose versions its results depend on.
    pub depends: Vec<String>,
}

/// What the kernel is held to.
#[derive(Debug, Clone, Default)]
pub struct Terms {
    pub tolerances: Tolerances,
    pub precision: Precision,
    /// At a kink, only PyTorch's choice passes.
    pub strict_kinks: bool,
    pub nan: NanRule,
    /// A row's bits do not depend on the other rows.
    pub batch_invariant: bool,
    /// A user's function computes the steps of `then` as well.
    pub fused: bool,
}

/// A spec's `nan`.
#[derive(Debug, Clone, Copy, Default, PartialEq)]
pub enum NanRule {
    /// NaNs and infinities have to be where the reference has them.
    #[default]
    Propagate,
    /// A NaN loses every comparison, where PyTorch lets it win.
    Drop,
    /// A result has no verdict if it is not finite, or depends on an input that is NaN or +inf.
    Ignore,
}

impl NanRule {
    /// How a spec spells each variant, in the order of the variants.
    pub const WORDS: [(&str, Self); 3] = [
        ("propagate", Self::Propagate),
        ("drop", Self::Drop),
        ("ignore", Self::Ignore),
    ];

    pub fn word(self) -> &'static str {
        Self::WORDS[self as usize].0
    }
}

/// The bytes that go into a call, and those that come out of it.
#[derive(Debug, Clone, Copy, Default)]
pub struct CallSizes {
    pub inputs: usize,
    pub results: usize,
}

impl CallSizes {
    pub fn total(self) -> usize {
        self.inputs.saturating_add(self.results)
    }
}

impl Case {
    /// The first step.
    pub fn call(&self) -> &Call {
        &self.steps[0]
    }

    /// Whether it runs the model of a problem in KernelBench's form. The Python worker gives such
    /// an op its name.
    pub fn is_problem(&self) -> bool {
        self.call().name.starts_with("Model of ")
    }

    /// The inputs that get a gradient.
    pub fn wrt(&self) -> &[String] {
        self.grad.as_ref().map_or(&[], |grad| &grad.wrt)
    }

    /// The inputs that the op updates in place.
    pub fn updated(&self) -> Vec<&str> {
        let by_op = self.call().updated();
        let mut updated = by_op.to_vec();
        updated.retain(|name| self.inputs.contains_key(*name));
        updated.extend(self.custom.in_place().filter(|name| !by_op.contains(name)));
        updated
    }

    /// The inputs of one of its steps as the reference gets them: under `nan: drop`, each NaN is
    /// replaced by what the op counts it as.
    pub fn without_dropped_nans(&self, step: &Call, mut inputs: Tensors) -> Tensors {
        if self.terms.nan == NanRule::Drop
            && let Some(stand_in) = step.op.and_then(|op| op.nan_as)
        {
            for tensor in inputs.values_mut().filter(|tensor| tensor.dtype.is_float()) {
                *tensor = tensor.map(|_, x| if x.is_nan() { stand_in } else { x });
            }
        }
        inputs
    }

    /// The dtypes that the spec states for its results, be they returned or written in place.
    pub fn stated_result_dtypes(&self) -> impl Iterator<Item = DType> {
        let declared = self.custom.outputs.iter().filter_map(|output| output.dtype);
        let in_place = self.custom.in_place();
        declared.chain(in_place.map(|name| self.inputs[name].source.dtype))
    }

    /// Whether a kernel takes or gives a tensor with two elements in a byte.
    pub fn has_nibbles(&self) -> bool {
        let of_inputs = self.inputs.values().map(|input| input.source.dtype);
        let mut dtypes = of_inputs.chain(self.stated_result_dtypes());
        dtypes.any(|dtype| nibbles::carrier(dtype).is_some())
    }

    /// Whether the results of one plain call do not settle its verdict.
    pub fn needs_further_calls(&self) -> bool {
        self.calls.sequence().is_some()
            || !self.before.is_empty()
            || !self.sharing.may_alias.is_empty()
            || self.terms.batch_invariant
            || self.custom.raises.is_some()
    }

    /// Whether a reference computes the results. Otherwise the spec itself says what is expected.
    pub fn has_reference(&self) -> bool {
        self.custom.raises.is_none() && (self.reference.is_some() || self.call().op.is_some())
    }

    /// Roughly the bytes that go into a call and come out of it, as far as they are known. With
    /// `gradients`, the call has a backward pass.
    pub fn bytes(&self, gradients: bool) -> CallSizes {
        let of_input =
            |input: &Input| (input.offset + input.source.len()) * input.source.dtype.size();
        let of_output = |output: &Output| numel(&output.shape) * output.dtype.size();
        let outputs = self.outputs.as_deref().unwrap_or_default();
        let mut sizes = CallSizes {
            inputs: self.inputs.values().map(of_input).sum(),
            results: outputs.iter().map(of_output).sum(),
        };
        if gradients && !self.wrt().is_empty() {
            let upstream = outputs.first().map_or(0, of_output);
            sizes.inputs += upstream;
            for name in self.wrt() {
                sizes.results += of_input(&self.inputs[name]);
            }
        }
        sizes
    }

    /// The names of the tensors that are judged, if they are known before the reference has run.
    pub fn tensor_names(&self) -> Option<Vec<TensorName>> {
        let mut names = Vec::new();
        if self.custom.outputs.is_empty() {
            let outputs = self.outputs.as_ref()?;
            names.extend(
                outputs
                    .iter()
                    .map(|output| TensorName::output(&output.name)),
            );
        } else {
            let judged = self.custom.outputs.iter().filter(|output| !output.ignored);
            names.extend(judged.map(|output| TensorName::output(&output.name)));
        }
        names.extend(self.updated().into_iter().map(TensorName::after));
        names.extend(self.wrt().iter().map(|input| TensorName::gradient(input)));
        Some(names)
    }
}
