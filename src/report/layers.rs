//! The calls within a model, summed up by their kind.

use console::style;
use indexmap::IndexMap;

use super::text::{aligned, coloured, most_used, wrapped};
use crate::base::words::{figure, grouped, list_first};
use crate::outcome::{Outcome, Status, WarningKind};

const HEADINGS: [&str; 8] = [
    "layer",
    "calls",
    "pass",
    "weak",
    "fail",
    "unchecked",
    "most used",
    "most drift",
];
const MOST_NAMED: usize = 12;

pub fn are_layers(outcomes: &[Outcome]) -> bool {
    outcomes.iter().any(|outcome| outcome.layer.is_some())
}

pub fn table(outcomes: &[Outcome]) -> String {
    let mut kinds = IndexMap::<&str, Vec<&Outcome>>::new();
    for outcome in outcomes {
        kinds.entry(&outcome.op).or_default().push(outcome);
    }
    let mut rows = vec![HEADINGS.map(String::from).to_vec()];
    rows.extend(kinds.iter().map(|(kind, calls)| row(kind, calls)));
    let lines = aligned(rows, &[1, 2, 3, 4, 5, 6, 7]);
    let mut text = format!("{}\n", style(&lines[0]).bold());
    for (line, calls) in lines[1..].iter().zip(kinds.values()) {
        if calls.iter().any(|call| call.status.is_failure()) {
            text += &format!("{}\n", coloured(Status::Fail, line));
        } else {
            text += &format!("{line}\n");
        }
    }
    text
}

fn row(kind: &str, calls: &[&Outcome]) -> Vec<String> {
    let number = |test: fn(&Outcome) -> bool| match calls.iter().filter(|call| test(call)).count() {
        0 => String::new(),
        number => grouped(number),
    };
    let drifts = calls
        .iter()
        .filter_map(|call| Some(call.layer.as_ref()?.drift?.0));
    vec![
        kind.into(),
        grouped(calls.len()),
        number(|call| call.status == Status::Pass),
        number(|call| call.has_warning(WarningKind::Weak)),
        number(|call| call.status.is_failure()),
        number(|call| call.status.is_open()),
        most_used(calls),
        drifts.reduce(f64::max).map_or("-".into(), figure),
    ]
}

/// The line that names the faulty layers.
pub fn conclusion(outcomes: &[Outcome]) -> String {
    let faulty = outcomes.iter().filter(|call| call.status.is_failure());
    let names: Vec<_> = faulty.map(|call| &call.id).collect();
    if names.is_empty() {
        return "no layer that was judged is at fault\n".into();
    }
    let line = wrapped(0, &format!("at fault: {}", list_first(names, MOST_NAMED)));
    coloured(Status::Fail, line).to_string()
}
