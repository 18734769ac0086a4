//! The task of checking a [`Case`] against its golden, and of leaving files about its failure.

use std::borrow::Cow;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use super::{ReportError, Rerun, Task, TaskContext};
use crate::case::Case;
use crate::check::{self, Options, Timed};
use crate::outcome::{Outcome, Status};
use crate::protocol::CallError;
use crate::repro::{self, ReproError};
use crate::tensor::DType;

pub struct CaseTask {
    pub case: Arc<Case>,
    pub options: Options,
    pub on_failure: Arc<FailureOutput>,
}

/// What a case that does not pass leaves behind.
#[derive(Debug, Default)]
pub struct FailureOutput {
    /// The folder for its tensors.
    pub dumps: Option<PathBuf>,
    /// The folder for its stand-alone script.
    pub scripts: Option<PathBuf>,
    /// How to spell the command that runs it alone.
    pub rerun: Option<Rerun>,
}

impl Task for CaseTask {
    fn id(&self) -> &str {
        &self.case.id
    }

    fn name(&self) -> &str {
        &self.case.id
    }

    fn dtypes(&self) -> Vec<DType> {
        let inputs = self.case.inputs.values().map(|input| input.source.dtype);
        inputs.chain([self.case.dtype]).collect()
    }

    fn blank_outcome(&self) -> Outcome {
        check::blank_outcome(&self.case)
    }

    fn unverified_rules(&self) -> Vec<&str> {
        let mut names: Vec<_> = self.case.terms.tolerances.tensor_names().collect();
        // A spec's names were checked when it was read, but only the reference can tell how many
        // outputs a custom op has.
        if self.case.origin.is_some() {
            let has_unknown_outputs = self.case.tensor_names().is_none();
            names.retain(|name| has_unknown_outputs && name.starts_with("output"));
        }
        names
    }

    fn bytes(&self) -> usize {
        self.case.bytes(true).total()
    }

    fn read_ahead(&self) -> Option<Arc<Case>> {
        // A kernel that is being timed has the cores to itself.
        (self.options.timed == Timed::Nothing).then(|| Arc::clone(&self.case))
    }

    fn check(&self, context: TaskContext) -> Result<Outcome, CallError> {
        let TaskContext {
            checker,
            candidate,
            tolerances,
            mut results,
            write_errors,
        } = context;
        let mut case = Cow::Borrowed(&*self.case);
        for tolerances in tolerances {
            case.to_mut().terms.tolerances.overlay(tolerances);
        }
        let backend = &mut candidate.backend;
        let label = backend.address.label.clone();
        // With several candidates, each has a folder of its own.
        let subfolder = results.is_some().then(|| repro::stem(&label));
        let folder = |root: &Path| match &subfolder {
            Some(subfolder) => root.join(subfolder),
            None => root.into(),
        };

        let mut dumped = None;
        let mut outcome = checker.check(
            &case,
            backend,
            self.options,
            &mut |attempt, answer, outcome| {
                if let Some(results) = &mut results
                    && let Some(answer) = answer
                {
                    results.add(&label, attempt, answer);
                }
                if outcome.status.is_failure()
                    && let Some(root) = &self.on_failure.dumps
                {
                    dumped = Some(repro::dump(&folder(root), attempt, answer));
                }
            },
        )?;

        if outcome.status != Status::Pass
            && let Some(rerun) = &self.on_failure.rerun
            && let Some(spec) = &case.origin
        {
            let argument = candidate.argument.as_deref();
            outcome.rerun =
                Some(rerun.of_spec(spec, Some(&case.id), argument, self.options.repeat));
        }
        if let Some(dumped) = dumped {
            outcome.dump = path_or_error(dumped, write_errors);
        }
        if outcome.status.is_failure()
            && let Some(root) = &self.on_failure.scripts
        {
            let script = repro::script(
                &folder(root),
                &case,
                &outcome,
                backend,
                &mut checker.goldens,
                &checker.installed,
                self.options,
            );
            if let Some(written) = script.transpose() {
                outcome.script = path_or_error(written, write_errors);
            }
        }
        Ok(outcome)
    }
}

fn path_or_error(
    written: Result<PathBuf, ReproError>,
    errors: &mut Vec<ReportError>,
) -> Option<String> {
    match written {
        Ok(path) => Some(path.to_string_lossy().into()),
        Err(error) => {
            errors.push(error.into());
            None
        }
    }
}
