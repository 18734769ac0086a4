//! Paths that are stored, and so have to hold when a project is moved or cloned.

use std::path::{self, Path, PathBuf};

/// Without links or `..`, as far as the file system can tell.
pub fn settled(path: &Path) -> PathBuf {
    let path = if path.as_os_str().is_empty() {
        Path::new(".")
    } else {
        path
    };
    path.canonicalize()
        .or_else(|_| path::absolute(path))
        .unwrap_or_else(|_| path.into())
}

/// The way from the folder `base` to `path`.
pub fn relative(path: &Path, base: &Path) -> String {
    let (path, base) = (settled(path), settled(base));
    let mut shared = base.ancestors().enumerate();
    let (up, rest) = shared
        .find_map(|(up, base)| Some((up, path.strip_prefix(base).ok()?)))
        .unwrap_or((0, &path));
    format!("{}{}", "../".repeat(up), rest.display())
}
