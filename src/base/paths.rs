//! Paths that are stored, and so have to hold when a project is moved or cloned.

use std::path::{self, Path, PathBuf};

use super::digest::sha256;

/// A file's name has at most this many characters of a case's id.
const LONGEST_STEM: usize = 100;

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

/// A file name for a case, without an extension.
pub fn stem(id: &str) -> String {
    let is_safe = |c: char| c.is_ascii_alphanumeric() || c == '-';
    let plain: String = id
        .chars()
        .map(|c| if is_safe(c) { c } else { '_' })
        .take(LONGEST_STEM)
        .collect();
    // A probe's finding, such as `sum/fault-1`, has an id that is fit for a name as it is.
    if let Some((op, finding)) = id.split_once('/')
        && finding.starts_with("fault-")
        && plain == format!("{op}_{finding}")
    {
        return plain;
    }
    // The hash tells apart ids that come out alike. It also keeps a script from being named after
    // a module, such as `torch`, and so importing itself.
    let hash = sha256(id.as_bytes());
    format!("{}-{hash:.6}", plain.trim_matches(['_', '-']))
}
