//! One job: its workers, and how it checks one task on each of its candidates.

use std::sync::{Arc, OnceLock};

use super::ReportError;
use super::rule_use::RuleUse;
use crate::backend::Backend;
use crate::case::{Case, Tolerances};
use crate::check::{Checker, ResultSet};
use crate::gate::expect::{Expectations, ExpectedStatus, ToleranceOverride};
use crate::outcome::{BackendInfo, Comparison, Level, Outcome, Status, WarningKind};
use crate::protocol::CallError;
use crate::tensor::DType;

/// A case as the engine sees it, whether it came from a spec, a probe or an ONNX suite.
pub trait Task: Send + Sync {
    fn id(&self) -> &str;

    /// What the patterns of expectations are searched in.
    fn name(&self) -> &str;

    /// The dtypes that an expectation's `when` is tested on.
    fn dtypes(&self) -> Vec<DType>;

    /// Its outcome as far as that is known before it runs, with no backend named.
    fn blank_outcome(&self) -> Outcome;

    /// Why it is listed as skipped whatever the expectations say, if it is.
    fn left_out(&self) -> Option<String> {
        None
    }

    /// The names in its own tolerances of which only a run can tell whether they name a tensor.
    fn unverified_rules(&self) -> Vec<&str> {
        Vec::new()
    }

    /// About the bytes of its tensors, so that jobs do not run out of memory together.
    fn bytes(&self) -> usize {
        0
    }

    /// The case whose golden may be opened while earlier tasks run.
    fn read_ahead(&self) -> Option<Arc<Case>> {
        None
    }

    /// An error ends the run, so it is only for what would stop every other task too.
    fn check(&self, context: TaskContext) -> Result<Outcome, CallError>;
}

/// What a task is given for its check on one candidate.
pub struct TaskContext<'a> {
    pub checker: &'a mut Checker,
    pub candidate: &'a mut Candidate,
    /// The expectations' tolerances, in the order in which they are laid over the case's.
    pub tolerances: &'a [Tolerances],
    /// Where its results go, if there are several candidates to compare.
    pub results: Option<&'a mut ResultSet>,
    /// Where it notes a file that it could not write.
    pub write_errors: &'a mut Vec<ReportError>,
}

pub struct Candidate {
    pub backend: Backend,
    /// The name by which a command asks for it, unless it is the default.
    pub argument: Option<String>,
}

/// The workers of one job.
pub struct JobContext {
    pub checker: Checker,
    pub candidates: Vec<Candidate>,
    /// The level of the dual benchmark that the other candidates have to meet against the first.
    pub dual: Option<Level>,
}

/// A task, with what is expected of it on each candidate.
pub struct Work {
    pub task: Box<dyn Task>,
    pub plans: Vec<Plan>,
}

/// What is expected of one task on one candidate.
#[derive(Default)]
pub struct Plan {
    backend: String,
    skip: Option<Skip>,
    pub xfail: Option<String>,
    tolerances: Vec<Tolerances>,
    tolerance_reasons: Vec<String>,
}

struct Skip {
    reason: String,
    /// The selection asked for it, and not an expectation.
    left_out: bool,
}

/// What came of a [`Work`].
#[derive(Default)]
pub struct Done {
    /// One for each candidate.
    pub results: Vec<Result<Outcome, CallError>>,
    pub comparisons: Vec<Comparison>,
    pub write_errors: Vec<ReportError>,
}

impl Plan {
    fn new(task: &dyn Task, expectations: &Expectations, candidate: &BackendInfo) -> Self {
        let mut plan = Self {
            backend: candidate.name.clone(),
            ..Self::default()
        };
        if let Some(reason) = task.left_out() {
            plan.skip = Some(Skip {
                reason,
                left_out: true,
            });
            return plan;
        }
        let expected = expectations.for_case(task.name(), &task.dtypes(), candidate);
        match expected.status {
            Some(ExpectedStatus {
                status: Status::Skip,
                reason,
            }) => {
                plan.skip = Some(Skip {
                    reason,
                    left_out: false,
                });
            }
            Some(ExpectedStatus { reason, .. }) => plan.xfail = Some(reason),
            None => {}
        }
        for ToleranceOverride { tolerances, reason } in expected.overrides {
            plan.tolerances.push(tolerances);
            plan.tolerance_reasons.push(reason);
        }
        plan
    }

    pub fn skips(&self) -> bool {
        self.skip.is_some()
    }
}

impl Work {
    pub fn new(
        task: Box<dyn Task>,
        expectations: &Expectations,
        candidates: &[BackendInfo],
    ) -> Self {
        let plans = candidates
            .iter()
            .map(|candidate| Plan::new(&*task, expectations, candidate))
            .collect();
        Self { task, plans }
    }

    /// Notes which of the tolerances that it was checked under have applied.
    pub(super) fn note_rules(&self, plan: &Plan, outcome: &Outcome, rule_use: &mut RuleUse) {
        let spec = outcome.spec.as_deref().unwrap_or("the spec");
        rule_use.add(spec, self.task.unverified_rules().into_iter(), outcome);
        for (tolerances, reason) in plan.tolerances.iter().zip(&plan.tolerance_reasons) {
            let origin = format!("the expectation `{reason}`");
            rule_use.add(&origin, tolerances.tensor_names(), outcome);
        }
    }

    pub fn blank_outcome(&self, plan: &Plan) -> Outcome {
        Outcome {
            backend: plan.backend.clone(),
            ..self.task.blank_outcome()
        }
    }
}

impl JobContext {
    /// `halt` is shared by all jobs. Once it holds an error, no further kernel is called.
    pub(super) fn run(&mut self, work: &Work, halt: &OnceLock<CallError>) -> Done {
        let mut done = Done::default();
        let mut results = (self.candidates.len() > 1).then(ResultSet::default);
        for (candidate, plan) in self.candidates.iter_mut().zip(&work.plans) {
            if let Some(skip) = &plan.skip {
                done.results.push(Ok(Outcome {
                    status: Status::Skip,
                    reason: Some(skip.reason.clone()),
                    left_out: skip.left_out,
                    ..work.blank_outcome(plan)
                }));
                continue;
            }
            if let Some(error) = halt.get() {
                done.results.push(Err(error.clone()));
                continue;
            }
            let mut result = work.task.check(TaskContext {
                checker: &mut self.checker,
                candidate,
                tolerances: &plan.tolerances,
                results: results.as_mut(),
                write_errors: &mut done.write_errors,
            });
            match &mut result {
                Ok(outcome) => {
                    for reason in &plan.tolerance_reasons {
                        outcome.warn(WarningKind::Tolerance, None, reason);
                    }
                }
                Err(error) => {
                    halt.get_or_init(|| error.clone());
                }
            }
            done.results.push(result);
        }
        if let Some(results) = results {
            let benchmark = &self.candidates[0].backend.address.label;
            done.comparisons = results.comparisons(work.task.id(), benchmark, self.dual);
        }
        done
    }
}
