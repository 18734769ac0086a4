//! Goldens: the reference's results and their bounds, cached by content. See `docs/goldens.md`.

mod ahead;
mod attempt;
pub mod bucket;
mod chain;
mod collect;
mod determinism;
mod entry;
mod error;
pub mod key;
mod lookup;
mod make;
pub mod manifest;
mod non_finite;
mod outputs;
mod ownership;
mod peer;
mod pieces;
mod places;
mod prepare;
mod propagate;
mod reference;
mod references;
mod selfcheck;
mod staleness;
mod step;
mod store;
#[cfg(test)]
mod tests;
mod tracing;
mod uses;
mod writer;

use std::cell::OnceCell;
use std::sync::Arc;
use std::time::Instant;

use ahead::Ahead;
pub use attempt::Attempt;
use bucket::{Bucket, BucketError};
pub use entry::Golden;
pub use error::EntryError;
use make::{Made, Maker};
use manifest::Manifest;
pub use references::References;
use staleness::{Comparison, IfGone, Staleness};
pub use store::{Store, is_entry, unless_gone};
pub use writer::estimate;

use self::bucket::TransferError;
use crate::backend::Installed;
use crate::case::Case;
use crate::protocol::{CallError, CallErrorKind};

#[derive(Debug, Clone, Copy, PartialEq)]
pub enum Policy {
    /// Serve what is sound and current, and make the rest.
    Cache,
    /// The same, but store only what was traced and took long. A reference in the caller's process
    /// is known by the steps that it takes, so one that hides any is not known.
    CacheTraced,
    /// Serve what is sound, whoever made it, and make nothing.
    Frozen,
    /// Make everything again.
    Regenerate,
    /// Leave the store alone.
    Memory,
}

impl Policy {
    fn reads_store(self) -> bool {
        matches!(self, Self::Frozen | Self::Cache | Self::CacheTraced)
    }
}

/// Gives each case its golden, from wherever the policy allows.
pub struct Goldens {
    pub store: Store,
    /// With a bucket, the store is its cache.
    pub bucket: Option<Bucket>,
    pub policy: Policy,
    pub references: References,
    /// It starts when cases are first announced.
    ahead: Option<Ahead>,
    /// The store's keys, sorted, as they were when a golden was first looked for among them.
    listed: OnceCell<Vec<String>>,
}

pub struct Obtained {
    pub golden: Golden,
    /// Whether it was found, rather than made.
    pub cached: bool,
    /// Why it was made again, or why it should be.
    pub note: Option<String>,
    /// Why it is not in the store or the bucket, though it should be.
    pub unstored: Option<String>,
}

impl Obtained {
    fn cached(golden: Golden, note: Option<String>) -> Self {
        Self {
            golden,
            cached: true,
            note,
            unstored: None,
        }
    }
}

/// The search for one case's golden, and what it has found out so far.
struct Search<'a> {
    case: &'a Case,
    /// The key of a new entry.
    key: String,
    installed: &'a Installed,
    /// Why each entry that was found is of no use.
    rejections: Vec<String>,
    /// Whether a new entry may be written to the store.
    may_store: bool,
    /// Whether a newly stored entry may be copied to the bucket.
    may_upload: bool,
}

impl Search<'_> {
    /// All the rejections in one sentence, if there are any.
    fn why_rejected(&self) -> Option<String> {
        (!self.rejections.is_empty()).then(|| self.rejections.join("; "))
    }
}

/// Why the store has no golden to serve.
enum Miss {
    /// It holds the sentence that says so.
    Stale(String),
    Entry(EntryError),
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
            listed: OnceCell::new(),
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

    /// Why an entry for this case should be made again, if it should.
    pub fn staleness(
        &self,
        manifest: &Manifest,
        case: &Case,
        installed: &Installed,
    ) -> Option<Staleness> {
        let if_gone = if self.policy == Policy::Frozen {
            IfGone::Unchanged
        } else {
            IfGone::Changed
        };
        let comparison = Comparison {
            manifest,
            case,
            default_reference: &self.references.default,
            surroundings: self.references.surroundings(installed, &manifest.key),
            if_gone,
        };
        comparison.staleness()
    }

    /// Announces further cases, in the order in which they will be asked for, so that their goldens
    /// can be opened meanwhile. This only saves time: an announced case may be skipped or asked for
    /// twice, and one that was never announced may be asked for too.
    pub fn announce(&mut self, cases: Vec<Arc<Case>>) {
        if self.policy.reads_store() {
            let start = || Ahead::start(&self.store, &self.references);
            self.ahead.get_or_insert_with(start).announce(&cases);
        }
    }

    /// The case's golden: the one that was read ahead, or else the store's, or else the bucket's, or
    /// else a new one.
    pub fn obtain(&mut self, case: &Case, installed: &Installed) -> Result<Obtained, CallError> {
        let mut search = Search {
            case,
            key: self.key(case),
            installed,
            rejections: Vec::new(),
            may_store: self.policy != Policy::Memory,
            may_upload: true,
        };
        if self.policy.reads_store() {
            if let Some(obtained) = self.look_ahead(&search) {
                return Ok(obtained);
            }
            if let Some(obtained) = self.look_in_store(&mut search) {
                return Ok(obtained);
            }
            if let Some(obtained) = self.look_in_bucket(&mut search) {
                return Ok(obtained);
            }
        }
        if self.policy == Policy::Frozen {
            return Err(self.frozen_error(&search));
        }
        self.make(&search)
    }

    fn look_ahead(&mut self, search: &Search) -> Option<Obtained> {
        let golden = self.ahead.as_mut()?.take(search.case, &search.key)?;
        let manifest = &golden.manifest;
        if Self::why_ambiguous(manifest, search.case, search.installed).is_some()
            || self.why_stale(manifest, search).is_some()
        {
            return None;
        }
        Some(Obtained::cached(golden, None))
    }

    fn look_in_store(&self, search: &mut Search) -> Option<Obtained> {
        let rejection = match self.open_stored(search) {
            Ok(obtained) => return Some(obtained),
            Err(Miss::Entry(EntryError::Missing)) => return None,
            Err(Miss::Stale(why)) => why,
            Err(Miss::Entry(EntryError::Damaged(why))) => {
                format!("the stored golden is damaged ({why})")
            }
            Err(Miss::Entry(EntryError::Newer(version))) => {
                // The later release still needs its entry.
                search.may_store = false;
                format!("the stored golden has format {version}, from a later opcheck")
            }
        };
        search.rejections.push(rejection);
        None
    }

    fn open_stored(&self, search: &Search) -> Result<Obtained, Miss> {
        let key = self.stored_key(search.case);
        let manifest = self.store.manifest(&key).map_err(Miss::Entry)?;
        if let Some(why) = Self::why_ambiguous(&manifest, search.case, search.installed) {
            return Err(Miss::Stale(why));
        }
        match self.why_stale(&manifest, search) {
            Some(why) if self.policy != Policy::Frozen => Err(Miss::Stale(why)),
            note => {
                let golden = self.store.open(manifest).map_err(Miss::Entry)?;
                Ok(Obtained::cached(golden, note))
            }
        }
    }

    fn look_in_bucket(&self, search: &mut Search) -> Option<Obtained> {
        let bucket = self.bucket.as_ref()?;
        if !search.may_store {
            return None;
        }
        match self.download(bucket, search) {
            Ok(obtained) => obtained,
            Err(BucketError::EntryError(EntryError::Missing)) => None,
            // This is how S3 answers for a missing key, to a role that may not list the bucket.
            Err(BucketError::Failed(TransferError::Denied { cause, .. }))
                if cause.contains("ListBucket") || cause.contains("Access Denied") =>
            {
                if self.policy == Policy::Frozen {
                    let why = format!("{} has no golden for it, or denies access", bucket.url);
                    search.rejections.push(why);
                }
                None
            }
            Err(error) => {
                search.may_upload =
                    matches!(error, BucketError::EntryError(EntryError::Damaged(_)));
                search.rejections.push(error.describe(bucket));
                None
            }
        }
    }

    /// Copies the bucket's entry into the store and opens it, unless it would have to be made again.
    fn download(&self, bucket: &Bucket, search: &Search) -> Result<Option<Obtained>, BucketError> {
        let (manifest, text) = self.find_in(bucket, search.case)?;
        if self.policy != Policy::Frozen && self.why_stale(&manifest, search).is_some() {
            return Ok(None);
        }
        bucket.pull(&manifest, &text, &self.store)?;
        Ok(self.open_stored(search).ok())
    }

    fn why_stale(&self, manifest: &Manifest, search: &Search) -> Option<String> {
        let why = self.staleness(manifest, search.case, search.installed)?;
        Some(format!("the stored golden is stale ({why})"))
    }

    fn frozen_error(&self, search: &Search) -> CallError {
        let place = match &self.bucket {
            Some(bucket) => bucket.url.clone(),
            None => self.store.root.display().to_string(),
        };
        let why = search
            .why_rejected()
            .unwrap_or_else(|| format!("{place} has no golden for it"));
        let advice = "run `opcheck regen-golden` where there is a reference";
        let message = format!("{why}, and --frozen makes none: {advice}");
        CallError::new(CallErrorKind::Unavailable, message)
    }

    fn make(&mut self, search: &Search) -> Result<Obtained, CallError> {
        let started = Instant::now();
        let references = &mut self.references;
        let mut maker = Maker::new(search.case, &search.key, references, search.installed);
        maker.is_selective = self.policy == Policy::CacheTraced;
        let Made { golden, disk_error } = maker.make(search.may_store.then_some(&self.store))?;
        self.references.make_room(started.elapsed());

        let root = self.store.root.display();
        let unstored = match disk_error {
            Some(error) => Some(format!("cannot write to {root}: {error}")),
            None => self.upload(&golden.manifest, search),
        };
        let rejected = search.why_rejected();
        Ok(Obtained {
            golden,
            cached: false,
            note: rejected.map(|why| format!("{why}, so it was recomputed")),
            unstored,
        })
    }

    /// Copies a new entry to the bucket, if it belongs there. Returns why that failed, if it did.
    fn upload(&self, manifest: &Manifest, search: &Search) -> Option<String> {
        let bucket = self.bucket.as_ref()?;
        if !search.may_store || !search.may_upload {
            return None;
        }
        let error = bucket.push(manifest, &self.store).err()?;
        Some(format!("it was not uploaded: {}", error.describe(bucket)))
    }
}
