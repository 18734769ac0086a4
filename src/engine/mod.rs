//! The engine that every command feeds. It takes a stream of cases, checks them on its jobs under
//! the user's expectations, holds the outcomes against the gate, and emits events.
//!
//! It knows nothing of the command line or the terminal. A source of cases implements [`Task`], and
//! whatever shows results implements [`Reporter`].

mod case;
mod contents;
mod events;
mod job;
pub mod last_failed;
mod pool;
mod recorder;
mod rerun;
mod rule_use;
mod select;
#[cfg(test)]
mod tests;

use std::path::{Path, PathBuf};
use std::sync::{Arc, MutexGuard};

pub use case::{CaseTask, FailureOutput};
pub use contents::Contents;
pub use events::{Event, Finding, ReportError, Reporter, Run, Search};
use job::Work;
pub use job::{Candidate, JobContext, Task, TaskContext};
use pool::Pool;
pub use pool::threads_per_job;
pub use recorder::{Ended, GateFiles, Recorder, RecorderOptions};
pub use rerun::{Rerun, flag, path_argument};
use rule_use::RuleUse;
pub use select::{Selectable, Selection, SelectionError, ShardRequest};

use crate::base::files::{self, WriteError};
use crate::base::words::count;
use crate::case::Case;
use crate::gate::BaselineError;
use crate::gate::expect::{ExpectError, Expectations};
use crate::gate::record::{self, RecordError};
use crate::outcome::{BackendInfo, Header, Outcome};
use crate::protocol::CallError;

/// The cases that are taken from the stream at a time. Jobs share them out, and their goldens are
/// opened ahead.
const BATCH: usize = 4096;

#[derive(Debug, thiserror::Error)]
pub enum EngineError {
    #[error(transparent)]
    Expectations(#[from] ExpectError),
    #[error(transparent)]
    Baseline(#[from] BaselineError),
    #[error(transparent)]
    Record(#[from] RecordError),
    #[error(transparent)]
    Write(#[from] WriteError),
}

#[derive(Debug, Clone, Default)]
pub struct ExpectationFiles {
    pub read: Vec<PathBuf>,
    /// The cases that do not pass are added to this one.
    pub write: Option<PathBuf>,
}

pub struct Engine {
    pool: Pool,
    recorder: Recorder,
    expectations: Expectations,
    write_expectations: Option<PathBuf>,
    /// For each recorded outcome, the name that the expectations' patterns are searched in.
    names: Vec<String>,
    rule_use: RuleUse,
    /// The error that ended the run early, such as a worker that no longer starts.
    halt: Option<CallError>,
}

/// A case that was checked, but is not yet on the record.
#[derive(Debug, Clone)]
pub struct Trial {
    pub outcome: Outcome,
    /// Why it is expected to fail, if it is. The outcome does not yet show that.
    pub xfail: Option<String>,
}

impl Engine {
    /// There has to be a job, and all jobs need the same candidates. Every file is read now, so
    /// that a mistake in one costs no run.
    pub fn new(
        jobs: Vec<JobContext>,
        files: &ExpectationFiles,
        options: RecorderOptions,
        reporters: Vec<Box<dyn Reporter>>,
    ) -> Result<Self, EngineError> {
        let mut expectations = Expectations::default();
        for path in &files.read {
            expectations.add_file(path)?;
        }
        if let Some(path) = &files.write {
            // What the file already excuses is not added to it again.
            if path.exists() && !files.read.contains(path) {
                expectations.add_file(path)?;
            }
            files::check_writable(path)?;
        }
        Ok(Self {
            recorder: Recorder::new(options, reporters)?,
            pool: Pool::new(jobs),
            expectations,
            write_expectations: files.write.clone(),
            names: Vec::new(),
            rule_use: RuleUse::default(),
            halt: None,
        })
    }

    pub fn jobs(&self) -> usize {
        self.pool.len()
    }

    /// The first job's workers and goldens, for what is not the check of a case.
    pub fn first_job(&self) -> MutexGuard<'_, JobContext> {
        self.pool.first()
    }

    /// Gets goldens while the candidate's framework is imported. These cases have to be run next.
    pub fn use_import_time(&self, cases: &[&Case], forward_only: bool) {
        // Only a started candidate tells which cases the expectations skip or alter, and a golden
        // is held for the one job and the one candidate that will ask for it.
        let job = &mut *self.first_job();
        if let [only] = &job.candidates[..]
            && self.jobs() == 1
            && self.expectations.is_empty()
        {
            job.checker
                .use_import_time(cases, &only.backend, forward_only);
        }
    }

    /// Starts the candidates, and names them and the references of these cases.
    pub fn header(&self, cases: &[&Case], forward_only: bool) -> Result<Header, CallError> {
        if let Some(first) = cases.first() {
            for Candidate { backend, .. } in &mut self.first_job().candidates {
                let gradients = !forward_only && backend.address.has_gradients();
                backend.reserve(first.bytes(gradients));
            }
        }
        let candidates = self.start_candidates()?;
        let references = self.first_job().checker.references(cases);
        Ok(Header {
            candidates,
            references,
            ..Header::default()
        })
    }

    /// Starts the first job's candidates, and gives what they say of themselves.
    pub fn start_candidates(&self) -> Result<Vec<BackendInfo>, CallError> {
        let mut job = self.first_job();
        let candidates = job.candidates.iter_mut();
        candidates
            .map(|candidate| BackendInfo::of(&mut candidate.backend))
            .collect()
    }

    /// Notes that a case of this name exists, so that an expectation for it is not reported as
    /// idle when the selection leaves the case out.
    pub fn pass_over(&self, name: &str) {
        self.expectations.pass_over(name);
    }

    /// `cases` is the number of tasks to come, if it is known.
    pub fn start(&mut self, header: Header, cases: Option<usize>) -> Result<(), EngineError> {
        let outcomes = cases.map(|cases| cases * header.candidates.len());
        self.recorder.start(header, outcomes)
    }

    /// Checks each task on each candidate, and records the outcomes in the order of the stream.
    pub fn run<T: Task + 'static>(&mut self, tasks: impl IntoIterator<Item = T>) {
        let mut tasks = tasks.into_iter().peekable();
        while tasks.peek().is_some() {
            let batch = self.plan(tasks.by_ref().take(BATCH));
            self.run_batch(&batch);
        }
    }

    fn run_batch(&mut self, batch: &[Arc<Work>]) {
        let mut progress = self.pool.start(batch);
        for (index, work) in batch.iter().enumerate() {
            let task = &work.task;
            self.recorder.emit(&Event::CaseStarted { id: task.id() });
            let done = progress.wait_for(index);
            for (plan, mut result) in work.plans.iter().zip(done.results) {
                // Other jobs may have gone on past a halt. One job would not have.
                if let Some(error) = &self.halt
                    && !plan.skips()
                {
                    result = Err(error.clone());
                }
                let outcome = match result {
                    Ok(mut outcome) => {
                        if let Some(reason) = &plan.xfail {
                            outcome.expect_failure(reason.clone());
                        }
                        outcome
                    }
                    Err(error) => {
                        let mut outcome = work.blank_outcome(plan);
                        outcome.end(error.clone());
                        self.halt = Some(error);
                        outcome
                    }
                };
                work.note_rules(plan, &outcome, &mut self.rule_use);
                self.names.push(task.name().into());
                self.recorder.record(outcome);
            }
            self.recorder.add_comparisons(done.comparisons);
            self.recorder.add_errors(done.write_errors);
        }
    }

    /// Checks tasks on the first candidate as [`Self::run`] does, but records nothing. It is for a
    /// source whose next cases depend on these outcomes, and which then calls [`Self::record`].
    pub fn try_all<T: Task + 'static>(
        &mut self,
        tasks: impl IntoIterator<Item = T>,
    ) -> Result<Vec<Trial>, CallError> {
        let batch = self.plan(tasks.into_iter());
        let mut progress = self.pool.start(&batch);
        let mut trials = Vec::new();
        for (index, work) in batch.iter().enumerate() {
            let mut done = progress.wait_for(index);
            let outcome = done.results.swap_remove(0)?;
            work.note_rules(&work.plans[0], &outcome, &mut self.rule_use);
            trials.push(Trial {
                outcome,
                xfail: work.plans[0].xfail.clone(),
            });
        }
        Ok(trials)
    }

    fn plan<T: Task + 'static>(&self, tasks: impl Iterator<Item = T>) -> Vec<Arc<Work>> {
        let candidates = &self.recorder.header().candidates;
        let plan = |task| Arc::new(Work::new(Box::new(task), &self.expectations, candidates));
        tasks.map(plan).collect()
    }

    /// Puts a tried case on the record.
    pub fn record(&mut self, outcome: Outcome) {
        self.names.push(outcome.id.clone());
        self.recorder.record(outcome);
    }

    /// For a source's own events, errors and reasons for the exit status.
    pub fn recorder(&mut self) -> &mut Recorder {
        &mut self.recorder
    }

    /// Applies the gate, writes the files that were asked for, and emits the last event. Another run
    /// may then start, on the same workers.
    pub fn finish(&mut self) -> Ended {
        let candidates = &self.recorder.header().candidates;
        let mut idle = self.expectations.idle(candidates);
        idle.extend(self.rule_use.idle());
        let mut run = self.recorder.conclude(idle, self.halt.is_some());
        if self.halt.is_none()
            && let Some(path) = &self.write_expectations
        {
            match write_expectations(path, &self.names, &run.outcomes) {
                Ok(note) => run.summary.notes.push(note),
                Err(error) => self.recorder.add_errors([error]),
            }
        }
        self.names.clear();
        self.recorder.finish(run)
    }
}

/// Returns a note for the summary.
fn write_expectations(
    path: &Path,
    names: &[String],
    outcomes: &[Outcome],
) -> Result<String, EngineError> {
    let _lock = files::lock_for_update(path);
    let named = names.iter().map(String::as_str).zip(outcomes);
    let extended = record::extend(path, named)?;
    files::write(path, extended.text.as_bytes())?;
    Ok(format!(
        "added {} to {}; run with --expect to apply it",
        count(extended.cases, "case"),
        path.display()
    ))
}
