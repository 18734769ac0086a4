//! `opcheck probe`.

use std::path::Path;
use std::time::{Duration, Instant};

use super::Stop;
use super::args::ProbeArgs;
use super::setting::{self, Setting};
use crate::backend::Backend;
use crate::base::words::count;
use crate::engine::Run;
use crate::golden::Policy;
use crate::outcome::{Exit, Header, Summary};
use crate::probe::{Domain, Finding, Picks, Probed, Prober, source};
use crate::report::{self, text};
use crate::tensor::DType;
use crate::{ops, repro};

const DTYPES: &[DType] = &[DType::F32, DType::F16, DType::BF16];
/// A probe's cases are small, so a hang shows sooner than in a run.
const TIMEOUT: Duration = Duration::from_secs(60);

fn domains(args: &ProbeArgs) -> Result<Vec<Domain>, Stop> {
    let dtypes = if args.dtype.is_empty() {
        DTYPES
    } else {
        &args.dtype
    };
    let mut domains = Vec::new();
    for name in &args.ops {
        match name.as_str() {
            "all" => domains.extend(ops::all().iter().map(|op| Domain::of(op, dtypes.into()))),
            _ if name.contains(['.', '/']) => domains
                .push(source::open(Path::new(name), &args.dtype, DTYPES).map_err(Stop::Shown)?),
            _ => domains.push(Domain::of(super::ops::find(name)?, dtypes.into())),
        }
    }
    Ok(domains)
}

pub fn probe(args: &ProbeArgs) -> Result<Exit, Stop> {
    if args.place.frozen {
        return Err(
            "a probe makes its own goldens, so it cannot run with --frozen"
                .to_owned()
                .into(),
        );
    }
    let (started, domains) = (Instant::now(), domains(args)?);
    let mut setting = Setting::with_timeout(&args.place, Some(&args.manner), TIMEOUT)?;
    setting.runner.goldens.policy = Policy::Memory;
    setting.runner.options.pictures = args.manner.report.iter().any(|path| report::is_page(path));
    let (mut backend, by_default) = setting.candidate(args.backend.as_deref())?;
    let mut audience = setting::audience(&args.manner.report)?;
    let plain: Vec<_> = domains
        .iter()
        .filter_map(|domain| domain.pick(&Picks::new(), 0))
        .collect();
    let header = setting.runner.header(
        [&mut backend].into_iter(),
        plain.iter().map(|drawn| &drawn.case),
    )?;
    let header = Header {
        by_default,
        seed: Some(args.seed),
        ..header
    };
    text::print(&format!(
        "{}seed: {}\n\n",
        report::header(&header),
        args.seed
    ))?;

    let (bar, mut outcomes, mut accounts, mut blank) = (
        report::bar(domains.len()),
        Vec::new(),
        String::new(),
        Vec::new(),
    );
    let (width, mut faults) = (
        domains
            .iter()
            .map(|domain| domain.name.len())
            .max()
            .unwrap_or(0),
        0,
    );
    for domain in bar.wrap_iter(domains.iter()) {
        let clock = Instant::now();
        let mut prober = Prober {
            runner: &mut setting.runner,
            backend: &mut backend,
            seed: args.seed,
            budget: args.budget,
        };
        let mut tick = |probed: &Probed| {
            bar.set_message(format!(
                "{}: {}",
                domain.name,
                count(probed.outcomes.len(), "case")
            ))
        };
        let mut probed = match prober.probe(domain, &mut tick)? {
            Ok(probed) => probed,
            Err(why) => {
                blank.push(format!("{} has no valid case: {why}", domain.name));
                continue;
            }
        };
        bar.suspend(|| {
            text::print(&report::probed(
                &domain.name,
                width,
                &probed,
                clock.elapsed(),
            ))
        })?;
        if probed
            .outcomes
            .iter()
            .all(|outcome| outcome.status.is_open())
            && !args.ops.iter().any(|name| name == "all")
        {
            blank.push(format!("nothing was compared for {}", domain.name));
        }
        for finding in &mut probed.findings {
            let saved = save(finding, args, &mut setting, &mut backend);
            audience.errors.extend(saved.err());
            accounts += &report::finding(finding)?;
        }
        faults += probed.findings.len();
        outcomes.extend(
            probed
                .findings
                .into_iter()
                .map(|finding| finding.outcome)
                .chain(probed.outcomes),
        );
    }
    drop(bar);

    let mut summary = Summary::of(
        &outcomes,
        &setting.config.denied(&args.manner.deny),
        true,
        started.elapsed().as_secs_f64(),
    );
    blank
        .into_iter()
        .for_each(|reason| summary.raise(Exit::Trouble, reason));
    let run = Run {
        header,
        outcomes,
        summary,
        gate: None,
        comparisons: Vec::new(),
    };
    text::print(&(accounts + &report::probe_summary(&run, domains.len(), faults)))?;
    Ok(super::conclude(audience, &run))
}

fn save(
    finding: &mut Finding,
    args: &ProbeArgs,
    setting: &mut Setting,
    backend: &mut Backend,
) -> Result<(), String> {
    let (
        Finding {
            drawn,
            outcome,
            repeat,
            ..
        },
        folder,
    ) = (finding, &args.repro);
    let heading = format!(
        "{} on {} {}.",
        outcome.op,
        outcome.backend,
        outcome.trigger.as_deref().unwrap_or_default()
    );
    let spec = repro::spec(
        folder,
        &outcome.id,
        &drawn.draft,
        &format!("To fail, {heading}"),
    )?;
    outcome.rerun = Some(setting.rerun(&spec, None, args.backend.as_deref(), *repeat, &[]));
    outcome.spec = Some(spec.to_string_lossy().into());
    let script = repro::script(
        folder,
        &drawn.case,
        outcome,
        backend,
        &mut setting.runner.goldens,
        &setting.runner.installed,
        setting.runner.options,
    )?;
    outcome.script = script.map(|path| path.to_string_lossy().into());
    Ok(())
}
