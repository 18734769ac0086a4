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
mod files;
pub(crate) mod native;
mod serve;

use std::fmt;
use std::process::ExitCode;

pub use call::{Call, Results, Tensor};
use serve::Started;

use crate::protocol::Ready;

/// What a backend says of itself.
#[derive(Debug)]
pub struct Worker(Ready);

impl Worker {
    /// A backend that runs on the CPU and has no gradients.
    pub fn new(name: &str, version: &str) -> Self {
        Self(Ready {
            framework: name.into(),
            version: version.into(),
            device: "cpu".into(),
            ..Ready::default()
        })
    }

    /// Names the device, for the header of a run and for expectations.
    pub fn device(mut self, device: &str) -> Self {
        self.0.device = device.into();
        self
    }

    /// Declares that the backend has gradients, so that its calls may have a [`Call::wrt`].
    pub fn with_gradients(mut self) -> Self {
        self.0.gradients = true;
        self
    }

    /// Answers calls until opcheck hangs up. Whatever the program prints from now on goes to stderr.
    pub fn serve(self, mut kernels: impl FnMut(&Call) -> Result<Results, Error>) -> ExitCode {
        let Self(ready) = self;
        serve::serve(|hello| {
            if let Some(wanted) = &hello.device
                && *wanted != ready.device
            {
                let message = format!("it runs on {}, not {wanted}", ready.device);
                return Err(Error::failed(message));
            }
            Ok(Started {
                ready,
                answer: Box::new(|request, files| chain::answer(request, files, &mut kernels)),
            })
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

// This is why `Error` cannot implement `std::error::Error`: it would convert from itself twice.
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
