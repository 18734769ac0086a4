//! Reads one case from a tree in which merging and substitution are done.

use std::path::{Path, PathBuf};

use super::error::{Span, SpecError};
use super::node::{Node, Result, Value};
use super::tensor::{self, RECIPES, TensorReader};
use super::{attr, custom, quantize, tolerance};
use crate::base::words;
use crate::case::{
    Calls, Case, Draft, GradDraft, InputDraft, Mutation, NanRule, StepDraft, Terms, place_in_list,
};
use crate::ops::{ArgumentError, Attr};
use crate::tensor::DType;
use crate::tensor::file::Place;

/// The keys of a case, which the top level can have too.
pub const KEYS: &[&str] = &[
    "name",
    "op",
    "then",
    "fused",
    "dtype",
    "seed",
    "inputs",
    "attrs",
    "matrix",
    "exclude",
    "grad",
    "tolerance",
    "tags",
    "reference",
    "args",
    "outputs",
    "prepare",
    "raises",
    "depends",
    "accumulate",
    "compute",
    "flush_to_zero",
    "algorithm",
    "transcendentals",
    "kinks",
    "nan",
    "invariant",
    "calls",
    "before",
];

/// The keys of an entry of `before`.
const EARLIER_KEYS: &[&str] = &[
    "inputs", "attrs", "dtype", "seed", "grad", "args", "outputs", "nan",
];

/// The keys that only the top level can have.
pub const TOP_LEVEL_KEYS: &[&str] = &["cases", "probe"];

pub const GRAD_KEYS: &[&str] = &[
    "wrt",
    "upstream",
    "format",
    "strides",
    "offset",
    "mutate",
    "self_check",
];

/// Reads and checks a case of the file at `path`.
pub fn case(spec: &Node, id: &str, path: &Path) -> Result<Case> {
    let mut draft = draft(spec, path)?;
    draft.id = id.into();
    draft.finish().map_err(|error| locate(spec, error))
}

/// Reads a case of the file at `path`, without checking it against its op. It has no id yet.
pub fn draft(spec: &Node, path: &Path) -> Result<Draft> {
    let folder = path.parent().unwrap_or(Path::new(""));
    let op = StepDraft {
        name: required(spec, "op", "relu")?.text()?,
        attrs: attr::all(spec)?,
    };
    let dtype = spec.read("dtype", tensor::dtype)?.unwrap_or(DType::F32);
    let mut draft = Draft {
        id: String::new(),
        origin: Some(path.into()),
        custom: custom::read(spec, folder)?,
        ..Draft::new(op, dtype)
    };
    let inputs = required(spec, "inputs", "{input: {shape: [2, 3]}}")?;
    draft.tags = spec.read("tags", Node::texts)?.unwrap_or_default();
    draft.seed = spec.read("seed", Node::natural)?.unwrap_or(0);
    add_inputs(&mut draft, inputs, folder)?;
    if let Some(then) = spec.get("then") {
        draft.then = then.items().iter().map(step).collect::<Result<_>>()?;
    }
    draft.order = spec.read("args", Node::texts)?;
    if let Some(node) = spec.get("grad") {
        draft.grad = grad(node, folder)?;
    }
    draft.reference = spec.read("reference", |node| custom::reference(node, folder))?;
    draft.terms = terms(spec)?;
    add_absent_inputs(&mut draft, inputs)?;
    if !draft.is_custom() {
        attr::refuse_none_for_word(spec, &draft.op.name)?;
    }
    let calls: Vec<_> = Calls::all().map(|calls| (calls.word(), calls)).collect();
    draft.calls = spec
        .read("calls", |node| node.word(&calls))?
        .unwrap_or_default();
    if let Some(before) = spec.get("before") {
        for entry in before.list()? {
            draft.before.push(earlier_call(spec, entry, path)?);
        }
    }
    Ok(draft)
}

/// Reads an entry of `before`, each of whose keys replaces that of the case.
fn earlier_call(spec: &Node, entry: &Node, path: &Path) -> Result<Draft> {
    entry.keys(EARLIER_KEYS)?;
    let mut keys = spec.map()?.clone();
    keys.retain(|key, _| key != "before" && key != "calls");
    keys.extend(entry.map()?.clone());
    draft(&entry.with(Value::Map(keys)), path)
}

/// The files that a case of the file at `path` takes values from.
pub fn data_files(spec: &Node, path: &Path) -> Vec<PathBuf> {
    let folder = path.parent().unwrap_or(Path::new(""));
    let sections = ["inputs", "outputs", "grad", "before"];
    let mut pending: Vec<_> = sections.iter().filter_map(|key| spec.get(key)).collect();
    let mut files = Vec::new();
    while let Some(node) = pending.pop() {
        if let Value::List(items) = &node.value {
            pending.extend(items);
        } else if let Some(Ok(name)) = node.get("file").map(Node::text) {
            files.push(Place::parse(folder, &name).path);
        } else if let Value::Map(entries) = &node.value {
            pending.extend(entries.values().map(|entry| &entry.node));
        }
    }
    files
}

fn required<'a>(spec: &'a Node, key: &str, example: &str) -> Result<&'a Node> {
    spec.get(key).ok_or_else(|| {
        let fix = format!("add `{key}: {example}`");
        spec.problem(format!("`{key}` is missing"), fix)
    })
}

pub fn terms(spec: &Node) -> Result<Terms> {
    let is_strict = |node: &Node| node.word(&[("any", false), ("pytorch", true)]);
    let nan_rule = |node: &Node| node.word(&NanRule::WORDS);
    let is_of_batch = |node: &Node| node.word(&[("batch", true)]);
    let tolerances = spec.read("tolerance", tolerance::tolerances)?;
    Ok(Terms {
        tolerances: tolerances.unwrap_or_default(),
        precision: tolerance::precision(spec)?,
        strict_kinks: spec.read("kinks", is_strict)?.unwrap_or(false),
        nan: spec.read("nan", nan_rule)?.unwrap_or_default(),
        batch_invariant: spec.read("invariant", is_of_batch)?.unwrap_or(false),
        fused: spec.read("fused", Node::flag)?.unwrap_or(false),
    })
}

/// Points at the input, attribute or key that the error is about, or else at the op.
fn locate(spec: &Node, error: ArgumentError) -> SpecError {
    let sections = [spec.get("inputs"), spec.get("attrs"), Some(spec)];
    let mut sections = sections.into_iter().flatten();
    let found = sections.find_map(|section| span_of_path(section, &error.at));
    let span = found.unwrap_or(spec.get("op").unwrap_or(spec).span);
    SpecError::new(span, error.problem, error.fix)
}

/// Follows a path such as `then.0` as far as it leads, and gives the span of that key and value.
fn span_of_path(mut node: &Node, path: &str) -> Option<Span> {
    let mut span = None;
    for part in path.split('.') {
        let start;
        if let Some(entry) = node.entry(part) {
            node = &entry.node;
            start = entry.key.start;
        } else if let Ok(index) = part.parse::<usize>()
            && let Some(item) = node.items().get(index)
        {
            node = item;
            start = item.span.start;
        } else {
            break;
        }
        let end = node.span.end.max(start);
        span = Some(Span { start, end });
    }
    span
}

/// Adds the inputs to a draft, and what they say of mutations and missing shapes to its `custom`.
fn add_inputs(draft: &mut Draft, inputs: &Node, folder: &Path) -> Result<()> {
    for (name, entry) in inputs.entries()? {
        if !name.split('.').all(custom::is_name) || place_in_list(name).is_some() {
            let message = format!("`{name}` cannot name an input");
            let fix = "use letters, digits and `_`, as for a Python parameter";
            return Err(SpecError::new(entry.key, message, fix));
        }
        let reader = TensorReader {
            folder,
            usual_dtype: InputDraft::usual_dtype(&draft.op.name, name, draft.dtype),
            is_prepared: draft.custom.prepare.is_some(),
        };
        if let Some(items) = tensor_list(&entry.node) {
            // A tensor that its `when` leaves out takes no index.
            let mut index = 0;
            for item in items {
                let count = draft.inputs.len();
                add_input(draft, format!("{name}.{index}"), &reader, item)?;
                index += draft.inputs.len() - count;
            }
        } else {
            add_input(draft, name.clone(), &reader, &entry.node)?;
        }
    }
    if draft.inputs.is_empty() {
        let fix = "add one, as in `input: {shape: [2, 3]}`";
        return Err(inputs.problem("there are no inputs", fix));
    }
    Ok(())
}

/// The items of a list of tensors. A list of numbers is not one: it is a shape in the wrong place.
fn tensor_list(node: &Node) -> Option<&[Node]> {
    match &node.value {
        Value::List(items) if items.iter().any(|item| item.number().is_err()) => Some(items),
        _ => None,
    }
}

/// Adds the input that `node` describes, unless its `when` leaves it out.
fn add_input(draft: &mut Draft, name: String, reader: &TensorReader, node: &Node) -> Result<()> {
    if let Some(original) = node.get("same_as") {
        node.keys(&["same_as", "when"])?;
        if !tensor::is_left_out(node)? {
            add_repeated_input(draft, name, original)?;
        }
        return Ok(());
    }
    if let Some(inputs) = quantize::inputs(reader, &name, node, draft.seed)? {
        if place_in_list(&name).is_some() {
            let fix = "give it a name of its own";
            return Err(node.problem("a tensor in a list cannot be quantised", fix));
        }
        for (name, input) in inputs {
            refuse_taken_name(draft, &name, node)?;
            draft.inputs.insert(name, input);
        }
        return Ok(());
    }
    let Some(mut input) = reader.input(node)? else {
        return Ok(());
    };
    if let Some(buffer) = node.read("buffer", Node::text)? {
        draft.sharing.buffers.insert(name.clone(), buffer);
    }
    if let Some(inputs) = node.read("may_alias", Node::texts)? {
        draft.sharing.may_alias.insert(name.clone(), inputs);
    }
    if !node.has_any(&["shape", "values", "file"]) {
        draft.custom.unshaped.push(name.clone());
    }
    if let Some(mutation) = node.read("mutate", |node| node.word(&Mutation::WORDS))? {
        if mutation == Mutation::Out {
            if let Some((_, recipe)) = node.one_of(RECIPES)? {
                let fix = "remove them, or use `mutate: check` if the kernel reads them";
                return Err(recipe.problem("an output buffer takes no values", fix));
            }
            input.recipe = Some(Mutation::poison(input.dtype));
        }
        draft.custom.mutations.insert(name.clone(), mutation);
    }
    refuse_taken_name(draft, &name, node)?;
    draft.inputs.insert(name, input);
    Ok(())
}

fn refuse_taken_name(draft: &Draft, name: &str, node: &Node) -> Result<()> {
    if !draft.inputs.contains_key(name) {
        return Ok(());
    }
    let problem = format!("`{name}` is an input, and also the scale that `quantize` makes");
    Err(node.problem(problem, "remove the input, or rename it"))
}

/// Adds an input for which the tensor that `original` names is passed again.
fn add_repeated_input(draft: &mut Draft, name: String, original: &Node) -> Result<()> {
    let named = original.text()?;
    let Some(input) = draft.inputs.get(&named).cloned() else {
        let fix = words::choices(&named, draft.inputs.keys().map(String::as_str));
        return Err(original.problem(format!("no input `{named}` comes before this one"), fix));
    };
    let first = draft.sharing.original(&named).to_owned();
    draft.sharing.same_as.insert(name.clone(), first);
    draft.inputs.insert(name, input);
    Ok(())
}

/// A custom op gets an input that is `None` as that value, in its place among the other inputs.
fn add_absent_inputs(draft: &mut Draft, inputs: &Node) -> Result<()> {
    let inputs = inputs.map()?;
    let has_absent = inputs.values().any(|entry| entry.node.is_none());
    if !has_absent || !draft.is_custom() {
        return Ok(());
    }
    let mut order = Vec::new();
    for (name, entry) in inputs {
        if entry.node.is_none() {
            draft.op.attrs.entry(name.clone()).or_insert(Attr::None);
        } else if !draft.has_input(name) {
            continue;
        }
        order.push(name.clone());
        if entry.node.has_any(&["quantize"]) {
            let scales = [format!("{name}_scale"), format!("{name}_tensor_scale")];
            order.extend(scales.into_iter().filter(|scale| draft.has_input(scale)));
        }
    }
    draft.order.get_or_insert(order);
    Ok(())
}

/// Reads a step of `then`: the name of an op, or a map.
fn step(node: &Node) -> Result<StepDraft> {
    let op = if node.is_map() {
        node.keys(&["op", "attrs"])?;
        let missing = || node.not("`{op: …, attrs: …}`");
        node.get("op").ok_or_else(missing)?
    } else {
        node
    };
    let name = op.text()?;
    attr::refuse_none_for_word(node, &name)?;
    Ok(StepDraft {
        name,
        attrs: attr::all(node)?,
    })
}

/// Reads `grad`. It gives `None` for `false`.
pub fn grad(node: &Node, folder: &Path) -> Result<Option<GradDraft>> {
    if let Value::Bool(wanted) = node.value {
        return Ok(wanted.then(GradDraft::default));
    }
    node.keys(GRAD_KEYS)?;
    let upstream = |node: &Node| tensor::upstream(node, folder);
    let is_allowed = |node: &Node| node.word(&[("allow", true)]);
    Ok(Some(GradDraft {
        wrt: node.read("wrt", Node::texts)?,
        upstream: node.read("upstream", upstream)?.unwrap_or_default(),
        layout: tensor::layout(node)?,
        may_mutate: node.read("mutate", is_allowed)?.unwrap_or(false),
        trust_reference: node.read("self_check", Node::flag)? == Some(false),
    }))
}
