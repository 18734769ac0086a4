//! A worker's process: bytes in, bytes out, a deadline, and the end of its stderr.

use std::fs::File;
use std::io::{self, ErrorKind, Read, Write};
use std::os::fd::{BorrowedFd, OwnedFd, RawFd};
use std::os::unix::process::{CommandExt, ExitStatusExt};
use std::process::{Command, ExitStatus, Stdio};
use std::thread;
use std::time::{Duration, Instant};

use rustix::event::{PollFd, PollFlags, Timespec, poll};
use rustix::io::{FdFlags, fcntl_setfd, ioctl_fionbio};
use rustix::process::{Signal, kill_process};

use super::channel::Deadline;
use super::handle::Handle;
use super::stderr::StderrTail;
use crate::base::interrupt::{self, Cleanup, Guard};
use crate::base::words;
use crate::protocol::{CallError, CallErrorKind};

/// How often to look for an exit that a grandchild's copy of the pipe would hide.
const POLL_INTERVAL: Timespec = Timespec {
    tv_sec: 0,
    tv_nsec: 100_000_000,
};
/// How long a worker gets to finish printing and to exit.
const GRACE: Duration = Duration::from_millis(300);
/// A line of more bytes than this is not a message.
const LONGEST_LINE: usize = 1 << 24;

/// A child process with pipes that never block, so that a worker which does not read or write
/// cannot hold us. After any error, the process is gone.
pub struct Process {
    handle: Handle,
    /// Its stdin, until we hang up.
    requests: Option<File>,
    replies: File,
    /// What has been read, and not yet asked for.
    pending: Vec<u8>,
    stderr: StderrTail,
    _guard: Guard,
}

/// Our ends of a worker's standard streams.
pub struct Pipes {
    pub requests: OwnedFd,
    pub replies: OwnedFd,
    pub stderr: OwnedFd,
}

#[derive(Clone, Copy, PartialEq)]
enum Awaited {
    Reply,
    ReplyOrRoomToWrite,
}

impl Process {
    /// The child keeps the descriptors in `inherited`. With `echo`, its stderr is copied to ours.
    pub fn spawn(mut command: Command, inherited: Vec<RawFd>, echo: bool) -> io::Result<Self> {
        command
            .stdin(Stdio::piped())
            .stdout(Stdio::piped())
            .stderr(Stdio::piped())
            .process_group(0);
        // SAFETY: between fork and exec this makes only system calls, and allocates nothing. The
        // caller holds the descriptors open.
        unsafe {
            command.pre_exec(move || {
                #[cfg(target_os = "linux")]
                rustix::process::set_parent_process_death_signal(Some(Signal::KILL))?;
                for &fd in &inherited {
                    fcntl_setfd(BorrowedFd::borrow_raw(fd), FdFlags::empty())?;
                }
                Ok(())
            });
        }
        let start = || {
            let mut child = command.spawn()?;
            let no_pipe = || io::Error::other("the worker has no pipes");
            let pipes = Pipes {
                requests: child.stdin.take().ok_or_else(no_pipe)?.into(),
                replies: child.stdout.take().ok_or_else(no_pipe)?.into(),
                stderr: child.stderr.take().ok_or_else(no_pipe)?.into(),
            };
            Ok((Handle::Child(child), pipes))
        };
        Self::adopt(start, echo)
    }

    /// Takes charge of the process that `start` gives, which leads a process group of its own.
    pub fn adopt(
        start: impl FnOnce() -> io::Result<(Handle, Pipes)>,
        echo: bool,
    ) -> io::Result<Self> {
        let ((handle, pipes), guard) = interrupt::guarded(|| {
            let started = start()?;
            let group = Cleanup::ProcessGroup(started.0.pid());
            Ok::<_, io::Error>((started, group))
        })?;
        ioctl_fionbio(&pipes.requests, true)?;
        ioctl_fionbio(&pipes.replies, true)?;
        Ok(Self {
            handle,
            requests: Some(pipes.requests.into()),
            replies: pipes.replies.into(),
            pending: Vec::new(),
            stderr: StderrTail::follow(pipes.stderr, echo)?,
            _guard: guard,
        })
    }

    pub fn has_exited(&mut self) -> bool {
        self.exit_status().is_some()
    }

    /// Whether it is alive, and has written nothing that is yet to be read.
    pub fn is_silent(&self) -> bool {
        let mut pipes = [PollFd::new(&self.replies, PollFlags::IN)];
        self.pending.is_empty() && poll(&mut pipes, Some(&Timespec::default())) == Ok(0)
    }

    /// Writes to the worker's stdin. If the worker has died, this is no error yet: that comes when
    /// its reply is awaited, so that a last reply is still read.
    pub fn send(&mut self, mut bytes: &[u8], deadline: Deadline) -> Result<(), CallError> {
        while !bytes.is_empty()
            && let Some(requests) = &mut self.requests
        {
            match requests.write(bytes) {
                Ok(count) => bytes = &bytes[count..],
                Err(error) if is_transient(&error) => {
                    // It may be waiting for us to read, before it reads on.
                    let is_alive = self.wait(Awaited::ReplyOrRoomToWrite, deadline)?;
                    if !is_alive || !self.read_available()? {
                        break;
                    }
                }
                Err(_) => break,
            }
        }
        Ok(())
    }

    pub fn forget_stderr(&self) {
        self.stderr.clear();
    }

    /// What the worker has said of an op that fell back to the CPU, if it has.
    pub fn fallback(&self) -> Option<String> {
        self.stderr.fallback()
    }

    /// Kills the worker, and gives the end of its stderr.
    pub fn last_words(&mut self) -> String {
        self.kill();
        wait_until(GRACE, || self.stderr.has_ended());
        self.stderr.last_lines()
    }

    /// The next line, with its newline.
    pub fn receive_line(&mut self, deadline: Deadline) -> Result<Vec<u8>, CallError> {
        let mut searched = 0;
        loop {
            let unsearched = &self.pending[searched..];
            if let Some(newline) = unsearched.iter().position(|&byte| byte == b'\n') {
                let rest = self.pending.split_off(searched + newline + 1);
                return Ok(std::mem::replace(&mut self.pending, rest));
            }
            searched = self.pending.len();
            self.await_more(deadline)?;
        }
    }

    /// Fills `destination` with the next bytes.
    pub fn receive_bytes(
        &mut self,
        destination: &mut [u8],
        deadline: Deadline,
    ) -> Result<(), CallError> {
        let mut filled = 0;
        loop {
            let count = self.pending.len().min(destination.len() - filled);
            destination[filled..][..count].copy_from_slice(&self.pending[..count]);
            self.pending.drain(..count);
            filled += count;
            if filled == destination.len() {
                return Ok(());
            }
            self.await_more(deadline)?;
        }
    }

    /// Closes the worker's stdin. Returns whether it then exits by itself within `limit`.
    pub fn hang_up(&mut self, limit: Duration) -> bool {
        self.requests = None;
        self.await_exit(limit).is_some()
    }

    fn await_more(&mut self, deadline: Deadline) -> Result<(), CallError> {
        let len_before = self.pending.len();
        let is_alive = self.wait(Awaited::Reply, deadline)?;
        let is_open = self.read_available()?;
        if (is_alive && is_open) || self.pending.len() > len_before {
            Ok(())
        } else {
            Err(self.crash_error())
        }
    }

    /// Reads what has come into `pending`. Returns whether the pipe is still open.
    fn read_available(&mut self) -> Result<bool, CallError> {
        if self.pending.len() > LONGEST_LINE {
            self.kill();
            let why = format!("a line of over {} MiB", LONGEST_LINE >> 20);
            return Err(CallError::breach(why));
        }
        let mut buffer = [0; 1 << 16];
        match self.replies.read(&mut buffer) {
            Ok(count) => {
                self.pending.extend(&buffer[..count]);
                Ok(count > 0)
            }
            Err(error) => Ok(is_transient(&error)),
        }
    }

    /// Waits until a pipe is ready. Returns false if the worker exits first.
    fn wait(&mut self, awaited: Awaited, deadline: Deadline) -> Result<bool, CallError> {
        loop {
            if deadline.has_passed() {
                return Err(self.timeout_error(deadline.timeout));
            }
            let mut pipes = vec![PollFd::new(&self.replies, PollFlags::IN)];
            if awaited == Awaited::ReplyOrRoomToWrite
                && let Some(requests) = &self.requests
            {
                pipes.push(PollFd::new(requests, PollFlags::OUT));
            }
            if poll(&mut pipes, Some(&POLL_INTERVAL)).is_ok_and(|ready| ready > 0) {
                return Ok(true);
            }
            if self.exit_status().is_some() {
                return Ok(false);
            }
        }
    }

    fn exit_status(&mut self) -> Option<ExitStatus> {
        self.handle.exit_status()
    }

    fn await_exit(&mut self, limit: Duration) -> Option<ExitStatus> {
        wait_until(limit, || self.exit_status().is_some());
        self.exit_status()
    }

    fn timeout_error(&mut self, timeout: Duration) -> CallError {
        // On this signal, the Python worker prints where it is stuck.
        let _ = kill_process(self.handle.pid(), Signal::USR1);
        self.await_exit(GRACE);
        let seconds = words::short(timeout.as_secs_f64(), 4);
        let message = format!("no answer within {seconds} s (see --timeout)");
        self.end(CallErrorKind::Timeout, message)
    }

    fn crash_error(&mut self) -> CallError {
        let status = self.await_exit(10 * GRACE);
        let message = if let Some(code) = status.and_then(|status| status.code()) {
            format!("the worker exited with status {code}")
        } else if let Some(signal) = status.and_then(|status| status.signal()) {
            format!("the worker was killed by {}", signal_name(signal))
        } else {
            "the worker closed its channel".into()
        };
        self.end(CallErrorKind::Crash, message)
    }

    /// Kills the worker, and makes an error that shows the end of its stderr.
    fn end(&mut self, kind: CallErrorKind, message: String) -> CallError {
        CallError {
            detail: self.last_words(),
            ..CallError::new(kind, message)
        }
    }

    fn kill(&mut self) {
        self.handle.kill();
        self.await_exit(10 * GRACE);
    }
}

impl Drop for Process {
    fn drop(&mut self) {
        self.hang_up(GRACE);
        self.kill();
    }
}

fn is_transient(error: &io::Error) -> bool {
    matches!(error.kind(), ErrorKind::WouldBlock | ErrorKind::Interrupted)
}

fn wait_until(limit: Duration, mut done: impl FnMut() -> bool) {
    let started = Instant::now();
    while !done() && started.elapsed() < limit {
        thread::sleep(Duration::from_millis(2));
    }
}

fn signal_name(number: i32) -> String {
    let known = [
        (Signal::SEGV, "SIGSEGV (segmentation fault)"),
        (Signal::ABORT, "SIGABRT (abort)"),
        (Signal::BUS, "SIGBUS (bus error)"),
        (Signal::FPE, "SIGFPE (arithmetic error)"),
        (Signal::ILL, "SIGILL (illegal instruction)"),
        (Signal::KILL, "SIGKILL (perhaps for want of memory)"),
        (Signal::TERM, "SIGTERM"),
    ];
    for (signal, name) in known {
        if signal.as_raw() == number {
            return name.into();
        }
    }
    format!("signal {number}")
}
