//! From paths and selection flags to cases.

use std::collections::BTreeSet;
use std::fs;
use std::path::PathBuf;

use super::Stop;
use super::args::Select;
use crate::base::{files, words};
use crate::case::Case;
use crate::golden::{self, Store};
use crate::outcome::{Outcome, Scope, Shard, Status};
use crate::report::text;
use crate::spec;

/// In the store's folder: the ids of the cases that failed when they were last run.
const LAST_FAILED: &str = ".last-failed";

/// Every case of these specs. Any mistake in any of them stops the command.
pub fn load(paths: &[PathBuf], recursive: bool) -> Result<Vec<Case>, Stop> {
    let loaded = spec::load(&spec::files::find(paths, recursive, golden::is_entry)?);
    text::eprint(&loaded.warnings.concat());
    match loaded.errors.is_empty() {
        true => Ok(loaded.cases),
        false => Err(Stop::Shown(loaded.errors.join("\n"))),
    }
}

/// What selection needs to know of a case.
pub trait Item {
    /// The command that shows the ids.
    const LISTING: &str;

    fn id(&self) -> &str;
    fn tags(&self) -> &[String];
    /// In any unit, so that shards can be of about equal cost.
    fn cost(&self) -> u64;
}

impl Item for Case {
    const LISTING: &str = "opcheck list";

    fn id(&self) -> &str {
        &self.id
    }

    fn tags(&self) -> &[String] {
        &self.tags
    }

    /// In bytes moved, with a floor for what any case costs.
    fn cost(&self) -> u64 {
        let inputs = self.inputs.values().map(|input| &input.source);
        let inputs = inputs.map(|source| (source.len() * source.dtype.size()) as u64);
        (1 << 20) + inputs.sum::<u64>() + golden::estimate(self).unwrap_or(0)
    }
}

impl Select {
    /// Whether any case may be left out.
    pub fn is_partial(&self) -> bool {
        self.is_filtered() || self.shard.is_some()
    }

    pub fn is_filtered(&self) -> bool {
        let Self {
            filter,
            case,
            tag,
            skip_tag,
            last_failed,
            ..
        } = self;
        *last_failed
            || !(filter.is_empty() && case.is_empty() && tag.is_empty() && skip_tag.is_empty())
    }

    pub fn apply(&self, cases: Vec<Case>, store: &Store) -> Result<Vec<Case>, String> {
        Ok(self.scoped(cases, store)?.0)
    }

    /// The selected cases, and what a gate has to know of the selection.
    pub fn scoped<T: Item>(
        &self,
        mut cases: Vec<T>,
        store: &Store,
    ) -> Result<(Vec<T>, Scope), String> {
        let ids = || cases.iter().map(T::id);
        if let Some(id) = self.case.iter().find(|id| !ids().any(|known| known == *id)) {
            let hint = words::nearest(id, ids())
                .map_or(format!("`{}` shows them", T::LISTING), |near| {
                    format!("did you mean `{near}`?")
                });
            return Err(format!("no case has the id `{id}`: {hint}"));
        }
        let (failed, all) = (last_failed(store), cases.len());
        cases.retain(|case| {
            let tagged = |tags: &[String]| tags.iter().any(|tag| case.tags().contains(tag));
            (self.filter.is_empty() || self.filter.iter().any(|filter| filter.is_match(case.id())))
                && (self.case.is_empty() || self.case.iter().any(|id| id == case.id()))
                && (self.tag.is_empty() || tagged(&self.tag))
                && !tagged(&self.skip_tag)
                && (!self.last_failed || failed.contains(case.id()))
        });
        let mut scope = Scope {
            filtered: self.is_filtered(),
            recursive: self.recursive,
            ..Scope::default()
        };
        let any = !cases.is_empty();
        if let Some((index, count)) = self.shard {
            scope.shard = Some(Shard::new(index, count, cases.iter().map(T::id)));
            let costs: Vec<_> = cases.iter().map(|case| (case.cost(), case.id())).collect();
            let mut owners = shards(&costs, count).into_iter();
            cases.retain(|_| owners.next() == Some(index - 1));
        }
        match !any {
            true if self.last_failed => Err(
                "none of these cases failed when it was last run, so nothing was checked".into(),
            ),
            true => Err(format!(
                "the selection leaves none of {}, so nothing was checked",
                words::count(all, "case")
            )),
            false => Ok((cases, scope)),
        }
    }
}

/// Each item's shard. The dearest go first, each to the shard with the least so far, so the
/// result does not depend on the order in which the specs were named.
pub fn shards(costs: &[(u64, &str)], count: usize) -> Vec<usize> {
    let mut order: Vec<_> = (0..costs.len()).collect();
    order.sort_by_key(|&index| (std::cmp::Reverse(costs[index].0), costs[index].1));
    let (mut loads, mut owners) = (vec![0; count.min(costs.len())], vec![0; costs.len()]);
    for index in order {
        owners[index] = (0..loads.len())
            .min_by_key(|&shard| loads[shard])
            .unwrap_or(0);
        loads[owners[index]] += costs[index].0;
    }
    owners
}

fn last_failed(store: &Store) -> BTreeSet<String> {
    fs::read_to_string(store.root.join(LAST_FAILED))
        .unwrap_or_default()
        .lines()
        .map(Into::into)
        .collect()
}

/// A case stays on the list until it has a better verdict. A read-only store keeps no list.
pub fn remember(store: &Store, outcomes: &[Outcome]) {
    let before = last_failed(store);
    let mut failed = before.clone();
    for Outcome { id, status, .. } in outcomes {
        match status {
            Status::Pass | Status::Xfail => drop(failed.remove(id)),
            status if status.is_failure() => drop(failed.insert(id.clone())),
            _ => {}
        }
    }
    let path = store.root.join(LAST_FAILED);
    if failed.is_empty() {
        let _ = fs::remove_file(path);
    } else if failed != before {
        let _ = files::write(
            &path,
            failed
                .into_iter()
                .map(|id| id + "\n")
                .collect::<String>()
                .as_bytes(),
        );
    }
}
