//! A spec as the domain of a probe.
//!
//! One without `inputs` pins some choices of a catalog op. One with them gives its own shapes:
//! the probe then varies its matrix, and whatever layouts and data it leaves unsaid.

use std::cell::RefCell;
use std::path::Path;

use indexmap::IndexMap;

use super::domain::{Chooser, Domain, Subject};
use super::plan;
use crate::case::{Draft, GradDraft};
use crate::ops::draw::{Data, Factor, Size, Slot};
use crate::ops::{self, Attr};
use crate::spec::node::{self, Node, Value};
use crate::spec::{Document, Problem, Template, read, tensor};
use crate::tensor::{DType, numel};
use crate::words;

/// The keys of a spec that has no inputs.
const PINNING: &[&str] = &[
    "name",
    "op",
    "dtype",
    "attrs",
    "probe",
    "grad",
    "tolerance",
    "accumulate",
    "compute",
    "flush_to_zero",
    "kinks",
    "nan",
];
/// Nothing says how large a custom op's inputs may be before a sound kernel overflows.
const LIMIT: f64 = 100.0;

pub struct SpecSource {
    document: Document,
    /// The elements in the inputs of its first case.
    pub plain_size: usize,
}

/// `dtypes` are those of the command line. An error is ready to print.
pub fn open(path: &Path, dtypes: &[DType], usual: &[DType]) -> Result<Domain, String> {
    let document = Document::open(path)?;
    let shown = document.clone();
    domain(document, dtypes, usual).map_err(|problem| shown.error(&problem))
}

fn domain(document: Document, dtypes: &[DType], usual: &[DType]) -> node::Result<Domain> {
    let root = document.root.clone();
    let stem = document.path.file_stem().unwrap_or_default().to_string_lossy().into_owned();
    let name = root.get("name").and_then(|name| name.text().ok()).unwrap_or(stem);
    let pinned = root.get("probe").map(Node::entries).transpose()?.into_iter().flatten();
    let pinned: Vec<_> = pinned.collect();
    let pin = |node: &Node| match read::attr(node)? {
        Attr::List(levels) if levels.is_empty() => Err(node.not("a value, or a list of them")),
        pin => Ok(pin),
    };
    let mut pins: IndexMap<_, _> = pinned
        .iter()
        .map(|(name, entry)| Ok(((*name).clone(), pin(&entry.node)?)))
        .collect::<node::Result<_>>()?;
    let (subject, own) = if root.get("inputs").is_some() || root.get("cases").is_some() {
        let first = Template::all(&root)?.swap_remove(0);
        let used = RefCell::default();
        let draft = first.draft(&first.combinations(&used)?[0], &document.path)?;
        let plain_size = draft.inputs.values().map(|input| numel(&input.shape)).sum();
        let named = Template::all(&root)?.iter().any(|template| template.has("dtype"));
        (Subject::Spec(SpecSource { document, plain_size }), named.then(Vec::new))
    } else {
        root.keys(PINNING)?;
        let at = root.get("op").ok_or_else(|| root.problem("`op` is missing", "add `op: relu`"))?;
        let text = at.text()?;
        let choices = || words::choices(&text, ops::all().iter().map(|op| op.name));
        let op = ops::find(&text)
            .ok_or_else(|| at.problem(format!("there is no op `{text}`"), choices()))?;
        let mut attrs = IndexMap::new();
        for (name, entry) in root.get("attrs").map(Node::map).transpose()?.into_iter().flatten() {
            let value = read::attr(&entry.node)?;
            pins.entry(name.clone()).or_insert(Attr::List(vec![value.clone()]));
            attrs.insert(name.clone(), value);
        }
        let grad = root
            .read("grad", |node| read::grad(node, Path::new("")))?
            .unwrap_or(Some(GradDraft::default()));
        let own = root.read("dtype", |node| node.items().iter().map(tensor::dtype).collect())?;
        (Subject::Catalog { op, attrs, terms: read::terms(&root)?, grad }, own)
    };
    let dtypes = if dtypes.is_empty() { own.unwrap_or(usual.to_vec()) } else { dtypes.to_vec() };
    let mut domain = Domain { name, subject, dtypes, pins: IndexMap::new() };
    let factors = plan::survey(&domain);
    for (name, entry) in pinned {
        let Some(choice) = factors.get(name) else {
            let fix = words::choices(name, factors.keys().map(String::as_str));
            return Err(Problem::new(entry.key, format!("this probe has no choice `{name}`"), fix));
        };
        for item in
            entry.node.items().iter().filter(|_| choice.common && name != super::domain::DTYPE)
        {
            let (word, known) = (
                item.text()?,
                choice.factor.levels.iter().map(Attr::to_string).collect::<Vec<_>>(),
            );
            if !known.contains(&word) {
                return Err(item.problem(
                    format!("`{name}` cannot be `{word}`"),
                    words::choices(&word, known.iter().map(String::as_str)),
                ));
            }
        }
    }
    domain.pins = pins;
    Ok(domain)
}

impl SpecSource {
    pub fn path(&self) -> &Path {
        &self.document.path
    }

    pub fn draft(
        &self,
        dtype: Option<DType>,
        chooser: &mut Chooser,
    ) -> Result<(Draft, Vec<Slot>), String> {
        self.read(dtype, chooser).map_err(|problem| problem.message)
    }

    fn read(
        &self,
        dtype: Option<DType>,
        chooser: &mut Chooser,
    ) -> node::Result<(Draft, Vec<Slot>)> {
        let mut templates = Template::all(&self.document.root)?;
        let mut among = |name: &str, levels: Vec<Attr>, is_size| {
            let level = chooser
                .choose(Factor { name: name.into(), levels: levels.clone(), is_size }, false);
            (levels.iter().position(|known| *known == level), level)
        };
        let names =
            templates.iter().enumerate().map(|(index, template)| Attr::Str(template.name(index)));
        let index = if templates.len() > 1 {
            among("case", names.collect(), false).0.unwrap_or(0)
        } else {
            0
        };
        let mut template = templates.swap_remove(index);
        dtype.into_iter().for_each(|dtype| template.set("dtype", Value::Str(dtype.name().into())));

        let mut values = Vec::new();
        for (name, nodes) in template.axes()? {
            let level =
                |node: &Node| read::attr(node).unwrap_or_else(|_| Attr::Str(node.spelling()));
            let mut levels: Vec<_> = nodes.iter().map(level).collect();
            let is_size = template.sizes_something(name)
                && levels.iter().all(|level| matches!(level, Attr::Int(_)));
            let more =
                Size::Width.levels().iter().chain(&[1025, 4099]).map(|&size| Attr::Int(size));
            levels
                .extend(more.filter(|size| is_size && !levels.contains(size)).collect::<Vec<_>>());
            values.push(match among(name, levels, is_size) {
                (Some(index), _) if index < nodes.len() => (name, nodes[index].clone()),
                (_, level) => (name, nodes[0].with(value(&nodes[0], &level))),
            });
        }
        let used = RefCell::default();
        let values = template
            .combination(values.iter().map(|(name, node)| (*name, node)).collect(), &used)?;
        let draft = template.draft(&values, self.path())?;
        let plain = draft
            .finish()
            .map_err(|invalid| self.document.root.problem(invalid.problem, invalid.fix))?;

        let mut wild = true;
        let slot = |(name, input): (&String, &crate::case::InputDraft)| {
            let usual = plain.call().op.and_then(|op| (op.recipe)(plain.call(), name));
            let data = match input.recipe.is_some() || usual.is_some() || !input.dtype.is_float() {
                true => Data::Fixed(plain.inputs[name].source.recipe.clone()),
                false if std::mem::take(&mut wild) => Data::Wild,
                false => Data::Mild,
            };
            Slot {
                name: name.clone(),
                shape: input.shape.clone(),
                dtype: Some(input.dtype),
                data,
                limit: LIMIT,
            }
        };
        let slots = draft.inputs.iter().map(slot).collect();
        Ok((draft, slots))
    }
}

fn value(like: &Node, attr: &Attr) -> Value {
    match attr {
        Attr::None | Attr::Tensor(_) => Value::Null,
        Attr::Bool(flag) => Value::Bool(*flag),
        Attr::Int(n) => Value::Int((*n).into()),
        Attr::Float(x) => Value::Float(*x, attr.to_string()),
        Attr::Str(text) => Value::Str(text.clone()),
        Attr::DType(dtype) => Value::Str(dtype.name().into()),
        Attr::List(items) => {
            Value::List(items.iter().map(|item| like.with(value(like, item))).collect())
        }
    }
}
