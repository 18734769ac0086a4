//! Paths that are stored, and so have to hold when a project is moved or cloned.

use std::path::{self, Path, PathBuf};

/// The absolute path, without links or `..` as far as the file system can tell.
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
    let path = settled(path);
    for (levels_up, ancestor) in settled(base).ancestors().enumerate() {
        if let Ok(rest) = path.strip_prefix(ancestor) {
            return format!("{}{}", "../".repeat(levels_up), rest.display());
        }
    }
    path.display().to_string()
}
