//! From text to trees, one for each document.
//!
//! The tree is built from the parser's events, because a deserialiser would lose the positions
//! that errors need once matrix values are substituted and cases are merged.

use std::collections::{HashMap, HashSet};

use saphyr_parser::{Event, Parser, ScalarStyle, ScanError};

use super::error::{Span, SpecError};
use super::node::{Map, MapEntry, Node, Result, Value};
use super::{json, scalar, tuple};

/// The most lists and maps that may lie within one another.
const DEEPEST: usize = 64;
/// Aliases of aliases can ask for more nodes than there is memory.
const MOST_ALIASED: usize = 1 << 20;
/// The parser's id for the anchor of a node that has none.
pub const NO_ANCHOR: usize = 0;

pub struct Parsed {
    /// The documents that are not empty.
    pub roots: Vec<Node>,
    /// What may not have been read as it was meant.
    pub doubts: Vec<SpecError>,
}

pub fn parse(text: &str) -> Result<Parsed> {
    let mut builder = TreeBuilder {
        text,
        ..TreeBuilder::default()
    };
    if json::is_json(text) {
        builder.take_in(json::events(text))?;
    } else {
        builder.take_in(yaml_events(&without_tuples(text)?))?;
    }
    Ok(Parsed {
        roots: builder.roots,
        doubts: builder.doubts,
    })
}

fn yaml_events(text: &str) -> impl Iterator<Item = Result<(Event<'_>, Span)>> {
    let offsets = ByteOffsets::of(text);
    Parser::new_from_str(text).map(move |event| {
        let (event, marks) = event.map_err(|error| syntax_error(&error, text, &offsets))?;
        let span = Span {
            start: offsets.of_char(marks.start.index()),
            end: offsets.of_char(marks.end.index()),
        };
        Ok((event, span))
    })
}

/// The text with a list in place of each value that is a Python tuple.
fn without_tuples(text: &str) -> Result<String> {
    let mut tuples = tuple::find(text);
    if tuples.is_empty() {
        return Ok(text.into());
    }
    let mut values = HashSet::new();
    for event in yaml_events(&tuple::masked(text, &tuples)) {
        if let (Event::Scalar(value, ScalarStyle::Plain, _, None), span) = event?
            && value.starts_with('(')
        {
            // The span takes in the value's anchor too.
            let start = span.end.saturating_sub(value.len());
            values.insert(Span { start, ..span });
        }
    }
    tuples.retain(|tuple| values.contains(&tuple.span));
    Ok(tuple::as_lists(text, &tuples))
}

/// Translates the parser's positions, which count characters, into bytes.
struct ByteOffsets {
    /// Where each character starts. ASCII text needs no such list.
    starts: Option<Vec<usize>>,
    length: usize,
}

impl ByteOffsets {
    fn of(text: &str) -> Self {
        let starts = if text.is_ascii() {
            None
        } else {
            Some(text.char_indices().map(|(start, _)| start).collect())
        };
        Self {
            starts,
            length: text.len(),
        }
    }

    fn of_char(&self, index: usize) -> usize {
        match &self.starts {
            Some(starts) => starts.get(index).copied().unwrap_or(self.length),
            None => index.min(self.length),
        }
    }
}

fn syntax_error(error: &ScanError, text: &str, offsets: &ByteOffsets) -> SpecError {
    let start = offsets.of_char(error.marker().index());
    let span = Span { start, end: start };
    if error.info().contains("recursion limit") {
        return too_deep(span);
    }
    let message = format!("this is not valid YAML or JSON: {}", error.info());
    SpecError::new(span, message, likely_fix(text))
}

fn too_deep(span: Span) -> SpecError {
    SpecError::new(span, "this is nested too deeply", "flatten it")
}

/// Looks through all the text for the slips that editors and chat windows bring in, because the
/// parser stops some way after them.
fn likely_fix(text: &str) -> &'static str {
    if text.lines().any(|line| line.starts_with("```")) {
        "remove the Markdown fence (```) around it"
    } else if text.contains('\u{a0}') {
        "the file has no-break spaces (U+00A0): replace them with plain ones"
    } else if text.lines().any(|line| line.trim_start().starts_with("//")) {
        "a comment begins with `#`, not with `//`"
    } else if text.contains("\n\t") {
        "indent with spaces, not tabs"
    } else {
        "check the brackets, quotes and indentation here and just before"
    }
}

#[derive(Default)]
struct TreeBuilder<'a> {
    text: &'a str,
    /// The lists and maps that the next node lies within, the outermost first.
    open: Vec<OpenNode>,
    anchors: HashMap<usize, Node>,
    /// How many nodes aliases have copied so far.
    aliased: usize,
    roots: Vec<Node>,
    doubts: Vec<SpecError>,
}

impl TreeBuilder<'_> {
    fn take_in<'e>(
        &mut self,
        events: impl Iterator<Item = Result<(Event<'e>, Span)>>,
    ) -> Result<()> {
        for event in events {
            let (event, span) = event?;
            self.on_event(event, span)?;
        }
        Ok(())
    }

    fn on_event(&mut self, event: Event, span: Span) -> Result<()> {
        match event {
            Event::Scalar(text, style, anchor, tag) => {
                let is_tagged_as_text = tag.is_some_and(|tag| tag.suffix == "str");
                if style != ScalarStyle::Plain || is_tagged_as_text {
                    return self.add(Node::new(Value::Str(text.into()), span), anchor);
                }
                let node = scalar::read(&text, span);
                if scalar::has_leading_zero(&text) && !self.awaits_name() {
                    let message = format!("`{text}` is read as the number {}", node.spelling());
                    let fix = "write it without the leading zero, and `1,024` as `1024`";
                    self.doubts.push(node.problem(message, fix));
                }
                self.add(node, anchor)
            }
            Event::Alias(anchor) => {
                let endless =
                    || SpecError::new(span, "this alias expands without end", "remove it");
                let node = self.copy_anchored(anchor).ok_or_else(endless)?;
                self.add(node, NO_ANCHOR)
            }
            Event::SequenceStart(anchor, _) => self.begin(Value::List(Vec::new()), span, anchor),
            Event::MappingStart(anchor, _) => self.begin(Value::Map(Map::new()), span, anchor),
            Event::SequenceEnd | Event::MappingEnd => self.end(span),
            _ => Ok(()),
        }
    }

    /// Whether the next node is the value of a key `name`.
    fn awaits_name(&self) -> bool {
        let key = self.open.last().and_then(|parent| parent.key.as_ref());
        key.is_some_and(|key| key.spelling() == "name")
    }

    /// Gives `None` for an alias within its own anchor, and for one that makes the tree too large.
    fn copy_anchored(&mut self, anchor: usize) -> Option<Node> {
        let node = self.anchors.get(&anchor)?;
        self.aliased += size(node);
        let fits = self.aliased < MOST_ALIASED && self.open.len() + depth(node) < DEEPEST;
        fits.then(|| node.clone())
    }

    fn begin(&mut self, value: Value, span: Span, anchor: usize) -> Result<()> {
        if self.open.len() == DEEPEST {
            return Err(too_deep(span));
        }
        self.open.push(OpenNode {
            node: Node::new(value, span),
            anchor,
            key: None,
            inherited: Map::new(),
        });
        Ok(())
    }

    fn end(&mut self, span: Span) -> Result<()> {
        let Some(innermost) = self.open.pop() else {
            return Ok(());
        };
        let anchor = innermost.anchor;
        let mut node = innermost.close(span.end);
        if let Some(typed) = self.text.get(node.span.start..node.span.end)
            && typed.starts_with('(')
            && !node.is_map()
        {
            node.bare = Some(typed.into());
        }
        self.add(node, anchor)
    }

    /// Puts a complete node in its place.
    fn add(&mut self, node: Node, anchor: usize) -> Result<()> {
        if anchor != NO_ANCHOR {
            self.anchors.insert(anchor, node.clone());
        }
        if let Some(parent) = self.open.last_mut() {
            if let Some(key) = &parent.key
                && node.is_null()
            {
                require_colon(key, self.text)?;
            }
            return parent.add(node);
        }
        if !node.is_null() {
            self.roots.push(node);
        }
        Ok(())
    }
}

/// A list or map whose end has not come yet.
struct OpenNode {
    node: Node,
    anchor: usize,
    /// The key of a map whose value is still to come.
    key: Option<Node>,
    /// What `<<` merges in.
    inherited: Map,
}

impl OpenNode {
    fn add(&mut self, node: Node) -> Result<()> {
        match (&mut self.node.value, self.key.take()) {
            (Value::List(items), _) => items.push(node),
            (Value::Map(map), Some(key)) => {
                let name = key.text()?;
                if name == "<<" {
                    return self.inherit(&node);
                }
                if map.contains_key(&name) {
                    return Err(key.problem(format!("`{name}` is given twice"), "keep one of them"));
                }
                let key = key.span;
                map.insert(name, MapEntry { key, node });
            }
            _ => self.key = Some(node),
        }
        Ok(())
    }

    /// Takes in the keys of a map, or of a list of maps in which the earlier ones win.
    fn inherit(&mut self, bases: &Node) -> Result<()> {
        for base in bases.items() {
            for (name, entry) in base.map()? {
                if !self.inherited.contains_key(name) {
                    self.inherited.insert(name.clone(), entry.clone());
                }
            }
        }
        Ok(())
    }

    fn close(mut self, end: usize) -> Node {
        if let Value::Map(map) = &mut self.node.value {
            self.inherited.extend(std::mem::take(map));
            *map = self.inherited;
        }
        self.node.span.end = end;
        self.node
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

/// Within braces, YAML takes any text for a key whose value is null. So `padding=1`, `rtol:1e-5` and
/// the `2` of `stride: 1,2` would vanish without a word.
fn require_colon(key: &Node, text: &str) -> Result<()> {
    if text[key.span.end..].trim_start().starts_with(':') {
        return Ok(());
    }
    let name = key.text()?;
    let fix = if let Some((name, value)) = name.split_once(['=', ':']) {
        format!(
            "write `{}: {}`, with a colon and a space",
            name.trim(),
            value.trim()
        )
    } else if key.number().is_ok() {
        "write a list in square brackets, as in `[1, 2]`".into()
    } else {
        format!("write `{name}: VALUE`, or put quotes around a text that has a comma in it")
    };
    Err(key.problem(format!("`{name}` is read as a key with no value"), fix))
}
