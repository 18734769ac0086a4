//! The baseline: a file that holds each passing tensor's error on each backend.

use std::collections::{BTreeMap, HashMap, HashSet};
use std::path::{Path, PathBuf};
use std::{fs, io};

use serde::{Deserialize, Serialize};

use super::entry::Entry;
use crate::base::paths::settled;
use crate::base::words;
use crate::outcome::{Outcome, Scope, Status};
use crate::spec::Loaded;

const FORMAT: &str = "opcheck-baseline";
const VERSION: u64 = 2;
const BYTE_ORDER_MARK: &[u8] = "\u{feff}".as_bytes();

#[derive(Debug, thiserror::Error)]
pub enum BaselineError {
    #[error("cannot read the baseline {}: {source}; --save-baseline writes one", path.display())]
    Io { path: PathBuf, source: io::Error },
    #[error("cannot read the baseline {}: {source}", path.display())]
    Json {
        path: PathBuf,
        source: serde_json::Error,
    },
    #[error("cannot read the baseline {}: --save-baseline did not write it", path.display())]
    OtherFormat { path: PathBuf },
    #[error(
        "cannot read the baseline {}: it has version {version}, from a later opcheck",
        path.display()
    )]
    LaterVersion { path: PathBuf, version: u64 },
    #[error(
        "the baseline {} has no figures for `{backend}` ({}): add them with --save-baseline",
        path.display(),
        describe_backends(known)
    )]
    UnknownBackend {
        path: PathBuf,
        backend: String,
        known: Vec<String>,
    },
    #[error(
        "{} was not saved: its case `{id}` is that of {}, and {spec} has a case of that id too; \
         give one of the specs a top-level `name`, or a baseline of its own",
        path.display(),
        owner.display()
    )]
    IdOfOtherSpec {
        path: PathBuf,
        id: String,
        owner: PathBuf,
        spec: String,
    },
}

fn describe_backends(names: &[String]) -> String {
    if names.is_empty() {
        return "it is empty".into();
    }
    let quoted = names.iter().map(|name| format!("`{name}`"));
    format!("it has {}", words::list(quoted, "and"))
}

#[derive(Debug, Default, Deserialize)]
pub struct Baseline {
    #[serde(skip)]
    path: PathBuf,
    backends: BTreeMap<String, Entries>,
}

/// One backend's cases, by id.
type Entries = BTreeMap<String, Entry>;

/// One backend's outcomes, less those that the selection left out.
pub(super) fn selected<'a>(
    backend: &'a str,
    outcomes: &'a [Outcome],
) -> impl Iterator<Item = &'a Outcome> {
    outcomes
        .iter()
        .filter(move |outcome| outcome.backend == backend && !outcome.left_out)
}

impl Baseline {
    pub fn read(path: &Path) -> Result<Self, BaselineError> {
        let invalid = |source| BaselineError::Json {
            path: path.into(),
            source,
        };
        let bytes = fs::read(path).map_err(|source| BaselineError::Io {
            path: path.into(),
            source,
        })?;
        let bytes = bytes.strip_prefix(BYTE_ORDER_MARK).unwrap_or(&bytes);
        let value: serde_json::Value = serde_json::from_slice(bytes).map_err(invalid)?;
        let version = match value["version"].as_u64() {
            Some(version) if value["format"] == FORMAT => version,
            _ => return Err(BaselineError::OtherFormat { path: path.into() }),
        };
        if version > VERSION {
            return Err(BaselineError::LaterVersion {
                path: path.into(),
                version,
            });
        }
        let mut baseline: Self = serde_json::from_value(value).map_err(invalid)?;
        baseline.path = path.into();
        Ok(baseline)
    }

    /// Reads a baseline that is to be saved. The file may be missing or empty, but a file with
    /// anything else in it is never overwritten.
    pub fn read_or_new(path: &Path) -> Result<Self, BaselineError> {
        if fs::metadata(path).is_ok_and(|file| file.len() > 0) {
            return Self::read(path);
        }
        Ok(Self {
            path: path.into(),
            ..Self::default()
        })
    }

    /// Refuses a backend that has no figures here, so that a gate cannot pass by a misspelling.
    pub fn require_backend(&self, backend: &str) -> Result<(), BaselineError> {
        if self.backends.contains_key(backend) {
            return Ok(());
        }
        Err(BaselineError::UnknownBackend {
            path: self.path.clone(),
            backend: backend.into(),
            known: self.backends.keys().cloned().collect(),
        })
    }

    pub(super) fn path(&self) -> &Path {
        &self.path
    }

    fn folder(&self) -> &Path {
        self.path.parent().unwrap_or(Path::new(""))
    }

    pub(super) fn entries(&self, backend: &str) -> Option<&Entries> {
        self.backends.get(backend)
    }

    /// The ids of the cases that this run would have had, if they were still in their specs.
    pub(super) fn vanished(
        &self,
        backend: &str,
        outcomes: &[Outcome],
        scope: &Scope,
    ) -> Vec<String> {
        // A filter or a shard may be why a case did not run.
        if scope.filtered || scope.shard.is_some() {
            return Vec::new();
        }
        let Some(entries) = self.entries(backend) else {
            return Vec::new();
        };
        let mut ran = HashSet::new();
        let mut ran_specs = false;
        for outcome in outcomes {
            if outcome.backend == backend {
                ran.insert(outcome.id.as_str());
                ran_specs |= outcome.spec.is_some();
            }
        }
        // A run of specs answers for the cases of some specs, and any other run for the cases that
        // have no spec.
        let due_specs = ran_specs.then(|| self.due_specs(entries, &ran, scope));
        let is_due = |entry: &Entry| match (&due_specs, &entry.spec) {
            (Some(due), Some(spec)) => due.contains(spec.as_str()),
            (None, None) => true,
            _ => false,
        };
        entries
            .iter()
            .filter(|(id, entry)| !ran.contains(id.as_str()) && is_due(entry))
            .map(|(id, _)| id.clone())
            .collect()
    }

    /// The specs whose every case the run should have had: those that its paths cover, those that
    /// are gone, and those of which it ran any case, perhaps from a copy of the file.
    fn due_specs<'a>(
        &self,
        entries: &'a Entries,
        ran: &HashSet<&str>,
        scope: &Scope,
    ) -> HashSet<&'a str> {
        let mut specs = HashSet::new();
        let mut begun = HashSet::new();
        for (id, entry) in entries {
            let Some(spec) = entry.spec.as_deref() else {
                continue;
            };
            specs.insert(spec);
            if ran.contains(id.as_str()) {
                begun.insert(spec);
            }
        }
        specs.retain(|spec| {
            let path = self.folder().join(spec);
            begun.contains(spec) || !path.exists() || scope.covers(&path)
        });
        specs
    }

    /// Refuses a case whose entry belongs to another spec, if that spec still has a case of this id.
    fn check_owners(&self, backend: &str, outcomes: &[Outcome]) -> Result<(), BaselineError> {
        let Some(entries) = self.entries(backend) else {
            return Ok(());
        };
        let mut ids_by_specs = HashMap::new();
        for outcome in selected(backend, outcomes) {
            let owner = entries
                .get(&outcome.id)
                .and_then(|entry| entry.spec.as_ref());
            let Some(owner) = owner else { continue };
            let Some(spec) = &outcome.spec else { continue };
            let taken = ids_by_specs
                .entry((owner, spec))
                .or_insert_with(|| ids_of_other_spec(&self.folder().join(owner), Path::new(spec)));
            if taken.contains(&outcome.id) {
                return Err(BaselineError::IdOfOtherSpec {
                    path: self.path.clone(),
                    id: outcome.id.clone(),
                    owner: self.folder().join(owner),
                    spec: spec.clone(),
                });
            }
        }
        Ok(())
    }

    /// Takes in the cases that passed. A figure that has moved only by noise stays as it is, which
    /// keeps diffs quiet, and stops small losses from adding up unseen.
    pub fn update(
        &mut self,
        backends: &[&str],
        outcomes: &[Outcome],
        scope: &Scope,
    ) -> Result<(), BaselineError> {
        for backend in backends {
            self.check_owners(backend, outcomes)?;
        }
        let folder = self.folder().to_owned();
        for &backend in backends {
            let vanished = self.vanished(backend, outcomes, scope);
            let entries = self.backends.entry(backend.into()).or_default();
            for id in &vanished {
                entries.remove(id);
            }
            for outcome in selected(backend, outcomes) {
                match outcome.status {
                    Status::Pass => {
                        let old = entries.remove(&outcome.id);
                        let entry = Entry::of(outcome, old, scope, &folder);
                        entries.insert(outcome.id.clone(), entry);
                    }
                    Status::Skip | Status::Xfail => {
                        if let Some(entry) = entries.get_mut(&outcome.id) {
                            entry.excused = true;
                        }
                    }
                    _ => {}
                }
            }
        }
        Ok(())
    }

    /// The file's text: JSON with one line for each case.
    pub fn text(&self) -> String {
        let backends: Vec<_> = self
            .backends
            .iter()
            .filter(|(_, entries)| !entries.is_empty())
            .map(|(name, entries)| backend_text(name, entries))
            .collect();
        format!(
            "{{\n  \"format\": \"{FORMAT}\",\n  \"version\": {VERSION},\n  \"backends\": {{\n{}\n  }}\n}}\n",
            backends.join(",\n")
        )
    }
}

/// The ids of the cases in `owner`, if it is another file than `spec`. A report that is merged may
/// name its spec by a path on another machine, and that is no other file.
fn ids_of_other_spec(owner: &Path, spec: &Path) -> HashSet<String> {
    if !spec.exists() || settled(owner) == settled(spec) {
        return HashSet::new();
    }
    let cases = Loaded::from_files(&[owner.into()]).cases;
    cases.into_iter().map(|case| case.id).collect()
}

fn backend_text(name: &str, entries: &Entries) -> String {
    let lines: Vec<_> = entries
        .iter()
        .map(|(id, entry)| format!("      {}: {}", json(id), json(entry)))
        .collect();
    format!("    {}: {{\n{}\n    }}", json(&name), lines.join(",\n"))
}

fn json(value: &impl Serialize) -> String {
    serde_json::to_string(value).expect("a baseline holds only what JSON can")
}

#[cfg(test)]
mod tests {
    use super::*;

    fn passed(id: &str, spec: Option<&Path>) -> Outcome {
        Outcome {
            id: id.into(),
            backend: "torch".into(),
            status: Status::Pass,
            spec: spec.map(|spec| spec.to_string_lossy().into()),
            ..Outcome::default()
        }
    }

    #[test]
    fn a_case_has_vanished_only_if_the_run_should_have_had_it() {
        let folder = tempfile::tempdir().unwrap();
        let [begun, named, other, gone] =
            ["begun", "named", "other", "gone"].map(|name| folder.path().join(name));
        for spec in [&begun, &named, &other] {
            fs::write(spec, "").unwrap();
        }
        let saved = [
            passed("begun/1", Some(&begun)),
            passed("begun/2", Some(&begun)),
            passed("named", Some(&named)),
            passed("other", Some(&other)),
            passed("gone", Some(&gone)),
            passed("onnx/1", None),
            passed("onnx/2", None),
        ];
        let mut scope = Scope {
            paths: vec![named.to_string_lossy().into()],
            ..Scope::default()
        };
        let mut baseline = Baseline::read_or_new(&folder.path().join("baseline.json")).unwrap();
        baseline.update(&["torch"], &saved, &scope).unwrap();

        let spec_run = [passed("begun/1", Some(&begun))];
        let onnx_run = [passed("onnx/1", None)];
        assert_eq!(
            baseline.vanished("torch", &spec_run, &scope),
            ["begun/2", "gone", "named"]
        );
        assert_eq!(baseline.vanished("torch", &onnx_run, &scope), ["onnx/2"]);
        scope.filtered = true;
        assert!(baseline.vanished("torch", &spec_run, &scope).is_empty());
    }
}
