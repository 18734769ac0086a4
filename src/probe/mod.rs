//! `opcheck probe`: tries generated cases, and turns their failures into a few minimal ones.

mod data;
mod domain;
mod plan;
mod shrink;
pub mod source;

use std::time::{Duration, Instant};

use domain::Choice;
pub use domain::{Domain, Drawn, Picks};
use plan::Plan;
pub use plan::survey;
use shrink::Shrinker;

use crate::backend::Backend;
use crate::check::Runner;
use crate::judge::{Defect, TensorStatus};
use crate::outcome::{Outcome, Status};
use crate::protocol::CallError;

/// Random cases follow the pairs until there have been this many.
const LEAST_CASES: usize = 600;
const MOST_CASES: usize = 1500;
/// After this many shrinks, or this many dead workers, more of the same would only cost time.
const MOST_SHRINKS: usize = 12;
const MOST_DEATHS: usize = 4;
/// The runs in which a failure that comes and goes is expected to show.
const PATIENCE: u32 = 32;
/// Under a budget, each shrink may take as long again, or else this.
const LEAST_FOR_SHRINKING: Duration = Duration::from_secs(15);

/// One fault, as its minimal case.
pub struct Finding {
    pub drawn: Drawn,
    pub outcome: Outcome,
    /// The runs that it takes to see it.
    pub repeat: u32,
    /// How many of the probe's cases it accounts for.
    pub cases: usize,
    needed: Vec<Choice>,
    symptom: Symptom,
}

#[derive(Default)]
pub struct Probed {
    pub outcomes: Vec<Outcome>,
    pub findings: Vec<Finding>,
    /// Why the search ended before every pair of levels had met, if it did.
    pub cut_short: Option<&'static str>,
}

/// How a case fails, as far as that tells faults apart.
#[derive(Debug, Clone, PartialEq)]
enum Symptom {
    /// The first tensor that failed. Wrong numbers count as one defect, finite or not.
    Tensor(String, Option<Defect>),
    /// The status, and the message without its numbers.
    Ended(Status, String),
}

impl Symptom {
    fn of(outcome: &Outcome) -> Option<Self> {
        let Some(tensor) = outcome
            .tensors
            .iter()
            .find(|tensor| tensor.status == TensorStatus::Fail)
        else {
            let words = outcome
                .message
                .iter()
                .flat_map(|text| text.chars())
                .filter(|c| c.is_alphabetic());
            return outcome
                .status
                .is_failure()
                .then(|| Self::Ended(outcome.status, words.take(40).collect()));
        };
        let defect = tensor.defect.map(|defect| {
            if defect == Defect::Special {
                Defect::Values
            } else {
                defect
            }
        });
        Some(Self::Tensor(tensor.name.to_string(), defect))
    }

    /// Whether two may have one cause. A wrong output often spoils the gradients too.
    fn is_akin(&self, other: &Self) -> bool {
        self == other || matches!((self, other), (Self::Tensor(..), Self::Tensor(..)))
    }
}

pub struct Prober<'a> {
    pub runner: &'a mut Runner,
    pub backend: &'a mut Backend,
    pub seed: u64,
    pub budget: Option<Duration>,
}

impl Prober<'_> {
    /// `tick` hears of each case. An error without a fault is a domain that has no valid case.
    pub fn probe(
        &mut self,
        domain: &Domain,
        tick: &mut dyn FnMut(&Probed),
    ) -> Result<Result<Probed, String>, CallError> {
        let (started, mut plan, mut probed) = (
            Instant::now(),
            Plan::new(domain, self.seed),
            Probed::default(),
        );
        let (mut shrinks, mut deaths, mut shrinking) = (0, 0, Duration::ZERO);
        let mut hurried = false;
        while let Some(drawn) = plan.next() {
            let mut outcome = self.run(&drawn, self.runner.options.repeat, false)?;
            outcome.id = format!("{}/{}", domain.name, probed.outcomes.len() + 1);
            plan.record(&drawn, outcome.status != Status::Unsupported);
            deaths += usize::from(matches!(outcome.status, Status::Crash | Status::Timeout));
            if outcome.status.is_failure() {
                let clock = Instant::now();
                self.account_for(
                    domain,
                    drawn,
                    outcome.clone(),
                    &mut probed.findings,
                    &mut shrinks,
                )?;
                shrinking += clock.elapsed();
            }
            probed.outcomes.push(outcome);
            tick(&probed);

            let (count, spent) = (probed.outcomes.len(), started.elapsed() - shrinking);
            if self.budget.is_some_and(|budget| spent > budget / 8)
                && !std::mem::replace(&mut hurried, true)
            {
                plan.skip_singles();
            }
            let end = match self.budget {
                _ if deaths >= MOST_DEATHS => Some("the kernel kept crashing or hanging"),
                _ if count >= 64
                    && probed
                        .outcomes
                        .iter()
                        .all(|outcome| outcome.status.is_open()) =>
                {
                    Some("no case got a verdict")
                }
                Some(budget) => (spent >= budget).then_some("the budget ran out"),
                None => (count >= MOST_CASES || (count >= LEAST_CASES && plan.is_covered()))
                    .then_some("there are too many pairs; --budget goes on"),
            };
            if end.is_some() {
                probed.cut_short = end.filter(|_| !plan.is_covered());
                break;
            }
        }
        if probed.outcomes.is_empty() {
            return Ok(Err(plan.last_refusal));
        }
        for (index, finding) in probed.findings.iter_mut().enumerate() {
            let explained = self.run(&finding.drawn, finding.repeat, true)?;
            if explained.status.is_failure() {
                finding.outcome = explained;
            }
            finding.outcome.id = format!("{}/fault-{}", domain.name, index + 1);
            finding.outcome.trigger = Some(shrink::trigger(&finding.needed));
        }
        Ok(Ok(probed))
    }

    fn run(&mut self, drawn: &Drawn, repeat: u32, explain: bool) -> Result<Outcome, CallError> {
        let options = self.runner.options;
        (self.runner.options.repeat, self.runner.options.explain) = (repeat, explain);
        let outcome = self.runner.check(&drawn.case, self.backend);
        self.runner.options = options;
        let mut outcome = outcome?;
        // An edge case is often weak by design, as a sum of zeros is.
        outcome
            .warnings
            .retain(|warning| warning.kind != crate::outcome::WarningKind::Weak);
        Ok(Outcome {
            golden: None,
            ..outcome
        })
    }

    fn fails_twice(&mut self, drawn: &Drawn) -> Result<bool, CallError> {
        Ok(self.run(drawn, 1, false)?.status.is_failure()
            && self.run(drawn, 1, false)?.status.is_failure())
    }

    /// Puts a failure down to a known fault if it goes away without that fault's triggers.
    /// Whatever is left of it is a new one.
    fn account_for(
        &mut self,
        domain: &Domain,
        mut drawn: Drawn,
        mut outcome: Outcome,
        findings: &mut Vec<Finding>,
        shrinks: &mut usize,
    ) -> Result<(), CallError> {
        let Some(mut symptom) = Symptom::of(&outcome) else {
            return Ok(());
        };
        for known in findings.iter_mut() {
            if !known.symptom.is_akin(&symptom)
                || !known.needed.iter().all(|needed| has_alike(&drawn, needed))
            {
                continue;
            }
            if known.needed.is_empty()
                && known.symptom != symptom
                && !symptom_follows(&known.symptom, &symptom)
            {
                continue;
            }
            let mut picks = drawn.picks();
            known
                .needed
                .iter()
                .for_each(|needed| drop(picks.swap_remove(&needed.factor.name)));
            let without = domain
                .pick(&picks, drawn.draft.seed)
                .filter(|_| !known.needed.is_empty() && *shrinks < MOST_SHRINKS);
            let rest = without
                .map(|without| Ok::<_, CallError>((self.run(&without, 1, false)?, without)))
                .transpose()?;
            match rest.and_then(|(outcome, drawn)| Some((Symptom::of(&outcome)?, outcome, drawn))) {
                Some(rest) => (symptom, outcome, drawn) = rest,
                None => {
                    known.cases += 1;
                    return Ok(());
                }
            }
        }
        if *shrinks >= MOST_SHRINKS && findings.iter().any(|known| known.symptom == symptom) {
            return Ok(());
        }
        *shrinks += 1;

        let (repeat, tries) = match outcome.status {
            Status::Timeout => (1, 3),
            Status::Crash => (1, 24),
            _ if self.fails_twice(&drawn)? => (1, 200),
            _ => (PATIENCE, 60),
        };
        let deadline = self
            .budget
            .map(|budget| Instant::now() + budget.max(LEAST_FOR_SHRINKING));
        let mut test = |drawn: &Drawn| {
            let outcome = self.run(drawn, repeat, false)?;
            Ok((Symptom::of(&outcome).as_ref() == Some(&symptom)).then_some(outcome))
        };
        let mut shrinker = Shrinker {
            domain,
            test: &mut test,
            tries,
            deadline,
            drawn,
            outcome,
        };
        let needed = shrinker.shrink()?;
        let Shrinker { drawn, outcome, .. } = shrinker;
        let same = |known: &&mut Finding| {
            known.symptom.is_akin(&symptom)
                && (known.symptom == symptom || !needed.is_empty())
                && known.needed.len() == needed.len()
                && known
                    .needed
                    .iter()
                    .all(|known| needed.iter().any(|new| is_alike(known, new)))
        };
        match findings.iter_mut().find(same) {
            Some(known) => known.cases += 1,
            None => findings.push(Finding {
                drawn,
                outcome,
                repeat,
                cases: 1,
                needed,
                symptom,
            }),
        }
        Ok(())
    }
}

/// Whether `later` is a gradient's failure that a wrong output, or another wrong gradient, explains.
fn symptom_follows(first: &Symptom, later: &Symptom) -> bool {
    matches!((first, later), (Symptom::Tensor(..), Symptom::Tensor(name, _)) if name.starts_with("grad."))
}

/// Whether two choices of one factor are likely to set off the same fault.
fn is_alike(a: &Choice, b: &Choice) -> bool {
    let is_empty =
        |choice: &Choice| choice.factor.is_size && choice.level == crate::ops::Attr::Int(0);
    let special = |choice: &Choice| {
        choice
            .data()
            .map(|kind| kind.class)
            .filter(|class| matches!(*class, "nan" | "inf"))
    };
    a.factor.name == b.factor.name
        && !b.is_plain()
        && is_empty(a) == is_empty(b)
        && special(a) == special(b)
}

fn has_alike(drawn: &Drawn, needed: &Choice) -> bool {
    drawn.choices.iter().any(|choice| is_alike(needed, choice))
}
