//! The life of a worker in this crate: one handshake, then calls until the runner hangs up.

use std::fs::File;
use std::io::{self, IsTerminal};
use std::os::fd::BorrowedFd;
use std::os::unix::fs::FileExt;
use std::process::ExitCode;

use super::Error;
use crate::protocol::link::Link;
use crate::protocol::{
    self, ALIGNMENT, CallRequest, Done, ErrorReply, Hello, Memory, Ready, Reply, Request, Timing,
    Value,
};

pub struct Files {
    inputs: File,
    outputs: File,
    /// How much of `outputs` this call has filled.
    end: usize,
}

impl Files {
    fn inherit(memory: Option<Memory>) -> io::Result<Self> {
        let memory = memory.filter(|own| own.inputs >= 0 && own.outputs >= 0);
        let memory = memory.ok_or_else(|| io::Error::other("there is no memory to share"))?;
        // SAFETY: the number is not -1, and is borrowed only to duplicate it, which fails cleanly
        // if it is not open.
        let file = |fd| {
            unsafe { BorrowedFd::borrow_raw(fd) }
                .try_clone_to_owned()
                .map(File::from)
        };
        Ok(Self {
            inputs: file(memory.inputs)?,
            outputs: file(memory.outputs)?,
            end: 0,
        })
    }

    pub fn read(&self, tensor: &protocol::WireTensor) -> io::Result<Vec<u8>> {
        let mut bytes = vec![0; tensor.bytes];
        self.inputs
            .read_exact_at(&mut bytes, tensor.offset as u64)
            .map(|()| bytes)
    }

    /// Shows the runner what a kernel has done to an input.
    pub fn write_back(&self, tensor: &protocol::WireTensor, bytes: &[u8]) -> io::Result<()> {
        self.inputs.write_all_at(bytes, tensor.offset as u64)
    }

    /// Adds a row-major result.
    pub fn put(&mut self, dtype: &str, shape: &[usize], bytes: &[u8]) -> io::Result<Value> {
        let offset = if bytes.is_empty() {
            0
        } else {
            self.end.next_multiple_of(ALIGNMENT)
        };
        self.outputs.write_all_at(bytes, offset as u64)?;
        self.end = self.end.max(offset + bytes.len());
        let (dtype, shape, bytes) = (dtype.into(), shape.into(), bytes.len());
        Ok(Value::Tensor(protocol::WireTensor {
            dtype,
            shape,
            offset,
            bytes,
            ..Default::default()
        }))
    }
}

/// The median of what `run` measures, forward and backward. One run has been made already.
pub fn timed(
    timing: Timing,
    mut run: impl FnMut() -> Result<[f64; 2], Error>,
) -> Result<[f64; 2], Error> {
    (1..timing.warmup).try_for_each(|_| run().map(drop))?;
    let all = (0..timing.runs.max(1))
        .map(|_| run())
        .collect::<Result<Vec<_>, _>>()?;
    Ok([0, 1].map(|pass| {
        let mut times: Vec<_> = all.iter().map(|run| run[pass]).collect();
        times.sort_by(f64::total_cmp);
        times[(times.len() - 1) / 2].midpoint(times[times.len() / 2])
    }))
}

pub fn serve<F: FnMut(&CallRequest, &mut Files) -> Result<Done, Error>>(
    start: impl FnOnce(&Hello) -> Result<(Ready, F), Error>,
) -> ExitCode {
    if io::stdin().is_terminal() {
        eprintln!("this is a worker, which opcheck starts itself: name it with -b");
        return ExitCode::from(2);
    }
    match Link::take_stdio().and_then(|mut link| converse(&mut link, start)) {
        Err(error) if error.kind() != io::ErrorKind::BrokenPipe => {
            eprintln!("the worker's channel failed: {error}");
            ExitCode::FAILURE
        }
        _ => ExitCode::SUCCESS,
    }
}

fn converse<F: FnMut(&CallRequest, &mut Files) -> Result<Done, Error>>(
    link: &mut Link,
    start: impl FnOnce(&Hello) -> Result<(Ready, F), Error>,
) -> io::Result<()> {
    let started = match link.receive()? {
        None => return Ok(()),
        Some(Ok(Request::Hello(hello))) if hello.protocol == protocol::VERSION => {
            start(&hello).and_then(|started| Ok((started, Files::inherit(hello.memory)?)))
        }
        Some(_) => Err(Error::failed(format!(
            "expected a `hello` of protocol {}",
            protocol::VERSION
        ))),
    };
    let ((ready, mut answer), mut files) = match started {
        Ok(started) => started,
        Err(error) => return link.send(&refusal(error)),
    };
    link.send(&Reply::Ready(Ready {
        protocol: protocol::VERSION,
        ..ready
    }))?;
    while let Some(request) = link.receive()? {
        files.end = 0;
        let done = match request {
            Ok(Request::Call(call)) => answer(&call, &mut files),
            Ok(_) => Err(Error::failed("expected a `call`")),
            Err(why) => Err(Error::failed(why)),
        };
        link.send(&done.map_or_else(refusal, Reply::Done))?;
    }
    Ok(())
}

fn refusal(
    Error {
        unsupported,
        message: detail,
    }: Error,
) -> Reply {
    let message = detail.lines().next().unwrap_or_default().to_owned();
    let detail = if detail.trim_end() == message {
        String::new()
    } else {
        detail
    };
    let refusal = ErrorReply {
        message,
        detail,
        fatal: false,
    };
    if unsupported {
        Reply::Unsupported(refusal)
    } else {
        Reply::Error(refusal)
    }
}
