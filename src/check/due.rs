//! The tensors that a case has to account for. They are listed before the kernel runs.

use crate::golden::Attempt;
use crate::judge::Verdict;
use crate::outcome::Outcome;
use crate::tensor::TensorName;

/// All that the case asks for, and all that its golden holds.
pub fn tensors(attempt: &Attempt) -> Vec<TensorName> {
    let case = attempt.case;
    let mut due = case.tensor_names().unwrap_or_default();
    let updated = case.updated().into_iter().map(TensorName::after);
    let gradients = case.wrt().iter().map(|input| TensorName::gradient(input));
    let in_golden = attempt.golden.tensors().map(|tensor| tensor.name.clone());
    for name in in_golden.chain(updated).chain(gradients) {
        if !due.contains(&name) {
            due.push(name);
        }
    }
    due
}

/// Marks as unchecked each due tensor that was neither judged nor waived.
pub fn settle(due: &[TensorName], outcome: &mut Outcome) {
    for name in due {
        let is_judged = outcome.tensors.iter().any(|verdict| verdict.name == *name);
        let is_waived = outcome.waived.iter().any(|waiver| waiver.tensor == *name);
        if !is_judged && !is_waived {
            let verdict = Verdict::unchecked(name, "the reference gave no value for it");
            outcome.tensors.push(verdict);
        }
    }
}
