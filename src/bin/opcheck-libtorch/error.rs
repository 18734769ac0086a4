//! Why a request was not served, and the reply that says so.

use std::io;
use std::os::fd::RawFd;

use opcheck::internal::protocol::link::MalformedRequest;
use opcheck::internal::protocol::{ErrorReply, Reply, VERSION};
use tch::{Kind, TchError};

use crate::device::CudaAbsence;
use crate::ops::DeformShapeError;

pub type Result<T> = std::result::Result<T, Error>;

/// How libtorch words the lack of a kernel for a dtype, and for a device.
const NO_KERNEL: [&str; 2] = ["not implemented for", "Could not run '"];
/// Where libtorch's message ends and its C++ stack begins.
const STACK: &str = "\nException raised from ";

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error(transparent)]
    Unsupported(#[from] Unsupported),
    #[error("{}", without_stack(.0))]
    Torch(#[from] TchError),

    #[error(transparent)]
    Malformed(#[from] MalformedRequest),
    #[error("`hello` must come first, and only once")]
    OutOfOrder,
    #[error(
        "opcheck speaks protocol {runner} and opcheck-libtorch {VERSION}: run `cargo xtask build`"
    )]
    OtherProtocol { runner: u32 },
    #[error("libtorch cannot load your own kernels: use `torch@…`")]
    UserKernels,
    #[error("libtorch has no device `{name}`: use cpu, cuda or cuda:N, or the `torch` backend")]
    UnknownDevice { name: String },
    #[error("cuda:{index} is not available: {why}")]
    NoCuda { index: u16, why: CudaAbsence },

    #[error("there is no memory to share")]
    NoMemory,
    #[error("{fd} is not a file descriptor")]
    BadDescriptor { fd: RawFd },
    #[error("cannot use the shared memory: {0}")]
    SharedMemory(#[from] io::Error),
    #[error("{bytes} bytes at offset {offset} are misaligned or outside the shared file")]
    Misplaced { offset: usize, bytes: usize },

    #[error("`{text}` is not a number")]
    NotANumber { text: String },
    #[error("{op}: `{name}` must be {expected}")]
    Mistyped {
        op: String,
        name: String,
        expected: &'static str,
    },
    #[error("there is no {name} `{word}`")]
    UnknownWord { name: &'static str, word: String },
    #[error("{op} has no output to work on")]
    NothingToChain { op: String },
    #[error("interpolate: `{mode}` does not fit these arguments")]
    InterpolateMode { mode: String },
    #[error("deform_conv2d: {0}")]
    DeformShape(#[from] DeformShapeError),
}

/// What this worker does not implement.
#[derive(Debug, thiserror::Error)]
pub enum Unsupported {
    #[error("libtorch has no binding for `{op}`")]
    Op { op: String },
    #[error("libtorch's `{op}` takes no `{name}`")]
    Argument { op: String, name: String },
    #[error("libtorch has no dtype `{name}`")]
    DType { name: String },
    #[error("opcheck has no dtype for a {kind:?} result")]
    ResultKind { kind: Kind },
    #[error("libtorch has no format {format}")]
    Format { format: String },
    #[error("deform_conv2d has no {kind:?} kernel")]
    DeformKind { kind: Kind },
}

impl Error {
    fn is_unsupported(&self) -> bool {
        match self {
            Self::Unsupported(_) => true,
            Self::Torch(error @ TchError::Torch(_)) => {
                let message = without_stack(error);
                NO_KERNEL.iter().any(|words| message.contains(words))
            }
            _ => false,
        }
    }
}

fn without_stack(error: &TchError) -> String {
    let TchError::Torch(text) = error else {
        return error.to_string();
    };
    let end = text.find(STACK).unwrap_or(text.len());
    text[..end].trim().into()
}

impl From<Error> for Reply {
    fn from(error: Error) -> Self {
        let text = error.to_string();
        let (message, detail) = text.split_once('\n').unwrap_or((&text, ""));
        let reply = ErrorReply {
            raised: None,
            message: message.into(),
            detail: detail.into(),
            fatal: false,
            accident: false,
        };
        if error.is_unsupported() {
            Self::Unsupported(reply)
        } else {
            Self::Error(reply)
        }
    }
}
