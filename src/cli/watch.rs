//! `--watch`: runs a command again whenever one of the files that it used is saved.

use std::path::{self, Path, PathBuf};
use std::sync::mpsc::{self, Receiver, RecvTimeoutError};
use std::time::Duration;
use std::{env, fs, io, thread};

use super::args::CheckSpecsArgs;
use super::cases;
use super::error::CliError;
use crate::backend;
use crate::base::interrupt::{self, Cleanup};
use crate::base::watched::{self, Stamps};
use crate::base::words::{count, printable};
use crate::outcome::Exit;
use crate::report::text::eprint;

/// Files are polled, as a network drive or a container's mount sends no events.
const INTERVAL: Duration = Duration::from_millis(30);
/// A run whose code has been saved meanwhile gets between once and twice this long to end by
/// itself. To cut it short costs another import of the framework.
const PATIENCE: Duration = Duration::from_secs(1);

/// Runs `command` once, or with `--watch`, until Ctrl-C.
pub fn repeat(
    args: &CheckSpecsArgs,
    command: impl Fn() -> Result<Exit, CliError>,
) -> Result<Exit, CliError> {
    if !args.watch {
        return command();
    }
    let (folder, _guard) = interrupt::guarded(|| {
        let folder = tempfile::tempdir()?;
        let cleanup = Cleanup::Folder(folder.path().into());
        Ok::<_, io::Error>((folder, cleanup))
    })
    .map_err(CliError::Watch)?;
    let mut has_reported = false;
    loop {
        watched::begin_run(&folder.path().join("log")).map_err(CliError::Watch)?;
        let specs = specs(args);
        watched::note(&specs);
        watched::note(args.gate.expect.iter().chain(&args.gate.baseline));
        match unless_outdated(&specs, &command) {
            Ok(_) => has_reported = true,
            Err(error) => {
                error.print();
                if has_reported {
                    remove_reports(args);
                }
            }
        }

        let files = watched::files();
        let present = files.stamps.values().flatten().count();
        let watching = count(present, "file");
        eprint(&format!("\nwatching {watching}; Ctrl-C ends\n"));
        let changed = await_change(args, &files.stamps);
        if changed.iter().any(|path| files.inherited.contains(path)) {
            backend::end_templates();
        }
        eprint(&announcement(&changed[0]));
    }
}

/// The specs as they are now. The run reports what is wrong with their paths.
fn specs(args: &CheckSpecsArgs) -> Vec<PathBuf> {
    let specs = cases::find(&args.paths, args.select.recursive);
    let specs = specs.unwrap_or_else(|_| args.paths.clone());
    specs.iter().flat_map(path::absolute).collect()
}

/// The reports of an earlier run would go on showing its verdicts.
fn remove_reports(args: &CheckSpecsArgs) {
    for report in &args.check.report {
        if fs::remove_file(report).is_ok() {
            let report = printable(&report.to_string_lossy());
            eprint(&format!("removed {report}, which was of the run before\n"));
        }
    }
}

fn announcement(path: &Path) -> String {
    let here = env::current_dir().unwrap_or_default();
    let path = path.strip_prefix(here).unwrap_or(path);
    format!("\n{} has changed\n", printable(&path.to_string_lossy()))
}

/// Runs `command`, but starts the whole program again if it goes on for long on old code.
fn unless_outdated<T>(specs: &[PathBuf], command: impl Fn() -> T) -> T {
    thread::scope(|scope| {
        let (_running, ended) = mpsc::channel();
        scope.spawn(move || restart_on_save(specs, &ended));
        command()
    })
}

fn restart_on_save(specs: &[PathBuf], ended: &Receiver<()>) {
    let mut saved: Option<PathBuf> = None;
    while ended.recv_timeout(PATIENCE) == Err(RecvTimeoutError::Timeout) {
        if let Some(path) = saved {
            interrupt::restart(&announcement(&path));
        }
        // Any other file may be one that the kernel is building.
        let mut known = watched::files().stamps;
        known.retain(|path, _| watched::is_python(path) || specs.contains(path));
        saved = differences(&known, &current(known.keys().cloned())).pop();
    }
}

fn current(paths: impl Iterator<Item = PathBuf>) -> Stamps {
    let stamped = paths.map(|path| (watched::stamp(&path), path));
    stamped.map(|(stamp, path)| (path, stamp)).collect()
}

fn differences(known: &Stamps, now: &Stamps) -> Vec<PathBuf> {
    let differs = |path: &&PathBuf| known.get(*path) != now.get(*path);
    now.keys().filter(differs).cloned().collect()
}

/// Returns the files that have changed, once the editor has finished writing.
fn await_change(args: &CheckSpecsArgs, known: &Stamps) -> Vec<PathBuf> {
    // A folder is listed each time, so that a new spec is seen.
    let look = || current(known.keys().cloned().chain(specs(args)));
    let mut before = look();
    loop {
        thread::sleep(INTERVAL);
        let now = look();
        let changed = differences(known, &now);
        if now == before && !changed.is_empty() {
            return changed;
        }
        before = now;
    }
}
