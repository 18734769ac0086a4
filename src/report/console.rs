//! What a run prints: a header, the table, warnings, failures and a summary.

use console::style;
use indexmap::IndexMap;

use super::failure::failure;
use super::table::table;
use super::text::{coloured, print, wrapped};
use super::{coverage, gate, sides};
use crate::base::words::{count, printable};
use crate::engine::{Event, ReportError, Reporter, Run};
use crate::outcome::{self, BackendInfo, Exit, Header, Outcome, Status, WarningKind};

/// How many cases are named beside something that they share.
const NAMED: usize = 3;

pub struct Console;

impl Reporter for Console {
    fn on_event(&mut self, event: &Event) -> Result<(), ReportError> {
        match event {
            Event::Started {
                header: parties, ..
            } => Ok(print(&header(parties))?),
            Event::Finished { run } => {
                let table = match &outcome::coverage(&run.outcomes)[..] {
                    _ if run.backends().len() > 1 => sides::table(run),
                    [] => table(&run.outcomes),
                    operators => coverage::table(operators),
                };
                Ok(print(&format!("\n{table}{}", ending(run)))?)
            }
            _ => Ok(()),
        }
    }
}

/// Everything that follows the table.
pub fn ending(run: &Run) -> String {
    let (outcomes, several) = (&run.outcomes, run.backends().len() > 1);
    let gate = run
        .gate
        .as_ref()
        .map(|own| gate::gate(own, several))
        .unwrap_or_default();
    [
        warnings(outcomes),
        open(outcomes, several),
        gate,
        failures(outcomes, several),
        summary(run),
    ]
    .concat()
}

/// Names the backend, where there are several.
fn on(outcome: &Outcome, several: bool) -> String {
    if several {
        format!(" on {}", printable(&outcome.backend))
    } else {
        String::new()
    }
}

impl BackendInfo {
    pub fn describe(&self) -> String {
        let version = self
            .version
            .as_ref()
            .map(|version| format!(" {version}"))
            .unwrap_or_default();
        let mut text = match self.name == self.framework {
            true => format!("{}{version}", self.name),
            false => format!("{} with {}{version}", self.name, self.framework),
        };
        text.extend(self.device.iter().map(|device| format!(" on {device}")));
        text.extend(self.notes.iter().map(|note| format!(", {note}")));
        text
    }
}

pub fn header(header: &Header) -> String {
    let several = header
        .candidates
        .iter()
        .any(|party| party.name != header.candidates[0].name);
    let candidate = |(index, party): (usize, &BackendInfo)| {
        let letter = if several {
            format!(" {}", sides::letter(index))
        } else {
            String::new()
        };
        format!("candidate{letter}: {}", party.describe())
    };
    let references = header
        .references
        .iter()
        .map(|party| format!("reference: {}", party.describe()));
    header
        .candidates
        .iter()
        .enumerate()
        .map(candidate)
        .chain(references)
        .map(|line| wrapped(0, &line))
        .collect()
}

fn some(ids: &[&str]) -> String {
    let more = ids.len().saturating_sub(NAMED);
    let named = ids[..ids.len() - more].join(", ");
    if more > 0 {
        format!("{named} and {more} more")
    } else {
        named
    }
}

/// Those that the table has not spelt out.
fn warnings(outcomes: &[Outcome]) -> String {
    let mut groups = IndexMap::<_, Vec<&str>>::new();
    for outcome in outcomes {
        let shown = outcome.warnings.iter().filter(|w| {
            !matches!(
                w.kind,
                WarningKind::ForwardOnly
                    | WarningKind::LayoutFallback
                    | WarningKind::Tolerance
                    | WarningKind::Reference
            )
        });
        for warning in shown {
            groups
                .entry((warning.kind.to_string(), &warning.tensor, &warning.message))
                .or_default()
                .push(&outcome.id);
        }
    }
    let mut text = String::new();
    for ((kind, tensor, message), ids) in groups {
        let of = tensor
            .as_ref()
            .map(|tensor| format!("{tensor} of "))
            .unwrap_or_default();
        text += &style(wrapped(0, &format!("warning ({kind}): {of}{}", some(&ids))))
            .yellow()
            .to_string();
        text += &wrapped(2, message);
    }
    if text.is_empty() {
        text
    } else {
        format!("\n{text}")
    }
}

/// The cases without a verdict, gathered by their reason.
fn open(outcomes: &[Outcome], several: bool) -> String {
    let mut groups = IndexMap::<_, Vec<&Outcome>>::new();
    for outcome in outcomes.iter().filter(|outcome| outcome.status.is_open()) {
        groups
            .entry((outcome.status, (&outcome.backend, &outcome.message)))
            .or_default()
            .push(outcome);
    }
    let describe = |((status, _), group): ((Status, _), Vec<&Outcome>)| {
        let ids: Vec<_> = group.iter().map(|outcome| outcome.id.as_str()).collect();
        let heading = wrapped(
            0,
            &format!(
                "{} {}{}",
                status.to_string().to_uppercase(),
                some(&ids),
                on(group[0], several)
            ),
        );
        format!("\n{}{}", coloured(status, heading), failure(group[0]))
    };
    groups.into_iter().map(describe).collect()
}

fn failures(outcomes: &[Outcome], several: bool) -> String {
    let describe = |outcome: &Outcome| {
        let status = coloured(outcome.status, outcome.status.to_string().to_uppercase());
        format!(
            "\n{status} {}{}\n{}",
            printable(&outcome.id),
            on(outcome, several),
            failure(outcome)
        )
    };
    outcomes
        .iter()
        .filter(|outcome| outcome.status.is_failure())
        .map(describe)
        .collect()
}

fn summary(
    run @ Run {
        outcomes, summary, ..
    }: &Run,
) -> String {
    let counts = summary
        .counts
        .iter()
        .map(|(status, number)| coloured(*status, format!("{number} {status}")).to_string());
    let mut text = format!(
        "\n{}: {}",
        count(outcomes.len(), "case"),
        counts.collect::<Vec<_>>().join(", ")
    );
    for (kind, label) in [
        (WarningKind::Weak, "weak"),
        (WarningKind::ForwardOnly, "forward only"),
    ] {
        if let hits @ 1.. = outcomes
            .iter()
            .filter(|outcome| outcome.warnings.iter().any(|w| w.kind == kind))
            .count()
        {
            text += &format!("; {hits} {label}");
        }
    }
    let cached = outcomes.iter().filter(|outcome| outcome.cached).count();
    let computed = outcomes
        .iter()
        .filter(|outcome| outcome.golden.is_some())
        .count()
        - cached;
    text += &format!(
        " ({:.1} s; goldens: {cached} cached, {computed} computed)\n",
        summary.seconds
    );
    text + &closing(run)
}

/// What else decided the exit status, and what was checked if nobody said.
pub fn closing(
    Run {
        header, summary, ..
    }: &Run,
) -> String {
    let mut text: String = summary
        .notes
        .iter()
        .map(|note| wrapped(0, &format!("note: {note}")))
        .collect();
    let tone = if summary.exit == Exit::Failure {
        Status::Fail
    } else {
        Status::Unchecked
    };
    text.extend(
        summary
            .reasons
            .iter()
            .map(|reason| coloured(tone, wrapped(0, reason)).to_string()),
    );
    if header.by_default {
        text += "No backend was given, so this checked PyTorch's own CPU kernels. Name yours with -b.\n";
    }
    text
}
