//! `--watch`: runs a command again whenever one of the files that it used is saved.

use std::collections::BTreeMap;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::time::{Duration, SystemTime};
use std::{fs, thread};

use super::args::CheckSpecsArgs;
use super::cases;
use super::error::CliError;
use crate::base::watched;
use crate::base::words::{count, printable};
use crate::outcome::Exit;
use crate::report::text::eprint;

/// Files are polled, as a network drive or a container's mount sends no events.
const INTERVAL: Duration = Duration::from_millis(30);

/// What changes when a file is written or replaced.
#[derive(PartialEq)]
struct Stamp {
    inode: u64,
    len: u64,
    modified: SystemTime,
}

/// A file that is not there has no stamp.
type Stamps = BTreeMap<PathBuf, Option<Stamp>>;

fn stamp(path: &Path) -> Option<Stamp> {
    let metadata = fs::metadata(path).ok()?;
    Some(Stamp {
        inode: metadata.ino(),
        len: metadata.len(),
        modified: metadata.modified().ok()?,
    })
}

fn stamps(args: &CheckSpecsArgs) -> Stamps {
    // A folder is listed each time, so that a new spec is seen. The run reports what is wrong here.
    let specs = cases::find(&args.paths, args.select.recursive);
    let mut paths = watched::all();
    paths.extend(specs.unwrap_or_else(|_| args.paths.clone()));
    paths.extend(args.gate.expect.iter().chain(&args.gate.baseline).cloned());
    let stamped = paths.into_iter().map(|path| (stamp(&path), path));
    stamped.map(|(stamp, path)| (path, stamp)).collect()
}

/// Runs `command` once, or with `--watch`, until Ctrl-C.
pub fn repeat(
    args: &CheckSpecsArgs,
    command: impl Fn() -> Result<Exit, CliError>,
) -> Result<Exit, CliError> {
    if !args.watch {
        return command();
    }
    loop {
        let started = SystemTime::now();
        let mut known = stamps(args);
        if let Err(error) = command() {
            error.print();
        }
        // A file that the run has only now shown to matter may have been saved since it was read.
        let ended = SystemTime::now();
        for (path, stamp) in stamps(args) {
            let is_fresh = |stamp: &Stamp| (started..ended).contains(&stamp.modified);
            known
                .entry(path)
                .or_insert(stamp.filter(|stamp| !is_fresh(stamp)));
        }
        eprint(&format!(
            "\nwatching {}; Ctrl-C ends\n",
            count(known.len(), "file")
        ));
        let path = await_change(args, &known);
        eprint(&format!(
            "\n{} has changed\n",
            printable(&path.to_string_lossy())
        ));
    }
}

/// Returns a file that has changed, once the editor has finished writing.
fn await_change(args: &CheckSpecsArgs, known: &Stamps) -> PathBuf {
    let mut before = stamps(args);
    loop {
        thread::sleep(INTERVAL);
        let now = stamps(args);
        let mut paths = now.keys().chain(known.keys());
        if now == before
            && let Some(path) = paths.find(|path| now.get(*path) != known.get(*path))
        {
            return path.clone();
        }
        before = now;
    }
}
