//! A worker's process: lines in, lines out, a deadline, and the end of its stderr.

use std::collections::VecDeque;
use std::io::{self, BufRead, BufReader, Read, Write};
use std::os::fd::{BorrowedFd, RawFd};
use std::os::unix::process::{CommandExt, ExitStatusExt};
use std::process::{Child, Command, ExitStatus, Stdio};
use std::sync::mpsc::{self, Receiver, RecvTimeoutError, Sender};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::thread::{self, JoinHandle};
use std::time::{Duration, Instant};

use rustix::io::{FdFlags, fcntl_setfd};
use rustix::process::{Pid, Signal, kill_process, kill_process_group};

use super::{Fault, FaultKind};
use crate::interrupt::{self, Guard, Litter};
use crate::words;

const KEPT_BYTES: usize = 8192;
const SHOWN_LINES: usize = 30;
/// How often to look for a death that a grandchild's copy of the pipe would hide.
const PULSE: Duration = Duration::from_millis(100);
/// How long a dying worker gets for its last words.
const GRACE: Duration = Duration::from_millis(300);

pub struct Process {
    child: Child,
    requests: Sender<String>,
    replies: Mutex<Receiver<String>>,
    stderr: Arc<Mutex<VecDeque<u8>>>,
    drain: JoinHandle<()>,
    _guard: Guard,
}

fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

impl Process {
    /// The child keeps the descriptors in `inherited`. With `echo`, its stderr is copied to ours.
    pub fn spawn(mut command: Command, inherited: [RawFd; 2], echo: bool) -> io::Result<Self> {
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
                for fd in inherited {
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
        let (Some(mut stdin), Some(stdout), Some(mut pipe)) = pipes else {
            return Err(io::Error::other("the worker has no pipes"));
        };

        // Each pipe has a thread, so that a worker that neither reads nor writes cannot hold us.
        let (requests, outgoing) = mpsc::channel::<String>();
        thread::spawn(move || {
            outgoing.iter().try_for_each(|line| stdin.write_all(line.as_bytes()))
        });
        let (incoming, replies) = mpsc::channel();
        thread::spawn(move || {
            let mut lines = BufReader::new(stdout).split(b'\n').map_while(Result::ok);
            lines.try_for_each(|line| incoming.send(String::from_utf8_lossy(&line).into_owned()))
        });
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
        Ok(Self { child, requests, replies: Mutex::new(replies), stderr, drain, _guard })
    }

    /// A worker that has died shows when its reply is awaited.
    pub fn send(&self, line: String) {
        let _ = self.requests.send(line + "\n");
    }

    pub fn forget_stderr(&self) {
        lock(&self.stderr).clear();
    }

    /// After an error, the process is gone.
    pub fn receive(&mut self, started: Instant, timeout: Duration) -> Result<String, Fault> {
        loop {
            let wait = timeout.saturating_sub(started.elapsed()).min(PULSE);
            let received = lock(&self.replies).recv_timeout(wait);
            match received {
                Ok(line) => return Ok(line),
                Err(RecvTimeoutError::Timeout) if self.status().is_none() => {
                    if started.elapsed() >= timeout {
                        return Err(self.give_up(timeout));
                    }
                }
                Err(_) => {
                    let last = lock(&self.replies).recv_timeout(PULSE);
                    return last.map_err(|_| self.inquest());
                }
            }
        }
    }

    fn status(&mut self) -> Option<ExitStatus> {
        self.child.try_wait().ok().flatten()
    }

    fn give_up(&mut self, timeout: Duration) -> Fault {
        let _ = kill_process(Pid::from_child(&self.child), Signal::USR1);
        wait_for(GRACE, || self.status().is_some());
        let seconds = words::short(timeout.as_secs_f64(), 4);
        self.end(FaultKind::Timeout, format!("no answer within {seconds} s (see --timeout)"))
    }

    fn inquest(&mut self) -> Fault {
        wait_for(10 * GRACE, || self.status().is_some());
        let message = match self.status().map(|status| (status.code(), status.signal())) {
            Some((Some(code), _)) => format!("the worker exited with status {code}"),
            Some((_, Some(signal))) => format!("the worker was killed by {}", signal_name(signal)),
            _ => "the worker closed its channel".into(),
        };
        self.end(FaultKind::Crash, message)
    }

    fn end(&mut self, kind: FaultKind, message: String) -> Fault {
        self.kill();
        wait_for(GRACE, || self.drain.is_finished());
        let text = String::from_utf8_lossy(lock(&self.stderr).make_contiguous()).into_owned();
        // Python's fault handler ends with a long line of these, which says nothing of the fault.
        let lines: Vec<_> = text.lines().filter(|l| !l.starts_with("Extension modules:")).collect();
        let detail = lines[lines.len().saturating_sub(SHOWN_LINES)..].join("\n").trim().into();
        Fault { kind, message, detail }
    }

    fn kill(&mut self) {
        let _ = kill_process_group(Pid::from_child(&self.child), Signal::KILL);
        let _ = self.child.kill();
        let _ = self.child.wait();
    }
}

impl Drop for Process {
    fn drop(&mut self) {
        // Dropping the sender closes the worker's stdin, at which it exits by itself.
        self.requests = mpsc::channel().0;
        wait_for(GRACE, || self.status().is_some());
        self.kill();
    }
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
