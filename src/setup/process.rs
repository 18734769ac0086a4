//! Running other programs.

use std::ffi::OsStr;
use std::path::Path;
use std::process::{Command, ExitStatus, Stdio};

/// An error is a message for the user.
pub type Result<T> = std::result::Result<T, String>;

/// Runs `command` on our own terminal. Only a failure to start it is an error.
pub fn status(command: &mut Command) -> Result<ExitStatus> {
    command
        .status()
        .map_err(|error| format!("cannot start `{}`: {error}", describe(command)))
}

/// Runs `command` on our own terminal, and requires it to succeed.
pub fn run(command: &mut Command) -> Result<()> {
    match status(command)? {
        status if status.success() => Ok(()),
        status => Err(format!("`{}` failed ({status})", describe(command))),
    }
}

/// What `command` prints, if it exists and succeeds.
pub fn output(command: &mut Command) -> Option<String> {
    let output = command.stdin(Stdio::null()).output().ok()?;
    output
        .status
        .success()
        .then(|| String::from_utf8_lossy(&output.stdout).trim().into())
}

pub fn works(program: impl AsRef<OsStr>) -> bool {
    output(Command::new(program).arg("--version")).is_some()
}

/// What to say of a system tool that we cannot install.
pub fn missing(what: &str, package: &str) -> String {
    format!("{what} was not found\n  on Debian or Ubuntu: sudo apt-get install {package}")
}

/// The command as one would type it, without the program's folder.
pub fn describe(command: &Command) -> String {
    let program = Path::new(command.get_program())
        .file_name()
        .unwrap_or_default();
    let words = [program].into_iter().chain(command.get_args());
    words
        .map(|word| word.to_string_lossy())
        .collect::<Vec<_>>()
        .join(" ")
}
