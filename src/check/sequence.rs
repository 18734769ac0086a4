//! What a case's `before` and `calls` ask of the checker.

use super::{Checker, without_golden};
use crate::backend::{Backend, JobInput, JobSequence};
use crate::case::Case;
use crate::golden::{Attempt, Policy};
use crate::outcome::{Outcome, Status};
use crate::protocol::{CallError, CallErrorKind, Sequence};

/// How the message begins if a call of `before` fails.
pub const EARLIER_CALL: &str = "in earlier call";

impl Checker {
    /// Makes the calls of the case's `before`. Their results are not judged.
    pub(super) fn call_earlier(
        &mut self,
        case: &Case,
        backend: &mut Backend,
        gradients: bool,
    ) -> Result<(), CallError> {
        for (index, earlier) in case.before.iter().enumerate() {
            self.call_unjudged(earlier, backend, gradients)
                .map_err(|error| match error.kind {
                    CallErrorKind::Unsupported => error,
                    _ => CallError {
                        message: format!("{EARLIER_CALL} {}: {}", index + 1, error.message),
                        ..error
                    },
                })?;
        }
        Ok(())
    }

    /// The golden supplies what `prepare` makes, and the shapes of the upstream gradients.
    fn call_unjudged(
        &mut self,
        case: &Case,
        backend: &mut Backend,
        gradients: bool,
    ) -> Result<(), CallError> {
        let golden = self.golden(case, gradients).map_err(without_golden)?.golden;
        let case = golden.prepared(case);
        let attempt = Attempt::new(&case, &golden, gradients).map_err(without_golden)?;
        attempt.call(backend, None).map(drop)
    }

    /// A kernel need not allow a second backward pass if the spec's own reference does not.
    pub(super) fn excuse_second_backward(&mut self, attempt: &Attempt, outcome: &mut Outcome) {
        let is_suspect = attempt.sequence == Some(Sequence::BackwardTwice)
            && outcome.status.is_failure()
            && attempt.case.reference.is_some()
            && self.goldens.policy != Policy::Frozen;
        if is_suspect && let Some(error) = self.second_backward_error(attempt) {
            outcome.status = Status::Unchecked;
            outcome.tensors.clear();
            outcome.detail = None;
            outcome.message = Some(format!(
                "the reference allows no second backward pass: {}",
                error.message
            ));
        }
    }

    /// What the reference raises in a second backward pass, if it can make a single one.
    fn second_backward_error(&mut self, attempt: &Attempt) -> Option<CallError> {
        let address = self.goldens.references.address(attempt.case).clone();
        let reference = self.goldens.references.untuned(address, &self.installed);
        let kind = Sequence::BackwardTwice;
        if !reference.ready().ok()?.has_sequence(kind) {
            return None;
        }
        let mut job = attempt.job(reference).ok()?;
        let inputs = job.inputs.values();
        let widened: Vec<_> = inputs.map(|input| input.to_tensor().widened()).collect();
        for (input, tensor) in job.inputs.values_mut().zip(&widened) {
            *input = JobInput::Tensor(tensor);
        }
        job.sharing = None;
        reference.call(&job).ok()?;
        let inputs = job.inputs.clone();
        job.sequence = Some(JobSequence { kind, inputs });
        let error = reference.call(&job).err()?;
        matches!(
            error.kind,
            CallErrorKind::Error | CallErrorKind::Unsupported
        )
        .then_some(error)
    }
}
