//! What the runner tells its reporters.

use std::collections::BTreeSet;

use crate::gate::Gate;
use crate::outcome::{BackendInfo, Comparison, Header, Outcome, Summary};

pub enum Event<'a> {
    Started { header: &'a Header, cases: usize },
    CaseStarted { id: &'a str },
    CaseFinished { outcome: &'a Outcome },
    Finished { run: &'a Run },
}

/// A run that has ended.
pub struct Run {
    pub header: Header,
    pub outcomes: Vec<Outcome>,
    pub summary: Summary,
    pub gate: Option<Gate>,
    pub comparisons: Vec<Comparison>,
}

impl Run {
    /// Each candidate once, though merged shards may have run it on several devices.
    pub fn backends(&self) -> Vec<&BackendInfo> {
        let mut names = BTreeSet::new();
        self.header
            .candidates
            .iter()
            .filter(|party| names.insert(&party.name))
            .collect()
    }

    /// A probe's seed, or the first few among those of the cases.
    pub fn seeds(&self) -> String {
        let own = || self.outcomes.iter().map(|outcome| outcome.seed).collect();
        let seeds: BTreeSet<_> = self.header.seed.map_or_else(own, |seed| [seed].into());
        let shown: Vec<_> = seeds.iter().take(8).map(u64::to_string).collect();
        shown.join(", ")
            + if seeds.len() > shown.len() {
                ", …"
            } else {
                ""
            }
    }
}

/// One line that says what a reporter could not write.
pub type ReportError = Box<dyn std::error::Error + Send + Sync>;

pub trait Reporter {
    /// An error is one line that says what could not be written.
    fn on_event(&mut self, event: &Event) -> Result<(), ReportError>;
}

/// Tells every reporter, even after one has failed.
#[derive(Default)]
pub struct Audience {
    pub reporters: Vec<Box<dyn Reporter>>,
    pub errors: Vec<String>,
}

impl Audience {
    pub fn tell(&mut self, event: &Event) {
        self.errors
            .extend(self.reporters.iter_mut().filter_map(|reporter| {
                reporter
                    .on_event(event)
                    .err()
                    .map(|error| error.to_string())
            }));
    }
}
