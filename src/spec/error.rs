//! A mistake in a file, and how it is shown: the file, the line, a pointer and the fix.

use std::fmt;
use std::path::PathBuf;
use std::sync::Arc;

use miette::{
    GraphicalReportHandler, GraphicalTheme, LabeledSpan, MietteDiagnostic, NamedSource, Report,
    Severity,
};

use crate::base::words::printable;

/// A line of more bytes than this, as in minified JSON, is shown only around the pointer.
const WIDEST: usize = 400;

/// A range of bytes in the file's text.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Hash)]
pub struct Span {
    pub start: usize,
    pub end: usize,
}

/// A mistake at some place in a file's text.
#[derive(Debug, Clone, PartialEq, thiserror::Error)]
#[error("{message}")]
pub struct SpecError {
    pub span: Span,
    pub message: String,
    pub fix: String,
    /// The case in which it arose, where a file has several.
    pub case: Option<String>,
}

impl SpecError {
    pub fn new(span: Span, message: impl Into<String>, fix: impl Into<String>) -> Self {
        Self {
            span,
            message: message.into(),
            fix: fix.into(),
            case: None,
        }
    }
}

/// A mistake together with its file. It is displayed on several lines, and ends in a newline.
#[derive(Debug, thiserror::Error)]
pub struct Diagnostic {
    pub(super) path: PathBuf,
    pub(super) text: Arc<str>,
    pub(super) error: SpecError,
    pub(super) severity: Severity,
}

impl fmt::Display for Diagnostic {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let theme = if console::colors_enabled_stderr() {
            GraphicalTheme::unicode()
        } else {
            GraphicalTheme::unicode_nocolor()
        };
        // With no line of context, the renderer would show only the span, and not its line.
        let handler = GraphicalReportHandler::new_themed(theme)
            .with_context_lines(1)
            .with_wrap_lines(false);
        let mut rendered = String::new();
        if handler
            .render_report(&mut rendered, self.report().as_ref())
            .is_err()
        {
            let message = printable(&self.error.message);
            return writeln!(f, "{}: {message}", self.path.display());
        }
        f.write_str(&rendered)
    }
}

impl Diagnostic {
    fn report(&self) -> Report {
        let error = &self.error;
        let Excerpt { text, pointer } = Excerpt::around(error.span, &self.text);
        let case = error.case.as_deref().map(printable);
        let label = case.map(|case| format!("in {case}"));
        let length = pointer.end - pointer.start;
        let diagnostic = MietteDiagnostic::new(printable(&error.message))
            .with_severity(self.severity)
            .with_help(printable(&error.fix))
            .with_label(LabeledSpan::new(label, pointer.start, length));
        let name = printable(&self.path.to_string_lossy());
        Report::new(diagnostic).with_source_code(NamedSource::new(name, text))
    }
}

/// A file's text as the renderer gets it: safe to print, and ending with the line of the mistake.
struct Excerpt {
    text: String,
    /// The part of that line to point at.
    pointer: Span,
}

impl Excerpt {
    fn around(span: Span, text: &str) -> Self {
        let start = boundary(text, span.start.min(text.trim_end().len()));
        let line_start = text[..start].rfind('\n').map_or(0, |newline| newline + 1);
        let rest_of_line = text[start..].find(['\n', '\r']);
        let line_end = rest_of_line.map_or(text.len(), |length| start + length);
        let furthest_end = line_end.min(start + WIDEST / 2);
        let end = boundary(text, span.end.clamp(start, furthest_end));

        let line_before = text[..line_start].lines().next_back().unwrap_or_default();
        let (before, after) = if line_before.len().max(line_end - line_start) > WIDEST {
            let from = boundary(text, line_start.max(start.saturating_sub(WIDEST / 2)));
            let to = boundary(text, line_end.min(start + WIDEST));
            // Empty lines in place of the earlier ones keep the line's number.
            let padding = "\n".repeat(text[..start].matches('\n').count());
            (padding + &text[from..start], &text[start..to])
        } else {
            (text[..start].to_owned(), &text[start..line_end])
        };
        let pointer = Span {
            start: before.len(),
            end: before.len() + (end - start),
        };
        Self {
            text: without_controls(&(before + after)),
            pointer,
        }
    }
}

/// Replaces each control character with as many bytes, so that the pointer stays in its place.
fn without_controls(text: &str) -> String {
    let mut safe = String::with_capacity(text.len());
    for c in text.chars() {
        if c.is_control() && !"\n\r\t".contains(c) {
            safe += &"?".repeat(c.len_utf8());
        } else {
            safe.push(c);
        }
    }
    safe
}

/// The last boundary of a character that is not after `index`.
fn boundary(text: &str, index: usize) -> usize {
    let mut index = index.min(text.len());
    while !text.is_char_boundary(index) {
        index -= 1;
    }
    index
}

impl Diagnostic {
    /// What is amiss, without the line that it is in.
    pub fn message(&self) -> &str {
        &self.error.message
    }
}
