//! Why a command could not do its job. The exit status is then 2.

use std::path::PathBuf;

use super::capture::CaptureCommandError;
use super::config::{self, ConfigError};
use super::diff::DiffError;
use super::golden::GoldenCommandError;
use super::locate::LocateError;
use super::merge::MergeError;
use super::onnx::SuiteError;
use super::ops::OpError;
use super::output::print_error;
use super::protect::ProtectError;
use super::protocol_check::ProtocolCheckError;
use super::serve::ServeError;
use super::values::ValueError;
use crate::base::files::WriteError;
use crate::capture::CaptureError;
use crate::engine::{EngineError, SelectionError};
use crate::golden::bucket::{BucketError, OpenError, SCHEME, TransferError};
use crate::onnx::CaseError;
use crate::protocol::CallError;
use crate::report::text::{PrintError, eprint, indented};
use crate::report::{FileError, ReadError};
use crate::setup::venv::SetupError;
use crate::spec::DocumentError;
use crate::spec::files::FindError;

#[derive(Debug, thiserror::Error)]
pub enum CliError {
    #[error("--watch cannot write to the temporary folder: {0}")]
    Watch(std::io::Error),
    #[error(transparent)]
    Print(#[from] PrintError),
    #[error(transparent)]
    Write(#[from] WriteError),
    #[error(transparent)]
    ReadReport(#[from] ReadError),
    #[error(transparent)]
    Capture(#[from] CaptureError),
    #[error(transparent)]
    OnnxCase(#[from] CaseError),
    #[error(transparent)]
    OpenBucket(#[from] OpenError),
    #[error(transparent)]
    Transfer(#[from] TransferError),
    #[error(transparent)]
    Usage(#[from] UsageError),
    #[error(transparent)]
    Protect(#[from] ProtectError),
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
    Diff(#[from] DiffError),
    #[error(transparent)]
    Locate(#[from] LocateError),
    #[error(transparent)]
    Suite(#[from] SuiteError),
    #[error(transparent)]
    ReportFile(#[from] FileError),
    #[error(transparent)]
    GoldenCommand(#[from] GoldenCommandError),
    #[error(transparent)]
    CaptureCommand(#[from] CaptureCommandError),
    #[error(transparent)]
    ProtocolCheck(#[from] ProtocolCheckError),
    #[error(transparent)]
    Op(#[from] OpError),
    #[error(transparent)]
    Setup(#[from] SetupError),
    #[error(transparent)]
    Bucket(#[from] BucketError),
    #[error(transparent)]
    FindSpecs(#[from] FindError),
    #[error(transparent)]
    Serve(#[from] ServeError),
    #[error(transparent)]
    Spec(DocumentError),
    #[error("{}", on_separate_lines(.0))]
    Specs(Vec<DocumentError>),
}

fn on_separate_lines(errors: &[DocumentError]) -> String {
    let texts: Vec<_> = errors.iter().map(DocumentError::to_string).collect();
    texts.join("\n")
}

/// Flags and settings that make no sense, alone or together.
#[derive(Debug, thiserror::Error)]
pub enum UsageError {
    #[error("compare needs two backends or more, as in `-b torch -b torch:cuda`")]
    OneBackend,
    #[error(
        "files hold the results of one call of each case, so they serve no probe, --repeat or --time"
    )]
    FilesMakeNoCalls,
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
            Self::Spec(_) | Self::Specs(_) | Self::Engine(EngineError::Expectations(_)) => {
                eprint(&self.to_string());
            }
            Self::Call(error) => print_error(&format!("{error}\n{}", indented(2, &error.detail))),
            _ => print_error(&self.to_string()),
        }
    }
}
