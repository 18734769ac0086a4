//! Reporters: each listens to a run's events, and none knows of another.

mod console;
mod coverage;
mod failure;
mod folded;
mod gate;
mod html;
mod json;
mod junit;
mod layers;
mod markdown;
mod probe;
mod progress;
mod sides;
mod table;
pub mod text;

use std::path::{Path, PathBuf};

pub use console::{Console, Detail};
pub use json::{ReadError, Report, read, schema};
pub use probe::ProbeConsole;
pub use progress::{Progress, bar};

use crate::base::files::{self, WriteError};
use crate::base::words;
use crate::engine::{Event, ReportError, Reporter, Run};

type Render = fn(&Run) -> Result<String, ReportError>;

const FORMATS: &[(&str, Render)] = &[
    ("json", json::render),
    ("xml", junit::render),
    ("md", markdown::render),
    ("html", html::render),
];

/// All that the console prints of a run.
pub fn as_text(run: &Run) -> String {
    console::header(&run.header) + &console::results(run, Detail::Full)
}

/// What the console prints of a run as a whole: the gate's findings, and the summary.
pub fn as_summary(run: &Run) -> String {
    let changes = run
        .gate
        .as_ref()
        .map(|found| gate::changes(found, run.backends().len() > 1));
    changes.unwrap_or_default() + &console::summary(run) + &console::closing(run)
}

/// Whether this report shows pictures of the failures.
pub fn is_page(path: &Path) -> bool {
    path.extension()
        .is_some_and(|extension| extension.eq_ignore_ascii_case("html"))
}

/// A report in the format that its name's extension says.
pub struct File {
    path: PathBuf,
    render: Render,
}

#[derive(Debug, thiserror::Error)]
pub enum FileError {
    #[error("the name of the report {} must end in {}", .0.display(), extensions())]
    Extension(PathBuf),
    #[error(transparent)]
    Write(#[from] WriteError),
}

fn extensions() -> String {
    words::list(
        FORMATS.iter().map(|(extension, _)| format!(".{extension}")),
        "or",
    )
}

impl File {
    /// Refuses now what could not be written when the run is over.
    pub fn new(path: &Path) -> Result<Self, FileError> {
        let extension = path.extension().unwrap_or_default();
        let format = FORMATS
            .iter()
            .find(|(known, _)| extension.eq_ignore_ascii_case(known));
        let Some(&(_, render)) = format else {
            return Err(FileError::Extension(path.into()));
        };
        files::check_writable(path)?;
        Ok(Self {
            path: path.into(),
            render,
        })
    }
}

impl Reporter for File {
    fn on_event(&mut self, event: &Event) -> Result<(), ReportError> {
        if let Event::Finished { run } = event {
            let text = (self.render)(run)?;
            files::write(&self.path, text.as_bytes())?;
        }
        Ok(())
    }
}
