//! The commands.

mod args;
mod capture;
mod config;
mod doctor;
mod golden;
mod init;
mod jobs;
mod list;
mod merge;
mod onnx;
mod ops;
mod probe;
mod protocol_check;
mod run;
mod select;
mod session;
mod setting;

use std::process::ExitCode;

use args::{Cli, Command, GoldenCommand, Schema};
use clap::{CommandFactory, Parser};

use crate::base::words::printable;
use crate::engine::{Audience, Event, Run};
use crate::outcome::Exit;
use crate::protocol::CallError;
use crate::report::text::{eprint, indented, print};
use crate::worker::native;

/// Why a command could not do its job. The exit status is 2.
enum Stop {
    Message(String),
    /// Ready to print.
    Shown(String),
}

impl From<String> for Stop {
    fn from(message: String) -> Self {
        Self::Message(message)
    }
}

impl From<CallError> for Stop {
    fn from(
        CallError {
            message, detail, ..
        }: CallError,
    ) -> Self {
        Self::Message(format!("{message}\n{}", indented(2, &detail)))
    }
}

fn complain(message: &str) {
    eprint(&format!(
        "{} {}\n",
        console::style("error:").for_stderr().red().bold(),
        printable(message.trim_end())
    ));
}

/// Runs the command line of this process.
pub fn main() -> ExitCode {
    if std::env::args_os()
        .nth(1)
        .is_some_and(|word| word == native::COMMAND)
    {
        return native::main();
    }
    let command = Cli::parse().command;
    if std::env::var_os("NO_COLOR").is_some_and(|value| !value.is_empty()) {
        console::set_colors_enabled(false);
        console::set_colors_enabled_stderr(false);
    }
    crate::base::memory::reuse_pages();
    crate::base::interrupt::install();
    let result = match &command {
        Command::Run(args) => run::run(args),
        Command::Probe(args) => probe::probe(args),
        Command::Compare(args) => run::compare(args),
        Command::Merge(args) => merge::merge(args),
        Command::Schema { of: Schema::Report } => show(&crate::report::schema()),
        Command::Schema { of: Schema::Spec } => show(&crate::spec::schema::text()),
        Command::Init { folder } => init::init(folder),
        Command::Doctor {
            backend: None,
            place,
        } => doctor::survey(place),
        Command::Doctor {
            backend: Some(name),
            place,
        } => protocol_check::check(name, place),
        Command::Setup => doctor::setup(),
        Command::Completions { shell } => {
            let mut script = Vec::new();
            clap_complete::generate(*shell, &mut Cli::command(), "opcheck", &mut script);
            show(&String::from_utf8_lossy(&script))
        }
        Command::Golden(GoldenCommand::Push(args)) => golden::copy(args, true),
        Command::Golden(GoldenCommand::Pull(args)) => golden::copy(args, false),
        Command::Onnx(args) => onnx::onnx(args),
        Command::Capture(args) => capture::capture(args),
        Command::List(args) => list::list(args),
        Command::Ops { name } => ops::ops(name.as_deref()),
        Command::RegenGolden(args) => golden::regenerate(args),
        Command::Golden(GoldenCommand::List(args)) => golden::list(args),
        Command::Golden(GoldenCommand::Verify(args)) => golden::verify(args),
        Command::Golden(GoldenCommand::Gc { specs, dry_run }) => golden::collect(specs, *dry_run),
    };
    let exit = result.unwrap_or_else(|stop| {
        match stop {
            Stop::Message(message) => complain(&message),
            Stop::Shown(text) => eprint(&text),
        }
        Exit::Trouble
    });
    ExitCode::from(u8::from(exit))
}

fn show(text: &str) -> Result<Exit, Stop> {
    Ok(print(text).map(|()| Exit::Clean)?)
}

/// Ends a run. A report that could not be written is trouble, whatever the verdicts.
fn conclude(mut audience: Audience, run: &Run) -> Exit {
    audience.tell(&Event::Finished { run });
    audience.errors.iter().for_each(|error| complain(error));
    run.summary.exit.max(if audience.errors.is_empty() {
        Exit::Clean
    } else {
        Exit::Trouble
    })
}

impl From<crate::base::files::WriteError> for Stop {
    fn from(error: crate::base::files::WriteError) -> Self {
        Self::Message(error.to_string())
    }
}
