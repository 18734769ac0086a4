//! Paths as they are spelled, which is what stays the same from one checkout to another.
//!
//! Links are kept in these paths, so that pointing a link elsewhere counts as a change.

use std::path::{self, Component, Path, PathBuf};

use crate::base::paths;

/// The absolute path, without `.` and `..`.
pub fn normalized(path: &Path) -> PathBuf {
    let path = Path::new(".").join(path);
    let absolute = path::absolute(&path).unwrap_or(path);
    let mut normal = PathBuf::new();
    for component in absolute.components() {
        if component == Component::ParentDir {
            normal.pop();
        } else {
            normal.push(component);
        }
    }
    normal
}

/// The way from the folder `base` to `path`.
pub fn relative(path: &Path, base: &Path) -> String {
    let path = normalized(path);
    for (levels_up, ancestor) in normalized(base).ancestors().enumerate() {
        if let Ok(rest) = path.strip_prefix(ancestor) {
            return format!("{}{}", "../".repeat(levels_up), rest.display());
        }
    }
    path.display().to_string()
}

/// The way from the project's folder to `path`, which may have reached that folder through a link.
pub fn in_project(path: &Path, project: &Path) -> String {
    let path = normalized(path);
    if !path.starts_with(project) {
        let settled_project = paths::settled(project);
        let mut ancestors = path.ancestors();
        if let Some(alias) = ancestors.find(|folder| paths::settled(folder) == settled_project) {
            return relative(&path, alias);
        }
    }
    relative(&path, project)
}
