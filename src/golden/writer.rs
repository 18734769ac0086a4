//! Turns the reference's results into the files of an entry, a piece at a time.

use std::collections::HashMap;
use std::fs::File;
use std::io::{self, Write};
use std::path::{Path, PathBuf};

use multiversion::multiversion;
use rayon::prelude::*;

use super::entry::{Blob, Golden};
use super::error::{Damage, MakeError};
use super::manifest::{Manifest, TensorRecord};
use super::store;
use crate::base::digest::Checksum;
use crate::case::Case;
use crate::ops::bound::extra::ExtraEncoder;
use crate::ops::bound::plane::{self, Encoder};
use crate::ops::bound::{Arith, BoundParams, Errors, NO_VERDICT};
use crate::tensor::{CHUNK, DType, Role, Tensor, TensorName, npy, numel};

/// The bytes that a plane of a bound takes for each block of elements.
const BYTES_PER_BLOCK: usize = 4;
/// The signs of about this many elements of each piece are counted.
const SIGN_SAMPLES: usize = 4096;

/// About how many bytes a case's golden takes, if that can be told without its reference.
pub fn estimate(case: &Case) -> Option<u64> {
    let mut bytes = 0;
    for output in case.outputs.as_ref()? {
        bytes += estimate_tensor(output.dtype, numel(&output.shape));
    }
    for name in case.wrt().iter().map(String::as_str).chain(case.updated()) {
        let source = &case.inputs[name].source;
        bytes += estimate_tensor(source.dtype, source.len());
    }
    Some(bytes)
}

fn estimate_tensor(dtype: DType, len: usize) -> u64 {
    let mut bytes = len * file_dtype(dtype, false).size();
    if dtype.is_float() {
        bytes += BYTES_PER_BLOCK * len.div_ceil(plane::block_size(len));
    }
    bytes as u64
}

/// The dtype of a tensor's file. `wide` is for values that the usual one has been found not to hold.
fn file_dtype(dtype: DType, wide: bool) -> DType {
    if dtype == DType::I64 && !wide {
        DType::I32
    } else if !dtype.is_float() {
        npy::holding(dtype)
    } else if wide || dtype == DType::F64 || dtype.is_code() {
        // A rounding on the way could put a value on the boundary between two codes.
        DType::F64
    } else {
        DType::F32
    }
}

/// An entry that is being made. Its files go into a draft's folder, or without one, into memory.
pub struct Sink<'a> {
    folder: Option<&'a Path>,
    pub manifest: Manifest,
    /// The finished files, by name.
    blobs: HashMap<String, Blob>,
}

/// A `.npy` file that is being written.
struct OpenFile {
    name: String,
    destination: Destination,
    checksum: Checksum,
}

enum Destination {
    Disk { file: File, path: PathBuf },
    Memory(Vec<u8>),
}

impl OpenFile {
    fn write(&mut self, bytes: &[u8]) -> io::Result<()> {
        self.checksum.update(bytes);
        match &mut self.destination {
            Destination::Disk { file, .. } => file.write_all(bytes),
            Destination::Memory(held) => held.write_all(bytes),
        }
    }
}

impl<'a> Sink<'a> {
    pub fn new(folder: Option<&'a Path>, manifest: Manifest) -> Self {
        Self {
            folder,
            manifest,
            blobs: HashMap::new(),
        }
    }

    /// Writes a whole file, and returns its name.
    pub fn put(
        &mut self,
        stem: &str,
        dtype: DType,
        shape: &[usize],
        bytes: &[u8],
    ) -> io::Result<String> {
        let mut file = self.create(stem, dtype, shape)?;
        file.write(bytes)?;
        self.close(file)
    }

    pub fn into_golden(self) -> Result<Golden, Damage> {
        Golden::new(self.manifest, self.blobs)
    }

    /// Begins a file, with its header.
    fn create(&self, stem: &str, dtype: DType, shape: &[usize]) -> io::Result<OpenFile> {
        let name = format!("{stem}.npy");
        let destination = match self.folder {
            Some(folder) => {
                let path = folder.join(&name);
                let file = File::create_new(&path)?;
                Destination::Disk { file, path }
            }
            None => Destination::Memory(Vec::new()),
        };
        let mut file = OpenFile {
            name,
            destination,
            checksum: Checksum::default(),
        };
        file.write(&npy::header(dtype, shape)?)?;
        Ok(file)
    }

    /// Enters a finished file in the manifest, and returns its name.
    fn close(&mut self, file: OpenFile) -> io::Result<String> {
        let blob = match file.destination {
            Destination::Disk { path, .. } => store::load(&path)?,
            Destination::Memory(held) => Blob::Held(held),
        };
        let checksum = file.checksum.finish();
        self.manifest.files.insert(file.name.clone(), checksum);
        self.blobs.insert(file.name.clone(), blob);
        Ok(file.name)
    }
}

/// Writes one tensor and its bound, from runs of elements that arrive in order.
pub struct Writer {
    name: TensorName,
    /// The dtype that a kernel must return.
    dtype: DType,
    file_dtype: DType,
    file: OpenFile,
    work_plane: Encoder,
    stored_plane: Encoder,
    extra: ExtraEncoder,
    /// Whether neighbours share the codes of a plane.
    has_blocks: bool,
    /// How many elements have come so far.
    written: usize,
    /// The parameters that hold for all the runs so far.
    params: Option<BoundParams>,
    signs: SignCount,
    /// Room for a run in the file's dtype, which is kept from run to run.
    buffer: Vec<u8>,
}

impl Writer {
    /// With `wide`, the file has the wider of the dtypes that may hold the tensor.
    pub fn new(
        sink: &Sink,
        name: TensorName,
        dtype: DType,
        shape: &[usize],
        wide: bool,
    ) -> io::Result<Self> {
        let file_dtype = file_dtype(dtype, wide);
        Ok(Self {
            file: sink.create(name.as_str(), file_dtype, shape)?,
            name,
            dtype,
            file_dtype,
            work_plane: Encoder::new(numel(shape)),
            stored_plane: Encoder::new(numel(shape)),
            extra: ExtraEncoder::new(numel(shape)),
            has_blocks: plane::block_size(numel(shape)) > 1,
            written: 0,
            params: None,
            signs: SignCount::default(),
            buffer: Vec::new(),
        })
    }

    /// The dtype that a kernel must return.
    pub fn dtype(&self) -> DType {
        self.dtype
    }

    /// Appends the next run of elements, with their errors.
    pub fn push(&mut self, run: &Tensor, errors: Errors) -> Result<(), MakeError> {
        let values = run.values();
        if run.dtype == self.file_dtype {
            self.file.write(run.bytes())?;
        } else {
            self.convert_and_write(&values)?;
        }
        self.signs.sample(&values);

        // The bound is fitted to the values as they will be read, which may have underflowed.
        if self.file_dtype == DType::F32 && any(&values, underflows_float32) {
            let as_read: Vec<_> = values.iter().map(|&x| DType::F32.round(x)).collect();
            self.push_bound(&as_read, errors);
        } else {
            self.push_bound(&values, errors);
        }
        Ok(())
    }

    /// Finishes the files, and enters the tensor in the manifest.
    pub fn finish(self, sink: &mut Sink) -> io::Result<()> {
        let name = self.name;
        let file = sink.close(self.file)?;
        let work = put_plane(sink, &format!("{name}-work"), self.work_plane)?;
        let stored = put_plane(sink, &format!("{name}-stored"), self.stored_plane)?;
        let mut extra = None;
        if let Some(codes) = self.extra.finish() {
            let bytes = bytemuck::cast_slice(&codes);
            extra = Some(sink.put(&format!("{name}-extra"), DType::U16, &[codes.len()], bytes)?);
        }
        sink.manifest.tensors.push(TensorRecord {
            name,
            dtype: self.dtype,
            file,
            work,
            stored,
            extra,
            traits: self.params.unwrap_or_default().finite(),
            coherence: self.signs.coherence(),
            peer: None,
        });
        Ok(())
    }

    fn convert_and_write(&mut self, values: &[f64]) -> Result<(), MakeError> {
        let dtype = self.file_dtype;
        let is_too_narrow = match dtype {
            DType::F32 => any(values, |x| (x as f32).is_finite() != x.is_finite()),
            DType::I32 => any(values, |x| f64::from(x as i32) != x),
            _ => false,
        };
        if is_too_narrow {
            return Err(MakeError::TooNarrow(self.name.clone()));
        }
        self.buffer.resize(values.len() * dtype.size(), 0);
        values
            .par_chunks(CHUNK)
            .zip(self.buffer.par_chunks_mut(CHUNK * dtype.size()))
            .for_each(|(values, bytes)| dtype.encode(values, bytes));
        Ok(self.file.write(&self.buffer)?)
    }

    fn push_bound(&mut self, values: &[f64], mut errors: Errors) {
        self.params = Some(match self.params {
            Some(so_far) => so_far.join(errors.traits),
            None => errors.traits,
        });
        // Where the two roundoffs are one, so are the two planes.
        let arith = Arith::of(self.dtype);
        let has_one_roundoff = arith.storage.unit == arith.working.unit;
        if has_one_roundoff && !errors.traits.inferred && !errors.stored.is_empty() {
            errors.work.resize(values.len(), 0.0);
            let stored = std::mem::take(&mut errors.stored);
            for (work, stored) in errors.work.iter_mut().zip(stored) {
                // Adding an error that is not finite would spoil the marker.
                *work += if *work == NO_VERDICT { 0.0 } else { stored };
            }
        }
        for (index, &room) in errors.extra.iter().enumerate() {
            self.extra.allow(self.written + index, room);
        }
        self.set_waivers_apart(&mut errors.work, values);
        self.set_waivers_apart(&mut errors.stored, values);
        push_plane(&mut self.work_plane, &errors.work, values);
        push_plane(&mut self.stored_plane, &errors.stored, values);
        self.written += values.len();
    }

    /// An error that is not finite waives its element, unless that would let an output's NaN or
    /// infinity go missing: see [`NO_VERDICT`]. In a plane, it would waive its whole block.
    fn set_waivers_apart(&mut self, errors: &mut [f64], values: &[f64]) {
        if !any(errors, |error| !error.is_finite()) {
            return;
        }
        let is_gradient = self.name.role() == Role::Gradient;
        for (index, (error, value)) in errors.iter_mut().zip(values).enumerate() {
            if error.is_finite() {
                continue;
            }
            let is_waived = is_gradient || value.is_finite() || *error == NO_VERDICT;
            *error = 0.0;
            if is_waived && self.has_blocks {
                self.extra.allow(self.written + index, f64::INFINITY);
            } else if is_waived {
                *error = f64::INFINITY;
            }
        }
    }
}

fn push_plane(encoder: &mut Encoder, errors: &[f64], values: &[f64]) {
    if errors.is_empty() {
        encoder.skip(values);
    } else {
        encoder.push(errors, values);
    }
}

/// Writes a plane, and returns the name of its file. A plane of zeros gets none.
fn put_plane(sink: &mut Sink, stem: &str, encoder: Encoder) -> io::Result<Option<String>> {
    let Some(codes) = encoder.finish() else {
        return Ok(None);
    };
    let file = sink.put(stem, codes.dtype, &codes.shape, codes.bytes())?;
    Ok(Some(file))
}

/// Whether any value meets a condition. A chunk is never left early, so that its loop vectorises.
fn any(values: &[f64], condition: impl Fn(f64) -> bool + Sync + Copy) -> bool {
    let chunks = values.par_chunks(CHUNK);
    chunks.any(|chunk| any_in_chunk(chunk, condition))
}

#[multiversion(targets("x86_64+avx2"))]
fn any_in_chunk<F: Fn(f64) -> bool>(chunk: &[f64], condition: F) -> bool {
    let mut found = 0_u64;
    for &x in chunk {
        found |= u64::from(condition(x));
    }
    found != 0
}

fn underflows_float32(x: f64) -> bool {
    (x != 0.0) & (x.abs() < f64::from(f32::MIN_POSITIVE))
}

/// The signs of a sample of a tensor's elements.
#[derive(Default)]
struct SignCount {
    sum: f64,
    /// How many of the elements have a sign. Zeros and NaNs have none.
    count: f64,
}

impl SignCount {
    fn sample(&mut self, values: &[f64]) {
        // An odd stride does not fall in step with an axis whose length is a power of two.
        let stride = (values.len() / SIGN_SAMPLES + 1) | 1;
        for x in values.iter().step_by(stride) {
            if x.abs() > 0.0 {
                self.sum += x.signum();
                self.count += 1.0;
            }
        }
    }

    /// It is 1 if the elements all have one sign, and near 0 if their signs are random.
    fn coherence(&self) -> f64 {
        self.sum.abs() / self.count.max(1.0)
    }
}
