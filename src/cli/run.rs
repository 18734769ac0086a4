//! `opcheck run` and `opcheck compare`, which differ in the number of candidates.

use std::borrow::Cow;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Instant;

use super::args::{CompareArgs, RunArgs, Specs};
use super::session::{Session, Subject};
use super::setting::{self, Setting};
use super::{Stop, jobs, select};
use crate::backend::Backend;
use crate::case::{Case, Tolerances};
use crate::check::{Panel, Runner};
use crate::outcome::{Exit, Header, Level, Outcome, Scope, Status};
use crate::protocol::{CallError, CallErrorKind};
use crate::report::{Console, Progress};
use crate::repro;
use crate::tensor::DType;

pub fn run(args: &RunArgs) -> Result<Exit, Stop> {
    let jobs = usize::from(args.jobs);
    let sitting = |_| {
        let mut setting = Setting::new(&args.specs.place, Some(&args.specs.manner))?;
        setting.runner.options.time = args.time;
        setting.share_cores((jobs > 1).then(|| jobs::threads(jobs)));
        let (backend, by_default) = setting.candidate(args.backend.as_deref())?;
        let seats = vec![Seat {
            backend,
            flag: args.backend.clone(),
        }];
        Ok(Sitting::new(&args.specs, setting, seats, by_default))
    };
    let mut sittings = (0..jobs).map(sitting).collect::<Result<Vec<_>, String>>()?;
    let (mut session, cases) = sittings[0].open()?;
    match jobs {
        1 => sittings[0].in_turn(&mut session, &cases, None),
        _ => in_parallel(sittings, &mut session, &cases),
    }
    Ok(session.finish())
}

pub fn compare(args: &CompareArgs) -> Result<Exit, Stop> {
    let mut setting = Setting::new(&args.specs.place, Some(&args.specs.manner))?;
    (
        setting.runner.options.time,
        setting.runner.options.time_reference,
    ) = (true, false);
    if args.backend.len() < 2 {
        return Err(
            "compare needs two backends or more, as in `-b torch -b torch:cuda`"
                .to_owned()
                .into(),
        );
    }
    let mut seats = Vec::new();
    for (index, name) in args.backend.iter().enumerate() {
        let mut backend = setting.candidate(Some(name))?.0;
        // A backend may be held against itself, to see whether it repeats.
        if let earlier @ 1.. = args.backend[..index]
            .iter()
            .filter(|other| *other == name)
            .count()
        {
            backend.address.label += &format!(" #{}", earlier + 1);
        }
        seats.push(Seat {
            backend,
            flag: Some(name.clone()),
        });
    }
    let mut sitting = Sitting::new(&args.specs, setting, seats, false);
    let (mut session, cases) = sitting.open()?;
    sitting.in_turn(&mut session, &cases, args.dual);
    Ok(session.finish())
}

/// The session hears of the cases in order, whichever is done first.
fn in_parallel(sittings: Vec<Sitting>, session: &mut Session, cases: &[Case]) {
    let address = sittings[0].seats[0].backend.address.clone();
    let dtypes: Vec<_> = cases.iter().map(dtypes).collect();
    let subject = |index: usize| {
        let (case, dtypes) = (&cases[index], &dtypes[index]);
        Subject {
            blank: Runner::blank(case, &address),
            name: &case.id,
            dtypes,
        }
    };
    let plans: Vec<_> = (0..cases.len())
        .map(|index| session.plan(&subject(index)))
        .collect();
    let sizes: Vec<_> = cases.iter().map(|case| case.bytes(true).total()).collect();
    let halted = std::sync::OnceLock::<CallError>::new();
    let work = |sitting: &mut Sitting, index: usize| {
        let (plan, mut errors) = (&plans[index], Vec::new());
        let result = match halted.get() {
            _ if plan.skips() => Ok(Outcome::default()),
            Some(fault) => Err(fault.clone()),
            None => sitting.check(
                &overridden(&cases[index], &plan.overrides),
                0,
                None,
                &mut errors,
            ),
        };
        (
            result.inspect_err(|fault| drop(halted.set(fault.clone()))),
            errors,
        )
    };
    jobs::share(sittings, &sizes, work, |result_of| {
        for index in 0..cases.len() {
            let lost = || {
                (
                    Err(CallError::new(CallErrorKind::Setup, "a job ended early")),
                    Vec::new(),
                )
            };
            let (result, mut errors) = result_of(index).unwrap_or_else(lost);
            session.case(subject(index), |_| result);
            session.audience.errors.append(&mut errors);
        }
    });
}

fn dtypes(case: &Case) -> Vec<DType> {
    case.inputs
        .values()
        .map(|input| input.source.dtype)
        .chain([case.dtype])
        .collect()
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
}

impl<'a> Sitting<'a> {
    fn new(specs: &'a Specs, mut setting: Setting, seats: Vec<Seat>, by_default: bool) -> Self {
        setting.runner.options.pictures = specs
            .manner
            .report
            .iter()
            .any(|path| crate::report::is_page(path));
        Self {
            specs,
            setting,
            seats,
            by_default,
        }
    }

    /// Reads the specs, and starts the candidates.
    fn open(&mut self) -> Result<(Session, Arc<Vec<Case>>), Stop> {
        let (
            started,
            Specs {
                paths,
                select,
                manner,
                gating,
                ..
            },
        ) = (Instant::now(), self.specs);
        let all = select::load(paths, select.recursive)?;
        let mut audience = setting::audience(&manner.report)?;
        audience.reporters.splice(
            ..0,
            [Box::new(Progress::default()) as _, Box::new(Console) as _],
        );
        let store = &self.setting.runner.goldens.store;
        let mut session = Session::new(
            audience,
            self.setting.config.denied(&manner.deny),
            gating,
            Some(store),
        )?
        .since(started);
        all.iter()
            .for_each(|case| session.expectations.pass_over(&case.id));
        let (cases, scope) = select.scoped(all, store)?;

        let header = self.setting.runner.header(
            self.seats.iter_mut().map(|seat| &mut seat.backend),
            cases.iter(),
        )?;
        let scope = Scope {
            paths: paths
                .iter()
                .map(|path| path.to_string_lossy().into())
                .collect(),
            forward_only: manner.forward_only,
            ..scope
        };
        session.start(
            Header {
                by_default: self.by_default,
                scope,
                ..header
            },
            cases.len() * self.seats.len(),
        )?;
        Ok((session, Arc::new(cases)))
    }

    fn in_turn(&mut self, session: &mut Session, cases: &Arc<Vec<Case>>, dual: Option<Level>) {
        // A kernel that is being timed has the cores to itself.
        if !self.setting.runner.options.time {
            self.setting.runner.goldens.read_ahead(cases);
        }
        for (position, case) in cases.iter().enumerate() {
            self.setting
                .runner
                .goldens
                .ahead
                .iter_mut()
                .for_each(|ahead| ahead.case = position);
            let (mut panel, dtypes) = ((self.seats.len() > 1).then(Panel::default), dtypes(case));
            for index in 0..self.seats.len() {
                let blank = Runner::blank(case, &self.seats[index].backend.address);
                let mut errors = Vec::new();
                let subject = Subject {
                    blank,
                    name: &case.id,
                    dtypes: &dtypes,
                };
                session.case(subject, |overrides| {
                    self.check(
                        &overridden(case, overrides),
                        index,
                        panel.as_mut(),
                        &mut errors,
                    )
                });
                session.audience.errors.append(&mut errors);
            }
            session
                .comparisons
                .extend(panel.into_iter().flat_map(|panel| {
                    panel.comparisons(&case.id, &self.seats[0].backend.address.label, dual)
                }));
        }
    }

    /// A file that could not be written goes into `errors`.
    fn check(
        &mut self,
        case: &Case,
        seat: usize,
        mut panel: Option<&mut Panel>,
        errors: &mut Vec<String>,
    ) -> Result<Outcome, CallError> {
        let (Seat { backend, flag }, specs) = (&mut self.seats[seat], self.specs);
        let (label, mut dumped) = (backend.address.label.clone(), None);
        // With several candidates, each has a folder of its own.
        let own = |folder: &PathBuf| {
            if panel.is_some() {
                folder.join(repro::stem(&label))
            } else {
                folder.clone()
            }
        };
        let (dump, scripts) = (specs.dump.as_ref().map(own), specs.repro.as_ref().map(own));
        let mut outcome =
            self.setting
                .runner
                .check_watched(case, backend, &mut |attempt, answer, outcome| {
                    panel
                        .iter_mut()
                        .zip(answer)
                        .for_each(|(panel, answer)| panel.hear(&label, attempt, answer));
                    dumped = dump
                        .as_ref()
                        .filter(|_| outcome.status.is_failure())
                        .map(|folder| repro::dump(folder, attempt, answer));
                })?;
        if let Some(spec) = case
            .origin
            .as_ref()
            .filter(|_| outcome.status != Status::Pass)
        {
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
            let script = scripts.and_then(|to| {
                repro::script(
                    &to,
                    case,
                    &outcome,
                    backend,
                    &mut runner.goldens,
                    &runner.installed,
                    runner.options,
                )
                .transpose()
            });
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
    overrides
        .iter()
        .for_each(|tolerances| case.to_mut().terms.tolerances.overlay(tolerances));
    case
}
