//! Running other programs.

use std::io;
use std::os::unix::process::CommandExt;
use std::path::Path;
use std::process::{Command, ExitCode, ExitStatus, Output, Stdio};

use crate::error::{Error, Result};

/// Runs `command` on our terminal. Only a failure to start it is an error.
pub fn status(command: &mut Command) -> Result<ExitStatus> {
    command
        .status()
        .map_err(|source| cannot_start(command, source))
}

/// Runs `command` on our terminal, and requires it to succeed.
pub fn run(command: &mut Command) -> Result<()> {
    let status = status(command)?;
    require_success(command, status)
}

/// Runs `command`, and keeps its stdout. Only a failure to start it is an error.
pub fn output(command: &mut Command) -> Result<Output> {
    command
        .stderr(Stdio::inherit())
        .output()
        .map_err(|source| cannot_start(command, source))
}

/// Whether `command` exists and succeeds. What it prints is dropped.
pub fn succeeds(command: &mut Command) -> bool {
    command.output().is_ok_and(|output| output.status.success())
}

/// Replaces this process, so that signals and the exit status are those of `command`.
pub fn hand_over(command: &mut Command) -> Result<ExitCode> {
    let source = command.exec();
    Err(cannot_start(command, source))
}

pub fn require_success(command: &Command, status: ExitStatus) -> Result<()> {
    if status.success() {
        return Ok(());
    }
    Err(Error::Failed {
        command: describe(command),
        status,
    })
}

/// The command as one would type it, without the program's folder.
pub fn describe(command: &Command) -> String {
    let program = Path::new(command.get_program());
    let mut words = vec![program.file_name().unwrap_or_default()];
    words.extend(command.get_args());
    words.join(" ".as_ref()).to_string_lossy().into_owned()
}

fn cannot_start(command: &Command, source: io::Error) -> Error {
    Error::Start {
        command: describe(command),
        source,
    }
}
