//! Opens a command's files, of which those in Python are problems in KernelBench's form. The Python
//! worker writes the spec of each.

use std::path::Path;

use serde::{Deserialize, Serialize};
use tempfile::TempDir;

use super::args::EnvArgs;
use super::environment::Environment;
use super::error::CliError;
use crate::backend::ask_python;
use crate::base::memory;
use crate::case::{Address, Framework};
use crate::protocol::{CallError, CallErrorKind};
use crate::spec::{Document, DocumentError};

#[derive(Serialize)]
#[serde(tag = "type", rename = "problem")]
struct Request<'a> {
    path: &'a str,
    folder: &'a str,
    around: bool,
    /// The bytes that are free.
    memory: Option<u64>,
}

#[derive(Deserialize)]
#[serde(tag = "type", rename_all = "snake_case")]
enum Reply {
    Spec {
        text: String,
    },
    Error {
        message: String,
        #[serde(default)]
        detail: String,
    },
}

/// What a problem's spec is for.
#[derive(Clone, Copy, PartialEq)]
pub enum Purpose {
    Run,
    Probe,
}

/// It has to last for as long as a problem's spec is read, since it holds the files of its tensors.
pub struct Opener<'a> {
    args: &'a EnvArgs,
    purpose: Purpose,
    folders: Vec<TempDir>,
}

impl<'a> Opener<'a> {
    pub fn new(args: &'a EnvArgs, purpose: Purpose) -> Self {
        Self {
            args,
            purpose,
            folders: Vec::new(),
        }
    }

    /// The inner error is a mistake in a spec, of which there may be more to report.
    pub fn open(&mut self, path: &Path) -> Result<Result<Document, DocumentError>, CliError> {
        if !Document::is_python(path) {
            return Ok(Document::open(path));
        }
        let environment = Environment::new(self.args)?;
        let text = self.describe(path, &environment)?;
        Ok(Document::parse(path, text))
    }

    fn describe(&mut self, path: &Path, environment: &Environment) -> Result<String, CallError> {
        let folder = TempDir::with_prefix("opcheck-")?;
        let request = Request {
            path: &path.to_string_lossy(),
            folder: &folder.path().to_string_lossy(),
            around: self.purpose == Purpose::Probe,
            memory: memory::available(),
        };
        let torch = Address::of(Framework::Torch);
        let options = environment.worker_options;
        let reply = ask_python(&torch, &environment.installed, options, &request)?;
        self.folders.push(folder);
        match serde_json::from_value(reply).map_err(CallError::breach)? {
            Reply::Spec { text } => Ok(text),
            Reply::Error { message, detail } => Err(CallError {
                detail,
                ..CallError::new(CallErrorKind::Setup, message)
            }),
        }
    }
}
