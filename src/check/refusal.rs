//! The verdict on a case that the kernel is meant to refuse.

use regex::Regex;

use crate::judge::{Defect, TensorStatus, Verdict};
use crate::outcome::{Outcome, Status};
use crate::protocol::{CallError, CallErrorKind};
use crate::tensor::TensorName;

/// `fault` is what the call gave, if not results.
pub fn judge(wanted: &str, fault: Option<CallError>, outcome: &mut Outcome) {
    let complaint = match fault {
        None => Some(format!("the kernel returned, and should raise `{wanted}`")),
        Some(fault) if mentions(&fault, wanted) => None,
        Some(CallError {
            kind: CallErrorKind::Error,
            message,
            detail,
        }) => {
            outcome.detail = Some(detail).filter(|text| !text.is_empty());
            Some(format!(
                "the kernel raised `{message}`, and should raise `{wanted}`"
            ))
        }
        Some(fault) => return outcome.end(fault),
    };
    let passed = Verdict {
        name: TensorName::output("raises"),
        status: TensorStatus::Pass,
        ..Verdict::default()
    };
    outcome.status = if complaint.is_some() {
        Status::Fail
    } else {
        Status::Pass
    };
    let verdict = complaint.map_or(passed, |why| {
        Verdict::broken(&TensorName::output("raises"), Defect::Missing, why)
    });
    outcome.tensors.push(Verdict {
        tolerance: wanted.into(),
        ..verdict
    });
}

/// As text, or as a regular expression.
fn mentions(
    CallError {
        kind,
        message,
        detail,
    }: &CallError,
    wanted: &str,
) -> bool {
    // A traceback ends with the whole message. The lines before it are source code.
    let text = detail
        .rfind(message.as_str())
        .map_or(&message[..], |start| &detail[start..]);
    matches!(kind, CallErrorKind::Error | CallErrorKind::Unsupported)
        && (text.contains(wanted) || Regex::new(wanted).is_ok_and(|own| own.is_match(text)))
}
