//! The Markdown report, for a job summary.

use super::coverage;
use super::failure::failure;
use super::text::share;
use crate::base::words::{count, figure, printable};
use crate::engine::{ReportError, Run};
use crate::gate::Gate;
use crate::judge::TensorStatus;
use crate::outcome::{self, Comparison, Exit, Outcome, Status};

// GitHub shows no summary of more than 1 MiB, so long lists and texts are cut.
const MOST_ROWS: usize = 500;
const MOST_FAILURES: usize = 30;
const MOST_NOTES: usize = 30;
const LONGEST_TEXT: usize = 200;
const LONGEST_FAILURE: usize = 6000;

pub fn render(run: &Run) -> Result<String, ReportError> {
    let mut text = overview(run);
    if let Some(gate) = &run.gate {
        text += &gate_section(gate);
    }
    text += &failures_section(&run.outcomes);
    text += &comparisons_section(&run.comparisons);
    text += &coverage_section(&run.outcomes);
    text += &cases_section(&run.outcomes);
    Ok(text)
}

fn overview(run: &Run) -> String {
    let summary = &run.summary;
    let verdict = match summary.exit {
        Exit::Clean => "passed",
        Exit::Failure => "failed",
        Exit::Trouble => "not everything was checked",
    };
    let cases = count(run.outcomes.len(), "case");
    let counts: Vec<_> = summary
        .counts
        .iter()
        .map(|(status, number)| format!("{number} {status}"))
        .collect();
    let mut text = format!(
        "## opcheck: {verdict}\n\n{cases}: {}.\n\n",
        counts.join(", ")
    );
    for backend in &run.header.candidates {
        text += &format!("- Candidate: {}\n", escaped(&backend.describe()));
    }
    for backend in &run.header.references {
        text += &format!("- Reference: {}\n", escaped(&backend.describe()));
    }
    text += &format!(
        "- opcheck {}, seed {}, {:.1} s\n",
        env!("CARGO_PKG_VERSION"),
        run.seeds(),
        summary.seconds
    );
    for reason in &summary.reasons {
        text += &format!("- **{}**\n", escaped(reason));
    }
    for note in summary.notes.iter().take(MOST_NOTES) {
        text += &format!("- Note: {}\n", escaped(note));
    }
    text
}

fn gate_section(gate: &Gate) -> String {
    let mut text = format!("\n### Gate\n\n{}.\n", escaped(&gate.tally()));
    if !gate.changes.is_empty() {
        let rows = gate.changes.iter().map(|change| {
            vec![
                change.kind.label().into(),
                change.subject(),
                change.backend.clone(),
                change.message.clone(),
            ]
        });
        text += &table(&["change", "case", "backend", "detail"], rows);
    }
    text
}

fn failures_section(outcomes: &[Outcome]) -> String {
    let failed = outcomes
        .iter()
        .filter(|outcome| outcome.status.is_failure());
    let mut text = String::new();
    for outcome in failed.take(MOST_FAILURES) {
        text += &format!(
            "\n**{}** {} on {}\n\n{}",
            outcome.status,
            escaped(&outcome.id),
            escaped(&outcome.backend),
            fenced(&failure(outcome))
        );
    }
    if text.is_empty() {
        return text;
    }
    format!("\n### Failures\n{text}")
}

fn comparisons_section(comparisons: &[Comparison]) -> String {
    if comparisons.is_empty() {
        return String::new();
    }
    let mut rows = Vec::new();
    for comparison in comparisons {
        for pair in &comparison.pairs {
            rows.push(vec![
                comparison.id.clone(),
                comparison.tensor.clone(),
                format!("{} against {}", pair.backend, pair.peer),
                pair.difference(),
                comparison.closest.as_deref().unwrap_or("tie").into(),
                pair.grade(),
            ]);
        }
    }
    let headings = [
        "case",
        "tensor",
        "pair",
        "difference",
        "closest",
        "dual benchmark",
    ];
    format!("\n### Side by side\n{}", table(&headings, rows.into_iter()))
}

fn coverage_section(outcomes: &[Outcome]) -> String {
    let operators = outcome::coverage(outcomes);
    if operators.is_empty() {
        return String::new();
    }
    let mut headings = coverage::HEADINGS.to_vec();
    headings.extend(["backend", "dtypes and attributes"]);
    let rows = operators.iter().map(|operator| {
        let mut row = coverage::row(operator);
        row.push(operator.backend.clone());
        row.push(coverage::dtypes_and_attributes(operator));
        row
    });
    let tally = coverage::tally(&operators);
    format!("\n### Coverage\n\n{tally}.\n{}", table(&headings, rows))
}

fn cases_section(outcomes: &[Outcome]) -> String {
    // The table may be cut, so failures come first, and passes without a warning last.
    let mut sorted: Vec<_> = outcomes.iter().collect();
    sorted.sort_by_key(|outcome| {
        (
            !outcome.status.is_failure(),
            outcome.status == Status::Pass,
            outcome.warnings.is_empty(),
        )
    });
    let headings = [
        "status",
        "case",
        "backend",
        "worst tensor",
        "max abs",
        "used",
        "sharpness",
        "notes",
    ];
    let table = table(&headings, sorted.into_iter().map(case_row));
    format!("\n<details><summary>Cases</summary>\n{table}\n</details>\n")
}

fn case_row(outcome: &Outcome) -> Vec<String> {
    let mut notes: Vec<_> = outcome
        .warnings
        .iter()
        .map(|warning| warning.kind.to_string())
        .collect();
    notes.dedup();
    notes.extend(
        outcome
            .reason
            .as_ref()
            .or(outcome.message.as_ref())
            .cloned(),
    );

    let mut row = vec![
        outcome.status.to_string(),
        outcome.id.clone(),
        outcome.backend.clone(),
    ];
    row.extend(worst_tensor_cells(outcome));
    row.push(bluntest(outcome));
    row.push(notes.join("; "));
    row
}

/// The sharpness of the tensor that was checked least sharply.
fn bluntest(outcome: &Outcome) -> String {
    let known = outcome.tensors.iter().filter_map(|tensor| tensor.sharpness);
    let largest = known.map(|sharpness| sharpness.0).max_by(f64::total_cmp);
    largest.map(figure).unwrap_or_default()
}

/// The name, largest error and share of the tensor that used most of its tolerance.
fn worst_tensor_cells(outcome: &Outcome) -> [String; 3] {
    let judged = outcome
        .tensors
        .iter()
        .filter(|tensor| tensor.status != TensorStatus::Unchecked);
    let Some(worst) = judged.max_by(|a, b| a.share().total_cmp(&b.share())) else {
        return Default::default();
    };
    let error = if worst.max_abs.0.is_nan() {
        "-".into()
    } else {
        figure(worst.max_abs.0)
    };
    [worst.name.to_string(), error, share(worst.share())]
}

fn table(headings: &[&str], rows: impl ExactSizeIterator<Item = Vec<String>>) -> String {
    let left_out = rows.len().saturating_sub(MOST_ROWS);
    let mut text = format!("\n| {} |\n", headings.join(" | "));
    text += &format!("|{}\n", "---|".repeat(headings.len()));
    for row in rows.take(MOST_ROWS) {
        let cells: Vec<_> = row.iter().map(|cell| escaped(cell)).collect();
        text += &format!("| {} |\n", cells.join(" | "));
    }
    if left_out > 0 {
        text += &format!("\n… and {left_out} more, which the JSON and HTML reports have.\n");
    }
    text
}

/// Text that no renderer takes for markup, a link or a mention.
fn escaped(text: &str) -> String {
    let escape = |c: char| match c {
        '\n' | '\t' => " ".into(),
        '<' | '>' | '&' | '|' | '`' | '@' | '#' | ':' | '$' => format!("&#{};", c as u32),
        '\\' | '*' | '_' | '[' | ']' | '~' | '!' => format!("\\{c}"),
        _ => c.to_string(),
    };
    printable(text)
        .chars()
        .take(LONGEST_TEXT)
        .map(escape)
        .collect()
}

/// A code block, whose fence is longer than any run of backticks inside it.
fn fenced(text: &str) -> String {
    let text: String = text.chars().take(LONGEST_FAILURE).collect();
    let longest_run = text.split(|c| c != '`').map(str::len).max().unwrap_or(0);
    let fence = "`".repeat(longest_run.max(2) + 1);
    format!(
        "{fence}text\n{}\n{fence}\n",
        textwrap::dedent(&text).trim_end()
    )
}
