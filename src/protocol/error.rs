//! Why a call of a worker gave no results.

use std::{fmt, io};

use super::ErrorReply;

/// Why a call gave no results.
#[derive(Debug, Clone, thiserror::Error)]
#[error("{message}")]
pub struct CallError {
    pub kind: CallErrorKind,
    /// What went wrong, in one line.
    pub message: String,
    /// A traceback, or the end of the worker's stderr.
    pub detail: String,
    /// The kernel itself raised it, and not the worker or opcheck. Only that can meet a `raises`.
    pub by_kernel: bool,
    /// It may be the kernel's way to turn the call down.
    pub may_be_refusal: bool,
}

#[derive(Debug, Clone, Copy, PartialEq)]
pub enum CallErrorKind {
    /// The backend does not implement the case.
    Unsupported,
    /// The kernel raised, or the worker broke the protocol.
    Error,
    /// The worker exited during the call.
    Crash,
    /// The worker did not reply in time.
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
            by_kernel: false,
            may_be_refusal: false,
        }
    }

    /// The worker sent a reply that makes no sense.
    pub fn breach(why: impl fmt::Display) -> Self {
        let message = format!("the worker broke the protocol: {why}");
        Self::new(CallErrorKind::Error, message)
    }

    /// The worker replied with `unsupported` or `error`.
    pub fn refused(kind: CallErrorKind, reply: ErrorReply) -> Self {
        Self {
            kind,
            message: reply.message,
            detail: reply.detail,
            by_kernel: reply.raised.unwrap_or(kind == CallErrorKind::Error),
            may_be_refusal: !reply.fatal && !reply.accident,
        }
    }
}

impl From<io::Error> for CallError {
    fn from(error: io::Error) -> Self {
        if error.kind() == io::ErrorKind::OutOfMemory {
            return Self::new(CallErrorKind::Unavailable, error.to_string());
        }
        let message = format!("cannot share memory with a worker: {error}");
        Self::new(CallErrorKind::Setup, message)
    }
}
