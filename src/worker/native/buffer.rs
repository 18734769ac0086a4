//! One tensor of a native call, in guarded memory and perhaps packed.

use std::ffi::CString;

use super::abi::{Geometry, OpcheckTensor};
use super::form::Form;
use super::guard::{Guarded, POISON, Pattern, Watched};
use crate::base::words::grouped;
use crate::tensor::{Role, View, layout, numel, shape};
use crate::worker::Error;

pub struct Buffer {
    pub form: Form,
    memory: Guarded,
    /// What the kernel is given. It is boxed, so that a pointer to it survives a move of the buffer.
    descriptor: Box<OpcheckTensor>,
    /// Keeps alive what `descriptor` points to.
    _geometry: Geometry,
}

impl Buffer {
    /// A buffer for a kernel to fill.
    pub fn poisoned(form: Form, poison: Pattern) -> Result<Self, Error> {
        Self::within(form, 0, poison)
    }

    /// A buffer in a storage of at least this many bytes, which hold `poison`.
    fn within(form: Form, least_bytes: usize, poison: Pattern) -> Result<Self, Error> {
        let stored_shape = form.stored_shape();
        let strides = match &form.strides {
            Some(strides) => strides.clone(),
            None => shape::strides(stored_shape),
        };
        let start = form.start * form.dtype.size();
        let bytes = start + layout::span(stored_shape, &strides) * form.dtype.size();
        let mut memory = Guarded::new(bytes.max(least_bytes), poison)?;
        let geometry = Geometry {
            shape: signed(&form.shape),
            stored_shape: signed(stored_shape),
            stored_strides: signed(&strides),
            format: match &form.packing {
                Some(packing) => Some(CString::new(packing.format)?),
                None => None,
            },
        };
        let descriptor =
            OpcheckTensor::new(&mut memory.bytes_mut()[start..], form.dtype, &geometry);
        Ok(Self {
            form,
            memory,
            descriptor: Box::new(descriptor),
            _geometry: geometry,
        })
    }

    /// A buffer for a kernel to read. `storage` is as the runner laid it out, and so not packed.
    pub fn filled(form: Form, storage: &[u8]) -> Result<Self, Error> {
        let mut buffer = Self::within(form, storage.len(), POISON)?;
        let size = buffer.form.dtype.size();
        let bytes = buffer.memory.bytes_mut();
        match &buffer.form.packing {
            None => bytes.copy_from_slice(storage),
            Some(packing) => {
                packing.pack(storage, size, bytes);
            }
        }
        Ok(buffer)
    }

    pub fn pointer(&mut self) -> *mut OpcheckTensor {
        &raw mut *self.descriptor
    }

    /// The bytes of the element at `offset`, which counts elements of the storage.
    fn element(&self, offset: usize) -> &[u8] {
        let size = self.form.dtype.size();
        &self.memory.bytes()[offset * size..][..size]
    }

    /// Where each element lies, in row-major order. The buffer must have no strides.
    fn offsets(&self) -> impl Iterator<Item = usize> {
        (0..numel(&self.form.shape)).map(|index| match &self.form.packing {
            Some(packing) => packing.offset(index),
            None => index,
        })
    }

    /// The storage as the runner lays it out.
    pub fn unpacked(&self) -> Vec<u8> {
        if self.form.packing.is_none() {
            return self.memory.bytes().into();
        }
        let elements = self.offsets().map(|offset| self.element(offset));
        elements.flatten().copied().collect()
    }

    /// The row-major indices of the elements that still hold `poison`, in order.
    pub fn holding(&self, poison: Pattern) -> Vec<usize> {
        let size = self.form.dtype.size();
        let mut indices = Vec::new();
        for (index, offset) in self.offsets().enumerate() {
            let mut bytes = (offset * size..).zip(self.element(offset));
            if bytes.all(|(position, byte)| *byte == poison[position % 2]) {
                indices.push(index);
            }
        }
        indices
    }

    /// What to say if the kernel faults on the fences around this buffer.
    pub fn watched(&self) -> Watched {
        let name = &self.form.name;
        let name = match name.role() {
            Role::After => name.subject(),
            Role::Output | Role::Gradient => name.as_str(),
        };
        Watched {
            addresses: self.memory.addresses(),
            message: format!("the kernel read or wrote far out of the bounds of `{name}`\n"),
        }
    }

    /// Describes a write to the margins around this buffer, if there was one.
    pub fn overrun(&self) -> Option<String> {
        let written = self.memory.overrun()?;
        let size = self.form.dtype.size();
        let first = written.start().div_euclid(size as isize);
        let last = written.end().div_euclid(size as isize);
        let place = if first == last {
            format!("element {first}")
        } else {
            format!("elements {first} to {last}")
        };
        let len = grouped(self.memory.bytes().len() / size);
        Some(format!(
            "the kernel wrote out of bounds, at {place} of a buffer of {len}"
        ))
    }

    /// Describes the elements of a packed format's padding that are not zero, if there are any.
    pub fn dirty_padding(&self) -> Option<String> {
        let packing = self.form.packing.as_ref()?;
        let stored = View {
            dtype: self.form.dtype,
            shape: &packing.stored,
            bytes: self.memory.bytes(),
        };
        packing.dirty_padding(stored, numel(&self.form.shape))
    }
}

fn signed(sizes: &[usize]) -> Vec<i64> {
    sizes.iter().map(|&size| size as i64).collect()
}
