//! `opcheck export`.

use std::path::PathBuf;

use clap::Args;

use super::args::{EnvArgs, SelectArgs};
use super::environment::Environment;
use super::error::CliError;
use super::{cases, protect};
use crate::backend::{Backend, Encoding};
use crate::base::words::{count, quoted};
use crate::check;
use crate::outcome::Exit;
use crate::protocol::CallErrorKind;
use crate::report::bar;
use crate::report::text::{print, wrapped};
use crate::tensor::Layout;

#[derive(Args)]
pub struct ExportArgs {
    /// Spec files, or folders of them
    #[arg(required = true, value_name = "PATH")]
    paths: Vec<PathBuf>,
    /// The folder for the cases, which has to be new or empty
    #[arg(short, long, value_name = "DIR")]
    out: PathBuf,
    /// Write bare bytes in the spec's layout, as .bin, in place of row-major .npy files
    #[arg(long)]
    raw: bool,
    /// Ask for no gradients
    #[arg(long)]
    forward_only: bool,
    #[command(flatten)]
    select: SelectArgs,
    #[command(flatten)]
    env: EnvArgs,
}

pub fn export(args: &ExportArgs) -> Result<Exit, CliError> {
    protect::require_empty(&args.out)?;
    let environment = Environment::new(&args.env)?;
    let all = cases::load(&args.paths, args.select.recursive)?;
    let (selected, _) = args.select.apply(all, &environment.goldens.store)?;
    let mut checker = environment.into_job(Vec::new()).checker;
    let encoding = if args.raw {
        Encoding::Raw
    } else {
        Encoding::Npy
    };
    let mut backend = Backend::exporting(args.out.clone(), encoding);
    let options = check::Options {
        forward_only: args.forward_only,
        ..check::Options::default()
    };

    let mut exported = 0;
    let progress = bar(selected.len());
    for case in &selected {
        match checker.export(case, &mut backend, options) {
            Ok(()) => exported += 1,
            Err(error) if error.kind == CallErrorKind::Setup => return Err(error.into()),
            Err(error) => {
                let message = format!("{} was not exported: {}", case.id, error.message);
                progress.suspend(|| cases::warn(&message));
            }
        }
        progress.inc(1);
    }
    drop(progress);

    let mut inputs = selected.iter().flat_map(|case| case.inputs.values());
    if !args.raw && inputs.any(|input| input.layout != Layout::Contiguous) {
        cases::warn("a .npy file is row-major; --raw writes the layouts that the specs name");
    }
    let out = args.out.to_string_lossy();
    let exported_cases = count(exported, "case");
    print(&wrapped(
        0,
        &format!(
            "wrote {exported_cases} to {out}. Put the `results` of each manifest.json beside it, and \
         judge them with `opcheck run` on the same specs, and `-b {}`{}",
            quoted(&format!("files@{out}")),
            if args.forward_only {
                " and --forward-only"
            } else {
                ""
            }
        ),
    ))?;
    Ok(if exported == selected.len() {
        Exit::Clean
    } else {
        Exit::Trouble
    })
}
