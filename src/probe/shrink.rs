//! Reduces a failing case to a minimal one, and finds what it takes to make the kernel fail.

use std::time::Instant;

use indexmap::IndexMap;

use super::data::Kind;
use super::domain::{Choice, Domain, Drawn, Removal, Request, data_factor};
use super::history::RUNS_WHEN_FLAKY;
use super::size_rule::{Fate, SizeRule};
use super::special::Special;
use super::symptom::Failure;
use super::trials::Trials;
use crate::ops::Attr;
use crate::outcome::Status;
use crate::protocol::CallError;

/// In a case with no more elements than this, plain sizes are not cut to 1.
pub const SMALL_ENOUGH: usize = 16;
/// In a case with more elements than this, no rule is sought for its sizes.
const TOO_LARGE_FOR_RULES: usize = 2_000_000;
/// Each crash costs a new worker.
const CRASH_COST: usize = 12;

/// What is spent on shrinking a failure.
#[derive(Debug, Clone, Copy)]
pub struct Effort {
    /// The runs of each case.
    pub repeat: u32,
    /// Each case gets a new worker.
    pub afresh: bool,
    /// The cases that are tried. One that crashes counts as [`CRASH_COST`] of them.
    pub tries: usize,
}

impl Effort {
    pub const STEADY: Self = Self::of(300);
    pub const TIMEOUT: Self = Self::of(3);
    pub const FLAKY: Self = Self {
        repeat: RUNS_WHEN_FLAKY,
        ..Self::of(60)
    };
    pub const AFRESH: Self = Self {
        afresh: true,
        ..Self::of(10)
    };

    const fn of(tries: usize) -> Self {
        Self {
            repeat: 1,
            afresh: false,
            tries,
        }
    }
}

/// What a failure needs.
#[derive(Clone, Default)]
pub struct Needs {
    /// The choices without which it does not show.
    pub choices: Vec<Choice>,
    /// The rules that the failing sizes follow, by the name of their factor.
    pub rules: IndexMap<String, SizeRule>,
}

pub struct Shrinker<'a, 'e> {
    pub trials: &'a mut Trials<'e>,
    pub domain: &'a Domain,
    /// Its `tries` are those that are left.
    pub effort: Effort,
    /// When to settle for the case in hand, in a probe that has a budget.
    pub deadline: Option<Instant>,
    /// A milder failure than this is that of another fault, and counts as a pass.
    pub least_severity: f64,
    /// The plainest failing case so far.
    pub failure: Failure,
}

impl Shrinker<'_, '_> {
    pub fn shrink(&mut self) -> Result<Needs, CallError> {
        self.shorten_list()?;
        self.shorten_stretch()?;
        self.simplify()?;
        if self.name_the_values()? {
            self.simplify()?;
        }
        if self.keep_only_the_worst()? || self.keep_only_the_count()? {
            self.simplify()?;
        }
        let needs = Needs {
            choices: self.unusual(),
            rules: self.size_rules()?,
        };
        // This comes last, since a result of one element shows no pattern.
        self.cut_plain_sizes()?;
        Ok(needs)
    }

    pub(super) fn drawn(&self) -> &Drawn {
        &self.failure.drawn
    }

    pub(super) fn request(&self) -> Request {
        self.drawn().request()
    }

    /// The choices that are not at their first level.
    pub(super) fn unusual(&self) -> Vec<Choice> {
        let choices = self.drawn().choices.iter();
        choices
            .filter(|choice| !choice.is_plain())
            .cloned()
            .collect()
    }

    fn simplify(&mut self) -> Result<(), CallError> {
        loop {
            let before = self.drawn().picks();
            // Most failures need no dtype, layout, data or gradients, so all go at once.
            let mut plainer = self.request();
            for choice in self.unusual().iter().filter(|choice| choice.common) {
                plainer = plainer.without(&choice.factor.name);
            }
            self.try_picks(&plainer)?;
            for Choice { factor, .. } in self.unusual().into_iter().rev() {
                self.try_level(&factor.name, factor.levels[0].clone())?;
            }
            for choice in self.unusual() {
                self.soften(&choice)?;
            }
            if self.drawn().picks() == before {
                return Ok(());
            }
        }
    }

    /// Drops a case's listed values, or else halves them for as long as one half fails.
    fn shorten_list(&mut self) -> Result<(), CallError> {
        let mut request = self.request();
        if request.extras.listed.take().is_none() || self.try_request(&request)? {
            return Ok(());
        }
        while let Some(listed) = self.drawn().extras.listed.clone()
            && listed.len() > 1
        {
            let places = Vec::from_iter(0..listed.len());
            let mut halves = places.chunks(listed.len().div_ceil(2));
            loop {
                let Some(half) = halves.next() else {
                    return Ok(());
                };
                request.extras.listed = Some(listed.select(half));
                if self.try_request(&request)? {
                    break;
                }
            }
        }
        Ok(())
    }

    /// Finds the least size of a stretched axis, and has a factor give that size if one can.
    fn shorten_stretch(&mut self) -> Result<(), CallError> {
        let mut unstretched = self.request();
        let Some(stretch) = unstretched.extras.stretch.take() else {
            return Ok(());
        };
        if self.try_request(&unstretched)? {
            return Ok(());
        }
        let size = self.bisect(1, stretch.size, |mut request, size| {
            if let Some(stretch) = &mut request.extras.stretch {
                stretch.size = size;
            }
            request
        })?;
        for choice in self.drawn().choices.clone() {
            let by_factor = unstretched
                .clone()
                .with(&choice.factor.name, Attr::Int(size as i64));
            if choice.is_free_size() && self.try_request(&by_factor)? {
                break;
            }
        }
        Ok(())
    }

    /// If the failure goes away with some special values, moves to data that is made of those.
    fn name_the_values(&mut self) -> Result<bool, CallError> {
        for (input, given) in self.drawn().case.inputs.clone() {
            let values = given.source.tensor();
            let factor = data_factor(&input);
            let mut choices = self.drawn().choices.iter();
            let kind = choices
                .find(|choice| choice.factor.name == factor)
                .and_then(Choice::data);
            for special in Special::ALL {
                if kind.and_then(Special::of) == Some(special) {
                    break;
                }
                let mut without = self.request();
                let input = input.clone();
                without.extras.removals.push(Removal { input, special });
                if special.is_in(&values)
                    && self.fate(&without)? == Fate::Passes
                    && self.try_kinds(&factor, special)?
                {
                    return Ok(true);
                }
            }
        }
        Ok(false)
    }

    /// Tries the kinds of data that hold these values, in place of whatever gave the data so far.
    fn try_kinds(&mut self, factor: &str, special: Special) -> Result<bool, CallError> {
        let mut unlisted = self.request();
        unlisted.extras.listed = None;
        let mut requests = vec![unlisted.clone()];
        for choice in self.unusual().iter().filter(|choice| !choice.common) {
            requests.push(unlisted.clone().without(&choice.factor.name));
        }
        for kind in special.kinds() {
            for request in &requests {
                let request = request.clone().with_word(factor, kind.name());
                let has_kind =
                    |drawn: Drawn| drawn.picks().get(factor) == request.picks.get(factor);
                if self.domain.build(&request).is_some_and(has_kind)
                    && self.try_request(&request)?
                {
                    return Ok(true);
                }
            }
        }
        Ok(false)
    }

    fn size_rules(&mut self) -> Result<IndexMap<String, SizeRule>, CallError> {
        let mut rules = IndexMap::new();
        let request = self.request();
        if self.effort.afresh
            || request.extras.listed.is_some()
            || self.drawn().size() > TOO_LARGE_FOR_RULES
        {
            return Ok(rules);
        }
        for choice in self
            .drawn()
            .choices
            .clone()
            .into_iter()
            .filter(Choice::is_free_size)
        {
            let name = choice.factor.name;
            let mut at =
                |size: usize| self.fate(&request.clone().with(&name, Attr::Int(size as i64)));
            if let Some(rule) = SizeRule::find(choice.level.sizes(1)[0], &mut at)? {
                rules.insert(name, rule);
            }
        }
        Ok(rules)
    }

    fn cut_plain_sizes(&mut self) -> Result<(), CallError> {
        for choice in self.drawn().choices.clone() {
            if choice.is_free_size() && choice.is_plain() && self.drawn().size() > SMALL_ENOUGH {
                self.try_level(&choice.factor.name, Attr::Int(1))?;
            }
        }
        Ok(())
    }

    /// Moves a choice to the mildest level at which the kernel still fails.
    fn soften(&mut self, choice: &Choice) -> Result<(), CallError> {
        let levels = &choice.factor.levels;
        if choice.is_free_size() {
            return self.find_least_size(choice);
        }
        // Data of another class would be another fault's trigger.
        let class = choice.data().map(Kind::class);
        for level in &levels[1..] {
            if *level == choice.level {
                break;
            }
            let is_alike = choice.data_at(level).map(Kind::class) == class;
            if is_alike && self.try_level(&choice.factor.name, level.clone())? {
                break;
            }
        }
        Ok(())
    }

    /// Tries the factor's listed sizes upward from the plain one, and bisects below the first that
    /// fails.
    fn find_least_size(&mut self, choice: &Choice) -> Result<(), CallError> {
        let name = &choice.factor.name;
        let size = choice.level.sizes(1)[0];
        let mut between: Vec<_> = choice
            .factor
            .levels
            .iter()
            .flat_map(|level| level.sizes(1))
            .collect();
        let plain = between[0];
        between.retain(|&listed| plain < listed && listed < size);
        between.sort_unstable();

        let mut passes = plain.min(size);
        let mut fails = size;
        for listed in between {
            if self.try_level(name, Attr::Int(listed as i64))? {
                fails = listed;
                break;
            }
            passes = listed;
        }
        self.bisect(passes, fails, |request, size| {
            request.with(name, Attr::Int(size as i64))
        })?;
        Ok(())
    }

    /// Moves to a failing size that is next to one that passes, and returns it.
    fn bisect(
        &mut self,
        mut passes: usize,
        mut fails: usize,
        at: impl Fn(Request, usize) -> Request,
    ) -> Result<usize, CallError> {
        while fails - passes > 1 {
            let middle = passes.midpoint(fails);
            if self.try_request(&at(self.request(), middle))? {
                fails = middle;
            } else {
                passes = middle;
            }
        }
        Ok(fails)
    }

    fn try_level(&mut self, name: &str, level: Attr) -> Result<bool, CallError> {
        self.try_picks(&self.request().with(name, level))
    }

    /// Does as [`Self::try_request`], unless the picks come to those of the case in hand.
    fn try_picks(&mut self, request: &Request) -> Result<bool, CallError> {
        let drawn = self.domain.build(request);
        self.try_case(drawn.filter(|drawn| drawn.picks() != self.drawn().picks()))
    }

    /// Moves to the case if it fails too, and returns whether it did.
    pub(super) fn try_request(&mut self, request: &Request) -> Result<bool, CallError> {
        self.try_case(self.domain.build(request))
    }

    fn try_case(&mut self, drawn: Option<Drawn>) -> Result<bool, CallError> {
        let Tested::Fails(failure) = self.test(drawn)? else {
            return Ok(false);
        };
        self.failure = *failure;
        Ok(true)
    }

    /// How another case fares. The one in hand stays.
    pub(super) fn fate(&mut self, request: &Request) -> Result<Fate, CallError> {
        Ok(match self.test(self.domain.build(request))? {
            Tested::Fails(_) => Fate::Fails,
            Tested::Passes => Fate::Passes,
            Tested::Unknown => Fate::Unknown,
        })
    }

    fn test(&mut self, drawn: Option<Drawn>) -> Result<Tested, CallError> {
        let is_late = self
            .deadline
            .is_some_and(|deadline| Instant::now() > deadline);
        let Some(drawn) = drawn else {
            return Ok(Tested::Unknown);
        };
        if is_late || self.effort.tries == 0 {
            return Ok(Tested::Unknown);
        }
        self.effort.tries -= 1;
        let trial = if self.effort.afresh {
            self.trials.afresh(&drawn)?
        } else {
            self.trials.quick(&drawn, self.effort.repeat)?
        };
        if trial.outcome.status == Status::Crash {
            self.effort.tries = self.effort.tries.saturating_sub(CRASH_COST - 1);
        }
        if trial.outcome.status == Status::Pass {
            return Ok(Tested::Passes);
        }
        Ok(match Failure::new(drawn, trial) {
            Some(other) if other.severity() < self.least_severity => Tested::Passes,
            Some(other)
                if other.symptom == self.failure.symptom && other.may_stand_for(&self.failure) =>
            {
                Tested::Fails(Box::new(other))
            }
            _ => Tested::Unknown,
        })
    }
}

/// A [`Fate`], with the failure if there is one.
enum Tested {
    Fails(Box<Failure>),
    Passes,
    Unknown,
}
