//! Verdicts with no tolerance written: the bound, kinks, weak checks, the contract and diagnoses.

use crate::support::{Ran, Scratch};

fn on_faults(spec: &str, flags: &str) -> Ran {
    let spec = spec.replace("%/", &crate::support::repo(""));
    Scratch::with(&[("s.yaml", &spec)]).report(&format!(
        "run s.yaml -b torch@%/tests/kernels/faults.py {flags}"
    ))
}

#[track_caller]
fn finds(ran: &Ran, id: &str, tensor: &str, words: &str) {
    let tensor = ran.tensor(id, tensor);
    let said = format!("{} {}", tensor["message"], tensor["diagnosis"]);
    assert!(
        tensor["status"] == "fail" && said.contains(words),
        "{id}: {said}"
    );
}

#[test]
fn each_kind_of_fault_is_named() {
    let spec = "
op: tanh
inputs: {input: {shape: [$n, 2, 9, 67]}}
cases:
  - {name: n, matrix: {n: [1, 2, 3, 4, 5, 7, 8, 9, 10, 11, 12, 13, 15, 16, 17]}}
  - {name: large, matrix: {n: [6]}, inputs: {input: {range: [0, 100]}}}
  - {name: allowed, matrix: {n: [13]}, grad: {mutate: allow}}
";
    let ran = on_faults(spec, "")
        .exits(1)
        .statuses(&[("s/n[n=1]", "pass"), ("s/allowed[n=13]", "pass")]);
    for (n, tensor, words) in [
        (2, "output", "only the last 3 of 67 columns"),
        (3, "output", "every batch after the first"),
        (4, "output", "all values × 0.25"),
        (5, "output", "all zeros"),
        (7, "output", "only the border"),
        (8, "output", "its dtype is float64"),
        (9, "output", "its shape is [8, 2, 9, 67]"),
        (10, "grad.input", "no gradient"),
        (11, "grad.input", "× 1.001"),
        (12, "after.input", "changed its input"),
        (13, "after.upstream", "changed the upstream"),
        (15, "output1", "returned 2 outputs"),
        (16, "output", "NaN"),
        (17, "output", "only one column in every 8, from 3 on"),
    ] {
        finds(&ran, &format!("s/n[n={n}]"), tensor, words);
    }
    finds(
        &ran,
        "s/large[n=6]",
        "output",
        "NaN where the input is above 88",
    );
    assert_eq!(ran.tensor("s/n[n=11]", "output")["status"], "pass");
}

#[test]
fn repeat_judges_every_run() {
    let ran = on_faults(
        "op: tanh\ninputs: {input: {shape: [$n, 5]}}\nmatrix: {n: [1, 14]}",
        "--repeat 4",
    );
    assert_eq!(
        ran.case("s[n=1]")["repeat"],
        serde_json::json!({"runs": 4, "failed": 0, "identical": true})
    );
    assert_eq!(
        ran.case("s[n=14]")["repeat"],
        serde_json::json!({"runs": 4, "failed": 1, "identical": false})
    );
    ran.exits(1).says("1 of 4 runs failed").says("--repeat 4");
}

#[test]
fn any_valid_choice_at_a_kink_passes_and_no_other() {
    let spec = "
cases:
  - {name: relu, op: relu, matrix: {n: [1, 2, 3, 4]}, inputs: {input: {shape: [$n, 3], normal: [0, 0]}}}
  - {name: strict, op: relu, matrix: {n: [1, 2]}, inputs: {input: {shape: [$n, 3], normal: [0, 0]}}, kinks: pytorch}
  - name: pool
    op: max_pool2d
    dtype: bfloat16
    matrix: {n: [1, 2, 3]}
    inputs: {input: {shape: [$n, 4, 5, 5], range: [128, 131]}}
    attrs: {kernel_size: 5, return_indices: true}
";
    let ran = on_faults(spec, "").exits(1);
    let failed: Vec<_> = ran
        .cases()
        .iter()
        .filter(|case| case["status"] != "pass")
        .map(|case| &case["id"])
        .collect();
    assert_eq!(failed, ["s/relu[n=4]", "s/strict[n=2]", "s/pool[n=3]"]);
    finds(
        &ran,
        "s/pool[n=3]",
        "grad.input",
        "not a split of the upstream value",
    );
    finds(&ran, "s/pool[n=3]", "indices", "wrong");
    assert!(ran.tensor("s/pool[n=1]", "indices")["at_kinks"].as_u64() > Some(0));
}

#[test]
fn a_failure_names_the_declaration_that_then_accepts_it() {
    let spec = "
grad: false
cases:
  - {name: tf32, op: matmul, inputs: &k {input: {shape: [16, 512]}, other: {shape: [512, 16]}}, compute: $tf32}
  - {name: sums, op: matmul, dtype: float16, inputs: *k, accumulate: $half}
  - name: flush
    op: mul
    dtype: float16
    inputs: {input: {shape: [99], normal: [0, 0.01]}, other: {shape: [99], normal: [0, 0.01]}}
    flush_to_zero: $flush
";
    let declare = |[tf32, half, flush]: [&str; 3]| {
        spec.replace("$tf32", tf32)
            .replace("$half", half)
            .replace("$flush", flush)
    };
    let ran = on_faults(&declare(["null"; 3]), "").exits(1);
    finds(
        &ran,
        "s/tf32",
        "output",
        "errors are the size of TF32 rounding",
    );
    finds(&ran, "s/sums", "output", "`accumulate: float16`");
    finds(&ran, "s/flush", "output", "`flush_to_zero: true`");
    on_faults(&declare(["tf32", "float16", "true"]), "").exits(0);
}

#[test]
fn a_bias_that_no_element_shows_fails_the_tensor() {
    let spec = "op: mul\ndtype: bfloat16\ngrad: false\ninputs: {input: {shape: [9999]}, other: {shape: [9999]}}";
    let ran = on_faults(spec, "").exits(1).says("lean toward zero");
    assert_eq!(ran.tensor("s", "output")["mismatched"], 0);
}

#[test]
fn a_check_that_cannot_fail_is_weak() {
    let scratch = Scratch::with(&[(
        "loose.yaml",
        "op: tanh\ninputs: {input: {shape: [9]}}\ntolerance: {output: {rtol: 0.6}}",
    )]);
    let ran = scratch
        .report("run %/specs/groupnorm.yaml loose.yaml")
        .exits(0)
        .says("Use `upstream: random`")
        .says("off by half");
    for case in ran.cases().iter().filter(|case| case["id"] != "loose") {
        let weak = case["warnings"]
            .as_array()
            .unwrap()
            .iter()
            .filter(|warning| warning["kind"] == "weak");
        let weak: Vec<_> = weak
            .map(|warning| warning["tensor"].as_str().unwrap())
            .collect();
        let original = case["id"].as_str().unwrap().contains("ascend");
        assert_eq!(
            weak,
            if original {
                vec!["grad.input"]
            } else {
                Vec::new()
            },
            "{}",
            case["id"]
        );
    }
    scratch.run("run loose.yaml --deny weak").exits(1);
    scratch
        .run("run %/specs/maxpool.yaml %/specs/conv2d.yaml %/specs/avgpool.yaml --deny weak")
        .exits(0);
}

#[test]
fn a_custom_op_is_bounded_from_its_reference_alone() {
    let spec = "
op: swiglu
reference: torch@%/tests/kernels/faults.py:$reference
dtype: $dtype
inputs: {gate: {shape: [$n, 300], normal: [0, 2]}, up: {shape: [$n, 300]}}
matrix: {reference: [true_swiglu, narrow_swiglu], dtype: [float32, float16], n: [8, 9, 10]}
";
    let ran = on_faults(spec, "").exits(1);
    for case in ran.cases() {
        let id = case["id"].as_str().unwrap();
        // Float16 values have no more bits than TF32 keeps.
        let sound = id.contains("n=8") || id.contains("float16,n=10");
        assert_eq!(
            case["status"],
            if sound { "pass" } else { "fail" },
            "{id}\n{}",
            ran.out
        );
    }
}

#[test]
fn a_reference_that_disagrees_with_itself_blames_nobody() {
    let spec = "op: swiglu\nreference: torch@%/tests/kernels/faults.py:confused_swiglu\ninputs: {gate: {shape: [8, 30]}, up: {shape: [8, 30]}}";
    let ran = on_faults(spec, "")
        .exits(2)
        .says("disagrees with itself on grad.gate")
        .statuses(&[("s", "unchecked")]);
    assert_eq!(ran.tensor("s", "grad.gate")["status"], "unchecked");

    let nearest =
        "op: interpolate\ninputs: {input: {shape: [1, 3, 2, 120]}}\nattrs: {scale_factor: 1.3}";
    Scratch::with(&[("s.yaml", nearest)])
        .run("run s.yaml")
        .exits(2)
        .says("disagrees with itself");
}

#[test]
fn a_chain_keeps_off_its_kinks() {
    let spec = "
op: linear
then: [relu, {op: softmax, attrs: {dim: 1}}]
dtype: $dtype
inputs: {input: {shape: [400, 64]}, weight: {shape: [16, 64], normal: [0, 0.1]}, bias: {shape: [16]}}
matrix: {dtype: [float32, bfloat16]}
";
    let scratch = Scratch::with(&[
        ("s.yaml", spec),
        (
            "k.py",
            "def linear(x, w, bias): return (x @ w.T) * 1.05 + bias",
        ),
    ]);
    scratch.run("run s.yaml --deny weak").exits(0);
    scratch
        .run("run s.yaml -b torch@k.py")
        .exits(1)
        .says("2 fail");
}
