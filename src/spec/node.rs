//! The tree of a YAML or JSON file, in which every value remembers where it was written.

use std::sync::Arc;

use indexmap::IndexMap;

use super::arithmetic;
use super::error::{Span, SpecError};
use crate::base::words;

#[derive(Debug, Clone)]
pub struct Node {
    pub value: Value,
    pub span: Span,
    /// The text as it was typed, if it has no quotes and YAML gives it no meaning: a word, or a
    /// value of Python's such as `None` or `4_096`. Where a name is wanted, this is the name.
    pub bare: Option<Arc<str>>,
}

#[derive(Debug, Clone)]
pub enum Value {
    Null,
    Bool(bool),
    Int(i128),
    /// The number, and its text as it was written.
    Float(f64, String),
    Str(String),
    List(Vec<Node>),
    Map(Map),
    /// A substitution that failed. It is an error only if a case does not override it.
    Broken(Box<SpecError>),
}

#[derive(Debug, Clone)]
pub struct MapEntry {
    /// Where the key is.
    pub key: Span,
    pub node: Node,
}

pub type Map = IndexMap<String, MapEntry>;
pub type Result<T> = std::result::Result<T, SpecError>;

impl Node {
    pub fn new(value: Value, span: Span) -> Self {
        Self {
            value,
            span,
            bare: None,
        }
    }

    /// A node at the same place with another value.
    pub fn with(&self, value: Value) -> Self {
        Self::new(value, self.span)
    }

    /// An error that points at this node.
    pub fn problem(&self, message: impl Into<String>, fix: impl Into<String>) -> SpecError {
        SpecError::new(self.span, message, fix)
    }

    pub fn is_null(&self) -> bool {
        matches!(self.value, Value::Null)
    }

    /// Whether this is a null that is spelled as Python's `None`.
    pub fn is_none(&self) -> bool {
        self.is_null() && self.bare.is_some()
    }

    pub fn is_map(&self) -> bool {
        matches!(self.value, Value::Map(_))
    }

    /// The error that this is not the `wanted` kind of value.
    pub fn not(&self, wanted: &str) -> SpecError {
        let found = match &self.value {
            Value::Broken(error) => return (**error).clone(),
            Value::Null => "nothing".into(),
            Value::List(_) => "a list".into(),
            Value::Map(_) => "a map".into(),
            Value::Str(text) if self.bare.is_none() => format!("the text `\"{text}\"`"),
            _ => format!("`{}`", self.spelling()),
        };
        let message = format!("expected {wanted}, but found {found}");
        self.problem(message, format!("write {wanted}"))
    }

    /// The value as it appears in a case's id, where `[2, 3]` is `2x3`.
    pub fn spelling(&self) -> String {
        if let Some(text) = &self.bare
            && !matches!(self.value, Value::List(_))
        {
            return text.to_string();
        }
        match &self.value {
            Value::Null | Value::Broken(_) => "null".into(),
            Value::Bool(flag) => flag.to_string(),
            Value::Int(n) => n.to_string(),
            Value::Float(_, text) | Value::Str(text) => text.clone(),
            Value::List(items) if items.is_empty() => "()".into(),
            Value::List(items) => {
                let nested = |item: &Node| match &item.value {
                    Value::List(inner) if !inner.is_empty() => format!("({})", item.spelling()),
                    _ => item.spelling(),
                };
                items.iter().map(nested).collect::<Vec<_>>().join("x")
            }
            Value::Map(map) => {
                let field =
                    |(key, entry): (&String, &MapEntry)| format!("{key}={}", entry.node.spelling());
                let mut fields: Vec<_> = map.iter().map(field).collect();
                fields.sort();
                format!("{{{}}}", fields.join(","))
            }
        }
    }

    /// The value of a key, unless this is no map or the value is null.
    pub fn get(&self, key: &str) -> Option<&Node> {
        self.entry(key)
            .map(|entry| &entry.node)
            .filter(|node| !node.is_null())
    }

    /// Whether one of these keys has a value.
    pub fn has_any(&self, keys: &[&str]) -> bool {
        keys.iter().any(|key| self.get(key).is_some())
    }

    /// The entry of a key, even if its value is null.
    pub fn entry(&self, key: &str) -> Option<&MapEntry> {
        match &self.value {
            Value::Map(map) => map.get(key),
            _ => None,
        }
    }

    /// Reads the value of a key, if it has one.
    pub fn read<T>(&self, key: &str, read: impl FnOnce(&Node) -> Result<T>) -> Result<Option<T>> {
        self.get(key).map(read).transpose()
    }

    pub fn map(&self) -> Result<&Map> {
        match &self.value {
            Value::Map(map) => Ok(map),
            _ => Err(self.not("a map")),
        }
    }

    /// The entries whose values are not null.
    pub fn entries(&self) -> Result<impl Iterator<Item = (&String, &MapEntry)>> {
        let entries = self.map()?.iter();
        Ok(entries.filter(|(_, entry)| !entry.node.is_null()))
    }

    /// The [`Self::entries`] of the map under `key`. There are none if the key has no value.
    pub fn entries_under(&self, key: &str) -> Result<Vec<(&String, &MapEntry)>> {
        match self.get(key) {
            Some(map) => Ok(map.entries()?.collect()),
            None => Ok(Vec::new()),
        }
    }

    /// Checks that this is a map with none but the `known` keys.
    pub fn keys(&self, known: &[&str]) -> Result<()> {
        for (key, entry) in self.map()? {
            if !known.contains(&key.as_str()) {
                let message = format!("unknown key `{key}`");
                let fix = words::choices(key, known.iter().copied());
                return Err(SpecError::new(entry.key, message, fix));
            }
        }
        Ok(())
    }

    /// The one of these keys that is given, with its value. It is an error if two are.
    pub fn one_of(&self, rivals: &[&'static str]) -> Result<Option<(&'static str, &Node)>> {
        let mut given = None;
        for &key in rivals {
            let Some(node) = self.get(key) else { continue };
            if let Some((first, _)) = given {
                let message = format!("`{first}` and `{key}` exclude each other");
                return Err(node.problem(message, "keep one of them"));
            }
            given = Some((key, node));
        }
        Ok(given)
    }

    pub fn list(&self) -> Result<&[Node]> {
        match &self.value {
            Value::List(items) => Ok(items),
            _ => Err(self.not("a list")),
        }
    }

    /// A list, or one value that stands for a list of itself.
    pub fn items(&self) -> &[Node] {
        match &self.value {
            Value::List(items) => items,
            _ => std::slice::from_ref(self),
        }
    }

    /// Any scalar, as text.
    pub fn text(&self) -> Result<String> {
        if let Some(text) = &self.bare {
            return Ok(text.to_string());
        }
        match self.value {
            Value::Bool(_) | Value::Int(_) | Value::Float(..) | Value::Str(_) => {
                Ok(self.spelling())
            }
            _ => Err(self.not("a name")),
        }
    }

    pub fn texts(&self) -> Result<Vec<String>> {
        self.items().iter().map(Self::text).collect()
    }

    /// Reads one of a few words, and gives its meaning.
    pub fn word<T: Clone>(&self, meanings: &[(&str, T)]) -> Result<T> {
        let text = self.text()?;
        if let Some((_, meaning)) = meanings.iter().find(|(word, _)| *word == text) {
            return Ok(meaning.clone());
        }
        let fix = words::choices(&text, meanings.iter().map(|(word, _)| *word));
        Err(self.problem(format!("`{text}` has no meaning here"), fix))
    }

    pub fn flag(&self) -> Result<bool> {
        match self.value {
            Value::Bool(flag) => Ok(flag),
            _ => Err(self.not("true or false")),
        }
    }

    /// A number. JSON has to spell NaN and the infinities as strings, so those count too.
    pub fn number(&self) -> Result<f64> {
        match &self.value {
            Value::Int(n) => Ok(*n as f64),
            Value::Float(x, _) => Ok(*x),
            Value::Str(text) => non_finite(text).ok_or_else(|| self.not("a number")),
            _ => Err(self.not("a number")),
        }
    }

    pub fn finite(&self) -> Result<f64> {
        let number = self.number()?;
        if !number.is_finite() {
            return Err(self.not("a finite number"));
        }
        Ok(number)
    }

    pub fn not_negative(&self) -> Result<f64> {
        let number = self.finite()?;
        if number < 0.0 {
            return Err(self.not("a number, 0 or more"));
        }
        Ok(number)
    }

    /// An integer that is not negative, or arithmetic that gives one.
    pub fn natural<T: TryFrom<i128>>(&self) -> Result<T> {
        let wrong = || self.not("a whole number, 0 or more");
        let number = match &self.value {
            Value::Int(n) => *n,
            Value::Str(text) => {
                let result = arithmetic::evaluate(text).ok_or_else(wrong)?;
                result.map_err(|error| error.at(self.span))?
            }
            _ => return Err(wrong()),
        };
        if number < 0 {
            return Err(wrong());
        }
        T::try_from(number).map_err(|_| wrong())
    }

    pub fn naturals(&self) -> Result<Vec<usize>> {
        self.list()?.iter().map(Self::natural).collect()
    }
}

/// NaN or an infinity, as YAML, Python and JavaScript spell them.
pub fn non_finite(text: &str) -> Option<f64> {
    let (sign, rest) = match text.strip_prefix('-') {
        Some(rest) => (-1.0, rest),
        None => (1.0, text.strip_prefix('+').unwrap_or(text)),
    };
    let word = rest.strip_prefix('.').unwrap_or(rest).to_ascii_lowercase();
    match word.as_str() {
        "nan" => Some(f64::NAN),
        "inf" | "infinity" => Some(sign * f64::INFINITY),
        _ => None,
    }
}
