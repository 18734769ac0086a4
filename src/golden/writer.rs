//! Turns the reference's results into the files of an entry, a piece at a time.

use std::collections::HashMap;
use std::fs::File;
use std::io::{self, Write};
use std::path::Path;

use rayon::prelude::*;

use super::entry::Blob;
use super::manifest::{Described, Manifest};
use super::{MakeError, store};
use crate::base::digest::Checksum;
use crate::ops::Output;
use crate::ops::bound::plane::Encoder;
use crate::ops::bound::{Arith, BoundParams, Errors, NO_VERDICT};
use crate::tensor::{CHUNK, DType, Tensor, TensorName, npy, numel};

/// Where files go: into a draft's folder, or with none, into memory.
pub struct Sink<'a> {
    pub folder: Option<&'a Path>,
    pub manifest: Manifest,
    pub blobs: HashMap<String, Blob>,
}

enum Target {
    File(File),
    Memory(Vec<u8>),
}

/// One `.npy` file under way.
struct Stream {
    name: String,
    target: Target,
    sum: Checksum,
}

impl Stream {
    fn write(&mut self, bytes: &[u8]) -> io::Result<()> {
        self.sum.update(bytes);
        match &mut self.target {
            Target::File(file) => file.write_all(bytes),
            Target::Memory(held) => held.write_all(bytes),
        }
    }
}

impl Sink<'_> {
    fn begin(&self, stem: &str, dtype: DType, shape: &[usize]) -> io::Result<Stream> {
        let name = format!("{stem}.npy");
        let target = match self.folder {
            Some(folder) => Target::File(File::create_new(folder.join(&name))?),
            None => Target::Memory(Vec::new()),
        };
        let mut stream = Stream {
            name,
            target,
            sum: Checksum::default(),
        };
        stream.write(&npy::header(dtype, shape)?)?;
        Ok(stream)
    }

    fn end(&mut self, Stream { name, target, sum }: Stream) -> io::Result<String> {
        let blob = match target {
            Target::Memory(held) => Blob::Held(held),
            Target::File(_) => store::map(&self.folder.unwrap_or(Path::new("")).join(&name))?,
        };
        self.manifest.files.insert(name.clone(), sum.finish());
        self.blobs.insert(name.clone(), blob);
        Ok(name)
    }

    /// Writes a whole file, and returns its name.
    pub fn put(
        &mut self,
        stem: &str,
        dtype: DType,
        shape: &[usize],
        bytes: &[u8],
    ) -> io::Result<String> {
        let mut stream = self.begin(stem, dtype, shape)?;
        stream.write(bytes)?;
        self.end(stream)
    }
}

/// One tensor and its bound, from runs of elements that arrive in order.
pub struct Writer {
    tensor: Output,
    storage: DType,
    stream: Stream,
    planes: [Encoder; 2],
    traits: Option<BoundParams>,
    /// The sum of the elements' signs, and the number that have one.
    signs: (f64, f64),
    buffer: Vec<u8>,
}

/// The dtype of the file. `wide` is for values that the narrower one has been found not to hold.
pub fn storage(dtype: DType, wide: bool) -> DType {
    match dtype {
        DType::I64 if !wide => DType::I32,
        _ if !dtype.is_float() => dtype,
        _ if wide || dtype == DType::F64 => DType::F64,
        _ => DType::F32,
    }
}

impl Writer {
    pub fn new(sink: &Sink, tensor: Output, wide: bool) -> io::Result<Self> {
        let (storage, len) = (storage(tensor.dtype, wide), numel(&tensor.shape));
        Ok(Self {
            stream: sink.begin(&tensor.name, storage, &tensor.shape)?,
            tensor,
            storage,
            planes: [Encoder::new(len), Encoder::new(len)],
            traits: None,
            signs: (0.0, 0.0),
            buffer: Vec::new(),
        })
    }

    /// What a kernel must return.
    pub fn dtype(&self) -> DType {
        self.tensor.dtype
    }

    pub fn push(&mut self, run: &Tensor, errors: Errors) -> Result<(), MakeError> {
        let (values, storage) = (run.values(), self.storage);
        let fits = |&x: &f64| match storage {
            DType::F32 => (x as f32).is_finite() == x.is_finite(),
            DType::I32 => f64::from(x as i32) == x,
            _ => true,
        };
        if run.dtype == storage {
            self.stream.write(run.bytes())?;
        } else if values
            .par_chunks(CHUNK)
            .all(|chunk| chunk.iter().fold(true, |all, x| all & fits(x)))
        {
            self.buffer.resize(values.len() * storage.size(), 0);
            let chunks = values
                .par_chunks(CHUNK)
                .zip(self.buffer.par_chunks_mut(CHUNK * storage.size()));
            chunks.for_each(|(values, bytes)| storage.encode(values, bytes));
            self.stream.write(&self.buffer)?;
        } else {
            return Err(MakeError::Narrow(self.tensor.name.clone()));
        }
        let stride = values.len() / 4096 + 1;
        for x in values.iter().step_by(stride | 1).filter(|x| x.abs() > 0.0) {
            self.signs = (self.signs.0 + x.signum(), self.signs.1 + 1.0);
        }
        // The bound is fitted to the values as they will be read, which may have underflowed.
        let is_lost = |x: &f64| *x != 0.0 && x.abs() < f32::MIN_POSITIVE.into();
        match storage == DType::F32
            && values
                .par_chunks(CHUNK)
                .any(|chunk| chunk.iter().fold(false, |any, x| any | is_lost(x)))
        {
            true => self.push_bound(
                &values.iter().map(|&x| storage.round(x)).collect::<Vec<_>>(),
                errors,
            ),
            false => self.push_bound(&values, errors),
        }
        Ok(())
    }

    fn push_bound(
        &mut self,
        values: &[f64],
        Errors {
            mut work,
            mut stored,
            traits,
        }: Errors,
    ) {
        self.traits = Some(self.traits.map_or(traits, |known| known.join(traits)));
        let Arith { storage, working } = Arith::of(self.tensor.dtype);
        // Where the two roundoffs are one, so are the two planes.
        if storage.unit == working.unit && !traits.inferred && !stored.is_empty() {
            work.resize(values.len(), 0.0);
            work.iter_mut()
                .zip(std::mem::take(&mut stored))
                .for_each(|(work, stored)| {
                    *work += if *work == NO_VERDICT { 0.0 } else { stored };
                });
        }
        let is_gradient = self.tensor.name.starts_with("grad.");
        for (encoder, mut plane) in self.planes.iter_mut().zip([work, stored]) {
            if plane.is_empty() {
                encoder.skip(values);
                continue;
            }
            plane
                .par_chunks_mut(CHUNK)
                .zip(values.par_chunks(CHUNK))
                .for_each(|(errors, values)| {
                    for (error, value) in errors
                        .iter_mut()
                        .zip(values)
                        .filter(|(e, _)| !e.is_finite())
                    {
                        let waived = is_gradient || value.is_finite() || *error == NO_VERDICT;
                        *error = if waived { f64::INFINITY } else { 0.0 };
                    }
                });
            encoder.push(&plane, values);
        }
    }

    pub fn finish(self, sink: &mut Sink) -> io::Result<()> {
        let Output { name, dtype, .. } = self.tensor;
        let file = sink.end(self.stream)?;
        let mut put = |encoder: Encoder, plane: &str| {
            let write = |codes: Vec<[u16; 2]>| {
                let stem = format!("{name}-{plane}");
                sink.put(
                    &stem,
                    DType::U16,
                    &[codes.len(), 2],
                    bytemuck::cast_slice(&codes),
                )
            };
            encoder.finish().map(write).transpose()
        };
        let [work, stored] = self.planes;
        let (work, stored) = (put(work, "work")?, put(stored, "stored")?);
        let coherence = self.signs.0.abs() / self.signs.1.max(1.0);
        let traits = self.traits.unwrap_or_default().finite();
        sink.manifest.tensors.push(Described {
            name: TensorName::parse(&name),
            dtype,
            file,
            work,
            stored,
            traits,
            coherence,
            peer: None,
        });
        Ok(())
    }
}
