//! Draws cases from a spec that has inputs. Its cases and the axes of its matrix are the factors.

use std::cell::RefCell;
use std::path::PathBuf;

use crate::case::{Case, Draft};
use crate::ops::Attr;
use crate::ops::draw::{Data, Factor, Size, Slot};
use crate::probe::domain::Chooser;
use crate::spec::node::{self, Node, Value};
use crate::spec::{Spec, Template, attr};
use crate::tensor::{DType, numel};

/// The largest magnitude in the data. It is modest, since nothing says how large a custom op's
/// inputs may be before a sound kernel overflows.
const DATA_LIMIT: f64 = 100.0;
/// An axis of the matrix that gives a size is tried at these too, besides the usual widths.
const LONG_SIZES: &[i64] = &[1025, 4099];

pub struct SpecSource {
    root: Node,
    path: PathBuf,
    /// The number of elements in the inputs of the first case.
    pub plain_size: usize,
}

impl SpecSource {
    /// `first` is the first of the spec's templates.
    pub fn new(spec: &Spec, first: &Template) -> node::Result<Self> {
        let used = RefCell::default();
        let draft = first.draft(&first.combinations(&used)?[0], spec.path)?;
        Ok(Self {
            root: spec.root.clone(),
            path: spec.path.into(),
            plain_size: draft.inputs.values().map(|input| numel(&input.shape)).sum(),
        })
    }

    /// Chooses a case of the spec and a value on each axis. `dtype` overrides the spec's.
    pub fn draft(
        &self,
        dtype: Option<DType>,
        chooser: &mut Chooser,
    ) -> node::Result<(Draft, Vec<Slot>)> {
        let root = &self.root;
        let mut template = choose_template(Template::all(root)?, chooser);
        if let Some(dtype) = dtype {
            template.set("dtype", Value::Str(dtype.name().into()));
        }
        let mut chosen = Vec::new();
        for (name, listed) in template.axes()? {
            chosen.push((name, choose_value(&template, name, listed, chooser)));
        }
        let values = chosen.iter().map(|(name, node)| (*name, node)).collect();
        let used = RefCell::default();
        let combination = template.combination(values, &used)?;
        let draft = template.draft(&combination, &self.path)?;
        let case = draft
            .finish()
            .map_err(|error| root.problem(error.problem, error.fix))?;
        let slots = slots(&draft, &case);
        Ok((draft, slots))
    }
}

fn choose_template(mut templates: Vec<Template>, chooser: &mut Chooser) -> Template {
    if templates.len() == 1 {
        return templates.swap_remove(0);
    }
    let mut names = Vec::new();
    for (index, template) in templates.iter().enumerate() {
        names.push(Attr::Str(template.name(index)));
    }
    let chosen = chooser.level(Factor::new("case", names.clone()));
    let index = names.iter().position(|name| *name == chosen);
    templates.swap_remove(index.unwrap_or(0))
}

/// Chooses the value on one axis of the matrix: one that is `listed`, or another size.
fn choose_value(template: &Template, axis: &str, listed: &[Node], chooser: &mut Chooser) -> Node {
    let level_of = |node: &Node| attr::read(node).unwrap_or_else(|_| Attr::Str(node.spelling()));
    let listed_levels: Vec<_> = listed.iter().map(level_of).collect();
    let is_size = template.sizes_something(axis)
        && listed_levels
            .iter()
            .all(|level| matches!(level, Attr::Int(_)));
    let mut levels = listed_levels.clone();
    if is_size {
        for &size in Size::Width.levels().iter().chain(LONG_SIZES) {
            if !levels.contains(&Attr::Int(size)) {
                levels.push(Attr::Int(size));
            }
        }
    }
    let chosen = chooser.level(Factor {
        is_size,
        ..Factor::new(axis, levels)
    });
    match listed_levels.iter().position(|level| *level == chosen) {
        Some(index) => listed[index].clone(),
        None => node_of(&chosen, &listed[0]),
    }
}

/// Says what each input may be filled with. One whose data the spec or the op dictates keeps it, as
/// do integers. Of the others, the first gets every kind of data and the rest only mild ones.
fn slots(draft: &Draft, case: &Case) -> Vec<Slot> {
    let call = case.call();
    let mut slots = Vec::new();
    let mut has_wild = false;
    for (name, input) in &draft.inputs {
        let op_has_recipe = call.op.is_some_and(|op| (op.recipe)(call, name).is_some());
        let data = if input.recipe.is_some() || op_has_recipe || !input.dtype.is_float() {
            Data::Fixed(case.inputs[name].source.recipe.clone())
        } else if has_wild || draft.sharing.is_repeated(name) {
            Data::Mild
        } else {
            has_wild = true;
            Data::Wild
        };
        slots.push(Slot {
            name: name.clone(),
            shape: input.shape.clone(),
            dtype: Some(input.dtype),
            data,
            limit: DATA_LIMIT,
        });
    }
    slots
}

/// A node with the level as its value, which errors place where `at` is in the file.
fn node_of(level: &Attr, at: &Node) -> Node {
    at.with(match level {
        Attr::None | Attr::Tensor(_) => Value::Null,
        Attr::Bool(flag) => Value::Bool(*flag),
        Attr::Int(number) => Value::Int((*number).into()),
        Attr::Float(number) => Value::Float(*number, level.to_string()),
        Attr::Str(text) => Value::Str(text.clone()),
        Attr::DType(dtype) => Value::Str(dtype.name().into()),
        Attr::List(items) => Value::List(items.iter().map(|item| node_of(item, at)).collect()),
    })
}
