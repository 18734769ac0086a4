//! Backends: child processes behind one protocol.

mod answer;
pub mod installed;
mod job;
mod launch;
mod model;
mod process;
mod shared;
mod worker;

use std::path::PathBuf;
use std::time::{Duration, Instant};

pub use answer::Answer;
pub use installed::Installed;
pub use job::{Job, JobInput, Purpose};
use worker::{Extent, Worker};

use crate::case::{Address, CallSizes};
use crate::protocol::{CallError, CallErrorKind, Done, Ready, Request};

#[derive(Debug, Clone, Copy)]
pub struct WorkerOptions {
    /// For one call.
    pub timeout: Duration,
    /// Copy what workers print to our stderr.
    pub echo: bool,
    /// The worker's share of the cores, unless the user has set one.
    pub threads: Option<usize>,
}

/// A backend starts its worker when first asked, and again after a crash.
pub struct Backend {
    pub address: Address,
    /// The worker's program on this machine, or its Python interpreter.
    program: Option<PathBuf>,
    patience: WorkerOptions,
    /// Whether it is to run ONNX models, rather than ops.
    models: bool,
    /// The bytes of the inputs and of the results that are to come.
    room: CallSizes,
    /// Every request has a field that no worker knows, as a later release's may.
    pub from_the_future: bool,
    worker: Option<Worker>,
}

impl Backend {
    pub fn new(address: Address, installed: &Installed, patience: WorkerOptions) -> Self {
        let program = launch::program(&address, installed);
        Self {
            address,
            program,
            patience,
            models: false,
            room: CallSizes::default(),
            from_the_future: false,
            worker: None,
        }
    }

    /// Ends the worker. Returns whether it exited by itself when its channel closed.
    pub fn hang_up(&mut self) -> bool {
        self.worker
            .take()
            .is_some_and(|mut worker| worker.process.hang_up(Duration::from_secs(5)))
    }

    /// Whether its worker is running, and took no longer than this to start.
    pub fn started_within(&self, limit: Duration) -> bool {
        self.worker
            .as_ref()
            .is_some_and(|worker| worker.starting <= limit)
    }

    /// Announces the bytes of the next call's inputs and results. A worker that has yet to start
    /// gets its memory while it imports its framework.
    pub fn reserve(&mut self, room: CallSizes) {
        self.room = room;
    }

    /// Refuses a call with inputs and results of these sizes, if memory would not hold them.
    pub fn has_room(&self, CallSizes { inputs, results }: CallSizes) -> Result<(), CallError> {
        let held = self
            .worker
            .as_ref()
            .map(|own| own.inputs.bytes().len() + own.results.bytes().len());
        Ok(crate::base::memory::require(
            inputs
                .saturating_add(results)
                .saturating_sub(held.unwrap_or(0)),
        )?)
    }

    /// What the worker says of itself.
    pub fn ready(&mut self) -> Result<&Ready, CallError> {
        Ok(&self.worker()?.ready)
    }

    /// The interpreter, for a backend that runs in Python.
    pub fn python(&self) -> Option<&PathBuf> {
        self.program.as_ref().filter(|_| self.address.is_python())
    }

    fn worker(&mut self) -> Result<&mut Worker, CallError> {
        let worker = self
            .worker
            .take()
            .map_or_else(|| Worker::start(self), Ok)
            .map_err(|fault| CallError {
                kind: CallErrorKind::Setup,
                message: format!("{} will not start: {}", self.address.label, fault.message),
                ..fault
            })?;
        Ok(self.worker.insert(worker))
    }

    pub fn call(&mut self, job: &Job) -> Result<Answer<'_>, CallError> {
        let runs = job
            .purpose
            .timing()
            .map_or(1, |timing| timing.warmup + timing.runs);
        let timeout = self.patience.timeout.saturating_mul(runs);
        let room = self.room.results;
        let worker = self.worker()?;
        let started = Instant::now();
        worker.results.grow(room)?;
        let placed = job.place(&worker.ready, &mut worker.inputs)?;
        worker.used = placed
            .values()
            .map(|own| own.wire.offset + own.wire.bytes)
            .max()
            .unwrap_or(0);
        if job.purpose.is_guarded() {
            worker.poison();
        }
        let placing = started.elapsed();
        let request = Request::Call(job.message(&placed));
        let (done, worker) = self.exchange(&request, timeout, answer::extent)?;
        Ok(Answer {
            done,
            placed,
            placing,
            calling: started.elapsed() - placing,
            inputs: worker.inputs.bytes(),
            results: worker.results.bytes(),
        })
    }

    fn exchange(
        &mut self,
        request: &Request,
        timeout: Duration,
        extent: Extent,
    ) -> Result<(Done, &Worker), CallError> {
        let reply = self.worker()?.exchange(request, timeout, extent);
        let done = reply.inspect_err(|_| self.worker = None)??;
        Ok((done, self.worker()?))
    }
}
