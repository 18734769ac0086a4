//! Who ran what: the top of a report.

use std::collections::BTreeMap;
use std::fmt::Display;
use std::path::Path;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::backend::Backend;
use crate::base::digest::sha256;
use crate::base::paths::settled;
use crate::protocol::CallError;

/// A backend, as a run's header names it.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[schemars(rename = "Party")]
pub struct BackendInfo {
    pub name: String,
    pub framework: String,
    pub version: Option<String>,
    pub device: Option<String>,
    /// Settings that bear on precision, and the backend's own environment variables.
    pub notes: Vec<String>,
    /// The dtypes that it says it does not have.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub lacks: Vec<String>,
}

#[derive(Debug, Clone, Default, Serialize, Deserialize, JsonSchema)]
pub struct Header {
    pub candidates: Vec<BackendInfo>,
    pub references: Vec<BackendInfo>,
    /// No backend was named, so the candidate is PyTorch's own CPU kernels.
    pub by_default: bool,
    /// A probe's seed. Each case has its own.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub seed: Option<u64>,
    pub scope: Scope,
}

/// Which cases the run was asked for.
#[derive(Debug, Clone, Default, Serialize, Deserialize, JsonSchema)]
pub struct Scope {
    pub paths: Vec<String>,
    pub recursive: bool,
    /// Whether a flag other than `--shard` may have left cases out.
    pub filtered: bool,
    pub forward_only: bool,
    pub shard: Option<Shard>,
}

#[derive(Debug, Clone, Serialize, Deserialize, JsonSchema)]
pub struct Shard {
    /// From 1.
    pub index: usize,
    pub count: usize,
    /// A hash of the ids that were shared out.
    pub of: String,
    /// A checksum of each part of those cases, such as their inputs.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub contents: BTreeMap<String, String>,
    /// The options that bear on verdicts, by their flags.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub options: BTreeMap<String, String>,
}

impl BackendInfo {
    /// Starts the backend, if it is not running.
    pub fn of(backend: &mut Backend) -> Result<Self, CallError> {
        let ready = backend.ready()?.clone();
        let mut notes = ready.notes;
        for (name, value) in &backend.address.env {
            notes.push(format!("{name}={value}"));
        }
        Ok(Self {
            name: backend.address.label.clone(),
            framework: ready.framework,
            version: Some(ready.version),
            device: Some(ready.device),
            notes,
            lacks: ready.lacks,
        })
    }
}

impl Shard {
    /// The value of an option that was not given.
    const UNSET: &str = "not set";

    pub fn new<'a>(index: usize, count: usize, ids: impl Iterator<Item = &'a str>) -> Self {
        Self {
            index,
            count,
            of: Self::hash(ids),
            contents: BTreeMap::new(),
            options: BTreeMap::new(),
        }
    }

    /// The value of [`Self::of`] for these ids, in any order.
    pub fn hash<'a>(ids: impl Iterator<Item = &'a str>) -> String {
        let mut ids: Vec<_> = ids.collect();
        ids.sort_unstable();
        ids.dedup();
        sha256(ids.join("\n").as_bytes())[..16].into()
    }

    pub fn set(&mut self, flag: &str, value: impl Display) {
        self.options.insert(flag.into(), value.to_string());
    }

    pub fn set_flag(&mut self, flag: &str, is_set: bool) {
        self.set(flag, if is_set { "set" } else { Self::UNSET });
    }

    /// Records an option that may be given any number of times.
    pub fn set_all(&mut self, flag: &str, values: impl IntoIterator<Item = impl Display>) {
        let values: Vec<_> = values.into_iter().map(|value| value.to_string()).collect();
        if values.is_empty() {
            self.set(flag, Self::UNSET);
        } else {
            self.set(flag, values.join(", "));
        }
    }
}

impl Scope {
    /// Whether the run's paths take in this spec file.
    pub fn covers(&self, spec: &Path) -> bool {
        let spec = settled(spec);
        self.paths.iter().any(|path| {
            let path = settled(Path::new(path));
            if self.recursive {
                spec.starts_with(&path)
            } else {
                spec == path || spec.parent() == Some(&path)
            }
        })
    }
}
