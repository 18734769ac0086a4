//! The gate on precision, and the merging of shards.

use crate::support::{Ran, Scratch};

pub const MATMUL: &str = "
op: matmul
inputs: {input: {shape: [$m, 4096]}, other: {shape: [4096, $m]}}
matrix: {m: [1, 3, 16]}
";

fn run(scratch: &Scratch, order: &str, flags: &str) -> Ran {
    Ran::of(
        scratch
            .command(&format!(
                "run specs -b numpy@%/tests/kernels/sums.py {flags}"
            ))
            .env("ORDER", order),
    )
}

fn baselined(order: &str) -> Scratch {
    let scratch = Scratch::with(&[("specs/mm.yaml", MATMUL)]);
    run(&scratch, order, "--save-baseline b.json").exits(0);
    scratch
}

#[test]
fn a_loss_of_precision_inside_the_tolerance_trips_the_gate() {
    let scratch = baselined("blocked");
    let before = scratch.read("b.json");
    run(&scratch, "sequential", "").exits(0);
    let flags = "--baseline b.json --save-baseline b.json --report r.xml";
    run(&scratch, "sequential", flags)
        .exits(1)
        .says("regressed mm[m=16] output: RMS error")
        .says("3 pass");
    assert_eq!(scratch.read("b.json"), before);
    assert!(scratch.read("r.xml").contains("<failure"));
    run(&scratch, "sequential", "--save-baseline b.json").exits(0);
    run(&scratch, "blocked", "--baseline b.json")
        .exits(0)
        .says("improved mm[m=16]");
}

#[test]
fn twenty_runs_of_an_unchanged_kernel_stay_quiet_whatever_its_order() {
    for order in ["blocked", "shuffled"] {
        let scratch = baselined(order);
        let before = scratch.read("b.json");
        for _ in 0..20 {
            run(&scratch, order, "--baseline b.json --save-baseline b.json")
                .exits(0)
                .says("3 tensors held against b.json: no change");
        }
        assert_eq!(scratch.read("b.json"), before);
    }
}

#[test]
fn a_case_that_is_lost_fails_and_one_that_changed_is_not_compared() {
    let scratch = baselined("blocked");
    run(&scratch, "absent", "--baseline b.json")
        .exits(1)
        .says("lost mm[m=1]: it passed, and is now unsupported");
    scratch.write("specs/mm.yaml", &MATMUL.replace("[1, 3, 16]", "[2, 3, 16]"));
    run(&scratch, "blocked", "--baseline b.json")
        .exits(1)
        .says("vanished mm[m=1]")
        .says("new mm[m=2]");
    run(&scratch, "blocked", "--baseline b.json --filter 16")
        .exits(0)
        .says("2 cases of the baseline not run");
    scratch.write("specs/mm.yaml", &format!("{MATMUL}seed: 1"));
    run(&scratch, "sequential", "--baseline b.json")
        .exits(2)
        .says("3 changed")
        .says("the gate compared nothing");
    std::fs::rename(
        scratch.path("specs/mm.yaml"),
        scratch.path("specs/other.yaml"),
    )
    .unwrap();
    run(&scratch, "blocked", "--baseline b.json")
        .exits(1)
        .says("3 vanished");
}

#[test]
fn a_filtered_run_updates_only_its_own_entries() {
    let scratch = baselined("blocked");
    scratch.run("run specs --save-baseline b.json").exits(0);
    let before = scratch.read("b.json");
    run(&scratch, "sequential", "--save-baseline b.json --filter 16").exits(0);
    let after = scratch.read("b.json");
    assert_eq!(before.lines().count(), after.lines().count());
    assert_eq!(
        before
            .lines()
            .zip(after.lines())
            .filter(|(a, b)| a != b)
            .count(),
        1
    );
}

#[test]
fn a_baseline_that_cannot_gate_is_refused() {
    let scratch = baselined("blocked");
    scratch
        .run("run specs --baseline b.json")
        .exits(2)
        .says("has no figures for `libtorch`");
    scratch
        .run("run specs --baseline none.json")
        .exits(2)
        .says("--save-baseline");
    scratch
        .run("run specs --save-baseline specs/mm.yaml")
        .exits(2);
    assert_eq!(scratch.read("specs/mm.yaml"), MATMUL);
    scratch.write(
        "b.json",
        &scratch
            .read("b.json")
            .replace("\"version\": 2", "\"version\": 9"),
    );
    scratch
        .run("run specs --save-baseline b.json")
        .exits(2)
        .says("later opcheck");
}

#[test]
fn shards_merge_into_one_gated_run() {
    let scratch = baselined("blocked");
    for (order, exit) in [("sequential", 1), ("blocked", 0)] {
        for k in 1..=2 {
            run(&scratch, order, &format!("--shard {k}/2 --report {k}.json")).exits(0);
        }
        assert_eq!(
            scratch
                .report("merge 2.json 1.json --baseline b.json")
                .exits(exit)
                .cases()
                .len(),
            3
        );
    }
    scratch.run("merge 1.json").exits(2).says("no report for 2");
    scratch
        .run("merge 1.json 2.json 1.json")
        .exits(2)
        .says("given twice");
    run(
        &scratch,
        "blocked",
        "--shard 2/2 --filter 'm=1' --report 2.json",
    )
    .exits(0);
    scratch
        .run("merge 1.json 2.json")
        .exits(2)
        .says("not shards of one run");
}

const SOFTMAX: &str = "op: softmax
inputs: {input: {shape: [4, 100], normal: [0, 3]}}
attrs: {dim: -1}
";

fn softmax(log2e: &str) -> String {
    format!(
        "def softmax(x, dim):
    weights = ((x - x.detach().amax(dim, keepdim=True)) * {log2e}).exp2()
    return weights / weights.sum(dim, keepdim=True)"
    )
}

#[test]
fn a_deterministic_kernel_has_no_noise_to_hide_a_loss_in() {
    let scratch = Scratch::with(&[
        ("s.yaml", SOFTMAX),
        ("k.py", &softmax("1.4426950408889634")),
    ]);
    let run = |flags: &str| scratch.run(&format!("run s.yaml -b torch@k.py {flags}"));
    run("--save-baseline b.json").exits(0);
    run("--shard 1/1 --report 1.json").exits(0);
    scratch
        .run("merge 1.json --save-baseline merged.json")
        .exits(0);
    run("--baseline b.json --deny blind-gate")
        .exits(0)
        .says("no change");
    scratch.write("k.py", &softmax("1.442696"));
    for baseline in ["b.json", "merged.json"] {
        run(&format!("--baseline {baseline}"))
            .exits(1)
            .says("regressed s output");
    }
}

#[test]
fn a_gate_says_where_it_is_blind() {
    // With 16 rows, the measured spread lies so near that of a blind gate that either may be said.
    let scratch = Scratch::with(&[("specs/mm.yaml", &MATMUL.replace("16]", "32]"))]);
    run(&scratch, "shuffled", "--save-baseline b.json").exits(0);
    run(&scratch, "shuffled", "--baseline b.json")
        .exits(0)
        .says("but blind on")
        .says("] output: a loss below")
        .says("varies that much from run to run");
    run(&scratch, "shuffled", "--baseline b.json --deny blind-gate")
        .exits(1)
        .says("--deny blind-gate refuses");
    run(
        &scratch,
        "shuffled",
        "--baseline b.json --deny blind-gate --filter 32",
    )
    .exits(0);
}

#[test]
fn a_case_is_compared_whatever_its_golden_and_reference() {
    let spec = "op: tanh\ninputs: {input: {shape: [4000]}}\ntolerance: {atol: 0.01}\n";
    let scratch = Scratch::with(&[("s.yaml", spec), ("k.py", "from torch import tanh")]);
    let run = |flags: &str| scratch.run(&format!("run s.yaml -b torch@k.py {flags}"));
    run("--save-baseline b.json").exits(0);
    let saved = scratch.read("b.json");
    run("--save-baseline b.json --forward-only --golden cold").exits(0);
    assert_eq!(scratch.read("b.json"), saved);

    scratch.write("k.py", "def tanh(x): return x.tanh() * 1.0001");
    for flags in ["--forward-only --golden other", "--reference torch"] {
        run(&format!("--baseline b.json {flags}"))
            .exits(1)
            .says("regressed s output");
    }
    scratch.write("s.yaml", &format!("{spec}grad: {{upstream: ones}}"));
    run("--baseline b.json")
        .exits(1)
        .says("regressed s output")
        .says("changed s grad.input");
    scratch.write("s.yaml", &format!("{spec}grad: false"));
    run("--baseline b.json").exits(1).says("lost s grad.input");
}

#[test]
fn a_gate_says_which_gradients_it_left_out() {
    let scratch = Scratch::with(&[("s.yaml", SOFTMAX)]);
    scratch.run("run s.yaml --save-baseline b.json").exits(0);
    let line = "run s.yaml --baseline b.json --forward-only";
    scratch
        .run(line)
        .exits(0)
        .says("1 gradient left out by --forward-only");
    scratch.run(&format!("{line} --deny blind-gate")).exits(1);
}

#[test]
fn a_merged_run_fails_if_the_gate_of_a_shard_did() {
    let scratch = baselined("blocked");
    for k in 1..=2 {
        let flags = format!("--shard {k}/2 --baseline b.json --report {k}.json");
        run(&scratch, "sequential", &flags);
    }
    scratch
        .run("merge 1.json 2.json")
        .exits(1)
        .says("regressed mm[m=16]");
}
