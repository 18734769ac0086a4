//! A declaration is advised only on evidence that the errors are that rounding.

use crate::support::{Ran, Scratch};

const SEEDS: &str = "seed: $seed\nmatrix: {seed: [0, 1, 2, 3, 4]}";
const MATMUL: &str = "op: matmul\ninputs: {input: {shape: [24, 512]}, other: {shape: [512, 24]}}";
const POSITIVE_MATMUL: &str = "op: matmul\ngrad: false\ninputs:
  input: {shape: [16, 512], range: [0, 1]}
  other: {shape: [512, 16], range: [0, 1]}";
const NORM: &str =
    "op: layer_norm\ninputs: {input: {shape: [8, 576]}}\nattrs: {normalized_shape: [576]}";

fn run(scratch: &Scratch, kernel: &str, flags: &str) -> Ran {
    let line = format!("run s.yaml -b torch@%/tests/kernels/rounding.py:{kernel} {flags}");
    scratch.report(&line).exits(1)
}

/// The diagnosis of each failing tensor, over several seeds.
fn diagnoses(kernel: &str, spec: &str) -> Vec<String> {
    let scratch = Scratch::with(&[("s.yaml", &format!("{spec}\n{SEEDS}"))]);
    let ran = run(&scratch, kernel, "");
    let cases = ran.cases().iter();
    let tensors = cases.flat_map(|case| case["tensors"].as_array().unwrap());
    let failed = tensors.filter(|tensor| tensor["status"] == "fail");
    failed
        .map(|tensor| tensor["diagnosis"].to_string())
        .collect()
}

#[test]
fn real_rounding_gets_its_declaration() {
    let forward = format!("{MATMUL}\ngrad: false");
    let half = format!("{forward}\ndtype: float16");
    let brain = format!("{forward}\ndtype: bfloat16");
    let exp = "op: exp\ngrad: false\ninputs: {input: {shape: [999]}}";
    for (kernel, spec, declaration) in [
        ("tf32_rounded", MATMUL, "compute: tf32"),
        ("tf32_truncated", MATMUL, "compute: tf32"),
        ("bfloat16_operands", &forward, "compute: bfloat16"),
        ("half_exp", exp, "compute: tf32"),
        ("narrow_sums", &half, "accumulate: float16"),
        ("narrow_sums", &brain, "accumulate: bfloat16"),
    ] {
        for diagnosis in diagnoses(kernel, spec) {
            assert!(
                diagnosis.contains(declaration),
                "{kernel}, {spec}: {diagnosis}"
            );
        }
    }
}

/// Part of its error is the same after any nudge, so the evidence may fall short.
#[test]
fn an_accumulator_that_stalls_gets_its_declaration_or_a_way_to_find_out() {
    let positive = format!("{POSITIVE_MATMUL}\ndtype: float16");
    for diagnosis in diagnoses("narrow_sums", &positive) {
        let is_advised = diagnosis.contains("accumulate: float16");
        assert!(
            is_advised || diagnosis.contains("both signs"),
            "{diagnosis}"
        );
    }
}

#[test]
fn a_wrong_formula_is_called_one() {
    let gelu = "op: gelu\ninputs: {input: {shape: [4, 6, 33], normal: [0, 2]}}";
    let mean = "op: mean\ngrad: false\ninputs: {input: {shape: [2000], normal: [1, 1]}}";
    let positive = format!("{POSITIVE_MATMUL}\ndtype: float16");
    for (kernel, spec) in [
        ("tanh_gelu", gelu),
        ("unbiased_norm", NORM),
        ("wrong_eps", NORM),
        ("scaled_matmul", MATMUL),
        ("short_matmul", &positive),
        ("short_mean", mean),
    ] {
        for diagnosis in diagnoses(kernel, spec) {
            assert!(!diagnosis.contains("declare"), "{kernel}: {diagnosis}");
            assert!(
                diagnosis.contains("the errors stay the same"),
                "{kernel}: {diagnosis}"
            );
        }
    }
}

#[test]
fn without_a_reference_to_run_nothing_is_advised() {
    let scratch = Scratch::with(&[("s.yaml", MATMUL)]);
    run(&scratch, "tf32_rounded", "").says("declare `compute: tf32`");
    scratch.run("golden gc s.yaml").exits(0).says("removed 0");
    let frozen = run(&scratch, "tf32_rounded", "--frozen").says("but so could a wrong formula");
    assert!(!frozen.has("declare"));
}

/// The last rounding of a 16-bit result changes with any nudge, and must not cover for the rest.
#[test]
fn a_wrong_formula_beneath_a_narrow_results_rounding_gets_no_declaration() {
    let gelu = "op: gelu\ninputs: {input: {shape: [4, 6, 33], normal: [0, 2]}}";
    let short_norm = NORM.replace("576", "16");
    for (kernel, spec) in [("tanh_gelu", gelu), ("unbiased_norm", &short_norm)] {
        for dtype in ["float16", "bfloat16"] {
            let spec = format!("{spec}\ndtype: {dtype}");
            for diagnosis in diagnoses(kernel, &spec) {
                let is_advised = diagnosis.contains("declare");
                assert!(!is_advised, "{kernel}, {dtype}: {diagnosis}");
            }
        }
    }
}
