//! Computes one piece of a case, with its bound: each step forward, then each step backward.
//!
//! In a chain, rounding may put an element on either side of a later step's kink, and its gradient
//! then has no single right value. The forward pass finds the outputs that depend on such elements,
//! and the upstream gradient is zeroed there.

use super::error::ReferenceError;
use super::non_finite::Dependence;
use super::reference::StepReference;
use super::step::{self, Computed, Incoming, Step};
use super::uses::Reads;
use super::{References, outputs, pieces, propagate, tracing};
use crate::backend::Installed;
use crate::case::{Case, Declared, NanRule, UpstreamGrad};
use crate::ops::bound::{Errors, NO_VERDICT, Tensors};
use crate::ops::{Call, Output};
use crate::protocol::CallError;
use crate::tensor::Tensor;

pub struct Chain<'a> {
    pub case: &'a Case,
    /// The case's steps, with their defaults resolved.
    pub steps: &'a [Call],
    pub upstream_grads: &'a [UpstreamGrad],
    pub references: &'a mut References,
    pub installed: &'a Installed,
    /// What the reference of the op has read.
    pub op_reads: Reads,
    /// What the reference of the later steps has read.
    pub then_reads: Reads,
}

/// A chain of several steps after its forward pass.
struct Forward<'a> {
    /// Each step, with the input that it got.
    steps: Vec<Step<'a>>,
    computed: Computed,
    /// The last step's first output, with NaN wherever it depends on an element near a kink. There
    /// is none if no element is near one.
    marked_output: Option<Tensor>,
}

impl<'a> Chain<'a> {
    /// Finds the outputs of a custom op, by running its reference.
    pub fn discover_outputs(&mut self, inputs: Tensors) -> Result<Vec<Output>, CallError> {
        let call = &self.steps[0];
        let declared = &self.case.custom.outputs;
        let is_open = |output: &Declared| output.dtype.is_none() && !output.ignored;
        let has_open_dtype = declared.is_empty() || declared.iter().any(is_open);
        let may_follow_attributes = self.steps.len() == 1 && call.names_dtype() && has_open_dtype;
        let case = self.case;
        let mut reference = self.reference(0);
        let mut attribute_dtypes = Vec::new();
        let mut results = match reference.run(call, &inputs, None) {
            Ok(results) if may_follow_attributes => {
                attribute_dtypes = reference.dtypes_set_by_attributes(call, &inputs)?;
                results.outputs
            }
            Ok(results) => results.outputs,
            Err(error) if tracing::is_refusal(&error) => {
                // A reference that holds float32 weights runs only once those are widened too.
                reference.trace = tracing::widening(case, &mut reference)?;
                if reference.trace.is_none() {
                    return Err(error);
                }
                let widened = reference.run(call, &inputs, None);
                widened.map_err(|_| error)?.outputs
            }
            Err(error) => return Err(error),
        };
        for index in 1..self.steps.len() {
            let Some(input) = results.into_iter().next() else {
                return Err(ReferenceError::NothingForThen.into());
            };
            let step = self.later_step(index, input, None)?;
            let mut reference = self.reference(index);
            results = reference.run(&step.call, &step.inputs, None)?.outputs;
        }
        Ok(outputs::discovered(self.case, &results, &attribute_dtypes)?)
    }

    /// With `self_check`, the gradients are held against finite differences.
    pub fn compute(
        &mut self,
        piece: &Call,
        inputs: Tensors,
        upstream: Option<Tensor>,
        self_check: bool,
    ) -> Result<Computed, CallError> {
        let first = Step {
            case: self.case,
            index: 0,
            whole: &self.steps[0],
            call: piece.clone(),
            inputs: self.case.without_dropped_nans(piece, inputs),
            input_errors: None,
        };
        let dependence = if self.case.terms.nan == NanRule::Ignore {
            self.dependence(&first, upstream.as_ref())?
        } else {
            Dependence::default()
        };
        let mut computed = if self.steps.len() == 1 {
            let incoming = upstream.map(|grad| Incoming { grad, errors: None });
            first.evaluate(&mut self.reference(0), incoming.as_ref(), self_check)?
        } else {
            self.compute_several(first, upstream, self_check)?
        };
        match self.case.terms.nan {
            NanRule::Propagate => {}
            NanRule::Drop => propagate::waive_dropped_nans(self.case, piece, &mut computed),
            NanRule::Ignore => dependence.waive(self.case, &mut computed),
        }
        propagate::add_up_repeated(self.case, &mut computed);
        Ok(computed)
    }

    /// Finds what depends on the inputs that are NaN or +inf. Of a chain, that is not known.
    fn dependence(
        &mut self,
        step: &Step,
        upstream: Option<&Tensor>,
    ) -> Result<Dependence, CallError> {
        if self.steps.len() > 1 {
            return Ok(Dependence::default());
        }
        let case = self.case;
        let mut reference = self.reference(0);
        reference.trace = tracing::widening(case, &mut reference)?;
        Dependence::find(&mut reference, step, upstream)
    }

    fn reference(&mut self, index: usize) -> StepReference<'_> {
        let reads = if index == 0 {
            &mut self.op_reads
        } else {
            &mut self.then_reads
        };
        StepReference::new(
            self.case,
            index,
            self.upstream_grads,
            self.references,
            reads,
            self.installed,
        )
    }

    fn compute_several(
        &mut self,
        first: Step<'a>,
        upstream: Option<Tensor>,
        self_check: bool,
    ) -> Result<Computed, CallError> {
        let Forward {
            steps,
            mut computed,
            marked_output,
        } = self.forward(first)?;
        let marks = marked_output.as_ref().map(Tensor::values);
        let marks = marks.unwrap_or_default();
        let is_near_kink = |index: usize| marks.get(index).is_some_and(|mark| mark.is_nan());
        let near_kinks: Vec<_> = (0..marks.len()).filter(|&i| is_near_kink(i)).collect();
        waive_tied_indices(&mut computed, &near_kinks, marks.len());

        if let Some(upstream) = upstream {
            let zeroed = upstream.map(|i, grad| if is_near_kink(i) { 0.0 } else { grad });
            computed.bounds.doubt = near_kinks;
            self.backward(&steps, zeroed, self_check, &mut computed)?;
        }
        Ok(computed)
    }

    fn forward(&mut self, first: Step<'a>) -> Result<Forward<'a>, CallError> {
        let mut steps = vec![first];
        let mut chain = Computed::default();
        let mut marked_output = None;
        for index in 0..self.steps.len() {
            let step = &steps[index];
            let computed = step.evaluate(&mut self.reference(index), None, false)?;
            marked_output = self.mark_near_kinks(step, marked_output, &computed)?;
            chain.run.forward_ms += computed.run.forward_ms;
            if index == 0 {
                chain.results.after = computed.results.after;
                chain.bounds.after = computed.bounds.after;
                chain.run.rounds_to = computed.run.rounds_to;
            }

            let mut outputs = computed.results.outputs;
            let mut errors = computed.bounds.outputs;
            errors.resize_with(outputs.len(), Errors::default);
            propagate::inherit(&mut errors[0], step.input_errors.as_ref());
            if index + 1 < self.steps.len() {
                let output = outputs.swap_remove(0);
                let errors = propagate::handed_on(self.case, &output, errors.swap_remove(0));
                steps.push(self.later_step(index + 1, output, errors)?);
            } else {
                chain.results.outputs = outputs;
                chain.bounds.outputs = errors;
            }
        }
        Ok(Forward {
            steps,
            computed: chain,
            marked_output,
        })
    }

    /// Sends the upstream gradient back through the steps, and adds the gradients to `chain`.
    fn backward(
        &mut self,
        steps: &[Step],
        upstream: Tensor,
        self_check: bool,
        chain: &mut Computed,
    ) -> Result<(), CallError> {
        let mut incoming = Incoming {
            grad: upstream,
            errors: None,
        };
        for step in steps.iter().rev() {
            let mut reference = self.reference(step.index);
            let computed = step.evaluate(&mut reference, Some(&incoming), self_check)?;
            *chain.run.backward_ms.get_or_insert(0.0) += computed.run.backward_ms.unwrap_or(0.0);
            chain.run.unused = computed.run.unused;
            if chain.distrust.is_none() {
                chain.distrust = computed.distrust;
            }

            let mut grads = computed.results.grads;
            let mut bounds = computed.bounds.grads;
            for errors in bounds.values_mut() {
                propagate::inherit(errors, incoming.errors.as_ref());
            }
            if step.index == 0 {
                chain.results.grads = grads;
                chain.bounds.grads = bounds;
            } else if let Some((name, grad)) = grads.pop() {
                let errors = bounds.swap_remove(&name).unwrap_or_default();
                let errors = propagate::handed_on(self.case, &grad, errors);
                incoming = Incoming { grad, errors };
            }
        }
        Ok(())
    }

    /// The step at `index`, applied to the first output of the one before.
    fn later_step(
        &self,
        index: usize,
        input: Tensor,
        input_errors: Option<Errors>,
    ) -> Result<Step<'a>, ReferenceError> {
        let whole = &self.steps[index];
        let call = pieces::with_input_shape(whole, &input.shape);
        // The reference is not to run a call that the op refuses.
        step::expected_outputs(&call)?;
        let inputs = Tensors::from([(call.first().name.clone(), input)]);
        Ok(Step {
            case: self.case,
            index,
            whole,
            inputs: self.case.without_dropped_nans(&call, inputs),
            call,
            input_errors,
        })
    }

    /// A step's first output, with NaN wherever it depends on an element near a kink. The reference
    /// itself spreads the NaNs of `marked_input` to the outputs that depend on them.
    fn mark_near_kinks(
        &mut self,
        step: &Step,
        marked_input: Option<Tensor>,
        computed: &Computed,
    ) -> Result<Option<Tensor>, CallError> {
        let near_kinks = &computed.bounds.doubt;
        let spread;
        let output = if let Some(marked_input) = marked_input {
            let inputs = Tensors::from([(step.call.first().name.clone(), marked_input)]);
            spread = self.reference(step.index).run(&step.call, &inputs, None)?;
            &spread.outputs[0]
        } else if near_kinks.is_empty() {
            return Ok(None);
        } else {
            &computed.results.outputs[0]
        };
        let mut values = output.values().into_owned();
        for &index in near_kinks {
            values[index] = f64::NAN;
        }
        Ok(Some(Tensor::from_values(&output.shape, values)))
    }
}

/// Waives the later outputs that have the `len` elements of the first, wherever that one is near a
/// kink. They hold indices, and near a tie either index is right.
fn waive_tied_indices(computed: &mut Computed, near_kinks: &[usize], len: usize) {
    let tensors = &computed.results.outputs;
    for (tensor, errors) in tensors.iter().zip(&mut computed.bounds.outputs).skip(1) {
        if tensor.len() == len {
            errors.work.resize(len, 0.0);
            for &index in near_kinks {
                errors.work[index] = NO_VERDICT;
            }
        }
    }
}
