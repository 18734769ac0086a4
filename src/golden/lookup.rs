//! Finds the key that a case's golden is stored under.

use super::bucket::{Bucket, BucketError};
use super::manifest::Manifest;
use super::{EntryError, Goldens, Policy, key, ownership, uses};
use crate::backend::Installed;
use crate::case::Case;

impl Goldens {
    /// The key that a new golden of this case gets.
    pub fn key(&self, case: &Case) -> String {
        key::in_project(case, &self.references.default, &self.references.project)
    }

    /// Every key that a run may find the case's golden under, with its gradients or without.
    pub fn all_keys(&self, case: &Case) -> Vec<String> {
        let mut keys = self.keys(case);
        keys.extend(self.moved_key(case));
        if case.grad.is_some() {
            let mut forward_only = case.clone();
            forward_only.grad = None;
            keys.extend(self.all_keys(&forward_only));
        }
        keys
    }

    /// The key of the store's entry for this case, or else that of a new one.
    pub fn stored_key(&self, case: &Case) -> String {
        let new_key = self.key(case);
        if self.store.folder(&new_key).exists() {
            return new_key;
        }
        // Any other run can make the golden for where its spec is.
        if self.policy == Policy::Frozen
            && let Some(moved) = self.moved_key(case)
        {
            return moved;
        }
        let as_written = key::of(case, &self.references.default);
        match self.store.manifest(&as_written) {
            Ok(Manifest { uses: None, .. }) | Err(EntryError::Damaged(_)) => as_written,
            Ok(_) | Err(EntryError::Missing | EntryError::Newer(_)) => new_key,
        }
    }

    /// Whether the store or the bucket has an entry for this case.
    pub fn has(&self, case: &Case) -> bool {
        if self.policy == Policy::Memory {
            return false;
        }
        let is_in = |bucket: &Bucket| self.find_in(bucket, case).is_ok();
        let is_stored = self.store.folder(&self.stored_key(case)).exists();
        is_stored || self.bucket.as_ref().is_some_and(is_in)
    }

    /// Says so, if an entry may be that of another reference with the same file name.
    pub fn why_ambiguous(
        manifest: &Manifest,
        case: &Case,
        installed: &Installed,
    ) -> Option<String> {
        if manifest.uses.is_some() || ownership::is_own(manifest, case, installed) {
            return None;
        }
        Some(format!(
            "the stored golden was made for {}, whose reference may be another file of that name",
            manifest.case
        ))
    }

    /// The manifest of the bucket's entry for this case, and its text.
    pub(super) fn find_in(
        &self,
        bucket: &Bucket,
        case: &Case,
    ) -> Result<(Manifest, Vec<u8>), BucketError> {
        for (index, key) in self.keys(case).iter().enumerate() {
            match bucket.manifest(key) {
                // It records its uses, so it is the golden of the file whose own key this is.
                Ok((manifest, _)) if index > 0 && manifest.uses.is_some() => {}
                Err(BucketError::EntryError(EntryError::Missing)) => {}
                found => return found,
            }
        }
        Err(EntryError::Missing.into())
    }

    /// The case's own key, and then that of an entry which records no uses.
    fn keys(&self, case: &Case) -> Vec<String> {
        let mut keys = vec![self.key(case), key::of(case, &self.references.default)];
        keys.dedup();
        keys
    }

    /// For a case with no entry of its own, the only entry that was made for its spec at another
    /// place in the project, if there is just one.
    fn moved_key(&self, case: &Case) -> Option<String> {
        let backends = uses::backends(case, &self.references.default);
        let has_places = backends.iter().any(|(_, address)| address.runs_user_code());
        if !has_places && case.custom.depends.is_empty() {
            return None;
        }
        let new_key = self.key(case);
        if self.store.folder(&new_key).exists() {
            return None;
        }
        // A store that cannot be listed has no such entry to offer.
        let listed = self
            .listed
            .get_or_init(|| self.store.keys().unwrap_or_default());
        let start = key::without_places(&new_key);
        let first = listed.partition_point(|key| key.as_str() < start);
        let namesakes = listed[first..]
            .iter()
            .take_while(|key| key.starts_with(start));
        let mut moved = namesakes.filter(|key| {
            let manifest = self.store.manifest(key);
            manifest.is_ok_and(|manifest| ownership::has_moved(&manifest, case, &self.references))
        });
        let only = moved.next()?;
        moved.next().is_none().then(|| only.clone())
    }
}
