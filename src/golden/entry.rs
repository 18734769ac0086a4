//! A golden that is ready to judge against.

use std::borrow::Cow;
use std::collections::HashMap;
use std::ops::Deref;

use memmap2::Mmap;

use super::error::Damage;
use super::manifest::{Manifest, TensorRecord};
use super::prepare;
use crate::case::Case;
use crate::judge::Expected;
use crate::ops::Output;
use crate::ops::bound::extra::Extra;
use crate::ops::bound::plane::Plane;
use crate::ops::bound::precision::Bound;
use crate::tensor::npy::Array;
use crate::tensor::{Role, View};

/// The bytes of one `.npy` file.
pub enum Blob {
    Mapped(Mmap),
    Held(Vec<u8>),
}

impl Deref for Blob {
    type Target = [u8];

    fn deref(&self) -> &[u8] {
        match self {
            Self::Mapped(map) => map,
            Self::Held(bytes) => bytes,
        }
    }
}

/// A `.npy` file, with its header read.
struct ArrayFile {
    header: Array,
    bytes: Blob,
}

pub struct Golden {
    pub manifest: Manifest,
    files: HashMap<String, ArrayFile>,
}

impl Golden {
    /// Checks that the files, given by name, are arrays that fit the manifest and each other.
    pub fn new(manifest: Manifest, blobs: HashMap<String, Blob>) -> Result<Self, Damage> {
        let mut files = HashMap::with_capacity(blobs.len());
        for (file, bytes) in blobs {
            match Array::parse(&bytes) {
                Ok(header) => files.insert(file, ArrayFile { header, bytes }),
                Err(source) => return Err(Damage::NotAnArray { file, source }),
            };
        }
        let golden = Self { manifest, files };
        for record in &golden.manifest.tensors {
            if golden.expected(record).is_none() {
                return Err(Damage::MismatchedFiles(record.name.clone()));
            }
        }
        let manifest = &golden.manifest;
        for file in manifest.prepared.values().chain(&manifest.upstream_zeros) {
            if !golden.files.contains_key(file) {
                return Err(Damage::Unlisted { file: file.clone() });
            }
        }
        Ok(golden)
    }

    /// The outputs in order, then the updated inputs, then the gradients.
    pub fn tensors(&self) -> impl Iterator<Item = Expected<'_>> {
        let records = self.manifest.tensors.iter();
        records.filter_map(|record| self.expected(record))
    }

    /// The outputs that are judged.
    pub fn outputs(&self) -> Vec<Output> {
        let mut outputs = Vec::new();
        for expected in self.tensors() {
            if expected.name.role() == Role::Output {
                outputs.push(Output {
                    name: expected.name.subject().into(),
                    dtype: expected.dtype,
                    shape: expected.values.shape.to_vec(),
                });
            }
        }
        outputs
    }

    /// The case with the inputs that its `prepare` made.
    pub fn prepared<'a>(&self, case: &'a Case) -> Cow<'a, Case> {
        let mut case = Cow::Borrowed(case);
        for (name, file) in &self.manifest.prepared {
            if let Some(values) = self.view(file) {
                prepare::replace_input(case.to_mut(), name, values);
            }
        }
        case
    }

    /// The indices at which the upstream gradient is zeroed, to keep a chain off its kinks.
    pub(super) fn upstream_zeros(&self) -> Vec<usize> {
        let file = self.manifest.upstream_zeros.as_ref();
        let Some(indices) = file.and_then(|file| self.view(file)) else {
            return Vec::new();
        };
        let indices = indices.to_values();
        indices.into_iter().map(|index| index as usize).collect()
    }

    fn view(&self, file: &str) -> Option<View<'_>> {
        let file = self.files.get(file)?;
        Some(file.header.view(&file.bytes))
    }

    /// A tensor with its bound, unless a file is missing or has the wrong size.
    fn expected<'a>(&'a self, record: &'a TensorRecord) -> Option<Expected<'a>> {
        let values = self.view(&record.file)?;
        let plane = |file: &str| Plane::new(self.view(file)?.bytes, values.len());
        let mut bound = Bound {
            traits: record.traits,
            work: None,
            stored: None,
            extra: None,
            coherence: record.coherence,
        };
        if let Some(file) = &record.work {
            bound.work = Some(plane(file)?);
        }
        if let Some(file) = &record.stored {
            bound.stored = Some(plane(file)?);
        }
        if let Some(file) = &record.extra {
            bound.extra = Some(Extra::new(self.view(file)?.bytes, values.len())?);
        }
        Some(Expected {
            name: &record.name,
            dtype: record.dtype,
            values,
            bound,
            peer: record.peer,
        })
    }
}
