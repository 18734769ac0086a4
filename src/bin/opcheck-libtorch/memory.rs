//! The two files shared with the runner: tensors are views of one, and are copied into the other.

use std::fs::File;
use std::os::fd::{BorrowedFd, RawFd};

use memmap2::MmapRaw;
use opcheck::internal::protocol::{ALIGNMENT, Value, WireTensor};
use tch::{Device, Kind, Tensor};

use crate::dtype;
use crate::error::{Error, Result, Unsupported};

pub struct SharedFile {
    file: File,
    map: Option<MmapRaw>,
}

impl SharedFile {
    pub fn inherit(fd: RawFd) -> Result<Self> {
        if fd < 0 {
            return Err(Error::BadDescriptor { fd });
        }
        // SAFETY: the number is not -1, and is borrowed only to duplicate it, which fails cleanly
        // if it is not open.
        let borrowed = unsafe { BorrowedFd::borrow_raw(fd) };
        Ok(Self {
            file: borrowed.try_clone_to_owned()?.into(),
            map: None,
        })
    }

    /// Maps the whole file, after growing it to at least `len` bytes.
    fn remap(&mut self, len: usize) -> Result<()> {
        let current = self.file.metadata()?.len() as usize;
        if current < len {
            self.file.set_len(len as u64)?;
        }
        let mapped = self.map.as_ref().map_or(0, MmapRaw::len);
        if mapped != len.max(current) {
            self.map = Some(MmapRaw::map_raw(&self.file)?);
        }
        Ok(())
    }

    /// A flat tensor over the bytes that `place` names.
    ///
    /// # Safety
    ///
    /// The tensor and its views must be dropped before the next `remap`, and before `self`.
    unsafe fn storage(&self, place: &WireTensor) -> Result<Tensor> {
        let WireTensor { offset, bytes, .. } = *place;
        let kind = dtype::kind(&place.dtype)?;
        if bytes == 0 {
            return Ok(Tensor::f_empty([0], (kind, Device::Cpu))?);
        }
        let end = offset.checked_add(bytes);
        let map = match (&self.map, end) {
            (Some(map), Some(end)) if end <= map.len() && offset % ALIGNMENT == 0 => map,
            _ => return Err(Error::Misplaced { offset, bytes }),
        };
        let len = (bytes / kind.elt_size_in_bytes()) as i64;
        // SAFETY: the range is aligned and inside the mapping, which the caller keeps in place.
        let storage = unsafe {
            let data = map.as_ptr().add(offset);
            Tensor::f_from_blob(data, &[len], &[1], kind, Device::Cpu)
        };
        Ok(storage?)
    }

    /// Copies `results` to the start of the file, row-major, and says where each lies.
    pub fn write(&mut self, results: &[Option<Tensor>]) -> Result<Vec<Value>> {
        let mut end = 0usize;
        let mut values = Vec::new();
        for result in results {
            let Some(tensor) = result else {
                values.push(Value::None);
                continue;
            };
            let place = row_major_place(tensor, end.next_multiple_of(ALIGNMENT))?;
            end = place.offset + place.bytes;
            values.push(Value::Tensor(place));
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
    copies: Vec<DeviceCopy>,
}

/// A storage in the file, and its copy on the device.
struct DeviceCopy {
    host: Tensor,
    copy: Tensor,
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

    pub fn read(&mut self, place: &WireTensor) -> Result<Tensor> {
        if let Some(format) = &place.format {
            let format = format.clone();
            return Err(Unsupported::Format { format }.into());
        }
        // SAFETY: the caller of `new` promised it.
        let host = unsafe { self.file.storage(place) }?;
        if self.device == Device::Cpu {
            return view(&host, place);
        }
        // Moving the storage rather than the view keeps gaps and zero strides as they are.
        let copy = host.f_to_device(self.device)?;
        let tensor = view(&copy, place)?;
        self.copies.push(DeviceCopy { host, copy });
        Ok(tensor)
    }

    /// Brings back whatever a kernel wrote to its inputs on the device, for the runner to find.
    pub fn write_back(&self) -> Result<()> {
        for DeviceCopy { host, copy } in &self.copies {
            let mut before = host.f_view_dtype(Kind::Uint8)?;
            let after = copy.f_to_device(Device::Cpu)?.f_view_dtype(Kind::Uint8)?;
            if !before.f_equal(&after)? {
                before.f_copy_(&after)?;
            }
        }
        Ok(())
    }
}

/// Gives a flat storage the shape and strides of `place`.
///
/// libtorch itself refuses a shape or strides that reach beyond `storage`.
fn view(storage: &Tensor, place: &WireTensor) -> Result<Tensor> {
    let shape = signed(&place.shape);
    let strides = match &place.strides {
        Some(strides) => signed(strides),
        None => row_major_strides(&shape),
    };
    Ok(storage
        .f_as_strided(shape, strides, place.start as i64)?
        .f_detach()?)
}

fn signed(sizes: &[usize]) -> Vec<i64> {
    sizes.iter().map(|&size| size as i64).collect()
}

fn row_major_strides(shape: &[i64]) -> Vec<i64> {
    let mut strides = vec![1_i64; shape.len()];
    for axis in (1..shape.len()).rev() {
        strides[axis - 1] = strides[axis].saturating_mul(shape[axis].max(1));
    }
    strides
}

/// The place of a row-major copy of `tensor` that begins at `offset`.
fn row_major_place(tensor: &Tensor, offset: usize) -> Result<WireTensor> {
    let kind = tensor.f_kind()?;
    let shape = tensor.size();
    Ok(WireTensor {
        dtype: dtype::name(kind)?.into(),
        shape: shape.iter().map(|&size| size as usize).collect(),
        offset,
        bytes: tensor.numel() * kind.elt_size_in_bytes(),
        ..WireTensor::default()
    })
}
