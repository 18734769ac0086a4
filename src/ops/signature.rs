//! The notation in which an op declares its parameters.
//!
//! `input: Tensor, padding: int[2] | same | valid = 0, *, dim: int` reads as Python does: a
//! parameter with a default is optional, and those after `*` are passed by keyword. Those before
//! `/` are always passed by position, even when they are left at their default.

use std::fmt;

use super::Attr;
use crate::tensor::DType;

/// One kind of value that a parameter takes.
#[derive(Debug, Clone, Copy, PartialEq)]
pub enum Kind {
    Tensor(Elements),
    /// `Tensor[]` and the like.
    Tensors(Elements),
    Int,
    /// `int[2]` or `int[]`. One integer may stand for the list.
    Ints(Option<usize>),
    /// `size[2]`: exactly so many, each an integer or null.
    Sizes(usize),
    /// `[]`, which some parameters take for their default.
    Empty,
    Float,
    /// `float[]`. One number may stand for the list.
    Floats,
    Bool,
    /// The name of an element type.
    DType,
    /// One literal word.
    Word(&'static str),
}

/// What a tensor parameter may hold.
#[derive(Debug, Clone, Copy, PartialEq)]
pub enum Elements {
    /// `Tensor`: floating, and differentiable.
    Floating,
    /// `AnyTensor`: any dtype, and differentiable when it is floating.
    Any,
    /// `Constant`: floating, with no gradient.
    Constant,
    /// `Index`: integers, which are int64 unless the spec says otherwise.
    Index,
    /// `Mask`: bool.
    Mask,
}

#[derive(Debug, Clone)]
pub struct Param {
    pub name: &'static str,
    pub kinds: Vec<Kind>,
    /// `None` for a parameter that is required.
    pub default: Option<Attr>,
    pub positional: bool,
}

impl Param {
    /// What the parameter may hold, if it takes tensors.
    pub fn elements(&self) -> Option<Elements> {
        self.kinds.iter().find_map(|kind| match *kind {
            Kind::Tensor(elements) | Kind::Tensors(elements) => Some(elements),
            _ => None,
        })
    }

    /// The value as the op takes it, if it is of one of this parameter's kinds.
    pub fn admit(&self, value: &Attr) -> Option<Attr> {
        self.kinds.iter().find_map(|kind| kind.admit(value))
    }
}

impl Kind {
    /// The value as the op takes it, if it is of this kind or can be converted to it.
    fn admit(self, value: &Attr) -> Option<Attr> {
        match (self, value) {
            (Self::Float | Self::Floats, Attr::Int(n)) => Some(Attr::Float(*n as f64)),
            (Self::Floats, Attr::List(items)) => {
                let floats = items.iter().map(|item| Self::Float.admit(item));
                floats.collect::<Option<_>>().map(Attr::List)
            }
            (Self::DType, Attr::Str(name)) => DType::parse(name).map(Attr::DType),
            _ => self.fits(value).then(|| value.clone()),
        }
    }

    /// Whether the value is of this kind as it stands.
    fn fits(self, value: &Attr) -> bool {
        let is_int = |item: &Attr| matches!(item, Attr::Int(_));
        match (self, value) {
            (Self::Sizes(count), Attr::List(items)) => {
                let is_size = |item: &Attr| is_int(item) || *item == Attr::None;
                items.len() == count && items.iter().all(is_size)
            }
            (Self::Ints(count), Attr::List(items)) => {
                let has_length = items.len() == 1 || count.is_none_or(|count| items.len() == count);
                has_length && items.iter().all(is_int)
            }
            (Self::Tensors(_), Attr::List(items)) => {
                !items.is_empty() && items.iter().all(|item| item.as_tensor().is_some())
            }
            (Self::Empty, Attr::List(items)) => items.is_empty(),
            (Self::Word(word), Attr::Str(text)) => word == text,
            (Self::Tensor(_), Attr::Tensor(_))
            | (Self::Int | Self::Ints(_), Attr::Int(_))
            | (Self::Float | Self::Floats, Attr::Float(_))
            | (Self::DType, Attr::DType(_))
            | (Self::Bool, Attr::Bool(_)) => true,
            _ => false,
        }
    }
}

impl fmt::Display for Kind {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Tensor(_) => write!(f, "a tensor"),
            Self::Tensors(_) => write!(f, "a list of tensors"),
            Self::Int => write!(f, "an integer"),
            Self::Ints(Some(count)) => write!(f, "an integer or a list of {count}"),
            Self::Ints(None) => write!(f, "an integer or a list of integers"),
            Self::Sizes(count) => write!(f, "a list of {count} in which null keeps a size"),
            Self::Empty => write!(f, "an empty list"),
            Self::Float => write!(f, "a number"),
            Self::Floats => write!(f, "a number or a list of numbers"),
            Self::Bool => write!(f, "true or false"),
            Self::DType => write!(f, "a dtype"),
            Self::Word(word) => write!(f, "`{word}`"),
        }
    }
}

pub fn parse(signature: &'static str) -> Vec<Param> {
    let mut keywords_only = false;
    let mut params = Vec::<Param>::new();
    for part in signature.split(',').map(str::trim) {
        if part == "/" {
            for param in &mut params {
                param.positional = true;
            }
            continue;
        }
        if part == "*" {
            keywords_only = true;
            continue;
        }
        let Some((name, rest)) = part.split_once(": ") else {
            panic!("`{part}` has no type in the signature `{signature}`");
        };
        let (kinds, default) = match rest.split_once(" = ") {
            Some((kinds, default)) => (kinds, Some(default)),
            None => (rest, None),
        };
        let kinds: Vec<_> = kinds.split(" | ").map(parse_kind).collect();
        let default = default.map(|text| parse_default(text, &kinds));
        params.push(Param {
            name,
            positional: !keywords_only && default.is_none(),
            kinds,
            default,
        });
    }
    params
}

/// Any text that is not the name of a type is a literal word.
fn parse_kind(text: &'static str) -> Kind {
    let word = Kind::Word(text);
    if let Some(unclosed) = text.strip_suffix(']')
        && let Some((item, count)) = unclosed.split_once('[')
    {
        return match item {
            "" => Kind::Empty,
            "int" => Kind::Ints(count.parse().ok()),
            "size" => count.parse().map_or(word, Kind::Sizes),
            "float" if count.is_empty() => Kind::Floats,
            _ => parse_elements(item).map_or(word, Kind::Tensors),
        };
    }
    match text {
        "int" => Kind::Int,
        "float" => Kind::Float,
        "bool" => Kind::Bool,
        "dtype" => Kind::DType,
        _ => parse_elements(text).map_or(word, Kind::Tensor),
    }
}

fn parse_elements(text: &str) -> Option<Elements> {
    match text {
        "Tensor" => Some(Elements::Floating),
        "AnyTensor" => Some(Elements::Any),
        "Constant" => Some(Elements::Constant),
        "Index" => Some(Elements::Index),
        "Mask" => Some(Elements::Mask),
        _ => None,
    }
}

/// The default `none` is null, unless it is one of the parameter's words.
fn parse_default(text: &'static str, kinds: &[Kind]) -> Attr {
    if kinds.contains(&Kind::Word(text)) {
        Attr::Str(text.into())
    } else if let Ok(flag) = text.parse() {
        Attr::Bool(flag)
    } else if kinds[0] == Kind::Float {
        text.parse().map_or(Attr::None, Attr::Float)
    } else {
        text.parse().map_or(Attr::None, Attr::Int)
    }
}
