//! `opcheck merge`.

use std::collections::HashSet;

use super::args::{Gating, MergeArgs};
use super::config::Config;
use super::session::Session;
use super::{Stop, setting};
use crate::base::words::list;
use crate::engine::Run;
use crate::outcome::{Exit, Header, Scope};
use crate::report::{self, Console};

pub fn merge(args: &MergeArgs) -> Result<Exit, Stop> {
    let runs = args
        .reports
        .iter()
        .map(|path| report::read(path))
        .collect::<Result<Vec<_>, _>>()?;
    check_shards(args, &runs)?;
    let mut audience = setting::audience(&args.report)?;
    audience.reporters.insert(0, Box::new(Console));
    let gating = Gating {
        baseline: args.baseline.clone(),
        save_baseline: args.save_baseline.clone(),
        ..Gating::default()
    };
    let mut session = Session::new(audience, Config::find()?.denied(&args.deny), &gating, None)?;

    let mut header = Header {
        scope: Scope {
            shard: None,
            ..runs[0].header.scope.clone()
        },
        ..Header::default()
    };
    for Header {
        candidates,
        references,
        by_default,
        scope,
        ..
    } in runs.iter().map(|run| &run.header)
    {
        for (known, parties) in [
            (&mut header.candidates, candidates),
            (&mut header.references, references),
        ] {
            let new: Vec<_> = parties
                .iter()
                .filter(|party| !known.contains(party))
                .cloned()
                .collect();
            known.extend(new);
        }
        header.by_default |= by_default;
        header.scope.filtered |= scope.filtered;
        header.scope.forward_only |= scope.forward_only;
    }
    let mut seen = HashSet::new();
    if let Some(twice) = runs
        .iter()
        .flat_map(|run| &run.outcomes)
        .find(|outcome| !seen.insert((&outcome.backend, &outcome.id)))
    {
        return Err(format!(
            "the case `{}` on {} is in more than one report",
            twice.id, twice.backend
        )
        .into());
    }
    session.start(header, seen.len())?;
    session.seconds = Some(runs.iter().map(|run| run.summary.seconds).sum());
    for run in runs {
        for outcome in run.outcomes {
            session.add("", outcome);
        }
        session.comparisons.extend(run.comparisons);
    }
    Ok(session.finish())
}

/// The shards of each backend have to be all there, once each, and cut from the same cases.
fn check_shards(args: &MergeArgs, runs: &[Run]) -> Result<(), String> {
    let names = |run: &Run| {
        run.header
            .candidates
            .iter()
            .map(|party| party.name.clone())
            .collect::<Vec<_>>()
    };
    for (run, path) in runs.iter().zip(&args.reports) {
        let Some(shard) = &run.header.scope.shard else {
            continue;
        };
        let siblings = runs
            .iter()
            .zip(&args.reports)
            .filter(|(other, _)| names(other) == names(run));
        let mut indices = Vec::new();
        for (other, other_path) in siblings {
            let (a, b) = (path.display(), other_path.display());
            match &other.header.scope.shard {
                Some(own) if (own.count, &own.of) == (shard.count, &shard.of) => {
                    indices.push(own.index)
                }
                _ => {
                    return Err(format!(
                        "{a} and {b} are not shards of one run: their cases or their number of shards differ"
                    ));
                }
            }
        }
        if indices
            .iter()
            .filter(|&&index| index == shard.index)
            .count()
            > 1
        {
            return Err(format!(
                "shard {}/{} is given twice",
                shard.index, shard.count
            ));
        }
        let missing: Vec<_> = (1..=shard.count)
            .filter(|index| !indices.contains(index))
            .take(10)
            .collect();
        if !missing.is_empty() {
            return Err(format!(
                "of {} shards, there is no report for {}",
                shard.count,
                list(missing, "or")
            ));
        }
    }
    Ok(())
}
