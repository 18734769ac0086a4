//! The tree of a YAML or JSON file, in which every value remembers where it was written.

use indexmap::IndexMap;

use super::problem::{Span, SpecError};
use crate::base::words;

#[derive(Debug, Clone)]
pub struct Node {
    pub value: Value,
    pub span: Span,
}

#[derive(Debug, Clone)]
pub enum Value {
    Null,
    Bool(bool),
    Int(i128),
    /// With the text as it was written.
    Float(f64, String),
    Str(String),
    List(Vec<Node>),
    Map(Map),
    /// A substitution that failed. It is an error only if a case does not override it.
    Broken(Box<SpecError>),
}

#[derive(Debug, Clone)]
pub struct Entry {
    /// Where the key is.
    pub key: Span,
    pub node: Node,
}

pub type Map = IndexMap<String, Entry>;
pub type Result<T> = std::result::Result<T, SpecError>;

impl Node {
    pub fn with(&self, value: Value) -> Self {
        Self {
            value,
            span: self.span,
        }
    }

    pub fn problem(&self, message: impl Into<String>, fix: impl Into<String>) -> SpecError {
        SpecError::new(self.span, message, fix)
    }

    pub fn is_null(&self) -> bool {
        matches!(self.value, Value::Null)
    }

    /// The complaint that this is not what belongs here.
    pub fn not(&self, wanted: &str) -> SpecError {
        let found = match &self.value {
            Value::Broken(problem) => return (**problem).clone(),
            Value::Null => "nothing".into(),
            Value::List(_) => "a list".into(),
            Value::Map(_) => "a map".into(),
            _ => format!("`{}`", self.spelling()),
        };
        self.problem(
            format!("expected {wanted}, but found {found}"),
            format!("write {wanted}"),
        )
    }

    /// As it appears in a case's id.
    pub fn spelling(&self) -> String {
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
                    |(key, entry): (&String, &Entry)| format!("{key}={}", entry.node.spelling());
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

    pub fn entry(&self, key: &str) -> Option<&Entry> {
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
    pub fn entries(&self) -> Result<impl Iterator<Item = (&String, &Entry)>> {
        Ok(self
            .map()?
            .iter()
            .filter(|(_, entry)| !entry.node.is_null()))
    }

    /// Checks that this is a map with none but the `known` keys.
    pub fn keys(&self, known: &[&str]) -> Result<()> {
        match self
            .map()?
            .iter()
            .find(|(key, _)| !known.contains(&key.as_str()))
        {
            Some((key, entry)) => {
                let fix = words::choices(key, known.iter().copied());
                Err(SpecError::new(
                    entry.key,
                    format!("unknown key `{key}`"),
                    fix,
                ))
            }
            None => Ok(()),
        }
    }

    /// The one of these rival keys that is given.
    pub fn one_of(&self, rivals: &[&'static str]) -> Result<Option<(&'static str, &Node)>> {
        let mut given = rivals.iter().filter_map(|&key| Some((key, self.get(key)?)));
        match (given.next(), given.next()) {
            (Some((first, _)), Some((second, node))) => Err(node.problem(
                format!("`{first}` and `{second}` exclude each other"),
                "keep one of them",
            )),
            (only, _) => Ok(only),
        }
    }

    pub fn list(&self) -> Result<&[Node]> {
        match &self.value {
            Value::List(items) => Ok(items),
            _ => Err(self.not("a list")),
        }
    }

    /// A list, or one value that stands for a list of itself.
    pub fn items(&self) -> &[Node] {
        self.list().unwrap_or(std::slice::from_ref(self))
    }

    /// Any scalar, as text.
    pub fn text(&self) -> Result<String> {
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

    /// The meaning of one of a few words.
    pub fn word<T: Clone>(&self, words: &[(&str, T)]) -> Result<T> {
        let text = self.text()?;
        words
            .iter()
            .find(|word| word.0 == text)
            .map(|word| word.1.clone())
            .ok_or_else(|| {
                let fix = words::choices(&text, words.iter().map(|word| word.0));
                self.problem(format!("`{text}` has no meaning here"), fix)
            })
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
            Value::Str(text) => special(text).ok_or_else(|| self.not("a number")),
            _ => Err(self.not("a number")),
        }
    }

    pub fn finite(&self) -> Result<f64> {
        Some(self.number()?)
            .filter(|x| x.is_finite())
            .ok_or_else(|| self.not("a finite number"))
    }

    pub fn not_negative(&self) -> Result<f64> {
        Some(self.finite()?)
            .filter(|&x| x >= 0.0)
            .ok_or_else(|| self.not("a number, 0 or more"))
    }

    /// An integer that is not negative, or arithmetic that gives one.
    pub fn natural<T: TryFrom<i128>>(&self) -> Result<T> {
        let number = match &self.value {
            Value::Int(n) => Some(*n),
            Value::Str(text) => super::arithmetic::evaluate(text)
                .transpose()
                .map_err(|(message, fix)| self.problem(message, fix))?,
            _ => None,
        };
        let fitting = number.filter(|&n| n >= 0).and_then(|n| T::try_from(n).ok());
        fitting.ok_or_else(|| self.not("a whole number, 0 or more"))
    }

    pub fn naturals(&self) -> Result<Vec<usize>> {
        self.list()?.iter().map(Self::natural).collect()
    }
}

/// NaN or an infinity, as YAML, Python and JavaScript spell them.
pub fn special(text: &str) -> Option<f64> {
    let (sign, rest) = match text.strip_prefix('-') {
        Some(rest) => (-1.0, rest),
        None => (1.0, text.strip_prefix('+').unwrap_or(text)),
    };
    match rest
        .strip_prefix('.')
        .unwrap_or(rest)
        .to_ascii_lowercase()
        .as_str()
    {
        "nan" => Some(f64::NAN),
        "inf" | "infinity" => Some(sign * f64::INFINITY),
        _ => None,
    }
}
