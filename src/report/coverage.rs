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
const MOST_VALUES: usize = 6;

/// What an operator's cases amount to.
#[derive(Clone, Copy)]
enum OperatorStatus {
    Pass,
    Fail,
    Unsupported,
    Skip,
    /// Every case passed, but none of them could have failed.
    Weak,
    /// Some cases passed, and the rest were unsupported or skipped.
    Partial,
}

impl OperatorStatus {
    fn of(operator: &Operator) -> Self {
        if operator.green {
            Self::Pass
        } else if operator.failed > 0 {
            Self::Fail
        } else if operator.passed == 0 && operator.unsupported > 0 {
            Self::Unsupported
        } else if operator.passed == 0 {
            Self::Skip
        } else if operator.unsupported == 0 && operator.skipped == 0 {
            Self::Weak
        } else {
            Self::Partial
        }
    }

    fn label(self) -> &'static str {
        match self {
            Self::Pass => "pass",
            Self::Fail => "fail",
            Self::Unsupported => "unsupported",
            Self::Skip => "skip",
            Self::Weak => "weak",
            Self::Partial => "partial",
        }
    }

    /// The status of a case that has the same colour.
    fn colour(self) -> Status {
        match self {
            Self::Pass => Status::Pass,
            Self::Fail => Status::Fail,
            Self::Unsupported | Self::Skip | Self::Weak | Self::Partial => Status::Unchecked,
        }
    }
}

/// At most `most` of the values, with numbers in order. A value that some case did not pass with
/// is marked by `!`, and is among the last to be cut.
fn values(seen: &Seen, most: usize) -> String {
    let is_cut = seen.len() > most;
    let mut sorted: Vec<_> = seen.iter().collect();
    sorted.sort_by_key(|&(value, &passed)| (is_cut && passed, value.parse::<i64>().ok()));
    let mut words = Vec::new();
    for (value, &passed) in sorted.into_iter().take(most) {
        let mark = if passed { "" } else { "!" };
        words.push(format!("{mark}{value}"));
    }
    if is_cut {
        words.push(format!("(+{})", seen.len() - most));
    }
    words.join(" ")
}

/// The cells under [`HEADINGS`].
pub fn row(operator: &Operator) -> Vec<String> {
    vec![
        OperatorStatus::of(operator).label().into(),
        operator.op.clone(),
        operator.passed.to_string(),
        operator.failed.to_string(),
        operator.unsupported.to_string(),
        operator.skipped.to_string(),
        values(&operator.opsets, MOST_VALUES),
    ]
}

/// The dtypes that an operator's cases had, then each attribute's values.
pub fn dtypes_and_attributes(operator: &Operator) -> String {
    let mut parts = Vec::new();
    if !operator.dtypes.is_empty() {
        parts.push(values(&operator.dtypes, usize::MAX));
    }
    for (name, seen) in &operator.attributes {
        parts.push(format!("{name}: {}", values(seen, MOST_VALUES)));
    }
    parts.join("; ")
}

/// How many operators pass, as a sentence without its full stop.
pub fn tally(operators: &[Operator]) -> String {
    let green = operators.iter().filter(|operator| operator.green).count();
    let untried = operators
        .iter()
        .filter(|operator| !operator.was_tried())
        .count();
    let mut text = format!(
        "{green} of {} pass every case",
        count(operators.len(), "operator")
    );
    if untried > 0 {
        text += &format!("; no case was run for {untried}");
    }
    text
}

pub fn table(operators: &[Operator]) -> String {
    let tried: Vec<_> = operators
        .iter()
        .filter(|operator| operator.was_tried())
        .collect();
    let mut rows = vec![HEADINGS.map(String::from).to_vec()];
    rows.extend(tried.iter().map(|operator| row(operator)));
    let lines = aligned(rows, &[2, 3, 4, 5]);
    let heading = &lines[0];
    let under_name = heading.find(HEADINGS[1]).unwrap_or(0) + 2;

    let mut text = format!("{}\n", style(heading).bold());
    for (operator, line) in tried.iter().zip(&lines[1..]) {
        text += &format!(
            "{}\n",
            coloured(OperatorStatus::of(operator).colour(), line)
        );
        let seen = dtypes_and_attributes(operator);
        if !seen.is_empty() {
            text += &style(wrapped(under_name, &seen)).dim().to_string();
        }
    }

    let mut footer = tally(operators) + ".";
    if tried
        .iter()
        .any(|operator| operator.failed + operator.unsupported > 0)
    {
        footer += " `!` marks what a case did not pass with.";
    }
    format!("{text}\n{}", wrapped(0, &footer))
}
