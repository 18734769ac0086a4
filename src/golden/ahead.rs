//! Opens the goldens of the cases to come, while earlier ones run.
//!
//! A small entry costs several reads, and on a disk or a network each takes longer than the case
//! itself. Large entries are left alone: checking them would take the kernel's cores and memory.

use std::sync::Arc;
use std::sync::mpsc::{Receiver, sync_channel};
use std::thread;

use super::{Golden, Store, estimate, key};
use crate::case::{Address, Case};

/// They mostly wait, so their number does not follow the cores'.
const READERS: usize = 4;
/// Cases that are handed over together, since waking a thread costs as much as opening an entry.
const BATCH: usize = 32;
const SMALL: u64 = 1 << 18;

type Batch = Vec<Option<Golden>>;

pub struct Ahead {
    /// They take the batches in turn.
    readers: Vec<Receiver<Batch>>,
    received: usize,
    batch: Batch,
    /// The index of the case that is being run. It never goes back.
    pub case: usize,
}

impl Ahead {
    /// The readers end when this is dropped.
    pub fn start(store: &Store, reference: &Address, cases: &Arc<Vec<Case>>) -> Self {
        let reader = |first: usize| {
            let (store, reference, cases) = (store.clone(), reference.clone(), Arc::clone(cases));
            let (sender, receiver) = sync_channel(0);
            let open = move |case: &Case| {
                estimate(case).filter(|&bytes| bytes <= SMALL)?;
                store
                    .open(store.manifest(&key::of(case, &reference)).ok()?)
                    .ok()
            };
            // Without its thread, a reader gives nothing.
            let _ = thread::Builder::new().spawn(move || {
                let mut own = cases.chunks(BATCH).skip(first).step_by(READERS);
                own.try_for_each(|batch| sender.send(batch.iter().map(&open).collect()).ok())
            });
            receiver
        };
        let readers = (0..READERS).map(reader).collect();
        Self {
            readers,
            received: 0,
            batch: Vec::new(),
            case: 0,
        }
    }

    /// The entry of this key, checked byte for byte, if it was opened for the current case.
    pub fn take(&mut self, key: &str) -> Option<Golden> {
        while self.received <= self.case / BATCH {
            self.batch = self.readers[self.received % READERS]
                .recv()
                .unwrap_or_default();
            self.received += 1;
        }
        self.batch
            .get_mut(self.case % BATCH)?
            .take_if(|golden| golden.manifest.key == key)
    }
}
