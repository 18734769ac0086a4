//! What Ctrl-C has to clean up: workers, and folders that are still being written.

use std::os::unix::process::CommandExt;
use std::path::PathBuf;
use std::process::Command;
use std::sync::{Mutex, MutexGuard, PoisonError};
use std::{env, fs, process};

use rustix::process::{Pid, Signal, WaitOptions, kill_process_group, waitpid};

/// The exit status with which shells report death by SIGINT.
const STATUS: i32 = 130;
/// How often to try removing a folder, in which a file may appear between listing and removal.
const REMOVAL_TRIES: usize = 3;

/// Something that must not outlive an interrupted run.
#[derive(Debug, Clone, PartialEq)]
pub enum Cleanup {
    /// A worker, with whatever it started.
    ProcessGroup(Pid),
    Folder(PathBuf),
}

impl Cleanup {
    fn run(&self) {
        match self {
            Self::ProcessGroup(leader) => {
                let _ = kill_process_group(*leader, Signal::KILL);
                let _ = waitpid(Some(*leader), WaitOptions::empty());
            }
            Self::Folder(path) => {
                for _ in 0..REMOVAL_TRIES {
                    if fs::remove_dir_all(path).is_ok() {
                        break;
                    }
                }
            }
        }
    }
}

static CLEANUPS: Mutex<Vec<Cleanup>> = Mutex::new(Vec::new());

fn lock_cleanups() -> MutexGuard<'static, Vec<Cleanup>> {
    CLEANUPS.lock().unwrap_or_else(PoisonError::into_inner)
}

/// A cleanup stays on the list until its guard is dropped.
#[derive(Debug)]
pub struct Guard(Cleanup);

impl Drop for Guard {
    fn drop(&mut self) {
        lock_cleanups().retain(|cleanup| *cleanup != self.0);
    }
}

/// Makes something and lists its cleanup in one step, so that no signal can come between the two.
pub fn guarded<T, E>(make: impl FnOnce() -> Result<(T, Cleanup), E>) -> Result<(T, Guard), E> {
    let mut cleanups = lock_cleanups();
    let (made, cleanup) = make()?;
    cleanups.push(cleanup.clone());
    Ok((made, Guard(cleanup)))
}

/// Handles SIGINT, SIGTERM and SIGHUP.
pub fn install() {
    // Without the handler, workers still die with us, and `golden gc` takes the folders.
    let _ = ctrlc::set_handler(|| {
        let _held = clean_up();
        let _ = console::Term::stderr().write_line("\ninterrupted");
        process::exit(STATUS);
    });
}

/// While the result is held, other threads cannot make more to clean up.
fn clean_up() -> MutexGuard<'static, Vec<Cleanup>> {
    let cleanups = lock_cleanups();
    for cleanup in cleanups.iter() {
        cleanup.run();
    }
    cleanups
}

/// Cleans up, says `why`, and replaces this process with a new run of the same command.
pub fn restart(why: &str) -> ! {
    let _held = clean_up();
    let stderr = console::Term::stderr();
    let _ = stderr.write_str(why);
    let mut words = env::args_os();
    let error = Command::new(words.next().unwrap_or_default())
        .args(words)
        .exec();
    let _ = stderr.write_line(&format!("cannot start again: {error}"));
    process::exit(STATUS);
}

/// From now on, Ctrl-C ends only the program that we have started in the foreground.
pub fn leave_to_child() {
    // SAFETY: ignoring a signal runs no code.
    unsafe { libc::signal(libc::SIGINT, libc::SIG_IGN) };
}

/// Holds Ctrl-C off until a short piece of work is done.
pub fn deferred<T>(work: impl FnOnce() -> T) -> T {
    let _held = lock_cleanups();
    work()
}
