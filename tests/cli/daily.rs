//! The daily loop: forked workers, and output that fits a screen.

use std::fs;

use crate::reports::in_browser;
use crate::support::{Ran, Scratch};

pub const RELU: &str = "op: relu\ngrad: false\ninputs: {input: {shape: [$n]}}
matrix: {n: [11, 12, 13, 14, 15, 16, 17, 18, 19, 20, 21, 22, 23, 24]}";

#[test]
fn a_framework_is_imported_once_however_often_its_worker_crashes() {
    let hook = "import sys
sys.addaudithook(lambda event, args: event == 'import' and args[0] == 'torch.nn' and open('imports', 'a').write('x'))";
    let kernel = "import os, torch
def relu(input):
    open('draws', 'a').write(f'{torch.rand(1, dtype=torch.float64).item()}\\n')
    os.abort()";
    let scratch = Scratch::with(&[
        ("s.yaml", RELU),
        ("k.py", kernel),
        ("hook/sitecustomize.py", hook),
    ]);
    let mut command = scratch.command("run s.yaml -b torch@k.py");
    let ran = Ran::of(command.env("PYTHONPATH", scratch.path("hook")));
    ran.exits(1).says("14 crash").says("SIGABRT");
    assert_eq!(scratch.read("imports"), "x");
    let draws = scratch.read("draws");
    assert_eq!(
        draws
            .lines()
            .collect::<std::collections::HashSet<_>>()
            .len(),
        14
    );
}

#[test]
fn goldens_are_made_during_the_import_unless_a_case_may_be_skipped() {
    let hook = "import glob, sys, time
def wait(event, args):
    if event == 'import' and args[0] == 'numpy.linalg':
        deadline = time.time() + float(open('patience').read())
        while len(made := glob.glob('golden/*/manifest.json')) < 14 and time.time() < deadline:
            time.sleep(0.01)
        open('made', 'w').write(str(len(made)))
sys.addaudithook(wait)";
    let scratch = Scratch::with(&[
        ("s.yaml", RELU),
        ("k.py", "def relu(input): return input.clip(0)"),
        ("x.yaml", "[{match: ['n=11'], status: skip, reason: none}]"),
        ("hook/sitecustomize.py", hook),
    ]);
    let run = |flags: &str, patience: &str| {
        scratch.write("patience", patience);
        let mut command = scratch.command(&format!("run s.yaml -b numpy@k.py {flags}"));
        Ran::of(command.env("PYTHONPATH", scratch.path("hook"))).exits(0)
    };
    run("", "60").says("14 pass").says("0 cached, 14 computed");
    assert_eq!(scratch.read("made"), "14");
    fs::remove_dir_all(scratch.path("golden")).unwrap();
    run("--expect x.yaml", "1").says("0 cached, 13 computed");
    assert_eq!(scratch.read("made"), "0");
}

#[test]
fn quiet_and_a_terminal_show_one_cause_once_and_a_pipe_shows_all() {
    let kernel = "def relu(input): return input.clip(0) * (1 + (len(input) > 20))";
    let scratch = Scratch::with(&[("s.yaml", RELU), ("k.py", kernel)]);
    let line = "run s.yaml -b numpy@k.py";
    let accounts = |ran: &Ran| ran.out.matches("rerun:").count();
    assert_eq!(accounts(&scratch.run(line)), 4);

    let quiet = scratch.run(&format!("{line} -q")).exits(1);
    let quiet = quiet
        .says("op pass fail most used relu 10 4")
        .says("3 more cases like it");
    assert_eq!((accounts(&quiet), quiet.err.as_str()), (1, ""));

    let on_terminal = |flag: &str| {
        let script = "import os, pty, sys; os.environ['NO_COLOR'] = '1'; pty.spawn(sys.argv[1:])";
        let mut args = vec!["-c", script, env!("CARGO_BIN_EXE_opcheck")];
        args.extend(line.split(' ').chain(flag.split_whitespace()));
        scratch.python(&args)
    };
    let folded = on_terminal("").says("s.yaml 10 4");
    assert_eq!(
        (accounts(&folded), folded.out.matches(" ok").count()),
        (1, 0)
    );
    let verbose = on_terminal("-v");
    assert_eq!(
        (accounts(&verbose), verbose.out.matches(" ok").count()),
        (4, 10)
    );
}

#[test]
fn failures_that_differ_in_a_factor_or_a_code_are_not_folded() {
    let kernel = "def relu(input):
    if len(input) < 15: raise RuntimeError(f'error {700 if len(input) < 13 else 2} at size {len(input)}')
    return input.clip(0) * (2 if len(input) < 20 else 1000)";
    let scratch = Scratch::with(&[("s.yaml", RELU), ("k.py", kernel)]);
    let ran = scratch.run("run s.yaml -b numpy@k.py -q").exits(1);
    let ran = ran.says("error 700").says("error 2");
    let ran = ran.says("× 2").says("× 1000");
    assert_eq!(ran.out.matches("rerun:").count(), 4);
}

#[test]
fn the_page_puts_failing_ops_first() {
    let spec = "grad: false\ninputs: {input: {shape: [9]}}\ncases: [{name: a, op: abs}, {name: b, op: neg}]";
    let kernel = "def abs(input): return input.__abs__()\ndef neg(input): return input + 1";
    let scratch = Scratch::with(&[("s.yaml", spec), ("k.py", kernel)]);
    scratch
        .run("run s.yaml -b numpy@k.py --report r.html")
        .exits(1);
    let script = "return [...document.querySelectorAll('#matrix td:first-child')].map(cell => cell.textContent)";
    let ops = in_browser(&scratch, "r.html", script);
    assert_eq!(ops, serde_json::json!(["neg", "abs"]));
}
