//! Goldens: the reference's results and their bounds, cached by content. See `docs/goldens.md`.

mod ahead;
mod attempt;
pub mod bucket;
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
use std::sync::Arc;
use std::time::Instant;

use ahead::Ahead;
pub use attempt::Attempt;
use bucket::{Bucket, BucketError};
pub use entry::Golden;
use make::Maker;
use manifest::Manifest;
pub use reference::References;
pub use store::{EntryError, Store, is_entry};

use crate::backend::Installed;
use crate::case::Case;
use crate::ops::bound::Arith;
use crate::protocol::{CallError, CallErrorKind};
use crate::tensor::numel;

/// What stops a golden from being made.
enum MakeError {
    Reference(CallError),
    Disk(io::Error),
    /// This tensor's values do not fit the usual dtype of its file.
    Narrow(String),
}

impl From<CallError> for MakeError {
    fn from(fault: CallError) -> Self {
        Self::Reference(fault)
    }
}

impl From<io::Error> for MakeError {
    fn from(error: io::Error) -> Self {
        Self::Disk(error)
    }
}

/// The roundoff that decides what is near a kink, in a chain.
fn margin(case: &Case) -> f64 {
    Arith::of(case.dtype)
        .working
        .unit
        .max(case.terms.tolerances.coarsest(case.terms.precision))
}

/// About how many bytes a case's golden takes, if that can be told without its reference.
pub fn estimate(case: &Case) -> Option<u64> {
    let outputs = case
        .outputs
        .as_ref()?
        .iter()
        .map(|output| (output.dtype, numel(&output.shape)));
    let names = case.wrt().iter().map(String::as_str).chain(case.updated());
    let others = names
        .map(|name| &case.inputs[name].source)
        .map(|source| (source.dtype, source.len()));
    let bytes = outputs.chain(others).map(|(dtype, len)| {
        let bound = if dtype.is_float() {
            4 * len.div_ceil(crate::ops::bound::plane::block_size(len))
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
    /// With one, the store is its cache.
    pub bucket: Option<Bucket>,
    pub policy: Policy,
    pub references: References,
    pub ahead: Option<Ahead>,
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
    pub fn new(
        store: Store,
        bucket: Option<Bucket>,
        policy: Policy,
        references: References,
    ) -> Self {
        Self {
            store,
            bucket,
            policy,
            references,
            ahead: None,
        }
    }

    /// Goldens that are never stored, with `reference` as the default reference.
    #[cfg(test)]
    pub fn in_memory(reference: crate::backend::Backend) -> Self {
        let unused = Store {
            root: "no-store".into(),
        };
        let references = References::with_default(reference);
        Self::new(unused, None, Policy::Memory, references)
    }

    pub fn key(&self, case: &Case) -> String {
        key::of(case, &self.references.default)
    }

    /// Whether this case's golden is to be had without making it.
    pub fn has(&self, case: &Case) -> bool {
        let key = self.key(case);
        let in_bucket = || {
            self.bucket
                .as_ref()
                .is_some_and(|bucket| bucket.manifest(&key).is_ok())
        };
        self.policy != Policy::Memory && (self.store.folder(&key).exists() || in_bucket())
    }

    fn reads(&self) -> bool {
        matches!(self.policy, Policy::Frozen | Policy::Cache)
    }

    /// Announces further cases, in the order in which they will be asked for, so that their goldens
    /// can be opened meanwhile. This only saves time: an announced case may be skipped or asked for
    /// twice, and so may one that was never announced.
    pub fn announce(&mut self, cases: Vec<Arc<Case>>) {
        if self.reads() {
            let start = || Ahead::start(&self.store, &self.references.default);
            self.ahead.get_or_insert_with(start).announce(&cases);
        }
    }

    // TRANSITIONAL
    pub fn read_ahead(&mut self, cases: &Arc<Vec<Case>>) {
        self.announce(cases.iter().cloned().map(Arc::new).collect());
    }

    pub fn obtain(&mut self, case: &Case, installed: &Installed) -> Result<Obtained, CallError> {
        let (key, frozen, reads) = (self.key(case), self.policy == Policy::Frozen, self.reads());
        let early = self.ahead.as_mut().and_then(|ahead| ahead.take(case, &key));
        if let Some(golden) =
            early.filter(|own| self.stale(&own.manifest, case, installed).is_none())
        {
            return Ok(Obtained {
                golden,
                cached: true,
                note: None,
                unstored: None,
            });
        }
        let (mut keep, mut share, mut reasons) = (self.policy != Policy::Memory, true, Vec::new());
        let stale = |manifest: &Manifest| self.stale(manifest, case, installed);
        let stored = || {
            let manifest = self.store.manifest(&key)?;
            match stale(&manifest) {
                Some(why) if !frozen => Ok(Err(why)),
                note => Ok(Ok(Obtained {
                    golden: self.store.open(manifest)?,
                    cached: true,
                    note,
                    unstored: None,
                })),
            }
        };
        match if reads {
            stored()
        } else {
            Err(EntryError::Missing)
        } {
            Ok(Ok(obtained)) => return Ok(obtained),
            Ok(Err(why)) => reasons.push(why),
            Err(EntryError::Missing) => {}
            Err(EntryError::Damaged(why)) => {
                reasons.push(format!("the stored golden is damaged ({why})"))
            }
            Err(EntryError::Newer(version)) => {
                keep = false;
                reasons.push(format!(
                    "the stored golden has format {version}, from a later opcheck"
                ));
            }
        }
        if let Some(bucket) = self.bucket.as_ref().filter(|_| reads && keep) {
            let pulled = bucket.manifest(&key).and_then(|(manifest, text)| {
                let is_current = frozen || stale(&manifest).is_none();
                is_current
                    .then(|| bucket.pull(&manifest, &text, &self.store))
                    .transpose()
            });
            match pulled.map(|pulled| pulled.and_then(|()| stored().ok()?.ok())) {
                Ok(Some(obtained)) => return Ok(obtained),
                Ok(None) | Err(BucketError::EntryError(EntryError::Missing)) => {}
                Err(miss) => {
                    share = matches!(miss, BucketError::EntryError(EntryError::Damaged(_)));
                    reasons.push(miss.describe(bucket));
                }
            }
        }
        let why = Some(reasons.join("; ")).filter(|why| !why.is_empty());
        if frozen {
            let place = self
                .bucket
                .as_ref()
                .map_or(self.store.root.display().to_string(), |own| own.url.clone());
            let why = why.unwrap_or_else(|| format!("{place} has no golden for it"));
            let message = format!(
                "{why}, and --frozen makes none: run `opcheck regen-golden` where there is a reference"
            );
            return Err(CallError::new(CallErrorKind::Unavailable, message));
        }
        let started = Instant::now();
        let (golden, mut unstored) = self.make(case, &key, installed, keep)?;
        self.references.make_room(started.elapsed());
        if let Some(bucket) = self
            .bucket
            .as_ref()
            .filter(|_| keep && share && unstored.is_none())
        {
            let refused = bucket.push(&golden.manifest, &self.store).err();
            unstored =
                refused.map(|miss| format!("it was not uploaded: {}", miss.describe(bucket)));
        }
        let note = why.map(|why| format!("{why}, so it was recomputed"));
        Ok(Obtained {
            golden,
            cached: false,
            note,
            unstored,
        })
    }

    fn stale(&self, manifest: &Manifest, case: &Case, installed: &Installed) -> Option<String> {
        let reference = self.references.address(case);
        let why = match self.policy {
            Policy::Frozen => staleness::changed_module(manifest, case, reference, false)
                .map(|path| format!("{path} has changed")),
            _ => staleness::of(manifest, case, reference, installed),
        };
        why.map(|why| format!("the stored golden is stale ({why})"))
    }

    /// A store that cannot be written costs a warning: the golden is then held in memory.
    fn make(
        &mut self,
        case: &Case,
        key: &str,
        installed: &Installed,
        keep: bool,
    ) -> Result<(Golden, Option<String>), CallError> {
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
            let draft = (keep && unstored.is_none())
                .then(|| self.store.draft_for(estimate(case).unwrap_or(0)));
            let draft = draft.transpose().unwrap_or_else(|error| {
                unstored = Some(complain(error));
                None
            });
            if draft.is_none() {
                crate::base::memory::require(estimate(case).unwrap_or(0) as usize)?;
            }
            match maker.make(draft.as_ref().map(store::Draft::path)) {
                Ok(golden) => {
                    let committed = draft.map_or(Ok(()), |draft| {
                        self.store
                            .commit(&draft, key, golden.manifest.to_text()?.as_bytes())
                    });
                    return Ok((golden, committed.err().map(complain).or(unstored)));
                }
                Err(MakeError::Narrow(name)) if maker.wide.insert(name.clone()) => {}
                Err(MakeError::Narrow(name)) => {
                    return Err(CallError::new(
                        CallErrorKind::Error,
                        format!("its {name} does not fit the op's dtype"),
                    ));
                }
                Err(MakeError::Disk(error)) if draft.is_some() => unstored = Some(complain(error)),
                Err(MakeError::Disk(error)) => {
                    return Err(CallError::new(CallErrorKind::Error, error.to_string()));
                }
                Err(MakeError::Reference(fault)) => return Err(fault),
            }
        }
    }
}
