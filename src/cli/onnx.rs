//! `opcheck onnx`.

use std::path::PathBuf;
use std::sync::Arc;
use std::time::Instant;

use clap::Args;
use regex::Regex;

use super::args::{EnvArgs, GateArgs, SelectArgs};
use super::environment::{self, Environment};
use super::error::{CliError, UsageError};
use super::protect::Files;
use super::{cases, output, shard};
use crate::backend::Installed;
use crate::base::words::count;
use crate::case::{Address, Framework};
use crate::engine::{Engine, RecorderOptions};
use crate::golden::{EntryError, Store};
use crate::onnx::{self, Case, MODELS, OnnxTask, Origin, Subject, Suite};
use crate::outcome::{BackendInfo, Denial, Exit, Header, Scope};
use crate::report::text::{aligned, eprint, print};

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
    select: SelectArgs,
    #[command(flatten)]
    env: EnvArgs,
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
    gate: GateArgs,
}

/// Why there are no ONNX cases to run.
#[derive(Debug, thiserror::Error)]
pub enum SuiteError {
    #[error("{} holds no ONNX cases, and --frozen exports none", .0.display())]
    Frozen(PathBuf),
    #[error(
        "{} holds no ONNX cases, and {} has no onnx to export them from: install it there, or \
         choose another interpreter with --python",
        store.display(),
        python.display()
    )]
    NoPackage { store: PathBuf, python: PathBuf },
    #[error("{} is {error}", folder.display())]
    Unusable { folder: PathBuf, error: EntryError },
    #[error("onnx {0} does not come with its models")]
    NoModels(String),
    #[error("{0} is one of the real models: add --models")]
    NeedsModels(String),
    #[error("--include and --exclude leave none of {}, so nothing was checked", count(*.0, "case"))]
    NoneLeft(usize),
}

/// Every case that the flags could select.
struct Source {
    cases: Vec<Case>,
    origin: Origin,
    /// The release of onnx, if the cases are its own.
    release: Option<String>,
}

pub fn onnx(args: &OnnxArgs) -> Result<Exit, CliError> {
    let started = Instant::now();
    let environment = Environment::new(&args.env)?;
    if args.env.reference.is_some() {
        return Err(UsageError::OnnxReference.into());
    }
    let mut candidate = environment.candidate(args.backend.as_deref())?;
    let store = environment.goldens.store.clone();
    let package = Address {
        python: candidate.backend.address.python.clone(),
        ..Address::of(Framework::Onnx)
    };
    if args.list {
        let source = args.source(&store, &environment.installed, &package)?;
        return list(&args.selected(source, &store)?.0);
    }
    if environment.is_default(args.backend.as_deref()) {
        return Err(UsageError::NoOnnxBackend.into());
    }
    candidate.backend = candidate.backend.for_models();

    let mut files = Files::default();
    files.add_gate(&args.gate);
    files.writes("--report", &args.report);
    files.check()?;
    let reporters = output::table_and_files(&args.report)?;
    let recording = RecorderOptions {
        denied: environment.config.denied(&args.deny),
        gate: args.gate.files(),
        last_failed: Some(store.clone()),
        ..RecorderOptions::since(started)
    };
    let job = environment.into_job(vec![candidate]);
    let mut engine = Engine::new(vec![job], &args.gate.expectations(), recording, reporters)?;
    let candidates = engine.start_candidates()?;

    let source = args.source(&store, &engine.first_job().checker.installed, &package)?;
    for case in &source.cases {
        engine.pass_over(&case.upstream_name());
    }
    let references = Vec::from_iter(source.release.clone().map(suite_as_reference));
    let (tasks, mut scope) = args.selected(source, &store)?;
    if let Some(shard) = &mut scope.shard {
        shard::record_options(
            shard,
            &engine.first_job(),
            &args.env,
            &args.gate,
            &args.deny,
        )?;
        shard.set_all("--include", &args.include);
        shard.set_all("--exclude", &args.exclude);
    }
    engine.start(
        Header {
            candidates,
            references,
            scope,
            ..Header::default()
        },
        Some(tasks.len()),
    )?;
    engine.run(tasks);
    Ok(output::exit_status(engine.finish()))
}

fn suite_as_reference(release: String) -> BackendInfo {
    let name = Framework::Onnx.name();
    BackendInfo {
        name: name.into(),
        framework: name.into(),
        version: Some(release),
        notes: vec!["the expected outputs of its test cases".into()],
        ..BackendInfo::default()
    }
}

fn list(tasks: &[OnnxTask]) -> Result<Exit, CliError> {
    let mut rows = Vec::new();
    for task in tasks.iter().filter(|task| task.left_out.is_none()) {
        if let Some(why) = &task.subject.unreadable {
            cases::warn(&format!("{} is malformed: {why}", task.case.id));
        }
        rows.push(vec![
            task.case.id.clone(),
            task.case.kind.clone(),
            task.subject.op(),
        ]);
    }
    let cases = count(rows.len(), "case");
    print(&format!("{}\n\n{cases}\n", aligned(rows, &[]).join("\n")))?;
    Ok(Exit::Clean)
}

impl OnnxArgs {
    /// `package` says which interpreter's onnx has the cases, if no folder is named.
    fn source(
        &self,
        store: &Store,
        installed: &Installed,
        package: &Address,
    ) -> Result<Source, CliError> {
        if !self.folders.is_empty() {
            return Ok(Source {
                cases: onnx::find_cases(&self.folders)?,
                origin: Origin::Folders,
                release: None,
            });
        }
        let release = if self.env.frozen {
            None
        } else {
            installed.version(package)
        };
        let (suite, can_export) = match release {
            Some(release) if !release.is_empty() => (Suite::of(store, &release), true),
            _ => (self.latest_stored(store, installed, package)?, false),
        };
        let unusable = |error| SuiteError::Unusable {
            folder: suite.folder.clone(),
            error,
        };
        let mut origin = Origin::StoredSuite;
        let cases = match suite.open() {
            Err(error @ (EntryError::Missing | EntryError::Damaged(_))) if can_export => {
                if matches!(error, EntryError::Damaged(_)) {
                    cases::warn(&unusable(error).to_string());
                }
                eprint(&format!(
                    "exporting ONNX's cases to {}\n",
                    suite.folder.display()
                ));
                suite.export(store, &installed.python(package))?;
                origin = Origin::NewSuite;
                suite.open()
            }
            opened => opened,
        };
        let cases = cases.map_err(unusable)?;
        if self.models && !cases.iter().any(|case| case.kind == MODELS) {
            return Err(SuiteError::NoModels(suite.release).into());
        }
        Ok(Source {
            cases,
            origin,
            release: Some(suite.release),
        })
    }

    fn latest_stored(
        &self,
        store: &Store,
        installed: &Installed,
        package: &Address,
    ) -> Result<Suite, SuiteError> {
        if let Some(suite) = Suite::stored(store).pop() {
            return Ok(suite);
        }
        if self.env.frozen {
            return Err(SuiteError::Frozen(store.root.clone()));
        }
        Err(SuiteError::NoPackage {
            store: store.root.clone(),
            python: installed.python(package),
        })
    }

    fn selected(&self, source: Source, store: &Store) -> Result<(Vec<OnnxTask>, Scope), CliError> {
        let Source {
            mut cases, origin, ..
        } = source;
        if !self.models && origin != Origin::Folders {
            let models: Vec<_> = cases.extract_if(.., |case| case.kind == MODELS).collect();
            let is_model = |id: &&String| models.iter().any(|model| model.id == **id);
            if let Some(id) = self.select.case.iter().find(is_model) {
                return Err(SuiteError::NeedsModels(id.clone()).into());
            }
        }
        let rerun = Arc::new(environment::rerun(&self.env, false, &self.gate.expect));
        let subjects = Subject::of_all(&cases);
        let mut tasks = Vec::new();
        for (case, subject) in cases.into_iter().zip(subjects) {
            let name = case.upstream_name();
            let left_out = self.why_left_out(&name);
            tasks.push(OnnxTask {
                case,
                subject,
                name,
                left_out,
                origin,
                measure: self.gate.measure(&self.select),
                rerun: Arc::clone(&rerun),
            });
        }
        for (flag, patterns) in [("--include", &self.include), ("--exclude", &self.exclude)] {
            for pattern in patterns {
                if !tasks.iter().any(|task| pattern.is_match(&task.name)) {
                    cases::warn(&format!("{flag} `{pattern}` matches no case"));
                }
            }
        }
        if tasks.iter().all(|task| task.left_out.is_some()) {
            return Err(SuiteError::NoneLeft(tasks.len()).into());
        }
        let (tasks, mut scope) = self.select.apply(tasks, store)?;
        scope.filtered |= !self.include.is_empty() || !self.exclude.is_empty();
        scope.recursive = self.select.recursive;
        scope.paths = cases::spelled(&self.folders);
        Ok((tasks, scope))
    }

    /// Why upstream's patterns skip the case of this name, if they do.
    fn why_left_out(&self, name: &str) -> Option<String> {
        if let Some(pattern) = self.exclude.iter().find(|pattern| pattern.is_match(name)) {
            return Some(format!("it matches --exclude {pattern}"));
        }
        let is_included =
            self.include.is_empty() || self.include.iter().any(|pattern| pattern.is_match(name));
        (!is_included).then(|| "it matches no --include".into())
    }
}
