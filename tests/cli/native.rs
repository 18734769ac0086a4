//! `c@LIBRARY` and `exec@COMMAND`.

use crate::support::{Scratch, example, python};

#[test]
fn the_packed_max_pool_passes_by_spec_and_by_probe() {
    let scratch = Scratch::with(&[("pins.yaml", "{op: max_pool2d, probe: {outer: [batch]}}")]);
    scratch.compile("examples/c/max_pool.c", "libpool.so");
    let ran = scratch.report("run %/examples/c -b c@libpool.so --deny weak,layout-fallback --time");
    let ran = ran.exits(0).says("4 cases: 4 pass");
    assert_eq!(
        ran.tensor("packed_pool[ceil=true,channels=20]", "grad.input")["status"],
        "pass"
    );
    scratch
        .run("probe max_pool2d -b c@libpool.so --dtype float32 --budget 3")
        .exits(0);
    scratch
        .run("doctor -b c@libpool.so")
        .exits(0)
        .says("ok takes tensors on the pipe");
}

#[test]
fn every_packed_format_reaches_the_kernel_and_comes_back() {
    let spec = "
op: neg
cases:
  - {name: four, inputs: {input: {shape: [3, 20, 2, 5], format: $format}}, matrix: {format: [NC1HWC0, FRACTAL_Z, FRACTAL_NZ]}}
  - {name: five, inputs: {input: {shape: [2, 5, 3, 2, 2], format: NDC1HWC0, c0: 4}}}
  - {name: empty, inputs: {input: {shape: [0, 3]}}}
  - {name: sin, op: sin, inputs: {input: {shape: [9]}}}
  - {name: cos, op: cos, inputs: {input: {shape: [9]}}}
";
    let scratch = Scratch::with(&[("s.yaml", spec)]);
    scratch.compile("tests/kernels/native.c", "lib.so");
    let ran = scratch
        .report("run s.yaml -b c@lib.so --deny layout-fallback")
        .exits(2);
    let ran = ran
        .says("7 cases: 6 pass, 1 unsupported")
        .says("sin has no backward pass");
    ran.says("exports no function `cos`")
        .statuses(&[("s/cos", "unsupported")]);
}

#[test]
fn doctor_does_not_pass_gradients_that_it_never_saw() {
    let scratch = Scratch::new();
    scratch.compile("tests/kernels/native.c", "lib.so");
    scratch
        .run("doctor -b c@lib.so:neg")
        .exits(0)
        .says("ok gives the gradients");
    let ran = scratch
        .run("doctor -b c@lib.so")
        .exits(0)
        .says("no gives gradients of relu");
    assert!(!ran.has("ok gives the gradients"));
}

#[test]
fn what_a_kernel_does_to_its_memory_is_named() {
    let spec = "{op: neg, inputs: {input: {shape: [1, 5, 2, 2], format: NC1HWC0}}}";
    let scratch = Scratch::with(&[("s.yaml", spec), ("empty.so", "")]);
    scratch.compile("tests/kernels/native.c", "lib.so");
    for (symbol, status, words) in [
        (
            "skips",
            "fail",
            "output: the kernel left 1 of 20 elements unwritten, or added to them, from [0, 3, 0, 0]",
        ),
        (
            "accumulates",
            "fail",
            "grad.input: the kernel left 20 of 20 elements unwritten, or added to them",
        ),
        (
            "overruns",
            "fail",
            "wrote out of bounds, at element 64 of a buffer of 64",
        ),
        ("strays", "crash", "far out of the bounds of `output`"),
        (
            "soils",
            "fail",
            "the NC1HWC0 padding is not zero in 1 element",
        ),
        ("scribbles", "fail", "the kernel changed its input `input`"),
        ("refuses", "error", "bad alignment"),
        ("hangs", "timeout", "no answer within 2 s"),
    ] {
        let ran = scratch.report(&format!("run s.yaml -b c@lib.so:{symbol} --timeout 2"));
        ran.exits(1).says(words).statuses(&[("s", status)]);
    }
    scratch
        .run("run s.yaml -b c@lib.so:exp")
        .exits(2)
        .says("exports no function `exp`");
    scratch
        .run("run s.yaml -b c@empty.so")
        .exits(2)
        .says("cannot load it");
    scratch
        .run("run s.yaml -b c")
        .exits(2)
        .says("write it as c@LIBRARY.so");
}

#[test]
fn the_worker_library_chains_ops_and_their_gradients() {
    let spec = "{op: relu, then: [square, square], inputs: {input: {shape: [40]}}}";
    let scratch = Scratch::with(&[("s.yaml", spec)]);
    let worker = example("worker");
    let ran = scratch
        .report(&format!("run s.yaml -b exec@{} --time", worker.display()))
        .exits(0);
    assert_eq!(ran.tensor("s", "grad.input")["status"], "pass");
    scratch
        .run(&format!("doctor -b exec@{}", worker.display()))
        .exits(0)
        .says("ok takes tensors on the pipe");
}

/// Written from `docs/protocol.md` alone. Its argument names a way to break the protocol.
const WORKER: &str = r#"
import array, json, os, sys
vice = sys.argv[1]
def send(reply): print(json.dumps(reply), flush=True)
hello = json.loads(input())
if hello["memory"] is None or (vice == "strict" and "a_later_field" in hello):
    send({"type": "error", "message": "no"})
ready = {"type": "ready", "protocol": 1, "framework": "plain", "version": "1", "device": "cpu", "gradients": False}
send({"type": "ready"} if vice == "terse" else ready)
written = False
for line in sys.stdin:
    op = json.loads(line)["op"]
    if op["name"] != "relu":
        send({"type": "unsupported", "message": "only relu"})
        continue
    while vice == "endless":
        sys.stdout.write("x" * 100000)
    place = op["args"][0]["value"]["tensor"]
    x = array.array("f", os.pread(hello["memory"]["inputs"], place["bytes"], place["offset"]))
    if not (vice == "lazy" and written):
        os.pwrite(hello["memory"]["outputs"], array.array("f", [max(v, 0) for v in x]), 0)
    written = True
    send({"type": "done", "outputs": [{"tensor": place | {"offset": 0}}], "forward_ms": 0})
"#;

#[test]
fn any_program_can_be_a_worker_and_doctor_holds_it_to_the_protocol() {
    let spec = "{op: relu, inputs: {input: {shape: [40]}}}";
    let scratch = Scratch::with(&[("my worker.py", WORKER), ("s.yaml", spec)]);
    let with = |command: &str, vice: &str| {
        scratch.run(&format!(
            r#"{command} -b "exec@{} 'my worker.py' {vice}""#,
            python()
        ))
    };
    with("run s.yaml", "none")
        .exits(0)
        .says("with plain 1 on cpu");
    with("doctor", "none")
        .exits(0)
        .says("no takes tensors on the pipe");
    with("doctor", "lazy")
        .exits(1)
        .says("FAIL writes its outputs anew");
    with("doctor", "strict")
        .exits(1)
        .says("FAIL ignores fields");
    with("doctor", "terse")
        .exits(2)
        .says("missing field `protocol`");
    with("run s.yaml", "endless")
        .exits(1)
        .says("a line of over 16 MiB");
    scratch
        .run("run s.yaml -b exec@./absent")
        .exits(2)
        .says("cannot run");
}
