//! Cold, warm, frozen, regenerated and sharded runs of generated specs agree, in the gate too.

use std::collections::BTreeMap;
use std::fs;

use proptest::prelude::*;
use proptest::sample::select;
use proptest::strategy::ValueTree;
use proptest::test_runner::TestRunner;
use serde_json::Value;

use crate::support::{Ran, Scratch};

const CASES: usize = 36;

const REFERENCES: &str = "
import torch
def gated(x): return x * torch.sigmoid(x)
def centred(x): return x - x.mean(-1, keepdim=True)
def doubled(x): return x * 2
def stepped(x): return x + x.detach().floor()
def single(x): return x.float().tanh().to(x.dtype)
def fill(inputs, attrs, seed): return {'input': inputs['input'] / 2}
";

const SOUND: &str = "
from references import *
from torch import exp, relu, softmax, tanh
";

/// Two are wrong, one of them only backward, and one is sound but less accurate.
const CHANGED: &str = "
from sound import *
def exp(x): return torch.exp(x) * 1.1
def gated(x): return x * torch.sigmoid(x).detach()
def doubled(x): return (x + 3) * 2 - 6
";

/// The fields of one case, as YAML.
fn case() -> impl Strategy<Value = String> {
    let op = select(vec![
        "op: exp",
        "op: softmax, attrs: {dim: -1}",
        "op: tanh, then: [relu]",
        "op: relu, prepare: 'numpy@references.py:fill'",
        "op: gated, reference: torch@references.py",
        "op: centred, reference: torch@references.py",
        "op: doubled, reference: torch@references.py",
        "op: stepped, reference: torch@references.py",
        "op: single, reference: torch@references.py, then: [relu]",
    ]);
    let dtype = select(vec!["float32", "float32", "bfloat16", "float16"]);
    let grad = select(vec![
        "true",
        "false",
        "{upstream: ones}",
        "{upstream: mean}",
    ]);
    let layout = select(vec!["contiguous", "transposed"]);
    let rule = select(vec!["auto", "auto", "torch", "peer"]);
    let parts = (op, dtype, grad, layout, rule, 1..9, 2..300, 0..3);
    parts.prop_map(|(op, dtype, grad, layout, rule, rows, columns, seed)| {
        format!(
            "{op}, dtype: {dtype}, grad: {grad}, tolerance: {rule}, seed: {seed}, \
             inputs: {{input: {{shape: [{rows}, {columns}], format: {layout}}}}}"
        )
    })
}

fn generated_spec() -> String {
    let mut runner = TestRunner::deterministic();
    let mut spec = String::from("cases:\n");
    for index in 0..CASES {
        let fields = case().new_tree(&mut runner).unwrap().current();
        spec += &format!("  - {{name: c{index}, {fields}}}\n");
    }
    spec
}

/// All that a run concluded: its exit code, each case's status and figures, and the gate's result.
fn conclusions(ran: &Ran) -> BTreeMap<String, Value> {
    let mut found = BTreeMap::new();
    found.insert("exit".into(), ran.code.into());
    for (field, value) in ran.json["gate"].as_object().unwrap() {
        let mut value = value.clone();
        // A merged report lists the cases shard by shard.
        if let Some(items) = value.as_array_mut() {
            items.sort_by_key(Value::to_string);
        }
        found.insert(format!("{field} of the gate"), value);
    }
    for case in ran.cases() {
        let mut case = case.clone();
        for tensor in case["tensors"].as_array_mut().unwrap() {
            let fields = tensor.as_object_mut().unwrap();
            // Only a shard measures this, in case its figures are saved.
            fields.remove("variation");
            // The evidence for a hint needs the reference, which a frozen run lacks.
            fields.remove("diagnosis");
        }
        for field in ["status", "message", "warnings", "tensors"] {
            found.insert(format!("{field} of {}", case["id"]), case[field].clone());
        }
    }
    found
}

#[track_caller]
fn assert_agree(cold: &Ran, other: &Ran, name: &str) {
    let expected = conclusions(cold);
    let found = conclusions(other);
    assert_eq!(found.len(), expected.len(), "{name}");
    for (what, value) in expected {
        assert_eq!(found[&what], value, "{what}, in the {name} run");
    }
}

fn check_every_way_of_running(flags: &str) {
    let scratch = Scratch::with(&[
        ("specs/s.yaml", &generated_spec()),
        ("specs/references.py", REFERENCES),
        ("references.py", REFERENCES),
        ("sound.py", SOUND),
        ("k.py", "from sound import *"),
    ]);
    let run = format!("run specs -b torch@k.py {flags}");
    scratch.run(&format!(
        "{run} --save-baseline baseline.json --golden other"
    ));
    scratch.write("k.py", CHANGED);
    let gated = format!("{run} --baseline baseline.json");

    let cold = scratch.report(&gated).exits(1).says("0 cached");
    for status in ["pass", "fail"] {
        assert!(cold.cases().iter().any(|case| case["status"] == status));
    }
    assert!(cold.json["gate"]["compared"].as_u64().unwrap() > 0);
    assert_agree(&cold, &scratch.report(&gated).says("0 computed"), "warm");

    // These goldens have gradients, even where those of the cold run had none.
    scratch.run("regen-golden specs").exits(0);
    assert_agree(&cold, &scratch.report(&gated), "regenerated");

    for shard in 1..=2 {
        let store = if shard == 1 { "golden" } else { "empty" };
        scratch.run(&format!(
            "{run} --shard {shard}/2 --golden {store} --report {shard}.json"
        ));
    }
    let merged = scratch.report("merge 1.json 2.json --baseline baseline.json");
    assert_agree(&cold, &merged, "sharded");

    fs::remove_file(scratch.path("specs/references.py")).unwrap();
    assert_agree(
        &cold,
        &scratch.report(&format!("{gated} --frozen")),
        "frozen",
    );
}

#[test]
fn every_way_of_running_agrees() {
    check_every_way_of_running("");
}

#[test]
fn every_way_of_running_forward_only_agrees() {
    check_every_way_of_running("--forward-only");
}
