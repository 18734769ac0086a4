//! Fused and custom kernels.

use std::fs;

use crate::support::{Ran, Scratch, repo};

fn failing_specs(ran: &Ran) -> Vec<&str> {
    let failed = ran.cases().iter().filter(|case| case["status"] == "fail");
    let mut ops: Vec<_> = failed.map(|case| case["op"].as_str().unwrap()).collect();
    ops.dedup();
    ops
}

#[test]
fn each_fused_example_tells_its_sound_kernel_from_its_faulty_one() {
    let scratch = Scratch::new();
    let ran = scratch.report("run %/examples/fused -b torch@%/examples/fused/sound.py --deny weak");
    let ran = ran.exits(0).says("auto (traced)");
    assert_eq!(
        ran.tensor("add_rms_norm/plain[dtype=bfloat16,tokens=37]", "rstd")["dtype"],
        "float32"
    );

    // A frozen machine has the specs and the store, but no reference and no `prepare`.
    for entry in fs::read_dir(repo("examples/fused")).unwrap() {
        let entry = entry.unwrap();
        let name = entry.file_name().into_string().unwrap();
        if name.ends_with(".yaml") {
            fs::copy(entry.path(), scratch.path(&name)).unwrap();
        }
    }
    let ran = scratch
        .report("run . --frozen -b torch@%/examples/fused/faulty.py --repro out")
        .exits(1);
    let all = [
        "add_rms_norm",
        "linear_cross_entropy",
        "nms",
        "rope",
        "scaled_mm",
        "varlen_attention",
    ];
    assert_eq!(failing_specs(&ran), all);
    for id in [
        "add_rms_norm/plain[dtype=float32,tokens=1]",
        "rope[dtype=float32,tokens=77]",
    ] {
        scratch
            .python(&[ran.case(id)["script"].as_str().unwrap()])
            .exits(1)
            .says("and should be");
    }
}

#[test]
fn terms_that_cancel_or_round_alike_do_not_fail_a_sound_kernel() {
    let spec = format!(
        "
cases:
  - name: one_token
    op: varlen_attention
    reference: torch@{0}:varlen_attention
    inputs:
      q: {{shape: [1, 2, 32], normal: [100, 1]}}
      k: {{shape: [1, 2, 32]}}
      v: {{shape: [1, 2, 32]}}
      cu_seqlens: {{values: [0, 1], dtype: int32}}
  - name: equal_rows
    op: linear_cross_entropy
    reference: torch@{0}:linear_cross_entropy
    inputs:
      hidden: {{shape: [150, 64]}}
      weight: {{shape: [1003, 64], normal: [0, 0.2], format: broadcast}}
      target: {{shape: [150], dtype: int64, range: [0, 1003]}}
    attrs: {{ignore_index: -100}}
",
        repo("examples/fused/references.py")
    );
    Scratch::with(&[("s.yaml", &spec)])
        .run("run s.yaml -b torch@%/examples/fused/sound.py")
        .exits(0);
}

#[test]
fn ligers_kernels_pass_under_tritons_interpreter() {
    let scratch = Scratch::new();
    let mut command = scratch.command("run %/examples/liger -b torch@%/examples/liger/kernels.py");
    let ran = Ran::of(command.env("TRITON_INTERPRET", "1")).exits(0);
    ran.says("4 cases: 4 pass").says("auto (traced)");
}

const KINDS: &str = "
op: mixed
reference: torch@custom.py:reference
cases:
  - name: pair
    inputs: {x: {shape: [300]}}
    attrs: {kind: pair, out_dtype: {dtype: bfloat16}}
    outputs: {y: {}, scratch: ignore, z: {}}
  - name: casts
    dtype: float32
    inputs: {a: {shape: [40, 700]}, b: {shape: [700, 40]}, bias: {shape: [40]}}
    attrs: {kind: product}
    grad: false
  - name: quantise
    inputs: {x: {values: [0.25, 0.75, 1.4, -1.4, 3.3, 9.9]}, scale: {values: 0.5}}
    attrs: {kind: quantise}
    grad: false
  - name: buffer
    inputs: {out: {shape: [9], mutate: out}, x: {shape: [9]}}
    attrs: {kind: fill}
    grad: false
  - name: peer
    dtype: float16
    inputs: {x: {shape: [8, 50]}}
    attrs: {kind: peer}
    tolerance: {rule: peer, max: 2}
";

fn with_kernels(files: &[(&str, &str)]) -> Scratch {
    let scratch = Scratch::with(files);
    fs::copy(repo("tests/kernels/custom.py"), scratch.path("custom.py")).unwrap();
    scratch
}

#[test]
fn outputs_buffers_casts_and_peers_are_judged() {
    let scratch = with_kernels(&[("s.yaml", KINDS)]);
    let ran = scratch
        .report("run s.yaml -b torch@custom.py:sound --repeat 2 --time")
        .exits(0);
    assert_eq!(ran.tensor("s/pair", "y")["dtype"], "bfloat16");
    assert_eq!(ran.tensor("s/pair", "z")["dtype"], "float32");
    assert_eq!(
        ran.tensor("s/quantise", "output")["unjudged"],
        0,
        "the two that lie halfway may be off by one code"
    );
    assert_eq!(ran.tensor("s/casts", "output")["bound"], "traced");

    let ran = scratch
        .report("run s.yaml -b torch@custom.py:faulty --frozen")
        .exits(1);
    let ran = ran
        .says("5 cases: 5 fail")
        .says("the kernel did not write the wrong elements");
    assert_eq!(ran.tensor("s/pair", "z")["status"], "pass");
    assert_eq!(
        ran.tensor("s/pair", "grad.x")["status"],
        "fail",
        "the last output has a gradient"
    );
}

#[test]
fn a_shaken_reference_has_its_sums_guessed_and_its_casts_noticed() {
    let kernels = "
def product(a, b):
    return (a.astype('f4') @ b.astype('f4')).astype(a.dtype)

def quantise(x):
    return (x * 2).round().astype('i1')
";
    let spec = "
reference: numpy@k.py
grad: false
cases:
  - {name: casts, op: product, inputs: {a: {shape: [40, 700]}, b: {shape: [700, 40]}}}
  - {name: ties, op: quantise, inputs: {x: {values: [0.25, 0.75, 1.4, -1.4, 3.3, 9.9]}}}
";
    let scratch = Scratch::with(&[("s.yaml", spec), ("k.py", kernels)]);
    let ran = scratch.report("run s.yaml -b numpy@k.py").exits(0);
    let ran = ran.says("inferred reduction length: 700");
    assert_eq!(ran.tensor("s/ties", "output")["unjudged"], 2);
    let noticed = |id| ran.case(id)["warnings"].to_string().contains("rounds to");
    assert!(noticed("s/casts") && !noticed("s/ties"));
}

#[test]
fn a_refusal_has_to_come_and_to_say_the_right_thing() {
    let spec = "
op: conv1d
inputs: {input: {shape: [1, 2, 5]}, weight: {shape: [1, 2, 3]}}
cases:
  - {name: right, attrs: {stride: 0}, raises: non-positive stride}
  - {name: other, attrs: {stride: 0}, raises: too wide}
  - {name: silent, raises: stride}
  - name: literal
    inputs: {input: {shape: [1, 1, 3], values: [1, 2, 3]}, weight: {shape: [1, 1, 2], values: [1, 1]}}
    outputs: {output: {values: [3, $last]}}
    matrix: {last: [5, 6]}
";
    let ran = Scratch::with(&[("s.yaml", spec)])
        .report("run s.yaml")
        .exits(1);
    let ran = ran.says("the kernel returned, and should raise `stride`");
    ran.statuses(&[
        ("s/right", "pass"),
        ("s/other", "fail"),
        ("s/silent", "fail"),
        ("s/literal[last=5]", "pass"),
        ("s/literal[last=6]", "fail"),
    ]);
}

#[test]
fn a_golden_goes_stale_with_its_prepare_and_its_packages() {
    let spec = "
op: take
reference: {use: 'numpy@k.py:take', depends: [helper]}
prepare: numpy@gen.py:fill
inputs: {x: {shape: [6]}, index: {dtype: int32}}
";
    let generator =
        |index: &str| format!("def fill(inputs, attrs, seed):\n    return {{'index': {index}}}");
    let scratch = Scratch::with(&[
        ("s.yaml", spec),
        ("k.py", "def take(x, index):\n    return x[index]"),
    ]);
    let run = || {
        Ran::of(
            scratch
                .command("run s.yaml -b numpy@k.py")
                .env("PYTHONPATH", scratch.path("site")),
        )
    };
    let install = |version| {
        scratch.write(
            "site/helper-0.dist-info/METADATA",
            &format!("Name: helper\nVersion: {version}"),
        );
    };
    scratch.write("gen.py", &generator("[5, 0]"));
    run()
        .exits(2)
        .says("it depends on helper, which is not installed");
    install("1.0");
    run().exits(0);
    run().exits(0).says("1 cached");
    install("1.1");
    run().exits(0).says("helper is 1.1, and was 1.0");
    scratch.write("gen.py", &generator("[4, 0, 1]"));
    run().exits(0).says("gen.py has changed");
    scratch.write("gen.py", &generator("[0.5]"));
    run()
        .exits(2)
        .says("`prepare` failed: it put 0.5 into `index`, which is int32");
}

#[test]
fn a_context_is_held_around_the_frameworks_own_ops() {
    let config = "[backends.taken]\nuse = 'torch'\ncontext = 'custom.py:takeover'";
    let spec = "{op: $op, inputs: {input: {shape: [50]}}, matrix: {op: [sin, tanh]}}";
    let scratch = with_kernels(&[("opcheck.toml", config), ("s.yaml", spec)]);
    let ran = scratch
        .report("run s.yaml -b taken --repro out")
        .exits(1)
        .says("within takeover");
    let ran = ran.statuses(&[("s[op=sin]", "pass"), ("s[op=tanh]", "fail")]);
    scratch
        .python(&[ran.case("s[op=tanh]")["script"].as_str().unwrap()])
        .exits(1)
        .says("and should be");
}

#[test]
fn a_probe_shrinks_a_custom_ops_fault_into_a_spec_that_fails() {
    let spec = "
op: fill
reference: numpy@k.py:fill
inputs: {out: {shape: [$n], mutate: out}, x: {shape: [$n], range: [-1, 1]}}
matrix: {n: [4]}
grad: false
";
    let kernels = "
def fill(out, x):
    out[:] = x * x

def blocked(out, x):
    out[:100] = x[:100] * x[:100]
";
    let scratch = Scratch::with(&[("s.yaml", spec), ("k.py", kernels)]);
    scratch
        .run("probe s.yaml -b numpy@k.py --dtype float32")
        .exits(0);
    let ran = scratch
        .run("probe s.yaml -b numpy@k.py:blocked --dtype float32")
        .exits(1);
    ran.says("`n` is 101 or more");
    scratch
        .run("run opcheck-faults/s_fault-1.yaml -b numpy@k.py:blocked")
        .exits(1)
        .says("after.out");
}

#[test]
fn mistakes_in_the_custom_keys_are_named() {
    let custom = "op: f\nreference: numpy@k.py:f\n";
    for (spec, complaint) in [
        (
            format!("{custom}inputs: {{x: {{shape: [2], mutate: yes}}}}"),
            "use `check`, `allow` or `out`",
        ),
        (
            format!("{custom}inputs: {{x: {{values: [2], mutate: out}}}}"),
            "an output buffer takes no values",
        ),
        (
            format!("{custom}inputs: {{x: {{shape: [2]}}}}\noutputs: {{y: ignore}}"),
            "every output is ignored",
        ),
        (
            format!("{custom}inputs: {{x: {{shape: [2]}}}}\noutputs: [grad]"),
            "`grad` cannot name an output",
        ),
        (
            format!("{custom}inputs: {{x: {{shape: [2]}}}}\nprepare: torch"),
            "this names no Python function",
        ),
        (
            "op: relu\ninputs: {input: {shape: [2], mutate: check}}".into(),
            "relu does not write to `input`",
        ),
        (
            "op: f\ninputs: {x: {shape: [2]}}\noutputs: [y]".into(),
            "needs a `reference`",
        ),
    ] {
        Scratch::with(&[("s.yaml", &spec)])
            .run("run s.yaml")
            .exits(2)
            .says(complaint);
    }
}
