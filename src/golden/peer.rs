//! The `peer` rule's measure: how far the reference itself errs in the case's own dtype.

use super::Golden;
use crate::backend::Backend;
use crate::case::Case;
use crate::golden::Attempt;
use crate::judge::peer_error;
use crate::protocol::{CallError, CallErrorKind};
use crate::tensor::Layout;

/// Records each tensor's error in the manifest.
pub fn measure(case: &Case, golden: &mut Golden, reference: &mut Backend) -> Result<(), CallError> {
    // A golden holds for every layout, so the peer gets the plain one.
    let mut plain = case.clone();
    plain.terms.fused = false;
    plain
        .inputs
        .values_mut()
        .for_each(|input| input.layout = Layout::Contiguous);
    let mut attempt = Attempt::new(&plain, golden, reference.ready()?.gradients);
    attempt
        .upstream_grads
        .iter_mut()
        .for_each(|flow| flow.input.layout = Layout::Contiguous);
    let as_peer = |message: &str| format!("as the peer, in the case's own dtype: {message}");
    let answer = attempt.call(reference, None);
    let answer = answer.map_err(|fault| CallError {
        message: as_peer(&fault.message),
        ..fault
    })?;

    let mut errors = Vec::new();
    for expected in golden.tensors() {
        let (got, name) = (attempt.result(&answer, expected.name), expected.name);
        errors.push(match got {
            Some(got) if got.shape == expected.values.shape => peer_error(got.view(), &expected),
            None if name.starts_with("grad.") => 0.0,
            _ => {
                return Err(CallError::new(
                    CallErrorKind::Error,
                    as_peer(&format!("{name} differs in shape")),
                ));
            }
        });
    }
    golden
        .manifest
        .tensors
        .iter_mut()
        .zip(errors)
        .for_each(|(own, error)| own.peer = Some(error));
    Ok(())
}
