//! `may_alias`: calls in which an output buffer lies over an input.

use super::{Observer, Options, answer};
use crate::backend::Backend;
use crate::golden::Attempt;
use crate::outcome::{Circumstance, Outcome, Status};
use crate::protocol::{CallError, CallErrorKind};
use crate::tensor::Role;

/// Makes a forward call for each pair that the case allows, for as long as the case passes.
pub fn check(
    attempt: &Attempt,
    backend: &mut Backend,
    options: Options,
    outcome: &mut Outcome,
    observer: &mut Observer,
) -> Result<(), CallError> {
    for (buffer, inputs) in &attempt.case.sharing.may_alias {
        for input in inputs {
            if outcome.status != Status::Pass {
                return Ok(());
            }
            let case = attempt.case.aliased(buffer, input);
            let aliased = Attempt::new(&case, attempt.golden, false)?;
            let mut found = Outcome::default();
            match aliased.call(backend, None) {
                Ok(answer) => {
                    answer::judge(&aliased, &[], &answer, options, &mut found);
                    if found.status.is_failure() {
                        observer(&aliased, Some(&answer), &found);
                    }
                }
                Err(error) if error.kind == CallErrorKind::Setup => return Err(error),
                Err(error) => found.end(error),
            }
            if found.status != Status::Pass {
                take_over(outcome, found, buffer, input);
            }
        }
    }
    Ok(())
}

/// Puts what an aliased call found in place of the forward results of the case's own call.
fn take_over(outcome: &mut Outcome, mut found: Outcome, buffer: &str, input: &str) {
    let when = format!("when `{buffer}` and `{input}` are one buffer");
    outcome.status = found.status;
    outcome.message = Some(match found.message {
        Some(message) => format!("{when}: {message}"),
        None => format!("the kernel is wrong {when}, and right otherwise"),
    });
    outcome.detail = found.detail;
    outcome
        .tensors
        .retain(|verdict| verdict.name.role() == Role::Gradient);
    for verdict in &mut found.tensors {
        // Rounding would show with separate buffers too.
        verdict.suspicion = None;
    }
    outcome.tensors.splice(..0, found.tensors);
    outcome.circumstance = Some(Circumstance::Aliased {
        buffer: buffer.into(),
        input: input.into(),
    });
}
