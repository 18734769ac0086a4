//! The limits on time, cases and memory.

use std::path::Path;
use std::time::Instant;

use crate::support::{Ran, Scratch};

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
