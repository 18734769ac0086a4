//! What a probe prints: a line for each op as it is done, and at the end each fault.

use std::cmp::Reverse;
use std::collections::BTreeMap;
use std::sync::mpsc::Sender;

use indexmap::IndexMap;
use indicatif::ProgressBar;

use super::console::{closing, header};
use super::failure::failure;
use super::progress::bar;
use super::text::{coloured, indented, print, share, wrapped};
use crate::base::words::{count, printable};
use crate::engine::{Event, Finding, ReportError, Reporter, Run, Search};
use crate::judge::TensorStatus;
use crate::outcome::{Outcome, Status, WarningKind};

/// The reasons that are shown for cases without a verdict.
const REASONS: usize = 3;
/// The letters of a message that tell one reason from another.
const REASON_LETTERS: usize = 48;
/// The lines that are shown of a fault's spec.
const SPEC_LINES: usize = 14;

pub struct ProbeConsole {
    /// Where the text goes in place of stdout, if anywhere.
    pub sender: Option<Sender<String>>,
    ops: usize,
    name_width: usize,
    bar: ProgressBar,
    faults: usize,
    expected_faults: usize,
    /// The description of each fault so far.
    descriptions: String,
}

impl ProbeConsole {
    /// `names` are those of the ops and specs that will be probed.
    pub fn new(names: &[&str]) -> Self {
        Self {
            sender: None,
            ops: names.len(),
            name_width: names.iter().map(|name| name.len()).max().unwrap_or(0),
            bar: ProgressBar::hidden(),
            faults: 0,
            expected_faults: 0,
            descriptions: String::new(),
        }
    }

    fn print(&self, text: &str) -> Result<(), ReportError> {
        match &self.sender {
            Some(sender) => Ok(sender.send(text.into())?),
            None => Ok(print(text)?),
        }
    }

    fn add_findings(&mut self, search: &Search) {
        let is_excused = !has_failure(search);
        self.faults += search.findings.len();
        if is_excused {
            self.expected_faults += search.findings.len();
        }
        for finding in &search.findings {
            self.descriptions += &heading(finding);
            if let Some(reason) = &finding.outcome.reason {
                self.descriptions += &wrapped(2, &format!("expected: {reason}"));
            }
            if !is_excused {
                self.descriptions += &details(finding);
            }
        }
    }

    fn summary(&self, run: &Run) -> String {
        let ops = count(self.ops, "op");
        let cases = count(run.outcomes.len() - self.faults, "case");
        let found = match (self.faults, self.expected_faults) {
            (0, _) => "no fault found".into(),
            (faults, 0) => format!("{} found", count(faults, "fault")),
            (faults, expected) => format!("{} found, {expected} expected", count(faults, "fault")),
        };
        let seconds = run.summary.seconds;
        format!(
            "\n{ops}, {cases}: {found} ({seconds:.1} s)\n{}",
            closing(run)
        )
    }
}

impl Reporter for ProbeConsole {
    fn on_event(&mut self, event: &Event) -> Result<(), ReportError> {
        match event {
            Event::Started {
                header: started, ..
            } => {
                let seed = started.seed.unwrap_or_default();
                self.print(&format!("{}seed: {seed}\n\n", header(started)))?;
                self.bar = bar(self.ops);
            }
            Event::Searching { name, cases } => {
                self.bar
                    .set_message(format!("{}: {}", printable(name), count(*cases, "case")));
            }
            Event::SearchFinished { search } => {
                self.add_findings(search);
                self.bar.inc(1);
                let text = result_line(search, self.name_width) + &what_was_not_checked(search);
                self.bar.suspend(|| self.print(&text))?;
            }
            Event::Finished { run } => {
                self.bar.finish_and_clear();
                self.print(&format!("{}{}", self.descriptions, self.summary(run)))?;
            }
            Event::CaseStarted { .. } | Event::CaseFinished { .. } => {}
        }
        Ok(())
    }
}

/// Whether anything failed that no expectation excuses.
fn has_failure(search: &Search) -> bool {
    let findings = search.findings.iter().map(|finding| &finding.outcome);
    findings
        .chain(&search.outcomes)
        .any(|outcome| outcome.status.is_failure())
}

fn result_line(search: &Search, name_width: usize) -> String {
    let mut counts = BTreeMap::<Status, usize>::new();
    for outcome in &search.outcomes {
        *counts.entry(outcome.status).or_default() += 1;
    }
    let status = if has_failure(search) {
        Status::Fail
    } else if counts.contains_key(&Status::Xfail) {
        Status::Xfail
    } else if counts.contains_key(&Status::Pass) {
        Status::Pass
    } else if counts.keys().all(|&status| status == Status::Skip) {
        Status::Skip
    } else {
        Status::Unchecked
    };
    let verdict = if status == Status::Fail {
        count(search.findings.len(), "fault")
    } else {
        status.to_string()
    };
    let verdict = coloured(status, format!("{verdict:9}"));

    let counts: Vec<_> = counts
        .iter()
        .map(|(status, number)| format!("{number} {status}"))
        .collect();
    let mut figures = counts.join(", ");
    if search.findings.is_empty()
        && let Some(used) = largest_share(&search.outcomes)
    {
        figures += &format!("; at most {} of the bound used", share(used));
    }
    let name = printable(&search.name);
    format!(
        "{verdict} {name:name_width$}  {figures} ({:.1} s)\n",
        search.seconds
    )
}

fn largest_share(outcomes: &[Outcome]) -> Option<f64> {
    let verdicts = outcomes.iter().flat_map(|outcome| &outcome.tensors);
    let passed = verdicts.filter(|verdict| verdict.status == TensorStatus::Pass);
    passed.map(|verdict| verdict.share()).reduce(f64::max)
}

/// Something that kept cases from being checked in full.
struct Reason {
    text: String,
    cases: usize,
}

fn what_was_not_checked(search: &Search) -> String {
    let mut reasons = IndexMap::<String, Reason>::new();
    let mut note = |label: String, message: &str| {
        // Messages that differ only in their numbers are one reason.
        let letters = message.chars().filter(|c| c.is_alphabetic());
        let key = label.chars().chain(letters.take(REASON_LETTERS)).collect();
        let text = format!("{label}: {message}");
        reasons
            .entry(key)
            .or_insert(Reason { text, cases: 0 })
            .cases += 1;
    };
    for outcome in &search.outcomes {
        if outcome.status.is_open()
            && let Some(message) = &outcome.message
        {
            note(outcome.status.to_string(), message);
        }
        if outcome.status == Status::Skip
            && let Some(reason) = &outcome.reason
        {
            note(outcome.status.to_string(), reason);
        }
        for kind in [
            WarningKind::ForwardOnly,
            WarningKind::Tolerance,
            WarningKind::Delegated,
        ] {
            if let Some(warning) = outcome.warnings.iter().find(|warning| warning.kind == kind) {
                note(kind.to_string(), &warning.message);
            }
        }
        if outcome.has_warning(WarningKind::LayoutFallback) {
            note(
                WarningKind::LayoutFallback.to_string(),
                "the kernel got contiguous tensors",
            );
        }
    }
    reasons.sort_by_key(|_, reason| Reverse(reason.cases));

    let mut text = String::new();
    for reason in reasons.values().take(REASONS) {
        text += &wrapped(12, &format!("{} {}", reason.cases, reason.text));
    }
    let others: usize = reasons
        .values()
        .skip(REASONS)
        .map(|reason| reason.cases)
        .sum();
    if others > 0 {
        text += &wrapped(
            12,
            &format!("{others} more, for other reasons that --report shows"),
        );
    }
    let is_skipped = search
        .outcomes
        .iter()
        .all(|outcome| outcome.status == Status::Skip);
    if !is_skipped && let Some(why) = search.cut_short {
        text += &wrapped(12, &format!("not every pair of triggers was tried: {why}"));
    }
    for note in &search.notes {
        text += &wrapped(12, note);
    }
    text
}

fn heading(finding: &Finding) -> String {
    let outcome = &finding.outcome;
    let status = coloured(outcome.status, outcome.status.to_string().to_uppercase());
    let cases = count(finding.cases, "case");
    let mut text = format!("\n{status} {} (seen in {cases})\n", printable(&outcome.id));
    if let Some(trigger) = &outcome.trigger {
        text += &wrapped(2, &format!("fails {trigger}"));
    }
    text
}

fn details(finding: &Finding) -> String {
    let lines = finding.spec.lines();
    let is_known = |line: &str| {
        ["seed:", "op:", "reference:"]
            .iter()
            .any(|key| line.starts_with(key))
    };
    let telling = lines.filter(|line| !is_known(line));
    let spec: String = telling
        .take(SPEC_LINES)
        .map(|line| indented(4, line))
        .collect();
    spec + &failure(&finding.outcome)
}
