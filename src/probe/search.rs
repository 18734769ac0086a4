//! The search of one domain: it follows the plan until there is a reason to stop, and then tries
//! the cases that are too dear to be crossed with others.

use std::time::{Duration, Instant};

use indexmap::IndexMap;

use super::domain::{Choice, DTYPE, Domain, Drawn, Picks, Request};
use super::faults::{Fault, Faults};
use super::plan::Plan;
use super::trials::Trials;
use super::{Options, long, sweep};
use crate::engine::Trial;
use crate::judge::Defect;
use crate::ops::Attr;
use crate::outcome::{Outcome, Status};
use crate::protocol::CallError;
use crate::tensor::DType;

/// Random cases follow the pairs until there have been this many.
const LEAST_CASES: usize = 600;
const MOST_CASES: usize = 1500;
/// After this many dead workers, more of the same would only cost time.
const MOST_DEATHS: usize = 4;
/// A backend that gives no verdict on this many cases does not have the op.
const MOST_WITHOUT_VERDICT: usize = 64;
/// The free sizes of the case that a user's kernel gets as the first of a second process.
const SIZE_WHEN_FIRST: i64 = 65;

const FLOAT_ONLY: &str = "the kernel gives the wrong dtype for integers, and so is taken to be for \
    floats alone; --dtype holds it to them";

pub struct Searched {
    pub trials: Vec<Trial>,
    pub faults: Vec<Fault>,
    /// Why the search ended before every pair of levels had met, if it did.
    pub cut_short: Option<&'static str>,
    /// What was measured, and what was not tried.
    pub notes: Vec<String>,
    /// Why something that was asked for could not be done.
    pub trouble: Option<String>,
    /// Why the last case that could not be built was dropped.
    pub last_refusal: String,
}

pub struct Searcher<'a, 'e> {
    pub trials: &'a mut Trials<'e>,
    pub domain: &'a Domain,
    pub options: &'a Options,
    /// The domain's factors.
    pub factors: IndexMap<String, Choice>,
    pub notes: Vec<String>,
    pub trouble: Option<String>,
    /// Whether the kernel has been taken to be for floats alone.
    pub is_float_only: bool,
    faults: Faults<'a>,
    tried: Vec<Trial>,
    verdicts: usize,
    deaths: usize,
    started: Instant,
    shrinking: Duration,
}

/// What came of a case that is not in the plan.
pub struct Ran<'a> {
    pub outcome: &'a Outcome,
    pub time: Duration,
}

pub fn search(
    trials: &mut Trials,
    domain: &Domain,
    options: &Options,
) -> Result<Searched, CallError> {
    let mut plan = Plan::new(domain, options.seed);
    let mut searcher = Searcher {
        trials,
        domain,
        options,
        factors: plan.factors().clone(),
        notes: Vec::from_iter(domain.abilities.note()),
        trouble: None,
        is_float_only: false,
        faults: Faults::new(domain, options.budget),
        tried: Vec::new(),
        verdicts: 0,
        deaths: 0,
        started: Instant::now(),
        shrinking: Duration::ZERO,
    };
    let is_done = |plan: &Plan, cases: usize| cases >= LEAST_CASES && plan.is_covered();
    let is_capped = |cases: usize| options.budget.is_none() && cases >= MOST_CASES;
    searcher.follow(&mut plan, |_, cases| cases > 0)?;
    searcher.see_if_float_only(&mut plan)?;
    searcher.follow(&mut plan, |plan, cases| {
        is_done(plan, cases) || is_capped(cases)
    })?;
    let mut cut_short = None;
    if !plan.is_covered() {
        let too_many = "there are too many pairs; --budget goes on";
        cut_short = Some(searcher.reason_to_stop().unwrap_or(too_many));
    }
    if searcher.verdicts > 0 {
        searcher.try_first_call()?;
        sweep::run(&mut searcher)?;
        long::run(&mut searcher)?;
    }
    if options.budget.is_some() {
        searcher.follow(&mut plan, |_, _| false)?;
    }
    Ok(Searched {
        faults: searcher.faults.finish(searcher.trials)?,
        trials: searcher.tried,
        cut_short,
        notes: searcher.notes,
        trouble: searcher.trouble,
        last_refusal: plan.last_refusal,
    })
}

impl Searcher<'_, '_> {
    /// Why no further case is to be tried, if none is.
    pub fn reason_to_stop(&self) -> Option<&'static str> {
        if self.deaths >= MOST_DEATHS {
            return Some("the kernel kept crashing or hanging");
        }
        if self.tried.len() >= MOST_WITHOUT_VERDICT && self.verdicts == 0 {
            return Some("no case got a verdict");
        }
        (self.spent() >= self.options.budget?).then_some("the budget ran out")
    }

    /// The request for a case that is not in the plan.
    pub fn request(&self, picks: Picks) -> Request {
        Request::of(picks, self.options.seed)
    }

    /// Checks a case that is not in the plan.
    pub fn run(&mut self, drawn: Drawn) -> Result<Ran<'_>, CallError> {
        let started = Instant::now();
        let trial = self.trials.unplanned(&drawn)?;
        let time = started.elapsed();
        self.account_for(drawn, trial)?;
        let outcome = &self.tried[self.tried.len() - 1].outcome;
        Ok(Ran { outcome, time })
    }

    /// The time of the search, less that of shrinking.
    fn spent(&self) -> Duration {
        self.started.elapsed() - self.shrinking
    }

    fn follow(
        &mut self,
        plan: &mut Plan,
        is_enough: impl Fn(&Plan, usize) -> bool,
    ) -> Result<(), CallError> {
        loop {
            let is_stopped = !self.tried.is_empty() && self.reason_to_stop().is_some();
            if is_stopped || is_enough(plan, self.tried.len()) {
                return Ok(());
            }
            let Some(drawn) = plan.next() else {
                return Ok(());
            };
            let trial = self.trials.planned(&drawn, plan)?;
            let status = trial.outcome.status;
            let is_refused = matches!(status, Status::Unsupported | Status::Skip);
            let is_unknown = status == Status::Unchecked && drawn.is_optional();
            plan.record(&drawn, !is_refused && !is_unknown);
            let request = drawn.request();
            self.account_for(drawn, trial)?;
            if matches!(status, Status::Pass | Status::Fail) {
                self.faults.remember(request);
            }
            if self
                .options
                .budget
                .is_some_and(|budget| self.spent() > budget / 8)
            {
                plan.skip_singles();
            }
        }
    }

    /// A kernel for floats often takes integers without a word, and gives them back in their own
    /// dtype. If the plainest case of integers shows that, the probe tries no more of them.
    fn see_if_float_only(&mut self, plan: &mut Plan) -> Result<(), CallError> {
        let dtypes = &self.domain.optional_dtypes;
        let request = |dtype: &DType| self.request(Picks::new()).with_word(DTYPE, dtype.name());
        let Some(drawn) = dtypes
            .first()
            .and_then(|dtype| self.domain.build(&request(dtype)))
        else {
            return Ok(());
        };
        let mut trial = self.trials.unplanned(&drawn)?;
        let outcome = &mut trial.outcome;
        if outcome
            .tensors
            .iter()
            .any(|verdict| verdict.defect == Some(Defect::DType))
        {
            outcome.status = Status::Unsupported;
            outcome.message = Some(FLOAT_ONLY.into());
            outcome.tensors.clear();
            self.is_float_only = true;
            for dtype in dtypes {
                plan.give_up(DTYPE, &Attr::Str(dtype.name().into()));
            }
        }
        self.account_for(drawn, trial)
    }

    /// The plainest case was the first of its process. A user's kernel may set itself up in another
    /// way for a larger one.
    fn try_first_call(&mut self) -> Result<(), CallError> {
        if !self.options.is_users_kernel || self.reason_to_stop().is_some() {
            return Ok(());
        }
        let mut request = self.request(Picks::new());
        request.extras.is_first = true;
        for (name, choice) in &self.factors {
            let plain = choice.factor.levels[0].as_int().unwrap_or(0);
            let larger = request.clone().with(name, Attr::Int(SIZE_WHEN_FIRST));
            if choice.is_free_size()
                && plain < SIZE_WHEN_FIRST
                && self.domain.build(&larger).is_some()
            {
                request = larger;
            }
        }
        if let Some(drawn) = self.domain.build(&request) {
            self.run(drawn)?;
        }
        Ok(())
    }

    fn account_for(&mut self, drawn: Drawn, mut trial: Trial) -> Result<(), CallError> {
        let status = trial.outcome.status;
        let number = self.tried.len() + 1;
        self.verdicts += usize::from(status.is_verdict());
        self.deaths += usize::from(matches!(status, Status::Crash | Status::Timeout));
        trial.outcome.id = format!("{}/{number}", self.domain.name);
        if status.is_failure() {
            let started = Instant::now();
            self.faults.account_for(self.trials, drawn, trial.clone())?;
            self.shrinking += started.elapsed();
        }
        self.tried.push(trial);
        self.trials.report_progress(number);
        Ok(())
    }
}
