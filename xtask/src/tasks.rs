//! The commands.

use std::ffi::OsString;
use std::os::unix::process::CommandExt;
use std::path::PathBuf;
use std::process::{Command, ExitCode};
use std::{env, fs};

use crate::process::{self, Result};
use crate::venv::Venv;
use crate::{cargo, tools};

const REQUIREMENTS: &str = include_str!("../requirements.txt");

pub fn setup() -> Result<ExitCode> {
    let venv = Venv::provide(REQUIREMENTS)?;
    eprintln!(
        "libtorch and the Python packages are in {}",
        venv.folder.display()
    );
    Ok(ExitCode::SUCCESS)
}

pub fn build() -> Result<ExitCode> {
    // With `--examples`, cargo resolves features as it does for tests, so the two share one build.
    process::run(cargo::with_libtorch("build", &prepare()?).args(["--bins", "--examples"]))?;
    Ok(ExitCode::SUCCESS)
}

/// Copies what `build` made: `cargo install` would compile torch-sys once more.
pub fn install(folder: Option<&OsString>) -> Result<ExitCode> {
    let root = || {
        let named = env::var_os("CARGO_INSTALL_ROOT")
            .or(env::var_os("CARGO_HOME"))
            .map(PathBuf::from);
        Some(
            named
                .or_else(|| Some(env::home_dir()?.join(".cargo")))?
                .join("bin"),
        )
    };
    let folder = folder
        .map(PathBuf::from)
        .or_else(root)
        .ok_or("name the folder to install into")?;
    build()?;
    for name in ["opcheck-libtorch", "opcheck"] {
        // A program that is running cannot be written over, but can be replaced.
        let (from, part) = (
            cargo::opcheck()?.with_file_name(name),
            folder.join(format!(".{name}.part")),
        );
        let copied = fs::create_dir_all(&folder).and_then(|()| fs::copy(from, &part));
        (copied.and_then(|_| fs::rename(&part, folder.join(name))))
            .map_err(|error| format!("cannot write to {}: {error}", folder.display()))?;
    }
    eprintln!(
        "Installed opcheck and opcheck-libtorch in {}",
        folder.display()
    );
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
    hand_over(
        test.args(args)
            .env("OPCHECK_TEST_PYTHON", venv.program("python")),
    )
}

/// Runs a test target that `cargo test` leaves out.
pub fn test_apart(name: &str, args: &[OsString]) -> Result<ExitCode> {
    test(&[&["--test".into(), name.into()], args].concat())
}

/// libFuzzer needs no more of the compiler than these flags, which a stable one has.
pub fn fuzz(seconds: Option<&OsString>) -> Result<ExitCode> {
    const FLAGS: &str = "--cfg fuzzing -Cpasses=sancov-module -Cllvm-args=-sanitizer-coverage-level=4 \
        -Cllvm-args=-sanitizer-coverage-inline-8bit-counters -Cllvm-args=-sanitizer-coverage-pc-table \
        -Cllvm-args=-sanitizer-coverage-trace-compares";
    tools::require_cxx()?;
    let host = process::output(Command::new("rustc").args(["--print", "host-tuple"]));
    let folder = cargo::opcheck()?
        .parent()
        .unwrap_or("".as_ref())
        .with_file_name("fuzz");
    let corpus = folder.join("corpus");
    fs::create_dir_all(&corpus)
        .map_err(|error| format!("cannot write {}: {error}", corpus.display()))?;
    let mut fuzz = cargo::plain();
    // With `--target`, build scripts are not instrumented.
    fuzz.args([
        "run",
        "--target",
        &host.ok_or("rustc does not run")?,
        "--target-dir",
    ])
    .arg(&folder);
    fuzz.arg("--manifest-path")
        .arg(cargo::workspace().join("tests/fuzz/Cargo.toml"))
        .env("RUSTFLAGS", FLAGS);
    let seconds = seconds.map_or("300".into(), |text| text.to_string_lossy());
    fuzz.args([
        "--",
        &format!("-max_total_time={seconds}"),
        "-timeout=20",
        "-max_len=4096",
    ]);
    fuzz.arg(format!("-artifact_prefix={}/", folder.display()))
        .arg(corpus);
    hand_over(
        fuzz.args(["specs", "examples", "expectations"].map(|own| cargo::workspace().join(own))),
    )
}

/// Runs one of the project's Python scripts on a fresh build.
pub fn script(path: &str, args: &[OsString]) -> Result<ExitCode> {
    build()?;
    let mut python = Command::new(prepare()?.program("python"));
    hand_over(
        python
            .arg(cargo::workspace().join(path))
            .arg(cargo::opcheck()?)
            .args(args),
    )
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
        (
            cargo::with_libtorch("clippy", &venv),
            &[
                "--all-targets",
                "--test",
                "services",
                "--test",
                "packages",
                "--",
                "-D",
                "warnings",
            ],
        ),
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
    Ok(if failed.is_empty() {
        ExitCode::SUCCESS
    } else {
        ExitCode::FAILURE
    })
}

/// Checks for the compiler first, so that nobody learns of its absence after a long download.
fn prepare() -> Result<Venv> {
    tools::require_cxx()?;
    Venv::provide(REQUIREMENTS)
}

/// Replaces this process, so that signals and the exit status are the command's own.
fn hand_over(command: &mut Command) -> Result<ExitCode> {
    let error = command.exec();
    Err(format!(
        "cannot start `{}`: {error}",
        process::describe(command)
    ))
}
