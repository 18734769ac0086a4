//! A pass means that it was checked: ways in which a wrong or unchecked kernel must not exit 0.

use std::os::unix::fs::PermissionsExt;
use std::path::Path;
use std::time::Instant;
use std::{fs, thread};

use crate::support::{Ran, Scratch};

const RELU: &str =
    "{op: relu, inputs: {input: {shape: [300]}}, cases: [{name: a}, {name: b, seed: 1}]}";
const NUMPY_RELU: &str = "def relu(x): return x.clip(0)";

#[test]
fn a_tensor_without_a_verdict_leaves_its_case_unchecked() {
    let scratch = Scratch::with(&[(
        "s.yaml",
        "{op: tanh, inputs: {input: {shape: [1], values: [nan]}}}",
    )]);
    let ran = scratch
        .report("run s.yaml")
        .exits(2)
        .says("grad.input: no element has a verdict");
    assert_eq!(ran.tensor("s", "output")["status"], "pass");
    ran.statuses(&[("s", "unchecked")]);
}

#[test]
fn an_upstream_that_does_not_fit_is_unchecked_on_a_warm_store_too() {
    let spec = "op: mine\nreference: torch@k.py:square\ninputs: {x: {shape: [4, 8]}}\n";
    let scratch = Scratch::with(&[
        ("k.py", "def square(x): return x * x"),
        ("fits.yaml", spec),
        ("unfit.yaml", &format!("{spec}grad: {{format: NHWC}}")),
    ]);
    let ran = scratch
        .report("run fits.yaml unfit.yaml -b torch@k.py:square")
        .exits(2);
    let ran = ran.says("the upstream gradient does not fit");
    assert_eq!(ran.case("unfit")["cached"], true);
    ran.statuses(&[("fits", "pass"), ("unfit", "unchecked")]);
}

#[test]
fn forward_only_and_stale_passes_can_be_denied() {
    let spec = "{op: twice, reference: numpy@r.py, inputs: {x: {shape: [8]}}}";
    let twice = "def twice(x): return 2 * x\n";
    let scratch = Scratch::with(&[("s.yaml", spec), ("r.py", twice), ("k.py", twice)]);
    let run = |flags: &str| scratch.run(&format!("run s.yaml -b numpy@k.py {flags}"));
    run("--deny stale").exits(0);
    run("--deny forward-only")
        .exits(1)
        .says("--deny forward-only refuses 1 case");
    run("--frozen --deny stale").exits(0);
    scratch.write("r.py", "def twice(x): return x + x\n");
    run("--frozen --deny stale")
        .exits(1)
        .says("--deny stale refuses 1 case");
    run("--deny stale").exits(0).says("recomputed");
}

#[test]
fn xfail_does_not_excuse_a_missing_golden() {
    let scratch = Scratch::with(&[
        ("s.yaml", RELU),
        ("e.yaml", "- {match: s/b, status: xfail, reason: known}"),
    ]);
    scratch.run("regen-golden s.yaml --case s/a").exits(0);
    let ran = scratch
        .report("run s.yaml --frozen --expect e.yaml")
        .exits(2)
        .says("no golden");
    ran.statuses(&[("s/a", "pass"), ("s/b", "unchecked")]);
}

#[test]
fn a_pass_on_one_backend_does_not_clear_a_failure_on_another() {
    let scratch = Scratch::with(&[("s.yaml", RELU), ("k.py", "def relu(x): return x")]);
    scratch
        .run("compare s.yaml -b numpy@k.py -b libtorch")
        .exits(1);
    scratch
        .run("run s.yaml -b numpy@k.py --last-failed")
        .exits(1)
        .says("2 fail");
}

#[test]
fn raises_is_met_only_by_what_the_kernel_raised() {
    let kernels = "
def nothing(x): pass
def plain(x): return x
def needy(x, eps): return x
def refuses(x): raise NotImplementedError('no such eps')
";
    let spec = "
inputs: {x: {shape: [4]}}
raises: eps|tensor|bfloat16
cases:
  - {name: absent, op: norm_eps}
  - {name: returns_none, op: nothing}
  - {name: never_called, op: plain, dtype: bfloat16}
  - {name: keyword, op: plain, attrs: {eps: -1}}
  - {name: signature, op: needy}
  - {name: refuses, op: refuses}
";
    let scratch = Scratch::with(&[("k.py", kernels), ("s.yaml", spec)]);
    scratch
        .report("run s.yaml -b numpy@k.py")
        .exits(1)
        .says("`plain` takes no keyword `eps`")
        .statuses(&[
            ("s/absent", "unsupported"),
            ("s/returns_none", "error"),
            ("s/never_called", "unsupported"),
            ("s/keyword", "unsupported"),
            ("s/signature", "error"),
            ("s/refuses", "pass"),
        ]);
    scratch
        .run("run s.yaml -b libtorch --case s/absent")
        .exits(2);
}

#[test]
fn outputs_are_read_before_the_backward_pass() {
    let kernels = "
import torch
class Reusing(torch.autograd.Function):
    @staticmethod
    def forward(context, x, is_sound):
        y = x.relu() if is_sound else torch.zeros_like(x)
        context.kept = y.data, x.detach(), is_sound
        return y
    @staticmethod
    def backward(context, g):
        y, x, is_sound = context.kept
        y.copy_(g if is_sound else x.relu())
        return g * (x > 0), None
def relu(x): return Reusing.apply(x, len(x) == 8)
";
    let spec = "{op: relu, cases: [{name: scratch, inputs: {input: {shape: [8]}}}, {name: late, inputs: {input: {shape: [9]}}}]}";
    let scratch = Scratch::with(&[("k.py", kernels), ("s.yaml", spec)]);
    scratch
        .report("run s.yaml -b torch@k.py")
        .exits(1)
        .statuses(&[("s/scratch", "pass"), ("s/late", "fail")]);
}
