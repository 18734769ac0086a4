//! A spec as the domain of a probe.
//!
//! One without `inputs` pins some choices of a catalog op. One with them gives its own shapes:
//! the probe then varies its matrix, and whatever layouts and data it leaves unsaid.

use std::cell::RefCell;
use std::path::Path;

use indexmap::IndexMap;

use super::domain::{Choice, Chooser, Domain, Subject};
use super::plan;
use crate::base::words;
use crate::case::{Draft, GradDraft};
use crate::ops::draw::{Data, Factor, Size, Slot};
use crate::ops::{self, Attr};
use crate::spec::node::{self, Node, Value};
use crate::spec::{Document, SpecError, Template, read, tensor};
use crate::tensor::{DType, numel};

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
const LARGEST_PIN: i64 = 1 << 19;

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
    let stem = document
        .path
        .file_stem()
        .unwrap_or_default()
        .to_string_lossy()
        .into_owned();
    let name = root
        .get("name")
        .and_then(|name| name.text().ok())
        .unwrap_or(stem);
    let pinned = root
        .get("probe")
        .map(Node::entries)
        .transpose()?
        .into_iter()
        .flatten();
    let pinned: Vec<_> = pinned.collect();
    let (subject, own) = if root.get("inputs").is_some() || root.get("cases").is_some() {
        let first = Template::all(&root)?.swap_remove(0);
        let used = RefCell::default();
        let draft = first.draft(&first.combinations(&used)?[0], &document.path)?;
        let plain_size = draft.inputs.values().map(|input| numel(&input.shape)).sum();
        let named = Template::all(&root)?
            .iter()
            .any(|template| template.has("dtype"));
        (
            Subject::Spec(SpecSource {
                document,
                plain_size,
            }),
            named.then(Vec::new),
        )
    } else {
        root.keys(PINNING)?;
        let at = root
            .get("op")
            .ok_or_else(|| root.problem("`op` is missing", "add `op: relu`"))?;
        let text = at.text()?;
        let choices = || words::choices(&text, ops::all().iter().map(|op| op.name));
        let op = ops::find(&text)
            .ok_or_else(|| at.problem(format!("there is no op `{text}`"), choices()))?;
        let mut attrs = IndexMap::new();
        for (name, entry) in root
            .get("attrs")
            .map(Node::map)
            .transpose()?
            .into_iter()
            .flatten()
        {
            if op.param(name).is_none() {
                let fix = words::choices(name, op.params.iter().map(|param| param.name));
                return Err(SpecError::new(
                    entry.key,
                    format!("{} has no parameter `{name}`", op.name),
                    fix,
                ));
            }
            attrs.insert(name.clone(), read::attr(&entry.node)?);
        }
        let grad = root
            .read("grad", |node| read::grad(node, Path::new("")))?
            .unwrap_or(Some(GradDraft::default()));
        let own = root.read("dtype", |node| {
            node.items().iter().map(tensor::dtype).collect()
        })?;
        (
            Subject::Catalog {
                op,
                attrs,
                terms: read::terms(&root)?,
                grad,
            },
            own,
        )
    };
    let dtypes = if dtypes.is_empty() {
        own.unwrap_or(usual.to_vec())
    } else {
        dtypes.to_vec()
    };
    let mut domain = Domain {
        name,
        subject,
        dtypes,
        pins: IndexMap::new(),
        sized: Vec::new(),
    };
    let factors = plan::survey(&domain);
    for (name, entry) in pinned {
        let Some(Choice { factor, .. }) = factors.get(name) else {
            let fix = words::choices(name, factors.keys().map(String::as_str));
            return Err(SpecError::new(
                entry.key,
                format!("this probe has no choice `{name}`"),
                fix,
            ));
        };
        // A list is a choice of levels, unless it can only be one level.
        let is_one = factor
            .levels
            .iter()
            .any(|level| matches!(level, Attr::List(_)))
            && entry.node.items().iter().all(|item| item.list().is_err());
        let items = if is_one {
            std::slice::from_ref(&entry.node)
        } else {
            entry.node.items()
        };
        let level = |item: &Node| {
            let known: Vec<_> = factor.levels.iter().map(Attr::to_string).collect();
            let level = read::attr(item)?;
            let fix = words::choices(&level.to_string(), known.iter().map(String::as_str));
            let refusal = item.problem(format!("`{name}` cannot be `{level}`"), fix);
            is_like(&level, &factor.levels)
                .then_some(level)
                .ok_or(refusal)
        };
        let levels = items.iter().map(level).collect::<node::Result<Vec<_>>>()?;
        if levels.is_empty() {
            return Err(entry
                .node
                .problem(format!("`{name}` has no values"), "give it at least one"));
        }
        domain.pins.insert(name.clone(), levels);
    }
    // An attribute is set whatever is drawn, but the shapes that go with it need it drawn too.
    if let Subject::Catalog { attrs, .. } = &domain.subject {
        for (name, value) in attrs {
            let Some(Choice { factor, .. }) = factors.get(name) else {
                continue;
            };
            let level = if is_like(value, &factor.levels) {
                value
            } else {
                &factor.levels[0]
            };
            domain
                .pins
                .entry(name.clone())
                .or_insert(vec![level.clone()]);
        }
    }
    domain.sized = domain
        .pins
        .keys()
        .filter(|name| factors[*name].factor.is_size)
        .cloned()
        .collect();
    Ok(domain)
}

/// Whether an op's probe can take this level in the place of its own.
fn is_like(level: &Attr, own: &[Attr]) -> bool {
    let ints = || {
        own.iter().filter_map(|own| {
            if let Attr::Int(n) = own {
                Some(*n)
            } else {
                None
            }
        })
    };
    own.contains(level)
        || match level {
            Attr::Int(n) => ints().any(|own| own <= *n) && *n <= LARGEST_PIN,
            Attr::Float(x) => x.is_finite() && own.iter().any(|own| matches!(own, Attr::Float(_))),
            Attr::List(items) => {
                let lists = own.iter().filter_map(|own| {
                    if let Attr::List(all) = own {
                        Some(all)
                    } else {
                        None
                    }
                });
                let alike: Vec<_> = lists
                    .filter(|own| own.len() == items.len())
                    .flatten()
                    .cloned()
                    .collect();
                !items.is_empty() && items.iter().all(|item| is_like(item, &alike))
            }
            _ => false,
        }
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
            let level = chooser.choose(
                Factor {
                    name: name.into(),
                    levels: levels.clone(),
                    is_size,
                },
                false,
            );
            (levels.iter().position(|known| *known == level), level)
        };
        let names = templates
            .iter()
            .enumerate()
            .map(|(index, template)| Attr::Str(template.name(index)));
        let index = if templates.len() > 1 {
            among("case", names.collect(), false).0.unwrap_or(0)
        } else {
            0
        };
        let mut template = templates.swap_remove(index);
        dtype
            .into_iter()
            .for_each(|dtype| template.set("dtype", Value::Str(dtype.name().into())));

        let mut values = Vec::new();
        for (name, nodes) in template.axes()? {
            let level =
                |node: &Node| read::attr(node).unwrap_or_else(|_| Attr::Str(node.spelling()));
            let mut levels: Vec<_> = nodes.iter().map(level).collect();
            let is_size = template.sizes_something(name)
                && levels.iter().all(|level| matches!(level, Attr::Int(_)));
            let more = Size::Width
                .levels()
                .iter()
                .chain(&[1025, 4099])
                .map(|&size| Attr::Int(size));
            levels.extend(
                more.filter(|size| is_size && !levels.contains(size))
                    .collect::<Vec<_>>(),
            );
            values.push(match among(name, levels, is_size) {
                (Some(index), _) if index < nodes.len() => (name, nodes[index].clone()),
                (_, level) => (name, nodes[0].with(value(&nodes[0], &level))),
            });
        }
        let used = RefCell::default();
        let values = template.combination(
            values.iter().map(|(name, node)| (*name, node)).collect(),
            &used,
        )?;
        let draft = template.draft(&values, self.path())?;
        let plain = draft
            .finish()
            .map_err(|invalid| self.document.root.problem(invalid.problem, invalid.fix))?;

        let mut wild = true;
        let slot = |(name, input): (&String, &crate::case::InputDraft)| {
            let usual = plain
                .call()
                .op
                .and_then(|op| (op.recipe)(plain.call(), name));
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
        Attr::List(items) => Value::List(
            items
                .iter()
                .map(|item| like.with(value(like, item)))
                .collect(),
        ),
    }
}
