//! Values as text that YAML and Python both read.

use crate::tensor::{DType, View};

/// The elements with the fewest digits that read back the same, in a way that YAML and Python share.
pub fn literals(view: View) -> Vec<String> {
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
pub fn listed(items: &[String], indent: usize) -> String {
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
pub fn string(text: &str) -> String {
    serde_json::Value::from(text).to_string()
}

/// Text as comment lines, whatever is in it.
pub fn comment(text: &str) -> String {
    let text = crate::base::words::printable(text).replace(['\u{2028}', '\u{2029}'], " ");
    textwrap::fill(&text, 98)
        .lines()
        .map(|line| format!("# {line}\n"))
        .collect()
}
