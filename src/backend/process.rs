//! A worker's process: bytes in, bytes out, a deadline, and the end of its stderr.

use std::collections::VecDeque;
use std::io::{self, ErrorKind, Read, Write};
use std::os::fd::{BorrowedFd, RawFd};
use std::os::unix::process::{CommandExt, ExitStatusExt};
use std::process::{Child, ChildStdin, ChildStdout, Command, ExitStatus, Stdio};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::thread::{self, JoinHandle};
use std::time::{Duration, Instant};

use rustix::event::{PollFd, PollFlags, Timespec, poll};
use rustix::io::{FdFlags, fcntl_setfd, ioctl_fionbio};
use rustix::process::{Pid, Signal, kill_process, kill_process_group};

use crate::base::interrupt::{self, Guard, Litter};
use crate::base::words;
use crate::protocol::{CallError, CallErrorKind};

const KEPT_BYTES: usize = 8192;
const SHOWN_LINES: usize = 30;
/// How often to look for a death that a grandchild's copy of the pipe would hide.
const PULSE: Timespec = Timespec {
    tv_sec: 0,
    tv_nsec: 100_000_000,
};
/// How long a dying worker gets for its last words.
const GRACE: Duration = Duration::from_millis(300);

/// A longer line is no message.
const LONGEST_LINE: usize = 1 << 24;

#[derive(Clone, Copy)]
pub struct Deadline {
    started: Instant,
    timeout: Duration,
}

impl Deadline {
    pub fn after(timeout: Duration) -> Self {
        Self {
            started: Instant::now(),
            timeout,
        }
    }
}

/// Neither pipe blocks, so a worker that does not read or write cannot hold us. After any error,
/// the process is gone.
pub struct Process {
    child: Child,
    requests: Option<ChildStdin>,
    replies: ChildStdout,
    /// What has been read, and not yet asked for.
    pending: Vec<u8>,
    stderr: Arc<Mutex<VecDeque<u8>>>,
    drain: JoinHandle<()>,
    _guard: Guard,
}

fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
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
        let (mut child, _guard) = interrupt::guarded(|| {
            let child = command.spawn()?;
            let group = Litter::Group(Pid::from_child(&child));
            Ok::<_, io::Error>((child, group))
        })?;
        let pipes = (child.stdin.take(), child.stdout.take(), child.stderr.take());
        let (Some(requests), Some(replies), Some(mut pipe)) = pipes else {
            return Err(io::Error::other("the worker has no pipes"));
        };
        ioctl_fionbio(&requests, true)?;
        ioctl_fionbio(&replies, true)?;
        let stderr = Arc::new(Mutex::new(VecDeque::new()));
        let kept = Arc::clone(&stderr);
        let drain = thread::spawn(move || {
            let mut buffer = [0; KEPT_BYTES];
            while let Ok(count @ 1..) = pipe.read(&mut buffer) {
                if echo {
                    let _ = io::stderr().write_all(&buffer[..count]);
                }
                let mut kept = lock(&kept);
                kept.extend(&buffer[..count]);
                let excess = kept.len().saturating_sub(KEPT_BYTES);
                kept.drain(..excess);
            }
        });
        let (requests, pending) = (Some(requests), Vec::new());
        Ok(Self {
            child,
            requests,
            replies,
            pending,
            stderr,
            drain,
            _guard,
        })
    }

    /// A worker that has died shows when its reply is awaited, so that its last words are heard.
    pub fn send(&mut self, mut bytes: &[u8], deadline: Deadline) -> Result<(), CallError> {
        while let Some(requests) = self.requests.as_mut().filter(|_| !bytes.is_empty()) {
            match requests.write(bytes) {
                Ok(count) => bytes = &bytes[count..],
                Err(error) if is_passing(&error) => {
                    // It may be waiting for us to read, before it reads on.
                    if !(self.wait(true, deadline)? && self.gather()?) {
                        break;
                    }
                }
                Err(_) => break,
            }
        }
        Ok(())
    }

    pub fn forget_stderr(&self) {
        lock(&self.stderr).clear();
    }

    pub fn receive_line(&mut self, deadline: Deadline) -> Result<Vec<u8>, CallError> {
        let mut searched = 0;
        loop {
            if let Some(end) = self.pending[searched..]
                .iter()
                .position(|&byte| byte == b'\n')
            {
                let rest = self.pending.split_off(searched + end + 1);
                return Ok(std::mem::replace(&mut self.pending, rest));
            }
            searched = self.pending.len();
            self.await_more(deadline)?;
        }
    }

    pub fn receive_bytes(
        &mut self,
        mut bytes: &mut [u8],
        deadline: Deadline,
    ) -> Result<(), CallError> {
        loop {
            let (now, later) = bytes.split_at_mut(self.pending.len().min(bytes.len()));
            now.copy_from_slice(self.pending.drain(..now.len()).as_slice());
            if later.is_empty() {
                return Ok(());
            }
            bytes = later;
            self.await_more(deadline)?;
        }
    }

    /// Closes its stdin. Returns whether it then exits by itself.
    pub fn hang_up(&mut self, patience: Duration) -> bool {
        self.requests = None;
        wait_for(patience, || self.status().is_some());
        self.status().is_some()
    }

    fn await_more(&mut self, deadline: Deadline) -> Result<(), CallError> {
        let before = self.pending.len();
        let alive = self.wait(false, deadline)?;
        match (self.gather()? && alive) || self.pending.len() > before {
            true => Ok(()),
            false => Err(self.inquest()),
        }
    }

    /// Reads what has come. Returns whether more may.
    fn gather(&mut self) -> Result<bool, CallError> {
        if self.pending.len() > LONGEST_LINE {
            self.kill();
            return Err(CallError::breach(format!(
                "a line of over {} MiB",
                LONGEST_LINE >> 20
            )));
        }
        let mut buffer = [0; 1 << 16];
        let read = self.replies.read(&mut buffer);
        self.pending.extend(&buffer[..*read.as_ref().unwrap_or(&0)]);
        Ok(read.map_or_else(|error| is_passing(&error), |count| count > 0))
    }

    /// Until there is something to read, or with `writing` room to write. False if it has died.
    fn wait(&mut self, writing: bool, deadline: Deadline) -> Result<bool, CallError> {
        loop {
            if deadline.started.elapsed() >= deadline.timeout {
                return Err(self.give_up(deadline.timeout));
            }
            let room = self.requests.iter().filter(|_| writing);
            let mut pipes: Vec<_> = room.map(|pipe| PollFd::new(pipe, PollFlags::OUT)).collect();
            pipes.push(PollFd::new(&self.replies, PollFlags::IN));
            if poll(&mut pipes, Some(&PULSE)).is_ok_and(|ready| ready > 0) {
                return Ok(true);
            }
            if self.status().is_some() {
                return Ok(false);
            }
        }
    }

    fn status(&mut self) -> Option<ExitStatus> {
        self.child.try_wait().ok().flatten()
    }

    fn give_up(&mut self, timeout: Duration) -> CallError {
        let _ = kill_process(Pid::from_child(&self.child), Signal::USR1);
        wait_for(GRACE, || self.status().is_some());
        let seconds = words::short(timeout.as_secs_f64(), 4);
        self.end(
            CallErrorKind::Timeout,
            format!("no answer within {seconds} s (see --timeout)"),
        )
    }

    fn inquest(&mut self) -> CallError {
        wait_for(10 * GRACE, || self.status().is_some());
        let message = match self.status().map(|status| (status.code(), status.signal())) {
            Some((Some(code), _)) => format!("the worker exited with status {code}"),
            Some((_, Some(signal))) => format!("the worker was killed by {}", signal_name(signal)),
            _ => "the worker closed its channel".into(),
        };
        self.end(CallErrorKind::Crash, message)
    }

    fn end(&mut self, kind: CallErrorKind, message: String) -> CallError {
        self.kill();
        wait_for(GRACE, || self.drain.is_finished());
        let text = String::from_utf8_lossy(lock(&self.stderr).make_contiguous()).into_owned();
        // Python's fault handler ends with a long line of these, which says nothing of the fault.
        let lines: Vec<_> = text
            .lines()
            .filter(|l| !l.starts_with("Extension modules:"))
            .collect();
        let detail = lines[lines.len().saturating_sub(SHOWN_LINES)..]
            .join("\n")
            .trim()
            .into();
        CallError {
            kind,
            message,
            detail,
        }
    }

    fn kill(&mut self) {
        let _ = kill_process_group(Pid::from_child(&self.child), Signal::KILL);
        let _ = self.child.kill();
        let _ = self.child.wait();
    }
}

impl Drop for Process {
    fn drop(&mut self) {
        self.hang_up(GRACE);
        self.kill();
    }
}

fn is_passing(error: &io::Error) -> bool {
    matches!(error.kind(), ErrorKind::WouldBlock | ErrorKind::Interrupted)
}

fn wait_for(limit: Duration, mut done: impl FnMut() -> bool) {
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
    let name = known.iter().find(|(signal, _)| signal.as_raw() == number);
    name.map_or_else(|| format!("signal {number}"), |(_, name)| (*name).into())
}
