//! A process that can be waited for and killed, be it our child or a template's.

use std::io::{ErrorKind, PipeReader, Read};
use std::os::unix::process::ExitStatusExt;
use std::process::{Child, ExitStatus};

use rustix::process::{Pid, Signal, kill_process_group};

pub enum Handle {
    Child(Child),
    Forked {
        pid: Pid,
        /// The template writes the exit status here. Reading it does not block.
        exits: PipeReader,
        status: Option<ExitStatus>,
    },
}

impl Handle {
    /// It is the id of its process group too.
    pub fn pid(&self) -> Pid {
        match self {
            Self::Child(child) => Pid::from_child(child),
            Self::Forked { pid, .. } => *pid,
        }
    }

    pub fn exit_status(&mut self) -> Option<ExitStatus> {
        match self {
            Self::Child(child) => child.try_wait().ok().flatten(),
            Self::Forked { exits, status, .. } => {
                *status = status.or_else(|| read_status(exits));
                *status
            }
        }
    }

    /// Kills it, with whatever it started.
    pub fn kill(&mut self) {
        let _ = kill_process_group(self.pid(), Signal::KILL);
        if let Self::Child(child) = self {
            let _ = child.kill();
            let _ = child.wait();
        }
    }
}

fn read_status(exits: &mut PipeReader) -> Option<ExitStatus> {
    let mut bytes = [0; 4];
    match exits.read_exact(&mut bytes) {
        Ok(()) => Some(ExitStatus::from_raw(i32::from_le_bytes(bytes))),
        Err(error) if error.kind() == ErrorKind::WouldBlock => None,
        // The template has died, and that kills its workers.
        Err(_) => Some(ExitStatus::from_raw(Signal::KILL.as_raw())),
    }
}
