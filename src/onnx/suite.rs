//! ONNX's own cases, exported into the golden store as `onnx-VERSION/KIND/NAME/`.

use std::collections::BTreeMap;
use std::ffi::OsStr;
use std::path::{Path, PathBuf};
use std::process::{Command, ExitStatus, Stdio};
use std::{fs, io};

use rayon::prelude::*;
use serde::{Deserialize, Serialize};

use super::case::{self, Case};
use super::error::CaseError;
use super::find::find_cases;
use crate::backend::installed::is_newer;
use crate::base::digest::CHECKSUM_ALGORITHM;
use crate::golden::{EntryError, Store};
use crate::protocol::{CallError, CallErrorKind};

const EXPORTER: &str = include_str!("../../python/export_onnx.py");
const PREFIX: &str = "onnx-";
const FILE: &str = "suite.json";
const FORMAT: &str = "opcheck-onnx-suite";
const VERSION: u64 = 1;
/// The number of lines that are shown from the end of a failed exporter's stderr.
const SHOWN_LINES: usize = 12;

/// The kind of the cases that are whole networks.
pub const MODELS: &str = "real";

#[derive(Serialize, Deserialize)]
struct Manifest {
    format: String,
    version: u64,
    checksum_algorithm: String,
    /// The checksum of each case, by `KIND/NAME`.
    cases: BTreeMap<String, String>,
}

impl Manifest {
    fn of(cases: &[Case]) -> io::Result<Self> {
        let entry = |case: &Case| Ok((format!("{}/{}", case.kind, case.id), case.checksum()?));
        Ok(Self {
            format: FORMAT.into(),
            version: VERSION,
            checksum_algorithm: CHECKSUM_ALGORITHM.into(),
            cases: cases.par_iter().map(entry).collect::<io::Result<_>>()?,
        })
    }
}

#[derive(Debug, thiserror::Error)]
enum ExportError {
    #[error("{python} ended with {status}")]
    Exporter {
        python: PathBuf,
        status: ExitStatus,
        /// The last lines of its stderr.
        stderr: String,
    },
    #[error("{folder} is in the way: remove it")]
    InTheWay { folder: PathBuf },
    #[error(transparent)]
    Case(#[from] CaseError),
    #[error(transparent)]
    Io(#[from] io::Error),
    #[error(transparent)]
    Json(#[from] serde_json::Error),
}

/// The place of one release's cases, whether or not they are there.
#[derive(Debug, Clone)]
pub struct Suite {
    /// The version of the `onnx` package.
    pub release: String,
    pub folder: PathBuf,
}

impl Suite {
    pub fn of(store: &Store, release: &str) -> Self {
        Self {
            release: release.into(),
            folder: store.root.join(format!("{PREFIX}{release}")),
        }
    }

    /// The suites in the store, the latest release last.
    pub fn stored(store: &Store) -> Vec<Self> {
        let mut suites = Vec::new();
        for folder in case::entries(&store.root).unwrap_or_default() {
            if let Some(name) = folder.file_name().and_then(OsStr::to_str)
                && let Some(release) = name.strip_prefix(PREFIX)
            {
                suites.push(Self::of(store, release));
            }
        }
        suites.retain(Self::has_manifest);
        suites.sort_by(|a, b| {
            let a_is_newer = is_newer(&a.release, &b.release);
            let b_is_newer = is_newer(&b.release, &a.release);
            a_is_newer.cmp(&b_is_newer)
        });
        suites
    }

    pub fn name(&self) -> String {
        format!("{PREFIX}{}", self.release)
    }

    /// The bytes in the files of its cases, as far as they can be read.
    pub fn size(&self) -> u64 {
        let Ok(manifest) = self.manifest() else {
            return 0;
        };
        let mut size = 0;
        for place in manifest.cases.keys() {
            for file in case::files(&self.folder.join(place)).unwrap_or_default() {
                size += file.metadata().map_or(0, |metadata| metadata.len());
            }
        }
        size
    }

    /// How many cases it has, without a look at them.
    pub fn count(&self) -> Result<usize, EntryError> {
        Ok(self.manifest()?.cases.len())
    }

    fn has_manifest(&self) -> bool {
        self.folder.join(FILE).is_file()
    }

    fn manifest(&self) -> Result<Manifest, EntryError> {
        let damaged = |why: String| EntryError::Damaged(format!("{FILE} {why}"));
        let bytes = fs::read(self.folder.join(FILE)).map_err(|error| match error.kind() {
            io::ErrorKind::NotFound => EntryError::Missing,
            _ => damaged(format!("cannot be read: {error}")),
        })?;
        let value: serde_json::Value = serde_json::from_slice(&bytes)
            .map_err(|error| damaged(format!("is not valid JSON: {error}")))?;
        if let Some(version) = value["version"].as_u64()
            && version > VERSION
        {
            return Err(EntryError::Newer(version));
        }
        serde_json::from_value(value).map_err(|error| damaged(format!("is incomplete: {error}")))
    }

    /// The cases in the order of their ids, after a check of every byte.
    pub fn open(&self) -> Result<Vec<Case>, EntryError> {
        let manifest = self.manifest()?;
        let mut cases = manifest
            .cases
            .par_iter()
            .map(|(place, checksum)| self.open_case(place, checksum))
            .collect::<Result<Vec<_>, _>>()?;
        cases.sort_by(|a, b| a.id.cmp(&b.id));
        Ok(cases)
    }

    /// The case that the manifest lists as `place`, if its files have this checksum.
    fn open_case(&self, place: &str, checksum: &str) -> Result<Case, EntryError> {
        let damaged = EntryError::Damaged;
        // A manifest must not lead out of the suite's folder.
        let is_plain = |part: &str| !part.starts_with('.') && !part.contains('/');
        let case = match place.split_once('/') {
            Some((kind, id)) if !kind.is_empty() && is_plain(kind) && is_plain(id) => Case {
                id: id.into(),
                folder: self.folder.join(place),
                kind: kind.into(),
            },
            _ => return Err(damaged(format!("{FILE} names `{place}`, which is no case"))),
        };
        match case.checksum() {
            Ok(found) if found == checksum => Ok(case),
            Ok(_) => Err(damaged(format!("{place} does not match its checksum"))),
            Err(error) => Err(damaged(format!("cannot read {place}: {error}"))),
        }
    }

    /// Writes the cases of the `onnx` that this interpreter has, in place of any damaged ones.
    pub fn export(&self, store: &Store, python: &Path) -> Result<(), CallError> {
        let Err(cause) = self.try_export(store, python) else {
            return Ok(());
        };
        let release = &self.release;
        let root = store.root.display();
        let message = format!("cannot export the cases of onnx {release} to {root}: {cause}");
        let mut error = CallError::new(CallErrorKind::Setup, message);
        if let ExportError::Exporter { stderr, .. } = cause {
            error.detail = stderr;
        }
        Err(error)
    }

    fn try_export(&self, store: &Store, python: &Path) -> Result<(), ExportError> {
        let draft = store.draft()?;
        run_exporter(python, draft.path())?;
        let cases = find_cases(&[draft.path().into()])?;
        let text = serde_json::to_string_pretty(&Manifest::of(&cases)?)?;
        fs::write(draft.path().join(FILE), text + "\n")?;

        // Another run may have finished the same export meanwhile, and be reading it.
        let move_into_place =
            || fs::rename(draft.path(), &self.folder).is_ok() || self.open().is_ok();
        if !move_into_place() && self.has_manifest() {
            self.remove(store)?;
        }
        if self.has_manifest() || move_into_place() {
            return Ok(());
        }
        Err(ExportError::InTheWay {
            folder: self.folder.clone(),
        })
    }

    /// Takes the folder away in one step, so that no run finds a part of it.
    pub fn remove(&self, store: &Store) -> io::Result<()> {
        fs::rename(&self.folder, store.draft()?.path().join("old"))
    }

    /// Whether this release of opcheck can tell that it wrote the folder.
    pub fn is_own(&self) -> bool {
        self.manifest()
            .is_ok_and(|manifest| manifest.format == FORMAT)
    }
}

/// Has the interpreter write the cases of its `onnx` into `folder`.
fn run_exporter(python: &Path, folder: &Path) -> Result<(), ExportError> {
    let output = Command::new(python)
        .args(["-c", EXPORTER])
        .arg(folder)
        .stdin(Stdio::null())
        .output()?;
    if output.status.success() {
        return Ok(());
    }
    let stderr = String::from_utf8_lossy(&output.stderr);
    let lines: Vec<_> = stderr.lines().collect();
    let first_shown = lines.len().saturating_sub(SHOWN_LINES);
    Err(ExportError::Exporter {
        python: python.into(),
        status: output.status,
        stderr: lines[first_shown..].join("\n"),
    })
}
