//! A mistake in a file, and how it is shown: the file, the line, a pointer and the fix.

use std::path::Path;

use miette::{
    GraphicalReportHandler, GraphicalTheme, LabeledSpan, MietteDiagnostic, NamedSource, Report,
    Severity,
};

use crate::base::words::printable;

/// A range of bytes in the file's text.
#[derive(Debug, Clone, Copy, Default, PartialEq)]
pub struct Span {
    pub start: usize,
    pub end: usize,
}

#[derive(Debug, Clone, PartialEq)]
pub struct SpecError {
    pub span: Span,
    pub message: String,
    pub fix: String,
    /// The case in which it arose, where a file has several.
    pub case: Option<String>,
}

/// A line longer than this, as in minified JSON, is shown only around the pointer.
const WIDEST: usize = 400;

impl SpecError {
    pub fn new(span: Span, message: impl Into<String>, fix: impl Into<String>) -> Self {
        Self {
            span,
            message: message.into(),
            fix: fix.into(),
            case: None,
        }
    }

    pub fn render(&self, path: &Path, text: &str, severity: Severity) -> String {
        let start = floor(text, self.span.start.min(text.trim_end().len()));
        let line_start = text[..start].rfind('\n').map_or(0, |newline| newline + 1);
        let line_end = text[start..]
            .find(['\n', '\r'])
            .map_or(text.len(), |end| start + end);
        let end = floor(
            text,
            self.span.end.clamp(start, line_end.min(start + WIDEST / 2)),
        );
        let from = floor(text, line_start.max(start.saturating_sub(WIDEST / 2)));
        let to = floor(text, line_end.min(start + WIDEST));
        let (before, after) = match line_end - line_start > WIDEST {
            true => (
                "\n".repeat(text[..start].matches('\n').count()) + &text[from..start],
                to,
            ),
            false => (text[..start].to_owned(), line_end),
        };
        // Each control character gives way to as many bytes, so the pointer stays in its place.
        let mute = |c: char| match c.is_control() && !"\n\r\t".contains(c) {
            true => "?".repeat(c.len_utf8()),
            false => c.to_string(),
        };
        let shown: String = before
            .chars()
            .chain(text[start..after].chars())
            .map(mute)
            .collect();

        let label = self
            .case
            .as_ref()
            .map(|case| format!("in {}", printable(case)));
        let diagnostic = MietteDiagnostic::new(printable(&self.message))
            .with_severity(severity)
            .with_help(printable(&self.fix))
            .with_label(LabeledSpan::new(label, before.len(), end - start));
        let source = NamedSource::new(printable(&path.to_string_lossy()), shown);
        let theme = match console::colors_enabled_stderr() {
            true => GraphicalTheme::unicode(),
            false => GraphicalTheme::unicode_nocolor(),
        };
        let handler = GraphicalReportHandler::new_themed(theme).with_context_lines(0);
        let (report, mut out) = (
            Report::new(diagnostic).with_source_code(source),
            String::new(),
        );
        match handler
            .with_wrap_lines(false)
            .render_report(&mut out, report.as_ref())
        {
            Ok(()) => out,
            Err(_) => format!("{}: {}\n", path.display(), printable(&self.message)),
        }
    }
}

fn floor(text: &str, index: usize) -> usize {
    (0..=index.min(text.len()))
        .rev()
        .find(|&i| text.is_char_boundary(i))
        .unwrap_or(0)
}
