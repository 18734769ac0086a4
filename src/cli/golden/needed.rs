//! The goldens that a project may still ask for, which `gc` has to keep.

use std::collections::HashSet;
use std::fs;
use std::path::{Path, PathBuf};
use std::slice;

use super::GoldenCommandError;
use crate::case::{Address, Case, Framework, Rule, Tolerances};
use crate::cli::args::SpecArgs;
use crate::cli::environment::Environment;
use crate::cli::error::CliError;
use crate::cli::{cases, config};
use crate::golden;
use crate::ops::bound::precision::{Format, Precision};
use crate::spec::files::{FindError, Search};
use crate::tensor::DType;

const SPECS: &str = "specs";

/// The keys that a run of the specs may ask for, whatever its expectations, and under any reference
/// that the project names.
pub fn keys(args: &SpecArgs, environment: &mut Environment) -> Result<HashSet<String>, CliError> {
    let cases = load_cases(args, environment)?;
    let mut keys = HashSet::new();
    let current = environment.goldens.references.default.clone();
    let mut references = named_references(environment)?;
    // It comes last, so that it is the default again afterwards.
    references.push(current);
    for reference in references {
        let goldens = &mut environment.goldens;
        goldens.references.default = reference;
        for case in &cases {
            keys.extend(goldens.all_keys(case));
            let mut variant = case.clone();
            for tolerances in possible_tolerances(case) {
                variant.terms.tolerances = tolerances;
                keys.extend(goldens.all_keys(&variant));
            }
        }
    }
    Ok(keys)
}

/// What `opcheck.toml` makes the reference, and every backend that it gives a name to.
fn named_references(environment: &Environment) -> Result<Vec<Address>, CliError> {
    let config = &environment.config;
    let mut references = Vec::new();
    if config.reference.is_none() {
        references.push(Address::of(Framework::Torch));
    }
    for name in config.reference.iter().chain(config.names()) {
        references.push(config.address(name, &config.folder)?);
    }
    Ok(references)
}

/// One set of tolerances for each key that an expectation can give the case. The key tells whether
/// there is a `peer` rule, and in a chain, the coarsest declared precision.
fn possible_tolerances(case: &Case) -> Vec<Tolerances> {
    let mut formats = vec![None];
    if case.steps.len() > 1 {
        formats.extend(DType::names().map(Format::parse).filter(Option::is_some));
        formats.extend([Some(Format::Tf32), Some(Format::Fp22)]);
    }
    let mut possible = Vec::new();
    for compute in formats {
        let precision = Precision {
            compute,
            ..Precision::default()
        };
        let mut tolerances = Tolerances::default();
        tolerances.set(Tolerances::ALL, Rule::Auto(precision));
        possible.push(tolerances.clone());
        tolerances.set("output", Rule::Peer(1.0));
        possible.push(tolerances);
    }
    possible
}

/// The cases of the given paths. Without any, or from a subfolder, the project's are added, since
/// the store is the whole project's. A spec that cannot be read stops `gc`.
fn load_cases(args: &SpecArgs, environment: &Environment) -> Result<Vec<Case>, CliError> {
    let project = &environment.config.folder;
    let is_in_subfolder = !project.as_os_str().is_empty();
    let mut paths = args.paths.clone();
    if project.join(config::FILE).is_file() && (paths.is_empty() || is_in_subfolder) {
        find_project_specs(project, &mut paths)?;
    }
    if paths.is_empty() {
        paths = args.paths_or_default();
    }
    let mut cases = Vec::new();
    // Each path is read by itself, as specs that never run together may share a name. Subfolders
    // always count: forgetting `-r` must not cost the goldens that were dearest to make.
    for path in &paths {
        let loaded = cases::load(slice::from_ref(path), true)?;
        cases.extend(loaded.into_iter().flat_map(Case::with_earlier));
    }
    Ok(cases)
}

/// Adds every folder named `specs` under `folder`, except in other projects and in what tools keep.
fn find_project_specs(folder: &Path, found: &mut Vec<PathBuf>) -> Result<(), GoldenCommandError> {
    let cannot_read = |source| GoldenCommandError::Read {
        store: folder.into(),
        source,
    };
    for item in fs::read_dir(Path::new(".").join(folder)).map_err(cannot_read)? {
        let item = item.map_err(cannot_read)?;
        let path = folder.join(item.file_name());
        if item.file_name() == SPECS && path.is_dir() {
            if holds_specs(&path) {
                found.push(path);
            }
        } else if item.file_type().map_err(cannot_read)?.is_dir() && !is_foreign(&path) {
            find_project_specs(&path, found)?;
        }
    }
    Ok(())
}

/// False for a folder of that name with nothing of ours in it, such as another tool's tests.
fn holds_specs(folder: &Path) -> bool {
    let search = Search {
        recurse: true,
        is_ignored: golden::is_entry,
    };
    let may_be_spec = |file: &PathBuf| match fs::read_to_string(file) {
        Ok(text) => text.contains("inputs"),
        Err(_) => true,
    };
    match search.find(&[folder.into()]) {
        Ok(files) => files.iter().any(may_be_spec),
        Err(error) => matches!(error, FindError::Unreadable { .. }),
    }
}

fn is_foreign(folder: &Path) -> bool {
    let name = folder.file_name().unwrap_or_default().to_string_lossy();
    let markers = [config::FILE, "pyvenv.cfg", "CACHEDIR.TAG"];
    name.starts_with('.')
        || matches!(&*name, "node_modules" | "site-packages")
        || golden::is_entry(folder)
        || markers.iter().any(|marker| folder.join(marker).exists())
}
