//! Spec files: from text to validated cases. `docs/specs.md` describes the format.
//!
//! A file is parsed into a tree of [`node::Node`]s. Each entry of its `cases` becomes a
//! [`Template`], which gives one tree for every combination of its matrix. [`read`] makes a case of
//! such a tree, and [`write`] goes the other way.

mod arithmetic;
mod custom;
mod document;
mod error;
pub mod files;
pub mod literal;
mod load;
mod matrix;
mod merge;
pub mod node;
mod parse;
pub mod read;
#[cfg(test)]
mod round_trip;
pub mod schema;
mod template;
pub mod tensor;
pub mod tolerance;
pub mod write;

pub use document::{Document, DocumentError};
pub use error::SpecError;
pub use load::Loaded;
pub use template::Template;
