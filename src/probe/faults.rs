//! Sorts a probe's failures into distinct faults.

use std::time::{Duration, Instant};

use super::domain::{Choice, Domain, Drawn, Removal, Request, SHARING};
use super::history::{self, Inquiry, Occasion};
use super::shrink::{Effort, Needs, Shrinker};
use super::size_rule::SizeRule;
use super::special::Special;
use super::symptom::Failure;
use super::trials::Trials;
use super::trigger;
use crate::engine::Trial;
use crate::ops::Attr;
use crate::outcome::Status;
use crate::protocol::CallError;

/// After this many shrinks, more of the same would only cost time.
const MOST_SHRINKS: usize = 12;
/// Under a budget, each shrink may take as long again, or else this.
const LEAST_FOR_SHRINKING: Duration = Duration::from_secs(15);
/// A failure that is this many times worse than all those of a fault may have another cause.
const GROSSER: f64 = 100.0;
/// If a minimal case has an axis of this length, the fault needs a long one.
const LONG_AXIS: usize = 20;

/// One fault, as its minimal case.
pub struct Fault {
    pub failure: Failure,
    pub needs: Needs,
    pub occasion: Occasion,
    /// What it takes to see it.
    pub effort: Effort,
    /// How many of the probe's cases it accounts for.
    pub cases: usize,
    /// The greatest severity among those.
    severity: f64,
}

/// The faults of a domain are numbered from 1.
pub fn fault_id(domain: &str, number: usize) -> String {
    format!("{domain}/fault-{number}")
}

impl Fault {
    fn is_unconditional(&self) -> bool {
        let extras = &self.failure.drawn.extras;
        self.needs.choices.is_empty() && extras.listed.is_none() && extras.stretch.is_none()
    }

    /// If the case has all that it takes to set this fault off, the same case without that.
    fn without_triggers(&self, drawn: &Drawn) -> Option<Request> {
        let mut request = drawn.request();
        let extras = &self.failure.drawn.extras;
        if extras.listed.is_some() {
            request.extras.listed.take()?;
        }
        if extras.stretch.is_some() {
            request.extras.stretch.take()?;
        }
        let mut is_by_values_alone = false;
        let mut removals = Vec::new();
        for trigger in &self.needs.choices {
            let removal = removal(trigger, drawn);
            if drawn.choices.iter().any(|choice| is_alike(trigger, choice)) {
                request = request.without(&trigger.factor.name);
            } else if comes_with_sharing(trigger, drawn) {
                request = request.without(SHARING);
            } else if removal.is_some() {
                is_by_values_alone = true;
            } else {
                return None;
            }
            removals.extend(removal);
        }
        if is_by_values_alone {
            // Only the special values go, as the rest of the case may show another fault.
            request = drawn.request();
        }
        // Ordinary data can hold such values by chance.
        request.extras.removals.extend(removals);
        Some(request)
    }

    fn is_same_as(&self, other: &Self) -> bool {
        let [mine, theirs] = [self, other].map(|fault| &fault.failure);
        let symptoms_agree = if other.is_unconditional() {
            mine.symptom == theirs.symptom
        } else {
            mine.symptom.is_related(&theirs.symptom)
        };
        let has_like = |trigger| {
            other
                .needs
                .choices
                .iter()
                .any(|choice| is_alike(trigger, choice))
        };
        let extras = |failure: &Failure| {
            let extras = &failure.drawn.extras;
            [
                extras.listed.is_some(),
                extras.stretch.is_some(),
                extras.is_first,
                extras.before.is_empty(),
            ]
        };
        symptoms_agree
            && mine.may_stand_for(theirs)
            && extras(mine) == extras(theirs)
            && self.needs.choices.len() == other.needs.choices.len()
            && self.needs.choices.iter().all(has_like)
    }

    /// Whether the two set in from some size on, and differ only in how their axes are arranged.
    fn has_threshold_of(&self, other: &Self) -> bool {
        let common = |fault: &Self| {
            let choices = fault.needs.choices.iter();
            Vec::from_iter(choices.filter(|choice| choice.common).cloned())
        };
        let form = |fault: &Self| {
            let draft = &fault.failure.drawn.draft;
            let mut attrs = draft.op.attrs.clone();
            attrs.shift_remove("dim");
            format!("{:?} {attrs:?}", Vec::from_iter(draft.inputs.keys()))
        };
        let mine = common(self);
        let theirs = common(other);
        self.has_threshold()
            && other.has_threshold()
            && self.failure.symptom == other.failure.symptom
            && self.failure.may_stand_for(&other.failure)
            && form(self) == form(other)
            && mine.len() == theirs.len()
            && mine.iter().zip(&theirs).all(|(a, b)| is_alike(a, b))
    }

    fn has_threshold(&self) -> bool {
        let drawn = &self.failure.drawn;
        let has_patterns = !self.patterns().is_empty();
        let inputs = drawn.case.inputs.values();
        let longest = inputs.flat_map(|input| input.source.shape.clone()).max();
        self.occasion == Occasion::Always && !has_patterns && longest >= Some(LONG_AXIS)
    }

    /// The rules of its sizes, other than thresholds.
    fn patterns(&self) -> Vec<&SizeRule> {
        let rules = self.needs.rules.values();
        rules.filter(|rule| **rule != SizeRule::OrMore).collect()
    }

    fn count(&mut self, severity: f64) {
        self.cases += 1;
        self.severity = self.severity.max(severity);
    }
}

/// What a known fault has to do with a failure.
enum Blame {
    None,
    All,
    /// The case fails without the fault's triggers as well.
    Part(Box<Failure>),
}

/// The faults that have been found in one domain so far.
pub struct Faults<'a> {
    domain: &'a Domain,
    budget: Option<Duration>,
    known: Vec<Fault>,
    shrinks: usize,
    /// The cases that the kernel has answered.
    earlier: Vec<Request>,
}

impl<'a> Faults<'a> {
    pub fn new(domain: &'a Domain, budget: Option<Duration>) -> Self {
        Self {
            domain,
            budget,
            known: Vec::new(),
            shrinks: 0,
            earlier: Vec::new(),
        }
    }

    /// Notes a case that the kernel has answered, as a later failure may be due to it.
    pub fn remember(&mut self, request: Request) {
        self.earlier.push(request);
    }

    /// Gives each fault its id, its trigger and a diagnosis.
    pub fn finish(mut self, trials: &mut Trials) -> Result<Vec<Fault>, CallError> {
        for (index, fault) in self.known.iter_mut().enumerate() {
            let explained = trials.explained(&fault.failure.drawn, fault.effort)?;
            if explained.outcome.status.is_failure() {
                fault.failure.trial = explained;
            }
            let trigger = trigger::describe(self.domain, fault);
            let outcome = &mut fault.failure.trial.outcome;
            outcome.id = fault_id(&self.domain.name, index + 1);
            outcome.trigger = Some(trigger);
        }
        Ok(self.known)
    }

    /// Puts a failure down to a known fault if it goes away without that fault's triggers.
    /// Whatever is left of it is a new fault.
    pub fn account_for(
        &mut self,
        trials: &mut Trials,
        drawn: Drawn,
        trial: Trial,
    ) -> Result<(), CallError> {
        let Some(mut failure) = Failure::new(drawn, trial) else {
            return Ok(());
        };
        let may_shrink = self.shrinks < MOST_SHRINKS;
        let mut least_severity = 0.0;
        for index in 0..self.known.len() {
            match self.blame(trials, &self.known[index], &failure)? {
                Blame::None => {}
                Blame::Part(rest) => failure = *rest,
                Blame::All => {
                    let known = &mut self.known[index];
                    let is_grosser =
                        known.severity < GROSSER && failure.severity() > GROSSER * known.severity;
                    if !may_shrink || !is_grosser || known.occasion != Occasion::Always {
                        known.count(failure.severity());
                        return Ok(());
                    }
                    least_severity = GROSSER.sqrt() * known.severity;
                }
            }
        }
        // It would take new workers for each failure to tell whether earlier calls are to blame.
        let takes_it = |known: &&mut Fault| {
            let is_related = known.occasion == Occasion::AfterOthers
                && known.failure.symptom.is_related(&failure.symptom);
            let is_like = !may_shrink && known.failure.symptom == failure.symptom;
            (is_related || is_like) && known.failure.may_stand_for(&failure)
        };
        if let Some(known) = self.known.iter_mut().find(takes_it) {
            known.cases += 1;
            return Ok(());
        }

        self.shrinks += 1;
        let severity = failure.severity();
        let mut fault = self.diagnose(trials, failure, least_severity)?;
        fault.severity = severity;
        match self.same_as(&fault, least_severity) {
            Some(index) => {
                let known = &mut self.known[index];
                known.count(severity);
                if fault.occasion == Occasion::AfterOthers {
                    known.occasion = fault.occasion;
                }
            }
            None => self.known.push(fault),
        }
        Ok(())
    }

    /// The place of the known fault that a new one turns out to be.
    fn same_as(&self, fault: &Fault, least_severity: f64) -> Option<usize> {
        let is_grosser = least_severity > 0.0;
        let mut known = self.known.iter();
        known.position(|known| {
            (known.is_same_as(fault) || known.has_threshold_of(fault))
                && (!is_grosser || known.patterns() == fault.patterns())
        })
    }

    fn blame(
        &self,
        trials: &mut Trials,
        known: &Fault,
        failure: &Failure,
    ) -> Result<Blame, CallError> {
        let symptom = &known.failure.symptom;
        if !symptom.is_related(&failure.symptom) || !known.failure.may_stand_for(failure) {
            return Ok(Blame::None);
        }
        let all_if = |is_to_blame: bool| if is_to_blame { Blame::All } else { Blame::None };
        if matches!(known.occasion, Occasion::First | Occasion::NewShape) {
            let mut again = failure.drawn.request();
            again.extras.is_first = false;
            let again = self
                .domain
                .build(&again)
                .unwrap_or_else(|| failure.drawn.clone());
            return Ok(all_if(!history::fails_again(trials, &again)?));
        }
        if known.is_unconditional() {
            return Ok(all_if(
                *symptom == failure.symptom || failure.symptom.is_of_gradient(),
            ));
        }
        let Some(request) = known.without_triggers(&failure.drawn) else {
            return Ok(Blame::None);
        };
        if self.shrinks < MOST_SHRINKS
            && let Some(milder) = self.domain.build(&request)
        {
            let trial = trials.quick(&milder, 1)?;
            if let Some(rest) = Failure::new(milder, trial)
                && rest.may_stand_for(failure)
            {
                return Ok(Blame::Part(Box::new(rest)));
            }
        }
        Ok(Blame::All)
    }

    /// Shrinks a failure, and sees to it that the result fails on a new worker too.
    fn diagnose(
        &self,
        trials: &mut Trials,
        failure: Failure,
        least_severity: f64,
    ) -> Result<Fault, CallError> {
        match failure.trial.outcome.status {
            Status::Timeout => return self.shrink(trials, failure, Effort::TIMEOUT, 0.0),
            Status::Crash => return self.shrink(trials, failure, Effort::STEADY, 0.0),
            _ => {}
        }
        if !failure.drawn.extras.is_first && history::fails_again(trials, &failure.drawn)? {
            let fault = self.shrink(trials, failure.clone(), Effort::STEADY, least_severity)?;
            if self.same_as(&fault, least_severity).is_some()
                || trials
                    .afresh(&fault.failure.drawn)?
                    .outcome
                    .status
                    .is_failure()
            {
                return Ok(fault);
            }
        }
        let mut inquiry = Inquiry {
            trials,
            domain: self.domain,
            earlier: &self.earlier,
        };
        let (occasion, failure) = inquiry.occasion(failure)?;
        let effort = match occasion {
            Occasion::Sometimes => Effort::FLAKY,
            _ => Effort::AFRESH,
        };
        let mut fault = self.shrink(inquiry.trials, failure, effort, 0.0)?;
        fault.occasion = occasion;
        if occasion == Occasion::First && inquiry.fails_at_new_shape(&fault.failure.drawn)? {
            fault.occasion = Occasion::NewShape;
        }
        Ok(fault)
    }

    fn shrink(
        &self,
        trials: &mut Trials,
        failure: Failure,
        effort: Effort,
        least_severity: f64,
    ) -> Result<Fault, CallError> {
        let allowed = self.budget.map(|budget| budget.max(LEAST_FOR_SHRINKING));
        let mut shrinker = Shrinker {
            trials,
            domain: self.domain,
            effort,
            deadline: allowed.map(|allowed| Instant::now() + allowed),
            least_severity,
            failure,
        };
        Ok(Fault {
            needs: shrinker.shrink()?,
            severity: shrinker.failure.severity(),
            failure: shrinker.failure,
            occasion: Occasion::Always,
            effort,
            cases: 1,
        })
    }
}

/// If the trigger is a kind of data whose special values the case has, their removal.
fn removal(trigger: &Choice, drawn: &Drawn) -> Option<Removal> {
    let mut special = Special::of(trigger.data()?)?;
    if drawn.draft.is_custom() && matches!(special, Special::Nan | Special::Infinite) {
        special = Special::NotFinite;
    }
    let input = drawn.draft.sharing.original(trigger.tensor()?);
    let values = drawn.case.inputs.get(input)?.source.tensor();
    special.is_in(&values).then(|| Removal {
        input: input.into(),
        special,
    })
}

/// Whether the trigger is an input's offset or format, and a shared buffer gives that input one.
fn comes_with_sharing(trigger: &Choice, drawn: &Drawn) -> bool {
    let is_shared = |input: &str| drawn.draft.sharing.buffers.contains_key(input);
    trigger.data().is_none() && trigger.tensor().is_some_and(is_shared)
}

/// Whether a choice is likely to set off the same fault as the trigger does.
fn is_alike(trigger: &Choice, choice: &Choice) -> bool {
    let is_empty = |choice: &Choice| choice.factor.is_size && choice.level == Attr::Int(0);
    // Any other kinds of data may stand for each other.
    let narrow_class = |choice: &Choice| {
        let special = Special::of(choice.data()?)?;
        matches!(special, Special::Nan | Special::Infinite | Special::Half).then_some(special)
    };
    trigger.factor.name == choice.factor.name
        && !choice.is_plain()
        && is_empty(trigger) == is_empty(choice)
        && narrow_class(trigger) == narrow_class(choice)
}
