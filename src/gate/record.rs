//! Writes expectations for the cases of a run that did not pass.

use std::path::{Path, PathBuf};

use indexmap::IndexMap;
use serde_json::{Value, json};

use super::expect;
use crate::base::words::{list, printable};
use crate::judge::TensorStatus;
use crate::outcome::{Outcome, Status};
use crate::spec::{Document, DocumentError};

/// A reason is cut to this many characters.
const LONGEST_REASON: usize = 160;

#[derive(Debug, thiserror::Error)]
pub enum RecordError {
    #[error(transparent)]
    Document(#[from] DocumentError),
    #[error(transparent)]
    Json(#[from] serde_json::Error),
    #[error(
        "cannot add to {}: it is not a plain YAML list, with `- ` at the start of each entry",
        path.display()
    )]
    NotAPlainList { path: PathBuf },
}

/// A file of expectations with new entries at its end.
pub struct Extended {
    pub text: String,
    /// How many cases the new entries cover.
    pub cases: usize,
}

/// Cases that have all of this in common share one entry.
#[derive(PartialEq, Eq, Hash)]
struct Group<'a> {
    backend: &'a str,
    status: Status,
    reason: String,
}

/// The patterns of each new entry.
type NewEntries<'a> = IndexMap<Group<'a>, Vec<String>>;

/// Adds entries to the text of the file at `path`, which need not exist, and is not written. Each
/// outcome comes with the name that patterns are searched in.
pub fn extend<'a>(
    path: &Path,
    outcomes: impl Iterator<Item = (&'a str, &'a Outcome)>,
) -> Result<Extended, RecordError> {
    let new_entries = group(outcomes);
    let mut old_text = String::new();
    let mut old_count = 0;
    if path.exists() {
        let old = Document::open(path)?;
        old_count = count_entries(&old)?;
        old_text = old.text().into();
        // An empty `[]` could not be added to, but the comments around it stay.
        if let Some(last) = old.roots.last()
            && expect::entries(last).is_ok_and(<[_]>::is_empty)
        {
            old_text.replace_range(last.span.start..last.span.end, "");
        }
    }

    let text = if path.extension().is_some_and(|end| end == "json") {
        let old_text = if old_count > 0 { &old_text } else { "[]" };
        extend_json(old_text, &new_entries)?
    } else {
        extend_yaml(&old_text, &new_entries)
    };

    let read_back = Document::parse(path, text.clone()).and_then(|new| count_entries(&new));
    if !read_back.is_ok_and(|count| count == old_count + new_entries.len()) {
        return Err(RecordError::NotAPlainList { path: path.into() });
    }
    Ok(Extended {
        text,
        cases: new_entries.values().map(Vec::len).sum(),
    })
}

fn count_entries(document: &Document) -> Result<usize, DocumentError> {
    let mut count = 0;
    for root in &document.roots {
        let entries = expect::entries(root).map_err(|error| document.mistake(error))?;
        count += entries.len();
    }
    Ok(count)
}

fn group<'a>(outcomes: impl Iterator<Item = (&'a str, &'a Outcome)>) -> NewEntries<'a> {
    let mut entries = NewEntries::new();
    for (name, outcome) in outcomes {
        let status = match outcome.status {
            // Waiting for a hang, or for a worker to start again, would slow every run.
            Status::Timeout | Status::Crash => Status::Skip,
            // `xfail` does not excuse it.
            Status::Unchecked => Status::Skip,
            Status::Fail | Status::Error | Status::Unsupported => Status::Xfail,
            Status::Pass | Status::Xfail | Status::Xpass | Status::Skip => continue,
        };
        let group = Group {
            backend: &outcome.backend,
            status,
            reason: reason(outcome),
        };
        let pattern = format!("^{}$", regex::escape(name));
        entries.entry(group).or_default().push(pattern);
    }
    entries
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

fn extend_json(old_text: &str, new_entries: &NewEntries) -> serde_json::Result<String> {
    let mut root: Value = serde_json::from_str(old_text)?;
    let entries = if root.is_array() {
        &mut root
    } else {
        &mut root["expectations"]
    };
    if let Some(entries) = entries.as_array_mut() {
        for (group, patterns) in new_entries {
            entries.push(json!({
                "match": patterns,
                "status": group.status,
                "reason": group.reason,
                "when": {"backend": group.backend},
            }));
        }
    }
    Ok(format!("{root:#}\n"))
}

/// The entries are appended as text, which keeps the user's comments and layout.
fn extend_yaml(old_text: &str, new_entries: &NewEntries) -> String {
    let mut text = if old_text.trim().is_empty() {
        "# opcheck expectations, version 1\n".to_owned()
    } else {
        format!("{}\n", old_text.trim_end())
    };
    for (group, patterns) in new_entries {
        // A JSON string is a YAML string too.
        text += &format!("- status: {}\n", group.status);
        text += &format!("  reason: {}\n", json!(group.reason));
        text += &format!("  when: {{backend: {}}}\n", json!(group.backend));
        text += "  match:\n";
        for pattern in patterns {
            text += &format!("    - '{}'\n", pattern.replace('\'', "''"));
        }
    }
    text
}
