//! `opcheck compare`.

use crate::gate::MATMUL;
use crate::support::{Scratch, python, repo};

#[test]
fn backends_in_their_own_environments_stand_side_by_side() {
    let named = |name: &str| {
        let kernel = repo("tests/kernels/sums.py");
        let python = python();
        format!(
            "[backends.{name}]\nuse = 'numpy@{kernel}'\npython = '{python}'\nenv = {{ORDER = '{name}'}}\n"
        )
    };
    let scratch = Scratch::with(&[
        ("mm.yaml", MATMUL),
        ("opcheck.toml", &(named("blocked") + &named("sequential"))),
    ]);
    let line = "compare mm.yaml --filter 16 --python ./none -b blocked -b sequential";
    let ran = scratch
        .report(&format!("{line} -b blocked"))
        .exits(0)
        .says("C: bit-identical")
        .says("B: ")
        .says("forward");
    let pairs = &ran.json["comparisons"][0]["pairs"];
    assert!(pairs[0]["max_abs"].as_f64() > Some(0.0));
    assert!(pairs[0]["level"].is_null());
    assert_eq!(pairs[1]["level"], "L2");
    assert_eq!(ran.cases().len(), 3);

    let ran = scratch
        .report(&format!("{line} --dual L0"))
        .exits(1)
        .says("the dual benchmark fails on 1 tensor");
    assert_eq!(ran.json["comparisons"][0]["closest"], "blocked");
    scratch
        .run("compare mm.yaml --filter 16 -b sequential -b blocked --dual L1")
        .exits(0);
    scratch
        .run("compare mm.yaml -b blocked")
        .exits(2)
        .says("two backends");
}

#[test]
fn a_wrong_backend_fails_in_its_own_column() {
    let line = "compare %/specs/maxpool.yaml --filter negative -b libtorch -b torch@%/examples/max_pool.py:max_pool";
    let ran = Scratch::new()
        .report(line)
        .exits(1)
        .says("FAIL maxpool/negative on torch@")
        .says("backward");
    assert_eq!(
        ran.cases()
            .iter()
            .map(|case| &case["status"])
            .collect::<Vec<_>>(),
        ["pass", "fail"]
    );
}
