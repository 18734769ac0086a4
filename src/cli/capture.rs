//! `opcheck capture`.

use std::env;
use std::ffi::OsString;
use std::path::PathBuf;
use std::process::Command;

use clap::Args;

use super::config::Config;
use super::error::CliError;
use crate::backend::Installed;
use crate::base::words::{count, list, quoted};
use crate::capture::{Captured, Recording};
use crate::case::{Address, Framework};
use crate::outcome::Exit;
use crate::report::text::{aligned, print, wrapped};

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
    /// The interpreter that has onnx
    #[arg(long, value_name = "EXE", env = "OPCHECK_PYTHON")]
    python: Option<OsString>,
}

fn dimension(text: &str) -> Result<String, String> {
    let size = text
        .rsplit_once('=')
        .and_then(|(_, size)| size.parse::<u32>().ok());
    size.map(|_| text.into())
        .ok_or_else(|| "write it as in batch=8".into())
}

pub fn capture(args: &CaptureArgs) -> Result<Exit, CliError> {
    let out = args.out.display();
    if args
        .out
        .read_dir()
        .map_or(args.out.exists(), |mut entries| entries.next().is_some())
    {
        return Err(format!(
            "{out} is not an empty folder: remove it, or choose another with --out"
        )
        .into());
    }
    let recording =
        Recording::new().map_err(|error| format!("cannot make a temporary folder: {error}"))?;
    let (mut command, origin) = args.command(&recording)?;
    let child = command
        .spawn()
        .inspect(|_| crate::base::interrupt::leave_to_child());
    let status = child.and_then(|mut child| child.wait()).map_err(|error| {
        format!(
            "cannot run {}: {error}",
            command.get_program().to_string_lossy()
        )
    })?;
    let captured = recording.write(&args.out, &origin)?;
    print(&describe(&captured))?;
    if !status.success() {
        return Err(format!("{origin} failed ({status}), so calls may be missing").into());
    }
    if captured.written.is_empty() {
        let hint = if args.model.is_some() {
            ""
        } else {
            "; capture hears the main thread of a Python that reads PYTHONPATH"
        };
        return Err(format!("{origin} called no op of the catalog{hint}").into());
    }
    let cases = count(captured.written.iter().map(|file| file.1).sum(), "case");
    print(&format!(
        "\n{cases}; check them with `opcheck run {} -b BACKEND`\n",
        quoted(&out.to_string())
    ))?;
    Ok(Exit::Clean)
}

impl CaptureArgs {
    /// What does the recording, and what the specs are said to be from.
    fn command(&self, recording: &Recording) -> Result<(Command, String), String> {
        let Some(model) = &self.model else {
            let known = env::var_os("PYTHONPATH").unwrap_or_default();
            let known = env::split_paths(&known).filter(|path| !path.as_os_str().is_empty());
            let path = env::join_paths([recording.path().into()].into_iter().chain(known));
            let mut command = Command::new(&self.command[0]);
            command
                .args(&self.command[1..])
                .env("PYTHONPATH", path.map_err(|error| error.to_string())?);
            // Compiled code would make none of the calls.
            command.env("TORCHDYNAMO_DISABLE", "1");
            let words: Vec<_> = self
                .command
                .iter()
                .map(|word| quoted(&word.to_string_lossy()))
                .collect();
            return Ok((command, format!("`{}`", words.join(" "))));
        };
        if !model.is_file() || model.extension().is_some_and(|end| end == "py") {
            let fix = "to capture a program, write `opcheck capture -- python train.py`";
            return Err(format!("{} is not an ONNX model; {fix}", model.display()));
        }
        let chosen = self
            .python
            .clone()
            .filter(|python| !python.is_empty())
            .map(PathBuf::from);
        let (installed, onnx) = (
            Installed::new(chosen.or(Config::find().map_err(|error| error.to_string())?.python())),
            Address::of(Framework::Onnx),
        );
        let python = installed.python(&onnx);
        if installed.version(&onnx).is_none() {
            return Err(format!(
                "{} has no onnx: install it there, or use --python",
                python.display()
            ));
        }
        let mut command = Command::new(python);
        command
            .arg(recording.path().join("opcheck_onnx_nodes.py"))
            .arg(model)
            .args(&self.dim);
        Ok((command, model.display().to_string()))
    }
}

fn describe(Captured { written, missed }: &Captured) -> String {
    let rows = written
        .iter()
        .map(|(path, cases)| vec![path.display().to_string(), count(*cases, "case")]);
    let mut text: String = aligned(rows, &[])
        .iter()
        .filter(|_| !written.is_empty())
        .map(|line| format!("{line}\n"))
        .collect();
    text += if missed.is_empty() {
        ""
    } else {
        "\nnot expressed:\n"
    };
    let lacking: Vec<_> = missed
        .iter()
        .filter(|(_, why)| why.is_empty())
        .map(|(op, _)| op)
        .collect();
    if !lacking.is_empty() {
        text += &wrapped(2, &format!("{}: not in the catalog", list(lacking, "and")));
    }
    for (op, reasons) in missed {
        text.extend(
            reasons
                .iter()
                .take(3)
                .map(|why| wrapped(2, &format!("{op}: {why}"))),
        );
    }
    text
}
