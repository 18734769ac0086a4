//! The options that the shards of one run have to share, as their reports record them.

use std::collections::BTreeMap;
use std::fs;
use std::path::PathBuf;

use super::args::{EnvArgs, GateArgs};
use super::config::Config;
use super::error::CliError;
use crate::base::digest::checksum;
use crate::base::words::list;
use crate::engine::{Contents, JobContext};
use crate::outcome::{Denial, Shard};
use crate::spec::DocumentError;

const DENY: &str = "--deny";

/// Records the options that bear on verdicts, of those that every command with `--shard` has.
pub fn record_options(
    shard: &mut Shard,
    job: &JobContext,
    env: &EnvArgs,
    gate: &GateArgs,
    deny: &[Denial],
) -> Result<(), CliError> {
    let config = Config::find()?;
    let mut contents = Contents::default();
    let candidates = job.candidates.iter();
    let kernels = candidates.map(|candidate| contents.code_of(&candidate.backend.address));
    shard.set("--backend", list(kernels, "and"));
    let reference = &job.checker.goldens.references.default;
    shard.set("--reference", contents.code_of(reference));
    shard.set_flag("--frozen", env.frozen);
    let typed_timeout = env.timeout.map(|timeout| timeout.as_secs_f64());
    shard.set_all("--timeout", typed_timeout.or(config.timeout));
    shard.set_all("--dual", job.dual.map(|level| format!("{level:?}")));
    shard.set_all(DENY, config.denied(deny).into_iter().map(Denial::name));
    shard.set_all("--expect", checksums(&gate.expect)?);
    // Each shard adds to this file, so the next one finds it changed.
    shard.set_flag("--write-expect", gate.write_expect.is_some());
    Ok(())
}

fn checksums(files: &[PathBuf]) -> Result<Vec<String>, CliError> {
    let mut checksums = Vec::new();
    for path in files {
        let bytes = fs::read(path).map_err(|source| {
            let path = path.clone();
            CliError::Spec(DocumentError::Unreadable { path, source })
        })?;
        checksums.push(format!("a file with the checksum {:.16}", checksum(&bytes)));
    }
    Ok(checksums)
}

/// What a shard was run with `--deny` for.
pub fn denied(options: &BTreeMap<String, String>) -> Vec<Denial> {
    let Some(names) = options.get(DENY) else {
        return Vec::new();
    };
    let is_named = |denial: &Denial| names.split(", ").any(|name| name == denial.name());
    Denial::ALL.into_iter().filter(is_named).collect()
}
