//! What this machine has to run workers with.

use std::cell::{OnceCell, RefCell};
use std::collections::HashMap;
use std::os::unix::fs::MetadataExt;
use std::path::{self, Path, PathBuf};
use std::process::{Command, Stdio};
use std::{env, fs, io};

use crate::base::digest::sha256_of_file;
use crate::base::watched;
use crate::case::{Address, Framework};
use crate::setup::venv;

/// Prints the version of each distribution or module, as a JSON list with null for a missing one.
/// It imports none of them, which for torch would take seconds.
const VERSION_SCRIPT: &str = "
import sys
sys.path[:] = [entry for entry in sys.path if entry]
import functools, importlib.metadata, importlib.util, json
owners = functools.cache(getattr(importlib.metadata, 'packages_distributions', dict))
def version(name):
    try:
        return importlib.metadata.version(name)
    except importlib.metadata.PackageNotFoundError:
        pass
    try:
        if importlib.util.find_spec(name) is None:
            return None
    except (ImportError, ValueError):
        return None
    return '+'.join(sorted(set(map(importlib.metadata.version, owners().get(name, [])))))
print(json.dumps([version(name) for name in sys.argv[1:]]))
";

/// The interpreter on `PATH`.
const DEFAULT_PYTHON: &str = "python3";

/// Finds programs and versions, and remembers what it has found.
#[derive(Debug, Default)]
pub struct Installed {
    /// The Python process that started us serves as every worker.
    pub caller_serves: bool,
    /// The interpreter that the user chose.
    chosen_python: Option<PathBuf>,
    libtorch: OnceCell<Option<PathBuf>>,
    /// The version of each package that has been looked for, by interpreter and package.
    versions: RefCell<HashMap<(PathBuf, String), Option<String>>>,
    digests: RefCell<HashMap<FileState, String>>,
}

/// A file as it is between two writes.
#[derive(Debug, PartialEq, Eq, Hash)]
struct FileState {
    device: u64,
    inode: u64,
    len: u64,
    changed_seconds: i64,
    changed_nanoseconds: i64,
}

impl Installed {
    pub fn new(chosen_python: Option<PathBuf>) -> Self {
        Self {
            chosen_python,
            ..Self::default()
        }
    }

    /// For workers that the Python process which started us serves as.
    pub fn in_caller() -> Self {
        Self {
            caller_serves: true,
            ..Self::new(Some(DEFAULT_PYTHON.into()))
        }
    }

    /// The libtorch worker, which lies beside this program if it was built.
    pub fn libtorch(&self) -> Option<PathBuf> {
        self.libtorch.get_or_init(find_libtorch_worker).clone()
    }

    /// The backend's own interpreter, or else the one for its package.
    pub fn python(&self, address: &Address) -> PathBuf {
        match &address.python {
            Some(python) => python.clone(),
            None => self.python_with(address.package()),
        }
    }

    /// The chosen interpreter, or else the first that has the package: the one on `PATH`, then the
    /// one that `opcheck setup` installed.
    pub fn python_with(&self, package: &str) -> PathBuf {
        if let Some(chosen) = &self.chosen_python {
            return chosen.clone();
        }
        let mut candidates = vec![PathBuf::from(DEFAULT_PYTHON)];
        candidates.extend(venv::folder().map(|folder| folder.join("bin/python")));
        candidates
            .into_iter()
            .find(|python| self.version_in(python, package).is_some())
            .unwrap_or_else(|| DEFAULT_PYTHON.into())
    }

    /// The version of a backend's framework, found without starting it.
    pub fn version(&self, address: &Address) -> Option<String> {
        if self.caller_serves {
            None
        } else if address.framework == Framework::Libtorch {
            self.libtorch().map(|_| venv::torch_version().into())
        } else if address.is_python() && address.launcher.is_none() {
            self.version_in(&self.python(address), address.package())
        } else {
            None
        }
    }

    /// The version of a package, if the interpreter has it. The version is empty for a module that
    /// belongs to no distribution.
    pub fn version_in(&self, python: &Path, package: &str) -> Option<String> {
        self.versions_in(python, &[package]).pop().flatten()
    }

    /// The version of each of these packages. The interpreter is started once at most.
    pub fn versions_in(&self, python: &Path, packages: &[&str]) -> Vec<Option<String>> {
        let mut known = self.versions.borrow_mut();
        let key = |package: &str| (python.to_path_buf(), package.to_owned());
        let mut unknown = packages.to_vec();
        unknown.retain(|package| !known.contains_key(&key(package)));
        if !unknown.is_empty() {
            // An interpreter that does not run has no packages.
            let mut found = ask_for_versions(python, &unknown).into_iter().flatten();
            for package in unknown {
                known.insert(key(package), found.next().flatten());
            }
        }
        let versions = packages.iter().map(|package| known[&key(package)].clone());
        versions.collect()
    }

    /// The SHA-256 of a file. It is read again only if it may have been written to.
    pub fn file_digest(&self, path: &Path) -> io::Result<String> {
        watched::note([path]);
        let metadata = fs::metadata(path)?;
        if !metadata.is_file() {
            return Err(io::Error::other("it is not a plain file"));
        }
        let state = FileState {
            device: metadata.dev(),
            inode: metadata.ino(),
            len: metadata.len(),
            changed_seconds: metadata.ctime(),
            changed_nanoseconds: metadata.ctime_nsec(),
        };
        if let Some(digest) = self.digests.borrow().get(&state) {
            return Ok(digest.clone());
        }
        let digest = sha256_of_file(path)?;
        self.digests.borrow_mut().insert(state, digest.clone());
        Ok(digest)
    }
}

/// The absolute path of a program, which is looked for on `PATH` if it is a bare name. Links are
/// not followed, since a virtual environment's interpreter is a link to the system's.
pub fn locate(program: &Path) -> Option<PathBuf> {
    if program.components().count() > 1 {
        return path::absolute(program).ok();
    }
    let folders = env::var_os("PATH")?;
    let mut candidates = env::split_paths(&folders).map(|folder| folder.join(program));
    path::absolute(candidates.find(|file| file.is_file())?).ok()
}

fn find_libtorch_worker() -> Option<PathBuf> {
    let program = env::current_exe().ok()?.canonicalize().ok()?;
    let worker = program.with_file_name("opcheck-libtorch");
    worker.is_file().then_some(worker)
}

fn ask_for_versions(python: &Path, packages: &[&str]) -> Option<Vec<Option<String>>> {
    let output = Command::new(python)
        .args(["-c", VERSION_SCRIPT])
        .args(packages)
        .stdin(Stdio::null())
        .output()
        .ok()?;
    // A site hook may have printed before the script did.
    let printed = String::from_utf8_lossy(&output.stdout);
    serde_json::from_str(printed.lines().last()?).ok()
}

/// Whether version `a` is a later release than `b`. Suffixes such as `+cu132` do not count.
pub fn is_newer(a: &str, b: &str) -> bool {
    release_numbers(a) > release_numbers(b)
}

/// The major, minor and patch numbers of a version, with 0 for those that it lacks.
fn release_numbers(version: &str) -> [u64; 3] {
    let end = version
        .find(|c: char| !c.is_ascii_digit() && c != '.')
        .unwrap_or(version.len());
    let mut numbers = [0; 3];
    for (number, text) in numbers.iter_mut().zip(version[..end].split('.')) {
        *number = text.parse().unwrap_or(0);
    }
    numbers
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn versions_compare_by_number() {
        assert!(is_newer("2.15.0", "2.9.1"));
        assert!(!is_newer("2.15.0+cu132", "2.15"));
        assert!(!is_newer("", "2.1.0"));
    }
}
