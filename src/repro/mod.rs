//! A failing case as files to take away: a spec, a script that needs no opcheck, and its tensors.

mod calls;
mod context;
mod dump;
mod script;
mod storages;

use std::io;
use std::path::{Path, PathBuf};

pub use dump::dump;
pub use script::script;

use crate::base::files::{self, WriteError};
pub use crate::base::paths::stem;
use crate::case::{Draft, Framework};
use crate::protocol::CallError;
use crate::spec;
use crate::spec::literal::comment;
use crate::tensor::{View, npy};

/// A tensor of up to this many elements is written out in a spec or a script. A larger one goes
/// into a file beside it.
const MOST_INLINE: usize = 256;

#[derive(Debug, thiserror::Error)]
pub enum ReproError {
    #[error(transparent)]
    Write(#[from] WriteError),
    #[error(transparent)]
    NpyHeader(io::Error),
    /// The golden could not be had, or the worker did not answer.
    #[error("{}", .0.message)]
    Call(CallError),
    #[error("no script for {id}: only `torch` can apply `then` outside opcheck")]
    ChainOutsideTorch { id: String },
    #[error("no script for {id}: {} cannot spell its call", framework.abilities().package)]
    CannotSpell { id: String, framework: Framework },
    #[error(transparent)]
    Template(#[from] minijinja::Error),
}

impl From<CallError> for ReproError {
    fn from(error: CallError) -> Self {
        Self::Call(error)
    }
}

/// Writes a case as a spec, with `heading` as a comment at its top, and returns its path.
pub fn spec(folder: &Path, id: &str, draft: &Draft, heading: &str) -> Result<PathBuf, ReproError> {
    let text = spec_text(folder, id, draft)?;
    write(folder, id, "yaml", &(comment(heading) + &text))
}

/// A case as the text of a spec. Its large tensors are saved in `folder`.
pub fn spec_text(folder: &Path, id: &str, draft: &Draft) -> Result<String, ReproError> {
    spec::write::with_files(draft, |name, view| save_if_large(folder, id, name, view))
}

/// Saves a tensor that is too large to be written out, and returns the file's name.
fn save_if_large(
    folder: &Path,
    id: &str,
    name: &str,
    view: View,
) -> Result<Option<String>, ReproError> {
    if view.len() <= MOST_INLINE {
        return Ok(None);
    }
    let file = format!("{}.{name}.npy", stem(id));
    write_npy(&folder.join(&file), view)?;
    Ok(Some(file))
}

fn write_npy(path: &Path, view: View) -> Result<(), ReproError> {
    let bytes = npy::file_of(view).map_err(ReproError::NpyHeader)?;
    Ok(files::write(path, &bytes)?)
}

fn write(folder: &Path, id: &str, extension: &str, text: &str) -> Result<PathBuf, ReproError> {
    let path = folder.join(format!("{}.{extension}", stem(id)));
    files::write(&path, text.as_bytes())?;
    Ok(path)
}
