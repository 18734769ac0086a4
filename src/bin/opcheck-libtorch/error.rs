//! Why a request was not served, and the reply that says so.

use std::io;

use tch::TchError;

use opcheck::internal::protocol::{ErrorReply, Reply};

pub type Result<T> = std::result::Result<T, Error>;

#[derive(Debug)]
pub enum Error {
    Unsupported(String),
    Failed(String),
}

/// How libtorch words the lack of a kernel for a dtype, and for a device.
const NO_KERNEL: [&str; 2] = ["not implemented for", "Could not run '"];
/// Where libtorch's message ends and its C++ stack begins.
const STACK: &str = "\nException raised from ";

impl From<TchError> for Error {
    fn from(error: TchError) -> Self {
        let TchError::Torch(text) = error else {
            return Self::Failed(error.to_string());
        };
        let text = text
            .split_once(STACK)
            .map_or(text.as_str(), |(message, _)| message)
            .trim();
        if NO_KERNEL.iter().any(|words| text.contains(words)) {
            Self::Unsupported(text.into())
        } else {
            Self::Failed(text.into())
        }
    }
}

impl From<io::Error> for Error {
    fn from(error: io::Error) -> Self {
        Self::Failed(format!("cannot use the shared memory: {error}"))
    }
}

impl From<Error> for Reply {
    fn from(error: Error) -> Self {
        let refusal = |text: &str| {
            let (message, detail) = text.split_once('\n').unwrap_or((text, ""));
            ErrorReply {
                message: message.into(),
                detail: detail.into(),
                fatal: false,
            }
        };
        match error {
            Error::Unsupported(text) => Self::Unsupported(refusal(&text)),
            Error::Failed(text) => Self::Error(refusal(&text)),
        }
    }
}
