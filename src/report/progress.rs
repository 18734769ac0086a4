//! Progress on stderr: a bar on a terminal, and a line for each case in a pipe.

use std::time::Duration;

use indicatif::{ProgressBar, ProgressFinish, ProgressStyle};

use super::{Detail, text};
use crate::base::words::printable;
use crate::engine::{Event, ReportError, Reporter};
use crate::outcome::Outcome;

/// The bar is hidden unless stderr is a terminal.
pub fn bar(steps: usize) -> ProgressBar {
    let style =
        ProgressStyle::with_template("{bar:24} {pos}/{len} {elapsed} {prefix:.red}{wide_msg}");
    let style = style.unwrap_or_else(|_| ProgressStyle::default_bar());
    let bar = ProgressBar::new(steps as u64)
        .with_style(style)
        .with_finish(ProgressFinish::AndClear);
    if !bar.is_hidden() {
        bar.enable_steady_tick(Duration::from_millis(500));
    }
    bar
}

pub struct Progress {
    bar: Option<ProgressBar>,
    detail: Detail,
}

impl Progress {
    pub fn new(detail: Detail) -> Self {
        Self { bar: None, detail }
    }
}

impl Reporter for Progress {
    fn on_event(&mut self, event: &Event) -> Result<(), ReportError> {
        match (event, &self.bar) {
            (Event::Started { cases, .. }, _) => self.bar = cases.map(bar),
            (Event::CaseStarted { id }, Some(bar)) => bar.set_message(printable(id)),
            (Event::CaseFinished { outcome }, Some(bar)) => advance(bar, outcome, self.detail),
            (Event::Finished { .. }, _) => self.bar = None,
            _ => {}
        }
        Ok(())
    }
}

fn advance(bar: &ProgressBar, outcome: &Outcome, detail: Detail) {
    bar.inc(1);
    if outcome.status.is_failure() && bar.prefix().is_empty() {
        // The first failure stays in sight while the run goes on.
        bar.set_prefix(format!(
            "{} {}; now ",
            outcome.status,
            printable(&outcome.id)
        ));
    }
    if bar.is_hidden() && !outcome.left_out && detail != Detail::Quiet {
        let done = bar.position();
        let all = bar.length().unwrap_or(0);
        let id = printable(&outcome.id);
        text::eprint(&format!("[{done}/{all}] {} {id}\n", outcome.status));
    }
}
