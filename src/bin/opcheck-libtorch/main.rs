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

use crate::call::Worker;
use crate::error::{Error, Result};
use opcheck::internal::protocol::link::Link;
use opcheck::internal::protocol::{Hello, Ready, Reply, Request};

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
    let (mut link, mut worker) = (Link::take_stdio()?, None);
    while let Some(request) = link.receive()? {
        let reply = request
            .map_err(Error::Failed)
            .and_then(|request| answer(request, &mut worker));
        link.send(&reply.unwrap_or_else(Reply::from))?;
    }
    Ok(())
}

fn answer(request: Request, worker: &mut Option<Worker>) -> Result<Reply> {
    match (request, worker.as_mut()) {
        (Request::Call(call), Some(worker)) => worker.call(&call).map(Reply::Done),
        (Request::Hello(hello), None) => {
            let (started, ready) = start(&hello)?;
            *worker = Some(started);
            Ok(Reply::Ready(ready))
        }
        _ => Err(Error::Failed(
            "`hello` must come first, and only once".into(),
        )),
    }
}

fn start(hello: &Hello) -> Result<(Worker, Ready)> {
    if hello.protocol != protocol::VERSION {
        return Err(Error::Failed(format!(
            "opcheck speaks protocol {} and opcheck-libtorch {}: run `cargo xtask build`",
            hello.protocol,
            protocol::VERSION
        )));
    }
    if hello.file.is_some() || hello.module.is_some() {
        return Err(Error::Failed(
            "libtorch cannot load your own kernels: use `torch@…`".into(),
        ));
    }
    let device = device::open(hello.device.as_deref().unwrap_or("cpu"))?;
    let ready = Ready {
        protocol: protocol::VERSION,
        framework: "libtorch".into(),
        version: shim::version(),
        device: device::name(device),
        gradients: true,
        layouts: vec!["strided".into()],
        notes: if device.is_cuda() {
            vec!["TF32 off".into()]
        } else {
            Vec::new()
        },
        ..Ready::default()
    };
    let memory = hello
        .memory
        .ok_or_else(|| Error::Failed("there is no memory to share".into()))?;
    Ok((Worker::new(device, &memory)?, ready))
}
