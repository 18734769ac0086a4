//! The two files shared with the runner: tensors are views of one, and are copied into the other.

use std::fs::File;
use std::os::fd::{BorrowedFd, RawFd};

use memmap2::MmapRaw;
use tch::{Device, Kind, Tensor};

use crate::dtype;
use crate::error::{Error, Result};
use opcheck::internal::protocol::{self, Value};

const ALIGNMENT: usize = 64;

pub struct SharedFile {
    file: File,
    map: Option<MmapRaw>,
}

impl SharedFile {
    pub fn inherit(fd: RawFd) -> Result<Self> {
        if fd < 0 {
            return Err(Error::Failed(format!("{fd} is not a file descriptor")));
        }
        // SAFETY: the number is not -1, and is borrowed only to duplicate it, which fails cleanly
        // if it is not open.
        let file = unsafe { BorrowedFd::borrow_raw(fd) }
            .try_clone_to_owned()?
            .into();
        Ok(Self { file, map: None })
    }

    /// Maps the whole file, after growing it to at least `len` bytes.
    fn remap(&mut self, len: usize) -> Result<()> {
        let current = self.file.metadata()?.len() as usize;
        if current < len {
            self.file.set_len(len as u64)?;
        }
        let len = len.max(current);
        if self.map.as_ref().map_or(0, MmapRaw::len) != len {
            self.map = Some(MmapRaw::map_raw(&self.file)?);
        }
        Ok(())
    }

    /// A flat tensor over the bytes that `place` names.
    ///
    /// # Safety
    ///
    /// The tensor and its views must be dropped before the next `remap`, and before `self`.
    unsafe fn storage(&self, place: &protocol::WireTensor) -> Result<Tensor> {
        let protocol::WireTensor { offset, bytes, .. } = *place;
        let kind = dtype::kind(&place.dtype)?;
        if bytes == 0 {
            return Ok(Tensor::f_empty([0], (kind, Device::Cpu))?);
        }
        let fits = |map: &&MmapRaw| {
            offset
                .checked_add(bytes)
                .is_some_and(|end| end <= map.len())
        };
        let Some(map) = self
            .map
            .as_ref()
            .filter(fits)
            .filter(|_| offset % ALIGNMENT == 0)
        else {
            return Err(Error::Failed(format!(
                "{bytes} bytes at offset {offset} are misaligned or outside the shared file"
            )));
        };
        let len = (bytes / kind.elt_size_in_bytes()) as i64;
        // SAFETY: the range is aligned and inside the mapping, which the caller keeps in place.
        Ok(unsafe {
            Tensor::f_from_blob(map.as_ptr().add(offset), &[len], &[1], kind, Device::Cpu)
        }?)
    }

    /// Copies `results` to the start of the file, row-major, and says where each lies.
    pub fn write(&mut self, results: &[Option<Tensor>]) -> Result<Vec<Value>> {
        let mut end = 0usize;
        let mut values = Vec::new();
        for result in results {
            values.push(match result {
                Some(tensor) => {
                    let place = row_major(tensor, end.next_multiple_of(ALIGNMENT))?;
                    end = place.offset + place.bytes;
                    Value::Tensor(place)
                }
                None => Value::None,
            });
        }
        self.remap(end)?;
        for (result, value) in results.iter().zip(&values) {
            if let (Some(tensor), Value::Tensor(place)) = (result, value) {
                // SAFETY: the tensor and its view end with this block.
                let storage = unsafe { self.storage(place) }?;
                view(&storage, place)?.f_copy_(&tensor.f_detach()?)?;
            }
        }
        Ok(values)
    }
}

/// Reads the tensors of one call: in place on the CPU, and as copies on any other device.
pub struct Reader<'a> {
    file: &'a SharedFile,
    device: Device,
    /// Each storage in the file, with its copy on the device.
    copies: Vec<(Tensor, Tensor)>,
}

impl<'a> Reader<'a> {
    /// # Safety
    ///
    /// Every tensor read, and every view of one, must be dropped while `file` is still borrowed.
    pub unsafe fn new(file: &'a mut SharedFile, device: Device) -> Result<Self> {
        file.remap(0)?;
        Ok(Self {
            file,
            device,
            copies: Vec::new(),
        })
    }

    pub fn read(&mut self, place: &protocol::WireTensor) -> Result<Tensor> {
        if let Some(format) = &place.format {
            return Err(Error::Unsupported(format!(
                "libtorch has no format {format}"
            )));
        }
        // SAFETY: the caller of `new` promised it.
        let host = unsafe { self.file.storage(place) }?;
        if self.device == Device::Cpu {
            return view(&host, place);
        }
        // Moving the storage rather than the view keeps gaps and zero strides as they are.
        let copy = host.f_to_device(self.device)?;
        let tensor = view(&copy, place)?;
        self.copies.push((host, copy));
        Ok(tensor)
    }

    /// Brings back whatever a kernel wrote to its inputs on the device, for the runner to find.
    pub fn write_back(&self) -> Result<()> {
        for (host, copy) in &self.copies {
            let mut before = host.f_view_dtype(Kind::Uint8)?;
            let after = copy.f_to_device(Device::Cpu)?.f_view_dtype(Kind::Uint8)?;
            if !before.f_equal(&after)? {
                before.f_copy_(&after)?;
            }
        }
        Ok(())
    }
}

/// libtorch itself refuses a shape or strides that reach beyond `storage`.
fn view(storage: &Tensor, place: &protocol::WireTensor) -> Result<Tensor> {
    let signed = |sizes: &[usize]| sizes.iter().map(|&size| size as i64).collect::<Vec<_>>();
    let shape = signed(&place.shape);
    let view = match &place.strides {
        Some(strides) => storage.f_as_strided(shape, signed(strides), 0)?,
        None => storage.f_as_strided(&shape, row_major_strides(&shape), 0)?,
    };
    Ok(view.f_detach()?)
}

fn row_major_strides(shape: &[i64]) -> Vec<i64> {
    let stride = |inner: &[i64]| {
        inner
            .iter()
            .fold(1i64, |n, &size| n.saturating_mul(size.max(1)))
    };
    (1..=shape.len())
        .map(|axis| stride(&shape[axis..]))
        .collect()
}

fn row_major(tensor: &Tensor, offset: usize) -> Result<protocol::WireTensor> {
    let kind = tensor.f_kind()?;
    let bytes = tensor.numel() * kind.elt_size_in_bytes();
    Ok(protocol::WireTensor {
        dtype: dtype::name(kind)?.into(),
        shape: tensor
            .size()
            .into_iter()
            .map(|size| size as usize)
            .collect(),
        offset,
        bytes,
        ..protocol::WireTensor::default()
    })
}
