//! A failing case as files to take away: a spec, and a script that needs no opcheck.

mod calls;
mod dump;
mod script;

use std::path::{Path, PathBuf};

pub use dump::dump;
pub use script::script;

use crate::base::digest::sha256;
use crate::base::files;
use crate::case::Draft;
use crate::spec;
use crate::spec::literal::{comment, listed, literals, string};
use crate::tensor::{View, npy};

/// Tensors up to this size are written out in the text. Larger ones go into files beside it.
const INLINE: usize = 256;

/// A file name for a case. Ids that would come out alike are told apart by a hash.
pub fn stem(id: &str) -> String {
    let plain: String = id
        .chars()
        .map(|c| {
            if c.is_ascii_alphanumeric() || c == '-' {
                c
            } else {
                '_'
            }
        })
        .take(100)
        .collect();
    // A script that is named after a module, such as `torch`, would import itself.
    match id.split_once('/') {
        Some((op, fault)) if format!("{op}_{fault}") == plain && fault.starts_with("fault-") => {
            plain
        }
        _ => format!(
            "{}-{:.6}",
            plain.trim_matches(['_', '-']),
            sha256(id.as_bytes())
        ),
    }
}

/// Saves a tensor that is too large to be written out in a spec, and returns the file's name.
pub fn save_if_large(
    folder: &Path,
    id: &str,
    name: &str,
    view: View,
) -> Result<Option<String>, String> {
    (view.len() > INLINE)
        .then(|| save(folder, id, name, view))
        .transpose()
}

/// Saves a tensor beside the case's other files, and returns the file's name.
fn save(folder: &Path, id: &str, name: &str, view: View) -> Result<String, String> {
    let file = format!("{}.{name}.npy", stem(id));
    Ok(files::write(&folder.join(&file), &encoded(view)?).map(|()| file)?)
}

fn encoded(view: View) -> Result<Vec<u8>, String> {
    let dtype = npy::holding(view.dtype);
    let mut bytes = npy::header(dtype, view.shape).map_err(|error| error.to_string())?;
    match dtype == view.dtype {
        true => bytes.extend(view.bytes),
        false => bytes.extend(view.to_tensor().cast(dtype).bytes()),
    }
    Ok(bytes)
}

fn write(folder: &Path, id: &str, extension: &str, text: &str) -> Result<PathBuf, String> {
    let path = folder.join(format!("{}.{extension}", stem(id)));
    Ok(files::write(&path, text.as_bytes()).map(|()| path)?)
}

pub fn spec(folder: &Path, id: &str, draft: &Draft, heading: &str) -> Result<PathBuf, String> {
    let text = spec::write::text(draft, &mut |name, view| {
        save_if_large(folder, id, name, view)
    })?;
    write(folder, id, "yaml", &(comment(heading) + &text))
}
