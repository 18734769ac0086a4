//! Tests that hold the writer to the reader.

use std::collections::BTreeSet;
use std::path::Path;
use std::{fs, io};

use tempfile::TempDir;

use super::node::Node;
use super::{Document, Template, custom, read, tensor, tolerance, write};
use crate::case::Draft;
use crate::tensor::{View, npy};

/// Between them, they have every key that the writer can write.
const SPECS: &[&str] = &[
    "
op: conv2d
then: [relu, {op: softmax, attrs: {dim: -1}}]
fused: true
dtype: float16
seed: 7
args: [weight, input]
inputs:
  input: {shape: [2, 3, 5, 5], format: channels_last, range: [-1, 0.1]}
  weight: {shape: [4, 3, 3, 3], format: NC1HWC0, c0: 4, normal: [0.5, 2]}
  bias: {values: [0.1, -2, .inf, .nan], strides: [2]}
attrs: {stride: [1, 2], padding: valid}
grad: {wrt: [weight], upstream: mean, format: transposed, mutate: allow, self_check: false}
accumulate: float16
compute: tf32
flush_to_zero: true
algorithm: winograd
transcendentals: fast
kinks: pytorch
nan: drop
tolerance:
  default: {rtol: 1.0e-3, atol: 1.0e-5}
  output: {ulp: 2}
  grad: {rule: ascend, prec: 0.01, prec16: 0.02}
  grad.input: {rule: peer, max: 3}
  grad.bias: {algorithm: winograd}
  grad.weight: {reduction: 64, accumulate: bfloat16, compute: float16, flush_to_zero: true}
",
    "
op: my kernel
reference: {use: 'torch@/kernels/ref.py:fused', dtype: float32, depends: [triton, 'true']}
prepare: numpy@generators:fill
depends: {files: [/kernels/table.bin], env: [MODE]}
inputs:
  parts: [{shape: [2]}, {shape: [3], dtype: bfloat16}]
  table: {dtype: int32}
  state: {shape: [2], mutate: check}
  scratch: {shape: [2], mutate: allow}
  buffer: {shape: [2], mutate: out}
  large: {dtype: int64, values: [[9007199254740993], [-1]]}
  mask: {values: [true, false]}
attrs: {eps: 1.0e-6, label: 'costs $$5', to: {dtype: float16}, nested: [[1, true], [null, -.inf]]}
outputs:
  y: {}
  scale: {dtype: float32, grad: false, values: [[0.1], [0.2]]}
  workspace: ignore
grad: {upstream: {values: [1, 0.1]}, strides: [2]}
tolerance: {y: torch, scale: exact}
",
    "
op: None_
reference: numpy@ref
inputs: {x: {shape: (2,)}, bias: None, 'None': {shape: ()}}
attrs:
  absent: None
  texts: ['None', 'none', 'off', 'torch.float16', 'np.inf', '4_096', '0x10', '(2, 3)', '2**10']
  values: (None, torch.float16, np.inf, 4_096, 0x10, (2, 3), 2**10)
  $key: 1
",
    "
op: softmax
raises: 'costs $$5: \"no\"'
inputs: {input: {shape: []}}
attrs: {dim: 7}
grad: false
",
    "
op: fused
reference: torch@/kernels/ref.py
inputs:
  out: {shape: [2, 3], mutate: out, may_alias: [c]}
  a: {shape: [2, 3], strides: [6, 1], buffer: both}
  b: {shape: [2, 3], strides: [6, 1], buffer: both, offset: 3}
  c: {shape: [2, 3], format: padded}
  d: {same_as: a}
grad: {offset: 1}
calls: refilled
invariant: batch
nan: ignore
",
    "
op: relu
inputs: {input: {shape: [4]}}
before: [{inputs: {input: {shape: [8], range: [0, 1]}}, dtype: float16}]
",
    "
op: relu
inputs: {input: {shape: [0, 3]}}
grad: {upstream: {range: [1, 2]}}
",
];

/// The keys that choose and name cases, and so have no place in the spec of a single case.
const NEVER_WRITTEN: &[&str] = &["name", "tags", "matrix", "exclude", "when"];

fn parse(text: &str, folder: &Path) -> Document {
    let parsed = Document::parse(&folder.join("spec.yaml"), text.into());
    parsed.unwrap_or_else(|error| panic!("{error}"))
}

fn read_draft(text: &str, folder: &Path) -> Draft {
    let document = parse(text, folder);
    let template = &Template::all(&document.roots[0]).unwrap()[0];
    let used = Default::default();
    let values = &template.combinations(&used).unwrap()[0];
    let draft = template.draft(values, &document.path);
    draft.unwrap_or_else(|error| panic!("{}", document.mistake(error)))
}

/// The spec of a draft with its given inputs in files, and then with them written out.
fn write_both_ways(draft: &Draft, folder: &Path) -> [String; 2] {
    let save = |name: &str, view: View| -> io::Result<_> {
        let file = format!("{name}.npy");
        let header = npy::header(view.dtype, view.shape)?;
        fs::write(folder.join(&file), [&header, view.bytes].concat())?;
        Ok(Some(file))
    };
    let with_files = write::with_files(draft, save).unwrap();
    [with_files, write::inline(draft)]
}

/// Everything in the case that a draft makes.
fn describe_case(draft: &Draft) -> String {
    format!("{:?}", draft.finish().unwrap())
}

#[test]
fn a_written_spec_reads_back_as_the_same_case() {
    let folder = TempDir::new().unwrap();
    for spec in SPECS {
        let draft = read_draft(spec, folder.path());
        for written in write_both_ways(&draft, folder.path()) {
            let read_back = read_draft(&written, folder.path());
            assert_eq!(
                describe_case(&read_back),
                describe_case(&draft),
                "{written}"
            );
        }
    }
}

/// The values in the map under `key` of each spec, with a list taken as its items.
fn values_under<'a>(specs: &[&'a Node], key: &str) -> Vec<&'a Node> {
    let mut values = Vec::new();
    for spec in specs {
        for (_, entry) in spec.entries_under(key).unwrap() {
            values.extend(entry.node.items());
        }
    }
    values
}

/// Asserts that the maps among `written` have, between them, just the `known` keys.
fn assert_keys(written: &[&Node], known: &[&str]) {
    let mut found = BTreeSet::new();
    for map in written.iter().filter_map(|node| node.map().ok()) {
        found.extend(map.keys().map(String::as_str));
    }
    let mut expected = BTreeSet::from_iter(known.iter().copied());
    expected.retain(|key| !NEVER_WRITTEN.contains(key));
    assert_eq!(found, expected);
}

/// When the reader gets a new key, this fails until the writer and `SPECS` have it too.
#[test]
fn the_writer_writes_every_key_that_the_reader_knows() {
    let folder = TempDir::new().unwrap();
    let mut documents = Vec::new();
    for spec in SPECS {
        let draft = read_draft(spec, folder.path());
        for written in write_both_ways(&draft, folder.path()) {
            documents.push(parse(&written, folder.path()));
        }
    }
    let specs: Vec<_> = documents
        .iter()
        .map(|document| &document.roots[0])
        .collect();
    let sections = |key| -> Vec<_> { specs.iter().filter_map(|spec| spec.get(key)).collect() };

    assert_keys(&specs, read::KEYS);
    assert_keys(&sections("grad"), read::GRAD_KEYS);
    assert_keys(&sections("reference"), custom::REFERENCE_KEYS);
    // A quantised input is written as its codes and its scales.
    let mut input_keys = tensor::KEYS.to_vec();
    input_keys.retain(|key| !["quantize", "block", "scale_dtype"].contains(key));
    assert_keys(&values_under(&specs, "inputs"), &input_keys);
    assert_keys(&values_under(&specs, "tolerance"), tolerance::RULE_KEYS);
    // An output's values are always written out.
    let mut output_keys = custom::OUTPUT_KEYS.to_vec();
    output_keys.retain(|key| *key != "file");
    assert_keys(&values_under(&specs, "outputs"), &output_keys);
}
