//! The value of one argument of a call.

use std::fmt;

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

/// A value is shown as a spec spells it.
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
                let items: Vec<_> = items.iter().map(Self::to_string).collect();
                write!(f, "[{}]", items.join(", "))
            }
            Self::Tensor(meta) => write!(f, "{} {:?}", meta.dtype, meta.shape),
        }
    }
}

impl Attr {
    pub fn of_sizes(sizes: &[usize]) -> Self {
        Self::List(sizes.iter().map(|&size| Self::Int(size as i64)).collect())
    }

    /// The value if it is a number, be that an integer or not.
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

    /// The integers of a list, or one integer `count` times. Any other value has no sizes.
    pub fn sizes(&self, count: usize) -> Vec<usize> {
        match self {
            Self::Int(n) => vec![usize::try_from(*n).unwrap_or(0); count],
            Self::List(items) => items.iter().flat_map(|item| item.sizes(1)).collect(),
            _ => Vec::new(),
        }
    }

    /// The items of a list. Any other value is its own one item.
    pub fn items(&self) -> &[Attr] {
        match self {
            Self::List(items) => items,
            other => std::slice::from_ref(other),
        }
    }

    pub(super) fn items_mut(&mut self) -> &mut [Attr] {
        match self {
            Self::List(items) => items,
            other => std::slice::from_mut(other),
        }
    }
}

/// A tensor argument, which is described but not yet made.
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
