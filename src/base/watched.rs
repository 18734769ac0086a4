//! The user's files that a run depends on, as they were when it read them. They come to light all
//! over, and `--watch` needs them all.
//!
//! A Python worker appends its own to a log, so that they are known even if it crashes or hangs.
//! `python/opcheck_worker/watched.py` is that side.

use std::collections::{BTreeMap, BTreeSet};
use std::os::unix::fs::MetadataExt;
use std::path::{self, Path, PathBuf};
use std::sync::{Mutex, MutexGuard, PoisonError};
use std::{fs, io};

use serde::Deserialize;

/// The variable that names the log to a worker.
pub const LOG_VARIABLE: &str = "OPCHECK_WATCH_LOG";

/// What changes when a file is written or replaced.
#[derive(Debug, Clone, Copy, PartialEq, Deserialize)]
pub struct Stamp {
    inode: u64,
    len: u64,
    /// Unlike the time of modification, no tool can set this back.
    changed_ns: i64,
}

/// A file that is not there has no stamp.
pub type Stamps = BTreeMap<PathBuf, Option<Stamp>>;

#[derive(Default)]
pub struct Files {
    pub stamps: Stamps,
    /// Those that were imported by a process that workers are forked from.
    pub inherited: BTreeSet<PathBuf>,
}

/// A line of the log.
#[derive(Deserialize)]
struct Entry {
    path: PathBuf,
    stamp: Option<Stamp>,
    access: Access,
}

#[derive(Deserialize, PartialEq)]
#[serde(rename_all = "lowercase")]
enum Access {
    Read,
    Inherited,
    Written,
}

struct Watch {
    log: PathBuf,
    noted: Stamps,
}

/// There is none without `--watch`.
static WATCH: Mutex<Option<Watch>> = Mutex::new(None);

fn watch() -> MutexGuard<'static, Option<Watch>> {
    WATCH.lock().unwrap_or_else(PoisonError::into_inner)
}

pub fn stamp(path: &Path) -> Option<Stamp> {
    let metadata = fs::metadata(path).ok()?;
    Some(Stamp {
        inode: metadata.ino(),
        len: metadata.len(),
        changed_ns: metadata.ctime() * 1_000_000_000 + metadata.ctime_nsec(),
    })
}

/// Forgets the files of the run before.
pub fn begin_run(log: &Path) -> io::Result<()> {
    fs::write(log, "")?;
    *watch() = Some(Watch {
        log: log.into(),
        noted: Stamps::new(),
    });
    Ok(())
}

pub fn log() -> Option<PathBuf> {
    watch().as_ref().map(|watch| watch.log.clone())
}

/// Call it before the files are read, so that no save can come in between unseen.
pub fn note(paths: impl IntoIterator<Item = impl AsRef<Path>>) {
    if let Some(watch) = &mut *watch() {
        for path in paths.into_iter().flat_map(path::absolute) {
            watch
                .noted
                .entry(path)
                .or_insert_with_key(|path| stamp(path));
        }
    }
}

pub fn is_python(path: &Path) -> bool {
    path.extension().is_some_and(|extension| extension == "py")
}

/// The files of this run so far.
pub fn files() -> Files {
    let Some(watch) = &*watch() else {
        return Files::default();
    };
    let mut files = Files::default();
    let mut written = BTreeSet::new();
    // With no log, the files that we have noted ourselves are still watched.
    let log = fs::read(&watch.log).unwrap_or_default();
    // A line that is still being written ends the list.
    let entries = serde_json::Deserializer::from_slice(&log).into_iter();
    for Entry {
        path,
        stamp,
        access,
    } in entries.map_while(Result::ok)
    {
        if access == Access::Written {
            written.insert(path);
            continue;
        }
        if access == Access::Inherited {
            files.inherited.insert(path.clone());
        }
        // Each worker may build a library anew before it loads it, so there the last one counts.
        if !is_python(&path) || !files.stamps.contains_key(&path) {
            files.stamps.insert(path, stamp);
        }
    }
    for (path, &stamp) in &watch.noted {
        files.stamps.entry(path.clone()).or_insert(stamp);
    }
    // What a kernel writes itself would set off one run after another.
    files.stamps.retain(|path, _| !written.contains(path));
    files
}
