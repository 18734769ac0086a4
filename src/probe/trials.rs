//! Has the engine check a probe's cases.

use std::collections::VecDeque;
use std::sync::Arc;

use super::domain::{Domain, Drawn, Picks};
use super::plan::Plan;
use super::shrink::Effort;
use crate::case::Case;
use crate::check::Options;
use crate::engine::{CaseTask, Engine, Event, Trial};
use crate::outcome::{Status, WarningKind};
use crate::protocol::CallError;
use crate::tensor::Tensor;

/// The most cases that each job checks ahead of the plan.
const MOST_AHEAD: usize = 8;

pub struct Trials<'a> {
    engine: &'a mut Engine,
    domain: &'a Domain,
    options: Options,
    /// Cases that were checked before the plan asked for them, in the order in which it should.
    ahead: VecDeque<Ahead>,
    /// How many cases each job gets in the next batch.
    per_job: usize,
}

struct Ahead {
    picks: Picks,
    seed: u64,
    trial: Trial,
}

impl<'a> Trials<'a> {
    pub fn new(engine: &'a mut Engine, domain: &'a Domain, options: Options) -> Self {
        Self {
            engine,
            domain,
            options,
            ahead: VecDeque::new(),
            per_job: 1,
        }
    }

    /// Checks the case that `plan` has just given.
    ///
    /// The plan's next cases depend on whether the backend supports this one. To keep several jobs
    /// busy, a copy of the plan is told that it does, and that copy's next cases are checked too.
    /// A guess that proves wrong is dropped, so the probe's cases do not depend on the jobs.
    pub fn planned(&mut self, drawn: &Drawn, plan: &Plan) -> Result<Trial, CallError> {
        let options = Options {
            explain: false,
            ..self.options
        };
        if self.engine.jobs() == 1 {
            return self.one(drawn, options);
        }
        if let Some(ahead) = self.ahead.pop_front()
            && ahead.seed == drawn.draft.seed
            && ahead.picks == drawn.picks()
        {
            return Ok(ahead.trial);
        }

        let mut batch = vec![drawn.clone()];
        let mut guess = plan.clone();
        while batch.len() < self.per_job * self.engine.jobs() {
            guess.record(&batch[batch.len() - 1], true);
            let Some(next) = guess.next() else { break };
            batch.push(next);
        }
        let mut trials = self.check(&batch, options)?;
        // A kernel that refuses, crashes or hangs makes a long guess dear.
        let all_answered = trials
            .iter()
            .all(|trial| matches!(trial.outcome.status, Status::Pass | Status::Fail));
        self.per_job = if all_answered {
            MOST_AHEAD.min(2 * self.per_job)
        } else {
            1
        };

        let later = batch[1..].iter().zip(trials.drain(1..));
        self.ahead = later
            .map(|(drawn, trial)| Ahead {
                picks: drawn.picks(),
                seed: drawn.draft.seed,
                trial,
            })
            .collect();
        Ok(trials.swap_remove(0))
    }

    /// Runs a case up to `repeat` times, without looking for the cause of a failure.
    pub fn quick(&mut self, drawn: &Drawn, repeat: u32) -> Result<Trial, CallError> {
        self.one(
            drawn,
            Options {
                repeat,
                explain: false,
                ..self.options
            },
        )
    }

    /// Runs a case on a new worker.
    pub fn afresh(&mut self, drawn: &Drawn) -> Result<Trial, CallError> {
        let options = Options {
            afresh: true,
            explain: false,
            ..self.options
        };
        self.one(
            drawn,
            Options {
                repeat: 1,
                ..options
            },
        )
    }

    /// Runs a case that is not in the plan. The errors of listed values are measured in ulp.
    pub fn unplanned(&mut self, drawn: &Drawn) -> Result<Trial, CallError> {
        let options = Options {
            ulp: drawn.extras.listed.is_some(),
            explain: false,
            ..self.options
        };
        self.one(drawn, options)
    }

    /// The first forward result of a case by its reference, if that gives any.
    pub fn truth(&mut self, case: &Case) -> Option<Tensor> {
        truth(self.engine, case)
    }

    pub fn explained(&mut self, drawn: &Drawn, effort: Effort) -> Result<Trial, CallError> {
        self.one(
            drawn,
            Options {
                repeat: effort.repeat,
                afresh: effort.afresh,
                explain: true,
                ..self.options
            },
        )
    }

    /// Tells the reporters how many cases have been tried.
    pub fn report_progress(&mut self, cases: usize) {
        let name = &self.domain.name;
        self.engine
            .recorder()
            .emit(&Event::Searching { name, cases });
    }

    fn one(&mut self, drawn: &Drawn, options: Options) -> Result<Trial, CallError> {
        let mut trials = self.check(std::slice::from_ref(drawn), options)?;
        Ok(trials.swap_remove(0))
    }

    fn check(&mut self, batch: &[Drawn], options: Options) -> Result<Vec<Trial>, CallError> {
        let task = |drawn: &Drawn| {
            let mut case = drawn.case.clone();
            // Expectations see only what all of a domain's ids begin with, as the numbers that
            // follow change with the seed.
            case.id = format!("{}/", self.domain.name);
            CaseTask {
                case: Arc::new(case),
                options,
                on_failure: Arc::default(),
            }
        };
        let mut trials = self.engine.try_all(batch.iter().map(task))?;
        for (Trial { outcome, .. }, drawn) in trials.iter_mut().zip(batch) {
            if outcome.may_be_refusal && drawn.is_optional() {
                outcome.status = Status::Unsupported;
            }
            // An edge case is often weak by design, as a sum of zeros is.
            outcome
                .warnings
                .retain(|warning| warning.kind != WarningKind::Weak);
            outcome.golden = None;
        }
        Ok(trials)
    }
}

/// The first forward result of a case by its reference, if that gives any.
pub fn truth(engine: &Engine, case: &Case) -> Option<Tensor> {
    let mut forward = case.clone();
    forward.grad = None;
    let checker = &mut engine.first_job().checker;
    let obtained = checker.goldens.obtain(&forward, &checker.installed).ok()?;
    let first = obtained.golden.tensors().next()?;
    Some(first.values.to_tensor())
}
