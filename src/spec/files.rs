//! Finding the spec files that a command line names.

use std::collections::HashSet;
use std::path::{Path, PathBuf};
use std::{fs, io};

const EXTENSIONS: &[&str] = &["yaml", "yml", "json"];

#[derive(Debug, thiserror::Error)]
pub enum FindError {
    #[error("cannot read {path}: {source}")]
    Unreadable { path: PathBuf, source: io::Error },
    #[error("there are no .yaml or .json specs in {folder}; `-r` looks in its subfolders too")]
    NoneInFolder { folder: PathBuf },
    #[error("there are no .yaml or .json specs in {folder}")]
    NoneInTree { folder: PathBuf },
}

fn unreadable(path: &Path) -> impl FnOnce(io::Error) -> FindError {
    move |source| FindError::Unreadable {
        path: path.into(),
        source,
    }
}

/// How folders are searched for specs.
pub struct Search {
    /// Whether subfolders are searched too.
    pub recurse: bool,
    /// Tells the folders that are not to be looked into.
    pub is_ignored: fn(&Path) -> bool,
}

impl Search {
    /// Each file once, in the order given. A folder stands for its specs, sorted by name.
    pub fn find(&self, paths: &[PathBuf]) -> Result<Vec<PathBuf>, FindError> {
        let mut files = Vec::new();
        for path in paths {
            if !fs::metadata(path).map_err(unreadable(path))?.is_dir() {
                files.push(path.clone());
                continue;
            }
            let specs = self.specs_in(path, &mut HashSet::new())?;
            if specs.is_empty() {
                let folder = path.clone();
                return Err(if self.recurse {
                    FindError::NoneInTree { folder }
                } else {
                    FindError::NoneInFolder { folder }
                });
            }
            files.extend(specs);
        }
        let mut seen = HashSet::new();
        files.retain(|file| seen.insert(canonical(file)));
        Ok(files)
    }

    /// The specs of a folder, and then those of its subfolders. `visited` ends a loop of links.
    fn specs_in(
        &self,
        folder: &Path,
        visited: &mut HashSet<PathBuf>,
    ) -> Result<Vec<PathBuf>, FindError> {
        if !visited.insert(canonical(folder)) || (self.is_ignored)(folder) {
            return Ok(Vec::new());
        }
        let mut specs = Vec::new();
        let mut subfolders = Vec::new();
        for path in visible_entries(folder).map_err(unreadable(folder))? {
            if path.is_dir() {
                subfolders.push(path);
            } else if has_spec_extension(&path) {
                specs.push(path);
            }
        }
        if self.recurse {
            for subfolder in subfolders {
                specs.extend(self.specs_in(&subfolder, visited)?);
            }
        }
        Ok(specs)
    }
}

fn canonical(path: &Path) -> PathBuf {
    fs::canonicalize(path).unwrap_or_else(|_| path.into())
}

/// The entries of a folder whose names do not begin with a dot, sorted by name.
fn visible_entries(folder: &Path) -> io::Result<Vec<PathBuf>> {
    let mut paths = Vec::new();
    for entry in fs::read_dir(folder)? {
        let entry = entry?;
        if !entry.file_name().to_string_lossy().starts_with('.') {
            paths.push(entry.path());
        }
    }
    paths.sort();
    Ok(paths)
}

fn has_spec_extension(path: &Path) -> bool {
    let extension = path.extension().unwrap_or_default();
    EXTENSIONS
        .iter()
        .any(|known| extension.eq_ignore_ascii_case(known))
}
