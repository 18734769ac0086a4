//! A backend in a few lines of Rust, for `opcheck run SPEC -b exec@PROGRAM`.
//!
//! ```no_run
//! use opcheck::worker::{Call, Error, Results, Tensor, Worker};
//!
//! fn kernels(call: &Call) -> Result<Results, Error> {
//!     if call.op() != "abs" {
//!         return Err(Error::unsupported("there is only abs"));
//!     }
//!     let input = call.tensor("input")?;
//!     let values: Vec<f32> = input.to_f32()?.iter().map(|x| x.abs()).collect();
//!     Ok(Results::new([Tensor::from_f32(input.shape(), &values)]))
//! }
//!
//! fn main() -> std::process::ExitCode {
//!     Worker::new("mine", "1.0").serve(kernels)
//! }
//! ```

mod call;
mod chain;
pub(crate) mod native;
mod serve;

use std::fmt;
use std::process::ExitCode;

pub use call::{Call, Results, Tensor};

use crate::protocol::Ready;

/// What a backend says of itself.
#[derive(Debug)]
pub struct Worker(Ready);

impl Worker {
    /// On the CPU, with no gradients.
    pub fn new(name: &str, version: &str) -> Self {
        let (framework, version, device) = (name.into(), version.into(), "cpu".into());
        Self(Ready {
            framework,
            version,
            device,
            ..Ready::default()
        })
    }

    /// Names the device, for the header of a run and for expectations.
    pub fn device(self, device: &str) -> Self {
        Self(Ready {
            device: device.into(),
            ..self.0
        })
    }

    /// Its calls may then have [`Call::wrt`].
    pub fn with_gradients(self) -> Self {
        Self(Ready {
            gradients: true,
            ..self.0
        })
    }

    /// Answers calls until opcheck hangs up. Whatever the program prints from now on goes to stderr.
    pub fn serve(self, mut kernels: impl FnMut(&Call) -> Result<Results, Error>) -> ExitCode {
        serve::serve(|hello| {
            if let Some(device) = hello
                .device
                .as_ref()
                .filter(|&named| *named != self.0.device)
            {
                return Err(Error::failed(format!(
                    "it runs on {}, not {device}",
                    self.0.device
                )));
            }
            Ok((self.0, |call: &_, files: &mut _| {
                chain::answer(call, files, &mut kernels)
            }))
        })
    }
}

/// Why a call has no results. `?` turns any other error into one.
#[derive(Debug)]
pub struct Error {
    unsupported: bool,
    message: String,
}

impl Error {
    /// The backend does not implement the case.
    pub fn unsupported(message: impl Into<String>) -> Self {
        Self {
            unsupported: true,
            message: message.into(),
        }
    }

    /// The kernel failed.
    pub fn failed(message: impl Into<String>) -> Self {
        Self {
            unsupported: false,
            message: message.into(),
        }
    }
}

impl<E: std::error::Error> From<E> for Error {
    fn from(error: E) -> Self {
        Self::failed(error.to_string())
    }
}

impl fmt::Display for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.message)
    }
}
