//! Plain text for a terminal or a pipe.

use std::io::{self, Write};

use comfy_table::{CellAlignment, Table, presets};
use console::{Style, StyledObject};

use crate::base::words::printable;
use crate::judge::{TensorStatus, Verdict};
use crate::outcome::{Outcome, Status};

/// The columns that lines are kept within.
pub const WIDTH: usize = 100;

#[derive(Debug, thiserror::Error)]
#[error("cannot print: {0}")]
pub struct PrintError(#[source] io::Error);

/// Prints to stdout at once. It is no error if the reader has gone away, as `head` does.
pub fn print(text: &str) -> Result<(), PrintError> {
    let mut out = io::stdout().lock();
    match out.write_all(text.as_bytes()).and_then(|()| out.flush()) {
        Err(error) if error.kind() != io::ErrorKind::BrokenPipe => Err(PrintError(error)),
        _ => Ok(()),
    }
}

/// Prints to stderr. If that fails, there is nowhere left to say so.
pub fn eprint(text: &str) {
    let _ = io::stderr().write_all(text.as_bytes());
}

/// Lines of at most [`WIDTH`] columns. Those after the first are indented by two more. Lines break
/// only at spaces, so that an id or a path can be copied whole.
pub fn wrapped(indent: usize, text: &str) -> String {
    let first_indent = " ".repeat(indent);
    let later_indent = " ".repeat(indent + 2);
    let options = textwrap::Options::new(WIDTH)
        .initial_indent(&first_indent)
        .subsequent_indent(&later_indent)
        .word_separator(textwrap::WordSeparator::AsciiSpace)
        .word_splitter(textwrap::WordSplitter::NoHyphenation)
        .break_words(false);
    textwrap::fill(&printable(text), options) + "\n"
}

/// The text's own lines, indented and not wrapped.
pub fn indented(indent: usize, text: &str) -> String {
    printable(text)
        .lines()
        .map(|line| format!("{:indent$}{line}\n", ""))
        .collect()
}

/// A line for each row, with the columns lined up. Those listed in `right` are right-aligned.
pub fn aligned(rows: impl IntoIterator<Item = Vec<String>>, right: &[usize]) -> Vec<String> {
    let on_one_line = |cell: &String| printable(cell).replace(['\n', '\t'], " ");
    let mut table = Table::new();
    table.load_style(presets::NOTHING);
    for row in rows {
        let cells: Vec<_> = row.iter().map(on_one_line).collect();
        table.add_row(cells);
    }
    for (index, column) in table.column_iter_mut().enumerate() {
        column.set_padding((0, 2));
        if right.contains(&index) {
            column.set_cell_alignment(CellAlignment::Right);
        }
    }
    table
        .lines()
        .map(|line| line.trim_end().to_owned())
        .collect()
}

/// Green for a pass, red for a failure, and yellow for anything else.
pub fn coloured<T>(status: Status, text: T) -> StyledObject<T> {
    let style = if status == Status::Pass {
        Style::new().green()
    } else if status.is_failure() {
        Style::new().red().bold()
    } else {
        Style::new().yellow()
    };
    style.apply_to(text)
}

/// The greatest share of its tolerance that a judged tensor of these cases used.
pub fn most_used(cases: &[&Outcome]) -> String {
    let tensors = cases.iter().flat_map(|case| &case.tensors);
    let judged = tensors.filter(|tensor| tensor.status != TensorStatus::Unchecked);
    share(judged.map(Verdict::share).fold(f64::NAN, f64::max))
}

/// A share of a tolerance. One above 1 is rounded up, so that a failure never reads as 100%.
pub fn share(used: f64) -> String {
    if used.is_nan() {
        return "-".into();
    }
    match used {
        0.0 => "0%".into(),
        0.0..0.01 => "<1%".into(),
        0.01..=1.0 => format!("{:.0}%", 100.0 * used),
        1.0..100.0 => format!("{:.0}%", (100.0 * used).ceil()),
        f64::INFINITY => "inf".into(),
        _ => format!("{:.0e}%", 100.0 * used),
    }
}

pub fn duration(ms: f64) -> String {
    match ms {
        ..10.0 => format!("{ms:.3} ms"),
        ..1e4 => format!("{ms:.1} ms"),
        _ => format!("{:.1} s", ms / 1e3),
    }
}
