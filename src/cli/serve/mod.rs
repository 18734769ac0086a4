//! `opcheck serve`: the engine as a child of the Python package, which is its only client.
//!
//! Each request is a line of JSON on stdin, and gets one reply on stdout. In between, the requests
//! of [`caller`]'s workers travel on the same pipes.

mod example;
mod layers;
mod record;
mod specs;

use std::path::PathBuf;
use std::{env, io};

use serde::{Deserialize, Serialize};

use super::error::CliError;
use super::values::ValueError;
use crate::backend::{Backend, caller};
use crate::case::AddressError;
use crate::check::{self, Measure};
use crate::engine::Run;
use crate::onnx::SavedValue;
use crate::outcome::{BackendInfo, Exit, Outcome};
use crate::report::Report;

#[derive(Debug, thiserror::Error)]
pub enum ServeError {
    #[error("cannot talk to Python: {0}")]
    Pipe(#[from] io::Error),
    #[error("an option has a value that it cannot take: {0}")]
    Request(#[from] serde_json::Error),
    #[error("cannot enter {}: {source}", path.display())]
    Folder { path: PathBuf, source: io::Error },
    #[error(transparent)]
    Address(#[from] AddressError),
    #[error("`{option}`: {source}")]
    Value {
        option: &'static str,
        source: ValueError,
    },
    #[error("`calls: first` needs a new process, which only the command line can start")]
    FirstCall,
    #[error("{} no longer has the case `{id}`", path.display())]
    NoCase { path: PathBuf, id: String },
}

#[derive(Deserialize)]
struct Request {
    /// The caller's working folder.
    folder: PathBuf,
    #[serde(flatten)]
    job: Job,
}

#[derive(Deserialize)]
#[serde(tag = "type", rename_all = "snake_case")]
enum Job {
    Check(example::Check),
    Probe(example::Probe),
    /// Gives the ids of a spec file's cases.
    List {
        path: PathBuf,
    },
    Run(specs::RunCase),
    /// Refuses now the files that [`Job::Conclude`] could not read or write.
    TryFiles(record::Files),
    Conclude(record::Conclude),
    Infer(layers::Infer),
    Located(Box<layers::Located>),
}

/// What the test that makes a check asks of it.
#[derive(Deserialize)]
struct Test {
    id: String,
    file: Option<String>,
    /// Its figures will be saved in a baseline.
    #[serde(default)]
    measure: bool,
    #[serde(default)]
    pictures: bool,
}

impl Test {
    fn options(&self) -> check::Options {
        check::Options {
            measure: if self.measure {
                Measure::All
            } else {
                Measure::Nothing
            },
            pictures: self.pictures,
            ..check::Options::default()
        }
    }
}

#[derive(Serialize)]
#[serde(tag = "type", rename_all = "snake_case")]
enum Reply {
    Result {
        text: String,
        report: serde_json::Value,
    },
    Cases {
        ids: Vec<String>,
    },
    Concluded {
        text: String,
        has_failed: bool,
    },
    /// The outputs of a model, or why there are none.
    Inferred {
        backend: BackendInfo,
        outputs: Vec<SavedValue>,
        failure: Option<Box<Outcome>>,
    },
    /// The request has a mistake.
    Refused {
        message: String,
    },
}

impl Reply {
    fn of(run: &Run, text: String) -> Result<Self, CliError> {
        let report = serde_json::to_value(Report::of(run)).map_err(ServeError::Request)?;
        Ok(Self::Result { text, report })
    }
}

pub fn serve() -> Result<Exit, CliError> {
    let mut specs = specs::Specs::default();
    let mut store = example::SharedStore::default();
    let mut runtime = None;
    while let Some(request) = caller::receive().map_err(ServeError::Pipe)? {
        let reply = answer(request, &mut specs, &mut store, &mut runtime).unwrap_or_else(|error| {
            let message = error.to_string();
            let message = message.trim_start_matches("error: ").trim_end().into();
            Reply::Refused { message }
        });
        caller::send(&reply).map_err(ServeError::Pipe)?;
    }
    store.trim();
    Ok(Exit::Clean)
}

fn answer(
    request: serde_json::Result<Request>,
    specs: &mut specs::Specs,
    store: &mut example::SharedStore,
    runtime: &mut Option<Backend>,
) -> Result<Reply, CliError> {
    let Request { folder: path, job } = request.map_err(ServeError::Request)?;
    env::set_current_dir(&path).map_err(|source| ServeError::Folder { path, source })?;
    match job {
        Job::Check(check) => check.run(store),
        Job::Probe(probe) => probe.run(),
        Job::List { path } => specs.list(&path),
        Job::Run(case) => specs.run(&case),
        Job::TryFiles(files) => files.try_out(),
        Job::Conclude(conclude) => conclude.run(),
        Job::Infer(infer) => infer.run(runtime),
        Job::Located(located) => located.run(),
    }
}
