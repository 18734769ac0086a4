//! `opcheck run`.

use std::time::Instant;

use super::args::RunArgs;
use super::setting::{self, Setting};
use super::{Stop, select};
use crate::report::{Console, Progress};
use crate::repro;
use crate::run::{Event, Exit, Header, Run, Status, Summary};

pub fn run(args: &RunArgs) -> Result<Exit, Stop> {
    let started = Instant::now();
    let mut setting = Setting::new(&args.place, Some(&args.manner))?;
    setting.runner.options.time = args.time;
    let (mut backend, by_default) = setting.candidate(args.backend.as_deref())?;
    let cases = select::load(&args.paths, args.select.recursive)?;
    let cases = args.select.apply(cases, &setting.runner.goldens.store)?;
    let mut audience = setting::audience(&args.manner)?;
    audience.reporters.splice(..0, [Box::new(Progress::default()) as _, Box::new(Console) as _]);

    let header = setting.runner.header(std::slice::from_mut(&mut backend), cases.iter())?;
    let header = Header { by_default, ..header };
    audience.tell(&Event::Started { header: &header, cases: cases.len() });
    let (mut outcomes, mut halt) = (Vec::new(), None);
    for case in &cases {
        audience.tell(&Event::CaseStarted(&case.id));
        let mut outcome = setting.runner.check_unless(&mut halt, case, &mut backend);
        if let Some(spec) = case.origin.as_ref().filter(|_| outcome.status != Status::Pass) {
            outcome.rerun = Some(setting.rerun(spec, Some(&case.id), args.manner.repeat));
        }
        if let Some(folder) = args.repro.as_ref().filter(|_| outcome.status.is_failure()) {
            match repro::script(folder, case, &outcome, &mut backend, &mut setting.runner) {
                Ok(path) => outcome.script = Some(path.to_string_lossy().into()),
                Err(error) => audience.errors.push(error),
            }
        }
        audience.tell(&Event::CaseFinished(&outcome));
        outcomes.push(outcome);
    }

    select::remember(&setting.runner.goldens.store, &outcomes);
    let summary = Summary::of(
        &outcomes,
        &setting.denied(&args.manner),
        false,
        started.elapsed().as_secs_f64(),
    );
    Ok(super::conclude(audience, &Run { header, outcomes, summary }))
}
