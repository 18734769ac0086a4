//! Calls the kernel as often as `--repeat` and the gate ask, and picks the run that is shown.

use super::{Measure, Observer, Options, Samples, TIMING, Timed, answer, due};
use crate::backend::Backend;
use crate::golden::Attempt;
use crate::outcome::{Outcome, Repeats, Status};
use crate::protocol::{CallError, CallErrorKind};

/// Gives the outcome of the first run that failed, or else of the first that did not pass, or else
/// of the first.
/// Each run's outcome starts as a copy of `blank`.
pub fn check(
    attempt: &Attempt,
    backend: &mut Backend,
    options: Options,
    blank: &Outcome,
    observer: &mut Observer,
) -> Result<Outcome, CallError> {
    let mut shown: Option<Outcome> = None;
    let mut first_fingerprint = None;
    let mut repeats = Repeats {
        runs: 0,
        failed: 0,
        identical: true,
    };
    let due = due::tensors(attempt);
    let mut samples = Samples::default();
    for run in 0.. {
        let has_passed = shown.as_ref().is_some_and(|one| one.status == Status::Pass);
        if run >= options.repeat && !(has_passed && samples.wants_more(options.measure)) {
            break;
        }
        let is_timed = run == 0 && options.timed != Timed::Nothing;
        let mut outcome = blank.clone();
        let answer = match attempt.call(backend, is_timed.then_some(TIMING)) {
            Ok(answer) => {
                answer::judge(attempt, &due, &answer, options, &mut outcome);
                samples.add(&outcome.tensors);
                Some(answer)
            }
            Err(error) if error.kind == CallErrorKind::Setup => return Err(error),
            Err(error) => {
                outcome.end(error);
                None
            }
        };

        let failed = outcome.status.is_failure();
        repeats.runs += 1;
        repeats.failed += u32::from(failed);
        if options.repeat > 1 || options.measure != Measure::Nothing {
            let fingerprint = answer.as_ref().map(|answer| attempt.fingerprint(answer));
            if run == 0 {
                first_fingerprint = fingerprint;
            } else if fingerprint != first_fingerprint {
                repeats.identical = false;
            }
        }

        let went_wrong = outcome.status != Status::Pass;
        let is_shown = match &shown {
            None => true,
            Some(earlier) if earlier.status == Status::Pass => went_wrong,
            Some(earlier) => failed && !earlier.status.is_failure(),
        };
        if is_shown {
            // Only the first run is timed.
            if let Some(times) = shown.and_then(|earlier| earlier.time.candidate) {
                outcome.time.candidate = Some(times);
            }
            observer(attempt, answer.as_ref(), &outcome);
            shown = Some(outcome);
        }
        if answer.is_none() {
            break;
        }
    }
    let mut outcome = shown.unwrap_or_else(|| blank.clone());
    if outcome.status == Status::Pass {
        samples.describe(&mut outcome.tensors);
    }
    // Runs that only measured are not mentioned, unless one of them failed.
    if repeats.runs > 1 && (options.repeat > 1 || repeats.failed > 0) {
        outcome.repeat = Some(repeats);
    }
    Ok(outcome)
}
