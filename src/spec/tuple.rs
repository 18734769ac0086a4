//! Finds Python's tuples in YAML, so that they can be parsed as the lists that they stand for.
//!
//! Only the YAML parser knows whether `(2, 3)` is a value, or part of a string or a comment. But
//! within braces it would cut that value at the comma. So it first gets a text in which all that
//! looks like a tuple is [`masked`], and then one in which the values among those are [`as_lists`].
//! Neither moves any character.

use super::error::Span;

/// The most brackets that may be open at once. It bounds the work on a text full of them.
const DEEPEST: usize = 64;
/// What a tuple may hold outside quotes, besides words, spaces, commas and brackets.
const SYMBOLS: &[u8] = b"_$.+-*/~";
/// What may end a YAML value that has no quotes.
const ENDINGS: [char; 9] = [',', '[', ']', '{', '}', ':', '#', '\r', '\n'];

/// Text that looks like a tuple.
pub struct Tuple {
    pub span: Span,
    /// Where its own round brackets are, and those of the tuples in it.
    brackets: Vec<usize>,
}

/// A bracket that has not been closed yet.
struct Open {
    at: usize,
    /// It begins an item, which that of a call such as `max(1, 2)` does not.
    begins_item: bool,
    has_comma: bool,
}

/// The tuples that lie in no other.
pub fn find(text: &str) -> Vec<Tuple> {
    let mut tuples = Vec::<Tuple>::new();
    for (start, _) in text.match_indices('(') {
        let is_inside = tuples.last().is_some_and(|last| start < last.span.end);
        let may_begin_value = text[..start].ends_with([' ', '\t', '\n', '\r', '[', ',', ':']);
        if !is_inside && may_begin_value {
            tuples.extend(tuple_at(text.as_bytes(), start));
        }
    }
    tuples
}

fn tuple_at(text: &[u8], start: usize) -> Option<Tuple> {
    let mut open = Vec::<Open>::new();
    let mut brackets = Vec::new();
    // The last byte that was not a space.
    let mut previous = b',';
    let mut at = start;
    loop {
        let is_comment = text.get(at) == Some(&b'#') && text[at - 1].is_ascii_whitespace();
        if is_comment {
            at += text[at..].iter().position(|&byte| byte == b'\n')?;
        }
        let byte = *text.get(at)?;
        match byte {
            b'(' | b'[' if open.len() < DEEPEST => open.push(Open {
                at,
                begins_item: b"([,".contains(&previous),
                has_comma: false,
            }),
            b',' => open.last_mut()?.has_comma = true,
            b']' if text[open.pop()?.at] == b'[' => {}
            b')' => {
                let opening = open.pop().filter(|opening| text[opening.at] == b'(')?;
                let is_tuple = opening.begins_item && (opening.has_comma || previous == b'(');
                if is_tuple {
                    brackets.extend([opening.at, at]);
                }
                if open.is_empty() {
                    let span = Span { start, end: at + 1 };
                    return is_tuple.then_some(Tuple { span, brackets });
                }
            }
            b'"' | b'\'' => at = closing_quote(text, at)?,
            _ if byte.is_ascii_alphanumeric() || byte.is_ascii_whitespace() => {}
            _ if SYMBOLS.contains(&byte) => {}
            _ => return None,
        }
        if !byte.is_ascii_whitespace() {
            previous = byte;
        }
        at += 1;
    }
}

/// Where the quote at `start` ends, if it does on the same line.
fn closing_quote(text: &[u8], start: usize) -> Option<usize> {
    let mut at = start + 1;
    while *text.get(at)? != text[start] {
        match text[at] {
            b'\n' => return None,
            b'\\' if text[start] == b'"' => at += 2,
            _ => at += 1,
        }
    }
    Some(at)
}

/// The text with nothing in these tuples that would end a YAML value.
pub fn masked(text: &str, tuples: &[Tuple]) -> String {
    let mut masked = String::with_capacity(text.len());
    for Tuple { span, .. } in tuples {
        masked += &text[masked.len()..span.start];
        masked += &text[span.start..span.end].replace(ENDINGS, "_");
    }
    masked += &text[masked.len()..];
    masked
}

/// The text with square brackets around these tuples.
pub fn as_lists(text: &str, tuples: &[Tuple]) -> String {
    let mut lists = text.to_owned();
    for &at in tuples.iter().flat_map(|tuple| &tuple.brackets) {
        let square = if &text[at..=at] == "(" { "[" } else { "]" };
        lists.replace_range(at..=at, square);
    }
    lists
}
