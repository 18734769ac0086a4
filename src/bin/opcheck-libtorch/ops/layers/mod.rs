//! The ops that networks are built of.

mod conv;
mod deform_conv;
mod linalg;
mod norm;
mod pool;

use super::Binding;

pub const FAMILIES: &[&[Binding]] = &[conv::OPS, linalg::OPS, norm::OPS, pool::OPS];
