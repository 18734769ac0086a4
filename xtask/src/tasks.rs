//! The commands.

use std::ffi::OsString;
use std::path::{Path, PathBuf};
use std::process::{Command, ExitCode};
use std::{env, fs, io};

use crate::error::{Error, Result};
use crate::provide::{Needs, Provided, provide};
use crate::{cargo, process};

pub fn setup() -> Result<ExitCode> {
    let provided = provide(Needs::Packages)?;
    eprintln!(
        "libtorch is in {}, and {} has the Python packages",
        provided.libtorch.display(),
        provided.python.display()
    );
    Ok(ExitCode::SUCCESS)
}

pub fn build() -> Result<ExitCode> {
    provide_and_build()?;
    Ok(ExitCode::SUCCESS)
}

fn provide_and_build() -> Result<Provided> {
    let provided = provide(Needs::Compiler)?;
    let mut build = cargo::with_libtorch("build", &provided.libtorch);
    // With `--examples`, cargo resolves features as it does for tests, so the two share one build.
    process::run(build.args(["--bins", "--examples"]))?;
    Ok(provided)
}

/// Copies what `build` made: `cargo install` would compile torch-sys once more.
pub fn install(folder: Option<&OsString>) -> Result<ExitCode> {
    let folder = match folder {
        Some(folder) => PathBuf::from(folder),
        None => cargo::install_folder().ok_or(Error::NoInstallFolder)?,
    };
    provide_and_build()?;
    for name in ["opcheck-libtorch", "opcheck"] {
        let program = cargo::built(name)?;
        replace(&program, &folder, name).map_err(|source| Error::Write {
            folder: folder.clone(),
            source,
        })?;
    }
    eprintln!(
        "Installed opcheck and opcheck-libtorch in {}",
        folder.display()
    );
    Ok(ExitCode::SUCCESS)
}

/// A program that is running cannot be written over, but can be replaced.
fn replace(program: &Path, folder: &Path, name: &str) -> io::Result<()> {
    let part = folder.join(format!(".{name}.part"));
    fs::create_dir_all(folder)?;
    fs::copy(program, &part)?;
    fs::rename(&part, folder.join(name))
}

pub fn run(args: &[OsString]) -> Result<ExitCode> {
    provide_and_build()?;
    let mut opcheck = Command::new(cargo::built("opcheck")?);
    process::hand_over(opcheck.arg("run").args(args))
}

pub fn test(args: &[OsString]) -> Result<ExitCode> {
    let mut test = cargo_test(Needs::TestTools)?;
    process::hand_over(test.args(args))
}

/// Runs a module of tests that `cargo xtask test` ignores, or those of them that begin with `only`.
pub fn test_apart(module: &str, only: Option<&OsString>) -> Result<ExitCode> {
    let mut filter = OsString::from(format!("{module}::"));
    filter.extend(only.cloned());
    let mut test = cargo_test(Needs::Compiler)?;
    process::hand_over(test.args(["--test", "cli", "--", "--ignored"]).arg(filter))
}

fn cargo_test(needs: Needs) -> Result<Command> {
    let provided = provide(needs)?;
    let mut test = cargo::with_libtorch("test", &provided.libtorch);
    test.env("OPCHECK_TEST_PYTHON", provided.python);
    if let Some(chromium) = provided.chromium {
        test.env("OPCHECK_TEST_CHROMIUM", chromium);
    }
    if let Some(folder) = provided.clang_folder {
        let mut path = folder.into_os_string();
        path.push(":");
        path.push(env::var_os("PATH").unwrap_or_default());
        test.env("PATH", path);
    }
    Ok(test)
}

pub fn fuzz(seconds: Option<&OsString>) -> Result<ExitCode> {
    /// libFuzzer needs no more of the compiler than these flags, which a stable one has.
    const RUSTFLAGS: [&str; 6] = [
        "--cfg fuzzing",
        "-Cpasses=sancov-module",
        "-Cllvm-args=-sanitizer-coverage-level=4",
        "-Cllvm-args=-sanitizer-coverage-inline-8bit-counters",
        "-Cllvm-args=-sanitizer-coverage-pc-table",
        "-Cllvm-args=-sanitizer-coverage-trace-compares",
    ];
    // CXX may hold a wrapper and flags, which the cc crate knows how to read.
    if env::var_os("CXX").is_none() && !process::succeeds(Command::new("c++").arg("--version")) {
        return Err(Error::NoCompiler);
    }
    let workspace = cargo::workspace();
    let folder = cargo::target()?.join("fuzz");
    let corpus = folder.join("corpus");
    fs::create_dir_all(&corpus).map_err(|source| Error::Write {
        folder: corpus.clone(),
        source,
    })?;

    let mut fuzz = cargo::plain();
    fuzz.env("RUSTFLAGS", RUSTFLAGS.join(" "));
    // With `--target`, build scripts are not instrumented.
    fuzz.args(["run", "--target", &host_tuple()?]);
    fuzz.arg("--target-dir").arg(&folder);
    fuzz.arg("--manifest-path");
    fuzz.arg(workspace.join("tests/fuzz/Cargo.toml"));

    let seconds = seconds.map_or("300".into(), |text| text.to_string_lossy());
    fuzz.args(["--", "-timeout=20", "-max_len=4096"]);
    fuzz.arg(format!("-max_total_time={seconds}"));
    fuzz.arg(format!("-artifact_prefix={}/", folder.display()));
    fuzz.arg(corpus);
    for seeds in ["specs", "examples", "expectations"] {
        fuzz.arg(workspace.join(seeds));
    }
    process::hand_over(&mut fuzz)
}

fn host_tuple() -> Result<String> {
    let mut rustc = Command::new("rustc");
    let output = process::output(rustc.args(["--print", "host-tuple"]))?;
    process::require_success(&rustc, output.status)?;
    Ok(String::from_utf8_lossy(&output.stdout).trim().to_owned())
}

/// Runs one of the project's Python scripts on a fresh build.
pub fn script(path: &str, args: &[OsString]) -> Result<ExitCode> {
    let provided = provide_and_build()?;
    let mut python = Command::new(provided.python);
    python.arg(cargo::workspace().join(path));
    python.arg(cargo::built("opcheck")?);
    process::hand_over(python.args(args))
}

/// Runs every check, even after one has failed.
pub fn lint() -> Result<ExitCode> {
    let provided = provide(Needs::Compiler)?;
    let python_tool = |name: &str, args: &[&str]| {
        let mut tool = Command::new(provided.python.with_file_name(name));
        tool.current_dir(cargo::workspace()).args(args);
        tool
    };
    let mut rustfmt = cargo::plain();
    rustfmt.args(["fmt", "--all", "--check"]);
    let mut clippy = cargo::with_libtorch("clippy", &provided.libtorch);
    clippy.args(["--all-targets", "--", "-D", "warnings"]);
    let checks = [
        rustfmt,
        clippy,
        python_tool("ruff", &["check"]),
        python_tool("ruff", &["format", "--check"]),
        python_tool("mypy", &[]),
    ];

    let mut failed = Vec::new();
    for mut check in checks {
        let name = process::describe(&check);
        eprintln!("$ {name}");
        if !process::status(&mut check)?.success() {
            failed.push(name);
        }
    }
    for name in &failed {
        eprintln!("failed: {name}");
    }
    if failed.is_empty() {
        Ok(ExitCode::SUCCESS)
    } else {
        Ok(ExitCode::FAILURE)
    }
}
