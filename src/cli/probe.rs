//! `opcheck probe`.

use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use super::args::ProbeArgs;
use super::environment::{self, Environment};
use super::error::{CliError, UsageError};
use super::output;
use super::problem::{Opener, Purpose};
use super::protect::{Files, ProtectError};
use crate::engine::{Engine, ExpectationFiles, RecorderOptions};
use crate::golden::Policy;
use crate::ops;
use crate::outcome::{Exit, OpenCases};
use crate::probe::{self, Domain, Picks, source};
use crate::report::{ProbeConsole, text};
use crate::spec::Loaded;
use crate::tensor::DType;

pub const DTYPES: &[DType] = &[DType::F32, DType::F16, DType::BF16];
/// A probe's cases are small, so a hang shows sooner than in a run.
const TIMEOUT: Duration = Duration::from_secs(60);
/// In place of an op's name, it stands for the whole catalog.
const ALL: &str = "all";
/// More faults than a probe finds in one op.
const MOST_FAULTS: usize = 100;

pub fn probe(args: &ProbeArgs) -> Result<Exit, CliError> {
    if args.env.frozen {
        return Err(UsageError::FrozenProbe.into());
    }
    let started = Instant::now();
    let mut opener = Opener::new(&args.env, Purpose::Probe);
    let mut domains = domains(args, &mut opener)?;
    for domain in &mut domains {
        domain.batch_invariant = args.check.is_batch_invariant();
    }
    let backend = args.backend.as_deref();
    let mut jobs = Vec::new();
    for _ in 0..args.jobs {
        let mut environment = Environment::for_job(&args.env, TIMEOUT, args.jobs)?;
        environment.goldens.policy = Policy::Memory;
        let candidate = environment.candidate(backend)?;
        if candidate.backend.is_recorded {
            return Err(UsageError::FilesMakeNoCalls.into());
        }
        jobs.push(environment.into_job(vec![candidate]));
    }
    let environment = Environment::new(&args.env)?;
    let recording = RecorderOptions {
        denied: environment.config.denied(&args.check.deny),
        open_cases: OpenCases::AreCounted,
        ..RecorderOptions::since(started)
    };
    let expectations = ExpectationFiles {
        read: args.expect.clone(),
        write: None,
    };
    let names: Vec<_> = domains.iter().map(|domain| domain.name.as_str()).collect();
    let console = Box::new(ProbeConsole::new(&names));
    protect(args, &names)?;
    let reporters = output::with_files(vec![console], &args.check.report)?;
    let mut engine = Engine::new(jobs, &expectations, recording, reporters)?;

    let plainest: Vec<_> = domains
        .iter()
        .filter_map(|domain| domain.pick(&Picks::new(), 0))
        .collect();
    let cases: Vec<_> = plainest.iter().map(|drawn| &drawn.case).collect();
    let mut header = engine.header(&cases, args.check.forward_only)?;
    header.by_default = environment.is_default(backend);
    header.seed = Some(args.seed);
    engine.start(header, None)?;

    let is_users_kernel = engine.first_job().candidates[0]
        .backend
        .address
        .kernels
        .is_some();
    let options = probe::Options {
        seed: args.seed,
        budget: args.budget,
        check: args.check.options(),
        needs_verdict: !args.ops.iter().any(|name| name == ALL),
        exhaustive: args.exhaustive,
        is_users_kernel,
        saving: Some(probe::Saving {
            folder: args.repro.clone(),
            rerun: environment::rerun(&args.env, args.check.forward_only, &args.expect),
        }),
    };
    for domain in &mut domains {
        probe::probe(&mut engine, domain, &options)?;
    }
    Ok(output::exit_status(engine.finish()))
}

fn is_spec(name: &str) -> bool {
    name.contains(['.', '/'])
}

/// `names` are those of the domains.
fn protect(args: &ProbeArgs, names: &[&str]) -> Result<(), ProtectError> {
    let mut files = Files::default();
    for spec in args.ops.iter().filter(|name| is_spec(name)) {
        let paths = [PathBuf::from(spec)];
        files.reads(&paths);
        files.add_specs(&Loaded::from_files(&paths));
    }
    files.reads(&args.expect);
    files.writes("--report", &args.check.report);
    files.check()?;
    let ids = names
        .iter()
        .flat_map(|name| (1..=MOST_FAULTS).map(|number| probe::fault_id(name, number)));
    files.check_folder("--repro", &args.repro, ids)
}

fn domains(args: &ProbeArgs, opener: &mut Opener) -> Result<Vec<Domain>, CliError> {
    let of_op = |op| {
        if !args.dtype.is_empty() {
            return Domain::of(op, args.dtype.clone());
        }
        let mut domain = Domain::of(op, DTYPES.into());
        domain.add_whole_dtypes();
        domain
    };
    let mut domains = Vec::new();
    for name in &args.ops {
        if name == ALL {
            domains.extend(ops::all().iter().map(of_op));
        } else if is_spec(name) {
            let document = opener.open(Path::new(name))?.map_err(CliError::Spec)?;
            let opened = source::open(document, &args.dtype, DTYPES).map_err(CliError::Spec)?;
            for warning in opened.warnings {
                text::eprint(&warning.to_string());
            }
            domains.extend(opened.domains);
        } else {
            domains.push(of_op(super::ops::find(name)?));
        }
    }
    Ok(domains)
}
