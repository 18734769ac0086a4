//! `opcheck doctor -b`: holds a worker to the protocol. Whether its values are right is for `run`.

mod call;

use std::time::Duration;

use call::{Results, Variation, Violation, call};

use super::args::EnvArgs;
use super::environment::Environment;
use super::error::CliError;
use crate::backend::Backend;
use crate::case::{Address, Case, Launcher};
use crate::ops;
use crate::outcome::Exit;
use crate::probe::{Domain, Picks};
use crate::protocol::{CallError, CallErrorKind, Ready, Timing};
use crate::report::text::{PrintError, indented, print, wrapped};
use crate::tensor::DType;

const TIMEOUT: Duration = Duration::from_secs(30);
/// Enough bytes to make the inputs file grow.
const PADDING: usize = 5 << 20;
/// The indent of the reason under a line of the checklist.
const REASON_INDENT: usize = 8;

#[derive(Debug, thiserror::Error)]
pub enum ProtocolCheckError {
    #[error("it takes no op of the catalog in float32, so its calls were not checked")]
    NoOp,
}

pub fn check(name: &str, args: &EnvArgs) -> Result<Exit, CliError> {
    let environment = Environment::for_job(args, TIMEOUT, 1)?;
    let backend = &mut environment.candidate(Some(name))?.backend;
    let mut checklist = Checklist::default();
    let ready = backend.ready()?.clone();
    checklist.pass(&format!("answers `hello`: {}", describe(&ready)))?;

    let sample = match Sample::find(backend) {
        Ok(sample) => sample.ok_or(ProtocolCheckError::NoOp)?,
        Err(error) => {
            checklist.fail("answers a call", &error)?;
            return Ok(checklist.exit);
        }
    };
    let op = &sample.case.call().name;
    checklist.pass(&format!("answers a call of {op}"))?;

    let timing = Timing { warmup: 1, runs: 2 };
    for (rule, variation) in [
        ("writes its outputs anew for each call", Variation::Plain),
        (
            "follows the inputs file as it grows",
            Variation::Padded(PADDING),
        ),
        ("takes `timing`", Variation::Timed(timing)),
    ] {
        checklist.record(rule, sample.repeat(backend, variation))?;
    }
    if ready.gradients {
        match sample.repeat(backend, Variation::WithGradients) {
            Ok(results) if results.gradients.iter().all(Option::is_none) => {
                checklist.lacks(&format!(
                    "gives gradients of {op}, so `wrt` was not checked"
                ))?;
            }
            result => checklist.record("gives the gradients that `wrt` names", result)?,
        }
    }
    if named_function(&backend.address).is_none() {
        checklist.record(
            "answers `unsupported` to an op that it lacks, and goes on",
            sample.repeat_after_unknown_op(backend),
        )?;
    }
    checklist.record("exits when its stdin closes", hang_up(backend))?;
    backend.from_the_future = true;
    checklist.record(
        "ignores fields that it does not know",
        sample.repeat(backend, Variation::Plain),
    )?;

    if backend.address.launcher.is_none() {
        let mut launched = environment.backend(Address {
            launcher: Some(Launcher::default()),
            ..backend.address.clone()
        });
        match sample.repeat(&mut launched, Variation::Plain) {
            Ok(_) => checklist.pass("takes tensors on the pipe, as under a launcher")?,
            Err(error) => {
                checklist.lacks("takes tensors on the pipe, which only a launcher needs")?;
                print(&wrapped(REASON_INDENT, &error.message))?;
            }
        }
    }
    Ok(checklist.exit)
}

fn describe(ready: &Ready) -> String {
    let mut text = format!("{} {} on {}", ready.framework, ready.version, ready.device);
    if ready.gradients {
        text += ", gradients";
    }
    for ability in ready.layouts.iter().chain(&ready.notes) {
        text += &format!(", {ability}");
    }
    text
}

/// The one function that gets every op, if the address names one.
fn named_function(address: &Address) -> Option<&str> {
    address.functions()?.function.as_deref()
}

fn hang_up(backend: &mut Backend) -> Result<(), CallError> {
    if backend.ready().is_ok() && backend.hang_up() {
        Ok(())
    } else {
        Err(Violation::NoExit.into())
    }
}

/// A case that the worker takes, and its first answer. Every later answer is held against that one.
struct Sample {
    case: Case,
    first: Results,
}

impl Sample {
    /// Tries the plainest case of each op in turn. `None` if the worker supports none.
    fn find(backend: &mut Backend) -> Result<Option<Self>, CallError> {
        let function = named_function(&backend.address).map(String::from);
        let likeliest = [function.as_deref().and_then(ops::find), ops::find("relu")];
        let mut first_error = None;
        for op in likeliest.into_iter().flatten().chain(ops::all()) {
            let Some(drawn) = Domain::of(op, vec![DType::F32]).pick(&Picks::new(), 0) else {
                continue;
            };
            let case = drawn.case;
            match call(backend, &case, Variation::Plain) {
                Ok(first) => return Ok(Some(Self { case, first })),
                Err(error) if error.kind == CallErrorKind::Unsupported => {}
                // One function gets every op, and rightly fails on all but its own.
                Err(error) if error.kind == CallErrorKind::Error && function.is_some() => {
                    first_error.get_or_insert(error);
                }
                Err(error) => return Err(error),
            }
        }
        match first_error {
            Some(error) => Err(error),
            None => Ok(None),
        }
    }

    fn repeat(&self, backend: &mut Backend, variation: Variation) -> Result<Results, CallError> {
        let results = call(backend, &self.case, variation)?;
        if results.outputs != self.first.outputs {
            return Err(Violation::OutputsDiffer.into());
        }
        Ok(results)
    }

    fn repeat_after_unknown_op(&self, backend: &mut Backend) -> Result<Results, CallError> {
        let mut unknown = self.case.clone();
        unknown.steps[0].name = "no_such_op".into();
        match call(backend, &unknown, Variation::Plain) {
            Ok(_) => Err(Violation::TookUnknownOp.into()),
            Err(error) if error.kind == CallErrorKind::Unsupported => {
                self.repeat(backend, Variation::Plain)
            }
            Err(error) => Err(error),
        }
    }
}

/// Prints a line for each rule as it is checked.
#[derive(Default)]
struct Checklist {
    exit: Exit,
}

impl Checklist {
    fn record<T>(&mut self, rule: &str, result: Result<T, CallError>) -> Result<(), PrintError> {
        match result {
            Ok(_) => self.pass(rule),
            Err(error) => self.fail(rule, &error),
        }
    }

    fn pass(&self, rule: &str) -> Result<(), PrintError> {
        print(&format!("ok    {rule}\n"))
    }

    /// Notes an ability that the worker lacks, and need not have.
    fn lacks(&self, ability: &str) -> Result<(), PrintError> {
        print(&format!("no    {ability}\n"))
    }

    fn fail(&mut self, rule: &str, error: &CallError) -> Result<(), PrintError> {
        self.exit = Exit::Failure;
        let message = wrapped(REASON_INDENT, &error.message);
        let detail = indented(REASON_INDENT, &error.detail);
        print(&format!("FAIL  {rule}\n{message}{detail}"))
    }
}
