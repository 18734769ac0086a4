//! Finds out what a failure owes to the calls that its worker had before.

use super::domain::{CALLS, Domain, Drawn, REVISITED, Request};
use super::symptom::Failure;
use super::trials::Trials;
use crate::case::Calls;
use crate::protocol::{CallError, Sequence};

/// The runs in which a failure that comes and goes is expected to show.
pub const RUNS_WHEN_FLAKY: u32 = 32;
/// The most earlier calls that a fault's spec lists.
const MOST_EARLIER: usize = 16;

/// When a case fails.
#[derive(Debug, Clone, Copy, PartialEq)]
pub enum Occasion {
    Always,
    /// On the first call of a process.
    First,
    /// On the first call at each shape.
    NewShape,
    /// After other calls, which the fault's case makes itself.
    AfterOthers,
    Sometimes,
}

/// Whether the case fails in each of two more runs on the same worker.
pub fn fails_again(trials: &mut Trials, drawn: &Drawn) -> Result<bool, CallError> {
    for _ in 0..2 {
        if !trials.quick(drawn, 1)?.outcome.status.is_failure() {
            return Ok(false);
        }
    }
    Ok(true)
}

pub struct Inquiry<'a, 'e> {
    pub trials: &'a mut Trials<'e>,
    pub domain: &'a Domain,
    /// The cases that came before the failure, in their order.
    pub earlier: &'a [Request],
}

impl Inquiry<'_, '_> {
    /// Says when the case fails, and gives one that shows that on a new worker.
    pub fn occasion(&mut self, failure: Failure) -> Result<(Occasion, Failure), CallError> {
        let mut request = failure.drawn.request();
        request.extras.is_first = false;
        let drawn = self.domain.build(&request).unwrap_or(failure.drawn);
        let failure = Failure { drawn, ..failure };
        if self.afresh(&request)?.is_some() {
            if !self.fails_in_time(&failure.drawn)? {
                let mut first = request.without(CALLS);
                first.extras.is_first = true;
                if let Some(first) = self.afresh(&first)? {
                    return Ok((Occasion::First, first));
                }
            } else if fails_again(self.trials, &failure.drawn)? {
                return Ok((Occasion::Always, failure));
            }
            return Ok((Occasion::Sometimes, failure));
        }

        let refilled = Calls::Among(Sequence::Refilled).word();
        if let Some(found) = self.fails_steadily(&request.clone().with_word(CALLS, refilled))? {
            return Ok((Occasion::AfterOthers, found));
        }
        if self.fails_in_time(&failure.drawn)? {
            return Ok((Occasion::Sometimes, failure));
        }
        let found = match self.fails_steadily(&request.clone().with_word(CALLS, REVISITED))? {
            Some(found) => Some(found),
            None => self.after_earlier(&request)?,
        };
        Ok(match found {
            Some(found) => (Occasion::AfterOthers, found),
            None => (Occasion::Sometimes, failure),
        })
    }

    /// Whether a case that fails as the first of its process also fails after one of another shape.
    pub fn fails_at_new_shape(&mut self, first: &Drawn) -> Result<bool, CallError> {
        let Some(other) = self.domain.with_other_shape(first) else {
            return Ok(false);
        };
        let mut request = first.request();
        request.extras.before = vec![other.draft];
        Ok(self.afresh(&request)?.is_some())
    }

    fn afresh(&mut self, request: &Request) -> Result<Option<Failure>, CallError> {
        let Some(drawn) = self.domain.build(request) else {
            return Ok(None);
        };
        let trial = self.trials.afresh(&drawn)?;
        Ok(Failure::new(drawn, trial))
    }

    fn fails_steadily(&mut self, request: &Request) -> Result<Option<Failure>, CallError> {
        if self.afresh(request)?.is_none() {
            return Ok(None);
        }
        self.afresh(request)
    }

    fn fails_in_time(&mut self, drawn: &Drawn) -> Result<bool, CallError> {
        let trial = self.trials.quick(drawn, RUNS_WHEN_FLAKY)?;
        Ok(trial.outcome.status.is_failure())
    }

    /// Finds the fewest of the latest cases that it fails after. The first of those is to blame.
    fn after_earlier(&mut self, request: &Request) -> Result<Option<Failure>, CallError> {
        let total = self.earlier.len();
        let mut passes = 0;
        let mut fails = 1;
        loop {
            fails = fails.min(total);
            if fails == passes {
                return Ok(None);
            }
            if self.after(request, total - fails, total)?.is_some() {
                break;
            }
            passes = fails;
            fails *= 4;
        }
        while fails - passes > 1 {
            let middle = passes.midpoint(fails);
            if self.after(request, total - middle, total)?.is_some() {
                fails = middle;
            } else {
                passes = middle;
            }
        }
        let start = total - fails;
        match self.after(request, start, start + 1)? {
            None if fails <= MOST_EARLIER => self.after(request, start, total),
            found => Ok(found),
        }
    }

    /// Runs the case on a new worker, after the earlier ones from `start` up to `end`.
    fn after(
        &mut self,
        request: &Request,
        start: usize,
        end: usize,
    ) -> Result<Option<Failure>, CallError> {
        let mut request = request.clone().without(CALLS);
        for earlier in &self.earlier[start..end] {
            let mut earlier = earlier.clone().without(CALLS);
            earlier.extras.is_earlier = true;
            let drawn = self.domain.build(&earlier);
            request.extras.before.extend(drawn.map(|drawn| drawn.draft));
        }
        self.afresh(&request)
    }
}
