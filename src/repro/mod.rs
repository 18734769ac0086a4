//! A failing case as files to take away: a spec, and a script that needs no opcheck.

mod calls;
mod dump;
mod script;
mod spec;

use std::path::{Path, PathBuf};

pub use dump::dump;
pub use script::script;
pub use spec::{spec, text as spec_text};

use crate::digest::sha256;
use crate::report;
use crate::tensor::{DType, View, npy};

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
    report::write(&folder.join(&file), &encoded(view)?).map(|()| file)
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
    report::write(&path, text.as_bytes()).map(|()| path)
}

/// The elements with the fewest digits that read back the same, in a way that YAML and Python share.
fn literals(view: View) -> Vec<String> {
    let spell = |index: usize| match (view.at(index), view.dtype) {
        (x, _) if x.is_nan() => "nan".into(),
        (x, DType::F64) => format!("{x:?}"),
        (x, dtype) if dtype.is_float() => format!("{:?}", x as f32),
        (_, DType::I64) => bytemuck::pod_read_unaligned::<i64>(view.raw(index, 1)).to_string(),
        (_, DType::U64) => bytemuck::pod_read_unaligned::<u64>(view.raw(index, 1)).to_string(),
        (x, _) => x.to_string(),
    };
    (0..view.len()).map(spell).collect()
}

/// A bracketed list that keeps within the width of a page.
fn listed(items: &[String], indent: usize) -> String {
    let line = items.join(", ");
    match line.len() + indent < 60 {
        true => format!("[{line}]"),
        false => format!(
            "[\n{}\n{:indent$}]",
            textwrap::indent(&textwrap::fill(&line, 92 - indent), &" ".repeat(indent + 4)),
            ""
        ),
    }
}

/// Text in quotes, as JSON, YAML and Python all read it.
fn string(text: &str) -> String {
    serde_json::Value::from(text).to_string()
}

/// Text as comment lines, whatever is in it.
pub fn comment(text: &str) -> String {
    let text = crate::words::printable(text).replace(['\u{2028}', '\u{2029}'], " ");
    textwrap::fill(&text, 98)
        .lines()
        .map(|line| format!("# {line}\n"))
        .collect()
}
