//! An input of four-bit elements, as the bytes that a kernel gets.

use super::Input;
use crate::tensor::{Layout, Recipe, Source, nibbles};

impl Input {
    /// The axis whose neighbours share bytes, if its shape and layout have one.
    pub(super) fn packing_axis(&self) -> Option<usize> {
        if matches!(self.layout, Layout::Packed(..)) || !self.offset.is_multiple_of(2) {
            return None;
        }
        let shape = &self.source.shape;
        let strides = self.layout.strides_or_row_major(shape);
        let has_pairs = |&axis: &usize| strides[axis] == 1 && shape[axis].is_multiple_of(2);
        let axis = (0..shape.len()).rev().find(has_pairs)?;
        // A single column is row-major too, but its kernel expects pairs within rows.
        if self.layout == Layout::Contiguous && axis + 1 != shape.len() {
            return None;
        }
        let starts_bytes = |other: usize| shape[other] < 2 || strides[other].is_multiple_of(2);
        let mut others = (0..shape.len()).filter(|&other| other != axis);
        others.all(starts_bytes).then_some(axis)
    }

    /// It is `None` for an input whose elements fill their bytes.
    pub fn packed(&self) -> Option<Self> {
        let carrier = nibbles::carrier(self.source.dtype)?;
        let axis = self.packing_axis()?;
        let mut layout = Layout::Contiguous;
        if let Some(mut strides) = self.layout.strides(&self.source.shape) {
            for stride in &mut strides {
                *stride = stride.div_ceil(2);
            }
            layout = Layout::Strides(strides);
        }
        let bytes = nibbles::pack(self.source.tensor().view(), axis);
        let source = Source {
            dtype: carrier,
            shape: nibbles::halved(&self.source.shape, axis),
            recipe: Recipe::Data(bytes.into()),
            ..self.source.clone()
        };
        Some(Self {
            source,
            layout,
            offset: self.offset / 2,
        })
    }
}
