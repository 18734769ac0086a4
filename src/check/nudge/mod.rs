//! Tells rounding from a wrong formula, by running a failed case again on nudged inputs.
//!
//! Rounding errors change completely when the inputs move by a few of the format's steps. The errors
//! of a wrong formula stay. A declaration is advised only on that evidence, since it would let a
//! wrong formula pass too.

mod evidence;
mod inputs;

use std::collections::HashMap;

use evidence::{Evidence, Finding, SAMPLED, Sample};
use inputs::Nudge;

use super::{Checker, Options, answer};
use crate::backend::Backend;
use crate::case::Case;
use crate::golden::{Attempt, Policy};
use crate::judge::{Suspect, Suspicion, TensorStatus, Verdict, wrong_places};
use crate::protocol::{CallError, CallErrorKind};
use crate::tensor::TensorName;

/// A tensor with fewer elements than this, or fewer wrong ones, is tried on several nudges, as one
/// would prove little.
const FEW_ELEMENTS: usize = 64;
const MOST_NUDGES: u64 = 6;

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
        wrong: HashMap::new(),
        passing_if_fast: None,
    };
    for verdict in verdicts {
        if let Some(mut suspicion) = verdict.suspicion.take() {
            if experiment.passes_if_fast(&verdict.name) {
                suspicion
                    .suspects
                    .insert(0, Suspect::fast_transcendentals());
            }
            let conclusion = experiment.conclude(verdict, &suspicion);
            verdict.diagnosis.extend(conclusion);
        }
    }
}

struct Experiment<'a> {
    checker: &'a mut Checker,
    /// The case before its `prepare`, which keeps the nudged inputs consistent.
    case: &'a Case,
    attempt: &'a Attempt<'a>,
    backend: &'a mut Backend,
    /// The tensors of a case share their runs. The one with no nudge comes first.
    runs: HashMap<Option<Nudge>, Result<Samples, CallError>>,
    /// The elements that were wrong in that run.
    wrong: HashMap<TensorName, Vec<usize>>,
    /// The tensors that pass under `transcendentals: fast`, once that has been tried.
    passing_if_fast: Option<Vec<TensorName>>,
}

impl Experiment<'_> {
    fn passes_if_fast(&mut self, tensor: &TensorName) -> bool {
        if self.passing_if_fast.is_none() {
            // A trial that fails is no evidence, and the case's verdict does not depend on it.
            self.passing_if_fast = Some(self.try_fast().unwrap_or_default());
        }
        self.passing_if_fast
            .iter()
            .flatten()
            .any(|name| name == tensor)
    }

    fn try_fast(&mut self) -> Result<Vec<TensorName>, CallError> {
        let mut steps = self.case.steps.iter();
        let may_matter = steps.any(|call| call.op.is_none_or(|op| op.fast.is_some()));
        let can_run = self.checker.can_make_golden(self.case) && !self.backend.is_recorded;
        if !may_matter || !can_run || self.case.terms.precision.fast_transcendentals {
            return Ok(Vec::new());
        }
        let mut case = self.case.clone();
        case.terms.precision.fast_transcendentals = true;
        let golden = self.checker.unstored_golden(&case)?;
        let case = golden.prepared(&case);
        let attempt = Attempt::new(&case, &golden, !self.attempt.wrt().is_empty())?;
        let answer = attempt.call(self.backend, None)?;
        let options = Options {
            explain: false,
            ..Options::default()
        };
        let mut verdicts = answer::verdicts(&attempt, &answer, options);
        verdicts.retain(|verdict| verdict.status == TensorStatus::Pass);
        Ok(verdicts.into_iter().map(|verdict| verdict.name).collect())
    }

    fn conclude(&mut self, verdict: &Verdict, suspicion: &Suspicion) -> Option<String> {
        let mut stays = true;
        let mut why = "nudged inputs gave no clear answer";
        for suspect in &suspicion.suspects {
            match self.try_out(verdict, suspect) {
                Ok(Finding::Changes) => return suspect.advice(),
                // Each term loses some of its size, and a nudge leaves the terms' signs as they are.
                Ok(Finding::PartStays) if suspect.truncates_sums => return suspect.advice(),
                Ok(Finding::Stays) => {}
                Ok(Finding::PartStays) => {
                    stays = false;
                    why = "a part of the errors stays the same when the inputs are nudged";
                }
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
        if suspicion.may_stall {
            return first.doubt(&format!("{why}; inputs of both signs may tell"));
        }
        first.doubt(why)
    }

    fn try_out(&mut self, verdict: &Verdict, suspect: &Suspect) -> Result<Finding, CallError> {
        let has_few =
            verdict.elements < FEW_ELEMENTS || (1..FEW_ELEMENTS).contains(&verdict.mismatched);
        let before = self.sample(None, &verdict.name)?;
        let truncation = if suspect.may_truncate {
            self.truncation(&before, &verdict.name)?
        } else {
            0.0
        };
        let before = before.without(truncation);
        let mut evidence = Evidence::default();
        for seed in 0..MOST_NUDGES {
            let size = suspect.nudge.to_bits();
            let after = self.sample(Some(Nudge::Random { size, seed }), &verdict.name)?;
            evidence.add(&before, &after.without(truncation));
            // Where a whole row shares one rounding, a part may seem to stay once by chance.
            if !has_few && evidence.finding() != Finding::PartStays {
                break;
            }
        }
        Ok(evidence.finding())
    }

    /// Operands that are truncated make every product too small by a common factor, which stays
    /// after a nudge. Unlike a wrong constant's, it is gone once the operands have nothing to lose.
    fn truncation(&mut self, before: &Sample, tensor: &TensorName) -> Result<f64, CallError> {
        let factor = before.common_factor();
        if factor >= 0.0 || factor.is_nan() {
            return Ok(0.0);
        }
        let remaining = self.sample(Some(Nudge::ToTf32), tensor)?.common_factor();
        let is_gone = remaining > factor / 2.0;
        Ok(if is_gone {
            factor - remaining.min(0.0)
        } else {
            0.0
        })
    }

    fn sample(&mut self, nudge: Option<Nudge>, tensor: &TensorName) -> Result<Sample, CallError> {
        if !self.runs.contains_key(&nudge) {
            let run = self.run(nudge);
            self.runs.insert(nudge, run);
        }
        let samples = self.runs[&nudge].as_ref().map_err(Clone::clone)?;
        Ok(samples.get(tensor).cloned().unwrap_or_default())
    }

    fn run(&mut self, nudge: Option<Nudge>) -> Result<Samples, CallError> {
        if self.checker.goldens.policy == Policy::Frozen {
            let why = "--frozen runs no reference on nudged inputs";
            return Err(CallError::new(CallErrorKind::Unavailable, why));
        }
        if self.backend.is_recorded {
            let why = "recorded results cannot be tried on nudged inputs";
            return Err(CallError::new(CallErrorKind::Unavailable, why));
        }
        if !self.case.has_reference() {
            let why = "there is no reference to run on nudged inputs";
            return Err(CallError::new(CallErrorKind::Unavailable, why));
        }
        let Some(nudge) = nudge else {
            return self.samples(self.attempt);
        };
        let case = inputs::nudged(self.case, self.attempt, nudge)?;
        let golden = self.checker.unstored_golden(&case)?;
        let case = golden.prepared(&case);
        let attempt = Attempt::new(&case, &golden, case.grad.is_some())?;
        self.samples(&attempt)
    }

    fn samples(&mut self, attempt: &Attempt) -> Result<Samples, CallError> {
        let answer = attempt.call(self.backend, None)?;
        let mut samples = Samples::new();
        for expected in attempt.golden.tensors() {
            if let Some(got) = attempt.result(&answer, expected.name)
                && got.shape == expected.values.shape
                && got.dtype == expected.dtype
            {
                let find = || wrong_places(attempt.case, got.view(), &expected, SAMPLED);
                let wrong = self.wrong.entry(expected.name.clone()).or_insert_with(find);
                let sample = Sample::of(got.view(), expected.values, wrong);
                samples.insert(expected.name.clone(), sample);
            }
        }
        Ok(samples)
    }
}
