//! `opcheck.toml`: defaults and named backends.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::{env, fs};

use clap::ValueEnum;
use serde::Deserialize;

use crate::base::words;
use crate::case::{Address, Kernels, Launcher};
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

impl Config {
    /// From the working folder, or the nearest above it that has one.
    pub fn find() -> Result<Self, String> {
        let here = env::current_dir()
            .map_err(|error| format!("cannot find the working folder: {error}"))?;
        let Some(up) = here
            .ancestors()
            .position(|folder| folder.join(FILE).is_file())
        else {
            return Ok(Self::default());
        };
        let folder = PathBuf::from("../".repeat(up));
        let path = folder.join(FILE);
        let text = fs::read_to_string(&path)
            .map_err(|error| format!("cannot read {}: {error}", path.display()))?;
        let config: Self =
            toml::from_str(&text).map_err(|error| format!("in {}: {error}", path.display()))?;
        Ok(Self { folder, ..config })
    }

    pub fn names(&self) -> impl Iterator<Item = &String> {
        self.backends.keys()
    }

    /// What the file and the flag deny between them.
    pub fn denied(&self, typed: &[Denial]) -> Vec<Denial> {
        let all = Denial::value_variants().iter().copied();
        all.filter(|denial| typed.contains(denial) || self.deny.contains(denial))
            .collect()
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

    /// A name from this file, or an address whose files are relative to `folder`.
    pub fn address(&self, text: &str, folder: &Path) -> Result<Address, String> {
        let Some(Named {
            address,
            python,
            env,
            context,
            launcher,
            folder: there,
        }) = self.backends.get(text)
        else {
            return Address::parse(text, folder).map_err(|error| {
                match words::nearest(text, self.backends.keys().map(String::as_str)) {
                    Some(near) => format!("there is no backend `{text}`: did you mean `{near}`?"),
                    None => error,
                }
            });
        };
        let address =
            Address::parse(address, &self.folder).map_err(|error| format!("in {FILE}: {error}"))?;
        let words = |text: &String| shlex::split(text).filter(|words| !words.is_empty());
        let launcher = match launcher.as_ref().map(words) {
            Some(Some(words)) => Some(Launcher {
                words,
                folder: there.clone(),
            }),
            Some(None) => {
                return Err(format!(
                    "the launcher of `{text}` in {FILE} is not a command"
                ));
            }
            None if there.is_some() => {
                return Err(format!(
                    "`{text}` in {FILE} has a `folder`, but no `launcher`"
                ));
            }
            None => None,
        };
        let python = python.as_deref().map(|own| {
            if there.is_some() {
                own.into()
            } else {
                self.program(own)
            }
        });
        let read = |context: &String| match Kernels::parse(context, &self.folder)? {
            _ if !address.is_python() => Err(format!("{} runs no Python", address.framework)),
            Kernels { function: None, .. } => Err("write it as MODULE:NAME or FILE.py:NAME".into()),
            named => Ok(named),
        };
        let context = context.as_ref().map(read).transpose();
        let context =
            context.map_err(|why: String| format!("the context of `{text}` in {FILE}: {why}"))?;
        Ok(Address {
            label: text.into(),
            python,
            env: env.clone(),
            context,
            launcher,
            ..address
        })
    }
}
