//! Plain text for a terminal or a pipe.

use std::io::{self, Write};

use comfy_table::{CellAlignment, Table, presets};
use console::{Style, StyledObject};

use crate::base::words::printable;
use crate::outcome::Status;

pub const WIDTH: usize = 100;

/// A reader that has gone away, as `head` does, is no error.
pub fn print(text: &str) -> Result<(), String> {
    let mut out = io::stdout().lock();
    match out.write_all(text.as_bytes()).and_then(|()| out.flush()) {
        Err(error) if error.kind() != io::ErrorKind::BrokenPipe => {
            Err(format!("cannot print: {error}"))
        }
        _ => Ok(()),
    }
}

pub fn eprint(text: &str) {
    let _ = io::stderr().write_all(text.as_bytes());
}

/// Lines of at most [`WIDTH`] columns. Those after the first are indented by two more.
pub fn wrapped(indent: usize, text: &str) -> String {
    let (first, later) = (" ".repeat(indent), " ".repeat(indent + 2));
    let options = textwrap::Options::new(WIDTH)
        .initial_indent(&first)
        .subsequent_indent(&later);
    let options = options
        .word_splitter(textwrap::WordSplitter::NoHyphenation)
        .break_words(false);
    textwrap::fill(
        &printable(text),
        options.word_separator(textwrap::WordSeparator::AsciiSpace),
    ) + "\n"
}

pub fn indented(indent: usize, text: &str) -> String {
    printable(text)
        .lines()
        .map(|line| format!("{:indent$}{line}\n", ""))
        .collect()
}

/// Lines whose columns line up. Those named in `right` are set against their right edge.
pub fn aligned(rows: impl IntoIterator<Item = Vec<String>>, right: &[usize]) -> Vec<String> {
    let mut table = Table::new();
    table.load_style(presets::NOTHING);
    table.add_rows(rows.into_iter().map(|row| {
        row.iter()
            .map(|cell| printable(cell).replace(['\n', '\t'], " "))
            .collect::<Vec<_>>()
    }));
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

pub fn coloured<T>(status: Status, text: T) -> StyledObject<T> {
    let style = match status {
        Status::Pass => Style::new().green(),
        status if status.is_failure() => Style::new().red().bold(),
        _ => Style::new().yellow(),
    };
    style.apply_to(text)
}

/// A share of a tolerance.
pub fn share(used: f64) -> String {
    match used {
        _ if used.is_nan() => "-".into(),
        0.0 => "0%".into(),
        0.0..0.01 => "<1%".into(),
        0.01..=1.0 => format!("{:.0}%", 100.0 * used),
        1.0..10.0 => format!("{:.0}%", (100.0 * used).ceil()),
        10.0..1e5 => format!("{used:.0}x"),
        f64::INFINITY => "inf".into(),
        _ => format!("{used:.0e}x"),
    }
}

pub fn duration(ms: f64) -> String {
    match ms {
        ..10.0 => format!("{ms:.3} ms"),
        ..1e4 => format!("{ms:.1} ms"),
        _ => format!("{:.1} s", ms / 1e3),
    }
}
