//! How a case fails, as far as that tells faults apart.

use super::domain::Drawn;
use crate::check::EARLIER_CALL;
use crate::engine::Trial;
use crate::judge::{Defect, TensorStatus};
use crate::outcome::{Circumstance, Outcome, Status};
use crate::tensor::{Role, TensorName, numel, shape};

/// The letters of a message that tell one error from another.
const MESSAGE_LETTERS: usize = 40;

#[derive(Debug, Clone, PartialEq)]
pub enum Symptom {
    /// The first tensor that failed. Wrong numbers count as one defect, finite or not.
    Tensor(TensorName, Option<Defect>),
    /// The case passed, but not with this output buffer over that input.
    Aliased(Circumstance),
    /// The status, and the message without its numbers.
    Ended(Status, String),
}

impl Symptom {
    /// `None` if the case did not fail.
    pub fn of(outcome: &Outcome) -> Option<Self> {
        if !outcome.status.is_failure() {
            return None;
        }
        if let Some(aliased @ Circumstance::Aliased { .. }) = &outcome.circumstance {
            return Some(Self::Aliased(aliased.clone()));
        }
        let mut verdicts = outcome.tensors.iter();
        if let Some(failed) = verdicts.find(|verdict| verdict.status == TensorStatus::Fail) {
            let defect = match failed.defect {
                Some(Defect::Special) => Some(Defect::Values),
                other => other,
            };
            return Some(Self::Tensor(failed.name.clone(), defect));
        }
        let message = outcome.message.as_deref().unwrap_or_default();
        // It makes no difference which of a case's calls has failed.
        let in_earlier = message
            .strip_prefix(EARLIER_CALL)
            .and_then(|rest| rest.split_once(": "));
        let message = in_earlier.map_or(message, |(_, cause)| cause);
        let letters = message.chars().filter(|c| c.is_alphabetic());
        let letters = letters.take(MESSAGE_LETTERS).collect();
        Some(Self::Ended(outcome.status, letters))
    }

    /// Whether the two may have one cause. A wrong output often spoils the gradients too.
    pub fn is_related(&self, other: &Self) -> bool {
        let is_of_one_call = |symptom: &Self| matches!(symptom, Self::Tensor(_, defect) if *defect != Some(Defect::Batch));
        self == other || (is_of_one_call(self) && is_of_one_call(other))
    }

    pub fn is_of_gradient(&self) -> bool {
        matches!(self, Self::Tensor(name, _) if name.role() == Role::Gradient)
    }
}

/// A case that has failed.
#[derive(Clone)]
pub struct Failure {
    pub drawn: Drawn,
    pub trial: Trial,
    pub symptom: Symptom,
}

impl Failure {
    /// `None` if the case did not fail.
    pub fn new(drawn: Drawn, trial: Trial) -> Option<Self> {
        let symptom = Symptom::of(&trial.outcome)?;
        Some(Self {
            drawn,
            trial,
            symptom,
        })
    }

    /// Whether this may stand for the other. One that `xfail` excuses never stands for one that it
    /// does not, or a new fault would be shown as a known one.
    pub fn may_stand_for(&self, other: &Self) -> bool {
        self.trial.xfail.is_none() || other.trial.xfail.is_some()
    }

    /// Where the worst element lies in the first input, if the two tensors have one rank.
    pub fn worst_place(&self) -> Option<usize> {
        let shape = *self.drawn.shapes().first()?;
        let mut verdicts = self.trial.outcome.tensors.iter();
        let index = &verdicts.find_map(|verdict| verdict.worst.first())?.index;
        let steps = index.iter().zip(shape::strides(shape));
        let place = steps.map(|(index, stride)| index * stride).sum();
        (index.len() == shape.len() && place < numel(shape)).then_some(place)
    }

    /// How many times its bound the worst tensor errs. What is no number counts as infinite.
    pub fn severity(&self) -> f64 {
        let verdicts = self.trial.outcome.tensors.iter();
        let failed = verdicts.filter(|verdict| verdict.status == TensorStatus::Fail);
        let shares = failed.map(|verdict| match verdict.defect {
            Some(Defect::Values) => verdict.share(),
            _ => f64::INFINITY,
        });
        shares.reduce(f64::max).unwrap_or(f64::INFINITY)
    }
}
