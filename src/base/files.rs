//! Writing the user's files without ever leaving half of one.

use std::fs::{self, File};
use std::io::{self, Write};
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};

use tempfile::NamedTempFile;

use super::interrupt;

#[derive(Debug, thiserror::Error)]
pub enum WriteError {
    #[error("cannot write {}: it is a folder", .0.display())]
    Folder(PathBuf),
    #[error("cannot write {}: {source}", path.display())]
    Io { path: PathBuf, source: io::Error },
}

/// Finds out now whether [`write`] could write to `path` later.
pub fn check_writable(path: &Path) -> Result<(), WriteError> {
    if path.is_dir() {
        return Err(WriteError::Folder(path.into()));
    }
    match draft_beside(path) {
        Ok(_) => Ok(()),
        Err(source) => Err(WriteError::Io {
            path: path.into(),
            source,
        }),
    }
}

/// Replaces a file whole, so that a full disk cannot cost its earlier contents. It keeps its mode.
pub fn write(path: &Path, bytes: &[u8]) -> Result<(), WriteError> {
    let target = fs::canonicalize(path).unwrap_or_else(|_| path.into());
    interrupt::deferred(|| replace(&target, bytes)).map_err(|source| WriteError::Io {
        path: path.into(),
        source,
    })
}

/// Removes a file of ours, if it is there.
pub fn remove(path: &Path) -> Result<(), WriteError> {
    match fs::remove_file(path) {
        Err(source) if source.kind() != io::ErrorKind::NotFound => Err(WriteError::Io {
            path: path.into(),
            source,
        }),
        _ => Ok(()),
    }
}

fn replace(target: &Path, bytes: &[u8]) -> io::Result<()> {
    // A pipe or a device has to be written to, and not replaced.
    if target.exists() && !target.is_file() {
        return fs::write(target, bytes);
    }
    let mut draft = draft_beside(target)?;
    draft.write_all(bytes)?;
    if let Ok(old) = fs::metadata(target) {
        draft.as_file().set_permissions(old.permissions())?;
    }
    draft.persist(target)?;
    Ok(())
}

/// Keeps other runs from updating a file until the result is dropped. The lock is on the file's
/// folder, because [`write`] replaces the file itself. Some network file systems have no such lock.
pub fn lock_for_update(path: &Path) -> Option<File> {
    let target = fs::canonicalize(path).unwrap_or_else(|_| path.into());
    let folder = File::open(folder_of(&target)).ok()?;
    folder.lock().ok()?;
    Some(folder)
}

fn folder_of(path: &Path) -> &Path {
    match path.parent() {
        Some(folder) if !folder.as_os_str().is_empty() => folder,
        _ => Path::new("."),
    }
}

fn draft_beside(path: &Path) -> io::Result<NamedTempFile> {
    let folder = folder_of(path);
    fs::create_dir_all(folder)?;
    tempfile::Builder::new()
        .prefix(".opcheck-")
        .permissions(PermissionsExt::from_mode(0o666))
        .tempfile_in(folder)
}
