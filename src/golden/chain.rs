//! Computes one piece of a case, with its bound: each step forward, then each step backward.

use super::reference::{Reference, References, Seen};
use super::{margin, outputs, selfcheck};
use crate::backend::Installed;
use crate::case::{Case, UpstreamGrad};
use crate::ops::bound::precision::inferred_steps;
use crate::ops::bound::{
    Arith, BoundParams, Bounds, Errors, ModelContext, NO_VERDICT, Results, Tensors, sensitivity,
    steadiness,
};
use crate::ops::{ArgumentError, Call, Output};
use crate::protocol::{CallError, CallErrorKind};
use crate::tensor::{DType, Tensor};

pub struct Chain<'a> {
    pub case: &'a Case,
    /// The case's steps, with their defaults resolved.
    pub whole: &'a [Call],
    pub upstream_grads: &'a [UpstreamGrad],
    pub references: &'a mut References,
    pub installed: &'a Installed,
}

#[derive(Default)]
pub struct Computed {
    pub results: Results,
    pub bounds: Bounds,
    pub seen: Seen,
    /// How the reference's gradient disagrees with its own forward pass.
    pub distrust: Option<String>,
}

struct Step {
    call: Call,
    inputs: Tensors,
    errors: Option<Errors>,
}

impl Chain<'_> {
    fn reference(&mut self, index: usize) -> Reference<'_> {
        let mut reference = self.references.step(self.case, index, self.installed);
        reference.upstream_grads = self.upstream_grads;
        reference
    }

    /// The outputs of a custom op.
    pub fn discover(&mut self, inputs: Tensors) -> Result<Vec<Output>, CallError> {
        let (call, is_alone) = (&self.whole[0], self.whole.len() == 1);
        let mut reference = self.reference(0);
        let mut results = reference.run(call, &inputs, None)?.outputs;
        let told = (is_alone && call.names_dtype()).then(|| reference.told(call, &inputs));
        for index in 1..self.whole.len() {
            let nothing = || {
                CallError::new(
                    CallErrorKind::Error,
                    "it returned nothing to apply `then` to",
                )
            };
            let step = self.next(index, results.into_iter().next().ok_or_else(nothing)?, None)?;
            results = self
                .reference(index)
                .run(&step.call, &step.inputs, None)?
                .outputs;
        }
        outputs::discovered(self.case, &results, &told.unwrap_or_default())
    }

    /// With `check`, the gradients are held against finite differences.
    pub fn compute(
        &mut self,
        piece: &Call,
        inputs: Tensors,
        upstream: Option<Tensor>,
        check: bool,
    ) -> Result<Computed, CallError> {
        let first = Step {
            call: piece.clone(),
            inputs: self.case.without_dropped_nans(piece, inputs),
            errors: None,
        };
        let mut computed = match self.whole.len() {
            1 => self.evaluate(
                0,
                &first,
                upstream.as_ref().map(|tensor| (tensor, None)),
                check,
            )?,
            _ => self.through_steps(first, upstream, check)?,
        };
        if self.case.terms.drops_nan {
            self.waive_dropped(piece, &mut computed);
        }
        Ok(computed)
    }

    fn through_steps(
        &mut self,
        first: Step,
        upstream: Option<Tensor>,
        check: bool,
    ) -> Result<Computed, CallError> {
        let (mut steps, mut all) = (vec![first], Computed::default());
        let mut taint: Option<Tensor> = None;
        for index in 0..self.whole.len() {
            let step = &steps[index];
            let Computed {
                results,
                mut bounds,
                seen,
                ..
            } = self.evaluate(index, step, None, false)?;
            taint = self.spread(index, step, taint, &results.outputs[0], &bounds.doubt)?;
            all.seen.forward_ms += seen.forward_ms;
            if index == 0 {
                (all.results.after, all.seen.modules) = (results.after, seen.modules);
                all.seen.rounds_to = seen.rounds_to;
                all.bounds.after = std::mem::take(&mut bounds.after);
            }
            bounds
                .outputs
                .resize_with(results.outputs.len(), Errors::default);
            inherit(&mut bounds.outputs[0].traits, step.errors.as_ref());
            (all.results.outputs, all.bounds.outputs) = (results.outputs, bounds.outputs);
            if index + 1 < self.whole.len() {
                let (output, errors) = (
                    all.results.outputs.swap_remove(0),
                    all.bounds.outputs.swap_remove(0),
                );
                let errors = self.handed_on(&output, errors);
                steps.push(self.next(index + 1, output, errors)?);
            }
        }

        let flags = taint.as_ref().map(Tensor::values).unwrap_or_default();
        let doubt: Vec<_> = (0..flags.len()).filter(|&i| flags[i].is_nan()).collect();
        // Near a tie, either index is right.
        for (tensor, errors) in all
            .results
            .outputs
            .iter()
            .zip(&mut all.bounds.outputs)
            .skip(1)
        {
            if tensor.len() == flags.len() {
                errors.work.resize(tensor.len(), 0.0);
                doubt.iter().for_each(|&i| errors.work[i] = NO_VERDICT);
            }
        }
        let Some(upstream) = upstream else {
            return Ok(all);
        };
        let in_doubt = |i: usize| flags.get(i).is_some_and(|flag| flag.is_nan());
        let mut back = (upstream.map(|i, g| if in_doubt(i) { 0.0 } else { g }), None);
        all.bounds.doubt = doubt;
        for (index, step) in steps.iter().enumerate().rev() {
            let mut one = self.evaluate(index, step, Some((&back.0, back.1.as_ref())), check)?;
            *all.seen.backward_ms.get_or_insert(0.0) += one.seen.backward_ms.unwrap_or(0.0);
            all.seen.unused = one.seen.unused;
            all.distrust = all.distrust.or(one.distrust);
            one.bounds
                .grads
                .values_mut()
                .for_each(|errors| inherit(&mut errors.traits, back.1.as_ref()));
            if index == 0 {
                (all.results.grads, all.bounds.grads) = (one.results.grads, one.bounds.grads);
            } else if let Some((name, grad)) = one.results.grads.pop() {
                let errors = self.handed_on(
                    &grad,
                    one.bounds.grads.swap_remove(&name).unwrap_or_default(),
                );
                back = (grad, errors);
            }
        }
        Ok(all)
    }

    fn evaluate(
        &mut self,
        index: usize,
        step: &Step,
        upstream: Option<(&Tensor, Option<&Errors>)>,
        check: bool,
    ) -> Result<Computed, CallError> {
        let (case, whole) = (self.case, &self.whole[index]);
        let (upstream, upstream_errors) =
            upstream.map_or((None, None), |(t, errors)| (Some(t), errors));
        let mut reference = self.reference(index);
        let results = reference.run(&step.call, &step.inputs, upstream)?;
        check_shapes(&step.call, &results)?;
        let mut seen = reference.seen.clone();
        let check = check && whole.op.is_none_or(|op| (op.true_gradient)(whole));
        let distrust = match upstream.filter(|_| check) {
            Some(upstream) => {
                selfcheck::run(&mut reference, &step.call, &step.inputs, upstream, &results)?
            }
            None => None,
        };
        let declared = expected_shapes(&step.call)?
            .into_iter()
            .flatten()
            .map(|output| output.dtype);
        let mut dtypes = declared.chain(
            whole
                .op
                .iter()
                .flat_map(|_| whole.tensors())
                .map(|meta| meta.dtype),
        );
        let model = whole.op.map_or(sensitivity::model as _, |op| op.model);
        let own = case.reference.as_ref().filter(|_| index == 0);
        let mut context = ModelContext {
            call: &step.call,
            whole,
            arith: Arith::of(dtypes.find(|dtype| dtype.is_float()).unwrap_or(case.dtype)),
            inputs: &step.inputs,
            input_errors: step.errors.as_ref(),
            upstream,
            upstream_errors,
            results: &results,
            margin: (case.steps.len() > 1).then(|| margin(case)),
            rounds_to: own.map_or(DType::F64, |own| own.dtype),
            rerun: &mut |call, inputs, upstream| reference.run(call, inputs, upstream),
        };
        let bounds =
            match own.is_some_and(|own| own.address.kernels.is_some() || own.dtype != DType::F64) {
                true => steadiness::examined(&mut context, model)?,
                false => model(&mut context)?,
            };
        seen.rounds_to = Some(context.rounds_to).filter(|&dtype| dtype != DType::F64);
        Ok(Computed {
            results,
            bounds,
            seen,
            distrust,
        })
    }

    fn next(&self, index: usize, given: Tensor, errors: Option<Errors>) -> Result<Step, CallError> {
        let mut call = self.whole[index].clone();
        call.tensors_mut()
            .for_each(|meta| meta.shape = given.shape.clone());
        expected_shapes(&call)?;
        let inputs = self
            .case
            .without_dropped_nans(&call, Tensors::from([(call.first().name.clone(), given)]));
        Ok(Step {
            call,
            inputs,
            errors,
        })
    }

    /// A step's output with NaN wherever it depends on an element that lies near a kink.
    fn spread(
        &mut self,
        index: usize,
        step: &Step,
        taint: Option<Tensor>,
        output: &Tensor,
        doubt: &[usize],
    ) -> Result<Option<Tensor>, CallError> {
        let spread = match taint {
            Some(taint) => {
                let inputs = Tensors::from([(step.call.first().name.clone(), taint)]);
                self.reference(index)
                    .run(&step.call, &inputs, None)?
                    .outputs
                    .swap_remove(0)
            }
            None if doubt.is_empty() => return Ok(None),
            None => output.clone(),
        };
        let mut values = spread.values().into_owned();
        doubt.iter().for_each(|&i| values[i] = f64::NAN);
        Ok(Some(Tensor::from_values(&spread.shape, values)))
    }

    /// A tensor's errors as the next step meets them: all in the planes, its own rounding too.
    fn handed_on(&self, tensor: &Tensor, errors: Errors) -> Option<Errors> {
        if errors.is_exact() {
            return None;
        }
        let Errors {
            mut work,
            mut stored,
            traits,
        } = errors;
        let (values, least) = (
            tensor.values(),
            Arith::of(self.case.dtype).storage.min_normal,
        );
        let steps = if traits.inferred {
            inferred_steps(traits.length)
        } else {
            1.0
        };
        work.resize(values.len(), 0.0);
        stored.resize(values.len(), 0.0);
        for (i, size) in values
            .iter()
            .map(|&x| crate::ops::bound::plane::size(x))
            .enumerate()
        {
            work[i] = steps * work[i] + traits.growth * size + traits.floor;
            stored[i] += f64::from(traits.rounds) * (size + least);
        }
        Some(Errors {
            work,
            stored,
            traits,
        })
    }

    /// Under `nan: drop`, nothing says what a window of NaNs gives, or what a NaN's gradient is.
    fn waive_dropped(&self, piece: &Call, computed: &mut Computed) {
        let waive = |errors: &mut Errors, marks: &Tensor, marked: &dyn Fn(f64) -> bool| {
            let marks = marks.values();
            errors.work.resize(marks.len(), 0.0);
            errors
                .work
                .iter_mut()
                .zip(&*marks)
                .filter(|(_, x)| marked(**x))
                .for_each(|(e, _)| *e = NO_VERDICT);
        };
        let Computed {
            results, bounds, ..
        } = computed;
        if let Some(stand_in) = piece
            .op
            .and_then(|op| op.nan_as)
            .filter(|x| x.is_infinite())
        {
            bounds
                .outputs
                .resize_with(results.outputs.len(), Errors::default);
            let alike = bounds.outputs.iter_mut().zip(&results.outputs);
            for (errors, _) in alike.filter(|(_, tensor)| tensor.shape == results.outputs[0].shape)
            {
                waive(errors, &results.outputs[0], &|y| y == stand_in);
            }
        }
        for meta in piece
            .tensors()
            .filter(|meta| results.grads.contains_key(&meta.name))
        {
            let input = self.case.inputs[&meta.name]
                .source
                .part(meta.start, &meta.shape);
            waive(
                bounds.grads.entry(meta.name.clone()).or_default(),
                &input,
                &f64::is_nan,
            );
        }
    }
}

/// A declaration of precision reaches the sums of the steps before as well.
fn inherit(traits: &mut BoundParams, earlier: Option<&Errors>) {
    if let Some(Errors {
        traits: earlier, ..
    }) = earlier
    {
        traits.length = traits.length.max(earlier.length);
        traits.independent &= earlier.independent;
        traits.operands = if traits.rounds {
            traits.operands
        } else {
            earlier.operands
        };
    }
}

fn expected_shapes(call: &Call) -> Result<Option<Vec<Output>>, CallError> {
    let refused = |ArgumentError { problem, .. }| {
        CallError::new(CallErrorKind::Error, format!("{}: {problem}", call.name))
    };
    call.op
        .map(|op| (op.shape)(call))
        .transpose()
        .map_err(refused)
}

fn check_shapes(call: &Call, results: &Results) -> Result<(), CallError> {
    let Some(expected) = expected_shapes(call)? else {
        return Ok(());
    };
    let describe = |shape: &[usize], dtype: DType| {
        format!(
            "{}{shape:?}",
            if dtype.is_float() { "" } else { "integers " }
        )
    };
    let expected: Vec<_> = expected
        .iter()
        .map(|output| describe(&output.shape, output.dtype))
        .collect();
    let got: Vec<_> = results
        .outputs
        .iter()
        .map(|tensor| describe(&tensor.shape, tensor.dtype))
        .collect();
    match got == expected {
        true => Ok(()),
        false => Err(CallError::new(
            CallErrorKind::Error,
            format!(
                "it returned {}, where {} gives {}",
                got.join(" and "),
                call.name,
                expected.join(" and ")
            ),
        )),
    }
}
