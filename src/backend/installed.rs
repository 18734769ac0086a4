//! What this machine has to run workers with.

use std::cell::{OnceCell, RefCell};
use std::collections::HashMap;
use std::env;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};

use crate::case::{Address, Framework};
use crate::setup::venv;

/// Prints the version of a distribution or module without importing it, which for torch takes seconds.
const VERSION_SCRIPT: &str = "
import sys
sys.path[:] = [entry for entry in sys.path if entry]
import importlib.metadata, importlib.util
name = sys.argv[1]
try:
    print(importlib.metadata.version(name))
except importlib.metadata.PackageNotFoundError:
    if importlib.util.find_spec(name) is None:
        sys.exit(1)
    owners = getattr(importlib.metadata, 'packages_distributions', dict)().get(name, [])
    print('+'.join(sorted(set(map(importlib.metadata.version, owners)))))
";

/// The interpreter on `PATH`.
const DEFAULT_PYTHON: &str = "python3";

/// Finds programs and versions, and remembers what it has found.
#[derive(Debug, Default)]
pub struct Installed {
    /// The interpreter that the user chose.
    chosen_python: Option<PathBuf>,
    libtorch: OnceCell<Option<PathBuf>>,
    /// The version of each package that has been looked for, by interpreter and package.
    versions: RefCell<HashMap<(PathBuf, String), Option<String>>>,
}

impl Installed {
    pub fn new(chosen_python: Option<PathBuf>) -> Self {
        Self {
            chosen_python,
            ..Self::default()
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
        if address.framework == Framework::Libtorch {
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
        self.versions
            .borrow_mut()
            .entry((python.into(), package.into()))
            .or_insert_with(|| ask_for_version(python, package))
            .clone()
    }
}

fn find_libtorch_worker() -> Option<PathBuf> {
    let program = env::current_exe().ok()?.canonicalize().ok()?;
    let worker = program.with_file_name("opcheck-libtorch");
    worker.is_file().then_some(worker)
}

fn ask_for_version(python: &Path, package: &str) -> Option<String> {
    let output = Command::new(python)
        .args(["-c", VERSION_SCRIPT, package])
        .stdin(Stdio::null())
        .output()
        .ok()?;
    if !output.status.success() {
        return None;
    }
    // A site hook may have printed before the script did.
    let printed = String::from_utf8_lossy(&output.stdout);
    Some(printed.lines().last().unwrap_or_default().into())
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
