//! `opcheck locate`. The work is in `python/opcheck/_locate`, which comes back here for its verdicts.

use std::os::unix::process::ExitStatusExt;
use std::path::{Path, PathBuf};
use std::process::{Command, ExitStatus};
use std::{env, io};

use clap::Args;
use serde::Serialize;
use tempfile::TempDir;

use super::args::EnvArgs;
use super::environment::Environment;
use super::error::{CliError, UsageError};
use super::protect::Files;
use super::{output, values};
use crate::backend::PYTHON_MODULES;
use crate::base::digest::sha256;
use crate::base::files::{self, WriteError};
use crate::base::interrupt;
use crate::case::{Address, Framework};
use crate::outcome::{Denial, Exit};
use crate::setup::venv;
use crate::spec::Document;
use crate::tensor::DType;
use crate::tensor::file::{FileError, Stated, TensorFile};

type Modules = &'static [(&'static str, &'static str)];

const PACKAGES: [(&str, Modules); 3] = [
    ("opcheck_worker", PYTHON_MODULES),
    ("opcheck", include!(concat!(env!("OUT_DIR"), "/api.rs"))),
    (
        "opcheck/_locate",
        include!(concat!(env!("OUT_DIR"), "/locate.rs")),
    ),
];
/// It puts the packages in the place of the working folder, where a stray file could shadow one.
const START: &str = "import sys; sys.path[0] = sys.argv[1]
from opcheck._locate.command import main
main(sys.argv[2])";

#[derive(Args)]
pub struct LocateArgs {
    /// An ONNX model, or a problem in KernelBench's form
    #[arg(value_name = "MODEL")]
    model: PathBuf,
    /// The candidate: an ONNX runtime as for `opcheck onnx`, or torch[:DEVICE]@SOLUTION.py
    #[arg(short, long)]
    backend: Option<String>,
    /// The model's inputs by name, in a .npz, .safetensors or .pt file [default: test_data_set_0
    /// beside the model, or else random ones]
    #[arg(long, value_name = "FILE")]
    inputs: Option<PathBuf>,
    /// The size of a named dimension of random inputs [default: 1 on the first axis, 16 on others]
    #[arg(long, value_name = "NAME=SIZE", conflicts_with = "inputs", value_parser = values::dimension)]
    dim: Vec<String>,
    /// Declare the format that layers round their operands to, such as tf32
    #[arg(long, value_name = "FORMAT")]
    compute: Option<String>,
    /// Declare the format that layers keep their sums in
    #[arg(long, value_name = "FORMAT")]
    accumulate: Option<String>,
    /// Exit 1 on these as well
    #[arg(long, value_delimiter = ',', value_name = "KIND,…")]
    deny: Vec<Denial>,
    /// Write a report: .json, .xml (JUnit), .md, or .html with a chart of the layers
    #[arg(long, value_name = "FILE")]
    report: Vec<PathBuf>,
    /// Where the reproduction of each faulty layer goes
    #[arg(long, value_name = "DIR", default_value = "opcheck-faults")]
    repro: PathBuf,
    /// The interpreter that has onnx, or PyTorch
    #[arg(long, value_name = "EXE", env = "OPCHECK_PYTHON")]
    python: Option<std::ffi::OsString>,
    /// The time that one run of an ONNX model may take [default: 300]
    #[arg(long, value_name = "SECONDS", value_parser = values::seconds)]
    timeout: Option<std::time::Duration>,
    /// Show what an ONNX runtime prints
    #[arg(long)]
    show_output: bool,
}

#[derive(Debug, thiserror::Error)]
pub enum LocateError {
    #[error("there is no file {}", .0.display())]
    NoModel(PathBuf),
    #[error("name the solution with -b torch[:DEVICE]@SOLUTION.py, on this machine")]
    NoSolution,
    #[error("a problem makes its own inputs, so it takes no --inputs or --dim")]
    ProblemInputs,
    #[error("cannot read {}: {source}", path.display())]
    Inputs { path: PathBuf, source: FileError },
    #[error("cannot run {}: {source}", program.display())]
    Run { program: PathBuf, source: io::Error },
}

/// What the Python side is asked to do.
#[derive(Serialize)]
struct Request<'a> {
    model: &'a Path,
    /// The command's `-b`.
    backend: Option<&'a str>,
    solution: Option<Solution>,
    inputs: Option<Vec<Input>>,
    dims: &'a [String],
    compute: Option<&'a str>,
    accumulate: Option<&'a str>,
    deny: Vec<&'static str>,
    report: &'a [PathBuf],
    repro: &'a Path,
    python: Option<PathBuf>,
    timeout: Option<f64>,
    show_output: bool,
}

#[derive(Serialize)]
struct Solution {
    file: Option<PathBuf>,
    module: Option<String>,
    class: Option<String>,
    device: Option<String>,
    compiles: bool,
}

#[derive(Serialize)]
struct Input {
    name: String,
    dtype: DType,
    shape: Vec<usize>,
    file: PathBuf,
}

pub fn locate(args: &LocateArgs) -> Result<Exit, CliError> {
    if !args.model.is_file() {
        return Err(LocateError::NoModel(args.model.clone()).into());
    }
    let mut files = Files::default();
    files.reads([&args.model].into_iter().chain(&args.inputs));
    files.writes("--report", &args.report);
    files.check()?;
    output::with_files(Vec::new(), &args.report)?;

    let env_args = EnvArgs {
        python: args.python.clone(),
        ..EnvArgs::default()
    };
    let environment = Environment::new(&env_args)?;
    let mut driver = environment
        .candidate(args.backend.as_deref())?
        .backend
        .address;
    let mut solution = None;
    if Document::is_python(&args.model) {
        if args.inputs.is_some() || !args.dim.is_empty() {
            return Err(LocateError::ProblemInputs.into());
        }
        solution = Some(Solution::of(&driver)?);
    } else if environment.is_default(args.backend.as_deref()) {
        return Err(UsageError::NoOnnxBackend.into());
    } else {
        driver = Address::of(Framework::Onnx);
    }

    let python = environment.installed.python(&driver);
    let cannot_run = |source| LocateError::Run {
        program: python.clone(),
        source,
    };
    let scratch = TempDir::with_prefix("opcheck-").map_err(cannot_run)?;
    let inputs = args
        .inputs
        .as_ref()
        .map(|path| unpack(path, scratch.path()));
    let request = Request {
        model: &args.model,
        backend: args.backend.as_deref(),
        solution,
        inputs: inputs.transpose()?,
        dims: &args.dim,
        compute: args.compute.as_deref(),
        accumulate: args.accumulate.as_deref(),
        deny: args.deny.iter().map(|denial| denial.name()).collect(),
        report: &args.report,
        repro: &args.repro,
        python: env_args.python(),
        timeout: args.timeout.map(|limit| limit.as_secs_f64()),
        show_output: args.show_output,
    };
    let mut command = Command::new(&python);
    command.args(["-c", START]).arg(install_packages()?);
    command.envs(&driver.env);
    Ok(exit_of(run(command, &request).map_err(cannot_run)?))
}

fn run(mut command: Command, request: &Request) -> io::Result<ExitStatus> {
    command.arg(serde_json::to_string(request)?);
    let mut child = command
        .env("OPCHECK_PROGRAM", env::current_exe()?)
        .spawn()?;
    interrupt::leave_to_child();
    child.wait()
}

fn exit_of(status: ExitStatus) -> Exit {
    if let Some(signal) = status.signal() {
        output::print_error(&format!(
            "Python was killed by signal {signal}, so there is no verdict"
        ));
    }
    match status.code() {
        Some(0) => Exit::Clean,
        Some(1) => Exit::Failure,
        _ => Exit::Trouble,
    }
}

impl Solution {
    fn of(address: &Address) -> Result<Self, LocateError> {
        let is_torch = matches!(
            address.framework,
            Framework::Torch | Framework::TorchCompile
        );
        let Some(kernels) = &address.kernels else {
            return Err(LocateError::NoSolution);
        };
        if !is_torch || address.launcher.is_some() || address.context.is_some() {
            return Err(LocateError::NoSolution);
        }
        Ok(Self {
            file: kernels.file.clone(),
            module: kernels.file.is_none().then(|| kernels.place.clone()),
            class: kernels.function.clone(),
            device: address.device.clone(),
            compiles: address.framework == Framework::TorchCompile,
        })
    }
}

/// Copies each tensor of a file into a raw one, so that Python needs no reader of its own.
fn unpack(path: &Path, folder: &Path) -> Result<Vec<Input>, CliError> {
    let unreadable = |source| LocateError::Inputs {
        path: path.into(),
        source,
    };
    let mut archive = TensorFile::open(path).map_err(unreadable)?;
    let mut inputs = Vec::new();
    for (index, name) in archive.names().into_iter().enumerate() {
        let tensor = archive.read(&name, Stated::default()).map_err(unreadable)?;
        let file = folder.join(format!("{index}.bin"));
        files::write(&file, tensor.bytes())?;
        inputs.push(Input {
            name,
            dtype: tensor.dtype,
            shape: tensor.shape,
            file,
        });
    }
    Ok(inputs)
}

/// Puts this program's own Python packages into the cache, where reproductions can find them too.
fn install_packages() -> Result<PathBuf, CliError> {
    let sources = PACKAGES.iter().flat_map(|(_, modules)| *modules);
    let all: String = sources.map(|(_, source)| *source).collect();
    let root = venv::cache()?.join(format!("python-{:.16}", sha256(all.as_bytes())));
    for (package, modules) in PACKAGES {
        for (stem, source) in modules {
            write_if_absent(&root.join(package).join(format!("{stem}.py")), source)?;
        }
    }
    Ok(root)
}

fn write_if_absent(path: &Path, text: &str) -> Result<(), WriteError> {
    if path.exists() {
        return Ok(());
    }
    files::write(path, text.as_bytes())
}
