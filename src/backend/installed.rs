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

#[derive(Debug, Default)]
pub struct Installed {
    /// The interpreter that the user chose.
    python: Option<PathBuf>,
    libtorch: OnceCell<Option<PathBuf>>,
    versions: RefCell<HashMap<(PathBuf, String), Option<String>>>,
}

impl Installed {
    pub fn new(python: Option<PathBuf>) -> Self {
        Self {
            python,
            ..Self::default()
        }
    }

    /// The libtorch worker, which lies beside this program if it was built.
    pub fn libtorch(&self) -> Option<PathBuf> {
        let find = || {
            let program = env::current_exe().and_then(std::fs::canonicalize).ok()?;
            Some(program.with_file_name("opcheck-libtorch")).filter(|worker| worker.is_file())
        };
        self.libtorch.get_or_init(find).clone()
    }

    /// The chosen interpreter, or else the first that has the backend's package: the one on
    /// `PATH`, then the one that `opcheck setup` installed.
    pub fn python(&self, address: &Address) -> PathBuf {
        match &address.python {
            Some(python) => python.clone(),
            None => self.python_with(address.package()),
        }
    }

    /// As [`Self::python`], for any package.
    pub fn python_with(&self, package: &str) -> PathBuf {
        if let Some(chosen) = &self.python {
            return chosen.clone();
        }
        let mut candidates = ["python3".into()]
            .into_iter()
            .chain(venv::folder().map(|own| own.join("bin/python")));
        let fit = candidates.find(|python| self.version_in(python, package).is_some());
        fit.unwrap_or_else(|| "python3".into())
    }

    /// The version of a backend's framework, found without starting it.
    pub fn version(&self, address: &Address) -> Option<String> {
        match address.framework {
            Framework::Libtorch => self.libtorch().map(|_| venv::torch_version().into()),
            _ if !address.is_python() || address.launcher.is_some() => None,
            _ => self.version_in(&self.python(address), address.package()),
        }
    }

    /// Empty for a module that belongs to no distribution.
    pub fn version_in(&self, python: &Path, package: &str) -> Option<String> {
        let look_up = || {
            let mut command = Command::new(python);
            let output = command
                .args(["-c", VERSION_SCRIPT, package])
                .stdin(Stdio::null())
                .output();
            let output = output.ok().filter(|output| output.status.success())?;
            Some(
                String::from_utf8_lossy(&output.stdout)
                    .lines()
                    .last()
                    .unwrap_or_default()
                    .into(),
            )
        };
        self.versions
            .borrow_mut()
            .entry((python.into(), package.into()))
            .or_insert_with(look_up)
            .clone()
    }
}

/// Whether version `a` is a later release than `b`. Suffixes such as `+cu132` do not count.
pub fn is_newer(a: &str, b: &str) -> bool {
    let release = |text: &str| {
        let end = text
            .find(|c: char| !c.is_ascii_digit() && c != '.')
            .unwrap_or(text.len());
        let parts = text[..end]
            .split('.')
            .map(|part| part.parse::<u64>().unwrap_or(0));
        parts.chain([0; 3]).take(3).collect::<Vec<_>>()
    };
    release(a) > release(b)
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
