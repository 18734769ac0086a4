//! The runner: for each case a golden, a call of the candidate, and a verdict.

mod attempt;
mod events;
mod outcome;
mod summary;

use attempt::Attempt;
pub use events::{Audience, Event, Reporter, Run};
pub use outcome::{Header, Outcome, Party, Repeats, Status, Times, WarningKind};
pub use summary::{Denial, Exit, Summary};

use crate::backend::{Address, Backend, Fault, FaultKind, Installed};
use crate::case::Case;
use crate::golden::{Goldens, Obtained, Policy};
use crate::protocol::Timing;

const TIMING: Timing = Timing { warmup: 2, runs: 5 };

#[derive(Debug, Clone, Copy)]
pub struct Options {
    pub forward_only: bool,
    /// How many times each case is run and judged.
    pub repeat: u32,
    pub time: bool,
    /// Look for the pattern and the cause of each failure.
    pub explain: bool,
}

pub struct Runner {
    pub installed: Installed,
    pub goldens: Goldens,
    pub options: Options,
}

impl Runner {
    /// Starts the candidates, but no reference: a run from the store needs none.
    pub fn header<'a>(
        &self,
        candidates: &mut [Backend],
        cases: impl Iterator<Item = &'a Case>,
    ) -> Result<Header, Fault> {
        let mut header = Header::default();
        for backend in candidates {
            let (name, ready) = (backend.address.label.clone(), backend.ready()?.clone());
            let (version, device) = (Some(ready.version), Some(ready.device));
            header.candidates.push(Party {
                name,
                framework: ready.framework,
                version,
                device,
                notes: ready.notes,
            });
        }
        let mut references = Vec::<&Address>::new();
        let mut cases = cases.peekable();
        let default = cases.peek().is_none().then_some(&self.goldens.references.default);
        for address in cases.map(|case| self.goldens.references.address(case)).chain(default) {
            if !references.contains(&address) {
                references.push(address);
            }
        }
        let frozen = self.goldens.policy == Policy::Frozen;
        let party = |address: &Address| Party {
            name: address.label.clone(),
            framework: address.framework.clone(),
            version: (!frozen).then(|| self.installed.version(address)).flatten(),
            device: address.device.clone(),
            notes: frozen.then(|| "frozen goldens".into()).into_iter().collect(),
        };
        Ok(Header { references: references.into_iter().map(party).collect(), ..header })
    }

    /// An error is one that no other case could get past either.
    pub fn check(&mut self, case: &Case, backend: &mut Backend) -> Result<Outcome, Fault> {
        let mut outcome = Self::blank(case, &backend.address);
        match self.golden(case, backend.ready()?.gradients, &mut outcome)? {
            Some((case, obtained)) => self.against(&case, &obtained, backend, outcome),
            None => Ok(outcome),
        }
    }

    /// After such an error, kept in `halt`, the remaining cases are `unchecked` at no cost.
    pub fn check_unless(
        &mut self,
        halt: &mut Option<Fault>,
        case: &Case,
        backend: &mut Backend,
    ) -> Outcome {
        halt.clone().map_or_else(|| self.check(case, backend), Err).unwrap_or_else(|fault| {
            let mut outcome = Self::blank(case, &backend.address);
            outcome.end(halt.insert(fault).clone());
            outcome
        })
    }

    pub fn blank(case: &Case, candidate: &Address) -> Outcome {
        let steps: Vec<_> = case.steps.iter().map(|step| step.name.as_str()).collect();
        Outcome {
            id: case.id.clone(),
            op: steps[0].into(),
            backend: candidate.label.clone(),
            dtype: case.dtype.name().into(),
            seed: case.seed,
            spec: case.origin.as_ref().map(|path| path.to_string_lossy().into()),
            ..Outcome::default()
        }
    }

    /// The golden and the case that it is for, or else the reason in `outcome`.
    fn golden(
        &mut self,
        case: &Case,
        gradients: bool,
        outcome: &mut Outcome,
    ) -> Result<Option<(Case, Obtained)>, Fault> {
        // The whole case's golden serves a forward-only run too, and is the one a frozen store has.
        let mut case = case.clone();
        let stored = |goldens: &Goldens, case: &Case| {
            goldens.policy != Policy::Memory && goldens.store.folder(&goldens.key(case)).exists()
        };
        let whole = case.clone();
        if (self.options.forward_only || !gradients) && !stored(&self.goldens, &case) {
            case.grad = None;
        }
        match self.goldens.obtain(&case, &self.installed) {
            Ok(obtained) => Ok(Some((whole, obtained))),
            Err(fault) if fault.kind == FaultKind::Setup => Err(fault),
            Err(fault) => {
                let message = match fault.kind {
                    FaultKind::Absent => fault.message,
                    _ => format!("the reference failed: {}", fault.message),
                };
                outcome.end(Fault { kind: FaultKind::Absent, message, ..fault });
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
    ) -> Result<Outcome, Fault> {
        let Obtained { golden, cached, note, unstored } = obtained;
        let manifest = &golden.manifest;
        (outcome.cached, outcome.golden) = (*cached, Some(manifest.key.clone()));
        note.iter()
            .chain(unstored)
            .for_each(|message| outcome.warn(WarningKind::Golden, None, message));
        outcome.time.reference =
            Some(Times { forward_ms: manifest.forward_ms, backward_ms: manifest.backward_ms });

        let has_gradients = golden.tensors().any(|tensor| tensor.name.starts_with("grad."));
        let lacking = match (backend.ready()?.gradients, has_gradients) {
            _ if self.options.forward_only => Some("--forward-only is set".to_owned()),
            (false, _) => Some(format!("{} has no gradients", backend.address.framework)),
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
        let output = golden.first_output().filter(|_| lacking.is_none());
        let upstream = output.and_then(|output| case.upstream(&output).ok().flatten());
        let attempt = Attempt {
            case,
            golden,
            upstream,
            doubt: golden.doubt(),
            explain: self.options.explain,
        };
        let mut outcome = self.repeat(&attempt, backend, outcome)?;
        if self.options.time && outcome.time.candidate.is_some() {
            outcome.time.warmed_up = true;
            outcome.time.reference = self.time_reference(&attempt).or(outcome.time.reference);
        }
        Ok(outcome)
    }

    /// The outcome of the first run that failed, or else of the first.
    fn repeat(
        &self,
        attempt: &Attempt,
        backend: &mut Backend,
        blank: Outcome,
    ) -> Result<Outcome, Fault> {
        let (mut shown, mut first_print): (Option<Outcome>, _) = (None, None);
        let mut repeats = Repeats { runs: 0, failed: 0, identical: true };
        while repeats.runs < self.options.repeat {
            let mut outcome = blank.clone();
            match attempt.call(backend, (self.options.time && repeats.runs == 0).then_some(TIMING))
            {
                Ok(answer) => {
                    attempt.judge(&answer, &mut outcome);
                    if self.options.repeat > 1 {
                        let print = attempt.fingerprint(&answer);
                        repeats.identical &=
                            *first_print.get_or_insert_with(|| print.clone()) == print;
                    }
                }
                Err(fault) if fault.kind == FaultKind::Setup => return Err(fault),
                Err(fault) => outcome.end(fault),
            }
            let (failed, answered) =
                (outcome.status.is_failure(), outcome.time.candidate.is_some());
            (repeats.runs, repeats.failed) = (repeats.runs + 1, repeats.failed + u32::from(failed));
            repeats.identical &= answered;
            if shown
                .as_ref()
                .is_none_or(|shown| !shown.status.is_failure() && (failed || !answered))
            {
                outcome.time.candidate =
                    shown.and_then(|first| first.time.candidate).or(outcome.time.candidate);
                shown = Some(outcome);
            }
            if !answered {
                break;
            }
        }
        let repeat = (repeats.runs > 1).then_some(repeats);
        Ok(Outcome { repeat, ..shown.unwrap_or(blank) })
    }

    /// The reference's framework on the very same tensors, so that the two times compare.
    fn time_reference(&mut self, attempt: &Attempt) -> Option<Times> {
        let address = self.goldens.references.address(attempt.case).clone();
        let backend = (self.goldens.policy != Policy::Frozen)
            .then(|| self.goldens.references.backend(address, &self.installed))?;
        let mut unfused = attempt.case.clone();
        unfused.terms.fused = false;
        let attempt = Attempt {
            case: &unfused,
            upstream: attempt.upstream.clone(),
            doubt: attempt.doubt.clone(),
            ..*attempt
        };
        let done = attempt.call(backend, Some(TIMING)).ok()?.done;
        Some(Times { forward_ms: done.forward_ms, backward_ms: done.backward_ms })
    }
}
