//! Opens the goldens of the cases to come, while earlier ones run.
//!
//! A small entry costs several reads, and on a disk or a network each takes longer than the case
//! itself. Large entries are left alone: checking them would take the kernel's cores and memory.

use std::collections::VecDeque;
use std::path::{Path, PathBuf};
use std::sync::mpsc::{self, Receiver, Sender};
use std::sync::{Arc, Weak};
use std::thread;

use super::{Golden, References, Store, estimate, key};
use crate::case::{Address, Case};

/// The reader threads mostly wait, so their number does not follow the number of cores.
const READERS: usize = 4;
/// Cases are read in batches of this many, since waking a thread costs as much as opening an entry.
const BATCH_SIZE: usize = 32;
/// A golden of more bytes than this is not read ahead.
const LARGEST_BYTES: u64 = 1 << 18;
/// When cases are announced while more than this many are waiting, the oldest count as skipped.
pub(super) const MOST_WAITING: usize = 1 << 14;

/// A batch's goldens, in the order of its cases.
type Opened = Vec<Option<Golden>>;

/// The announced cases that have yet to be asked for. Only the first few batches are open at a
/// time. The reader threads end when this is dropped.
pub struct Ahead {
    /// The readers take the batches in turn.
    readers: Vec<Sender<ReadRequest>>,
    next_reader: usize,
    batches: VecDeque<Batch>,
    /// The number of cases in `batches`.
    waiting: usize,
    /// The key that was asked for last. Each candidate of a comparison asks for it again.
    last_key: String,
}

struct Batch {
    cases: Arc<[Arc<Case>]>,
    /// How many of the cases have been asked for or skipped.
    passed: usize,
    progress: Progress,
}

enum Progress {
    Unrequested,
    Requested(Receiver<Opened>),
    Received(Opened),
}

struct ReadRequest {
    /// A batch that is skipped before its turn is not read.
    cases: Weak<[Arc<Case>]>,
    reply: Sender<Opened>,
}

impl Ahead {
    /// The default reference and the project's folder are part of a golden's key.
    pub fn start(store: &Store, references: &References) -> Self {
        let readers = (0..READERS).map(|_| {
            let project = references.project.clone();
            start_reader(store.clone(), references.default.clone(), project)
        });
        Self {
            readers: readers.collect(),
            next_reader: 0,
            batches: VecDeque::new(),
            waiting: 0,
            last_key: String::new(),
        }
    }

    pub fn announce(&mut self, cases: &[Arc<Case>]) {
        while self.waiting > MOST_WAITING {
            self.drop_first_batch();
        }
        for batch in cases.chunks(BATCH_SIZE) {
            self.batches.push_back(Batch {
                cases: batch.into(),
                passed: 0,
                progress: Progress::Unrequested,
            });
        }
        self.waiting += cases.len();
        self.request_first_batches();
    }

    /// The entry of `key`, checked byte for byte, if it was opened for a case with this one's id.
    /// The cases that were announced before that one count as skipped.
    pub fn take(&mut self, case: &Case, key: &str) -> Option<Golden> {
        if key == self.last_key && !self.is_next(case) {
            return None;
        }
        key.clone_into(&mut self.last_key);

        let skipped_batches = self
            .batches
            .iter()
            .position(|batch| batch.find(case).is_some())?;
        for _ in 0..skipped_batches {
            self.drop_first_batch();
        }
        self.request_first_batches();

        let batch = self.batches.front_mut()?;
        let golden = batch.take(batch.find(case)?);
        if batch.passed == batch.cases.len() {
            self.drop_first_batch();
        }
        // The case may have been altered since it was announced.
        golden.filter(|golden| golden.manifest.key == key)
    }

    /// How many announced cases are still held.
    #[cfg(test)]
    pub fn waiting(&self) -> usize {
        self.waiting
    }

    fn is_next(&self, case: &Case) -> bool {
        self.batches
            .front()
            .is_some_and(|batch| batch.cases[batch.passed].id == case.id)
    }

    fn drop_first_batch(&mut self) {
        if let Some(batch) = self.batches.pop_front() {
            self.waiting -= batch.cases.len();
        }
    }

    /// Has the current batch read, and one more for each reader.
    fn request_first_batches(&mut self) {
        for batch in self.batches.iter_mut().take(1 + READERS) {
            if matches!(batch.progress, Progress::Unrequested) {
                let (reply, receiver) = mpsc::channel();
                let cases = Arc::downgrade(&batch.cases);
                // A reader without its thread drops the request, and the batch then has no goldens.
                let _ = self.readers[self.next_reader].send(ReadRequest { cases, reply });
                self.next_reader = (self.next_reader + 1) % READERS;
                batch.progress = Progress::Requested(receiver);
            }
        }
    }
}

impl Batch {
    /// The index of the first case with this one's id that has not been passed.
    fn find(&self, case: &Case) -> Option<usize> {
        (self.passed..self.cases.len()).find(|&index| self.cases[index].id == case.id)
    }

    /// The golden at `index`, once the batch has been read.
    fn take(&mut self, index: usize) -> Option<Golden> {
        self.passed = index + 1;
        if let Progress::Requested(receiver) = &self.progress {
            self.progress = Progress::Received(receiver.recv().unwrap_or_default());
        }
        match &mut self.progress {
            Progress::Received(goldens) => goldens.get_mut(index)?.take(),
            Progress::Unrequested | Progress::Requested(_) => None,
        }
    }
}

fn start_reader(store: Store, reference: Address, project: PathBuf) -> Sender<ReadRequest> {
    let (sender, requests) = mpsc::channel::<ReadRequest>();
    // If the thread cannot be had, goldens are opened when they are asked for.
    let _ = thread::Builder::new().spawn(move || {
        for request in requests {
            let Some(cases) = request.cases.upgrade() else {
                continue;
            };
            let goldens = cases
                .iter()
                .map(|case| open(&store, &reference, &project, case));
            let _ = request.reply.send(goldens.collect());
        }
    });
    sender
}

/// A case's golden, if it is small, stored and sound.
fn open(store: &Store, reference: &Address, project: &Path, case: &Case) -> Option<Golden> {
    if estimate(case)? > LARGEST_BYTES {
        return None;
    }
    let manifest = store
        .manifest(&key::in_project(case, reference, project))
        .ok()?;
    store.open(manifest).ok()
}
