//! The table of a run: a line for each case, and under it one for each tensor.

use console::{measure_text_width, style, truncate_str};

use super::text::{WIDTH, aligned, coloured, duration, share, wrapped};
use crate::base::words::{count, figure, grouped, printable};
use crate::judge::{TensorStatus, Verdict};
use crate::outcome::{Outcome, Repeats, Status, Times, WarningKind};

const HEADINGS: [&str; 6] = [
    "case and tensor",
    "max abs",
    "max rel",
    "tolerance",
    "used",
    "result",
];
const GOLDEN: usize = "computed".len();

pub fn table(outcomes: &[Outcome]) -> String {
    let statuses = outcomes
        .iter()
        .map(|outcome| outcome.status.to_string().len());
    let margin = statuses.fold("status".len(), usize::max) + 2;
    let rows = outcomes
        .iter()
        .flat_map(|outcome| outcome.tensors.iter().map(|tensor| row(outcome, tensor)));
    let lines = aligned(
        [HEADINGS.map(String::from).to_vec()]
            .into_iter()
            .chain(rows),
        &[1, 2, 4],
    );
    let ids = outcomes
        .iter()
        .map(|outcome| measure_text_width(&outcome.id));
    let body = lines
        .iter()
        .map(|line| measure_text_width(line))
        .chain(ids)
        .max()
        .unwrap_or(0);
    let body = body.min(WIDTH - margin - 2 - GOLDEN);

    let mut lines = lines.into_iter();
    let heading = format!(
        "{:margin$}{:body$}  golden",
        "status",
        lines.next().unwrap_or_default()
    );
    let mut text = format!("{}\n", style(heading).bold());
    for outcome in outcomes {
        let golden = outcome
            .golden
            .as_ref()
            .map_or("", |_| if outcome.cached { "cached" } else { "computed" });
        let id = printable(&outcome.id);
        let mut label = coloured(outcome.status, format!("{:margin$}", outcome.status)).to_string();
        for (index, part) in textwrap::wrap(&id, body).iter().enumerate() {
            let padded = console::pad_str(part, body, console::Alignment::Left, None);
            text += format!("{label}{padded}  {}", if index == 0 { golden } else { "" }).trim_end();
            (label, text) = (" ".repeat(margin), text + "\n");
        }
        for (tensor, line) in outcome.tensors.iter().zip(lines.by_ref()) {
            let failed = tensor.status == TensorStatus::Fail && outcome.status.is_failure();
            text += &format!(
                "{:margin$}{}\n",
                "",
                if failed {
                    coloured(Status::Fail, line)
                } else {
                    style(line)
                }
            );
        }
        text.extend(
            [notes(outcome), times(outcome)]
                .concat()
                .iter()
                .map(|note| style(wrapped(margin + 2, note)).dim().to_string()),
        );
    }
    text
}

fn row(outcome: &Outcome, tensor: &Verdict) -> Vec<String> {
    let warns = |kind| {
        outcome
            .warnings
            .iter()
            .any(|w| w.kind == kind && w.tensor.as_deref() == Some(tensor.name.as_str()))
    };
    let result = match tensor.status {
        TensorStatus::Fail => "FAIL",
        TensorStatus::Unchecked => "unchecked",
        TensorStatus::Pass if warns(WarningKind::Weak) => "weak",
        TensorStatus::Pass if warns(WarningKind::Outliers) => "outliers",
        TensorStatus::Pass => "ok",
    };
    let known = |x: f64| {
        if x.is_nan() || tensor.status == TensorStatus::Unchecked || tensor.dtype.is_empty() {
            "-".into()
        } else {
            figure(x)
        }
    };
    vec![
        format!("  {}", truncate_str(&tensor.name, 18, "…")),
        known(tensor.max_abs.0),
        known(tensor.max_rel.0),
        truncate_str(&tensor.tolerance, 21, "…").into(),
        if tensor.status == TensorStatus::Unchecked {
            "-".into()
        } else {
            share(tensor.share())
        },
        result.into(),
    ]
}

/// What the rows alone would not own up to.
pub fn notes(outcome: &Outcome) -> Vec<String> {
    let mut notes = Vec::new();
    notes.extend(outcome.reason.clone());
    for warning in &outcome.warnings {
        match (warning.kind, &warning.tensor) {
            (WarningKind::ForwardOnly, _) => {
                notes.push(format!("forward only: {}", warning.message))
            }
            (WarningKind::LayoutFallback, Some(tensor)) => {
                notes.push(format!("layout fallback for {tensor}: {}", warning.message))
            }
            (WarningKind::Reference, _) => notes.push(warning.message.clone()),
            (WarningKind::Tolerance, _) => {
                notes.push(format!("tolerance replaced: {}", warning.message))
            }
            _ => {}
        }
    }
    for tensor in outcome
        .tensors
        .iter()
        .filter(|tensor| tensor.status != TensorStatus::Unchecked)
    {
        if tensor.unjudged > 0 {
            notes.push(format!(
                "{}: no verdict on {} of {}",
                tensor.name,
                tensor.unjudged,
                count(tensor.elements, "element")
            ));
        }
        if tensor.at_kinks > 0 {
            notes.push(format!(
                "{}: another valid choice at {}",
                tensor.name,
                count(tensor.at_kinks, "kink")
            ));
        }
    }
    let mut lengths = indexmap::IndexMap::<_, Vec<_>>::new();
    for tensor in &outcome.tensors {
        let inferred = tensor.inferred_reduction.iter();
        inferred.for_each(|length| {
            lengths
                .entry(*length)
                .or_default()
                .push(tensor.name.as_str())
        });
    }
    let each = lengths.iter().map(|(length, names)| match lengths.len() {
        1 => grouped(*length),
        _ => format!("{} ({})", grouped(*length), names.join(", ")),
    });
    let lengths = each.collect::<Vec<_>>().join("; ");
    notes.extend((!lengths.is_empty()).then(|| format!("inferred reduction length: {lengths}")));
    if let Some(Repeats {
        runs,
        failed,
        identical,
    }) = outcome.repeat
    {
        let failed = if failed > 0 {
            format!(", {failed} failed")
        } else {
            String::new()
        };
        notes.push(format!(
            "{runs} runs{failed}, {}bit-identical",
            if identical { "" } else { "not " }
        ));
    }
    notes
}

fn times(outcome: &Outcome) -> Vec<String> {
    let mut notes = Vec::new();
    if outcome.time.warmed_up {
        let (own, other) = (outcome.time.candidate, outcome.time.reference);
        let pass = |name: &str, of: fn(Times) -> Option<f64>| {
            let reference = other
                .and_then(of)
                .map(|ms| format!(" (reference {})", duration(ms)));
            Some(format!(
                "{name} {}{}",
                duration(own.and_then(of)?),
                reference.unwrap_or_default()
            ))
        };
        let passes = [
            pass("forward", |t| Some(t.forward_ms)),
            pass("backward", |t| t.backward_ms),
        ];
        notes.push(passes.into_iter().flatten().collect::<Vec<_>>().join(", "));
    }
    notes
}
