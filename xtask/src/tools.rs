//! The system tools that we cannot install, and what to say when one is missing.

use std::env;
use std::ffi::OsStr;
use std::fs;
use std::process::Command;

use crate::process::{self, Result};

const PYTHONS: [&str; 5] = ["python3", "python3.14", "python3.13", "python3.12", "python3.11"];

pub fn works(program: impl AsRef<OsStr>) -> bool {
    process::output(Command::new(program).arg("--version")).is_some()
}

/// The path of a Python that is recent enough for the pinned packages.
pub fn python() -> Result<String> {
    let script = "import sys; assert sys.version_info >= (3, 11); print(sys.executable)";
    let path = |name: &&str| process::output(Command::new(name).args(["-I", "-c", script]));
    PYTHONS.iter().find_map(path).ok_or_else(|| missing("Python 3.11 or later", "python3"))
}

/// Debian and Ubuntu package the part of `venv` that installs pip separately.
pub fn require_venv_module(python: &str) -> Result<()> {
    process::output(Command::new(python).args(["-I", "-c", "import ensurepip, venv"]))
        .map(drop)
        .ok_or_else(|| missing("Python's venv module", "python3-venv"))
}

pub fn require_cxx() -> Result<()> {
    // CXX may hold a wrapper and flags, which the cc crate knows how to read.
    if env::var_os("CXX").is_some() || works("c++") {
        return Ok(());
    }
    Err(missing("a C++ compiler", "g++"))
}

/// Accepts `clang` and versioned names such as `clang-19`.
pub fn require_clang() -> Result<()> {
    let is_clang = |name: &str| {
        name == "clang" || name.strip_prefix("clang-").is_some_and(|n| n.parse::<u32>().is_ok())
    };
    let path = env::var_os("PATH").unwrap_or_default();
    let mut programs = env::split_paths(&path).flat_map(fs::read_dir).flatten().flatten();
    if programs.any(|program| program.file_name().to_str().is_some_and(is_clang)) {
        return Ok(());
    }
    Err(missing("clang, with which tinygrad compiles its CPU kernels in the tests,", "clang-19"))
}

fn missing(what: &str, package: &str) -> String {
    format!("{what} was not found\n  on Debian or Ubuntu: sudo apt-get install {package}")
}
