//! What the flags, `opcheck.toml` and this machine resolve to.

use std::env;
use std::path::{Path, PathBuf};
use std::time::Duration;

use super::args::EnvArgs;
use super::config::Config;
use super::error::{CliError, UsageError};
use super::values;
use crate::backend::{Backend, Installed, WorkerOptions};
use crate::base::words::quoted;
use crate::case::{Address, Framework};
use crate::check::Checker;
use crate::engine::{Candidate, JobContext, Rerun, flag, threads_per_job};
use crate::golden::bucket::{Bucket, SCHEME};
use crate::golden::{Goldens, Policy, References, Store};

/// For one call of a kernel, unless the user or the command sets another.
pub const TIMEOUT: Duration = Duration::from_secs(300);

pub struct Environment {
    pub config: Config,
    pub installed: Installed,
    pub goldens: Goldens,
    pub worker_options: WorkerOptions,
}

impl Environment {
    pub fn new(args: &EnvArgs) -> Result<Self, CliError> {
        Self::for_job(args, TIMEOUT, 1)
    }

    /// The environment of one of `jobs` jobs. `timeout` holds unless the user has set one.
    pub fn for_job(args: &EnvArgs, timeout: Duration, jobs: u16) -> Result<Self, CliError> {
        let config = Config::find()?;
        let installed = Installed::new(args.python().or(config.python()));
        let configured_timeout = match config.timeout {
            Some(seconds) => Some(values::duration(seconds).map_err(UsageError::Timeout)?),
            None => None,
        };
        let worker_options = WorkerOptions {
            timeout: args.timeout.or(configured_timeout).unwrap_or(timeout),
            echo: args.show_output,
            threads: (jobs > 1).then(|| threads_per_job(jobs.into())),
        };
        let reference = named_backend(
            &config,
            args.reference.as_deref(),
            config.reference.as_deref(),
        )?;
        let reference = reference.unwrap_or_else(|| pytorch(&installed));
        let bucket = open_bucket(args, &config)?;
        let store = match bucket {
            Some(_) => store(&config, &args.golden_cache, &config.golden_cache)?,
            None => store(&config, &args.golden, &config.golden)?,
        };
        let policy = if args.frozen {
            Policy::Frozen
        } else {
            Policy::Cache
        };
        let goldens = Goldens::new(
            store,
            bucket,
            policy,
            References::new(reference, &config.folder, worker_options),
        );
        Ok(Self {
            config,
            installed,
            goldens,
            worker_options,
        })
    }

    /// Whether the candidate is PyTorch only because none was named.
    pub fn is_default(&self, argument: Option<&str>) -> bool {
        argument.is_none() && self.config.backend.is_none()
    }

    /// `argument` is what `-b` said, if anything.
    pub fn candidate(&self, argument: Option<&str>) -> Result<Candidate, CliError> {
        let address = named_backend(&self.config, argument, self.config.backend.as_deref())?;
        let address = address.unwrap_or_else(|| pytorch(&self.installed));
        Ok(Candidate {
            backend: self.backend(address),
            argument: argument.map(Into::into),
        })
    }

    pub fn backend(&self, address: Address) -> Backend {
        Backend::new(address, &self.installed, self.worker_options)
    }

    pub fn into_job(self, candidates: Vec<Candidate>) -> JobContext {
        let checker = Checker::new(self.installed, self.goldens);
        JobContext {
            checker,
            candidates,
            dual: None,
        }
    }
}

/// How to run a case again with these flags.
pub fn rerun(args: &EnvArgs, forward_only: bool, expectations: &[PathBuf]) -> Rerun {
    let path_flag = |name: &str, path: &Path| flag(name, &path.to_string_lossy());
    let mut flags = Vec::new();
    if let Some(reference) = &args.reference {
        flags.push(flag("--reference", reference));
    }
    if let Some(python) = args.python() {
        flags.push(path_flag("--python", &python));
    }
    if let Some(golden) = &args.golden {
        flags.push(path_flag("--golden", golden));
    }
    if let Some(cache) = &args.golden_cache {
        flags.push(path_flag("--golden-cache", cache));
    }
    if let Some(timeout) = args.timeout {
        flags.push(flag("--timeout", &timeout.as_secs_f64().to_string()));
    }
    if args.frozen {
        flags.push("--frozen".into());
    }
    if forward_only {
        flags.push("--forward-only".into());
    }
    for path in expectations {
        flags.push(path_flag("--expect", path));
    }
    let program = env::args_os().next().unwrap_or_else(|| "opcheck".into());
    Rerun {
        program: quoted(&program.to_string_lossy()),
        flags,
    }
}

/// Files are relative to the working folder in a flag, and to `opcheck.toml` in that file.
fn named_backend(
    config: &Config,
    typed: Option<&str>,
    configured: Option<&str>,
) -> Result<Option<Address>, CliError> {
    match (typed, configured) {
        (Some(text), _) => Ok(Some(config.address(text, Path::new(""))?)),
        (None, Some(text)) => Ok(Some(config.address(text, &config.folder)?)),
        (None, None) => Ok(None),
    }
}

/// Without the libtorch worker, Python's torch stands in for it.
fn pytorch(installed: &Installed) -> Address {
    match installed.libtorch() {
        Some(_) => Address::of(Framework::Libtorch),
        None => Address::of(Framework::Torch),
    }
}

fn open_bucket(args: &EnvArgs, config: &Config) -> Result<Option<Bucket>, CliError> {
    let place = args.golden.as_ref().or(config.golden.as_ref());
    match place.and_then(|path| path.to_str()) {
        Some(url) if url.starts_with(SCHEME) => Ok(Some(Bucket::open(url)?)),
        Some(url) if url.contains("://") => Err(UsageError::StoreScheme(url.into()).into()),
        _ => Ok(None),
    }
}

fn store(
    config: &Config,
    typed: &Option<PathBuf>,
    configured: &Option<PathBuf>,
) -> Result<Store, UsageError> {
    let root = match (typed, configured) {
        (Some(folder), _) => folder.clone(),
        (None, Some(folder)) => config.folder.join(folder),
        (None, None) => config.folder.join("golden"),
    };
    if root.exists() && !root.is_dir() {
        return Err(UsageError::StoreIsFile(root));
    }
    Ok(Store { root })
}
