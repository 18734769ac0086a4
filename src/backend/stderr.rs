//! The end of a worker's stderr. A thread keeps reading it, so that the worker never waits.

use std::collections::VecDeque;
use std::io::{self, Write};
use std::os::fd::OwnedFd;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::thread;

use rustix::event::{PollFd, PollFlags, poll};
use rustix::io::{Errno, ioctl_fionbio};

use super::device::CPU_FALLBACK;

/// How much of the end is kept.
const KEPT_BYTES: usize = 8192;
/// How many lines of that an error shows.
const SHOWN_LINES: usize = 30;
/// This many reads empty a full pipe. A worker that keeps writing cannot hold us for more.
const MOST_READS: usize = 16;

pub struct StderrTail(Arc<Shared>);

struct Shared {
    pipe: OwnedFd,
    echo: bool,
    /// The pipe is read only under this lock, so whoever holds it can have all that was written.
    kept: Mutex<Kept>,
}

#[derive(Default)]
struct Kept {
    bytes: VecDeque<u8>,
    /// The first line that told of a fallback to the CPU.
    fallback: Option<String>,
    has_ended: bool,
}

impl StderrTail {
    /// With `echo`, everything is copied to our own stderr as well.
    pub fn follow(pipe: OwnedFd, echo: bool) -> io::Result<Self> {
        ioctl_fionbio(&pipe, true)?;
        let kept = Mutex::default();
        let shared = Arc::new(Shared { pipe, echo, kept });
        let tail = Self(Arc::clone(&shared));
        thread::spawn(move || {
            while !shared.caught_up().has_ended {
                let _ = poll(&mut [PollFd::new(&shared.pipe, PollFlags::IN)], None);
            }
        });
        Ok(tail)
    }

    pub fn clear(&self) {
        self.0.caught_up().bytes.clear();
    }

    pub fn has_ended(&self) -> bool {
        self.0.caught_up().has_ended
    }

    pub fn fallback(&self) -> Option<String> {
        self.0.caught_up().fallback.clone()
    }

    pub fn last_lines(&self) -> String {
        let mut kept = self.0.caught_up();
        let text = String::from_utf8_lossy(kept.bytes.make_contiguous());
        // Python's `faulthandler` ends with a long line of these, which says nothing of the crash.
        let lines: Vec<_> = text
            .lines()
            .filter(|line| !line.starts_with("Extension modules:"))
            .collect();
        let first_shown = lines.len().saturating_sub(SHOWN_LINES);
        lines[first_shown..].join("\n").trim().into()
    }
}

impl Shared {
    /// Reads what is in the pipe.
    fn caught_up(&self) -> MutexGuard<'_, Kept> {
        let mut kept = self.kept.lock().unwrap_or_else(PoisonError::into_inner);
        let mut buffer = [0; KEPT_BYTES];
        for _ in 0..MOST_READS {
            match rustix::io::read(&self.pipe, &mut buffer) {
                Ok(count @ 1..) => {
                    if self.echo {
                        let _ = io::stderr().write_all(&buffer[..count]);
                    }
                    kept.add(&buffer[..count]);
                }
                Err(Errno::INTR) => {}
                Err(Errno::AGAIN) => break,
                Ok(0) | Err(_) => {
                    kept.has_ended = true;
                    break;
                }
            }
        }
        kept
    }
}

impl Kept {
    fn add(&mut self, bytes: &[u8]) {
        self.bytes.extend(bytes);
        if self.fallback.is_none() {
            let text = String::from_utf8_lossy(self.bytes.make_contiguous());
            let line = text.lines().find(|line| line.contains(CPU_FALLBACK));
            self.fallback = line.map(|line| line.trim().into());
        }
        let excess = self.bytes.len().saturating_sub(KEPT_BYTES);
        self.bytes.drain(..excess);
    }
}
