//! From the paths on a command line to cases.

use std::path::PathBuf;

use super::args::{CheckSpecsArgs, SelectArgs, SpecArgs};
use super::error::CliError;
use super::problem::{Opener, Purpose};
use crate::case::Case;
use crate::engine::{Selectable, Selection, last_failed};
use crate::golden::{self, Store};
use crate::outcome::Scope;
use crate::report::text;
use crate::spec::Loaded;
use crate::spec::files::Search;

/// Every case of these specs. Any mistake in any of them stops the command.
pub fn load(paths: &[PathBuf], recursive: bool) -> Result<Vec<Case>, CliError> {
    Ok(load_specs(paths, recursive)?.cases)
}

/// As [`load`], with the files that the specs read.
pub fn load_specs(paths: &[PathBuf], recursive: bool) -> Result<Loaded, CliError> {
    accepted(Loaded::from_files(&find(paths, recursive)?))
}

/// As [`load_specs`], where a path may be a problem too.
pub fn load_with_problems(args: &CheckSpecsArgs) -> Result<Loaded, CliError> {
    let mut opener = Opener::new(&args.env, Purpose::Run);
    let mut documents = Vec::new();
    for path in find(&args.paths, args.select.recursive)? {
        documents.push(opener.open(&path)?);
    }
    accepted(Loaded::from_documents(documents))
}

pub fn find(paths: &[PathBuf], recursive: bool) -> Result<Vec<PathBuf>, CliError> {
    let search = Search {
        recurse: recursive,
        is_ignored: golden::is_entry,
    };
    Ok(search.find(paths)?)
}

fn accepted(loaded: Loaded) -> Result<Loaded, CliError> {
    for warning in &loaded.warnings {
        text::eprint(&warning.to_string());
    }
    if !loaded.errors.is_empty() {
        return Err(CliError::Specs(loaded.errors));
    }
    Ok(loaded)
}

/// The paths as a report records them.
pub fn spelled(paths: &[PathBuf]) -> Vec<String> {
    paths
        .iter()
        .map(|path| path.to_string_lossy().into())
        .collect()
}

pub fn warn(message: &str) {
    text::eprint(&text::wrapped(0, &format!("warning: {message}")));
}

impl SelectArgs {
    /// Gives the selected cases, and warns of a flag that has no effect.
    pub fn apply<T: Selectable>(
        &self,
        all: Vec<T>,
        store: &Store,
    ) -> Result<(Vec<T>, Scope), CliError> {
        select(&self.selection(), all, store)
    }

    /// The last failures come first. Once they are mended, `--last-failed` takes every case.
    pub fn apply_for_watch(
        &self,
        all: Vec<Case>,
        store: &Store,
    ) -> Result<(Vec<Case>, Scope), CliError> {
        let failed = last_failed::read(store);
        let mut selection = self.selection();
        selection.last_failed &= all.iter().any(|case| selection.takes(case, &failed));
        let (mut cases, scope) = select(&selection, all, store)?;
        cases.sort_by_key(|case| !failed.contains(&case.id));
        Ok((cases, scope))
    }
}

fn select<T: Selectable>(
    selection: &Selection,
    all: Vec<T>,
    store: &Store,
) -> Result<(Vec<T>, Scope), CliError> {
    for warning in selection.warnings(&all) {
        warn(&warning);
    }
    Ok(selection.apply(all, store)?)
}

impl SpecArgs {
    pub fn paths_or_default(&self) -> Vec<PathBuf> {
        if self.paths.is_empty() {
            vec!["specs".into()]
        } else {
            self.paths.clone()
        }
    }

    /// The cases that the paths and the flags select, with the calls that come before them.
    pub fn cases(&self, store: &Store) -> Result<Vec<Case>, CliError> {
        let all = load(&self.paths_or_default(), self.select.recursive)?;
        let (cases, _) = self.select.apply(all, store)?;
        Ok(cases.into_iter().flat_map(Case::with_earlier).collect())
    }
}
