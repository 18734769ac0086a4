//! Values as text that YAML and Python both read.

use bytemuck::pod_read_unaligned;

use crate::base::words::printable;
use crate::tensor::{DType, View};

/// The elements, each with the fewest digits that read back the same.
pub fn literals(view: View) -> Vec<String> {
    (0..view.len()).map(|index| literal(view, index)).collect()
}

fn literal(view: View, index: usize) -> String {
    let value = view.at(index);
    if value.is_nan() {
        return "nan".into();
    }
    match view.dtype {
        DType::F64 => format!("{value:?}"),
        // An `f64` does not hold every 64-bit integer.
        DType::I64 => pod_read_unaligned::<i64>(view.raw(index, 1)).to_string(),
        DType::U64 => pod_read_unaligned::<u64>(view.raw(index, 1)).to_string(),
        dtype if dtype.is_float() => format!("{:?}", value as f32),
        _ => value.to_string(),
    }
}

/// A bracketed list that keeps within the width of a page. Its last line is indented by `indent`.
pub fn listed(items: &[String], indent: usize) -> String {
    let line = items.join(", ");
    if line.len() + indent < 60 {
        return format!("[{line}]");
    }
    let margin = " ".repeat(indent);
    let lines = textwrap::fill(&line, 92 - indent);
    let lines = textwrap::indent(&lines, &format!("{margin}    "));
    format!("[\n{lines}\n{margin}]")
}

/// Text in quotes, as JSON, YAML and Python all read it.
pub fn string(text: &str) -> String {
    serde_json::Value::from(text).to_string()
}

/// Text as comment lines, whatever is in it.
pub fn comment(text: &str) -> String {
    // Unicode's line and paragraph separators would end a comment for some readers.
    let text = printable(text).replace(['\u{2028}', '\u{2029}'], " ");
    textwrap::fill(&text, 98)
        .lines()
        .map(|line| format!("# {line}\n"))
        .collect()
}
