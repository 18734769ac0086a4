//! Finding the cases in the folders that a command line names.

use std::collections::HashSet;
use std::fs;
use std::path::{Path, PathBuf};

use super::case::{Case, DATA_SET, MODEL, entries, file_name};
use super::error::CaseError;

/// The cases in these folders, at any depth, in the order of their ids.
pub fn find_cases(folders: &[PathBuf]) -> Result<Vec<Case>, CaseError> {
    let mut search = Search::default();
    for folder in folders {
        if folder.is_file() {
            return Err(CaseError::NotAFolder {
                path: folder.clone(),
            });
        }
        let cases_before = search.cases.len();
        let visited_before = search.visited.len();
        search.visit(folder)?;
        // A folder that was searched before adds no case, and that is no mistake.
        if search.cases.len() == cases_before && search.visited.len() > visited_before {
            return Err(CaseError::NoCase {
                folder: folder.clone(),
            });
        }
    }
    let mut cases = search.cases;
    cases.sort_by(|a, b| a.id.cmp(&b.id));
    if let Some([first, second]) = cases.windows(2).find(|pair| pair[0].id == pair[1].id) {
        return Err(CaseError::SameId {
            id: first.id.clone(),
            first: first.folder.clone(),
            second: second.folder.clone(),
        });
    }
    Ok(cases)
}

#[derive(Default)]
struct Search {
    cases: Vec<Case>,
    /// Canonical paths, so that no link leads to a folder twice.
    visited: HashSet<PathBuf>,
}

impl Search {
    fn visit(&mut self, folder: &Path) -> Result<(), CaseError> {
        let canonical = fs::canonicalize(folder).map_err(CaseError::unreadable(folder))?;
        if !self.visited.insert(canonical.clone()) {
            return Ok(());
        }
        let inside = entries(folder).map_err(CaseError::unreadable(folder))?;
        // A case that has lost a part is still a case, which must not go missing in silence.
        if inside.iter().any(|path| is_part_of_case(path)) {
            // `.` and `..` have no name as they are written.
            let named = if folder.file_name().is_some() {
                folder
            } else {
                &canonical
            };
            self.cases.push(Case {
                id: file_name(named),
                folder: folder.into(),
                kind: canonical.parent().map(file_name).unwrap_or_default(),
            });
            return Ok(());
        }
        for path in inside {
            if path.is_dir() {
                self.visit(&path)?;
            }
        }
        Ok(())
    }
}

fn is_part_of_case(path: &Path) -> bool {
    let name = file_name(path);
    name == MODEL || name.starts_with(DATA_SET)
}
