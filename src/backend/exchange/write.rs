//! Writes an export.

use std::path::Path;

use serde::Serialize;

use super::manifest::{EXPORT, Encoding, Entry, Export, MANIFEST, Manifest, VERSION};
use crate::backend::channel::Files;
use crate::base::files;
use crate::protocol::{CallError, CallErrorKind};
use crate::tensor::file::Kind;
use crate::tensor::{View, npy, numel};

pub fn begin(root: &Path, encoding: Encoding) -> Result<(), CallError> {
    let export = Export {
        version: VERSION,
        encoding,
    };
    write_json(&root.join(EXPORT), &export)
}

pub fn case(folder: &Path, manifest: &Manifest, memory: &Files) -> Result<(), CallError> {
    for entry in manifest.inputs.iter().chain(&manifest.upstream) {
        let Some(place) = &entry.place else { continue };
        let storage = &memory.inputs.bytes()[place.offset..][..place.bytes];
        write_tensor(&folder.join(&entry.file), entry, storage)?;
    }
    // It comes last, so that an export that was cut short cannot pass for a whole one.
    write_json(&folder.join(MANIFEST), manifest)
}

fn write_tensor(path: &Path, entry: &Entry, storage: &[u8]) -> Result<(), CallError> {
    if Kind::of(path) == Some(Kind::Npy) {
        let view = View {
            dtype: entry.dtype,
            shape: &entry.shape,
            bytes: storage,
        };
        return write(path, &npy::file_of(view)?);
    }
    let Some(packing) = entry.packing() else {
        return write(path, storage);
    };
    let mut packed = vec![0; numel(&packing.stored) * entry.dtype.size()];
    packing.pack(storage, entry.dtype.size(), &mut packed);
    write(path, &packed)
}

fn write_json(path: &Path, value: &impl Serialize) -> Result<(), CallError> {
    let text = serde_json::to_string_pretty(value).map_err(CallError::breach)?;
    write(path, (text + "\n").as_bytes())
}

fn write(path: &Path, bytes: &[u8]) -> Result<(), CallError> {
    let written = files::write(path, bytes);
    written.map_err(|error| CallError::new(CallErrorKind::Setup, error.to_string()))
}
