//! What every command does around its cases: expectations, the gate, reports and the exit status.

use std::path::PathBuf;
use std::time::Instant;

use super::args::Gating;
use super::{Stop, select};
use crate::base::files;
use crate::base::words::count;
use crate::case::Tolerances;
use crate::engine::{Audience, Event, Run};
use crate::gate::expect::Expectations;
use crate::gate::{Baseline, record};
use crate::golden::Store;
use crate::outcome::{Comparison, Denial, Exit, Header, Outcome, Status, Summary, WarningKind};
use crate::protocol::CallError;
use crate::tensor::DType;

pub struct Session {
    started: Instant,
    /// The seconds before the first case.
    starting: f64,
    pub audience: Audience,
    denied: Vec<Denial>,
    pub expectations: Expectations,
    write_expect: Option<PathBuf>,
    baseline: Option<Baseline>,
    save_baseline: Option<PathBuf>,
    /// Where `--last-failed` is kept.
    store: Option<Store>,
    header: Header,
    outcomes: Vec<Outcome>,
    /// For each outcome, the name that patterns are searched in.
    names: Vec<String>,
    /// An error that no later case could get past either.
    halt: Option<CallError>,
    pub comparisons: Vec<Comparison>,
    /// The run's own wall time, where it is not this process's.
    pub seconds: Option<f64>,
}

/// A case before it is run.
pub struct Subject<'a> {
    /// With its id, op, backend, dtype, seed and spec.
    pub blank: Outcome,
    /// What expectations' patterns are searched in.
    pub name: &'a str,
    pub dtypes: &'a [DType],
}

pub struct Plan {
    pub overrides: Vec<Tolerances>,
    reasons: Vec<String>,
    status: Option<(Status, String)>,
}

impl Plan {
    pub fn skips(&self) -> bool {
        matches!(self.status, Some((Status::Skip, _)))
    }
}

impl Session {
    /// Reads every file now, so that a mistake in one costs no run.
    pub fn new(
        audience: Audience,
        denied: Vec<Denial>,
        gating: &Gating,
        store: Option<&Store>,
    ) -> Result<Self, Stop> {
        let mut expectations = Expectations::default();
        let grown = gating
            .write_expect
            .iter()
            .filter(|path| path.exists() && !gating.expect.contains(path));
        gating
            .expect
            .iter()
            .chain(grown)
            .try_for_each(|path| expectations.add(path))
            .map_err(Stop::Shown)?;
        gating
            .write_expect
            .iter()
            .chain(&gating.save_baseline)
            .try_for_each(|path| files::check_writable(path))?;
        gating
            .save_baseline
            .as_deref()
            .map(Baseline::open_or_new)
            .transpose()?;
        Ok(Self {
            started: Instant::now(),
            starting: 0.0,
            audience,
            denied,
            expectations,
            write_expect: gating.write_expect.clone(),
            baseline: gating.baseline.as_deref().map(Baseline::open).transpose()?,
            save_baseline: gating.save_baseline.clone(),
            store: store.cloned(),
            header: Header::default(),
            outcomes: Vec::new(),
            names: Vec::new(),
            halt: None,
            comparisons: Vec::new(),
            seconds: None,
        })
    }

    /// Counts the run's time from this earlier moment.
    pub fn since(self, started: Instant) -> Self {
        Self { started, ..self }
    }

    pub fn start(&mut self, header: Header, cases: usize) -> Result<(), Stop> {
        if let Some(baseline) = self
            .baseline
            .as_ref()
            .filter(|_| self.save_baseline.is_none())
        {
            header
                .candidates
                .iter()
                .try_for_each(|party| baseline.require(&party.name))?;
        }
        (self.header, self.starting) = (header, self.started.elapsed().as_secs_f64());
        self.audience.tell(&Event::Started {
            header: &self.header,
            cases,
        });
        Ok(())
    }

    /// What the expectations say of a case.
    pub fn plan(&mut self, subject: &Subject) -> Plan {
        let party = self
            .header
            .candidates
            .iter()
            .find(|party| party.name == subject.blank.backend);
        let expected = party.map(|party| self.expectations.of(subject.name, subject.dtypes, party));
        let expected = expected.unwrap_or_default();
        let (overrides, reasons) = expected.tolerances.into_iter().unzip();
        Plan {
            overrides,
            reasons,
            status: expected.status,
        }
    }

    /// Runs one case, unless it is to be skipped. `check` gets the tolerances to lay over the
    /// case's own, and its error ends the run: that case and the rest are `unchecked`.
    pub fn case(
        &mut self,
        subject: Subject,
        check: impl FnOnce(&[Tolerances]) -> Result<Outcome, CallError>,
    ) -> &Outcome {
        let plan = self.plan(&subject);
        let Subject {
            mut blank, name, ..
        } = subject;
        self.audience.tell(&Event::CaseStarted { id: &blank.id });
        let outcome = match plan.status {
            Some((Status::Skip, reason)) => Outcome {
                status: Status::Skip,
                reason: Some(reason),
                ..blank
            },
            xfail => match self
                .halt
                .clone()
                .map_or_else(|| check(&plan.overrides), Err)
            {
                Ok(mut outcome) => {
                    (plan.reasons.iter())
                        .for_each(|reason| outcome.warn(WarningKind::Tolerance, None, reason));
                    xfail
                        .into_iter()
                        .for_each(|(_, reason)| outcome.expect_failure(reason));
                    outcome
                }
                Err(fault) => {
                    blank.end(self.halt.insert(fault).clone());
                    blank
                }
            },
        };
        self.add(name, outcome)
    }

    /// Takes in a case that is over.
    pub fn add(&mut self, name: &str, outcome: Outcome) -> &Outcome {
        self.audience
            .tell(&Event::CaseFinished { outcome: &outcome });
        self.names.push(name.into());
        self.outcomes.push(outcome);
        &self.outcomes[self.outcomes.len() - 1]
    }

    pub fn finish(mut self) -> Exit {
        self.store
            .iter()
            .for_each(|store| select::remember(store, &self.outcomes));
        let seconds = self.seconds.unwrap_or(self.started.elapsed().as_secs_f64());
        let mut summary = Summary::of(&self.outcomes, &self.denied, false, seconds);
        summary.start_seconds = self.starting;
        summary.notes = self.expectations.idle(&self.header.candidates);
        if let missed @ 1.. = self
            .comparisons
            .iter()
            .filter(|comparison| comparison.misses_level())
            .count()
        {
            summary.raise(
                Exit::Failure,
                format!("the dual benchmark fails on {}", count(missed, "tensor")),
            );
        }
        let backends: Vec<_> = self
            .header
            .candidates
            .iter()
            .map(|party| party.name.as_str())
            .collect();
        let gate = self
            .baseline
            .as_ref()
            .map(|baseline| baseline.gate(&backends, &self.outcomes, &self.header.scope));
        let tripped = gate.as_ref().map_or(0, |gate| gate.tripped());
        if tripped > 0 {
            summary.raise(
                Exit::Failure,
                format!("the gate fails on {}", count(tripped, "change")),
            );
        }
        let saved = self
            .save(&backends, tripped > 0)
            .into_iter()
            .chain(self.record());
        for written in saved.collect::<Vec<_>>() {
            match written {
                Ok(note) => summary.notes.push(note),
                Err(error) => self.audience.errors.push(error),
            }
        }
        let Self {
            header,
            outcomes,
            comparisons,
            audience,
            ..
        } = self;
        super::conclude(
            audience,
            &Run {
                header,
                outcomes,
                summary,
                gate,
                comparisons,
            },
        )
    }

    fn save(&self, backends: &[&str], tripped: bool) -> Option<Result<String, String>> {
        let path = self.save_baseline.as_ref()?;
        if tripped || self.halt.is_some() {
            let why = if tripped {
                "the gate failed; to accept that, save it without --baseline"
            } else {
                "the run was cut short"
            };
            return Some(Ok(format!("{} was not saved: {why}", path.display())));
        }
        Some(Baseline::open_or_new(path).and_then(|mut baseline| {
            baseline.update(backends, &self.outcomes, &self.header.scope);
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
        }))
    }

    fn record(&self) -> Option<Result<String, String>> {
        let path = self.write_expect.as_ref().filter(|_| self.halt.is_none())?;
        let named = self.names.iter().map(String::as_str).zip(&self.outcomes);
        Some(record::extended(path, named).and_then(|(text, covered)| {
            files::write(path, text.as_bytes())?;
            Ok(format!(
                "added {} to {}; run with --expect to apply it",
                count(covered, "case"),
                path.display()
            ))
        }))
    }
}
