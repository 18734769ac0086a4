//! `opcheck probe`: feeds the engine generated cases, and turns their failures into a few minimal
//! ones.

mod data;
mod domain;
mod enablers;
mod faults;
mod history;
mod long;
mod plan;
mod restate;
mod search;
mod shrink;
mod size_rule;
pub mod source;
mod special;
mod sweep;
mod symptom;
mod trials;
mod trigger;

use std::collections::BTreeMap;
use std::convert::Infallible;
use std::path::PathBuf;
use std::time::{Duration, Instant};

use domain::Abilities;
pub use domain::{Domain, Picks};
use faults::Fault;
pub use faults::fault_id;
pub use plan::survey;
use search::Searched;
use trials::Trials;

use crate::check;
use crate::engine::{Engine, Event, Finding, JobContext, Rerun, Search, Trial};
use crate::outcome::{Exit, Outcome, Status};
use crate::protocol::CallError;
use crate::repro::{self, ReproError};
use crate::spec;
use crate::tensor::View;

/// An input with more elements than this is shown without its values.
const VALUES_SHOWN: usize = 8;

pub struct Options {
    pub seed: u64,
    /// How long to search each domain, in place of the usual fixed set of cases.
    pub budget: Option<Duration>,
    pub check: check::Options,
    /// Whether it is trouble if the backend answers no case of a domain.
    pub needs_verdict: bool,
    /// Try a pointwise op on every value of float32.
    pub exhaustive: bool,
    /// Whether the kernel is the user's code, rather than a framework's.
    pub is_users_kernel: bool,
    pub saving: Option<Saving>,
}

/// How each fault's spec and script are written.
pub struct Saving {
    pub folder: PathBuf,
    pub rerun: Rerun,
}

/// Searches one domain, and puts its faults and then its cases on the engine's record.
pub fn probe(engine: &mut Engine, domain: &mut Domain, options: &Options) -> Result<(), CallError> {
    let started = Instant::now();
    domain.abilities = abilities(engine, options)?;
    domain.settle();
    domain.output_ranks = output_ranks(engine, domain);
    let domain = &*domain;
    let trials = &mut Trials::new(engine, domain, options.check);
    let Searched {
        mut trials,
        mut faults,
        cut_short,
        mut notes,
        trouble,
        last_refusal,
    } = search::search(trials, domain, options)?;
    let seconds = started.elapsed().as_secs_f64();
    let name = &domain.name;
    if trials.is_empty() {
        let reason = format!("{name} has no valid case: {last_refusal}");
        engine.recorder().raise(Exit::Trouble, reason);
        return Ok(());
    }
    let statuses = || trials.iter().map(|trial| trial.outcome.status);
    if options.needs_verdict
        && statuses().any(Status::is_open)
        && !statuses().any(Status::is_verdict)
    {
        let reason = format!("nothing was compared for {name}");
        engine.recorder().raise(Exit::Trouble, reason);
    }
    match trouble {
        Some(reason) if options.needs_verdict => engine.recorder().raise(Exit::Trouble, reason),
        other => notes.extend(other),
    }
    for reason in unmet_expectations(&trials) {
        let reason = format!("{name} is expected to fail, and no case did: {reason}");
        engine.recorder().raise(Exit::Failure, reason);
    }

    if let Some(saving) = &options.saving {
        for fault in &mut faults {
            let saved = save(fault, &mut engine.first_job(), saving, options.check);
            engine.recorder().add_errors(saved.err());
        }
    }
    let search = Search {
        name: name.clone(),
        outcomes: trials.drain(..).map(excused).collect(),
        findings: faults.into_iter().map(finding).collect(),
        cut_short,
        notes,
        seconds,
    };
    engine
        .recorder()
        .emit(&Event::SearchFinished { search: &search });
    for finding in search.findings {
        engine.record(finding.outcome);
    }
    for outcome in search.outcomes {
        engine.record(outcome);
    }
    Ok(())
}

fn abilities(engine: &Engine, options: &Options) -> Result<Abilities, CallError> {
    let mut job = engine.first_job();
    let ready = job.candidates[0].backend.ready()?;
    Ok(Abilities::of(
        ready,
        ready.gradients && !options.check.forward_only,
    ))
}

/// Asks the reference of a custom op what [`Domain::output_ranks`] holds.
fn output_ranks(engine: &Engine, domain: &Domain) -> Vec<(Picks, usize)> {
    let mut ranks = Vec::<(Picks, usize)>::new();
    if matches!(domain.subject, domain::Subject::Catalog(_)) {
        return ranks;
    }
    for picks in plan::singles(&survey(domain), |choice| {
        !choice.common && !choice.factor.is_size
    }) {
        let Some(drawn) = domain
            .pick(&picks, 0)
            .filter(|drawn| drawn.case.outputs.is_none())
        else {
            continue;
        };
        if let Some(output) = trials::truth(engine, &drawn.case)
            && ranks
                .first()
                .is_none_or(|(_, plain)| *plain != output.shape.len())
        {
            ranks.push((picks, output.shape.len()));
        }
    }
    ranks
}

/// Most cases of a faulty op pass, so `xfail` excuses those that fail and leaves the rest alone.
fn excused(trial: Trial) -> Outcome {
    let mut outcome = trial.outcome;
    if outcome.status.is_failure()
        && let Some(reason) = trial.xfail
    {
        outcome.expect_failure(reason);
    }
    outcome
}

/// The reasons of the `xfail` entries under which cases passed and none failed.
fn unmet_expectations(trials: &[Trial]) -> Vec<&str> {
    let mut has_failed = BTreeMap::<&str, bool>::new();
    for Trial { outcome, xfail } in trials {
        if outcome.status.is_verdict()
            && let Some(reason) = xfail
        {
            *has_failed.entry(reason).or_default() |= outcome.status.is_failure();
        }
    }
    has_failed.retain(|_, failed| !*failed);
    has_failed.into_keys().collect()
}

/// Writes the fault's spec and script, and names them in its outcome.
fn save(
    fault: &mut Fault,
    job: &mut JobContext,
    saving: &Saving,
    options: check::Options,
) -> Result<(), ReproError> {
    let outcome = &mut fault.failure.trial.outcome;
    let candidate = &mut job.candidates[0];
    let trigger = outcome.trigger.as_deref().unwrap_or_default();
    let heading = format!("{} on {} fails {trigger}.", outcome.op, outcome.backend);
    let spec = repro::spec(
        &saving.folder,
        &outcome.id,
        &fault.failure.drawn.draft,
        &heading,
    )?;
    let argument = candidate.argument.as_deref();
    outcome.rerun = Some(
        saving
            .rerun
            .of_spec(&spec, None, argument, fault.effort.repeat),
    );
    outcome.spec = Some(spec.to_string_lossy().into());
    let script = repro::script(
        &saving.folder,
        &fault.failure.drawn.case,
        outcome,
        &mut candidate.backend,
        &mut job.checker.goldens,
        &job.checker.installed,
        options,
    )?;
    outcome.script = script.map(|path| path.to_string_lossy().into());
    Ok(())
}

fn finding(fault: Fault) -> Finding {
    let elide =
        |_: &str, view: View| Ok::<_, Infallible>((view.len() > VALUES_SHOWN).then(|| "…".into()));
    let Ok(spec) = spec::write::with_files(&fault.failure.drawn.draft, elide);
    Finding {
        outcome: excused(fault.failure.trial),
        cases: fault.cases,
        spec: spec.replace("file: \"…\"", "values: […]"),
    }
}
