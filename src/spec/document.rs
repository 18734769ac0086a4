//! A YAML or JSON file that has been read: a spec, or a file of expectations.

use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::{fs, io};

use miette::Severity;

use super::error::{Diagnostic, SpecError};
use super::node::Node;
use super::parse;

#[derive(Clone)]
pub struct Document {
    pub path: PathBuf,
    text: Arc<str>,
    pub root: Node,
}

/// Why a file cannot be used. The text is ready to print, with its heading and its final newline.
#[derive(Debug, thiserror::Error)]
pub enum DocumentError {
    #[error("error: cannot read {path}: {source}\n")]
    Unreadable { path: PathBuf, source: io::Error },
    #[error("error: cannot read {path}: it is not UTF-8 text; save it as UTF-8\n")]
    NotUtf8 { path: PathBuf },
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
    pub fn open(path: &Path) -> Result<Self, DocumentError> {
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
            Ok(root) => Ok(Self {
                path: path.into(),
                text: text.into(),
                root,
            }),
            Err(error) => Err(DocumentError::mistake(path, text.into(), error)),
        }
    }

    pub fn text(&self) -> &str {
        &self.text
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
