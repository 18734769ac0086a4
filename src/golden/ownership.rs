//! Whose an entry is, where its key does not tell: `ref.py` may be the file of any folder.

use std::path::Path;

use super::manifest::Manifest;
use super::{References, places};
use crate::backend::Installed;
use crate::base::digest::sha256_of_file;
use crate::case::{Address, Case};
use crate::protocol::Module;

const SPEC_EXTENSIONS: [&str; 3] = ["yaml", "yml", "json"];

/// Whether an entry for other places in the project was made for this case's spec, which has been
/// moved or copied since.
pub fn has_moved(manifest: &Manifest, case: &Case, references: &References) -> bool {
    let Some(spec) = &manifest.spec else {
        return false;
    };
    let is_still_there = !spec.starts_with("../") && references.project.join(spec).exists();
    let is_in_other_checkout = case.origin.as_ref().is_some_and(|origin| {
        let place = places::in_project(origin, &references.project);
        place.starts_with("../") && Path::new(&place).ends_with(spec)
    });
    if (is_still_there && !is_in_other_checkout) || !is_from_same_folder(manifest, case) {
        return false;
    }
    let has_other_content = |address: &Address, modules: &[Module]| {
        modules.iter().any(|module| {
            let digest = sha256_of_file(&address.home().join(&module.path));
            digest.is_ok_and(|digest| digest != module.sha256)
        })
    };
    let prepare = case.custom.prepare.as_ref();
    !has_other_content(references.address(case), &manifest.modules)
        && !prepare.is_some_and(|address| has_other_content(address, &manifest.prepare_modules))
}

/// Whether an entry that records no uses was made with this case's reference and `prepare`.
pub fn is_own(manifest: &Manifest, case: &Case, installed: &Installed) -> bool {
    if is_from_same_folder(manifest, case) {
        return true;
    }
    let is_recognised = |address: &Address, modules: &[Module]| {
        let home = address.home();
        let is_unchanged = |module: &Module| {
            let digest = installed.file_digest(&home.join(&module.path));
            digest.is_ok_and(|digest| digest == module.sha256)
        };
        !follows_spec(address) || (!modules.is_empty() && modules.iter().all(is_unchanged))
    };
    let reference = case.reference.as_ref().map(|reference| &reference.address);
    let prepare = case.custom.prepare.as_ref();
    let has_own_reference = !case.has_reference()
        || reference.is_none_or(|address| is_recognised(address, &manifest.modules));
    has_own_reference
        && prepare.is_none_or(|address| is_recognised(address, &manifest.prepare_modules))
}

/// Whether an address means another backend in a spec of another folder.
fn follows_spec(address: &Address) -> bool {
    let names_relative_file = address
        .kernels
        .as_ref()
        .is_some_and(|kernels| kernels.file.is_some() && Path::new(&kernels.place).is_relative());
    names_relative_file || address.command.is_some()
}

/// Whether the entry was made for this case's spec, or for one beside it.
fn is_from_same_folder(manifest: &Manifest, case: &Case) -> bool {
    let maker = spec_name(&manifest.case);
    if maker == spec_name(&case.id) {
        return true;
    }
    let Some(spec) = &case.origin else {
        return false;
    };
    let is_beside = |extension| {
        spec.with_file_name(format!("{maker}.{extension}"))
            .is_file()
    };
    SPEC_EXTENSIONS.into_iter().any(is_beside)
}

/// The start of a case's id, which is the name of its spec.
fn spec_name(id: &str) -> &str {
    id.split_once(['/', '[']).map_or(id, |(name, _)| name)
}
