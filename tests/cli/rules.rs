//! The rules that take a written tolerance.

use crate::support::{Scratch, repo};

/// An op whose reference returns `want`, and whose kernel returns `got`.
const PAIR: &str = "def want(got, want): return want\ndef got(got, want): return got";

#[test]
fn rtol_and_atol_give_numpys_verdict_on_random_pairs() {
    let scratch = Scratch::with(&[("pair.py", PAIR)]);
    scratch
        .python(&[&repo("tests/kernels/random_pairs.py")])
        .exits(0);
    let expected: Vec<u64> = serde_json::from_str(&scratch.read("expected.json")).unwrap();
    let ran = scratch
        .report("run pairs.json -b numpy@pair.py:got")
        .exits(1);
    assert_eq!(expected.len(), 600);
    assert!(expected.iter().filter(|&&wrong| wrong == 0).count() > 100);
    for (case, wrong) in ran.cases().iter().zip(expected) {
        assert_eq!(case["tensors"][0]["mismatched"], wrong, "{}", case["id"]);
        assert_eq!(case["status"], if wrong == 0 { "pass" } else { "fail" });
    }
}

#[test]
fn each_rule_draws_its_line() {
    let ones = |last: &str| format!("[{}{last}]", "1, ".repeat(99));
    let all = ones("1");
    let outlier = ones("1e30");
    let two = ones("9").replacen('1', "9", 1);
    let rows = [
        (
            "exact",
            "float32",
            "[1, nan, inf, -0.0]",
            "[1, nan, inf, 0]",
            "pass",
        ),
        ("exact", "float32", "[1.0000001]", "[1]", "fail"),
        ("{ulp: 2}", "float16", "[1.002]", "[1]", "pass"),
        ("{ulp: 2}", "float16", "[1.003]", "[1]", "fail"),
        ("torch", "float32", "[100.0001]", "[100]", "pass"),
        ("torch", "float32", "[100.0002]", "[100]", "fail"),
        ("{atol: 1e30}", "float32", "[nan]", "[1]", "fail"),
        ("{atol: 1e30}", "float32", "[1]", "[nan]", "fail"),
        ("{rtol: 1e30}", "float32", "[-inf]", "[inf]", "fail"),
        (
            "{rule: ascend, prec: 0.01}",
            "float32",
            &outlier,
            &all,
            "pass",
        ),
        ("{rule: ascend, prec: 0.01}", "float32", &two, &all, "fail"),
        (
            "{rule: ascend, prec: 0.01}",
            "float32",
            &ones("nan"),
            &all,
            "fail",
        ),
        ("{rule: ascend}", "float32", "[1000.05]", "[1000]", "pass"),
        ("{rule: ascend}", "float32", "[0.00005]", "[0]", "pass"),
        (
            "{rule: ascend, prec: 1}",
            "float16",
            "[1.01]",
            "[1]",
            "fail",
        ),
        (
            "{atol: 5}",
            "int64",
            "[9007199254740993]",
            "[9007199254740992]",
            "fail",
        ),
    ];
    let case = |(rule, dtype, got, want, _): &(&str, &str, &str, &str, &str)| {
        format!(
            "- {{tolerance: {rule}, dtype: {dtype}, inputs: {{got: {{values: {got}}}, want: {{values: {want}}}}}}}\n"
        )
    };
    let spec = format!(
        "op: pair\nreference: numpy@pair.py:want\ncases:\n{}",
        rows.iter().map(case).collect::<String>()
    );
    let ran = Scratch::with(&[("pair.py", PAIR), ("s.yaml", &spec)])
        .report("run s.yaml -b numpy@pair.py:got");
    for (case, row) in ran.cases().iter().zip(&rows) {
        let (.., status) = row;
        assert_eq!(case["status"], *status, "{row:?}");
    }
    assert_eq!(ran.tensor("s/7", "output")["max_abs"], "inf");
    ran.exits(1).says("the ascend rule lets 1 outlier through");
}
