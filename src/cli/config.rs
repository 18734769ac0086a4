//! `opcheck.toml`: defaults and named backends.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::{env, fs, io};

use serde::Deserialize;

use crate::base::watched;
use crate::base::words;
use crate::case::{Address, AddressError, Framework, Kernels, Launcher};
use crate::outcome::Denial;

pub const FILE: &str = "opcheck.toml";

#[derive(Default, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Config {
    /// Its paths are relative to this.
    #[serde(skip)]
    pub folder: PathBuf,
    pub backend: Option<String>,
    pub reference: Option<String>,
    python: Option<PathBuf>,
    pub golden: Option<PathBuf>,
    #[serde(rename = "golden-cache")]
    pub golden_cache: Option<PathBuf>,
    pub timeout: Option<f64>,
    #[serde(default)]
    deny: Vec<Denial>,
    #[serde(default)]
    backends: BTreeMap<String, Named>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Named {
    #[serde(rename = "use")]
    address: String,
    python: Option<PathBuf>,
    #[serde(default)]
    env: BTreeMap<String, String>,
    context: Option<String>,
    launcher: Option<String>,
    folder: Option<String>,
}

#[derive(Debug, thiserror::Error)]
pub enum ConfigError {
    #[error("cannot find the working folder: {0}")]
    WorkingFolder(io::Error),
    #[error("cannot read {}: {source}", path.display())]
    Read { path: PathBuf, source: io::Error },
    #[error("in {}: {source}", path.display())]
    Syntax {
        path: PathBuf,
        source: Box<toml::de::Error>,
    },
    #[error("there is no backend `{name}`: did you mean `{near}`?")]
    Misspelt { name: String, near: String },
    #[error(transparent)]
    Address(AddressError),
    #[error("in {FILE}: {0}")]
    ConfiguredAddress(AddressError),
    #[error("the launcher of `{0}` in {FILE} is not a command")]
    Launcher(String),
    #[error("`{0}` in {FILE} has a `folder`, but no `launcher`")]
    FolderWithoutLauncher(String),
    #[error("the context of `{name}` in {FILE}: {source}")]
    Context { name: String, source: ContextError },
}

#[derive(Debug, thiserror::Error)]
pub enum ContextError {
    #[error(transparent)]
    Address(#[from] AddressError),
    #[error("{0} runs no Python")]
    NoPython(Framework),
    #[error("write it as MODULE:NAME or FILE.py:NAME")]
    NoName,
}

impl Config {
    /// From the working folder, or the nearest above it that has one.
    pub fn find() -> Result<Self, ConfigError> {
        let here = env::current_dir().map_err(ConfigError::WorkingFolder)?;
        // A broken link is an error. To pass over it would be to check another backend.
        let has_file = |folder: &Path| {
            let path = folder.join(FILE);
            path.is_file() || path.is_symlink()
        };
        watched::note([FILE]);
        let Some(up) = here.ancestors().position(has_file) else {
            return Ok(Self::default());
        };
        let folder = PathBuf::from("../".repeat(up));
        let path = folder.join(FILE);
        watched::note([&path]);
        let text = match fs::read_to_string(&path) {
            Ok(text) => text,
            Err(source) => return Err(ConfigError::Read { path, source }),
        };
        match toml::from_str(&text) {
            Ok(config) => Ok(Self { folder, ..config }),
            Err(error) => Err(ConfigError::Syntax {
                path,
                source: Box::new(error),
            }),
        }
    }

    pub fn names(&self) -> impl Iterator<Item = &String> {
        self.backends.keys()
    }

    /// What the file and the flag deny between them.
    pub fn denied(&self, typed: &[Denial]) -> Vec<Denial> {
        let is_denied = |denial: &Denial| typed.contains(denial) || self.deny.contains(denial);
        Denial::ALL.into_iter().filter(is_denied).collect()
    }

    /// A bare name such as `python3.12` is looked up on `PATH`.
    fn program(&self, path: &Path) -> PathBuf {
        if path.components().count() > 1 {
            self.folder.join(path)
        } else {
            path.into()
        }
    }

    pub fn python(&self) -> Option<PathBuf> {
        self.python.as_deref().map(|python| self.program(python))
    }

    /// `text` is a name from this file, or an address whose files are relative to `folder`.
    pub fn address(&self, text: &str, folder: &Path) -> Result<Address, ConfigError> {
        if let Some(named) = self.backends.get(text) {
            return self.named_address(text, named);
        }
        Address::parse(text, folder).map_err(|error| {
            match words::nearest(text, self.names().map(String::as_str)) {
                Some(near) => ConfigError::Misspelt {
                    name: text.into(),
                    near: near.into(),
                },
                None => ConfigError::Address(error),
            }
        })
    }

    fn named_address(&self, name: &str, named: &Named) -> Result<Address, ConfigError> {
        let mut address =
            Address::parse(&named.address, &self.folder).map_err(ConfigError::ConfiguredAddress)?;
        address.label = name.into();
        address.env = named.env.clone();
        address.launcher = named.launcher(name)?;
        if let Some(python) = &named.python {
            // With a `folder`, the path is one on the other machine.
            address.python = Some(if named.folder.is_some() {
                python.clone()
            } else {
                self.program(python)
            });
        }
        if let Some(text) = &named.context {
            let context = self
                .context(text, &address)
                .map_err(|source| ConfigError::Context {
                    name: name.into(),
                    source,
                })?;
            address.context = Some(context);
        }
        Ok(address)
    }

    fn context(&self, text: &str, address: &Address) -> Result<Kernels, ContextError> {
        let context = Kernels::parse(text, &self.folder)?;
        if !address.is_python() {
            return Err(ContextError::NoPython(address.framework));
        }
        if context.function.is_none() {
            return Err(ContextError::NoName);
        }
        Ok(context)
    }
}

impl Named {
    fn launcher(&self, name: &str) -> Result<Option<Launcher>, ConfigError> {
        let Some(command) = &self.launcher else {
            if self.folder.is_some() {
                return Err(ConfigError::FolderWithoutLauncher(name.into()));
            }
            return Ok(None);
        };
        match shlex::split(command) {
            Some(words) if !words.is_empty() => Ok(Some(Launcher {
                words,
                folder: self.folder.clone(),
            })),
            _ => Err(ConfigError::Launcher(name.into())),
        }
    }
}
