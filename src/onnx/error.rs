//! What can be wrong with the files of a case.

use std::io;
use std::path::{Path, PathBuf};

use super::case::{DATA_SET, MODEL};
use crate::base::words::{self, count};
use crate::tensor::DType;

/// Why a case cannot be found or read.
#[derive(Debug, thiserror::Error)]
pub enum CaseError {
    #[error("cannot read {path}: {source}")]
    Unreadable { path: PathBuf, source: io::Error },
    #[error("{path} {source}")]
    File { path: PathBuf, source: FileError },
    #[error("{path} is a file: name the folder that holds a model and its {DATA_SET}_0")]
    NotAFolder { path: PathBuf },
    #[error("there is no case in {folder}: a case is a folder with {MODEL} and {DATA_SET}_0")]
    NoCase { folder: PathBuf },
    #[error("{first} and {second} would both have the id `{id}`: run them apart")]
    SameId {
        id: String,
        first: PathBuf,
        second: PathBuf,
    },
    #[error("{folder} has no {MODEL}")]
    NoModel { folder: PathBuf },
    #[error("{folder} has no {DATA_SET}_0")]
    NoDataSet { folder: PathBuf },
    #[error(
        "{folder} has {}, and the graph has {}",
        count(*.found, &format!("{} file", .role)),
        count(*.wanted, .role)
    )]
    FileCount {
        folder: PathBuf,
        /// Either `input` or `output`.
        role: &'static str,
        found: usize,
        wanted: usize,
    },
    #[error("in {path}: {source}")]
    BadTolerance {
        path: PathBuf,
        source: serde_json::Error,
    },
    #[error("in {path}: a tolerance cannot be negative")]
    NegativeTolerance { path: PathBuf },
}

impl CaseError {
    /// For `map_err`, after a failure to read `path`.
    pub(super) fn unreadable(path: &Path) -> impl FnOnce(io::Error) -> Self {
        move |source| Self::Unreadable {
            path: path.into(),
            source,
        }
    }

    /// For `map_err`, after finding something wrong in the file at `path`.
    pub(super) fn in_file(path: &Path) -> impl FnOnce(FileError) -> Self {
        move |source| Self::File {
            path: path.into(),
            source,
        }
    }
}

/// What is wrong with a file of protobuf. The text is meant to follow the file's name.
#[derive(Debug, thiserror::Error)]
pub enum FileError {
    #[error("cannot be read: {0}")]
    Unreadable(#[from] io::Error),
    #[error("is not a file")]
    NotAFile,
    #[error(
        "is too large: it has {}, and a protobuf message has at most 2 GiB",
        words::bytes(*.size)
    )]
    TooLarge { size: u64 },
    #[error("is not an ONNX {wanted}: {source}")]
    Undecodable {
        wanted: &'static str,
        source: prost::DecodeError,
    },
    #[error("holds no graph with outputs")]
    NoGraph,
    #[error("holds an optional with several values")]
    SeveralValues,
    #[error("holds a tensor with no element type")]
    NoElementType,
    #[error("holds a tensor of the unknown element type {code}")]
    UnknownElementType { code: i32 },
    #[error("holds a tensor of the impossible shape {dims:?}")]
    ImpossibleShape { dims: Vec<i64> },
    #[error("holds {} for a tensor of {dtype} and the shape {dims:?}", count(*.held, .unit))]
    WrongLength {
        held: usize,
        /// Either `byte` or `string`.
        unit: &'static str,
        dtype: DType,
        dims: Vec<i64>,
    },
    #[error("does not say where its elements are")]
    NoLocation,
    #[error("keeps its elements in {location}, which is not a file of its folder")]
    ExternalElsewhere { location: PathBuf },
    #[error("keeps its elements in {location}, at an offset or length that is no number")]
    ExternalRange { location: PathBuf },
    #[error("keeps its elements in {location}, which cannot be read: {source}")]
    ExternalUnreadable {
        location: PathBuf,
        source: io::Error,
    },
}
