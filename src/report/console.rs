//! What a run prints: a header, the table, warnings, failures and a summary.

use console::style;
use indexmap::IndexMap;

use super::failure::failure;
use super::table::table;
use super::text::{coloured, print, wrapped};
use super::{coverage, gate, layers, sides};
use crate::base::words::{count, printable};
use crate::engine::{Event, ReportError, Reporter, Run};
use crate::outcome::{self, BackendInfo, Exit, Header, Outcome, Status, WarningKind};

/// How many cases are named beside a warning or a message that they share.
const MOST_NAMED: usize = 3;

pub struct Console;

impl Reporter for Console {
    fn on_event(&mut self, event: &Event) -> Result<(), ReportError> {
        match event {
            Event::Started { header: info, .. } => print(&header(info))?,
            Event::Finished { run } => print(&results(run))?,
            _ => {}
        }
        Ok(())
    }
}

/// Everything that is printed once the run is over.
pub fn results(run: &Run) -> String {
    let outcomes = &run.outcomes;
    let name_backends = run.backends().len() > 1;
    let mut text = format!("\n{}", main_table(run));
    text += &warnings(outcomes);
    text += &without_verdict(outcomes, name_backends);
    if let Some(gate) = &run.gate {
        text += &gate::changes(gate, name_backends);
    }
    text += &failures(outcomes, name_backends);
    text += &summary(run);
    text += &closing(run);
    if layers::are_layers(outcomes) {
        text += &layers::conclusion(outcomes);
    }
    text
}

/// Several backends stand side by side, ONNX cases go by operator, and others by case.
fn main_table(run: &Run) -> String {
    if run.backends().len() > 1 {
        return sides::table(run);
    }
    if layers::are_layers(&run.outcomes) {
        return layers::table(&run.outcomes);
    }
    let operators = outcome::coverage(&run.outcomes);
    if operators.is_empty() {
        table(&run.outcomes)
    } else {
        coverage::table(&operators)
    }
}

impl BackendInfo {
    /// Its name, framework, version, device and notes, in one line.
    pub fn describe(&self) -> String {
        let mut text = self.name.clone();
        if self.name != self.framework {
            text += &format!(" with {}", self.framework);
        }
        if let Some(version) = &self.version {
            text += &format!(" {version}");
        }
        if let Some(device) = &self.device {
            text += &format!(" on {device}");
        }
        for note in &self.notes {
            text += &format!(", {note}");
        }
        text
    }
}

/// A line for each candidate and each reference.
pub fn header(header: &Header) -> String {
    let candidates = &header.candidates;
    // Merged shards may list one candidate once for each device.
    let has_several = candidates
        .iter()
        .any(|backend| backend.name != candidates[0].name);
    let mut text = String::new();
    for (index, backend) in candidates.iter().enumerate() {
        let role = if has_several {
            format!("candidate {}", sides::letter(index))
        } else {
            "candidate".into()
        };
        text += &wrapped(0, &format!("{role}: {}", backend.describe()));
    }
    for backend in &header.references {
        text += &wrapped(0, &format!("reference: {}", backend.describe()));
    }
    text
}

/// `a, b, c and 4 more`.
fn first_ids(outcomes: &[&Outcome]) -> String {
    let named = outcomes.iter().take(MOST_NAMED);
    let ids: Vec<_> = named.map(|outcome| outcome.id.as_str()).collect();
    let mut text = ids.join(", ");
    if outcomes.len() > MOST_NAMED {
        text += &format!(" and {} more", outcomes.len() - MOST_NAMED);
    }
    text
}

/// Whether the table has a note for a warning of this kind, under its case.
fn is_in_table(kind: WarningKind) -> bool {
    matches!(
        kind,
        WarningKind::ForwardOnly
            | WarningKind::LayoutFallback
            | WarningKind::Tolerance
            | WarningKind::Reference
            | WarningKind::Delegated
    )
}

/// The warnings that the table has not spelt out, each once, with the cases that share it.
fn warnings(outcomes: &[Outcome]) -> String {
    let mut groups = IndexMap::<_, Vec<&Outcome>>::new();
    for outcome in outcomes {
        for warning in &outcome.warnings {
            if !is_in_table(warning.kind) || outcome.layer.is_some() {
                let key = (warning.kind.to_string(), &warning.tensor, &warning.message);
                groups.entry(key).or_default().push(outcome);
            }
        }
    }
    if groups.is_empty() {
        return String::new();
    }
    let mut text = "\n".to_owned();
    for ((kind, tensor, message), cases) in groups {
        let subject = match tensor {
            Some(tensor) => format!("{tensor} of {}", first_ids(&cases)),
            None => first_ids(&cases),
        };
        let heading = wrapped(0, &format!("warning ({kind}): {subject}"));
        text += &style(heading).yellow().to_string();
        text += &wrapped(2, message);
    }
    text
}

fn backend_suffix(outcome: &Outcome, name_backends: bool) -> String {
    if name_backends {
        format!(" on {}", printable(&outcome.backend))
    } else {
        String::new()
    }
}

/// The cases without a verdict, grouped by their reason.
fn without_verdict(outcomes: &[Outcome], name_backends: bool) -> String {
    let mut groups = IndexMap::<_, Vec<&Outcome>>::new();
    for outcome in outcomes {
        if outcome.status.is_open() {
            let key = (outcome.status, &outcome.backend, &outcome.message);
            groups.entry(key).or_default().push(outcome);
        }
    }
    let mut text = String::new();
    for cases in groups.values() {
        let first = cases[0];
        let heading = format!(
            "{} {}{}",
            first.status.to_string().to_uppercase(),
            first_ids(cases),
            backend_suffix(first, name_backends)
        );
        text += &format!("\n{}", coloured(first.status, wrapped(0, &heading)));
        text += &failure(first);
    }
    text
}

fn failures(outcomes: &[Outcome], name_backends: bool) -> String {
    let mut text = String::new();
    for outcome in outcomes {
        if outcome.status.is_failure() {
            text += &format!(
                "\n{} {}{}\n",
                coloured(outcome.status, outcome.status.to_string().to_uppercase()),
                printable(&outcome.id),
                backend_suffix(outcome, name_backends)
            );
            text += &failure(outcome);
        }
    }
    text
}

/// The line that counts the cases.
pub fn summary(run: &Run) -> String {
    let outcomes = &run.outcomes;
    let mut counts = Vec::new();
    for (&status, number) in &run.summary.counts {
        counts.push(coloured(status, format!("{number} {status}")).to_string());
    }
    let is_of_model = layers::are_layers(outcomes);
    let all = count(outcomes.len(), if is_of_model { "call" } else { "case" });
    let mut text = format!("\n{all}: {}", counts.join(", "));

    for (kind, label) in [
        (WarningKind::Weak, "weak"),
        (WarningKind::ForwardOnly, "forward only"),
        (WarningKind::Delegated, "delegated"),
    ] {
        let warned = outcomes
            .iter()
            .filter(|outcome| outcome.has_warning(kind))
            .count();
        if warned > 0 {
            text += &format!("; {warned} {label}");
        }
    }

    let goldens = outcomes
        .iter()
        .filter(|outcome| outcome.golden.is_some())
        .count();
    let cached = outcomes.iter().filter(|outcome| outcome.cached).count();
    let computed = goldens - cached;
    let seconds = run.summary.seconds;
    if is_of_model || run.outcomes.iter().all(|outcome| outcome.op == "diff") {
        return text + &format!(" ({seconds:.1} s)\n");
    }
    text + &format!(" ({seconds:.1} s; goldens: {cached} cached, {computed} computed)\n")
}

/// The last lines: notes, what else decided the exit status, and whether a backend was named.
pub fn closing(run: &Run) -> String {
    let mut text = String::new();
    for note in &run.summary.notes {
        text += &wrapped(0, &format!("note: {note}"));
    }
    let colour = if run.summary.exit == Exit::Failure {
        Status::Fail
    } else {
        Status::Unchecked
    };
    for reason in &run.summary.reasons {
        text += &coloured(colour, wrapped(0, reason)).to_string();
    }
    if run.header.by_default {
        text += "No backend was given, so this checked PyTorch's own CPU kernels. Name yours with -b.\n";
    }
    text
}
