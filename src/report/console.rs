//! What a run prints: a header, the table, warnings, failures and a summary.

use console::style;
use indexmap::IndexMap;

use super::failure::failure;
use super::table::table;
use super::text::{coloured, print, wrapped};
use super::{coverage, folded, gate, layers, sides};
use crate::base::words::{count, printable};
use crate::engine::{Event, ReportError, Reporter, Run};
use crate::outcome::{self, BackendInfo, Exit, Header, Outcome, Status, WarningKind};

/// How many cases are named beside a warning or a message that they share.
const MOST_NAMED: usize = 3;

/// A run of more cases than this has its passes folded on a terminal.
const MOST_UNFOLDED: usize = 12;

/// How much of a run is printed.
#[derive(Clone, Copy, PartialEq)]
pub enum Detail {
    /// The failures, and a summary by op.
    Quiet,
    /// The rows of a long run's passing cases give way to counts by spec.
    Folded,
    Full,
}

pub struct Console(pub Detail);

impl Reporter for Console {
    fn on_event(&mut self, event: &Event) -> Result<(), ReportError> {
        match event {
            Event::Started { header: info, .. } => print(&header(info))?,
            Event::Finished { run } => print(&results(run, self.0))?,
            _ => {}
        }
        Ok(())
    }
}

/// Everything that is printed once the run is over.
pub fn results(run: &Run, detail: Detail) -> String {
    let outcomes = &run.outcomes;
    let name_backends = run.backends().len() > 1;
    let short = short_table(run, detail);
    let has_notes = short.is_none();
    let mut text = format!("\n{}", short.unwrap_or_else(|| main_table(run)));
    text += &warnings(outcomes, has_notes);
    text += &without_verdict(outcomes, name_backends);
    if let Some(gate) = &run.gate {
        text += &gate::changes(gate, name_backends);
    }
    text += &failures(outcomes, name_backends, detail);
    text += &summary(run);
    text += &closing(run);
    if layers::are_layers(outcomes) {
        text += &layers::conclusion(outcomes);
    }
    text
}

/// What takes the place of the main table, if anything does.
fn short_table(run: &Run, detail: Detail) -> Option<String> {
    let outcomes = &run.outcomes;
    if detail == Detail::Quiet && !outcomes.is_empty() {
        return Some(folded::counts(outcomes, "op", |outcome| &outcome.op));
    }
    let is_long = outcomes.len() > MOST_UNFOLDED && run.backends().len() == 1;
    // Times are shown only beside the rows.
    let is_timed = outcomes.iter().any(|outcome| outcome.time.warmed_up);
    if detail != Detail::Folded || !is_long || is_timed {
        return None;
    }
    let mut text = folded::counts(outcomes, "spec", |outcome| {
        outcome.spec.as_deref().unwrap_or(&outcome.op)
    });
    let failures = outcomes
        .iter()
        .filter(|outcome| outcome.status.is_failure());
    let causes = folded::by_cause(failures);
    let firsts: Vec<_> = causes.iter().map(|cases| cases[0].clone()).collect();
    if !firsts.is_empty() {
        text += &format!("\n{}", table(&firsts));
    }
    Some(text)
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
fn warnings(outcomes: &[Outcome], table_has_notes: bool) -> String {
    let mut groups = IndexMap::<_, Vec<&Outcome>>::new();
    for outcome in outcomes {
        for warning in &outcome.warnings {
            if !(table_has_notes && is_in_table(warning.kind)) || outcome.layer.is_some() {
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

fn failures(outcomes: &[Outcome], name_backends: bool, detail: Detail) -> String {
    let failed = outcomes
        .iter()
        .filter(|outcome| outcome.status.is_failure());
    let groups = if detail == Detail::Full {
        failed.map(|outcome| vec![outcome]).collect()
    } else {
        folded::by_cause(failed)
    };
    let mut text = String::new();
    for cases in groups {
        let outcome = cases[0];
        text += &format!(
            "\n{} {}{}\n",
            coloured(outcome.status, outcome.status.to_string().to_uppercase()),
            printable(&outcome.id),
            backend_suffix(outcome, name_backends)
        );
        text += &failure(outcome);
        if let others @ [_, ..] = &cases[1..] {
            let more = count(others.len(), "more case");
            text += &wrapped(2, &format!("{more} like it: {}", first_ids(others)));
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
    // A custom op may be called `diff` too, but it has a spec.
    let is_of_dump = |outcome: &Outcome| outcome.op == "diff" && outcome.spec.is_none();
    if is_of_model || run.outcomes.iter().all(is_of_dump) {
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
