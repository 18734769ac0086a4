//! A step's arguments, which a binding asks for by name and type.

use std::cell::Cell;

use tch::Tensor;

use crate::error::{Error, Result};
use crate::memory::Reader;
use opcheck::internal::protocol::{Step, Value};

/// A protocol value with its tensors loaded.
pub enum Arg {
    None,
    Bool(bool),
    Int(i64),
    Float(f64),
    Str(String),
    List(Vec<Arg>),
    Tensor(Tensor),
}

impl Arg {
    pub fn load(value: &Value, reader: &mut Reader) -> Result<Self> {
        Ok(match value {
            Value::None => Self::None,
            Value::Bool(flag) => Self::Bool(*flag),
            Value::Int(int) => Self::Int(*int),
            Value::Float(text) => Self::Float(
                text.parse()
                    .map_err(|_| Error::Failed(format!("`{text}` is not a number")))?,
            ),
            Value::Str(text) | Value::Dtype(text) => Self::Str(text.clone()),
            Value::Sequence(items) => Self::List(
                items
                    .iter()
                    .map(|item| Self::load(item, reader))
                    .collect::<Result<_>>()?,
            ),
            Value::Tensor(place) => Self::Tensor(reader.read(place)?),
        })
    }

    pub fn as_tensor(&self) -> Option<&Tensor> {
        if let Self::Tensor(tensor) = self {
            Some(tensor)
        } else {
            None
        }
    }

    fn as_int(&self) -> Option<i64> {
        if let Self::Int(int) = self {
            Some(*int)
        } else {
            None
        }
    }
}

struct Entry {
    name: String,
    value: Arg,
    /// The caller set it, and no binding has asked for it yet.
    ignored: Cell<bool>,
}

pub struct Args {
    pub op: String,
    entries: Vec<Entry>,
}

impl Args {
    pub fn load(step: &Step, reader: &mut Reader) -> Result<Self> {
        let mut entries = Vec::new();
        for (arguments, explicit) in [(&step.args, true), (&step.defaults, false)] {
            for argument in arguments {
                let value = Arg::load(&argument.value, reader)?;
                entries.push(Entry {
                    name: argument.name.clone(),
                    value,
                    ignored: explicit.into(),
                });
            }
        }
        Ok(Self {
            op: step.name.clone(),
            entries,
        })
    }

    /// Runs `body` with `input` as the argument of that name.
    pub fn with_input<T>(&mut self, input: Tensor, body: impl FnOnce(&Self) -> T) -> T {
        let entry = Entry {
            name: "input".into(),
            value: Arg::Tensor(input),
            ignored: false.into(),
        };
        self.entries.insert(0, entry);
        let result = body(self);
        self.entries.remove(0);
        result
    }

    /// The tensor that `path` names, as `name` or `name.INDEX`. This does not count as a use.
    pub fn leaf(&self, path: &str) -> Result<&Tensor> {
        let item = || {
            let (name, index) = path.rsplit_once('.')?;
            let Arg::List(items) = &self.entry(name)?.value else {
                return None;
            };
            items.get(index.parse::<usize>().ok()?)
        };
        let found = self.entry(path).map(|entry| &entry.value).or_else(item);
        found
            .and_then(Arg::as_tensor)
            .ok_or_else(|| self.mistyped(path, "a tensor"))
    }

    /// An argument that the caller set and the binding never asked for.
    pub fn ignored(&self) -> Option<&str> {
        self.entries
            .iter()
            .find(|entry| entry.ignored.get())
            .map(|entry| entry.name.as_str())
    }

    /// Reads an optional argument: `a.maybe("bias", Args::tensor)`.
    pub fn maybe<'a, T>(
        &'a self,
        name: &str,
        read: impl FnOnce(&'a Self, &str) -> Result<T>,
    ) -> Result<Option<T>> {
        match self.get(name) {
            Arg::None => Ok(None),
            _ => read(self, name).map(Some),
        }
    }

    pub fn input(&self) -> Result<&Tensor> {
        self.tensor("input")
    }

    pub fn tensor(&self, name: &str) -> Result<&Tensor> {
        self.get(name)
            .as_tensor()
            .ok_or_else(|| self.mistyped(name, "a tensor"))
    }

    pub fn tensors(&self, name: &str) -> Result<Vec<&Tensor>> {
        let tensors = match self.get(name) {
            Arg::List(items) => items.iter().map(Arg::as_tensor).collect(),
            _ => None,
        };
        tensors.ok_or_else(|| self.mistyped(name, "a list of tensors"))
    }

    pub fn bool(&self, name: &str) -> Result<bool> {
        match self.get(name) {
            Arg::Bool(flag) => Ok(*flag),
            _ => Err(self.mistyped(name, "true or false")),
        }
    }

    pub fn int(&self, name: &str) -> Result<i64> {
        self.get(name)
            .as_int()
            .ok_or_else(|| self.mistyped(name, "an integer"))
    }

    pub fn float(&self, name: &str) -> Result<f64> {
        match self.get(name) {
            Arg::Float(float) => Ok(*float),
            Arg::Int(int) => Ok(*int as f64),
            _ => Err(self.mistyped(name, "a number")),
        }
    }

    pub fn str(&self, name: &str) -> Result<&str> {
        match self.get(name) {
            Arg::Str(text) => Ok(text),
            _ => Err(self.mistyped(name, "a string")),
        }
    }

    /// A list of integers, or a single one as a list of one.
    pub fn ints(&self, name: &str) -> Result<Vec<i64>> {
        let ints = match self.get(name) {
            Arg::List(items) => items.iter().map(Arg::as_int).collect(),
            single => single.as_int().map(|int| vec![int]),
        };
        ints.ok_or_else(|| self.mistyped(name, "an integer or a list of them"))
    }

    /// Two integers, or a single one for both.
    pub fn pair(&self, name: &str) -> Result<[i64; 2]> {
        match self.ints(name)?[..] {
            [both] => Ok([both; 2]),
            [first, second] => Ok([first, second]),
            _ => Err(self.mistyped(name, "one or two integers")),
        }
    }

    fn entry(&self, name: &str) -> Option<&Entry> {
        self.entries.iter().find(|entry| entry.name == name)
    }

    pub fn get(&self, name: &str) -> &Arg {
        let Some(entry) = self.entry(name) else {
            return &Arg::None;
        };
        entry.ignored.set(false);
        &entry.value
    }

    fn mistyped(&self, name: &str, expected: &str) -> Error {
        Error::Failed(format!("{}: `{name}` must be {expected}", self.op))
    }
}
