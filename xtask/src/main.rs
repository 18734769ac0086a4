//! `cargo xtask`: provisions libtorch and Python, then builds, runs, tests and lints opcheck.

mod cargo;
mod error;
mod process;
mod provide;
mod tasks;
mod wheels;

use std::env;
use std::ffi::OsString;
use std::process::ExitCode;

use error::{Error, Result};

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
  packages        Run the tests that build from outside: `cargo install`, `pip install`, candle
  wheels          Build the Python wheels and the source archive into target/wheels
  fuzz [SECONDS]  Fuzz the parsers with libFuzzer
  zoo [NAME...]   Score `opcheck probe` on the zoo's kernels; `--quick` for a part of them
  bench [PART...] Measure opcheck against a hand-written check; `--help` lists the parts
  verdicts ARGS   Save reports and golden keys, or compare with saved ones; `--help` says how
  lint            Run rustfmt, clippy, ruff and mypy

Every command does the setup if it is due. The packages take about 6 GB under $OPCHECK_CACHE,
or else $XDG_CACHE_HOME/opcheck, or else ~/.cache/opcheck. `test` also unpacks clang and Chromium
there, if this machine has none that work.
";

/// The status with which opcheck, too, says that nothing was checked.
const TROUBLE: u8 = 2;

fn main() -> ExitCode {
    let mut args = env::args_os().skip(1);
    let name = args.next().unwrap_or_default();
    let args: Vec<OsString> = args.collect();
    dispatch(&name.to_string_lossy(), &args).unwrap_or_else(|error| {
        eprintln!("error: {error}");
        ExitCode::from(TROUBLE)
    })
}

fn dispatch(name: &str, args: &[OsString]) -> Result<ExitCode> {
    match (name, args) {
        ("" | "help" | "-h" | "--help", _) => Ok(help()),
        ("setup" | "build" | "lint" | "wheels" | "install" | "fuzz", [flag]) if is_help(flag) => {
            Ok(help())
        }
        ("setup", []) => tasks::setup(),
        ("build", []) => tasks::build(),
        ("lint", []) => tasks::lint(),
        ("wheels", []) => wheels::build(),
        ("setup" | "build" | "lint" | "wheels", _) => {
            Err(Error::TakesNoArguments { name: name.into() })
        }
        ("install", [] | [_]) => tasks::install(args.first()),
        ("fuzz", [] | [_]) => tasks::fuzz(args.first()),
        ("services" | "packages", [] | [_]) => tasks::test_apart(name, args.first()),
        ("install" | "fuzz" | "services" | "packages", _) => {
            Err(Error::TakesOneArgument { name: name.into() })
        }
        ("run", _) => tasks::run(args),
        ("test", _) => tasks::test(args),
        ("zoo", _) => tasks::script("tests/zoo/score.py", args),
        ("bench", _) => tasks::script("xtask/bench/bench.py", args),
        ("verdicts", _) => tasks::script("xtask/verdicts.py", args),
        _ => Err(Error::UnknownCommand { name: name.into() }),
    }
}

fn is_help(flag: &OsString) -> bool {
    flag == "-h" || flag == "--help"
}

fn help() -> ExitCode {
    print!("{HELP}");
    ExitCode::SUCCESS
}
