//! What was typed is what is checked, and shards merge only if they are of one run.

use serde_json::{Value, json};

use crate::support::{Ran, Scratch};

const RELU: &str = "op: relu\ninputs: {input: {shape: [4]}}\n";
/// A kernel that writes down how it was called, and its reference.
const SPY: &str = "
import numpy as np
def reference(x, *args, **attrs): return x
def f(x, *args, **attrs):
    with open('seen', 'w') as file:
        print(x.shape, [getattr(arg, 'shape', arg) for arg in args], attrs, file=file)
    return x.copy()
";
const CUSTOM: &str = "op: f\nreference: numpy@spy.py:reference\ngrad: false\n";

fn list(spec: &str) -> Ran {
    Scratch::with(&[("s.yaml", spec)]).run("list s.yaml")
}

fn ids(ran: &Ran) -> Vec<&str> {
    let rows = ran.out.lines().skip(1).take_while(|line| !line.is_empty());
    rows.map(|line| line.split("  ").next().unwrap()).collect()
}

/// Runs a custom op with these keys, and gives the run and what the kernel got.
fn spied(keys: &str) -> (Ran, String) {
    let scratch = Scratch::with(&[("spy.py", SPY), ("s.yaml", &format!("{CUSTOM}{keys}\n"))]);
    let ran = scratch.run("run s.yaml -b numpy@spy.py").exits(0);
    (ran, scratch.read("seen").trim().into())
}

#[test]
fn python_values_reach_a_custom_kernel_as_meant() {
    let (ran, seen) = spied(
        r#"
inputs: {x: {shape: (0x2, 1_0)}, bias: None, weight: {shape: (3,)}}
attrs: {a: None, b: True, c: 4_096, d: 1e-5, e: float("-inf"), f: 2**10, g: torch.float16,
  h: (2, 3), i: ((1, None), ("x, y", [2]), ()), j: (3,), left_out: null, reduction: none,
  k: "None", l: '(2, 3)', m: "4_096", n: "off", o: ($n // 2, 1), p: $absent}  # not (1, 2)
matrix: {n: (7,), absent: [None]}
"#,
    );
    assert_eq!(
        seen,
        "(2, 10) [None, (3,)] {'a': None, 'b': True, 'c': 4096, 'd': 1e-05, 'e': -inf, 'f': 1024, \
         'g': dtype('float16'), 'h': (2, 3), 'i': ((1, None), ('x, y', (2,)), ()), 'j': (3,), \
         'reduction': 'none', 'k': 'None', 'l': '(2, 3)', 'm': '4_096', 'n': 'off', 'o': (3, 1), \
         'p': None}"
    );
    assert!(!ran.has("s.yaml:"), "{}", ran.err);
}

#[test]
fn python_spellings_of_a_case_share_its_golden() {
    let yaml = "op: max_pool2d\ninputs: {input: {shape: [1, 2, 16, 8], range: [-1, 1000]}}\n\
                attrs: {kernel_size: [2, 3], ceil_mode: true}";
    let flow = "op: max_pool2d\ninputs: {input: {shape: (1,2,0x10,8), range: (-1, 1_000)}}\n\
                attrs: {kernel_size: (2, 3), stride: None, ceil_mode: True}";
    let block = "op: max_pool2d\ninputs:\n  input:\n    shape: (\n      1, 2,  # é\n      2**4, 8,\n    )\n    \
                 range: (-1, 1e3)\nattrs:\n  kernel_size: &k (2, 3)\n  ceil_mode: True";
    let scratch = Scratch::with(&[("a.yaml", yaml), ("b.yaml", flow), ("c.yaml", block)]);
    let ran = scratch.report("run .").exits(0);
    assert_eq!(ran.case("b")["golden"], ran.case("a")["golden"]);
    assert_eq!(ran.case("c")["golden"], ran.case("a")["golden"]);
}

#[test]
fn a_name_stays_as_it_was_typed() {
    let spec = format!(
        "{RELU}name: 1_2\nseed: $n\nmatrix: {{n: [0x10]}}\n\
         cases:\n- name: None\n- name: (a, b)\n- name: (1, 2) and more\n- name: \"x (1, 2)\""
    );
    assert_eq!(
        ids(&list(&spec).exits(0)),
        [
            "1_2/None[n=0x10]",
            "1_2/(a, b)[n=0x10]",
            "1_2/(1, 2) and more[n=0x10]",
            "1_2/x (1, 2)[n=0x10]"
        ]
    );
}

#[test]
fn a_word_that_may_not_be_text_gets_a_warning_with_its_line() {
    for (word, fix) in [
        ("no", "write `false`"),
        ("Off", "write `false`"),
        ("[yes]", "write `true`"),
        ("none", "write `None`"),
        ("1/8", "as a number"),
        ("1,2", "as a number or a list"),
        ("1e-5,", "as a number"),
        ("1 / math.sqrt(64)", "as a number"),
        ("np.pi", "as a number"),
        ("(1,) * 3", "as a number or a list"),
        ("010", "is read as the number 10"),
    ] {
        let spec = format!("{CUSTOM}inputs: {{x: {{shape: [2]}}}}\nattrs:\n  flag: {word}\n");
        let line = format!("6 │ flag: {word}");
        list(&spec).exits(0).says("s.yaml:6:").says(&line).says(fix);
    }
    for word in [
        "'no'",
        "tanh",
        "float16",
        "bhqd,bhkd->bhqk",
        "b (h d) -> b h d",
    ] {
        let spec = format!("{CUSTOM}inputs: {{x: {{shape: [2]}}}}\nattrs:\n  flag: {word}\n");
        assert_eq!(list(&spec).exits(0).err, "", "{word}");
    }
    list("op: relu\ninputs: {input: {shape: [1,024]}}")
        .exits(0)
        .says("`1,024` as `1024`");
}

#[test]
fn a_value_that_an_op_cannot_take_is_shown_for_what_it_is() {
    let loss = "op: mse_loss\ninputs: {input: {shape: [2]}, target: {shape: [2]}}\n";
    list(&format!("{loss}attrs: {{reduction: none}}")).exits(0);
    list(&format!("{loss}attrs: {{reduction: None}}"))
        .exits(2)
        .says("write `reduction: none`");
    list(&SHARDED.replace("dim: 0", "dim: '0'"))
        .exits(2)
        .says(r#"cannot be the text "0""#);
    list(&format!("{RELU}seed: 'None'"))
        .exits(2)
        .says(r#"found the text `"None"`"#);
    list("// A comment\n{\"op\": \"relu\"}")
        .exits(2)
        .says("not with `//`");
}

#[test]
fn a_file_may_hold_several_documents() {
    let specs = format!("---\n{RELU}---\n{RELU}name: named\n---\n{RELU}cases: [{{}}, {{}}]\n---\n");
    let expectations = "- {match: ^named, status: skip, reason: first}\n---\n\
                        - {match: ^s/1, status: skip, reason: second}\n";
    let scratch = Scratch::with(&[
        ("s.yaml", &specs),
        ("e.yaml", expectations),
        ("k.py", "def relu(x): return -x"),
    ]);
    scratch
        .report("run s.yaml -b numpy@k.py --write-expect e.yaml")
        .exits(1)
        .statuses(&[("s/1", "skip"), ("named", "skip"), ("s/3/2", "fail")]);
    scratch
        .run("run s.yaml -b numpy@k.py --expect e.yaml")
        .exits(0)
        .says("2 xfail");
    scratch.write("p.yaml", "op: relu\n---\nop: neg\n");
    scratch
        .run("probe p.yaml --dtype float32")
        .exits(0)
        .says("2 ops");
    list(&format!("{RELU}---\n{RELU}sed: 1"))
        .exits(2)
        .says("s.yaml:6:");
    list("# nothing\n").exits(2).says("found nothing");
}

#[test]
fn all_valid_json_is_read() {
    let long = "k".repeat(2000);
    let spec = format!(
        "\t{{\r\n\t\"name\"\n:\t\"\\ud83d\\ude00\\/#: (1, 2)\",\"op\":\"relu\",\"seed\":\"${long}\",\
         \"matrix\":{{\"{long}\":[-0]}},\n\"inputs\":{{\"input\":{{\"values\":[1E+2,NaN,-Infinity]}}}}}}\n"
    );
    let ran = Scratch::with(&[("s.json", &spec)])
        .report("run s.json")
        .exits(0);
    assert_eq!(ran.cases()[0]["id"], format!("😀/#: (1, 2)[{long}=0]"));
    list(r#"{"op": "relu", "op": "neg"}"#)
        .exits(2)
        .says("`op` is given twice");
    list(r#"{"op": "\ud83d"}"#)
        .exits(2)
        .says("half of a surrogate pair");
}

#[test]
fn an_expectation_loses_no_key() {
    for entry in [
        "tolerance: {rtol:1e-5}",
        "when: {dtype=float16}",
        "when: {os: linux,macos}",
    ] {
        let text = format!("- {{match: s, status: skip, reason: r, {entry}}}");
        Scratch::with(&[("s.yaml", RELU), ("e.yaml", &text)])
            .run("run s.yaml --expect e.yaml")
            .exits(2)
            .says("e.yaml:1:")
            .says("is read as a key with no value");
    }
}

#[test]
fn a_tensor_name_that_matches_nothing_is_not_silent() {
    let custom = format!("{CUSTOM}inputs: {{x: {{shape: [2]}}}}\n");
    list(&format!(
        "{custom}outputs: [y]\ntolerance: {{output: exact}}"
    ))
    .exits(0)
    .says("none of its cases judges `output`")
    .says("`y`");
    list(&format!(
        "{RELU}tolerance: $t\nmatrix: {{t: [{{ouput: exact}}]}}"
    ))
    .exits(2)
    .says("did you mean `output`?");
    list(&format!("{RELU}tolerance: {{after: exact}}"))
        .exits(0)
        .says("has no effect");
    let linear =
        "op: linear\ninputs: {input: {shape: [2]}, weight: {shape: [2, 2]}, bias: {shape: [2]}}";
    list(&format!("{linear}\ncases: [{{inputs: {{bais: null}}}}]"))
        .exits(0)
        .says("did you mean `bias`?");
    let optional = format!(
        "{linear}\ntolerance: {{grad.bias: auto}}\ncases: [{{}}, {{inputs: {{bias: null}}}}]"
    );
    assert_eq!(list(&optional).exits(0).err, "");

    let (ran, _) = spied("inputs: {x: {shape: [2]}}\ntolerance: {output1: exact}");
    ran.says("no case that ran has a tensor `output1`");
    let scratch = Scratch::with(&[
        ("s.yaml", RELU),
        (
            "e.yaml",
            "- {match: s, reason: why, tolerance: {grad.x: exact, output: exact}}",
        ),
        ("p.yaml", "op: relu\ntolerance: {ouput: exact}"),
    ]);
    let ran = scratch.report("run s.yaml --expect e.yaml").exits(0);
    let note =
        "no case that ran has a tensor `grad.x`, which has a tolerance in the expectation `why`";
    assert_eq!(ran.json["summary"]["notes"], json!([note]));
    scratch
        .run("probe p.yaml --dtype float32")
        .says("no case that ran has a tensor `ouput`");
}

#[test]
fn a_probe_says_which_case_of_its_spec_it_cannot_use() {
    let spec = format!("{RELU}cases: [{{name: a}}, {{name: b, attrs: {{dimm: 1}}}}]");
    Scratch::with(&[("s.yaml", &spec)])
        .run("probe s.yaml --dtype float32")
        .says("relu has no parameter `dimm`");
}

#[test]
fn a_flag_that_matches_no_case_is_not_silent() {
    let spec = format!("{RELU}cases: [{{name: a, tags: [slow]}}, {{name: b, tags: [smoke]}}]");
    let scratch = Scratch::with(&[("s.yaml", &spec)]);
    scratch
        .run("run s.yaml --tag slow,smoek")
        .exits(2)
        .says("did you mean `smoke`?");
    scratch
        .run("run s.yaml --filter /a --filter /c")
        .exits(2)
        .says("--filter `/c` is found in no id");
    scratch
        .run("run s.yaml --skip-tag slwo")
        .exits(0)
        .says("warning: no case has the tag `slwo`");
}

const SHARDED: &str = "
op: softmax
attrs: {dim: 0}
inputs: {input: {shape: [4, 4]}}
cases: [{name: a}, {name: b}, {name: c}]
";

#[test]
fn merge_refuses_shards_of_different_cases() {
    let scratch = Scratch::with(&[("s.yaml", SHARDED), ("copy/s.yaml", SHARDED)]);
    scratch
        .run("run s.yaml --shard 1/2 --report 1.json")
        .exits(0);
    let merge = || {
        scratch.run("run copy --shard 2/2 --report 2.json").exits(0);
        scratch.run("merge 1.json 2.json")
    };
    merge().exits(0).says("3 cases: 3 pass");
    for (change, part) in [
        ("inputs: {input: {range: [0, 1]}}", "inputs"),
        ("attrs: {dim: 1}", "attributes"),
        ("op: log_softmax", "ops"),
        ("seed: 1", "seeds"),
        ("grad: false", "gradients"),
        ("tolerance: torch", "tolerances or declarations"),
    ] {
        let changed = SHARDED.replace("name: a", &format!("name: a, {change}"));
        scratch.write("copy/s.yaml", &changed);
        merge().exits(2).says(&format!("cases whose {part} differ"));
    }
}

#[test]
fn merge_refuses_shards_with_different_options() {
    let scratch = Scratch::with(&[
        ("s.yaml", SHARDED),
        ("e.yaml", "- {match: /a, status: skip, reason: r}"),
    ]);
    scratch
        .run("run s.yaml --shard 1/2 --report 1.json")
        .exits(0);
    let merge = |flags: &str| {
        scratch.run(&format!("run s.yaml --shard 2/2 --report 2.json {flags}"));
        scratch.run("merge 1.json 2.json")
    };
    merge("-j 2").exits(0);
    merge("--repeat 2")
        .exits(2)
        .says("--repeat is 1 in the first, and 2 in the second");
    for flags in [
        "--forward-only",
        "--frozen",
        "--expect e.yaml",
        "--deny weak",
        "--timeout 100",
        "--reference numpy",
    ] {
        let flag = flags.split(' ').next().unwrap();
        merge(flags).exits(2).says(&format!("one run: {flag} is"));
    }
}

#[test]
fn merge_keeps_the_denials_of_its_shards_and_misses_no_case() {
    let kernel = "def relu(x): return x * (x > 0)";
    let spec = format!("{RELU}cases: [{{}}, {{}}, {{}}]");
    let scratch = Scratch::with(&[("s.yaml", &spec), ("k.py", kernel)]);
    let run = |k: u32| {
        let flags = format!("--deny forward-only --shard {k}/2 --report {k}.json");
        scratch
            .run(&format!("run s.yaml -b numpy@k.py {flags}"))
            .exits(1)
    };
    run(1);
    run(2);
    scratch
        .run("merge 1.json 2.json")
        .exits(1)
        .says("--deny forward-only refuses 3 cases");

    let mut report: Value = serde_json::from_str(&scratch.read("1.json")).unwrap();
    report["cases"].as_array_mut().unwrap().pop();
    scratch.write("cut.json", &report.to_string());
    scratch
        .run("merge cut.json 2.json")
        .exits(2)
        .says("do not hold the cases that were shared out");

    scratch.write("k.py", "def relu(x): return x.clip(0)");
    run(2);
    scratch
        .run("merge 1.json 2.json")
        .exits(2)
        .says("--backend is");
}

#[test]
fn the_starter_project_passes_its_own_probe() {
    let scratch = Scratch::new();
    scratch.run("init").exits(0);
    let ran = scratch.report("probe softmax").exits(0);
    let counts = ran.json["summary"]["counts"].as_object().unwrap();
    // A row that is all -inf has no softmax, so a case of such rows is unchecked.
    let statuses = Vec::from_iter(counts.keys());
    assert_eq!(statuses, ["pass", "unchecked", "unsupported"]);
    assert!(counts["pass"].as_u64().unwrap() > 550);
    let line = format!(
        "{} unsupported: `softmax` takes no keyword `dtype`",
        counts["unsupported"]
    );
    assert_eq!(ran.out.matches("takes no keyword").count(), 1);
    ran.says(&line);
}

#[test]
fn an_attribute_sets_an_outputs_dtype_even_if_the_reference_lacks_that_dtype() {
    let spec = "op: cast\nreference: numpy@ref.py\ninputs: {x: {shape: [8]}}\ngrad: false\n\
                attrs: {to: torch.bfloat16}";
    let kernels = "def cast(x, to): return x.to(to)\ndef ignores(x, to): return x.clone()";
    let scratch = Scratch::with(&[
        ("s.yaml", spec),
        ("ref.py", "def cast(x, to): return x.astype(to)"),
        ("k.py", kernels),
    ]);
    scratch.run("run s.yaml -b torch@k.py").exits(0);
    scratch
        .run("run s.yaml -b torch@k.py:ignores")
        .exits(1)
        .says("bfloat16");
}

#[test]
fn a_script_gives_pytorch_its_own_dtypes() {
    let spec = format!("{SHARDED}dtype: float16").replace("dim: 0", "dim: 0, dtype: float32");
    let kernel = "def softmax(x, dim, dtype): return x.astype(dtype)";
    let scratch = Scratch::with(&[("s.yaml", &spec), ("k.py", kernel)]);
    let ran = scratch
        .report("run s.yaml --case s/a -b numpy@k.py --repro out")
        .exits(1);
    let script = ran.case("s/a")["script"].as_str().unwrap();
    let text = scratch.read(script);
    let calls: Vec<_> = text
        .lines()
        .filter(|line| line.contains("F.softmax"))
        .collect();
    assert_eq!(calls.len(), 1);
    assert!(calls[0].contains(r#"F.softmax(t["input"], dim=0, dtype=torch.float64)"#));
    scratch.python(&[script]).exits(1).says("AssertionError");
}

#[test]
fn a_broken_link_for_the_settings_does_not_mean_the_default_backend() {
    let scratch = Scratch::with(&[("s.yaml", RELU)]);
    std::os::unix::fs::symlink("gone.toml", scratch.path("opcheck.toml")).unwrap();
    scratch
        .run("run s.yaml")
        .exits(2)
        .says("cannot read opcheck.toml");
}

#[test]
fn capture_tells_of_a_record_that_it_cannot_read() {
    let program = r#"
import opcheck_record
with open(opcheck_record.FOLDER / "killed.jsonl", "w") as file:
    file.write('{"op": "relu", "args": {"inp')
"#;
    Scratch::with(&[("p.py", program)])
        .run(&format!("capture -- {} p.py", crate::support::python()))
        .says("relu: the record of a call was cut short");
}
