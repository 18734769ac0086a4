//! The search of one domain: it follows the plan until there is a reason to stop.

use std::time::{Duration, Instant};

use super::domain::Domain;
use super::faults::{Fault, Faults};
use super::plan::Plan;
use super::trials::Trials;
use super::{Options, shrink};
use crate::engine::Trial;
use crate::outcome::Status;
use crate::protocol::CallError;

/// Random cases follow the pairs until there have been this many.
const LEAST_CASES: usize = 600;
const MOST_CASES: usize = 1500;
/// After this many dead workers, more of the same would only cost time.
const MOST_DEATHS: usize = 4;
/// A backend that gives no verdict on this many cases does not have the op.
const MOST_WITHOUT_VERDICT: usize = 64;

pub struct Searched {
    pub trials: Vec<Trial>,
    pub faults: Vec<Fault>,
    /// Why the search ended before every pair of levels had met, if it did.
    pub cut_short: Option<&'static str>,
    /// Why the last case that could not be built was dropped.
    pub last_refusal: String,
}

#[derive(Default)]
struct Tally {
    cases: usize,
    verdicts: usize,
    deaths: usize,
    /// The time of the search, less that of shrinking.
    spent: Duration,
}

pub fn search(
    trials: &mut Trials,
    domain: &Domain,
    options: &Options,
) -> Result<Searched, CallError> {
    let started = Instant::now();
    let mut plan = Plan::new(domain, options.seed);
    let mut faults = Faults::new(domain, options.budget);
    let mut tried = Vec::new();
    let mut tally = Tally::default();
    let mut shrinking = Duration::ZERO;
    let mut is_hurried = false;
    let mut cut_short = None;
    while let Some(drawn) = plan.next() {
        let mut trial = trials.planned(&drawn, &plan)?;
        let status = trial.outcome.status;
        tally.count(status);
        trial.outcome.id = format!("{}/{}", domain.name, tally.cases);
        plan.record(
            &drawn,
            !matches!(status, Status::Unsupported | Status::Skip),
        );
        if status.is_failure() {
            let shrinking_started = Instant::now();
            faults.account_for(trials, drawn, trial.clone())?;
            shrinking += shrinking_started.elapsed();
        }
        tried.push(trial);
        trials.report_progress(tally.cases);

        tally.spent = started.elapsed() - shrinking;
        if !is_hurried
            && options
                .budget
                .is_some_and(|budget| tally.spent > budget / 8)
        {
            is_hurried = true;
            plan.skip_singles();
        }
        if let Some(reason) = tally.reason_to_stop(&plan, options.budget) {
            if !plan.is_covered() {
                cut_short = Some(reason);
            }
            break;
        }
    }

    let mut faults = faults.into_vec();
    for (index, fault) in faults.iter_mut().enumerate() {
        let explained = trials.explained(&fault.drawn, fault.repeat)?;
        if explained.outcome.status.is_failure() {
            fault.trial = explained;
        }
        let outcome = &mut fault.trial.outcome;
        outcome.id = fault_id(&domain.name, index + 1);
        outcome.trigger = Some(shrink::trigger(&fault.needed));
    }
    Ok(Searched {
        trials: tried,
        faults,
        cut_short,
        last_refusal: plan.last_refusal,
    })
}

/// The faults of a domain are numbered from 1.
pub fn fault_id(domain: &str, number: usize) -> String {
    format!("{domain}/fault-{number}")
}

impl Tally {
    fn count(&mut self, status: Status) {
        self.cases += 1;
        self.verdicts += usize::from(status.is_verdict());
        self.deaths += usize::from(matches!(status, Status::Crash | Status::Timeout));
    }

    fn reason_to_stop(&self, plan: &Plan, budget: Option<Duration>) -> Option<&'static str> {
        if self.deaths >= MOST_DEATHS {
            return Some("the kernel kept crashing or hanging");
        }
        if self.cases >= MOST_WITHOUT_VERDICT && self.verdicts == 0 {
            return Some("no case got a verdict");
        }
        if let Some(budget) = budget {
            return (self.spent >= budget).then_some("the budget ran out");
        }
        let is_done = self.cases >= LEAST_CASES && plan.is_covered();
        (is_done || self.cases >= MOST_CASES)
            .then_some("there are too many pairs; --budget goes on")
    }
}
