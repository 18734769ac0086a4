//! `opcheck regen-golden`.

use std::collections::HashSet;

use super::GoldenCommandError;
use crate::base::words::{bytes, count};
use crate::cli::args::SpecArgs;
use crate::cli::environment::Environment;
use crate::cli::error::CliError;
use crate::golden::Policy;
use crate::outcome::Exit;
use crate::protocol::CallErrorKind;
use crate::report;
use crate::report::text::{indented, print, wrapped};

pub fn regenerate(args: &SpecArgs) -> Result<Exit, CliError> {
    if args.env.frozen {
        return Err(GoldenCommandError::Frozen.into());
    }
    let environment = Environment::new(&args.env)?;
    let mut goldens = environment.goldens;
    goldens.policy = Policy::Regenerate;
    let cases = args.cases(&goldens.store)?;

    let bar = report::bar(cases.len());
    let mut seen = HashSet::new();
    let mut failed = 0;
    let mut total_size = 0;
    for case in bar.wrap_iter(cases.iter()) {
        let key = goldens.key(case);
        if !seen.insert(key.clone()) {
            continue;
        }
        bar.set_message(case.id.clone());
        let problem = match goldens.obtain(case, &environment.installed) {
            Ok(made) => {
                let reason = made.unstored.or(made.golden.manifest.distrust);
                reason.map(|reason| wrapped(2, &reason))
            }
            Err(error) if error.kind == CallErrorKind::Setup => return Err(error.into()),
            Err(error) => Some(wrapped(2, &error.message) + &indented(4, &error.detail)),
        };
        let size = goldens.store.size(&key);
        total_size += size;
        failed += usize::from(problem.is_some());
        let line = match problem {
            Some(problem) => format!("{:>10}  {}\n{problem}", "failed", case.id),
            None => format!("{:>10}  {}\n", bytes(size), case.id),
        };
        bar.suspend(|| print(&line))?;
    }

    let made = count(seen.len() - failed, "golden");
    let root = goldens.store.root.display();
    let summary = format!("wrote {made} to {root} ({})", bytes(total_size));
    if failed > 0 {
        print(&format!("\n{summary}; {failed} failed\n"))?;
        return Ok(Exit::Trouble);
    }
    print(&format!("\n{summary}\n"))?;
    Ok(Exit::Clean)
}
