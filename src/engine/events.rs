//! What the engine tells its reporters.

use std::collections::BTreeSet;

use serde::Serialize;

use crate::gate::Gate;
use crate::outcome::{BackendInfo, Comparison, Header, Outcome, Summary};

/// How many of the cases' seeds a report names.
const SEEDS_SHOWN: usize = 8;

/// `Started` comes first and `Finished` last. Cases finish in the order of their stream, whatever
/// the number of jobs.
#[derive(Serialize)]
#[serde(tag = "event", rename_all = "snake_case")]
pub enum Event<'a> {
    Started {
        header: &'a Header,
        /// The number of outcomes to come, if it is known.
        cases: Option<usize>,
    },
    /// The engine is now waiting for this case.
    CaseStarted {
        id: &'a str,
    },
    CaseFinished {
        outcome: &'a Outcome,
    },
    /// A probe has tried this many cases of an op so far.
    Searching {
        name: &'a str,
        cases: usize,
    },
    /// A probe is done with an op.
    SearchFinished {
        search: &'a Search,
    },
    Finished {
        run: &'a Run,
    },
}

/// A run that has ended.
#[derive(Serialize)]
pub struct Run {
    pub header: Header,
    pub outcomes: Vec<Outcome>,
    pub summary: Summary,
    pub gate: Option<Gate>,
    pub comparisons: Vec<Comparison>,
}

/// What a probe made of one op, or of one spec.
#[derive(Serialize)]
pub struct Search {
    pub name: String,
    /// The generated cases.
    pub outcomes: Vec<Outcome>,
    pub findings: Vec<Finding>,
    /// Why the search ended before every pair of levels had met, if it did.
    pub cut_short: Option<&'static str>,
    /// What else was not tried, and what was measured.
    pub notes: Vec<String>,
    pub seconds: f64,
}

/// One fault that a probe found, as its minimal case.
#[derive(Serialize)]
pub struct Finding {
    pub outcome: Outcome,
    /// How many of the generated cases it accounts for.
    pub cases: usize,
    /// The case as a spec, with long lists of values left out.
    pub spec: String,
}

impl Run {
    /// Each candidate once, though merged shards may have run it on several devices.
    pub fn backends(&self) -> Vec<&BackendInfo> {
        let mut names = BTreeSet::new();
        let candidates = self.header.candidates.iter();
        candidates
            .filter(|candidate| names.insert(&candidate.name))
            .collect()
    }

    /// A probe's seed, or else the first few among those of the cases.
    pub fn seeds(&self) -> String {
        if let Some(seed) = self.header.seed {
            return seed.to_string();
        }
        let seeds: BTreeSet<_> = self.outcomes.iter().map(|outcome| outcome.seed).collect();
        let mut shown: Vec<_> = seeds.iter().take(SEEDS_SHOWN).map(u64::to_string).collect();
        if seeds.len() > SEEDS_SHOWN {
            shown.push("…".into());
        }
        shown.join(", ")
    }
}

/// Says in one line what could not be written. The engine cannot know its reporters' error types.
pub type ReportError = Box<dyn std::error::Error + Send + Sync>;

pub trait Reporter {
    fn on_event(&mut self, event: &Event) -> Result<(), ReportError>;
}
