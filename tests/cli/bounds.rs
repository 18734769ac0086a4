//! Bounds that are easily too loose, or too tight.

use crate::support::Scratch;

#[test]
fn a_huge_result_does_not_loosen_its_neighbours() {
    let kernels = "
import numpy, torch

def library(x):
    return numpy if isinstance(x, numpy.ndarray) else torch

def masked(x):
    return library(x).where(x > 1, -1e9, x / 8)

def grown(x):
    return library(x).exp(x * 8)

def masked_wrong(x):
    return library(x).where(x > 1, -1e9, x / 4)

def grown_wrong(x):
    return library(x).where(x < 0, 0, grown(x))
";
    for framework in ["numpy", "torch"] {
        for op in ["masked", "grown"] {
            let spec = format!(
                "{{op: {op}, reference: {framework}@k.py, inputs: {{x: {{shape: [32, 32]}}}}, grad: false}}"
            );
            let scratch = Scratch::with(&[("s.yaml", &spec), ("k.py", kernels)]);
            let line = format!("run s.yaml -b {framework}@k.py:{op}");
            scratch.run(&line).exits(0);
            scratch.run(&format!("{line}_wrong")).exits(1);
        }
    }
}

#[test]
fn a_bfloat16_loss_that_is_two_percent_off_fails() {
    let kernels = "
import torch.nn.functional as F

def loss(x, weight, target):
    return F.cross_entropy(x @ weight.T, target)

def fused(x, weight, target, factor=1.0):
    return (loss(x.float(), weight.float(), target) * factor).to(x.dtype)

def off(*args):
    return fused(*args, factor=1.02)
";
    let spec = "
op: loss
reference: torch@k.py
dtype: bfloat16
inputs:
  x: {shape: [64, 64]}
  weight: {shape: [1003, 64], normal: [0, 0.1]}
  target: {shape: [64], dtype: int64, range: [0, 1003]}
";
    let scratch = Scratch::with(&[("s.yaml", spec), ("k.py", kernels)]);
    scratch.run("run s.yaml -b torch@k.py:fused").exits(0);
    let ran = scratch.report("run s.yaml -b torch@k.py:off").exits(1);
    assert_eq!(ran.tensor("s", "grad.weight")["status"], "fail");
}

#[test]
fn an_element_without_a_verdict_leaves_its_neighbours_theirs() {
    let kernels = "
import numpy as np

def softmax(x, dim):
    terms = np.exp(x - x.max(dim, keepdims=True))
    return terms / terms.sum(dim, keepdims=True)

def wrong(x, dim):
    y = softmax(x, dim)
    y[2001] = 0.25
    return y
";
    let spec = "{op: softmax, inputs: {input: {file: x.npy}}, attrs: {dim: 1}, grad: false}";
    let scratch = Scratch::with(&[("s.yaml", spec), ("k.py", kernels)]);
    let mask_rows = |rows: &str| {
        let code = format!(
            "import numpy as np\nx = np.random.default_rng(0).normal(size=(2048, 4)).astype('f4')\n\
             x[{rows}] = -np.inf\nnp.save('x.npy', x)"
        );
        scratch.python(&["-c", &code]).exits(0);
    };
    mask_rows("::4");
    let ran = scratch.report("run s.yaml -b numpy@k.py --deny weak");
    assert_eq!(ran.exits(0).tensor("s", "output")["unjudged"], 2048);
    let ran = scratch.run("run s.yaml -b numpy@k.py:wrong").exits(1);
    ran.says("4 of 8,192 elements are wrong");

    mask_rows(":1500");
    let ran = scratch.run("run s.yaml -b numpy@k.py --deny weak").exits(1);
    ran.says("most elements have no verdict");
}

#[test]
fn all_the_keys_of_a_query_share_the_error_of_its_row() {
    let spec = "
op: scaled_dot_product_attention
dtype: float16
seed: $seed
matrix: {seed: [238, 239, 240, 241]}
inputs:
  query: {shape: [2, 2, 3, 4]}
  key: {shape: [2, 2, 1100, 4], range: [0, 1]}
  value: {shape: [2, 2, 1100, 4], range: [0, 1]}
attrs: {scale: 0.05}
";
    let scratch = Scratch::with(&[("s.yaml", spec)]);
    scratch.run("run s.yaml -b torch").exits(0);
}

/// Each element is owed about 1e-5, which is some 200 of float16's smallest steps.
#[test]
fn a_gradient_that_is_subnormal_throughout_may_not_be_zero() {
    let spec = "
op: $op
dtype: float16
inputs: {input: {shape: [80000], normal: [2, 0]}}
attrs: {dim: 0}
grad: {upstream: ones}
matrix: {op: [amax, amin, mean, logsumexp]}
";
    let kernels = "
import torch

def __getattr__(name):
    return lambda x, dim: getattr(torch, name)(x.float(), dim).half()
";
    let zeros = kernels.replace(
        "x.float(), dim).half()",
        "x.detach().float(), dim).half() + (x * 0).sum()",
    );
    let scratch = Scratch::with(&[("s.yaml", spec), ("k.py", kernels), ("zeros.py", &zeros)]);
    scratch.run("run s.yaml -b torch@k.py").exits(0);
    let ran = scratch.run("run s.yaml -b torch@zeros.py").exits(1);
    ran.says("4 cases: 4 fail");
}

#[test]
fn a_max_pools_room_lies_where_its_reference_sends_the_gradient() {
    let pools = "import torch.nn.functional as F
def last(input, kernel_size, stride): return F.max_pool2d(input.flip(2, 3), kernel_size, stride).flip(2, 3)";
    let spec = "op: max_pool2d\ndtype: float16\nkinks: pytorch\nreference: torch@k.py:last
inputs: {input: {shape: [2, 3, 12, 12], range: [1, 1.002]}}
attrs: {kernel_size: 3, stride: 1}\ngrad: {self_check: false}";
    let scratch = Scratch::with(&[("k.py", pools), ("s.yaml", spec)]);
    scratch.run("run s.yaml -b torch@k.py:last").exits(0);
    scratch.run("run s.yaml -b torch").exits(1);
}
