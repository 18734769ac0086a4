//! The spec format, and the choice of cases.

use crate::support::{Ran, Scratch};

fn ids(ran: &Ran) -> Vec<&str> {
    let rows = ran.out.lines().skip(1).take_while(|line| !line.is_empty());
    rows.map(|line| line.split_whitespace().next().unwrap())
        .collect()
}

const FULL: &str = "
op: conv2d
then: [relu, {op: avg_pool2d, attrs: {kernel_size: 2}}]
inputs:
  input:  {shape: [$batch, $channels, 11, 28], range: [0, 1], format: NHWC}
  weight: {shape: [4, $channels / $groups, $k.h, $k.w], normal: [0, 0.1]}
  bias:   {shape: [4], when: $bias}
attrs: {stride: [2, 1], padding: 1, groups: $groups}
matrix:
  batch: [1]
  channels: [2, 6]
  groups: [1, 2]
  bias: [true, false]
  k: [{h: 2, w: 3}]
  exclude: [{channels: 2, groups: 2}]
grad: {wrt: [input, weight], upstream: random}
tolerance:
  output: {rtol: 1.0e-5, atol: 2.0e-5}
  grad: auto
  grad.weight: {rule: ascend, prec: 1.0e-2}
cases:
  - name: plain
  - {name: double, dtype: float64, tags: [slow], tolerance: {output: null}}
";

#[test]
fn a_spec_with_every_key_expands_and_passes() {
    let ran = Scratch::with(&[("c.yaml", FULL)])
        .report("run c.yaml")
        .exits(0);
    assert_eq!(ran.cases().len(), 12);
    let id = |name| format!("c/{name}[batch=1,bias=true,channels=6,groups=2,k={{h=2,w=3}}]");
    assert_eq!(
        ran.tensor(&id("plain"), "output")["tolerance"],
        "rtol 1e-5 atol 2e-5"
    );
    assert_eq!(
        ran.tensor(&id("plain"), "output")["shape"],
        serde_json::json!([1, 4, 3, 14])
    );
    assert_eq!(ran.tensor(&id("double"), "output")["tolerance"], "auto");
    assert_eq!(
        ran.tensor(&id("double"), "grad.weight")["tolerance"],
        "ascend 1e-2"
    );
    assert_eq!(
        ran.case(&id("double"))["tensors"].as_array().unwrap().len(),
        3
    );
}

#[test]
fn spellings_of_one_case_share_a_golden() {
    let scratch = Scratch::with(&[
        (
            "a.yaml",
            "op: max_pool2d\ninputs: {input: {shape: [1, 2, 4, 4], range: [0, 1]}}\nattrs: {kernel_size: 2}",
        ),
        (
            "b.json",
            r#"{"attrs": {"padding": 0, "kernel_size": [2, 2]}, "tolerance": "exact", "dtype": "fp32",
            "inputs": {"input": {"range": [0.0, 1e0], "shape": [1, 2, 4, 4], "format": 1}}, "op": "max_pool2d"}"#,
        ),
        (
            "c.yml",
            "\u{feff}op: max_pool2d\r\ninputs: {input: {<<: {shape: [1, 2, 4, 4]}, normal: [0, 1]}}\r\n\
            cases: [{attrs: {kernel_size: 2}, inputs: {input: {range: [0, 1]}}}]\r\n",
        ),
    ]);
    let ran = scratch.report("run .").exits(0);
    assert!(
        ran.cases()
            .iter()
            .all(|case| case["golden"] == ran.case("a")["golden"])
    );
    assert_eq!(ran.cases().len(), 3);
}

#[test]
fn a_mistake_gets_its_place_and_its_fix_before_anything_runs() {
    let conv =
        "op: conv2d\ninputs:\n  input: {shape: [1, 4, 5, 5]}\n  weight: {shape: [6, 4, 3, 3]}\n";
    let with = |more: &str| format!("{conv}{more}");
    let mistakes = [
        (conv.replace("conv2d", "conv2"), 1, "did you mean `conv2d`?"),
        (with("atrs: {}"), 5, "did you mean `attrs`?"),
        (with("attrs: {strid: 2}"), 5, "did you mean `stride`?"),
        (conv.replace("3, 3", "7, 7"), 4, "kernel"),
        (with("attrs: {groups: 3}"), 5, "groups"),
        (with("attrs: {stride: two}"), 5, "an integer or a list of 2"),
        (with("dtype: flaot32"), 5, "did you mean `float32`?"),
        (with("dtype: int32"), 3, "a floating dtype"),
        (with("seed: 1\nseed: 2"), 6, "given twice"),
        (with("seed: $n"), 5, "the matrix has no `n`"),
        (
            with("seed: $n / 2\nmatrix: {n: [4, 5]}"),
            5,
            "5 / 2 is not a whole number",
        ),
        (with("grad: {wrt: [wieght]}"), 5, "did you mean `weight`?"),
        (
            with("tolerance: {grad.wieght: exact}"),
            5,
            "did you mean `grad.weight`?",
        ),
        (with("tolerance: {rtol: -1}"), 5, "0 or more"),
        (with("tolerance: {rtol: 1, ulp: 2}"), 5, "another rule"),
        (with("then: [rleu]"), 5, "did you mean `relu`?"),
        (
            with("cases: [{name: a}, {name: a}]"),
            5,
            "two cases have the id `bad/a`",
        ),
        (
            conv.replace("5]}", "5], range: [0, 1], normal: [0, 1]}"),
            3,
            "exclude each other",
        ),
        (conv.replace("5]}", "5], range: [1, 1]}"), 3, "empty"),
        (
            conv.replace("5]}", "5], format: NDHWC}"),
            3,
            "needs 5 dimensions",
        ),
        (
            conv.replace("5]}", "5], values: [1, 2]}"),
            3,
            "have the shape [2]",
        ),
        (conv.replace("5]}", "5], file: none.npy}"), 3, "cannot read"),
        (
            conv.replace("[1, 4, 5, 5]", "[99999999, 4, 99999999, 5]"),
            3,
            "no machine holds",
        ),
        (conv.replace("5]}", "5}"), 3, "not valid YAML"),
    ];
    let scratch = Scratch::with(&[("good.yaml", conv)]);
    for (text, line, fix) in mistakes {
        scratch.write("bad.yaml", &text);
        let ran = scratch.run("run good.yaml bad.yaml").exits(2).says(fix);
        assert!(ran.has(&format!("bad.yaml:{line}:")), "{text}\n{}", ran.err);
        assert!(ran.out.is_empty() && scratch.list("golden").is_empty());
    }
}

#[test]
fn every_recipe_dtype_and_layout_reaches_the_kernel() {
    let spy = "
import numpy as np
def neg(x):
    with open('seen', 'a') as file:
        print(x.dtype, [s // x.itemsize for s in x.strides], x.ravel()[:3].tolist(), file=file)
    return -x
";
    let spec = "
op: neg
cases:
  - {name: nested, inputs: {input: {values: [[1, nan], [-inf, 2]], format: transposed}}}
  - {name: flat, dtype: half, inputs: {input: {shape: [1, 3], values: [1, 2, 3], strides: [7, 2]}}}
  - {name: large, dtype: int64, inputs: {input: {values: [9007199254740993]}}}
  - {name: file, inputs: {input: {file: x.npy}}}
  - {name: repeats, inputs: {input: {shape: [3, 1], range: [5, 6], dtype: int8, format: broadcast}}}
  - {name: packed, inputs: {input: {shape: [1, 1, 1, 1], normal: [4, 0], format: NC1HWC0}}}
";
    let scratch = Scratch::with(&[("spy.py", spy), ("in/s.yaml", spec)]);
    let save =
        "import numpy as n; n.save('in/x.npy', n.asfortranarray(n.arange(4).reshape(2, 2), '>f8'))";
    scratch.python(&["-c", save]).exits(0);
    scratch
        .run("run in -b numpy@spy.py")
        .exits(0)
        .says("has no NC1HWC0 layout");
    let seen = [
        "float32 [1, 2] [1.0, nan, -inf]",
        "float16 [7, 2] [1.0, 2.0, 3.0]",
        "int64 [1] [9007199254740993]",
        "float32 [2, 1] [0.0, 1.0, 2.0]",
        "int8 [0, 1] [5, 5, 5]",
        "float32 [1, 1, 1, 1] [4.0]",
    ];
    assert_eq!(scratch.read("seen").lines().collect::<Vec<_>>(), seen);
    scratch
        .run("run in -b numpy@spy.py --deny layout-fallback")
        .exits(1);
}

#[test]
fn flags_select_cases() {
    let spec = "op: relu\ninputs: {input: {shape: $shape}}\nmatrix: {shape: [[3, 2], [8]]}\ncases: [{name: a, tags: [slow]}, {name: b}]";
    let scratch = Scratch::with(&[("s/x.yaml", spec), ("s/deep/y.yaml", spec)]);
    let listed = |flags: &str| ids(&scratch.run(&format!("list s {flags}")).exits(0)).join(" ");
    assert_eq!(listed("--filter 3x2"), "x/a[shape=3x2] x/b[shape=3x2]");
    assert_eq!(listed("-r --case y/b[shape=8]"), "y/b[shape=8]");
    assert_eq!(listed("--tag slow --filter 8"), "x/a[shape=8]");
    assert_eq!(listed("--skip-tag slow --filter 8"), "x/b[shape=8]");
    let mut shards: Vec<_> = (1..=3)
        .flat_map(|k| {
            listed(&format!("-r --shard {k}/3"))
                .split(' ')
                .map(String::from)
                .collect::<Vec<_>>()
        })
        .collect();
    let mut all: Vec<_> = listed("-r").split(' ').map(String::from).collect();
    shards.sort();
    all.sort();
    assert_eq!(shards, all);
    scratch
        .run("run s --filter nothing")
        .exits(2)
        .says("nothing was checked");
    scratch
        .run("run s --case x/a")
        .exits(2)
        .says("no case has the id");
    scratch.run("run s --shard 0/2").exits(2);

    scratch
        .run("run s -b numpy@%/tests/kernels/unruly.py")
        .exits(1);
    assert_eq!(listed("--last-failed").split(' ').count(), 4);
    scratch.run("run s --filter 3x2").exits(0);
    assert_eq!(listed("--last-failed"), "x/a[shape=8] x/b[shape=8]");
}

#[test]
fn the_large_specs_hold_the_big_shapes() {
    let ran = Scratch::new()
        .run("list %/specs/large")
        .exits(0)
        .says("35 cases")
        .says("GB");
    assert_eq!(
        ids(&ran)
            .iter()
            .filter(|id| id.starts_with("large/groupnorm"))
            .count(),
        31
    );
    Scratch::new().run("list -r %/specs").exits(0);
}

#[test]
fn a_tolerance_may_name_indices_that_only_other_calls_return() {
    let list = |op: &str, attrs: &str| {
        let inputs = "{input: {shape: [1, 1, 4, 4]}}";
        let rules = "{indices: exact}";
        let spec = format!("{{op: {op}, inputs: {inputs}, attrs: {attrs}, tolerance: {rules}}}");
        Scratch::with(&[("s.yaml", &spec)]).run("list s.yaml")
    };
    list("max_pool2d", "{kernel_size: 2}").exits(0);
    list("adaptive_max_pool2d", "{output_size: 2}").exits(0);
    list("avg_pool2d", "{kernel_size: 2}")
        .exits(2)
        .says("no case has a tensor `indices`");
}
