//! The account of one case that did not pass.

use super::text::{aligned, indented, wrapped};
use crate::base::words::short;
use crate::judge::{Element, TensorStatus, Verdict};
use crate::outcome::{Outcome, Status};
use crate::tensor::DType;

/// What went wrong, in one line.
pub fn gist(outcome: &Outcome) -> String {
    let failed = outcome
        .tensors
        .iter()
        .filter(|tensor| tensor.status == TensorStatus::Fail);
    let failed = failed.map(|tensor| {
        format!(
            "{}: {}",
            tensor.name,
            tensor.message.as_deref().unwrap_or_default()
        )
    });
    unexpected(outcome)
        .into_iter()
        .chain(outcome.message.clone())
        .chain(failed)
        .collect::<Vec<_>>()
        .join("; ")
}

fn unexpected(outcome: &Outcome) -> Option<String> {
    let reason = outcome
        .reason
        .as_ref()
        .filter(|_| outcome.status == Status::Xpass)?;
    Some(format!(
        "it passes, but is expected to fail ({reason}): remove the expectation"
    ))
}

/// Everything but its heading, indented by two.
pub fn failure(outcome: &Outcome) -> String {
    let mut text: String = unexpected(outcome)
        .iter()
        .chain(&outcome.message)
        .map(|message| wrapped(2, message))
        .collect();
    text.extend(outcome.detail.iter().map(|detail| indented(4, detail)));
    for tensor in outcome
        .tensors
        .iter()
        .filter(|tensor| tensor.status == TensorStatus::Fail)
    {
        text += &wrapped(
            2,
            &format!(
                "{}: {}",
                tensor.name,
                tensor.message.as_deref().unwrap_or_default()
            ),
        );
        text.extend(
            tensor
                .diagnosis
                .iter()
                .map(|finding| wrapped(4, &format!("- {finding}"))),
        );
        text += &worst(tensor);
    }
    if let Some(repeat) = outcome
        .repeat
        .filter(|repeat| (1..repeat.runs).contains(&repeat.failed))
    {
        let (failed, runs) = (repeat.failed, repeat.runs);
        text += &wrapped(
            2,
            &format!(
                "{failed} of {runs} runs failed, which suggests a race or uninitialised memory"
            ),
        );
    }
    text.extend(
        outcome
            .rerun
            .iter()
            .map(|command| indented(2, &format!("rerun: {command}"))),
    );
    text.extend(
        outcome
            .script
            .iter()
            .map(|path| indented(2, &format!("script: {path}"))),
    );
    text.extend(
        outcome
            .dump
            .iter()
            .map(|path| indented(2, &format!("tensors: {path}"))),
    );
    text
}

fn worst(tensor: &Verdict) -> String {
    if tensor.worst.is_empty() {
        return String::new();
    }
    let digits = match DType::parse(&tensor.dtype) {
        Some(DType::F32) => 8,
        Some(dtype) if dtype.is_float() && dtype != DType::F64 => 5,
        _ => 17,
    };
    let row = |Element {
                   index,
                   got,
                   expected,
                   tolerance,
               }: &Element| {
        vec![
            format!("{index:?}"),
            short(got.0, digits),
            short(expected.0, digits),
            short(tolerance.0, 2),
        ]
    };
    let heading = ["index", "got", "expected", "tolerance"]
        .map(String::from)
        .to_vec();
    indented(
        4,
        &aligned(
            [heading].into_iter().chain(tensor.worst.iter().map(row)),
            &[1, 2, 3],
        )
        .join("\n"),
    )
}
