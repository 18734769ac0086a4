//! An op applied to arguments, with tensors described but not yet made.

use std::fmt;

use super::Op;
use super::signature::Kind;
use crate::tensor::{DType, numel};

#[derive(Debug, Clone, PartialEq)]
pub enum Attr {
    None,
    Bool(bool),
    Int(i64),
    Float(f64),
    Str(String),
    DType(DType),
    List(Vec<Attr>),
    Tensor(Meta),
}

/// As a spec spells it.
impl fmt::Display for Attr {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::None => f.write_str("null"),
            Self::Bool(flag) => flag.fmt(f),
            Self::Int(n) => n.fmt(f),
            Self::Float(x) if x.is_nan() => f.write_str("nan"),
            Self::Float(x) => write!(f, "{x:?}"),
            Self::Str(text) => f.write_str(text),
            Self::DType(dtype) => write!(f, "{{dtype: {dtype}}}"),
            Self::List(items) => {
                write!(
                    f,
                    "[{}]",
                    items
                        .iter()
                        .map(Self::to_string)
                        .collect::<Vec<_>>()
                        .join(", ")
                )
            }
            Self::Tensor(meta) => write!(f, "{} {:?}", meta.dtype, meta.shape),
        }
    }
}

#[derive(Debug, Clone, PartialEq)]
pub struct Meta {
    /// The parameter's name, followed by `.INDEX` within a list.
    pub name: String,
    pub dtype: DType,
    pub shape: Vec<usize>,
    /// In a piece of a call, the row-major index at which this part of the input begins.
    pub start: usize,
}

impl Meta {
    pub fn new(name: &str, dtype: DType, shape: &[usize]) -> Self {
        Self {
            name: name.into(),
            dtype,
            shape: shape.to_vec(),
            start: 0,
        }
    }

    pub fn len(&self) -> usize {
        numel(&self.shape)
    }

    pub fn rank(&self) -> usize {
        self.shape.len()
    }
}

#[derive(Debug, Clone)]
pub struct Arg {
    pub name: String,
    pub value: Attr,
    /// False for a default, which a user's function is not passed.
    pub given: bool,
    pub positional: bool,
}

/// The accessors trust that the arguments were checked against the op's signature.
#[derive(Debug, Clone)]
pub struct Call {
    pub name: String,
    /// `None` for a custom op.
    pub op: Option<&'static Op>,
    pub args: Vec<Arg>,
}

impl Attr {
    /// The number, whether it is an integer or not.
    pub fn as_float(&self) -> Option<f64> {
        match *self {
            Self::Float(x) => Some(x),
            Self::Int(n) => Some(n as f64),
            _ => None,
        }
    }

    pub fn as_int(&self) -> Option<i64> {
        match *self {
            Self::Int(n) => Some(n),
            _ => None,
        }
    }

    pub fn as_text(&self) -> Option<&str> {
        match self {
            Self::Str(text) => Some(text),
            _ => None,
        }
    }

    pub fn as_tensor(&self) -> Option<&Meta> {
        match self {
            Self::Tensor(meta) => Some(meta),
            _ => None,
        }
    }

    pub fn is_true(&self) -> bool {
        *self == Self::Bool(true)
    }

    pub fn of_sizes(sizes: &[usize]) -> Self {
        Self::List(sizes.iter().map(|&size| Self::Int(size as i64)).collect())
    }

    /// The integers of a list, or one integer `count` times. Empty for anything else.
    pub fn sizes(&self, count: usize) -> Vec<usize> {
        match self {
            Self::Int(n) => vec![usize::try_from(*n).unwrap_or(0); count],
            Self::List(items) => items.iter().flat_map(|item| item.sizes(1)).collect(),
            _ => Vec::new(),
        }
    }

    fn leaves(&self) -> &[Attr] {
        match self {
            Self::List(items) => items,
            other => std::slice::from_ref(other),
        }
    }
}

impl Call {
    /// The argument, or `None` if the op has no such parameter. This is for code that several ops
    /// share, only some of which have the parameter. Every other accessor is for a name that the
    /// op declares, and for a kind of value that its signature allows there.
    pub fn declared(&self, name: &str) -> Option<&Attr> {
        let arg = self.args.iter().find(|arg| arg.name == name)?;
        Some(&arg.value)
    }

    /// Whether the op has a parameter of this name.
    pub fn declares(&self, name: &str) -> bool {
        self.declared(name).is_some()
    }

    /// The tensor of this name, or `None` if it was left out or the op has no such parameter.
    pub fn declared_tensor(&self, name: &str) -> Option<&Meta> {
        self.tensors().find(|meta| meta.name == name)
    }

    pub fn get(&self, name: &str) -> &Attr {
        self.args
            .iter()
            .find(|arg| arg.name == name)
            .map_or(&Attr::None, |arg| &arg.value)
    }

    pub fn set(&mut self, name: &str, value: Attr) {
        if let Some(arg) = self.args.iter_mut().find(|arg| arg.name == name) {
            arg.value = value;
        }
    }

    /// With the defaults that depend on the dtype filled in.
    pub fn resolved(&self) -> Self {
        let mut resolved = self.clone();
        self.op.inspect(|op| (op.resolve)(&mut resolved));
        for (arg, before) in resolved.args.iter_mut().zip(&self.args) {
            arg.given |= arg.value != before.value;
        }
        resolved
    }

    /// Whether an attribute names a floating dtype.
    pub fn names_dtype(&self) -> bool {
        self.args
            .iter()
            .any(|arg| matches!(arg.value, Attr::DType(dtype) if dtype.is_float()))
    }

    /// Every tensor argument, those in lists too.
    pub fn tensors(&self) -> impl Iterator<Item = &Meta> {
        self.args
            .iter()
            .flat_map(|arg| arg.value.leaves())
            .filter_map(|leaf| match leaf {
                Attr::Tensor(meta) => Some(meta),
                _ => None,
            })
    }

    pub fn tensors_mut(&mut self) -> impl Iterator<Item = &mut Meta> {
        let leaves = self.args.iter_mut().flat_map(|arg| match &mut arg.value {
            Attr::List(items) => items.as_mut_slice(),
            other => std::slice::from_mut(other),
        });
        leaves.filter_map(|leaf| match leaf {
            Attr::Tensor(meta) => Some(meta),
            _ => None,
        })
    }

    pub fn optional(&self, name: &str) -> Option<&Meta> {
        self.tensors().find(|meta| meta.name == name)
    }

    pub fn tensor(&self, name: &str) -> &Meta {
        self.optional(name)
            .unwrap_or_else(|| unreachable!("{} requires `{name}`", self.name))
    }

    /// The first tensor argument, which in a chain is the result of the step before.
    pub fn first(&self) -> &Meta {
        self.tensors()
            .next()
            .unwrap_or_else(|| unreachable!("{} takes a tensor", self.name))
    }

    pub fn flag(&self, name: &str) -> bool {
        *self.get(name) == Attr::Bool(true)
    }

    pub fn text(&self, name: &str) -> &str {
        match self.get(name) {
            Attr::Str(text) => text,
            _ => "",
        }
    }

    pub fn maybe_int(&self, name: &str) -> Option<i64> {
        self.ints(name).first().copied()
    }

    pub fn int(&self, name: &str) -> i64 {
        self.maybe_int(name).unwrap_or(0)
    }

    pub fn maybe_float(&self, name: &str) -> Option<f64> {
        match *self.get(name) {
            Attr::Float(x) => Some(x),
            Attr::Int(n) => Some(n as f64),
            _ => None,
        }
    }

    pub fn float(&self, name: &str) -> f64 {
        self.maybe_float(name).unwrap_or(0.0)
    }

    /// A list of integers, with a single one repeated to the length that the signature gives.
    /// Empty where the argument is none or a word.
    pub fn ints(&self, name: &str) -> Vec<i64> {
        let leaves = self.get(name).leaves().iter();
        let ints: Vec<_> = leaves
            .filter_map(|leaf| {
                if let Attr::Int(n) = leaf {
                    Some(*n)
                } else {
                    None
                }
            })
            .collect();
        let kinds = self
            .op
            .and_then(|op| op.param(name))
            .map_or(&[][..], |param| &param.kinds);
        match kinds.first() {
            Some(&Kind::Ints(Some(count))) if ints.len() == 1 => vec![ints[0]; count],
            _ => ints,
        }
    }
}
