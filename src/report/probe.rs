//! What a probe prints.

use std::time::Duration;

use indexmap::IndexMap;

use super::console::closing;
use super::failure::failure;
use super::text::{coloured, indented, share, wrapped};
use crate::base::words::{count, printable};
use crate::engine::Run;
use crate::judge::TensorStatus;
use crate::outcome::{Status, WarningKind};
use crate::probe::{Finding, Probed};
use crate::spec;

/// The reasons that are shown for cases without a verdict, and the lines shown of a spec.
const REASONS: usize = 3;
const SPEC_LINES: usize = 14;

/// One op's line, and under it what was not checked.
pub fn probed(name: &str, width: usize, probed: &Probed, time: Duration) -> String {
    let Probed {
        outcomes,
        findings,
        cut_short,
    } = probed;
    let mut counts = std::collections::BTreeMap::<Status, usize>::new();
    outcomes
        .iter()
        .for_each(|outcome| *counts.entry(outcome.status).or_default() += 1);
    let (status, verdict) = match findings.len() {
        0 if counts.contains_key(&Status::Pass) => (Status::Pass, "pass".into()),
        0 => (Status::Unchecked, "unchecked".into()),
        faults => (Status::Fail, count(faults, "fault")),
    };
    let counts: Vec<_> = counts
        .iter()
        .map(|(status, number)| format!("{number} {status}"))
        .collect();
    let passed = outcomes
        .iter()
        .flat_map(|outcome| &outcome.tensors)
        .filter(|tensor| tensor.status == TensorStatus::Pass);
    let used = passed
        .map(|tensor| tensor.share())
        .reduce(f64::max)
        .filter(|_| findings.is_empty());
    let used = used.map_or(String::new(), |used| {
        format!("; at most {} of the bound used", share(used))
    });
    let verdict = coloured(status, format!("{verdict:9}"));
    let mut text = format!(
        "{verdict} {:width$}  {}{used} ({:.1} s)\n",
        printable(name),
        counts.join(", "),
        time.as_secs_f64()
    );

    // Messages that differ only in their numbers are one reason.
    let mut reasons = IndexMap::<String, (usize, String)>::new();
    let mut note = |label: String, message: &str| {
        let key = label.clone()
            + &message
                .chars()
                .filter(|c| c.is_alphabetic())
                .take(48)
                .collect::<String>();
        reasons
            .entry(key)
            .or_insert((0, format!("{label}: {message}")))
            .0 += 1;
    };
    for outcome in outcomes {
        outcome
            .message
            .iter()
            .filter(|_| outcome.status.is_open())
            .for_each(|message| note(outcome.status.to_string(), message));
        for kind in [WarningKind::ForwardOnly, WarningKind::LayoutFallback] {
            if let Some(warning) = outcome.warnings.iter().find(|warning| warning.kind == kind) {
                note(
                    kind.to_string(),
                    if kind == WarningKind::ForwardOnly {
                        &warning.message
                    } else {
                        "the kernel got contiguous tensors"
                    },
                );
            }
        }
    }
    reasons.sort_by_key(|_, (number, _)| std::cmp::Reverse(*number));
    text.extend(
        reasons
            .values()
            .take(REASONS)
            .map(|(number, reason)| wrapped(12, &format!("{number} {reason}"))),
    );
    text.extend(
        cut_short.map(|why| wrapped(12, &format!("not every pair of triggers was tried: {why}"))),
    );
    text
}

pub fn finding(
    Finding {
        drawn,
        outcome,
        cases,
        ..
    }: &Finding,
) -> Result<String, String> {
    let status = coloured(outcome.status, outcome.status.to_string().to_uppercase());
    let mut text = format!(
        "\n{status} {} (seen in {})\n",
        printable(&outcome.id),
        count(*cases, "case")
    );
    text.extend(outcome.trigger.iter().map(|trigger| wrapped(2, trigger)));
    let spec = spec::write::text(&drawn.draft, &mut |_, view| {
        Ok((view.len() > 8).then(|| "…".into()))
    })?;
    let lines = spec
        .lines()
        .filter(|line| !line.starts_with("seed:") && !line.starts_with("op:"))
        .take(SPEC_LINES);
    text.extend(lines.map(|line| indented(4, &line.replace("file: \"…\"", "values: […]"))));
    Ok(text + &failure(outcome))
}

pub fn probe_summary(run: &Run, ops: usize, faults: usize) -> String {
    let cases = count(run.outcomes.len() - faults, "case");
    let found = if faults == 0 {
        "no fault".into()
    } else {
        count(faults, "fault")
    };
    format!(
        "\n{}, {cases}: {found} found ({:.1} s)\n{}",
        count(ops, "op"),
        run.summary.seconds,
        closing(run)
    )
}
