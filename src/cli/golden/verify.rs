//! `opcheck golden verify`.

use super::{Scope, short};
use crate::base::words::count;
use crate::case::Case;
use crate::cli::args::SpecArgs;
use crate::cli::environment::Environment;
use crate::cli::error::CliError;
use crate::golden::{EntryError, Goldens, Policy, Store};
use crate::outcome::Exit;
use crate::report::text::{print, wrapped};

pub fn verify(args: &SpecArgs) -> Result<Exit, CliError> {
    let environment = Environment::new(&args.env)?;
    let store = &environment.goldens.store;
    let scope = Scope::in_store(args, &environment.goldens)?;
    let damaged: Vec<_> = scope
        .keys
        .iter()
        .filter_map(|key| damage(store, key))
        .collect();
    let lacking: Vec<_> = scope
        .cases
        .iter()
        .filter_map(|case| lack(&environment, case))
        .collect();

    let mut text = String::new();
    for problem in damaged.iter().chain(&lacking) {
        text += &wrapped(0, problem);
    }
    let checked = count(scope.keys.len(), "golden");
    text += &format!("{checked} checked, {} damaged", damaged.len());
    if !scope.cases.is_empty() {
        let cases = count(scope.cases.len(), "case");
        text += &format!("; {} of {cases} lack a current one", lacking.len());
    }
    text += "\n";
    let mut exit = Exit::Clean;
    if !damaged.is_empty() || !lacking.is_empty() {
        text += "`opcheck regen-golden` makes them again\n";
        exit = Exit::Failure;
    }
    print(&text)?;

    for suite in scope.suites(store) {
        let opened = suite.open();
        if opened.is_err() {
            exit = Exit::Failure;
        }
        let state = match opened {
            Ok(cases) => format!("{} checked", count(cases.len(), "ONNX case")),
            Err(error @ EntryError::Newer(_)) => error.to_string(),
            Err(error) => format!("{error}. `opcheck onnx --list` exports it again"),
        };
        print(&wrapped(0, &format!("{}: {state}", suite.name())))?;
    }
    Ok(exit)
}

/// Says what is wrong with an entry, if it cannot be opened.
fn damage(store: &Store, key: &str) -> Option<String> {
    let manifest = match store.manifest(key) {
        Ok(manifest) => manifest,
        Err(error) => return Some(format!("{} is {error}", short(key))),
    };
    let case = manifest.case.clone();
    let error = store.open(manifest).err()?;
    Some(format!("{} ({case}) is {error}", short(key)))
}

/// Says why a case has no current golden, if it has none. Under `--frozen`, none counts as stale.
fn lack(environment: &Environment, case: &Case) -> Option<String> {
    let goldens = &environment.goldens;
    let installed = &environment.installed;
    let manifest = match goldens.store.manifest(&goldens.stored_key(case)) {
        Ok(manifest) => manifest,
        Err(EntryError::Missing) => return Some(format!("the golden of {} is missing", case.id)),
        // It is listed among the damaged ones.
        Err(EntryError::Damaged(_) | EntryError::Newer(_)) => return None,
    };
    if let Some(why) = Goldens::why_ambiguous(&manifest, case, installed) {
        return Some(format!("the golden of {} is missing: {why}", case.id));
    }
    if goldens.policy == Policy::Frozen {
        return None;
    }
    let reason = goldens.staleness(&manifest, case, installed)?;
    Some(format!("the golden of {} is stale: {reason}", case.id))
}
