//! What a run prints of its gate.

use super::text::{coloured, wrapped};
use crate::base::words::{count, short};
use crate::gate::{BlindSpot, Change, ChangeKind, Gate};
use crate::outcome::Status;

/// Of the changes that do not fail the gate, this many of each kind are listed.
const MOST_LISTED: usize = 20;
const MOST_BLIND_LISTED: usize = 5;

impl ChangeKind {
    pub fn label(self) -> &'static str {
        match self {
            Self::Regressed => "regressed",
            Self::Lost => "lost",
            Self::Vanished => "vanished",
            Self::Improved => "improved",
            Self::Changed => "changed",
            Self::New => "new",
        }
    }

    /// The status of a case that has the same colour.
    fn colour(self) -> Status {
        match self {
            Self::Regressed | Self::Lost | Self::Vanished => Status::Fail,
            Self::Improved => Status::Pass,
            Self::Changed | Self::New => Status::Skip,
        }
    }
}

impl Change {
    /// The case, and the tensor if the change is to just one.
    pub fn subject(&self) -> String {
        match &self.tensor {
            Some(tensor) => format!("{} {tensor}", self.id),
            None => self.id.clone(),
        }
    }
}

impl BlindSpot {
    pub fn message(&self) -> String {
        let why = if self.measured {
            "the kernel's error varies that much from run to run"
        } else {
            "its noise is assumed, and --save-baseline would measure it"
        };
        format!(
            "a loss below ×{} would not show: {why}",
            short(self.limit.0, 3)
        )
    }
}

impl Gate {
    /// The changes, which are sorted, in one slice for each kind.
    fn by_kind(&self) -> impl DoubleEndedIterator<Item = &[Change]> {
        self.changes.chunk_by(|a, b| a.kind == b.kind)
    }

    /// How many changes there are of each kind, as a sentence without its full stop.
    pub fn tally(&self) -> String {
        let mut parts: Vec<_> = self
            .by_kind()
            .map(|changes| format!("{} {}", changes.len(), changes[0].kind.label()))
            .collect();
        if parts.is_empty() && self.compared > 0 {
            parts.push("no change".into());
        } else if parts.is_empty() {
            parts.push("nothing to compare".into());
        }
        if let Some(blindest) = self.blind.first() {
            parts.push(format!(
                "but blind on {}, to a loss of up to ×{}",
                count(self.blind.len(), "tensor"),
                short(blindest.limit.0, 3)
            ));
        }
        if !self.left_out.is_empty() {
            let gradients = count(self.left_out.len(), "gradient");
            parts.push(format!("{gradients} left out by --forward-only"));
        }
        if self.not_run > 0 {
            parts.push(format!(
                "{} of the baseline not run",
                count(self.not_run, "case")
            ));
        }
        format!(
            "{} held against {}: {}",
            count(self.compared, "tensor"),
            self.baseline,
            parts.join(", ")
        )
    }
}

/// The tally, and a line for each change. The worst come last, where a terminal still shows them.
pub fn changes(gate: &Gate, name_backends: bool) -> String {
    let mut text = format!("\n{}", wrapped(0, &format!("gate: {}", gate.tally())));
    for spot in gate.blind.iter().take(MOST_BLIND_LISTED) {
        let mut subject = format!("{} {}", spot.id, spot.tensor);
        if name_backends {
            subject += &format!(" on {}", spot.backend);
        }
        let line = wrapped(2, &format!("blind {subject}: {}", spot.message()));
        text += &coloured(Status::Skip, line).to_string();
    }
    if gate.blind.len() > MOST_BLIND_LISTED {
        text += &format!(
            "  … and {} more blind\n",
            gate.blind.len() - MOST_BLIND_LISTED
        );
    }
    text += &left_out(gate, name_backends);
    for changes in gate.by_kind().rev() {
        let kind = changes[0].kind;
        let label = kind.label();
        let most = if kind.trips() {
            usize::MAX
        } else {
            MOST_LISTED
        };
        for change in changes.iter().take(most) {
            let mut subject = change.subject();
            if name_backends {
                subject += &format!(" on {}", change.backend);
            }
            let line = wrapped(2, &format!("{label} {subject}: {}", change.message));
            text += &coloured(kind.colour(), line).to_string();
        }
        if changes.len() > most {
            text += &format!("  … and {} more {label}\n", changes.len() - most);
        }
    }
    text
}

fn left_out(gate: &Gate, name_backends: bool) -> String {
    let mut text = String::new();
    for one in gate.left_out.iter().take(MOST_LISTED) {
        let mut line = format!("left out {} {}", one.id, one.tensor);
        if name_backends {
            line += &format!(" on {}", one.backend);
        }
        text += &coloured(Status::Skip, wrapped(2, &line)).to_string();
    }
    if gate.left_out.len() > MOST_LISTED {
        let more = gate.left_out.len() - MOST_LISTED;
        text += &format!("  … and {more} more left out\n");
    }
    text
}
