//! Servers that live as long as a test.

use std::fs::File;
use std::net::{TcpListener, TcpStream};
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Stdio};
use std::time::{Duration, Instant};
use std::{env, fs, thread};

use rustix::process::{Pid, Signal, kill_process_group};

use crate::support::Scratch;

pub struct Daemon {
    child: Child,
    log: PathBuf,
}

/// A program on `PATH` or in `/usr/sbin`.
pub fn installed(name: &str, source: &str) -> PathBuf {
    let path = env::var_os("PATH").unwrap_or_default();
    let mut places = env::split_paths(&path)
        .chain(["/usr/sbin".into()])
        .map(|folder| folder.join(name));
    places
        .find(|path| path.is_file())
        .unwrap_or_else(|| panic!("there is no {name}: install {source}"))
}

pub fn free_ports<const N: usize>() -> [u16; N] {
    // All are bound at once, so that no port comes up twice.
    let listeners = [(); N].map(|()| TcpListener::bind("127.0.0.1:0").unwrap());
    listeners.map(|listener| listener.local_addr().unwrap().port())
}

pub fn listens(port: u16) -> bool {
    TcpStream::connect(("127.0.0.1", port)).is_ok()
}

pub fn eventually(mut condition: impl FnMut() -> bool) -> bool {
    let started = Instant::now();
    while !condition() {
        if started.elapsed() > Duration::from_secs(90) {
            return false;
        }
        thread::sleep(Duration::from_millis(100));
    }
    true
}

impl Daemon {
    /// Returns once it is `ready`.
    pub fn start(
        scratch: &Scratch,
        command: &mut Command,
        mut ready: impl FnMut() -> bool,
    ) -> Self {
        let log = scratch.path(&format!(
            "{}.log",
            Path::new(command.get_program())
                .file_name()
                .unwrap()
                .display()
        ));
        let file = File::create(&log).unwrap();
        command
            .stdin(Stdio::null())
            .stdout(file.try_clone().unwrap())
            .stderr(file)
            .process_group(0);
        let mut daemon = Self {
            child: command.spawn().unwrap(),
            log,
        };
        let is_up = eventually(|| daemon.child.try_wait().unwrap().is_some() || ready());
        assert!(
            is_up && daemon.child.try_wait().unwrap().is_none(),
            "{command:?} did not come up"
        );
        daemon
    }
}

impl Drop for Daemon {
    fn drop(&mut self) {
        let _ = kill_process_group(Pid::from_child(&self.child), Signal::KILL);
        let _ = self.child.wait();
        if thread::panicking() {
            let text = fs::read_to_string(&self.log).unwrap_or_default();
            let lines: Vec<_> = text.lines().collect();
            eprintln!(
                "{}:\n{}",
                self.log.display(),
                lines[lines.len().saturating_sub(12)..].join("\n")
            );
        }
    }
}
