//! The JUnit report: a suite for each backend, and a test for each case.

use std::time::Duration;

use quick_junit::{NonSuccessKind, Report, TestCase, TestCaseStatus, TestSuite};

use super::failure::{failure, gist};
use crate::base::words::printable;
use crate::engine::Run;
use crate::gate::Change;
use crate::outcome::{BackendInfo, Exit, Outcome, Status};

/// XML has no way to write these two, nor the control characters.
fn text(text: &str) -> String {
    printable(text).replace(['\u{fffe}', '\u{ffff}'], "\u{fffd}")
}

fn unsuccessful(
    kind: NonSuccessKind,
    label: &str,
    message: &str,
    description: &str,
) -> TestCaseStatus {
    let mut status = TestCaseStatus::non_success(kind);
    status
        .set_type(label)
        .set_message(text(message))
        .set_description(text(description));
    status
}

fn case(outcome: &Outcome) -> TestCase {
    let (label, gist) = (outcome.status.to_string(), gist(outcome));
    let status = match outcome.status {
        Status::Pass => TestCaseStatus::success(),
        Status::Skip | Status::Xfail => {
            let mut status = TestCaseStatus::skipped();
            status.set_type(&label).set_message(text(&format!(
                "{label}: {}",
                outcome.reason.as_deref().unwrap_or_default()
            )));
            status
        }
        Status::Fail | Status::Xpass => {
            unsuccessful(NonSuccessKind::Failure, &label, &gist, &failure(outcome))
        }
        _ => unsuccessful(NonSuccessKind::Error, &label, &gist, &failure(outcome)),
    };
    let mut case = TestCase::new(text(&outcome.id), status);
    let ms = outcome.time.candidate.map_or(0.0, |times| {
        times.forward_ms + times.backward_ms.unwrap_or(0.0)
    });
    case.set_classname(text(&outcome.op))
        .set_time(Duration::try_from_secs_f64(ms / 1e3).unwrap_or_default());
    let warnings = outcome
        .warnings
        .iter()
        .map(|warning| format!("warning ({}): {}\n", warning.kind, warning.message));
    case.set_system_out(text(&format!(
        "seed {}, {}\n{}",
        outcome.seed,
        outcome.dtype,
        warnings.collect::<String>()
    )));
    case
}

fn suite(run: &Run, party: &BackendInfo) -> TestSuite {
    let mut suite = TestSuite::new(text(&party.name));
    let references: Vec<_> = run
        .header
        .references
        .iter()
        .map(BackendInfo::describe)
        .collect();
    let properties = [
        ("opcheck", env!("CARGO_PKG_VERSION").into()),
        ("candidate", party.describe()),
        ("device", party.device.clone().unwrap_or_default()),
        ("reference", references.join("; ")),
        ("seed", run.seeds()),
    ];
    suite.add_properties(properties.map(|(name, value)| (name.to_owned(), text(&value))));
    suite.add_test_cases(
        run.outcomes
            .iter()
            .filter(|outcome| outcome.backend == party.name)
            .map(case),
    );
    suite
}

pub fn render(run: &Run) -> Result<String, String> {
    let mut report = Report::new("opcheck");
    report.set_time(Duration::try_from_secs_f64(run.summary.seconds).unwrap_or_default());
    report.add_test_suites(run.backends().into_iter().map(|party| suite(run, party)));

    // What fails a run without failing a case has to show as a test too, or CI would read green.
    let failed = |name: String, message: &str| {
        let mut case = TestCase::new(
            text(&name),
            unsuccessful(NonSuccessKind::Failure, "gate", message, message),
        );
        case.set_classname("gate");
        case
    };
    let changes = run
        .gate
        .iter()
        .flat_map(|gate| &gate.changes)
        .filter(|change| change.kind.trips());
    let changes = changes.map(|change: &Change| {
        failed(
            format!("{} on {}", change.subject(), change.backend),
            &change.message,
        )
    });
    let reasons = run
        .summary
        .reasons
        .iter()
        .filter(|_| run.summary.exit != Exit::Clean)
        .map(|reason| failed(reason.clone(), reason));
    let mut gate = TestSuite::new("opcheck gate");
    gate.add_test_cases(changes.chain(reasons));
    report.add_test_suites((!gate.test_cases.is_empty()).then_some(gate));
    report.to_string().map_err(|error| error.to_string())
}
