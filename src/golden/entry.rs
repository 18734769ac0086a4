//! A golden that is ready to judge against.

use std::borrow::Cow;
use std::collections::HashMap;
use std::ops::Deref;

use memmap2::Mmap;

use super::manifest::{Described, Manifest};
use crate::case::Case;
use crate::judge::Expected;
use crate::ops::Output;
use crate::ops::bound::plane::Plane;
use crate::ops::bound::precision::Bound;
use crate::tensor::View;
use crate::tensor::npy::Array;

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

pub struct Golden {
    pub manifest: Manifest,
    files: HashMap<String, (Array, Blob)>,
}

impl Golden {
    pub fn new(manifest: Manifest, blobs: HashMap<String, Blob>) -> Result<Self, String> {
        let parse = |(name, blob): (String, Blob)| match Array::parse(&blob) {
            Ok(array) => Ok((name, (array, blob))),
            Err(why) => Err(format!("{name} is unreadable: {why}")),
        };
        let golden = Self {
            manifest,
            files: blobs.into_iter().map(parse).collect::<Result<_, _>>()?,
        };
        match golden
            .manifest
            .tensors
            .iter()
            .find(|tensor| golden.expected(tensor).is_none())
        {
            Some(tensor) => Err(format!("the files of {} do not fit together", tensor.name)),
            None => Ok(golden),
        }
    }

    fn view(&self, file: &str) -> Option<View<'_>> {
        self.files.get(file).map(|(array, blob)| array.view(blob))
    }

    fn expected<'a>(&'a self, described: &'a Described) -> Option<Expected<'a>> {
        let Described {
            name,
            dtype,
            file,
            work,
            stored,
            traits,
            coherence,
            peer,
        } = described;
        let values = self.view(file)?;
        let plane = |file: &Option<String>| match file {
            Some(file) => Plane::new(self.view(file)?.bytes, values.len()).map(Some),
            None => Some(None),
        };
        let (work, stored) = (plane(work)?, plane(stored)?);
        let bound = Bound {
            traits: *traits,
            work,
            stored,
            coherence: *coherence,
        };
        Some(Expected {
            name,
            dtype: *dtype,
            values,
            bound,
            peer: *peer,
        })
    }

    /// The outputs in order, then the updated inputs, then the gradients.
    pub fn tensors(&self) -> impl Iterator<Item = Expected<'_>> {
        self.manifest
            .tensors
            .iter()
            .filter_map(|described| self.expected(described))
    }

    /// Those that are judged.
    pub fn outputs(&self) -> Vec<Output> {
        let outputs = self.tensors().filter(|own| !own.name.contains('.'));
        let output = |own: Expected| Output {
            name: own.name.to_string(),
            dtype: own.dtype,
            shape: own.values.shape.to_vec(),
        };
        outputs.map(output).collect()
    }

    /// The case with the inputs that its `prepare` made.
    pub fn prepared<'a>(&self, case: &'a Case) -> Cow<'a, Case> {
        let mut case = Cow::Borrowed(case);
        for (name, file) in &self.manifest.prepared {
            self.view(file)
                .into_iter()
                .for_each(|view| super::prepare::put(case.to_mut(), name, view));
        }
        case
    }

    /// Where the upstream gradient is zeroed.
    pub fn doubt(&self) -> Vec<usize> {
        let view = self
            .manifest
            .doubt
            .as_ref()
            .and_then(|file| self.view(file));
        view.map_or(Vec::new(), View::to_values)
            .into_iter()
            .map(|index| index as usize)
            .collect()
    }
}
