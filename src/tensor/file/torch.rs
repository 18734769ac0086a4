//! What `torch.save` writes: an archive with a pickle, and a member for each storage.

use indexmap::IndexMap;

use super::archive::Archive;
use super::{FileError, pickle, refuse_packed, require_memory};
use crate::tensor::{DType, Tensor, numel, shape};

const PICKLE: &str = "data.pkl";

/// A view of a storage.
#[derive(Clone)]
pub struct StoredTensor {
    /// The archive's member that holds the storage.
    pub member: String,
    pub dtype: DType,
    pub start: usize,
    pub shape: Vec<usize>,
    pub strides: Vec<usize>,
}

pub fn list(archive: &mut Archive) -> Result<IndexMap<String, StoredTensor>, FileError> {
    let mut names = archive.names().iter();
    let Some(root) = names.find_map(|name| name.strip_suffix(PICKLE)) else {
        return Err(FileError::Damaged("it has no data.pkl"));
    };
    let root = root.to_owned();
    let order = format!("{root}byteorder");
    if archive.names().contains(&order) && archive.read(&order)? != b"little" {
        return Err(FileError::Unsupported("of a big-endian machine".into()));
    }
    let bytes = archive.read(&format!("{root}{PICKLE}"))?;
    pickle::tensors(&bytes, &format!("{root}data/"))
}

impl StoredTensor {
    pub fn read(&self, archive: &mut Archive) -> Result<Tensor, FileError> {
        refuse_packed(self.dtype)?;
        let size = self.dtype.size();
        let storage = archive.read(&self.member)?;
        let last = self.last_element().and_then(|last| last.checked_mul(size));
        let fits = last.is_some_and(|last| last.saturating_add(size) <= storage.len());
        if numel(&self.shape) > 0 && !fits {
            return Err(FileError::Damaged("a tensor reaches past its storage"));
        }
        require_memory(numel(&self.shape).saturating_mul(size))?;
        let mut tensor = Tensor::zeros(self.dtype, &self.shape);
        let len = tensor.bytes().len();
        if len > 0 && self.strides == shape::strides(&self.shape) {
            let elements = &storage[self.start * size..][..len];
            tensor.bytes_mut().copy_from_slice(elements);
            return Ok(tensor);
        }
        for (index, element) in tensor.bytes_mut().chunks_mut(size).enumerate() {
            let place = self.start + shape::locate(index, &self.shape, &self.strides);
            element.copy_from_slice(&storage[place * size..][..size]);
        }
        Ok(tensor)
    }

    /// Where in the storage it lies, unless that overflows.
    fn last_element(&self) -> Option<usize> {
        let mut last = self.start;
        for (size, stride) in self.shape.iter().zip(&self.strides) {
            last = last.checked_add(size.saturating_sub(1).checked_mul(*stride)?)?;
        }
        Some(last)
    }
}
