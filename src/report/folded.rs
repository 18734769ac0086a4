//! Many cases in few lines: counts by op or by spec, and failures by their cause.

use std::sync::LazyLock;

use console::style;
use indexmap::IndexMap;
use regex::{Captures, Regex};

use super::text::{aligned, most_used};
use crate::judge::TensorStatus;
use crate::outcome::{Outcome, Status};

/// A line for each of the names that `name_of` gives the cases.
pub fn counts(outcomes: &[Outcome], heading: &str, name_of: fn(&Outcome) -> &str) -> String {
    let mut groups = IndexMap::<&str, Vec<&Outcome>>::new();
    let mut statuses = Vec::new();
    for outcome in outcomes {
        groups.entry(name_of(outcome)).or_default().push(outcome);
        statuses.push(outcome.status);
    }
    statuses.sort();
    statuses.dedup();

    let mut headings = vec![heading.to_owned()];
    headings.extend(statuses.iter().map(Status::to_string));
    headings.push("most used".into());
    let mut rows = vec![headings];
    for (name, cases) in groups {
        let mut row = vec![name.to_owned()];
        for status in &statuses {
            let count = cases.iter().filter(|case| case.status == *status).count();
            row.push(if count > 0 {
                count.to_string()
            } else {
                String::new()
            });
        }
        row.push(most_used(&cases));
        rows.push(row);
    }
    let lines = aligned(rows, &Vec::from_iter(1..statuses.len() + 2));
    format!("{}\n{}\n", style(&lines[0]).bold(), lines[1..].join("\n"))
}

/// The failures, with those together that have the same words but for their sizes.
pub fn by_cause<'a>(failures: impl Iterator<Item = &'a Outcome>) -> Vec<Vec<&'a Outcome>> {
    let mut groups = IndexMap::<_, Vec<&Outcome>>::new();
    for outcome in failures {
        let mut words = outcome.message.clone().unwrap_or_default();
        for tensor in &outcome.tensors {
            if tensor.status == TensorStatus::Fail {
                words += &format!(
                    " {} {:?} {:?}",
                    tensor.name, tensor.defect, tensor.diagnosis
                );
            }
        }
        let words = without_sizes(&words);
        let key = (outcome.status, &outcome.op, &outcome.backend, words);
        groups.entry(key).or_default().push(outcome);
    }
    groups.into_values().collect()
}

/// Drops the numbers, but for a factor or an error's code, which tell one cause from another.
fn without_sizes(words: &str) -> String {
    static NUMBER: LazyLock<Regex> = LazyLock::new(|| {
        let pattern = r"(?i)(?<label>(×|error|errno|status|code):? -?)?[0-9][0-9.,]*";
        Regex::new(pattern).expect("the pattern is valid")
    });
    let kept = |found: &Captures| match found.name("label") {
        Some(_) => found[0].to_owned(),
        None => String::new(),
    };
    NUMBER.replace_all(words, kept).into_owned()
}
