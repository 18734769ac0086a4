//! The Markdown report, for a job summary.

use super::coverage;
use super::failure::failure;
use super::text::share;
use crate::base::words::{count, figure, printable};
use crate::engine::Run;
use crate::judge::{TensorStatus, Verdict};
use crate::outcome::{self, Exit, Outcome, Status};

/// GitHub shows no summary of more than 1 MiB, so long lists end early and say so.
const MOST_ROWS: usize = 500;
const MOST_ACCOUNTS: usize = 30;
const LONGEST_TEXT: usize = 200;
const LONGEST_ACCOUNT: usize = 6000;

/// Text that no renderer takes for markup, a link or a mention.
fn plain(text: &str) -> String {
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

/// In a fence that is longer than any run of backticks inside it.
fn fenced(text: &str) -> String {
    let text: String = text.chars().take(LONGEST_ACCOUNT).collect();
    let fence = "`".repeat(
        text.split(|c| c != '`')
            .map(str::len)
            .max()
            .unwrap_or(0)
            .max(2)
            + 1,
    );
    format!(
        "{fence}text\n{}\n{fence}\n",
        textwrap::dedent(&text).trim_end()
    )
}

fn table(headings: &[&str], rows: impl ExactSizeIterator<Item = Vec<String>>) -> String {
    let more = rows.len().saturating_sub(MOST_ROWS);
    let line = |cells: Vec<String>| {
        format!(
            "| {} |\n",
            cells
                .iter()
                .map(|cell| plain(cell))
                .collect::<Vec<_>>()
                .join(" | ")
        )
    };
    let text = format!(
        "\n| {} |\n|{}\n",
        headings.join(" | "),
        "---|".repeat(headings.len())
    ) + &rows.take(MOST_ROWS).map(line).collect::<String>();
    if more > 0 {
        format!("{text}\n… and {more} more, which the JSON and HTML reports have.\n")
    } else {
        text
    }
}

fn row(outcome: &Outcome) -> Vec<String> {
    let judged = outcome
        .tensors
        .iter()
        .filter(|tensor| tensor.status != TensorStatus::Unchecked);
    let worst = judged.max_by(|a, b| a.share().total_cmp(&b.share()));
    let of = |cell: fn(&Verdict) -> String| worst.map(cell).unwrap_or_default();
    let mut notes: Vec<_> = outcome
        .warnings
        .iter()
        .map(|warning| warning.kind.to_string())
        .collect();
    notes.dedup();
    notes.extend(outcome.reason.clone().or(outcome.message.clone()));
    let error = |tensor: &Verdict| {
        if tensor.max_abs.0.is_nan() {
            "-".into()
        } else {
            figure(tensor.max_abs.0)
        }
    };
    let (id, backend) = (outcome.id.clone(), outcome.backend.clone());
    vec![
        outcome.status.to_string(),
        id,
        backend,
        of(|t| t.name.to_string()),
        of(error),
        of(|t| share(t.share())),
        notes.join("; "),
    ]
}

pub fn render(run: &Run) -> Result<String, String> {
    let Run {
        header,
        outcomes,
        summary,
        gate,
        comparisons,
    } = run;
    let verdict = match summary.exit {
        Exit::Clean => "passed",
        Exit::Failure => "failed",
        Exit::Trouble => "not everything was checked",
    };
    let counts: Vec<_> = summary
        .counts
        .iter()
        .map(|(status, number)| format!("{number} {status}"))
        .collect();
    let mut text = format!(
        "## opcheck: {verdict}\n\n{}: {}.\n\n",
        count(outcomes.len(), "case"),
        counts.join(", ")
    );
    let parties = header
        .candidates
        .iter()
        .map(|party| ("Candidate", party))
        .chain(header.references.iter().map(|party| ("Reference", party)));
    text.extend(parties.map(|(role, party)| format!("- {role}: {}\n", plain(&party.describe()))));
    text += &format!(
        "- opcheck {}, seed {}, {:.1} s\n",
        env!("CARGO_PKG_VERSION"),
        run.seeds(),
        summary.seconds
    );
    text.extend(
        summary
            .reasons
            .iter()
            .map(|reason| format!("- **{}**\n", plain(reason))),
    );
    text.extend(
        summary
            .notes
            .iter()
            .take(MOST_ACCOUNTS)
            .map(|note| format!("- Note: {}\n", plain(note))),
    );

    if let Some(gate) = gate {
        text += &format!("\n### Gate\n\n{}.\n", plain(&gate.tally()));
        let rows = gate.changes.iter().map(|change| {
            vec![
                change.label(),
                change.subject(),
                change.backend.clone(),
                change.message.clone(),
            ]
        });
        text.extend(
            (!gate.changes.is_empty())
                .then(|| table(&["change", "case", "backend", "detail"], rows)),
        );
    }
    let failed: Vec<_> = outcomes
        .iter()
        .filter(|outcome| outcome.status.is_failure())
        .collect();
    text.extend((!failed.is_empty()).then_some("\n### Failures\n"));
    for outcome in failed.iter().take(MOST_ACCOUNTS) {
        text += &format!(
            "\n**{}** {} on {}\n\n{}",
            outcome.status,
            plain(&outcome.id),
            plain(&outcome.backend),
            fenced(&failure(outcome))
        );
    }
    if !comparisons.is_empty() {
        let pairs: Vec<_> = comparisons
            .iter()
            .flat_map(|all| all.pairs.iter().map(move |pair| (all, pair)))
            .collect();
        let rows = pairs.into_iter().map(|(all, pair)| {
            let between = format!("{} against {}", pair.backend, pair.peer);
            vec![
                all.id.clone(),
                all.tensor.clone(),
                between,
                pair.difference(),
                all.closest.clone().unwrap_or("tie".into()),
                pair.grade(),
            ]
        });
        text += &format!(
            "\n### Side by side\n{}",
            table(
                &[
                    "case",
                    "tensor",
                    "pair",
                    "difference",
                    "closest",
                    "dual benchmark"
                ],
                rows
            )
        );
    }
    let operators = outcome::coverage(outcomes);
    if !operators.is_empty() {
        let rows = operators.iter().map(|operator| {
            [
                coverage::row(operator),
                vec![operator.backend.clone(), coverage::seen(operator)],
            ]
            .concat()
        });
        let headings = [
            &coverage::HEADINGS[..],
            &["backend", "dtypes and attributes"],
        ]
        .concat();
        let (tally, rows) = (coverage::tally(&operators), table(&headings, rows));
        text += &format!("\n### Coverage\n\n{tally}.\n{rows}");
    }
    let mut sorted: Vec<_> = outcomes.iter().collect();
    sorted.sort_by_key(|outcome| {
        (
            !outcome.status.is_failure(),
            outcome.status == Status::Pass,
            outcome.warnings.is_empty(),
        )
    });
    let rows = table(
        &[
            "status",
            "case",
            "backend",
            "worst tensor",
            "max abs",
            "used",
            "notes",
        ],
        sorted.into_iter().map(row),
    );
    Ok(format!(
        "{text}\n<details><summary>Cases</summary>\n{rows}\n</details>\n"
    ))
}
