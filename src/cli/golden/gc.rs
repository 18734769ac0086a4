//! `opcheck golden gc`.

use std::collections::HashSet;
use std::fs;

use super::{GoldenCommandError, cannot_read, keys_in_use, stored_keys};
use crate::backend::Installed;
use crate::base::words::{bytes, count};
use crate::case::{Address, Framework, Rule, Tolerances};
use crate::cli::args::SpecArgs;
use crate::cli::cases;
use crate::cli::environment::Environment;
use crate::cli::error::CliError;
use crate::golden::Store;
use crate::onnx::Suite;
use crate::outcome::Exit;
use crate::report::text::print;

/// Removes the goldens that the specs do not use, old ONNX suites, and unfinished entries.
pub fn collect(args: &SpecArgs, dry_run: bool) -> Result<Exit, CliError> {
    if args.select.selection().is_partial() {
        return Err(GoldenCommandError::PartialGc.into());
    }
    let environment = Environment::new(&args.env)?;
    let used = needed_keys(args, &environment)?;
    let store = &environment.goldens.store;
    let cannot_remove = |source| GoldenCommandError::Remove {
        store: store.root.clone(),
        source,
    };
    let verb = if dry_run { "would remove" } else { "removed" };

    let mut text = String::new();
    let mut kept = 0;
    let mut removed = 0;
    let mut freed = 0;
    for key in stored_keys(store)? {
        if used.contains(&key) {
            kept += 1;
        } else if store.own_files(&key).is_empty() {
            text += &format!(
                "left {} alone: this opcheck cannot tell that it wrote it\n",
                store.folder(&key).display()
            );
        } else {
            removed += 1;
            freed += store.size(&key);
            if !dry_run {
                store.remove(&key).map_err(cannot_remove)?;
            }
        }
    }
    for suite in unused_suites(store, &environment.installed) {
        text += &format!("{verb} {} ({})\n", suite.name(), bytes(suite.size()));
        if !dry_run {
            suite.remove(store).map_err(cannot_remove)?;
        }
    }
    let unfinished = store.abandoned().map_err(cannot_read(store))?;
    if !dry_run {
        for folder in &unfinished {
            fs::remove_dir_all(folder).map_err(cannot_remove)?;
        }
    }

    text += &format!("{verb} {} ({})", count(removed, "golden"), bytes(freed));
    if !unfinished.is_empty() {
        text += &format!(" and {}", count(unfinished.len(), "unfinished one"));
    }
    print(&format!("{text}; {kept} in use\n"))?;
    Ok(Exit::Clean)
}

/// The keys that a run of the specs may ask for, whatever expectations it has.
fn needed_keys(args: &SpecArgs, environment: &Environment) -> Result<HashSet<String>, CliError> {
    // Subfolders always count: forgetting `-r` must not cost the goldens that were dearest to make.
    let mut cases = cases::load(&args.paths_or_default(), true)?;
    // In a subfolder of a project, the store is still the whole project's.
    let project = &environment.config.folder;
    let is_in_subfolder = !project.as_os_str().is_empty();
    if args.paths.is_empty() && is_in_subfolder && project.join("specs").is_dir() {
        cases.extend(cases::load(&[project.join("specs")], true)?);
    }
    let mut keys = keys_in_use(&environment.goldens, &cases);
    // An expectation may add or remove a `peer` rule, and that changes the key.
    for rule in [Rule::Peer(1.0), Rule::Exact] {
        let mut tolerances = Tolerances::default();
        tolerances.set(Tolerances::ALL, rule);
        for case in &mut cases {
            case.terms.tolerances = tolerances.clone();
        }
        keys.extend(keys_in_use(&environment.goldens, &cases));
    }
    Ok(keys)
}

/// `opcheck onnx` takes the suite of the installed release, or else the latest that is stored. These
/// are the others that this opcheck wrote, latest first.
fn unused_suites(store: &Store, installed: &Installed) -> Vec<Suite> {
    let onnx = Address::of(Framework::Onnx);
    let is_installed = |suite: &Suite| installed.version(&onnx).as_ref() == Some(&suite.release);
    let earlier = Suite::stored(store).into_iter().rev().skip(1);
    earlier
        .filter(|suite| suite.is_own() && !is_installed(suite))
        .collect()
}
