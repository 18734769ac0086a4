//! The protocol's dtype names, and tch's kinds.

use tch::Kind;

use crate::error::{Result, Unsupported};

const DTYPES: [(&str, Kind); 12] = [
    ("float64", Kind::Double),
    ("float32", Kind::Float),
    ("float16", Kind::Half),
    ("bfloat16", Kind::BFloat16),
    ("float8_e4m3fn", Kind::Float8e4m3fn),
    ("float8_e5m2", Kind::Float8e5m2),
    ("int64", Kind::Int64),
    ("int32", Kind::Int),
    ("int16", Kind::Int16),
    ("int8", Kind::Int8),
    ("uint8", Kind::Uint8),
    ("bool", Kind::Bool),
];

pub fn kind(name: &str) -> Result<Kind> {
    match DTYPES.iter().find(|(known, _)| *known == name) {
        Some(&(_, kind)) => Ok(kind),
        None => Err(Unsupported::DType { name: name.into() }.into()),
    }
}

pub fn name(kind: Kind) -> Result<&'static str> {
    match DTYPES.iter().find(|(_, known)| *known == kind) {
        Some(&(name, _)) => Ok(name),
        None => Err(Unsupported::ResultKind { kind }.into()),
    }
}
