//! The account of one case that did not pass.

use super::text::{aligned, indented, wrapped};
use crate::base::words::short;
use crate::judge::{Element, TensorStatus, Verdict};
use crate::outcome::{Outcome, Status};
use crate::tensor::DType;

/// What went wrong, in one line.
pub fn gist(outcome: &Outcome) -> String {
    let mut parts = case_messages(outcome);
    parts.extend(failed_tensors(outcome).map(tensor_message));
    parts.join("; ")
}

/// The whole account but for its heading, indented by two.
pub fn failure(outcome: &Outcome) -> String {
    let mut text = String::new();
    for message in case_messages(outcome) {
        text += &wrapped(2, &message);
    }
    if let Some(detail) = &outcome.detail {
        text += &indented(4, detail);
    }
    for tensor in failed_tensors(outcome) {
        text += &wrapped(2, &tensor_message(tensor));
        for finding in &tensor.diagnosis {
            text += &wrapped(4, &format!("- {finding}"));
        }
        text += &worst_elements(tensor);
    }
    if outcome.layer.is_some()
        && let Some(remark) = &outcome.reason
    {
        text += &wrapped(2, remark);
    }
    if let Some(repeat) = outcome.repeat
        && 0 < repeat.failed
        && repeat.failed < repeat.runs
    {
        let message = format!(
            "{} of {} runs failed, which suggests a race or uninitialised memory",
            repeat.failed, repeat.runs
        );
        text += &wrapped(2, &message);
    }
    for (label, value) in [
        ("rerun", &outcome.rerun),
        ("script", &outcome.script),
        ("tensors", &outcome.dump),
    ] {
        if let Some(value) = value {
            text += &indented(2, &format!("{label}: {value}"));
        }
    }
    text
}

/// What is wrong with the case as a whole, rather than with one of its tensors.
fn case_messages(outcome: &Outcome) -> Vec<String> {
    let mut messages = Vec::new();
    if outcome.status == Status::Xpass
        && let Some(reason) = &outcome.reason
    {
        messages.push(format!(
            "it passes, but is expected to fail ({reason}): remove the expectation"
        ));
    }
    messages.extend(outcome.message.clone());
    messages
}

fn failed_tensors(outcome: &Outcome) -> impl Iterator<Item = &Verdict> {
    outcome
        .tensors
        .iter()
        .filter(|tensor| tensor.status == TensorStatus::Fail)
}

fn tensor_message(tensor: &Verdict) -> String {
    let message = tensor.message.as_deref().unwrap_or_default();
    format!("{}: {message}", tensor.name)
}

/// A report holds numbers as float64, which rounds integers from about here.
const LARGEST_EXACT: f64 = 9e15;

/// A table of the elements that are furthest out, with about as many digits as their dtype has.
fn worst_elements(tensor: &Verdict) -> String {
    if tensor.worst.is_empty() {
        return String::new();
    }
    let dtype = DType::parse(&tensor.dtype);
    let spell = |x: f64| match dtype {
        Some(DType::F32) => short(x, 8),
        Some(dtype) if dtype.is_float() && dtype != DType::F64 => short(x, 5),
        Some(dtype) if !dtype.is_float() && x.abs() < LARGEST_EXACT => x.to_string(),
        _ => short(x, 17),
    };
    let headings = ["index", "got", "expected", "tolerance"];
    let mut rows = vec![headings.map(String::from).to_vec()];
    for element in &tensor.worst {
        rows.push(element_row(element, spell));
    }
    indented(4, &aligned(rows, &[1, 2, 3]).join("\n"))
}

fn element_row(element: &Element, spell: impl Fn(f64) -> String) -> Vec<String> {
    vec![
        format!("{:?}", element.index),
        spell(element.got.0),
        spell(element.expected.0),
        short(element.tolerance.0, 2),
    ]
}
