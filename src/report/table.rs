//! The table of a run: a line for each case, and under it one for each tensor.

use console::{Alignment, measure_text_width, pad_str, style, truncate_str};
use indexmap::IndexMap;

use super::text::{WIDTH, aligned, coloured, duration, share, wrapped};
use crate::base::words::{count, figure, grouped, printable};
use crate::judge::{BoundSource, TensorStatus, Verdict};
use crate::outcome::{Outcome, Repeats, Status, Times, Timings, Warning, WarningKind};

/// The columns between `status` and `golden`. A case's id spans them all.
const HEADINGS: [&str; 7] = [
    "case and tensor",
    "max abs",
    "max rel",
    "tolerance",
    "sharpness",
    "used",
    "result",
];
const GOLDEN_WIDTH: usize = "computed".len();
const TENSOR_WIDTH: usize = 18;
const TOLERANCE_WIDTH: usize = 21;
/// The space between two columns.
const GAP: usize = 2;

/// The forward or the backward pass, for showing its time.
#[derive(Clone, Copy)]
pub struct Pass {
    pub name: &'static str,
    time: fn(Times) -> Option<f64>,
}

pub const PASSES: [Pass; 2] = [
    Pass {
        name: "forward",
        time: |times| Some(times.forward_ms),
    },
    Pass {
        name: "backward",
        time: |times| times.backward_ms,
    },
];

impl Pass {
    pub fn ms(self, times: Option<Times>) -> Option<f64> {
        times.and_then(self.time)
    }
}

struct Widths {
    /// The status column, with the gap after it.
    status: usize,
    /// All the columns of [`HEADINGS`].
    body: usize,
}

impl Widths {
    fn of(outcomes: &[Outcome], lines: &[String]) -> Self {
        let mut status = "status".len();
        let mut body = lines
            .iter()
            .map(|line| measure_text_width(line))
            .max()
            .unwrap_or(0);
        for outcome in outcomes {
            status = status.max(outcome.status.to_string().len());
            body = body.max(measure_text_width(&outcome.id));
        }
        status += GAP;
        Self {
            status,
            body: body.min(WIDTH - status - GAP - GOLDEN_WIDTH),
        }
    }
}

pub fn table(outcomes: &[Outcome]) -> String {
    // The tensors' rows are aligned together, and each case's line then goes above its own.
    let mut rows = vec![HEADINGS.map(String::from).to_vec()];
    for outcome in outcomes {
        rows.extend(
            outcome
                .tensors
                .iter()
                .map(|tensor| tensor_row(outcome, tensor)),
        );
    }
    let lines = aligned(rows, &[1, 2, 4, 5]);
    let widths = Widths::of(outcomes, &lines);
    let Widths {
        status: margin,
        body,
    } = widths;

    let mut lines = lines.into_iter();
    let headings = lines.next().unwrap_or_default();
    let headings = format!("{:margin$}{headings:body$}  golden", "status");
    let mut text = format!("{}\n", style(headings).bold());
    for outcome in outcomes {
        text += &case_lines(outcome, &widths);
        for (tensor, mut line) in outcome.tensors.iter().zip(lines.by_ref()) {
            if tensor.status == TensorStatus::Fail && outcome.status.is_failure() {
                line = coloured(Status::Fail, line).to_string();
            }
            text += &format!("{:margin$}{line}\n", "");
        }
        let mut notes = notes(outcome);
        if outcome.time.warmed_up {
            notes.push(times_note(&outcome.time));
        }
        for note in notes {
            text += &style(wrapped(margin + 2, &note)).dim().to_string();
        }
    }
    text
}

/// The case's status, its id, and where its golden came from. A long id takes several lines.
fn case_lines(outcome: &Outcome, widths: &Widths) -> String {
    let margin = widths.status;
    let golden = if outcome.golden.is_none() {
        ""
    } else if outcome.cached {
        "cached"
    } else {
        "computed"
    };
    let id = printable(&outcome.id);
    let mut text = String::new();
    for (index, part) in textwrap::wrap(&id, widths.body).iter().enumerate() {
        let line = if index == 0 {
            let status = coloured(outcome.status, format!("{:margin$}", outcome.status));
            let padded = pad_str(part, widths.body, Alignment::Left, None);
            format!("{status}{padded}  {golden}")
        } else {
            format!("{:margin$}{part}", "")
        };
        text += &format!("{}\n", line.trim_end());
    }
    text
}

/// The cells under [`HEADINGS`].
fn tensor_row(outcome: &Outcome, tensor: &Verdict) -> Vec<String> {
    let name = tensor.name.as_str();
    let is_warned = |kind| {
        let warns =
            |warning: &Warning| warning.kind == kind && warning.tensor.as_deref() == Some(name);
        outcome.warnings.iter().any(warns)
    };
    let result = match tensor.status {
        TensorStatus::Fail => "FAIL",
        TensorStatus::Unchecked => "unchecked",
        TensorStatus::Pass if is_warned(WarningKind::Weak) => "weak",
        TensorStatus::Pass if is_warned(WarningKind::Outliers) => "outliers",
        TensorStatus::Pass => "ok",
    };
    let is_judged = tensor.status != TensorStatus::Unchecked;
    // A verdict without a dtype was reached without a look at the values.
    let has_figures = is_judged && !tensor.dtype.is_empty();
    let error = |x: f64| {
        if has_figures && !x.is_nan() {
            figure(x)
        } else {
            "-".into()
        }
    };
    let used = if is_judged {
        share(tensor.share())
    } else {
        "-".into()
    };
    vec![
        format!("  {}", truncate_str(name, TENSOR_WIDTH, "…")),
        error(tensor.max_abs.0),
        error(tensor.max_rel.0),
        truncate_str(&tolerance_label(tensor), TOLERANCE_WIDTH, "…").into(),
        tensor.sharpness.map_or("-".into(), |least| figure(least.0)),
        used,
        result.into(),
    ]
}

/// The rule, and for a custom op, where its bound is from.
fn tolerance_label(tensor: &Verdict) -> String {
    let rule = match tensor.bound {
        Some(BoundSource::Traced) => "auto (traced)",
        Some(BoundSource::Shaken) => "auto (shaken)",
        None => "auto",
    };
    tensor.tolerance.replacen("auto", rule, 1)
}

/// What a reader should know of a case that its rows do not show.
pub fn notes(outcome: &Outcome) -> Vec<String> {
    let mut notes = Vec::new();
    notes.extend(outcome.reason.clone());
    notes.extend(outcome.warnings.iter().filter_map(warning_note));
    for tensor in &outcome.tensors {
        if tensor.status == TensorStatus::Unchecked {
            continue;
        }
        let name = &tensor.name;
        if tensor.unjudged > 0 {
            let elements = count(tensor.elements, "element");
            notes.push(format!(
                "{name}: no verdict on {} of {elements}",
                tensor.unjudged
            ));
        }
        if let Some(roundings) = tensor.roundings
            && roundings.largest.0 > 0.0
        {
            notes.push(format!(
                "{name}: errors in roundings of {}: {} typical, {} at most",
                tensor.dtype,
                figure(roundings.typical.0),
                figure(roundings.largest.0)
            ));
        }
        if let Some(near) = tensor.near_kinks {
            let elements = count(tensor.elements, "element");
            let near = grouped(near);
            notes.push(format!("{name}: room for a kink at {near} of {elements}"));
        }
        if tensor.at_kinks > 0 {
            let kinks = count(tensor.at_kinks, "kink");
            notes.push(format!("{name}: another valid choice at {kinks}"));
        }
    }
    notes.extend(reduction_note(&outcome.tensors));
    notes.extend(outcome.repeat.map(repeats_note));
    notes
}

/// The other kinds of warning are listed after the table.
fn warning_note(warning: &Warning) -> Option<String> {
    let message = &warning.message;
    match warning.kind {
        WarningKind::ForwardOnly => Some(format!("forward only: {message}")),
        WarningKind::LayoutFallback => {
            let tensor = warning.tensor.as_ref()?;
            Some(format!("layout fallback for {tensor}: {message}"))
        }
        WarningKind::Reference => Some(message.clone()),
        WarningKind::Tolerance => Some(format!("tolerance replaced: {message}")),
        WarningKind::Delegated => Some(format!("delegated: {message}")),
        WarningKind::Weak | WarningKind::Outliers | WarningKind::Golden => None,
    }
}

/// The lengths of the sums that were inferred. Tensors are named only if their lengths differ.
fn reduction_note(tensors: &[Verdict]) -> Option<String> {
    let mut names_by_length = IndexMap::<usize, Vec<&str>>::new();
    for tensor in tensors {
        if let Some(length) = tensor.inferred_reduction {
            names_by_length
                .entry(length)
                .or_default()
                .push(tensor.name.as_str());
        }
    }
    if names_by_length.is_empty() {
        return None;
    }
    let mut parts = Vec::new();
    for (&length, names) in &names_by_length {
        let mut part = grouped(length);
        if names_by_length.len() > 1 {
            part += &format!(" ({})", names.join(", "));
        }
        parts.push(part);
    }
    Some(format!("inferred reduction length: {}", parts.join("; ")))
}

fn repeats_note(repeats: Repeats) -> String {
    let mut note = format!("{} runs", repeats.runs);
    if repeats.failed > 0 {
        note += &format!(", {} failed", repeats.failed);
    }
    if repeats.identical {
        note + ", bit-identical"
    } else {
        note + ", not bit-identical"
    }
}

fn times_note(timings: &Timings) -> String {
    let mut parts = Vec::new();
    for pass in PASSES {
        let Some(ms) = pass.ms(timings.candidate) else {
            continue;
        };
        let mut part = format!("{} {}", pass.name, duration(ms));
        if let Some(reference_ms) = pass.ms(timings.reference) {
            part += &format!(" (reference {})", duration(reference_ms));
        }
        parts.push(part);
    }
    parts.join(", ")
}
