use std::time::Instant;

use super::Options;
use crate::backend::Answer;
use crate::case::UpstreamGrad;
use crate::golden::Attempt;
use crate::judge::{Defect, Judge, TensorStatus, Verdict};
use crate::outcome::{Outcome, Status, Times, WarningKind};
use crate::protocol;
use crate::tensor::TensorName;

/// What a worker saw explains a failure better than the values do, so it comes first.
fn add_defect(
    protocol::Defect { tensor, message }: &protocol::Defect,
    verdicts: &mut Vec<Verdict>,
) {
    let tensor = &TensorName::parse(tensor);
    let Some(verdict) = verdicts.iter_mut().find(|own| own.name == *tensor) else {
        return verdicts.push(Verdict::broken(tensor, Defect::Changed, message.clone()));
    };
    let earlier = verdict.message.replace(message.clone());
    verdict.diagnosis.splice(
        ..0,
        earlier.filter(|_| verdict.status == TensorStatus::Fail),
    );
    (verdict.status, verdict.defect) =
        (TensorStatus::Fail, verdict.defect.or(Some(Defect::Changed)));
}
/// Fills in the outcome's status, tensors, warnings and the candidate's times.
pub fn judge(attempt: &Attempt, options: Options, answer: &Answer, outcome: &mut Outcome) {
    let (started, case, outputs) = (Instant::now(), attempt.case, answer.outputs());
    let grads = attempt
        .wrt()
        .iter()
        .enumerate()
        .filter_map(|(i, name)| Some((name.as_str(), answer.grad(i)?)));
    let grads: Vec<_> = grads.collect();
    let upstream = attempt
        .upstream_grads
        .first()
        .map(|flow| &flow.input.source);
    if upstream.is_some() && answer.done.forward_only {
        let message = format!(
            "gradients were not checked: {} has no backward pass",
            outcome.op
        );
        outcome.warn(WarningKind::ForwardOnly, None, message);
    }
    let upstream = upstream.filter(|_| !answer.done.forward_only);
    let court = Judge {
        case,
        outputs: &outputs,
        grads: &grads,
        upstream,
        explain: options.explain,
        pictures: options.explain && options.pictures,
    };
    let distrust = attempt
        .golden
        .manifest
        .distrust
        .as_ref()
        .filter(|_| upstream.is_some());
    let mut expected_outputs = 0;
    for expected in attempt.golden.tensors() {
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
                    status: TensorStatus::Unchecked,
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
                || attempt.golden.manifest.unused.iter().any(|own| own == name)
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
            &TensorName::output(&format!("output{index}")),
            Defect::Shape,
            message,
        ));
    }
    check_contract(attempt, answer, outcome);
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
        _ if any(TensorStatus::Fail) => (Status::Fail, None),
        Some(why) => (Status::Unchecked, Some(why.clone())),
        None if any(TensorStatus::Pass) => (Status::Pass, None),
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
fn check_contract(attempt: &Attempt, answer: &Answer, outcome: &mut Outcome) {
    let updated = attempt.case.updated();
    for (name, placed) in &answer.placed {
        let flow = attempt
            .upstream_grads
            .iter()
            .find(|flow| flow.name == *name);
        let (is_upstream, short) = (
            flow.is_some(),
            &flow.map_or(name.clone(), UpstreamGrad::label),
        );
        if let Some(layout) = placed.fallback {
            let message = format!(
                "this backend has no {layout} layout, so the kernel got a contiguous tensor"
            );
            outcome.warn(WarningKind::LayoutFallback, Some(short), message);
        }
        let allowed = match is_upstream {
            true => attempt
                .case
                .grad
                .as_ref()
                .is_some_and(|grad| grad.may_mutate),
            false => {
                updated.contains(&name.as_str()) || attempt.case.custom.mutations.contains_key(name)
            }
        };
        if !allowed && answer.changed(name) {
            let message = match is_upstream {
                    true => "the kernel changed the upstream gradient; if that is meant, declare `grad: {mutate: allow}`".into(),
                    false => format!("the kernel changed its input `{name}`; if that is meant, declare `mutate` on it"),
                };
            outcome.tensors.push(Verdict::broken(
                &TensorName::after(short),
                Defect::Changed,
                message,
            ));
        }
    }
}

/// The status of a case whose kernel answered with tensors that have these verdicts.
pub fn status_of(verdicts: &[Verdict]) -> Status {
    let any = |status| verdicts.iter().any(|verdict| verdict.status == status);
    if any(TensorStatus::Fail) {
        Status::Fail
    } else if any(TensorStatus::Pass) {
        Status::Pass
    } else {
        Status::Unchecked
    }
}
