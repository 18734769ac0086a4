//! One call of the candidate on one case, and the verdicts on what it did.

use std::time::Instant;

use super::{Outcome, Status, Times, WarningKind};
use crate::backend::{Answer, Backend, Fault, FaultKind, Feed, Job};
use crate::case::{Case, Flow};
use crate::digest::checksum;
use crate::golden::Golden;
use crate::judge::{Court, Defect, Standing, Verdict};
use crate::ops::Output;
use crate::protocol::{self, Shaped, Timing};
use crate::tensor::{Tensor, View};

/// A case and its golden, ready for any number of calls.
#[derive(Clone)]
pub struct Attempt<'a> {
    pub case: &'a Case,
    pub golden: &'a Golden,
    /// Empty where the case is checked forward only.
    pub flows: Vec<Flow>,
    doubt: Vec<usize>,
    pub explain: bool,
    pub pictures: bool,
}

/// What a worker saw explains a failure better than the values do, so it comes first.
fn add_defect(
    protocol::Defect { tensor, message }: &protocol::Defect,
    verdicts: &mut Vec<Verdict>,
) {
    let Some(verdict) = verdicts.iter_mut().find(|own| own.name == *tensor) else {
        return verdicts.push(Verdict::broken(tensor, Defect::Changed, message.clone()));
    };
    let earlier = verdict.message.replace(message.clone());
    verdict
        .diagnosis
        .splice(..0, earlier.filter(|_| verdict.status == Standing::Fail));
    (verdict.status, verdict.defect) = (Standing::Fail, verdict.defect.or(Some(Defect::Changed)));
}

impl<'a> Attempt<'a> {
    pub fn new(case: &'a Case, golden: &'a Golden, gradients: bool) -> Self {
        let flows = gradients
            .then(|| case.flows(&golden.outputs()).ok())
            .flatten();
        let (flows, doubt) = (flows.unwrap_or_default(), golden.doubt());
        Self {
            case,
            golden,
            flows,
            doubt,
            explain: false,
            pictures: false,
        }
    }

    pub fn wrt(&self) -> &[String] {
        if self.flows.is_empty() {
            &[]
        } else {
            self.case.wrt()
        }
    }

    pub fn call<'b>(
        &self,
        backend: &'b mut Backend,
        timing: Option<Timing>,
    ) -> Result<Answer<'b>, Fault> {
        let case = self.case;
        let inputs = case.inputs.iter().map(|(name, input)| {
            (
                name.as_str(),
                Feed::Source(&input.source, &input.layout, &[]),
            )
        });
        let upstream = self.flows.iter().map(|Flow { name, input, .. }| {
            (
                name.as_str(),
                Feed::Source(&input.source, &input.layout, &self.doubt),
            )
        });
        let feeds = inputs.chain(upstream).collect();
        let fused = case.terms.fused && backend.address.can_fuse();
        let steps = if fused {
            &case.steps[..1]
        } else {
            &case.steps[..]
        };
        let order = case.order.as_deref();
        let shapes = if backend.ready()?.buffers {
            self.shapes()
        } else {
            Vec::new()
        };
        let answer = backend.call(&Job {
            shapes,
            steps,
            order,
            custom: Some(&case.custom),
            feeds,
            wrt: self.wrt(),
            judged: true,
            timing,
            ..Job::default()
        })?;
        let recorded = &self.golden.manifest.inputs;
        match answer.placed.iter().find(|(name, placed)| {
            recorded
                .get(*name)
                .is_some_and(|sum| *sum != placed.content)
        }) {
            Some((name, _)) => Err(Fault::new(
                FaultKind::Absent,
                format!(
                    "`{name}` comes out differently here than where the golden was made: run `opcheck regen-golden`"
                ),
            )),
            None => Ok(answer),
        }
    }

    fn shapes(&self) -> Vec<Option<Shaped>> {
        let mut shapes = vec![None; self.case.custom.outputs.len()];
        let outputs = self
            .case
            .outputs
            .clone()
            .unwrap_or_else(|| self.golden.outputs());
        for (index, Output { name, dtype, shape }) in outputs.into_iter().enumerate() {
            let position = self.case.position(&name, index);
            shapes.resize(shapes.len().max(position + 1), None);
            shapes[position] = Some(Shaped {
                name,
                dtype: dtype.name().into(),
                shape,
            });
        }
        shapes
    }

    /// Fills in the outcome's status, tensors, warnings and the candidate's times.
    pub fn judge(&self, answer: &Answer, outcome: &mut Outcome) {
        let (started, case, outputs) = (Instant::now(), self.case, answer.outputs());
        let grads = self
            .wrt()
            .iter()
            .enumerate()
            .filter_map(|(i, name)| Some((name.as_str(), answer.grad(i)?)));
        let grads: Vec<_> = grads.collect();
        let upstream = self.flows.first().map(|flow| &flow.input.source);
        if upstream.is_some() && answer.done.forward_only {
            let message = format!(
                "gradients were not checked: {} has no backward pass",
                outcome.op
            );
            outcome.warn(WarningKind::ForwardOnly, None, message);
        }
        let upstream = upstream.filter(|_| !answer.done.forward_only);
        let court = Court {
            case,
            outputs: &outputs,
            grads: &grads,
            upstream,
            explain: self.explain,
            pictures: self.pictures,
        };
        let distrust = self
            .golden
            .manifest
            .distrust
            .as_ref()
            .filter(|_| upstream.is_some());
        let mut expected_outputs = 0;
        for expected in self.golden.tensors() {
            let after = expected
                .name
                .strip_prefix("after.")
                .and_then(|name| answer.after(name));
            let got = match expected.name.split_once('.') {
                Some(("grad", _)) if upstream.is_none() => continue,
                Some(("grad", _)) if distrust.is_some() => {
                    let unjudged = Verdict::broken(
                        expected.name,
                        Defect::Values,
                        "the reference is not to be trusted here".into(),
                    );
                    outcome.tensors.push(Verdict {
                        status: Standing::Unchecked,
                        defect: None,
                        ..unjudged
                    });
                    continue;
                }
                Some(("grad", name)) => grads.iter().find(|grad| grad.0 == name).map(|grad| grad.1),
                Some(_) => after.as_ref().map(|tensor| tensor.view()),
                None => {
                    expected_outputs += 1;
                    outputs
                        .get(case.position(expected.name, expected_outputs - 1))
                        .copied()
                        .flatten()
                }
            };
            // No gradient is taken through an output of the wrong shape, and that is one fault.
            let misshapen = expected.name.starts_with("grad.")
                && outcome
                    .tensors
                    .iter()
                    .any(|own| own.defect == Some(Defect::Shape));
            let has_none = expected.name.strip_prefix("grad.").is_some_and(|name| {
                expected.values.len() == 0
                    || self.golden.manifest.unused.iter().any(|own| own == name)
            });
            if got.is_none() && (misshapen || has_none) {
                continue;
            }
            let judged = court.judge(got, expected);
            for (kind, message) in [
                (WarningKind::Weak, judged.weak),
                (WarningKind::Outliers, judged.outliers),
            ] {
                message
                    .into_iter()
                    .for_each(|message| outcome.warn(kind, Some(expected.name), message));
            }
            outcome.tensors.push(judged.verdict);
        }
        let expected_outputs = expected_outputs.max(case.custom.outputs.len());
        for index in (expected_outputs..outputs.len()).filter(|&index| outputs[index].is_some()) {
            let message = format!(
                "the kernel returned {} outputs, and should return {expected_outputs}",
                outputs.len()
            );
            outcome.tensors.push(Verdict::broken(
                &format!("output{index}"),
                Defect::Shape,
                message,
            ));
        }
        self.check_contract(answer, outcome);
        answer
            .done
            .defects
            .iter()
            .for_each(|defect| add_defect(defect, &mut outcome.tensors));

        let any = |standing| {
            outcome
                .tensors
                .iter()
                .any(|tensor| tensor.status == standing)
        };
        (outcome.status, outcome.message) = match distrust {
            _ if any(Standing::Fail) => (Status::Fail, None),
            Some(why) => (Status::Unchecked, Some(why.clone())),
            None if any(Standing::Pass) => (Status::Pass, None),
            None => (
                Status::Unchecked,
                outcome
                    .tensors
                    .first()
                    .and_then(|tensor| tensor.message.clone()),
            ),
        };
        let (phases, kernel) = (
            &mut outcome.time.phases,
            answer.done.forward_ms + answer.done.backward_ms.unwrap_or(0.0),
        );
        phases.inputs_ms = 1e3 * answer.placing.as_secs_f64();
        phases.worker_ms = 1e3 * answer.calling.as_secs_f64() - kernel;
        phases.judge_ms = 1e3 * started.elapsed().as_secs_f64();
        outcome.time.candidate = Some(Times {
            forward_ms: answer.done.forward_ms,
            backward_ms: answer.done.backward_ms,
        });
    }

    /// Inputs must be as they were, and a layout that the kernel never saw must be owned up to.
    fn check_contract(&self, answer: &Answer, outcome: &mut Outcome) {
        let updated = self.case.updated();
        for (name, placed) in &answer.placed {
            let flow = self.flows.iter().find(|flow| flow.name == *name);
            let (is_upstream, short) = (flow.is_some(), &flow.map_or(name.clone(), Flow::label));
            if let Some(layout) = placed.fallback {
                let message = format!(
                    "this backend has no {layout} layout, so the kernel got a contiguous tensor"
                );
                outcome.warn(WarningKind::LayoutFallback, Some(short), message);
            }
            let allowed = match is_upstream {
                true => self.case.grad.as_ref().is_some_and(|grad| grad.may_mutate),
                false => {
                    updated.contains(&name.as_str())
                        || self.case.custom.mutations.contains_key(name)
                }
            };
            if !allowed && answer.changed(name) {
                let message = match is_upstream {
                    true => "the kernel changed the upstream gradient; if that is meant, declare `grad: {mutate: allow}`".into(),
                    false => format!("the kernel changed its input `{name}`; if that is meant, declare `mutate` on it"),
                };
                outcome.tensors.push(Verdict::broken(
                    &format!("after.{short}"),
                    Defect::Changed,
                    message,
                ));
            }
        }
    }

    /// A copy of what the kernel gave for one of the golden's tensors.
    pub fn result(&self, answer: &Answer, tensor: &str) -> Option<Tensor> {
        let view = match tensor.split_once('.') {
            Some(("grad", name)) => answer.grad(self.wrt().iter().position(|own| own == name)?),
            Some((_, name)) => return answer.after(name),
            None => {
                let index = self.golden.tensors().position(|own| own.name == tensor)?;
                *answer.outputs().get(self.case.position(tensor, index))?
            }
        };
        view.map(View::to_tensor)
    }

    /// As the kernel gets it.
    pub fn upstream(&self, flow: &Flow) -> Tensor {
        let mut tensor = flow.input.source.tensor();
        let size = tensor.dtype.size();
        self.doubt
            .iter()
            .for_each(|index| tensor.bytes_mut()[index * size..][..size].fill(0));
        tensor
    }

    /// What two calls have in common if their results are the same to the bit.
    pub fn fingerprint(&self, answer: &Answer) -> Vec<String> {
        let grads = (0..self.wrt().len()).map(|index| answer.grad(index));
        let results = answer
            .outputs()
            .into_iter()
            .chain(grads)
            .map(|view| checksum(view.map_or(&[], |view| view.bytes)));
        let after = self
            .case
            .updated()
            .into_iter()
            .filter_map(|name| answer.after(name));
        results
            .chain(after.map(|tensor| checksum(tensor.bytes())))
            .collect()
    }
}
