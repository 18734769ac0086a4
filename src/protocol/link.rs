//! A worker's end of the protocol: the control channel, and the two files where none are shared.

use std::fs::File;
use std::io::{self, BufRead, BufReader, Read, Seek, SeekFrom, Write};
use std::os::fd::{AsFd, AsRawFd};
use std::os::unix::fs::FileExt;

use rustix::event::{PollFd, PollFlags, poll};

use crate::protocol::{Data, Memory, Reply, Request, Side, Value};

/// The inputs are compared, and sent back, in runs of this size.
const RUN: usize = 1 << 16;

pub struct Link {
    requests: BufReader<File>,
    replies: File,
    inline: Option<Inline>,
}

/// Our own stand-ins for the shared files.
struct Inline {
    inputs: File,
    outputs: File,
    /// The inputs of this request as they came, by offset.
    received: Vec<(usize, Vec<u8>)>,
}

impl Link {
    /// Moves stdin and stdout out of reach of anything that a kernel prints: stdout then leads to
    /// stderr.
    pub fn take_stdio() -> io::Result<Self> {
        let requests = File::from(io::stdin().as_fd().try_clone_to_owned()?);
        let replies = File::from(io::stdout().as_fd().try_clone_to_owned()?);
        rustix::stdio::dup2_stdin(File::open("/dev/null")?)?;
        rustix::stdio::dup2_stdout(io::stderr())?;
        Ok(Self {
            requests: BufReader::new(requests),
            replies,
            inline: None,
        })
    }

    /// The next request, or what is wrong with it. `None` once the runner has closed the channel.
    /// A `hello` always has its `memory`.
    pub fn receive(&mut self) -> io::Result<Option<Result<Request, String>>> {
        while let Some(line) = (&mut self.requests).lines().next().transpose()? {
            match (serde_json::from_str(&line), &mut self.inline) {
                (Ok(Request::Data(Data { offset, bytes, .. })), Some(inline)) => {
                    let mut data = vec![0; bytes];
                    self.requests.read_exact(&mut data)?;
                    self.requests.read_exact(&mut [0])?;
                    inline.inputs.write_all_at(&data, offset as u64)?;
                    inline.received.push((offset, data));
                }
                (Ok(Request::Hello(mut hello)), None) if hello.memory.is_none() => {
                    hello.memory = Some(self.go_inline()?);
                    return Ok(Some(Ok(Request::Hello(hello))));
                }
                (request, _) => {
                    return Ok(Some(
                        request.map_err(|why| format!("malformed request: {why}")),
                    ));
                }
            }
        }
        Ok(None)
    }

    fn go_inline(&mut self) -> io::Result<Memory> {
        let (inputs, outputs) = (tempfile::tempfile()?, tempfile::tempfile()?);
        let memory = Memory {
            inputs: inputs.as_raw_fd(),
            outputs: outputs.as_raw_fd(),
        };
        self.inline = Some(Inline {
            inputs,
            outputs,
            received: Vec::new(),
        });
        // The runner cannot kill a worker on another machine, so one that hangs has to notice that
        // the channel has closed.
        let channel = self.requests.get_ref().try_clone()?;
        #[cfg(target_os = "linux")]
        let closed = PollFlags::RDHUP;
        #[cfg(not(target_os = "linux"))]
        let closed = PollFlags::HUP;
        std::thread::spawn(move || {
            while poll(&mut [PollFd::new(&channel, closed)], None).is_err() {}
            std::process::exit(0)
        });
        Ok(memory)
    }

    pub fn send(&mut self, reply: &Reply) -> io::Result<()> {
        if let Some(Inline {
            inputs,
            outputs,
            received,
        }) = &mut self.inline
        {
            let received = std::mem::take(received);
            if let Reply::Done(done) = reply {
                let data = Data {
                    file: Side::Outputs,
                    offset: 0,
                    bytes: end(&done.outputs).max(end(&done.grads)),
                };
                outputs.seek(SeekFrom::Start(0))?;
                send_data(&mut self.replies, data, outputs.take(data.bytes as u64))?;
                let mut now = vec![0; RUN];
                for (start, data) in &received {
                    for (before, offset) in data.chunks(RUN).zip((*start..).step_by(RUN)) {
                        let now = &mut now[..before.len()];
                        inputs.read_exact_at(now, offset as u64)?;
                        if now != before {
                            let data = Data {
                                file: Side::Inputs,
                                offset,
                                bytes: now.len(),
                            };
                            send_data(&mut self.replies, data, &*now)?;
                        }
                    }
                }
            }
        }
        send_line(&mut self.replies, reply)
    }
}

fn end(values: &[Value]) -> usize {
    let of = |value: &Value| match value {
        Value::Tensor(tensor) if tensor.bytes > 0 => tensor.offset + tensor.bytes,
        Value::Sequence(items) => end(items),
        _ => 0,
    };
    values.iter().map(of).max().unwrap_or(0)
}

fn send_line(to: &mut File, reply: &Reply) -> io::Result<()> {
    let mut line = serde_json::to_vec(reply)?;
    line.push(b'\n');
    to.write_all(&line)
}

fn send_data(to: &mut File, data: Data, mut bytes: impl Read) -> io::Result<()> {
    send_line(to, &Reply::Data(data))?;
    io::copy(&mut bytes, to)?;
    to.write_all(b"\n")
}
