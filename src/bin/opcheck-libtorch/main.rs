//! The libtorch worker: PyTorch's kernels through tch, behind opcheck's worker protocol.

mod args;
mod call;
mod device;
mod dtype;
mod error;
mod memory;
mod ops;
mod shim;

use std::io::{self, IsTerminal};
use std::process::ExitCode;

use opcheck::internal::protocol::link::Link;
use opcheck::internal::protocol::{self, Hello, Ready, Reply, Request};
use tch::Device;

use crate::call::Worker;
use crate::error::{Error, Result};

fn main() -> ExitCode {
    if std::env::args_os().len() > 1 || io::stdin().is_terminal() {
        eprintln!("opcheck starts this worker itself: use `opcheck run SPEC -b libtorch`");
        return ExitCode::from(2);
    }
    match serve() {
        Ok(()) => ExitCode::SUCCESS,
        Err(error) if error.kind() == io::ErrorKind::BrokenPipe => ExitCode::SUCCESS,
        Err(error) => {
            eprintln!("opcheck-libtorch: {error}");
            ExitCode::FAILURE
        }
    }
}

/// Answers every request until the runner closes the channel.
fn serve() -> io::Result<()> {
    let mut link = Link::take_stdio()?;
    let mut worker = None;
    while let Some(request) = link.receive()? {
        let reply = match request {
            Ok(request) => answer(request, &mut worker),
            Err(malformed) => Err(malformed.into()),
        };
        link.send(&reply.unwrap_or_else(Reply::from))?;
    }
    Ok(())
}

/// `worker` is `None` until a `hello` has been accepted.
fn answer(request: Request, worker: &mut Option<Worker>) -> Result<Reply> {
    match (request, worker.as_mut()) {
        (Request::Call(call), Some(worker)) => worker.call(&call).map(Reply::Done),
        (Request::Hello(hello), None) => {
            let device = accept(&hello)?;
            let memory = hello.memory.ok_or(Error::NoMemory)?;
            *worker = Some(Worker::new(device, memory)?);
            Ok(Reply::Ready(ready(device)))
        }
        _ => Err(Error::OutOfOrder),
    }
}

/// Checks that this worker is what the runner asks for, and opens the device.
fn accept(hello: &Hello) -> Result<Device> {
    if hello.protocol != protocol::VERSION {
        let runner = hello.protocol;
        return Err(Error::OtherProtocol { runner });
    }
    if hello.file.is_some() || hello.module.is_some() {
        return Err(Error::UserKernels);
    }
    device::open(hello.device.as_deref().unwrap_or("cpu"))
}

fn ready(device: Device) -> Ready {
    let mut notes = Vec::new();
    if device.is_cuda() {
        notes.push("TF32 off".into());
        notes.push("16-bit reductions off".into());
    }
    Ready {
        protocol: protocol::VERSION,
        framework: "libtorch".into(),
        version: shim::version(),
        device: device::name(device),
        gradients: true,
        layouts: vec![protocol::STRIDED.into(), protocol::OFFSET.into()],
        notes,
        ..Ready::default()
    }
}
