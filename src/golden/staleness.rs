//! Whether a sound entry is out of date, found without starting its reference.

use std::collections::BTreeMap;
use std::path::Path;

use super::manifest::Manifest;
use super::tracing;
use super::uses::{self, Base, Surroundings, UsedFile, Uses};
use crate::backend::Installed;
use crate::backend::installed::is_newer;
use crate::base::paths;
use crate::case::{Address, Case};
use crate::ops::bound;
use crate::protocol::Module;

/// Why an entry should be made again.
#[derive(Debug, thiserror::Error)]
pub enum Staleness {
    #[error("its error bound is from an earlier opcheck")]
    EarlierBound,
    #[error("its kinks were worked out for other declarations")]
    OtherDeclaration,
    #[error("{path} has changed")]
    ChangedFile { path: String },
    #[error("the variable {name} has changed")]
    ChangedVariable { name: String },
    #[error("it was made with another interpreter or PYTHONPATH")]
    OtherInterpreter,
    #[error("it does not record {0}")]
    Unrecorded(String),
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

/// What it means if this machine lacks something that an entry was made with.
#[derive(Clone, Copy, PartialEq)]
pub enum IfGone {
    Changed,
    /// The machine need not have the reference, so only what is here and has changed counts.
    Unchanged,
}

/// The modules, with paths that still hold when the project is moved or cloned.
pub fn relative(owner: &Address, modules: &[Module]) -> Vec<Module> {
    let mut modules = modules.to_vec();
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

/// Holds an entry against this machine.
pub struct Comparison<'a> {
    pub manifest: &'a Manifest,
    pub case: &'a Case,
    pub default_reference: &'a Address,
    pub surroundings: Surroundings<'a>,
    pub if_gone: IfGone,
}

impl Comparison<'_> {
    /// Why the entry should be made again, if it should.
    pub fn staleness(&self) -> Option<Staleness> {
        if self.manifest.bound_revision < bound::REVISION {
            return Some(Staleness::EarlierBound);
        }
        let declared = tracing::KinkTerms::of(self.case);
        let recorded = self.manifest.kink_terms;
        if recorded.is_some_and(|terms| terms != declared) {
            return Some(Staleness::OtherDeclaration);
        }
        let backends = uses::backends(self.case, self.default_reference);
        let each = || backends.iter().copied();
        let first = each()
            .next()
            .map_or(self.default_reference, |(_, address)| address);
        // The vaguest reason comes last.
        each()
            .find_map(|(role, address)| self.of_backend(role, address))
            .or_else(|| self.of_named(first))
            .or_else(|| self.of_framework(first))
            .or_else(|| each().find_map(|(role, address)| self.changed_interpreter(role, address)))
    }

    /// For the reference's framework, and the packages in its `depends`.
    fn of_framework(&self, reference: &Address) -> Option<Staleness> {
        if !self.case.has_reference() {
            return None;
        }
        let installed = self.surroundings.installed;
        if let Some(changed) = changed_dependency(self.manifest, self.case, installed) {
            return Some(changed);
        }
        // On a machine that only runs kernels, the framework is theirs, and not the reference's.
        if self.if_gone == IfGone::Unchanged && !is_here(reference) {
            return None;
        }
        newer_framework(self.manifest, reference, installed)
    }

    fn of_backend(&self, role: &str, address: &Address) -> Option<Staleness> {
        let Some(all) = &self.manifest.uses else {
            return self.of_modules(role, address);
        };
        let nothing = Uses::default();
        let uses = all.get(role).unwrap_or(&nothing);
        self.changed_file(&uses.files, address)
            .or_else(|| self.changed_variable(uses, address))
            .or_else(|| self.changed_package(uses, address))
    }

    /// For an entry that records only the modules of its reference and of `prepare`.
    fn of_modules(&self, role: &str, address: &Address) -> Option<Staleness> {
        let modules = match role {
            uses::REFERENCE => &self.manifest.modules[..],
            uses::PREPARE => &self.manifest.prepare_modules,
            _ => &[],
        };
        let as_used = |module: &Module| UsedFile {
            path: paths::settled(&address.home())
                .join(&module.path)
                .to_string_lossy()
                .into(),
            from: Base::Working,
            absolute: None,
            sha256: Some(module.sha256.clone()),
        };
        for module in modules {
            if self.has_changed(&as_used(module), address) {
                let path = module.path.clone();
                return Some(Staleness::ChangedFile { path });
            }
        }
        let is_unknown = !address.env.is_empty() || (modules.is_empty() && is_here(address));
        if is_unknown && self.if_gone == IfGone::Changed {
            return Some(Staleness::Unrecorded(format!(
                "what {} used",
                address.label
            )));
        }
        None
    }

    /// For what the spec's `depends` names.
    fn of_named(&self, address: &Address) -> Option<Staleness> {
        if self.case.custom.depends.is_empty() {
            return None;
        }
        let all = self.manifest.uses.as_ref();
        let Some(uses) = all.and_then(|all| all.get(uses::DEPENDS)) else {
            return Some(Staleness::Unrecorded("what `depends` names".into()));
        };
        self.changed_file(&uses.files, address)
            .or_else(|| self.changed_variable_among(uses, address))
    }

    fn changed_file(&self, files: &[UsedFile], address: &Address) -> Option<Staleness> {
        let file = files.iter().find(|file| self.has_changed(file, address))?;
        let path = match &file.absolute {
            Some(absolute) => absolute.display().to_string(),
            None => file.path.clone(),
        };
        Some(Staleness::ChangedFile { path })
    }

    fn has_changed(&self, file: &UsedFile, address: &Address) -> bool {
        let mut places = self.surroundings.places(file, address);
        places.retain(|place| place.exists());
        let Some(recorded) = &file.sha256 else {
            return !places.is_empty();
        };
        if places.is_empty() {
            return self.if_gone == IfGone::Changed;
        }
        places.iter().any(|place| {
            let digest = self.surroundings.digest(place);
            !digest.is_ok_and(|digest| digest == *recorded)
        })
    }

    fn changed_variable(&self, uses: &Uses, address: &Address) -> Option<Staleness> {
        let mut configured = address.env.keys();
        if let Some(name) = configured.find(|name| !uses.env.contains_key(*name)) {
            return Some(Staleness::ChangedVariable { name: name.clone() });
        }
        self.changed_variable_among(uses, address)
    }

    fn changed_variable_among(&self, uses: &Uses, address: &Address) -> Option<Staleness> {
        for (name, recorded) in &uses.env {
            let current = self.surroundings.variable(address, name);
            if current == *recorded {
                continue;
            }
            if current.is_some() || self.if_gone == IfGone::Changed || is_here(address) {
                return Some(Staleness::ChangedVariable { name: name.clone() });
            }
        }
        None
    }

    fn changed_package(&self, uses: &Uses, address: &Address) -> Option<Staleness> {
        let packages: Vec<_> = uses.packages.keys().map(String::as_str).collect();
        let versions = self.surroundings.versions(address, &packages);
        for ((package, recorded), version) in uses.packages.iter().zip(versions) {
            let installed = match version {
                Some(version) if version != *recorded => version,
                None if self.if_gone == IfGone::Changed => "not installed".into(),
                _ => continue,
            };
            return Some(Staleness::ChangedDependency {
                package: package.clone(),
                installed,
                recorded: recorded.clone(),
            });
        }
        None
    }

    /// Another machine is expected to have its interpreter somewhere else.
    fn changed_interpreter(&self, role: &str, address: &Address) -> Option<Staleness> {
        let uses = self.manifest.uses.as_ref()?.get(role)?;
        let has_changed = self.if_gone == IfGone::Changed
            && self.surroundings.interpreter(address) != uses.interpreter;
        has_changed.then_some(Staleness::OtherInterpreter)
    }
}

/// Whether a backend runs a file of the user's, and this machine has that file.
fn is_here(address: &Address) -> bool {
    uses::named_files(address).iter().any(|file| file.is_file())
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
