//! Holds the cases that each op's probe can draw against the samples of PyTorch's own tests.

use std::collections::BTreeSet;
use std::io::{Seek, Write};
use std::process::Command;

use rayon::prelude::*;
use serde_json::{Value, json};

use super::spelling::SPELLING;
use super::{Choice, Domain, Drawn, NO_GRADIENTS};
use crate::ops::{self, Attr, Op};
use crate::tensor::DType;
use crate::tensor::generate::Stream;

const DRAWS: u64 = 1500;
/// Sizes are drawn from this many of their first levels, as large ones only cost time.
const SIZES: usize = 4;

fn to_json(attr: &Attr) -> Value {
    match attr {
        Attr::None | Attr::Tensor(_) => Value::Null,
        Attr::Bool(flag) => json!(flag),
        Attr::Int(number) => json!(number),
        Attr::Float(number) if number.is_finite() => json!(number),
        Attr::List(items) => items.iter().map(to_json).collect(),
        Attr::DType(_) => json!("a dtype"),
        Attr::Float(_) | Attr::Str(_) => json!(attr.to_string()),
    }
}

fn arguments(drawn: &Drawn) -> Value {
    let mut arguments = json!({});
    for (name, value) in &drawn.draft.op.attrs {
        arguments[name] = to_json(value);
    }
    for (name, input) in &drawn.draft.inputs {
        arguments[name] = json!({"shape": input.shape});
    }
    arguments
}

/// A line of JSON with the op's parameters, and the arguments of many of its cases.
fn describe(op: &'static Op) -> String {
    let domain = Domain::of(op, vec![DType::F32]);
    let mut cases = BTreeSet::new();
    for seed in 0..DRAWS {
        let stream = Stream::new(seed, op.name);
        let mut decide = |choice: &Choice, so_far: &[Choice]| {
            let mut levels = &choice.factor.levels[..];
            if choice.is_common(super::GRADIENTS) {
                return Attr::Str(NO_GRADIENTS.into());
            } else if choice.common && !choice.is_common(SPELLING) {
                levels = &levels[..1];
            } else if choice.factor.is_size {
                levels = &levels[..SIZES];
            }
            levels[stream.word(so_far.len() as u64) as usize % levels.len()].clone()
        };
        if let Ok(drawn) = domain.draw(seed, &mut decide) {
            cases.insert(arguments(&drawn).to_string());
        }
    }
    let defaults = op
        .params
        .iter()
        .map(|param| json!([param.name, param.default.as_ref().map(to_json)]));
    json!({"op": op.name, "params": Vec::from_iter(defaults), "cases": cases}).to_string()
}

#[test]
fn the_probe_can_draw_every_form_that_pytorchs_samples_have() {
    let python =
        std::env::var("OPCHECK_TEST_PYTHON").expect("run the tests with `cargo xtask test`");
    let lines: Vec<_> = ops::all().par_iter().map(describe).collect();
    let mut file = tempfile::tempfile().unwrap();
    file.write_all(lines.join("\n").as_bytes()).unwrap();
    file.rewind().unwrap();
    let script = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/opinfo.py");
    let ran = Command::new(python)
        .arg(script)
        .stdin(file)
        .output()
        .unwrap();
    let printed = [ran.stdout, ran.stderr].concat();
    assert!(
        ran.status.success(),
        "{}",
        String::from_utf8_lossy(&printed)
    );
}
