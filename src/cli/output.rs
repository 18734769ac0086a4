//! Where a command's results and errors go.

use std::path::PathBuf;

use super::error::CliError;
use crate::base::words::printable;
use crate::engine::{Ended, Reporter};
use crate::outcome::Exit;
use crate::report::text::eprint;
use crate::report::{Console, Detail, File, Progress};

type Reporters = Vec<Box<dyn Reporter>>;

/// Adds a reporter for each file to those for the terminal.
pub fn with_files(mut reporters: Reporters, paths: &[PathBuf]) -> Result<Reporters, CliError> {
    for path in paths {
        reporters.push(Box::new(File::new(path)?));
    }
    Ok(reporters)
}

/// The usual reporters: progress, the table, and these files.
pub fn table_and_files(paths: &[PathBuf]) -> Result<Reporters, CliError> {
    in_detail(Detail::Full, paths)
}

pub fn in_detail(detail: Detail, paths: &[PathBuf]) -> Result<Reporters, CliError> {
    let progress = Progress::new(detail);
    with_files(vec![Box::new(progress), Box::new(Console(detail))], paths)
}

/// Prints what could not be written.
pub fn exit_status(ended: Ended) -> Exit {
    for error in &ended.errors {
        print_error(&error.to_string());
    }
    ended.exit
}

pub fn print_error(message: &str) {
    let label = console::style("error:").for_stderr().red().bold();
    eprint(&format!("{label} {}\n", printable(message.trim_end())));
}
