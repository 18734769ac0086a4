//! `opcheck run` and `opcheck compare`, which differ in the number of candidates.

use std::borrow::Cow;
use std::path::PathBuf;
use std::time::Instant;

use super::args::{CompareArgs, RunArgs, Specs};
use super::session::{Session, Subject};
use super::setting::{self, Setting};
use super::{Stop, select};
use crate::backend::{Backend, Fault};
use crate::case::Case;
use crate::judge::Tolerances;
use crate::report::{Console, Progress};
use crate::repro;
use crate::run::{Exit, Header, Level, Outcome, Panel, Runner, Scope, Status};

pub fn run(args: &RunArgs) -> Result<Exit, Stop> {
    let mut setting = Setting::new(&args.specs.place, Some(&args.specs.manner))?;
    setting.runner.options.time = args.time;
    let (backend, by_default) = setting.candidate(args.backend.as_deref())?;
    let seat = Seat { backend, flag: args.backend.clone() };
    Sitting { specs: &args.specs, setting, seats: vec![seat], by_default, dual: None }.sit()
}

pub fn compare(args: &CompareArgs) -> Result<Exit, Stop> {
    let mut setting = Setting::new(&args.specs.place, Some(&args.specs.manner))?;
    (setting.runner.options.time, setting.runner.options.time_reference) = (true, false);
    if args.backend.len() < 2 {
        return Err("compare needs two backends or more, as in `-b torch -b torch:cuda`"
            .to_owned()
            .into());
    }
    let mut seats = Vec::new();
    for (index, name) in args.backend.iter().enumerate() {
        let mut backend = setting.candidate(Some(name))?.0;
        // A backend may be held against itself, to see whether it repeats.
        if let earlier @ 1.. = args.backend[..index].iter().filter(|other| *other == name).count() {
            backend.address.label += &format!(" #{}", earlier + 1);
        }
        seats.push(Seat { backend, flag: Some(name.clone()) });
    }
    Sitting { specs: &args.specs, setting, seats, by_default: false, dual: args.dual }.sit()
}

struct Seat {
    backend: Backend,
    /// What `-b` said, if anything.
    flag: Option<String>,
}

struct Sitting<'a> {
    specs: &'a Specs,
    setting: Setting,
    seats: Vec<Seat>,
    by_default: bool,
    dual: Option<Level>,
}

impl Sitting<'_> {
    fn sit(mut self) -> Result<Exit, Stop> {
        self.setting.runner.options.pictures =
            self.specs.manner.report.iter().any(|path| crate::report::is_page(path));
        let (started, Specs { paths, select, manner, gating, .. }) = (Instant::now(), self.specs);
        let all = select::load(paths, select.recursive)?;
        let mut audience = setting::audience(&manner.report)?;
        audience
            .reporters
            .splice(..0, [Box::new(Progress::default()) as _, Box::new(Console) as _]);
        let store = &self.setting.runner.goldens.store;
        let mut session =
            Session::new(audience, self.setting.config.denied(&manner.deny), gating, Some(store))?
                .since(started);
        all.iter().for_each(|case| session.expectations.pass_over(&case.id));
        let (cases, scope) = select.scoped(all, store)?;

        let header = self
            .setting
            .runner
            .header(self.seats.iter_mut().map(|seat| &mut seat.backend), cases.iter())?;
        let scope = Scope {
            paths: paths.iter().map(|path| path.to_string_lossy().into()).collect(),
            forward_only: manner.forward_only,
            ..scope
        };
        session.start(
            Header { by_default: self.by_default, scope, ..header },
            cases.len() * self.seats.len(),
        )?;
        for case in &cases {
            let mut panel = (self.seats.len() > 1).then(Panel::default);
            let dtypes: Vec<_> =
                case.inputs.values().map(|input| input.source.dtype).chain([case.dtype]).collect();
            for index in 0..self.seats.len() {
                let blank = Runner::blank(case, &self.seats[index].backend.address);
                let mut errors = Vec::new();
                let subject = Subject { blank, name: &case.id, dtypes: &dtypes };
                session.case(subject, |overrides| {
                    self.check(&overridden(case, overrides), index, panel.as_mut(), &mut errors)
                });
                session.audience.errors.append(&mut errors);
            }
            session.comparisons.extend(panel.into_iter().flat_map(|panel| {
                panel.comparisons(&case.id, &self.seats[0].backend.address.label, self.dual)
            }));
        }
        Ok(session.finish())
    }

    /// A file that could not be written goes into `errors`.
    fn check(
        &mut self,
        case: &Case,
        seat: usize,
        mut panel: Option<&mut Panel>,
        errors: &mut Vec<String>,
    ) -> Result<Outcome, Fault> {
        let (Seat { backend, flag }, specs) = (&mut self.seats[seat], self.specs);
        let (label, mut dumped) = (backend.address.label.clone(), None);
        // With several candidates, each has a folder of its own.
        let own = |folder: &PathBuf| {
            if panel.is_some() { folder.join(repro::stem(&label)) } else { folder.clone() }
        };
        let (dump, scripts) = (specs.dump.as_ref().map(own), specs.repro.as_ref().map(own));
        let mut outcome =
            self.setting.runner.check_watched(case, backend, &mut |attempt, answer, outcome| {
                panel
                    .iter_mut()
                    .zip(answer)
                    .for_each(|(panel, answer)| panel.hear(&label, attempt, answer));
                dumped = dump
                    .as_ref()
                    .filter(|_| outcome.status.is_failure())
                    .map(|folder| repro::dump(folder, attempt, answer));
            })?;
        if let Some(spec) = case.origin.as_ref().filter(|_| outcome.status != Status::Pass) {
            outcome.rerun = Some(self.setting.rerun(
                spec,
                Some(&case.id),
                flag.as_deref(),
                specs.manner.repeat,
                &specs.gating.expect,
            ));
        }
        if outcome.status.is_failure() {
            let runner = &mut self.setting.runner;
            let script =
                scripts.map(|folder| repro::script(&folder, case, &outcome, backend, runner));
            let mut name = |written: Option<Result<PathBuf, String>>| {
                written?
                    .map_err(|error| errors.push(error))
                    .ok()
                    .map(|path| path.to_string_lossy().into_owned())
            };
            (outcome.dump, outcome.script) = (name(dumped), name(script));
        }
        Ok(outcome)
    }
}

fn overridden<'a>(case: &'a Case, overrides: &[Tolerances]) -> Cow<'a, Case> {
    let mut case = Cow::Borrowed(case);
    overrides.iter().for_each(|tolerances| case.to_mut().terms.tolerances.overlay(tolerances));
    case
}
