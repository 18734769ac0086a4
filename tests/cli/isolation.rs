//! What ran is what was asked for, whatever ran before it.

use std::time::{Duration, Instant};

use crate::support::{Ran, Scratch};

const COMPILED: &str = "
import torch
def wrong_at_the_last_rank(graph, _inputs):
    return lambda *args: [y * (1 + (y.dim() == 12)) for y in graph(*args)]
def broken(_graph, _inputs):
    raise RuntimeError('no compiler')
def plain(x): return torch.relu(x)
def with_break(x):
    y = torch.relu(x)
    print('a graph break')
    return y * 1
faulty = torch.compile(plain, backend=wrong_at_the_last_rank)
whole = torch.compile(plain, backend='eager', fullgraph=True)
parts = torch.compile(with_break, backend='eager')
limited = torch.compile(plain, backend='eager', recompile_limit=8)
def suppressed(x):
    with torch._dynamo.config.patch(suppress_errors=True):
        return torch.compile(plain, backend=broken)(x)
def forced(x):
    with torch.compiler.set_stance('force_eager'):
        return faulty(x)
def switched_off(x):
    with torch._dynamo.config.patch(disable=True):
        return faulty(x)
";

/// Each rank needs a compilation of its own.
fn ranks() -> String {
    let case = |rank| {
        format!(
            "{{name: r{rank}, inputs: {{input: {{shape: {:?}}}}}}}",
            vec![2; rank]
        )
    };
    let cases: Vec<_> = (1..=12).map(case).collect();
    format!("{{op: relu, cases: [{}]}}", cases.join(", "))
}

#[test]
fn compiled_code_stays_compiled_past_eight_shapes() {
    let scratch = Scratch::with(&[("k.py", COMPILED), ("s.yaml", &ranks())]);
    let run = |function: &str| scratch.report(&format!("run s.yaml -b torch@k.py:{function}"));
    run("faulty")
        .exits(1)
        .statuses(&[("s/r11", "pass"), ("s/r12", "fail")]);
    run("whole").exits(0);
    run("parts").exits(0);
}

#[test]
fn compiled_code_that_ran_eagerly_is_no_pass() {
    let scratch = Scratch::with(&[("k.py", COMPILED), ("s.yaml", &ranks())]);
    let line = |function: &str| format!("run s.yaml -b torch@k.py:{function}");
    let limited = scratch
        .report(&line("limited"))
        .exits(2)
        .says("ran eagerly");
    limited.statuses(&[("s/r8", "pass"), ("s/r9", "unchecked"), ("s/r10", "pass")]);
    scratch
        .run(&line("suppressed"))
        .exits(2)
        .says("12 unchecked");
    let mut disabled = scratch.command(&line("faulty"));
    disabled.env("TORCHDYNAMO_DISABLE", "1");
    Ran::of(&mut disabled)
        .exits(2)
        .says("12 unchecked")
        .says("turned off");
}

#[test]
fn a_compiler_that_is_off_for_one_call_is_seen_but_only_by_compiled_code() {
    let uncompiled = "import torch._dynamo\nfrom torch import relu";
    let scratch = Scratch::with(&[
        ("k.py", COMPILED),
        ("plain.py", uncompiled),
        ("s.yaml", &ranks()),
    ]);
    for (function, cause) in [("forced", "force_eager"), ("switched_off", "turned off")] {
        scratch
            .run(&format!("run s.yaml -b torch@k.py:{function}"))
            .exits(2)
            .says("12 unchecked")
            .says(cause);
    }
    let mut disabled = scratch.command("run s.yaml -b torch@plain.py");
    Ran::of(disabled.env("TORCHDYNAMO_DISABLE", "1")).exits(0);
}

/// Each call checks that it finds the settings as the import left them, and then changes one.
const MEDDLER: &str = "
import ctypes, os, numpy as np, torch, torch._dynamo
LIBC, KEPT = ctypes.CDLL(None), []
torch.backends.cudnn.benchmark = True
CHANGES = [
    lambda: torch.set_grad_enabled(False),
    lambda: torch.set_default_dtype(torch.float16),
    lambda: torch.set_default_device('meta'),
    lambda: torch.set_float32_matmul_precision('medium'),
    lambda: setattr(torch.backends.cuda.matmul, 'allow_tf32', True),
    lambda: setattr(torch.backends.mkldnn.matmul, 'fp32_precision', 'bf16'),
    lambda: setattr(torch.backends, 'fp32_precision', 'tf32'),
    lambda: setattr(torch.backends.cudnn, 'benchmark', False),
    lambda: torch.use_deterministic_algorithms(True),
    lambda: torch.set_flush_denormal(True),
    lambda: torch.autocast('cpu').__enter__(),
    lambda: torch.backends.cuda.enable_flash_sdp(False),
    lambda: np.seterr(all='raise'),
    lambda: os.chdir('..'),
    lambda: LIBC.fesetround(0xC00),
    lambda: torch.compiler.set_stance('force_eager'),
    lambda: KEPT.append(torch.inference_mode()) or KEPT[0].__enter__(),
    lambda: None,
]
def state():
    backends, made = torch.backends, torch.ones(1, requires_grad=True)
    return (
        (made * 2).requires_grad, made.dtype, made.device, torch.get_float32_matmul_precision(),
        backends.cuda.matmul.allow_tf32, backends.mkldnn.matmul.fp32_precision,
        backends.fp32_precision, backends.cudnn.benchmark, torch.is_autocast_enabled('cpu'),
        torch.are_deterministic_algorithms_enabled(), float(torch.tensor(1e-39) * 2),
        backends.cuda.flash_sdp_enabled(), np.geterr(), os.getcwd(), LIBC.fegetround(),
        torch._dynamo.eval_frame._stance.stance, torch.is_inference_mode_enabled(),
    )
AT_IMPORT = state()
def relu(x):
    assert state() == AT_IMPORT, state()
    y = x.relu()
    CHANGES[len(x) - 10]()
    return y
";

#[test]
fn one_calls_settings_do_not_reach_the_next() {
    let sizes: Vec<_> = (10..28).collect();
    let spec =
        format!("{{op: relu, inputs: {{input: {{shape: [$n]}}}}, matrix: {{n: {sizes:?}}}}}");
    let scratch = Scratch::with(&[("k.py", MEDDLER), ("s.yaml", &spec)]);
    scratch
        .run("run s.yaml -b torch@k.py")
        .exits(0)
        .says("18 pass");
}

#[test]
fn nor_do_they_under_jax() {
    let meddler = "
import jax
def relu(x):
    assert not jax.config.jax_disable_jit
    jax.config.update('jax_disable_jit', True)
    return jax.nn.relu(x)
";
    let spec = "{op: relu, grad: false, inputs: {input: {shape: [$n]}}, matrix: {n: [3, 4]}}";
    let scratch = Scratch::with(&[("k.py", meddler), ("s.yaml", spec)]);
    scratch.run("run s.yaml -b jax@k.py").exits(0);
}

#[test]
fn a_hang_at_import_obeys_the_timeout_and_shows_where() {
    let scratch = Scratch::with(&[
        ("k.py", "import time\ntime.sleep(1000)"),
        ("s.yaml", "{op: relu, inputs: {input: {shape: [4]}}}"),
    ]);
    let started = Instant::now();
    scratch
        .run("run s.yaml -b numpy@k.py --timeout 1")
        .exits(2)
        .says("did not finish within 10 s")
        .says("time.sleep(1000)");
    assert!(started.elapsed() < Duration::from_secs(60));
}
