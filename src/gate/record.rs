//! Writes expectations for the cases of a run that did not pass.

use std::path::Path;

use indexmap::IndexMap;
use serde_json::{Value, json};

use super::expect;
use crate::base::words::{list, printable};
use crate::judge::TensorStatus;
use crate::outcome::{Outcome, Status};
use crate::spec::Document;

const LONGEST_REASON: usize = 160;

/// The text of the file at `path` with entries added, and how many cases they cover. Each outcome
/// comes with the name that patterns are searched in.
pub fn extended<'a>(
    path: &Path,
    outcomes: impl Iterator<Item = (&'a str, &'a Outcome)>,
) -> Result<(String, usize), String> {
    let mut groups = IndexMap::<_, Vec<String>>::new();
    for (name, outcome) in outcomes {
        let status = match outcome.status {
            // Waiting for a hang, or for a worker to start again, would slow every run.
            Status::Timeout | Status::Crash => Status::Skip,
            Status::Fail | Status::Error | Status::Unsupported | Status::Unchecked => Status::Xfail,
            _ => continue,
        };
        groups
            .entry((&outcome.backend, status, reason(outcome)))
            .or_default()
            .push(format!("^{}$", regex::escape(name)));
    }
    let covered = groups.values().map(Vec::len).sum();
    let old = path.exists().then(|| Document::open(path)).transpose()?;
    let known = old
        .as_ref()
        .map_or(0, |old| expect::entries(&old.root).map_or(0, <[_]>::len));
    let text = old
        .as_ref()
        .filter(|old| known > 0 || old.root.is_null())
        .map_or("", Document::text);

    let text = if path.extension().is_some_and(|end| end == "json") {
        let mut all: Value = if known > 0 {
            serde_json::from_str(text).map_err(|error| error.to_string())?
        } else {
            json!([])
        };
        let entries = if all.is_array() {
            &mut all
        } else {
            &mut all["expectations"]
        };
        let new = groups.iter().map(|((backend, status, reason), patterns)| json!({"match": patterns, "status": status, "reason": reason, "when": {"backend": backend}}));
        entries
            .as_array_mut()
            .into_iter()
            .for_each(|entries| entries.extend(new.clone()));
        format!("{all:#}\n")
    } else {
        let mut text = if text.is_empty() {
            "# opcheck expectations, version 1\n".to_owned()
        } else {
            format!("{}\n", text.trim_end())
        };
        for ((backend, status, reason), patterns) in &groups {
            let patterns: String = patterns
                .iter()
                .map(|pattern| format!("\n    - '{}'", pattern.replace('\'', "''")))
                .collect();
            text += &format!(
                "- status: {status}\n  reason: {}\n  when: {{backend: {}}}\n  match:{patterns}\n",
                json!(reason),
                json!(backend)
            );
        }
        text
    };
    let count = Document::parse(path, text.clone())
        .ok()
        .and_then(|new| Some(expect::entries(&new.root).ok()?.len()));
    match count == Some(known + groups.len()) {
        true => Ok((text, covered)),
        false => Err(format!(
            "cannot add to {}: it is not a plain YAML list, with `- ` at the start of each entry",
            path.display()
        )),
    }
}

fn reason(outcome: &Outcome) -> String {
    let failed = outcome
        .tensors
        .iter()
        .filter(|tensor| tensor.status == TensorStatus::Fail)
        .map(|tensor| &tensor.name);
    let reason = match &outcome.message {
        Some(message) => format!("{}: {message}", outcome.status),
        None => format!("wrong {}", list(failed, "and")),
    };
    printable(&reason).chars().take(LONGEST_REASON).collect()
}
