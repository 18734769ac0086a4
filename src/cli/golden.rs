//! `opcheck regen-golden` and `opcheck golden`.

use std::collections::HashSet;
use std::{fs, io};

use super::args::SpecArgs;
use super::environment::Environment;
use super::error::CliError;
use crate::base::words::{bytes, count};
use crate::case::{Address, Case, Framework};
use crate::golden::bucket::BucketError;
use crate::golden::{EntryError, Goldens, Policy, Store, staleness};
use crate::onnx::Suite;
use crate::outcome::Exit;
use crate::protocol::CallErrorKind;
use crate::report::text::{aligned, indented, print, wrapped};

fn unreadable(store: &Store) -> impl Fn(io::Error) -> String {
    move |error| format!("cannot read {}: {error}", store.root.display())
}

/// The keys that a case may have: with its gradients, and as a forward-only run makes it.
fn keys(goldens: &Goldens, case: &Case) -> [String; 2] {
    [
        goldens.key(case),
        goldens.key(&Case {
            grad: None,
            ..case.clone()
        }),
    ]
}

/// The store's keys: all of them, or with paths, those that the specs use.
fn chosen(args: &SpecArgs, goldens: &Goldens) -> Result<(Vec<String>, Vec<Case>), CliError> {
    let mut all = goldens.store.keys().map_err(unreadable(&goldens.store))?;
    let cases = narrow(args, goldens, &mut all)?;
    Ok((all, cases))
}

/// With paths, keeps the keys that the specs use, and returns their cases.
fn narrow(
    args: &SpecArgs,
    goldens: &Goldens,
    all: &mut Vec<String>,
) -> Result<Vec<Case>, CliError> {
    if args.paths.is_empty() && !args.select.selection().is_partial() {
        return Ok(Vec::new());
    }
    let cases = args.cases(&goldens.store)?;
    let used: HashSet<_> = cases.iter().flat_map(|case| keys(goldens, case)).collect();
    all.retain(|key| used.contains(key));
    Ok(cases)
}

/// The exported ONNX suites, unless the command is about certain specs.
fn suites(args: &SpecArgs, store: &Store) -> Vec<Suite> {
    let is_whole = args.paths.is_empty() && !args.select.selection().is_partial();
    if is_whole {
        Suite::stored(store)
    } else {
        Vec::new()
    }
}

/// `push` and `pull`. Each copies the entries that the other side lacks, or holds damaged or of
/// another making.
pub fn copy(args: &SpecArgs, to_bucket: bool) -> Result<Exit, CliError> {
    let goldens = Environment::new(&args.env)?.goldens;
    let bucket = goldens
        .bucket
        .as_ref()
        .ok_or("name a bucket, as in `--golden s3://BUCKET/PREFIX`".to_owned())?;
    let store = &goldens.store;
    let mut all = match to_bucket {
        true => store.keys().map_err(unreadable(store))?,
        false => bucket.keys().map_err(|miss| miss.describe(bucket))?,
    };
    let (cases, mut text) = (narrow(args, &goldens, &mut all)?, String::new());
    for case in cases
        .iter()
        .filter(|case| !keys(&goldens, case).iter().any(|key| all.contains(key)))
    {
        text += &wrapped(0, &format!("there is no golden of {} to copy", case.id));
    }
    let (mut copied, mut size, mut alike) = (0, 0, 0);
    for key in crate::report::bar(all.len()).wrap_iter(all.iter()) {
        let here = store
            .manifest(key)
            .and_then(|manifest| store.open(manifest))
            .map(|own| own.manifest);
        let result = match (here, bucket.manifest(key)) {
            (_, Err(BucketError::Failed(why))) => return Err(why.into()),
            (Ok(here), Ok((there, _))) if here.same_as(&there) => {
                alike += 1;
                continue;
            }
            (Err(newer @ EntryError::Newer(_)), _)
            | (_, Err(BucketError::EntryError(newer @ EntryError::Newer(_)))) => {
                Err(BucketError::EntryError(newer))
            }
            (here, _) if to_bucket => here
                .map_err(BucketError::EntryError)
                .and_then(|own| bucket.push(&own, store)),
            (_, there) => there.and_then(|(manifest, text)| bucket.pull(&manifest, &text, store)),
        };
        match result {
            Ok(()) => (copied, size) = (copied + 1, size + store.size(key)),
            Err(BucketError::EntryError(absent)) => {
                text += &wrapped(0, &format!("{} is {absent}", &key[..12]))
            }
            Err(BucketError::Failed(why)) => return Err(why.into()),
        }
    }
    let (verb, way) = if to_bucket {
        ("pushed", "to")
    } else {
        ("pulled", "from")
    };
    let (copied, size) = (count(copied, "golden"), bytes(size));
    print(&format!(
        "{text}{verb} {copied} ({size}) {way} {}; {alike} on both sides already\n",
        bucket.url
    ))?;
    Ok(if text.is_empty() {
        Exit::Clean
    } else {
        Exit::Trouble
    })
}

pub fn regenerate(args: &SpecArgs) -> Result<Exit, CliError> {
    if args.env.frozen {
        return Err(
            "regen-golden cannot run with --frozen, which makes no goldens"
                .to_owned()
                .into(),
        );
    }
    let Environment {
        installed,
        mut goldens,
        ..
    } = Environment::new(&args.env)?;
    goldens.policy = Policy::Regenerate;
    let cases = args.cases(&goldens.store)?;
    let bar = crate::report::bar(cases.len());
    let (mut seen, mut failed, mut total) = (HashSet::new(), 0, 0);
    for case in bar.wrap_iter(cases.iter()) {
        let key = goldens.key(case);
        if !seen.insert(key.clone()) {
            continue;
        }
        bar.set_message(case.id.clone());
        let trouble = match goldens.obtain(case, &installed) {
            Ok(made) => made
                .unstored
                .or(made.golden.manifest.distrust)
                .map(|why| wrapped(2, &why)),
            Err(fault) if fault.kind == CallErrorKind::Setup => return Err(fault.into()),
            Err(fault) => Some(wrapped(2, &fault.message) + &indented(4, &fault.detail)),
        };
        let size = goldens.store.size(&key);
        (total, failed) = (total + size, failed + usize::from(trouble.is_some()));
        let line = match trouble {
            Some(trouble) => format!("{:>10}  {}\n{trouble}", "failed", case.id),
            None => format!("{:>10}  {}\n", bytes(size), case.id),
        };
        bar.suspend(|| print(&line))?;
    }
    let (made, root) = (
        count(seen.len() - failed, "golden"),
        goldens.store.root.display(),
    );
    let failures = if failed > 0 {
        format!("; {failed} failed")
    } else {
        String::new()
    };
    print(&format!(
        "\nwrote {made} to {root} ({}){failures}\n",
        bytes(total)
    ))?;
    Ok(if failed > 0 {
        Exit::Trouble
    } else {
        Exit::Clean
    })
}

pub fn list(args: &SpecArgs) -> Result<Exit, CliError> {
    let goldens = Environment::new(&args.env)?.goldens;
    let (store, (keys, _)) = (&goldens.store, chosen(args, &goldens)?);
    let row = |key: &String| {
        let (made_by, case) = match store.manifest(key) {
            Ok(manifest) => (
                format!(
                    "{} {}",
                    manifest.producer.framework, manifest.producer.version
                ),
                manifest.case,
            ),
            Err(absent) => (String::new(), absent.to_string()),
        };
        vec![key[..12].to_owned(), bytes(store.size(key)), made_by, case]
    };
    let mut rows: Vec<_> = keys.iter().map(row).collect();
    rows.sort_by(|a, b| a[3].cmp(&b[3]));
    rows.insert(
        0,
        ["key", "size", "made by", "case"]
            .map(String::from)
            .to_vec(),
    );
    let table = if keys.is_empty() {
        String::new()
    } else {
        aligned(rows, &[1]).join("\n") + "\n\n"
    };
    let total = bytes(keys.iter().map(|key| store.size(key)).sum());
    print(&format!(
        "{table}{} in {} ({total})\n",
        count(keys.len(), "golden"),
        store.root.display()
    ))?;
    for suite in suites(args, store) {
        let cases = suite.count().map_or_else(
            |absent| absent.to_string(),
            |cases| count(cases, "ONNX case"),
        );
        print(&format!(
            "{}: {cases} ({})\n",
            suite.name(),
            bytes(suite.size())
        ))?;
    }
    Ok(Exit::Clean)
}

pub fn verify(args: &SpecArgs) -> Result<Exit, CliError> {
    let Environment {
        installed, goldens, ..
    } = Environment::new(&args.env)?;
    let (store, (keys, cases)) = (&goldens.store, chosen(args, &goldens)?);
    let (mut text, mut damaged, mut lacking) = (String::new(), 0, 0);
    for key in &keys {
        let manifest = store.manifest(key);
        let name = manifest
            .as_ref()
            .map_or(String::new(), |manifest| format!(" ({})", manifest.case));
        if let Err(absent) = manifest.and_then(|manifest| store.open(manifest)) {
            text += &wrapped(0, &format!("{}{name} is {}", &key[..12], absent));
            damaged += 1;
        }
    }
    for case in &cases {
        let lack = match store.manifest(&goldens.key(case)) {
            Err(EntryError::Missing) => Some("missing".into()),
            Ok(manifest) if !args.env.frozen => staleness::of(
                &manifest,
                case,
                goldens.references.address(case),
                &installed,
            )
            .map(|why| format!("stale: {why}")),
            _ => None,
        };
        lacking += usize::from(lack.is_some());
        text.extend(lack.map(|lack| wrapped(0, &format!("the golden of {} is {lack}", case.id))));
    }
    text += &format!("{} checked, {damaged} damaged", count(keys.len(), "golden"));
    text.extend((!cases.is_empty()).then(|| {
        format!(
            "; {lacking} of {} lack a current one",
            count(cases.len(), "case")
        )
    }));
    let sound = damaged + lacking == 0;
    print(
        &(text
            + if sound {
                "\n"
            } else {
                "\n`opcheck regen-golden` makes them again\n"
            }),
    )?;
    let mut exit = if sound { Exit::Clean } else { Exit::Failure };
    for suite in suites(args, store) {
        let state = suite
            .open()
            .map(|cases| format!("{} checked", count(cases.len(), "ONNX case")));
        exit = if state.is_ok() { exit } else { Exit::Failure };
        let state = state.unwrap_or_else(|absent| match absent {
            EntryError::Newer(_) => absent.to_string(),
            _ => format!("{}. `opcheck onnx --list` exports it again", absent),
        });
        print(&wrapped(0, &format!("{}: {state}", suite.name())))?;
    }
    Ok(exit)
}

pub fn collect(args: &SpecArgs, dry_run: bool) -> Result<Exit, CliError> {
    if args.select.selection().is_partial() {
        return Err(
            "gc keeps whole specs, so it takes no selection: name the specs to keep"
                .to_owned()
                .into(),
        );
    }
    let Environment {
        installed, goldens, ..
    } = Environment::new(&args.env)?;
    // Subfolders always count: forgetting `-r` must not cost the goldens that were dearest to make.
    let cases = super::cases::load(&args.paths_or_default(), true)?;
    let used: HashSet<_> = cases.iter().flat_map(|case| keys(&goldens, case)).collect();
    let store = &goldens.store;
    let stuck = |error| format!("cannot remove from {}: {error}", store.root.display());
    let (mut text, mut removed, mut freed, mut kept) = (String::new(), 0, 0, 0);
    for key in store.keys().map_err(unreadable(store))? {
        if used.contains(&key) {
            kept += 1;
        } else if store.own_files(&key).is_empty() {
            text += &format!(
                "left {} alone: this opcheck cannot tell that it wrote it\n",
                store.folder(&key).display()
            );
        } else {
            (removed, freed) = (removed + 1, freed + store.size(&key));
            (!dry_run)
                .then(|| store.remove(&key))
                .transpose()
                .map_err(stuck)?;
        }
    }
    // `opcheck onnx` takes the cases of the installed release, or else the latest that are stored.
    let verb = if dry_run { "would remove" } else { "removed" };
    for suite in Suite::stored(store)
        .iter()
        .rev()
        .skip(1)
        .filter(|suite| suite.is_own())
    {
        if installed.version(&Address::of(Framework::Onnx)).as_ref() != Some(&suite.release) {
            text += &format!("{verb} {} ({})\n", suite.name(), bytes(suite.size()));
            (!dry_run)
                .then(|| suite.remove(store))
                .transpose()
                .map_err(stuck)?;
        }
    }
    let drafts = store.abandoned().map_err(unreadable(store))?;
    drafts
        .iter()
        .filter(|_| !dry_run)
        .try_for_each(fs::remove_dir_all)
        .map_err(stuck)?;
    let drafts = if drafts.is_empty() {
        String::new()
    } else {
        format!(" and {}", count(drafts.len(), "unfinished one"))
    };
    print(&format!(
        "{text}{verb} {} ({}){drafts}; {kept} in use\n",
        count(removed, "golden"),
        bytes(freed)
    ))?;
    Ok(Exit::Clean)
}
