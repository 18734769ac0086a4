//! `opcheck golden gc`.

use super::{GoldenCommandError, cannot_read, needed, stored_keys};
use crate::backend::Installed;
use crate::base::words::{bytes, count};
use crate::case::{Address, Framework};
use crate::cli::args::SpecArgs;
use crate::cli::environment::Environment;
use crate::cli::error::CliError;
use crate::golden::{Store, unless_gone};
use crate::onnx::Suite;
use crate::outcome::Exit;
use crate::report::text::print;

/// Removes the goldens that the specs do not use, old ONNX suites, and unfinished entries.
pub fn collect(args: &SpecArgs, dry_run: bool) -> Result<Exit, CliError> {
    if args.select.selection().is_partial() {
        return Err(GoldenCommandError::PartialGc.into());
    }
    let mut environment = Environment::new(&args.env)?;
    // An entry that another run adds from here on may be that of a spec which is not read below.
    let stored = stored_keys(&environment.goldens.store)?;
    let used = needed::keys(args, &mut environment)?;
    let store = &environment.goldens.store;
    let cannot_remove = |source| GoldenCommandError::Remove {
        store: store.root.clone(),
        source,
    };
    let verb = if dry_run { "would remove" } else { "removed" };

    let mut text = String::new();
    let mut kept = 0;
    let mut removed = 0;
    let mut freed = 0;
    for key in stored {
        if used.contains(&key) {
            kept += 1;
        } else if store.own_files(&key).is_empty() {
            let folder = store.folder(&key);
            // Another `gc` may have removed it.
            if folder
                .read_dir()
                .is_ok_and(|mut files| files.next().is_some())
            {
                text += &format!(
                    "left {} alone: this opcheck cannot tell that it wrote it\n",
                    folder.display()
                );
            }
        } else {
            removed += 1;
            freed += store.size(&key);
            if !dry_run {
                store.remove(&key).map_err(cannot_remove)?;
            }
        }
    }
    for suite in unused_suites(store, &environment.installed) {
        text += &format!("{verb} {} ({})\n", suite.name(), bytes(suite.size()));
        if !dry_run {
            unless_gone(suite.remove(store)).map_err(cannot_remove)?;
        }
    }
    let unfinished = store.abandoned().map_err(cannot_read(store))?;
    if !dry_run {
        for folder in &unfinished {
            Store::remove_abandoned(folder).map_err(cannot_remove)?;
        }
    }

    text += &format!("{verb} {} ({})", count(removed, "golden"), bytes(freed));
    if !unfinished.is_empty() {
        text += &format!(" and {}", count(unfinished.len(), "unfinished one"));
    }
    print(&format!("{text}; {kept} in use\n"))?;
    Ok(Exit::Clean)
}

/// `opcheck onnx` takes the suite of the installed release, or else the latest that is stored. These
/// are the others that this opcheck wrote, latest first.
fn unused_suites(store: &Store, installed: &Installed) -> Vec<Suite> {
    let onnx = Address::of(Framework::Onnx);
    let is_installed = |suite: &Suite| installed.version(&onnx).as_ref() == Some(&suite.release);
    let earlier = Suite::stored(store).into_iter().rev().skip(1);
    earlier
        .filter(|suite| suite.is_own() && !is_installed(suite))
        .collect()
}
