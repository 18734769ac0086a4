//! Files as people save them, and the limits on them.

use std::time::Instant;

use crate::support::Scratch;

#[test]
fn a_spec_gives_the_clean_files_result_however_it_was_saved() {
    let clean = "op: layer_norm\ndtype: float16\ninputs:\n  input: {shape: [1, 2, 3, 4], format: NHWC}\n  weight: {shape: [4], dtype: float32}\n  bias: {shape: [4], dtype: float32}\nattrs: {normalized_shape: [4], eps: 1.0e-3}\n";
    let anchored = clean
        .replace("weight: {", "weight: &w {")
        .replace("bias: {shape: [4], dtype: float32}", "bias: {<<: *w}");
    let spelt = clean
        .replace("float16", "FP16")
        .replace("float32", "np.float32")
        .replace("NHWC", "nhwc");
    let scratch = Scratch::with(&[
        ("specs/clean.yaml", clean),
        (
            "specs/windows.yml",
            &format!("\u{feff}{}", clean.replace('\n', "\r\n")),
        ),
        ("specs/anchored.YAML", &format!("---\n{anchored}...\n---\n")),
        ("specs/spelt.yaml", &spelt.replace("1.0e-3", "1e-3")),
    ]);
    let ran = scratch
        .report("run specs --forward-only")
        .exits(0)
        .says("4 cases: 4 pass");
    assert!(
        ran.cases()
            .iter()
            .all(|case| case["golden"] == ran.cases()[0]["golden"])
    );
}

#[test]
fn what_cannot_be_read_is_refused_quickly_with_its_cause() {
    let relu = |input: &str| format!("op: relu\ninputs:\n  input: {input}\n");
    let laughs = (1..30).map(|i| format!("a{i}: &a{i} [*a{0}, *a{0}, *a{0}]\n", i - 1));
    let wide = format!("{:?}", Vec::from_iter(1..100));
    let scratch = Scratch::new();
    for (spec, cause) in [
        (relu("{shape: (2, 3}"), "`3` is read as a key with no value"),
        (relu("{shape: [2]}") + "---\nop: abs", "`inputs` is missing"),
        (relu("{shape: [2], shape: [3]}"), "`shape` is given twice"),
        (relu(&"[".repeat(10_000)), "nested too deeply"),
        (
            "a0: &a0 [1]\n".to_owned() + &laughs.collect::<String>(),
            "expands without end",
        ),
        (
            relu("{shape: [$a, $b, $c]}") + &format!("matrix: {{a: {wide}, b: {wide}, c: {wide}}}"),
            "over 100000 combinations",
        ),
        (relu("{shape: [1000000, 1000000]}"), "no machine holds"),
        (relu("{shape: [60000000000], dtype: float64}"), "is free"),
    ] {
        scratch.write("s.yaml", &spec);
        let started = Instant::now();
        scratch.run("run s.yaml").exits(2).says(cause);
        assert!(started.elapsed().as_secs() < 30, "{cause}");
    }
    scratch.write(
        "s.yaml",
        &relu("{shape: [60000000000], dtype: float64}").replace("relu", "sort"),
    );
    scratch.run("regen-golden s.yaml").exits(2).says("is free");
}

#[test]
fn npy_files_are_read_in_any_form_but_pickled() {
    let save = "
import numpy as np
x = np.arange(6.0, dtype='float32').reshape(2, 3) - 2
forms = {'plain': x, 'fortran': np.asfortranarray(x), 'big': x.astype('>f4'), 'double': x.astype('>f8')}
for name, array in (forms | {'scalar': x[0, 0], 'empty': x[:0], 'pickled': np.array([{}])}).items():
    np.save(name, array)
for version in (2, 3):
    with open(f'v{version}.npy', 'wb') as file:
        np.lib.format.write_array(file, x, (version, 0))
";
    let spec = |files: &str| {
        format!("{{op: abs, inputs: {{input: {{file: $f.npy}}}}, matrix: {{f: [{files}]}}}}")
    };
    let scratch = Scratch::with(&[
        (
            "s.yaml",
            &spec("plain, fortran, big, double, v2, v3, scalar, empty"),
        ),
        ("p.yaml", &spec("pickled")),
    ]);
    scratch.python(&["-c", save]).exits(0);
    let ran = scratch
        .report("run s.yaml")
        .exits(0)
        .says("8 cases: 8 pass");
    assert!(
        ran.cases()[..6]
            .iter()
            .all(|case| case["golden"] == ran.cases()[0]["golden"])
    );
    assert_eq!(
        ran.tensor("s[f=scalar]", "output")["shape"],
        serde_json::json!([])
    );
    scratch.run("run p.yaml").exits(2).says("pickled objects");
}
