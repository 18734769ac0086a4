//! `opcheck golden push` and `opcheck golden pull`.

use super::{GoldenCommandError, Scope, short, stored_keys};
use crate::base::words::{bytes, count};
use crate::cli::args::SpecArgs;
use crate::cli::environment::Environment;
use crate::cli::error::CliError;
use crate::golden::bucket::{Bucket, BucketError};
use crate::golden::{EntryError, Store};
use crate::outcome::Exit;
use crate::report;
use crate::report::text::{print, wrapped};

#[derive(Clone, Copy)]
pub enum Direction {
    Push,
    Pull,
}

enum Transfer {
    Copied,
    /// Both sides have the same entry already.
    Needless,
}

/// Copies the entries that the other side lacks, or holds damaged or differently made.
pub fn copy(args: &SpecArgs, direction: Direction) -> Result<Exit, CliError> {
    let goldens = Environment::new(&args.env)?.goldens;
    let store = &goldens.store;
    let bucket = goldens
        .bucket
        .as_ref()
        .ok_or(GoldenCommandError::NoBucket)?;
    let available = match direction {
        Direction::Push => stored_keys(store)?,
        Direction::Pull => bucket.keys()?,
    };
    let scope = Scope::among(available, args, &goldens)?;

    let mut problems = String::new();
    for case in &scope.cases {
        let has_golden = goldens
            .all_keys(case)
            .iter()
            .any(|key| scope.keys.contains(key));
        if !has_golden {
            problems += &wrapped(0, &format!("there is no golden of {} to copy", case.id));
        }
    }
    let mut copied = 0;
    let mut copied_size = 0;
    let mut alike = 0;
    for key in report::bar(scope.keys.len()).wrap_iter(scope.keys.iter()) {
        match copy_entry(key, store, bucket, direction) {
            Ok(Transfer::Copied) => {
                copied += 1;
                copied_size += store.size(key);
            }
            Ok(Transfer::Needless) => alike += 1,
            Err(BucketError::EntryError(error)) => {
                problems += &wrapped(0, &format!("{} is {error}", short(key)));
            }
            Err(error) => return Err(error.into()),
        }
    }

    let amount = format!("{} ({})", count(copied, "golden"), bytes(copied_size));
    let done = match direction {
        Direction::Push => format!("pushed {amount} to {}", bucket.url),
        Direction::Pull => format!("pulled {amount} from {}", bucket.url),
    };
    print(&format!(
        "{problems}{done}; {alike} on both sides already\n"
    ))?;
    Ok(if problems.is_empty() {
        Exit::Clean
    } else {
        Exit::Trouble
    })
}

fn copy_entry(
    key: &str,
    store: &Store,
    bucket: &Bucket,
    direction: Direction,
) -> Result<Transfer, BucketError> {
    // Opening the entry checks its files.
    let opened = store
        .manifest(key)
        .and_then(|manifest| store.open(manifest));
    let local = opened.map(|golden| golden.manifest);
    let remote = match bucket.manifest(key) {
        Ok(found) => Ok(found),
        Err(BucketError::EntryError(error)) => Err(error),
        Err(error) => return Err(error),
    };
    match (local, remote) {
        (Ok(local), Ok((remote, _))) if local.same_as(&remote) => return Ok(Transfer::Needless),
        // What a newer opcheck wrote is neither copied nor overwritten.
        (Err(error @ EntryError::Newer(_)), _) | (_, Err(error @ EntryError::Newer(_))) => {
            return Err(error.into());
        }
        (local, remote) => match direction {
            Direction::Push => bucket.push(&local?, store)?,
            Direction::Pull => {
                let (manifest, text) = remote?;
                bucket.pull(&manifest, &text, store)?;
            }
        },
    }
    Ok(Transfer::Copied)
}
