//! Small helpers for the sentences that opcheck prints.

use std::fmt::Display;

/// A name is suggested for a word only if they are at least this alike, on a scale from 0 to 1.
const LEAST_SIMILARITY: f64 = 0.6;
/// A name counts as this much more alike if it begins with the word, or the word with it.
const PREFIX_BONUS: f64 = 0.25;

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

/// `a, b and 3 more`, where only the first `most` are named.
pub fn list_first(items: impl IntoIterator<Item = impl Display>, most: usize) -> String {
    let mut items: Vec<_> = items.into_iter().map(|item| item.to_string()).collect();
    if items.len() > most {
        let more = items.len() - most;
        items.truncate(most);
        items.push(format!("{more} more"));
    }
    list(items, "and")
}

/// `1 case`, `2 cases`.
pub fn count(number: usize, noun: &str) -> String {
    let ending = if number == 1 { "" } else { "s" };
    format!("{} {noun}{ending}", grouped(number))
}

/// `1,234,567`.
pub fn grouped(number: usize) -> String {
    match number {
        0..1000 => number.to_string(),
        _ => format!("{},{:03}", grouped(number / 1000), number % 1000),
    }
}

/// `1.50 MB`.
pub fn bytes(size: u64) -> String {
    indicatif::DecimalBytes(size).to_string()
}

/// A number to three digits, for a column of figures.
pub fn figure(x: f64) -> String {
    if !x.is_finite() {
        return x.to_string().to_lowercase();
    }
    match x.abs() {
        0.0 => "0".into(),
        0.01..1000.0 => short(x, 3),
        _ => format!("{x:.2e}"),
    }
}

/// A number to at most `digits` significant digits, with no trailing zeros.
pub fn short(x: f64, digits: usize) -> String {
    let rounded: f64 = format!("{x:.*e}", digits - 1).parse().unwrap_or(x);
    if !rounded.is_finite() {
        return x.to_string().to_lowercase();
    }
    match rounded.abs() {
        0.0 | 1e-3..1e7 => rounded.to_string(),
        _ => format!("{rounded:e}"),
    }
}

/// The known name that `word` is most likely a misspelling of.
pub fn nearest<'a>(word: &str, known: impl IntoIterator<Item = &'a str>) -> Option<&'a str> {
    let scored = known.into_iter().map(|name| (similarity(word, name), name));
    let (score, name) = scored.max_by(|(a, _), (b, _)| a.total_cmp(b))?;
    (score >= LEAST_SIMILARITY).then_some(name)
}

/// How alike two names are, apart from their case and their separators.
fn similarity(word: &str, name: &str) -> f64 {
    let normalised = |text: &str| text.to_lowercase().replace(['_', '-', ' '], "");
    let word = normalised(word);
    let name = normalised(name);
    let score = strsim::normalized_damerau_levenshtein(&word, &name);
    let is_prefix = word.len() > 2 && (name.starts_with(&word) || word.starts_with(&name));
    if is_prefix {
        score + PREFIX_BONUS
    } else {
        score
    }
}

/// Advice for someone who wrote `word` where one of `known` belongs.
pub fn choices<'a>(word: &str, known: impl IntoIterator<Item = &'a str>) -> String {
    let known: Vec<_> = known.into_iter().collect();
    if known.is_empty() {
        return "remove it".into();
    }
    if let Some(name) = nearest(word, known.iter().copied()) {
        return format!("did you mean `{name}`?");
    }
    let names = known.iter().map(|name| format!("`{name}`"));
    format!("use {}", list(names, "or"))
}

/// A user's or a kernel's text, with nothing left in it that a terminal would obey.
pub fn printable(text: &str) -> String {
    let mut printable = String::with_capacity(text.len());
    for c in text.chars() {
        if c.is_control() && c != '\n' && c != '\t' {
            printable.extend(c.escape_default());
        } else {
            printable.push(c);
        }
    }
    printable
}

/// A word, quoted if need be so that a shell reads it back.
pub fn quoted(word: &str) -> String {
    let is_plain = |c: char| c.is_ascii_alphanumeric() || "_-./:@,+=".contains(c);
    if !word.is_empty() && word.chars().all(is_plain) {
        word.into()
    } else {
        format!("'{}'", word.replace('\'', r"'\''"))
    }
}
