//! The life of a worker in this crate: one handshake, then calls until the runner hangs up.

use std::io::{self, IsTerminal};
use std::process::ExitCode;

use super::Error;
use super::files::Files;
use crate::protocol::link::{Link, MalformedRequest};
use crate::protocol::{self, CallRequest, Done, ErrorReply, Hello, Ready, Reply, Request};

type Answer<'a> = dyn FnMut(&CallRequest, &mut Files) -> Result<Done, Error> + 'a;

/// A backend that has accepted the runner's `hello`.
pub struct Started<'a> {
    /// The reply to `hello`, whose `protocol` is filled in here.
    pub ready: Ready,
    pub answer: Box<Answer<'a>>,
}

pub fn serve<'a>(start: impl FnOnce(&Hello) -> Result<Started<'a>, Error>) -> ExitCode {
    if io::stdin().is_terminal() {
        eprintln!("this is a worker, which opcheck starts itself: name it with -b");
        return ExitCode::from(2);
    }
    match converse(start) {
        Ok(()) => ExitCode::SUCCESS,
        Err(error) if error.kind() == io::ErrorKind::BrokenPipe => ExitCode::SUCCESS,
        Err(error) => {
            eprintln!("the worker's channel failed: {error}");
            ExitCode::FAILURE
        }
    }
}

fn converse<'a>(start: impl FnOnce(&Hello) -> Result<Started<'a>, Error>) -> io::Result<()> {
    let mut link = Link::take_stdio()?;
    let Some(first) = link.receive()? else {
        return Ok(());
    };
    let (mut backend, mut files) = match handshake(first, start) {
        Ok(accepted) => accepted,
        Err(error) => return link.send(&refusal(error)),
    };
    link.send(&Reply::Ready(Ready {
        protocol: protocol::VERSION,
        ..backend.ready
    }))?;

    while let Some(request) = link.receive()? {
        files.clear_outputs();
        let answer = match request {
            Ok(Request::Call(call)) => (backend.answer)(&call, &mut files),
            Ok(_) => Err(Error::failed("expected a `call`")),
            Err(malformed) => Err(malformed.into()),
        };
        let reply = match answer {
            Ok(done) => Reply::Done(done),
            Err(error) => refusal(error),
        };
        link.send(&reply)?;
    }
    Ok(())
}

fn handshake<'a>(
    first: Result<Request, MalformedRequest>,
    start: impl FnOnce(&Hello) -> Result<Started<'a>, Error>,
) -> Result<(Started<'a>, Files), Error> {
    let hello = match first {
        Ok(Request::Hello(hello)) if hello.protocol == protocol::VERSION => hello,
        _ => {
            let message = format!("expected a `hello` of protocol {}", protocol::VERSION);
            return Err(Error::failed(message));
        }
    };
    let backend = start(&hello)?;
    let files = Files::inherit(hello.memory)?;
    Ok((backend, files))
}

/// The reply has the error's first line as its message. If there is more, all of it is the detail.
fn refusal(error: Error) -> Reply {
    let text = error.message;
    let message = text.lines().next().unwrap_or_default().to_owned();
    let is_one_line = text.trim_end() == message;
    let reply = ErrorReply {
        raised: None,
        message,
        detail: if is_one_line { String::new() } else { text },
        fatal: false,
        accident: false,
    };
    if error.unsupported {
        Reply::Unsupported(reply)
    } else {
        Reply::Error(reply)
    }
}
