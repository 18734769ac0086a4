//! The record of a run: it takes in outcomes, tells the reporters, and applies the gate.

use std::mem;
use std::path::{Path, PathBuf};
use std::time::Instant;

use super::{EngineError, Event, ReportError, Reporter, Run, last_failed};
use crate::base::files;
use crate::base::words::count;
use crate::gate::{Baseline, Gate};
use crate::golden::Store;
use crate::outcome::{Comparison, Denial, Exit, Header, OpenCases, Outcome, Status, Summary};

#[derive(Debug, Clone, Default)]
pub struct GateFiles {
    /// The baseline that the errors are held against.
    pub baseline: Option<PathBuf>,
    /// The baseline that they are saved to.
    pub save: Option<PathBuf>,
}

pub struct RecorderOptions {
    /// The moment from which the run's time counts.
    pub started: Instant,
    /// The run's time, if the cases were run by other processes.
    pub seconds: Option<f64>,
    pub denied: Vec<Denial>,
    pub open_cases: OpenCases,
    pub gate: GateFiles,
    /// The store that keeps the list for `--last-failed`, if the run is to update it.
    pub last_failed: Option<Store>,
}

impl RecorderOptions {
    pub fn since(started: Instant) -> Self {
        Self {
            started,
            seconds: None,
            denied: Vec::new(),
            open_cases: OpenCases::default(),
            gate: GateFiles::default(),
            last_failed: None,
        }
    }
}

/// The engine has one. `merge`, which runs no case, uses one alone.
pub struct Recorder {
    options: RecorderOptions,
    reporters: Reporters,
    baseline: Option<Baseline>,
    /// What the gates of earlier runs found.
    carried_gate: Option<Gate>,
    header: Header,
    /// The seconds before the first case.
    start_seconds: f64,
    outcomes: Vec<Outcome>,
    comparisons: Vec<Comparison>,
    /// What the source of the cases adds to the exit status.
    raised: Vec<(Exit, String)>,
}

/// How a run ended.
pub struct Ended {
    pub run: Run,
    pub exit: Exit,
    /// The reports and other files that could not be written.
    pub errors: Vec<ReportError>,
}

struct Reporters {
    all: Vec<Box<dyn Reporter>>,
    errors: Vec<ReportError>,
}

impl Reporters {
    /// Tells every reporter, even after one has failed.
    fn emit(&mut self, event: &Event) {
        for reporter in &mut self.all {
            if let Err(error) = reporter.on_event(event) {
                self.errors.push(error);
            }
        }
    }
}

impl Recorder {
    /// Tries the gate's files now, so that a mistake in one costs no run.
    pub fn new(
        options: RecorderOptions,
        reporters: Vec<Box<dyn Reporter>>,
    ) -> Result<Self, EngineError> {
        if let Some(path) = &options.gate.save {
            files::check_writable(path)?;
            Baseline::read_or_new(path)?;
        }
        let baseline = match &options.gate.baseline {
            Some(path) => Some(Baseline::read(path)?),
            None => None,
        };
        Ok(Self {
            options,
            reporters: Reporters {
                all: reporters,
                errors: Vec::new(),
            },
            baseline,
            carried_gate: None,
            header: Header::default(),
            start_seconds: 0.0,
            outcomes: Vec::new(),
            comparisons: Vec::new(),
            raised: Vec::new(),
        })
    }

    /// `cases` is the number of outcomes to come, if it is known.
    pub fn start(&mut self, header: Header, cases: Option<usize>) -> Result<(), EngineError> {
        if self.options.gate.save.is_none()
            && let Some(baseline) = &self.baseline
        {
            for candidate in &header.candidates {
                baseline.require_backend(&candidate.name)?;
            }
        }
        self.start_seconds = self.options.started.elapsed().as_secs_f64();
        self.reporters.emit(&Event::Started {
            header: &header,
            cases,
        });
        self.header = header;
        Ok(())
    }

    /// Has the next run's time count from now.
    pub fn restart_clock(&mut self) {
        self.options.started = Instant::now();
    }

    pub fn header(&self) -> &Header {
        &self.header
    }

    pub fn emit(&mut self, event: &Event) {
        self.reporters.emit(event);
    }

    pub fn record(&mut self, outcome: Outcome) {
        self.emit(&Event::CaseFinished { outcome: &outcome });
        self.outcomes.push(outcome);
    }

    pub fn add_comparisons(&mut self, comparisons: Vec<Comparison>) {
        self.comparisons.extend(comparisons);
    }

    /// Takes on the findings of another gate, for a run that has no baseline of its own.
    pub fn carry_over(&mut self, gate: Gate) {
        self.carried_gate = Some(gate);
    }

    /// Notes files that could not be written.
    pub fn add_errors(&mut self, errors: impl IntoIterator<Item = impl Into<ReportError>>) {
        self.reporters
            .errors
            .extend(errors.into_iter().map(Into::into));
    }

    /// Makes the exit status at least this, for a reason that the summary gives.
    pub fn raise(&mut self, exit: Exit, reason: String) {
        self.raised.push((exit, reason));
    }

    /// Sums up the outcomes, applies the gate, and saves the baseline unless the run was cut short.
    pub fn conclude(&mut self, notes: Vec<String>, cut_short: bool) -> Run {
        let options = &self.options;
        if let Some(store) = &options.last_failed {
            last_failed::update(store, &self.outcomes);
        }
        let mut summary = Summary::of(&self.outcomes, &options.denied, options.open_cases);
        summary.seconds = options
            .seconds
            .unwrap_or_else(|| options.started.elapsed().as_secs_f64());
        summary.start_seconds = self.start_seconds;
        summary.notes = notes;
        summary.notes.extend(excused_refusals(&self.outcomes));
        for (exit, reason) in self.raised.drain(..) {
            summary.raise(exit, reason);
        }
        let missed = self
            .comparisons
            .iter()
            .filter(|comparison| comparison.misses_level())
            .count();
        if missed > 0 {
            let reason = format!("the dual benchmark fails on {}", count(missed, "tensor"));
            summary.raise(Exit::Failure, reason);
        }

        let gate = self
            .baseline
            .as_ref()
            .map(|baseline| baseline.gate(&self.backends(), &self.outcomes, &self.header.scope));
        let tripped = gate.as_ref().map_or(0, Gate::tripped);
        // Only the run's own gate keeps it from saving, as to save without one accepts a change.
        let gate = gate.or(self.carried_gate.take());
        if let Some(gate) = &gate {
            apply_gate(gate, &self.options.denied, &mut summary);
        }
        if let Some(path) = &self.options.gate.save {
            let not_saved = |why| format!("{} was not saved: {why}", path.display());
            if tripped > 0 {
                let why = "the gate failed; to accept that, save it without --baseline";
                summary.notes.push(not_saved(why));
            } else if cut_short {
                summary.notes.push(not_saved("the run was cut short"));
            } else {
                match self.save_baseline(path) {
                    Ok(note) => summary.notes.push(note),
                    Err(error) => self.reporters.errors.push(error.into()),
                }
            }
        }
        Run {
            header: mem::take(&mut self.header),
            outcomes: mem::take(&mut self.outcomes),
            summary,
            gate,
            comparisons: mem::take(&mut self.comparisons),
        }
    }

    /// Emits the last event. A file that could not be written is trouble, whatever the verdicts.
    pub fn finish(&mut self, run: Run) -> Ended {
        self.emit(&Event::Finished { run: &run });
        let errors = mem::take(&mut self.reporters.errors);
        let mut exit = run.summary.exit;
        if !errors.is_empty() {
            exit = exit.max(Exit::Trouble);
        }
        Ended { run, exit, errors }
    }

    fn backends(&self) -> Vec<&str> {
        self.header
            .candidates
            .iter()
            .map(|candidate| candidate.name.as_str())
            .collect()
    }

    /// Returns a note for the summary.
    fn save_baseline(&self, path: &Path) -> Result<String, EngineError> {
        let _lock = files::lock_for_update(path);
        let mut baseline = Baseline::read_or_new(path)?;
        baseline.update(&self.backends(), &self.outcomes, &self.header.scope)?;
        files::write(path, baseline.text().as_bytes())?;
        let passed = self
            .outcomes
            .iter()
            .filter(|outcome| outcome.status == Status::Pass)
            .count();
        Ok(format!(
            "saved the figures of {} to {}",
            count(passed, "passing case"),
            path.display()
        ))
    }
}

/// A note on the expected failures in which no kernel failed, as when its name is misspelled.
fn excused_refusals(outcomes: &[Outcome]) -> Option<String> {
    let is_refusal = |outcome: &&Outcome| outcome.status_before_xfail == Some(Status::Unsupported);
    let refusals: Vec<_> = outcomes.iter().filter(is_refusal).collect();
    let first = refusals.first()?;
    Some(format!(
        "xfail excuses {} that the backend refused, such as {} ({})",
        count(refusals.len(), "case"),
        first.id,
        first.message.as_deref().unwrap_or_default()
    ))
}

fn apply_gate(gate: &Gate, denied: &[Denial], summary: &mut Summary) {
    if gate.tripped() > 0 {
        let reason = format!("the gate fails on {}", count(gate.tripped(), "change"));
        summary.raise(Exit::Failure, reason);
    }
    for backend in &gate.uncompared {
        let reason = format!("the gate compared nothing on {backend}");
        summary.raise(Exit::Trouble, reason);
    }
    if denied.contains(&Denial::BlindGate) && gate.unseen() > 0 {
        let places = count(gate.unseen(), "place");
        let reason = format!("--deny blind-gate refuses {places} where a loss would not show");
        summary.raise(Exit::Failure, reason);
    }
}
