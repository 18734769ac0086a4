//! Reads one case from a tree in which merging and substitution are done.

use std::collections::BTreeSet;
use std::path::Path;

use indexmap::IndexMap;

use super::node::{Node, Result, Value, special};
use super::problem::SpecError;
use super::{custom, merge, tensor, tolerance};
use crate::base::words;
use crate::case::{Case, Custom, Draft, GradDraft, InputDraft, Mutation, StepDraft, Terms};
use crate::ops::{ArgumentError, Attr};
use crate::tensor::DType;
use crate::tensor::TensorName;

/// The keys of a case. The top level also has `cases` and `probe`.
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
    "accumulate",
    "compute",
    "flush_to_zero",
    "kinks",
    "nan",
];

pub const GRAD_KEYS: &[&str] = &[
    "wrt",
    "upstream",
    "format",
    "strides",
    "mutate",
    "self_check",
];

pub fn case(spec: &Node, id: &str, path: &Path) -> Result<Case> {
    Draft {
        id: id.into(),
        ..draft(spec, path)?
    }
    .finish()
    .map_err(|invalid| locate(spec, invalid))
}

pub fn draft(spec: &Node, path: &Path) -> Result<Draft> {
    let folder = path.parent().unwrap_or(Path::new(""));
    let required = |key: &str, example: &str| {
        let missing = || {
            spec.problem(
                format!("`{key}` is missing"),
                format!("add `{key}: {example}`"),
            )
        };
        spec.get(key).ok_or_else(missing)
    };
    let op = StepDraft {
        name: required("op", "relu")?.text()?,
        attrs: attrs(spec)?,
    };
    let dtype = spec.read("dtype", tensor::dtype)?.unwrap_or(DType::F32);
    let mut custom = custom::read(spec, folder)?;
    let given = required("inputs", "{input: {shape: [2, 3]}}")?;
    Ok(Draft {
        id: String::new(),
        origin: Some(path.into()),
        tags: spec.read("tags", Node::texts)?.unwrap_or_default(),
        dtype,
        seed: spec.read("seed", Node::natural)?.unwrap_or(0),
        inputs: inputs(given, &op.name, dtype, folder, &mut custom)?,
        op,
        then: spec
            .read("then", |then| then.items().iter().map(step).collect())?
            .unwrap_or_default(),
        order: spec.read("args", Node::texts)?,
        grad: spec
            .read("grad", |node| grad(node, folder))?
            .unwrap_or(Some(GradDraft::default())),
        reference: spec.read("reference", |node| custom::reference(node, folder))?,
        custom,
        terms: terms(spec)?,
    })
}

pub fn terms(spec: &Node) -> Result<Terms> {
    let choice = |key, words: [&str; 2]| {
        let chosen = spec.read(key, |node| {
            node.word(&[(words[0], false), (words[1], true)])
        });
        chosen.map(|chosen| chosen.unwrap_or(false))
    };
    Ok(Terms {
        tolerances: spec
            .read("tolerance", tolerance::tolerances)?
            .unwrap_or_default(),
        precision: tolerance::precision(spec)?,
        strict_kinks: choice("kinks", ["any", "pytorch"])?,
        drops_nan: choice("nan", ["propagate", "drop"])?,
        fused: spec.read("fused", Node::flag)?.unwrap_or(false),
    })
}

/// Points at what the complaint is about, or else at the op.
fn locate(spec: &Node, ArgumentError { at, problem, fix }: ArgumentError) -> SpecError {
    let follow = |from: Option<&Node>| {
        let mut found = None;
        let mut node = from?;
        for part in at.split('.') {
            let item =
                || Some(node.items().get(part.parse::<usize>().ok()?)?).map(|n| (n.span.start, n));
            let keyed = node.entry(part).map(|entry| (entry.key.start, &entry.node));
            let Some((start, inner)) = keyed.or_else(item) else {
                break;
            };
            let end = inner.span.end.max(start);
            (found, node) = (Some(super::problem::Span { start, end }), inner);
        }
        found
    };
    let places = [spec.get("inputs"), spec.get("attrs"), Some(spec)];
    let span = places
        .into_iter()
        .find_map(follow)
        .or(spec.get("op").map(|op| op.span));
    SpecError::new(span.unwrap_or(spec.span), problem, fix)
}

fn inputs(
    node: &Node,
    op: &str,
    dtype: DType,
    folder: &Path,
    custom: &mut Custom,
) -> Result<IndexMap<String, InputDraft>> {
    let mut inputs = IndexMap::new();
    for (name, entry) in node.entries()? {
        if !custom::is_name(name) {
            let fix = "use letters, digits and `_`, as for a Python parameter";
            return Err(SpecError::new(
                entry.key,
                format!("`{name}` cannot name an input"),
                fix,
            ));
        }
        let (usual, before) = (InputDraft::usual_dtype(op, name, dtype), inputs.len());
        let list = entry
            .node
            .list()
            .ok()
            .filter(|all| all.iter().any(|one| one.number().is_err()));
        for node in list.unwrap_or(std::slice::from_ref(&entry.node)) {
            let Some(mut input) = tensor::input(node, usual, folder, custom.prepare.is_some())?
            else {
                continue;
            };
            let name = list.map_or(name.clone(), |_| {
                format!("{name}.{}", inputs.len() - before)
            });
            if ["shape", "values", "file"]
                .iter()
                .all(|key| node.get(key).is_none())
            {
                custom.unshaped.push(name.clone());
            }
            let mutation = node.read("mutate", |node| node.word(&Mutation::WORDS))?;
            if mutation == Some(Mutation::Out) {
                if let Some((_, recipe)) = node.one_of(merge::RECIPES)? {
                    let fix = "remove them, or use `mutate: check` if the kernel reads them";
                    return Err(recipe.problem("an output buffer takes no values", fix));
                }
                input.recipe = Some(Mutation::poison(input.dtype));
            }
            custom
                .mutations
                .extend(mutation.map(|how| (name.clone(), how)));
            inputs.insert(name, input);
        }
    }
    match inputs.is_empty() {
        true => Err(node.problem(
            "there are no inputs",
            "add one, as in `input: {shape: [2, 3]}`",
        )),
        false => Ok(inputs),
    }
}

pub fn attrs(owner: &Node) -> Result<IndexMap<String, Attr>> {
    let entries = owner
        .get("attrs")
        .map(Node::entries)
        .transpose()?
        .into_iter()
        .flatten();
    entries
        .map(|(name, entry)| Ok((name.clone(), attr(&entry.node)?)))
        .collect()
}

pub fn attr(node: &Node) -> Result<Attr> {
    Ok(match &node.value {
        Value::Null => Attr::None,
        Value::Bool(flag) => Attr::Bool(*flag),
        Value::Int(n) => Attr::Int(i64::try_from(*n).map_err(|_| node.not("a 64-bit integer"))?),
        Value::Float(x, _) => Attr::Float(*x),
        Value::Str(text) => special(text).map_or_else(|| Attr::Str(text.clone()), Attr::Float),
        Value::List(items) => Attr::List(items.iter().map(attr).collect::<Result<_>>()?),
        _ => match node.get("dtype").filter(|_| node.keys(&["dtype"]).is_ok()) {
            Some(dtype) => Attr::DType(tensor::dtype(dtype)?),
            None => return Err(node.not("a number, a word, a list or `{dtype: …}`")),
        },
    })
}

fn step(node: &Node) -> Result<StepDraft> {
    if node.map().is_err() {
        return Ok(StepDraft {
            name: node.text()?,
            attrs: IndexMap::new(),
        });
    }
    node.keys(&["op", "attrs"])?;
    let name = node
        .get("op")
        .ok_or_else(|| node.not("`{op: …, attrs: …}`"))?
        .text()?;
    Ok(StepDraft {
        name,
        attrs: attrs(node)?,
    })
}

pub fn grad(node: &Node, folder: &Path) -> Result<Option<GradDraft>> {
    if let Ok(wanted) = node.flag() {
        return Ok(wanted.then(GradDraft::default));
    }
    node.keys(GRAD_KEYS)?;
    Ok(Some(GradDraft {
        wrt: node.read("wrt", Node::texts)?,
        upstream: node
            .read("upstream", |node| tensor::upstream(node, folder))?
            .unwrap_or_default(),
        layout: tensor::layout(node)?,
        may_mutate: node
            .read("mutate", |node| node.word(&[("allow", true)]))?
            .unwrap_or(false),
        trust_reference: node.read("self_check", Node::flag)? == Some(false),
    }))
}

/// Checks that the tolerances name tensors that at least one of `cases` has.
pub fn check_tensor_names(spec: &Node, cases: &[Case]) -> Result<()> {
    let Some(rules) = spec.get("tolerance") else {
        return Ok(());
    };
    if tolerance::is_rule(rules) {
        return Ok(());
    }
    let mut known = BTreeSet::from([tolerance::ALL, "output", "grad", "after"].map(String::from));
    for case in cases {
        known.extend(possible_tensors(case).iter().map(TensorName::to_string));
    }
    let Some((name, entry)) = rules.entries()?.find(|(name, _)| !known.contains(*name)) else {
        return Ok(());
    };
    let mut judged = BTreeSet::from(["output", "grad"].map(String::from));
    for names in cases.iter().filter_map(Case::tensor_names) {
        judged.extend(names.iter().map(TensorName::to_string));
    }
    let problem = format!("no case has a tensor `{name}`");
    let fix = words::choices(name, judged.iter().map(String::as_str));
    Err(SpecError::new(entry.key, problem, fix))
}

/// The tensors that a rule may name: those that the case judges, and those that it turns off.
fn possible_tensors(case: &Case) -> Vec<TensorName> {
    let mut names = case.tensor_names().unwrap_or_else(|| {
        // Only the reference knows how many outputs there are.
        let numbered = |index| TensorName::output(&format!("output{index}"));
        (1..64).map(numbered).collect()
    });
    let call = case.call();
    let arguments = call.args.iter().map(|arg| &arg.name);
    for name in arguments.chain(case.inputs.keys()) {
        names.push(TensorName::gradient(name));
    }
    names.extend(case.updated().into_iter().map(TensorName::after));
    if call
        .op
        .is_some_and(|op| op.param("return_indices").is_some())
    {
        names.push(TensorName::output("indices"));
    }
    names
}
