//! Pointwise functions, reductions, and ops that move data.

mod activation;
mod reduce;

use super::Binding;

pub const FAMILIES: &[&[Binding]] = &[activation::OPS, reduce::OPS];
