//! The end of a pytest run: its checks as one record, for the reports and the gate.

use std::path::PathBuf;
use std::time::Instant;

use serde::Deserialize;

use super::Reply;
use crate::cli::config::Config;
use crate::cli::error::CliError;
use crate::cli::{output, protect};
use crate::engine::{GateFiles, Recorder, RecorderOptions, Run};
use crate::outcome::{Exit, Header, OpenCases, Scope};
use crate::report::{self, Report};

#[derive(Deserialize)]
pub struct Files {
    reports: Vec<PathBuf>,
    baseline: Option<PathBuf>,
    save_baseline: Option<PathBuf>,
}

impl Files {
    pub fn try_out(&self) -> Result<Reply, CliError> {
        self.recorder(0.0)?;
        Ok(Reply::Concluded {
            text: String::new(),
            has_failed: false,
        })
    }

    fn recorder(&self, seconds: f64) -> Result<Recorder, CliError> {
        let mut files = protect::Files::default();
        files.add_baselines(self.baseline.as_ref(), self.save_baseline.as_ref());
        files.writes("--opcheck-report", &self.reports);
        files.check()?;
        let options = RecorderOptions {
            seconds: Some(seconds),
            denied: Config::find()?.denied(&[]),
            // Each has failed its own test.
            open_cases: OpenCases::AreCounted,
            gate: GateFiles {
                baseline: self.baseline.clone(),
                save: self.save_baseline.clone(),
            },
            ..RecorderOptions::since(Instant::now())
        };
        let reporters = output::with_files(Vec::new(), &self.reports)?;
        Ok(Recorder::new(options, reporters)?)
    }
}

#[derive(Deserialize)]
struct Check {
    report: Report<'static>,
    /// Its test did not fail, whatever the check found.
    is_excused: bool,
}

#[derive(Deserialize)]
pub struct Conclude {
    #[serde(flatten)]
    files: Files,
    checks: Vec<Check>,
    paths: Vec<String>,
    /// Some tests in those paths were not run.
    filtered: bool,
}

impl Conclude {
    pub fn run(self) -> Result<Reply, CliError> {
        let runs: Vec<_> = self.checks.into_iter().map(Check::into_run).collect();
        let mut header = Header {
            scope: Scope {
                paths: self.paths,
                recursive: true,
                filtered: self.filtered,
                ..Scope::default()
            },
            ..Header::default()
        };
        for candidate in runs.iter().flat_map(|run| &run.header.candidates) {
            if !header.candidates.contains(candidate) {
                header.candidates.push(candidate.clone());
            }
        }
        let seconds = runs.iter().map(|run| run.summary.seconds).sum();
        let mut recorder = self.files.recorder(seconds)?;
        recorder.start(header, None)?;
        for outcome in runs.into_iter().flat_map(|run| run.outcomes) {
            recorder.record(outcome);
        }
        let run = recorder.conclude(Vec::new(), false);
        let ended = recorder.finish(run);
        let mut text = report::as_summary(&ended.run);
        for error in &ended.errors {
            text += &format!("error: {error}\n");
        }
        let is_gated = self.files.baseline.is_some();
        let has_failed = !ended.errors.is_empty() || (is_gated && ended.exit != Exit::Clean);
        Ok(Reply::Concluded { text, has_failed })
    }
}

impl Check {
    fn into_run(self) -> Run {
        let mut run = self.report.into_run();
        for outcome in &mut run.outcomes {
            if self.is_excused && outcome.status.is_failure() {
                outcome.expect_failure("its test expects it".into());
            }
        }
        run
    }
}
