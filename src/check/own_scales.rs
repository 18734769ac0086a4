//! Judges a quantiser's codes by the scales and zero points that the kernel itself chose.
//!
//! Where a scale may rightly round either way, the golden has room for the codes of both. So the
//! reference is run once more, and made to go on from the kernel's scales.

use super::{Checker, Observer, Options, answer, status_of};
use crate::backend::Backend;
use crate::golden::Attempt;
use crate::judge::{Expected, TensorStatus};
use crate::outcome::{Outcome, Status, WarningKind};
use crate::protocol::{CallError, CallErrorKind};
use crate::tensor::Role;

const NOT_TRIED: &str = "some scales may round either way, and --frozen runs no reference to judge \
    their codes by the kernel's own";
const SECOND_CALL: &str = "the kernel's first call was right, and its second was not";

fn has_kinks(expected: &Expected) -> bool {
    let traced = expected.bound.traits.traced;
    traced.is_some_and(|params| params.near_kinks > 0)
}

/// Whether a sound kernel may have another scale or zero point than the golden's, and so other codes.
fn may_differ(scale: &Expected, codes: &Expected) -> bool {
    let Some(params) = scale.bound.traits.traced else {
        return false;
    };
    if scale.dtype.is_floating_code() {
        has_kinks(codes)
    } else if scale.dtype.is_float() {
        params.near_kinks > 0 || (params.is_narrowed && scale.dtype.bits() == 16)
    } else {
        scale.bound.extra.is_some()
    }
}

/// Every tensor must have passed, so that the kernel's scales are right ones.
pub fn check(
    checker: &mut Checker,
    attempt: &Attempt,
    backend: &mut Backend,
    options: Options,
    outcome: &mut Outcome,
    observer: &mut Observer,
) -> Result<(), CallError> {
    let codes = attempt.golden.tensors().filter(|one| one.dtype.is_code());
    let Some(codes) = codes.max_by_key(|one| one.values.len()) else {
        return Ok(());
    };
    let is_scale = |one: &Expected| {
        let is_smaller = one.name.role() == Role::Output && one.values.len() < codes.values.len();
        is_smaller && may_differ(one, &codes)
    };
    let scales: Vec<_> = attempt.golden.tensors().filter(is_scale).collect();
    if scales.is_empty() {
        return Ok(());
    }
    if !checker.can_make_golden(attempt.case) {
        outcome.warn(WarningKind::Weak, Some(codes.name.as_str()), NOT_TRIED);
        return Ok(());
    }
    match judge_again(
        checker, attempt, &scales, backend, options, outcome, observer,
    ) {
        Err(error) if error.kind == CallErrorKind::Setup => return Err(error),
        Err(error) => outcome.end(error),
        Ok(()) => {}
    }
    Ok(())
}

fn judge_again(
    checker: &mut Checker,
    attempt: &Attempt,
    scales: &[Expected],
    backend: &mut Backend,
    options: Options,
    outcome: &mut Outcome,
    observer: &mut Observer,
) -> Result<(), CallError> {
    let answer = attempt.call(backend, None)?;
    // Only scales that are right may be gone on from, and this call's have not been judged yet.
    let mut second = Outcome::default();
    answer::judge(attempt, &[], &answer, options, &mut second);
    if second.status != Status::Pass {
        outcome.status = second.status;
        outcome.tensors = second.tensors;
        outcome.message = second.message.or_else(|| Some(SECOND_CALL.into()));
        observer(attempt, Some(&answer), outcome);
        return Ok(());
    }

    let mut case = attempt.case.clone();
    case.grad = None;
    // Its inputs are the prepared ones already.
    case.custom.prepare = None;
    for scale in scales {
        let mut declared = case.custom.outputs.iter();
        if let Some(position) = declared.position(|output| output.name == scale.name.subject())
            && let Some(got) = attempt.result(&answer, scale.name)
            && got.shape == scale.values.shape
            && got.values().iter().all(|value| value.is_finite())
        {
            case.custom
                .pinned
                .push((position, got.values().into_owned()));
        }
    }
    let golden = checker.unstored_golden(&case);
    let golden = golden.map_err(super::without_golden)?;
    let pinned = Attempt::new(&case, &golden, false)?;

    for mut verdict in answer::verdicts(&pinned, &answer, options) {
        let is_scale = scales.iter().any(|scale| *scale.name == verdict.name);
        let mut earlier = outcome.tensors.iter_mut();
        if let Some(earlier) = earlier.find(|one| one.name == verdict.name && !is_scale) {
            if verdict.status == TensorStatus::Fail {
                let why =
                    "some scales may round either way, so these were judged by the kernel's own";
                verdict.diagnosis.push(why.into());
            }
            *earlier = verdict;
        }
    }
    outcome.status = status_of(&outcome.tensors);
    if outcome.status == Status::Fail {
        observer(&pinned, Some(&answer), outcome);
    }
    Ok(())
}
