//! The verdicts on what one call of a kernel did, and the status that follows from them.

use std::time::Instant;

use super::{Options, due, identity, ulp};
use crate::backend::{Answer, StrayWrite};
use crate::golden::Attempt;
use crate::judge::{Defect, Expected, Judge, TensorStatus, Verdict};
use crate::outcome::{Outcome, Status, Times, WarningKind};
use crate::tensor::{Role, TensorName, View};

const UNUSED: &str = "neither the reference nor the kernel gives a gradient";

/// The status of a case whose kernel answered, given the verdicts on its tensors. It passes only if
/// every one of them does.
pub fn status_of(verdicts: &[Verdict]) -> Status {
    let any = |status| verdicts.iter().any(|verdict| verdict.status == status);
    if any(TensorStatus::Fail) {
        Status::Fail
    } else if any(TensorStatus::Pass) && !any(TensorStatus::Unchecked) {
        Status::Pass
    } else {
        Status::Unchecked
    }
}

/// Fills in the outcome's status, tensors and warnings, and the candidate's times. Each tensor in
/// `due` ends as judged, waived or unchecked.
pub fn judge(
    attempt: &Attempt,
    due: &[TensorName],
    answer: &Answer,
    options: Options,
    outcome: &mut Outcome,
) {
    let started = Instant::now();
    outcome.inputs = Some(identity::of(attempt.case, answer));
    let outputs = answer.outputs();
    let mut grads = Vec::new();
    for (index, name) in attempt.wrt().iter().enumerate() {
        if let Some(grad) = answer.grad(index) {
            grads.push((name.as_str(), grad));
        }
    }
    let mut upstream = attempt
        .upstream_grads
        .first()
        .map(|grad| &grad.input.source);
    if upstream.is_some() && answer.done.forward_only {
        let usual = || format!("{} has no backward pass", outcome.op);
        let why = answer.done.unchecked.clone().unwrap_or_else(usual);
        outcome.waive_gradients(attempt.wrt(), &why);
        upstream = None;
    }
    let judge = Judge {
        case: attempt.case,
        outputs: &outputs,
        grads: &grads,
        upstream,
        explain: options.explain,
        pictures: options.explain && options.pictures,
    };

    let mut outputs_due = 0;
    for expected in attempt.golden.tensors() {
        let subject = expected.name.subject();
        match expected.name.role() {
            Role::Output => {
                let position = attempt.case.position(subject, outputs_due);
                outputs_due += 1;
                let got = outputs.get(position).copied().flatten();
                outcome.add(judge.judge(got, expected));
            }
            Role::After => {
                let after = answer.after(subject);
                let got = after.as_ref().map(|tensor| tensor.view());
                outcome.add(judge.judge(got, expected));
            }
            Role::Gradient => judge_gradient(attempt, &judge, expected, outcome),
        }
    }
    refuse_extra_outputs(
        &outputs,
        outputs_due.max(attempt.case.custom.outputs.len()),
        outcome,
    );
    check_inputs(attempt, answer, outcome);
    for defect in &answer.done.defects {
        let name = TensorName::parse(&defect.tensor);
        let message = defect.message.clone();
        add_failure(&name, Defect::Changed, message, &mut outcome.tensors);
    }
    if options.ulp {
        ulp::measure(attempt, answer, &mut outcome.tensors);
    }

    if answer.done.delegated {
        let message = "the solution calls only the reference's own ops";
        outcome.warn(WarningKind::Delegated, None, message);
    }
    warn_if_no_gradient_flows(attempt, outcome);
    due::settle(due, outcome);

    let distrust = upstream.and(attempt.golden.manifest.distrust.as_deref());
    conclude(answer.done.unchecked.as_deref().or(distrust), outcome);
    record_times(answer, started, outcome);
}

/// The verdicts alone, on a call that is made to learn more of a case.
pub fn verdicts(attempt: &Attempt, answer: &Answer, options: Options) -> Vec<Verdict> {
    let mut outcome = Outcome::default();
    judge(attempt, &[], answer, options, &mut outcome);
    outcome.tensors
}

fn judge_gradient(attempt: &Attempt, judge: &Judge, expected: Expected, outcome: &mut Outcome) {
    if judge.upstream.is_none() {
        return;
    }
    let manifest = &attempt.golden.manifest;
    if manifest.distrust.is_some() {
        let why = "the reference is not to be trusted here";
        outcome.tensors.push(Verdict::unchecked(expected.name, why));
        return;
    }
    let input = expected.name.subject();
    let got = judge
        .grads
        .iter()
        .find(|(name, _)| *name == input)
        .map(|(_, grad)| *grad);
    if got.is_none()
        && let Some(reason) = why_no_gradient_is_due(attempt, &expected, outcome)
    {
        outcome.waive(expected.name, reason);
        return;
    }
    outcome.add(judge.judge(got, expected));
}

/// Why a kernel may leave out this gradient, if it may.
fn why_no_gradient_is_due(
    attempt: &Attempt,
    expected: &Expected,
    outcome: &Outcome,
) -> Option<&'static str> {
    let mut verdicts = outcome.tensors.iter();
    let mut unused = attempt.golden.manifest.unused.iter();
    if verdicts.any(|verdict| verdict.defect == Some(Defect::Shape)) {
        Some("no gradient is taken through an output of the wrong shape")
    } else if unused.any(|input| input == expected.name.subject()) {
        Some(UNUSED)
    } else if expected.values.len() == 0 {
        Some("it has no elements")
    } else {
        None
    }
}

/// A reference that detaches its result leaves every gradient unchecked.
fn warn_if_no_gradient_flows(attempt: &Attempt, outcome: &mut Outcome) {
    let unused = outcome
        .waived
        .iter()
        .filter(|waiver| waiver.reason == UNUSED);
    let wanted = attempt.wrt().len();
    if wanted > 0 && unused.count() == wanted {
        let message = format!("gradients were not checked: {UNUSED}");
        outcome.warn(WarningKind::ForwardOnly, None, message);
    }
}

fn refuse_extra_outputs(outputs: &[Option<View>], due: usize, outcome: &mut Outcome) {
    for (index, output) in outputs.iter().enumerate().skip(due) {
        if output.is_some() {
            let name = TensorName::output(&format!("output{index}"));
            let message = format!(
                "the kernel returned {} outputs, and should return {due}",
                outputs.len()
            );
            outcome
                .tensors
                .push(Verdict::broken(&name, Defect::Shape, message));
        }
    }
}

/// Fails an input that the kernel changed without leave or wrote around, and warns of a layout that it never saw.
fn check_inputs(attempt: &Attempt, answer: &Answer, outcome: &mut Outcome) {
    let case = attempt.case;
    let updated = case.updated();
    for (name, placed) in &answer.placed {
        let upstream = attempt
            .upstream_grads
            .iter()
            .find(|grad| grad.name == *name);
        let label = upstream.map_or_else(|| name.clone(), |grad| grad.label());
        if let Some(layout) = placed.fallback {
            let message = format!(
                "this backend has no {layout} layout, so the kernel got a contiguous tensor"
            );
            outcome.warn(WarningKind::LayoutFallback, Some(&label), message);
        }
        if let Some(stray) = answer.stray_write(name) {
            let message = describe_stray(&label, &stray);
            add_failure(
                &TensorName::after(&label),
                Defect::Stray,
                message,
                &mut outcome.tensors,
            );
        }
        let may_change = if upstream.is_some() {
            case.grad.as_ref().is_some_and(|grad| grad.may_mutate)
        } else {
            let mut mutated = case.custom.mutations.keys();
            updated.contains(&name.as_str())
                || mutated.any(|input| input == name || case.sharing.original(input) == name)
        };
        if may_change || !answer.changed(name) {
            continue;
        }
        let message = if upstream.is_some() {
            "the kernel changed the upstream gradient; if that is meant, declare \
             `grad: {mutate: allow}`"
                .into()
        } else {
            format!(
                "the kernel changed its input `{name}`; if that is meant, declare `mutate` on it"
            )
        };
        let name = TensorName::after(&label);
        add_failure(&name, Defect::Changed, message, &mut outcome.tensors);
    }
}

fn describe_stray(input: &str, stray: &StrayWrite) -> String {
    let StrayWrite { first, last, .. } = stray;
    let place = if first == last {
        format!("at element {first}")
    } else {
        format!("from element {first} to {last}")
    };
    let region = if stray.is_between {
        "into the gaps"
    } else {
        "out of the bounds"
    };
    format!("the kernel wrote {region} of `{input}`, {place} of its memory")
}

/// What was seen to happen explains a failure better than the values do, so it becomes the message.
pub fn add_failure(
    name: &TensorName,
    defect: Defect,
    message: String,
    verdicts: &mut Vec<Verdict>,
) {
    let Some(verdict) = verdicts.iter_mut().find(|verdict| verdict.name == *name) else {
        verdicts.push(Verdict::broken(name, defect, message));
        return;
    };
    let earlier = verdict.message.replace(message);
    if verdict.status == TensorStatus::Fail
        && let Some(earlier) = earlier
    {
        verdict.diagnosis.insert(0, earlier);
    }
    verdict.status = TensorStatus::Fail;
    verdict.defect.get_or_insert(defect);
}

/// `doubt` says why right results would not be a pass, if they would not.
fn conclude(doubt: Option<&str>, outcome: &mut Outcome) {
    outcome.status = status_of(&outcome.tensors);
    if outcome.status == Status::Fail {
        return;
    }
    if let Some(why) = doubt {
        outcome.status = Status::Unchecked;
        outcome.message = Some(why.into());
    } else if outcome.status == Status::Unchecked {
        let mut verdicts = outcome.tensors.iter();
        let open = verdicts.find(|verdict| verdict.status == TensorStatus::Unchecked);
        outcome.message = open.map(|verdict| {
            let why = verdict.message.as_deref().unwrap_or("it has no verdict");
            format!("{}: {why}", verdict.name)
        });
    }
}

fn record_times(answer: &Answer, judging_started: Instant, outcome: &mut Outcome) {
    let times = Times {
        forward_ms: answer.done.forward_ms,
        backward_ms: answer.done.backward_ms,
    };
    let kernel_ms = times.forward_ms + times.backward_ms.unwrap_or(0.0);
    outcome.time.candidate = Some(times);
    let phases = &mut outcome.time.phases;
    phases.inputs_ms = 1e3 * answer.placing.as_secs_f64();
    phases.worker_ms = 1e3 * answer.calling.as_secs_f64() - kernel_ms;
    phases.judge_ms = 1e3 * judging_started.elapsed().as_secs_f64();
}
