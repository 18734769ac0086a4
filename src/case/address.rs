//! A backend's name: `FRAMEWORK[:DEVICE][@FILE_OR_MODULE[:FUNCTION]]`.

use std::collections::BTreeMap;
use std::path::{self, Path, PathBuf};

use super::Framework;
use crate::base::words;

#[derive(Debug, Clone, PartialEq, Eq, Hash)]
pub struct Address {
    /// As the user wrote it, or its name in `opcheck.toml`.
    pub label: String,
    pub framework: Framework,
    pub device: Option<String>,
    pub kernels: Option<Kernels>,
    /// This backend's own interpreter and environment variables.
    pub python: Option<PathBuf>,
    pub env: BTreeMap<String, String>,
    /// A Python context manager, held around forward and backward.
    pub context: Option<Kernels>,
    /// Of `exec@COMMAND`: its words, and the folder that it runs in.
    pub command: Option<(Vec<String>, PathBuf)>,
    pub launcher: Option<Launcher>,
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

fn is_identifier(text: &str) -> bool {
    !text.is_empty() && text.chars().all(|c| c.is_alphanumeric() || c == '_')
}

impl Address {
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
        }
    }

    /// A file is relative to `folder`.
    pub fn parse(text: &str, folder: &Path) -> Result<Self, String> {
        let (head, kernels) = text
            .split_once('@')
            .map_or((text, None), |(a, b)| (a, Some(b)));
        let (framework, device) = head
            .split_once(':')
            .map_or((head, None), |(a, b)| (a, Some(b)));
        let Some(framework) = Framework::parse(framework) else {
            let fix = match framework.ends_with(".py") {
                true => format!("name its framework, as in `torch@{text}`"),
                false => words::choices(framework, Framework::ALL.map(Framework::name)),
            };
            return Err(format!("there is no backend `{framework}`: {fix}"));
        };
        if device == Some("") {
            return Err(format!("`{text}` names no device after its colon"));
        }
        let mut command = None;
        let kernels = match (
            framework,
            kernels.filter(|own| framework != Framework::Exec || !own.trim().is_empty()),
        ) {
            (Framework::Exec, Some(text)) => {
                let words = shlex::split(text).filter(|words| !words.is_empty());
                let words =
                    words.ok_or_else(|| format!("`{text}` is not a command: check its quotes"))?;
                command = Some((words, folder.into()));
                None
            }
            (Framework::Exec, None) => return Err("write it as exec@COMMAND".into()),
            (_, kernels) => kernels
                .map(|kernels| Kernels::parse(kernels, folder))
                .transpose()?,
        };
        if framework == Framework::C && kernels.as_ref().is_none_or(|own| own.file.is_none()) {
            return Err("write it as c@LIBRARY.so[:SYMBOL]".into());
        }
        Ok(Self {
            label: text.into(),
            device: device.map(Into::into),
            kernels,
            command,
            ..Self::of(framework)
        })
    }

    /// What tells one reference from another in a golden's key. It holds on any machine.
    pub fn identity(&self) -> String {
        let spell = |Kernels {
                         place, function, ..
                     }: &Kernels| {
            format!(
                "{}:{}",
                place.trim_start_matches("./"),
                function.as_deref().unwrap_or_default()
            )
        };
        let kernels = self
            .kernels
            .iter()
            .map(|kernels| format!("@{}", spell(kernels)));
        let context = self
            .context
            .iter()
            .map(|context| format!(" in {}", spell(context)));
        let command = self.command.iter().map(|(words, _)| format!("@{words:?}"));
        self.package().to_owned() + &kernels.chain(context).chain(command).collect::<String>()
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
        self.kernels
            .as_ref()
            .filter(|_| self.framework.abilities().functions)
    }

    /// False for the frameworks that are known to give none.
    pub fn has_gradients(&self) -> bool {
        self.framework.abilities().gradients
    }

    /// The Python package whose version is this backend's.
    pub fn package(&self) -> &str {
        self.framework.abilities().package
    }

    /// The folder that the user's files are recorded relative to.
    pub fn home(&self) -> PathBuf {
        self.kernels.as_ref().map_or_else(here, Kernels::home)
    }

    /// Whether a stand-alone Python script can make its calls.
    pub fn has_scripts(&self) -> bool {
        self.framework.abilities().scripts && self.launcher.is_none()
    }
}

fn here() -> PathBuf {
    std::env::current_dir().unwrap_or_default()
}

impl Kernels {
    pub fn home(&self) -> PathBuf {
        self.file
            .as_deref()
            .and_then(Path::parent)
            .map_or_else(here, Into::into)
    }

    pub fn parse(text: &str, folder: &Path) -> Result<Self, String> {
        let (place, function) = match text.rsplit_once(':') {
            Some((place, function)) if is_identifier(function) => (place, Some(function.into())),
            _ => (text, None),
        };
        let is_file = place.contains('/') || place.ends_with(".py") || place.ends_with(".so");
        if !is_file && !place.split('.').all(is_identifier) {
            return Err(format!(
                "`{text}` is not FILE.py[:FUNCTION] or MODULE[:FUNCTION]"
            ));
        }
        let file = is_file
            .then(|| path::absolute(folder.join(place)))
            .transpose();
        let file = file.map_err(|error| format!("cannot find {place}: {error}"))?;
        Ok(Self {
            place: place.into(),
            file,
            function,
        })
    }
}
