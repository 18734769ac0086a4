//! Choosing a device, and timing work on it.

use std::time::Instant;

use tch::{Cuda, Device, TchError};

use crate::error::{Error, Result};
use crate::shim;

pub fn open(name: &str) -> Result<Device> {
    let index = match name {
        "cpu" => return Ok(Device::Cpu),
        "cuda" => Some(0),
        _ => name
            .strip_prefix("cuda:")
            .and_then(|index| index.parse().ok()),
    };
    let Some(index) = index else {
        return Err(Error::Failed(format!(
            "libtorch has no device `{name}`: use cpu, cuda or cuda:N, or the `torch` backend"
        )));
    };
    open_cuda(index)
}

fn open_cuda(index: u16) -> Result<Device> {
    let absent = |why: &str| Error::Failed(format!("cuda:{index} is not available: {why}"));
    if let Err(TchError::Torch(why)) = shim::load_cuda() {
        return Err(absent(&why));
    }
    match Cuda::device_count() {
        0 => return Err(absent("no NVIDIA GPU with a working driver was found")),
        count if i64::from(index) >= count => {
            return Err(absent(&format!("the last GPU is cuda:{}", count - 1)));
        }
        _ => {}
    }
    shim::disable_tf32()?;
    Ok(Device::Cuda(index.into()))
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
    Ok((result, start.elapsed().as_secs_f64() * 1e3))
}

fn synchronize(device: Device) -> Result<()> {
    // A kernel's fault surfaces here, and tch's `Cuda::synchronize` would panic on it.
    if let Device::Cuda(index) = device {
        shim::synchronize_cuda(index)?;
    }
    Ok(())
}
