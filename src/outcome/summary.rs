//! The count of a run's statuses, and its exit status.

use std::collections::BTreeMap;

use clap::ValueEnum;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::{Outcome, Status, WarningKind};
use crate::base::words::count;
use crate::judge::TensorStatus;

/// What `--deny` can make a failure.
#[derive(Debug, Clone, Copy, PartialEq, ValueEnum, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Denial {
    Weak,
    Unsupported,
    LayoutFallback,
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
        [Self::Clean, Self::Failure]
            .get(usize::from(status))
            .copied()
            .unwrap_or(Self::Trouble)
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
    /// With `lenient`, as in a probe, cases without a verdict are only counted.
    pub fn of(outcomes: &[Outcome], denied: &[Denial], lenient: bool, seconds: f64) -> Self {
        let mut summary = Self {
            seconds,
            ..Self::default()
        };
        for Outcome { status, .. } in outcomes {
            *summary.counts.entry(*status).or_default() += 1;
            summary.exit = summary.exit.max(match status {
                status if status.is_failure() => Exit::Failure,
                status if status.is_open() && !lenient => Exit::Trouble,
                _ => Exit::Clean,
            });
        }
        for denial in denied {
            let warns = |outcome: &Outcome, kind| {
                outcome.warnings.iter().any(|warning| warning.kind == kind)
            };
            let hits = outcomes.iter().filter(|outcome| match denial {
                Denial::Weak => warns(outcome, WarningKind::Weak),
                Denial::LayoutFallback => warns(outcome, WarningKind::LayoutFallback),
                Denial::Unsupported => outcome.status == Status::Unsupported,
            });
            if let (hits @ 1.., Some(name)) = (hits.count(), denial.to_possible_value()) {
                summary.raise(
                    Exit::Failure,
                    format!("--deny {} refuses {}", name.get_name(), count(hits, "case")),
                );
            }
        }
        let compared = outcomes
            .iter()
            .flat_map(|outcome| &outcome.tensors)
            .any(|tensor| tensor.status != TensorStatus::Unchecked);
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
