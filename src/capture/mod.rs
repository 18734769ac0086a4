//! `opcheck capture`: the calls of a real program or graph, as specs. See `docs/capture.md`.

mod record;

use std::collections::{BTreeMap, BTreeSet};
use std::path::{Path, PathBuf};
use std::{fs, io};

use indexmap::IndexMap;
use record::{Record, RecordedCall};
use tempfile::TempDir;

use crate::base::files::{self, WriteError};
use crate::base::interrupt::{self, Cleanup, Guard};
use crate::base::words;
use crate::case::Draft;
use crate::ops;
use crate::repro::{self, ReproError};
use crate::spec::literal::comment;

macro_rules! sources {
    ($($name:literal),*) => { &[$(($name, include_str!(concat!("../../python/capture/", $name)))),*] };
}

/// The name and the text of each recorder's file.
const SOURCES: &[(&str, &str)] = sources![
    "sitecustomize.py",
    "opcheck_record.py",
    "opcheck_torch_calls.py",
    "opcheck_torch_context.py",
    "opcheck_onnx_nodes.py",
    "opcheck_onnx_ops.py"
];

const AFTER_IMPORT: &str = include_str!("../../python/opcheck_worker/after_import.py");
/// How many of the modules that made a call its case names.
const MODULES_SHOWN: usize = 8;

#[derive(Debug, thiserror::Error)]
pub enum CaptureError {
    #[error("cannot read the records: {0}")]
    Records(#[source] io::Error),
    #[error(transparent)]
    Case(#[from] ReproError),
    #[error(transparent)]
    Write(#[from] WriteError),
}

/// A spec that was written, and the number of its cases.
pub struct SpecFile {
    pub path: PathBuf,
    pub cases: usize,
}

/// A temporary folder with the recorders in it, where they also leave their records.
pub struct Recording {
    folder: TempDir,
    /// It removes the folder if opcheck is interrupted.
    _guard: Guard,
}

#[derive(Default)]
pub struct Captured {
    /// Each file, and the number of its cases.
    pub written: Vec<SpecFile>,
    /// For each op, why some of its calls are in no spec. An op that the catalog lacks has no
    /// reasons.
    pub missed: BTreeMap<String, BTreeSet<String>>,
}

impl Recording {
    /// With `keeps_tensors`, the cases get real values in place of ranges.
    pub fn new(keeps_tensors: bool) -> io::Result<Self> {
        let (folder, _guard) = interrupt::guarded(|| {
            let folder = TempDir::with_prefix("opcheck-capture-")?;
            let cleanup = Cleanup::Folder(folder.path().into());
            Ok::<_, io::Error>((folder, cleanup))
        })?;
        for (name, text) in SOURCES {
            fs::write(folder.path().join(name), text)?;
        }
        fs::write(folder.path().join("opcheck_after_import.py"), AFTER_IMPORT)?;
        if keeps_tensors {
            fs::write(folder.path().join("keep-tensors"), "")?;
        }
        fs::write(
            folder.path().join("catalog.json"),
            serde_json::to_vec(&parameter_names())?,
        )?;
        Ok(Self { folder, _guard })
    }

    pub fn path(&self) -> &Path {
        self.folder.path()
    }

    /// The records of every process, each of which has a file of its own.
    fn records(&self) -> io::Result<Vec<Record>> {
        let mut files = Vec::new();
        for entry in fs::read_dir(self.path())? {
            let path = entry?.path();
            if path.extension().is_some_and(|end| end == "jsonl") {
                files.push(path);
            }
        }
        files.sort();
        let mut records = Vec::new();
        for file in files {
            records.extend(fs::read_to_string(file)?.lines().map(Record::parse));
        }
        Ok(records)
    }

    /// Writes a spec for each op into `out`, with a case for each distinct call. Each spec says
    /// that it was captured from `origin`.
    pub fn write(&self, out: &Path, origin: &str) -> Result<Captured, CaptureError> {
        let mut captured = Captured::default();
        let mut calls = IndexMap::<String, RecordedCall>::new();
        for record in self.records().map_err(CaptureError::Records)? {
            match record {
                Record::Missed { op, why } => captured.add_miss(&op, why),
                Record::Call(call) => {
                    calls
                        .entry(call.key())
                        .and_modify(|known| known.widen(&call))
                        .or_insert(call);
                }
            }
        }

        let mut cases_by_op = BTreeMap::<&str, Vec<String>>::new();
        for call in calls.values() {
            match call.draft(self.path()) {
                Ok(draft) => {
                    let cases = cases_by_op.entry(&call.op).or_default();
                    let text = case_text(&draft, cases.len() + 1, out)?;
                    cases.push(origin_comment(&call.modules) + &text);
                }
                Err(error) => captured.add_miss(&call.op, error.to_string()),
            }
        }

        let heading = comment(&format!("Captured from {origin}"));
        for (op, cases) in cases_by_op {
            let path = out.join(format!("{op}.yaml"));
            let text = format!("{heading}op: {op}\ncases:\n{}", cases.concat());
            files::write(&path, text.as_bytes())?;
            captured.written.push(SpecFile {
                path,
                cases: cases.len(),
            });
        }
        Ok(captured)
    }
}

/// The catalog as the recorders need it: the parameters of each op, in order.
fn parameter_names() -> BTreeMap<&'static str, Vec<&'static str>> {
    let mut catalog = BTreeMap::new();
    for op in ops::all() {
        catalog.insert(op.name, op.params.iter().map(|param| param.name).collect());
    }
    catalog
}

fn origin_comment(modules: &[String]) -> String {
    if modules.is_empty() {
        return String::new();
    }
    let names = words::list_first(modules, MODULES_SHOWN);
    let text = comment(&format!("From {names}"));
    textwrap::indent(&text, "  ")
}

/// An item of a spec's `cases`, named by its number and its first input's shape. Its large tensors
/// are saved in `folder`.
fn case_text(draft: &Draft, number: usize, folder: &Path) -> Result<String, ReproError> {
    let sizes: Vec<_> = draft.inputs[0].shape.iter().map(usize::to_string).collect();
    let name = if sizes.is_empty() {
        format!("{number}-scalar")
    } else {
        format!("{number}-{}", sizes.join("x"))
    };
    let id = format!("{}/{name}", draft.op.name);
    let spec = repro::spec_text(folder, &id, draft)?;
    // The first line names the op, which the file does once for all its cases.
    let (_, keys) = spec.split_once('\n').unwrap_or_default();
    Ok(format!(
        "  - name: {name}\n{}",
        textwrap::indent(keys, "    ")
    ))
}

impl Captured {
    fn add_miss(&mut self, op: &str, why: String) {
        let reasons = self.missed.entry(op.into()).or_default();
        if !why.is_empty() {
            reasons.insert(why);
        }
    }
}
