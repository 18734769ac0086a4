//! `cargo xtask`: provisions libtorch and Python, then builds, runs, tests and lints opcheck.

mod cargo;
#[path = "../../src/setup/process.rs"]
mod process;
mod tasks;
mod tools;
#[path = "../../src/setup/venv.rs"]
mod venv;

use std::env;
use std::ffi::OsString;
use std::process::ExitCode;

const HELP: &str = "\
Provisions libtorch and Python, then builds, runs, tests and lints opcheck.

Usage: cargo xtask COMMAND

Commands:
  setup           Install the pinned Python packages, libtorch among them, once per user
  build           Build opcheck and its libtorch worker into target/release
  install [DIR]   Build, and copy both programs into DIR, or else into cargo's bin folder
  run ARGS...     Build, then `opcheck run ARGS...`
  test [ARGS...]  Run the tests; ARGS go to `cargo test`
  services        Run the tests that need sshd, Slurm and SeaweedFS; they start their own
  packages        Run the tests that build from outside: `cargo install`, and the candle example
  fuzz [SECONDS]  Fuzz the parsers with libFuzzer
  zoo [NAME...]   Score `opcheck probe` on the zoo's kernels; `--quick` for a part of them
  bench [PART...] Measure opcheck against a hand-written check; `--help` lists the parts
  verdicts ARGS   Save reports and golden keys, or compare with saved ones; `--help` says how
  lint            Run rustfmt, clippy, ruff and mypy

Every command does the setup if it is due. The packages take about 6 GB under $OPCHECK_CACHE,
or else $XDG_CACHE_HOME/opcheck, or else ~/.cache/opcheck.
";

/// The status with which opcheck, too, says that nothing was checked.
const TROUBLE: u8 = 2;

fn main() -> ExitCode {
    let mut args = env::args_os().skip(1);
    let command = args.next().unwrap_or_default();
    let args: Vec<OsString> = args.collect();
    let result = match (command.to_string_lossy().as_ref(), args.as_slice()) {
        ("setup", []) => tasks::setup(),
        ("build", []) => tasks::build(),
        ("run", args) => tasks::run(args),
        ("install", [] | [_]) => tasks::install(args.first()),
        ("test", args) => tasks::test(args),
        (name @ ("services" | "packages"), args) => tasks::test_apart(name, args),
        ("fuzz", [] | [_]) => tasks::fuzz(args.first()),
        (name @ ("install" | "fuzz"), _) => Err(format!("`{name}` takes one argument at most")),
        ("zoo", args) => tasks::script("tests/zoo/score.py", args),
        ("bench", args) => tasks::script("xtask/bench/bench.py", args),
        ("verdicts", args) => tasks::script("xtask/verdicts.py", args),
        ("lint", []) => tasks::lint(),
        ("" | "help" | "-h" | "--help", _) => help(),
        ("setup" | "build" | "lint", [flag]) if flag == "-h" || flag == "--help" => help(),
        (name @ ("setup" | "build" | "lint"), _) => Err(format!("`{name}` takes no arguments")),
        (name, _) => Err(format!(
            "there is no command `{name}`: see `cargo xtask help`"
        )),
    };
    result.unwrap_or_else(|message| {
        eprintln!("error: {message}");
        ExitCode::from(TROUBLE)
    })
}

fn help() -> process::Result<ExitCode> {
    print!("{HELP}");
    Ok(ExitCode::SUCCESS)
}
