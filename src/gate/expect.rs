//! Expectations: the cases that a backend is known to fail or cannot run, each with a reason.

use std::path::{Path, PathBuf};

use super::patterns::{Pattern, Patterns};
use crate::case::Tolerances;
use crate::outcome::{BackendInfo, Status};
use crate::spec::node::{self, Node};
use crate::spec::{Document, DocumentError, tensor, tolerance};
use crate::tensor::DType;

/// The version of the format, which a file may state as `{version: 1, expectations: […]}`.
const VERSION: u64 = 1;
/// What `device: gpu` stands for, in the spellings of the frameworks.
const GPUS: &[&str] = &[
    "cuda", "mps", "metal", "nv", "amd", "hip", "cl", "webgpu", "rocm", "tensorrt",
];
/// Each spelling of an operating system, with the name that Rust gives it.
const SYSTEMS: &[(&str, &str)] = &[
    ("linux", "linux"),
    ("macos", "macos"),
    ("windows", "windows"),
    ("freebsd", "freebsd"),
    ("android", "android"),
    ("darwin", "macos"),
    ("osx", "macos"),
];

/// A file of expectations that cannot be read. It displays as a whole diagnostic, ready to print.
#[derive(Debug, thiserror::Error)]
#[error(transparent)]
pub struct ExpectError(#[from] DocumentError);

/// The expectations of all the files that were given, in order.
#[derive(Default)]
pub struct Expectations {
    entries: Vec<Expectation>,
    patterns: Patterns,
}

/// One entry of a file.
struct Expectation {
    file: PathBuf,
    status: Option<Status>,
    tolerances: Option<Tolerances>,
    reason: String,
    when: When,
}

/// Every condition that is given has to hold, by any one of its values.
#[derive(Default)]
struct When {
    backend: Vec<String>,
    device: Vec<String>,
    os: Vec<&'static str>,
    dtype: Vec<DType>,
    lacks: Vec<DType>,
}

/// What all the expectations together say of one case on one backend.
#[derive(Default)]
pub struct CaseExpectation {
    pub status: Option<ExpectedStatus>,
    /// These are laid over the spec's tolerances, in this order.
    pub overrides: Vec<ToleranceOverride>,
}

pub struct ExpectedStatus {
    /// `skip` or `xfail`.
    pub status: Status,
    pub reason: String,
}

pub struct ToleranceOverride {
    pub tolerances: Tolerances,
    pub reason: String,
}

/// The entries of a YAML document, which is either a list of them or a map that also states a version.
pub(super) fn entries(root: &Node) -> node::Result<&[Node]> {
    if root.entry("expectations").is_none() {
        return root.list().map_err(|_| root.not("a list of expectations"));
    }
    root.keys(&["version", "expectations"])?;
    if let Some(version) = root.get("version")
        && version.natural::<u64>()? > VERSION
    {
        return Err(version.problem("a later opcheck wrote this version", "upgrade opcheck"));
    }
    root.get("expectations").map_or(Ok(&[]), Node::list)
}

impl Expectations {
    pub fn is_empty(&self) -> bool {
        self.entries.is_empty()
    }

    pub fn add_file(&mut self, path: &Path) -> Result<(), ExpectError> {
        self.read(&Document::open(path)?)
    }

    /// Adds all of a document's entries, or none of them.
    pub fn read(&mut self, document: &Document) -> Result<(), ExpectError> {
        let added = Expectation::read_all(document).map_err(|error| document.mistake(error))?;
        for (entry, patterns) in added {
            self.patterns.add(self.entries.len(), patterns);
            self.entries.push(entry);
        }
        Ok(())
    }

    /// What is expected of a case. `name` is what patterns are searched in. A skip outranks an
    /// xfail, and of two entries with the same status the first gives the reason.
    pub fn for_case(&self, name: &str, dtypes: &[DType], backend: &BackendInfo) -> CaseExpectation {
        let mut expected = CaseExpectation::default();
        for index in self.patterns.search(name) {
            let entry = &self.entries[index];
            if !entry.when.suits_backend(backend) || !entry.when.suits_dtypes(dtypes) {
                continue;
            }
            let status_so_far = expected.status.as_ref().map(|known| known.status);
            if let Some(status) = entry.status
                && status_so_far.is_none_or(|known| known < status)
            {
                expected.status = Some(ExpectedStatus {
                    status,
                    reason: entry.reason.clone(),
                });
            }
            if let Some(tolerances) = &entry.tolerances {
                expected.overrides.push(ToleranceOverride {
                    tolerances: tolerances.clone(),
                    reason: entry.reason.clone(),
                });
            }
        }
        expected
    }

    /// Notes a case that the selection left out, so that its patterns are not reported as idle.
    pub fn pass_over(&self, name: &str) {
        self.patterns.search(name);
    }

    /// A sentence for each pattern that applies to one of these backends but has matched no case.
    pub fn idle(&self, backends: &[BackendInfo]) -> Vec<String> {
        let mut notes = Vec::new();
        for (index, pattern) in self.patterns.unmatched() {
            let entry = &self.entries[index];
            if backends
                .iter()
                .any(|backend| entry.when.suits_backend(backend))
            {
                let file = entry.file.display();
                notes.push(format!("the pattern `{pattern}` in {file} matches no case"));
            }
        }
        notes
    }
}

impl Expectation {
    fn read_all(document: &Document) -> node::Result<Vec<(Self, Vec<Pattern>)>> {
        let mut all = Vec::new();
        for root in &document.roots {
            for node in entries(root)? {
                all.push(Self::read(node, &document.path)?);
            }
        }
        Ok(all)
    }

    fn read(node: &Node, file: &Path) -> node::Result<(Self, Vec<Pattern>)> {
        node.keys(&["match", "status", "tolerance", "reason", "when"])?;
        let require = |key: &str, fix: &str| {
            node.get(key)
                .ok_or_else(|| node.problem(format!("`{key}` is missing"), fix))
        };
        let reason_node = require("reason", "say why, as in `reason: no float64`")?;
        require("match", "add patterns, as in `match: [^conv2d/]`")?;
        let patterns = read_items(node, "match", Pattern::read)?;
        let statuses = [("skip", Status::Skip), ("xfail", Status::Xfail)];
        let status = node.read("status", |node| node.word(&statuses))?;
        let tolerances = node.read("tolerance", tolerance::tolerances)?;
        let reason = reason_node.text()?;
        if reason.trim().is_empty() {
            return Err(reason_node.not("a reason"));
        }
        let when = node.read("when", When::read)?.unwrap_or_default();
        if status.is_none() && tolerances.is_none() {
            return Err(node.problem(
                "this expects nothing",
                "add `status: skip`, `status: xfail` or a `tolerance`",
            ));
        }
        let entry = Self {
            file: file.into(),
            status,
            tolerances,
            reason,
            when,
        };
        Ok((entry, patterns))
    }
}

/// Reads a key that holds a list or a single value. A missing key is an empty list.
fn read_items<T>(
    node: &Node,
    key: &str,
    read: impl Fn(&Node) -> node::Result<T>,
) -> node::Result<Vec<T>> {
    match node.get(key) {
        Some(values) => values.items().iter().map(read).collect(),
        None => Ok(Vec::new()),
    }
}

impl When {
    fn read(node: &Node) -> node::Result<Self> {
        node.keys(&["backend", "device", "os", "dtype", "lacks"])?;
        let lowercase = |node: &Node| node.text().map(|text| text.to_lowercase());
        let system = |node: &Node| node.with(node::Value::Str(lowercase(node)?)).word(SYSTEMS);
        Ok(Self {
            backend: read_items(node, "backend", Node::text)?,
            device: read_items(node, "device", lowercase)?,
            os: read_items(node, "os", system)?,
            dtype: read_items(node, "dtype", tensor::dtype)?,
            lacks: read_items(node, "lacks", tensor::dtype)?,
        })
    }

    /// Whether the conditions on the backend and the machine hold.
    fn suits_backend(&self, backend: &BackendInfo) -> bool {
        let device = backend.device.as_deref().unwrap_or_default().to_lowercase();
        let is_backend = |name: &String| *name == backend.name || *name == backend.framework;
        let is_lacked = |dtype: &DType| backend.lacks.iter().any(|name| name == dtype.name());
        holds(&self.backend, is_backend)
            && holds(&self.device, |name| names_device(name, &device))
            && holds(&self.os, |&name| name == std::env::consts::OS)
            && holds(&self.lacks, is_lacked)
    }

    fn suits_dtypes(&self, dtypes: &[DType]) -> bool {
        holds(&self.dtype, |dtype| dtypes.contains(dtype))
    }
}

/// A condition holds if it was not given, or if any of its values is true.
fn holds<T>(values: &[T], is_true: impl Fn(&T) -> bool) -> bool {
    values.is_empty() || values.iter().any(is_true)
}

/// `cuda:0` is named by itself, by `cuda` and by `gpu`. Both arguments are in lower case.
fn names_device(name: &str, device: &str) -> bool {
    let kind = device.split(':').next().unwrap_or_default();
    let kind = kind.trim_end_matches("executionprovider");
    name == device || name == kind || (name == "gpu" && GPUS.contains(&kind))
}
