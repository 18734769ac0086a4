//! Spec files: from text to validated cases. `docs/specs.md` describes the format.
//!
//! Each spec of a file is parsed into a tree of [`node::Node`]s. Each of its `cases` becomes a
//! [`Template`], which gives one tree for every combination of its matrix. [`read`] makes a case of
//! such a tree, and [`write`] goes the other way.

mod arithmetic;
pub mod attr;
mod custom;
mod document;
mod error;
pub mod files;
mod json;
pub mod literal;
mod load;
mod matrix;
mod merge;
pub mod node;
mod parse;
mod quantize;
pub mod read;
#[cfg(test)]
mod round_trip;
mod rule_names;
mod scalar;
pub mod schema;
mod template;
pub mod tensor;
pub mod tolerance;
mod tuple;
pub mod write;

pub use document::{Document, DocumentError, Spec};
pub use error::{Diagnostic, SpecError};
pub use load::Loaded;
pub use template::Template;
