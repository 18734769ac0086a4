//! Computes one step of one piece of a case: its results, and the bound that its model gives.

use super::determinism::FirstCall;
use super::error::ReferenceError;
use super::reference::{RunInfo, StepReference};
use super::selfcheck;
use crate::case::Case;
use crate::ops::bound::{
    Arith, Bounds, Errors, Model, ModelContext, Results, Tensors, sensitivity, steadiness,
};
use crate::ops::{Call, Output};
use crate::protocol::CallError;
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
        let upstream = incoming.map(|incoming| &incoming.grad);
        let results = reference.run(&self.call, &self.inputs, upstream)?;
        let expected = expected_outputs(&self.call)?;
        if let Some(expected) = &expected {
            check_outputs(&self.call, expected, &results.outputs)?;
        }
        let mut run = reference.last_run.clone();
        if reference.runs_user_code() {
            let first = FirstCall {
                call: &self.call,
                inputs: &self.inputs,
                upstream,
                results: &results,
                dtype: self.reference_dtype(),
            };
            first.confirm(reference)?;
        }

        let mut distrust = None;
        if self_check
            && self.gradient_is_derivative()
            && let Some(upstream) = upstream
        {
            distrust = selfcheck::run(reference, &self.call, &self.inputs, upstream, &results)?;
        }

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
        let bounds = if self.reference_may_round() {
            steadiness::examined(&mut context, model)?
        } else {
            model(&mut context)?
        };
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
