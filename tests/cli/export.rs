//! `opcheck export` and `-b files@DIR`.

use std::fs;
use std::path::Path;

use crate::support::{Ran, Scratch, repo};

#[test]
fn the_c_max_pool_runs_alone_on_packed_files() {
    let scratch = Scratch::new();
    let mut cc = scratch.program(Path::new("cc"));
    cc.args(["-O1", "-Wall", "-Wextra", "-Werror", "-I", &repo("include")]);
    Ran::of(cc.args([&repo("examples/c/board.c"), "-o", "board", "-lm"])).exits(0);
    scratch
        .run("export %/examples/c --raw --out cases")
        .exits(0)
        .says("wrote 4 cases");
    let judge = || scratch.report("run %/examples/c -b files@cases");
    judge()
        .exits(2)
        .says("4 unchecked")
        .says("there is no cases/");

    let mut folders = scratch.list("cases");
    folders.retain(|name| name.starts_with("packed"));
    for folder in &folders {
        Ran::of(
            scratch
                .program(&scratch.path("board"))
                .arg(format!("cases/{folder}")),
        )
        .exits(0);
    }
    let ran = judge().exits(0).says("4 pass");
    assert!(
        ran.cases()
            .iter()
            .all(|case| case["warnings"] == serde_json::json!([]))
    );

    // The last of these has 20 channels, and so padding.
    let file = |index: usize, name| scratch.path(&format!("cases/{}/{name}", folders[index]));
    let output = fs::read(file(3, "got.output.bin")).unwrap();
    let (kept, _) = output.split_at(output.len() - 4);
    fs::write(
        file(3, "got.output.bin"),
        [kept, &1_f32.to_le_bytes()].concat(),
    )
    .unwrap();
    fs::write(file(0, "got.output.bin"), [0; 8]).unwrap();
    fs::remove_file(file(1, "got.grad.input.bin")).unwrap();
    judge()
        .exits(1)
        .says("1 pass, 1 fail, 2 unchecked")
        .says("padding is not zero")
        .says("it has 8 bytes");
    scratch
        .run("export %/examples/c --out cases")
        .exits(2)
        .says("not an empty folder");
}

#[test]
fn npy_results_are_judged_gated_and_tied_to_their_export() {
    let spec = "op: batch_norm
dtype: bfloat16
inputs: {input: {shape: [16, 3]}, running_mean: {shape: [3]}, running_var: {shape: [3]}}
attrs: {training: true}
";
    let board = "
import glob, numpy as np, torch
(folder,) = glob.glob('cases/*/')
load = lambda name: torch.from_numpy(np.load(f'{folder}{name}.npy')).double()
x, mean, var = (load(f'input.{name}') for name in ('input', 'running_mean', 'running_var'))
y = torch.nn.functional.batch_norm(x.requires_grad_(), mean, var, training=True)
y.backward(load('upstream'))
for name, got in {'output': y, 'grad.input': x.grad, 'after.running_mean': mean, 'after.running_var': var}.items():
    np.save(f'{folder}got.{name}.npy', got.detach().bfloat16().float().numpy())
";
    let scratch = Scratch::with(&[("norm.yaml", spec)]);
    scratch.run("export norm.yaml --out cases").exits(0);
    scratch.python(&["-c", board]).exits(0);
    let judge = |flags: &str| scratch.report(&format!("run norm.yaml -b files@cases {flags}"));
    let ran = judge("--save-baseline base.json").exits(0);
    assert_eq!(ran.case("norm")["tensors"].as_array().unwrap().len(), 4);
    judge("--baseline base.json").exits(0);
    judge("--forward-only").exits(0);
    judge("--repeat 2").exits(2).says("the results of one call");
    judge("--invariant batch").exits(2).says("1 unsupported");

    for (change, message) in [
        (format!("{spec}seed: 1"), "other inputs"),
        (
            spec.replace("true}", "true, eps: 1.1e-5}"),
            "other attributes",
        ),
    ] {
        scratch.write("norm.yaml", &change);
        judge("")
            .exits(2)
            .says("is from another export")
            .says(message);
    }
    scratch
        .run("run norm.yaml -b files@.")
        .exits(2)
        .says("that `opcheck export` wrote");
}
