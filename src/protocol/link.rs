//! A worker's end of the protocol: the control channel, and the two files where none are shared.

use std::fs::File;
use std::io::{self, BufRead, BufReader, Read, Seek, Write};
use std::os::fd::{AsFd, AsRawFd};
use std::os::unix::fs::FileExt;

use rustix::event::{PollFd, PollFlags, poll};

use super::{Data, Done, Memory, Reply, Request, Side, Value};

/// The inputs are compared, and sent back if they changed, in pieces of this many bytes.
const PIECE: usize = 1 << 16;

/// The event by which `poll` tells that the other end has closed.
#[cfg(target_os = "linux")]
const CLOSED: PollFlags = PollFlags::RDHUP;
#[cfg(not(target_os = "linux"))]
const CLOSED: PollFlags = PollFlags::HUP;

/// A line that is not a request. The channel is still usable.
#[derive(Debug, thiserror::Error)]
#[error("malformed request: {0}")]
pub struct MalformedRequest(#[source] serde_json::Error);

pub struct Link {
    requests: BufReader<File>,
    replies: File,
    /// Set once a `hello` has come that shares no memory.
    local: Option<LocalFiles>,
}

impl Link {
    /// Takes stdin and stdout for the channel, out of reach of anything that a kernel reads or
    /// prints. From now on, stdin is empty and stdout leads to stderr.
    pub fn take_stdio() -> io::Result<Self> {
        let requests = File::from(io::stdin().as_fd().try_clone_to_owned()?);
        let replies = File::from(io::stdout().as_fd().try_clone_to_owned()?);
        rustix::stdio::dup2_stdin(File::open("/dev/null")?)?;
        rustix::stdio::dup2_stdout(io::stderr())?;
        Ok(Self {
            requests: BufReader::new(requests),
            replies,
            local: None,
        })
    }

    /// Waits for the next request, and returns `None` once the runner has closed the channel.
    ///
    /// The caller need not know whether memory is shared. If it is not, the link puts files of its
    /// own into the `hello`, and fills them from the runner's `data`.
    pub fn receive(&mut self) -> io::Result<Option<Result<Request, MalformedRequest>>> {
        while let Some(line) = self.requests.by_ref().lines().next() {
            let mut request = match serde_json::from_str(&line?) {
                Ok(request) => request,
                Err(error) => return Ok(Some(Err(MalformedRequest(error)))),
            };
            match (&mut request, &mut self.local) {
                (Request::Data(data), Some(local)) => {
                    local.receive(*data, &mut self.requests)?;
                    continue;
                }
                (Request::Hello(hello), None) if hello.memory.is_none() => {
                    let local = LocalFiles::new()?;
                    hello.memory = Some(local.memory());
                    self.local = Some(local);
                    self.exit_when_closed()?;
                }
                _ => {}
            }
            return Ok(Some(Ok(request)));
        }
        Ok(None)
    }

    pub fn send(&mut self, reply: &Reply) -> io::Result<()> {
        if let Some(local) = &mut self.local {
            if let Reply::Done(done) = reply {
                local.send_outputs(done, &mut self.replies)?;
                local.send_changed_inputs(&mut self.replies)?;
            }
            local.received.clear();
        }
        send_line(&mut self.replies, reply)
    }

    /// The runner cannot kill a worker on another machine, so one whose kernel hangs has to notice
    /// for itself that the channel has closed.
    fn exit_when_closed(&self) -> io::Result<()> {
        let channel = self.requests.get_ref().try_clone()?;
        std::thread::spawn(move || {
            while poll(&mut [PollFd::new(&channel, CLOSED)], None).is_err() {}
            std::process::exit(0)
        });
        Ok(())
    }
}

/// The worker's copies of the two files, where it shares no memory with the runner.
struct LocalFiles {
    inputs: File,
    outputs: File,
    /// The inputs of the current request, as they came.
    received: Vec<Received>,
}

struct Received {
    offset: usize,
    bytes: Vec<u8>,
}

impl LocalFiles {
    fn new() -> io::Result<Self> {
        Ok(Self {
            inputs: tempfile::tempfile()?,
            outputs: tempfile::tempfile()?,
            received: Vec::new(),
        })
    }

    fn memory(&self) -> Memory {
        Memory {
            inputs: self.inputs.as_raw_fd(),
            outputs: self.outputs.as_raw_fd(),
        }
    }

    /// Reads the bytes that `data` announces into the inputs file.
    fn receive(&mut self, data: Data, requests: &mut impl Read) -> io::Result<()> {
        let offset = data.offset;
        let mut bytes = vec![0; data.bytes];
        let mut newline = [0];
        requests.read_exact(&mut bytes)?;
        requests.read_exact(&mut newline)?;
        self.inputs.write_all_at(&bytes, offset as u64)?;
        self.received.push(Received { offset, bytes });
        Ok(())
    }

    fn send_outputs(&mut self, done: &Done, replies: &mut File) -> io::Result<()> {
        let data = Data {
            file: Side::Outputs,
            offset: 0,
            bytes: end_of(&done.outputs).max(end_of(&done.grads)),
        };
        self.outputs.rewind()?;
        send_data(replies, data, (&self.outputs).take(data.bytes as u64))
    }

    fn send_changed_inputs(&self, replies: &mut File) -> io::Result<()> {
        let mut buffer = vec![0; PIECE];
        for received in &self.received {
            for (index, before) in received.bytes.chunks(PIECE).enumerate() {
                let offset = received.offset + index * PIECE;
                let after = &mut buffer[..before.len()];
                self.inputs.read_exact_at(after, offset as u64)?;
                if after != before {
                    let data = Data {
                        file: Side::Inputs,
                        offset,
                        bytes: after.len(),
                    };
                    send_data(replies, data, &*after)?;
                }
            }
        }
        Ok(())
    }
}

/// The offset at which the last of the tensors among `values` ends.
fn end_of(values: &[Value]) -> usize {
    let end = |value: &Value| match value {
        Value::Tensor(tensor) if tensor.bytes > 0 => tensor.offset + tensor.bytes,
        Value::Sequence(items) => end_of(items),
        _ => 0,
    };
    values.iter().map(end).max().unwrap_or(0)
}

fn send_line(replies: &mut File, reply: &Reply) -> io::Result<()> {
    let mut line = serde_json::to_vec(reply)?;
    line.push(b'\n');
    replies.write_all(&line)
}

fn send_data(replies: &mut File, data: Data, mut bytes: impl Read) -> io::Result<()> {
    send_line(replies, &Reply::Data(data))?;
    io::copy(&mut bytes, replies)?;
    replies.write_all(b"\n")
}
