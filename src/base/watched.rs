//! The user's files that a run depends on. They come to light all over, and `--watch` needs them all.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};
use std::sync::{Mutex, PoisonError};

static FILES: Mutex<BTreeSet<PathBuf>> = Mutex::new(BTreeSet::new());

pub fn note(paths: impl IntoIterator<Item = impl AsRef<Path>>) {
    let mut files = FILES.lock().unwrap_or_else(PoisonError::into_inner);
    for path in paths {
        if !files.contains(path.as_ref()) {
            files.insert(path.as_ref().into());
        }
    }
}

pub fn all() -> BTreeSet<PathBuf> {
    FILES.lock().unwrap_or_else(PoisonError::into_inner).clone()
}
