//! What a tensor is judged against.

use crate::ops::bound::precision::Bound;
use crate::tensor::{DType, TensorName, View};

/// The right values of one tensor, and how far rounding may take a kernel from them.
#[derive(Clone, Copy)]
pub struct Expected<'a> {
    pub name: &'a TensorName,
    /// The dtype that the kernel must return. `values` may be in a wider one.
    pub dtype: DType,
    pub values: View<'a>,
    pub bound: Bound<'a>,
    /// The error that the `peer` rule allows a multiple of.
    pub peer: Option<f64>,
}

impl<'a> Expected<'a> {
    /// Values that came with the case. They are in the kernel's dtype, and have no bound.
    pub(super) fn given(name: &'a TensorName, values: View<'a>) -> Self {
        Self {
            name,
            dtype: values.dtype,
            values,
            bound: Bound::default(),
            peer: None,
        }
    }
}
