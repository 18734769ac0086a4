//! Choosing a device, and timing work on it.

use std::time::Instant;

use opcheck::internal::protocol::milliseconds_since;
use tch::{Cuda, Device, TchError};

use crate::error::{Error, Result};
use crate::shim;

/// Why a GPU cannot be used.
#[derive(Debug, thiserror::Error)]
pub enum CudaAbsence {
    #[error("{loader_message}")]
    NoLibrary { loader_message: String },
    #[error("no NVIDIA GPU with a working driver was found")]
    NoGpu,
    #[error("the last GPU is cuda:{last}")]
    TooFewGpus { last: i64 },
}

pub fn open(name: &str) -> Result<Device> {
    if name == "cpu" {
        return Ok(Device::Cpu);
    }
    let Some(index) = cuda_index(name) else {
        return Err(Error::UnknownDevice { name: name.into() });
    };
    if let Some(why) = cuda_absence(index) {
        return Err(Error::NoCuda { index, why });
    }
    shim::use_full_precision()?;
    Ok(Device::Cuda(index.into()))
}

fn cuda_index(name: &str) -> Option<u16> {
    if name == "cuda" {
        return Some(0);
    }
    name.strip_prefix("cuda:")?.parse().ok()
}

/// Loads libtorch's CUDA kernels, and says why the GPU cannot be used, if it cannot.
fn cuda_absence(index: u16) -> Option<CudaAbsence> {
    if let Err(TchError::Torch(loader_message)) = shim::load_cuda() {
        return Some(CudaAbsence::NoLibrary { loader_message });
    }
    let count = Cuda::device_count();
    if count == 0 {
        return Some(CudaAbsence::NoGpu);
    }
    if i64::from(index) >= count {
        return Some(CudaAbsence::TooFewGpus { last: count - 1 });
    }
    None
}

pub fn name(device: Device) -> String {
    match device {
        Device::Cuda(index) => format!("cuda:{index}"),
        _ => "cpu".into(),
    }
}

/// Runs `work`, and returns its result with the milliseconds until the device had finished it.
pub fn timed<T>(device: Device, work: impl FnOnce() -> Result<T>) -> Result<(T, f64)> {
    synchronize(device)?;
    let start = Instant::now();
    let result = work()?;
    synchronize(device)?;
    Ok((result, milliseconds_since(start)))
}

fn synchronize(device: Device) -> Result<()> {
    // A kernel's fault surfaces here, and tch's `Cuda::synchronize` would panic on it.
    if let Device::Cuda(index) = device {
        shim::synchronize_cuda(index)?;
    }
    Ok(())
}
