//! Why a command of xtask's stopped.

use std::io;
use std::path::PathBuf;
use std::process::ExitStatus;

pub type Result<T> = std::result::Result<T, Error>;

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error("there is no command `{name}`: see `cargo xtask help`")]
    UnknownCommand { name: String },
    #[error("`{name}` takes no arguments")]
    TakesNoArguments { name: String },
    #[error("`{name}` takes one argument at most")]
    TakesOneArgument { name: String },
    #[error("name the folder to install into")]
    NoInstallFolder,
    #[error("cannot locate xtask: {source}")]
    Locate { source: io::Error },
    #[error("xtask is not in cargo's target folder")]
    OutsideTarget,
    #[error("cannot write to {}: {source}", folder.display())]
    Write { folder: PathBuf, source: io::Error },
    #[error("cannot start `{command}`: {source}")]
    Start { command: String, source: io::Error },
    #[error("`{command}` failed ({status})")]
    Failed { command: String, status: ExitStatus },
    /// Without Python nothing else can be looked for, so the advice covers the compiler too.
    #[error(
        "Python 3.11 or later was not found\nOn Debian or Ubuntu, run:\n  \
         sudo apt-get update && sudo apt-get install python3 python3-venv g++"
    )]
    NoPython,
    #[error(
        "a C++ compiler was not found\nOn Debian or Ubuntu, run:\n  \
         sudo apt-get update && sudo apt-get install g++"
    )]
    NoCompiler,
    /// `xtask/provide` stopped, and said why.
    #[error("{message}")]
    Provide { message: String },
    #[error("xtask/provide did not print {name}")]
    NotProvided { name: &'static str },
}
