//! From text to a tree. JSON is read as the YAML that it also is.
//!
//! The tree is built from the parser's events, because a deserialiser would lose the positions
//! that errors need once matrix values are substituted and cases are merged.

use std::collections::HashMap;

use saphyr_parser::{Event, Parser, ScalarStyle};

use super::node::{Entry, Map, Node, Result, Value, special};
use super::problem::{Span, SpecError};

const DEEPEST: usize = 64;
const TOO_DEEP: &str = "this is nested too deeply";
/// Aliases of aliases can ask for more nodes than there is memory.
const MOST_ALIASED: usize = 1 << 20;

/// A list or map whose end has not come yet.
struct Open {
    node: Node,
    anchor: usize,
    key: Option<Node>,
    /// What `<<` merges in.
    inherited: Map,
}

pub fn parse(text: &str) -> Result<Node> {
    let offsets: Vec<_> = match text.is_ascii() {
        true => Vec::new(),
        false => text.char_indices().map(|(offset, _)| offset).collect(),
    };
    let byte = |index: usize| match text.is_empty() || offsets.is_empty() {
        true => index.min(text.len()),
        false => offsets.get(index).copied().unwrap_or(text.len()),
    };
    let (mut open, mut anchors) = (Vec::<Open>::new(), HashMap::<usize, Node>::new());
    let (mut root, mut aliased) = (None, 0);
    for event in Parser::new_from_str(text) {
        let (event, marks) = event.map_err(|error| {
            let start = byte(error.marker().index());
            if error.info().contains("recursion limit") {
                return SpecError::new(Span { start, end: start }, TOO_DEEP, "flatten it");
            }
            let message = format!("this is not valid YAML or JSON: {}", error.info());
            SpecError::new(Span { start, end: start }, message, likely_fix(text))
        })?;
        let span = Span {
            start: byte(marks.start.index()),
            end: byte(marks.end.index()),
        };
        let (node, anchor) = match event {
            Event::Scalar(text, style, anchor, tag) => {
                let literal = style != ScalarStyle::Plain || tag.is_some_and(|t| t.suffix == "str");
                if !literal && is_tuple(&text) {
                    let fix = "write a list in square brackets, as in `[2, 3]`";
                    return Err(SpecError::new(
                        span,
                        "this is a Python tuple, which YAML lacks",
                        fix,
                    ));
                }
                let value = if literal {
                    Value::Str(text.into())
                } else {
                    scalar(&text)
                };
                (Node { value, span }, anchor)
            }
            Event::Alias(anchor) => {
                let node = anchors.get(&anchor).filter(|node| {
                    aliased += size(node);
                    aliased < MOST_ALIASED && open.len() + depth(node) < DEEPEST
                });
                let endless =
                    || SpecError::new(span, "this alias expands without end", "remove it");
                (node.cloned().ok_or_else(endless)?, 0)
            }
            Event::SequenceStart(anchor, _) | Event::MappingStart(anchor, _) => {
                if open.len() == DEEPEST {
                    return Err(SpecError::new(span, TOO_DEEP, "flatten it"));
                }
                let value = match event {
                    Event::SequenceStart(..) => Value::List(Vec::new()),
                    _ => Value::Map(Map::new()),
                };
                open.push(Open {
                    node: Node { value, span },
                    anchor,
                    key: None,
                    inherited: Map::new(),
                });
                continue;
            }
            Event::SequenceEnd | Event::MappingEnd => match open.pop() {
                Some(closed) => closed.close(span.end),
                None => continue,
            },
            _ => continue,
        };
        if anchor != 0 {
            anchors.insert(anchor, node.clone());
        }
        match open.last_mut() {
            Some(parent) => parent.add(node)?,
            None if node.is_null() => {}
            None if root.is_none() => root = Some(node),
            None => {
                let fix = "put each document in a file of its own";
                return Err(node.problem("a second document starts here", fix));
            }
        }
    }
    Ok(root.unwrap_or(Node {
        value: Value::Null,
        span: Span::default(),
    }))
}

/// `(2, 3)`, or within braces or brackets, where a comma ends it, `(2`.
fn is_tuple(text: &str) -> bool {
    let Some(rest) = text.strip_prefix('(') else {
        return false;
    };
    let is_number = rest
        .trim_start()
        .starts_with(|c: char| c.is_ascii_digit() || "$-".contains(c));
    is_number && (!rest.contains(')') || rest.contains(','))
}

/// The parser stops some way after the slips that editors and chat windows bring in.
fn likely_fix(text: &str) -> &'static str {
    match text {
        _ if text.lines().any(|line| line.starts_with("```")) => {
            "remove the Markdown fence (```) around it"
        }
        _ if text.contains('\u{a0}') => {
            "the file has no-break spaces (U+00A0): replace them with plain ones"
        }
        _ if text.contains("\n\t") => "indent with spaces, not tabs",
        _ => "check the brackets, quotes and indentation here and just before",
    }
}

impl Open {
    fn add(&mut self, node: Node) -> Result<()> {
        match (&mut self.node.value, self.key.take()) {
            (Value::List(items), _) => items.push(node),
            (Value::Map(map), Some(key)) => match key.text()? {
                name if name == "<<" => {
                    for base in node.items() {
                        for (name, entry) in base.map()? {
                            self.inherited
                                .entry(name.clone())
                                .or_insert_with(|| entry.clone());
                        }
                    }
                }
                name if map.contains_key(&name) => {
                    return Err(key.problem(format!("`{name}` is given twice"), "keep one of them"));
                }
                name => drop(map.insert(
                    name,
                    Entry {
                        key: key.span,
                        node,
                    },
                )),
            },
            _ => self.key = Some(node),
        }
        Ok(())
    }

    fn close(mut self, end: usize) -> (Node, usize) {
        if let Value::Map(map) = &mut self.node.value {
            self.inherited.extend(std::mem::take(map));
            *map = self.inherited;
        }
        self.node.span.end = end;
        (self.node, self.anchor)
    }
}

fn children(node: &Node) -> Vec<&Node> {
    match &node.value {
        Value::List(items) => items.iter().collect(),
        Value::Map(map) => map.values().map(|entry| &entry.node).collect(),
        _ => Vec::new(),
    }
}

fn size(node: &Node) -> usize {
    1 + children(node).into_iter().map(size).sum::<usize>()
}

fn depth(node: &Node) -> usize {
    1 + children(node).into_iter().map(depth).max().unwrap_or(0)
}

fn scalar(text: &str) -> Value {
    let numeric = text.contains(|c: char| c.is_ascii_digit());
    match text {
        "" | "~" | "null" | "Null" | "NULL" => Value::Null,
        "true" | "True" | "TRUE" => Value::Bool(true),
        "false" | "False" | "FALSE" => Value::Bool(false),
        _ => match (
            text.parse(),
            special(text).or(text.parse().ok().filter(|_| numeric)),
        ) {
            (Ok(n), _) => Value::Int(n),
            (_, Some(x)) => Value::Float(x, text.into()),
            _ => Value::Str(text.into()),
        },
    }
}
