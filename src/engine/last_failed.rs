//! The ids of the cases that failed when they were last run, kept in the golden store's folder.

use std::collections::BTreeSet;
use std::fs;

use crate::base::files;
use crate::golden::Store;
use crate::outcome::{Outcome, Status};

const FILE: &str = ".last-failed";

pub fn read(store: &Store) -> BTreeSet<String> {
    let text = fs::read_to_string(store.root.join(FILE)).unwrap_or_default();
    text.lines().map(Into::into).collect()
}

/// A case stays on the list until it has a better verdict. A read-only store keeps no list.
pub fn update(store: &Store, outcomes: &[Outcome]) {
    let before = read(store);
    let mut failed = before.clone();
    for outcome in outcomes {
        if matches!(outcome.status, Status::Pass | Status::Xfail) {
            failed.remove(&outcome.id);
        }
    }
    // These come second, so that a pass on one backend does not hide a failure on another.
    let failures = outcomes
        .iter()
        .filter(|outcome| outcome.status.is_failure());
    failed.extend(failures.map(|outcome| outcome.id.clone()));
    let path = store.root.join(FILE);
    if failed.is_empty() {
        let _ = fs::remove_file(path);
    } else if failed != before {
        let text: String = failed.into_iter().map(|id| id + "\n").collect();
        let _ = files::write(&path, text.as_bytes());
    }
}
