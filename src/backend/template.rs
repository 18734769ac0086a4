//! Python processes that have imported a framework and touched no device. Workers are forked from
//! them, so that no framework is imported twice. `python/opcheck_worker/template.py` is their side.

use std::collections::BTreeMap;
use std::env;
use std::io::{self, IoSlice, Read};
use std::mem::MaybeUninit;
use std::os::fd::{AsFd, AsRawFd, BorrowedFd};
use std::os::unix::net::UnixStream;
use std::process::Command;
use std::sync::{Mutex, MutexGuard, PoisonError};

use rustix::io::ioctl_fionbio;
use rustix::net::{SendAncillaryBuffer, SendAncillaryMessage, SendFlags, sendmsg};
use rustix::process::Pid;
use serde_json::{Value, json};

use super::channel::{Deadline, Files};
use super::child::{is_message, json_line, send_modules};
use super::handle::Handle;
use super::process::{Pipes, Process};
use crate::case::{Address, Framework};
use crate::protocol::CallError;

/// With this set to 0, every worker imports its framework itself.
const SWITCH: &str = "OPCHECK_FORK";

/// By framework and command. There is none where forking has turned out to be unsafe.
type Templates = BTreeMap<String, Option<Template>>;

static TEMPLATES: Mutex<Templates> = Mutex::new(BTreeMap::new());

fn templates() -> MutexGuard<'static, Templates> {
    TEMPLATES.lock().unwrap_or_else(PoisonError::into_inner)
}

struct Template {
    /// It is dropped first, which tells the process to end.
    socket: UnixStream,
    process: Process,
    has_imported: bool,
}

/// How the workers of one backend are forked.
pub struct Forking {
    key: String,
    framework: Framework,
    command: Command,
    echo: bool,
}

impl Forking {
    /// Other frameworks, and the drivers of other devices, start threads as they are imported.
    pub fn of(address: &Address, command: Command, echo: bool) -> Option<Self> {
        let framework = address.framework;
        let can_fork = matches!(
            framework,
            Framework::Torch | Framework::TorchCompile | Framework::Numpy
        );
        let device = address.device.as_deref().unwrap_or("cpu");
        let is_safe = cfg!(target_os = "linux") && (device == "cpu" || device.starts_with("cuda"));
        let is_off = env::var_os(SWITCH).is_some_and(|value| value == "0");
        (can_fork && is_safe && !is_off && address.launcher.is_none()).then(|| Self {
            key: format!("{} {echo} {command:?}", framework.name()),
            framework,
            command,
            echo,
        })
    }

    /// Starts the template, unless it is running. If it cannot start, an ordinary worker says why.
    pub fn begin(self, deadline: Deadline) -> String {
        let key = self.key.clone();
        let mut templates = templates();
        let has_died = |template: &mut Template| template.process.has_exited();
        let known = templates.get_mut(&key);
        if known.is_none_or(|known| known.as_mut().is_some_and(has_died)) {
            templates.insert(key.clone(), self.start(deadline).ok());
        }
        key
    }

    /// Whether its template has been started, and is still importing.
    pub fn is_importing(&self) -> bool {
        match templates().get(&self.key) {
            Some(Some(template)) => !template.has_imported && template.process.is_silent(),
            _ => false,
        }
    }

    fn start(self, deadline: Deadline) -> Result<Template, CallError> {
        let (socket, theirs) = UnixStream::pair()?;
        let descriptor = theirs.as_raw_fd();
        let mut process = Process::spawn(self.command, vec![descriptor], self.echo)?;
        send_modules(&mut process, deadline)?;
        let framework = self.framework.name();
        let request = json!({"type": "template", "framework": framework, "socket": descriptor});
        process.send(&json_line(&request), deadline)?;
        Ok(Template {
            socket,
            process,
            has_imported: false,
        })
    }

    /// A worker that waits for its `hello`, or `None` if it has to be started in the ordinary way.
    pub fn fork(self, files: &Files, deadline: Deadline) -> Result<Option<Process>, CallError> {
        let echo = self.echo;
        let key = self.begin(deadline);
        let mut templates = templates();
        let Some(Some(template)) = templates.get_mut(&key) else {
            return Ok(None);
        };
        if !template.await_import(deadline)? {
            templates.insert(key, None);
            return Ok(None);
        }
        Ok(Some(template.fork(files, echo)?))
    }
}

impl Template {
    /// Returns whether it can fork.
    fn await_import(&mut self, deadline: Deadline) -> Result<bool, CallError> {
        while !self.has_imported {
            let line = self.process.receive_line(deadline)?;
            if is_message(&line) {
                let reply: Value = serde_json::from_slice(&line).map_err(CallError::breach)?;
                self.has_imported = reply["type"] == "forking";
                break;
            }
        }
        Ok(self.has_imported)
    }

    fn fork(&self, files: &Files, echo: bool) -> io::Result<Process> {
        let (mut exits, their_exits) = io::pipe()?;
        let (their_stdin, requests) = io::pipe()?;
        let (replies, their_stdout) = io::pipe()?;
        let (stderr, their_stderr) = io::pipe()?;
        self.send(&[
            their_exits.as_fd(),
            their_stdin.as_fd(),
            their_stdout.as_fd(),
            their_stderr.as_fd(),
            files.inputs.as_fd(),
            files.results.as_fd(),
        ])?;
        drop((their_exits, their_stdin, their_stdout, their_stderr));

        let mut bytes = [0; 4];
        exits.read_exact(&mut bytes)?;
        let pid = Pid::from_raw(i32::from_le_bytes(bytes)).ok_or(io::ErrorKind::InvalidData)?;
        ioctl_fionbio(&exits, true)?;
        let handle = Handle::Forked {
            pid,
            exits,
            status: None,
        };
        let pipes = Pipes {
            requests: requests.into(),
            replies: replies.into(),
            stderr: stderr.into(),
        };
        Process::adopt(|| Ok((handle, pipes)), echo)
    }

    fn send(&self, descriptors: &[BorrowedFd; 6]) -> io::Result<()> {
        let mut space = [MaybeUninit::uninit(); rustix::cmsg_space!(ScmRights(6))];
        let mut attached = SendAncillaryBuffer::new(&mut space);
        attached.push(SendAncillaryMessage::ScmRights(descriptors));
        let byte = [IoSlice::new(&[0])];
        sendmsg(&self.socket, &byte, &mut attached, SendFlags::empty())?;
        Ok(())
    }
}

/// Ends every template. They serve until the command is over.
pub fn end_templates() {
    templates().clear();
}
