//! Refuses output flags that would replace a file which the command reads, or each other's files.

use std::collections::{BTreeSet, HashSet};
use std::path::{Path, PathBuf};

use super::args::GateArgs;
use crate::base::paths::settled;
use crate::repro;
use crate::spec::Loaded;

const SAVE_BASELINE: &str = "--save-baseline";
const WRITE_EXPECT: &str = "--write-expect";

#[derive(Debug, thiserror::Error)]
pub enum ProtectError {
    #[error("{} is not an empty folder: remove it, or choose another with --out", .0.display())]
    FolderInUse(PathBuf),
    #[error("{flag} {} would replace a file that this command uses: choose another name", path.display())]
    ReplacesInput { flag: &'static str, path: PathBuf },
    #[error("{flag} {} would replace what {other} writes there: choose another name", path.display())]
    ReplacesOutput {
        flag: &'static str,
        path: PathBuf,
        other: &'static str,
    },
    #[error("{flag} {} would replace {}, which a spec reads: choose another folder", folder.display(), file.display())]
    FolderHoldsInput {
        flag: &'static str,
        folder: PathBuf,
        file: PathBuf,
    },
}

/// The files that a command reads, and those that it writes.
#[derive(Default)]
pub struct Files {
    inputs: Vec<Input>,
    /// The files and folders that the specs name under `file` and `depends`.
    data: Vec<PathBuf>,
    outputs: Vec<Output>,
}

struct Input {
    place: PathBuf,
    /// The flag whose job it is to bring this file up to date.
    updated_by: Option<&'static str>,
}

struct Output {
    flag: &'static str,
    path: PathBuf,
    place: PathBuf,
}

impl Files {
    pub fn reads<'a>(&mut self, paths: impl IntoIterator<Item = &'a PathBuf>) {
        self.add_inputs(paths, None);
    }

    pub fn writes<'a>(&mut self, flag: &'static str, paths: impl IntoIterator<Item = &'a PathBuf>) {
        self.outputs.extend(paths.into_iter().map(|path| Output {
            flag,
            path: path.clone(),
            place: place(path),
        }));
    }

    pub fn add_specs(&mut self, loaded: &Loaded) {
        let mut specs = BTreeSet::new();
        let mut data = BTreeSet::from_iter(&loaded.data_files);
        for case in &loaded.cases {
            specs.extend(&case.origin);
            data.extend(&case.custom.depends.files);
        }
        self.reads(specs);
        self.data.extend(data.into_iter().map(|path| place(path)));
    }

    pub fn add_baselines(&mut self, read: Option<&PathBuf>, saved: Option<&PathBuf>) {
        self.add_inputs(read, Some(SAVE_BASELINE));
        self.writes(SAVE_BASELINE, saved);
    }

    pub fn add_gate(&mut self, gate: &GateArgs) {
        self.add_baselines(gate.baseline.as_ref(), gate.save_baseline.as_ref());
        self.add_inputs(&gate.expect, Some(WRITE_EXPECT));
        self.writes(WRITE_EXPECT, &gate.write_expect);
    }

    fn add_inputs<'a>(
        &mut self,
        paths: impl IntoIterator<Item = &'a PathBuf>,
        updated_by: Option<&'static str>,
    ) {
        self.inputs.extend(paths.into_iter().map(|path| Input {
            place: place(path),
            updated_by,
        }));
    }

    pub fn check(&self) -> Result<(), ProtectError> {
        for (index, output) in self.outputs.iter().enumerate() {
            let flag = output.flag;
            let path = output.path.clone();
            let is_lost =
                |input: &Input| input.place == output.place && input.updated_by != Some(flag);
            if self.inputs.iter().any(is_lost) || self.is_data(&output.place) {
                return Err(ProtectError::ReplacesInput { flag, path });
            }
            let mut earlier = self.outputs[..index].iter();
            if let Some(other) = earlier.find(|other| other.place == output.place) {
                let other = other.flag;
                return Err(ProtectError::ReplacesOutput { flag, path, other });
            }
        }
        Ok(())
    }

    /// Checks a folder that gets files or subfolders which are named after the cases with these ids.
    pub fn check_folder(
        &self,
        flag: &'static str,
        folder: &Path,
        ids: impl Iterator<Item = impl AsRef<str>>,
    ) -> Result<(), ProtectError> {
        let root = place(folder);
        let path = folder.to_owned();
        if self.is_data(&root) {
            return Err(ProtectError::ReplacesInput { flag, path });
        }
        if let Some(other) = self.outputs.iter().find(|other| other.place == root) {
            let other = other.flag;
            return Err(ProtectError::ReplacesOutput { flag, path, other });
        }
        let stems: HashSet<_> = ids.map(|id| repro::stem(id.as_ref())).collect();
        let is_of_case = |name: &str| stems.contains(name.split('.').next().unwrap_or(name));
        for file in &self.data {
            if let Ok(rest) = file.strip_prefix(&root)
                && rest.iter().any(|name| is_of_case(&name.to_string_lossy()))
            {
                let file = folder.join(rest);
                return Err(ProtectError::FolderHoldsInput {
                    flag,
                    folder: path,
                    file,
                });
            }
        }
        Ok(())
    }

    fn is_data(&self, place: &Path) -> bool {
        self.data.iter().any(|data| place.starts_with(data))
    }
}

/// Refuses a path at which there is anything but an empty folder.
pub fn require_empty(path: &Path) -> Result<(), ProtectError> {
    let is_in_use = match path.read_dir() {
        Ok(mut entries) => entries.next().is_some(),
        Err(_) => path.exists(),
    };
    if is_in_use {
        return Err(ProtectError::FolderInUse(path.into()));
    }
    Ok(())
}

/// One spelling for each file, even for one that has yet to be made.
fn place(path: &Path) -> PathBuf {
    if !path.exists()
        && let Some(folder) = path.parent()
        && let Some(name) = path.file_name()
    {
        return place(folder).join(name);
    }
    settled(path)
}
