//! Why a command could not do its job. The exit status is then 2.

use std::path::PathBuf;

use super::config::{self, ConfigError};
use super::merge::MergeError;
use super::onnx::SuiteError;
use super::output::print_error;
use super::values::ValueError;
use crate::engine::{EngineError, SelectionError};
use crate::golden::bucket::SCHEME;
use crate::protocol::CallError;
use crate::report::text::{eprint, indented};

#[derive(Debug, thiserror::Error)]
pub enum CliError {
    #[error("{0}")]
    Message(String), // TRANSITIONAL
    #[error("{0}")]
    Shown(String), // TRANSITIONAL
    #[error(transparent)]
    Usage(#[from] UsageError),
    #[error(transparent)]
    Config(#[from] ConfigError),
    #[error(transparent)]
    Call(#[from] CallError),
    #[error(transparent)]
    Engine(#[from] EngineError),
    #[error(transparent)]
    Selection(#[from] SelectionError),
    #[error(transparent)]
    Merge(#[from] MergeError),
    #[error(transparent)]
    Suite(#[from] SuiteError),
    #[error(transparent)]
    ReportFile(#[from] crate::report::FileError),
}

// TRANSITIONAL
impl<E: Into<String>> From<E> for CliError {
    fn from(error: E) -> Self {
        Self::Message(error.into())
    }
}

/// Flags and settings that make no sense, alone or together.
#[derive(Debug, thiserror::Error)]
pub enum UsageError {
    #[error("compare needs two backends or more, as in `-b torch -b torch:cuda`")]
    OneBackend,
    #[error("a probe makes its own goldens, so it cannot run with --frozen")]
    FrozenProbe,
    #[error("an ONNX case brings its own expected outputs, so it takes no --reference")]
    OnnxReference,
    #[error(
        "name a backend with -b: onnxruntime[:PROVIDER], tinygrad[:DEVICE] or \
         onnx[:DEVICE]@FILE.py:Class"
    )]
    NoOnnxBackend,
    #[error("`timeout` in {file}: {0}", file = config::FILE)]
    Timeout(ValueError),
    #[error("the golden store {0} is neither a folder nor {SCHEME}BUCKET/PREFIX")]
    StoreScheme(String),
    #[error("the golden store {} is not a folder", .0.display())]
    StoreIsFile(PathBuf),
}

impl CliError {
    pub fn print(&self) {
        match self {
            // These quote the line that is wrong, and bring their own label and colours.
            Self::Shown(_) | Self::Engine(EngineError::Expectations(_)) => {
                eprint(&self.to_string())
            }
            Self::Call(error) => print_error(&format!("{error}\n{}", indented(2, &error.detail))),
            _ => print_error(&self.to_string()),
        }
    }
}
