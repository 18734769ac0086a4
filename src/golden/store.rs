//! The folder of goldens. Each entry is a folder named after its key.
//!
//! An entry is written under a temporary name and renamed when it is whole. Nothing is synced to
//! disk, because every byte is checked against its checksum before it is used.

use std::collections::HashMap;
use std::fmt;
use std::fs::{self, File};
use std::io::{self, Read};
use std::path::{Path, PathBuf};

use memmap2::Mmap;
use tempfile::TempDir;

use super::entry::{Blob, Golden};
use super::manifest::{self, Manifest, Unreadable};
use crate::base::digest::{CHECKSUM_ALGORITHM, checksum};
use crate::base::interrupt::{self, Guard, Litter};

const DRAFT_PREFIX: &str = ".opcheck-draft-";
/// A shorter file is quicker read.
const WORTH_MAPPING: usize = 1 << 17;

#[derive(Debug, Clone)]
pub struct Store {
    pub root: PathBuf,
}

#[derive(Debug)]
pub enum EntryError {
    Missing,
    Damaged(String),
    /// In this version of the format, which only a later release reads.
    Newer(u64),
}

impl fmt::Display for EntryError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Missing => write!(f, "missing"),
            Self::Damaged(why) => write!(f, "damaged: {why}"),
            Self::Newer(version) => {
                write!(
                    f,
                    "unreadable: it has format {version}, from a later opcheck"
                )
            }
        }
    }
}

impl From<Unreadable> for EntryError {
    fn from(unreadable: Unreadable) -> Self {
        match unreadable {
            Unreadable::Damaged(why) => Self::Damaged(why),
            Unreadable::Newer(version) => Self::Newer(version),
        }
    }
}

/// An entry that is being written. Its folder is locked, so that `gc` can tell it is alive.
pub struct Draft {
    folder: TempDir,
    _lock: File,
    _guard: Guard,
}

impl Draft {
    pub fn path(&self) -> &Path {
        self.folder.path()
    }
}

pub fn is_key(name: &str) -> bool {
    name.len() == 64
        && name
            .bytes()
            .all(|byte| matches!(byte, b'0'..=b'9' | b'a'..=b'f'))
}

/// Whether a folder has the name of an entry.
pub fn is_entry(folder: &Path) -> bool {
    folder
        .file_name()
        .and_then(|name| name.to_str())
        .is_some_and(is_key)
}

pub fn map(path: &Path) -> io::Result<Blob> {
    let mut file = File::open(path)?;
    let len = file.metadata()?.len() as usize;
    if len < WORTH_MAPPING {
        let mut bytes = vec![0; len];
        return file.read_exact(&mut bytes).map(|()| Blob::Held(bytes));
    }
    // SAFETY: the store never writes to a file once it is in an entry. It only renames and
    // unlinks, which a mapping survives.
    Ok(Blob::Mapped(unsafe { Mmap::map(&file)? }))
}

/// The manifest of the entry of this key.
pub fn checked(bytes: &[u8], key: &str) -> Result<Manifest, EntryError> {
    let manifest = Manifest::parse(bytes)?;
    if manifest.key != key {
        return Err(EntryError::Damaged("it was made for another key".into()));
    }
    match manifest.checksum_algorithm == CHECKSUM_ALGORITHM
        && manifest.files.keys().all(|f| is_plain(f))
    {
        true => Ok(manifest),
        false => Err(EntryError::Damaged(
            "its list of files cannot be checked".into(),
        )),
    }
}

/// Maps an entry's files, and checks every byte of them.
pub fn open(folder: &Path, manifest: Manifest) -> Result<Golden, EntryError> {
    let mut blobs = HashMap::new();
    for (name, sum) in &manifest.files {
        let blob = map(&folder.join(name))
            .map_err(|error| EntryError::Damaged(format!("cannot read {name}: {error}")))?;
        if checksum(&blob) != *sum {
            return Err(EntryError::Damaged(format!(
                "{name} does not match its checksum"
            )));
        }
        blobs.insert(name.clone(), blob);
    }
    Golden::new(manifest, blobs).map_err(EntryError::Damaged)
}

impl Store {
    pub fn folder(&self, key: &str) -> PathBuf {
        self.root.join(key)
    }

    pub fn manifest(&self, key: &str) -> Result<Manifest, EntryError> {
        let folder = self.folder(key);
        let bytes =
            fs::read(folder.join(manifest::FILE)).map_err(|error| match folder.exists() {
                true => EntryError::Damaged(format!("cannot read {}: {error}", manifest::FILE)),
                false => EntryError::Missing,
            })?;
        checked(&bytes, key)
    }

    pub fn open(&self, manifest: Manifest) -> Result<Golden, EntryError> {
        open(&self.folder(&manifest.key), manifest)
    }

    pub fn draft(&self) -> io::Result<Draft> {
        fs::create_dir_all(&self.root)?;
        let (folder, _guard) = interrupt::guarded(|| {
            let mut builder = tempfile::Builder::new();
            // Others may share the store, so the umask decides, as it does for any folder.
            builder.permissions(std::os::unix::fs::PermissionsExt::from_mode(0o777));
            let folder = builder.prefix(DRAFT_PREFIX).tempdir_in(&self.root)?;
            let litter = Litter::Folder(folder.path().into());
            Ok::<_, io::Error>((folder, litter))
        })?;
        let lock = File::open(folder.path())?;
        // Some network file systems have no locks. There, `gc` leaves every draft alone.
        let _ = lock.try_lock();
        Ok(Draft {
            folder,
            _lock: lock,
            _guard,
        })
    }

    /// A draft, unless the disk has no room for so many bytes.
    pub fn draft_for(&self, bytes: u64) -> io::Result<Draft> {
        let draft = self.draft()?;
        // Some network file systems give no sizes.
        let disk = rustix::fs::statvfs(draft.path())
            .ok()
            .filter(|disk| disk.f_blocks > 0);
        match disk.is_some_and(|disk| disk.f_bavail.saturating_mul(disk.f_frsize) < bytes) {
            true => Err(io::ErrorKind::StorageFull.into()),
            false => Ok(draft),
        }
    }

    /// Makes a finished draft the entry of its key, in place of any other.
    pub fn commit(&self, draft: &Draft, key: &str, manifest: &[u8]) -> io::Result<()> {
        fs::write(draft.path().join(manifest::FILE), manifest)?;
        let target = self.folder(key);
        let mut result = fs::rename(draft.path(), &target);
        // Another run may put its own entry there between our two renames.
        for _ in 0..8 {
            if result.is_ok() {
                break;
            }
            let old = self.draft()?;
            let _ = fs::rename(&target, old.path().join("old"));
            result = fs::rename(draft.path(), &target);
        }
        result
    }

    fn names(&self) -> io::Result<Vec<String>> {
        let entries = match fs::read_dir(&self.root) {
            Err(error) if error.kind() == io::ErrorKind::NotFound => return Ok(Vec::new()),
            other => other?.collect::<io::Result<Vec<_>>>()?,
        };
        let folders = entries
            .iter()
            .filter(|entry| entry.file_type().is_ok_and(|kind| kind.is_dir()));
        let mut names: Vec<_> = folders
            .filter_map(|entry| entry.file_name().into_string().ok())
            .collect();
        names.sort();
        Ok(names)
    }

    pub fn keys(&self) -> io::Result<Vec<String>> {
        Ok(self
            .names()?
            .into_iter()
            .filter(|name| is_key(name))
            .collect())
    }

    /// Drafts whose writer is gone.
    pub fn abandoned(&self) -> io::Result<Vec<PathBuf>> {
        let drafts = self
            .names()?
            .into_iter()
            .filter(|name| name.starts_with(DRAFT_PREFIX));
        let unlocked =
            |path: &PathBuf| File::open(path).is_ok_and(|folder| folder.try_lock().is_ok());
        Ok(drafts
            .map(|name| self.root.join(name))
            .filter(unlocked)
            .collect())
    }

    /// The files of an entry that the store wrote, its manifest last. Of a damaged entry, they
    /// are the ones that the remains of its manifest still name.
    pub fn own_files(&self, key: &str) -> Vec<PathBuf> {
        let folder = self.folder(key);
        let text = fs::read(folder.join(manifest::FILE)).unwrap_or_default();
        let text = String::from_utf8_lossy(&text);
        if matches!(self.manifest(key), Err(EntryError::Newer(_)))
            || !text.contains(CHECKSUM_ALGORITHM)
        {
            return Vec::new();
        }
        let names = fs::read_dir(&folder)
            .into_iter()
            .flatten()
            .flatten()
            .filter_map(|file| file.file_name().into_string().ok());
        let named =
            names.filter(|name| name.ends_with(".npy") && text.contains(&format!("\"{name}\":")));
        named
            .chain([manifest::FILE.into()])
            .map(|name| folder.join(name))
            .collect()
    }

    pub fn size(&self, key: &str) -> u64 {
        self.own_files(key)
            .iter()
            .filter_map(|file| Some(fs::metadata(file).ok()?.len()))
            .sum()
    }

    /// Removes an entry, but nothing else that lies in its folder.
    pub fn remove(&self, key: &str) -> io::Result<()> {
        self.own_files(key).iter().try_for_each(fs::remove_file)?;
        let _ = fs::remove_dir(self.folder(key));
        Ok(())
    }
}

fn is_plain(file: &str) -> bool {
    Path::new(file).file_name().is_some_and(|name| name == file)
}
