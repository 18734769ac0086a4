//! What a run showed of each operator. These types are part of the JSON report.

use std::collections::{BTreeMap, BTreeSet};

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::outcome::{Outcome, Status, WarningKind};

/// For each value that was seen, whether every case that had it passed.
pub type Seen = BTreeMap<String, bool>;

#[derive(Debug, Clone, Default, Serialize, Deserialize, JsonSchema)]
pub struct Operator {
    pub backend: String,
    pub op: String,
    /// Every one of its cases ran and passed, and not all of them weakly.
    pub green: bool,
    pub passed: usize,
    /// How many of the passes were weak.
    pub weak: usize,
    /// Expected failures count here, or under `unsupported`, as any others do.
    pub failed: usize,
    pub unsupported: usize,
    /// With the cases that had no verdict, and those that the selection left out.
    pub skipped: usize,
    pub opsets: Seen,
    pub dtypes: Seen,
    pub attributes: BTreeMap<String, Seen>,
}

/// By backend, then by name. It is empty unless these are ONNX cases.
pub fn coverage(outcomes: &[Outcome]) -> Vec<Operator> {
    let mut all = BTreeMap::<_, Operator>::new();
    for outcome in outcomes {
        for (op, used) in &outcome.operators {
            let blank = || Operator {
                backend: outcome.backend.clone(),
                op: op.clone(),
                skipped: used.cases,
                ..Operator::default()
            };
            all.entry((&outcome.backend, op))
                .or_insert_with(blank)
                .count(used, outcome);
        }
    }
    all.into_values().collect()
}

impl Operator {
    fn count(&mut self, used: &Use, outcome: &Outcome) {
        let status = outcome.earned_status();
        match status {
            Status::Skip | Status::Unchecked => return,
            Status::Pass => self.passed += 1,
            Status::Unsupported => self.unsupported += 1,
            _ => self.failed += 1,
        }
        let passed = status == Status::Pass;
        let weak = outcome.has_warning(WarningKind::Weak);
        self.weak += usize::from(passed && weak);
        self.skipped = self.skipped.saturating_sub(1);
        self.green = self.passed > self.weak && self.failed + self.unsupported + self.skipped == 0;

        let note = |seen: &mut Seen, value: &dyn ToString| {
            *seen.entry(value.to_string()).or_insert(true) &= passed;
        };
        if let Some(opset) = &used.opset {
            note(&mut self.opsets, opset);
        }
        for dtype in &used.dtypes {
            note(&mut self.dtypes, dtype);
        }
        for (name, values) in &used.attributes {
            let seen = self.attributes.entry(name.clone()).or_default();
            for value in values {
                note(seen, value);
            }
        }
    }

    /// Whether any of its cases ran.
    pub fn was_tried(&self) -> bool {
        self.passed + self.failed + self.unsupported > 0
    }
}

/// How an ONNX case uses one operator.
#[derive(Debug, Clone, Default, Serialize, Deserialize, JsonSchema)]
pub struct Use {
    /// How many cases test the operator, whether or not they were selected.
    pub cases: usize,
    pub opset: Option<i64>,
    pub dtypes: BTreeSet<String>,
    pub attributes: BTreeMap<String, BTreeSet<String>>,
}
