//! The verdict on a case that the kernel is meant to refuse.

use regex::Regex;

use super::status_of;
use crate::backend::Backend;
use crate::golden::Attempt;
use crate::judge::{Defect, TensorStatus, Verdict};
use crate::outcome::Outcome;
use crate::protocol::{CallError, CallErrorKind};
use crate::tensor::TensorName;

/// Calls the kernel, which has to raise an error that mentions `wanted`.
pub fn check(
    attempt: &Attempt,
    backend: &mut Backend,
    wanted: &str,
    outcome: &mut Outcome,
) -> Result<(), CallError> {
    let name = TensorName::output("raises");
    let mut verdict = match attempt.call(backend, None) {
        Ok(_) => {
            let message = format!("the kernel returned, and should raise `{wanted}`");
            Verdict::broken(&name, Defect::Missing, message)
        }
        Err(error) if error.kind == CallErrorKind::Setup => return Err(error),
        Err(error) if mentions(&error, wanted) => {
            outcome.reason = Some(format!("the kernel raised `{}`", error.message));
            Verdict {
                name,
                status: TensorStatus::Pass,
                ..Verdict::default()
            }
        }
        Err(error) if error.by_kernel && error.kind == CallErrorKind::Error => {
            let message = format!(
                "the kernel raised `{}`, and should raise `{wanted}`",
                error.message
            );
            outcome.set_detail(error.detail);
            Verdict::broken(&name, Defect::Missing, message)
        }
        Err(error) => {
            outcome.end(error);
            return Ok(());
        }
    };
    verdict.tolerance = wanted.into();
    outcome.tensors.push(verdict);
    outcome.status = status_of(&outcome.tensors);
    Ok(())
}

/// `wanted` is tried as text, and as a regular expression.
fn mentions(error: &CallError, wanted: &str) -> bool {
    if !error.by_kernel {
        return false;
    }
    // A traceback ends with the whole message. The lines before it are source code.
    let text = match error.detail.rfind(&error.message) {
        Some(start) => &error.detail[start..],
        None => &error.message,
    };
    text.contains(wanted) || Regex::new(wanted).is_ok_and(|pattern| matches(&pattern, text))
}

/// A pattern that matches the empty string, as `|x| must be small` does, would match any error.
fn matches(pattern: &Regex, text: &str) -> bool {
    !pattern.is_match("") && pattern.find_iter(text).any(|found| !found.is_empty())
}
