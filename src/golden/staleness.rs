//! Whether a sound entry is out of date, found without starting its reference.

use std::collections::BTreeMap;
use std::fs;
use std::path::Path;

use super::manifest::Manifest;
use crate::backend::Installed;
use crate::backend::installed::is_newer;
use crate::base::digest::sha256;
use crate::case::{Address, Case};
use crate::ops::bound;
use crate::protocol::Module;

/// With paths that still hold when the project is moved or cloned.
pub fn relative(reference: &Address, mut modules: Vec<Module>) -> Vec<Module> {
    let home = reference.home();
    for module in &mut modules {
        module.path = crate::base::paths::relative(Path::new(&module.path), &home);
    }
    modules
}

/// The first file of the reference or of `prepare` that is not as it was. With `strict`, one that
/// is gone too.
pub fn changed_module<'a>(
    manifest: &'a Manifest,
    case: &Case,
    reference: &Address,
    strict: bool,
) -> Option<&'a str> {
    let first = |modules: &'a [Module], owner: &Address| {
        let changed = |module: &&Module| {
            let bytes = fs::read(owner.home().join(&module.path));
            bytes.map_or(strict, |bytes| sha256(&bytes) != module.sha256)
        };
        modules
            .iter()
            .find(changed)
            .map(|module| module.path.as_str())
    };
    let prepare = || first(&manifest.prepare_modules, case.custom.prepare.as_ref()?);
    first(&manifest.modules, reference).or_else(prepare)
}

/// The installed version of each package in `reference.depends`, if it is installed.
pub fn depends(case: &Case, installed: &Installed) -> BTreeMap<String, Option<String>> {
    let Some(own) = case
        .reference
        .as_ref()
        .filter(|own| !own.depends.is_empty())
    else {
        return BTreeMap::new();
    };
    let python = installed.python(&own.address);
    own.depends
        .iter()
        .map(|name| (name.clone(), installed.version_in(&python, name)))
        .collect()
}

/// Why the entry should be made again, if it should.
pub fn of(
    manifest: &Manifest,
    case: &Case,
    reference: &Address,
    installed: &Installed,
) -> Option<String> {
    if manifest.bound_revision < bound::REVISION {
        return Some("its error bound is from an earlier opcheck".into());
    }
    if let Some(path) = changed_module(manifest, case, reference, true) {
        return Some(format!("{path} has changed"));
    }
    if !case.has_reference() {
        return None;
    }
    for (name, now) in depends(case, installed) {
        match (manifest.depends.get(&name), now) {
            (None, _) => return Some(format!("it does not record the version of {name}")),
            (Some(made), Some(now)) if *made != now => {
                return Some(format!("{name} is {now}, and was {made}"));
            }
            _ => {}
        }
    }
    let (made, now) = (&manifest.producer.version, installed.version(reference)?);
    is_newer(&now, made).then(|| format!("{} {now} is newer than its {made}", reference.package()))
}
