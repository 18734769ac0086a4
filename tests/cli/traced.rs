//! The bound of a custom op, which comes from tracing its reference.

use std::fs;

use crate::support::{Ran, Scratch, repo};

/// The references of `tests/kernels/traced.py` that take two matrices.
const REFERENCES: &str = "[module, gated, leaky, clipped, largest, pooled, top_mean, routed, \
    quantised, through_float8, rotated, scanned, normalised, attended, scattered, masked, rescaled, \
    resized, ramped, logistic, mixed, mlp]";

/// A project whose spec has these further keys, with `traced.py` for its references.
fn project(keys: &str) -> Scratch {
    let spec = format!(
        "reference: torch@traced.py\ninputs: {{x: {{shape: [24, 64]}}, y: {{shape: [24, 64]}}}}\n{keys}"
    );
    let scratch = Scratch::with(&[("s.yaml", &spec)]);
    fs::copy(repo("tests/kernels/traced.py"), scratch.path("traced.py")).unwrap();
    scratch
}

/// Runs the kernel that a Python expression makes of each `reference`.
fn run_with(scratch: &Scratch, expression: &str) -> Ran {
    let kernels = format!(
        "import traced\nfrom traced import in_float32, scaled, torch\n\
         def __getattr__(name):\n    reference = getattr(traced, name)\n    return {expression}"
    );
    scratch.write("kernels.py", &kernels);
    scratch.report("run s.yaml -b torch@kernels.py")
}

fn ids_with<'a>(ran: &'a Ran, status: &str) -> Vec<&'a str> {
    let cases = ran.cases().iter().filter(|case| case["status"] == status);
    cases.map(|case| case["id"].as_str().unwrap()).collect()
}

#[test]
fn eager_and_fused_kernels_pass_and_a_wrong_one_fails() {
    let matrix = format!("{{op: {REFERENCES}, dtype: [float32, float16, bfloat16]}}");
    // A cast to float8 and `.item()` have gradients that are not derivatives.
    let keys = "op: $op\ndtype: $dtype\ngrad: {self_check: false}";
    let scratch = project(&format!("{keys}\nmatrix: {matrix}"));
    let ran = run_with(&scratch, "reference").exits(0);
    for case in ran.cases() {
        let output = &case["tensors"][0];
        assert!(output["bound"] == "traced" || output["dtype"] == "int8");
        assert!(output["unjudged"] == 0 || case["dtype"] == "bfloat16");
    }
    run_with(&scratch, "in_float32(reference)").exits(0);
    let ran = run_with(&scratch, "scaled(reference, 1.1)").exits(1);
    assert_eq!(ids_with(&ran, "fail").len(), ran.cases().len());
}

#[test]
fn a_reference_with_its_own_weights_needs_no_floating_input() {
    let scratch = project("");
    scratch.write(
        "s.yaml",
        "op: own_weights\nreference: torch@traced.py\n\
         inputs: {ids: {shape: [16], dtype: int64, range: [0, 50]}}\n\
         attrs: {dtype: {dtype: float32}}",
    );
    run_with(&scratch, "reference").exits(0);
    run_with(&scratch, "scaled(reference, 1.001)").exits(1);
}

#[test]
fn a_cast_to_float32_is_a_statement_of_precision() {
    let references = "
def narrow(x, y):
    return (x + 100) - 100 + y

def wide(x, y):
    return ((x.float() + 100) - 100).to(x.dtype) + y
";
    let scratch = project("op: $op\ndtype: bfloat16\nmatrix: {op: [narrow, wide]}");
    scratch.write("traced.py", references);
    scratch
        .report("run s.yaml -b torch@traced.py:narrow")
        .statuses(&[("s[op=narrow]", "pass"), ("s[op=wide]", "fail")]);
    scratch.run("run s.yaml -b torch@traced.py:wide").exits(0);
}

#[test]
fn errors_within_rounding_fail_if_they_lean_one_way() {
    let scratch = project("op: noisy\ndtype: bfloat16\ngrad: false");
    let larger = scratch.read("s.yaml").replace("[24, 64]", "[200, 204]");
    scratch.write("s.yaml", &larger);
    run_with(&scratch, "reference").exits(0);
    for (factor, index, part) in [
        ("1.06", "...", "together they are 6% too large"),
        (
            "0.9",
            "(slice(None), 3)",
            "those of [:, 3] are 10% too small",
        ),
        ("0.9", "7", "those of [7, :] are 10% too small"),
        ("1.06", "(slice(None), slice(192, None))", "of [:, 192:]"),
    ] {
        let kernel = format!("scaled(in_float32(reference), {factor}, {index})");
        let ran = run_with(&scratch, &kernel).exits(1).says(part);
        assert!(!ran.has("if that is meant, declare"), "{}", ran.out);
    }
}

#[test]
fn the_sharpness_is_the_error_at_which_a_tensor_begins_to_fail() {
    for keys in [
        "op: mlp\ndtype: float32",
        "op: normalised\ndtype: bfloat16",
        "op: mlp\ntolerance: {rtol: 0.01, atol: 0.1}",
    ] {
        let scratch = project(&format!("{keys}\ngrad: false"));
        let ran = run_with(&scratch, "in_float32(reference)").exits(0);
        let sharpness = ran.tensor("s", "output")["sharpness"].as_f64().unwrap();
        for (times, code) in [(0.5, 0), (1.5, 1)] {
            let factor = 1.0 + times * sharpness;
            run_with(
                &scratch,
                &format!("in_float32(scaled(reference, {factor}))"),
            )
            .exits(code);
        }
    }
}

#[test]
fn declarations_keep_their_meaning() {
    let tf32 = "lambda x, y: reference(*((t.view(torch.int32) + 4096 & -8192).view(torch.float32) for t in (x, y)))";
    let scratch = project("op: mlp\ngrad: false");
    run_with(&scratch, tf32).exits(1).says("compute: tf32");
    let scratch = project("op: mlp\ngrad: false\ncompute: tf32");
    run_with(&scratch, tf32).exits(0);
    run_with(&scratch, "scaled(reference, 1.05)").exits(1);
}

#[test]
fn what_cannot_be_traced_is_shaken_and_named() {
    let scratch = project("op: $op\ngrad: false\nmatrix: {op: [through_numpy, gated]}");
    let ran = run_with(&scratch, "reference").exits(0);
    let ran = ran.says("auto (shaken)").says("auto (traced)");
    let ran = ran.says("its inputs are shaken instead: it hands a tensor to numpy");
    assert_eq!(
        ran.tensor("s[op=through_numpy]", "output")["bound"],
        "shaken"
    );
    run_with(&scratch, "scaled(reference, 1.001)").says("2 fail");
}

#[test]
fn an_op_of_an_extension_is_shaken_alone() {
    let reference = "
import torch, torchvision

def cropped(x, y):
    boxes = torch.tensor([[0, 1.5, 2.5, 40, 20]], dtype=x.dtype)
    return torchvision.ops.roi_align((x * y)[None, None], boxes, 4).exp()

def off(x, y):
    return cropped(x, y) * 1.001
";
    let scratch = project("op: cropped");
    scratch.write("traced.py", reference);
    let ran = scratch.run("run s.yaml -b torch@traced.py").exits(0);
    ran.says("auto (traced)")
        .says("torchvision::roi_align cannot be traced");
    scratch.run("run s.yaml -b torch@traced.py:off").exits(1);
}

#[test]
fn a_gradient_past_a_kink_is_still_judged() {
    let keys = "op: $op\ndtype: bfloat16\nmatrix: {op: [gated, leaky, clipped, largest, pooled]}";
    let scratch = project(keys);
    let too_steep = "lambda x, y: (z := reference(x, y)) + (z - z.detach()) * 0.25";
    let ran = run_with(&scratch, too_steep).exits(1);
    let ran = ran.says("grad.x: room for a kink at");
    for case in ran.cases() {
        let id = case["id"].as_str().unwrap();
        assert_eq!(ran.tensor(id, "output")["status"], "pass", "{id}");
        assert_eq!(ran.tensor(id, "grad.x")["status"], "fail", "{id}");
    }
}

#[test]
fn tied_maxima_may_split_their_gradient_but_not_copy_it() {
    let kernels = "
import torch.nn.functional as F

def pool(x):
    return F.max_pool1d(x, 8)

def last(x):
    return pool(x.flip(-1)).flip(-1)

def split(x):
    return x.unfold(-1, 8, 8).amax(-1)

def copied(x):
    windows = x.unfold(-1, 8, 8)
    top = windows.detach().amax(-1, keepdim=True)
    return top[..., 0] + ((windows - windows.detach()) * (windows == top)).sum(-1)
";
    let spec = "
op: pool
reference: torch@k.py
dtype: bfloat16
cases:
  - {name: few, inputs: {x: {shape: [40, 800]}}}
  - {name: many, inputs: {x: {shape: [4, 80], range: [1, 1.02]}}}
  - {name: all, inputs: {x: {shape: [4, 80], normal: [1, 0]}}}
";
    let scratch = Scratch::with(&[("s.yaml", spec), ("k.py", kernels)]);
    let run = |kernel| scratch.run(&format!("run s.yaml -b torch@k.py:{kernel}"));
    run("last").exits(0);
    run("split").exits(0);
    run("copied").says("3 cases: 3 fail").says("is not a split");

    scratch.write("s.yaml", &format!("kinks: pytorch{spec}"));
    run("pool").exits(0);
    run("last").says("3 cases: 3 fail");
}

#[test]
fn counting_in_floats_is_exact_so_a_count_that_is_off_by_one_fails() {
    let kernels = "
def positions(x, y, shift=0):
    return y[((x[:, 0] > 0).float().cumsum(0) - shift).clamp(min=0).long()]

def capped(x, y, shift=0):
    return y * ((x > 0).float().cumsum(0) < 6 + shift / 2)
";
    let scratch = project("op: $op\nmatrix: {op: [positions, capped]}");
    scratch.write(
        "traced.py",
        &format!("{kernels}\nin_float32 = scaled = torch = None"),
    );
    let ran = run_with(&scratch, "reference").exits(0);
    assert!(!ran.has("room for a kink"), "{}", ran.out);
    run_with(&scratch, "lambda x, y: reference(x, y, 1)").says("2 cases: 2 fail");
}

#[test]
fn running_statistics_are_traced() {
    let kernels = "
import torch.nn.functional as F

def norm(x, mean, variance, momentum=0.1):
    return F.batch_norm(x, mean, variance, training=True, momentum=momentum)

def hasty(*args):
    return norm(*args, momentum=0.11)
";
    let spec = "
op: norm
reference: torch@k.py
inputs:
  x: {shape: [12, 9, 5]}
  mean: {shape: [9], mutate: check}
  variance: {shape: [9], range: [0.5, 2], mutate: check}
grad: {wrt: [x]}
";
    let scratch = Scratch::with(&[("s.yaml", spec), ("k.py", kernels)]);
    scratch.run("run s.yaml -b torch@k.py --deny weak").exits(0);
    let ran = scratch.report("run s.yaml -b torch@k.py:hasty").exits(1);
    for name in ["after.mean", "after.variance"] {
        assert_eq!(ran.tensor("s", name)["status"], "fail");
    }
}
