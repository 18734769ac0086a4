//! Progress on stderr: a bar on a terminal, and a line for each case in a pipe.

use indicatif::{ProgressBar, ProgressFinish, ProgressStyle};

use super::text;
use crate::base::words::printable;
use crate::engine::{Event, ReportError, Reporter};

/// Hidden unless stderr is a terminal.
pub fn bar(steps: usize) -> ProgressBar {
    let style = ProgressStyle::with_template("{bar:24} {pos}/{len} {elapsed} {wide_msg}");
    let style = style.unwrap_or_else(|_| ProgressStyle::default_bar());
    let bar = ProgressBar::new(steps as u64)
        .with_style(style)
        .with_finish(ProgressFinish::AndClear);
    if !bar.is_hidden() {
        bar.enable_steady_tick(std::time::Duration::from_millis(500));
    }
    bar
}

#[derive(Default)]
pub struct Progress(Option<ProgressBar>);

impl Reporter for Progress {
    fn on_event(&mut self, event: &Event) -> Result<(), ReportError> {
        match (event, &self.0) {
            (Event::Started { cases, .. }, _) => self.0 = Some(bar(*cases)),
            (Event::CaseStarted { id }, Some(bar)) => bar.set_message(printable(id)),
            (Event::CaseFinished { outcome }, Some(bar)) => {
                bar.inc(1);
                if bar.is_hidden() && !outcome.left_out {
                    let (done, all) = (bar.position(), bar.length().unwrap_or(0));
                    text::eprint(&format!(
                        "[{done}/{all}] {} {}\n",
                        outcome.status,
                        printable(&outcome.id)
                    ));
                }
            }
            _ => self.0 = None,
        }
        Ok(())
    }
}
