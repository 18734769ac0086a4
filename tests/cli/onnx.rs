//! `opcheck onnx`, and ONNX runtimes as backends for specs.

use std::fs;

use serde_json::{Value, json};

use crate::support::{Ran, Scratch, repo};

const REFERENCE: &str = "onnx@%/examples/onnx_backend.py:Reference";
const SOUND: [&str; 8] = [
    "elu",
    "index",
    "nothing",
    "relu",
    "relu_half",
    "split",
    "weights",
    "words",
];

/// A folder with the cases that this function of `onnx_cases.py` writes.
pub fn written(function: &str) -> Scratch {
    let source = fs::read_to_string(repo("tests/cli/onnx_cases.py")).unwrap();
    let scratch = Scratch::with(&[("made.py", &source)]);
    scratch
        .python(&["-c", &format!("import made; made.{function}()")])
        .exits(0);
    scratch
}

fn operator<'a>(ran: &'a Ran, op: &str) -> &'a Value {
    ran.json["coverage"]
        .as_array()
        .unwrap()
        .iter()
        .find(|row| row["op"] == op)
        .unwrap()
}

fn with_status<'a>(ran: &'a Ran, status: &str) -> Vec<&'a str> {
    let cases = ran.cases().iter().filter(|case| case["status"] == status);
    cases.map(|case| case["id"].as_str().unwrap()).collect()
}

#[test]
fn sound_runtimes_pass_a_folder_of_cases() {
    let scratch = written("sound");
    for backend in ["onnxruntime", REFERENCE] {
        let ran = scratch.report(&format!("onnx cases -b {backend}")).exits(0);
        assert_eq!(with_status(&ran, "pass"), SOUND);
        assert_eq!(ran.tensor("relu", "test_data_set_1/y")["elements"], 6);
        assert_eq!(
            operator(&ran, "Relu")["dtypes"],
            json!({"float16": true, "float32": true})
        );
        assert_eq!(
            operator(&ran, "Elu")["attributes"],
            json!({"alpha": {"2.0": true}})
        );
    }
    scratch
        .report("onnx cases -b tinygrad")
        .exits(2)
        .statuses(&[("relu", "pass"), ("weights", "pass"), ("nothing", "pass")])
        .statuses(&[("words", "unsupported"), ("split", "unsupported")])
        .says("tinygrad's ONNX runner has no string");
}

#[test]
fn each_kind_of_wrong_answer_fails() {
    let ran = written("sound")
        .report("onnx cases -b onnx@made.py:Wrong")
        .exits(1);
    assert_eq!(with_status(&ran, "fail"), SOUND);
    assert_eq!(ran.tensor("relu", "test_data_set_0/y")["status"], "pass");
    assert_eq!(ran.tensor("relu", "test_data_set_1/y")["status"], "fail");
    ran.says("it is a sequence of 1, and should be a sequence of 2")
        .says("its dtype is float32, and should be float16")
        .says("the backend returned 0 outputs, and should return 1")
        .says("the backend changed its input `x`")
        .says(r#"[1] is "e", and should be "é""#)
        .says("onnx cases/elu -b onnx@made.py:Wrong");
}

#[test]
fn every_element_type_is_read_carried_and_judged() {
    let scratch = written("types");
    let ran = scratch
        .report("onnx types -b onnx@made.py:Backend")
        .exits(0);
    assert_eq!(with_status(&ran, "pass").len(), 27);
    let ran = scratch
        .report("onnx types -b onnx@made.py:Reversed")
        .exits(1);
    assert_eq!(with_status(&ran, "fail").len(), 27);
    assert_eq!(ran.tensor("INT2", "y")["worst"][0]["got"], -2.0);
}

#[test]
fn a_refusal_or_a_crash_costs_one_case_and_its_operator_is_not_green() {
    let ran = written("sound")
        .report("onnx cases -b onnx@made.py:Unwell")
        .exits(1)
        .statuses(&[
            ("elu", "crash"),
            ("index", "unsupported"),
            ("relu", "pass"),
            ("relu_half", "error"),
            ("words", "pass"),
        ]);
    let relu = operator(&ran, "Relu");
    assert_eq!(relu["passed"], 1);
    assert_eq!(relu["failed"], 1);
    assert_eq!(relu["green"], false);
    ran.says("fail Relu 1 1 0 0 !21 !float16 float32")
        .says("4 of 7 operators pass every case");
}

#[test]
fn a_malformed_case_is_its_own_clear_error() {
    let scratch = written("malformed");
    let ran = scratch.report("onnx bad -b onnxruntime").exits(2);
    assert_eq!(with_status(&ran, "pass"), ["sound"]);
    for (id, words) in [
        ("cut", "input_0.pb is not an ONNX tensor"),
        ("empty", "output_0.pb holds a tensor with no element type"),
        (
            "vast",
            "holds 4 bytes for a tensor of float32 and the shape [1048576, 1048576]",
        ),
        ("overflowing", "the impossible shape"),
        (
            "no_output",
            "has 0 output files, and the graph has 1 output",
        ),
        ("model", "model.onnx is not an ONNX model"),
        ("tolerance", "data.json: invalid type"),
        ("oversized", "input_0.pb is too large"),
        ("outside", "which is not a file of its folder"),
    ] {
        let case = ran.case(id);
        assert!(
            case["status"] == "unchecked" && case["message"].as_str().unwrap().contains(words),
            "{case}"
        );
    }
    for (line, words) in [
        ("onnx bad", "name a backend with -b"),
        ("onnx bad -b numpy", "it runs no ONNX models"),
        (
            "onnx bad -b onnxruntime:Abacus",
            "it has no provider `Abacus`",
        ),
        (
            "onnx bad -b onnxruntime --include none",
            "nothing was checked",
        ),
        (
            "onnx bad/sound/test_data_set_0 --list",
            "there is no case in",
        ),
        ("onnx --list --frozen", "holds no ONNX cases"),
    ] {
        scratch.run(line).exits(2).says(words);
    }
    scratch
        .run("onnx bad --list --exclude typo")
        .says("warning: model is malformed")
        .says("warning: --exclude `typo` matches no case");
}

#[test]
fn patterns_expectations_shards_and_the_gate_apply() {
    let scratch = written("sound");
    let run = |more: &str| scratch.report(&format!("onnx cases -b onnxruntime {more}"));
    run("--save-baseline base.json").exits(0);
    let ran =
        run("--include elu --include 'split_cpu$' --exclude half --baseline base.json").exits(0);
    assert_eq!(with_status(&ran, "pass"), ["elu", "relu", "split"]);
    assert_eq!(with_status(&ran, "skip").len(), 5);
    assert_eq!(operator(&ran, "Relu")["green"], false);
    assert_eq!(operator(&run("--case relu").exits(0), "Relu")["skipped"], 1);

    for shard in 1..=2 {
        run(&format!("--shard {shard}/2 --report {shard}.json")).exits(0);
    }
    scratch
        .run("merge 1.json 2.json")
        .exits(0)
        .says("7 of 7 operators pass every case");

    scratch.write(
        "expect.yaml",
        "- {match: [^elu_cpu$], tolerance: {rtol: 0.02}, reason: coarse}
- {match: [relu, split, words, weights, index], status: xfail, reason: known}
- {match: [nothing], status: skip, reason: no optionals}",
    );
    let ran = scratch
        .report("onnx cases -b onnx@made.py:Wrong --expect expect.yaml")
        .exits(0)
        .statuses(&[("elu", "pass"), ("split", "xfail"), ("nothing", "skip")]);
    assert_eq!(operator(&ran, "Relu")["failed"], 2);
}

/// One test, because the export takes most of its time.
#[test]
fn the_official_cases_are_exported_once_and_then_need_no_onnx() {
    let scratch = Scratch::new();
    let ran = scratch
        .report("onnx -b onnxruntime")
        .exits(1)
        .says("exporting")
        .statuses(&[
            ("test_relu", "pass"),
            ("test_cast_INT4_to_FLOAT", "pass"),
            ("test_cast_FLOAT_to_BFLOAT16", "pass"),
            ("test_loop16_seq_none", "pass"),
            ("test_adam", "unsupported"),
            ("test_lstm_batchwise", "error"),
            ("test_training_dropout", "fail"),
        ]);
    assert_eq!(ran.cases().len(), 2228 + 23);
    assert!(with_status(&ran, "pass").len() > 1700);
    let tolerances = ran
        .cases()
        .iter()
        .map(|case| &case["tensors"][0]["tolerance"]);
    assert!(
        tolerances
            .filter(|rule| *rule == "rtol 1e-3 atol 0")
            .count()
            > 10
    );

    let ran = scratch
        .report("onnx -b onnxruntime --models --case test_squeezenet")
        .exits(0);
    assert_eq!(ran.case("test_squeezenet")["warnings"][0]["kind"], "weak");
    assert!(!ran.has("exporting"));
    let expected = "--expect %/expectations/onnx-tinygrad.yaml";
    let ran = scratch
        .report(&format!(
            "onnx -b tinygrad {expected} --include 'test_(relu|det_2d|cast_FLOAT_to_BFLOAT16)_cpu'"
        ))
        .exits(0)
        .statuses(&[
            ("test_relu", "pass"),
            ("test_det_2d", "xfail"),
            ("test_cast_FLOAT_to_BFLOAT16", "pass"),
        ]);
    assert_eq!(operator(&ran, "Det")["unsupported"], 1);
    assert!(!ran.has("matches no case"));

    scratch
        .run("onnx --list --python absent --tag simple")
        .exits(0)
        .says("23 cases");
    scratch
        .run("golden list")
        .exits(0)
        .says("onnx-1.24.0: 2,260 ONNX cases");
    scratch.write(
        "specs/relu.yaml",
        "{op: relu, inputs: {input: {shape: [2]}}}",
    );
    scratch.run("golden gc").exits(0);
    scratch
        .run("golden verify")
        .exits(0)
        .says("2,260 ONNX cases checked");
    scratch.write(
        "golden/onnx-1.24.0/node/test_relu/data.json",
        r#"{"rtol": 9}"#,
    );
    scratch
        .run("golden verify")
        .exits(1)
        .says("node/test_relu does not match its checksum");
    scratch
        .run("onnx -b onnxruntime --frozen")
        .exits(2)
        .says("damaged");
}

#[test]
fn specs_run_on_onnx_runtimes_at_a_chosen_opset() {
    let spec = "cases:
  - name: chain
    op: conv2d
    then: [relu, {op: max_pool2d, attrs: {kernel_size: 2, return_indices: true}}]
    inputs: {input: {shape: [2, 3, 9, 8]}, weight: {shape: [4, 3, 2, 3]}}
    attrs: {padding: same}
  - {name: mean, op: mean, inputs: {input: {shape: [3, 40]}}, attrs: {dim: 1}}
  - {name: gelu, op: gelu, inputs: {input: {shape: [64]}}}
";
    let scratch = Scratch::with(&[("s.yaml", spec)]);
    let ran = scratch
        .report("run s.yaml -b onnxruntime")
        .exits(0)
        .says("opset 23");
    assert_eq!(with_status(&ran, "pass").len(), 3);
    assert_eq!(ran.case("s/gelu")["warnings"][0]["kind"], "forward-only");
    scratch
        .report("run s.yaml -b onnxruntime:CPU,opset=13")
        .exits(2)
        .statuses(&[
            ("s/chain", "pass"),
            ("s/mean", "pass"),
            ("s/gelu", "unsupported"),
        ])
        .says("ONNX has no Gelu in opset 13");
    scratch
        .run(&format!(
            "compare s.yaml --case s/mean -b onnxruntime -b {REFERENCE}"
        ))
        .exits(0);
    scratch
        .run("run s.yaml -b onnxruntime:opset=7")
        .exits(2)
        .says("choose an opset from 13");
}

#[test]
fn a_probe_finds_onnxruntimes_one_pass_variance_and_writes_a_script_that_shows_it() {
    let scratch = Scratch::new();
    let ran = scratch
        .report("probe group_norm -b onnxruntime --dtype float32")
        .exits(1);
    let is_large_mean = |case: &&Value| {
        case["trigger"]
            .as_str()
            .is_some_and(|t| t.contains("a mean of"))
    };
    let script = ran.cases().iter().find(is_large_mean).unwrap()["script"]
        .as_str()
        .unwrap();
    scratch
        .python(&[script])
        .exits(1)
        .says("AssertionError: output[");
}
