//! Problems in KernelBench's form, and the compiler as a backend.

use crate::support::{Ran, Scratch};

const PROBLEM: &str = "
import torch
from torch import nn

class Model(nn.Module):
    def __init__(self, features):
        super().__init__()
        self.linear = nn.Linear(features, features)
        self.norm = nn.LayerNorm(features)
        self.drop = nn.Dropout(0.5)
    def forward(self, x, scale):
        return self.drop(self.norm(self.linear(x.relu()))) * scale

rows = 6
def get_inputs(): return [torch.rand(rows, 20), 2.5]
def get_init_inputs(): return [20]
";

const SOLUTIONS: &str = "
import torch, torch.nn.functional as F
from torch import nn

class ModelNew(nn.Module):
    def __init__(self, features):
        super().__init__()
        self.fc = nn.Linear(features, features)
        self.gain = nn.Parameter(torch.ones(features))
        self.shift = nn.Parameter(torch.zeros(features))
    def relu(self, x):
        out = torch.empty_like(x)
        out.numpy()[:] = x.numpy().clip(0)
        return out
    def norm(self, x): return F.layer_norm(x, x.shape[-1:], self.gain, self.shift)
    def forward(self, x, scale): return self.norm(self.fc(self.relu(x))) * scale

class Delegates(ModelNew):
    def relu(self, x): return x.relu()
class NoRelu(ModelNew):
    def relu(self, x): return x
class NoAffine(ModelNew):
    def norm(self, x): return F.layer_norm(x, x.shape[-1:])
class Caches(ModelNew):
    def forward(self, x, scale):
        if not hasattr(self, 'answer'): self.answer = super().forward(x, scale)
        return self.answer
class Reshaped(ModelNew):
    def __init__(self, features):
        super().__init__(features)
        self.gain = nn.Parameter(torch.ones(1, features))
class ShortBatch(ModelNew):
    def relu(self, x): return super().relu(x) * (torch.arange(len(x)) < 32)[:, None]
";

fn scratch() -> Scratch {
    Scratch::with(&[("level/problem.py", PROBLEM), ("solution.py", SOLUTIONS)])
}

fn run(scratch: &Scratch, class: &str) -> Ran {
    scratch.report(&format!(
        "run level/problem.py --deny delegated -b torch@solution.py{class}"
    ))
}

#[test]
fn a_solution_gets_the_problems_parameters_and_several_inputs() {
    let scratch = scratch();
    run(&scratch, "").exits(0).says("4 cases: 4 pass");
    run(&scratch, ":NoAffine").exits(1).says("4 fail");
    run(&scratch, ":NoRelu").statuses(&[("problem/seed0", "pass"), ("problem/signed", "fail")]);
    run(&scratch, ":Caches").statuses(&[("problem/seed0", "pass"), ("problem/seed1", "fail")]);
    run(&scratch, ":Reshaped")
        .exits(2)
        .says("cannot get the same parameters");
}

#[test]
fn a_solution_that_calls_the_references_ops_is_marked() {
    run(&scratch(), ":Delegates")
        .exits(1)
        .says("4 pass; 4 delegated")
        .says("--deny delegated refuses 4 cases");
}

#[test]
fn a_problem_is_probed_in_the_sizes_that_its_model_leaves_free() {
    scratch()
        .run("probe level/problem.py -b torch@solution.py:ShortBatch --budget 8")
        .exits(1)
        .says("`input_dim0` is 33 or more");
}

#[test]
fn a_problem_that_cannot_be_run_gets_a_clear_error() {
    let scratch = scratch();
    let refuses = |from: &str, to: &str, message: &str| {
        scratch.write("level/problem.py", &PROBLEM.replace(from, to));
        run(&scratch, "").exits(2).says(message);
    };
    refuses("rows = 6", "rows = 10**11", "Make its sizes smaller");
    refuses("def get_inputs", "def inputs", "has no `get_inputs`");
    refuses("rows = 6", "rows = (", "SyntaxError");
    scratch
        .run("list level/problem.py")
        .exits(2)
        .says("take a problem");
}

#[test]
fn the_compiler_is_a_backend_and_never_eager() {
    let kernels = "
import torch
def only_compiled(x): return x.tanh() * torch.compiler.is_compiling()
def only_eager(x): return x.tanh() * (not torch.compiler.is_compiling())
def breaks(x):
    torch._dynamo.graph_break()
    return x.tanh()
";
    let spec = "op: tanh\ninputs: {input: {shape: [4, 9]}}";
    let chain = format!("{spec}\nthen: [relu]");
    let scratch = Scratch::with(&[("k.py", kernels), ("s.yaml", spec), ("c.yaml", &chain)]);
    let run = |line: &str| scratch.report(&format!("run s.yaml {line}"));
    run("c.yaml -b torch.compile").exits(0).says("grad.input");
    run("-b torch.compile:cpu@k.py:only_compiled").exits(0);
    run("-b torch.compile@k.py:breaks").statuses(&[("s", "unsupported")]);
    let ran = run("-b torch.compile@k.py:only_eager --repro out").exits(1);
    let script = ran.case("s")["script"].as_str().unwrap();
    scratch.python(&[script]).exits(1).says("AssertionError");

    let mut turned_off = scratch.command("run s.yaml -b torch.compile");
    let ran = Ran::of(turned_off.env("TORCHDYNAMO_DISABLE", "1"));
    ran.exits(2).says("ran eagerly");
}
