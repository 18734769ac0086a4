//! JSON, as the events of a YAML parser. That parser itself refuses some valid JSON, such as a
//! surrogate pair or a very long key.

use std::sync::LazyLock;

use regex::{Captures, Regex};
use saphyr_parser::{Event, ScalarStyle};
use serde::de::IgnoredAny;

use super::error::{Span, SpecError};
use super::node::Result;
use super::parse::NO_ANCHOR;

/// A string, a bracket, or any other value.
static TOKEN: LazyLock<Regex> = LazyLock::new(|| {
    Regex::new(r#""(?:[^"\\]|\\.)*"|[\[\]{}]|[-+.0-9A-Za-z]+"#).expect("the pattern is valid")
});

/// Whether this is a JSON map or list. It may hold NaN and the infinities, as Python writes them.
pub fn is_json(text: &str) -> bool {
    if !text.trim_start().starts_with(['{', '[']) {
        return false;
    }
    let strict = TOKEN.replace_all(text, |token: &Captures| match &token[0] {
        "NaN" | "Infinity" | "-Infinity" => "0".to_owned(),
        other => other.to_owned(),
    });
    serde_json::from_str::<IgnoredAny>(&strict).is_ok()
}

/// The events of a text that [`is_json`].
pub fn events(text: &str) -> impl Iterator<Item = Result<(Event<'_>, Span)>> {
    TOKEN.find_iter(text).map(|token| {
        let span = Span {
            start: token.start(),
            end: token.end(),
        };
        Ok((event(token.as_str(), span)?, span))
    })
}

fn event(token: &str, span: Span) -> Result<Event<'_>> {
    Ok(match token {
        "{" => Event::MappingStart(NO_ANCHOR, None),
        "}" => Event::MappingEnd,
        "[" => Event::SequenceStart(NO_ANCHOR, None),
        "]" => Event::SequenceEnd,
        _ if token.starts_with('"') => {
            let text: String = serde_json::from_str(token).map_err(|_| {
                let message = "this string has half of a surrogate pair, which is no character";
                SpecError::new(
                    span,
                    message,
                    "remove that `\\u` escape, or complete the pair",
                )
            })?;
            Event::Scalar(text.into(), ScalarStyle::DoubleQuoted, NO_ANCHOR, None)
        }
        _ => Event::Scalar(token.into(), ScalarStyle::Plain, NO_ANCHOR, None),
    })
}
