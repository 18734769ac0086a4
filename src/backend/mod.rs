//! Backends: workers behind one protocol.
//!
//! A [`Backend`] places a job's inputs and has its `Worker` exchange a request for a reply. The
//! worker is reached through a `Channel`, which in a real run leads to a child process.

mod answer;
pub mod caller;
mod channel;
mod child;
mod device;
mod exchange;
#[cfg(test)]
pub mod fake;
mod handle;
pub mod installed;
mod job;
mod launch;
mod model;
mod placement;
mod process;
mod shared;
mod stderr;
mod template;
mod worker;

use std::path::PathBuf;
use std::time::{Duration, Instant};

pub use answer::{Answer, StrayWrite};
use caller::CallerConnector;
use channel::Connector;
use child::ChildConnector;
pub use child::{PYTHON_MODULES, ask_python};
pub use exchange::Encoding;
use exchange::{Direction, FolderConnector};
pub use installed::Installed;
pub use job::{Job, JobSequence, Purpose};
pub use placement::JobInput;
pub use template::end_templates;
use worker::{CheckResults, Failure, Startup, Worker};

use crate::base::memory;
use crate::case::{Address, CallSizes, Framework};
use crate::protocol::{CallError, CallErrorKind, Done, Ready, Request};

/// How long [`Backend::hang_up`] waits for the worker to exit.
const EXIT_LIMIT: Duration = Duration::from_secs(5);

#[derive(Debug, Clone, Copy)]
pub struct WorkerOptions {
    /// The time that one call may take.
    pub timeout: Duration,
    /// Whether what workers print is copied to our stderr.
    pub echo: bool,
    /// The worker's share of the cores, unless the user has set one.
    pub threads: Option<usize>,
}

/// A backend starts its worker when first asked, and again after a crash.
pub struct Backend {
    pub address: Address,
    /// Whether every request has a field that no worker knows, as a later release's may.
    pub from_the_future: bool,
    /// Whether its worker is the Python process that started us, and so can never be a new one.
    pub is_in_caller: bool,
    /// Whether it has only the results of calls that were made before, and so can make no other.
    pub is_recorded: bool,
    connector: Box<dyn Connector>,
    /// The interpreter, for a backend that runs in Python.
    python: Option<PathBuf>,
    /// The time that one call may take.
    timeout: Duration,
    /// Whether its workers run ONNX models, rather than ops.
    runs_models: bool,
    /// The bytes of the next call's inputs and results.
    reserved: CallSizes,
    worker: Option<Worker>,
}

impl Backend {
    /// A backend whose workers are child processes, unless the caller serves as them.
    pub fn new(address: Address, installed: &Installed, options: WorkerOptions) -> Self {
        if installed.caller_serves {
            return Self {
                is_in_caller: true,
                ..Self::with_connector(address, Box::new(CallerConnector), options.timeout)
            };
        }
        if let Some(folder) = address.results.clone() {
            return Self::of_folder(address, folder, Direction::Read);
        }
        let program = launch::program(&address, installed);
        let python = if address.is_python() {
            program.clone()
        } else {
            None
        };
        let connector = ChildConnector { program, options };
        Self {
            python,
            ..Self::with_connector(address, Box::new(connector), options.timeout)
        }
    }

    /// A backend that writes each call's inputs into a folder under `root`, and gives no results.
    pub fn exporting(root: PathBuf, encoding: Encoding) -> Self {
        let address = Address::of(Framework::Files);
        Self::of_folder(address, root, Direction::Write(encoding))
    }

    fn of_folder(address: Address, root: PathBuf, direction: Direction) -> Self {
        let connector = FolderConnector { root, direction };
        Self {
            is_recorded: true,
            ..Self::with_connector(address, Box::new(connector), Duration::ZERO)
        }
    }

    fn with_connector(address: Address, connector: Box<dyn Connector>, timeout: Duration) -> Self {
        Self {
            address,
            from_the_future: false,
            is_in_caller: false,
            is_recorded: false,
            connector,
            python: None,
            timeout,
            runs_models: false,
            reserved: CallSizes::default(),
            worker: None,
        }
    }

    /// Ends the worker. Returns whether it exited by itself when its channel closed.
    pub fn hang_up(&mut self) -> bool {
        self.worker
            .take()
            .is_some_and(|worker| worker.hang_up(EXIT_LIMIT))
    }

    /// Sees to it that the next call is the first of its process.
    pub fn start_afresh(&mut self) {
        if self.worker.as_ref().is_some_and(|worker| worker.has_served) {
            self.hang_up();
        }
    }

    /// Whether the worker is running, and took no longer than `limit` to start.
    pub fn started_within(&self, limit: Duration) -> bool {
        self.worker
            .as_ref()
            .is_some_and(|worker| worker.startup_time <= limit)
    }

    /// Announces the bytes of the next call's inputs and results. A worker that has yet to start
    /// gets its memory while it imports its framework.
    pub fn reserve(&mut self, sizes: CallSizes) {
        self.reserved = sizes;
    }

    /// Refuses a call with inputs and results of these sizes, if memory would not hold them.
    pub fn has_room(&self, sizes: CallSizes) -> Result<(), CallError> {
        let held = self.worker.as_ref().map_or(0, |worker| worker.files.size());
        memory::require(sizes.total().saturating_sub(held))?;
        Ok(())
    }

    /// Has the framework imported in the background, if workers are forked from such an import.
    pub fn begin_import(&self) {
        self.connector.begin_import(&self.address);
    }

    pub fn is_importing(&self) -> bool {
        self.connector.is_importing(&self.address)
    }

    /// What the worker says of itself. This starts the worker, if it is not running.
    pub fn ready(&mut self) -> Result<&Ready, CallError> {
        Ok(&self.worker()?.ready)
    }

    /// The interpreter, for a backend that runs in Python.
    pub fn python(&self) -> Option<&PathBuf> {
        self.python.as_ref()
    }

    pub fn call(&mut self, job: &Job) -> Result<Answer<'_>, CallError> {
        let timeout = self.timeout.saturating_mul(job.purpose.runs());
        let result_bytes = self.reserved.results;
        self.worker.take_if(|worker| worker.is_spent);
        let worker = self.worker()?;

        let started = Instant::now();
        worker.files.results.grow(result_bytes)?;
        let (placed, shift) = placement::place(job, &worker.ready, &mut worker.files)?;
        if job.purpose.is_guarded() {
            worker.poison();
        }
        let placing = started.elapsed();

        let request = Request::Call(job.request(&placed, shift));
        let (done, worker) = self.exchange(&request, timeout, answer::check_results)?;
        Ok(Answer {
            done,
            placed,
            placing,
            calling: started.elapsed() - placing,
            inputs: worker.files.inputs.bytes(),
            results: worker.files.results.bytes(),
        })
    }

    /// The running worker, or else a new one.
    fn worker(&mut self) -> Result<&mut Worker, CallError> {
        let worker = match self.worker.take() {
            Some(running) => running,
            None => self.start_worker()?,
        };
        Ok(self.worker.insert(worker))
    }

    fn start_worker(&self) -> Result<Worker, CallError> {
        let startup = Startup {
            address: &self.address,
            timeout: self.timeout,
            runs_models: self.runs_models,
            reserved: self.reserved,
            from_the_future: self.from_the_future,
        };
        Worker::start(self.connector.as_ref(), &startup).map_err(|error| CallError {
            kind: CallErrorKind::Setup,
            message: format!("{} will not start: {}", self.address.label, error.message),
            ..error
        })
    }

    /// Returns the reply, and the worker in whose files the results lie.
    fn exchange(
        &mut self,
        request: &Request,
        timeout: Duration,
        check_results: CheckResults,
    ) -> Result<(Done, &Worker), CallError> {
        match self.worker()?.exchange(request, timeout, check_results) {
            Ok(done) => Ok((done, self.worker()?)),
            Err(Failure::Refused(error)) => Err(error),
            Err(Failure::Fatal(error)) => {
                self.worker = None;
                Err(error)
            }
        }
    }
}
