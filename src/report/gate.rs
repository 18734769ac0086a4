//! What a run prints of its gate.

use super::text::{coloured, wrapped};
use crate::base::words::count;
use crate::gate::{Change, ChangeKind, Gate};
use crate::outcome::Status;

/// Of the changes that do not fail the gate, this many of each kind are listed.
const LISTED: usize = 20;

impl Change {
    pub fn label(&self) -> String {
        format!("{:?}", self.kind).to_lowercase()
    }

    pub fn subject(&self) -> String {
        self.tensor
            .as_ref()
            .map_or(self.id.clone(), |tensor| format!("{} {tensor}", self.id))
    }
}

impl Gate {
    pub fn tally(&self) -> String {
        let kinds = self
            .changes
            .chunk_by(|a, b| a.kind == b.kind)
            .map(|alike| format!("{} {}", alike.len(), alike[0].label()));
        let mut parts: Vec<_> = kinds.collect();
        parts.extend(parts.is_empty().then(|| "no change".into()));
        parts.extend(
            (self.not_run > 0)
                .then(|| format!("{} of the baseline not run", count(self.not_run, "case"))),
        );
        format!(
            "{} held against {}: {}",
            count(self.compared, "tensor"),
            self.baseline,
            parts.join(", ")
        )
    }
}

/// With `several` backends, each change names its own.
pub fn gate(gate: &Gate, several: bool) -> String {
    let mut text = format!("\n{}", wrapped(0, &format!("gate: {}", gate.tally())));
    for alike in gate.changes.chunk_by(|a, b| a.kind == b.kind).rev() {
        let (kind, label) = (alike[0].kind, alike[0].label());
        let shown = if kind.trips() {
            alike.len()
        } else {
            alike.len().min(LISTED)
        };
        for change in &alike[..shown] {
            let on = if several {
                format!(" on {}", change.backend)
            } else {
                String::new()
            };
            let line = wrapped(
                2,
                &format!("{label} {}{on}: {}", change.subject(), change.message),
            );
            let tone = if kind.trips() {
                Status::Fail
            } else if kind == ChangeKind::Improved {
                Status::Pass
            } else {
                Status::Skip
            };
            text += &coloured(tone, line).to_string();
        }
        text.extend(
            (shown < alike.len())
                .then(|| format!("  … and {} more {label}\n", alike.len() - shown)),
        );
    }
    text
}
