//! The table of an ONNX run: a line for each operator, and under it what its cases held.

use console::style;

use super::text::{aligned, coloured, wrapped};
use crate::base::words::count;
use crate::outcome::{Operator, Seen, Status};

pub const HEADINGS: [&str; 7] = [
    "status",
    "operator",
    "passed",
    "failed",
    "unsupported",
    "skipped",
    "opsets",
];
/// How many values of one attribute are shown. The JSON report has them all.
const VALUES: usize = 6;

fn standing(operator: &Operator) -> (Status, &'static str) {
    match operator {
        Operator { green: true, .. } => (Status::Pass, "pass"),
        Operator { failed: 1.., .. } => (Status::Fail, "fail"),
        Operator {
            passed: 0,
            unsupported: 1..,
            ..
        } => (Status::Unsupported, "unsupported"),
        Operator { passed: 0, .. } => (Status::Skip, "skip"),
        Operator {
            unsupported: 0,
            skipped: 0,
            ..
        } => (Status::Unchecked, "weak"),
        _ => (Status::Unchecked, "partial"),
    }
}

/// Those that a case did not pass with are marked, and are the last to be cut.
fn values(seen: &Seen, most: usize) -> String {
    let mut all: Vec<_> = seen.iter().collect();
    all.sort_by_key(|&(value, passed)| (seen.len() > most && *passed, value.parse::<i64>().ok()));
    let mark =
        |(value, passed): (&String, &bool)| format!("{}{value}", if *passed { "" } else { "!" });
    let more = (seen.len() > most).then(|| format!("(+{})", seen.len() - most));
    all.into_iter()
        .take(most)
        .map(mark)
        .chain(more)
        .collect::<Vec<_>>()
        .join(" ")
}

/// The cells under [`HEADINGS`].
pub fn row(operator: &Operator) -> Vec<String> {
    let Operator {
        op,
        passed,
        failed,
        unsupported,
        skipped,
        opsets,
        ..
    } = operator;
    let counts = [passed, failed, unsupported, skipped].map(usize::to_string);
    let names = [standing(operator).1.into(), op.clone()];
    names
        .into_iter()
        .chain(counts)
        .chain([values(opsets, VALUES)])
        .collect()
}

/// The dtypes, then each attribute's values.
pub fn seen(
    Operator {
        dtypes, attributes, ..
    }: &Operator,
) -> String {
    let attributes = attributes
        .iter()
        .map(|(name, seen)| format!("{name}: {}", values(seen, VALUES)));
    let dtypes = (!dtypes.is_empty()).then(|| values(dtypes, usize::MAX));
    dtypes
        .into_iter()
        .chain(attributes)
        .collect::<Vec<_>>()
        .join("; ")
}

pub fn tally(operators: &[Operator]) -> String {
    let green = operators.iter().filter(|operator| operator.green).count();
    let mut text = format!(
        "{green} of {} pass every case",
        count(operators.len(), "operator")
    );
    if let idle @ 1.. = operators
        .iter()
        .filter(|operator| !operator.was_tried())
        .count()
    {
        text += &format!("; no case was run for {idle}");
    }
    text
}

pub fn table(operators: &[Operator]) -> String {
    let tried: Vec<_> = operators
        .iter()
        .filter(|operator| operator.was_tried())
        .collect();
    let rows = tried.iter().map(|operator| row(operator));
    let lines = aligned(
        [HEADINGS.map(String::from).to_vec()]
            .into_iter()
            .chain(rows),
        &[2, 3, 4, 5],
    );
    let margin = lines[0].find(HEADINGS[1]).unwrap_or(0) + 2;
    let mut text = format!("{}\n", style(&lines[0]).bold());
    for (operator, line) in tried.iter().zip(&lines[1..]) {
        text += &format!("{}\n", coloured(standing(operator).0, line));
        let seen = Some(seen(operator)).filter(|seen| !seen.is_empty());
        text.extend(seen.map(|seen| style(wrapped(margin, &seen)).dim().to_string()));
    }
    let marked = tried
        .iter()
        .any(|operator| operator.failed + operator.unsupported > 0);
    let key = if marked {
        ". `!` marks what a case did not pass with"
    } else {
        ""
    };
    format!(
        "{text}\n{}",
        wrapped(0, &format!("{}{key}.", tally(operators)))
    )
}
