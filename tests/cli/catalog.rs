//! The catalog, and the specs and kernels that come with the project.

use crate::support::{Scratch, repo};

#[test]
fn every_spec_passes_on_libtorch_and_torch() {
    let scratch = Scratch::new();
    scratch.run("run %/specs -b libtorch").exits(0);
    scratch
        .run("run %/specs -b torch")
        .exits(0)
        .says("0 computed");
}

#[test]
fn every_op_has_a_starter_spec_that_passes() {
    let scratch = Scratch::new();
    let listed = scratch.run("ops").exits(0).out;
    let families = listed.split("\n\n").next().unwrap().lines();
    let names: Vec<_> = families
        .flat_map(|line| line.rsplit(':').next().unwrap().split_whitespace())
        .collect();
    assert!(names.len() >= 100, "{names:?}");
    for name in &names {
        scratch.write(
            &format!("s/{name}.yaml"),
            &scratch.run(&format!("ops {name}")).exits(0).out,
        );
    }
    for backend in ["libtorch", "torch"] {
        assert_eq!(
            scratch
                .report(&format!("run s -b {backend}"))
                .exits(0)
                .cases()
                .len(),
            names.len()
        );
    }
    scratch
        .run("ops sofmax")
        .exits(2)
        .says("did you mean `softmax`?");
}

#[test]
fn running_statistics_are_judged() {
    let spec = "
op: batch_norm
inputs:
  input: {shape: [4, 3, 5]}
  running_mean: {shape: [3]}
  running_var: {shape: [3], range: [1, 2]}
attrs: {training: true}
";
    let forgetful = "import torch.nn.functional as F\ndef batch_norm(x, mean, var, **k): return F.batch_norm(x, mean, var.clone(), **k)";
    let ran = Scratch::with(&[("s.yaml", spec), ("k.py", forgetful)])
        .report("run s.yaml -b torch@k.py")
        .exits(1);
    let statuses = ["output", "after.running_mean", "after.running_var"]
        .map(|name| &ran.tensor("s", name)["status"]);
    assert_eq!(statuses, ["pass", "pass", "fail"]);
}

#[test]
fn the_zoo_gets_the_right_verdict_on_every_witness_and_over_20_seeds() {
    let ran = Scratch::new().python(&[
        &repo("tests/zoo/verdicts.py"),
        env!("CARGO_BIN_EXE_opcheck"),
    ]);
    println!("{}", ran.out);
    ran.exits(0).says("44 faulty kernels").says("0 mistakes");
}

#[test]
fn the_readme_shows_what_the_example_prints() {
    let readme = std::fs::read_to_string(repo("README.md")).unwrap();
    let (_, shown) = readme
        .split_once("$ opcheck run specs/maxpool.yaml -b torch@examples/")
        .unwrap();
    let (flags, shown) = shown.split_once("```").unwrap().0.split_once('\n').unwrap();
    let scratch = Scratch::new();
    let ran = scratch
        .run(&format!(
            "run %/specs/maxpool.yaml -b torch@%/examples/{flags}"
        ))
        .exits(1);
    let table: Vec<_> = shown
        .lines()
        .skip_while(|line| !line.starts_with("status"))
        .take_while(|line| !line.contains("rerun:"))
        .collect();
    assert!(table.len() > 10);
    for line in table {
        assert!(ran.has(line), "{line}\n{}", ran.out);
    }
    scratch
        .run(&format!(
            "run %/specs/maxpool.yaml -b torch@%/examples/{}",
            flags.replace(":max_pool", ":fixed")
        ))
        .exits(0);
}
