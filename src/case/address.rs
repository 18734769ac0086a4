//! A backend's name: `FRAMEWORK[:DEVICE][@FILE_OR_MODULE[:FUNCTION]]`.

use std::collections::BTreeMap;
use std::io;
use std::path::{self, Path, PathBuf};

use super::Framework;
use crate::base::words;

#[derive(Debug, Clone, PartialEq, Eq, Hash)]
pub struct Address {
    /// The address as the user wrote it, or its name in `opcheck.toml`.
    pub label: String,
    pub framework: Framework,
    pub device: Option<String>,
    pub kernels: Option<Kernels>,
    /// This backend's own interpreter and environment variables.
    pub python: Option<PathBuf>,
    pub env: BTreeMap<String, String>,
    /// A Python context manager, held around forward and backward.
    pub context: Option<Kernels>,
    /// The words of the command in `exec@COMMAND`, and the folder that it runs in.
    pub command: Option<(Vec<String>, PathBuf)>,
    pub launcher: Option<Launcher>,
    /// The folder in `files@DIR`.
    pub results: Option<PathBuf>,
}

/// A command that runs the worker somewhere else.
#[derive(Debug, Clone, Default, PartialEq, Eq, Hash)]
pub struct Launcher {
    pub words: Vec<String>,
    /// Where the user's files are over there, if not where they are here.
    pub folder: Option<String>,
}

/// The user's own functions.
#[derive(Debug, Clone, PartialEq, Eq, Hash)]
pub struct Kernels {
    /// The file or module, as it was written.
    pub place: String,
    /// The absolute path, unless it is a module.
    pub file: Option<PathBuf>,
    pub function: Option<String>,
}

#[derive(Debug, thiserror::Error)]
pub enum AddressError {
    #[error("there is no backend `{name}`: {}", advice(.name, .address))]
    UnknownFramework { name: String, address: String },
    #[error("`{address}` names no device after its colon")]
    NoDevice { address: String },
    #[error("write it as exec@COMMAND")]
    NoCommand,
    #[error("`{command}` is not a command: check its quotes")]
    BadCommand { command: String },
    #[error("write it as files@DIR")]
    NoFolder,
    #[error("write it as c@LIBRARY.so[:SYMBOL]")]
    NoLibrary,
    #[error("`{text}` is not FILE.py[:FUNCTION] or MODULE[:FUNCTION]")]
    BadKernels { text: String },
    #[error("cannot find {place}: {source}")]
    NoPath { place: String, source: io::Error },
}

/// What to write in place of an `address` that begins with the unknown framework `name`.
fn advice(name: &str, address: &str) -> String {
    if name.ends_with(".py") {
        format!("name its framework, as in `torch@{address}`")
    } else {
        words::choices(name, Framework::ALL.map(Framework::name))
    }
}

/// The text before the first `separator`, and the text after it if there is one.
fn split_off(text: &str, separator: char) -> (&str, Option<&str>) {
    match text.split_once(separator) {
        Some((before, after)) => (before, Some(after)),
        None => (text, None),
    }
}

fn command_words(command: &str) -> Result<Vec<String>, AddressError> {
    if command.trim().is_empty() {
        return Err(AddressError::NoCommand);
    }
    match shlex::split(command) {
        Some(words) if !words.is_empty() => Ok(words),
        _ => Err(AddressError::BadCommand {
            command: command.into(),
        }),
    }
}

fn is_identifier(text: &str) -> bool {
    !text.is_empty() && text.chars().all(|c| c.is_alphanumeric() || c == '_')
}

impl Address {
    /// The framework with its own ops, on its default device.
    pub fn of(framework: Framework) -> Self {
        Self {
            label: framework.name().into(),
            framework,
            device: None,
            kernels: None,
            python: None,
            env: BTreeMap::new(),
            context: None,
            command: None,
            launcher: None,
            results: None,
        }
    }

    /// Reads an address. A file that it names is relative to `folder`.
    pub fn parse(text: &str, folder: &Path) -> Result<Self, AddressError> {
        let (head, target) = split_off(text, '@');
        let (name, device) = split_off(head, ':');
        let Some(framework) = Framework::parse(name) else {
            return Err(AddressError::UnknownFramework {
                name: name.into(),
                address: text.into(),
            });
        };
        if device == Some("") {
            return Err(AddressError::NoDevice {
                address: text.into(),
            });
        }
        let mut address = Self {
            label: text.into(),
            device: device.map(Into::into),
            ..Self::of(framework)
        };
        if framework == Framework::Exec {
            let words = command_words(target.unwrap_or_default())?;
            address.command = Some((words, folder.into()));
        } else if framework == Framework::Files {
            let target = target.filter(|target| !target.is_empty());
            address.results = Some(folder.join(target.ok_or(AddressError::NoFolder)?));
        } else if let Some(target) = target {
            address.kernels = Some(Kernels::parse(target, folder)?);
        }
        let kernels = address.kernels.as_ref();
        let names_file = kernels.is_some_and(|kernels| kernels.file.is_some());
        if framework == Framework::C && !names_file {
            return Err(AddressError::NoLibrary);
        }
        Ok(address)
    }

    /// What tells one reference from another in a golden's key. It is the same on any machine.
    pub fn identity(&self) -> String {
        let mut identity = self.package().to_owned();
        if self.framework == Framework::TorchCompile {
            identity += " compiled";
        }
        if let Some(kernels) = &self.kernels {
            identity += &format!("@{}", kernels.identity());
        }
        if let Some(context) = &self.context {
            identity += &format!(" in {}", context.identity());
        }
        if let Some((words, _)) = &self.command {
            identity += &format!("@{words:?}");
        }
        identity
    }

    /// Whether any code of the user's takes part in its calls.
    pub fn runs_user_code(&self) -> bool {
        self.kernels.is_some() || self.context.is_some() || self.command.is_some()
    }

    /// The folder that its worker runs in.
    pub fn working_folder(&self) -> PathBuf {
        match &self.command {
            Some((_, folder)) => working_folder().join(folder),
            None => working_folder(),
        }
    }

    pub fn is_python(&self) -> bool {
        self.framework.abilities().python
    }

    /// Whether `fused: true` applies: the ops are the user's own.
    pub fn can_fuse(&self) -> bool {
        self.functions().is_some() || self.command.is_some()
    }

    /// The user's functions for ops. The class that `onnx@` names runs graphs instead.
    pub fn functions(&self) -> Option<&Kernels> {
        if self.framework.abilities().functions {
            self.kernels.as_ref()
        } else {
            None
        }
    }

    /// Whether it may give gradients. Some frameworks are known to give none.
    pub fn has_gradients(&self) -> bool {
        self.framework.abilities().gradients
    }

    /// The Python package whose version is this backend's.
    pub fn package(&self) -> &str {
        self.framework.abilities().package
    }

    /// The folder that the user's files are recorded relative to.
    pub fn home(&self) -> PathBuf {
        self.kernels
            .as_ref()
            .map_or_else(working_folder, Kernels::home)
    }

    /// Whether a stand-alone Python script can make its calls.
    pub fn has_scripts(&self) -> bool {
        self.framework.abilities().scripts && self.launcher.is_none()
    }
}

fn working_folder() -> PathBuf {
    std::env::current_dir().unwrap_or_default()
}

impl Kernels {
    /// Reads `FILE[:FUNCTION]` or `MODULE[:FUNCTION]`. A file is relative to `folder`.
    pub fn parse(text: &str, folder: &Path) -> Result<Self, AddressError> {
        let (place, function) = match text.rsplit_once(':') {
            Some((place, function)) if is_identifier(function) => (place, Some(function.into())),
            _ => (text, None),
        };
        let without_version = place.trim_end_matches(|c: char| c == '.' || c.is_ascii_digit());
        let is_library = without_version.ends_with(".so") || place.ends_with(".dylib");
        let is_file = place.contains('/') || place.ends_with(".py") || is_library;
        let file = if is_file {
            let absolute = path::absolute(folder.join(place));
            Some(absolute.map_err(|source| AddressError::NoPath {
                place: place.into(),
                source,
            })?)
        } else if place.split('.').all(is_identifier) {
            None
        } else {
            return Err(AddressError::BadKernels { text: text.into() });
        };
        Ok(Self {
            place: place.into(),
            file,
            function,
        })
    }

    /// The folder of the file. For a module, it is the working folder.
    pub fn home(&self) -> PathBuf {
        let folder = self.file.as_deref().and_then(Path::parent);
        folder.map_or_else(working_folder, Into::into)
    }

    fn identity(&self) -> String {
        let place = self.place.trim_start_matches("./");
        let function = self.function.as_deref().unwrap_or_default();
        format!("{place}:{function}")
    }
}
