//! Asking whether another program runs.

use std::ffi::OsStr;
use std::process::{Command, Stdio};

/// Whether `command` exists and succeeds. What it prints is dropped.
pub fn succeeds(command: &mut Command) -> bool {
    let output = command.stdin(Stdio::null()).output();
    output.is_ok_and(|output| output.status.success())
}

/// Whether `program` answers to `--version`.
pub fn works(program: impl AsRef<OsStr>) -> bool {
    succeeds(Command::new(program).arg("--version"))
}
