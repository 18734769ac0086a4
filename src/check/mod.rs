//! Checks one case on one backend: gets its golden, calls the kernel, and judges the answer.

mod aliasing;
mod answer;
mod batch;
mod compare;
mod due;
mod head_start;
mod identity;
mod nudge;
mod own_scales;
mod refusal;
mod repeat;
mod sequence;
mod ulp;
mod variation;

use std::borrow::Cow;

pub use answer::status_of;
pub use compare::ResultSet;
use head_start::HeadStart;
pub use sequence::EARLIER_CALL;
pub use variation::{Measure, Samples};

use crate::backend::{Answer, Backend, Installed};
use crate::case::{Address, Calls, Case};
use crate::golden::{Attempt, Golden, Goldens, Obtained, Policy};
use crate::outcome::{BackendInfo, Outcome, Status, Times, WarningKind};
use crate::protocol::{CallError, CallErrorKind, Timing};
use crate::tensor::Role;

const TIMING: Timing = Timing { warmup: 2, runs: 5 };
const ONE_CALL: &str = "files hold the results of one call, so they cannot show `calls`, \
    `before`, `may_alias`, `invariant` or `raises`";

#[derive(Debug, Clone, Copy)]
pub struct Options {
    pub forward_only: bool,
    /// How many times each case is run and judged.
    pub repeat: u32,
    pub measure: Measure,
    pub timed: Timed,
    /// Look for the pattern and the cause of each failure.
    pub explain: bool,
    /// With `explain`, draw where the errors of a failure are.
    pub pictures: bool,
    /// Give each case a new worker.
    pub afresh: bool,
    /// Measure the largest error of a pointwise op in ulp.
    pub ulp: bool,
}

impl Default for Options {
    fn default() -> Self {
        Self {
            forward_only: false,
            repeat: 1,
            measure: Measure::Nothing,
            timed: Timed::Nothing,
            explain: true,
            pictures: false,
            afresh: false,
            ulp: false,
        }
    }
}

/// Whose times are medians after a warm-up, rather than those of a single run.
#[derive(Debug, Clone, Copy, PartialEq)]
pub enum Timed {
    Nothing,
    Candidate,
    CandidateAndReference,
}

/// Sees a call's results before the next call overwrites them. It is given those of the first run,
/// and those of the first run that fails.
pub type Observer<'a> = dyn FnMut(&Attempt, Option<&Answer>, &Outcome) + 'a;

/// The goldens, and the references that make them.
pub struct Checker {
    pub installed: Installed,
    pub goldens: Goldens,
    head_start: HeadStart,
}

/// The outcome of a case that has yet to be checked, with no backend named.
pub fn blank_outcome(case: &Case) -> Outcome {
    Outcome {
        id: case.id.clone(),
        op: case.call().name.clone(),
        dtype: case.dtype.name().into(),
        seed: case.seed,
        spec: case
            .origin
            .as_ref()
            .map(|path| path.to_string_lossy().into()),
        ..Outcome::default()
    }
}

impl Checker {
    pub fn new(installed: Installed, goldens: Goldens) -> Self {
        Self {
            installed,
            goldens,
            head_start: HeadStart::default(),
        }
    }

    /// Describes the references of these cases. It starts none, as a run from the store needs none.
    pub fn references(&self, cases: &[&Case]) -> Vec<BackendInfo> {
        let references = &self.goldens.references;
        let mut addresses = Vec::new();
        for case in cases.iter().filter(|case| case.has_reference()) {
            let address = references.address(case);
            if !addresses.contains(&address) {
                addresses.push(address);
            }
        }
        if cases.is_empty() {
            addresses.push(&references.default);
        }
        addresses
            .into_iter()
            .map(|address| self.describe_reference(address))
            .collect()
    }

    fn describe_reference(&self, address: &Address) -> BackendInfo {
        let mut info = BackendInfo {
            name: address.label.clone(),
            framework: address.framework.name().into(),
            device: address.device.clone(),
            ..BackendInfo::default()
        };
        if self.goldens.policy == Policy::Frozen {
            info.notes.push("frozen goldens".into());
        } else {
            info.version = self.installed.version(address);
        }
        info
    }

    /// Whatever goes wrong with this case alone is in the outcome. An error is returned only for
    /// what would stop every other case too, such as a worker that does not start.
    pub fn check(
        &mut self,
        case: &Case,
        backend: &mut Backend,
        options: Options,
        observer: &mut Observer,
    ) -> Result<Outcome, CallError> {
        let mut outcome = blank_outcome(case);
        outcome.backend = backend.address.label.clone();
        let gradients = backend.ready()?.gradients && !options.forward_only;
        if backend.is_recorded && case.needs_further_calls() {
            outcome.end(CallError::new(CallErrorKind::Unsupported, ONE_CALL));
            return Ok(outcome);
        }
        // A golden is made in slices, so it could take hours to find this out.
        if let Err(error) = backend.has_room(case.bytes(gradients)) {
            outcome.end(error);
            return Ok(outcome);
        }

        let timed = self.next_golden(case, gradients);
        outcome.time.phases.golden_ms = timed.milliseconds;
        let obtained = match timed.obtained {
            Ok(obtained) => obtained,
            Err(error) if error.kind == CallErrorKind::Setup => return Err(error),
            Err(error) => {
                outcome.end(without_golden(error));
                return Ok(outcome);
            }
        };
        let golden = &obtained.golden;
        outcome.other_goldens = self.other_keys(case, &golden.manifest.key);
        let unprepared = case;
        let case = &*golden.prepared(case);
        describe_golden(case, &obtained, &mut outcome);

        let why_forward_only = why_forward_only(case, golden, backend, options)?;
        if case.grad.is_some()
            && let Some(why) = &why_forward_only
        {
            outcome.waive_gradients(case.wrt(), why);
        }
        let attempt = match Attempt::new(case, golden, why_forward_only.is_none()) {
            Ok(attempt) => attempt,
            Err(error) => {
                outcome.end(without_golden(error));
                return Ok(outcome);
            }
        };
        backend.reserve(case.bytes(!attempt.upstream_grads.is_empty()));

        if options.afresh || case.calls == Calls::First {
            backend.start_afresh();
        }
        match self.call_earlier(case, backend, gradients) {
            Ok(()) => {}
            Err(error) if error.kind == CallErrorKind::Setup => return Err(error),
            Err(error) => {
                outcome.end(error);
                return Ok(outcome);
            }
        }
        if let Some(wanted) = &case.custom.raises {
            refusal::check(&attempt, backend, wanted, &mut outcome)?;
            observer(&attempt, None, &outcome);
            return Ok(outcome);
        }
        self.call_and_judge(unprepared, &attempt, backend, options, &outcome, observer)
    }

    /// Makes the case's call, and then whatever further calls its terms or a diagnosis need.
    fn call_and_judge(
        &mut self,
        unprepared: &Case,
        attempt: &Attempt,
        backend: &mut Backend,
        options: Options,
        blank: &Outcome,
        observer: &mut Observer,
    ) -> Result<Outcome, CallError> {
        let case = attempt.case;
        let in_sequence = attempt.clone().in_sequence();
        let mut outcome = repeat::check(&in_sequence, backend, options, blank, observer)?;
        if backend.is_recorded {
            outcome.time.candidate = None;
        }
        self.excuse_second_backward(&in_sequence, &mut outcome);
        // A nudged call stands alone, and so says nothing of one that does not.
        if case.calls == Calls::Once && case.before.is_empty() {
            nudge::explain(self, unprepared, attempt, backend, &mut outcome.tensors);
        }
        if outcome.status == Status::Pass {
            own_scales::check(self, attempt, backend, options, &mut outcome, observer)?;
        }
        aliasing::check(attempt, backend, options, &mut outcome, observer)?;
        if case.terms.batch_invariant && outcome.status == Status::Pass {
            batch::check(attempt, backend, &mut outcome)?;
        }
        if options.timed != Timed::Nothing && outcome.time.candidate.is_some() {
            outcome.time.warmed_up = true;
            if options.timed == Timed::CandidateAndReference
                && let Some(times) = self.time_reference(attempt)
            {
                outcome.time.reference = Some(times);
            }
        }
        Ok(outcome)
    }

    /// Makes the case's call on a backend that only writes its inputs down.
    pub fn export(
        &mut self,
        case: &Case,
        backend: &mut Backend,
        options: Options,
    ) -> Result<(), CallError> {
        if case.needs_further_calls() {
            return Err(CallError::new(CallErrorKind::Unsupported, ONE_CALL));
        }
        let obtained = self.golden(case, !options.forward_only);
        let golden = obtained.map_err(without_golden)?.golden;
        let case = &*golden.prepared(case);
        let has_gradients = why_forward_only(case, &golden, backend, options)?.is_none();
        Attempt::new(case, &golden, has_gradients)?.call(backend, None)?;
        Ok(())
    }

    fn golden(&mut self, case: &Case, gradients: bool) -> Result<Obtained, CallError> {
        // The whole case's golden serves a forward-only run too, and is the one a frozen store has.
        let mut case = Cow::Borrowed(case);
        if !gradients && !self.goldens.has(&case) {
            case.to_mut().grad = None;
        }
        self.goldens.obtain(&case, &self.installed)
    }

    fn can_make_golden(&self, case: &Case) -> bool {
        self.goldens.policy != Policy::Frozen && case.has_reference()
    }

    /// The golden of a variant of a case, which is made for one trial.
    fn unstored_golden(&mut self, case: &Case) -> Result<Golden, CallError> {
        let policy = std::mem::replace(&mut self.goldens.policy, Policy::Memory);
        let obtained = self.goldens.obtain(case, &self.installed);
        self.goldens.policy = policy;
        Ok(obtained?.golden)
    }

    /// The keys of the case's goldens with and without gradients, less the one that is in use.
    fn other_keys(&self, case: &Case, in_use: &str) -> Vec<String> {
        let mut keys = self.goldens.all_keys(case);
        keys.retain(|key| key != in_use);
        keys
    }

    /// Times the reference's framework on the very same tensors, so that the two times compare.
    fn time_reference(&mut self, attempt: &Attempt) -> Option<Times> {
        if self.goldens.policy == Policy::Frozen || !attempt.case.has_reference() {
            return None;
        }
        let address = self.goldens.references.address(attempt.case).clone();
        let reference = self.goldens.references.untuned(address, &self.installed);
        let mut unfused = attempt.case.clone();
        unfused.terms.fused = false;
        let mut attempt = attempt.clone();
        attempt.case = &unfused;
        let done = attempt.call(reference, Some(TIMING)).ok()?.done;
        Some(Times {
            forward_ms: done.forward_ms,
            backward_ms: done.backward_ms,
        })
    }
}

/// Whatever the reference did, the kernel is not to blame for it.
fn without_golden(error: CallError) -> CallError {
    if matches!(
        error.kind,
        CallErrorKind::Unavailable | CallErrorKind::Setup
    ) {
        return error;
    }
    CallError {
        kind: CallErrorKind::Unavailable,
        message: format!("the reference failed: {}", error.message),
        ..error
    }
}

fn describe_golden(case: &Case, obtained: &Obtained, outcome: &mut Outcome) {
    let manifest = &obtained.golden.manifest;
    outcome.cached = obtained.cached;
    outcome.golden = Some(manifest.key.clone());
    outcome.time.reference = Some(Times {
        forward_ms: manifest.forward_ms,
        backward_ms: manifest.backward_ms,
    });
    for message in [&obtained.note, &obtained.unstored].into_iter().flatten() {
        outcome.warn(WarningKind::Golden, None, message);
    }
    if let Some(message) = &manifest.untraced {
        outcome.warn(WarningKind::Reference, None, message);
    }
    if let Some(dtype) = manifest.rounds_to {
        let message =
            format!("the reference rounds to {dtype}, so `auto` allows for its errors too");
        outcome.warn(WarningKind::Reference, None, message);
        if case.dtype.is_float() && case.dtype.unit() < dtype.unit() {
            let message = format!("a {dtype} reference cannot show {} precision", case.dtype);
            outcome.warn(WarningKind::Weak, None, message);
        }
    }
}

/// Why no gradient can be checked, if none can.
fn why_forward_only(
    case: &Case,
    golden: &Golden,
    backend: &mut Backend,
    options: Options,
) -> Result<Option<String>, CallError> {
    if options.forward_only {
        return Ok(Some("--forward-only is set".into()));
    }
    let ready = backend.ready()?;
    if !ready.gradients {
        return Ok(Some(format!("{} has no gradients", ready.framework)));
    }
    if golden
        .tensors()
        .any(|tensor| tensor.name.role() == Role::Gradient)
    {
        return Ok(None);
    }
    let upstream_grads = case.upstream_grads(&golden.outputs());
    if upstream_grads.is_ok_and(|grads| grads.is_empty()) {
        let why = "no output takes an upstream gradient; only the first does, if it is floating, \
                   unless `outputs` names them";
        return Ok(Some(why.into()));
    }
    Ok(Some("the reference has no gradients".into()))
}
