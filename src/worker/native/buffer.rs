//! One tensor of a native call, in guarded memory and perhaps packed.

use std::ffi::CString;

use super::abi;
use super::guard::{Guarded, PATTERNS, Pattern};
use crate::base::words::{count, grouped};
use crate::tensor::packed::Packing;
use crate::tensor::{DType, numel, shape};
use crate::worker::Error;

#[derive(Clone)]
pub struct Form {
    /// What it is judged as: an output's name, `grad.NAME` or `after.NAME`.
    pub name: String,
    pub dtype: DType,
    pub shape: Vec<usize>,
    pub strides: Option<Vec<usize>>,
    pub packing: Option<Packing>,
}

pub struct Buffer {
    pub form: Form,
    pub memory: Guarded,
    /// What `described` points to.
    _parts: (Option<CString>, [Vec<i64>; 3]),
    described: Box<abi::Tensor>,
}

impl Buffer {
    /// For a kernel to fill.
    pub fn poisoned(form: Form, pattern: Pattern) -> Result<Self, Error> {
        let stored = form
            .packing
            .as_ref()
            .map_or(&form.shape, |packing| &packing.stored);
        let strides = form
            .strides
            .clone()
            .unwrap_or_else(|| shape::strides(stored));
        let bytes = crate::tensor::layout::span(stored, &strides) * form.dtype.size();
        let mut memory = Guarded::new(bytes, pattern)?;
        let signed = |sizes: &[usize]| sizes.iter().map(|&size| size as i64).collect::<Vec<_>>();
        let sizes = [signed(stored), signed(&strides), signed(&form.shape)];
        let format = form
            .packing
            .as_ref()
            .map(|packing| CString::new(packing.format))
            .transpose()?;
        let described = abi::Tensor::new(memory.bytes_mut(), form.dtype, &sizes, format.as_deref());
        Ok(Self {
            form,
            memory,
            _parts: (format, sizes),
            described: Box::new(described),
        })
    }

    /// `given` is the storage as the runner laid it out.
    pub fn filled(form: Form, given: &[u8]) -> Result<Self, Error> {
        let mut buffer = Self::poisoned(form, PATTERNS[0])?;
        let (size, to) = (buffer.form.dtype.size(), buffer.memory.bytes_mut());
        match &buffer.form.packing {
            None => to.copy_from_slice(given),
            Some(packing) => {
                to.fill(0);
                for (index, element) in given.chunks(size).enumerate() {
                    to[packing.offset(index) * size..][..size].copy_from_slice(element);
                }
            }
        }
        Ok(buffer)
    }

    pub fn pointer(&mut self) -> *mut abi::Tensor {
        &raw mut *self.described
    }

    fn element(&self, offset: usize) -> &[u8] {
        &self.memory.bytes()[offset * self.form.dtype.size()..][..self.form.dtype.size()]
    }

    /// Where each element lies, in row-major order. It has no strides.
    fn offsets(&self) -> impl Iterator<Item = usize> {
        let offset = |index| {
            self.form
                .packing
                .as_ref()
                .map_or(index, |own| own.offset(index))
        };
        (0..numel(&self.form.shape)).map(offset)
    }

    /// The storage as the runner lays it out.
    pub fn unpacked(&self) -> Vec<u8> {
        match self.form.packing {
            None => self.memory.bytes().into(),
            Some(_) => self
                .offsets()
                .flat_map(|offset| self.element(offset))
                .copied()
                .collect(),
        }
    }

    /// The row-major indices of the elements that still hold `pattern`.
    pub fn holding(&self, pattern: Pattern) -> Vec<usize> {
        let size = self.form.dtype.size();
        let holds = |offset: usize| {
            (offset * size..)
                .zip(self.element(offset))
                .all(|(at, byte)| *byte == pattern[at % 2])
        };
        self.offsets()
            .enumerate()
            .filter(|(_, offset)| holds(*offset))
            .map(|own| own.0)
            .collect()
    }

    pub fn overrun(&self) -> Option<String> {
        let ((first, last), size) = (self.memory.overrun()?, self.form.dtype.size() as isize);
        let (first, last) = (first.div_euclid(size), last.div_euclid(size));
        let place = if first == last {
            format!("element {first}")
        } else {
            format!("elements {first} to {last}")
        };
        let len = grouped(self.memory.bytes().len() / size as usize);
        Some(format!(
            "the kernel wrote out of bounds, at {place} of a buffer of {len}"
        ))
    }

    pub fn dirty_padding(&self) -> Option<String> {
        let packing = self.form.packing.as_ref()?;
        let mut is_padding = vec![true; numel(&packing.stored)];
        self.offsets().for_each(|offset| is_padding[offset] = false);
        let mut value = [0.0];
        let dirty: Vec<_> = (0..is_padding.len())
            .filter(|&offset| is_padding[offset])
            .filter(|&offset| {
                self.form.dtype.decode(self.element(offset), &mut value);
                value[0] != 0.0
            })
            .collect();
        let first = shape::coordinates(*dirty.first()?, &packing.stored);
        let (elements, format) = (count(dirty.len(), "element"), packing.format);
        Some(format!(
            "the {format} padding is not zero in {elements}, from {first:?} of {:?}",
            packing.stored
        ))
    }
}
