//! What the flags, `opcheck.toml` and this machine resolve to.

use std::path::{Path, PathBuf};
use std::time::Duration;

use super::args::{self, EnvArgs, Manner};
use super::config::Config;
use crate::backend::{Backend, Installed, WorkerOptions};
use crate::base::words::quoted;
use crate::case::{Address, Framework};
use crate::check::{Options, Runner};
use crate::engine::Audience;
use crate::golden::bucket::{Bucket, SCHEME};
use crate::golden::{Goldens, Policy, References, Store};
use crate::report;

const TIMEOUT: Duration = Duration::from_secs(300);

pub struct Setting {
    pub config: Config,
    pub runner: Runner,
    patience: WorkerOptions,
    /// The flags that a command must repeat in order to run a case the same way.
    pub flags: Vec<String>,
}

impl Setting {
    pub fn new(place: &EnvArgs, manner: Option<&Manner>) -> Result<Self, String> {
        Self::with_timeout(place, manner, TIMEOUT)
    }

    /// `timeout` holds unless the user has set one.
    pub fn with_timeout(
        place: &EnvArgs,
        manner: Option<&Manner>,
        timeout: Duration,
    ) -> Result<Self, String> {
        let config = Config::find()?;
        let python = place
            .python
            .clone()
            .filter(|python| !python.is_empty())
            .map(PathBuf::from);
        let installed = Installed::new(python.clone().or(config.python()));
        let configured = config
            .timeout
            .map(|seconds| args::seconds(&seconds.to_string()));
        let configured = configured
            .transpose()
            .map_err(|fix| format!("`timeout` in opcheck.toml: {fix}"))?;
        let patience = WorkerOptions {
            timeout: place.timeout.or(configured).unwrap_or(timeout),
            echo: place.show_output,
            threads: None,
        };
        let reference = choose(
            &config,
            place.reference.as_deref(),
            config.reference.as_deref(),
        )?;
        let references =
            References::new(reference.unwrap_or_else(|| pytorch(&installed)), patience);
        let url = place
            .golden
            .as_ref()
            .or(config.golden.as_ref())
            .and_then(|path| path.to_str());
        let bucket =
            url.filter(|url| url.contains("://"))
                .map(|url| match url.starts_with(SCHEME) {
                    true => Bucket::open(url),
                    false => Err(format!(
                        "the golden store {url} is neither a folder nor {SCHEME}BUCKET/PREFIX"
                    )),
                });
        let bucket = bucket.transpose()?;
        let (typed, configured) = match bucket {
            Some(_) => (&place.golden_cache, &config.golden_cache),
            None => (&place.golden, &config.golden),
        };
        let usual = || {
            config
                .folder
                .join(configured.as_deref().unwrap_or(Path::new("golden")))
        };
        let root = typed.clone().unwrap_or_else(usual);
        if root.exists() && !root.is_dir() {
            return Err(format!(
                "the golden store {} is not a folder",
                root.display()
            ));
        }
        let policy = if place.frozen {
            Policy::Frozen
        } else {
            Policy::Cache
        };
        let (forward_only, repeat) =
            manner.map_or((false, 1), |manner| (manner.forward_only, manner.repeat));

        let text = |path: &PathBuf| path.to_string_lossy().into_owned();
        let valued = [
            ("--reference", place.reference.clone()),
            ("--python", python.as_ref().map(text)),
            ("--golden", place.golden.as_ref().map(text)),
            ("--golden-cache", place.golden_cache.as_ref().map(text)),
            (
                "--timeout",
                place
                    .timeout
                    .map(|timeout| timeout.as_secs_f64().to_string()),
            ),
        ];
        let mut flags: Vec<_> = valued
            .into_iter()
            .filter_map(|(name, value)| Some(flag(name, &value?)))
            .collect();
        flags.extend(
            [("--frozen", place.frozen), ("--forward-only", forward_only)]
                .iter()
                .filter(|f| f.1)
                .map(|f| f.0.into()),
        );

        let options = Options {
            forward_only,
            repeat,
            time: false,
            time_reference: true,
            explain: true,
            pictures: false,
        };
        let goldens = Goldens {
            store: Store { root },
            bucket,
            policy,
            references,
            ahead: None,
        };
        Ok(Self {
            config,
            runner: Runner {
                installed,
                goldens,
                options,
            },
            patience,
            flags,
        })
    }

    /// Limits the threads of every worker.
    pub fn share_cores(&mut self, threads: Option<usize>) {
        self.patience.threads = threads;
        self.runner.goldens.references.patience = self.patience;
    }

    /// The candidate, and whether it is PyTorch only because none was named.
    pub fn candidate(&self, named: Option<&str>) -> Result<(Backend, bool), String> {
        let address = choose(&self.config, named, self.config.backend.as_deref())?;
        let by_default = address.is_none();
        Ok((
            self.backend(address.unwrap_or_else(|| pytorch(&self.runner.installed))),
            by_default,
        ))
    }

    pub fn backend(&self, address: Address) -> Backend {
        Backend::new(address, &self.runner.installed, self.patience)
    }

    /// The command that runs one spec file, or one case of it, as this run does.
    pub fn rerun(
        &self,
        spec: &Path,
        case: Option<&str>,
        backend: Option<&str>,
        repeat: u32,
        expect: &[PathBuf],
    ) -> String {
        let spec = spec.to_string_lossy();
        let spec = quoted(&if spec.starts_with('-') {
            format!("./{spec}")
        } else {
            spec.into()
        });
        let own = case
            .map(|id| flag("--case", id))
            .into_iter()
            .chain((repeat > 1).then(|| format!("--repeat {repeat}")));
        [program(), "run".into(), spec]
            .into_iter()
            .chain(backend.map(|name| flag("-b", name)))
            .chain(self.flags.clone())
            .chain(
                expect
                    .iter()
                    .map(|path| flag("--expect", &path.to_string_lossy())),
            )
            .chain(own)
            .collect::<Vec<_>>()
            .join(" ")
    }
}

/// An audience of the reports that were asked for.
pub fn audience(reports: &[PathBuf]) -> Result<Audience, String> {
    let files = reports
        .iter()
        .map(|path| Ok(Box::new(report::File::new(path)?) as _));
    Ok(Audience {
        reporters: files.collect::<Result<_, String>>()?,
        errors: Vec::new(),
    })
}

/// This program, as a command line begins with it.
pub fn program() -> String {
    std::env::args_os()
        .next()
        .map_or("opcheck".into(), |name| quoted(&name.to_string_lossy()))
}

pub fn flag(name: &str, value: &str) -> String {
    format!(
        "{name}{}{}",
        if value.starts_with('-') { "=" } else { " " },
        quoted(value)
    )
}

fn choose(
    config: &Config,
    typed: Option<&str>,
    configured: Option<&str>,
) -> Result<Option<Address>, String> {
    let typed = typed.map(|text| config.address(text, Path::new("")));
    typed
        .or_else(|| configured.map(|text| config.address(text, &config.folder)))
        .transpose()
}

/// Without the libtorch worker, Python's torch stands in for it.
fn pytorch(installed: &Installed) -> Address {
    Address::of(if installed.libtorch().is_some() {
        Framework::Libtorch
    } else {
        Framework::Torch
    })
}
