//! `opcheck locate`, on graphs and on KernelBench's problems. `tests/python` has the modules.

use crate::reports::in_browser;
use crate::support::{Ran, Scratch};

const GRAPH: &str = r#"
import numpy as np, onnx
model = onnx.parser.parse_model("""
<ir_version: 9, opset_import: ["" : 20]>
g (int64[batch, length] tokens) => (float[batch, length, 8] y) {
  [embed] x = Gather(table, tokens)
  [norm] n = LayerNormalization(x, scale)
  [up] h = MatMul(n, w)
  [root] root = Constant <value = float {1.41421356}> ()
  [quotient] q = Div(h, root)
  [erf] e = Erf(q)
  [gate] g = Mul(h, e)
  [down] d = MatMul(g, v)
  [softmax] s = Softmax(d)
  [skip] y = Add(s, x)
}""")
for name, shape in (("table", (50, 8)), ("scale", (8,)), ("w", (8, 24)), ("v", (24, 8))):
    values = np.random.default_rng(0).normal(size=shape).astype("float32") / 2
    model.graph.initializer.append(onnx.numpy_helper.from_array(values, name))
onnx.save(model, "model.onnx")
np.savez("inputs.npz", tokens=np.arange(6).reshape(2, 3))
np.savez("floats.npz", tokens=np.ones((2, 3)))
"#;
const BACKENDS: &str = "onnx@%/tests/kernels/graph_backends.py";

fn with_graph() -> Scratch {
    let scratch = Scratch::new();
    scratch.python(&["-c", GRAPH]).exits(0);
    scratch
}

fn locate(scratch: &Scratch, line: &str) -> Ran {
    let mut command = scratch.command(&format!("locate {line} --report found.json"));
    let mut ran = Ran::of(command.env("OPCHECK_CACHE", scratch.path("cache")));
    if ran.code < 2 {
        ran.json = serde_json::from_str(&scratch.read("found.json")).unwrap();
    }
    ran
}

fn faulty(ran: &Ran) -> Vec<&str> {
    let failed = ran.cases().iter().filter(|case| case["status"] == "fail");
    failed.map(|case| case["id"].as_str().unwrap()).collect()
}

#[test]
fn a_sound_runtime_has_no_faulty_node_and_mistakes_are_named() {
    let scratch = with_graph();
    locate(&scratch, "model.onnx -b onnxruntime --inputs inputs.npz")
        .exits(0)
        .says("10 of 10 nodes were judged")
        .statuses(&[("(model)", "pass")]);
    scratch.write("text.onnx", "no model");
    for (line, message) in [
        ("model.onnx", "name a backend"),
        ("text.onnx -b onnxruntime", "cannot read text.onnx"),
        ("model.onnx -b onnxruntime --dim n=2", "no dimension `n`"),
        (
            "model.onnx -b onnxruntime --inputs floats.npz",
            "takes `tokens` as int64",
        ),
    ] {
        locate(&scratch, line).exits(2).says(message);
    }
}

#[test]
fn a_faulty_node_is_named_drawn_and_reproduced() {
    let scratch = with_graph();
    let line = format!("model.onnx -b {BACKENDS}:Softmax --report found.html");
    let ran = locate(&scratch, &line).exits(1).says("all values × 1.001");
    assert_eq!(faulty(&ran), ["softmax"]);

    let script = "document.querySelector('#layers rect.bad').onclick();
        return [document.querySelectorAll('#layers rect').length,
            document.querySelector('#layers polyline').points.length,
            document.querySelector('tr.detail').previousSibling.cells[1].textContent]";
    let seen = in_browser(&scratch, "found.html", script);
    assert_eq!(seen[0], 10);
    assert!(seen[1].as_u64() > Some(5), "{seen}");
    assert_eq!(seen[2], "softmax");

    let rerun = ran.case("softmax")["rerun"].as_str().unwrap();
    locate(&scratch, rerun.strip_prefix("opcheck locate ").unwrap())
        .exits(1)
        .says("1 call: 1 fail");
}

#[test]
fn a_fault_under_fusion_is_narrowed_down() {
    let scratch = with_graph();
    let ran = locate(&scratch, &format!("model.onnx -b {BACKENDS}:Fusing")).exits(1);
    assert_eq!(faulty(&ran), ["quotient + erf"]);
}

#[test]
fn a_solution_s_faulty_module_is_named() {
    let problem = "
import torch
from torch import nn
class Model(nn.Module):
    def __init__(self):
        super().__init__()
        self.linear, self.norm, self.act = nn.Linear(8, 8), nn.LayerNorm(8), nn.GELU()
    def forward(self, x):
        return self.act(self.norm(self.linear(x))) + x
def get_inputs(): return [torch.rand(4, 8)]
def get_init_inputs(): return []
class ModelNew(Model):
    def __init__(self):
        super().__init__()
        self.act = nn.GELU('tanh')
";
    let scratch = Scratch::with(&[("problem.py", problem)]);
    let ran = locate(&scratch, "problem.py -b torch@problem.py").exits(1);
    assert_eq!(faulty(&ran), ["act"]);
    let script = ran.case("act")["script"].as_str().unwrap();
    scratch.python(&[script]).exits(1).says("1 call: 1 fail");
    locate(&scratch, "problem.py -b torch")
        .exits(2)
        .says("name the solution");
}

#[test]
fn ops_of_old_opsets_have_their_own_meaning() {
    let write = "import onnx, onnx.parser
onnx.save(onnx.parser.parse_model(\"\"\"<ir_version: 7, opset_import: [\"\" : 11]>
g (float[2, 3, 4] x) => (float[2, 3, 4] y, float[2, 3, 4] z) <float[3] s = {1, 2, 3}> {
  n = BatchNormalization <momentum = 0.9> (x, s, s, s, s)
  y = Softmax (n)
  z = LogSoftmax <axis = -2> (n)
}\"\"\"), 'm.onnx')";
    let scratch = Scratch::new();
    scratch.python(&["-c", write]).exits(0);
    let ran = scratch.run("locate m.onnx -b onnxruntime").exits(0);
    ran.says("3 of 3 nodes were judged");
}
