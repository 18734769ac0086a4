//! `opcheck probe`, and the specs and scripts that it leaves.

use serde_json::Value;

use crate::faults;
use crate::support::{Ran, Scratch};

pub fn findings(ran: &Ran) -> Vec<&Value> {
    ran.cases()
        .iter()
        .filter(|case| case["trigger"].is_string())
        .collect()
}

/// The finding's spec and its script both have to show the fault.
pub fn confirm(scratch: &Scratch, finding: &Value, backend: &str) {
    scratch
        .run(&format!("run {} -b {backend}", finding["spec"]))
        .exits(1);
    scratch
        .python(&[finding["script"].as_str().unwrap()])
        .exits(1)
        .says("AssertionError");
}

#[test]
fn a_fault_is_shrunk_to_its_trigger_and_a_sound_kernel_passes() {
    let scratch = Scratch::new();
    let kernel = "torch@%/examples/max_pool.py";
    let ran = scratch
        .report(&format!(
            "probe %/examples/max_pool.yaml -b {kernel}:max_pool"
        ))
        .exits(1);
    let first = findings(&ran)[0];
    assert!(
        findings(&ran)
            .iter()
            .all(|finding| finding["trigger"].as_str().unwrap().contains("padding")),
        "{}",
        ran.out
    );
    assert!(
        findings(&ran).len() <= 2 && first["tensors"][0]["elements"].as_u64() < Some(100),
        "{}",
        ran.out
    );
    confirm(&scratch, first, &format!("{kernel}:max_pool"));
    let stored = scratch.list("golden");
    let keys = stored.iter().filter(|name| name.len() == 64);
    assert_eq!(keys.count(), 1, "only `run` stores");
    scratch
        .run(&format!("probe %/examples/max_pool.yaml -b {kernel}:fixed"))
        .exits(0);
}

#[test]
fn two_triggers_at_once_are_found_repeatably() {
    let kernel = "
import numpy as np
def tanh(x):
    y = np.tanh(x.astype('float64'))
    return (y * (1 - (x.size > 300 and not x.flags.c_contiguous))).astype(x.dtype)
";
    let scratch = Scratch::with(&[("k.py", kernel)]);
    let probe = |seed: u32| {
        scratch
            .report(&format!("probe tanh -b numpy@k.py --seed {seed}"))
            .exits(1)
            .says("unsupported")
    };
    let tensors = |ran: &Ran| {
        ran.cases()
            .iter()
            .map(|case| case["tensors"].to_string())
            .collect::<Vec<_>>()
    };
    let ran = probe(0).says("`input` is sliced").says("301 or more");
    assert_eq!(tensors(&ran), tensors(&probe(0)));
    assert_ne!(tensors(&ran), tensors(&probe(1)));
    confirm(&scratch, findings(&probe(0))[0], "numpy@k.py");
}

#[test]
fn a_dropped_nan_is_named_with_the_line_that_accepts_it() {
    let kernel = "import numpy as np\ndef relu(x): return np.fmax(x, 0)";
    let scratch = Scratch::with(&[("k.py", kernel), ("pinned.yaml", "op: relu\nnan: drop")]);
    scratch
        .run("probe relu -b numpy@k.py")
        .exits(1)
        .says("only for a NaN")
        .says("declare `nan: drop`");
    scratch.run("probe pinned.yaml -b numpy@k.py").exits(0);
}

#[test]
fn a_spec_pins_part_of_the_domain() {
    let kernel = "import numpy as np\ndef tanh(x):\n    assert x.shape[-1] == 64 and x.flags.c_contiguous\n    return np.tanh(x)";
    let pinned =
        "op: tanh\ndtype: float32\nprobe: {rank: [1, 2], length: 64, input.format: contiguous}";
    let scratch = Scratch::with(&[
        ("k.py", kernel),
        ("p.yaml", pinned),
        ("typo.yaml", &pinned.replace("length", "lenght")),
    ]);
    assert!(
        scratch
            .report("probe p.yaml -b numpy@k.py")
            .exits(0)
            .cases()
            .len()
            > 50
    );
    scratch
        .run("probe tanh -b numpy@k.py")
        .exits(1)
        .says("AssertionError");
    scratch
        .run("probe typo.yaml")
        .exits(2)
        .says("did you mean `length`?");
    scratch
        .run("probe softmax --dtype int32")
        .exits(2)
        .says("no valid case");
}

#[test]
fn a_spec_with_inputs_is_probed_around_its_matrix() {
    let code = "def true(x): return x.sum(-1)\ndef truncated(x): return x[:, :128].astype('float64').sum(-1).astype(x.dtype)";
    let spec = "op: total\nreference: numpy@k.py:true\ndtype: float32\ninputs: {x: {shape: [3, $n]}}\nmatrix: {n: [16]}";
    let scratch = Scratch::with(&[("k.py", code), ("s.yaml", spec)]);
    let ran = scratch
        .report("probe s.yaml -b numpy@k.py:truncated")
        .exits(1)
        .says("only when `n` is 129 or more");
    confirm(&scratch, findings(&ran)[0], "numpy@k.py:truncated");
}

#[test]
fn live_faults_are_found_and_confirmed_without_opcheck() {
    let scratch = Scratch::with(&[(
        "elu.yaml",
        "op: elu\ndtype: float32\nprobe: {rank: 1, length: 5}\nattrs: {alpha: 1}",
    )]);
    let ran = scratch
        .report("probe adaptive_avg_pool3d --dtype bfloat16 -b torch")
        .exits(1);
    confirm(&scratch, findings(&ran)[0], "torch");
    let ran = scratch
        .report("probe elu.yaml -b tinygrad:CPU")
        .exits(1)
        .says("grad.input");
    for finding in findings(&ran).into_iter().take(2) {
        confirm(&scratch, finding, "tinygrad:CPU");
    }
}

#[test]
fn run_writes_a_script_for_each_kind_of_failure_and_it_passes_once_fixed() {
    let spec = "
op: tanh
cases:
  - {name: quartered, inputs: {input: {shape: [<quartered>, 40]}}}
  - {name: wrong_dtype, inputs: {input: {shape: [<wrong_dtype>, 40]}}}
  - {name: scaled_gradient, inputs: {input: {shape: [<scaled_gradient>, 40]}}}
  - {name: changes_input, inputs: {input: {shape: [<changes_input>, 40]}}}
";
    let scratch = faults::scratch(spec);
    let ran = scratch
        .report("run s.yaml -b torch@faults.py --repro out")
        .exits(1);
    let scripts: Vec<_> = ran
        .cases()
        .iter()
        .map(|case| case["script"].as_str().unwrap())
        .collect();
    let each = "import runpy, sys\nfor path in sys.argv[1:]:\n    try: runpy.run_path(path)\n    except AssertionError: print('shown')";
    let run_all = || {
        scratch
            .python(&[&["-c", each], &scripts[..]].concat())
            .exits(0)
            .out
    };
    assert_eq!(run_all(), "shown\n".repeat(4));
    scratch.write("faults.py", "from torch import tanh");
    assert_eq!(run_all(), "the fault does not show\n".repeat(4));
}

/// It refuses float16, which changes the cases that follow, and is wrong on long strided inputs.
const CHOOSY_TANH: &str = "
import numpy as np
def tanh(x):
    if x.dtype == np.float16:
        raise NotImplementedError('no float16')
    y = np.tanh(x.astype('float64'))
    return (y * (1 - (x.size > 300 and not x.flags.c_contiguous))).astype(x.dtype)
def relu(x):
    return np.maximum(x, 0)
";

#[test]
fn the_cases_and_faults_do_not_depend_on_the_jobs() {
    let scratch = Scratch::with(&[("k.py", CHOOSY_TANH)]);
    let cases = |jobs: u32| {
        let line = format!("probe tanh relu -b numpy@k.py --jobs {jobs}");
        let ran = scratch.report(&line).exits(1).says("FAIL tanh/fault-1");
        let mut cases = ran.cases().to_vec();
        for case in &mut cases {
            case["time"].take();
        }
        cases
    };
    let alone = cases(1);
    assert!(alone.iter().any(|case| case["status"] == "unsupported"));
    assert!(alone == cases(3));
}

#[test]
fn expectations_excuse_a_known_fault_and_no_other() {
    let scratch = Scratch::with(&[("k.py", CHOOSY_TANH)]);
    let probe = |ops: &str, entry: &str| {
        scratch.write("e.yaml", &format!("- {{reason: known, {entry}}}"));
        scratch.report(&format!(
            "probe {ops} -b numpy@k.py --dtype float32,float64 --expect e.yaml"
        ))
    };
    let ran = probe("tanh", "match: [^tanh/], status: xfail")
        .exits(0)
        .says("XFAIL tanh/fault-1");
    ran.statuses(&[("tanh/fault-1", "xfail"), ("tanh/1", "pass")]);

    probe(
        "tanh",
        "match: [^tanh/], status: xfail, when: {dtype: float32}",
    )
    .exits(1);
    probe("tanh", "match: [^relu/], status: xfail")
        .exits(1)
        .says("matches no case");
    probe("relu", "match: [^relu/], status: xfail")
        .exits(1)
        .says("relu is expected to fail, and no case did");

    let ran = probe("tanh relu", "match: [^tanh/], status: skip").exits(0);
    ran.statuses(&[("tanh/1", "skip"), ("relu/1", "pass")]);
    probe("tanh", "match: [^tanh/], status: skip")
        .exits(2)
        .says("nothing was compared");
    probe("tanh", "match: [^tanh/], tolerance: {atol: 2}")
        .exits(0)
        .says("tolerance: known");
}

#[test]
fn an_excused_fault_does_not_stand_for_the_same_one_in_another_dtype() {
    let scratch = Scratch::with(&[("k.py", "def tanh(x): return x * 0")]);
    for excused in ["float32", "float64"] {
        let entry =
            format!("{{match: ^tanh/, status: xfail, reason: known, when: {{dtype: {excused}}}}}");
        scratch.write("e.yaml", &format!("- {entry}"));
        scratch
            .run("probe tanh -b numpy@k.py --dtype float32,float64 --expect e.yaml")
            .exits(1)
            .says("FAIL tanh/fault-");
    }
}
