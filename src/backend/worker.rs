//! A running worker: the handshake, and one exchange after another.

use std::collections::BTreeMap;
use std::time::{Duration, Instant};

use rayon::prelude::*;

use super::process::{Deadline, Process};
use super::shared::Shared;
use super::{Backend, launch};
use crate::protocol::{
    self, CallError, CallErrorKind, Data, Done, Hello, Memory, Ready, Reply, Request, Side,
};

const MODULES: &[(&str, &str)] = include!(concat!(env!("OUT_DIR"), "/modules.rs"));

/// Importing a framework can take this long from a cold disk, whatever a kernel is allowed.
const LEAST_FOR_STARTING: Duration = Duration::from_secs(120);

/// Given the size of the outputs file: the end of the last result, or what is wrong with one.
pub type Extent = fn(&Done, usize) -> Result<usize, String>;

pub struct Worker {
    pub process: Process,
    pub ready: Ready,
    /// How long it took to get ready.
    pub starting: Duration,
    pub inputs: Shared,
    pub results: Shared,
    /// How much of `inputs` the next request uses.
    pub used: usize,
    /// How much of `results` the last call filled.
    filled: usize,
    /// The two files are ours alone, and their bytes travel on the pipes.
    inline: bool,
    from_the_future: bool,
}

impl Worker {
    pub fn start(backend: &Backend) -> Result<Self, CallError> {
        let Backend {
            address,
            patience,
            room,
            models,
            ..
        } = backend;
        let refuse = |message: String| CallError::new(CallErrorKind::Setup, message);
        let (command, script) =
            launch::command(address, backend.program.as_deref(), *patience).map_err(refuse)?;
        let (inputs, results) = (Shared::new()?, Shared::new()?);
        let memory = Memory {
            inputs: inputs.descriptor(),
            outputs: results.descriptor(),
        };
        let memory = script.is_none().then_some(memory);
        let inherited = memory
            .iter()
            .flat_map(|own| [own.inputs, own.outputs])
            .collect();
        let program = command.get_program().to_string_lossy().into_owned();
        let hint = if address.is_python() && script.is_none() {
            "; choose one with --python"
        } else {
            ""
        };
        let process = Process::spawn(command, inherited, patience.echo)
            .map_err(|error| refuse(format!("cannot run {program}: {error}{hint}")))?;
        let (ready, inline, from_the_future) =
            (Ready::default(), script.is_some(), backend.from_the_future);
        let (started, starting) = (Instant::now(), Duration::ZERO);
        let mut worker = Self {
            process,
            ready,
            starting,
            inputs,
            results,
            used: 0,
            filled: 0,
            inline,
            from_the_future,
        };

        let deadline = Deadline::after(patience.timeout.max(LEAST_FOR_STARTING));
        if let Some(script) = script {
            worker.process.send(script.as_bytes(), deadline)?;
            while !worker
                .process
                .receive_line(deadline)?
                .ends_with(format!("{}\n", launch::LAUNCHED).as_bytes())
            {}
        }
        if address.is_python() {
            worker.process.send(
                &line(&BTreeMap::from_iter(MODULES.iter().copied())),
                deadline,
            )?;
        }
        worker.send(
            &Request::Hello(Hello {
                memory,
                models: *models,
                ..launch::hello(address)
            }),
            deadline,
        )?;
        // If there is too little, the case that needs it says so.
        if crate::base::memory::require(room.inputs.saturating_add(room.results)).is_ok() {
            let _ = worker
                .inputs
                .grow(room.inputs)
                .and_then(|()| worker.results.grow(room.results));
        }
        loop {
            let line = worker.process.receive_line(deadline)?;
            match serde_json::from_slice(&line) {
                Ok(Reply::Ready(ready)) if *models && !ready.models => {
                    let fix = "use onnxruntime, tinygrad or onnx@FILE.py:Class";
                    return Err(refuse(format!("it runs no ONNX models; {fix}")));
                }
                Ok(Reply::Ready(ready)) if ready.protocol == protocol::VERSION => {
                    return Ok(Self {
                        ready,
                        starting: started.elapsed(),
                        ..worker
                    });
                }
                Ok(Reply::Error(refusal) | Reply::Unsupported(refusal)) => {
                    return Err(CallError::refused(CallErrorKind::Setup, refusal));
                }
                Ok(_) => {
                    return Err(refuse(format!(
                        "it does not speak protocol {}",
                        protocol::VERSION
                    )));
                }
                Err(error) if is_message(&line) => {
                    return Err(CallError::breach(error.to_string()));
                }
                // Shell profiles and site hooks print before the worker can stop them.
                Err(_) => {}
            }
        }
    }

    fn send(&mut self, request: &Request, deadline: Deadline) -> Result<(), CallError> {
        let mut line = line(request);
        if self.from_the_future {
            line.splice(1..1, *b"\"a_later_field\":[1],");
        }
        self.process.send(&line, deadline)
    }

    /// Spoils the last results, so that they cannot pass for the next.
    pub fn poison(&mut self) {
        let stale = &mut self.results.bytes_mut()[..self.filled];
        stale.par_chunks_mut(1 << 20).for_each(|run| run.fill(0xff));
    }

    /// The outer error is one after which this worker is of no more use.
    pub fn exchange(
        &mut self,
        request: &Request,
        timeout: Duration,
        extent: Extent,
    ) -> Result<Result<Done, CallError>, CallError> {
        self.process.forget_stderr();
        let deadline = Deadline::after(timeout);
        if self.inline {
            self.send(
                &Request::Data(Data {
                    file: Side::Inputs,
                    offset: 0,
                    bytes: self.used,
                }),
                deadline,
            )?;
            self.process
                .send(&self.inputs.bytes()[..self.used], deadline)?;
            self.process.send(b"\n", deadline)?;
        }
        self.send(request, deadline)?;
        loop {
            let reply = serde_json::from_slice(&self.process.receive_line(deadline)?);
            return match reply.map_err(|error| CallError::breach(error.to_string()))? {
                Reply::Data(data) if self.inline => {
                    self.receive(data, deadline)?;
                    continue;
                }
                Reply::Done(done) => {
                    self.results.follow()?;
                    self.filled =
                        extent(&done, self.results.bytes().len()).map_err(CallError::breach)?;
                    Ok(Ok(done))
                }
                Reply::Unsupported(refusal) => {
                    Ok(Err(CallError::refused(CallErrorKind::Unsupported, refusal)))
                }
                Reply::Error(refusal) if refusal.fatal => {
                    Err(CallError::refused(CallErrorKind::Error, refusal))
                }
                Reply::Error(refusal) => Ok(Err(CallError::refused(CallErrorKind::Error, refusal))),
                Reply::Ready(_) => Err(CallError::breach("a second `ready`".into())),
                Reply::Data(_) => Err(CallError::breach("`data`, though memory is shared".into())),
            };
        }
    }

    fn receive(
        &mut self,
        Data {
            file,
            offset,
            bytes,
        }: Data,
        deadline: Deadline,
    ) -> Result<(), CallError> {
        let end = offset.saturating_add(bytes);
        let file = match file {
            Side::Inputs if end > self.used => {
                return Err(CallError::breach("`data` past the inputs".into()));
            }
            Side::Inputs => &mut self.inputs,
            Side::Outputs => self.results.grow(end).map(|()| &mut self.results)?,
        };
        self.process
            .receive_bytes(&mut file.bytes_mut()[offset..end], deadline)?;
        match &self.process.receive_line(deadline)?[..] {
            b"\n" => Ok(()),
            _ => Err(CallError::breach(
                "no newline after the bytes of `data`".into(),
            )),
        }
    }
}

fn is_message(line: &[u8]) -> bool {
    serde_json::from_slice::<serde_json::Value>(line).is_ok_and(|value| value.get("type").is_some())
}

fn line(message: &impl serde::Serialize) -> Vec<u8> {
    let mut line = serde_json::to_vec(message).expect("messages hold only what JSON can");
    line.push(b'\n');
    line
}
