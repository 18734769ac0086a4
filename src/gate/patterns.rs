//! The `match` patterns of expectations.
//!
//! A file may have a pattern for each of 100,000 cases. Such patterns are plain text, perhaps
//! anchored, and are all searched for in one pass. Only the others are tried one by one.

use std::cell::{Cell, OnceCell};

use aho_corasick::AhoCorasick;
use regex::Regex;

use crate::spec::node::{self, Node};

pub struct Pattern {
    /// As the user wrote it.
    text: String,
    kind: Kind,
}

enum Kind {
    Literal(Literal),
    Regex(Regex),
}

struct Literal {
    text: String,
    at_start: bool,
    at_end: bool,
}

impl Pattern {
    pub fn read(node: &Node) -> node::Result<Self> {
        let text = node.text()?;
        if let Some(literal) = Literal::of(&text) {
            return Ok(Self {
                text,
                kind: Kind::Literal(literal),
            });
        }
        let regex = Regex::new(&text).map_err(|error| {
            // The lines before the last draw the pattern, which our diagnostic does too.
            let message = error.to_string();
            let last_line = message.lines().last().unwrap_or_default();
            let why = last_line.trim_start_matches("error: ");
            node.problem(
                format!("this is no regular expression: {why}"),
                r"write `\[` for a bracket, in single quotes",
            )
        })?;
        Ok(Self {
            text,
            kind: Kind::Regex(regex),
        })
    }
}

impl Literal {
    /// The text that a regular expression stands for, if it stands for just one.
    fn of(pattern: &str) -> Option<Self> {
        // These four are special only within brackets, or under a flag.
        let is_special =
            |c: char| !"-&~#".contains(c) && regex::escape(&c.to_string()).starts_with('\\');
        let body = pattern.strip_prefix('^');
        let mut literal = Self {
            text: String::new(),
            at_start: body.is_some(),
            at_end: false,
        };
        let mut chars = body.unwrap_or(pattern).chars();
        while let Some(c) = chars.next() {
            if c == '\\' {
                // `\<` and `\>` are the edges of a word.
                let is_plain = |c: &char| c.is_ascii_punctuation() && !"<>".contains(*c);
                literal.text.push(chars.next().filter(is_plain)?);
            } else if c == '$' && chars.as_str().is_empty() {
                literal.at_end = true;
            } else if is_special(c) {
                return None;
            } else {
                literal.text.push(c);
            }
        }
        (!literal.text.is_empty()).then_some(literal)
    }
}

/// The patterns of all entries, each with whether it has matched a case so far.
#[derive(Default)]
pub struct Patterns {
    all: Vec<Listed>,
    /// These two hold indices into `all`.
    literals: Vec<(usize, Literal)>,
    regexes: Vec<(usize, Regex)>,
    /// It finds the `literals`, and is built by the first search.
    searcher: OnceCell<AhoCorasick>,
}

struct Listed {
    text: String,
    entry: usize,
    has_matched: Cell<bool>,
}

impl Patterns {
    pub fn add(&mut self, entry: usize, patterns: Vec<Pattern>) {
        self.searcher.take();
        for Pattern { text, kind } in patterns {
            let index = self.all.len();
            self.all.push(Listed {
                text,
                entry,
                has_matched: Cell::new(false),
            });
            match kind {
                Kind::Literal(literal) => self.literals.push((index, literal)),
                Kind::Regex(regex) => self.regexes.push((index, regex)),
            }
        }
    }

    /// Marks the patterns that are found in `name`, and returns their entries in order.
    pub fn search(&self, name: &str) -> Vec<usize> {
        let mut found = Vec::new();
        for hit in self.searcher().find_overlapping_iter(name) {
            let (index, literal) = &self.literals[hit.pattern().as_usize()];
            let starts_well = !literal.at_start || hit.start() == 0;
            let ends_well = !literal.at_end || hit.end() == name.len();
            if starts_well && ends_well {
                found.push(*index);
            }
        }
        for (index, regex) in &self.regexes {
            if regex.is_match(name) {
                found.push(*index);
            }
        }
        let mut entries = Vec::new();
        for index in found {
            self.all[index].has_matched.set(true);
            entries.push(self.all[index].entry);
        }
        entries.sort_unstable();
        entries.dedup();
        entries
    }

    /// The entry and the text of each pattern that no search has found.
    pub fn unmatched(&self) -> impl Iterator<Item = (usize, &str)> {
        let unmatched = self.all.iter().filter(|listed| !listed.has_matched.get());
        unmatched.map(|listed| (listed.entry, listed.text.as_str()))
    }

    fn searcher(&self) -> &AhoCorasick {
        self.searcher.get_or_init(|| {
            let texts = self.literals.iter().map(|(_, literal)| &literal.text);
            AhoCorasick::new(texts).expect("its limit is 2^31 bytes of patterns")
        })
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    proptest! {
        #![proptest_config(ProptestConfig { cases: 4000, failure_persistence: None, ..ProptestConfig::default() })]

        #[test]
        fn a_literal_is_found_wherever_its_regular_expression_is(
            text in r"\^?([ab=-]|\\[\[$<.b-]|[.*$^]){1,3}\$?",
            name in r"[ab=.$<\[-]{0,4}",
        ) {
            if let Some(literal) = Literal::of(&text) {
                let is_match = Regex::new(&text).unwrap().is_match(&name);
                let mut patterns = Patterns::default();
                patterns.add(0, vec![Pattern { text, kind: Kind::Literal(literal) }]);
                prop_assert_eq!(!patterns.search(&name).is_empty(), is_match);
            }
        }
    }
}
