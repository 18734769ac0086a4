//! The runner: for each case a golden, a call of the candidate, and a verdict.

mod answer;
mod compare;
mod refusal;

pub use answer::status_of;
pub use compare::Panel;

use std::borrow::Cow;
use std::time::Instant;

use crate::backend::{Answer, Backend, Installed};
use crate::case::{Address, Case};
use crate::golden::{Attempt, Goldens, Obtained, Policy};
use crate::outcome::{BackendInfo, Header, Outcome, Repeats, Times, WarningKind};
use crate::protocol::{CallError, CallErrorKind, Timing};

const TIMING: Timing = Timing { warmup: 2, runs: 5 };

#[derive(Debug, Clone, Copy)]
pub struct Options {
    pub forward_only: bool,
    /// How many times each case is run and judged.
    pub repeat: u32,
    pub time: bool,
    /// With `time`, time the reference as well.
    pub time_reference: bool,
    /// Draw where the errors of a failure are.
    pub pictures: bool,
    /// Look for the pattern and the cause of each failure.
    pub explain: bool,
}

/// Sees a call's results while they are there: those of the first run, and of the first to fail.
pub type Watch<'a> = dyn FnMut(&Attempt, Option<&Answer>, &Outcome) + 'a;

pub struct Runner {
    pub installed: Installed,
    pub goldens: Goldens,
    pub options: Options,
}

impl Runner {
    /// Starts the candidates, but no reference: a run from the store needs none.
    pub fn header<'a>(
        &self,
        candidates: impl Iterator<Item = &'a mut Backend>,
        cases: impl Iterator<Item = &'a Case>,
    ) -> Result<Header, CallError> {
        let mut header = Header::default();
        let mut cases = cases.peekable();
        for backend in candidates {
            let gradients = !self.options.forward_only && backend.address.has_gradients();
            backend.reserve(
                cases
                    .peek()
                    .map_or(Default::default(), |first| first.bytes(gradients)),
            );
            header.candidates.push(BackendInfo::of(backend)?);
        }
        let mut references = Vec::<&Address>::new();
        let default = cases
            .peek()
            .is_none()
            .then_some(&self.goldens.references.default);
        for address in cases
            .filter(|case| case.has_reference())
            .map(|case| self.goldens.references.address(case))
            .chain(default)
        {
            if !references.contains(&address) {
                references.push(address);
            }
        }
        let frozen = self.goldens.policy == Policy::Frozen;
        let party = |address: &Address| BackendInfo {
            name: address.label.clone(),
            framework: address.framework.name().into(),
            version: (!frozen).then(|| self.installed.version(address)).flatten(),
            device: address.device.clone(),
            notes: frozen
                .then(|| "frozen goldens".into())
                .into_iter()
                .collect(),
            lacks: Vec::new(),
        };
        Ok(Header {
            references: references.into_iter().map(party).collect(),
            ..header
        })
    }

    /// An error is one that no other case could get past either.
    pub fn check(&mut self, case: &Case, backend: &mut Backend) -> Result<Outcome, CallError> {
        self.check_watched(case, backend, &mut |_, _, _| {})
    }

    pub fn check_watched(
        &mut self,
        case: &Case,
        backend: &mut Backend,
        watch: &mut Watch,
    ) -> Result<Outcome, CallError> {
        let mut outcome = Self::blank(case, &backend.address);
        let gradients = backend.ready()?.gradients;
        // A golden is made in slices, so it could take hours to find this out.
        if let Err(fault) = backend.has_room(case.bytes(gradients && !self.options.forward_only)) {
            outcome.end(fault);
            return Ok(outcome);
        }
        match self.golden(case, gradients, &mut outcome)? {
            Some(obtained) => self.against(case, &obtained, backend, outcome, watch),
            None => Ok(outcome),
        }
    }

    pub fn blank(case: &Case, candidate: &Address) -> Outcome {
        let steps: Vec<_> = case.steps.iter().map(|step| step.name.as_str()).collect();
        Outcome {
            id: case.id.clone(),
            op: steps[0].into(),
            backend: candidate.label.clone(),
            dtype: case.dtype.name().into(),
            seed: case.seed,
            spec: case
                .origin
                .as_ref()
                .map(|path| path.to_string_lossy().into()),
            ..Outcome::default()
        }
    }

    /// The golden, or else the reason in `outcome`.
    fn golden(
        &mut self,
        case: &Case,
        gradients: bool,
        outcome: &mut Outcome,
    ) -> Result<Option<Obtained>, CallError> {
        // The whole case's golden serves a forward-only run too, and is the one a frozen store has.
        let mut case = Cow::Borrowed(case);
        if (self.options.forward_only || !gradients) && !self.goldens.has(&case) {
            case.to_mut().grad = None;
        }
        let (started, obtained) = (Instant::now(), self.goldens.obtain(&case, &self.installed));
        outcome.time.phases.golden_ms = 1e3 * started.elapsed().as_secs_f64();
        match obtained {
            Ok(obtained) => Ok(Some(obtained)),
            Err(fault) if fault.kind == CallErrorKind::Setup => Err(fault),
            Err(fault) => {
                let message = match fault.kind {
                    CallErrorKind::Unavailable => fault.message,
                    _ => format!("the reference failed: {}", fault.message),
                };
                outcome.end(CallError {
                    kind: CallErrorKind::Unavailable,
                    message,
                    ..fault
                });
                Ok(None)
            }
        }
    }

    fn against(
        &mut self,
        case: &Case,
        obtained: &Obtained,
        backend: &mut Backend,
        mut outcome: Outcome,
        watch: &mut Watch,
    ) -> Result<Outcome, CallError> {
        let Obtained {
            golden,
            cached,
            note,
            unstored,
        } = obtained;
        let (manifest, case) = (&golden.manifest, &*golden.prepared(case));
        (outcome.cached, outcome.golden) = (*cached, Some(manifest.key.clone()));
        note.iter()
            .chain(unstored)
            .for_each(|message| outcome.warn(WarningKind::Golden, None, message));
        outcome.time.reference = Some(Times {
            forward_ms: manifest.forward_ms,
            backward_ms: manifest.backward_ms,
        });
        if let Some(dtype) = manifest.rounds_to {
            let message =
                format!("the reference rounds to {dtype}, so `auto` allows for its errors too");
            outcome.warn(WarningKind::Reference, None, message);
            if case.dtype.unit() < dtype.unit() && case.dtype.is_float() {
                let message = format!("a {dtype} reference cannot show {} precision", case.dtype);
                outcome.warn(WarningKind::Weak, None, message);
            }
        }

        let has_gradients = golden
            .tensors()
            .any(|tensor| tensor.name.starts_with("grad."));
        let lacking = match (backend.ready()?.gradients, has_gradients) {
            _ if self.options.forward_only => Some("--forward-only is set".to_owned()),
            (false, _) => Some(format!("{} has no gradients", backend.ready()?.framework)),
            (_, false) => Some("the reference has no gradients".into()),
            _ => None,
        };
        if let Some(why) = lacking.as_ref().filter(|_| case.grad.is_some()) {
            outcome.warn(
                WarningKind::ForwardOnly,
                None,
                format!("gradients were not checked: {why}"),
            );
        }
        let attempt = Attempt::new(case, golden, lacking.is_none());
        backend.reserve(case.bytes(!attempt.upstream_grads.is_empty()));
        if let Some(wanted) = &case.custom.raises {
            match attempt.call(backend, None).err() {
                Some(fault) if fault.kind == CallErrorKind::Setup => return Err(fault),
                fault => refusal::judge(wanted, fault, &mut outcome),
            }
            watch(&attempt, None, &outcome);
            return Ok(outcome);
        }
        let mut outcome = self.repeat(&attempt, backend, outcome, watch)?;
        if self.options.time && outcome.time.candidate.is_some() {
            outcome.time.warmed_up = true;
            let timed = self
                .options
                .time_reference
                .then(|| self.time_reference(&attempt));
            outcome.time.reference = timed.flatten().or(outcome.time.reference);
        }
        Ok(outcome)
    }

    /// The outcome of the first run that failed, or else of the first.
    fn repeat(
        &self,
        attempt: &Attempt,
        backend: &mut Backend,
        blank: Outcome,
        watch: &mut Watch,
    ) -> Result<Outcome, CallError> {
        let (mut shown, mut first_print): (Option<Outcome>, _) = (None, None);
        let mut repeats = Repeats {
            runs: 0,
            failed: 0,
            identical: true,
        };
        while repeats.runs < self.options.repeat {
            let mut outcome = blank.clone();
            let timing = (self.options.time && repeats.runs == 0).then_some(TIMING);
            let answer = match attempt.call(backend, timing) {
                Ok(answer) => Some(answer),
                Err(fault) if fault.kind == CallErrorKind::Setup => return Err(fault),
                Err(fault) => {
                    outcome.end(fault);
                    None
                }
            };
            answer
                .iter()
                .for_each(|answer| answer::judge(attempt, self.options, answer, &mut outcome));
            let print = answer
                .as_ref()
                .filter(|_| self.options.repeat > 1)
                .map(|answer| attempt.fingerprint(answer));
            let (failed, answered) = (outcome.status.is_failure(), answer.is_some());
            (repeats.runs, repeats.failed) = (repeats.runs + 1, repeats.failed + u32::from(failed));
            repeats.identical &= *first_print.get_or_insert_with(|| print.clone()) == print;
            if shown
                .as_ref()
                .is_none_or(|shown| !shown.status.is_failure() && (failed || !answered))
            {
                outcome.time.candidate = shown
                    .and_then(|first| first.time.candidate)
                    .or(outcome.time.candidate);
                watch(attempt, answer.as_ref(), &outcome);
                shown = Some(outcome);
            }
            if !answered {
                break;
            }
        }
        let repeat = (repeats.runs > 1).then_some(repeats);
        Ok(Outcome {
            repeat,
            ..shown.unwrap_or(blank)
        })
    }

    /// The reference's framework on the very same tensors, so that the two times compare.
    fn time_reference(&mut self, attempt: &Attempt) -> Option<Times> {
        let address = self.goldens.references.address(attempt.case).clone();
        let backend = (self.goldens.policy != Policy::Frozen && attempt.case.has_reference())
            .then(|| self.goldens.references.untuned(address, &self.installed))?;
        let mut unfused = attempt.case.clone();
        unfused.terms.fused = false;
        let mut attempt = attempt.clone();
        attempt.case = &unfused;
        let done = attempt.call(backend, Some(TIMING)).ok()?.done;
        Some(Times {
            forward_ms: done.forward_ms,
            backward_ms: done.backward_ms,
        })
    }
}
