//! The gate: what has changed between a baseline and a run.
//!
//! [`Gate`] and its parts are in the JSON report, and their doc comments are in its schema.

use std::collections::{BTreeMap, BTreeSet};

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::baseline::{Baseline, selected};
use super::entry::{Entry, Figures, Movement};
use super::noise::BLIND;
use crate::base::words;
use crate::judge::{Figure, TensorStatus, Verdict};
use crate::outcome::{Outcome, Scope, Status};
use crate::tensor::{Role, TensorName};

#[derive(
    Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, JsonSchema,
)]
#[serde(rename_all = "snake_case")]
pub enum ChangeKind {
    /// Its error has grown beyond noise.
    Regressed,
    /// It used to be checked, and now has no verdict.
    Lost,
    /// It is in the baseline, but no longer in the specs.
    Vanished,
    Improved,
    /// Its inputs are not the baseline's, so the two do not compare.
    Changed,
    New,
}

impl ChangeKind {
    /// Whether a change of this kind fails the gate.
    pub fn trips(self) -> bool {
        matches!(self, Self::Regressed | Self::Lost | Self::Vanished)
    }
}

#[derive(Debug, Clone, Serialize, Deserialize, JsonSchema)]
pub struct Change {
    pub kind: ChangeKind,
    pub backend: String,
    pub id: String,
    pub tensor: Option<String>,
    /// RMS errors, their ratio, and the ratio that noise could explain.
    pub before: Option<Figure>,
    pub after: Option<Figure>,
    pub ratio: Option<Figure>,
    pub limit: Option<Figure>,
    pub message: String,
}

#[derive(Debug, Clone, Default, Serialize, Deserialize, JsonSchema)]
pub struct Gate {
    pub baseline: String,
    /// The tensors that were held against it.
    pub compared: usize,
    /// Its cases that the selection left out.
    pub not_run: usize,
    pub changes: Vec<Change>,
    /// The tensors whose error could have more than doubled unseen, the blindest first.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub blind: Vec<BlindSpot>,
    /// The backends that are in the baseline, and of which no tensor was compared.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub uncompared: Vec<String>,
    /// Its gradients that `--forward-only` left out.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub left_out: Vec<LeftOut>,
}

#[derive(Debug, Clone, Serialize, Deserialize, JsonSchema)]
pub struct LeftOut {
    pub backend: String,
    pub id: String,
    pub tensor: String,
}

#[derive(Debug, Clone, Serialize, Deserialize, JsonSchema)]
pub struct BlindSpot {
    pub backend: String,
    pub id: String,
    pub tensor: String,
    /// The largest growth of its error that would have passed for noise.
    pub limit: Figure,
    /// Whether that noise was measured, rather than assumed.
    pub measured: bool,
}

impl Change {
    fn new(kind: ChangeKind, backend: &str, id: &str, message: &str) -> Self {
        Self {
            kind,
            backend: backend.into(),
            id: id.into(),
            tensor: None,
            before: None,
            after: None,
            ratio: None,
            limit: None,
            message: message.into(),
        }
    }

    fn of_case(kind: ChangeKind, outcome: &Outcome, message: &str) -> Self {
        Self::new(kind, &outcome.backend, &outcome.id, message)
    }

    /// The change in a tensor's error, if it is more than noise.
    fn of_error(outcome: &Outcome, before: Figures, now: &Verdict) -> Option<Self> {
        if now.rms.0.is_nan() {
            return None;
        }
        let Movement { ratio, limit } = before.movement(now)?;
        let kind = if ratio > limit {
            ChangeKind::Regressed
        } else {
            ChangeKind::Improved
        };
        let message = format!(
            "RMS error {} → {}, ×{} (noise is ×{} at most)",
            words::figure(before.rms.0),
            words::figure(now.rms.0),
            words::short(ratio, 3),
            words::short(limit, 3)
        );
        Some(Self {
            tensor: Some(now.name.to_string()),
            before: Some(before.rms),
            after: Some(now.rms),
            ratio: Some(Figure(ratio)),
            limit: Some(Figure(limit)),
            ..Self::of_case(kind, outcome, &message)
        })
    }
}

impl Baseline {
    /// Compares a run with the baseline. The changes that fail the gate come first.
    pub fn gate(&self, backends: &[&str], outcomes: &[Outcome], scope: &Scope) -> Gate {
        let mut gate = Gate {
            baseline: self.path().to_string_lossy().into(),
            ..Gate::default()
        };
        for &backend in backends {
            let entries = self.entries(backend);
            let compared_before = gate.compared;
            gate.not_run += entries.map_or(0, BTreeMap::len);
            for id in self.vanished(backend, outcomes, scope) {
                let message = "the specs no longer have it";
                let change = Change::new(ChangeKind::Vanished, backend, &id, message);
                gate.changes.push(change);
                gate.not_run -= 1;
            }
            for outcome in selected(backend, outcomes) {
                if let Some(entry) = entries.and_then(|entries| entries.get(&outcome.id)) {
                    gate.not_run -= 1;
                    gate.compare_case(entry, outcome, scope);
                } else if outcome.status == Status::Pass {
                    let change = Change::of_case(ChangeKind::New, outcome, "not in the baseline");
                    gate.changes.push(change);
                }
            }
            if entries.is_some() && gate.compared == compared_before {
                gate.uncompared.push(backend.into());
            }
        }
        gate.sort();
        gate
    }
}

impl Gate {
    /// What the gates of several runs found, if there were any.
    pub fn joined(gates: &[&Self]) -> Option<Self> {
        let mut joined = Self::default();
        let mut baselines = BTreeSet::new();
        for gate in gates {
            baselines.insert(&gate.baseline);
            joined.compared += gate.compared;
            joined.changes.extend_from_slice(&gate.changes);
            joined.blind.extend_from_slice(&gate.blind);
            joined.uncompared.extend_from_slice(&gate.uncompared);
            joined.left_out.extend_from_slice(&gate.left_out);
        }
        joined.baseline = words::list(baselines, "and");
        joined.uncompared.sort();
        joined.uncompared.dedup();
        joined.sort();
        (!gates.is_empty()).then_some(joined)
    }

    fn sort(&mut self) {
        self.changes.sort_by_key(|change| change.kind);
        self.blind.sort_by(|a, b| b.limit.0.total_cmp(&a.limit.0));
    }

    /// How many of the changes fail the gate.
    pub fn tripped(&self) -> usize {
        self.changes
            .iter()
            .filter(|change| change.kind.trips())
            .count()
    }

    /// How many tensors it is blind on, and how many cases or tensors it could not compare.
    pub fn unseen(&self) -> usize {
        let changes = self.changes.iter();
        let changed = changes.filter(|change| change.kind == ChangeKind::Changed);
        self.blind.len() + self.left_out.len() + changed.count()
    }

    fn compare_case(&mut self, entry: &Entry, outcome: &Outcome, scope: &Scope) {
        let status = outcome.status;
        let is_excused = matches!(status, Status::Skip | Status::Xfail);
        if is_excused && entry.excused {
            return;
        }
        if status.is_open() || is_excused {
            let message = format!("it passed, and is now {status}");
            let change = Change::of_case(ChangeKind::Lost, outcome, &message);
            self.changes.push(change);
        } else if outcome.tensors.is_empty() {
            // The kernel gave no results, and that is already reported as a failure.
        } else if entry.has_inputs_of(outcome) {
            self.compare_tensors(entry, outcome, scope);
        } else {
            let message = "its inputs have changed, so it was not compared";
            let change = Change::of_case(ChangeKind::Changed, outcome, message);
            self.changes.push(change);
        }
    }

    fn compare_tensors(&mut self, entry: &Entry, outcome: &Outcome, scope: &Scope) {
        for (name, &before) in &entry.tensors {
            let checked = outcome
                .tensors
                .iter()
                .find(|now| now.name.as_str() == name && now.status != TensorStatus::Unchecked);
            let change = |kind, message| Change {
                tensor: Some(name.clone()),
                ..Change::of_case(kind, outcome, message)
            };
            match checked {
                Some(now) if entry.can_compare(&now.name, outcome) => {
                    self.compare_error(outcome, before, now);
                }
                Some(_) => {
                    let message = "its upstream gradient has changed, so it was not compared";
                    self.changes.push(change(ChangeKind::Changed, message));
                }
                None if scope.forward_only && TensorName::parse(name).role() == Role::Gradient => {
                    self.left_out.push(LeftOut {
                        backend: outcome.backend.clone(),
                        id: outcome.id.clone(),
                        tensor: name.clone(),
                    });
                }
                // A failure is already reported as one.
                None if outcome.status.is_failure() => {}
                None => self
                    .changes
                    .push(change(ChangeKind::Lost, "it is no longer checked")),
            }
        }
    }

    fn compare_error(&mut self, outcome: &Outcome, before: Figures, now: &Verdict) {
        self.compared += 1;
        // An exact result has no error that could have grown.
        let could_have_grown = now.rms.0 > 0.0;
        if let Some(change) = Change::of_error(outcome, before, now) {
            self.changes.push(change);
        } else if could_have_grown && before.limit() > BLIND {
            self.blind.push(BlindSpot {
                backend: outcome.backend.clone(),
                id: outcome.id.clone(),
                tensor: now.name.to_string(),
                limit: Figure(before.limit()),
                measured: before.is_measured(),
            });
        }
    }
}
