//! Reads the description of one tensor: its shape, dtype, layout and contents.

use std::fs;
use std::path::Path;

use super::merge::{LAYOUTS, RECIPES};
use super::node::{Node, Result, Value};
use crate::base::words;
use crate::case::{InputDraft, Upstream};
use crate::tensor::layout::Requested;
use crate::tensor::{DType, Layout, Recipe, Tensor, npy, numel};

pub const KEYS: &[&str] = &[
    "shape", "dtype", "format", "strides", "range", "normal", "values", "file", "when", "mutate",
    "c0",
];

pub fn dtype(node: &Node) -> Result<DType> {
    let text = node.text()?;
    DType::parse(&text).ok_or_else(|| {
        node.problem(
            format!("there is no dtype `{text}`"),
            words::choices(&text, DType::names()),
        )
    })
}

pub fn layout(node: &Node) -> Result<Requested> {
    let mut requested = named_layout(node)?;
    if let Some(given) = node.get("c0") {
        let size = Some(given.natural()?).filter(|size| (1..=1024).contains(size));
        let Layout::Packed(_, c0) = &mut requested.layout else {
            return Err(given.problem("only a packed format has a C0", "add `format: NC1HWC0`"));
        };
        *c0 = Some(size.ok_or_else(|| given.not("a size from 1 to 1024"))?);
    }
    Ok(requested)
}

fn named_layout(node: &Node) -> Result<Requested> {
    match node.one_of(LAYOUTS)? {
        None => Ok(Requested::default()),
        Some(("strides", strides)) => Ok(Requested::strides(strides.naturals()?)),
        Some((_, format)) => {
            let text = format.text()?;
            Requested::format(&text).ok_or_else(|| {
                let fix = words::choices(&text, Requested::names());
                format.problem(format!("there is no format `{text}`"), fix)
            })
        }
    }
}

/// `None` if the input's `when` leaves it out. Files are relative to `folder`.
pub fn input(
    node: &Node,
    usual: DType,
    folder: &Path,
    prepared: bool,
) -> Result<Option<InputDraft>> {
    if matches!(node.value, Value::List(_) | Value::Int(_)) {
        return Err(node.not("a map, as in `{shape: [2, 3]}`"));
    }
    node.keys(KEYS)?;
    if node.read("when", Node::flag)? == Some(false) {
        return Ok(None);
    }
    described(node, node.read("dtype", dtype)?, usual, folder, prepared).map(Some)
}

/// With `prepared`, it may have no shape yet, and is then empty.
pub fn described(
    node: &Node,
    named: Option<DType>,
    usual: DType,
    folder: &Path,
    prepared: bool,
) -> Result<InputDraft> {
    let given = node.read("shape", Node::naturals)?;
    let (mut dtype, mut found) = (named.unwrap_or(usual), None);
    let recipe = match node.one_of(RECIPES)? {
        None => None,
        Some(("values", values)) => {
            let (shape, leaves) = leaves(values)?;
            let flags = leaves.iter().all(|leaf| leaf.flag().is_ok());
            if named.is_none() && flags && !leaves.is_empty() {
                dtype = DType::Bool;
            }
            found = Some((values, shape));
            Some(literal(&leaves, dtype)?)
        }
        Some(("file", file)) => {
            let tensor = load(file, folder)?;
            if named.is_none() && !tensor.dtype.is_float() {
                dtype = tensor.dtype;
            }
            found = Some((file, tensor.shape.clone()));
            Some(converted(file, &tensor, dtype)?)
        }
        Some((key, pair)) => Some(random(key, pair)?),
    };
    let shape = match (given, found) {
        (Some(shape), Some((at, own))) if own != shape => {
            if own.len() > 1 || numel(&own) != numel(&shape) {
                let message = format!("these values have the shape {own:?}, not {shape:?}");
                return Err(at.problem(message, "make them agree, or leave `shape` out"));
            }
            shape
        }
        (Some(shape), _) | (None, Some((_, shape))) => shape,
        (None, None) if prepared => vec![0],
        (None, None) => {
            return Err(node.problem(
                "this input has no `shape`",
                "add one, as in `shape: [2, 3]`",
            ));
        }
    };
    Ok(InputDraft {
        shape,
        dtype,
        recipe,
        layout: layout(node)?,
    })
}

pub fn upstream(node: &Node, folder: &Path) -> Result<Upstream> {
    if node.map().is_err() {
        let words = [
            ("random", Upstream::Random),
            ("ones", Upstream::Ones),
            ("mean", Upstream::Mean),
        ];
        return node.word(&words);
    }
    node.keys(RECIPES)?;
    Ok(match node.one_of(RECIPES)? {
        None => Upstream::Random,
        Some(("values", values)) => Upstream::Values(
            leaves(values)?
                .1
                .into_iter()
                .map(Node::number)
                .collect::<Result<_>>()?,
        ),
        Some(("file", file)) => Upstream::Values(load(file, folder)?.values().into_owned()),
        Some((key, pair)) => Upstream::Recipe(random(key, pair)?),
    })
}

fn random(key: &str, pair: &Node) -> Result<Recipe> {
    match (key, pair.list()?) {
        ("range", [lo, hi]) => match (lo.finite()?, hi.finite()?) {
            (lo, hi) if lo < hi => Ok(Recipe::Range(lo, hi)),
            _ => Err(pair.problem("this range is empty", "write `[lo, hi]`; `hi` is excluded")),
        },
        ("range", _) => Err(pair.not("`[lo, hi]`")),
        (_, [mean, std]) => Ok(Recipe::Normal(mean.finite()?, std.not_negative()?)),
        _ => Err(pair.not("`[mean, std]`")),
    }
}

/// The shape of nested lists, and their elements in row-major order.
fn leaves(node: &Node) -> Result<(Vec<usize>, Vec<&Node>)> {
    let Value::List(items) = &node.value else {
        return Ok((Vec::new(), vec![node]));
    };
    let (mut inner, mut all) = (None, Vec::new());
    for item in items {
        let (shape, elements) = leaves(item)?;
        if *inner.get_or_insert_with(|| shape.clone()) != shape {
            return Err(item.problem("this row differs in size from the first", "make them alike"));
        }
        all.extend(elements);
    }
    Ok(([vec![items.len()], inner.unwrap_or_default()].concat(), all))
}

fn literal(leaves: &[&Node], dtype: DType) -> Result<Recipe> {
    let Some((least, most)) = dtype.limits() else {
        let number = |leaf: &&Node| match leaf.number()? {
            x if x.is_finite() && !dtype.round(x).is_finite() => Err(leaf.problem(
                format!("{dtype} cannot hold this"),
                "use a smaller value, or `inf`",
            )),
            x => Ok(x),
        };
        return Ok(Recipe::of_values(
            dtype,
            &leaves.iter().map(number).collect::<Result<Vec<_>>>()?,
        ));
    };
    let mut bytes = Vec::new();
    for leaf in leaves {
        let whole = match leaf.value {
            Value::Int(n) => Some(n),
            Value::Bool(flag) => Some(flag.into()),
            Value::Float(x, _) if x.fract() == 0.0 => Some(x as i128),
            _ => None,
        };
        let wanted = || {
            leaf.not(&format!(
                "a whole number from {least} to {most}, for {dtype}"
            ))
        };
        let whole = whole
            .filter(|n| (least..=most).contains(n))
            .ok_or_else(wanted)?;
        bytes.extend(&whole.to_le_bytes()[..dtype.size()]);
    }
    Ok(Recipe::Data(bytes.into()))
}

fn load(node: &Node, folder: &Path) -> Result<Tensor> {
    let path = folder.join(node.text()?);
    let unreadable = |why: String| {
        let fix = "name a file that `numpy.save` wrote, relative to the spec";
        node.problem(format!("cannot read {}: {why}", path.display()), fix)
    };
    if path.exists() && !path.is_file() {
        return Err(unreadable("it is not a file".into()));
    }
    let bytes = fs::read(&path).map_err(|error| unreadable(error.to_string()))?;
    Ok(npy::Array::parse(&bytes)
        .map_err(|error| unreadable(error.to_string()))?
        .load(&bytes))
}

fn converted(node: &Node, tensor: &Tensor, dtype: DType) -> Result<Recipe> {
    if tensor.dtype == dtype {
        return Ok(Recipe::Data(tensor.bytes().into()));
    }
    let fits = |x: f64| match dtype.limits() {
        Some((least, most)) => x.fract() == 0.0 && (least..=most).contains(&(x as i128)),
        None => dtype.round(x).is_finite() || !x.is_finite(),
    };
    let values = tensor.values();
    match values.iter().find(|&&x| !fits(x)) {
        Some(x) => Err(node.problem(
            format!("the file holds {x}, which {dtype} cannot"),
            format!("set `dtype: {}`", tensor.dtype),
        )),
        None => Ok(Recipe::of_values(dtype, &values)),
    }
}
