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
fn a_report_never_replaces_a_file_that_the_command_uses() {
    let spec = r#"{"op": "relu", "inputs": {"input": {"shape": [4]}}}"#;
    let scratch = Scratch::with(&[("specs/s.json", spec), ("e.json", "[]")]);
    scratch
        .run("run specs --save-baseline b.json --report r.json")
        .exits(0);
    let commands = [
        ("run specs", "specs/s.json"),
        ("run specs --baseline ./b.json", "b.json"),
        ("run specs --save-baseline b.json", "specs/../b.json"),
        (
            "compare specs -b libtorch -b libtorch --expect e.json",
            "e.json",
        ),
        ("probe specs/s.json", "specs/s.json"),
        ("onnx -b onnxruntime --baseline b.json", "b.json"),
        ("merge r.json", "r.json"),
    ];
    for (command, file) in commands {
        let before = scratch.read(file);
        scratch
            .run(&format!("{command} --report {file}"))
            .exits(2)
            .says("would replace");
        assert_eq!(scratch.read(file), before);
    }
}

#[test]
fn saving_a_baseline_keeps_its_mode_and_the_cases_that_did_not_pass() {
    let scratch = Scratch::with(&[
        ("s.yaml", RELU),
        ("k.py", NUMPY_RELU),
        ("e.yaml", "- {match: s/b, status: skip, reason: slow}"),
    ]);
    let run = |flags: &str| scratch.run(&format!("run s.yaml -b numpy@k.py {flags}"));
    run("--save-baseline b.json").exits(0);
    let saved = scratch.read("b.json");
    fs::set_permissions(scratch.path("b.json"), PermissionsExt::from_mode(0o600)).unwrap();

    scratch.write("k.py", "def rlu(x): return x");
    run("--save-baseline b.json").exits(2);
    assert_eq!(scratch.read("b.json"), saved);
    let mode = fs::metadata(scratch.path("b.json"))
        .unwrap()
        .permissions()
        .mode();
    assert_eq!(mode & 0o777, 0o600);

    scratch.write("k.py", NUMPY_RELU);
    run("--expect e.yaml --baseline b.json")
        .exits(1)
        .says("now skip");
    run("--expect e.yaml --save-baseline b.json").exits(0);
    run("--expect e.yaml --baseline b.json").exits(0);
    let ran = scratch
        .report("run s.yaml -b numpy@k.py --baseline b.json")
        .exits(0);
    assert_eq!(ran.json["gate"]["compared"], 2);
}

#[test]
fn runs_that_save_one_baseline_at_once_keep_each_others_figures() {
    let names = ["a", "b", "c", "d"];
    let backends = names.map(|name| format!("backends.{name}.use = 'libtorch'\n"));
    // A long file takes a while to read, which makes the runs overlap.
    let entries: Vec<_> = (0..30_000)
        .map(|index| format!(r#""{index}": {{"inputs": "", "tensors": {{}}}}"#))
        .collect();
    let entries = entries.join(",");
    let baseline = format!(
        r#"{{"format": "opcheck-baseline", "version": 1, "backends": {{"old": {{{entries}}}}}}}"#
    );
    let scratch = Scratch::with(&[
        ("s.yaml", RELU),
        ("opcheck.toml", &backends.concat()),
        ("b.json", &baseline),
    ]);
    thread::scope(|scope| {
        for name in names {
            let line = format!("run s.yaml -b {name} --save-baseline b.json");
            let scratch = &scratch;
            scope.spawn(move || scratch.run(&line).exits(0));
        }
    });
    let saved: serde_json::Value = serde_json::from_str(&scratch.read("b.json")).unwrap();
    assert_eq!(saved["backends"].as_object().unwrap().len(), 5);
}

#[test]
fn dumps_and_written_expectations_keep_what_is_true() {
    let scratch = Scratch::with(&[
        ("s.yaml", RELU),
        (
            "k.py",
            "def wrong(x): return x\ndef raising(x): raise ValueError",
        ),
        ("e.yaml", "# my notes\n[]\n"),
    ]);
    let has_result = |function: &str| {
        let ran = scratch
            .report(&format!("run s.yaml -b numpy@k.py:{function} --dump d"))
            .exits(1);
        let folder = scratch.path(ran.case("s/a")["dump"].as_str().unwrap());
        folder.join("got.output.npy").exists()
    };
    assert!(has_result("wrong"));
    assert!(!has_result("raising"));

    scratch
        .run("run s.yaml -b numpy@k.py:wrong --write-expect e.yaml")
        .exits(1);
    assert!(
        scratch
            .read("e.yaml")
            .starts_with("# my notes\n- status: xfail")
    );
}

#[test]
fn gc_keeps_what_expectations_and_the_whole_project_need() {
    let scratch = Scratch::with(&[
        ("opcheck.toml", ""),
        ("specs/s.yaml", RELU),
        (
            "sub/specs/t.yaml",
            "{op: neg, inputs: {input: {shape: [4]}}}",
        ),
        (
            "e.yaml",
            "- {match: s/, tolerance: {rule: peer, max: 2}, reason: noisy}",
        ),
    ]);
    scratch.run("run specs --expect e.yaml").exits(0);
    Ran::of(
        scratch
            .command("golden gc")
            .current_dir(scratch.path("sub")),
    )
    .exits(0)
    .says("2 in use");
    scratch.run("run specs --expect e.yaml --frozen").exits(0);
}

#[test]
fn a_pattern_for_each_case_costs_linear_time() {
    let seconds = |cases: usize| {
        let seeds: Vec<_> = (0..cases).collect();
        let spec = format!(
            "{{op: relu, seed: $s, inputs: {{input: {{shape: [4]}}}}, matrix: {{s: {seeds:?}}}}}"
        );
        let entry =
            |seed| format!("- {{match: '^s\\[s={seed}\\]$', status: skip, reason: slow}}\n");
        let entries: String = seeds.iter().map(entry).collect();
        let scratch = Scratch::with(&[("s.yaml", &spec), ("e.yaml", &entries)]);
        let started = Instant::now();
        let ran = scratch.run("run s.yaml --expect e.yaml").exits(2);
        let seconds = started.elapsed().as_secs_f64();
        ran.says(&format!("{cases} skip"));
        seconds
    };
    // Quadratic time would make it 100 times as long.
    assert!(seconds(50_000) < 35.0 * seconds(5_000));
}

/// Runs opcheck with its address space limited to this many kibibytes.
fn limited(scratch: &Scratch, kibibytes: u32, arguments: &str) -> Ran {
    let script = format!("ulimit -v {kibibytes} && exec \"$0\" {arguments}");
    let mut shell = scratch.program(Path::new("sh"));
    // Each thread takes address space, and their number would follow the machine's cores.
    shell
        .env("RAYON_NUM_THREADS", "2")
        .env("OMP_NUM_THREADS", "1")
        .env("MALLOC_ARENA_MAX", "2");
    Ran::of(shell.args(["-c", &script, env!("CARGO_BIN_EXE_opcheck")]))
}

#[test]
fn too_many_cases_are_refused_before_they_are_made() {
    let sizes: Vec<_> = (1..=300).collect();
    let cases = "{},".repeat(12);
    let spec = format!(
        "{{op: relu, inputs: {{input: {{shape: [$a, $b]}}}}, matrix: {{a: {sizes:?}, b: {sizes:?}}}, cases: [{cases}]}}"
    );
    let scratch = Scratch::with(&[("s.yaml", &spec)]);
    limited(&scratch, 500_000, "list s.yaml")
        .exits(2)
        .says("over 1,000,000 cases");
}

#[test]
fn a_case_that_is_too_large_for_ulimit_is_unchecked_and_the_run_goes_on() {
    let spec = "{op: relu, cases: [{inputs: {input: {shape: [400000000]}}}, {inputs: {input: {shape: [4]}}}]}";
    let scratch = Scratch::with(&[("s.yaml", spec)]);
    limited(&scratch, 6_000_000, "run s.yaml")
        .exits(2)
        .says("1 pass, 1 unchecked")
        .says("of memory");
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
