//! ONNX's own cases, exported into the golden store as `onnx-VERSION/KIND/NAME/`.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};
use std::{fs, io};

use rayon::prelude::*;
use serde::{Deserialize, Serialize};

use super::case::{self, Case};
use crate::backend::installed::is_newer;
use crate::base::digest::CHECKSUM_ALGORITHM;
use crate::golden::{EntryError, Store};
use crate::protocol::{CallError, CallErrorKind};

const EXPORTER: &str = include_str!("../../python/export_onnx.py");
const PREFIX: &str = "onnx-";
const FILE: &str = "suite.json";
const FORMAT: &str = "opcheck-onnx-suite";
const VERSION: u64 = 1;
const SHOWN_LINES: usize = 12;

/// The kind of the cases that are whole networks.
pub const MODELS: &str = "real";

#[derive(Serialize, Deserialize)]
struct Manifest {
    format: String,
    version: u64,
    checksum_algorithm: String,
    /// By `KIND/NAME`, the checksum of the names and contents of each case's files.
    cases: BTreeMap<String, String>,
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

    /// Those in the store, the latest release last.
    pub fn stored(store: &Store) -> Vec<Self> {
        let folders = case::entries(&store.root).unwrap_or_default();
        let releases = folders
            .iter()
            .filter_map(|f| f.file_name()?.to_str()?.strip_prefix(PREFIX));
        let mut suites: Vec<_> = releases.map(|release| Self::of(store, release)).collect();
        suites.retain(|suite| suite.folder.join(FILE).is_file());
        suites.sort_by(|a, b| {
            is_newer(&a.release, &b.release).cmp(&is_newer(&b.release, &a.release))
        });
        suites
    }

    pub fn name(&self) -> String {
        format!("{PREFIX}{}", self.release)
    }

    pub fn size(&self) -> u64 {
        let places = self
            .manifest()
            .map(|manifest| manifest.cases)
            .unwrap_or_default()
            .into_keys();
        let files =
            places.flat_map(|place| case::files(&self.folder.join(place)).unwrap_or_default());
        files
            .filter_map(|file| Some(file.metadata().ok()?.len()))
            .sum()
    }

    /// How many cases it has, without a look at them.
    pub fn count(&self) -> Result<usize, EntryError> {
        Ok(self.manifest()?.cases.len())
    }

    fn manifest(&self) -> Result<Manifest, EntryError> {
        let damaged = |why: String| EntryError::Damaged(format!("{FILE} {why}"));
        let bytes = fs::read(self.folder.join(FILE)).map_err(|error| match error.kind() {
            io::ErrorKind::NotFound => EntryError::Missing,
            _ => damaged(format!("cannot be read: {error}")),
        })?;
        let value: serde_json::Value = serde_json::from_slice(&bytes)
            .map_err(|error| damaged(format!("is not valid JSON: {error}")))?;
        if let Some(version) = value["version"]
            .as_u64()
            .filter(|&version| version > VERSION)
        {
            return Err(EntryError::Newer(version));
        }
        serde_json::from_value(value).map_err(|error| damaged(format!("is incomplete: {error}")))
    }

    /// The cases in the order of their ids, after a check of every byte.
    pub fn open(&self) -> Result<Vec<Case>, EntryError> {
        let manifest = self.manifest()?;
        let open = |(place, sum): (&String, &String)| {
            let (folder, damaged) = (self.folder.join(place), EntryError::Damaged);
            let is_plain = |part: &str| !part.starts_with('.') && !part.contains('/');
            let (kind, id) = place
                .split_once('/')
                .filter(|(kind, id)| !kind.is_empty() && is_plain(kind) && is_plain(id))
                .ok_or_else(|| damaged(format!("{FILE} names `{place}`, which is no case")))?;
            let case = Case {
                id: id.into(),
                folder,
                kind: kind.into(),
            };
            match case.checksum() {
                Ok(found) if found == *sum => Ok(case),
                Ok(_) => Err(damaged(format!("{place} does not match its checksum"))),
                Err(error) => Err(damaged(format!("cannot read {place}: {error}"))),
            }
        };
        let mut cases = manifest
            .cases
            .par_iter()
            .map(open)
            .collect::<Result<Vec<_>, _>>()?;
        cases.sort_by(|a, b| a.id.cmp(&b.id));
        Ok(cases)
    }

    /// Writes the cases of the `onnx` that this interpreter has, in place of any damaged ones.
    pub fn export(&self, store: &Store, python: &Path) -> Result<(), CallError> {
        let refuse = |why: String| {
            let (release, root) = (&self.release, store.root.display());
            let message = format!("cannot export the cases of onnx {release} to {root}: {why}");
            CallError::new(CallErrorKind::Setup, message)
        };
        let stuck = |error: io::Error| refuse(error.to_string());
        let draft = store.draft().map_err(stuck)?;
        let mut command = Command::new(python);
        command
            .args(["-c", EXPORTER])
            .arg(draft.path())
            .stdin(Stdio::null());
        let output = command.output().map_err(stuck)?;
        if !output.status.success() {
            let text = String::from_utf8_lossy(&output.stderr);
            let lines: Vec<_> = text.lines().collect();
            let detail = lines[lines.len().saturating_sub(SHOWN_LINES)..].join("\n");
            let why = format!("{} ended with {}", python.display(), output.status);
            return Err(CallError {
                detail,
                ..refuse(why)
            });
        }
        let sum = |case: Case| Ok((format!("{}/{}", case.kind, case.id), case.checksum()?));
        let cases = case::find(&[draft.path().into()]).map_err(refuse)?;
        let manifest = Manifest {
            format: FORMAT.into(),
            version: VERSION,
            checksum_algorithm: CHECKSUM_ALGORITHM.into(),
            cases: cases
                .into_par_iter()
                .map(sum)
                .collect::<io::Result<_>>()
                .map_err(stuck)?,
        };
        let text = serde_json::to_string_pretty(&manifest).map_err(|e| refuse(e.to_string()))?;
        fs::write(draft.path().join(FILE), text + "\n").map_err(stuck)?;

        // Another run may have finished the same export meanwhile, and be reading it.
        let settled = || fs::rename(draft.path(), &self.folder).is_ok() || self.open().is_ok();
        if !settled() && self.folder.join(FILE).is_file() {
            self.remove(store).map_err(stuck)?;
        }
        match self.folder.join(FILE).is_file() || settled() {
            true => Ok(()),
            false => Err(refuse(format!(
                "{} is in the way: remove it",
                self.folder.display()
            ))),
        }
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
