//! Finding the spec files that a command line names.

use std::collections::HashSet;
use std::fs;
use std::path::{Path, PathBuf};

const EXTENSIONS: &[&str] = &["yaml", "yml", "json"];

/// Each file once, in the order given. A folder stands for its specs, sorted by name.
/// Folders that `is_ignored` accepts are not looked into.
pub fn find(
    paths: &[PathBuf],
    recurse: bool,
    is_ignored: fn(&Path) -> bool,
) -> Result<Vec<PathBuf>, String> {
    let (mut files, mut seen) = (Vec::new(), HashSet::new());
    for path in paths {
        let unreadable = |error| format!("cannot read {}: {error}", path.display());
        if !fs::metadata(path).map_err(unreadable)?.is_dir() {
            files.push(path.clone());
            continue;
        }
        let before = files.len();
        walk(path, recurse, is_ignored, &mut files, &mut HashSet::new())?;
        if files.len() == before {
            let hint = if recurse {
                ""
            } else {
                "; `-r` looks in its subfolders too"
            };
            return Err(format!(
                "there are no .yaml or .json specs in {}{hint}",
                path.display()
            ));
        }
    }
    files.retain(|file| seen.insert(identity(file)));
    Ok(files)
}

fn identity(path: &Path) -> PathBuf {
    fs::canonicalize(path).unwrap_or_else(|_| path.into())
}

fn walk(
    folder: &Path,
    recurse: bool,
    is_ignored: fn(&Path) -> bool,
    files: &mut Vec<PathBuf>,
    visited: &mut HashSet<PathBuf>,
) -> Result<(), String> {
    if !visited.insert(identity(folder)) || is_ignored(folder) {
        return Ok(());
    }
    let entries = fs::read_dir(folder).and_then(Iterator::collect::<Result<Vec<_>, _>>);
    let entries = entries.map_err(|error| format!("cannot read {}: {error}", folder.display()))?;
    let visible = entries
        .iter()
        .filter(|entry| !entry.file_name().to_string_lossy().starts_with('.'));
    let mut paths: Vec<_> = visible.map(fs::DirEntry::path).collect();
    paths.sort();
    let (folders, others): (Vec<_>, Vec<_>) = paths.into_iter().partition(|path| path.is_dir());
    files.extend(others.into_iter().filter(|path| {
        path.extension().is_some_and(|end| {
            EXTENSIONS
                .iter()
                .any(|known| end.eq_ignore_ascii_case(known))
        })
    }));
    folders
        .iter()
        .filter(|_| recurse)
        .try_for_each(|inner| walk(inner, recurse, is_ignored, files, visited))
}
