//! The `peer` rule's measure: how far the reference itself errs in the case's own dtype.

use super::{Attempt, Golden};
use crate::backend::Backend;
use crate::case::Case;
use crate::judge::peer_error;
use crate::protocol::{CallError, CallErrorKind};
use crate::tensor::{Layout, Role};

/// Records each tensor's error in the manifest.
pub fn measure(case: &Case, golden: &mut Golden, reference: &mut Backend) -> Result<(), CallError> {
    // A golden holds for every layout, so the peer gets the row-major one.
    let mut plain = case.clone();
    plain.terms.fused = false;
    for input in plain.inputs.values_mut() {
        input.layout = Layout::Contiguous;
    }
    let mut attempt = Attempt::new(&plain, golden, reference.ready()?.gradients)?;
    for grad in &mut attempt.upstream_grads {
        grad.input.layout = Layout::Contiguous;
    }

    let errors = errors_of(&attempt, reference).map_err(|error| CallError {
        message: format!("as the peer, in the case's own dtype: {}", error.message),
        ..error
    })?;
    for (record, error) in golden.manifest.tensors.iter_mut().zip(errors) {
        record.peer = Some(error);
    }
    Ok(())
}

/// The peer's error on each of the golden's tensors.
fn errors_of(attempt: &Attempt, peer: &mut Backend) -> Result<Vec<f64>, CallError> {
    let answer = attempt.call(peer, None)?;
    let mut errors = Vec::new();
    for expected in attempt.golden.tensors() {
        let name = expected.name;
        let error = match attempt.result(&answer, name) {
            Some(got) if got.shape == expected.values.shape => peer_error(got.view(), &expected),
            None if name.role() == Role::Gradient => 0.0,
            _ => {
                let message = format!("{name} differs in shape");
                return Err(CallError::new(CallErrorKind::Error, message));
            }
        };
        errors.push(error);
    }
    Ok(errors)
}
