//! Workers that live in the Python process which started us, and share one pipe with it.

use std::io::{self, Write};
use std::sync::atomic::{AtomicUsize, Ordering};
use std::time::Duration;

use serde::Serialize;
use serde::de::DeserializeOwned;

use super::channel::{Channel, Connector, Deadline, Files};
use crate::case::Address;
use crate::protocol::{CallError, CallErrorKind, Memory, Reply, Request};

/// Sends the caller a line of JSON.
pub fn send(message: &impl Serialize) -> io::Result<()> {
    let mut line = serde_json::to_vec(message)?;
    line.push(b'\n');
    let mut out = io::stdout().lock();
    out.write_all(&line)?;
    out.flush()
}

/// The caller's next line, or `None` once it has hung up.
pub fn receive<T: DeserializeOwned>() -> io::Result<Option<serde_json::Result<T>>> {
    let line = io::stdin().lines().next().transpose()?;
    Ok(line.map(|line| serde_json::from_str(&line)))
}

#[derive(Serialize)]
#[serde(tag = "type", rename_all = "snake_case")]
enum Envelope<'a> {
    Request { worker: usize, request: &'a Request },
    Close { worker: usize },
}

pub struct CallerConnector;

impl Connector for CallerConnector {
    fn connect(
        &self,
        _address: &Address,
        files: &Files,
        _from_the_future: bool,
        _deadline: Deadline,
    ) -> Result<Box<dyn Channel>, CallError> {
        static WORKERS: AtomicUsize = AtomicUsize::new(0);
        Ok(Box::new(CallerChannel {
            worker: WORKERS.fetch_add(1, Ordering::Relaxed),
            memory: Memory {
                inputs: files.inputs.descriptor(),
                outputs: files.results.descriptor(),
            },
        }))
    }
}

/// It heeds no deadline, since the caller may be sitting at a breakpoint.
struct CallerChannel {
    worker: usize,
    /// Our own descriptors, which the caller opens through `/proc`.
    memory: Memory,
}

impl Channel for CallerChannel {
    fn memory(&self) -> Option<Memory> {
        Some(self.memory)
    }

    fn send(&mut self, request: &Request, _: &mut Files, _: Deadline) -> Result<(), CallError> {
        let worker = self.worker;
        Ok(send(&Envelope::Request { worker, request })?)
    }

    fn receive(&mut self, _: &mut Files, _: Deadline) -> Result<Reply, CallError> {
        let Some(reply) = receive()? else {
            return Err(CallError::new(CallErrorKind::Setup, "the caller has gone"));
        };
        reply.map_err(CallError::breach)
    }

    fn hang_up(&mut self, _limit: Duration) -> bool {
        true
    }
}

impl Drop for CallerChannel {
    fn drop(&mut self) {
        let worker = self.worker;
        // A caller that has gone holds nothing that would have to be closed.
        let _ = send(&Envelope::Close { worker });
    }
}
