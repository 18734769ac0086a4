//! `opcheck capture`, on real models.

use crate::support::{Scratch, python};

#[test]
fn a_training_step_gives_specs_that_run() {
    let scratch = Scratch::new();
    let capture = |model: &str| {
        let train = format!("{} %/tests/kernels/train.py {model}", python());
        scratch
            .run(&format!("capture --out {model} -- {train}"))
            .exits(0)
            .says("trained")
    };
    capture("resnet").says("resnet/conv2d.yaml 11 cases");
    let stem = "input: {shape: [2, 3, 64, 64], format: channels_last, range: [";
    assert!(scratch.read("resnet/conv2d.yaml").contains(stem));
    assert!(
        scratch
            .read("resnet/conv2d.yaml")
            .contains("grad: {wrt: [weight]}")
    );
    scratch
        .report("run resnet")
        .exits(0)
        .tensor("batch_norm/1-2x64x32x32", "after.running_var");

    capture("gpt2").says("not expressed: dropout: not in the catalog");
    assert!(scratch.read("gpt2/cross_entropy.yaml").contains("-100"));
    scratch
        .report("run gpt2")
        .exits(0)
        .tensor("layer_norm/1-2x16x32", "grad.weight");
    scratch
        .run("capture --out gpt2 -- false")
        .exits(2)
        .says("gpt2 is not an empty folder");
}

#[test]
fn a_program_that_fails_keeps_its_calls_and_the_gaps_are_named() {
    let program = "
import torch
x = torch.randn(4, 3, 8)
torch.nn.MultiheadAttention(8, 2)(x, x, x)
for scale in (1, 50):
    torch.linspace(-scale, scale, 7).tanh()
with torch.autocast('cpu', torch.bfloat16):
    torch.ones(2, 5) @ torch.ones(5, 2)
torch.fft.rfft(x)
import os
os.kill(os.getppid(), 2)  # As Ctrl-C would.
raise KeyboardInterrupt
";
    let scratch = Scratch::with(&[("train.py", program)]);
    let ran = scratch
        .run(&format!("capture -- {} train.py", python()))
        .exits(2);
    ran.says("calls may be missing")
        .says("fft_rfft")
        .says("captured/tanh.yaml 1 case");
    assert!(
        scratch
            .read("captured/tanh.yaml")
            .contains("range: [-50.0, 50.0]")
    );
    assert!(
        scratch
            .read("captured/matmul.yaml")
            .contains("dtype: bfloat16")
    );
    assert!(scratch.list("captured").contains(&"softmax.yaml".into()));
    scratch.run("run captured").exits(0);
    scratch
        .run("capture -o other -- true")
        .exits(2)
        .says("called no op of the catalog");
}

#[test]
fn a_graph_gives_specs_that_run() {
    let graph = r#"
import numpy as np, onnx
model = onnx.parser.parse_model("""
<ir_version: 9, opset_import: ["" : 20]>
g (float[batch, 3, 9, 9] x) => (float[batch, 5] y) {
  a = Conv <pads = [1, 1, 1, 1], strides = [2, 2]> (x, w)
  b = Relu(a)
  c = MaxPool <kernel_shape = [2, 2], pads = [0, 0, 1, 1]> (b)
  d = LRN <size = 3> (c)
  e = GlobalAveragePool(d)
  f = Flatten(e)
  h = Gemm <transB = 1> (f, m)
  y = Softmax(h)
}""")
for name, shape in (("w", (4, 3, 3, 3)), ("m", (5, 4))):
    values = np.random.default_rng(0).normal(size=shape).astype("float32")
    model.graph.initializer.append(onnx.numpy_helper.from_array(values, name))
onnx.save(model, "model.onnx")
"#;
    let scratch = Scratch::with(&[("bad.onnx", "no model")]);
    scratch.python(&["-c", graph]).exits(0);
    let ran = scratch.run("capture model.onnx --dim batch=6").exits(0);
    ran.says("LRN: not in the catalog")
        .says("MaxPool: its padding is not symmetric");
    let ran = scratch.report("run captured -b onnxruntime").exits(0);
    assert_eq!(
        ran.tensor("conv2d/1-6x3x9x9", "output")["shape"],
        serde_json::json!([6, 4, 5, 5])
    );
    assert_eq!(ran.cases().len(), 5);
    scratch
        .run("capture -o a model.onnx --dim size=6")
        .exits(2)
        .says("no dimension `size`");
    scratch
        .run("capture -o b bad.onnx")
        .exits(2)
        .says("cannot run bad.onnx");
}

#[test]
fn ranges_cover_every_call_and_own_kernels_are_named() {
    let program = "
import os
os.environ['TRITON_INTERPRET'] = '1'
import torch, triton, triton.language as tl
@triton.jit
def double_it(x):
    tl.store(x, 2 * tl.load(x))
class Reverse(torch.autograd.Function):
    forward = staticmethod(lambda context, x: x.clone())
model = torch.nn.Sequential(*[torch.nn.Softsign() for _ in range(2)])
for scale in (1, 2, 3, 4, 5, 24000, 6):
    model(torch.linspace(-scale, scale, 300))
double_it[(1,)](Reverse.apply(torch.ones(1)))
";
    let scratch = Scratch::with(&[("train.py", program)]);
    let capture = |flags: &str| scratch.run(&format!("capture {flags} -- {} train.py", python()));
    capture("")
        .exits(0)
        .says("double_it: it is a Triton kernel")
        .says("Reverse: it is an autograd function");
    let spec = scratch.read("captured/softsign.yaml");
    assert!(spec.contains("range: [-24000.0, 24000.0]"), "{spec}");
    assert!(spec.contains("# From 0 and 1\n"), "{spec}");

    capture("--tensors --out real").exits(0);
    let largest = "import glob, numpy; print(numpy.load(*glob.glob('real/softsign*.npy')).max())";
    scratch.python(&["-c", largest]).exits(0).says("24000.0");
    scratch.run("run real").exits(0);
}
