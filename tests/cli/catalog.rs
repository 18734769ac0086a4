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

/// Each op's name, with the spec that `opcheck ops` prints for it.
fn starter_specs(scratch: &Scratch) -> Vec<(String, String)> {
    let listed = scratch.run("ops").exits(0).out;
    let families = listed.split("\n\n").next().unwrap().lines();
    let names = families.flat_map(|line| line.rsplit(':').next().unwrap().split_whitespace());
    let starter = |name: &str| {
        (
            name.into(),
            scratch.run(&format!("ops {name}")).exits(0).out,
        )
    };
    let specs: Vec<_> = names.map(starter).collect();
    assert!(specs.len() >= 140, "{listed}");
    specs
}

#[test]
fn every_op_has_a_starter_spec_that_passes() {
    let scratch = Scratch::new();
    let specs = starter_specs(&scratch);
    for (name, spec) in &specs {
        scratch.write(&format!("s/{name}.yaml"), spec);
    }
    for backend in ["libtorch", "torch"] {
        assert_eq!(
            scratch
                .report(&format!("run s -b {backend}"))
                .exits(0)
                .cases()
                .len(),
            specs.len()
        );
    }
    scratch
        .run("ops sofmax")
        .exits(2)
        .says("did you mean `softmax`?");
}

#[test]
fn a_slightly_wrong_output_or_gradient_fails_for_every_op_and_floating_dtype() {
    const DTYPES: [&str; 6] = [
        "float64",
        "float32",
        "float16",
        "bfloat16",
        "float8_e4m3fn",
        "float8_e5m2",
    ];
    const WITHOUT_GRADIENT: [&str; 3] = ["argmax", "argmin", "floor_divide"];
    let scratch = Scratch::new();
    let specs = starter_specs(&scratch);
    for (name, spec) in &specs {
        let spec = spec.replace("\ndtype: float32\n", "\ndtype: $dtype\n");
        let matrix = format!("matrix: {{dtype: {DTYPES:?}}}\n");
        scratch.write(&format!("s/{name}.yaml"), &(spec + &matrix));
    }
    for spoilt in ["nothing", "outputs", "gradients"] {
        let backend = format!(
            "backends.spoilt = {{ use = 'torch@{}', env.SPOIL = '{spoilt}' }}",
            repo("tests/kernels/slightly_wrong.py")
        );
        scratch.write("opcheck.toml", &backend);
        let ran = scratch.report("run s -b spoilt");
        assert_eq!(ran.cases().len(), specs.len() * DTYPES.len());

        let mut surprises = Vec::new();
        for case in ran.cases() {
            let mut has_output = false;
            let mut has_gradient = false;
            for tensor in case["tensors"].as_array().unwrap() {
                let is_gradient = tensor["name"].as_str().unwrap().starts_with("grad.");
                has_gradient |= is_gradient;
                has_output |= !is_gradient;
                let is_spoilt = spoilt == if is_gradient { "gradients" } else { "outputs" };
                if tensor["status"] != if is_spoilt { "fail" } else { "pass" } {
                    surprises.push(format!(
                        "{} {}: {}",
                        case["id"], tensor["name"], tensor["status"]
                    ));
                }
            }
            let is_float8 = case["dtype"].as_str().unwrap().starts_with("float8");
            let needs_gradient =
                !is_float8 && !WITHOUT_GRADIENT.contains(&case["op"].as_str().unwrap());
            if !has_output || has_gradient != needs_gradient {
                surprises.push(format!(
                    "{} lacks a tensor: {}",
                    case["id"], case["message"]
                ));
            }
        }
        assert!(
            surprises.is_empty(),
            "with {spoilt} spoilt:\n{}",
            surprises.join("\n")
        );
    }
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
fn the_zoo_gets_the_same_verdicts_under_names_that_the_catalog_lacks() {
    let script = repo("tests/zoo/verdicts.py");
    let opcheck = env!("CARGO_BIN_EXE_opcheck");
    let ran = Scratch::new().python(&[&script, opcheck, "--traced", "--seeds=3"]);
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
