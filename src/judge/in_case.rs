//! The parts of a verdict that need the case: its rules, the other right answers at an op's kinks,
//! and the inputs that a diagnosis looks at.

use super::check::{NO_VERDICT, Origin, TensorCheck};
use super::diagnose::DiagnosisInput;
use super::scan::{Gauge, Max};
use super::{
    BoundSource, Defect, Expected, Judged, Suspicion, TensorStatus, Verdict, explain, picture, ties,
};
use crate::case::{Case, Rule};
use crate::ops::bound::Tensors;
use crate::ops::kinks::{Accepted, NOT_A_SPLIT, Query};
use crate::tensor::{Role, Source, Tensor, View, nibbles};

/// Judges the tensors of one call against their golden.
pub struct Judge<'a> {
    pub case: &'a Case,
    /// All of the kernel's outputs.
    pub outputs: &'a [Option<View<'a>>],
    /// All of the kernel's gradients, by the name of the input.
    pub grads: &'a [(&'a str, View<'a>)],
    pub upstream: Option<&'a Source>,
    /// Whether to look for the pattern and the cause of a failure.
    pub explain: bool,
    /// Whether to draw where a failing tensor's errors are.
    pub pictures: bool,
}

impl Judge<'_> {
    /// `got` is `None` if the kernel did not return the tensor.
    pub fn judge(&self, got: Option<View>, expected: Expected) -> Judged {
        let shape = expected.values.shape;
        let unpacked = got.and_then(|got| nibbles::unpack(got, expected.dtype, shape));
        let got = unpacked.as_ref().map(Tensor::view).or(got);
        let terms = &self.case.terms;
        let name = expected.name.as_str();
        let rule = terms.tolerances.of(name, expected.dtype, terms.precision);
        let origin = Origin::Golden {
            has_shape_of_input: self.has_input_of_shape(shape),
        };
        let mut judged = match TensorCheck::new(got, expected, rule, origin) {
            Ok(check) => self.judge_values(check),
            Err(error) => error.verdict(&expected).into(),
        };
        judged.verdict.tolerance = tolerance_label(rule, &expected);
        judged.verdict.inferred_reduction = inferred_reduction(rule, &expected);
        judged.verdict.bound = self.bound_source(rule, &expected);
        if judged.verdict.bound == Some(BoundSource::Traced) {
            let counted = expected.bound.traits.traced.map(|params| params.near_kinks);
            judged.verdict.near_kinks = counted.filter(|&count| count > 0);
        }
        judged
    }

    fn judge_values(&self, mut check: TensorCheck) -> Judged {
        let accepted = self.other_right_answers(&check);
        check.accept_at_kinks(accepted.values);

        let mut judged = Judged::from(check.verdict());
        match judged.verdict.status {
            TensorStatus::Fail => {
                if self.pictures {
                    judged.verdict.picture = Some(picture::draw(&check));
                }
                if self.explain {
                    self.diagnose(&check, accepted.note, &mut judged.verdict);
                }
            }
            TensorStatus::Unchecked => {
                judged.weak = Some(format!("{NO_VERDICT}. Choose milder inputs"));
            }
            TensorStatus::Pass if self.has_wrong_sums_at_ties(&check) => {
                judged.verdict.status = TensorStatus::Fail;
                judged.verdict.defect = Some(Defect::Values);
                judged.verdict.message = Some(NOT_A_SPLIT.into());
            }
            TensorStatus::Pass => {
                judged.weak = explain::weakness(self.case, &check);
                judged.outliers = explain::outliers(&check.scan);
            }
        }
        judged
    }

    fn has_wrong_sums_at_ties(&self, check: &TensorCheck) -> bool {
        let traced = check.expected.bound.traits.traced;
        if !traced.is_some_and(|params| params.keeps_tied_sums) {
            return false;
        }
        let input = self.corresponding_input(check);
        input.is_some_and(|input| ties::wrong_sums(check, input.view()) > 0)
    }

    fn bound_source(&self, rule: Rule, expected: &Expected) -> Option<BoundSource> {
        let params = expected.bound.traits;
        if !matches!(rule, Rule::Auto(_)) || !expected.dtype.is_float() {
            None
        } else if params.traced.is_some() {
            Some(BoundSource::Traced)
        } else {
            (params.inferred && self.case.has_reference()).then_some(BoundSource::Shaken)
        }
    }

    fn has_input_of_shape(&self, shape: &[usize]) -> bool {
        let mut inputs = self.case.inputs.values();
        inputs.any(|input| input.source.shape == shape)
    }

    /// Asks the op which of the wrong elements lie at a kink, and what is right there.
    fn other_right_answers(&self, check: &TensorCheck) -> Accepted {
        let case = self.case;
        // A chain's inputs are kept off its kinks.
        let is_chain = case.steps.len() != 1;
        if check.scan.mismatched == 0 || is_chain || case.terms.strict_kinks {
            return Accepted::default();
        }
        let call = case.call();
        let Some(kinks) = call.op.and_then(|op| op.kinks) else {
            return Accepted::default();
        };
        let wrong: Vec<_> = check.scan.wrong().collect();
        kinks(&Query {
            call,
            tensor: check.expected.name,
            got: check.got,
            wrong: &wrong,
            outputs: &self.outputs_of_right_shape(),
            grads: &self.grads_of_right_shape(),
            make: &|name| match name {
                Some(name) => self.input_as_op_sees_it(name),
                None => self.upstream.map(Source::tensor),
            },
        })
    }

    /// An op may index the kernel's other results, so it is shown none of another shape.
    fn outputs_of_right_shape(&self) -> Vec<Option<View<'_>>> {
        let mut outputs = Vec::new();
        for (position, due) in self.case.outputs.iter().flatten().enumerate() {
            let got = self.outputs.get(position).copied().flatten();
            outputs.push(got.filter(|got| got.shape == due.shape));
        }
        outputs
    }

    fn grads_of_right_shape(&self) -> Vec<(&str, View<'_>)> {
        let mut grads = self.grads.to_vec();
        grads.retain(|(name, grad)| grad.shape == self.case.inputs[*name].source.shape);
        grads
    }

    /// An input, with its NaNs replaced if the case declares that the op drops them.
    fn input_as_op_sees_it(&self, name: &str) -> Option<Tensor> {
        let tensor = self.case.inputs.get(name)?.source.tensor();
        let inputs = Tensors::from([(name.into(), tensor)]);
        let mut inputs = self.case.without_dropped_nans(self.case.call(), inputs);
        inputs.swap_remove(name)
    }

    /// Notes the patterns in a failing tensor's errors, and what might explain them.
    fn diagnose(&self, check: &TensorCheck, at_kinks: Option<String>, verdict: &mut Verdict) {
        let diagnosis = DiagnosisInput {
            input: self.corresponding_input(check),
            before: self.value_before_call(check),
            ..DiagnosisInput::of(check)
        };
        let mut found = diagnosis.patterns();
        if check.expected.dtype.is_code() && self.case.call().op.is_none() {
            found.splice(0..0, super::miscoding::patterns(check));
            verdict.diagnosis = found;
            return;
        }

        // Rounding has no pattern, so a declaration is no excuse for large errors that have one.
        let is_large = check.scan.max(Max::Absolute) > 0.05 * check.scan.max(Max::Expected);
        let is_gross = is_large && !found.is_empty();
        // The exception is a long sum of terms of one sign, which stalls in a narrow accumulator.
        let bound = &check.expected.bound;
        let may_stall = bound.coherence > 0.9 && bound.traits.length > 64;
        let is_inexact = check.expected.dtype.is_float() && check.scan.wrong_special == 0;

        found.extend(at_kinks);
        found.extend(explain::dropped_nans(self.case, check));
        if let Some(advice) = explain::flushed_subnormals(check) {
            found.push(advice);
        } else if (!is_gross || may_stall) && is_inexact {
            let suspects = explain::suspects(self.case, check);
            // Nobody takes a large error for rounding, unless a declaration would cover it.
            if !is_large || suspects[0].declaration.is_some() {
                verdict.suspicion = Some(Suspicion {
                    suspects,
                    may_stall,
                });
            }
        }
        verdict.diagnosis = found;
    }

    /// The input that a gradient belongs to, or else the op's first, if it has the tensor's shape.
    fn corresponding_input(&self, check: &TensorCheck) -> Option<Tensor> {
        let name = check.expected.name;
        let input_name = match name.role() {
            Role::Gradient => name.subject(),
            Role::Output | Role::After => &self.case.call().first().name,
        };
        let source = &self.case.inputs.get(input_name)?.source;
        (source.shape == check.got.shape).then(|| source.tensor())
    }

    /// What a tensor that is updated in place held before the call.
    fn value_before_call(&self, check: &TensorCheck) -> Option<Tensor> {
        let name = check.expected.name;
        if name.role() != Role::After {
            return None;
        }
        let input = self.case.inputs.get(name.subject())?;
        Some(input.source.tensor())
    }
}

fn tolerance_label(rule: Rule, expected: &Expected) -> String {
    if let Gauge::Auto(formula) = Gauge::new(rule, expected) {
        if formula.by_code {
            return format!("{}, codes", rule.label(expected.dtype));
        }
        if formula.is_exact() || !(expected.dtype.is_float() || formula.bounds_integers()) {
            return "auto (exact)".into();
        }
    }
    rule.label(expected.dtype)
}

/// The length of a custom op's sums, if `auto` goes by a guess because the spec declares none.
fn inferred_reduction(rule: Rule, expected: &Expected) -> Option<usize> {
    let Rule::Auto(declared) = rule else {
        return None;
    };
    let params = expected.bound.traits;
    (params.inferred && declared.reduction.is_none()).then_some(params.length)
}
