//! The baseline: each tensor's error on each backend, and the gate that compares a run with it.

use std::collections::{BTreeMap, HashSet};
use std::fs;
use std::path::{Path, PathBuf};

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::noise;
use crate::base::{paths, words};
use crate::judge::{Figure, TensorStatus, Verdict};
use crate::outcome::{Outcome, Scope, Status};

const FORMAT: &str = "opcheck-baseline";
const VERSION: u64 = 1;
/// Digits of the golden's key that are kept, to tell whether a case is still the same.
const KEY_DIGITS: usize = 12;

#[derive(Debug, Clone, Serialize, Deserialize)]
struct Entry {
    inputs: String,
    /// Relative to the baseline's folder.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    spec: Option<String>,
    tensors: BTreeMap<String, Figures>,
}

#[derive(Debug, Clone, Copy, Serialize, Deserialize)]
struct Figures {
    rms: Figure,
    max: Figure,
    /// How many independent errors are behind `rms`.
    n: u64,
}

#[derive(Debug, Default, Deserialize)]
pub struct Baseline {
    #[serde(skip)]
    path: PathBuf,
    backends: BTreeMap<String, BTreeMap<String, Entry>>,
}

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
    pub fn trips(self) -> bool {
        self <= Self::Vanished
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
}

impl Change {
    fn of(kind: ChangeKind, backend: &str, id: &str, message: impl Into<String>) -> Self {
        let (backend, id, message) = (backend.into(), id.into(), message.into());
        Self {
            kind,
            backend,
            id,
            tensor: None,
            before: None,
            after: None,
            ratio: None,
            limit: None,
            message,
        }
    }
}

fn rounded(x: f64) -> f64 {
    words::short(x, 2).parse().unwrap_or(x)
}

fn inputs(outcome: &Outcome) -> String {
    outcome
        .golden
        .iter()
        .flat_map(|key| key.chars())
        .take(KEY_DIGITS)
        .collect()
}

fn measured(outcome: &Outcome) -> impl Iterator<Item = &Verdict> {
    outcome
        .tensors
        .iter()
        .filter(|tensor| tensor.status == TensorStatus::Pass)
}

/// What a tensor's error has done since the baseline, if that is more than noise.
fn movement(before: Figures, now: &Verdict) -> Option<(ChangeKind, f64, f64)> {
    let floor = noise::floor(&now.dtype, now.scale.0);
    let (ratio, limit) = (
        now.rms.0.max(floor) / before.rms.0.max(floor),
        noise::limit(before.n as f64),
    );
    let kind = if ratio > limit {
        ChangeKind::Regressed
    } else {
        ChangeKind::Improved
    };
    (ratio > limit || ratio < 1.0 / limit).then_some((kind, ratio, limit))
}

impl Baseline {
    pub fn open(path: &Path) -> Result<Self, String> {
        let refuse = |why: String| format!("cannot read the baseline {}: {why}", path.display());
        let bytes = fs::read(path)
            .map_err(|error| refuse(format!("{error}; --save-baseline writes one")))?;
        let bytes = bytes.strip_prefix("\u{feff}".as_bytes()).unwrap_or(&bytes);
        let value: serde_json::Value =
            serde_json::from_slice(bytes).map_err(|error| refuse(error.to_string()))?;
        match value["version"]
            .as_u64()
            .filter(|_| value["format"] == FORMAT)
        {
            None => Err(refuse("--save-baseline did not write it".into())),
            Some(version) if version > VERSION => Err(refuse(format!(
                "it has version {version}, from a later opcheck"
            ))),
            Some(_) => Ok(Self {
                path: path.into(),
                ..serde_json::from_value(value).map_err(|error| refuse(error.to_string()))?
            }),
        }
    }

    /// For saving. A file that is there, and not empty, has to be a baseline.
    pub fn open_or_new(path: &Path) -> Result<Self, String> {
        match fs::metadata(path).is_ok_and(|file| file.len() > 0) {
            true => Self::open(path),
            false => Ok(Self {
                path: path.into(),
                ..Self::default()
            }),
        }
    }

    fn folder(&self) -> &Path {
        self.path.parent().unwrap_or(Path::new(""))
    }

    /// An error if it knows nothing of this backend, so that a gate cannot pass by a misspelling.
    pub fn require(&self, backend: &str) -> Result<(), String> {
        match self.backends.contains_key(backend) {
            true => Ok(()),
            false => {
                let known =
                    words::list(self.backends.keys().map(|name| format!("`{name}`")), "and");
                let known = if known.is_empty() {
                    "it is empty".into()
                } else {
                    format!("it has {known}")
                };
                Err(format!(
                    "the baseline {} has no figures for `{backend}` ({known}): add them with --save-baseline",
                    self.path.display()
                ))
            }
        }
    }

    /// The cases that this run would have had, if they were still in their specs.
    fn vanished(&self, backend: &str, outcomes: &[Outcome], scope: &Scope) -> Vec<String> {
        let own = || outcomes.iter().filter(|outcome| outcome.backend == backend);
        let ran: HashSet<_> = own().map(|outcome| outcome.id.as_str()).collect();
        let is_spec_run = own().any(|outcome| outcome.spec.is_some());
        // A spec counts as run if it was named, is gone, or has had its other cases run from a copy.
        let known = self.backends.get(backend).into_iter().flatten();
        let specs: HashSet<_> = known
            .clone()
            .filter_map(|(_, entry)| entry.spec.as_ref())
            .collect();
        let begun: HashSet<_> = known
            .filter(|(id, _)| ran.contains(id.as_str()))
            .filter_map(|(_, entry)| entry.spec.as_ref())
            .collect();
        let is_due = |spec: &&String| {
            let path = self.folder().join(spec);
            is_spec_run && (begun.contains(spec) || !path.exists() || scope.covers(&path))
        };
        let due: HashSet<_> = specs.into_iter().filter(is_due).collect();
        let expected = |entry: &Entry| {
            entry
                .spec
                .as_ref()
                .map_or(!is_spec_run, |spec| due.contains(spec))
        };
        let entries = self
            .backends
            .get(backend)
            .into_iter()
            .flatten()
            .filter(|_| !scope.filtered && scope.shard.is_none());
        entries
            .filter(|(id, entry)| !ran.contains(id.as_str()) && expected(entry))
            .map(|(id, _)| id.clone())
            .collect()
    }

    pub fn gate(&self, backends: &[&str], outcomes: &[Outcome], scope: &Scope) -> Gate {
        let mut gate = Gate {
            baseline: self.path.to_string_lossy().into(),
            ..Gate::default()
        };
        for &backend in backends {
            let entries = self.backends.get(backend);
            let vanished = self.vanished(backend, outcomes, scope);
            gate.not_run += entries.map_or(0, BTreeMap::len) - vanished.len();
            let gone = |id: &String| {
                Change::of(
                    ChangeKind::Vanished,
                    backend,
                    id,
                    "the specs no longer have it",
                )
            };
            gate.changes.extend(vanished.iter().map(gone));
            for outcome in outcomes
                .iter()
                .filter(|own| own.backend == backend && !own.left_out)
            {
                let entry = entries.and_then(|entries| entries.get(&outcome.id));
                gate.not_run -= usize::from(entry.is_some());
                gate.hold(entry, outcome, scope);
            }
        }
        gate.changes.sort_by_key(|change| change.kind);
        gate
    }

    /// Takes in the cases that passed. A figure that has moved only by noise stays as it is, which
    /// keeps diffs quiet, and stops small losses from adding up unseen.
    pub fn update(&mut self, backends: &[&str], outcomes: &[Outcome], scope: &Scope) {
        let folder = self.folder().to_owned();
        for &backend in backends {
            let vanished = self.vanished(backend, outcomes, scope);
            let entries = self.backends.entry(backend.into()).or_default();
            vanished.iter().for_each(|id| drop(entries.remove(id)));
            for outcome in outcomes
                .iter()
                .filter(|own| own.backend == backend && !own.left_out)
            {
                if matches!(
                    outcome.status,
                    Status::Unsupported | Status::Skip | Status::Xfail
                ) {
                    entries.remove(&outcome.id);
                } else if outcome.status == Status::Pass {
                    let old = entries
                        .remove(&outcome.id)
                        .filter(|old| old.inputs == inputs(outcome));
                    let old = old.map(|old| old.tensors).unwrap_or_default();
                    let mut tensors = if scope.forward_only {
                        old.clone()
                    } else {
                        BTreeMap::new()
                    };
                    for now in measured(outcome) {
                        let (rms, max) =
                            (Figure(rounded(now.rms.0)), Figure(rounded(now.max_abs.0)));
                        let kept = old
                            .get(now.name.as_str())
                            .filter(|old| movement(**old, now).is_none());
                        tensors.insert(
                            now.name.to_string(),
                            kept.copied().unwrap_or(Figures {
                                rms,
                                max,
                                n: rounded(now.independent.0) as u64,
                            }),
                        );
                    }
                    let spec = outcome
                        .spec
                        .as_ref()
                        .map(|spec| paths::relative(Path::new(spec), &folder));
                    entries.insert(
                        outcome.id.clone(),
                        Entry {
                            inputs: inputs(outcome),
                            spec,
                            tensors,
                        },
                    );
                }
            }
        }
    }

    /// JSON with one line for each case.
    pub fn text(&self) -> String {
        fn json(value: &impl Serialize) -> String {
            serde_json::to_string(value).expect("a baseline holds only what JSON can")
        }
        let backend = |(name, entries): (&String, &BTreeMap<String, Entry>)| {
            let lines: Vec<_> = entries
                .iter()
                .map(|(id, entry)| format!("      {}: {}", json(id), json(entry)))
                .collect();
            format!("    {}: {{\n{}\n    }}", json(name), lines.join(",\n"))
        };
        let backends: Vec<_> = self
            .backends
            .iter()
            .filter(|(_, entries)| !entries.is_empty())
            .map(backend)
            .collect();
        format!(
            "{{\n  \"format\": \"{FORMAT}\",\n  \"version\": {VERSION},\n  \"backends\": {{\n{}\n  }}\n}}\n",
            backends.join(",\n")
        )
    }
}

impl Gate {
    fn hold(&mut self, entry: Option<&Entry>, outcome: &Outcome, scope: &Scope) {
        let change =
            |kind, message: String| Change::of(kind, &outcome.backend, &outcome.id, message);
        let entry = match (entry, outcome.status) {
            (None, Status::Pass) => {
                return self
                    .changes
                    .push(change(ChangeKind::New, "not in the baseline".into()));
            }
            (
                Some(_),
                status @ (Status::Unsupported | Status::Unchecked | Status::Skip | Status::Xfail),
            ) => {
                return self.changes.push(change(
                    ChangeKind::Lost,
                    format!("it passed, and is now {status}"),
                ));
            }
            (Some(entry), _) if outcome.golden.is_some() && entry.inputs != inputs(outcome) => {
                return self.changes.push(change(
                    ChangeKind::Changed,
                    "its inputs have changed, so it was not compared".into(),
                ));
            }
            (Some(entry), _) if !outcome.tensors.is_empty() => entry,
            _ => return,
        };
        for (name, &before) in &entry.tensors {
            let of_tensor = |kind, message| Change {
                tensor: Some(name.clone()),
                ..change(kind, message)
            };
            let Some(now) = outcome
                .tensors
                .iter()
                .find(|now| now.name.as_str() == name && now.status != TensorStatus::Unchecked)
            else {
                let excused = scope.forward_only || outcome.status.is_failure();
                self.changes.extend(
                    (!excused)
                        .then(|| of_tensor(ChangeKind::Lost, "it is no longer checked".into())),
                );
                continue;
            };
            self.compared += 1;
            if let Some((kind, ratio, limit)) =
                movement(before, now).filter(|_| !now.rms.0.is_nan())
            {
                let (from, to) = (words::figure(before.rms.0), words::figure(now.rms.0));
                let message = format!(
                    "RMS error {from} → {to}, ×{} (noise is ×{} at most)",
                    words::short(ratio, 3),
                    words::short(limit, 3)
                );
                let (ratio, limit) = (Some(Figure(ratio)), Some(Figure(limit)));
                self.changes.push(Change {
                    before: Some(before.rms),
                    after: Some(now.rms),
                    ratio,
                    limit,
                    ..of_tensor(kind, message)
                });
            }
        }
    }

    pub fn tripped(&self) -> usize {
        self.changes
            .iter()
            .filter(|change| change.kind.trips())
            .count()
    }
}
