//! `opcheck regen-golden` and `opcheck golden`, which look after the store.

mod copy;
mod gc;
mod list;
mod needed;
mod regenerate;
mod verify;

use std::collections::HashSet;
use std::io;
use std::path::PathBuf;

pub use copy::{Direction, copy};
pub use gc::collect;
pub use list::list;
pub use regenerate::regenerate;
pub use verify::verify;

use super::args::SpecArgs;
use super::error::CliError;
use crate::case::Case;
use crate::golden::{Goldens, Store};
use crate::onnx::Suite;

/// How many digits of a key are shown.
const KEY_SHOWN: usize = 12;

#[derive(Debug, thiserror::Error)]
pub enum GoldenCommandError {
    #[error("name a bucket, as in `--golden s3://BUCKET/PREFIX`")]
    NoBucket,
    #[error("regen-golden cannot run with --frozen, which makes no goldens")]
    Frozen,
    #[error("gc keeps whole specs, so it takes no selection: name the specs to keep")]
    PartialGc,
    #[error("cannot read {}: {source}", store.display())]
    Read { store: PathBuf, source: io::Error },
    #[error("cannot remove from {}: {source}", store.display())]
    Remove { store: PathBuf, source: io::Error },
}

fn cannot_read(store: &Store) -> impl Fn(io::Error) -> GoldenCommandError {
    |source| GoldenCommandError::Read {
        store: store.root.clone(),
        source,
    }
}

fn stored_keys(store: &Store) -> Result<Vec<String>, GoldenCommandError> {
    store.keys().map_err(cannot_read(store))
}

fn short(key: &str) -> &str {
    &key[..KEY_SHOWN]
}

fn keys_in_use(goldens: &Goldens, cases: &[Case]) -> HashSet<String> {
    cases
        .iter()
        .flat_map(|case| goldens.all_keys(case))
        .collect()
}

/// What a command is about: everything in a store, or the goldens of the specs that it names.
struct Scope {
    keys: Vec<String>,
    /// The cases of the specs. There are none if the command is about the whole store.
    cases: Vec<Case>,
    is_whole: bool,
}

impl Scope {
    fn in_store(args: &SpecArgs, goldens: &Goldens) -> Result<Self, CliError> {
        Self::among(stored_keys(&goldens.store)?, args, goldens)
    }

    fn among(mut keys: Vec<String>, args: &SpecArgs, goldens: &Goldens) -> Result<Self, CliError> {
        let is_whole = args.paths.is_empty() && !args.select.selection().is_partial();
        let mut cases = Vec::new();
        if !is_whole {
            cases = args.cases(&goldens.store)?;
            let used = keys_in_use(goldens, &cases);
            keys.retain(|key| used.contains(key));
        }
        Ok(Self {
            keys,
            cases,
            is_whole,
        })
    }

    /// The exported ONNX suites, which belong to no spec.
    fn suites(&self, store: &Store) -> Vec<Suite> {
        if self.is_whole {
            Suite::stored(store)
        } else {
            Vec::new()
        }
    }
}
