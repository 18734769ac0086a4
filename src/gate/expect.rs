//! Expectations: the cases that a backend is known to fail or cannot run, each with a reason.

use std::cell::Cell;
use std::path::Path;

use regex::Regex;

use crate::case::Tolerances;
use crate::outcome::{BackendInfo, Status};
use crate::spec::node::{self, Node};
use crate::spec::{Document, tensor, tolerance};
use crate::tensor::DType;

/// The version of the format, which a file may state as `{version: 1, expectations: […]}`.
const VERSION: u64 = 1;
/// What `device: gpu` stands for, in the spellings of the frameworks.
const GPUS: &[&str] = &[
    "cuda", "mps", "metal", "nv", "amd", "hip", "cl", "webgpu", "rocm", "tensorrt",
];
const SYSTEMS: &[&str] = &["linux", "macos", "windows", "freebsd", "android"];

#[derive(Default)]
pub struct Expectations(Vec<Entry>);

struct Entry {
    file: String,
    /// Each with whether it has matched a case.
    patterns: Vec<(Regex, Cell<bool>)>,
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
    os: Vec<String>,
    dtype: Vec<DType>,
    lacks: Vec<DType>,
}

/// What is expected of one case.
#[derive(Default)]
pub struct Expected {
    /// `skip` or `xfail`, and the reason.
    pub status: Option<(Status, String)>,
    /// In the order in which they are laid over the spec's, each with its reason.
    pub tolerances: Vec<(Tolerances, String)>,
}

/// The entries of a file, in either of its two shapes.
pub fn entries(root: &Node) -> node::Result<&[Node]> {
    if root.entry("expectations").is_none() {
        return if root.is_null() {
            Ok(&[])
        } else {
            root.list().map_err(|_| root.not("a list of expectations"))
        };
    }
    root.keys(&["version", "expectations"])?;
    match root.get("version") {
        Some(version) if version.natural::<u64>()? > VERSION => {
            Err(version.problem("a later opcheck wrote this version", "upgrade opcheck"))
        }
        _ => root.get("expectations").map_or(Ok(&[]), Node::list),
    }
}

impl Expectations {
    /// An error is ready to print.
    pub fn add(&mut self, path: &Path) -> Result<(), String> {
        self.read(&Document::open(path)?)
    }

    pub fn read(&mut self, document: &Document) -> Result<(), String> {
        let path = &document.path;
        let read = |all: &[Node]| {
            all.iter()
                .map(|node| Entry::read(node, path))
                .collect::<node::Result<Vec<_>>>()
        };
        self.0.extend(
            entries(&document.root)
                .and_then(read)
                .map_err(|problem| document.error(&problem))?,
        );
        Ok(())
    }

    /// `name` is what patterns are searched in. A skip outranks an xfail.
    pub fn of(&self, name: &str, dtypes: &[DType], party: &BackendInfo) -> Expected {
        let mut expected = Expected::default();
        for entry in &self.0 {
            let hits = entry
                .patterns
                .iter()
                .filter(|(pattern, _)| pattern.is_match(name));
            let matched = hits.map(|(_, matched)| matched.set(true)).count() > 0;
            let When { dtype, .. } = &entry.when;
            if !matched
                || !entry.when.suits(party)
                || !(dtype.is_empty() || dtypes.iter().any(|own| dtype.contains(own)))
            {
                continue;
            }
            if let Some(status) = entry.status.filter(|&status| {
                expected
                    .status
                    .as_ref()
                    .is_none_or(|known| known.0 < status)
            }) {
                expected.status = Some((status, entry.reason.clone()));
            }
            expected.tolerances.extend(
                entry
                    .tolerances
                    .clone()
                    .map(|tolerances| (tolerances, entry.reason.clone())),
            );
        }
        expected
    }

    /// Notes a case that the selection left out, whose patterns are not idle for that.
    pub fn pass_over(&self, name: &str) {
        let patterns = self.0.iter().flat_map(|entry| &entry.patterns);
        patterns
            .filter(|(pattern, matched)| !matched.get() && pattern.is_match(name))
            .for_each(|(_, matched)| matched.set(true));
    }

    /// A sentence for each pattern that applies to one of these backends but has matched no case.
    pub fn idle(&self, parties: &[BackendInfo]) -> Vec<String> {
        let entries = self
            .0
            .iter()
            .filter(|entry| parties.iter().any(|party| entry.when.suits(party)));
        let idle = entries.flat_map(|entry| {
            entry
                .patterns
                .iter()
                .filter(|own| !own.1.get())
                .map(move |own| (entry, &own.0))
        });
        idle.map(|(entry, pattern)| {
            format!("the pattern `{pattern}` in {} matches no case", entry.file)
        })
        .collect()
    }
}

impl Entry {
    fn read(node: &Node, path: &Path) -> node::Result<Self> {
        node.keys(&["match", "status", "tolerance", "reason", "when"])?;
        let required = |key: &str, fix: &str| {
            node.get(key)
                .ok_or_else(|| node.problem(format!("`{key}` is missing"), fix))
        };
        let pattern = |node: &Node| {
            let invalid = |error: regex::Error| {
                let why = error
                    .to_string()
                    .lines()
                    .last()
                    .unwrap_or_default()
                    .trim_start_matches("error: ")
                    .to_owned();
                node.problem(
                    format!("this is no regular expression: {why}"),
                    r"write `\[` for a bracket, in single quotes",
                )
            };
            Ok((
                Regex::new(&node.text()?).map_err(invalid)?,
                Cell::new(false),
            ))
        };
        let reason = required("reason", "say why, as in `reason: no float64`")?;
        let entry = Self {
            file: path.to_string_lossy().into(),
            patterns: required("match", "add patterns, as in `match: [^conv2d/]`")?
                .items()
                .iter()
                .map(pattern)
                .collect::<node::Result<_>>()?,
            status: node.read("status", |node| {
                node.word(&[("skip", Status::Skip), ("xfail", Status::Xfail)])
            })?,
            tolerances: node.read("tolerance", tolerance::tolerances)?,
            reason: Some(reason.text()?)
                .filter(|text| !text.trim().is_empty())
                .ok_or_else(|| reason.not("a reason"))?,
            when: node.read("when", When::read)?.unwrap_or_default(),
        };
        match entry.status.is_some() || entry.tolerances.is_some() {
            true => Ok(entry),
            false => Err(node.problem(
                "this expects nothing",
                "add `status: skip`, `status: xfail` or a `tolerance`",
            )),
        }
    }
}

impl When {
    fn read(node: &Node) -> node::Result<Self> {
        node.keys(&["backend", "device", "os", "dtype", "lacks"])?;
        let items = |key| node.get(key).map_or(&[][..], Node::items).iter();
        let systems: Vec<_> = SYSTEMS
            .iter()
            .map(|&name| (name, name.to_owned()))
            .chain([("darwin", "macos".into()), ("osx", "macos".into())])
            .collect();
        let system = |node: &Node| {
            node.with(node::Value::Str(node.text()?.to_lowercase()))
                .word(&systems)
        };
        Ok(Self {
            backend: items("backend")
                .map(Node::text)
                .collect::<node::Result<_>>()?,
            device: items("device")
                .map(|node| Ok(node.text()?.to_lowercase()))
                .collect::<node::Result<_>>()?,
            os: items("os").map(system).collect::<node::Result<_>>()?,
            dtype: items("dtype")
                .map(tensor::dtype)
                .collect::<node::Result<_>>()?,
            lacks: items("lacks")
                .map(tensor::dtype)
                .collect::<node::Result<_>>()?,
        })
    }

    /// Whether the conditions on the backend and the machine hold.
    fn suits(&self, party: &BackendInfo) -> bool {
        fn any<T>(values: &[T], holds: impl Fn(&T) -> bool) -> bool {
            values.is_empty() || values.iter().any(holds)
        }
        let device = party.device.as_deref().unwrap_or_default().to_lowercase();
        let kind = device
            .split(':')
            .next()
            .unwrap_or_default()
            .trim_end_matches("executionprovider");
        any(&self.backend, |name| {
            *name == party.name || *name == party.framework
        }) && any(&self.device, |name| {
            *name == device || name == kind || (name == "gpu" && GPUS.contains(&kind))
        }) && any(&self.os, |name| name == std::env::consts::OS)
            && any(&self.lacks, |dtype| {
                party.lacks.iter().any(|lacked| lacked == dtype.name())
            })
    }
}
