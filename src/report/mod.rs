//! Reporters: each listens to a run's events, and none knows of another.

mod console;
mod coverage;
mod failure;
mod gate;
mod html;
mod json;
mod junit;
mod markdown;
mod probe;
mod progress;
mod sides;
mod table;
pub mod text;

use std::path::{Path, PathBuf};

pub use console::{Console, header};
pub use json::{read, schema};
pub use probe::{finding, probe_summary, probed};
pub use progress::{Progress, bar};

use crate::base::files;
use crate::engine::{Event, ReportError, Reporter, Run};

type Render = fn(&Run) -> Result<String, String>;

const FORMATS: &[(&str, Render)] = &[
    ("json", json::render),
    ("xml", junit::render),
    ("md", markdown::render),
    ("html", html::render),
];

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

impl File {
    /// Refuses now what could not be written when the run is over.
    pub fn new(path: &Path) -> Result<Self, String> {
        let extension = path.extension().unwrap_or_default();
        let Some(&(_, render)) = FORMATS
            .iter()
            .find(|format| extension.eq_ignore_ascii_case(format.0))
        else {
            let known = crate::base::words::list(
                FORMATS.iter().map(|format| format!(".{}", format.0)),
                "or",
            );
            return Err(format!(
                "the name of the report {} must end in {known}",
                path.display()
            ));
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
        match event {
            Event::Finished { run } => {
                Ok(files::write(&self.path, (self.render)(run)?.as_bytes())?)
            }
            _ => Ok(()),
        }
    }
}
