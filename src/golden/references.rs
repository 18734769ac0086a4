//! The reference backends of a run, of which only a few are kept running.

use std::path::{Path, PathBuf};
use std::time::Duration;

use indexmap::IndexMap;

use super::places;
use super::uses::Surroundings;
use crate::backend::{Backend, Installed, WorkerOptions};
use crate::base::memory;
use crate::case::{Address, Case};

/// Every spec may have a reference of its own, and each holds a framework in memory.
const MOST_RUNNING: usize = 4;
/// Restarting a worker is cheap beside a golden that takes this many times as long.
const CHEAP_RESTART_RATIO: u32 = 20;
/// The variable that has a worker report what the user's code reads.
const RECORD_READS: &str = "OPCHECK_RECORD_READS";

/// The references that a run has needed so far.
pub struct References {
    /// The reference of every case that names none.
    pub default: Address,
    /// The absolute path of the folder of `opcheck.toml`, or else of the working folder.
    pub project: PathBuf,
    options: WorkerOptions,
    /// The one that was used last comes last.
    started: IndexMap<Address, Backend>,
    /// A backend that serves as the default reference, and is never stopped.
    supplied: Option<Backend>,
}

impl References {
    pub fn new(default: Address, project: &Path, options: WorkerOptions) -> Self {
        Self {
            default,
            project: places::normalized(project),
            options,
            started: IndexMap::new(),
            supplied: None,
        }
    }

    /// References whose default is this backend.
    #[cfg(test)]
    pub fn with_default(backend: Backend) -> Self {
        let options = WorkerOptions {
            timeout: Duration::from_secs(60),
            echo: false,
            threads: None,
        };
        let mut references = Self::new(backend.address.clone(), Path::new(""), options);
        references.supplied = Some(backend);
        references
    }

    /// The reference of the case's op. The steps of `then` always have the default one.
    pub fn address<'a>(&'a self, case: &'a Case) -> &'a Address {
        match &case.reference {
            Some(reference) => &reference.address,
            None => &self.default,
        }
    }

    /// What the golden of this key is recorded in, and held against.
    pub(super) fn surroundings<'a>(
        &'a self,
        installed: &'a Installed,
        key: &'a str,
    ) -> Surroundings<'a> {
        Surroundings {
            installed,
            project: &self.project,
            salt: key,
        }
    }

    /// The backend that makes goldens. Its worker is told to keep its pages between calls, and to
    /// report what it reads.
    pub fn backend(&mut self, mut address: Address, installed: &Installed) -> &mut Backend {
        let is_supplied = self.supplied.is_some() && address == self.default;
        if !is_supplied {
            address.env = memory::reusing_environment().chain(address.env).collect();
            address.env.insert(RECORD_READS.into(), "1".into());
        }
        self.untuned(address, installed)
    }

    /// A backend that is set up as a candidate is, so that their times compare.
    pub fn untuned(&mut self, address: Address, installed: &Installed) -> &mut Backend {
        if address == self.default
            && let Some(supplied) = &mut self.supplied
        {
            return supplied;
        }
        let backend = match self.started.shift_remove(&address) {
            Some(running) => running,
            None => Backend::new(address.clone(), installed, self.options),
        };
        if self.started.len() >= MOST_RUNNING {
            self.started.shift_remove_index(0);
        }
        self.started.entry(address).or_insert(backend)
    }

    /// Frees the memory that is cheap to get again, after a golden that took `making` to make. The
    /// kernel of a large case needs that memory more.
    pub(super) fn make_room(&mut self, making: Duration) {
        let cheap = making / CHEAP_RESTART_RATIO;
        self.started
            .retain(|_, backend| backend.is_in_caller || !backend.started_within(cheap));
        if making > Duration::from_secs(1) {
            memory::release_pages();
        }
    }
}
