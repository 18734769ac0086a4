//! What the backends behind a golden used, as its manifest records it.

use std::collections::{BTreeMap, BTreeSet};
use std::path::{Path, PathBuf};
use std::{env, fs, io};

use serde::{Deserialize, Serialize};

use super::error::ReferenceError;
use super::places;
use crate::backend::{Installed, installed};
use crate::base::digest::sha256;
use crate::case::{Address, Case, Depends};
use crate::protocol::{Done, Module};

// The parts that a backend can play.
pub const REFERENCE: &str = "reference";
pub const THEN: &str = "then";
pub const PREPARE: &str = "prepare";
/// What the spec's `depends` names is recorded as if it were one more backend's.
pub const DEPENDS: &str = "depends";

const PYTHONPATH: &str = "PYTHONPATH";

/// The backends that make a case's golden, each with its part.
pub fn backends<'a>(case: &'a Case, default: &'a Address) -> Vec<(&'static str, &'a Address)> {
    let mut backends = Vec::new();
    if case.has_reference() {
        let named = case.reference.as_ref().map(|reference| &reference.address);
        backends.push((REFERENCE, named.unwrap_or(default)));
        if case.steps.len() > 1 {
            backends.push((THEN, default));
        }
    }
    if let Some(prepare) = &case.custom.prepare {
        backends.push((PREPARE, prepare));
    }
    backends
}

/// What a worker says that it has read since it started.
#[derive(Debug, Default)]
pub struct Reads {
    pub modules: Vec<Module>,
    files: Vec<Module>,
    env: Vec<String>,
    packages: Vec<String>,
}

impl From<Done> for Reads {
    fn from(done: Done) -> Self {
        Self {
            modules: done.modules,
            files: done.files,
            env: done.env,
            packages: done.packages,
        }
    }
}

/// What one backend used.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Uses {
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub files: Vec<UsedFile>,
    /// The hash of each variable's value, or `None` where it was not set.
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    pub env: BTreeMap<String, Option<String>>,
    /// The version of each package.
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    pub packages: BTreeMap<String, String>,
    /// The hash of the interpreter's path and of `PYTHONPATH`.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub interpreter: Option<String>,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct UsedFile {
    pub path: String,
    pub from: Base,
    /// Where a file outside the project was. It may stay there when the project moves.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub absolute: Option<PathBuf>,
    /// It is `None` for a file that was looked for, and was not there.
    pub sha256: Option<String>,
}

/// The folder that a recorded path starts at.
#[derive(Debug, Clone, Copy, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Base {
    /// That of the backend's own file.
    Home,
    Working,
    Project,
}

/// This machine and checkout, as far as a golden depends on them.
#[derive(Clone, Copy)]
pub struct Surroundings<'a> {
    pub installed: &'a Installed,
    /// The absolute path of the project's folder.
    pub project: &'a Path,
    /// The golden's key. It goes into the hashes of variables, so that no two goldens share one.
    pub salt: &'a str,
}

impl Surroundings<'_> {
    /// The record of a backend that has read these things.
    pub fn record(&self, address: &Address, reads: &Reads) -> Uses {
        let mut uses = Uses::default();
        for module in reads.modules.iter().chain(&reads.files) {
            let digest = (!module.sha256.is_empty()).then(|| module.sha256.clone());
            self.add_file(&mut uses, address, Path::new(&module.path), digest);
        }
        for file in named_files(address) {
            // A word of a command need not name a file.
            if let Ok(digest) = self.installed.file_digest(&file) {
                self.add_file(&mut uses, address, &file, Some(digest));
            }
        }

        let mut names: BTreeSet<_> = reads.env.iter().map(String::as_str).collect();
        names.extend(address.env.keys().map(String::as_str));
        if imports_from_pythonpath(address, &reads.modules) {
            names.insert(PYTHONPATH);
        }
        for name in names {
            uses.env.insert(name.into(), self.variable(address, name));
        }

        uses.interpreter = self.interpreter(address);
        // The framework's own version is the producer's.
        let mut packages: Vec<_> = reads.packages.iter().map(String::as_str).collect();
        packages.retain(|package| *package != address.package());
        for (package, version) in packages.iter().zip(self.versions(address, &packages)) {
            if let Some(version) = version {
                uses.packages.insert((*package).into(), version);
            }
        }
        uses
    }

    /// The record of what a spec names. Its variables are those that `address` gets.
    pub fn record_named(
        &self,
        depends: &Depends,
        address: &Address,
    ) -> Result<Uses, ReferenceError> {
        let mut uses = Uses::default();
        for file in &depends.files {
            let path = places::in_project(file, self.project);
            match self.digest(file) {
                Ok(digest) => uses.files.push(UsedFile {
                    path,
                    from: Base::Project,
                    absolute: None,
                    sha256: Some(digest),
                }),
                Err(source) => return Err(ReferenceError::UnreadableDependency { path, source }),
            }
        }
        for name in &depends.env {
            uses.env.insert(name.clone(), self.variable(address, name));
        }
        Ok(uses)
    }

    fn add_file(&self, uses: &mut Uses, address: &Address, path: &Path, sha256: Option<String>) {
        let file = if path.is_relative() {
            UsedFile {
                path: path.to_string_lossy().into(),
                from: Base::Working,
                absolute: None,
                sha256,
            }
        } else {
            let path = places::normalized(path);
            let home = places::normalized(&address.home());
            let is_outside = !path.starts_with(self.project) && !path.starts_with(&home);
            UsedFile {
                path: places::relative(&path, &home),
                from: Base::Home,
                absolute: is_outside.then_some(path),
                sha256,
            }
        };
        let is_same = |known: &UsedFile| known.path == file.path && known.from == file.from;
        if !uses.files.iter().any(is_same) {
            uses.files.push(file);
        }
    }

    /// The places where a recorded file may be on this machine.
    pub fn places(&self, file: &UsedFile, address: &Address) -> Vec<PathBuf> {
        let mut places = vec![match file.from {
            Base::Home => places::normalized(&address.home().join(&file.path)),
            Base::Working => address.working_folder().join(&file.path),
            Base::Project => places::normalized(&self.project.join(&file.path)),
        }];
        places.extend(file.absolute.clone());
        places
    }

    /// The hash of a file, or of the names and contents of everything in a folder.
    pub fn digest(&self, path: &Path) -> io::Result<String> {
        if !path.is_dir() {
            return self.installed.file_digest(path);
        }
        let mut lines = Vec::new();
        for item in fs::read_dir(path)? {
            let item = item?;
            let name = item.file_name().to_string_lossy().into_owned();
            if !name.starts_with('.') && name != "__pycache__" {
                lines.push(format!("{name:?} {}", self.digest(&item.path())?));
            }
        }
        lines.sort();
        Ok(sha256(lines.join("\n").as_bytes()))
    }

    /// The hash of the value that a backend's worker gets for a variable, if it gets one.
    pub fn variable(&self, address: &Address, name: &str) -> Option<String> {
        Some(self.hash(&format!("{name}={}", value(address, name)?)))
    }

    /// The hash of what decides where the user's Python code finds its packages.
    pub fn interpreter(&self, address: &Address) -> Option<String> {
        if !runs_python_here(address) || self.installed.caller_serves {
            return None;
        }
        let python = installed::locate(&self.installed.python(address))?;
        // The `python` and `python3` of one folder are the same program.
        let folder = places::normalized(python.parent()?);
        let program = python.canonicalize().ok()?;
        let search_path = value(address, PYTHONPATH).unwrap_or_default();
        let name = program.file_name()?.display();
        Some(self.hash(&format!("{}\n{name}\n{search_path}", folder.display())))
    }

    /// The installed version of each package, where that can be told.
    pub fn versions(&self, address: &Address, packages: &[&str]) -> Vec<Option<String>> {
        if packages.is_empty() || !runs_python_here(address) {
            return Vec::new();
        }
        let python = self.installed.python(address);
        self.installed.versions_in(&python, packages)
    }

    /// The hash of a text, whichever checkout the paths in it lead into.
    fn hash(&self, text: &str) -> String {
        let portable = if self.project.parent().is_some() {
            text.replace(&*self.project.to_string_lossy(), "\0")
        } else {
            text.to_owned()
        };
        sha256(format!("{}\n{portable}", self.salt).as_bytes())
    }
}

fn runs_python_here(address: &Address) -> bool {
    address.is_python() && address.runs_user_code() && address.launcher.is_none()
}

fn value(address: &Address, name: &str) -> Option<String> {
    match address.env.get(name) {
        Some(value) => Some(value.clone()),
        None => Some(env::var_os(name)?.to_string_lossy().into()),
    }
}

/// The files that an address itself may name. Only a Python worker is sure to report them.
pub fn named_files(address: &Address) -> Vec<PathBuf> {
    let kernels = address.kernels.iter().chain(&address.context);
    let mut files: Vec<_> = kernels.filter_map(|kernels| kernels.file.clone()).collect();
    if let Some((words, _)) = &address.command {
        let folder = address.working_folder();
        let relative = words.iter().filter(|word| Path::new(word).is_relative());
        files.extend(relative.map(|word| folder.join(word)));
    }
    files
}

fn imports_from_pythonpath(address: &Address, modules: &[Module]) -> bool {
    let Some(search_path) = value(address, PYTHONPATH) else {
        return false;
    };
    let home = places::normalized(&address.home());
    let mut folders = env::split_paths(&search_path).map(|folder| places::normalized(&folder));
    folders.any(|folder| {
        let is_inside = |module: &Module| Path::new(&module.path).starts_with(&folder);
        !home.starts_with(&folder) && modules.iter().any(is_inside)
    })
}
