//! What Ctrl-C has to clean up: workers, and folders that are still being written.

use std::path::PathBuf;
use std::sync::{Mutex, MutexGuard, PoisonError};
use std::{fs, process};

use rustix::process::{Pid, Signal, WaitOptions, kill_process_group, waitpid};

/// As shells report death by SIGINT.
const STATUS: i32 = 130;

#[derive(Debug, Clone, PartialEq)]
pub enum Litter {
    /// A worker, with whatever it started.
    Group(Pid),
    Folder(PathBuf),
}

static LITTER: Mutex<Vec<Litter>> = Mutex::new(Vec::new());

fn litter() -> MutexGuard<'static, Vec<Litter>> {
    LITTER.lock().unwrap_or_else(PoisonError::into_inner)
}

/// Keeps something on the list until it is dropped.
#[derive(Debug)]
pub struct Guard(Litter);

impl Drop for Guard {
    fn drop(&mut self) {
        litter().retain(|item| *item != self.0);
    }
}

/// Makes something and lists it in one step, so that no signal can come between the two.
pub fn guarded<T, E>(make: impl FnOnce() -> Result<(T, Litter), E>) -> Result<(T, Guard), E> {
    let mut all = litter();
    let (made, item) = make()?;
    all.push(item.clone());
    Ok((made, Guard(item)))
}

/// Handles SIGINT, SIGTERM and SIGHUP.
pub fn install() {
    // Without the handler, workers still die with us, and `golden gc` takes the folders.
    let _ = ctrlc::set_handler(|| {
        // The lock is held to the end, which stops the main thread from making more.
        let all = litter();
        for item in all.iter() {
            match item {
                Litter::Group(pid) => {
                    let _ = kill_process_group(*pid, Signal::KILL);
                    let _ = waitpid(Some(*pid), WaitOptions::empty());
                }
                // A file may appear between the listing and the removal.
                Litter::Folder(path) => drop((0..3).find(|_| fs::remove_dir_all(path).is_ok())),
            }
        }
        let _ = console::Term::stderr().write_line("\ninterrupted");
        process::exit(STATUS);
    });
}

/// From now on, Ctrl-C ends only the program that we have started in the foreground.
pub fn leave_to_child() {
    // SAFETY: ignoring a signal runs no code.
    unsafe { libc::signal(libc::SIGINT, libc::SIG_IGN) };
}

/// Holds Ctrl-C off until a short piece of work is done.
pub fn deferred<T>(work: impl FnOnce() -> T) -> T {
    let _held = litter();
    work()
}
