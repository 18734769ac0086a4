//! The commands.

use std::ffi::OsString;
use std::os::unix::process::CommandExt;
use std::process::{Command, ExitCode};

use crate::process::{self, Result};
use crate::venv::Venv;
use crate::{cargo, tools};

pub fn setup() -> Result<ExitCode> {
    eprintln!("libtorch and the Python packages are in {}", Venv::provide()?.folder.display());
    Ok(ExitCode::SUCCESS)
}

pub fn build() -> Result<ExitCode> {
    // With `--examples`, cargo resolves features as it does for tests, so the two share one build.
    process::run(cargo::with_libtorch("build", &prepare()?).args(["--bins", "--examples"]))?;
    Ok(ExitCode::SUCCESS)
}

pub fn run(args: &[OsString]) -> Result<ExitCode> {
    build()?;
    hand_over(Command::new(cargo::opcheck()?).arg("run").args(args))
}

pub fn test(args: &[OsString]) -> Result<ExitCode> {
    tools::require_clang()?;
    let venv = prepare()?;
    let mut test = cargo::with_libtorch("test", &venv);
    hand_over(test.args(args).env("OPCHECK_TEST_PYTHON", venv.program("python")))
}

/// Runs one of the project's Python scripts on a fresh build.
pub fn script(path: &str, args: &[OsString]) -> Result<ExitCode> {
    build()?;
    let mut python = Command::new(Venv::provide()?.program("python"));
    hand_over(python.arg(cargo::workspace().join(path)).arg(cargo::opcheck()?).args(args))
}

/// Runs every check, even after one has failed.
pub fn lint() -> Result<ExitCode> {
    let venv = prepare()?;
    let python_tool = |name| {
        let mut tool = Command::new(venv.program(name));
        tool.current_dir(cargo::workspace());
        tool
    };
    let checks: [(Command, &[&str]); 5] = [
        (cargo::plain(), &["fmt", "--all", "--check"]),
        (cargo::with_libtorch("clippy", &venv), &["--all-targets", "--", "-D", "warnings"]),
        (python_tool("ruff"), &["check"]),
        (python_tool("ruff"), &["format", "--check"]),
        (python_tool("mypy"), &[]),
    ];
    let mut failed = Vec::new();
    for (mut command, args) in checks {
        let name = process::describe(command.args(args));
        eprintln!("$ {name}");
        if !process::status(&mut command)?.success() {
            failed.push(name);
        }
    }
    for name in &failed {
        eprintln!("failed: {name}");
    }
    Ok(if failed.is_empty() { ExitCode::SUCCESS } else { ExitCode::FAILURE })
}

/// Checks for the compiler first, so that nobody learns of its absence after a long download.
fn prepare() -> Result<Venv> {
    tools::require_cxx()?;
    Venv::provide()
}

/// Replaces this process, so that signals and the exit status are the command's own.
fn hand_over(command: &mut Command) -> Result<ExitCode> {
    let error = command.exec();
    Err(format!("cannot start `{}`: {error}", process::describe(command)))
}
