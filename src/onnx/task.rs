//! An ONNX case as a task of the engine.

use std::sync::Arc;

use super::{Case, MODELS, Subject, attempt};
use crate::case::{Rule, Tolerances};
use crate::check::{Measure, Samples};
use crate::engine::{Contents, Rerun, Selectable, Task, TaskContext, flag, path_argument};
use crate::ops::bound::precision::Precision;
use crate::outcome::{Outcome, Status};
use crate::protocol::{CallError, CallErrorKind};
use crate::tensor::DType;

/// What a real model costs, where a node's case costs 1.
const MODEL_COST: u64 = 100;

/// Where the cases of a run are from.
#[derive(Debug, Clone, Copy, PartialEq)]
pub enum Origin {
    /// Folders that the user named.
    Folders,
    /// The onnx package's suite, as an earlier run exported it.
    StoredSuite,
    /// The same, as this run exported it.
    NewSuite,
}

pub struct OnnxTask {
    pub case: Case,
    pub subject: Subject,
    /// The name that upstream's patterns are searched in.
    pub name: String,
    /// Why those patterns skip it, if they do.
    pub left_out: Option<String>,
    pub origin: Origin,
    pub measure: Measure,
    pub rerun: Arc<Rerun>,
}

impl Selectable for OnnxTask {
    const LISTING: &str = "opcheck onnx --list";

    fn id(&self) -> &str {
        &self.case.id
    }

    fn tags(&self) -> &[String] {
        std::slice::from_ref(&self.case.kind)
    }

    fn cost(&self) -> u64 {
        if self.case.kind == MODELS {
            MODEL_COST
        } else {
            1
        }
    }

    fn describe(&self, contents: &mut Contents) {
        let checksum = self.case.checksum().map_err(|error| error.kind());
        contents.add("files", checksum);
    }
}

impl Task for OnnxTask {
    fn id(&self) -> &str {
        &self.case.id
    }

    fn name(&self) -> &str {
        &self.name
    }

    fn dtypes(&self) -> Vec<DType> {
        let names = self.subject.dtypes.iter();
        names.filter_map(|name| DType::parse(name)).collect()
    }

    fn blank_outcome(&self) -> Outcome {
        Outcome {
            id: self.case.id.clone(),
            op: self.subject.op(),
            dtype: self
                .subject
                .dtypes
                .first()
                .map(ToString::to_string)
                .unwrap_or_default(),
            operators: self.subject.operators.clone(),
            ..Outcome::default()
        }
    }

    fn left_out(&self) -> Option<String> {
        self.left_out.clone()
    }

    fn check(&self, context: TaskContext) -> Result<Outcome, CallError> {
        let backend = &mut context.candidate.backend;
        let mut outcome = self.blank_outcome();
        outcome.backend = backend.address.label.clone();
        // A case that cannot be read has no checksum, and `attempt` says what is wrong with it.
        outcome.golden = self.case.checksum().ok();
        outcome.cached = outcome.golden.is_some() && self.origin != Origin::NewSuite;

        let mut rules = Tolerances::default();
        for tolerances in context.tolerances {
            rules.overlay(tolerances);
        }
        // With no reference there is no bound, so `auto` leaves the case its own tolerance.
        let rule = |name: &str, dtype| match rules.of(name, dtype, Precision::default()) {
            Rule::Auto(_) => None,
            rule => Some(rule),
        };
        let blank = outcome.clone();
        let mut samples = Samples::default();
        let result = loop {
            let result = attempt(&self.case, backend, &rule, &mut outcome);
            if result.is_err() || outcome.status != Status::Pass {
                break result;
            }
            samples.add(&outcome.tensors);
            if !samples.wants_more(self.measure) {
                samples.describe(&mut outcome.tensors);
                break result;
            }
            outcome = blank.clone();
        };
        if let Err(error) = result {
            if error.kind == CallErrorKind::Setup {
                return Err(error);
            }
            // A refusal of a later data set must not hide a wrong answer to an earlier one.
            if outcome.status == Status::Fail {
                outcome.message = Some(error.message);
            } else {
                outcome.end(error);
            }
        }
        if outcome.status != Status::Pass {
            let argument = context.candidate.argument.as_deref();
            outcome.rerun = Some(self.rerun.command("onnx", &self.arguments(), argument));
        }
        Ok(outcome)
    }
}

impl OnnxTask {
    /// What selects this case alone.
    fn arguments(&self) -> String {
        if self.origin == Origin::Folders {
            return path_argument(&self.case.folder);
        }
        let case = flag("--case", &self.case.id);
        if self.case.kind == MODELS {
            case + " --models"
        } else {
            case
        }
    }
}
