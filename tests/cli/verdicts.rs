//! A pass means that it was checked: ways in which a wrong or unchecked kernel must not exit 0.

use crate::support::Scratch;

pub const RELU: &str =
    "{op: relu, inputs: {input: {shape: [300]}}, cases: [{name: a}, {name: b, seed: 1}]}";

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
fn raises_is_not_met_by_just_any_error() {
    let kernels = "
def typo(x): return y
def refuses(x): raise ValueError('|x| must be small')
";
    let spec = "{op: mine, inputs: {x: {shape: [4]}}, raises: '|x| must be small'}";
    let scratch = Scratch::with(&[("k.py", kernels), ("s.yaml", spec)]);
    scratch.run("run s.yaml -b numpy@k.py:typo").exits(1);
    scratch
        .run("run s.yaml -b numpy@k.py:refuses")
        .exits(0)
        .says("the kernel raised `ValueError: |x| must be small`");
}

#[test]
fn xfail_says_when_it_excuses_a_refusal() {
    let scratch = Scratch::with(&[
        ("s.yaml", RELU),
        ("k.py", "def relu(x): raise NotImplementedError('later')"),
        ("e.yaml", "- {match: s/, status: xfail, reason: known}"),
    ]);
    scratch
        .run("run s.yaml -b numpy@k.py --expect e.yaml")
        .says("xfail excuses 2 cases that the backend refused");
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

#[test]
fn a_buffer_is_read_before_the_backward_pass_too() {
    let kernels = "
import torch
def reference(x, out):
    out.copy_(x.detach() * 2)
    return x * 3
def late(x, out):
    y = x * 3
    y.register_hook(lambda _: out.copy_(x.detach() * 2) is None or None)
    return y
";
    let spec = "op: mine\nreference: torch@k.py:reference\ngrad: {wrt: [x]}
inputs: {x: {shape: [8]}, out: {shape: [8], mutate: check}}";
    let scratch = Scratch::with(&[("k.py", kernels), ("s.yaml", spec)]);
    scratch.run("run s.yaml -b torch@k.py:reference").exits(0);
    let ran = scratch.report("run s.yaml -b torch@k.py:late").exits(1);
    assert_eq!(ran.tensor("s", "after.out")["status"], "fail");
}

#[test]
fn a_gradient_that_is_not_judged_is_waived_with_its_reason() {
    let kernels = "def first(x, y): return x * 2\ndef detached(x, y): return (x * y).detach()";
    let spec = "inputs: {x: {shape: [8]}, y: {shape: [8]}}\nreference: torch@k.py
cases: [{name: first, op: first}, {name: detached, op: detached, grad: {self_check: false}}]";
    let scratch = Scratch::with(&[("k.py", kernels), ("s.yaml", spec)]);
    let ran = scratch
        .report("run s.yaml -b torch@k.py --deny forward-only")
        .exits(1)
        .says("--deny forward-only refuses 1 case");
    assert_eq!(ran.case("s/first")["waived"][0]["tensor"], "grad.y");
    assert_eq!(ran.case("s/detached")["waived"][1]["tensor"], "grad.y");
}

#[test]
fn a_key_that_would_vanish_is_refused_and_a_null_is_not() {
    let run = |line: &str| {
        let spec = format!("op: max_pool2d\ninputs: {{input: {{shape: [1, 1, 5, 5]}}}}\n{line}\n");
        Scratch::with(&[("s.yaml", &spec)]).run("list s.yaml")
    };
    run("attrs: {kernel_size: 3, padding=1}")
        .exits(2)
        .says("write `padding: 1`");
    run("attrs: {kernel_size: 3, padding:1}")
        .exits(2)
        .says("write `padding: 1`");
    run("attrs: {kernel_size: 3, stride: 1,2}")
        .exits(2)
        .says("square brackets");
    run("attrs: {kernel_size: 3}\ntolerance: {rtol:1e-5, atol:0}")
        .exits(2)
        .says("write `rtol: 1e-5`");
    run(r#"attrs: {kernel_size: 3, stride: null, "padding" : , 'dilation':~}"#).exits(0);
    run("attrs:\n  kernel_size: 3\n  stride:\n  padding:   # none\n").exits(0);
}
