//! The folder of goldens. Each entry is a folder named after its key.
//!
//! An entry is written under a temporary name and renamed when it is whole. Nothing is synced to
//! disk, because every byte is checked against its checksum before it is used.

use std::collections::HashMap;
use std::fs::{self, File, Permissions};
use std::io::{self, Read};
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};

use memmap2::Mmap;
use tempfile::TempDir;

use super::entry::{Blob, Golden};
use super::error::{Damage, EntryError};
use super::manifest::{self, Manifest};
use crate::base::digest::{CHECKSUM_ALGORITHM, checksum};
use crate::base::interrupt::{self, Cleanup, Guard};

const DRAFT_PREFIX: &str = ".opcheck-draft-";
/// A file of fewer bytes than this is quicker to read than to map.
const WORTH_MAPPING: usize = 1 << 17;
/// How often a commit moves aside the entry that is in its way. Another run may put its own there
/// between our two renames.
const REPLACEMENT_TRIES: usize = 8;

#[derive(Debug, Clone)]
pub struct Store {
    pub root: PathBuf,
}

/// An entry that is being written. Its folder is locked, so that `gc` can tell that it is alive.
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

/// Whether a name has the form of a key, which is a SHA-256 in lower-case hex.
pub fn is_key(name: &str) -> bool {
    let is_hex = |byte| matches!(byte, b'0'..=b'9' | b'a'..=b'f');
    name.len() == 64 && name.bytes().all(is_hex)
}

/// Whether a folder has the name of an entry.
pub fn is_entry(folder: &Path) -> bool {
    let name = folder.file_name().and_then(|name| name.to_str());
    name.is_some_and(is_key)
}

/// The bytes of one of the store's files, which are mapped if there are many.
pub fn load(path: &Path) -> io::Result<Blob> {
    let mut file = File::open(path)?;
    let len = file.metadata()?.len() as usize;
    if len < WORTH_MAPPING {
        let mut bytes = vec![0; len];
        file.read_exact(&mut bytes)?;
        return Ok(Blob::Held(bytes));
    }
    // SAFETY: the store never writes to a file once it is in an entry. It only renames and
    // unlinks, which a mapping survives.
    Ok(Blob::Mapped(unsafe { Mmap::map(&file)? }))
}

/// Reads the manifest of the entry of `key`, and checks that its files are safe to open.
pub fn parse_manifest(bytes: &[u8], key: &str) -> Result<Manifest, EntryError> {
    let manifest = Manifest::parse(bytes)?;
    if manifest.key != key {
        return Err(Damage::OtherKey.into());
    }
    let stays_in_folder = manifest.files.keys().all(|file| is_bare_name(file));
    if manifest.checksum_algorithm != CHECKSUM_ALGORITHM || !stays_in_folder {
        return Err(Damage::FileList.into());
    }
    Ok(manifest)
}

fn is_bare_name(file: &str) -> bool {
    Path::new(file).file_name().is_some_and(|name| name == file)
}

/// Loads an entry's files, and checks every byte of them.
pub fn open_folder(folder: &Path, manifest: Manifest) -> Result<Golden, Damage> {
    let mut blobs = HashMap::new();
    for (file, recorded) in &manifest.files {
        let file = file.clone();
        let blob = match load(&folder.join(&file)) {
            Ok(blob) => blob,
            Err(source) => return Err(Damage::Read { file, source }),
        };
        if checksum(&blob) != *recorded {
            return Err(Damage::Checksum { file });
        }
        blobs.insert(file, blob);
    }
    Golden::new(manifest, blobs)
}

impl Store {
    pub fn folder(&self, key: &str) -> PathBuf {
        self.root.join(key)
    }

    pub fn manifest(&self, key: &str) -> Result<Manifest, EntryError> {
        let folder = self.folder(key);
        match fs::read(folder.join(manifest::FILE)) {
            Ok(bytes) => parse_manifest(&bytes, key),
            Err(source) if folder.exists() => {
                let file = manifest::FILE.into();
                Err(Damage::Read { file, source }.into())
            }
            Err(_) => Err(EntryError::Missing),
        }
    }

    /// Loads the entry of a manifest, and checks every byte of it.
    pub fn open(&self, manifest: Manifest) -> Result<Golden, EntryError> {
        Ok(open_folder(&self.folder(&manifest.key), manifest)?)
    }

    /// A new, empty folder, which is removed unless it is committed.
    pub fn draft(&self) -> io::Result<Draft> {
        fs::create_dir_all(&self.root)?;
        // Until the folder is locked, `gc` may take it for an abandoned one.
        match self.locked_draft() {
            Err(error) if error.kind() == io::ErrorKind::NotFound => self.locked_draft(),
            result => result,
        }
    }

    fn locked_draft(&self) -> io::Result<Draft> {
        let (folder, guard) = interrupt::guarded(|| {
            // Others may share the store, so the umask decides, as it does for any folder.
            let folder = tempfile::Builder::new()
                .permissions(Permissions::from_mode(0o777))
                .prefix(DRAFT_PREFIX)
                .tempdir_in(&self.root)?;
            let cleanup = Cleanup::Folder(folder.path().into());
            Ok::<_, io::Error>((folder, cleanup))
        })?;
        let lock = File::open(folder.path())?;
        // Some network file systems have no locks. There, `gc` leaves every draft alone.
        let _ = lock.lock();
        fs::metadata(folder.path())?;
        Ok(Draft {
            folder,
            _lock: lock,
            _guard: guard,
        })
    }

    /// A draft, unless the disk has no room for so many bytes.
    pub fn draft_for(&self, bytes: u64) -> io::Result<Draft> {
        let draft = self.draft()?;
        if free_space(draft.path()).is_some_and(|free| free < bytes) {
            return Err(io::ErrorKind::StorageFull.into());
        }
        Ok(draft)
    }

    /// Makes a finished draft the entry of its key, in place of any other.
    pub fn commit(&self, draft: &Draft, key: &str, manifest: &[u8]) -> io::Result<()> {
        fs::write(draft.path().join(manifest::FILE), manifest)?;
        let target = self.folder(key);
        let mut result = fs::rename(draft.path(), &target);
        for _ in 0..REPLACEMENT_TRIES {
            if result.is_ok() {
                break;
            }
            // The old entry goes into another draft, and is removed with it.
            let discarded = self.draft()?;
            let _ = fs::rename(&target, discarded.path().join("old"));
            result = fs::rename(draft.path(), &target);
        }
        result
    }

    /// Removes the oldest entries, until the others take no more than so many bytes.
    pub fn trim(&self, most_bytes: u64) -> io::Result<()> {
        let mut keys = self.keys()?;
        let made = |key: &String| {
            fs::metadata(self.folder(key))
                .and_then(|it| it.modified())
                .ok()
        };
        keys.sort_by_cached_key(|key| std::cmp::Reverse(made(key)));
        let mut total = 0;
        for key in keys {
            total += self.size(&key);
            if total > most_bytes {
                unless_gone(self.remove(&key))?;
            }
        }
        for folder in self.abandoned()? {
            unless_gone(Self::remove_abandoned(&folder))?;
        }
        Ok(())
    }

    /// The keys of all entries, sorted.
    pub fn keys(&self) -> io::Result<Vec<String>> {
        let mut names = self.folder_names()?;
        names.retain(|name| is_key(name));
        Ok(names)
    }

    /// The drafts whose writer is gone.
    pub fn abandoned(&self) -> io::Result<Vec<PathBuf>> {
        let mut abandoned = Vec::new();
        for name in self.folder_names()? {
            let folder = self.root.join(&name);
            if name.starts_with(DRAFT_PREFIX) && take_lock(&folder).is_some() {
                abandoned.push(folder);
            }
        }
        Ok(abandoned)
    }

    /// Removes one of the [`Self::abandoned`] drafts, unless its writer has locked it since.
    pub fn remove_abandoned(folder: &Path) -> io::Result<()> {
        match take_lock(folder) {
            Some(_lock) => unless_gone(fs::remove_dir_all(folder)),
            None => Ok(()),
        }
    }

    /// The files of an entry that the store wrote, its manifest last. Of a damaged entry, they
    /// are the ones that the remains of its manifest still name.
    pub fn own_files(&self, key: &str) -> Vec<PathBuf> {
        let folder = self.folder(key);
        let manifest_path = folder.join(manifest::FILE);
        let bytes = fs::read(&manifest_path).unwrap_or_default();
        let text = String::from_utf8_lossy(&bytes);
        let is_from_later_release = matches!(self.manifest(key), Err(EntryError::Newer(_)));
        if is_from_later_release || !text.contains(CHECKSUM_ALGORITHM) {
            return Vec::new();
        }
        let mut files = Vec::new();
        if let Ok(listing) = fs::read_dir(&folder) {
            for file in listing.flatten() {
                if let Some(name) = file.file_name().to_str()
                    && name.ends_with(".npy")
                    && text.contains(&format!("\"{name}\":"))
                {
                    files.push(file.path());
                }
            }
        }
        files.push(manifest_path);
        files
    }

    /// The bytes that an entry takes.
    pub fn size(&self, key: &str) -> u64 {
        let files = self.own_files(key);
        let metadata = files.iter().filter_map(|file| fs::metadata(file).ok());
        metadata.map(|metadata| metadata.len()).sum()
    }

    /// Removes an entry, but nothing else that lies in its folder.
    pub fn remove(&self, key: &str) -> io::Result<()> {
        for file in self.own_files(key) {
            unless_gone(fs::remove_file(file))?;
        }
        let _ = fs::remove_dir(self.folder(key));
        Ok(())
    }

    /// The names of the store's folders, sorted.
    fn folder_names(&self) -> io::Result<Vec<String>> {
        let listing = match fs::read_dir(&self.root) {
            Ok(listing) => listing,
            Err(error) if error.kind() == io::ErrorKind::NotFound => return Ok(Vec::new()),
            Err(error) => return Err(error),
        };
        let mut names = Vec::new();
        for item in listing {
            let item = item?;
            if item.file_type().is_ok_and(|kind| kind.is_dir())
                && let Ok(name) = item.file_name().into_string()
            {
                names.push(name);
            }
        }
        names.sort();
        Ok(names)
    }
}

/// The bytes that the disk of `path` has left. Some network file systems do not say.
fn free_space(path: &Path) -> Option<u64> {
    let disk = rustix::fs::statvfs(path).ok()?;
    (disk.f_blocks > 0).then(|| disk.f_bavail.saturating_mul(disk.f_frsize))
}

/// Locks a folder, unless another process holds it.
fn take_lock(folder: &Path) -> Option<File> {
    let lock = File::open(folder).ok()?;
    lock.try_lock().is_ok().then_some(lock)
}

/// The result of a removal, in which it is no error that another process came first.
pub fn unless_gone(result: io::Result<()>) -> io::Result<()> {
    match result {
        Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(()),
        result => result,
    }
}
