//! Verdicts with no tolerance written: the bound, kinks, weak checks, the contract and diagnoses.

use crate::faults;
use crate::support::{Ran, Scratch};

fn on_faults(spec: &str, flags: &str) -> Ran {
    faults::scratch(spec).report(&format!("run s.yaml -b torch@faults.py {flags}"))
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
    let faults = [
        ("last_columns", "output", "only the last 3 of 67 columns"),
        ("later_batches", "output", "every batch after the first"),
        ("quartered", "output", "all values × 0.25"),
        ("zeros", "output", "all zeros"),
        ("border", "output", "only the border"),
        ("wrong_dtype", "output", "its dtype is float64"),
        ("one_batch", "output", "its shape is [1, 2, 9, 67]"),
        ("no_gradient", "grad.input", "no gradient"),
        ("scaled_gradient", "grad.input", "× 1.001"),
        ("changes_input", "after.input", "changed its input"),
        ("changes_upstream", "after.upstream", "changed the upstream"),
        ("two_outputs", "output1", "returned 2 outputs"),
        ("uninitialised", "output", "NaN"),
        (
            "eighth_columns",
            "output",
            "only one column in every 8, from 3 on",
        ),
    ];
    let mut spec = "
op: tanh
cases:
  - {name: sound, inputs: {input: {shape: [<sound>, 2, 9, 67]}}}
  - {name: overflows, inputs: {input: {shape: [<overflows>, 2, 9, 67], range: [0, 100]}}}
  - {name: allowed, inputs: {input: {shape: [<changes_upstream>, 2, 9, 67]}}, grad: {mutate: allow}}
"
    .to_owned();
    for (fault, _, _) in faults {
        spec += &format!(
            "  - name: {fault}\n    inputs: {{input: {{shape: [<{fault}>, 2, 9, 67]}}}}\n"
        );
    }
    let ran = on_faults(&spec, "")
        .exits(1)
        .statuses(&[("s/sound", "pass"), ("s/allowed", "pass")]);
    for (fault, tensor, words) in faults {
        finds(&ran, &format!("s/{fault}"), tensor, words);
    }
    finds(
        &ran,
        "s/overflows",
        "output",
        "NaN where the input is above 88",
    );
    assert_eq!(ran.tensor("s/scaled_gradient", "output")["status"], "pass");
}

#[test]
fn repeat_judges_every_run() {
    let spec = "
op: tanh
cases:
  - {name: sound, inputs: {input: {shape: [<sound>, 5]}}}
  - {name: third_call, inputs: {input: {shape: [<third_call>, 5]}}}
";
    let ran = on_faults(spec, "--repeat 4");
    assert_eq!(
        ran.case("s/sound")["repeat"],
        serde_json::json!({"runs": 4, "failed": 0, "identical": true})
    );
    assert_eq!(
        ran.case("s/third_call")["repeat"],
        serde_json::json!({"runs": 4, "failed": 1, "identical": false})
    );
    ran.exits(1).says("1 of 4 runs failed").says("--repeat 4");
}

#[test]
fn any_valid_choice_at_a_kink_passes_and_no_other() {
    let spec = "
op: relu
inputs: {input: {normal: [0, 0]}}
cases:
  - {name: slope_0, inputs: {input: {shape: [<slope_0>, 3]}}}
  - {name: slope_half, inputs: {input: {shape: [<slope_half>, 3]}}}
  - {name: slope_1, inputs: {input: {shape: [<slope_1>, 3]}}}
  - {name: slope_2, inputs: {input: {shape: [<slope_2>, 3]}}}
  - {name: strict_0, inputs: {input: {shape: [<slope_0>, 3]}}, kinks: pytorch}
  - {name: strict_half, inputs: {input: {shape: [<slope_half>, 3]}}, kinks: pytorch}
  - &pool
    name: last_tie
    op: max_pool2d
    dtype: bfloat16
    inputs: {input: {shape: [<last_tie>, 4, 5, 5], range: [128, 131]}}
    attrs: {kernel_size: 5, return_indices: true}
  - <<: *pool
    name: split_ties
    inputs: {input: {shape: [<split_ties>, 4, 5, 5], range: [128, 131]}}
  - <<: *pool
    name: duplicate_ties
    inputs: {input: {shape: [<duplicate_ties>, 4, 5, 5], range: [128, 131]}}
";
    let ran = on_faults(spec, "").exits(1);
    let failed: Vec<_> = ran
        .cases()
        .iter()
        .filter(|case| case["status"] != "pass")
        .map(|case| &case["id"])
        .collect();
    assert_eq!(failed, ["s/slope_2", "s/strict_half", "s/duplicate_ties"]);
    finds(
        &ran,
        "s/duplicate_ties",
        "grad.input",
        "not a split of the upstream value",
    );
    finds(&ran, "s/duplicate_ties", "indices", "wrong");
    assert!(ran.tensor("s/last_tie", "indices")["at_kinks"].as_u64() > Some(0));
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
        let id = case["id"].as_str().unwrap();
        if id.contains("ascend") {
            assert_eq!(weak, ["grad.input"], "{id}");
        } else {
            assert!(weak.is_empty(), "{id}: {weak:?}");
        }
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
reference: torch@faults.py:$reference
dtype: $dtype
inputs: {gate: {normal: [0, 2]}}
matrix: {reference: [true_swiglu, narrow_swiglu], dtype: [float32, float16]}
cases:
  - {name: sound, inputs: {gate: {shape: [<sound>, 300]}, up: {shape: [<sound>, 300]}}}
  - {name: steep, inputs: {gate: {shape: [<steep>, 300]}, up: {shape: [<steep>, 300]}}}
  - {name: tf32, inputs: {gate: {shape: [<tf32>, 300]}, up: {shape: [<tf32>, 300]}}}
";
    let ran = on_faults(spec, "").exits(1);
    assert_eq!(ran.cases().len(), 12);
    for case in ran.cases() {
        let id = case["id"].as_str().unwrap();
        // Float16 values have no more bits than TF32 keeps.
        let sound = id.starts_with("s/sound") || id.starts_with("s/tf32[dtype=float16");
        let expected = if sound { "pass" } else { "fail" };
        assert_eq!(case["status"], expected, "{id}\n{}", ran.out);
    }
}

#[test]
fn a_reference_that_disagrees_with_itself_blames_nobody() {
    let spec = "op: swiglu\nreference: torch@faults.py:confused_swiglu\ninputs: {gate: {shape: [<sound>, 30]}, up: {shape: [<sound>, 30]}}";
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
