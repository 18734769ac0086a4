//! Goldens: the reference's results and their bounds, cached by content. See `docs/goldens.md`.

mod chain;
mod entry;
pub mod key;
mod make;
pub mod manifest;
mod outputs;
mod peer;
mod prepare;
mod reference;
mod selfcheck;
pub mod staleness;
mod store;
mod writer;

use std::io;

pub use chain::dropped;
pub use entry::{Expected, Golden};
use make::Maker;
pub use reference::References;
pub use store::{Absent, Store, is_entry};

use crate::backend::{Fault, FaultKind, Installed};
use crate::bound::Arith;
use crate::case::Case;
use crate::tensor::numel;

/// What stops a golden from being made.
enum Trouble {
    Reference(Fault),
    Disk(io::Error),
    /// This tensor's values do not fit the usual dtype of its file.
    Narrow(String),
}

impl From<Fault> for Trouble {
    fn from(fault: Fault) -> Self {
        Self::Reference(fault)
    }
}

impl From<io::Error> for Trouble {
    fn from(error: io::Error) -> Self {
        Self::Disk(error)
    }
}

/// The roundoff that decides what is near a kink, in a chain.
fn margin(case: &Case) -> f64 {
    Arith::of(case.dtype).working.unit.max(case.terms.tolerances.coarsest(case.terms.precision))
}

/// About how many bytes a case's golden takes, if that can be told without its reference.
pub fn estimate(case: &Case) -> Option<u64> {
    let outputs = case.outputs.as_ref()?.iter().map(|output| (output.dtype, numel(&output.shape)));
    let names = case.wrt().iter().map(String::as_str).chain(case.updated());
    let others =
        names.map(|name| &case.inputs[name].source).map(|source| (source.dtype, source.len()));
    let bytes = outputs.chain(others).map(|(dtype, len)| {
        let bound = if dtype.is_float() {
            4 * len.div_ceil(crate::bound::plane::block_size(len))
        } else {
            0
        };
        (len * writer::storage(dtype, false).size() + bound) as u64
    });
    Some(bytes.sum())
}

#[derive(Debug, Clone, Copy, PartialEq)]
pub enum Policy {
    /// Serve what is sound and current, and make the rest.
    Cache,
    /// Serve what is sound, whoever made it, and make nothing.
    Frozen,
    /// Make everything again.
    Regenerate,
    /// Leave the store alone.
    Memory,
}

pub struct Goldens {
    pub store: Store,
    pub policy: Policy,
    pub references: References,
}

pub struct Obtained {
    pub golden: Golden,
    pub cached: bool,
    /// Why it was made again, or why it should be.
    pub note: Option<String>,
    /// Why it is not in the store, though it should be.
    pub unstored: Option<String>,
}

impl Goldens {
    pub fn key(&self, case: &Case) -> String {
        key::of(case, &self.references.default)
    }

    pub fn obtain(&mut self, case: &Case, installed: &Installed) -> Result<Obtained, Fault> {
        let (key, reference) = (self.key(case), self.references.address(case));
        let (frozen, mut keep) = (self.policy == Policy::Frozen, self.policy != Policy::Memory);
        let found = match self.policy {
            Policy::Cache | Policy::Frozen => self.store.manifest(&key),
            Policy::Regenerate | Policy::Memory => Err(Absent::Missing),
        };
        let stale = found.as_ref().ok().and_then(|manifest| match frozen {
            true => staleness::changed_module(manifest, case, reference, false)
                .map(|path| format!("{path} has changed")),
            false => staleness::of(manifest, case, reference, installed),
        });
        let found = match &stale {
            Some(_) if !frozen => Err(Absent::Missing),
            _ => found.and_then(|manifest| self.store.open(manifest)),
        };
        let stale = stale.map(|why| format!("the stored golden is stale ({why})"));
        let why = match found {
            Ok(golden) => {
                return Ok(Obtained { golden, cached: true, note: stale, unstored: None });
            }
            Err(Absent::Missing) => stale,
            Err(Absent::Damaged(why)) => Some(format!("the stored golden is damaged ({why})")),
            Err(Absent::Newer(version)) => {
                keep = false;
                Some(format!("the stored golden has format {version}, from a later opcheck"))
            }
        };
        if frozen {
            let why = why
                .unwrap_or_else(|| format!("{} has no golden for it", self.store.root.display()));
            let message = format!(
                "{why}, and --frozen makes none: run `opcheck regen-golden` where there is a reference"
            );
            return Err(Fault::new(FaultKind::Absent, message));
        }
        let (golden, unstored) = self.make(case, &key, installed, keep)?;
        Ok(Obtained {
            golden,
            cached: false,
            note: why.map(|why| format!("{why}, so it was recomputed")),
            unstored,
        })
    }

    /// A store that cannot be written costs a warning: the golden is then held in memory.
    fn make(
        &mut self,
        case: &Case,
        key: &str,
        installed: &Installed,
        keep: bool,
    ) -> Result<(Golden, Option<String>), Fault> {
        let mut maker = Maker {
            case,
            key,
            references: &mut self.references,
            installed,
            wide: Default::default(),
        };
        let complain =
            |error: io::Error| format!("cannot write to {}: {error}", self.store.root.display());
        let mut unstored = None;
        loop {
            let draft = (keep && unstored.is_none()).then(|| self.store.draft());
            let draft = draft.transpose().unwrap_or_else(|error| {
                unstored = Some(complain(error));
                None
            });
            if draft.is_none() {
                crate::memory::require(estimate(case).unwrap_or(0) as usize)?;
            }
            match maker.make(draft.as_ref().map(store::Draft::path)) {
                Ok(golden) => {
                    let committed =
                        draft.map_or(Ok(()), |draft| self.store.commit(&draft, &golden.manifest));
                    return Ok((golden, committed.err().map(complain).or(unstored)));
                }
                Err(Trouble::Narrow(name)) if maker.wide.insert(name.clone()) => {}
                Err(Trouble::Narrow(name)) => {
                    return Err(Fault::new(
                        FaultKind::Error,
                        format!("its {name} does not fit the op's dtype"),
                    ));
                }
                Err(Trouble::Disk(error)) if draft.is_some() => unstored = Some(complain(error)),
                Err(Trouble::Disk(error)) => {
                    return Err(Fault::new(FaultKind::Error, error.to_string()));
                }
                Err(Trouble::Reference(fault)) => return Err(fault),
            }
        }
    }
}
