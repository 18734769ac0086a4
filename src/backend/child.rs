//! The channel to a worker that is a child process: one line of JSON for each message.

use std::collections::BTreeMap;
use std::path::PathBuf;
use std::process::Command;
use std::time::Duration;

use serde::Serialize;

use super::channel::{Channel, Connector, Deadline, Files};
use super::launch::{self, LaunchError};
use super::process::Process;
use super::template::Forking;
use super::{Installed, WorkerOptions};
use crate::case::Address;
use crate::protocol::{CallError, Data, Memory, Reply, Request, Side};

/// The name and the source of each module of the Python worker.
pub const PYTHON_MODULES: &[(&str, &str)] = include!(concat!(env!("OUT_DIR"), "/modules.rs"));

/// An interpreter gets at least this long to start and to read the worker's sources.
const SHORTEST_SEND: Duration = Duration::from_secs(120);
/// A field that no worker knows, spelled so that it can open a JSON object.
const UNKNOWN_FIELD: &[u8] = b"\"a_later_field\":[1],";

pub struct ChildConnector {
    /// The worker's program on this machine, or its Python interpreter.
    pub program: Option<PathBuf>,
    pub options: WorkerOptions,
}

impl Connector for ChildConnector {
    fn begin_import(&self, address: &Address) -> bool {
        let deadline = Deadline::after(self.options.timeout.max(SHORTEST_SEND));
        let forking = self.forking(address);
        forking.map(|forking| forking.begin(deadline)).is_some()
    }

    fn is_importing(&self, address: &Address) -> bool {
        let forking = self.forking(address);
        forking.is_some_and(|forking| forking.is_importing())
    }

    fn connect(
        &self,
        address: &Address,
        files: &Files,
        from_the_future: bool,
        deadline: Deadline,
    ) -> Result<Box<dyn Channel>, CallError> {
        let memory = address.launcher.is_none().then(|| Memory {
            inputs: files.inputs.descriptor(),
            outputs: files.results.descriptor(),
        });
        let mut forked = None;
        if let Some(forking) = self.forking(address) {
            forked = forking.fork(files, deadline)?;
        }
        let process = match forked {
            Some(process) => process,
            None => self.start(address, memory, deadline)?,
        };
        Ok(Box::new(ChildChannel {
            process,
            memory,
            from_the_future,
            is_starting: true,
        }))
    }
}

/// Has the Python worker answer one request that is not of the protocol, in place of `hello`.
pub fn ask_python(
    address: &Address,
    installed: &Installed,
    options: WorkerOptions,
    request: &impl Serialize,
) -> Result<serde_json::Value, CallError> {
    let deadline = Deadline::after(options.timeout);
    let program = launch::program(address, installed);
    let command = launch::local_command(address, program.as_deref(), options)?;
    let mut process = ChildConnector { program, options }.spawn(address, command, None)?;
    send_modules(&mut process, deadline)?;
    process.send(&json_line(request), deadline)?;
    loop {
        let line = process.receive_line(deadline)?;
        if is_message(&line) {
            return serde_json::from_slice(&line).map_err(CallError::breach);
        }
    }
}

pub(super) fn send_modules(process: &mut Process, deadline: Deadline) -> Result<(), CallError> {
    let modules: BTreeMap<_, _> = PYTHON_MODULES.iter().copied().collect();
    process.send(&json_line(&modules), deadline)
}

impl ChildConnector {
    fn forking(&self, address: &Address) -> Option<Forking> {
        let command = launch::local_command(address, self.program.as_deref(), self.options);
        Forking::of(address, command.ok()?, self.options.echo)
    }

    fn start(
        &self,
        address: &Address,
        memory: Option<Memory>,
        deadline: Deadline,
    ) -> Result<Process, CallError> {
        let program = self.program.as_deref();
        let mut process;
        if let Some(launcher) = &address.launcher {
            let command = launch::launcher_command(launcher);
            process = self.spawn(address, command, None)?;
            let script = launch::script(address, launcher, program, self.options);
            process.send(script.as_bytes(), deadline)?;
            await_launch(&mut process, deadline)?;
        } else {
            let command = launch::local_command(address, program, self.options)?;
            process = self.spawn(address, command, memory)?;
        }
        if address.is_python() {
            send_modules(&mut process, deadline)?;
        }
        Ok(process)
    }

    fn spawn(
        &self,
        address: &Address,
        command: Command,
        memory: Option<Memory>,
    ) -> Result<Process, LaunchError> {
        let program = PathBuf::from(command.get_program());
        let inherited = match memory {
            Some(memory) => vec![memory.inputs, memory.outputs],
            None => Vec::new(),
        };
        Process::spawn(command, inherited, self.options.echo).map_err(|source| {
            if address.is_python() && address.launcher.is_none() {
                LaunchError::Interpreter { program, source }
            } else {
                LaunchError::Program { program, source }
            }
        })
    }
}

/// Skips what a launcher prints, until its shell has read the script.
fn await_launch(process: &mut Process, deadline: Deadline) -> Result<(), CallError> {
    let marker = format!("{}\n", launch::LAUNCHED);
    loop {
        if process.receive_line(deadline)?.ends_with(marker.as_bytes()) {
            return Ok(());
        }
    }
}

struct ChildChannel {
    process: Process,
    /// Without shared memory, the two files are ours alone, and their bytes travel on the pipes.
    memory: Option<Memory>,
    from_the_future: bool,
    /// Whether the worker has yet to answer `hello`.
    is_starting: bool,
}

impl Channel for ChildChannel {
    fn memory(&self) -> Option<Memory> {
        self.memory
    }

    fn send(
        &mut self,
        request: &Request,
        files: &mut Files,
        deadline: Deadline,
    ) -> Result<(), CallError> {
        if !self.is_starting {
            // An error shows only what the worker printed during its own call.
            self.process.forget_stderr();
            if self.memory.is_none() {
                self.send_inputs(files, deadline)?;
            }
        }
        self.send_message(request, deadline)
    }

    fn receive(&mut self, files: &mut Files, deadline: Deadline) -> Result<Reply, CallError> {
        if self.is_starting {
            self.is_starting = false;
            return self.receive_first_reply(deadline);
        }
        loop {
            let line = self.process.receive_line(deadline)?;
            match serde_json::from_slice(&line) {
                Ok(Reply::Data(data)) if self.memory.is_none() => {
                    self.receive_data(data, files, deadline)?;
                }
                Ok(reply) => return Ok(reply),
                Err(error) => return Err(CallError::breach(error)),
            }
        }
    }

    fn hang_up(&mut self, limit: Duration) -> bool {
        self.process.hang_up(limit)
    }

    fn fallback(&self) -> Option<String> {
        self.process.fallback()
    }

    fn last_words(&mut self) -> String {
        self.process.last_words()
    }
}

impl ChildChannel {
    fn send_message(&mut self, request: &Request, deadline: Deadline) -> Result<(), CallError> {
        let mut line = json_line(request);
        if self.from_the_future {
            line.splice(1..1, UNKNOWN_FIELD.iter().copied());
        }
        self.process.send(&line, deadline)
    }

    fn send_inputs(&mut self, files: &Files, deadline: Deadline) -> Result<(), CallError> {
        let bytes = &files.inputs.bytes()[..files.inputs_used];
        let header = Data {
            file: Side::Inputs,
            offset: 0,
            bytes: bytes.len(),
        };
        self.send_message(&Request::Data(header), deadline)?;
        self.process.send(bytes, deadline)?;
        self.process.send(b"\n", deadline)
    }

    fn receive_first_reply(&mut self, deadline: Deadline) -> Result<Reply, CallError> {
        loop {
            let line = self.process.receive_line(deadline)?;
            match serde_json::from_slice(&line) {
                Ok(reply) => return Ok(reply),
                Err(error) if is_message(&line) => {
                    return Err(CallError::breach(error));
                }
                // Shell profiles and site hooks print before the worker can stop them.
                Err(_) => {}
            }
        }
    }

    /// Reads the bytes that follow a `data` message into their file.
    fn receive_data(
        &mut self,
        data: Data,
        files: &mut Files,
        deadline: Deadline,
    ) -> Result<(), CallError> {
        let end = data.offset.saturating_add(data.bytes);
        let file = match data.file {
            Side::Inputs if end > files.inputs_used => {
                return Err(CallError::breach("`data` past the inputs"));
            }
            Side::Inputs => &mut files.inputs,
            Side::Outputs => {
                files.results.grow(end)?;
                &mut files.results
            }
        };
        let destination = &mut file.bytes_mut()[data.offset..end];
        self.process.receive_bytes(destination, deadline)?;
        if self.process.receive_line(deadline)? != b"\n" {
            let why = "no newline after the bytes of `data`";
            return Err(CallError::breach(why));
        }
        Ok(())
    }
}

/// Whether a line is meant as a message, even if it is not a valid one.
pub(super) fn is_message(line: &[u8]) -> bool {
    serde_json::from_slice::<serde_json::Value>(line).is_ok_and(|value| value.get("type").is_some())
}

pub(super) fn json_line(message: &impl Serialize) -> Vec<u8> {
    let mut line = serde_json::to_vec(message).expect("messages hold only what JSON can");
    line.push(b'\n');
    line
}
