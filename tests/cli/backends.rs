//! Workers: the real frameworks, users' own functions, and kernels that misbehave.

use std::path::Path;
use std::process::Stdio;
use std::time::{Duration, Instant};
use std::{fs, thread};

use rustix::process::{Pid, Signal, kill_process};

use crate::support::{Ran, Scratch, python};

const FIVE: &str = "%/specs/maxpool.yaml %/specs/avgpool.yaml %/specs/conv2d.yaml %/specs/groupnorm.yaml %/specs/deform_conv2d.yaml";
pub const UNRULY: &str = "numpy@%/tests/kernels/unruly.py";
/// On [`UNRULY`], 2 raises, 3 segfaults, 4 hangs, 5 exits, 6 prints, 7 is unsupported and 8 is wrong.
pub const LENGTHS: &str =
    "op: relu\ninputs: {input: {shape: [$n]}}\nmatrix: {n: [1, 2, 3, 4, 5, 6, 7, 8, 9]}";

#[test]
fn the_five_specs_pass_on_tinygrad_where_it_has_the_op() {
    let ran = Scratch::new()
        .report(&format!("run {FIVE} -b tinygrad:CPU"))
        .exits(2);
    for case in ran.cases() {
        let expected = if case["op"] == "deform_conv2d" {
            "unsupported"
        } else {
            "pass"
        };
        assert_eq!(case["status"], expected, "{}:\n{}", case["id"], ran.out);
    }
}

#[test]
fn the_composed_deformable_convolution_is_torchvisions() {
    let scratch = Scratch::new();
    let text = fs::read_to_string(crate::support::repo("specs/deform_conv2d.yaml")).unwrap();
    let (top, cases) = text.split_once("cases:").unwrap();
    let cases = &cases[cases.find("  # The rest").unwrap()..];
    scratch.write(
        "d.yaml",
        &format!(
            "{top}dtype: float64\ntolerance: {{rtol: 1.0e-11, atol: 1.0e-12}}\ncases:\n{cases}"
        ),
    );
    let ran = scratch
        .report("run d.yaml -b torch --reference libtorch")
        .exits(0);
    for name in [
        "output",
        "grad.input",
        "grad.offset",
        "grad.weight",
        "grad.mask",
        "grad.bias",
    ] {
        assert_eq!(ran.tensor("d/mask_bias", name)["status"], "pass");
    }
}

#[test]
fn a_kernel_that_misbehaves_costs_one_case() {
    let ran = Scratch::with(&[("s.yaml", LENGTHS)])
        .report(&format!("run s.yaml -b {UNRULY} --timeout 3"));
    let statuses: Vec<_> = ran
        .cases()
        .iter()
        .map(|case| case["status"].as_str().unwrap())
        .collect();
    assert_eq!(
        statuses,
        [
            "pass",
            "error",
            "crash",
            "timeout",
            "crash",
            "pass",
            "unsupported",
            "fail",
            "pass"
        ]
    );
    let ran = ran
        .exits(1)
        .says("in complain")
        .says("SIGSEGV")
        .says("in hang")
        .says("exited with status 3")
        .says("last words")
        .says("numpy has no gradients");
    assert!(!ran.out.contains('\x1b'));
}

#[test]
fn an_unsupported_case_is_exit_2_unless_denied() {
    let scratch = Scratch::with(&[("s.yaml", LENGTHS)]);
    let line = format!("run s.yaml -b {UNRULY} --filter [17]");
    scratch.run(&line).exits(2).says("no length 7");
    scratch.run(&format!("{line} --deny unsupported")).exits(1);
}

fn is_alive(pid: &str) -> bool {
    fs::read_to_string(format!("/proc/{pid}/stat")).is_ok_and(|stat| !stat.contains(") Z"))
}

pub fn eventually(mut condition: impl FnMut() -> bool) {
    let started = Instant::now();
    while !condition() {
        assert!(
            started.elapsed() < Duration::from_secs(120),
            "waited in vain"
        );
        thread::sleep(Duration::from_millis(10));
    }
}

#[test]
fn ctrl_c_leaves_no_process_and_no_file() {
    for role in ["-b", "--reference"] {
        let scratch = Scratch::with(&[("s.yaml", LENGTHS), ("tmp/keep", "")]);
        let mut command = scratch.command(&format!("run s.yaml --filter 4 {role} {UNRULY}"));
        let mut child = command
            .env("TMPDIR", scratch.path("tmp"))
            .stdout(Stdio::null())
            .stderr(Stdio::null())
            .spawn()
            .unwrap();
        eventually(|| scratch.path("pids").exists());
        kill_process(Pid::from_child(&child), Signal::INT).unwrap();
        assert_eq!(child.wait().unwrap().code(), Some(130));
        eventually(|| !scratch.read("pids").split(' ').any(is_alive));
        assert_eq!(scratch.list("tmp"), ["keep"]);
        assert!(
            scratch
                .list("golden")
                .iter()
                .all(|name| !name.starts_with('.'))
        );
    }
}

#[test]
fn a_backend_that_will_not_start_is_exit_2_with_the_reason() {
    let scratch = Scratch::with(&[("s.yaml", LENGTHS), ("broken.py", "import no_such_package")]);
    for (flags, reason) in [
        ("-b trch", "did you mean `torch`?"),
        ("-b numpy@none.py", "there is no file"),
        ("-b numpy@broken.py", "no_such_package"),
        (
            "-b numpy@%/tests/kernels/unruly.py:rleu",
            "has no function `rleu`",
        ),
        ("-b torch --python ./none", "cannot run ./none"),
        ("-b libtorch:cuda:99", "cuda"),
        ("-b torch:cuda:99", "cuda"),
        ("-b torch:npu", "torch_npu"),
    ] {
        scratch
            .run(&format!("run s.yaml {flags}"))
            .exits(2)
            .says(reason);
    }
}

#[test]
fn a_users_function_is_called_as_pytorchs_would_be() {
    let spec = "op: group_norm\ninputs: {input: {shape: [2, 4, 3]}, bias: {shape: [4]}}\nattrs: {num_groups: 2}";
    let kernel = "def f(x, groups, /, *, bias): return x.reshape(2, groups, -1).layernorm().reshape(x.shape) + bias[:, None]";
    let scratch = Scratch::with(&[("s.yaml", spec), ("k.py", kernel)]);
    scratch
        .run("run s.yaml -b torch@torch.nn.functional:group_norm")
        .exits(0);
    scratch
        .run("run s.yaml -b tinygrad:CPU@k.py:f")
        .exits(0)
        .says("grad.bias");
    scratch.write(
        "k.py",
        &kernel.replace("bias[", "((bias.detach() + bias) / 2)["),
    );
    let ran = scratch
        .report("run s.yaml -b tinygrad:CPU@k.py:f")
        .exits(1)
        .says("× 0.5");
    assert_eq!(ran.tensor("s", "output")["status"], "pass");
}

#[test]
fn a_custom_reference_gets_its_arguments_in_the_order_given() {
    let spec = "
op: deform_conv2d
reference: torch@ref.py:other_library
args: [input, offset, weight, stride, padding, dilation, groups]
inputs:
  input:  {shape: [1, 4, 5, 5]}
  offset: {shape: [1, 18, 5, 5], range: [-2, 2]}
  weight: {shape: [2, 2, 3, 3]}
attrs: {groups: 2, dilation: 1, padding: 1, stride: 1}
";
    let code = "
from torchvision.ops import deform_conv2d
def other_library(x, offset, weight, stride, padding, dilation, groups, /):
    assert groups == 2
    return deform_conv2d(x, offset, weight, None, stride, padding, dilation)
";
    let scratch = Scratch::with(&[("in/s.yaml", spec), ("in/ref.py", code)]);
    scratch
        .run("run in -b torch@in/ref.py:other_library")
        .exits(0)
        .says("reference: torch@ref.py")
        .says("grad.offset");
}

#[test]
fn fused_hands_the_whole_chain_to_the_users_function() {
    let spec = "op: neg\nthen: [relu]\ninputs: {input: {shape: [9]}}\ncases: [{name: fused, fused: true}, {name: apart}]";
    let scratch = Scratch::with(&[("s.yaml", spec), ("k.py", "def neg(x): return -x")]);
    scratch
        .report("run s.yaml -b torch@k.py")
        .exits(1)
        .statuses(&[("s/fused", "fail"), ("s/apart", "pass")]);
}

#[test]
fn opcheck_toml_gives_defaults_and_names_from_any_subfolder() {
    let toml = "backend = 'mine'\ngolden = 'store'\n[backends.mine]\nuse = 'numpy@k.py'\nenv = {GAIN = '1'}\n";
    let kernel = "import os\ndef relu(x): return x.clip(0) * int(os.environ['GAIN'])";
    let scratch = Scratch::with(&[
        ("opcheck.toml", toml),
        ("k.py", kernel),
        ("sub/s.yaml", LENGTHS),
    ]);
    Ran::of(
        scratch
            .command("run s.yaml")
            .current_dir(scratch.path("sub")),
    )
    .exits(0)
    .says("candidate: mine with numpy");
    assert_eq!(scratch.list("store").len(), 9);
    scratch.write("opcheck.toml", "bakend = 'mine'");
    scratch.run("run sub").exits(2).says("bakend");
}

#[test]
fn without_the_libtorch_worker_torch_stands_in() {
    let scratch = Scratch::with(&[("s.yaml", LENGTHS)]);
    Ran::of(
        scratch
            .program(Path::new("cp"))
            .args([env!("CARGO_BIN_EXE_opcheck"), "alone"]),
    )
    .exits(0);
    let alone = |flags: &[&str]| {
        Ran::of(
            scratch
                .program(&scratch.path("alone"))
                .args(["run", "s.yaml", "--python", &python()])
                .args(flags),
        )
    };
    alone(&[])
        .exits(0)
        .says("reference: torch 2.")
        .says("PyTorch's own CPU kernels");
    alone(&["-b", "libtorch"])
        .exits(2)
        .says("cargo xtask install");
    scratch.run("run s.yaml").exits(0).says("9 cached");
    Ran::of(scratch.command("run s.yaml --golden other").env_clear())
        .exits(0)
        .says("reference: libtorch");
}

#[test]
fn jobs_give_the_verdicts_of_one_worker_in_the_same_order() {
    let skip = "- {match: [negative], status: skip, reason: a test}";
    let scratch = Scratch::with(&[("e.yaml", skip)]);
    let verdicts = |flags: &str| {
        let line = format!("run %/specs/maxpool.yaml %/specs/unary.yaml --expect e.yaml {flags}");
        let ran = scratch.report(&line).exits(0);
        let verdict = |case: &serde_json::Value| {
            (
                case["id"].clone(),
                case["status"].clone(),
                case["tensors"].as_array().unwrap().len(),
            )
        };
        ran.cases().iter().map(verdict).collect::<Vec<_>>()
    };
    assert_eq!(verdicts("--jobs 3"), verdicts(""));
}
