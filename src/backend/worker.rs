//! A running worker: the handshake, and one exchange after another.

use std::time::{Duration, Instant};

use rayon::prelude::*;

use super::channel::{Channel, Connector, Deadline, Files};
use super::device;
use super::launch::LaunchError;
use crate::base::{memory, watched};
use crate::case::{Address, CallSizes, Framework, Kernels};
use crate::protocol::{
    self, CallError, CallErrorKind, Callable, Done, ErrorReply, Hello, Memory, Ready, Reply,
    Request,
};

/// A worker gets at least this long to start, however short the timeout of a call. Importing a
/// framework from a cold disk can take it.
const SHORTEST_STARTUP_TIMEOUT: Duration = Duration::from_secs(120);
/// The user's own code gets at least this long to load, as it may import large libraries.
const SHORTEST_IMPORT_TIMEOUT: Duration = Duration::from_secs(10);

/// The bytes that one thread poisons at a time.
const POISON_RUN: usize = 1 << 20;

/// Checks that a reply's results lie within a results file of the given size. Returns where the
/// last of them ends.
pub type CheckResults = fn(&Done, usize) -> Result<usize, CallError>;

/// What a worker is started with.
pub struct Startup<'a> {
    pub address: &'a Address,
    /// The time that one call may take.
    pub timeout: Duration,
    pub runs_models: bool,
    /// The sizes that the files grow to while the worker starts.
    pub reserved: CallSizes,
    pub from_the_future: bool,
}

impl Startup<'_> {
    fn import_timeout(&self) -> Duration {
        self.timeout.max(SHORTEST_IMPORT_TIMEOUT)
    }

    fn whole_timeout(&self) -> Duration {
        // A local C library is all that its worker has to load.
        if self.address.framework == Framework::C && self.address.launcher.is_none() {
            self.import_timeout()
        } else {
            self.timeout.max(SHORTEST_STARTUP_TIMEOUT)
        }
    }
}

/// Why an exchange gave no results.
pub enum Failure {
    /// The worker declined the request or its kernel raised. It can serve another.
    Refused(CallError),
    /// The worker is of no more use.
    Fatal(CallError),
}

pub struct Worker {
    channel: Box<dyn Channel>,
    pub ready: Ready,
    /// How long it took to get ready.
    pub startup_time: Duration,
    pub files: Files,
    /// Whether it has had a request since the handshake.
    pub has_served: bool,
    /// Whether it must not be given another, though its last results still stand.
    pub is_spent: bool,
    may_die_unseen: bool,
    /// How many bytes of the results file the last call filled.
    results_used: usize,
}

impl Worker {
    pub fn start(connector: &dyn Connector, startup: &Startup) -> Result<Self, CallError> {
        let mut files = Files::new()?;
        let started = Instant::now();
        let deadline = Deadline::after(startup.whole_timeout());
        for kernels in startup
            .address
            .kernels
            .iter()
            .chain(&startup.address.context)
        {
            watched::note(&kernels.file);
        }
        if connector.begin_import(startup.address) {
            let _ = reserve(&mut files, startup.reserved);
        }
        let mut channel =
            connector.connect(startup.address, &files, startup.from_the_future, deadline)?;

        let hello = hello(startup, channel.memory());
        channel.send(&Request::Hello(hello), &mut files, deadline)?;
        // If there is too little memory, the case that needs it says so.
        let _ = reserve(&mut files, startup.reserved);
        let reply = channel.receive(&mut files, deadline)?;

        let ready =
            accept(reply, startup).map_err(|error| with_last_words(error, &mut *channel))?;
        Ok(Self {
            is_spent: false,
            may_die_unseen: device::may_die_unseen(startup.address, &ready),
            ready,
            channel,
            startup_time: started.elapsed(),
            files,
            has_served: false,
            results_used: 0,
        })
    }

    /// Spoils the last results, so that they cannot pass for the next.
    pub fn poison(&mut self) {
        let stale = &mut self.files.results.bytes_mut()[..self.results_used];
        stale
            .par_chunks_mut(POISON_RUN)
            .for_each(|run| run.fill(0xff));
    }

    pub fn exchange(
        &mut self,
        request: &Request,
        timeout: Duration,
        check_results: CheckResults,
    ) -> Result<Done, Failure> {
        self.has_served = true;
        let breach = |why: &str| Failure::Fatal(CallError::breach(why));
        let reply = self.round_trip(request, timeout).map_err(Failure::Fatal)?;
        let fallback = self.channel.fallback();
        // The next fallback in this process would be silent.
        self.is_spent |= fallback.is_some();
        match reply {
            Reply::Done(mut done) => {
                self.accept_results(&done, check_results)
                    .map_err(Failure::Fatal)?;
                // A worker behind a launcher has no other way to name these.
                watched::note(done.modules.iter().map(|module| &module.path));
                if let Some(line) = fallback {
                    done.unchecked = Some(format!("the device did not do all the work: {line}"));
                }
                Ok(done)
            }
            Reply::Unsupported(reply) => {
                let error = CallError::refused(CallErrorKind::Unsupported, reply);
                Err(Failure::Refused(error))
            }
            Reply::Error(reply) => Err(self.failure(reply)),
            Reply::Ready(_) => Err(breach("a second `ready`")),
            Reply::Data(_) => Err(breach("`data`, though memory is shared")),
        }
    }

    /// Ends the worker. Returns whether it exited by itself within `limit`.
    pub fn hang_up(mut self, limit: Duration) -> bool {
        self.channel.hang_up(limit)
    }

    fn failure(&mut self, mut reply: ErrorReply) -> Failure {
        let mut kind = CallErrorKind::Error;
        if device::is_out_of_memory(&reply.message) {
            kind = CallErrorKind::Unavailable;
            reply.fatal = true;
        }
        reply.fatal |= device::is_device_error(&reply.message);
        let must_end = reply.fatal || self.may_die_unseen;
        let error = CallError::refused(kind, reply);
        if must_end {
            Failure::Fatal(with_last_words(error, &mut *self.channel))
        } else {
            Failure::Refused(error)
        }
    }

    fn round_trip(&mut self, request: &Request, timeout: Duration) -> Result<Reply, CallError> {
        let deadline = Deadline::after(timeout);
        self.channel.send(request, &mut self.files, deadline)?;
        self.channel.receive(&mut self.files, deadline)
    }

    fn accept_results(&mut self, done: &Done, check: CheckResults) -> Result<(), CallError> {
        self.files.results.remap()?;
        self.results_used = check(done, self.files.results.bytes().len())?;
        Ok(())
    }
}

/// Ends the worker. What it printed, as a device's failed assertion does, joins the error.
fn with_last_words(mut error: CallError, channel: &mut dyn Channel) -> CallError {
    let detail = format!("{}\n{}", channel.last_words(), error.detail);
    error.detail = detail.trim().into();
    error
}

fn reserve(files: &mut Files, sizes: CallSizes) -> std::io::Result<()> {
    memory::require(sizes.total())?;
    files.inputs.grow(sizes.inputs)?;
    files.results.grow(sizes.results)
}

fn hello(startup: &Startup, memory: Option<Memory>) -> Hello {
    let address = startup.address;
    let mut hello = Hello {
        protocol: protocol::VERSION,
        framework: address.framework.name().into(),
        device: address.device.clone(),
        file: None,
        module: None,
        function: None,
        context: None,
        memory,
        models: startup.runs_models,
        import_seconds: Some(startup.import_timeout().as_secs_f64()),
    };
    if let Some(kernels) = &address.kernels {
        let callable = callable(kernels, address);
        hello.file = callable.file;
        hello.module = callable.module;
        hello.function = callable.function;
    }
    if let Some(context) = &address.context {
        hello.context = Some(callable(context, address));
    }
    hello
}

/// The user's function as the worker can find it.
fn callable(kernels: &Kernels, address: &Address) -> Callable {
    let has_remote_folder = address
        .launcher
        .as_ref()
        .is_some_and(|launcher| launcher.folder.is_some());
    let mut callable = Callable {
        file: None,
        module: None,
        function: kernels.function.clone(),
    };
    match &kernels.file {
        // Our absolute path means nothing there, so the path stays as it was written.
        Some(_) if has_remote_folder => callable.file = Some(kernels.place.clone()),
        Some(file) => callable.file = Some(file.to_string_lossy().into()),
        None => callable.module = Some(kernels.place.clone()),
    }
    callable
}

/// Checks the reply to `hello`.
fn accept(reply: Reply, startup: &Startup) -> Result<Ready, CallError> {
    match reply {
        Reply::Ready(ready) if startup.runs_models && !ready.models => {
            Err(LaunchError::NoModels.into())
        }
        Reply::Ready(ready) if ready.protocol == protocol::VERSION => Ok(ready),
        Reply::Error(reply) | Reply::Unsupported(reply) => {
            Err(CallError::refused(CallErrorKind::Setup, reply))
        }
        Reply::Ready(_) | Reply::Done(_) | Reply::Data(_) => Err(LaunchError::OtherProtocol.into()),
    }
}
