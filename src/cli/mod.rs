//! The commands. Each turns its flags into the engine's terms, or looks after a store.

mod args;
mod capture;
mod cases;
mod config;
mod diff;
mod doctor;
mod environment;
mod error;
mod export;
mod golden;
mod init;
mod list;
mod locate;
mod merge;
mod onnx;
mod ops;
mod output;
mod probe;
mod problem;
mod protect;
mod protocol_check;
mod run;
mod serve;
mod shard;
mod values;
mod watch;

use std::env;
use std::process::ExitCode;

use args::{Cli, Command, GoldenCommand, Schema};
use clap::{CommandFactory, Parser};
use error::CliError;
use golden::Direction;

use crate::base::{interrupt, memory};
use crate::outcome::Exit;
use crate::report::text::print;
use crate::worker::native;

/// Runs the command line of this process.
pub fn main() -> ExitCode {
    if env::args_os()
        .nth(1)
        .is_some_and(|word| word == native::COMMAND)
    {
        return native::main();
    }
    let command = Cli::parse().command;
    if env::var_os("NO_COLOR").is_some_and(|value| !value.is_empty()) {
        console::set_colors_enabled(false);
        console::set_colors_enabled_stderr(false);
    }
    memory::reuse_pages();
    interrupt::install();
    let exit = execute(&command).unwrap_or_else(|error| {
        error.print();
        Exit::Trouble
    });
    crate::backend::end_templates();
    ExitCode::from(u8::from(exit))
}

fn execute(command: &Command) -> Result<Exit, CliError> {
    match command {
        Command::Run(args) => watch::repeat(&args.specs, || run::run(args)),
        Command::Probe(args) => probe::probe(args),
        Command::Compare(args) => watch::repeat(&args.specs, || run::compare(args)),
        Command::Merge(args) => merge::merge(args),
        Command::Schema { of: Schema::Report } => show(&crate::report::schema()),
        Command::Schema { of: Schema::Spec } => show(&crate::spec::schema::text()),
        Command::Init { folder } => init::init(folder),
        Command::Doctor { backend: None, env } => doctor::survey(env),
        Command::Doctor {
            backend: Some(name),
            env,
        } => protocol_check::check(name, env),
        Command::Serve => serve::serve(),
        Command::Setup => doctor::setup(),
        Command::Completions { shell } => {
            let mut script = Vec::new();
            clap_complete::generate(*shell, &mut Cli::command(), "opcheck", &mut script);
            show(&String::from_utf8_lossy(&script))
        }
        Command::Golden(GoldenCommand::Push(args)) => golden::copy(args, Direction::Push),
        Command::Golden(GoldenCommand::Pull(args)) => golden::copy(args, Direction::Pull),
        Command::Onnx(args) => onnx::onnx(args),
        Command::Locate(args) => locate::locate(args),
        Command::Diff(args) => diff::diff(args),
        Command::Export(args) => export::export(args),
        Command::Capture(args) => capture::capture(args),
        Command::List(args) => list::list(args),
        Command::Ops { name } => ops::ops(name.as_deref()),
        Command::RegenGolden(args) => golden::regenerate(args),
        Command::Golden(GoldenCommand::List(args)) => golden::list(args),
        Command::Golden(GoldenCommand::Verify(args)) => golden::verify(args),
        Command::Golden(GoldenCommand::Gc { specs, dry_run }) => golden::collect(specs, *dry_run),
    }
}

fn show(text: &str) -> Result<Exit, CliError> {
    print(text)?;
    Ok(Exit::Clean)
}
