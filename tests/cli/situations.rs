//! Specs for faults that lie outside one call on fresh, aligned tensors.

use crate::support::{Ran, Scratch};

const KERNELS: &str = "torch@%/tests/kernels/situations.py";

/// Each case is the one situation in which the kernel of its name is wrong.
const SITUATIONS: &str = "
op: tanh
inputs: {input: {shape: [4, 24]}}
cases:
  - {name: first_call, calls: first}
  - {name: after_larger, before: [{inputs: {input: {shape: [8, 24]}}}]}
  - {name: cached_on_tensor, calls: refilled}
  - {name: reused_output, calls: kept}
  - {name: saved_in_global, calls: interleaved}
  - {name: spends_what_it_saved, calls: backward_twice}
  - {name: drops_offset, inputs: {input: {offset: 64}}}
  - {name: needs_alignment, inputs: {input: {offset: 1}}}
  - {name: assumes_dense_rows, inputs: {input: {format: padded}}}
  - {name: depends_on_batch, invariant: batch}
";

/// The case has failed, and its script shows that without opcheck.
fn confirm_script(scratch: &Scratch, ran: &Ran) {
    let script = ran.cases()[0]["script"].as_str().unwrap();
    scratch.python(&[script]).exits(1).says("AssertionError");
}

#[test]
fn a_sound_kernel_passes_in_every_situation() {
    let scratch = Scratch::with(&[("s.yaml", SITUATIONS)]);
    for backend in [format!("{KERNELS}:sound"), "torch".into()] {
        scratch
            .run(&format!("run s.yaml -b {backend} --deny layout-fallback"))
            .exits(0)
            .says("10 pass");
    }
}

#[test]
fn each_situation_fails_its_kernel_and_so_does_the_script() {
    let plain = "op: tanh\ninputs: {input: {shape: [4, 24]}}";
    let scratch = Scratch::with(&[("s.yaml", SITUATIONS), ("a.yaml", plain)]);
    for id in scratch.run("list s.yaml").out.split_whitespace() {
        let Some(name) = id.strip_prefix("s/") else {
            continue;
        };
        let line = format!("run a.yaml s.yaml -b {KERNELS}:{name} --case a --case {id}");
        let mut ran = scratch.report(&format!("{line} --repro out")).exits(1);
        let alone = if name == "first_call" { "fail" } else { "pass" };
        ran = ran.statuses(&[("a", alone), (id, "fail")]);
        let script = ran.case(id)["script"].as_str().unwrap();
        scratch.python(&[script]).exits(1).says("AssertionError");
    }
    assert!(scratch.list("out").len() >= 10);
}

#[test]
fn a_read_past_the_end_shows_and_a_write_is_named() {
    let scratch = Scratch::with(&[("s.yaml", "op: tanh\ninputs: {input: {shape: [4, 24]}}")]);
    let run = |name: &str| {
        scratch
            .report(&format!("run s.yaml -b {KERNELS}:{name} --repro out"))
            .exits(1)
    };
    confirm_script(&scratch, &run("reads_past_end").says("NaN"));
    let ran = run("writes_past_end").says("wrote out of the bounds of `input`, at element 97");
    confirm_script(&scratch, &ran);
}

#[test]
fn a_margin_shows_in_a_copy_and_in_a_maximum() {
    let copy = "op: mine\nreference: torch@k.py:copy\ngrad: false\n\
                inputs: {out: {shape: [9], mutate: out}, x: {shape: [9]}}";
    let largest = "op: amax\ninputs: {input: {shape: [9]}}\ngrad: false";
    let scratch = Scratch::with(&[
        ("k.py", "def copy(out, x): out.copy_(x)"),
        ("copies_past_end.yaml", copy),
        ("largest_past_end.yaml", largest),
    ]);
    for (name, symptom) in [
        ("copies_past_end", "wrote out of the bounds of `out`"),
        ("largest_past_end", "infinite"),
    ] {
        let line = format!("run {name}.yaml -b {KERNELS}:{name} --repro out");
        confirm_script(&scratch, &scratch.report(&line).exits(1).says(symptom));
    }
}

#[test]
fn a_cache_that_trusts_the_version_fails() {
    let spec = "op: tanh\ninputs: {input: {shape: [9]}}\ncalls: refilled\ngrad: false";
    Scratch::with(&[("s.yaml", spec)])
        .run(&format!("run s.yaml -b {KERNELS}:cached_by_version"))
        .exits(1)
        .says("1 fail");
}

#[test]
fn a_script_sees_the_last_bit_of_an_int64() {
    let spec = "op: abs\ndtype: int64\ninputs: {input: {values: [9007199254740993]}}";
    let kernel = "def abs(x): return x.double().abs().long()";
    let scratch = Scratch::with(&[("s.yaml", spec), ("k.py", kernel)]);
    let ran = scratch.report("run s.yaml -b torch@k.py --repro out");
    confirm_script(&scratch, &ran.exits(1));
}

const SHARING: &str = "
import torch
def reference(out, a, b): out.copy_(a - 2 * b)
def overwrites(out, a, b):
    out.copy_(a)
    out.sub_(2 * b)
def product(a, b): return a * b
def squares_twins(a, b): return a * (b.detach() if a is b else b)
def takes_whole_rows(a, b): return a.as_strided(a.shape, (a.shape[1], 1)) * b
";

#[test]
fn inputs_share_memory_as_a_spec_says() {
    let spec = "
op: mul
cases:
  - {name: twins, inputs: {input: {shape: [3, 8]}, other: {same_as: input}}}
  - name: fused
    inputs:
      input: {shape: [3, 8], strides: [16, 1], buffer: both}
      other: {shape: [3, 8], strides: [16, 1], buffer: both, offset: 8}
";
    let overlapping = spec.replace("offset: 8", "offset: 7");
    let scratch = Scratch::with(&[
        ("k.py", SHARING),
        ("s.yaml", spec),
        ("bad.yaml", &overlapping),
    ]);
    let run = |name: &str| scratch.report(&format!("run s.yaml -b torch@k.py:{name}"));
    run("product").exits(0);
    run("squares_twins").statuses(&[("s/twins", "fail"), ("s/fused", "pass")]);
    run("takes_whole_rows").statuses(&[("s/twins", "pass"), ("s/fused", "fail")]);
    scratch
        .run("run bad.yaml")
        .exits(2)
        .says("`other` overlaps `input` in `both`");
}

#[test]
fn an_output_lies_over_the_inputs_that_may_alias_names() {
    let spec = "
op: difference
reference: torch@k.py:reference
inputs: {out: {shape: [3, 8], mutate: out, may_alias: [a]}, a: {shape: [3, 8]}, b: {shape: [3, 8]}}
grad: false
";
    let both = spec.replace("[a]", "[a, b]");
    let scratch = Scratch::with(&[("k.py", SHARING), ("a.yaml", spec), ("b.yaml", &both)]);
    scratch.run("run a.yaml -b torch@k.py:overwrites").exits(0);
    scratch.run("run b.yaml -b torch@k.py:reference").exits(0);
    let ran = scratch
        .report("run b.yaml -b torch@k.py:overwrites --repro out")
        .exits(1)
        .says("when `out` and `b` are one buffer");
    confirm_script(&scratch, &ran);
}

#[test]
fn a_case_with_no_batch_is_no_pass_of_the_invariant() {
    let spec = "op: sum\ninputs: {input: {shape: [4, 24]}}";
    Scratch::with(&[("s.yaml", spec)])
        .report("run s.yaml -b torch --invariant batch")
        .exits(2)
        .statuses(&[("s", "unchecked")]);
}
