//! `opcheck capture`.

use std::ffi::OsString;
use std::path::{Path, PathBuf};
use std::process::{Command, ExitStatus};
use std::{env, io};

use clap::Args;

use super::config::Config;
use super::error::CliError;
use super::protect;
use super::values::dimension;
use crate::backend::Installed;
use crate::base::interrupt;
use crate::base::words::{count, list, quoted};
use crate::capture::{Captured, Recording};
use crate::case::{Address, Framework};
use crate::outcome::Exit;
use crate::report::text::{aligned, print, wrapped};

/// How many reasons are shown for an op whose calls are in no spec.
const REASONS_SHOWN: usize = 3;

#[derive(Args)]
#[command(
    override_usage = "opcheck capture [OPTIONS] -- COMMAND…\n       opcheck capture [OPTIONS] MODEL"
)]
pub struct CaptureArgs {
    /// An ONNX model
    #[arg(required_unless_present = "command", conflicts_with = "command")]
    model: Option<PathBuf>,
    /// A program that uses PyTorch, with its arguments
    #[arg(last = true)]
    command: Vec<OsString>,
    /// The folder for the specs, which has to be new or empty
    #[arg(short, long, value_name = "DIR", default_value = "captured")]
    out: PathBuf,
    /// The size of a model's named dimension [default: 1]
    #[arg(long, value_name = "NAME=SIZE", conflicts_with = "command", value_parser = dimension)]
    dim: Vec<String>,
    /// Keep real tensors, those of each case's largest call, in place of their ranges
    #[arg(long)]
    tensors: bool,
    /// The interpreter that has onnx
    #[arg(long, value_name = "EXE", env = "OPCHECK_PYTHON")]
    python: Option<OsString>,
}

#[derive(Debug, thiserror::Error)]
pub enum CaptureCommandError {
    #[error("cannot make a temporary folder: {0}")]
    TemporaryFolder(io::Error),
    #[error(transparent)]
    PythonPath(env::JoinPathsError),
    #[error(
        "{} is not an ONNX model; to capture a program, write `opcheck capture -- python train.py`",
        .0.display()
    )]
    NotAModel(PathBuf),
    #[error("{} has no onnx: install it there, or use --python", python.display())]
    NoOnnx { python: PathBuf },
    #[error("cannot run {}: {source}", program.display())]
    Run {
        program: OsString,
        source: io::Error,
    },
    #[error("{origin} failed ({status}), so calls may be missing")]
    Failed { origin: String, status: ExitStatus },
    #[error("{origin} called no op of the catalog")]
    NoOpInModel { origin: String },
    #[error(
        "{origin} called no op of the catalog; capture hears the main thread of a Python that \
         reads PYTHONPATH"
    )]
    NoOpInProgram { origin: String },
}

pub fn capture(args: &CaptureArgs) -> Result<Exit, CliError> {
    protect::require_empty(&args.out)?;
    let recording = Recording::new(args.tensors).map_err(CaptureCommandError::TemporaryFolder)?;
    let command = match &args.model {
        Some(model) => args.model_reader(model, &recording)?,
        None => args.recorded_program(&recording)?,
    };
    let status = run(command)?;
    let origin = args.origin();
    let captured = recording.write(&args.out, &origin)?;
    print(&describe(&captured))?;
    if !status.success() {
        return Err(CaptureCommandError::Failed { origin, status }.into());
    }
    if captured.written.is_empty() {
        let error = match args.model {
            Some(_) => CaptureCommandError::NoOpInModel { origin },
            None => CaptureCommandError::NoOpInProgram { origin },
        };
        return Err(error.into());
    }
    let cases = captured.written.iter().map(|file| file.cases).sum();
    print(&format!(
        "\n{}; check them with `opcheck run {} -b BACKEND`\n",
        count(cases, "case"),
        quoted(&args.out.to_string_lossy())
    ))?;
    Ok(Exit::Clean)
}

fn run(mut command: Command) -> Result<ExitStatus, CaptureCommandError> {
    let status = command.spawn().and_then(|mut child| {
        interrupt::leave_to_child();
        child.wait()
    });
    status.map_err(|source| CaptureCommandError::Run {
        program: command.get_program().into(),
        source,
    })
}

impl CaptureArgs {
    /// What the specs are said to be from.
    fn origin(&self) -> String {
        if let Some(model) = &self.model {
            return model.display().to_string();
        }
        let words: Vec<_> = self
            .command
            .iter()
            .map(|word| quoted(&word.to_string_lossy()))
            .collect();
        format!("`{}`", words.join(" "))
    }

    /// The user's program, with the recorder first on its `PYTHONPATH`.
    fn recorded_program(&self, recording: &Recording) -> Result<Command, CaptureCommandError> {
        let inherited = env::var_os("PYTHONPATH").unwrap_or_default();
        let mut folders = vec![recording.path().to_owned()];
        folders.extend(env::split_paths(&inherited).filter(|path| !path.as_os_str().is_empty()));
        let python_path = env::join_paths(folders).map_err(CaptureCommandError::PythonPath)?;
        let mut command = Command::new(&self.command[0]);
        command.args(&self.command[1..]);
        command.env("PYTHONPATH", python_path);
        // Compiled code would make none of the calls.
        command.env("TORCHDYNAMO_DISABLE", "1");
        Ok(command)
    }

    /// The script that records a model's nodes.
    fn model_reader(&self, model: &Path, recording: &Recording) -> Result<Command, CliError> {
        if !model.is_file() || model.extension().is_some_and(|end| end == "py") {
            return Err(CaptureCommandError::NotAModel(model.into()).into());
        }
        let typed = self.python.as_ref().filter(|python| !python.is_empty());
        let configured = Config::find()?.python();
        let installed = Installed::new(typed.map(PathBuf::from).or(configured));
        let onnx = Address::of(Framework::Onnx);
        let python = installed.python(&onnx);
        if installed.version(&onnx).is_none() {
            return Err(CaptureCommandError::NoOnnx { python }.into());
        }
        let mut command = Command::new(python);
        command
            .arg(recording.path().join("opcheck_onnx_nodes.py"))
            .arg(model)
            .args(&self.dim);
        Ok(command)
    }
}

fn describe(Captured { written, missed }: &Captured) -> String {
    let mut text = String::new();
    if !written.is_empty() {
        let rows = written
            .iter()
            .map(|file| vec![file.path.display().to_string(), count(file.cases, "case")]);
        text += &aligned(rows, &[]).join("\n");
        text += "\n";
    }
    if !missed.is_empty() {
        text += "\nnot expressed:\n";
    }
    let unknown: Vec<_> = missed.keys().filter(|op| missed[*op].is_empty()).collect();
    if !unknown.is_empty() {
        text += &wrapped(2, &format!("{}: not in the catalog", list(unknown, "and")));
    }
    for (op, reasons) in missed {
        for reason in reasons.iter().take(REASONS_SHOWN) {
            text += &wrapped(2, &format!("{op}: {reason}"));
        }
    }
    text
}
