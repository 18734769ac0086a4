//! Expectations.

use crate::backends::{LENGTHS, UNRULY};
use crate::support::Scratch;

#[test]
fn expectations_skip_excuse_and_loosen_under_their_conditions() {
    let expect = r"
- {match: ['n=[345]'], status: skip, reason: dies, when: {backend: numpy, device: CPU, dtype: fp32}}
- {match: ['n=[237]', nothing], status: xfail, reason: raises}
- {match: [n=8], tolerance: {atol: 1.5}, reason: off by one}
- {match: [n=1, idle elsewhere], status: skip, reason: not here, when: {device: GPU}}
- {match: [n=1], status: skip, reason: not this, when: {dtype: float16}}
- {match: [n=1], status: skip, reason: numpy has it, when: {lacks: float64}}
- {match: [n=6], status: skip, reason: numpy has none, when: {lacks: bfloat16}}
";
    let scratch = Scratch::with(&[("s.yaml", LENGTHS), ("e.yaml", expect)]);
    let line = format!("run s.yaml -b {UNRULY} --expect e.yaml");
    let ran = scratch
        .report(&line)
        .exits(0)
        .says("the pattern `nothing` in e.yaml matches no case")
        .says("off by one");
    let statuses: Vec<_> = ran
        .cases()
        .iter()
        .map(|case| case["status"].as_str().unwrap())
        .collect();
    assert_eq!(
        statuses,
        [
            "pass", "xfail", "skip", "skip", "skip", "skip", "xfail", "pass", "pass"
        ]
    );
    assert!(!ran.has("idle elsewhere"));
    assert!(
        !scratch
            .run(&format!("{line} --filter n=9"))
            .exits(0)
            .has("`n=8`")
    );
    scratch
        .run(&format!("{line} --filter n=3"))
        .exits(2)
        .says("nothing was compared");
    scratch
        .report("run s.yaml --expect e.yaml")
        .exits(1)
        .says("remove the expectation")
        .statuses(&[("s[n=2]", "xpass")]);
}

#[test]
fn one_flag_adopts_the_gate_and_keeps_what_was_written() {
    let written = "# Ours.\n- {match: [n=4], status: skip, reason: hangs}\n";
    let scratch = Scratch::with(&[
        ("s.yaml", LENGTHS),
        ("e.yaml", written),
        (
            "e.json",
            r#"[{"match": "n=4", "status": "skip", "reason": "hangs"}]"#,
        ),
    ]);
    for file in ["e.yaml", "e.json"] {
        scratch
            .run(&format!("run s.yaml -b {UNRULY} --write-expect {file}"))
            .exits(1)
            .says("added 5 cases");
        scratch
            .run(&format!("run s.yaml -b {UNRULY} --expect {file}"))
            .exits(0)
            .says("3 pass, 3 xfail, 3 skip");
        scratch
            .run(&format!("run s.yaml --expect {file}"))
            .exits(0)
            .says("8 pass");
    }
    assert!(scratch.read("e.yaml").starts_with(written));
}

#[test]
fn a_mistake_in_the_file_gets_its_line() {
    for (entry, fix) in [
        ("{match: [a], status: skip}", "`reason` is missing"),
        (
            "{match: ['['], status: skip, reason: r}",
            "no regular expression",
        ),
        (
            "{match: [a], status: xfial, reason: r}",
            "did you mean `xfail`?",
        ),
        ("{match: [a], reason: r}", "expects nothing"),
        (
            "{match: [a], status: skip, reason: r, when: {devise: cpu}}",
            "did you mean `device`?",
        ),
    ] {
        let scratch = Scratch::with(&[("s.yaml", LENGTHS), ("e.yaml", &format!("\n- {entry}"))]);
        scratch
            .run("run s.yaml --expect e.yaml")
            .exits(2)
            .says("e.yaml:2:")
            .says(fix);
    }
}
