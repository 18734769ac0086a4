//! What a tensor is judged against.

use crate::ops::bound::precision::Bound;
use crate::tensor::{DType, TensorName, View};

/// One tensor of a golden.
#[derive(Clone, Copy)]
pub struct Expected<'a> {
    pub name: &'a TensorName,
    /// What the kernel must return.
    pub dtype: DType,
    pub values: View<'a>,
    pub bound: Bound<'a>,
    /// The error that the `peer` rule allows a multiple of.
    pub peer: Option<f64>,
}
