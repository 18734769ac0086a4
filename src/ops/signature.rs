//! The notation in which an op declares its parameters.
//!
//! `input: Tensor, padding: int[2] | same | valid = 0, *, dim: int` reads as Python does: a
//! parameter with a default is optional, and those after `*` are passed by keyword. Those before
//! `/` are always passed by position, even when they are left at their default.

use std::fmt;

use super::Attr;
use crate::tensor::DType;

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
    pub default: Option<Attr>,
    pub positional: bool,
}

impl Param {
    pub fn elements(&self) -> Option<Elements> {
        self.kinds.iter().find_map(|kind| match *kind {
            Kind::Tensor(elements) | Kind::Tensors(elements) => Some(elements),
            _ => None,
        })
    }

    /// The value as the op takes it, if it is of one of this parameter's kinds.
    pub fn admit(&self, value: &Attr) -> Option<Attr> {
        let all = |items: &[Attr], test: fn(&Attr) -> bool| items.iter().all(test);
        self.kinds.iter().find_map(|kind| {
            let fits = match (kind, value) {
                (Kind::Float | Kind::Floats, Attr::Int(n)) => return Some(Attr::Float(*n as f64)),
                (Kind::Floats, Attr::List(items)) => {
                    let float = |item| self.admit(item).filter(|x| matches!(x, Attr::Float(_)));
                    return items
                        .iter()
                        .map(float)
                        .collect::<Option<_>>()
                        .map(Attr::List);
                }
                (Kind::Sizes(count), Attr::List(items)) => {
                    all(items, |item| matches!(item, Attr::Int(_) | Attr::None))
                        && items.len() == *count
                }
                (Kind::DType, Attr::Str(name)) => return DType::parse(name).map(Attr::DType),
                (Kind::Ints(count), Attr::List(items)) => {
                    all(items, |item| matches!(item, Attr::Int(_)))
                        && count.is_none_or(|count| items.len() == count || items.len() == 1)
                }
                (Kind::Tensors(_), Attr::List(items)) => {
                    !items.is_empty() && all(items, |item| matches!(item, Attr::Tensor(_)))
                }
                (Kind::Word(word), Attr::Str(text)) => word == text,
                (Kind::Tensor(_), Attr::Tensor(_))
                | (Kind::Int | Kind::Ints(_), Attr::Int(_))
                | (Kind::Float | Kind::Floats, Attr::Float(_))
                | (Kind::DType, Attr::DType(_))
                | (Kind::Bool, Attr::Bool(_)) => true,
                _ => false,
            };
            fits.then(|| value.clone())
        })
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
            Self::Float => write!(f, "a number"),
            Self::Floats => write!(f, "a number or a list of numbers"),
            Self::Bool => write!(f, "true or false"),
            Self::DType => write!(f, "a dtype"),
            Self::Word(word) => write!(f, "`{word}`"),
        }
    }
}

pub fn parse(signature: &'static str) -> Vec<Param> {
    let mut positional = true;
    let mut params = Vec::<Param>::new();
    for part in signature.split(',').map(str::trim) {
        if part == "/" {
            params.iter_mut().for_each(|param| param.positional = true);
            continue;
        }
        let Some((name, rest)) = part.split_once(": ") else {
            assert_eq!(part, "*", "in the signature `{signature}`");
            positional = false;
            continue;
        };
        let (kinds, default) = rest
            .split_once(" = ")
            .map_or((rest, None), |(k, d)| (k, Some(d)));
        let kinds: Vec<_> = kinds.split(" | ").map(kind).collect();
        let default = default.map(|text| literal(text, &kinds));
        params.push(Param {
            name,
            positional: positional && default.is_none(),
            kinds,
            default,
        });
    }
    params
}

fn kind(text: &'static str) -> Kind {
    let elements = |name| match name {
        "Tensor" => Some(Elements::Floating),
        "AnyTensor" => Some(Elements::Any),
        "Constant" => Some(Elements::Constant),
        "Index" => Some(Elements::Index),
        "Mask" => Some(Elements::Mask),
        _ => None,
    };
    match (
        text,
        text.strip_suffix(']').and_then(|text| text.split_once('[')),
    ) {
        (_, Some(("int", count))) => Kind::Ints(count.parse().ok()),
        (_, Some(("size", count))) => count.parse().map_or(Kind::Word(text), Kind::Sizes),
        ("float[]", _) => Kind::Floats,
        (_, Some((name, _))) => elements(name).map_or(Kind::Word(text), Kind::Tensors),
        ("int", _) => Kind::Int,
        ("float", _) => Kind::Float,
        ("bool", _) => Kind::Bool,
        ("dtype", _) => Kind::DType,
        (name, _) => elements(name).map_or(Kind::Word(text), Kind::Tensor),
    }
}

fn literal(text: &'static str, kinds: &[Kind]) -> Attr {
    match text {
        _ if kinds.contains(&Kind::Word(text)) => Attr::Str(text.into()),
        "true" | "false" => Attr::Bool(text == "true"),
        _ if kinds[0] == Kind::Float => text.parse().map_or(Attr::None, Attr::Float),
        _ => text.parse().map_or(Attr::None, Attr::Int),
    }
}
