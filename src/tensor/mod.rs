//! Element types, layouts and the data that fills them.

mod convert;
pub mod dtype;
pub mod file;
mod float;
pub mod generate;
pub mod layout;
mod name;
pub mod nibbles;
pub mod npy;
pub mod packed;
pub mod poison;
pub mod quantize;
pub mod shape;
pub mod source;

use std::borrow::Cow;

use rayon::prelude::*;

pub use convert::widen_to_singles;
pub use dtype::{DType, UnknownDType};
pub use layout::Layout;
pub use name::{Role, TensorName};
pub use shape::numel;
pub use source::{Recipe, Source};

/// The number of elements in one unit of parallel work.
pub const CHUNK: usize = 1 << 16;

/// A row-major tensor that owns its memory.
#[derive(Debug, Clone)]
pub struct Tensor {
    pub dtype: DType,
    pub shape: Vec<usize>,
    /// The bytes, held as `f64` so that a float64 tensor can be read in place.
    words: Vec<f64>,
}

impl Tensor {
    pub fn zeros(dtype: DType, shape: &[usize]) -> Self {
        let words = vec![0.0; (numel(shape) * dtype.size()).div_ceil(8)];
        Self {
            dtype,
            shape: shape.to_vec(),
            words,
        }
    }

    /// A float64 tensor of these values.
    pub fn from_values(shape: &[usize], values: Vec<f64>) -> Self {
        debug_assert_eq!(numel(shape), values.len());
        Self {
            dtype: DType::F64,
            shape: shape.to_vec(),
            words: values,
        }
    }

    /// A flat float64 tensor with the values of several tensors, end to end.
    pub fn joined<'a>(parts: impl IntoIterator<Item = &'a Self>) -> Self {
        let values: Vec<_> = parts
            .into_iter()
            .flat_map(|part| part.values().into_owned())
            .collect();
        Self::from_values(&[values.len()], values)
    }

    pub fn len(&self) -> usize {
        numel(&self.shape)
    }

    pub fn bytes(&self) -> &[u8] {
        &bytemuck::cast_slice(&self.words)[..self.len() * self.dtype.size()]
    }

    pub fn bytes_mut(&mut self) -> &mut [u8] {
        let size = self.len() * self.dtype.size();
        &mut bytemuck::cast_slice_mut(&mut self.words)[..size]
    }

    pub fn view(&self) -> View<'_> {
        View {
            dtype: self.dtype,
            shape: &self.shape,
            bytes: self.bytes(),
        }
    }

    /// The elements as `f64`. Those of a float64 tensor are not copied.
    pub fn values(&self) -> Cow<'_, [f64]> {
        match self.dtype {
            DType::F64 => Cow::Borrowed(&self.words),
            _ => Cow::Owned(self.view().to_values()),
        }
    }

    pub fn into_values(self) -> Vec<f64> {
        match self.dtype {
            DType::F64 => self.words,
            _ => self.view().to_values(),
        }
    }

    /// Floating tensors become float64. Integers only get a byte each: they index, or must be exact.
    pub fn widened(self) -> Self {
        if self.dtype.is_float() && self.dtype != DType::F64 {
            Self::from_values(&self.shape, self.view().to_values())
        } else if nibbles::carrier(self.dtype).is_some() {
            self.cast(npy::holding(self.dtype))
        } else {
            self
        }
    }

    pub fn cast(&self, dtype: DType) -> Self {
        let mut cast = Self::zeros(dtype, &self.shape);
        dtype.encode(&self.values(), cast.bytes_mut());
        cast
    }

    /// A float64 tensor of `f(index, value)`.
    pub fn map(&self, f: impl Fn(usize, f64) -> f64 + Sync) -> Self {
        let values = self.values();
        let mapped = values
            .par_iter()
            .with_min_len(CHUNK)
            .enumerate()
            .map(|(i, &v)| f(i, v));
        Self::from_values(&self.shape, mapped.collect())
    }
}

/// A row-major tensor in borrowed memory.
#[derive(Debug, Clone, Copy)]
pub struct View<'a> {
    pub dtype: DType,
    pub shape: &'a [usize],
    pub bytes: &'a [u8],
}

impl View<'_> {
    pub fn len(&self) -> usize {
        match self.dtype.size() {
            // The elements are strings.
            0 => numel(self.shape),
            size => self.bytes.len() / size,
        }
    }

    /// The bytes of `count` elements from `start`.
    pub fn raw(&self, start: usize, count: usize) -> &[u8] {
        &self.bytes[start * self.dtype.size()..][..count * self.dtype.size()]
    }

    /// Fills `out` with the values from index `start` on.
    pub fn read(&self, start: usize, out: &mut [f64]) {
        self.dtype.decode(self.raw(start, out.len()), out);
    }

    pub fn at(&self, index: usize) -> f64 {
        let mut value = [0.0];
        self.read(index, &mut value);
        value[0]
    }

    pub fn to_values(self) -> Vec<f64> {
        if let (DType::F64, Ok(values)) = (self.dtype, bytemuck::try_cast_slice(self.bytes)) {
            return values.to_vec();
        }
        let mut values = vec![0.0; self.len()];
        values
            .par_chunks_mut(CHUNK)
            .enumerate()
            .for_each(|(i, out)| self.read(i * CHUNK, out));
        values
    }

    pub fn to_tensor(self) -> Tensor {
        let mut tensor = Tensor::zeros(self.dtype, self.shape);
        tensor.bytes_mut().copy_from_slice(self.bytes);
        tensor
    }
}
