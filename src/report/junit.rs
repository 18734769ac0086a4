//! The JUnit report: a suite for each backend, and a test for each case.

use std::time::Duration;

use quick_junit::{NonSuccessKind, Report, TestCase, TestCaseStatus, TestSuite};

use super::failure::{failure, gist};
use crate::base::words::printable;
use crate::engine::{ReportError, Run};
use crate::outcome::{BackendInfo, Exit, Outcome, Status};

pub fn render(run: &Run) -> Result<String, ReportError> {
    let mut report = Report::new("opcheck");
    report.set_time(duration(run.summary.seconds));
    for backend in run.backends() {
        report.add_test_suite(backend_suite(run, backend));
    }
    let gate = gate_suite(run);
    if !gate.test_cases.is_empty() {
        report.add_test_suite(gate);
    }
    Ok(report.to_string()?)
}

/// XML has no way to write U+FFFE, U+FFFF or the control characters.
fn xml_safe(text: &str) -> String {
    printable(text).replace(['\u{fffe}', '\u{ffff}'], "\u{fffd}")
}

fn duration(seconds: f64) -> Duration {
    Duration::try_from_secs_f64(seconds).unwrap_or_default()
}

fn backend_suite(run: &Run, backend: &BackendInfo) -> TestSuite {
    let mut suite = TestSuite::new(xml_safe(&backend.name));
    let references: Vec<_> = run
        .header
        .references
        .iter()
        .map(BackendInfo::describe)
        .collect();
    for (name, value) in [
        ("opcheck", env!("CARGO_PKG_VERSION").into()),
        ("candidate", backend.describe()),
        ("device", backend.device.clone().unwrap_or_default()),
        ("reference", references.join("; ")),
        ("seed", run.seeds()),
    ] {
        suite.add_property((name.to_owned(), xml_safe(&value)));
    }
    for outcome in &run.outcomes {
        if outcome.backend == backend.name {
            suite.add_test_case(test_case(outcome));
        }
    }
    suite
}

fn test_case(outcome: &Outcome) -> TestCase {
    let kernel_ms = match outcome.time.candidate {
        Some(times) => times.forward_ms + times.backward_ms.unwrap_or(0.0),
        None => 0.0,
    };
    let mut output = format!("seed {}, {}\n", outcome.seed, outcome.dtype);
    for warning in &outcome.warnings {
        output += &format!("warning ({}): {}\n", warning.kind, warning.message);
    }
    let mut case = TestCase::new(xml_safe(&outcome.id), test_status(outcome));
    case.set_classname(xml_safe(&outcome.op))
        .set_time(duration(kernel_ms / 1e3))
        .set_system_out(xml_safe(&output));
    case
}

fn test_status(outcome: &Outcome) -> TestCaseStatus {
    let label = outcome.status.to_string();
    let kind = match outcome.status {
        Status::Pass => return TestCaseStatus::success(),
        Status::Skip | Status::Xfail => {
            let reason = outcome.reason.as_deref().unwrap_or_default();
            let mut status = TestCaseStatus::skipped();
            status
                .set_type(&label)
                .set_message(xml_safe(&format!("{label}: {reason}")));
            return status;
        }
        Status::Fail | Status::Xpass => NonSuccessKind::Failure,
        Status::Error
        | Status::Crash
        | Status::Timeout
        | Status::Unsupported
        | Status::Unchecked => NonSuccessKind::Error,
    };
    let mut status = TestCaseStatus::non_success(kind);
    status
        .set_type(label)
        .set_message(xml_safe(&gist(outcome)))
        .set_description(xml_safe(&failure(outcome)));
    status
}

/// What fails a run without failing a case has to show as a test too, or CI would read green.
fn gate_suite(run: &Run) -> TestSuite {
    let mut suite = TestSuite::new("opcheck gate");
    if let Some(gate) = &run.gate {
        for change in gate.changes.iter().filter(|change| change.kind.trips()) {
            let name = format!("{} on {}", change.subject(), change.backend);
            suite.add_test_case(gate_failure(&name, &change.message));
        }
    }
    if run.summary.exit != Exit::Clean {
        for reason in &run.summary.reasons {
            suite.add_test_case(gate_failure(reason, reason));
        }
    }
    suite
}

fn gate_failure(name: &str, message: &str) -> TestCase {
    let mut status = TestCaseStatus::non_success(NonSuccessKind::Failure);
    status
        .set_type("gate")
        .set_message(xml_safe(message))
        .set_description(xml_safe(message));
    let mut case = TestCase::new(xml_safe(name), status);
    case.set_classname("gate");
    case
}
