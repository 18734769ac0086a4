//! No command loses a file, or what a file held.

use std::os::unix::fs::PermissionsExt;
use std::{fs, thread};

use crate::support::{Ran, Scratch};
use crate::verdicts::RELU;

const NUMPY_RELU: &str = "def relu(x): return x.clip(0)";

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
fn no_output_replaces_a_specs_data_or_another_output() {
    let spec = "{op: relu, inputs: {input: {file: d/s-043a71/input.input.npy}}, depends: {files: [w.json]}}";
    let scratch = Scratch::with(&[("s.yaml", spec), ("w.json", "{}"), ("d/s-043a71/notes", "")]);
    let save = "import numpy; numpy.save('d/s-043a71/input.input', numpy.ones(3, 'float32'))";
    scratch.python(&["-c", save]).exits(0);
    for (flags, cause) in [
        ("--report w.json", "a file that this command uses"),
        ("--save-baseline w.json", "a file that this command uses"),
        ("--write-expect s.yaml", "a file that this command uses"),
        ("--save-baseline b.json --report b.json", "writes there"),
        ("--dump d", "which a spec reads"),
    ] {
        let ran = scratch.run(&format!("run s.yaml {flags}"));
        ran.exits(2).says(cause);
    }
    assert_eq!(scratch.read("w.json"), "{}");
    assert_eq!(scratch.read("s.yaml"), spec);
}

#[test]
fn a_baseline_keeps_the_entry_of_another_spec_with_the_same_id() {
    let scratch = Scratch::with(&[("a/s.yaml", RELU), ("b/s.yaml", RELU)]);
    scratch.run("run a --save-baseline b.json").exits(0);
    let saved = scratch.read("b.json");
    scratch
        .run("run b --save-baseline b.json")
        .exits(2)
        .says("was not saved: its case `s/a`");
    assert_eq!(scratch.read("b.json"), saved);
    fs::remove_file(scratch.path("a/s.yaml")).unwrap();
    scratch.run("run b --save-baseline b.json").exits(0);
}
