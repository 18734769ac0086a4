//! The store never changes a verdict.

use std::fs;
use std::path::Path;

use crate::support::{Ran, Scratch, python, repo};

const SCALE: &str =
    "op: scale\nreference: numpy@ref.py:f\ninputs: {x: {shape: [4, 8]}}\ngrad: false\n";
const DOUBLE: &str = "def scale(x): return x * 2";
const RUN: &str = "run s.yaml -b numpy@k.py";

/// A kernel that doubles, and this reference for it.
fn project(reference: &str) -> Scratch {
    Scratch::with(&[("s.yaml", SCALE), ("k.py", DOUBLE), ("ref.py", reference)])
}

fn run_with(scratch: &Scratch, line: &str, variables: &[(&str, &str)]) -> Ran {
    Ran::of(scratch.command(line).envs(variables.iter().copied()))
}

fn run_in(scratch: &Scratch, folder: &str, line: &str) -> Ran {
    Ran::of(scratch.command(line).current_dir(scratch.path(folder)))
}

fn copy_of(folder: &Path) -> Scratch {
    let scratch = Scratch::new();
    let mut copy = scratch.program(Path::new("cp"));
    Ran::of(copy.arg("-R").arg(folder.join(".")).arg(".")).exits(0);
    scratch
}

#[test]
fn references_of_one_name_have_their_own_goldens_in_any_checkout() {
    let scratch = Scratch::with(&[
        ("k.py", DOUBLE),
        ("s.yaml", SCALE),
        ("ref.py", "def f(x): return x * 4"),
        ("a/a.yaml", SCALE),
        ("a/ref.py", "def f(x): return x * 2"),
        ("b/b.yaml", SCALE),
        ("b/ref.py", "def f(x): return x * 3"),
    ]);
    scratch.run("regen-golden s.yaml").exits(0);
    let frozen = scratch.run("run a -b numpy@k.py --frozen");
    frozen.exits(2).says("has no golden");
    scratch.run("regen-golden a b").exits(0).says("2 goldens");
    scratch.run("golden verify a b s.yaml").exits(0);

    let other = copy_of(&scratch.path(""));
    let line = "run a b s.yaml -b numpy@k.py";
    let statuses = [("a", "pass"), ("b", "fail"), ("s", "fail")];
    other.report(line).says("3 cached").statuses(&statuses);
    for file in ["ref.py", "a/ref.py", "b/ref.py"] {
        fs::remove_file(other.path(file)).unwrap();
    }
    let frozen = other.report(&format!("{line} --frozen"));
    assert!(!frozen.statuses(&statuses).has("stale"));
    other.write("opcheck.toml", "");
    run_in(&other, "a", "run . -b numpy@../k.py --frozen").exits(0);
    fs::remove_dir_all(other.path("golden")).unwrap();
    let root = scratch.path("");
    let line = format!(
        "run {0}/a -b numpy@k.py --golden {0}/golden --frozen",
        root.display()
    );
    other.run(&line).exits(0);
}

#[test]
fn a_frozen_run_finds_the_golden_of_a_moved_spec_but_not_of_its_namesake() {
    let scratch = Scratch::with(&[
        ("k.py", DOUBLE),
        ("a/s.yaml", SCALE),
        ("a/ref.py", "def f(x): return x * 2"),
        ("b/s.yaml", SCALE),
    ]);
    let frozen = |folder: &str| scratch.run(&format!("run {folder} -b numpy@k.py --frozen"));
    scratch.run("regen-golden a").exits(0);
    frozen("b").exits(2).says("has no golden");

    fs::rename(scratch.path("a"), scratch.path("c")).unwrap();
    scratch.run("golden gc c").exits(0).says("removed 0");
    frozen("c").exits(0);
    scratch.write("b/ref.py", "def f(x): return x * 3");
    frozen("b").exits(2).says("has no golden");
}

#[test]
fn a_released_golden_serves_its_own_spec_and_no_namesake() {
    let scratch = copy_of(Path::new(&repo("tests/released/80840f1")));
    scratch
        .run("run specs/custom.yaml --frozen")
        .exits(0)
        .says("1 cached");
    scratch.write("other/twin.yaml", &scratch.read("specs/custom.yaml"));
    scratch.write("specs/beside.yaml", &scratch.read("specs/custom.yaml"));
    fs::remove_file(scratch.path("specs/reference.py")).unwrap();
    scratch.run("golden gc specs").exits(0).says("removed 0");
    scratch
        .report("run specs/custom.yaml specs/beside.yaml other --frozen")
        .exits(2)
        .says("another file of that name")
        .statuses(&[
            ("custom", "pass"),
            ("beside", "pass"),
            ("twin", "unchecked"),
        ]);
}

#[test]
fn a_golden_goes_stale_with_the_files_that_were_opened() {
    let readers = [
        "K = float(open(HERE / 'k.txt').read())\ndef f(x): return x * K",
        "def f(x): return x * numpy.loadtxt(HERE / 'k.txt')",
        "def f(x): return x * float(open('k.txt').read())",
    ];
    for reader in readers {
        let head = "import numpy, pathlib\nHERE = pathlib.Path(__file__).parent";
        let scratch = project(&format!("{head}\n{reader}"));
        scratch.write("k.txt", "2");
        scratch.run(RUN).exits(0);

        let other = copy_of(&scratch.path(""));
        other.run(RUN).exits(0).says("1 cached");
        other.write("k.txt", "3");
        let frozen = other.run(&format!("{RUN} --frozen --deny stale"));
        frozen.exits(1).says("--deny stale refuses 1 case");
        other.run(RUN).exits(1).says("k.txt has changed");
    }
}

#[test]
fn a_file_that_appears_counts_and_so_does_what_an_earlier_call_kept() {
    let scratch = project(
        "import functools
@functools.cache
def factor():
    try:
        return float(open('k.txt').read())
    except FileNotFoundError:
        return 2
def f(x): return x * factor()",
    );
    scratch.write(
        "s.yaml",
        &format!("{SCALE}seed: $s\nmatrix: {{s: [1, 2, 3]}}"),
    );
    scratch.run(RUN).exits(0);
    scratch.run(RUN).exits(0).says("3 cached");
    scratch.write("k.txt", "3");
    scratch.run(RUN).exits(1).says("3 fail");
    scratch.write("k.txt", "2");
    scratch.run(RUN).exits(0).says("3 computed");
}

#[test]
fn a_module_that_appears_counts() {
    let scratch = project(
        "try:
    from tuned import K
except ImportError:
    K = 2
def f(x): return x * K",
    );
    scratch.run(RUN).exits(0);
    scratch.run(RUN).exits(0).says("1 cached");
    scratch.write("tuned.py", "K = 3");
    scratch.run(RUN).exits(1).says("tuned.py");
}

#[test]
fn a_golden_goes_stale_with_a_variable_and_never_holds_its_value() {
    let scratch =
        project("import os\ndef f(x): return x * len(os.getenv('GAIN', 'xx').split('-'))");
    let run = |value| run_with(&scratch, RUN, &[("GAIN", value)]);
    run("private-words").exits(0);
    run("private-words").exits(0).says("1 cached");
    let manifest = scratch.read(&format!(
        "golden/{}/manifest.json",
        scratch.list("golden")[0]
    ));
    assert!(manifest.contains("GAIN") && !manifest.contains("private"));
    scratch
        .run(&format!("{RUN} --frozen --deny stale"))
        .exits(1);
    run("a-b-c").exits(1).says("the variable GAIN has changed");
    run("a-b").exits(0);
    scratch.run(RUN).exits(1);
}

#[test]
fn what_the_terminal_and_the_reference_itself_change_keeps_a_golden_warm() {
    let scratch = project(
        "import os, shutil, subprocess, tempfile
def f(x):
    subprocess.run(['true'], env=dict(os.environ), check=True)
    shutil.get_terminal_size(), os.environ.get('TERM'), os.environ.copy()
    open('/proc/self/stat').read()
    with open('log.txt', 'a') as log:
        log.write('called')
    open('log.txt').read()
    with tempfile.NamedTemporaryFile() as file:
        open(file.name).read()
    return x * 2",
    );
    let spec = SCALE
        .replace("numpy@", "torch@")
        .replace("grad: false\n", "");
    scratch.write("s.yaml", &spec);
    let run = |value| {
        let variables = [("TERM", value), ("COLUMNS", value), ("BUILD_ID", value)];
        run_with(&scratch, "run s.yaml -b torch@k.py", &variables)
    };
    run("80").exits(0).says("1 computed");
    scratch.write("log.txt", "");
    run("90").exits(0).says("1 cached");
}

#[test]
fn a_golden_goes_stale_with_the_libraries_behind_its_reference() {
    let scratch = project(
        "import ctypes, pathlib
def f(x): return x * ctypes.CDLL(str(pathlib.Path(__file__).parent / 'libouter.so')).outer()",
    );
    let compile = |name: &str, source: &str, flags: &[&str]| {
        scratch.write("lib.c", source);
        let mut cc = scratch.program(Path::new("cc"));
        Ran::of(
            cc.args(["-shared", "-fPIC", "lib.c", "-o", name])
                .args(flags),
        )
        .exits(0);
    };
    let linked = ["-L.", "-linner", "-Wl,-rpath,$ORIGIN"];
    compile("libinner.so", "int inner(void) { return 2; }", &[]);
    compile(
        "libouter.so",
        "int inner(void); int outer(void) { return inner(); }",
        &linked,
    );
    scratch.run(RUN).exits(0);
    scratch.run(RUN).exits(0).says("1 cached");
    compile("libinner.so", "int inner(void) { return 3; }", &[]);
    scratch.run(RUN).exits(1).says("libinner.so has changed");
    compile("libouter.so", "int outer(void) { return 2; }", &[]);
    scratch.run(RUN).exits(0).says("libouter.so has changed");
}

#[test]
fn a_golden_goes_stale_with_its_packages_and_with_where_python_looks() {
    let scratch = project("from gain.value import K\ndef f(x): return x * K");
    let install = |site: &str, version: &str, factor: &str| {
        let site = format!("{site}/site-packages");
        let metadata = format!("Name: gain\nVersion: {version}");
        scratch.write(&format!("{site}/gain-0.dist-info/METADATA"), &metadata);
        scratch.write(&format!("{site}/gain/__init__.py"), "");
        scratch.write(&format!("{site}/gain/value.py"), &format!("K = {factor}"));
    };
    let run = |site: &str, flags: &str| {
        let path = scratch.path(&format!("{site}/site-packages"));
        Ran::of(
            scratch
                .command(&format!("{RUN} {flags}"))
                .env("PYTHONPATH", path),
        )
    };
    install("one", "1.0", "2");
    run("one", "").exits(0);
    run("one", "").exits(0).says("1 cached");
    install("one", "1.1", "3");
    run("one", "--frozen")
        .exits(0)
        .says("gain is 1.1, and was 1.0");
    run("one", "").exits(1).says("gain is 1.1, and was 1.0");
    install("two", "1.1", "2");
    run("two", "")
        .exits(0)
        .says("another interpreter or PYTHONPATH");

    scratch.write("python", &format!("#!/bin/sh\nexec {} \"$@\"", python()));
    Ran::of(scratch.program(Path::new("chmod")).args(["+x", "python"])).exits(0);
    run("two", "--python ./python")
        .exits(0)
        .says("another interpreter");
}

#[test]
fn a_golden_goes_stale_with_a_named_backend_and_its_context() {
    let config = "
[backends.two]
use = 'numpy@r.py'
env = {K = '2'}
context = 'context.py:held'
[backends.three]
use = 'numpy@r.py'
env = {K = '3'}
context = 'context.py:held'
";
    let scratch = Scratch::with(&[
        ("opcheck.toml", config),
        (
            "s.yaml",
            "op: relu\ninputs: {input: {shape: [4]}}\ngrad: false",
        ),
        (
            "r.py",
            "import os\ndef relu(x): return x * int(dict(os.environ)['K'])",
        ),
        ("context.py", "from contextlib import nullcontext as held"),
    ]);
    let run = |reference: &str| scratch.run(&format!("run s.yaml -b two --reference {reference}"));
    run("two").exits(0);
    run("two").exits(0).says("1 cached");
    scratch.write("context.py", "from contextlib import suppress as held");
    run("two").exits(0).says("context.py has changed");
    run("three").exits(1).says("the variable K has changed");
}

#[test]
fn a_golden_goes_stale_with_what_then_and_prepare_used() {
    let scratch = project("def f(x): return x * 2");
    scratch.write(
        "s.yaml",
        &format!("{SCALE}then: [relu]\nfused: true\nprepare: numpy@gen.py:fill"),
    );
    scratch.write("k.py", "def scale(x): return (x * 2).clip(0)");
    scratch.write("then.py", "def relu(x): return x.clip(0)");
    scratch.write(
        "gen.py",
        "def fill(inputs, attrs, seed): return {'x': inputs['x'] * int(open('n').read())}",
    );
    scratch.write("n", "1");
    let run = || scratch.run(&format!("{RUN} --reference numpy@then.py"));
    run().exits(0);
    run().exits(0).says("1 cached");
    scratch.write("n", "2");
    run().exits(0).says("(n has changed)");
    scratch.write("then.py", "def relu(x): return abs(x)");
    run().exits(1).says("then.py has changed");
}

#[test]
fn a_spec_names_what_the_worker_cannot_see() {
    let scratch = project(
        "import subprocess
K = float(subprocess.check_output('cat data/*; printf %s $DIGITS', shell=True))
def f(x): return x * K",
    );
    scratch.write(
        "s.yaml",
        &format!("{SCALE}depends: {{files: [data], env: [DIGITS]}}"),
    );
    scratch
        .run(RUN)
        .exits(2)
        .says("cannot read data, which `depends` names");
    scratch.write("data/a", "2");
    scratch.run(RUN).exits(0);
    copy_of(&scratch.path(""))
        .run(RUN)
        .exits(0)
        .says("1 cached");
    run_with(&scratch, RUN, &[("DIGITS", "5")]).exits(1);
    scratch.run(RUN).exits(0);
    scratch.write("data/b", "5");
    scratch.run(RUN).exits(1).says("data has changed");
    scratch.write("s.yaml", &format!("{SCALE}depends: {{file: [data]}}"));
    scratch.run(RUN).exits(2).says("unknown key `file`");
}

#[test]
fn a_random_reference_is_named_and_one_whose_last_bits_vary_is_not() {
    let kernels = "
import torch
def dropout(x): return torch.nn.functional.dropout(x, 0.1)
def noisy(x): return x + 1e-7 * torch.rand_like(x)
def backward(x):
    y = x * 1
    if y.requires_grad:
        y.register_hook(lambda grad: grad * torch.rand_like(grad))
    return y
def indices(x): return torch.randperm(x.numel())
def shuffled(x): return x.flatten()[torch.randperm(x.numel())].sum()
def cancelled(x): return shuffled(x) - x.sum() + x
def single(x): return shuffled(x.float()).to(x.dtype)
def top(x): return tuple(reversed(x.max(-1)))
";
    let spec = "
op: $op
reference: torch@k.py
inputs: {x: {shape: [4, 256], range: [0, 1]}}
matrix: {op: [dropout, noisy, backward, indices, shuffled, cancelled, single, top]}
tolerance: {rtol: 0.1, atol: 0.1}
";
    let scratch = Scratch::with(&[("s.yaml", spec), ("k.py", kernels)]);
    for _cold_then_warm in 0..2 {
        let ran = scratch.report("run s.yaml -b torch@k.py").exits(2);
        for op in ["dropout", "noisy", "backward", "indices"] {
            let case = ran.case(&format!("s[op={op}]"));
            assert_eq!(case["status"], "unchecked", "{op}");
            let message = case["message"].as_str().unwrap();
            assert!(message.contains("not deterministic"), "{op}: {message}");
        }
        for op in ["shuffled", "cancelled", "single", "top"] {
            let case = ran.case(&format!("s[op={op}]"));
            assert_eq!(case["status"], "pass", "{op}:\n{}", ran.out);
        }
        assert!(!ran.has("the reference has no gradients"));
        ran.says("the gradient of `x`")
            .says("no output takes an upstream gradient");
    }
}

#[test]
fn a_wrong_gradient_is_found_at_the_edge_of_the_domain() {
    let kernel = "
def square(x):
    if (x > 1).any():
        raise ValueError('not a probability')
    return x * x.detach()
";
    let spec =
        "op: square\nreference: torch@k.py\ninputs: {input: {values: [1, 1, 1, 1, 1, 1, 0.5]}}";
    let scratch = Scratch::with(&[("s.yaml", spec), ("k.py", kernel)]);
    let ran = scratch.run("run s.yaml -b torch@k.py");
    ran.exits(2).says("the reference disagrees with itself");

    scratch.write("s.yaml", &spec.replace("{input:", "{x:"));
    let as_custom_op = scratch.run("run s.yaml -b torch@k.py").exits(2);
    as_custom_op.says("the reference disagrees with itself");
}

#[test]
fn gc_keeps_what_the_project_needs_from_any_folder() {
    let chain = "op: tanh\nthen: [relu]\ninputs: {input: {shape: [64]}}";
    let prepared = format!("{SCALE}prepare: numpy@ref.py:fill");
    let scratch = Scratch::with(&[
        ("opcheck.toml", "[backends.own]\nuse = 'numpy@k.py'"),
        ("k.py", "def scale(x): return x * 2\ndef neg(x): return -x"),
        ("specs/chain.yaml", chain),
        ("specs/neg.yaml", "op: neg\ninputs: {input: {shape: [4]}}"),
        ("sub/specs/s.yaml", &prepared),
        (
            "sub/specs/ref.py",
            "def f(x): return x * 2\ndef fill(*_): return {'x': [[1] * 8] * 4}",
        ),
        ("web/specs/other.yaml", "a: tool"),
        (
            "peer.yaml",
            "[{match: [chain], tolerance: peer, reason: vendor}]",
        ),
        (
            "tf32.yaml",
            "[{match: [chain], tolerance: {rule: auto, compute: tf32}, reason: vendor}]",
        ),
        ("old.yaml", "op: abs\ninputs: {input: {shape: [4]}}"),
    ]);
    let runs = [
        "run specs --forward-only",
        "run specs/chain.yaml --expect peer.yaml",
        "run specs/chain.yaml --expect tf32.yaml",
        "run specs/neg.yaml --reference own",
        "run sub/specs -b own",
    ];
    for line in runs.into_iter().chain(["run old.yaml"]) {
        scratch.run(line).exits(0).says("0 cached");
    }
    scratch.write("sub/specs/broken.yaml", "op: nothing\ninputs: {}");
    scratch.run("golden gc").exits(2).says("broken.yaml");
    fs::remove_file(scratch.path("sub/specs/broken.yaml")).unwrap();

    run_in(&scratch, "web", "golden gc")
        .exits(0)
        .says("removed 1 golden ");
    run_in(&scratch, "sub", "golden gc specs")
        .exits(0)
        .says("removed 0");
    scratch.run("golden gc").exits(0).says("removed 0");
    for line in runs {
        scratch.run(&format!("{line} --frozen")).exits(0);
    }
}

#[test]
fn gc_runs_beside_another_and_beside_a_run() {
    let seeds: Vec<_> = (0..300).collect();
    let many = |op| {
        format!(
            "{{op: {op}, inputs: {{input: {{shape: [4]}}}}, seed: $s, matrix: {{s: {seeds:?}}}}}"
        )
    };
    let scratch = Scratch::with(&[("old.yaml", &many("neg")), ("s.yaml", &many("abs"))]);
    scratch.run("regen-golden old.yaml").exits(0);
    std::thread::scope(|scope| {
        for line in [
            "regen-golden s.yaml",
            "golden gc s.yaml",
            "golden gc s.yaml",
        ] {
            scope.spawn(|| assert!(!scratch.run(line).exits(0).has("alone")));
        }
    });
    scratch.run("golden verify s.yaml").exits(0);
    assert_eq!(scratch.list("golden").len(), seeds.len());
}
