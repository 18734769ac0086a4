//! Small helpers for the sentences that opcheck prints.

use std::fmt::Display;

/// `a`, `a or b`, `a, b or c`.
pub fn list(items: impl IntoIterator<Item = impl Display>, conjunction: &str) -> String {
    let items: Vec<_> = items.into_iter().map(|item| item.to_string()).collect();
    match items.split_last() {
        Some((last, rest)) if !rest.is_empty() => {
            format!("{} {conjunction} {last}", rest.join(", "))
        }
        _ => items.concat(),
    }
}

/// `1 case`, `2 cases`.
pub fn count(number: usize, noun: &str) -> String {
    format!(
        "{} {noun}{}",
        grouped(number),
        if number == 1 { "" } else { "s" }
    )
}

/// `1,234,567`.
pub fn grouped(number: usize) -> String {
    match number {
        0..1000 => number.to_string(),
        _ => format!("{},{:03}", grouped(number / 1000), number % 1000),
    }
}

pub fn bytes(size: u64) -> String {
    indicatif::DecimalBytes(size).to_string()
}

/// Three digits, for a column of figures.
pub fn figure(x: f64) -> String {
    match x.abs() {
        0.0 => "0".into(),
        size if !size.is_finite() => x.to_string().to_lowercase(),
        0.01..1000.0 => short(x, 3),
        _ => format!("{x:.2e}"),
    }
}

/// At most `digits` significant digits, with no trailing zeros.
pub fn short(x: f64, digits: usize) -> String {
    let rounded: f64 = format!("{x:.*e}", digits - 1).parse().unwrap_or(x);
    match rounded.abs() {
        size if !size.is_finite() => x.to_string().to_lowercase(),
        0.0 | 1e-3..1e7 => rounded.to_string(),
        _ => format!("{rounded:e}"),
    }
}

/// The known name that `word` is most likely a misspelling of.
pub fn nearest<'a>(word: &str, known: impl IntoIterator<Item = &'a str>) -> Option<&'a str> {
    let plain = |text: &str| text.to_lowercase().replace(['_', '-', ' '], "");
    let word = plain(word);
    let score = |name: &str| {
        let name = plain(name);
        let part = word.len() > 2 && (name.starts_with(&word) || word.starts_with(&name));
        strsim::normalized_damerau_levenshtein(&word, &name) + if part { 0.25 } else { 0.0 }
    };
    let best = known
        .into_iter()
        .map(|name| (score(name), name))
        .max_by(|a, b| a.0.total_cmp(&b.0));
    best.filter(|best| best.0 >= 0.6).map(|best| best.1)
}

/// Advice for someone who wrote `word` where one of `known` belongs.
pub fn choices<'a>(word: &str, known: impl IntoIterator<Item = &'a str>) -> String {
    let known: Vec<_> = known.into_iter().collect();
    match nearest(word, known.iter().copied()) {
        Some(near) => format!("did you mean `{near}`?"),
        None if known.is_empty() => "remove it".into(),
        None => format!(
            "use {}",
            list(known.iter().map(|name| format!("`{name}`")), "or")
        ),
    }
}

/// A user's or a kernel's text, with nothing left in it that a terminal would obey.
pub fn printable(text: &str) -> String {
    let escape = |c: char| match c {
        '\n' | '\t' => c.to_string(),
        _ if c.is_control() => c.escape_default().to_string(),
        _ => c.to_string(),
    };
    text.chars().map(escape).collect()
}

/// A word as a shell reads it back.
pub fn quoted(word: &str) -> String {
    let plain = |c: char| c.is_ascii_alphanumeric() || "_-./:@,+=".contains(c);
    match !word.is_empty() && word.chars().all(plain) {
        true => word.into(),
        false => format!("'{}'", word.replace('\'', r"'\''")),
    }
}
