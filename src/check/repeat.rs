//! Calls the kernel as often as `--repeat` asks, and picks the run that is shown.

use super::{Observer, Options, TIMING, Timed, answer};
use crate::backend::Backend;
use crate::golden::Attempt;
use crate::outcome::{Outcome, Repeats};
use crate::protocol::{CallError, CallErrorKind};

/// Gives the outcome of the first run that failed or had no answer, or else that of the first run.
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
    for run in 0..options.repeat {
        let is_timed = run == 0 && options.timed != Timed::Nothing;
        let mut outcome = blank.clone();
        let answer = match attempt.call(backend, is_timed.then_some(TIMING)) {
            Ok(answer) => {
                answer::judge(attempt, &answer, options, &mut outcome);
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
        if options.repeat > 1 {
            let fingerprint = answer.as_ref().map(|answer| attempt.fingerprint(answer));
            if run == 0 {
                first_fingerprint = fingerprint;
            } else if fingerprint != first_fingerprint {
                repeats.identical = false;
            }
        }

        let went_wrong = failed || answer.is_none();
        let is_shown = match &shown {
            None => true,
            Some(earlier) => went_wrong && !earlier.status.is_failure(),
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
    if repeats.runs > 1 {
        outcome.repeat = Some(repeats);
    }
    Ok(outcome)
}
