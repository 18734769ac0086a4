//! `init`, `doctor`, `schema` and `completions`.

use std::path::Path;

use crate::support::{Ran, Scratch, repo};

#[test]
fn the_starter_project_passes_and_fails_as_its_comment_says() {
    let scratch = Scratch::new();
    scratch
        .run("init")
        .exits(0)
        .says("wrote specs/softmax.yaml");
    scratch
        .run("run specs --deny weak")
        .exits(0)
        .says("candidate: mine");
    let slipped = scratch
        .read("kernels.py")
        .replace(" - wide.detach().amax(dim, keepdim=True)", "");
    scratch.write("kernels.py", &slipped);
    scratch.run("init").exits(0).says("kept kernels.py");
    scratch
        .run("run specs")
        .exits(1)
        .says("FAIL softmax/large")
        .says("4 pass, 4 fail");
}

#[test]
fn doctor_says_what_is_there_and_how_to_get_the_rest() {
    let scratch = Scratch::new();
    scratch
        .run("doctor")
        .exits(0)
        .says("found jax 0.")
        .says("The reference is libtorch");
    let ran = scratch
        .run("doctor --python ./absent --reference torch")
        .exits(2);
    ran.says("missing jax for -b jax: pip install jax")
        .says("run `opcheck setup`");
    for backend in ["libtorch", "torch"] {
        scratch
            .run(&format!("doctor -b {backend}"))
            .exits(0)
            .says("ok takes tensors on the pipe");
    }
}

#[test]
fn the_schema_takes_every_spec_of_the_project_and_no_misspelt_key() {
    let check = "
import json, pathlib, sys, jsonschema, yaml
schema = json.load(open('schema.json'))
jsonschema.Draft7Validator.check_schema(schema)
validator = jsonschema.Draft7Validator(schema)
specs = [path for folder in sys.argv[1:] for path in pathlib.Path(folder).rglob('*.yaml')]
assert len(specs) > 50
for path in specs:
    validator.validate(yaml.safe_load(path.read_text()))
for wrong in ({'input': {}}, {'inputs': {'x': {'shap': []}}}, {'cases': [{'grad': {'wrtt': []}}]}):
    assert not validator.is_valid(wrong), wrong
";
    let scratch = Scratch::new();
    scratch.write(
        "schema.json",
        &scratch.run("schema").exits(0).says("kernel_size").out,
    );
    scratch
        .python(&["-c", check, &repo("specs"), &repo("examples")])
        .exits(0);
}

#[test]
fn bash_completes_a_command() {
    let scratch = Scratch::new();
    scratch.write("completions", &scratch.run("completions bash").exits(0).out);
    let script = "source completions; COMP_WORDS=(opcheck cap); COMP_CWORD=1; _opcheck opcheck cap opcheck; echo ${COMPREPLY[*]}";
    let ran = Ran::of(scratch.program(Path::new("bash")).args(["-c", script])).exits(0);
    assert_eq!(ran.out.trim(), "capture");
}

#[test]
fn a_shard_has_its_place_in_any_even_job_array() {
    let scratch = Scratch::new();
    let list = |shard: &str, array: [&str; 5]| {
        let names =
            ["ID", "MIN", "MAX", "STEP", "COUNT"].map(|name| format!("SLURM_ARRAY_TASK_{name}"));
        Ran::of(
            scratch
                .command(&format!("list %/specs --shard {shard}"))
                .envs(names.iter().zip(array)),
        )
    };
    assert_eq!(
        list("slurm", ["4", "0", "8", "4", "3"]).exits(0).out,
        list("2/3", [""; 5]).out
    );
    list("slurm", ["1", "1", "7", "1", "3"])
        .exits(2)
        .says("the job array has gaps");
    list("slurm", [""; 5])
        .exits(2)
        .says("run this under `sbatch --array`");
}
