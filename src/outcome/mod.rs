//! What became of a case, and of a run. These types are the JSON report.

mod comparison;
mod coverage;
mod header;
mod summary;

use std::collections::BTreeMap;
use std::fmt;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

pub use comparison::{Comparison, Level, Pair};
pub use coverage::{Operator, Seen, Use, coverage};
pub use header::{BackendInfo, Header, Scope, Shard};
pub use summary::{Denial, Exit, OpenCases, Summary};

use crate::judge::{Figure, Judged, Verdict};
use crate::protocol::{CallError, CallErrorKind};
use crate::tensor::TensorName;

#[derive(
    Debug,
    Clone,
    Copy,
    Default,
    PartialEq,
    Eq,
    PartialOrd,
    Ord,
    Hash,
    Serialize,
    Deserialize,
    JsonSchema,
)]
#[serde(rename_all = "snake_case")]
pub enum Status {
    Pass,
    Xfail,
    Skip,
    Fail,
    Error,
    Crash,
    Timeout,
    Xpass,
    Unsupported,
    #[default]
    Unchecked,
}

impl Status {
    /// Whether the kernel is to blame.
    pub fn is_failure(self) -> bool {
        matches!(
            self,
            Self::Fail | Self::Error | Self::Crash | Self::Timeout | Self::Xpass
        )
    }

    /// Whether the kernel was found right or wrong, and no expectation has changed that.
    pub fn is_verdict(self) -> bool {
        self == Self::Pass || self.is_failure()
    }

    /// Whether the case went without a verdict that nobody had waived.
    pub fn is_open(self) -> bool {
        matches!(self, Self::Unsupported | Self::Unchecked)
    }
}

/// The name that serde gives a variant.
fn name(value: &impl Serialize, f: &mut fmt::Formatter<'_>) -> fmt::Result {
    let value = serde_json::to_value(value).map_err(|_| fmt::Error)?;
    f.pad(value.as_str().unwrap_or_default())
}

impl fmt::Display for Status {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        name(self, f)
    }
}

#[derive(Debug, Clone, Copy, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "kebab-case")]
pub enum WarningKind {
    /// The check could not have failed.
    Weak,
    /// The kernel got the plain layout, because the backend lacks the one that was asked for.
    LayoutFallback,
    /// The rule let gross errors through.
    Outliers,
    /// The framework or the reference has no gradients.
    ForwardOnly,
    /// The golden was damaged or stale, or could not be stored.
    Golden,
    /// An expectation has replaced the spec's tolerance.
    Tolerance,
    /// The reference is less precise than float64, so `auto` allows for its errors too.
    Reference,
    /// A problem's solution calls nothing but the reference's own ops.
    Delegated,
}

impl fmt::Display for WarningKind {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        name(self, f)
    }
}

#[derive(Debug, Clone, Serialize, Deserialize, JsonSchema)]
pub struct Warning {
    pub kind: WarningKind,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub tensor: Option<String>,
    pub message: String,
}

#[derive(Debug, Clone, Copy, Default, Serialize, Deserialize, JsonSchema)]
pub struct Times {
    pub forward_ms: f64,
    pub backward_ms: Option<f64>,
}

#[derive(Debug, Clone, Copy, Default, Serialize, Deserialize, JsonSchema)]
pub struct Timings {
    pub candidate: Option<Times>,
    pub reference: Option<Times>,
    /// Whether these are medians after a warm-up, rather than single runs.
    pub warmed_up: bool,
    pub phases: Phases,
}

/// Where opcheck's own time went.
#[derive(Debug, Clone, Copy, Default, Serialize, Deserialize, JsonSchema)]
pub struct Phases {
    /// Verifying the golden, or making it.
    pub golden_ms: f64,
    /// Generating the inputs, with their checksums.
    pub inputs_ms: f64,
    /// The call, less the kernel: mapping inputs and copying results out.
    pub worker_ms: f64,
    pub judge_ms: f64,
}

#[derive(Debug, Clone, Copy, Serialize, Deserialize, JsonSchema)]
pub struct Repeats {
    pub runs: u32,
    pub failed: u32,
    pub identical: bool,
}

/// A tensor that was due, and needs no verdict.
#[derive(Debug, Clone, Serialize, Deserialize, JsonSchema)]
pub struct Waiver {
    #[schemars(with = "String")]
    pub tensor: TensorName,
    pub reason: String,
}

/// A further call that a case's `may_alias` or `invariant` asks for.
#[derive(Debug, Clone, PartialEq)]
pub enum Circumstance {
    /// The input's tensor is passed for the output buffer too.
    Aliased { buffer: String, input: String },
    /// The batched inputs hold these of their rows.
    Batch {
        batched: Vec<String>,
        rows: Vec<usize>,
    },
}

#[derive(Debug, Clone, Serialize, Deserialize, JsonSchema)]
pub struct Layer {
    /// How many calls it lies within.
    pub depth: usize,
    /// The relative RMS difference of its first result from that of the whole reference model.
    pub drift: Option<Figure>,
}

/// Hashes of what the kernel was given, by which the gate knows a case again.
#[derive(Debug, Clone, Serialize, Deserialize, JsonSchema)]
pub struct InputHashes {
    /// Of the attributes and the input tensors.
    pub forward: String,
    /// Of the upstream gradients, if there was a backward pass.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub upstream: Option<String>,
}

impl InputHashes {
    pub const DIGITS: usize = 16;
}

#[derive(Debug, Clone, Default, Serialize, Deserialize, JsonSchema)]
pub struct Outcome {
    pub id: String,
    pub op: String,
    pub backend: String,
    pub status: Status,
    pub dtype: String,
    pub seed: u64,
    /// The spec file.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub spec: Option<String>,
    /// The golden's key, once there is a golden.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub golden: Option<String>,
    /// The keys of other goldens that serve the same inputs. Version 1 of the baseline names a case
    /// by whichever it was run with.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub other_goldens: Vec<String>,
    pub cached: bool,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub inputs: Option<InputHashes>,
    /// Why there are no results, in one line.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub message: Option<String>,
    /// A traceback, or the end of the worker's stderr.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub detail: Option<String>,
    /// Why it is skipped or expected to fail, or the error that met its `raises`.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub reason: Option<String>,
    pub warnings: Vec<Warning>,
    pub tensors: Vec<Verdict>,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub waived: Vec<Waiver>,
    pub time: Timings,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub repeat: Option<Repeats>,
    /// The command that runs this case alone, if it did not pass.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub rerun: Option<String>,
    /// The stand-alone script that shows the failure.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub script: Option<String>,
    /// The folder that holds its tensors.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub dump: Option<String>,
    /// Of a probe's finding: what it takes to make the kernel fail.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub trigger: Option<String>,
    /// Of a call within a model: its place there.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub layer: Option<Layer>,
    /// Of an ONNX case: the operators that it tests.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub operators: BTreeMap<String, Use>,
    /// It is skipped by `--include` or `--exclude`, so the gate takes it as not selected.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub left_out: bool,
    /// Set by [`Self::expect_failure`].
    #[serde(skip)]
    pub status_before_xfail: Option<Status>,
    /// The further call that failed, if the case's own passed.
    #[serde(skip)]
    pub circumstance: Option<Circumstance>,
    /// The error may be the kernel's way to turn the case down.
    #[serde(skip)]
    pub may_be_refusal: bool,
}

impl Outcome {
    pub fn warn(&mut self, kind: WarningKind, tensor: Option<&str>, message: impl Into<String>) {
        self.warnings.push(Warning {
            kind,
            tensor: tensor.map(Into::into),
            message: message.into(),
        });
    }

    /// Adds a tensor's verdict, with the judge's warnings about it.
    pub fn add(&mut self, judged: Judged) {
        let name = judged.verdict.name.as_str();
        if let Some(message) = judged.weak {
            self.warn(WarningKind::Weak, Some(name), message);
        }
        if let Some(message) = judged.outliers {
            self.warn(WarningKind::Outliers, Some(name), message);
        }
        self.tensors.push(judged.verdict);
    }

    pub fn waive(&mut self, tensor: &TensorName, reason: &str) {
        self.waived.push(Waiver {
            tensor: tensor.clone(),
            reason: reason.into(),
        });
    }

    /// Waives the gradients of these inputs, and warns of it.
    pub fn waive_gradients(&mut self, inputs: &[String], reason: &str) {
        for input in inputs {
            self.waive(&TensorName::gradient(input), reason);
        }
        let message = format!("gradients were not checked: {reason}");
        self.warn(WarningKind::ForwardOnly, None, message);
    }

    pub fn has_warning(&self, kind: WarningKind) -> bool {
        self.warnings.iter().any(|warning| warning.kind == kind)
    }

    /// Turns a pass into `xpass`, and what the kernel is to answer for into `xfail`. An unchecked
    /// case stays so, since it shows nothing about the kernel.
    pub fn expect_failure(&mut self, reason: String) {
        let status = self.status;
        if status == Status::Unchecked {
            return;
        }
        self.status_before_xfail = Some(status);
        self.reason = Some(reason);
        if status == Status::Pass {
            self.status = Status::Xpass;
            return;
        }
        self.status = Status::Xfail;
        self.message = Some(match &self.message {
            Some(message) => format!("{status}: {message}"),
            None => status.to_string(),
        });
    }

    /// The status that the case earned, whatever was expected of it.
    pub fn earned_status(&self) -> Status {
        self.status_before_xfail.unwrap_or(self.status)
    }

    /// Completes an outcome that was read from a report. Version 1 of the report keeps the status
    /// of an expected failure nowhere but at the start of its message.
    pub fn restore_after_reading(&mut self) {
        self.status_before_xfail = match self.status {
            Status::Xpass => Some(Status::Pass),
            Status::Xfail => {
                let message = self.message.as_deref().unwrap_or_default();
                let word = message.split(':').next().unwrap_or_default();
                Some(serde_json::from_value(word.into()).unwrap_or(Status::Fail))
            }
            _ => None,
        };
    }

    /// Ends the case on a call of the candidate that gave no results.
    pub fn end(&mut self, error: CallError) {
        self.status = match error.kind {
            CallErrorKind::Unsupported => Status::Unsupported,
            CallErrorKind::Error => Status::Error,
            CallErrorKind::Crash => Status::Crash,
            CallErrorKind::Timeout => Status::Timeout,
            CallErrorKind::Unavailable | CallErrorKind::Setup => Status::Unchecked,
        };
        self.may_be_refusal = self.status == Status::Error && error.may_be_refusal;
        self.message = Some(error.message);
        self.set_detail(error.detail);
    }

    pub fn set_detail(&mut self, detail: String) {
        self.detail = (!detail.is_empty()).then_some(detail);
    }
}
