//! `opcheck merge`.

use std::collections::{BTreeMap, HashSet};
use std::path::{Path, PathBuf};
use std::time::Instant;

use super::args::MergeArgs;
use super::config::Config;
use super::error::CliError;
use super::protect::Files;
use super::{output, shard};
use crate::base::words::list;
use crate::engine::{GateFiles, Recorder, RecorderOptions, Run};
use crate::gate::Gate;
use crate::outcome::{BackendInfo, Exit, Header, Shard};
use crate::report::{self, Console, Detail};

/// How many missing shards a message names.
const MISSING_SHOWN: usize = 10;
const CARRIED_OVER: &str = "the gate's findings are those in the reports; \
    give merge its own --baseline to see cases that have vanished or were not run";

#[derive(Debug, thiserror::Error)]
pub enum MergeError {
    #[error("the case `{id}` on {backend} is in more than one report")]
    CaseTwice { id: String, backend: String },
    #[error("{} and {} are not shards of one run: {difference}", first.display(), second.display())]
    DifferentRuns {
        first: PathBuf,
        second: PathBuf,
        difference: Difference,
    },
    #[error("the shards of {0} do not hold the cases that were shared out: run them all again")]
    CasesLost(String),
    #[error("shard {index}/{count} is given twice")]
    ShardTwice { index: usize, count: usize },
    #[error("of {count} shards, there is no report for {}", list(.missing, "or"))]
    ShardsMissing { count: usize, missing: Vec<usize> },
}

/// Why two reports are not shards of one run.
#[derive(Debug, thiserror::Error)]
pub enum Difference {
    #[error("the second was run without --shard")]
    NotAShard,
    #[error("the first is one of {0} shards, and the second one of {1}")]
    Count(usize, usize),
    #[error("they were cut from cases with different ids; their specs or their selections differ")]
    Ids,
    #[error("they were cut from cases whose {} differ", list(.0, "and"))]
    Contents(Vec<String>),
    #[error("{}", .0.join("; "))]
    Options(Vec<String>),
}

struct Report<'a> {
    path: &'a Path,
    run: Run,
}

pub fn merge(args: &MergeArgs) -> Result<Exit, CliError> {
    let mut reports = Vec::new();
    for path in &args.reports {
        let run = report::read(path)?;
        reports.push(Report { path, run });
    }
    let mut deny = args.deny.clone();
    let mut checked = HashSet::new();
    // The others are held against the report that tells most, which one of an old release does not.
    let mut fullest_first = Vec::from_iter(&reports);
    fullest_first.sort_by_key(|report| !report.records_options());
    for report in fullest_first {
        if let Some(shard) = &report.run.header.scope.shard
            && checked.insert(report.backends())
        {
            check_shards(report, shard, &reports)?;
            deny.extend(shard::denied(&shard.options));
        }
    }
    let mut files = Files::default();
    files.reads(&args.reports);
    files.add_baselines(args.baseline.as_ref(), args.save_baseline.as_ref());
    files.writes("--report", &args.report);
    files.check()?;
    let reporters = output::with_files(vec![Box::new(Console(Detail::Full))], &args.report)?;
    let options = RecorderOptions {
        seconds: Some(
            reports
                .iter()
                .map(|report| report.run.summary.seconds)
                .sum(),
        ),
        denied: Config::find()?.denied(&deny),
        gate: GateFiles {
            baseline: args.baseline.clone(),
            save: args.save_baseline.clone(),
        },
        ..RecorderOptions::since(Instant::now())
    };
    let mut recorder = Recorder::new(options, reporters)?;
    let cases = count_cases(&reports)?;
    recorder.start(joined_header(&reports), Some(cases))?;
    let mut notes = Vec::new();
    if args.baseline.is_none()
        && let Some(gate) = joined_gate(&reports)
    {
        recorder.carry_over(gate);
        notes.push(CARRIED_OVER.into());
    }
    for Report { run, .. } in reports {
        for outcome in run.outcomes {
            recorder.record(outcome);
        }
        recorder.add_comparisons(run.comparisons);
    }
    let run = recorder.conclude(notes, false);
    Ok(output::exit_status(recorder.finish(run)))
}

fn joined_gate(reports: &[Report]) -> Option<Gate> {
    let gates = reports.iter().filter_map(|report| report.run.gate.as_ref());
    let mut joined = Gate::joined(&Vec::from_iter(gates))?;
    // A shard may hold only new cases, so it is enough that another compared something.
    joined.uncompared.retain(|backend| {
        !reports.iter().any(|report| {
            let gate = report.run.gate.as_ref();
            report.backends().contains(&backend.as_str())
                && gate.is_some_and(|gate| gate.compared > 0 && !gate.uncompared.contains(backend))
        })
    });
    Some(joined)
}

fn joined_header(reports: &[Report]) -> Header {
    let mut joined = Header {
        scope: reports[0].run.header.scope.clone(),
        ..Header::default()
    };
    joined.scope.shard = None;
    for report in reports {
        let header = &report.run.header;
        add_new(&mut joined.candidates, &header.candidates);
        add_new(&mut joined.references, &header.references);
        joined.by_default |= header.by_default;
        joined.scope.filtered |= header.scope.filtered;
        joined.scope.forward_only |= header.scope.forward_only;
    }
    joined
}

fn add_new(known: &mut Vec<BackendInfo>, backends: &[BackendInfo]) {
    let new: Vec<_> = backends
        .iter()
        .filter(|backend| !known.contains(backend))
        .cloned()
        .collect();
    known.extend(new);
}

fn count_cases(reports: &[Report]) -> Result<usize, MergeError> {
    let mut seen = HashSet::new();
    for outcome in reports.iter().flat_map(|report| &report.run.outcomes) {
        if !seen.insert((&outcome.backend, &outcome.id)) {
            return Err(MergeError::CaseTwice {
                id: outcome.id.clone(),
                backend: outcome.backend.clone(),
            });
        }
    }
    Ok(seen.len())
}

/// The shards of a report's backends have to be all there, once each, and from one run.
fn check_shards(report: &Report, shard: &Shard, all: &[Report]) -> Result<(), MergeError> {
    let count = shard.count;
    let mut indices = HashSet::from([shard.index]);
    let mut outcomes = Vec::from_iter(&report.run.outcomes);
    for other in all {
        if std::ptr::eq(other, report) || other.backends() != report.backends() {
            continue;
        }
        let differ = |difference| MergeError::DifferentRuns {
            first: report.path.into(),
            second: other.path.into(),
            difference,
        };
        let Some(other_shard) = &other.run.header.scope.shard else {
            return Err(differ(Difference::NotAShard));
        };
        compare(report, shard, other, other_shard).map_err(differ)?;
        let index = other_shard.index;
        if !indices.insert(index) {
            return Err(MergeError::ShardTwice { index, count });
        }
        outcomes.extend(&other.run.outcomes);
    }
    let missing: Vec<_> = (1..=count)
        .filter(|index| !indices.contains(index))
        .take(MISSING_SHOWN)
        .collect();
    if !missing.is_empty() {
        return Err(MergeError::ShardsMissing { count, missing });
    }
    if Shard::hash(outcomes.iter().map(|outcome| outcome.id.as_str())) != shard.of {
        return Err(MergeError::CasesLost(list(report.backends(), "and")));
    }
    Ok(())
}

/// Compares two shards as far as both of their reports tell.
fn compare(first: &Report, a: &Shard, second: &Report, b: &Shard) -> Result<(), Difference> {
    if a.count != b.count {
        return Err(Difference::Count(a.count, b.count));
    }
    if a.of != b.of {
        return Err(Difference::Ids);
    }
    let parts = differing(&a.contents, &b.contents);
    if !parts.is_empty() {
        return Err(Difference::Contents(parts));
    }
    let options = first.options(a);
    let other_options = second.options(b);
    let flags = differing(&options, &other_options);
    if flags.is_empty() {
        return Ok(());
    }
    let describe = |flag: &String| {
        let value = &options[flag];
        let other_value = &other_options[flag];
        format!("{flag} is {value} in the first, and {other_value} in the second")
    };
    Err(Difference::Options(flags.iter().map(describe).collect()))
}

/// The keys that both maps have, with different values.
fn differing(a: &BTreeMap<String, String>, b: &BTreeMap<String, String>) -> Vec<String> {
    let differs = |key: &&String| b.get(*key).is_some_and(|value| *value != a[*key]);
    a.keys().filter(differs).cloned().collect()
}

impl Report<'_> {
    /// The options of its shard, with the one that every report records.
    fn options(&self, shard: &Shard) -> BTreeMap<String, String> {
        let mut shard = shard.clone();
        shard.set_flag("--forward-only", self.run.header.scope.forward_only);
        shard.options
    }

    fn records_options(&self) -> bool {
        let shard = self.run.header.scope.shard.as_ref();
        shard.is_some_and(|shard| !shard.options.is_empty())
    }

    fn backends(&self) -> Vec<&str> {
        let candidates = self.run.header.candidates.iter();
        candidates
            .map(|candidate| candidate.name.as_str())
            .collect()
    }
}
