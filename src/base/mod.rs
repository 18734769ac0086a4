//! Helpers that know nothing of tensors.

pub mod digest;
pub mod files;
pub mod interrupt;
pub mod memory;
pub mod paths;
pub mod watched;
pub mod words;
