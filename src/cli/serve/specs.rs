//! The cases of spec files as pytest's tests. Their workers are child processes, as in a run.

use std::collections::HashMap;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Instant;

use indexmap::IndexMap;
use serde::Deserialize;

use super::{Reply, ServeError, Test};
use crate::case::Case;
use crate::cli::args::EnvArgs;
use crate::cli::cases;
use crate::cli::config::Config;
use crate::cli::environment::{self, Environment};
use crate::cli::error::CliError;
use crate::engine::{CaseTask, Engine, ExpectationFiles, FailureOutput, RecorderOptions};
use crate::report;

#[derive(Deserialize)]
pub struct RunCase {
    #[serde(flatten)]
    test: Test,
    path: PathBuf,
    case: String,
    backend: Option<String>,
    /// The interpreter of Python backends, unless `opcheck.toml` names one.
    python: PathBuf,
}

#[derive(Default)]
pub struct Specs {
    /// The cases of each file by their ids.
    files: HashMap<PathBuf, IndexMap<String, Case>>,
    /// Each keeps its workers from one test to the next. The key names its candidate.
    engines: HashMap<Option<String>, Engine>,
}

impl Specs {
    pub fn list(&mut self, path: &Path) -> Result<Reply, CliError> {
        let cases = cases::load(&[path.into()], false)?;
        let by_id: IndexMap<_, _> = cases
            .into_iter()
            .map(|case| (case.id.clone(), case))
            .collect();
        let ids = by_id.keys().cloned().collect();
        self.files.insert(path.into(), by_id);
        Ok(Reply::Cases { ids })
    }

    pub fn run(&mut self, request: &RunCase) -> Result<Reply, CliError> {
        let path = &request.path;
        if !self.files.contains_key(path) {
            self.list(path)?;
        }
        let Some(case) = self.files[path].get(&request.case) else {
            let id = request.case.clone();
            let path = path.clone();
            return Err(ServeError::NoCase { path, id }.into());
        };
        let mut args = EnvArgs::default();
        if Config::find()?.python().is_none() {
            args.python = Some(request.python.clone().into());
        }
        let environment = Environment::new(&args)?;
        let by_default = environment.is_default(request.backend.as_deref());
        let mut engine = match self.engines.remove(&request.backend) {
            Some(running) => running,
            None => new_engine(environment, request.backend.as_deref())?,
        };
        engine.recorder().restart_clock();
        let mut header = engine.header(&[case], false)?;
        header.by_default = by_default;
        engine.start(header, Some(1))?;
        engine.run([CaseTask {
            case: Arc::new(case.clone()),
            options: request.test.options(),
            on_failure: Arc::new(FailureOutput {
                rerun: Some(environment::rerun(&args, false, &[])),
                ..FailureOutput::default()
            }),
        }]);
        let run = engine.finish().run;
        self.engines.insert(request.backend.clone(), engine);
        Reply::of(&run, report::as_text(&run))
    }
}

fn new_engine(environment: Environment, backend: Option<&str>) -> Result<Engine, CliError> {
    let recording = RecorderOptions {
        denied: environment.config.denied(&[]),
        ..RecorderOptions::since(Instant::now())
    };
    let candidate = environment.candidate(backend)?;
    let jobs = vec![environment.into_job(vec![candidate])];
    Ok(Engine::new(
        jobs,
        &ExpectationFiles::default(),
        recording,
        Vec::new(),
    )?)
}
