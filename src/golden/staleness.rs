//! Whether a sound entry is out of date, found without starting its reference.

use std::collections::BTreeMap;
use std::fs;
use std::path::Path;

use super::manifest::Manifest;
use crate::backend::Installed;
use crate::backend::installed::is_newer;
use crate::base::digest::sha256;
use crate::base::paths;
use crate::case::{Address, Case};
use crate::ops::bound;
use crate::protocol::Module;

/// Why an entry should be made again.
#[derive(Debug, thiserror::Error)]
pub enum Staleness {
    #[error("its error bound is from an earlier opcheck")]
    EarlierBound,
    #[error("{path} has changed")]
    ChangedFile { path: String },
    #[error("it does not record the version of {package}")]
    UnrecordedDependency { package: String },
    #[error("{package} is {installed}, and was {recorded}")]
    ChangedDependency {
        package: String,
        installed: String,
        recorded: String,
    },
    #[error("{package} {installed} is newer than its {recorded}")]
    NewerFramework {
        package: String,
        installed: String,
        recorded: String,
    },
}

/// What a file that cannot be read counts as.
#[derive(Clone, Copy, PartialEq)]
enum IfGone {
    Changed,
    Unchanged,
}

/// The modules, with paths that still hold when the project is moved or cloned.
pub fn relative(owner: &Address, mut modules: Vec<Module>) -> Vec<Module> {
    let home = owner.home();
    for module in &mut modules {
        module.path = paths::relative(Path::new(&module.path), &home);
    }
    modules
}

/// The installed version of each package in `reference.depends`, if it is installed.
pub fn depends(case: &Case, installed: &Installed) -> BTreeMap<String, Option<String>> {
    let mut versions = BTreeMap::new();
    if let Some(reference) = &case.reference {
        for package in &reference.depends {
            let python = installed.python(&reference.address);
            versions.insert(package.clone(), installed.version_in(&python, package));
        }
    }
    versions
}

/// Why the entry should be made again, if it should.
pub fn of(
    manifest: &Manifest,
    case: &Case,
    reference: &Address,
    installed: &Installed,
) -> Option<Staleness> {
    if manifest.bound_revision < bound::REVISION {
        return Some(Staleness::EarlierBound);
    }
    if let Some(changed) = changed_file(manifest, case, reference, IfGone::Changed) {
        return Some(changed);
    }
    if !case.has_reference() {
        return None;
    }
    changed_dependency(manifest, case, installed)
        .or_else(|| newer_framework(manifest, reference, installed))
}

/// As [`of`], for a machine that need not have the reference. Only a file that is here and has
/// changed counts.
pub fn of_frozen(manifest: &Manifest, case: &Case, reference: &Address) -> Option<Staleness> {
    changed_file(manifest, case, reference, IfGone::Unchanged)
}

/// The first file of the reference or of `prepare` that is not as it was.
fn changed_file(
    manifest: &Manifest,
    case: &Case,
    reference: &Address,
    if_gone: IfGone,
) -> Option<Staleness> {
    if let Some(changed) = first_changed(&manifest.modules, reference, if_gone) {
        return Some(changed);
    }
    let prepare = case.custom.prepare.as_ref()?;
    first_changed(&manifest.prepare_modules, prepare, if_gone)
}

fn first_changed(modules: &[Module], owner: &Address, if_gone: IfGone) -> Option<Staleness> {
    for module in modules {
        let has_changed = match fs::read(owner.home().join(&module.path)) {
            Ok(bytes) => sha256(&bytes) != module.sha256,
            Err(_) => if_gone == IfGone::Changed,
        };
        if has_changed {
            let path = module.path.clone();
            return Some(Staleness::ChangedFile { path });
        }
    }
    None
}

fn changed_dependency(
    manifest: &Manifest,
    case: &Case,
    installed: &Installed,
) -> Option<Staleness> {
    for (package, version) in depends(case, installed) {
        let Some(recorded) = manifest.depends.get(&package) else {
            return Some(Staleness::UnrecordedDependency { package });
        };
        if let Some(version) = version
            && version != *recorded
        {
            return Some(Staleness::ChangedDependency {
                package,
                installed: version,
                recorded: recorded.clone(),
            });
        }
    }
    None
}

fn newer_framework(
    manifest: &Manifest,
    reference: &Address,
    installed: &Installed,
) -> Option<Staleness> {
    let recorded = &manifest.producer.version;
    let version = installed.version(reference)?;
    is_newer(&version, recorded).then(|| Staleness::NewerFramework {
        package: reference.package().into(),
        installed: version,
        recorded: recorded.clone(),
    })
}
