//! What a value without quotes means: as YAML reads it, or else as Python does.

use std::sync::LazyLock;

use regex::Regex;

use super::error::Span;
use super::node::{Node, Value, non_finite};

/// NaN or an infinity as Python code has it. The groups are the sign and the word.
static PYTHON_NON_FINITE: LazyLock<Regex> = LazyLock::new(|| {
    let pattern = r#"^([-+]?)(?:float\(['"]([-+\w]+)['"]\)|(?:math|np|numpy|jnp|torch)\.(\w+))$"#;
    Regex::new(pattern).expect("the pattern is valid")
});

/// The prefixes of integers that are not decimal, each with its base.
const BASES: [(&str, u32); 3] = [("0x", 16), ("0o", 8), ("0b", 2)];

pub fn read(text: &str, span: Span) -> Node {
    if let Some(value) = as_yaml(text) {
        return Node::new(value, span);
    }
    Node {
        value: as_python(text).unwrap_or_else(|| Value::Str(text.into())),
        span,
        bare: Some(text.into()),
    }
}

/// Whether this text is read as text even without quotes, wherever it stands.
pub fn is_text(text: &str) -> bool {
    as_yaml(text).is_none() && as_python(text).is_none()
}

/// Whether this is an integer such as `010`.
pub fn has_leading_zero(text: &str) -> bool {
    let digits = text.trim_start_matches(['-', '+']);
    digits.len() > 1 && digits.starts_with('0') && digits.bytes().all(|c| c.is_ascii_digit())
}

fn as_yaml(text: &str) -> Option<Value> {
    match text {
        "" | "~" | "null" | "Null" | "NULL" => return Some(Value::Null),
        "true" | "True" | "TRUE" => return Some(Value::Bool(true)),
        "false" | "False" | "FALSE" => return Some(Value::Bool(false)),
        _ => {}
    }
    if let Ok(integer) = text.parse() {
        return Some(Value::Int(integer));
    }
    let float = if text.contains(|c: char| c.is_ascii_digit()) {
        text.parse().ok()?
    } else {
        non_finite(text)?
    };
    Some(Value::Float(float, text.into()))
}

fn as_python(text: &str) -> Option<Value> {
    if text == "None" {
        return Some(Value::Null);
    }
    let unsigned = text.strip_prefix(['-', '+']).unwrap_or(text);
    if let Some(size) = natural(unsigned) {
        let sign = if text.starts_with('-') { -1 } else { 1 };
        return Some(Value::Int(sign * size));
    }
    let float = match PYTHON_NON_FINITE.captures(text) {
        Some(parts) => {
            let sign = if &parts[1] == "-" { -1.0 } else { 1.0 };
            sign * non_finite(parts.get(2).or(parts.get(3))?.as_str())?
        }
        None => without_underscores(text, 10)?.parse().ok()?,
    };
    Some(Value::Float(float, text.into()))
}

/// An integer with no sign, such as `12`, `4_096` or `0x10`.
pub fn natural(text: &str) -> Option<i128> {
    let mut digits = text;
    let mut base = 10;
    for (prefix, its_base) in BASES {
        if text
            .get(..2)
            .is_some_and(|start| start.eq_ignore_ascii_case(prefix))
        {
            digits = text[2..].strip_prefix('_').unwrap_or(&text[2..]);
            base = its_base;
        }
    }
    if !digits.starts_with(|c: char| c.is_digit(base)) {
        return None;
    }
    i128::from_str_radix(&without_underscores(digits, base)?, base).ok()
}

/// Gives `None` unless every underscore stands between two digits.
fn without_underscores(text: &str, base: u32) -> Option<String> {
    let is_digit = |c: char| c.is_digit(base);
    for (index, _) in text.match_indices('_') {
        if !text[..index].ends_with(is_digit) || !text[index + 1..].starts_with(is_digit) {
            return None;
        }
    }
    Some(text.replace('_', ""))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn numbers_are_read_as_python_reads_them() {
        let number = |text| read(text, Span::default()).number().ok();
        for (text, value) in [
            ("4_096", 4096.0),
            ("-0x10", -16.0),
            ("0XFF_FF", 65535.0),
            ("0b101", 5.0),
            ("0o17", 15.0),
            ("1e-5", 1e-5),
            ("1_000.5", 1000.5),
            ("float('-inf')", f64::NEG_INFINITY),
            ("-math.inf", f64::NEG_INFINITY),
        ] {
            assert_eq!(number(text), Some(value), "{text}");
        }
        for text in [
            "_1", "1_", "1__0", "0x", "0x-1", "0b2", "--1", "in_f", "np.pi", "é1",
        ] {
            assert!(is_text(text), "{text}");
        }
    }
}
