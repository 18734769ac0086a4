//! The count of a run's statuses, and its exit status.

use std::collections::BTreeMap;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::{Outcome, Status, WarningKind};
use crate::base::words::count;
use crate::judge::TensorStatus;

/// What `--deny` can make a failure.
#[derive(Debug, Clone, Copy, PartialEq, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Denial {
    Weak,
    Unsupported,
    LayoutFallback,
    ForwardOnly,
    Stale,
    BlindGate,
    Delegated,
}

impl Denial {
    pub const ALL: [Self; 7] = [
        Self::Weak,
        Self::Unsupported,
        Self::LayoutFallback,
        Self::ForwardOnly,
        Self::Stale,
        Self::BlindGate,
        Self::Delegated,
    ];

    pub fn name(self) -> &'static str {
        match self {
            Self::Weak => "weak",
            Self::Unsupported => "unsupported",
            Self::LayoutFallback => "layout-fallback",
            Self::ForwardOnly => "forward-only",
            Self::Stale => "stale",
            Self::BlindGate => "blind-gate",
            Self::Delegated => "delegated",
        }
    }

    fn refuses(self, outcome: &Outcome) -> bool {
        match self {
            Self::Weak => outcome.has_warning(WarningKind::Weak),
            Self::Unsupported => outcome.status == Status::Unsupported,
            Self::LayoutFallback => outcome.has_warning(WarningKind::LayoutFallback),
            Self::ForwardOnly => outcome.has_warning(WarningKind::ForwardOnly),
            Self::Delegated => outcome.has_warning(WarningKind::Delegated),
            // A stored golden is used despite a warning only if it is stale, under `--frozen`.
            Self::Stale => outcome.cached && outcome.has_warning(WarningKind::Golden),
            // It refuses what the gate says, and no outcome.
            Self::BlindGate => false,
        }
    }
}

/// What a case without a verdict does to the exit status.
#[derive(Debug, Clone, Copy, Default, PartialEq)]
pub enum OpenCases {
    /// Somebody asked for each case, so one that was not checked is trouble.
    #[default]
    AreTrouble,
    /// The cases are generated, and a backend need not support them all.
    AreCounted,
}

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(into = "u8", from = "u8")]
pub enum Exit {
    #[default]
    Clean,
    /// Something was not checked.
    Trouble,
    Failure,
}

impl From<Exit> for u8 {
    fn from(exit: Exit) -> Self {
        match exit {
            Exit::Clean => 0,
            Exit::Failure => 1,
            Exit::Trouble => 2,
        }
    }
}

impl From<u8> for Exit {
    fn from(status: u8) -> Self {
        match status {
            0 => Self::Clean,
            1 => Self::Failure,
            _ => Self::Trouble,
        }
    }
}

#[derive(Debug, Clone, Default, Serialize, Deserialize, JsonSchema)]
pub struct Summary {
    pub counts: BTreeMap<Status, usize>,
    pub seconds: f64,
    /// The part of it that reading specs and starting the candidates took.
    pub start_seconds: f64,
    #[schemars(with = "u8")]
    pub exit: Exit,
    /// What decided the exit status, beyond the statuses of the cases.
    pub reasons: Vec<String>,
    /// Remarks that have no bearing on it.
    pub notes: Vec<String>,
}

impl Summary {
    pub fn of(outcomes: &[Outcome], denied: &[Denial], open_cases: OpenCases) -> Self {
        let mut summary = Self::default();
        for outcome in outcomes {
            *summary.counts.entry(outcome.status).or_default() += 1;
            if outcome.status.is_failure() {
                summary.exit = Exit::Failure;
            } else if outcome.status.is_open() && open_cases == OpenCases::AreTrouble {
                summary.exit = summary.exit.max(Exit::Trouble);
            }
        }
        for denial in denied {
            let refused = outcomes
                .iter()
                .filter(|outcome| denial.refuses(outcome))
                .count();
            if refused > 0 {
                let reason = format!(
                    "--deny {} refuses {}",
                    denial.name(),
                    count(refused, "case")
                );
                summary.raise(Exit::Failure, reason);
            }
        }
        let mut verdicts = outcomes.iter().flat_map(|outcome| &outcome.tensors);
        let compared = verdicts.any(|verdict| verdict.status != TensorStatus::Unchecked);
        if !compared && summary.exit != Exit::Failure {
            summary.raise(Exit::Trouble, "nothing was compared".into());
        }
        summary
    }

    pub fn raise(&mut self, exit: Exit, reason: String) {
        self.exit = self.exit.max(exit);
        self.reasons.push(reason);
    }
}
