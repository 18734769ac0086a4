//! `opcheck merge`.

use std::collections::HashSet;
use std::path::{Path, PathBuf};
use std::time::Instant;

use super::args::MergeArgs;
use super::config::Config;
use super::error::CliError;
use super::output;
use crate::base::words::list;
use crate::engine::{GateFiles, Recorder, RecorderOptions, Run};
use crate::outcome::{BackendInfo, Exit, Header, Shard};
use crate::report::{self, Console};

/// How many missing shards a message names.
const MISSING_SHOWN: usize = 10;

#[derive(Debug, thiserror::Error)]
pub enum MergeError {
    #[error("the case `{id}` on {backend} is in more than one report")]
    CaseTwice { id: String, backend: String },
    #[error(
        "{} and {} are not shards of one run: their cases or their number of shards differ",
        .0.display(),
        .1.display()
    )]
    DifferentRuns(PathBuf, PathBuf),
    #[error("shard {index}/{count} is given twice")]
    ShardTwice { index: usize, count: usize },
    #[error("of {count} shards, there is no report for {}", list(.missing, "or"))]
    ShardsMissing { count: usize, missing: Vec<usize> },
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
    for report in &reports {
        if let Some(shard) = &report.run.header.scope.shard {
            check_shards(report, shard, &reports)?;
        }
    }
    let baselines = args.baseline.iter().chain(&args.save_baseline);
    output::protect(&args.report, baselines.chain(&args.reports))?;
    let reporters = output::with_files(vec![Box::new(Console)], &args.report)?;
    let options = RecorderOptions {
        seconds: Some(
            reports
                .iter()
                .map(|report| report.run.summary.seconds)
                .sum(),
        ),
        denied: Config::find()?.denied(&args.deny),
        gate: GateFiles {
            baseline: args.baseline.clone(),
            save: args.save_baseline.clone(),
        },
        ..RecorderOptions::since(Instant::now())
    };
    let mut recorder = Recorder::new(options, reporters)?;
    let cases = count_cases(&reports)?;
    recorder.start(joined_header(&reports), Some(cases))?;
    for Report { run, .. } in reports {
        for outcome in run.outcomes {
            recorder.record(outcome);
        }
        recorder.add_comparisons(run.comparisons);
    }
    let run = recorder.conclude(Vec::new(), false);
    Ok(output::exit_status(recorder.finish(&run)))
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

/// The shards of a report's backends have to be all there, once each, and cut from the same cases.
fn check_shards(report: &Report, shard: &Shard, all: &[Report]) -> Result<(), MergeError> {
    let mut indices = Vec::new();
    for other in all
        .iter()
        .filter(|other| other.backends() == report.backends())
    {
        match &other.run.header.scope.shard {
            Some(sibling) if sibling.count == shard.count && sibling.of == shard.of => {
                indices.push(sibling.index)
            }
            _ => {
                return Err(MergeError::DifferentRuns(
                    report.path.into(),
                    other.path.into(),
                ));
            }
        }
    }
    let Shard { index, count, .. } = *shard;
    if indices.iter().filter(|&&other| other == index).count() > 1 {
        return Err(MergeError::ShardTwice { index, count });
    }
    let missing: Vec<_> = (1..=count)
        .filter(|index| !indices.contains(index))
        .take(MISSING_SHOWN)
        .collect();
    if !missing.is_empty() {
        return Err(MergeError::ShardsMissing { count, missing });
    }
    Ok(())
}

impl Report<'_> {
    fn backends(&self) -> Vec<&str> {
        let candidates = self.run.header.candidates.iter();
        candidates
            .map(|candidate| candidate.name.as_str())
            .collect()
    }
}
