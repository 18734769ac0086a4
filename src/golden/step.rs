//! Computes one step of one piece of a case: its results, and the bound that its model gives.

use super::determinism::FirstCall;
use super::error::ReferenceError;
use super::reference::{RunInfo, StepReference};
use super::selfcheck;
use super::tracing::{self, Bounded, Series};
use crate::case::Case;
use crate::ops::bound::{
    Arith, Bounds, Errors, Model, ModelContext, Results, Tensors, codes, sensitivity, steadiness,
};
use crate::ops::{Call, Output};
use crate::protocol::{CallError, CallErrorKind, Trace};
use crate::tensor::{DType, Tensor};

/// A call with its inputs.
pub struct Step<'a> {
    pub case: &'a Case,
    /// Its place among the case's steps.
    pub index: usize,
    /// The case's step, of which `call` is a piece.
    pub whole: &'a Call,
    pub call: Call,
    pub inputs: Tensors,
    /// The errors that earlier steps left in the first input.
    pub input_errors: Option<Errors>,
}

/// The gradient that reaches a step from the steps after it.
pub struct Incoming {
    pub grad: Tensor,
    /// The errors that those steps left in it.
    pub errors: Option<Errors>,
}

#[derive(Default)]
pub struct Computed {
    pub results: Results,
    pub bounds: Bounds,
    pub run: RunInfo,
    /// How the reference's gradient disagrees with its own forward pass, if it does.
    pub distrust: Option<String>,
}

/// The roundoff that decides which elements of a chain are near a kink.
pub fn kink_margin(case: &Case) -> f64 {
    let working = Arith::of(case.dtype).working.unit;
    working.max(case.terms.tolerances.coarsest(case.terms.precision))
}

impl Step<'_> {
    /// With an incoming gradient, there is a backward pass too. With `self_check`, that pass is held
    /// against finite differences.
    pub fn evaluate(
        &self,
        reference: &mut StepReference,
        incoming: Option<&Incoming>,
        self_check: bool,
    ) -> Result<Computed, CallError> {
        let Some(wide) = tracing::widening(self.case, reference)? else {
            return self.evaluate_with_model(reference, incoming, self_check);
        };
        let wide = tracing::with_pins(self.case, wide, reference, &self.call, &self.inputs)?;
        let upstream = incoming.map(|incoming| &incoming.grad);
        let series = Series {
            case: self.case,
            reference,
            wide: &wide,
            call: &self.call,
            inputs: &self.inputs,
            upstream,
        };
        match series.run() {
            Ok(bounded) => self.confirm_traced(reference, wide, upstream, bounded, self_check),
            Err(error) if tracing::is_refusal(&error) => {
                reference.trace = None;
                let mut computed = self.evaluate_with_model(reference, incoming, self_check)?;
                computed.run.untraced = Some(why_untraced(&error));
                Ok(computed)
            }
            Err(error) => Err(error),
        }
    }

    /// The reference is run again after the draws, which shows if it has kept any of their errors.
    fn confirm_traced(
        &self,
        reference: &mut StepReference,
        wide: Trace,
        upstream: Option<&Tensor>,
        bounded: Bounded,
        self_check: bool,
    ) -> Result<Computed, CallError> {
        let Bounded {
            results,
            bounds,
            traced,
        } = bounded;
        reference.trace = Some(wide);
        self.confirm(reference, upstream, &results)?;
        let mut run = reference.last_run.clone();
        if traced.has_kinks {
            run.kink_terms = Some(tracing::KinkTerms::of(self.case));
        }
        if !traced.extensions.is_empty() {
            let names = traced.extensions.join(", ");
            run.untraced = Some(format!("{names} cannot be traced, and is shaken instead"));
        }
        let distrust = self.distrust(reference, upstream, &results, self_check)?;
        Ok(Computed {
            results,
            bounds,
            run,
            distrust,
        })
    }

    /// Fails unless the user's reference gives these results again.
    fn confirm(
        &self,
        reference: &mut StepReference,
        upstream: Option<&Tensor>,
        results: &Results,
    ) -> Result<(), CallError> {
        if !reference.runs_user_code() {
            return Ok(());
        }
        let first = FirstCall {
            call: &self.call,
            inputs: &self.inputs,
            upstream,
            results,
            dtype: self.reference_dtype(),
        };
        first.confirm(reference)
    }

    fn distrust(
        &self,
        reference: &mut StepReference,
        upstream: Option<&Tensor>,
        results: &Results,
        self_check: bool,
    ) -> Result<Option<String>, CallError> {
        match upstream {
            Some(upstream) if self_check && self.gradient_is_derivative() => {
                selfcheck::run(reference, &self.call, &self.inputs, upstream, results)
            }
            _ => Ok(None),
        }
    }

    /// The bound comes from the op's model, or for a custom op, from shaking its inputs.
    fn evaluate_with_model(
        &self,
        reference: &mut StepReference,
        incoming: Option<&Incoming>,
        self_check: bool,
    ) -> Result<Computed, CallError> {
        let upstream = incoming.map(|incoming| &incoming.grad);
        let results = reference.run(&self.call, &self.inputs, upstream)?;
        let expected = expected_outputs(&self.call)?;
        if let Some(expected) = &expected {
            check_outputs(&self.call, expected, &results.outputs)?;
        }
        let mut run = reference.last_run.clone();
        self.confirm(reference, upstream, &results)?;
        let distrust = self.distrust(reference, upstream, &results, self_check)?;

        let is_chain = self.case.steps.len() > 1;
        let mut context = ModelContext {
            call: &self.call,
            whole: self.whole,
            arith: Arith::of(self.floating_dtype(expected.as_deref())),
            inputs: &self.inputs,
            input_errors: self.input_errors.as_ref(),
            upstream,
            upstream_errors: incoming.and_then(|incoming| incoming.errors.as_ref()),
            results: &results,
            margin: is_chain.then(|| kink_margin(self.case)),
            rounds_to: self.reference_dtype(),
            rerun: &mut |call, inputs, upstream| reference.run(call, inputs, upstream),
        };
        let model: Model = match self.whole.op {
            Some(op) => op.model,
            None => sensitivity::model,
        };
        let mut bounds = if self.reference_may_round() {
            steadiness::examined(&mut context, model)?
        } else {
            model(&mut context)?
        };
        match self.whole.op {
            Some(op) if self.case.terms.precision.fast_transcendentals => {
                if let Some(approximation) = op.fast {
                    approximation.add_room(&context, &mut bounds);
                }
            }
            None if !is_chain => {
                codes::bound_rounded(&mut context, &self.forward_dtypes(&results), &mut bounds)?;
            }
            _ => {}
        }
        if context.rounds_to != DType::F64 {
            run.rounds_to = Some(context.rounds_to);
        }
        Ok(Computed {
            results,
            bounds,
            run,
            distrust,
        })
    }

    /// The dtypes that a custom op's kernel gives these results, where they are floating.
    fn forward_dtypes(&self, results: &Results) -> Vec<DType> {
        let case = self.case;
        let of_outputs = (0..results.outputs.len()).map(|position| {
            let declared = case.custom.outputs.get(position);
            declared
                .and_then(|output| output.dtype)
                .unwrap_or(case.dtype)
        });
        let names = results.after.keys();
        let of_inputs = names.map(|name| case.inputs[name].source.dtype);
        of_outputs.chain(of_inputs).collect()
    }

    fn gradient_is_derivative(&self) -> bool {
        let whole = self.whole;
        whole.op.is_none_or(|op| (op.true_gradient)(whole))
    }

    /// The dtype that a kernel computes this step in: that of its first floating output or else
    /// input. A custom op has the case's.
    fn floating_dtype(&self, expected: Option<&[Output]>) -> DType {
        let Some(outputs) = expected else {
            return self.case.dtype;
        };
        let of_outputs = outputs.iter().map(|output| output.dtype);
        let of_inputs = self.whole.tensors().map(|meta| meta.dtype);
        of_outputs
            .chain(of_inputs)
            .find(|dtype| dtype.is_float())
            .unwrap_or(self.case.dtype)
    }

    fn reference_dtype(&self) -> DType {
        match &self.case.reference {
            Some(reference) if self.index == 0 => reference.dtype,
            _ => DType::F64,
        }
    }

    /// Whether the reference may be less precise than float64. The user's own function may cast.
    fn reference_may_round(&self) -> bool {
        match &self.case.reference {
            Some(reference) if self.index == 0 => {
                reference.address.kernels.is_some() || reference.dtype != DType::F64
            }
            _ => false,
        }
    }
}

fn why_untraced(error: &CallError) -> String {
    let cause = match error.kind {
        CallErrorKind::Unsupported => error.message.clone(),
        _ => format!("it raises under tracing ({})", error.message),
    };
    format!("the reference cannot be traced, so its inputs are shaken instead: {cause}")
}

/// The outputs that the op's shape rule gives. A custom op has no such rule.
pub fn expected_outputs(call: &Call) -> Result<Option<Vec<Output>>, ReferenceError> {
    let Some(op) = call.op else {
        return Ok(None);
    };
    match (op.shape)(call) {
        Ok(outputs) => Ok(Some(outputs)),
        Err(error) => Err(ReferenceError::Arguments {
            op: call.name.clone(),
            problem: error.problem,
        }),
    }
}

/// Checks that the outputs have the expected shapes, and are floating where they should be.
fn check_outputs(
    call: &Call,
    expected: &[Output],
    returned: &[Tensor],
) -> Result<(), ReferenceError> {
    let describe = |shape: &[usize], dtype: DType| {
        let kind = if dtype.is_float() { "" } else { "integers " };
        format!("{kind}{shape:?}")
    };
    let expected: Vec<_> = expected
        .iter()
        .map(|output| describe(&output.shape, output.dtype))
        .collect();
    let returned: Vec<_> = returned
        .iter()
        .map(|tensor| describe(&tensor.shape, tensor.dtype))
        .collect();
    if returned != expected {
        return Err(ReferenceError::OutputShapes {
            op: call.name.clone(),
            returned,
            expected,
        });
    }
    Ok(())
}
