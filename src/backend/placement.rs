//! Lays out a job's tensors in the inputs file.

use std::io;
use std::ops::Range;

use indexmap::IndexMap;
use rayon::prelude::*;

use super::Job;
use super::channel::Files;
use crate::base::digest::{checksum, fill_and_checksum};
use crate::protocol::{ALIGNMENT, Ready, WireTensor};
use crate::tensor::{DType, Layout, Source, Tensor, layout, numel};

/// The bytes that one thread copies at a time.
const COPY_RUN: usize = 1 << 20;

#[derive(Clone, Copy)]
pub enum JobInput<'a> {
    /// A row-major tensor, which is copied.
    Tensor(&'a Tensor),
    /// A tensor that is generated in place, with zeros at the given row-major indices.
    Source(&'a Source, &'a Layout, &'a [usize]),
}

/// Where a tensor lies in the inputs file.
pub struct Placed {
    pub dtype: DType,
    pub wire: WireTensor,
    /// The layout that was asked for, if the backend lacks it.
    pub fallback: Option<&'static str>,
    /// The checksum of the row-major elements. It is empty unless the call is guarded.
    pub content_checksum: String,
    /// The checksum of the bytes as they lie in the file. It is empty unless the call is guarded.
    pub storage_checksum: String,
}

impl Placed {
    /// Its bytes in the inputs file.
    pub(super) fn range(&self) -> Range<usize> {
        self.wire.offset..self.wire.offset + self.wire.bytes
    }
}

/// Writes a job's tensors into the inputs file, in the layouts that the worker takes.
pub fn place(job: &Job, ready: &Ready, files: &mut Files) -> io::Result<IndexMap<String, Placed>> {
    let mut placements = IndexMap::new();
    let mut used: usize = 0;
    for (&name, input) in &job.inputs {
        let placed = input.plan(ready, used.next_multiple_of(ALIGNMENT));
        used = placed.range().end;
        placements.insert(name.to_owned(), placed);
    }
    let file_size = used.next_multiple_of(ALIGNMENT).max(ALIGNMENT);
    files.inputs.grow(file_size)?;
    files.inputs_used = used;

    for (input, placed) in job.inputs.values().zip(placements.values_mut()) {
        let storage = &mut files.inputs.bytes_mut()[placed.range()];
        input.write(placed, storage, job.purpose.is_guarded());
    }
    Ok(placements)
}

impl JobInput<'_> {
    /// The row-major elements that a worker gets.
    pub fn to_tensor(self) -> Tensor {
        let mut tensor = Tensor::zeros(self.dtype(), self.shape());
        self.fill(tensor.bytes_mut());
        tensor
    }

    fn dtype(&self) -> DType {
        match self {
            Self::Tensor(tensor) => tensor.dtype,
            Self::Source(source, ..) => source.dtype,
        }
    }

    fn shape(&self) -> &[usize] {
        match self {
            Self::Tensor(tensor) => &tensor.shape,
            Self::Source(source, ..) => &source.shape,
        }
    }

    fn layout(&self) -> &Layout {
        match self {
            Self::Tensor(_) => &Layout::Contiguous,
            Self::Source(_, layout, _) => layout,
        }
    }

    /// Decides how the tensor will lie at `offset`. A layout that the worker lacks becomes
    /// row-major.
    fn plan(&self, ready: &Ready, offset: usize) -> Placed {
        let dtype = self.dtype();
        let shape = self.shape();
        let worker_has = |layout: &str| ready.layouts.iter().any(|known| known == layout);
        let mut wire = WireTensor {
            dtype: dtype.name().into(),
            shape: shape.to_vec(),
            offset,
            ..WireTensor::default()
        };
        let mut fallback = None;
        match self.layout() {
            Layout::Contiguous => {}
            packed @ Layout::Packed(format, c0) => {
                if worker_has(format) {
                    wire.format = Some((*format).into());
                    wire.c0 = *c0;
                } else {
                    fallback = Some(packed.name());
                }
            }
            strided => {
                if worker_has("strided") {
                    wire.strides = strided.strides(shape);
                } else {
                    fallback = Some(strided.name());
                }
            }
        }
        let elements = match &wire.strides {
            Some(strides) => layout::span(shape, strides),
            None => numel(shape),
        };
        wire.bytes = elements * dtype.size();
        Placed {
            dtype,
            wire,
            fallback,
            content_checksum: String::new(),
            storage_checksum: String::new(),
        }
    }

    /// Writes the tensor as it was planned. For a guarded call, it notes the checksums in `placed`.
    fn write(&self, placed: &mut Placed, storage: &mut [u8], is_guarded: bool) {
        match &placed.wire.strides {
            None if is_guarded => {
                placed.content_checksum = self.fill_with_checksum(storage);
                placed.storage_checksum = placed.content_checksum.clone();
            }
            None => self.fill(storage),
            Some(strides) if is_guarded => {
                let mut row_major = Tensor::zeros(self.dtype(), self.shape());
                placed.content_checksum = self.fill_with_checksum(row_major.bytes_mut());
                layout::scatter(row_major.view(), strides, storage);
                placed.storage_checksum = checksum(storage);
            }
            Some(strides) => layout::scatter(self.to_tensor().view(), strides, storage),
        }
    }

    /// Writes the row-major elements.
    fn fill(&self, bytes: &mut [u8]) {
        match self {
            Self::Tensor(tensor) => bytes
                .par_chunks_mut(COPY_RUN)
                .zip(tensor.bytes().par_chunks(COPY_RUN))
                .for_each(|(to, from)| to.copy_from_slice(from)),
            Self::Source(source, _, zeros) => {
                source.fill(0, bytes);
                let size = source.dtype.size();
                for index in *zeros {
                    bytes[index * size..][..size].fill(0);
                }
            }
        }
    }

    /// Writes the row-major elements, and returns their checksum.
    fn fill_with_checksum(&self, bytes: &mut [u8]) -> String {
        // Where each run can be generated alone, it is summed while it is still in the cache.
        if let Self::Source(source, _, []) = self
            && source.broadcast.is_empty()
        {
            let size = source.dtype.size();
            return fill_and_checksum(bytes, |offset, run| source.fill_plain(offset / size, run));
        }
        self.fill(bytes);
        checksum(bytes)
    }
}
