//! A step's arguments, which a binding asks for by name and type.

use std::cell::Cell;

use opcheck::internal::protocol::{Argument, Step, Value};
use tch::Tensor;

use crate::error::{Error, Result};
use crate::memory::Reader;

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
            Value::Float(text) => match text.parse() {
                Ok(float) => Self::Float(float),
                Err(_) => return Err(Error::NotANumber { text: text.clone() }),
            },
            Value::Str(text) | Value::Dtype(text) => Self::Str(text.clone()),
            Value::Sequence(items) => Self::List(Self::load_all(items, reader)?),
            Value::Tensor(place) => Self::Tensor(reader.read(place)?),
        })
    }

    pub fn load_all(values: &[Value], reader: &mut Reader) -> Result<Vec<Self>> {
        let load = |value| Self::load(value, reader);
        values.iter().map(load).collect()
    }

    fn as_tensor(&self) -> Option<&Tensor> {
        match self {
            Self::Tensor(tensor) => Some(tensor),
            _ => None,
        }
    }

    pub fn as_int(&self) -> Option<i64> {
        match self {
            Self::Int(int) => Some(*int),
            _ => None,
        }
    }

    pub fn as_float(&self) -> Option<f64> {
        match self {
            Self::Float(float) => Some(*float),
            _ => None,
        }
    }
}

struct NamedArg {
    name: String,
    value: Arg,
    /// Whether the caller set it, and the binding has not yet asked for it.
    unread: Cell<bool>,
}

impl NamedArg {
    fn new(name: &str, value: Arg) -> Self {
        Self {
            name: name.into(),
            value,
            unread: Cell::new(false),
        }
    }

    fn load(argument: &Argument, reader: &mut Reader) -> Result<Self> {
        let value = Arg::load(&argument.value, reader)?;
        Ok(Self::new(&argument.name, value))
    }
}

/// An op's name and its arguments. It notes which of them the binding reads.
pub struct Args {
    pub op: String,
    all: Vec<NamedArg>,
}

impl Args {
    pub fn load(step: &Step, reader: &mut Reader) -> Result<Self> {
        let mut all = Vec::new();
        for argument in &step.args {
            let given = NamedArg::load(argument, reader)?;
            given.unread.set(true);
            all.push(given);
        }
        for argument in &step.defaults {
            all.push(NamedArg::load(argument, reader)?);
        }
        Ok(Self {
            op: step.name.clone(),
            all,
        })
    }

    /// Runs `body` on these arguments and one more.
    pub fn with_tensor<T>(
        &mut self,
        name: &str,
        tensor: Tensor,
        body: impl FnOnce(&Self) -> T,
    ) -> T {
        self.all.insert(0, NamedArg::new(name, Arg::Tensor(tensor)));
        let result = body(self);
        self.all.remove(0);
        result
    }

    /// The tensor that `path` names, as `name` or `name.INDEX`. This does not count as reading it.
    pub fn leaf(&self, path: &str) -> Result<&Tensor> {
        let value = match self.find(path) {
            Some(arg) => Some(&arg.value),
            None => self.list_item(path),
        };
        let tensor = value.and_then(Arg::as_tensor);
        tensor.ok_or_else(|| self.mistyped(path, "a tensor"))
    }

    fn list_item(&self, path: &str) -> Option<&Arg> {
        let (name, index) = path.rsplit_once('.')?;
        let Arg::List(items) = &self.find(name)?.value else {
            return None;
        };
        items.get(index.parse::<usize>().ok()?)
    }

    /// The name of an argument that the caller set and the binding never asked for.
    pub fn first_unread(&self) -> Option<&str> {
        let arg = self.all.iter().find(|arg| arg.unread.get())?;
        Some(&arg.name)
    }

    /// Reads an optional argument: `args.maybe("bias", Args::tensor)`.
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

    /// Reads an argument of any type. One that the op does not have is `Arg::None`.
    pub fn get(&self, name: &str) -> &Arg {
        let Some(arg) = self.find(name) else {
            return &Arg::None;
        };
        arg.unread.set(false);
        &arg.value
    }

    fn find(&self, name: &str) -> Option<&NamedArg> {
        self.all.iter().find(|arg| arg.name == name)
    }

    fn mistyped(&self, name: &str, expected: &'static str) -> Error {
        Error::Mistyped {
            op: self.op.clone(),
            name: name.into(),
            expected,
        }
    }
}
