//! What `locate` needs besides the check of each layer: a runtime for graphs, and its report.

use std::path::PathBuf;
use std::time::Instant;

use serde::Deserialize;

use super::Reply;
use crate::backend::Backend;
use crate::cli::args::EnvArgs;
use crate::cli::config::Config;
use crate::cli::environment::Environment;
use crate::cli::error::CliError;
use crate::cli::{output, values};
use crate::engine::{Recorder, RecorderOptions};
use crate::onnx;
use crate::outcome::{BackendInfo, Denial, Header, Outcome};
use crate::protocol::CallErrorKind;
use crate::report;

/// One run of the model in `case`, which is in ONNX's layout for tests. Its outputs are saved there.
#[derive(Deserialize)]
pub struct Infer {
    case: PathBuf,
    backend: Option<String>,
    python: Option<PathBuf>,
    timeout: Option<f64>,
    show_output: bool,
}

impl Infer {
    /// `runtime` keeps the worker from one run to the next.
    pub fn run(self, runtime: &mut Option<Backend>) -> Result<Reply, CliError> {
        let backend = match runtime.take() {
            Some(running) => running,
            None => self.start()?,
        };
        let backend = runtime.insert(backend);
        let info = BackendInfo::of(backend)?;
        let mut outputs = Vec::new();
        let mut failure = None;
        match onnx::save_outputs(&self.case, backend) {
            Ok(saved) => outputs = saved,
            Err(error) if error.kind == CallErrorKind::Setup => return Err(error.into()),
            Err(error) => failure.insert(Box::<Outcome>::default()).end(error),
        }
        Ok(Reply::Inferred {
            backend: info,
            outputs,
            failure,
        })
    }

    fn start(&self) -> Result<Backend, CliError> {
        let args = EnvArgs {
            python: self.python.clone().map(Into::into),
            timeout: self.timeout.and_then(|limit| values::duration(limit).ok()),
            show_output: self.show_output,
            ..EnvArgs::default()
        };
        let candidate = Environment::new(&args)?.candidate(self.backend.as_deref())?;
        Ok(candidate.backend.for_models())
    }
}

/// The outcomes of all the layers, as one run.
#[derive(Deserialize)]
pub struct Located {
    candidate: BackendInfo,
    reference: BackendInfo,
    outcomes: Vec<Outcome>,
    notes: Vec<String>,
    seconds: f64,
    deny: Vec<Denial>,
    reports: Vec<PathBuf>,
}

impl Located {
    pub fn run(self) -> Result<Reply, CliError> {
        let options = RecorderOptions {
            seconds: Some(self.seconds),
            denied: Config::find()?.denied(&self.deny),
            ..RecorderOptions::since(Instant::now())
        };
        let mut recorder = Recorder::new(options, output::with_files(Vec::new(), &self.reports)?)?;
        let backend = self.candidate.name.clone();
        let header = Header {
            candidates: vec![self.candidate],
            references: vec![self.reference],
            ..Header::default()
        };
        recorder.start(header, None)?;
        for mut outcome in self.outcomes {
            outcome.backend.clone_from(&backend);
            outcome.golden = None;
            outcome.other_goldens.clear();
            recorder.record(outcome);
        }
        let run = recorder.conclude(self.notes, false);
        let mut ended = recorder.finish(run);
        ended.run.summary.exit = ended.exit;
        let mut text = report::as_text(&ended.run);
        for error in &ended.errors {
            text += &format!("error: {error}\n");
        }
        Reply::of(&ended.run, text)
    }
}
