//! Why a golden cannot be read, or cannot be made.

use std::io;

use super::manifest::{self, Unreadable};
use crate::case::UpstreamError;
use crate::protocol::{CallError, CallErrorKind};
use crate::tensor::npy::NpyError;
use crate::tensor::{DType, TensorName};

/// Why a folder of the store gives nothing. The store holds ONNX suites too, which are damaged in
/// other ways than goldens, so the damage is a sentence.
#[derive(Debug, thiserror::Error)]
pub enum EntryError {
    #[error("missing")]
    Missing,
    #[error("damaged: {0}")]
    Damaged(String),
    /// It is in this version of the format, which only a later release reads.
    #[error("unreadable: it has format {0}, from a later opcheck")]
    Newer(u64),
}

/// What is wrong with a golden's entry.
#[derive(Debug, thiserror::Error)]
pub enum Damage {
    #[error("{} is not valid JSON: {}", manifest::FILE, .0)]
    ManifestSyntax(serde_json::Error),
    #[error("{} is incomplete: {}", manifest::FILE, .0)]
    ManifestFields(serde_json::Error),
    #[error("its manifest is far too large")]
    ManifestTooLarge,
    #[error("it was made for another key")]
    OtherKey,
    #[error("its list of files cannot be checked")]
    FileList,
    #[error("{file} is missing")]
    MissingFile { file: String },
    #[error("cannot read {file}: {source}")]
    Read { file: String, source: io::Error },
    #[error("{file} does not match its checksum")]
    Checksum { file: String },
    #[error("{file} is unreadable: {source}")]
    NotAnArray { file: String, source: NpyError },
    #[error("the files of {0} do not fit together")]
    MismatchedFiles(TensorName),
    #[error("its manifest does not list {file}")]
    Unlisted { file: String },
}

impl From<Damage> for EntryError {
    fn from(damage: Damage) -> Self {
        Self::Damaged(damage.to_string())
    }
}

impl From<Unreadable> for EntryError {
    fn from(unreadable: Unreadable) -> Self {
        match unreadable {
            Unreadable::Damaged(damage) => damage.into(),
            Unreadable::Newer(version) => Self::Newer(version),
        }
    }
}

/// What stops a golden from being made.
#[derive(Debug, thiserror::Error)]
pub enum MakeError {
    #[error(transparent)]
    Call(#[from] CallError),
    #[error(transparent)]
    Disk(#[from] io::Error),
    /// This tensor's values do not fit the dtype of its file.
    #[error("its {0} does not fit the op's dtype")]
    TooNarrow(TensorName),
}

impl From<MakeError> for CallError {
    fn from(error: MakeError) -> Self {
        match error {
            MakeError::Call(error) => error,
            MakeError::Disk(_) | MakeError::TooNarrow(_) => {
                Self::new(CallErrorKind::Error, error.to_string())
            }
        }
    }
}

/// Why a reference is of no use for a case, though it raised nothing. "It" is the reference.
#[derive(Debug, thiserror::Error)]
pub enum ReferenceError {
    #[error("it depends on {package}, which is not installed")]
    MissingDependency { package: String },
    #[error("cannot read {path}, which `depends` names: {source}")]
    UnreadableDependency { path: String, source: io::Error },
    #[error(
        "it is not deterministic: two calls on the same inputs differ in {tensor}; if it draws \
         random numbers, pass them in as an input"
    )]
    NotDeterministic { tensor: String },
    #[error("it returned {returned} outputs, and `outputs` names {declared}")]
    TooManyOutputs { returned: usize, declared: usize },
    #[error("it returned nothing for `{name}`")]
    MissingOutput { name: String },
    #[error("it returned None for an output")]
    NoneForOutput,
    #[error("it returned nothing to apply `then` to")]
    NothingForThen,
    #[error("it returned {}, where {op} gives {}", returned.join(" and "), expected.join(" and "))]
    OutputShapes {
        op: String,
        returned: Vec<String>,
        expected: Vec<String>,
    },
    #[error("it returned {returned} for `{name}`, which is {expected}")]
    OutputDType {
        name: String,
        returned: DType,
        expected: DType,
    },
    /// An output is unlike the values that the spec gives for it.
    #[error("{0}")]
    UnlikeSpec(String),
    /// An op refuses what the step before it returned.
    #[error("{op}: {problem}")]
    Arguments { op: String, problem: String },
    #[error("it returned the shape {returned:?} for {name}, not {expected:?}")]
    GradientShape {
        name: TensorName,
        returned: Vec<usize>,
        expected: Vec<usize>,
    },
    #[error("the upstream gradient does not fit: {0}")]
    Upstream(UpstreamError),
    #[error("its outputs change from call to call")]
    ChangingOutputs,
    #[error("it did not write to its buffer `{name}`, or wrote only NaN")]
    UnwrittenBuffer { name: String },
}

impl From<ReferenceError> for CallError {
    fn from(error: ReferenceError) -> Self {
        Self::new(CallErrorKind::Error, error.to_string())
    }
}

impl From<ReferenceError> for MakeError {
    fn from(error: ReferenceError) -> Self {
        Self::Call(error.into())
    }
}
