//! Runs `xtask/provide`, which installs what a command needs and says where it is.

use std::collections::HashMap;
use std::path::PathBuf;
use std::process::Command;

use crate::error::{Error, Result};
use crate::{TROUBLE, cargo, process};

const PYTHONS: [&str; 5] = [
    "python3",
    "python3.14",
    "python3.13",
    "python3.12",
    "python3.11",
];

/// What a command needs. Each includes the one before it.
#[derive(Clone, Copy)]
pub enum Needs {
    /// The Python packages, libtorch among them.
    Packages,
    /// A C++ compiler.
    Compiler,
    /// clang and Chromium.
    TestTools,
}

pub struct Provided {
    pub libtorch: PathBuf,
    /// The interpreter that has the packages. The linters lie beside it.
    pub python: PathBuf,
    /// The browser, if one was asked for and the user has not named one.
    pub chromium: Option<PathBuf>,
    /// The folder of our copy of clang, if that is the one to use.
    pub clang_folder: Option<PathBuf>,
}

pub fn provide(needs: Needs) -> Result<Provided> {
    let flags: &[&str] = match needs {
        Needs::Packages => &[],
        Needs::Compiler => &["--compiler"],
        Needs::TestTools => &["--compiler", "--test-tools"],
    };
    let mut script = Command::new(find_python().ok_or(Error::NoPython)?);
    // As `-I`, but the script can import its neighbours. It writes no bytecode beside them.
    script.args(["-E", "-s", "-B"]);
    script.arg(cargo::workspace().join("xtask/provide/main.py"));
    script.args(flags);

    let output = process::output(&mut script)?;
    let printed = String::from_utf8_lossy(&output.stdout);
    if output.status.code() == Some(TROUBLE.into()) {
        let message = printed.trim().to_owned();
        return Err(Error::Provide { message });
    }
    process::require_success(&script, output.status)?;

    let paths: HashMap<&str, &str> = printed
        .lines()
        .filter_map(|line| line.split_once('='))
        .collect();
    let optional = |name| paths.get(name).map(PathBuf::from);
    let required = |name| optional(name).ok_or(Error::NotProvided { name });
    Ok(Provided {
        libtorch: required("LIBTORCH")?,
        python: required("PYTHON")?,
        chromium: optional("CHROMIUM"),
        clang_folder: optional("CLANG_FOLDER"),
    })
}

/// A Python that is recent enough for the pinned packages.
fn find_python() -> Option<&'static str> {
    const CHECK: &str = "import sys; assert sys.version_info >= (3, 11)";
    PYTHONS
        .into_iter()
        .find(|python| process::succeeds(Command::new(python).args(["-I", "-c", CHECK])))
}
