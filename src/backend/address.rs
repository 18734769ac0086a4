//! A backend's name: `FRAMEWORK[:DEVICE][@FILE_OR_MODULE[:FUNCTION]]`.

use std::collections::BTreeMap;
use std::path::{self, Path, PathBuf};

use crate::words;

const FRAMEWORKS: &[&str] = &["libtorch", "torch", "tinygrad", "numpy", "onnxruntime", "onnx"];

#[derive(Debug, Clone, Default, PartialEq, Eq, Hash)]
pub struct Address {
    /// As the user wrote it, or its name in `opcheck.toml`.
    pub label: String,
    pub framework: String,
    pub device: Option<String>,
    pub kernels: Option<Kernels>,
    /// This backend's own interpreter and environment variables.
    pub python: Option<PathBuf>,
    pub env: BTreeMap<String, String>,
    /// A Python context manager, held around forward and backward.
    pub context: Option<Kernels>,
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
    pub fn of(framework: &str) -> Self {
        Self { label: framework.into(), framework: framework.into(), ..Self::default() }
    }

    /// A file is relative to `folder`.
    pub fn parse(text: &str, folder: &Path) -> Result<Self, String> {
        let (head, kernels) = text.split_once('@').map_or((text, None), |(a, b)| (a, Some(b)));
        let (framework, device) = head.split_once(':').map_or((head, None), |(a, b)| (a, Some(b)));
        if !FRAMEWORKS.contains(&framework) {
            let fix = match framework.ends_with(".py") {
                true => format!("name its framework, as in `torch@{text}`"),
                false => words::choices(framework, FRAMEWORKS.iter().copied()),
            };
            return Err(format!("there is no backend `{framework}`: {fix}"));
        }
        if device == Some("") {
            return Err(format!("`{text}` names no device after its colon"));
        }
        let kernels = kernels.map(|kernels| Kernels::parse(kernels, folder)).transpose()?;
        Ok(Self {
            label: text.into(),
            device: device.map(Into::into),
            kernels,
            ..Self::of(framework)
        })
    }

    /// What tells one reference from another in a golden's key. It holds on any machine.
    pub fn identity(&self) -> String {
        let spell = |Kernels { place, function, .. }: &Kernels| {
            format!(
                "{}:{}",
                place.trim_start_matches("./"),
                function.as_deref().unwrap_or_default()
            )
        };
        let kernels = self.kernels.iter().map(|kernels| format!("@{}", spell(kernels)));
        let context = self.context.iter().map(|context| format!(" in {}", spell(context)));
        self.package().to_owned() + &kernels.chain(context).collect::<String>()
    }

    pub fn is_python(&self) -> bool {
        self.framework != "libtorch"
    }

    /// The user's functions for ops. The class that `onnx@` names runs graphs instead.
    pub fn functions(&self) -> Option<&Kernels> {
        self.kernels.as_ref().filter(|_| self.framework != "onnx")
    }

    /// False for the frameworks that are known to give none.
    pub fn has_gradients(&self) -> bool {
        !matches!(self.framework.as_str(), "numpy" | "onnxruntime")
    }

    /// The Python package whose version is this backend's.
    pub fn package(&self) -> &str {
        if self.framework == "libtorch" { "torch" } else { &self.framework }
    }

    /// The folder that the user's files are recorded relative to.
    pub fn home(&self) -> PathBuf {
        self.kernels.as_ref().map_or_else(here, Kernels::home)
    }

    /// Whether a stand-alone Python script can make its calls.
    pub fn has_scripts(&self) -> bool {
        true
    }
}

fn here() -> PathBuf {
    std::env::current_dir().unwrap_or_default()
}

impl Kernels {
    pub fn home(&self) -> PathBuf {
        self.file.as_deref().and_then(Path::parent).map_or_else(here, Into::into)
    }

    pub fn parse(text: &str, folder: &Path) -> Result<Self, String> {
        let (place, function) = match text.rsplit_once(':') {
            Some((place, function)) if is_identifier(function) => (place, Some(function.into())),
            _ => (text, None),
        };
        let is_file = place.contains('/') || place.ends_with(".py") || place.ends_with(".so");
        if !is_file && !place.split('.').all(is_identifier) {
            return Err(format!("`{text}` is not FILE.py[:FUNCTION] or MODULE[:FUNCTION]"));
        }
        let file = is_file.then(|| path::absolute(folder.join(place))).transpose();
        let file = file.map_err(|error| format!("cannot find {place}: {error}"))?;
        Ok(Self { place: place.into(), file, function })
    }
}
