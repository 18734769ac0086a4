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

use std::fs;
use std::io::Write;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};

pub use console::{Console, header};
pub use json::{read, schema};
pub use probe::{finding, probe_summary, probed};
pub use progress::{Progress, bar};

use crate::run::{Event, Reporter, Run};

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
            let known =
                crate::words::list(FORMATS.iter().map(|format| format!(".{}", format.0)), "or");
            return Err(format!(
                "the name of the report {} must end in {known}",
                path.display()
            ));
        };
        check_writable(path)?;
        Ok(Self {
            path: path.into(),
            render,
        })
    }
}

impl Reporter for File {
    fn hear(&mut self, event: &Event) -> Result<(), String> {
        match event {
            Event::Finished(run) => write(&self.path, (self.render)(run)?.as_bytes()),
            _ => Ok(()),
        }
    }
}

fn beside(path: &Path) -> std::io::Result<tempfile::NamedTempFile> {
    let folder = path
        .parent()
        .filter(|folder| !folder.as_os_str().is_empty())
        .unwrap_or(Path::new("."));
    fs::create_dir_all(folder)?;
    tempfile::Builder::new()
        .prefix(".opcheck-")
        .permissions(PermissionsExt::from_mode(0o666))
        .tempfile_in(folder)
}

pub fn check_writable(path: &Path) -> Result<(), String> {
    match path.is_dir() {
        true => Err(format!("cannot write {}: it is a folder", path.display())),
        false => beside(path)
            .map(drop)
            .map_err(|error| format!("cannot write {}: {error}", path.display())),
    }
}

/// Replaces a file whole, so that a full disk cannot cost its earlier contents.
pub fn write(path: &Path, bytes: &[u8]) -> Result<(), String> {
    let target = fs::canonicalize(path).unwrap_or_else(|_| path.into());
    let replace = || {
        if target.exists() && !target.is_file() {
            return fs::write(&target, bytes);
        }
        let mut draft = beside(&target)?;
        draft.write_all(bytes)?;
        draft
            .persist(&target)
            .map(drop)
            .map_err(|error| error.error)
    };
    crate::interrupt::deferred(replace)
        .map_err(|error| format!("cannot write {}: {error}", path.display()))
}
