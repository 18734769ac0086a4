//! Tells rounding from a wrong formula, by running a failed case again on nudged inputs.
//!
//! Rounding errors change completely when the inputs move by a few of the format's steps. The errors
//! of a wrong formula stay. A declaration is advised only on that evidence, since it would let a
//! wrong formula pass too.

mod evidence;
mod inputs;

use std::collections::HashMap;
use std::mem;

use evidence::{Evidence, Finding, Sample};

use super::Checker;
use crate::backend::Backend;
use crate::case::Case;
use crate::golden::{Attempt, Golden, Policy};
use crate::judge::{Suspect, Suspicion, Verdict};
use crate::protocol::{CallError, CallErrorKind};
use crate::tensor::TensorName;

/// A tensor of fewer elements than this is tried on several nudges, as one would prove little.
const FEW_ELEMENTS: usize = 64;
const NUDGES_FOR_FEW: u64 = 6;

const STAYS: &str = "the errors stay the same when the inputs are nudged, so they are not \
    rounding: look for a wrong formula, constant or index";
const STAYS_OR_STALLS: &str = "the errors stay the same when the inputs are nudged: either the \
    formula is wrong, or a narrow accumulator stalls on terms of one sign. Inputs of both signs \
    tell the two apart";

type Samples = HashMap<TensorName, Sample>;

/// Adds what nudging shows to the diagnosis of each tensor that is under suspicion.
pub fn explain(
    checker: &mut Checker,
    case: &Case,
    attempt: &Attempt,
    backend: &mut Backend,
    verdicts: &mut [Verdict],
) {
    let mut experiment = Experiment {
        checker,
        case,
        attempt,
        backend,
        runs: HashMap::new(),
    };
    for verdict in verdicts {
        if let Some(suspicion) = verdict.suspicion.take() {
            let conclusion = experiment.conclude(verdict, &suspicion);
            verdict.diagnosis.extend(conclusion);
        }
    }
}

/// One run on nudged inputs. A size of 0 stands for the case as it is.
#[derive(Clone, Copy, Default, PartialEq, Eq, Hash)]
struct Nudge {
    /// The bits of the largest relative change.
    size: u64,
    seed: u64,
}

struct Experiment<'a> {
    checker: &'a mut Checker,
    /// The case before its `prepare`, which keeps the nudged inputs consistent.
    case: &'a Case,
    attempt: &'a Attempt<'a>,
    backend: &'a mut Backend,
    /// The tensors of a case share their runs.
    runs: HashMap<Nudge, Result<Samples, CallError>>,
}

impl Experiment<'_> {
    fn conclude(&mut self, verdict: &Verdict, suspicion: &Suspicion) -> Option<String> {
        let mut stays = true;
        for suspect in &suspicion.suspects {
            match self.try_out(verdict, suspect) {
                Ok(Finding::Changes) => return suspect.advice(),
                Ok(Finding::Stays) => {}
                Ok(Finding::Unclear) => stays = false,
                Err(error) => return suspect.doubt(&error.message),
            }
        }
        let message = if suspicion.may_stall {
            STAYS_OR_STALLS
        } else {
            STAYS
        };
        if stays {
            return Some(message.into());
        }
        let first = suspicion.suspects.first()?;
        first.doubt(if suspicion.may_stall {
            "nudged inputs gave no clear answer; inputs of both signs may"
        } else {
            "nudged inputs gave no clear answer"
        })
    }

    fn try_out(&mut self, verdict: &Verdict, suspect: &Suspect) -> Result<Finding, CallError> {
        let nudges = if verdict.elements < FEW_ELEMENTS {
            NUDGES_FOR_FEW
        } else {
            1
        };
        let mut evidence = Evidence::default();
        let before = self.sample(Nudge::default(), &verdict.name)?;
        for seed in 0..nudges {
            let size = suspect.nudge.to_bits();
            let after = self.sample(Nudge { size, seed }, &verdict.name)?;
            evidence.add(&before, &after, suspect);
        }
        Ok(evidence.finding())
    }

    fn sample(&mut self, nudge: Nudge, tensor: &TensorName) -> Result<Sample, CallError> {
        if !self.runs.contains_key(&nudge) {
            let run = self.run(nudge);
            self.runs.insert(nudge, run);
        }
        let samples = self.runs[&nudge].as_ref().map_err(Clone::clone)?;
        Ok(samples.get(tensor).cloned().unwrap_or_default())
    }

    fn run(&mut self, nudge: Nudge) -> Result<Samples, CallError> {
        if self.checker.goldens.policy == Policy::Frozen {
            let why = "--frozen runs no reference on nudged inputs";
            return Err(CallError::new(CallErrorKind::Unavailable, why));
        }
        if !self.case.has_reference() {
            let why = "there is no reference to run on nudged inputs";
            return Err(CallError::new(CallErrorKind::Unavailable, why));
        }
        if nudge == Nudge::default() {
            return samples(self.attempt, self.backend);
        }
        let size = f64::from_bits(nudge.size);
        let case = inputs::nudged(self.case, self.attempt, size, nudge.seed)?;
        let golden = self.unstored_golden(&case)?;
        let case = golden.prepared(&case);
        let attempt = Attempt::new(&case, &golden, case.grad.is_some())?;
        samples(&attempt, self.backend)
    }

    fn unstored_golden(&mut self, case: &Case) -> Result<Golden, CallError> {
        let goldens = &mut self.checker.goldens;
        let policy = mem::replace(&mut goldens.policy, Policy::Memory);
        let obtained = goldens.obtain(case, &self.checker.installed);
        goldens.policy = policy;
        Ok(obtained?.golden)
    }
}

fn samples(attempt: &Attempt, backend: &mut Backend) -> Result<Samples, CallError> {
    let answer = attempt.call(backend, None)?;
    let mut samples = Samples::new();
    for expected in attempt.golden.tensors() {
        if let Some(got) = attempt.result(&answer, expected.name)
            && got.shape == expected.values.shape
        {
            samples.insert(
                expected.name.clone(),
                Sample::of(got.view(), expected.values),
            );
        }
    }
    Ok(samples)
}
