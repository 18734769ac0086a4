//! A YAML or JSON file that has been read: specs, or expectations.

use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::{fs, io};

use miette::Severity;

use super::error::{Diagnostic, Span, SpecError};
use super::node::Node;
use super::parse::{self, Parsed};

#[derive(Clone)]
pub struct Document {
    pub path: PathBuf,
    text: Arc<str>,
    /// One for each YAML document that is not empty.
    pub roots: Vec<Node>,
    /// What may not have been read as it was meant.
    pub(super) doubts: Vec<SpecError>,
}

/// One YAML document of a spec file.
pub struct Spec<'a> {
    pub root: &'a Node,
    pub path: &'a Path,
    /// What the ids of its cases begin with, unless it has a `name`.
    pub usual_name: String,
}

/// Why a file cannot be used. The text is ready to print, with its heading and its final newline.
#[derive(Debug, thiserror::Error)]
pub enum DocumentError {
    #[error("error: cannot read {path}: {source}\n")]
    Unreadable { path: PathBuf, source: io::Error },
    #[error("error: cannot read {path}: it is not UTF-8 text; save it as UTF-8\n")]
    NotUtf8 { path: PathBuf },
    #[error("error: {path} is Python: only `run`, `compare` and `probe` take a problem\n")]
    Python { path: PathBuf },
    #[error(transparent)]
    Mistake(Box<Diagnostic>),
}

impl DocumentError {
    fn mistake(path: &Path, text: Arc<str>, error: SpecError) -> Self {
        Self::Mistake(Box::new(Diagnostic {
            path: path.into(),
            text,
            error,
            severity: Severity::Error,
        }))
    }
}

impl Document {
    pub fn is_python(path: &Path) -> bool {
        path.extension().is_some_and(|extension| extension == "py")
    }

    pub fn open(path: &Path) -> Result<Self, DocumentError> {
        if Self::is_python(path) {
            return Err(DocumentError::Python { path: path.into() });
        }
        let bytes = fs::read(path).map_err(|source| DocumentError::Unreadable {
            path: path.into(),
            source,
        })?;
        let Ok(text) = str::from_utf8(&bytes) else {
            return Err(DocumentError::NotUtf8 { path: path.into() });
        };
        // Some editors begin a file with a byte order mark.
        Self::parse(path, text.trim_start_matches('\u{feff}').to_owned())
    }

    /// Reads `text` as if it were in the file at `path`.
    pub fn parse(path: &Path, text: String) -> Result<Self, DocumentError> {
        match parse::parse(&text) {
            Ok(Parsed { roots, doubts }) => Ok(Self {
                path: path.into(),
                text: text.into(),
                roots,
                doubts,
            }),
            Err(error) => Err(DocumentError::mistake(path, text.into(), error)),
        }
    }

    pub fn text(&self) -> &str {
        &self.text
    }

    /// The specs of a spec file. It is an error if there are none.
    pub fn specs(&self) -> Result<Vec<Spec<'_>>, DocumentError> {
        if self.roots.is_empty() {
            let message = "expected a spec, but found nothing";
            let fix = "write a map with the keys `op` and `inputs`";
            return Err(self.mistake(SpecError::new(Span::default(), message, fix)));
        }
        let stem = self.path.file_stem().unwrap_or_default().to_string_lossy();
        let mut specs = Vec::new();
        for (index, root) in self.roots.iter().enumerate() {
            let mut usual_name = stem.to_string();
            if self.roots.len() > 1 {
                usual_name += &format!("/{}", index + 1);
            }
            specs.push(Spec {
                root,
                path: &self.path,
                usual_name,
            });
        }
        Ok(specs)
    }

    /// The error that shows a mistake in this document.
    pub fn mistake(&self, error: SpecError) -> DocumentError {
        DocumentError::mistake(&self.path, self.text.clone(), error)
    }

    pub(super) fn warning(&self, error: SpecError) -> Diagnostic {
        Diagnostic {
            path: self.path.clone(),
            text: self.text.clone(),
            error,
            severity: Severity::Warning,
        }
    }
}
