//! What was written against a release keeps working, and what it stored opens, whole.
//!
//! The files are in `tests/released`. A failure here is a break, never a reason to edit them.

use std::collections::BTreeMap;
use std::fs;
use std::path::Path;

use serde_json::Value;

use crate::support::{Ran, Scratch, example, python, repo};

/// The flags with which the release ran its specs.
const GATED: &str = "--expect expect.yaml --baseline baseline.json";

/// A copy of the fixture of commit 80840f1.
fn released() -> Scratch {
    let scratch = Scratch::new();
    let mut copy = scratch.program(Path::new("cp"));
    Ran::of(copy.args(["-R", &repo("tests/released/80840f1/."), "."])).exits(0);
    scratch
}

/// The content of every file of every golden, by its path.
fn goldens(scratch: &Scratch) -> BTreeMap<String, Vec<u8>> {
    let mut files = BTreeMap::new();
    for key in scratch.list("golden") {
        for name in scratch.list(&format!("golden/{key}")) {
            let path = format!("golden/{key}/{name}");
            let content = fs::read(scratch.path(&path)).unwrap();
            files.insert(path, content);
        }
    }
    files
}

#[test]
fn the_store_is_listed_and_verified() {
    let scratch = released();
    scratch.run("golden list").exits(0).says("9 goldens in");
    scratch.run("golden verify").exits(0).says("9 goldens");
}

#[test]
fn a_frozen_run_judges_every_tensor_and_computes_no_golden() {
    let scratch = released();
    let before = goldens(&scratch);
    let ran = scratch
        .report(&format!("run specs --frozen {GATED}"))
        .exits(0)
        .says("9 cases: 8 pass, 1 skip")
        .says("8 cached, 0 computed")
        .says("23 tensors held against baseline.json");
    assert!(goldens(&scratch) == before, "the store has changed");

    for shard in ["shard1.json", "shard2.json"] {
        let report: Value = serde_json::from_str(&scratch.read(shard)).unwrap();
        for then in report["cases"].as_array().unwrap() {
            let id = then["id"].as_str().unwrap();
            assert_eq!(ran.case(id)["status"], then["status"], "{id}");
            assert_eq!(ran.case(id)["golden"], then["golden"], "{id}");
            for tensor in then["tensors"].as_array().unwrap() {
                let now = ran.tensor(id, tensor["name"].as_str().unwrap());
                for key in ["status", "dtype", "shape", "elements", "unjudged"] {
                    assert_eq!(now[key], tensor[key], "{key} of {id} {}", tensor["name"]);
                }
            }
        }
    }
}

#[test]
fn a_wrong_kernel_fails_against_the_stored_goldens() {
    released()
        .run("run specs --frozen --filter peer -b torch@kernels.py:wrong_matmul")
        .exits(1)
        .says("2 cases: 2 fail")
        .says("2 cached, 0 computed");
}

#[test]
fn the_shards_merge_and_pass_the_gate() {
    let scratch = released();
    scratch
        .run("merge shard1.json shard2.json --baseline baseline.json --report merged.html")
        .exits(0)
        .says("9 cases: 8 pass, 1 skip")
        .says("23 tensors held against baseline.json: no change");
    assert!(scratch.read("merged.html").contains("catalog/pool"));
}

/// Without `--frozen`, a golden may be made again, but its case has to stay comparable.
#[test]
fn every_case_of_the_baseline_is_still_compared() {
    released()
        .report(&format!("run specs {GATED}"))
        .exits(0)
        .says("23 tensors held against baseline.json: no change");
}

#[test]
fn a_kernel_that_was_built_with_the_released_header_runs() {
    let scratch = released();
    let mut cc = scratch.program(Path::new("cc"));
    Ran::of(cc.args(["-shared", "-fPIC", "negate.c", "-o", "libnegate.so"])).exits(0);
    scratch
        .run("run negate.yaml -b c@./libnegate.so")
        .exits(0)
        .says("1 case: 1 pass");
}

/// Asserts what the specs of both workers have in common.
fn judges_the_worker(scratch: &Scratch, spec: &str, backend: &str) -> Ran {
    scratch
        .run(&format!("doctor -b {backend}"))
        .exits(0)
        .says("ok gives the gradients")
        .says("ok takes tensors on the pipe");
    let ran = scratch
        .report(&format!("run {spec} -b {backend} --time"))
        .exits(1)
        .says("this worker has no tanh")
        .statuses(&[
            ("worker/sound", "pass"),
            ("worker/wrong", "fail"),
            ("worker/chain", "pass"),
            ("worker/unknown", "unsupported"),
        ]);
    for id in ["worker/sound", "worker/chain"] {
        assert_eq!(ran.tensor(id, "output")["status"], "pass", "{id}");
        assert_eq!(ran.tensor(id, "grad.input")["status"], "pass", "{id}");
    }
    assert_eq!(ran.tensor("worker/wrong", "output")["status"], "fail");
    assert_eq!(ran.tensor("worker/wrong", "grad.input")["status"], "fail");
    ran
}

#[test]
fn a_worker_for_version_1_of_the_protocol_works() {
    let backend = format!("'exec@{} protocol_worker.py'", python());
    judges_the_worker(&released(), "protocol_worker.yaml", &backend).says("with plain 1 on cpu");
}

#[test]
fn a_worker_on_the_released_rust_api_works() {
    let scratch = released();
    let worker = example("released_worker");
    let backend = format!("exec@{}", worker.display());
    judges_the_worker(&scratch, "rust_worker.yaml", &backend)
        .says("with released 1.0 on abacus")
        .says("this kernel takes no float16")
        .says("the tanh form is broken")
        .says("out of range integral type conversion")
        .statuses(&[
            ("worker/mask", "pass"),
            ("worker/sum[keep=true]", "pass"),
            ("worker/sum[keep=false]", "pass"),
            ("worker/list", "pass"),
            ("worker/half", "unsupported"),
            ("worker/failed", "error"),
            ("worker/foreign_error", "error"),
        ]);
    Ran::of(scratch.program(&worker).args(["list", "negate.yaml"]))
        .exits(0)
        .says("1 case");
}
