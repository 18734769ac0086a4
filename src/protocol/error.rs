//! Why a call of a worker gave no results.

use std::io;

use super::ErrorReply;

/// Why a call gave no results.
#[derive(Debug, Clone, thiserror::Error)]
#[error("{message}")]
pub struct CallError {
    pub kind: CallErrorKind,
    /// One line.
    pub message: String,
    /// A traceback, or the end of the worker's stderr.
    pub detail: String,
}

#[derive(Debug, Clone, Copy, PartialEq)]
pub enum CallErrorKind {
    Unsupported,
    Error,
    Crash,
    Timeout,
    /// The memory or the stored golden that the case needs is not there. No kernel is to blame.
    Unavailable,
    /// The worker would not start, or the machine refused us something. It ends the run.
    Setup,
}

impl CallError {
    pub fn new(kind: CallErrorKind, message: impl Into<String>) -> Self {
        Self {
            kind,
            message: message.into(),
            detail: String::new(),
        }
    }

    /// A reply that makes no sense.
    pub fn breach(why: String) -> Self {
        Self::new(
            CallErrorKind::Error,
            format!("the worker broke the protocol: {why}"),
        )
    }

    pub fn refused(
        kind: CallErrorKind,
        ErrorReply {
            message, detail, ..
        }: ErrorReply,
    ) -> Self {
        Self {
            kind,
            message,
            detail,
        }
    }
}

impl From<io::Error> for CallError {
    fn from(error: io::Error) -> Self {
        match error.kind() {
            io::ErrorKind::OutOfMemory => Self::new(CallErrorKind::Unavailable, error.to_string()),
            _ => Self::new(
                CallErrorKind::Setup,
                format!("cannot share memory with a worker: {error}"),
            ),
        }
    }
}
