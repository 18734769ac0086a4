//! Lays out a job's tensors in the inputs file.

use std::io;
use std::ops::Range;

use indexmap::IndexMap;
use rayon::prelude::*;

use super::Job;
use super::channel::Files;
use crate::base::digest::{checksum, fill_and_checksum};
use crate::case::Input;
use crate::protocol::{ALIGNMENT, OFFSET, Ready, STRIDED, WireTensor};
use crate::tensor::poison::Poison;
use crate::tensor::{DType, Layout, Tensor, layout, shape};

/// The bytes that one thread copies at a time.
const COPY_RUN: usize = 1 << 20;
/// The bytes of poison on each side of a storage in a guarded call. They hold a tile of 4,096
/// float32 elements.
const MARGIN: usize = 1 << 14;

#[derive(Clone, Copy)]
pub enum JobInput<'a> {
    /// A row-major tensor, which is copied.
    Tensor(&'a Tensor),
    /// A tensor that is generated in place, with zeros at the given row-major indices.
    Generated(&'a Input, &'a [usize]),
}

/// Where a tensor lies in the inputs file.
#[derive(Clone)]
pub struct Placed {
    pub dtype: DType,
    pub wire: WireTensor,
    pub(super) poison: Poison,
    /// The layout that was asked for, if the backend lacks it.
    pub fallback: Option<&'static str>,
    /// The checksum of the row-major elements. It is empty unless the call is guarded.
    pub content_checksum: String,
    /// The checksum of the bytes as they lie in the file. It is empty unless the call is guarded.
    pub storage_checksum: String,
}

/// A job's tensors by name.
pub type Placements = IndexMap<String, Placed>;

impl Placed {
    /// The bytes of its storage in the inputs file.
    pub(super) fn range(&self) -> Range<usize> {
        self.wire.offset..self.wire.offset + self.wire.bytes
    }

    /// The bytes of the margins before and after its storage.
    pub(super) fn margins(&self) -> [Range<usize>; 2] {
        let Range { start, end } = self.range();
        let margin = self.wire.margin;
        [start - margin..start, end..end + margin]
    }

    pub(super) fn strides(&self) -> Vec<usize> {
        let row_major = || shape::strides(&self.wire.shape);
        self.wire.strides.clone().unwrap_or_else(row_major)
    }

    /// The bytes from the start of its storage to the end of its last element.
    fn reach(&self) -> usize {
        (self.wire.start + layout::span(&self.wire.shape, &self.strides())) * self.dtype.size()
    }

    /// Whether its storage holds its row-major elements, and nothing else.
    pub(super) fn is_dense(&self) -> bool {
        self.wire.strides.is_none() && self.wire.start == 0 && self.wire.bytes == self.reach()
    }
}

/// Writes a job's tensors into the inputs file, in the layouts that the worker takes. Returns also
/// how far after them the job's other contents lie.
pub fn place(job: &Job, ready: &Ready, files: &mut Files) -> io::Result<(Placements, usize)> {
    let storages = storages(job, ready);
    let margin = if job.purpose.is_guarded() { MARGIN } else { 0 };
    let mut placements = Placements::new();
    for (&name, input) in &job.inputs {
        let mut placed = input.plan(ready);
        if job.buffer_of(name).is_some() && !can_share_buffers(ready) {
            placed.wire.strides = None;
            placed.fallback = Some("shared buffer");
        }
        placements.insert(name.into(), placed);
    }
    let mut used: usize = 0;
    for (place, members) in storages.iter().enumerate() {
        let offset = (used + margin).next_multiple_of(ALIGNMENT);
        let reaches = members.iter().map(|&name| placements[name].reach());
        let bytes = reaches.max().unwrap_or(0);
        for &name in members {
            let Placed {
                dtype,
                wire,
                poison,
                ..
            } = &mut placements[name];
            *poison = Poison::new(*dtype, place);
            wire.offset = offset;
            wire.bytes = bytes;
            wire.margin = margin;
        }
        used = offset + bytes + margin;
    }
    let shift = used.next_multiple_of(ALIGNMENT).max(ALIGNMENT);
    let other = job.sequence.as_ref().map(|sequence| &sequence.inputs);
    files.inputs_used = if other.is_some() { 2 * shift } else { used };
    files.inputs.grow(shift.max(files.inputs_used))?;

    let file = files.inputs.bytes_mut();
    for members in &storages {
        if let Some(other) = other {
            write_storage(other, members, &mut placements, &mut file[shift..]);
        }
        write_storage(&job.inputs, members, &mut placements, file);
    }
    mark_repeated(job, &mut placements);
    Ok((placements, shift))
}

fn can_share_buffers(ready: &Ready) -> bool {
    ready.has_layout(OFFSET) && ready.has_layout(STRIDED)
}

/// The names of the tensors in each storage. One that repeats another is in none.
fn storages<'a>(job: &Job<'a>, ready: &Ready) -> Vec<Vec<&'a str>> {
    let mut storages = Vec::<Vec<&str>>::new();
    for &name in job.inputs.keys() {
        if job.original_of(name).is_some() {
            continue;
        }
        let buffer = job.buffer_of(name);
        let is_shared = buffer.is_some() && can_share_buffers(ready);
        let mut earlier = storages.iter_mut();
        match earlier.find(|members| is_shared && job.buffer_of(members[0]) == buffer) {
            Some(members) => members.push(name),
            None => storages.push(vec![name]),
        }
    }
    storages
}

/// Gives each tensor that repeats another the place of that one.
fn mark_repeated(job: &Job, placements: &mut Placements) {
    for &name in job.inputs.keys() {
        if let Some(original) = job.original_of(name) {
            placements[original].wire.identity = job.inputs.get_index_of(original);
            placements[name] = placements[original].clone();
        }
    }
}

/// Writes the tensors of one storage, with poison around them. If it has margins, the call is
/// guarded, and the checksums are noted.
fn write_storage(
    inputs: &IndexMap<&str, JobInput>,
    members: &[&str],
    placements: &mut Placements,
    file: &mut [u8],
) {
    let first = &mut placements[members[0]];
    let is_guarded = first.wire.margin > 0;
    for margin in first.margins() {
        first.poison.of_margins().fill(&mut file[margin]);
    }
    let storage = &mut file[first.range()];
    if members.len() == 1 && first.is_dense() {
        if is_guarded {
            first.content_checksum = inputs[members[0]].fill_with_checksum(storage);
            first.storage_checksum = first.content_checksum.clone();
        } else {
            inputs[members[0]].fill(storage);
        }
        return;
    }
    first.poison.of_gaps().fill(storage);
    for &name in members {
        let placed = &mut placements[name];
        let row_major = inputs[name].to_tensor();
        let start = placed.wire.start * placed.dtype.size();
        layout::scatter(row_major.view(), &placed.strides(), &mut storage[start..]);
        if is_guarded {
            placed.content_checksum = checksum(row_major.bytes());
        }
    }
    if is_guarded {
        let of_storage = checksum(storage);
        for &name in members {
            placements[name].storage_checksum = of_storage.clone();
        }
    }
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
            Self::Generated(input, _) => input.source.dtype,
        }
    }

    fn shape(&self) -> &[usize] {
        match self {
            Self::Tensor(tensor) => &tensor.shape,
            Self::Generated(input, _) => &input.source.shape,
        }
    }

    /// Decides how the tensor will lie in its storage. A layout that the worker lacks becomes
    /// row-major.
    fn plan(&self, ready: &Ready) -> Placed {
        let mut placed = Placed {
            dtype: self.dtype(),
            wire: WireTensor {
                dtype: self.dtype().name().into(),
                shape: self.shape().to_vec(),
                ..WireTensor::default()
            },
            poison: Poison::new(self.dtype(), 0),
            fallback: None,
            content_checksum: String::new(),
            storage_checksum: String::new(),
        };
        let Self::Generated(input, _) = self else {
            return placed;
        };
        match &input.layout {
            Layout::Contiguous => {}
            Layout::Packed(format, c0) if ready.has_layout(format) => {
                placed.wire.format = Some((*format).into());
                placed.wire.c0 = *c0;
            }
            Layout::Packed(format, _) => placed.fallback = Some(format),
            strided if ready.has_layout(STRIDED) => {
                placed.wire.strides = strided.strides(self.shape());
            }
            strided => placed.fallback = Some(strided.name()),
        }
        if input.offset > 0 && input.source.len() > 0 {
            if ready.has_layout(OFFSET) {
                placed.wire.start = input.offset;
            } else {
                placed.wire.strides = None;
                placed.fallback = Some(OFFSET);
            }
        }
        placed
    }

    /// Writes the row-major elements.
    fn fill(&self, bytes: &mut [u8]) {
        match self {
            Self::Tensor(tensor) => bytes
                .par_chunks_mut(COPY_RUN)
                .zip(tensor.bytes().par_chunks(COPY_RUN))
                .for_each(|(to, from)| to.copy_from_slice(from)),
            Self::Generated(Input { source, .. }, zeros) => {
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
        if let Self::Generated(Input { source, .. }, []) = self
            && source.broadcast.is_empty()
        {
            let size = source.dtype.size();
            return fill_and_checksum(bytes, |offset, run| source.fill_plain(offset / size, run));
        }
        self.fill(bytes);
        checksum(bytes)
    }
}
