//! `opcheck.check` and `opcheck.probe`, whose kernel and reference are in the caller's process.

use std::num::NonZero;
use std::path::{Path, PathBuf};
use std::sync::{Arc, mpsc};
use std::time::Instant;

use serde::Deserialize;

use super::{Reply, ServeError, Test};
use crate::backend::{Backend, Installed, WorkerOptions};
use crate::case::{Address, Calls, Framework};
use crate::check::{self, Checker};
use crate::cli::config::Config;
use crate::cli::environment::TIMEOUT;
use crate::cli::error::CliError;
use crate::cli::probe::DTYPES;
use crate::cli::values;
use crate::engine::{
    Candidate, CaseTask, Engine, ExpectationFiles, JobContext, RecorderOptions, Reporter,
};
use crate::golden::{Goldens, Policy, References, Store};
use crate::outcome::{Denial, OpenCases, Warning};
use crate::probe::{self, Picks, source};
use crate::report::{self, ProbeConsole};
use crate::setup::venv;
use crate::spec::{Document, Loaded};

/// The name of the candidate in reports and baselines.
const CANDIDATE: &str = "python";
/// The folder of the store, within opcheck's cache.
const STORE: &str = "python-goldens";
/// Tests that draw new inputs in each run would fill any disk.
const MOST_STORED_BYTES: u64 = 2 << 30;

/// The store that all of a user's Python processes share.
#[derive(Default)]
pub struct SharedStore {
    has_grown: bool,
}

impl SharedStore {
    fn open() -> Option<Store> {
        let root = venv::cache().ok()?.join(STORE);
        Some(Store { root })
    }

    pub fn trim(&self) {
        if self.has_grown
            && let Some(store) = Self::open()
        {
            // Nobody is left to tell, and the next run tries again.
            let _ = store.trim(MOST_STORED_BYTES);
        }
    }
}

#[derive(Deserialize)]
struct Example {
    #[serde(flatten)]
    test: Test,
    spec: String,
    /// The candidate's address, whose module tells the caller which function is meant.
    kernel: String,
    repeat: NonZero<u32>,
    deny: Vec<Denial>,
    /// The kernel only gives back what a model's layer has computed.
    #[serde(default)]
    recorded: bool,
}

impl Example {
    fn document(&self) -> Result<Document, CliError> {
        Document::parse(Path::new("the options"), self.spec.clone()).map_err(CliError::Spec)
    }

    fn options(&self) -> check::Options {
        check::Options {
            repeat: self.repeat.get(),
            ..self.test.options()
        }
    }

    /// Without a store, goldens are held in memory.
    fn engine(
        &self,
        store: Option<Store>,
        open_cases: OpenCases,
        reporters: Vec<Box<dyn Reporter>>,
    ) -> Result<Engine, CliError> {
        let recording = RecorderOptions {
            denied: Config::find()?.denied(&self.deny),
            open_cases,
            ..RecorderOptions::since(Instant::now())
        };
        let options = WorkerOptions {
            timeout: TIMEOUT,
            echo: false,
            threads: None,
        };
        let mut address =
            Address::parse(&self.kernel, Path::new("")).map_err(ServeError::Address)?;
        address.label = CANDIDATE.into();
        let installed = Installed::in_caller();
        let mut backend = Backend::new(address, &installed, options);
        backend.is_recorded = self.recorded;
        let candidate = Candidate {
            backend,
            argument: None,
        };
        let references = References::new(Address::of(Framework::Torch), Path::new(""), options);
        let policy = match store {
            Some(_) => Policy::CacheTraced,
            None => Policy::Memory,
        };
        let unused = || Store {
            root: PathBuf::new(),
        };
        let goldens = Goldens::new(store.unwrap_or_else(unused), None, policy, references);
        let job = JobContext {
            checker: Checker::new(installed, goldens),
            candidates: vec![candidate],
            dual: None,
        };
        let expectations = ExpectationFiles::default();
        Ok(Engine::new(vec![job], &expectations, recording, reporters)?)
    }
}

#[derive(Deserialize)]
pub struct Check {
    #[serde(flatten)]
    example: Example,
    /// The name of the reference's function tells it from every other.
    may_store: bool,
    /// What the caller knows to be left out of the check.
    warnings: Vec<Warning>,
}

impl Check {
    pub fn run(self, shared: &mut SharedStore) -> Result<Reply, CliError> {
        let example = &self.example;
        let mut loaded = Loaded::from_documents(vec![Ok(example.document()?)]);
        let Some(mut case) = loaded.cases.pop().take_if(|_| loaded.errors.is_empty()) else {
            return Err(CliError::Specs(loaded.errors));
        };
        if case.calls == Calls::First {
            return Err(ServeError::FirstCall.into());
        }
        case.id.clone_from(&example.test.id);
        case.origin = example.test.file.as_ref().map(PathBuf::from);

        let store = self.may_store.then(SharedStore::open).flatten();
        let mut engine = example.engine(store, OpenCases::AreTrouble, Vec::new())?;
        let mut header = engine.header(&[], false)?;
        header.references.clear();
        engine.start(header, Some(1))?;
        let task = CaseTask {
            case: Arc::new(case),
            options: example.options(),
            on_failure: Arc::default(),
        };
        for trial in engine.try_all([task])? {
            let mut outcome = trial.outcome;
            outcome.warnings.extend(self.warnings.iter().cloned());
            shared.has_grown |= self.may_store && !outcome.cached;
            engine.record(outcome);
        }
        let mut run = engine.finish().run;
        let unused_rules = loaded
            .warnings
            .iter()
            .map(|warning| warning.message().to_owned());
        run.summary.notes.extend(unused_rules);
        Reply::of(&run, report::as_text(&run))
    }
}

#[derive(Deserialize)]
pub struct Probe {
    #[serde(flatten)]
    example: Example,
    dtypes: Vec<String>,
    seed: u64,
    /// In seconds.
    budget: Option<f64>,
}

impl Probe {
    pub fn run(self) -> Result<Reply, CliError> {
        let example = &self.example;
        let of_option = |option| move |source| ServeError::Value { option, source };
        let dtypes: Result<Vec<_>, _> =
            self.dtypes.iter().map(|name| values::dtype(name)).collect();
        let dtypes = dtypes.map_err(of_option("dtype"))?;
        let budget = self.budget.map(values::duration).transpose();
        let options = probe::Options {
            seed: self.seed,
            budget: budget.map_err(of_option("budget"))?,
            check: check::Options {
                measure: check::Measure::Nothing,
                ..example.options()
            },
            needs_verdict: true,
            exhaustive: false,
            // This only asks for a second process, and there can be none.
            is_users_kernel: false,
            saving: None,
        };
        let opened = source::open(example.document()?, &dtypes, DTYPES);
        let mut domain = opened.map_err(CliError::Spec)?.domains.swap_remove(0);
        domain.name.clone_from(&example.test.id);

        let (sender, printed) = mpsc::channel();
        let mut console = ProbeConsole::new(&[&domain.name]);
        console.sender = Some(sender);
        let mut engine = example.engine(None, OpenCases::AreCounted, vec![Box::new(console)])?;
        let mut header = engine.header(&[], false)?;
        if domain
            .pick(&Picks::new(), 0)
            .is_some_and(|drawn| drawn.case.reference.is_some())
        {
            header.references.clear();
        }
        header.seed = Some(self.seed);
        engine.start(header, None)?;
        probe::probe(&mut engine, &mut domain, &options)?;
        let mut run = engine.finish().run;
        for outcome in &mut run.outcomes {
            outcome.spec.clone_from(&example.test.file);
        }
        Reply::of(&run, printed.try_iter().collect())
    }
}
