//! `opcheck run` and `opcheck compare`, which differ in the number of candidates.

use std::sync::Arc;
use std::time::Instant;

use super::args::{CheckSpecsArgs, CompareArgs, RunArgs};
use super::environment::{self, Environment, TIMEOUT};
use super::error::{CliError, UsageError};
use super::protect::{Files, ProtectError};
use super::{cases, output, shard};
use crate::check::Timed;
use crate::engine::{CaseTask, Engine, FailureOutput, JobContext, RecorderOptions};
use crate::outcome::{Denial, Exit};
use crate::spec::Loaded;

const INVARIANT: &str = "--invariant batch";

pub fn run(args: &RunArgs) -> Result<Exit, CliError> {
    let specs = &args.specs;
    let backend = args.backend.as_deref();
    let mut jobs = Vec::new();
    for _ in 0..args.jobs {
        let environment = Environment::for_job(&specs.env, TIMEOUT, args.jobs)?;
        let candidate = environment.candidate(backend)?;
        jobs.push(environment.into_job(vec![candidate]));
    }
    let environment = Environment::new(&specs.env)?;
    let timed = if args.time {
        Timed::CandidateAndReference
    } else {
        Timed::Nothing
    };
    check_specs(
        specs,
        Setup {
            jobs,
            timed,
            by_default: environment.is_default(backend),
            denied: environment.config.denied(&specs.check.deny),
        },
    )
}

pub fn compare(args: &CompareArgs) -> Result<Exit, CliError> {
    let environment = Environment::new(&args.specs.env)?;
    if args.backend.len() < 2 {
        return Err(UsageError::OneBackend.into());
    }
    let mut candidates = Vec::new();
    for (index, name) in args.backend.iter().enumerate() {
        let mut candidate = environment.candidate(Some(name))?;
        // A backend may be held against itself, to see whether it repeats.
        let earlier = args.backend[..index]
            .iter()
            .filter(|other| *other == name)
            .count();
        if earlier > 0 {
            candidate.backend.address.label += &format!(" #{}", earlier + 1);
        }
        candidates.push(candidate);
    }
    let denied = environment.config.denied(&args.specs.check.deny);
    let mut job = environment.into_job(candidates);
    job.dual = args.dual;
    check_specs(
        &args.specs,
        Setup {
            jobs: vec![job],
            timed: Timed::Candidate,
            by_default: false,
            denied,
        },
    )
}

/// What the two commands settle in their different ways.
struct Setup {
    jobs: Vec<JobContext>,
    timed: Timed,
    /// No backend was named.
    by_default: bool,
    denied: Vec<Denial>,
}

fn check_specs(args: &CheckSpecsArgs, setup: Setup) -> Result<Exit, CliError> {
    let started = Instant::now();
    let mut candidates = setup.jobs[0].candidates.iter();
    let needs_calls = args.check.repeat > 1 || setup.timed == Timed::CandidateAndReference;
    if needs_calls && candidates.any(|candidate| candidate.backend.is_recorded) {
        return Err(UsageError::FilesMakeNoCalls.into());
    }
    let loaded = cases::load_with_problems(args)?;
    protect(args, &loaded)?;
    let mut all = loaded.cases;
    for case in &mut all {
        case.terms.batch_invariant |= args.check.is_batch_invariant();
    }
    let store = setup.jobs[0].checker.goldens.store.clone();
    let recording = RecorderOptions {
        denied: setup.denied,
        gate: args.gate.files(),
        last_failed: Some(store.clone()),
        ..RecorderOptions::since(started)
    };
    let reporters = output::in_detail(args.detail(), &args.check.report)?;
    let mut engine = Engine::new(setup.jobs, &args.gate.expectations(), recording, reporters)?;
    for case in &all {
        engine.pass_over(&case.id);
    }
    let (cases, mut scope) = if args.watch {
        args.select.apply_for_watch(all, &store)?
    } else {
        args.select.apply(all, &store)?
    };
    let forward_only = args.check.forward_only;
    scope.paths = cases::spelled(&args.paths);
    scope.recursive = args.select.recursive;
    scope.forward_only = forward_only;
    if let Some(shard) = &mut scope.shard {
        let deny = &args.check.deny;
        shard::record_options(shard, &engine.first_job(), &args.env, &args.gate, deny)?;
        shard.set("--repeat", args.check.repeat);
        shard.set_flag(INVARIANT, args.check.is_batch_invariant());
    }

    let selected = Vec::from_iter(&cases);
    engine.use_import_time(&selected, forward_only);
    let mut header = engine.header(&selected, forward_only)?;
    header.by_default = setup.by_default;
    header.scope = scope;
    engine.start(header, Some(cases.len()))?;

    let mut options = args.check.options();
    options.timed = setup.timed;
    options.measure = args.gate.measure(&args.select);
    let mut rerun = environment::rerun(&args.env, forward_only, &args.gate.expect);
    if args.check.is_batch_invariant() {
        rerun.flags.push(INVARIANT.into());
    }
    let on_failure = Arc::new(FailureOutput {
        dumps: args.dump.clone(),
        scripts: args.repro.clone(),
        rerun: Some(rerun),
    });
    engine.run(cases.into_iter().map(|case| CaseTask {
        case: Arc::new(case),
        options,
        on_failure: Arc::clone(&on_failure),
    }));
    Ok(output::exit_status(engine.finish()))
}

fn protect(args: &CheckSpecsArgs, loaded: &Loaded) -> Result<(), ProtectError> {
    let mut files = Files::default();
    files.add_specs(loaded);
    files.add_gate(&args.gate);
    files.writes("--report", &args.check.report);
    files.check()?;
    for (flag, folder) in [("--dump", &args.dump), ("--repro", &args.repro)] {
        if let Some(folder) = folder {
            files.check_folder(flag, folder, loaded.cases.iter().map(|case| &case.id))?;
        }
    }
    Ok(())
}
