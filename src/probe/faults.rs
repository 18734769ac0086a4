//! Sorts a probe's failures into distinct faults.

use std::time::{Duration, Instant};

use super::domain::{Choice, Domain, Drawn};
use super::shrink::Shrinker;
use super::trials::Trials;
use crate::engine::Trial;
use crate::judge::{Defect, TensorStatus};
use crate::ops::Attr;
use crate::outcome::{Outcome, Status};
use crate::protocol::CallError;
use crate::tensor::{Role, TensorName};

/// After this many shrinks, more of the same would only cost time.
const MOST_SHRINKS: usize = 12;
/// The runs in which a failure that comes and goes is expected to show.
const RUNS_WHEN_FLAKY: u32 = 32;
/// Under a budget, each shrink may take as long again, or else this.
const LEAST_FOR_SHRINKING: Duration = Duration::from_secs(15);
/// The letters of a message that tell one error from another.
const MESSAGE_LETTERS: usize = 40;

/// One fault, as its minimal case.
pub struct Fault {
    pub drawn: Drawn,
    pub trial: Trial,
    /// The runs that it takes to see it.
    pub repeat: u32,
    /// How many of the probe's cases it accounts for.
    pub cases: usize,
    /// The choices without which it does not show.
    pub needed: Vec<Choice>,
    symptom: Symptom,
}

/// How a case fails, as far as that tells faults apart.
#[derive(Debug, Clone, PartialEq)]
enum Symptom {
    /// The first tensor that failed. Wrong numbers count as one defect, finite or not.
    Tensor(TensorName, Option<Defect>),
    /// The status, and the message without its numbers.
    Ended(Status, String),
}

impl Symptom {
    /// `None` if the case did not fail.
    fn of(outcome: &Outcome) -> Option<Self> {
        let mut verdicts = outcome.tensors.iter();
        if let Some(failed) = verdicts.find(|verdict| verdict.status == TensorStatus::Fail) {
            let defect = match failed.defect {
                Some(Defect::Special) => Some(Defect::Values),
                other => other,
            };
            return Some(Self::Tensor(failed.name.clone(), defect));
        }
        if !outcome.status.is_failure() {
            return None;
        }
        let message = outcome.message.as_deref().unwrap_or_default();
        let letters = message.chars().filter(|c| c.is_alphabetic());
        Some(Self::Ended(
            outcome.status,
            letters.take(MESSAGE_LETTERS).collect(),
        ))
    }

    /// Whether the two may have one cause. A wrong output often spoils the gradients too.
    fn is_related(&self, other: &Self) -> bool {
        self == other || matches!((self, other), (Self::Tensor(..), Self::Tensor(..)))
    }

    fn is_of_gradient(&self) -> bool {
        matches!(self, Self::Tensor(name, _) if name.role() == Role::Gradient)
    }
}

/// Whether `other` may stand for the failure `trial`. One that `xfail` excuses never stands for one
/// that it does not, or a new fault would be shown as a known one.
fn may_stand_for(other: &Trial, trial: &Trial) -> bool {
    other.xfail.is_none() || trial.xfail.is_some()
}

impl Fault {
    /// Whether a case that fails in this way has all that it takes to set this fault off.
    fn may_explain(&self, drawn: &Drawn, symptom: &Symptom) -> bool {
        if !self.symptom.is_related(symptom) {
            return false;
        }
        if self.needed.is_empty() {
            return self.symptom == *symptom || symptom.is_of_gradient();
        }
        have_alike(&drawn.choices, &self.needed)
    }

    fn is_same_as(&self, other: &Self) -> bool {
        let symptoms_agree = if other.needed.is_empty() {
            self.symptom == other.symptom
        } else {
            self.symptom.is_related(&other.symptom)
        };
        symptoms_agree
            && may_stand_for(&self.trial, &other.trial)
            && self.needed.len() == other.needed.len()
            && have_alike(&other.needed, &self.needed)
    }
}

/// The faults that have been found in one domain so far.
pub struct Faults<'a> {
    domain: &'a Domain,
    budget: Option<Duration>,
    known: Vec<Fault>,
    shrinks: usize,
}

impl<'a> Faults<'a> {
    pub fn new(domain: &'a Domain, budget: Option<Duration>) -> Self {
        Self {
            domain,
            budget,
            known: Vec::new(),
            shrinks: 0,
        }
    }

    pub fn into_vec(self) -> Vec<Fault> {
        self.known
    }

    /// Puts a failure down to a known fault if it goes away without that fault's triggers.
    /// Whatever is left of it is a new fault.
    pub fn account_for(
        &mut self,
        trials: &mut Trials,
        mut drawn: Drawn,
        mut trial: Trial,
    ) -> Result<(), CallError> {
        let Some(mut symptom) = Symptom::of(&trial.outcome) else {
            return Ok(());
        };
        let may_shrink = self.shrinks < MOST_SHRINKS;
        for known in &mut self.known {
            if !known.may_explain(&drawn, &symptom) || !may_stand_for(&known.trial, &trial) {
                continue;
            }
            if may_shrink && let Some(milder) = without_triggers(self.domain, &drawn, known) {
                let milder_trial = trials.quick(&milder, 1)?;
                if let Some(remaining) = Symptom::of(&milder_trial.outcome)
                    && may_stand_for(&milder_trial, &trial)
                {
                    symptom = remaining;
                    trial = milder_trial;
                    drawn = milder;
                    continue;
                }
            }
            known.cases += 1;
            return Ok(());
        }
        let is_like =
            |known: &Fault| known.symptom == symptom && may_stand_for(&known.trial, &trial);
        if !may_shrink && self.known.iter().any(is_like) {
            return Ok(());
        }

        self.shrinks += 1;
        let fault = self.shrink(trials, drawn, trial, symptom)?;
        match self.known.iter_mut().find(|known| known.is_same_as(&fault)) {
            Some(known) => known.cases += 1,
            None => self.known.push(fault),
        }
        Ok(())
    }

    fn shrink(
        &self,
        trials: &mut Trials,
        drawn: Drawn,
        trial: Trial,
        symptom: Symptom,
    ) -> Result<Fault, CallError> {
        let Effort { repeat, tries } = Effort::for_failure(trials, &drawn, trial.outcome.status)?;
        let deadline = self
            .budget
            .map(|budget| Instant::now() + budget.max(LEAST_FOR_SHRINKING));
        let mut test = |drawn: &Drawn| {
            let plainer = trials.quick(drawn, repeat)?;
            let is_same = Symptom::of(&plainer.outcome).as_ref() == Some(&symptom);
            Ok((is_same && may_stand_for(&plainer, &trial)).then_some(plainer))
        };
        let mut shrinker = Shrinker {
            domain: self.domain,
            test: &mut test,
            tries,
            deadline,
            drawn,
            trial: trial.clone(),
        };
        let needed = shrinker.shrink()?;
        let Shrinker { drawn, trial, .. } = shrinker;
        Ok(Fault {
            drawn,
            trial,
            repeat,
            cases: 1,
            needed,
            symptom,
        })
    }
}

/// What is spent on shrinking a failure.
struct Effort {
    /// The runs of each case.
    repeat: u32,
    /// The cases that are tried.
    tries: usize,
}

impl Effort {
    fn for_failure(trials: &mut Trials, drawn: &Drawn, status: Status) -> Result<Self, CallError> {
        match status {
            Status::Timeout => {
                return Ok(Self {
                    repeat: 1,
                    tries: 3,
                });
            }
            Status::Crash => {
                return Ok(Self {
                    repeat: 1,
                    tries: 24,
                });
            }
            _ => {}
        }
        for _ in 0..2 {
            if !trials.quick(drawn, 1)?.outcome.status.is_failure() {
                return Ok(Self {
                    repeat: RUNS_WHEN_FLAKY,
                    tries: 60,
                });
            }
        }
        Ok(Self {
            repeat: 1,
            tries: 200,
        })
    }
}

/// The case with the fault's triggers back at their plain levels, if the fault has any.
fn without_triggers(domain: &Domain, drawn: &Drawn, fault: &Fault) -> Option<Drawn> {
    if fault.needed.is_empty() {
        return None;
    }
    let mut picks = drawn.picks();
    for needed in &fault.needed {
        picks.swap_remove(&needed.factor.name);
    }
    domain.pick(&picks, drawn.draft.seed)
}

/// Whether `choices` has the like of each trigger.
fn have_alike(choices: &[Choice], triggers: &[Choice]) -> bool {
    triggers
        .iter()
        .all(|trigger| choices.iter().any(|choice| is_alike(trigger, choice)))
}

/// Whether a choice is likely to set off the same fault as the trigger does.
fn is_alike(trigger: &Choice, choice: &Choice) -> bool {
    let is_empty = |choice: &Choice| choice.factor.is_size && choice.level == Attr::Int(0);
    let non_finite_class = |choice: &Choice| {
        let class = choice.data()?.class();
        (!class.is_finite()).then_some(class)
    };
    trigger.factor.name == choice.factor.name
        && !choice.is_plain()
        && is_empty(trigger) == is_empty(choice)
        && non_finite_class(trigger) == non_finite_class(choice)
}
