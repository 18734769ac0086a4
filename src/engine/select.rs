//! Which of a source's cases a run takes: by id, by tag, by past failure and by shard.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet};

use regex::Regex;

use super::{Contents, last_failed};
use crate::base::words::{choices, count, nearest};
use crate::case::Case;
use crate::golden::{self, Store};
use crate::outcome::{Scope, Shard};

/// What any case costs, in bytes moved.
const LEAST_COST: u64 = 1 << 20;

#[derive(Debug, thiserror::Error)]
pub enum SelectionError {
    #[error("no case has the id `{id}`: did you mean `{near}`?")]
    Misspelt { id: String, near: String },
    #[error("no case has the id `{id}`: `{listing}` shows them")]
    Unknown { id: String, listing: &'static str },
    #[error("no case has the tag `{tag}`, so nothing was checked: {fix}")]
    UnknownTag { tag: String, fix: String },
    #[error(
        "--filter `{filter}` is found in no id, so nothing was checked: `{listing}` shows them"
    )]
    IdleFilter {
        filter: String,
        listing: &'static str,
    },
    #[error("none of these cases failed when it was last run, so nothing was checked")]
    NoneFailed,
    #[error("the selection leaves none of {}, so nothing was checked", count(*.0, "case"))]
    NoneLeft(usize),
}

/// What a selection needs to know of a case.
pub trait Selectable {
    /// The command that shows the ids.
    const LISTING: &str;

    fn id(&self) -> &str;
    fn tags(&self) -> &[String];
    /// In any unit, so that shards can be of about equal cost.
    fn cost(&self) -> u64;
    /// Adds all that it consists of, besides its id.
    fn describe(&self, contents: &mut Contents);
}

impl Selectable for Case {
    const LISTING: &str = "opcheck list";

    fn id(&self) -> &str {
        &self.id
    }

    fn tags(&self) -> &[String] {
        &self.tags
    }

    fn cost(&self) -> u64 {
        let inputs = self.bytes(false).inputs as u64;
        LEAST_COST + inputs + golden::estimate(self).unwrap_or(0)
    }

    fn describe(&self, contents: &mut Contents) {
        contents.add_case(self);
    }
}

#[derive(Debug, Clone, Copy)]
pub struct ShardRequest {
    /// From 1.
    pub index: usize,
    pub count: usize,
}

/// A case has to meet every condition that is given, by any one of its values.
#[derive(Debug, Clone, Default)]
pub struct Selection {
    /// Searched for in the id.
    pub filters: Vec<Regex>,
    pub ids: Vec<String>,
    pub tags: Vec<String>,
    pub skipped_tags: Vec<String>,
    pub last_failed: bool,
    pub shard: Option<ShardRequest>,
}

impl Selection {
    /// Whether any case may be left out.
    pub fn is_partial(&self) -> bool {
        self.is_filtered() || self.shard.is_some()
    }

    fn is_filtered(&self) -> bool {
        self.last_failed
            || !self.filters.is_empty()
            || !self.ids.is_empty()
            || !self.tags.is_empty()
            || !self.skipped_tags.is_empty()
    }

    /// Gives the selected cases, and what a gate has to know of the selection.
    pub fn apply<T: Selectable>(
        &self,
        mut cases: Vec<T>,
        store: &Store,
    ) -> Result<(Vec<T>, Scope), SelectionError> {
        self.check_ids(&cases)?;
        self.check_tags_and_filters(&cases)?;
        let all = cases.len();
        let failed = last_failed::read(store);
        cases.retain(|case| self.takes(case, &failed));
        if cases.is_empty() {
            return Err(if self.last_failed {
                SelectionError::NoneFailed
            } else {
                SelectionError::NoneLeft(all)
            });
        }

        let mut scope = Scope {
            filtered: self.is_filtered(),
            ..Scope::default()
        };
        if let Some(ShardRequest { index, count }) = self.shard {
            scope.shard = Some(Shard {
                contents: contents_of(&cases),
                ..Shard::new(index, count, cases.iter().map(T::id))
            });
            let mut shards = assign_shards(&cases, count).into_iter();
            cases.retain(|_| shards.next() == Some(index - 1));
        }
        Ok((cases, scope))
    }

    fn check_ids<T: Selectable>(&self, cases: &[T]) -> Result<(), SelectionError> {
        for id in &self.ids {
            if cases.iter().any(|case| case.id() == id) {
                continue;
            }
            return Err(match nearest(id, cases.iter().map(T::id)) {
                Some(near) => SelectionError::Misspelt {
                    id: id.clone(),
                    near: near.into(),
                },
                None => SelectionError::Unknown {
                    id: id.clone(),
                    listing: T::LISTING,
                },
            });
        }
        Ok(())
    }

    /// Whoever asks for cases that do not exist would take the rest for all of them.
    fn check_tags_and_filters<T: Selectable>(&self, cases: &[T]) -> Result<(), SelectionError> {
        if let Some((tag, fix)) = unknown_tags(&self.tags, cases).into_iter().next() {
            let tag = tag.into();
            return Err(SelectionError::UnknownTag { tag, fix });
        }
        for filter in &self.filters {
            if !cases.iter().any(|case| filter.is_match(case.id())) {
                return Err(SelectionError::IdleFilter {
                    filter: filter.to_string(),
                    listing: T::LISTING,
                });
            }
        }
        Ok(())
    }

    /// A sentence for each skipped tag that no case has. It is no error, since no case is lost.
    pub fn warnings<T: Selectable>(&self, cases: &[T]) -> Vec<String> {
        let unknown = unknown_tags(&self.skipped_tags, cases).into_iter();
        unknown
            .map(|(tag, fix)| format!("no case has the tag `{tag}` of --skip-tag: {fix}"))
            .collect()
    }

    pub fn takes(&self, case: &impl Selectable, failed: &BTreeSet<String>) -> bool {
        let id = case.id();
        let has_any = |tags: &[String]| tags.iter().any(|tag| case.tags().contains(tag));
        let is_found =
            self.filters.is_empty() || self.filters.iter().any(|filter| filter.is_match(id));
        let is_named = self.ids.is_empty() || self.ids.iter().any(|named| named == id);
        let is_tagged = self.tags.is_empty() || has_any(&self.tags);
        let has_failed = !self.last_failed || failed.contains(id);
        is_found && is_named && is_tagged && has_failed && !has_any(&self.skipped_tags)
    }
}

/// Those of `tags` that no case has, each with advice.
fn unknown_tags<'a, T: Selectable>(tags: &'a [String], cases: &[T]) -> Vec<(&'a str, String)> {
    let known: BTreeSet<_> = cases.iter().flat_map(T::tags).map(String::as_str).collect();
    let mut unknown = Vec::new();
    for tag in tags {
        // An empty variable in a script gives an empty tag.
        if !tag.is_empty() && !known.contains(tag.as_str()) {
            unknown.push((tag.as_str(), choices(tag, known.iter().copied())));
        }
    }
    unknown
}

fn contents_of<T: Selectable>(cases: &[T]) -> BTreeMap<String, String> {
    let mut sorted: Vec<_> = cases.iter().collect();
    sorted.sort_by_key(|case| case.id());
    let mut contents = Contents::default();
    for case in sorted {
        case.describe(&mut contents);
    }
    contents.finish()
}

/// Gives each case's shard, from 0. The dearest go first, each to the shard with the least so far,
/// so the result does not depend on the order in which the specs were named.
fn assign_shards<T: Selectable>(cases: &[T], count: usize) -> Vec<usize> {
    let costs: Vec<_> = cases.iter().map(T::cost).collect();
    let mut order: Vec<_> = (0..cases.len()).collect();
    order.sort_by_key(|&index| (Reverse(costs[index]), cases[index].id()));
    let mut loads = vec![0; count.min(cases.len())];
    let mut shards = vec![0; cases.len()];
    for index in order {
        let lightest = (0..loads.len())
            .min_by_key(|&shard| loads[shard])
            .unwrap_or(0);
        shards[index] = lightest;
        loads[lightest] += costs[index];
    }
    shards
}
