//! `opcheck onnx`.

use std::path::PathBuf;
use std::time::Instant;

use clap::Args;
use regex::Regex;

use super::Stop;
use super::args::{EnvArgs, Gating, Select};
use super::select::Item;
use super::session::{self, Session};
use super::setting::{self, Setting, flag};
use crate::backend::Backend;
use crate::base::words::{count, quoted};
use crate::case::{Address, Framework, Rule, Tolerances};
use crate::golden::EntryError;
use crate::onnx::{self, Case, MODELS, Subject, Suite};
use crate::outcome::{BackendInfo, Denial, Exit, Header, Outcome, Scope, Status};
use crate::protocol::{CallError, CallErrorKind};
use crate::report::text::{aligned, eprint, print, wrapped};
use crate::report::{Console, Progress};
use crate::tensor::DType;

const BACKENDS: &str = "onnxruntime[:PROVIDER], tinygrad[:DEVICE] or onnx[:DEVICE]@FILE.py:Class";

#[derive(Args)]
pub struct OnnxArgs {
    /// Folders of cases in ONNX's layout [default: the cases of the installed onnx package]
    #[arg(value_name = "DIR")]
    folders: Vec<PathBuf>,
    /// The candidate: onnxruntime[:PROVIDER], tinygrad[:DEVICE], onnx[:DEVICE]@FILE.py:Class, or a
    /// name in opcheck.toml
    #[arg(short, long)]
    backend: Option<String>,
    /// Show the cases, and run none
    #[arg(long)]
    list: bool,
    /// Add the package's real models to its node and simple cases
    #[arg(long, conflicts_with = "folders", help_heading = "Which")]
    models: bool,
    /// Skip every case unless one of these is found in its `<id>_cpu`
    #[arg(long, value_name = "RE", help_heading = "Which")]
    include: Vec<Regex>,
    /// Skip the cases in whose `<id>_cpu` this is found, even if they are included
    #[arg(long, value_name = "RE", help_heading = "Which")]
    exclude: Vec<Regex>,
    #[command(flatten)]
    select: Select,
    #[command(flatten)]
    place: EnvArgs,
    /// Exit 1 on these as well
    #[arg(
        long,
        value_delimiter = ',',
        value_name = "KIND,…",
        help_heading = "How"
    )]
    deny: Vec<Denial>,
    /// Write a report: .json, .xml (JUnit), .md or .html
    #[arg(long, value_name = "FILE", help_heading = "Output")]
    report: Vec<PathBuf>,
    #[command(flatten)]
    gating: Gating,
}

/// The cases, and the exported suite that they are from.
struct Source {
    cases: Vec<Case>,
    suite: Option<Suite>,
    /// Whether this run had to export it.
    fresh: bool,
}

impl Item for (Case, Subject) {
    const LISTING: &str = "opcheck onnx --list";

    fn id(&self) -> &str {
        &self.0.id
    }

    fn tags(&self) -> &[String] {
        std::slice::from_ref(&self.0.kind)
    }

    fn cost(&self) -> u64 {
        if self.0.kind == MODELS { 100 } else { 1 }
    }
}

pub fn onnx(args: &OnnxArgs) -> Result<Exit, Stop> {
    let (started, setting) = (Instant::now(), Setting::new(&args.place, None)?);
    if args.place.reference.is_some() {
        return Err(
            "an ONNX case brings its own expected outputs, so it takes no --reference"
                .to_owned()
                .into(),
        );
    }
    if args.list {
        return args.list(&setting);
    }
    let (backend, by_default) = setting.candidate(args.backend.as_deref())?;
    if by_default {
        return Err(format!("name a backend with -b: {BACKENDS}").into());
    }
    let mut backend = backend.for_models();
    let mut audience = setting::audience(&args.report)?;
    audience.reporters.splice(
        ..0,
        [Box::new(Progress::default()) as _, Box::new(Console) as _],
    );
    let (store, denied) = (
        &setting.runner.goldens.store,
        setting.config.denied(&args.deny),
    );
    let mut session = Session::new(audience, denied, &args.gating, Some(store))?.since(started);
    let candidate = BackendInfo::of(&mut backend)?;

    let source = args.source(&setting, &backend.address)?;
    source
        .cases
        .iter()
        .for_each(|case| session.expectations.pass_over(&case.upstream_name()));
    let (cases, scope) = args.selected(&source, &setting)?;
    let references = source.suite.iter().map(|suite| BackendInfo {
        name: "onnx".into(),
        framework: "onnx".into(),
        version: Some(suite.release.clone()),
        notes: vec!["the expected outputs of its test cases".into()],
        ..BackendInfo::default()
    });
    let (candidates, references) = (vec![candidate], references.collect());
    session.start(
        Header {
            candidates,
            references,
            scope,
            ..Header::default()
        },
        cases.len(),
    )?;

    for (case, subject) in cases {
        let name = &case.upstream_name();
        let blank = Outcome {
            id: case.id.clone(),
            op: subject.op(),
            backend: backend.address.label.clone(),
            dtype: subject.dtypes.first().copied().unwrap_or_default().into(),
            operators: subject.operators,
            ..Outcome::default()
        };
        if let reason @ Some(_) = args.skips(name) {
            session.add(
                name,
                Outcome {
                    status: Status::Skip,
                    reason,
                    left_out: true,
                    ..blank
                },
            );
            continue;
        }
        let golden = case.checksum().ok();
        let outcome = Outcome {
            cached: golden.is_some() && !source.fresh,
            golden,
            ..blank.clone()
        };
        let dtypes: Vec<_> = subject
            .dtypes
            .into_iter()
            .filter_map(DType::parse)
            .collect();
        session.case(
            session::Subject {
                blank,
                name,
                dtypes: &dtypes,
            },
            |overrides| {
                let mut outcome = check(&case, &mut backend, overrides, outcome)?;
                outcome.rerun =
                    (outcome.status != Status::Pass).then(|| args.rerun(&case, &setting));
                Ok(outcome)
            },
        );
    }
    Ok(session.finish())
}

fn check(
    case: &Case,
    backend: &mut Backend,
    overrides: &[Tolerances],
    mut outcome: Outcome,
) -> Result<Outcome, CallError> {
    let mut rules = Tolerances::default();
    overrides
        .iter()
        .for_each(|tolerances| rules.overlay(tolerances));
    // With no reference there is no bound, so `auto` leaves the case its own tolerance.
    let rule = |name: &str, dtype| match rules.of(name, dtype, Default::default()) {
        Rule::Auto(_) => None,
        rule => Some(rule),
    };
    match onnx::attempt(case, backend, &rule, &mut outcome) {
        Err(fault) if fault.kind == CallErrorKind::Setup => return Err(fault),
        // A refusal of a later data set must not hide a wrong answer to an earlier one.
        Err(fault) if outcome.status == Status::Fail => outcome.message = Some(fault.message),
        Err(fault) => outcome.end(fault),
        Ok(()) => {}
    }
    Ok(outcome)
}

impl OnnxArgs {
    /// Why upstream's patterns would skip the case of this name.
    fn skips(&self, name: &str) -> Option<String> {
        let found = |patterns: &[Regex]| patterns.iter().find(|p| p.is_match(name)).cloned();
        match (found(&self.exclude), found(&self.include)) {
            (Some(pattern), _) => Some(format!("it matches --exclude {pattern}")),
            (None, None) if !self.include.is_empty() => Some("it matches no --include".into()),
            _ => None,
        }
    }

    fn source(&self, setting: &Setting, candidate: &Address) -> Result<Source, Stop> {
        if !self.folders.is_empty() {
            return Ok(Source {
                cases: onnx::find(&self.folders)?,
                suite: None,
                fresh: false,
            });
        }
        let (installed, store) = (&setting.runner.installed, &setting.runner.goldens.store);
        let package = Address {
            python: candidate.python.clone(),
            ..Address::of(Framework::Onnx)
        };
        let release = (!self.place.frozen)
            .then(|| installed.version(&package))
            .flatten();
        let release = release.filter(|release| !release.is_empty());
        let suite = release.as_ref().map(|release| Suite::of(store, release));
        let suite = suite
            .or_else(|| Suite::stored(store).pop())
            .ok_or_else(|| {
                let why = match self.place.frozen {
                    true => "--frozen exports none".into(),
                    false => format!(
                        "{} has no onnx to export them from: install it there, or choose another \
                     interpreter with --python",
                        installed.python(&package).display()
                    ),
                };
                format!("{} holds no ONNX cases, and {why}", store.root.display())
            })?;
        let unusable = |absent| format!("{} is {}", suite.folder.display(), absent);
        let (cases, fresh) = match suite.open() {
            Err(absent @ (EntryError::Missing | EntryError::Damaged(_))) if release.is_some() => {
                if matches!(absent, EntryError::Damaged(_)) {
                    eprint(&wrapped(0, &format!("warning: {}", unusable(absent))));
                }
                eprint(&format!(
                    "exporting ONNX's cases to {}\n",
                    suite.folder.display()
                ));
                suite.export(store, &installed.python(&package))?;
                (suite.open(), true)
            }
            opened => (opened, false),
        };
        let cases = cases.map_err(unusable)?;
        if self.models && !cases.iter().any(|case| case.kind == MODELS) {
            return Err(format!("onnx {} does not come with its models", suite.release).into());
        }
        Ok(Source {
            cases,
            suite: Some(suite),
            fresh,
        })
    }

    fn selected(
        &self,
        source: &Source,
        setting: &Setting,
    ) -> Result<(Vec<(Case, Subject)>, Scope), String> {
        let mut cases = source.cases.clone();
        cases.retain(|case| self.models || source.suite.is_none() || case.kind != MODELS);
        let left_out = |id: &&String| {
            let has = |cases: &[Case]| cases.iter().any(|case| case.id == **id);
            has(&source.cases) && !has(&cases)
        };
        if let Some(id) = self.select.case.iter().find(left_out) {
            return Err(format!("{id} is one of the real models: add --models"));
        }
        if cases
            .iter()
            .all(|case| self.skips(&case.upstream_name()).is_some())
        {
            let all = count(cases.len(), "case");
            return Err(format!(
                "--include and --exclude leave none of {all}, so nothing was checked"
            ));
        }
        let subjects = Subject::of_all(&cases);
        let all = cases.into_iter().zip(subjects).collect();
        let (cases, mut scope) = self.select.scoped(all, &setting.runner.goldens.store)?;
        scope.filtered |= !(self.include.is_empty() && self.exclude.is_empty());
        scope.paths = self
            .folders
            .iter()
            .map(|path| path.to_string_lossy().into())
            .collect();
        Ok((cases, scope))
    }

    fn list(&self, setting: &Setting) -> Result<Exit, Stop> {
        let source = self.source(
            setting,
            &setting.candidate(self.backend.as_deref())?.0.address,
        )?;
        let (mut cases, _) = self.selected(&source, setting)?;
        cases.retain(|(case, _)| self.skips(&case.upstream_name()).is_none());
        let row = |(case, subject): &(Case, Subject)| {
            vec![case.id.clone(), case.kind.clone(), subject.op()]
        };
        let lines = aligned(cases.iter().map(row), &[]).join("\n");
        print(&format!("{lines}\n\n{}\n", count(cases.len(), "case")))?;
        Ok(Exit::Clean)
    }

    fn rerun(&self, case: &Case, setting: &Setting) -> String {
        let place = match self.folders.is_empty() {
            true => flag("--case", &case.id) + if case.kind == MODELS { " --models" } else { "" },
            false if case.folder.to_string_lossy().starts_with('-') => {
                quoted(&format!("./{}", case.folder.display()))
            }
            false => quoted(&case.folder.to_string_lossy()),
        };
        let expect = self
            .gating
            .expect
            .iter()
            .map(|path| flag("--expect", &path.to_string_lossy()));
        [setting::program(), "onnx".into(), place]
            .into_iter()
            .chain(self.backend.iter().map(|name| flag("-b", name)))
            .chain(setting.flags.clone())
            .chain(expect)
            .collect::<Vec<_>>()
            .join(" ")
    }
}
