//! What the runner tells its reporters.

use super::{Header, Outcome, Summary};

pub enum Event<'a> {
    Started { header: &'a Header, cases: usize },
    CaseStarted(&'a str),
    CaseFinished(&'a Outcome),
    Finished(&'a Run),
}

/// A run that has ended.
pub struct Run {
    pub header: Header,
    pub outcomes: Vec<Outcome>,
    pub summary: Summary,
}

pub trait Reporter {
    /// An error is one line that says what could not be written.
    fn hear(&mut self, event: &Event) -> Result<(), String>;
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
            .extend(self.reporters.iter_mut().filter_map(|reporter| reporter.hear(event).err()));
    }
}
