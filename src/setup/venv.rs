//! The per-user Python environment, which holds the pinned packages and with them libtorch.
//!
//! This module knows where it is. `python/provision.py` installs it, for xtask too.

use std::path::{self, Path, PathBuf};
use std::process::{Command, ExitStatus, Stdio};
use std::{env, io};

use super::process;

const PROVISION: &str = include_str!("../../python/provision.py");
const REQUIREMENTS: &str = include_str!("../../python/requirements.txt");
/// The status with which the script says that what it printed is an error.
const TROUBLE: i32 = 2;
const PYTHONS: [&str; 5] = [
    "python3",
    "python3.14",
    "python3.13",
    "python3.12",
    "python3.11",
];

#[derive(Debug, thiserror::Error)]
pub enum SetupError {
    #[error("there is no home folder: set OPCHECK_CACHE to a folder with 6 GB free")]
    NoHome,
    #[error("cannot write {}: {source}", path.display())]
    Cache { path: PathBuf, source: io::Error },
    #[error(
        "Python 3.11 or later was not found\n  on Debian or Ubuntu: sudo apt-get install python3"
    )]
    NoPython,
    #[error("cannot start `{}`: {source}", python.display())]
    Start { python: PathBuf, source: io::Error },
    /// The script stopped, and said why.
    #[error("{message}")]
    Install { message: String },
    #[error("the setup failed ({status})")]
    Crashed { status: ExitStatus },
}

pub struct Venv {
    pub folder: PathBuf,
    pub libtorch: PathBuf,
}

impl Venv {
    /// Opens the environment, after installing or repairing it if need be.
    pub fn open() -> Result<Self, SetupError> {
        let folder = folder()?;
        let python = find_python(&folder).ok_or(SetupError::NoPython)?;
        let output = Command::new(&python)
            .args(["-I", "-c", PROVISION])
            .arg(&folder)
            .arg(REQUIREMENTS)
            .stdin(Stdio::inherit())
            .stderr(Stdio::inherit())
            .output()
            .map_err(|source| SetupError::Start { python, source })?;
        let printed = String::from_utf8_lossy(&output.stdout).trim().to_owned();
        match output.status.code() {
            Some(0) => Ok(Self {
                folder,
                libtorch: printed.into(),
            }),
            Some(TROUBLE) => Err(SetupError::Install { message: printed }),
            _ => Err(SetupError::Crashed {
                status: output.status,
            }),
        }
    }

    pub fn program(&self, name: &str) -> PathBuf {
        self.folder.join("bin").join(name)
    }
}

/// Where the environment is, or would be. `xtask/provide/main.py` follows the same rule.
pub fn folder() -> Result<PathBuf, SetupError> {
    Ok(cache()?.join(format!("torch-{}", torch_version())))
}

/// The pinned version of torch, which is also that of the libtorch that tch binds.
pub fn torch_version() -> &'static str {
    REQUIREMENTS
        .lines()
        .find_map(|line| line.strip_prefix("torch=="))
        .expect("requirements.txt pins torch")
}

/// opcheck's folder among the user's caches.
pub fn cache() -> Result<PathBuf, SetupError> {
    let path = if let Some(cache) = path_in("OPCHECK_CACHE") {
        cache
    } else if let Some(caches) = path_in("XDG_CACHE_HOME") {
        caches.join("opcheck")
    } else {
        let home = env::home_dir().ok_or(SetupError::NoHome)?;
        home.join(".cache/opcheck")
    };
    path::absolute(&path).map_err(|source| SetupError::Cache { path, source })
}

/// The path in an environment variable. An empty variable counts as unset.
fn path_in(variable: &str) -> Option<PathBuf> {
    env::var_os(variable)
        .filter(|value| !value.is_empty())
        .map(PathBuf::from)
}

/// A Python that is recent enough for the pinned packages: one on `PATH`, or else that of the
/// environment in `folder`.
fn find_python(folder: &Path) -> Option<PathBuf> {
    const CHECK: &str = "import sys; assert sys.version_info >= (3, 11)";
    PYTHONS
        .into_iter()
        .map(PathBuf::from)
        .chain([folder.join("bin/python")])
        .find(|python| process::succeeds(Command::new(python).args(["-I", "-c", CHECK])))
}
