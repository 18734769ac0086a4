//! Backends: child processes behind one protocol.

mod address;
mod answer;
pub mod installed;
mod job;
mod model;
mod process;
mod shared;

use std::collections::BTreeMap;
use std::io;
use std::path::PathBuf;
use std::process::Command;
use std::time::{Duration, Instant};

pub use address::{Address, Kernels};
pub use answer::Answer;
pub use installed::Installed;
pub use job::{ALIGNMENT, Feed, Job, upstream_name};
use process::{Deadline, Process};
use rayon::prelude::*;
use shared::Shared;

use crate::protocol::{self, Callable, Done, Hello, Memory, Ready, Refusal, Reply, Request};

const BOOTSTRAP: &str = include_str!("../../python/bootstrap.py");
const MODULES: &[(&str, &str)] = include!(concat!(env!("OUT_DIR"), "/modules.rs"));

/// Importing a framework can take this long from a cold disk, whatever a kernel is allowed.
const LEAST_FOR_STARTING: Duration = Duration::from_secs(120);

/// Why a call gave no results.
#[derive(Debug, Clone)]
pub struct Fault {
    pub kind: FaultKind,
    /// One line.
    pub message: String,
    /// A traceback, or the end of the worker's stderr.
    pub detail: String,
}

#[derive(Debug, Clone, Copy, PartialEq)]
pub enum FaultKind {
    Unsupported,
    Error,
    Crash,
    Timeout,
    /// The memory or the stored golden that the case needs is not there. No kernel is to blame.
    Absent,
    /// The worker would not start, or the machine refused us something. It ends the run.
    Setup,
}

impl Fault {
    pub fn new(kind: FaultKind, message: impl Into<String>) -> Self {
        Self { kind, message: message.into(), detail: String::new() }
    }

    /// A reply that makes no sense.
    pub fn breach(why: String) -> Self {
        Self::new(FaultKind::Error, format!("the worker broke the protocol: {why}"))
    }

    fn refused(kind: FaultKind, Refusal { message, detail, .. }: Refusal) -> Self {
        Self { kind, message, detail }
    }
}

impl From<io::Error> for Fault {
    fn from(error: io::Error) -> Self {
        match error.kind() {
            io::ErrorKind::OutOfMemory => Self::new(FaultKind::Absent, error.to_string()),
            _ => Self::new(FaultKind::Setup, format!("cannot share memory with a worker: {error}")),
        }
    }
}

#[derive(Debug, Clone, Copy)]
pub struct Patience {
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
    /// The libtorch worker, or a Python interpreter.
    program: Option<PathBuf>,
    patience: Patience,
    /// Whether it is to run ONNX models, rather than ops.
    models: bool,
    /// The bytes of the inputs and of the results that are to come.
    room: [usize; 2],
    worker: Option<Worker>,
}

struct Worker {
    process: Process,
    ready: Ready,
    inputs: Shared,
    results: Shared,
    /// How much of `results` the last call filled.
    filled: usize,
}

impl Backend {
    pub fn new(address: Address, installed: &Installed, patience: Patience) -> Self {
        let program = match address.framework.as_str() {
            "libtorch" => installed.libtorch(),
            _ => Some(installed.python(&address)),
        };
        Self { address, program, patience, models: false, room: [0; 2], worker: None }
    }

    /// Announces the bytes of the next call's inputs and results. A worker that has yet to start
    /// gets its memory while it imports its framework.
    pub fn expect(&mut self, room: [usize; 2]) {
        self.room = room;
    }

    /// What the worker says of itself.
    pub fn ready(&mut self) -> Result<&Ready, Fault> {
        Ok(&self.worker()?.ready)
    }

    /// The interpreter, for a backend that runs in Python.
    pub fn python(&self) -> Option<&PathBuf> {
        self.program.as_ref().filter(|_| self.address.framework != "libtorch")
    }

    fn worker(&mut self) -> Result<&mut Worker, Fault> {
        let worker =
            self.worker.take().map_or_else(|| self.start(), Ok).map_err(|fault| Fault {
                kind: FaultKind::Setup,
                message: format!("{} will not start: {}", self.address.label, fault.message),
                ..fault
            })?;
        Ok(self.worker.insert(worker))
    }

    fn start(&self) -> Result<Worker, Fault> {
        let refuse = |message: String| Fault::new(FaultKind::Setup, message);
        let program = self.program.as_ref().ok_or_else(|| {
            refuse(
                "this opcheck has no libtorch worker: run `cargo xtask build`, or use `torch`"
                    .into(),
            )
        })?;
        let mut command = Command::new(program);
        // A framework's idle threads would spin, and starve the other worker and the judge.
        let threads = self.patience.threads.map(|count| ("OMP_NUM_THREADS", count.to_string()));
        let usual = [("OMP_WAIT_POLICY", "passive".into())].into_iter().chain(threads);
        command.envs(usual.filter(|(name, _)| std::env::var_os(name).is_none()));
        command
            .envs(&self.address.env)
            .args(self.python().map(|_| ["-c", BOOTSTRAP]).iter().flatten());
        let (mut inputs, mut results) = (Shared::new()?, Shared::new()?);
        let memory = Memory { inputs: inputs.descriptor(), outputs: results.descriptor() };
        let mut process =
            Process::spawn(command, vec![memory.inputs, memory.outputs], self.patience.echo)
                .map_err(|error| {
                    let hint =
                        if self.python().is_some() { "; choose one with --python" } else { "" };
                    refuse(format!("cannot run {}: {error}{hint}", program.display()))
                })?;
        let deadline = Deadline::after(self.patience.timeout.max(LEAST_FOR_STARTING));
        if self.python().is_some() {
            process.send(&line(&BTreeMap::from_iter(MODULES.iter().copied())), deadline)?;
        }
        process.send(&line(&Request::Hello(self.hello(memory))), deadline)?;
        // If there is too little, the case that needs it says so.
        if crate::memory::require(self.room[0].saturating_add(self.room[1])).is_ok() {
            let _ = inputs.grow(self.room[0]).and_then(|()| results.grow(self.room[1]));
        }
        loop {
            match serde_json::from_slice(&process.receive_line(deadline)?) {
                Ok(Reply::Ready(ready)) if self.models && !ready.models => {
                    let fix = "use onnxruntime, tinygrad or onnx@FILE.py:Class";
                    return Err(refuse(format!("it runs no ONNX models; {fix}")));
                }
                Ok(Reply::Ready(ready)) if ready.protocol == protocol::VERSION => {
                    return Ok(Worker { process, ready, inputs, results, filled: 0 });
                }
                Ok(Reply::Error(refusal) | Reply::Unsupported(refusal)) => {
                    return Err(Fault::refused(FaultKind::Setup, refusal));
                }
                Ok(_) => {
                    return Err(refuse(format!(
                        "it does not speak protocol {}",
                        protocol::VERSION
                    )));
                }
                // Shell profiles and site hooks print before the worker can stop them.
                Err(_) => {}
            }
        }
    }

    fn hello(&self, memory: Memory) -> Hello {
        let callable = |kernels: &Kernels| Callable {
            file: kernels.file.as_ref().map(|file| file.to_string_lossy().into()),
            module: kernels.file.is_none().then(|| kernels.place.clone()),
            function: kernels.function.clone(),
        };
        let own = self.address.kernels.as_ref().map(callable);
        let (file, module, function) =
            own.map_or((None, None, None), |own| (own.file, own.module, own.function));
        Hello {
            protocol: protocol::VERSION,
            framework: self.address.framework.clone(),
            device: self.address.device.clone(),
            file,
            module,
            function,
            context: self.address.context.as_ref().map(callable),
            memory,
            models: self.models,
        }
    }

    pub fn call(&mut self, job: &Job) -> Result<Answer<'_>, Fault> {
        let runs = job.timing.map_or(1, |timing| timing.warmup + timing.runs);
        let timeout = self.patience.timeout.saturating_mul(runs);
        let room = self.room[1];
        let worker = self.worker()?;
        let started = Instant::now();
        worker.results.grow(room)?;
        let placed = job.place(&worker.ready, &mut worker.inputs)?;
        if job.judged {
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
    ) -> Result<(Done, &Worker), Fault> {
        let reply = self.worker()?.exchange(request, timeout, extent);
        let done = reply.inspect_err(|_| self.worker = None)??;
        Ok((done, self.worker()?))
    }
}

/// Given the size of the outputs file: the end of the last result, or what is wrong with one.
type Extent = fn(&Done, usize) -> Result<usize, String>;

impl Worker {
    /// Spoils the last results, so that they cannot pass for the next.
    fn poison(&mut self) {
        let stale = &mut self.results.bytes_mut()[..self.filled];
        stale.par_chunks_mut(1 << 20).for_each(|run| run.fill(0xff));
    }

    /// The outer error is one after which this worker is of no more use.
    fn exchange(
        &mut self,
        request: &Request,
        timeout: Duration,
        extent: Extent,
    ) -> Result<Result<Done, Fault>, Fault> {
        self.process.forget_stderr();
        let deadline = Deadline::after(timeout);
        self.process.send(&line(request), deadline)?;
        let reply = self.process.receive_line(deadline)?;
        match serde_json::from_slice(&reply).map_err(|error| Fault::breach(error.to_string()))? {
            Reply::Done(done) => {
                self.results.follow()?;
                self.filled = extent(&done, self.results.bytes().len()).map_err(Fault::breach)?;
                Ok(Ok(done))
            }
            Reply::Unsupported(refusal) => Ok(Err(Fault::refused(FaultKind::Unsupported, refusal))),
            Reply::Error(refusal) if refusal.fatal => {
                Err(Fault::refused(FaultKind::Error, refusal))
            }
            Reply::Error(refusal) => Ok(Err(Fault::refused(FaultKind::Error, refusal))),
            Reply::Ready(_) => Err(Fault::breach("a second `ready`".into())),
        }
    }
}

fn line(message: &impl serde::Serialize) -> Vec<u8> {
    let mut line = serde_json::to_vec(message).expect("messages hold only what JSON can");
    line.push(b'\n');
    line
}
