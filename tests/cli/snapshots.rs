//! The text of the console, Markdown and JUnit output.
//!
//! The kernels use only operations that IEEE 754 rounds correctly, so no figure depends on the CPU.
//! To accept a change that is meant, run these tests with `INSTA_UPDATE=always`.

use std::os::unix::process::CommandExt;

use crate::onnx::written;
use crate::support::{Ran, Scratch};

/// Patterns for what differs between runs and machines, and what stands in its place.
const VOLATILE: &[(&str, &str)] = &[
    (r"\b\d+\.\d+ s\b", "[time] s"),
    // With its padding, which depends on the number of digits.
    (r"\b[\d.]+ ms\b *", "[time] ms     "),
    (r"--python ('[^']*'|\S+)", "--python [python]"),
    (r#"time="[\d.]+""#, r#"time="[time]""#),
    (
        r"\b(opcheck|libtorch|numpy|onnx) \d+\.\d+\.\d+",
        "$1 [version]",
    ),
    (r#"(name="opcheck" value=)"[^"]+""#, r#"$1"[version]""#),
];

/// The start and the end of a long report. A probe's report lists hundreds of cases.
fn abridged(report: &str) -> String {
    const KEPT_AT_EACH_END: usize = 60;
    let lines: Vec<_> = report.lines().collect();
    if lines.len() <= 2 * KEPT_AT_EACH_END {
        return report.to_owned();
    }
    let start = lines[..KEPT_AT_EACH_END].join("\n");
    let end = lines[lines.len() - KEPT_AT_EACH_END..].join("\n");
    let omitted = lines.len() - 2 * KEPT_AT_EACH_END;
    format!("{start}\n[{omitted} lines]\n{end}")
}

/// Runs a command, and compares all that it prints and reports with the snapshots of this name.
#[track_caller]
fn assert_output(name: &str, scratch: &Scratch, line: &str, exit: i32) {
    let mut command = scratch.command(&format!("{line} --report r.md --report r.xml"));
    // The command that reruns a case begins with the name that the program was started by.
    let ran = Ran::of(command.arg0("opcheck")).exits(exit);
    let console = format!("$ opcheck {line}\n{}\n--- stderr\n{}", ran.out, ran.err);
    let markdown = abridged(&scratch.read("r.md"));
    let junit = abridged(&scratch.read("r.xml"));

    let folder = scratch.path("").canonicalize().unwrap();
    let folder = regex::escape(folder.to_str().unwrap());
    let mut settings = insta::Settings::clone_current();
    settings.set_prepend_module_to_snapshot(false);
    settings.set_omit_expression(true);
    settings.add_filter(&folder, "[folder]");
    for (pattern, replacement) in VOLATILE {
        settings.add_filter(pattern, *replacement);
    }
    settings.bind(|| {
        insta::assert_snapshot!(format!("{name}-console"), console);
        insta::assert_snapshot!(format!("{name}-markdown"), markdown);
        insta::assert_snapshot!(format!("{name}-junit"), junit);
    });
}

const KERNELS: &str = "
import numpy as np

def relu(x):
    return np.maximum(x, 0)

def square(x):
    return x * x

def neg(x):
    y = -x
    y[..., -2:] = 7
    return y

def abs(x):
    raise ValueError('bad <b>stride</b>')

def floor(x):
    raise NotImplementedError('no floor yet')

def ceil(x):
    return np.floor(x)

def trunc(x):
    return np.trunc(x)

def fine_square(x):
    return x * x * np.float32(1 + 2**-20)

def coarse_square(x):
    return (x * x).astype('float16').astype(x.dtype)
";

/// A case for every status that a kernel can earn without dying, and for several warnings.
const STATUSES: &str = "
inputs: {input: {shape: [6, 20], range: [-4, 4]}}
grad: false
cases:
  - {name: passes, op: square}
  - {name: fails, op: neg}
  - {name: raises, op: abs}
  - {name: unsupported, op: floor}
  - {name: skipped, op: relu}
  - {name: known, op: ceil}
  - {name: mended, op: trunc}
  - {name: forward_only, op: relu, grad: {wrt: [input]}}
  - {name: loose, op: square, tolerance: {rtol: 0.6}}
  - {name: packed, op: relu, inputs: {input: {shape: [1, 3, 2, 2], format: NC1HWC0}}}
";

const EXPECTATIONS: &str = "
- {match: [skipped], status: skip, reason: too slow}
- {match: [known, mended], status: xfail, reason: rounds the wrong way}
- {match: [no_such_case], status: skip, reason: left over}
";

fn statuses() -> Scratch {
    Scratch::with(&[
        ("s.yaml", STATUSES),
        ("k.py", KERNELS),
        ("e.yaml", EXPECTATIONS),
    ])
}

/// A fine and a coarse `square`, both within the tolerance.
fn squares() -> Scratch {
    let spec = "
op: square
inputs: {input: {shape: [$n], range: [1, 2]}}
grad: false
tolerance: {rtol: 1.0e-2}
matrix: {n: [300, 500]}
";
    let config = "
[backends.fine]
use = 'numpy@k.py:fine_square'

[backends.coarse]
use = 'numpy@k.py:coarse_square'
";
    Scratch::with(&[
        ("s.yaml", spec),
        ("k.py", KERNELS),
        ("opcheck.toml", config),
    ])
}

#[test]
fn a_run_that_passes() {
    let spec = "
op: max_pool2d
dtype: $dtype
inputs: {input: {shape: [1, 2, 6, 6]}}
attrs: {kernel_size: 2, return_indices: true}
matrix: {dtype: [float32, float16]}
";
    let scratch = Scratch::with(&[("pool.yaml", spec)]);
    assert_output("run_passes", &scratch, "run pool.yaml -b libtorch", 0);
}

#[test]
fn a_run_with_every_status() {
    let line = "run s.yaml -b numpy@k.py --expect e.yaml";
    assert_output("run_statuses", &statuses(), line, 1);
}

#[test]
fn a_run_that_is_incomplete() {
    let line = "run s.yaml -b numpy@k.py --filter 'passes|unsupported'";
    assert_output("run_incomplete", &statuses(), line, 2);
}

#[test]
fn a_run_that_denies_warnings() {
    let line = "run s.yaml -b numpy@k.py --filter 'loose|packed' --deny weak,layout-fallback";
    assert_output("run_denied", &statuses(), line, 1);
}

#[test]
fn a_gate_that_trips() {
    let scratch = squares();
    scratch
        .run("run s.yaml -b fine --save-baseline b.json")
        .exits(0);
    let config = scratch
        .read("opcheck.toml")
        .replace(":fine_square", ":coarse_square");
    scratch.write("opcheck.toml", &config);
    let spec = scratch.read("s.yaml").replace("500", "700");
    scratch.write("s.yaml", &spec);
    let line = "run s.yaml -b fine --baseline b.json";
    assert_output("gate", &scratch, line, 1);
}

#[test]
fn a_comparison() {
    let line = "compare s.yaml -b fine -b coarse -b fine --dual L0";
    assert_output("compare", &squares(), line, 1);
}

#[test]
fn a_probe_with_a_finding() {
    let kernel = "
import numpy as np
def neg(x):
    return -x if x.size <= 40 else np.zeros_like(x)
";
    let pins = "op: neg\ndtype: float32\ngrad: false\nprobe: {rank: 1, input.format: contiguous}";
    let scratch = Scratch::with(&[("k.py", kernel), ("p.yaml", pins)]);
    assert_output("probe", &scratch, "probe p.yaml -b numpy@k.py", 1);
}

#[test]
fn onnx_cases_with_wrong_answers() {
    // Elu's result goes through `expm1`, whose last bits depend on the CPU.
    let line = "onnx cases -b onnx@made.py:Wrong --exclude '^elu'";
    assert_output("onnx", &written("sound"), line, 1);
}

#[test]
fn merged_shards() {
    let scratch = statuses();
    for shard in 1..=2 {
        let flags = format!("--expect e.yaml --shard {shard}/2 --report {shard}.json");
        let mut command = scratch.command(&format!("run s.yaml -b numpy@k.py {flags}"));
        Ran::of(command.arg0("opcheck"));
    }
    assert_output("merge", &scratch, "merge 2.json 1.json", 1);
}
