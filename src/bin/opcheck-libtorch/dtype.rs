//! The protocol's dtype names, and tch's kinds.

use tch::Kind;

use crate::error::{Error, Result};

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
    let found = DTYPES
        .iter()
        .find(|entry| entry.0 == name)
        .map(|entry| entry.1);
    found.ok_or_else(|| Error::Unsupported(format!("libtorch has no dtype `{name}`")))
}

pub fn name(kind: Kind) -> Result<&'static str> {
    let found = DTYPES
        .iter()
        .find(|entry| entry.1 == kind)
        .map(|entry| entry.0);
    found.ok_or_else(|| Error::Unsupported(format!("opcheck has no dtype for a {kind:?} result")))
}
