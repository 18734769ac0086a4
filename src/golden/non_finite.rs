//! `nan: ignore`: only what is finite, and owes nothing to a NaN or +inf, gets a verdict.
//!
//! An input of -inf is a mask, whose effect on the results is defined.

use super::reference::StepReference;
use super::step::{Computed, Step};
use super::tracing;
use crate::case::Case;
use crate::ops::bound::{Errors, NO_VERDICT, Results};
use crate::protocol::CallError;
use crate::tensor::Tensor;

/// A result that is the same whichever of these takes an element's place does not depend on it.
const STAND_INS: [f64; 3] = [0.7, 60.0, -60.0];
/// Two runs of a reference may differ by this share, if it sums in another order.
const SAME: f64 = 1e-9;

/// The results that the reference gives for each stand-in. It is empty if no input needs one.
#[derive(Default)]
pub struct Dependence(Vec<Results>);

fn is_unusable(x: f64) -> bool {
    x.is_nan() || x == f64::INFINITY
}

impl Dependence {
    pub fn find(
        reference: &mut StepReference,
        step: &Step,
        upstream: Option<&Tensor>,
    ) -> Result<Self, CallError> {
        let mut names = Vec::new();
        for (name, tensor) in &step.inputs {
            let is_read = !step.case.custom.is_output_buffer(name);
            if is_read && tensor.values().iter().copied().any(is_unusable) {
                names.push(name);
            }
        }
        let mut runs = Vec::new();
        if names.is_empty() {
            return Ok(Self(runs));
        }
        for stand_in in STAND_INS {
            let mut inputs = step.inputs.clone();
            for &name in &names {
                inputs[name] = inputs[name].map(|_, x| if is_unusable(x) { stand_in } else { x });
            }
            let mut run = reference.run(&step.call, &inputs, upstream);
            if run.as_ref().is_err_and(tracing::is_refusal) && reference.trace.take().is_some() {
                run = reference.run(&step.call, &inputs, upstream);
            }
            runs.push(run?);
        }
        Ok(Self(runs))
    }

    pub fn waive(&self, case: &Case, computed: &mut Computed) {
        let Computed {
            results, bounds, ..
        } = computed;
        bounds
            .outputs
            .resize_with(results.outputs.len(), Errors::default);
        let largest = case.dtype.float().map_or(f64::MAX, |format| format.max);
        for (index, output) in results.outputs.iter().enumerate() {
            let others = self.0.iter().map(|run| run.outputs.get(index));
            waive_in(&mut bounds.outputs[index], output, others, largest);
        }
        for (name, after) in &results.after {
            let others = self.0.iter().map(|run| run.after.get(name));
            let errors = bounds.after.entry(name.clone()).or_default();
            waive_in(errors, after, others, largest);
        }
        for (name, grad) in &results.grads {
            let others = self.0.iter().map(|run| run.grads.get(name));
            let errors = bounds.grads.entry(name.clone()).or_default();
            waive_in(errors, grad, others, largest);
        }
    }
}

/// Waives each element that is not a number within `largest`, or differs in one of the `others`.
fn waive_in<'a>(
    errors: &mut Errors,
    result: &Tensor,
    others: impl Iterator<Item = Option<&'a Tensor>>,
    largest: f64,
) {
    let values = result.values();
    errors.work.resize(values.len(), 0.0);
    for (error, value) in errors.work.iter_mut().zip(&*values) {
        if result.dtype.is_float() && (value.is_nan() || value.abs() > largest) {
            *error = NO_VERDICT;
        }
    }
    for other in others {
        let Some(other) = other.filter(|other| other.shape == result.shape) else {
            errors.work.fill(NO_VERDICT);
            return;
        };
        for (index, moved) in other.values().iter().enumerate() {
            let is_same = (moved - values[index]).abs() <= SAME * values[index].abs();
            if !is_same {
                errors.work[index] = NO_VERDICT;
            }
        }
    }
}
