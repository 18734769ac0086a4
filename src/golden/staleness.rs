//! Whether a sound entry is out of date, found without starting its reference.

use std::fs;
use std::path::Path;

use super::manifest::Manifest;
use crate::backend::installed::is_newer;
use crate::backend::{Address, Installed};
use crate::bound;
use crate::digest::sha256;
use crate::protocol::Module;

/// With paths that still hold when the project is moved or cloned.
pub fn relative(reference: &Address, mut modules: Vec<Module>) -> Vec<Module> {
    let home = reference.home();
    for module in &mut modules {
        module.path = crate::paths::relative(Path::new(&module.path), &home);
    }
    modules
}

/// The first of the reference's files that is not as it was. With `strict`, one that is gone too.
pub fn changed_module<'a>(
    manifest: &'a Manifest,
    reference: &Address,
    strict: bool,
) -> Option<&'a str> {
    let home = reference.home();
    let changed = |module: &&Module| {
        fs::read(home.join(&module.path)).map_or(strict, |bytes| sha256(&bytes) != module.sha256)
    };
    manifest.modules.iter().find(changed).map(|module| module.path.as_str())
}

/// Why the entry should be made again, if it should.
pub fn of(manifest: &Manifest, reference: &Address, installed: &Installed) -> Option<String> {
    if manifest.bound_revision < bound::REVISION {
        return Some("its error bound is from an earlier opcheck".into());
    }
    if let Some(path) = changed_module(manifest, reference, true) {
        return Some(format!("{path} has changed"));
    }
    let (made, now) = (&manifest.producer.version, installed.version(reference)?);
    is_newer(&now, made).then(|| format!("{} {now} is newer than its {made}", reference.package()))
}
