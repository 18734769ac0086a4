//! Reads the description of one tensor: its shape, dtype, layout and contents.

use std::ops::RangeInclusive;
use std::path::Path;

use super::node::{Node, Result, Value};
use crate::base::words;
use crate::case::{InputDraft, Upstream};
use crate::tensor::file::{FileError, Place, Stated};
use crate::tensor::layout::Requested;
use crate::tensor::npy::NpyError;
use crate::tensor::{DType, Layout, Recipe, Tensor, numel};

pub const KEYS: &[&str] = &[
    "shape",
    "dtype",
    "format",
    "strides",
    "range",
    "normal",
    "values",
    "file",
    "when",
    "mutate",
    "c0",
    "offset",
    "buffer",
    "same_as",
    "may_alias",
    "quantize",
    "block",
    "scale_dtype",
];
/// A storage that is longer than this is no more of a test.
const LARGEST_OFFSET: usize = 1 << 36;
/// The keys that say how the values are made. A tensor has at most one of them.
pub const RECIPES: &[&str] = &["range", "normal", "values", "file"];
/// The keys that say how the values are stored. A tensor has at most one of them.
pub const LAYOUTS: &[&str] = &["format", "strides"];

pub fn dtype(node: &Node) -> Result<DType> {
    let text = node.text()?;
    DType::parse(&text).ok_or_else(|| {
        let fix = words::choices(&text, DType::names());
        node.problem(format!("there is no dtype `{text}`"), fix)
    })
}

/// Reads the keys `format`, `strides`, `c0` and `offset` of a map.
pub fn layout(node: &Node) -> Result<Requested> {
    let mut requested = named_layout(node)?;
    if let Some(given) = node.get("c0") {
        let size = given.natural()?;
        let Layout::Packed(_, c0) = &mut requested.layout else {
            return Err(given.problem("only a packed format has a C0", "add `format: NC1HWC0`"));
        };
        if !(1..=1024).contains(&size) {
            return Err(given.not("a size from 1 to 1024"));
        }
        *c0 = Some(size);
    }
    if let Some(given) = node.get("offset") {
        requested.offset = given.natural()?;
        if requested.offset > LARGEST_OFFSET {
            return Err(given.not("an offset of at most 2^36 elements"));
        }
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

/// Whether an input's `when` leaves it out.
pub fn is_left_out(node: &Node) -> Result<bool> {
    let is_none = node.entry("when").is_some_and(|when| when.node.is_none());
    Ok(is_none || node.read("when", Node::flag)? == Some(false))
}

/// What the description of a tensor is read against.
pub struct TensorReader<'a> {
    /// The folder that files are relative to.
    pub folder: &'a Path,
    /// The dtype of a tensor that names none, unless its values imply another.
    pub usual_dtype: DType,
    /// The spec has a `prepare`, so a tensor may lack a shape. It is then empty.
    pub is_prepared: bool,
}

/// Elements that a spec writes out, or names the file of.
struct Data {
    dtype: DType,
    shape: Vec<usize>,
    recipe: Recipe,
}

impl TensorReader<'_> {
    /// Reads an input. It gives `None` if the input's `when` leaves it out.
    pub fn input(&self, node: &Node) -> Result<Option<InputDraft>> {
        if matches!(node.value, Value::List(_) | Value::Int(_)) {
            return Err(node.not("a map, as in `{shape: [2, 3]}`"));
        }
        node.keys(KEYS)?;
        if is_left_out(node)? {
            return Ok(None);
        }
        let named = node.read("dtype", dtype)?;
        self.tensor(node, named).map(Some)
    }

    /// Reads all of a tensor's description but its dtype, which is `named` if it has one.
    pub fn tensor(&self, node: &Node, named: Option<DType>) -> Result<InputDraft> {
        let mut shape = node.read("shape", Node::naturals)?;
        let mut dtype = named.unwrap_or(self.usual_dtype);
        let recipe = match node.one_of(RECIPES)? {
            None => None,
            Some((key @ ("values" | "file"), source)) => {
                let data = if key == "values" {
                    self.written_data(source, named)?
                } else {
                    let stated = Stated {
                        dtype: node.read("dtype", self::dtype)?,
                        shape: shape.as_deref(),
                    };
                    self.file_data(source, named, stated)?
                };
                check_shape(source, &data.shape, shape.as_deref())?;
                shape.get_or_insert(data.shape);
                dtype = data.dtype;
                Some(data.recipe)
            }
            Some((key, pair)) => Some(random(key, pair)?),
        };
        if shape.is_none() && !self.is_prepared {
            let fix = "add one, as in `shape: [2, 3]`";
            return Err(node.problem("this input has no `shape`", fix));
        }
        Ok(InputDraft {
            shape: shape.unwrap_or_else(|| vec![0]),
            dtype,
            recipe,
            layout: layout(node)?,
        })
    }

    /// Reads `values`. If they are all `true` or `false`, they imply the dtype bool.
    fn written_data(&self, values: &Node, named: Option<DType>) -> Result<Data> {
        let Nested { shape, elements } = Nested::of(values)?;
        let is_flag = |element: &&Node| matches!(element.value, Value::Bool(_));
        let implied = if !elements.is_empty() && elements.iter().all(is_flag) {
            DType::Bool
        } else {
            self.usual_dtype
        };
        let dtype = named.unwrap_or(implied);
        let recipe = match dtype.limits() {
            Some((least, most)) => integers(&elements, dtype, least..=most)?,
            None => floats(&elements, dtype)?,
        };
        Ok(Data {
            dtype,
            shape,
            recipe,
        })
    }

    /// Reads `file`. One that is not floating implies its own dtype.
    fn file_data(&self, file: &Node, named: Option<DType>, stated: Stated) -> Result<Data> {
        let tensor = load(file, self.folder, stated)?;
        let implied = if tensor.dtype.is_float() {
            self.usual_dtype
        } else {
            tensor.dtype
        };
        let dtype = named.unwrap_or(implied);
        Ok(Data {
            dtype,
            recipe: converted(file, &tensor, dtype)?,
            shape: tensor.shape,
        })
    }
}

/// Checks the shape of the elements at `source` against `shape`. Flat ones can take any shape.
fn check_shape(source: &Node, found: &[usize], shape: Option<&[usize]>) -> Result<()> {
    let Some(shape) = shape else {
        return Ok(());
    };
    let fits_flat = found.len() <= 1 && numel(found) == numel(shape);
    if found == shape || fits_flat {
        return Ok(());
    }
    let message = format!("these values have the shape {found:?}, not {shape:?}");
    Err(source.problem(message, "make them agree, or leave `shape` out"))
}

/// Reads the `upstream` of `grad`: a word, or a map with a recipe.
pub fn upstream(node: &Node, folder: &Path) -> Result<Upstream> {
    if !node.is_map() {
        return node.word(&[
            ("random", Upstream::Random),
            ("ones", Upstream::Ones),
            ("mean", Upstream::Mean),
        ]);
    }
    node.keys(RECIPES)?;
    Ok(match node.one_of(RECIPES)? {
        None => Upstream::Random,
        Some(("values", values)) => {
            let numbers = Nested::of(values)?.elements.into_iter().map(Node::number);
            Upstream::Values(numbers.collect::<Result<_>>()?)
        }
        Some(("file", file)) => {
            let tensor = load(file, folder, Stated::default())?;
            Upstream::Values(tensor.values().into_owned())
        }
        Some((key, pair)) => Upstream::Recipe(random(key, pair)?),
    })
}

/// Reads the pair of numbers under `key`, which is `range` or `normal`.
fn random(key: &str, pair: &Node) -> Result<Recipe> {
    if key == "range" {
        range(pair)
    } else {
        normal(pair)
    }
}

fn range(pair: &Node) -> Result<Recipe> {
    let [lo, hi] = pair.list()? else {
        return Err(pair.not("`[lo, hi]`"));
    };
    let lo = lo.finite()?;
    let hi = hi.finite()?;
    if lo >= hi {
        return Err(pair.problem("this range is empty", "write `[lo, hi]`; `hi` is excluded"));
    }
    Ok(Recipe::Range(lo, hi))
}

fn normal(pair: &Node) -> Result<Recipe> {
    let [mean, std] = pair.list()? else {
        return Err(pair.not("`[mean, std]`"));
    };
    Ok(Recipe::Normal(mean.finite()?, std.not_negative()?))
}

/// Nested lists, read as a tensor.
struct Nested<'a> {
    shape: Vec<usize>,
    /// The scalars, in row-major order.
    elements: Vec<&'a Node>,
}

impl<'a> Nested<'a> {
    fn of(node: &'a Node) -> Result<Self> {
        let Value::List(rows) = &node.value else {
            return Ok(Self {
                shape: Vec::new(),
                elements: vec![node],
            });
        };
        let mut shape = vec![rows.len()];
        let mut elements = Vec::new();
        for (index, row) in rows.iter().enumerate() {
            let inner = Self::of(row)?;
            if index == 0 {
                shape.extend(inner.shape);
            } else if inner.shape != shape[1..] {
                let message = "this row differs in size from the first";
                return Err(row.problem(message, "make them alike"));
            }
            elements.extend(inner.elements);
        }
        Ok(Self { shape, elements })
    }
}

/// Whether a finite number would round to an infinity.
fn overflows(dtype: DType, x: f64) -> bool {
    x.is_finite() && !dtype.round(x).is_finite()
}

fn floats(elements: &[&Node], dtype: DType) -> Result<Recipe> {
    let mut values = Vec::with_capacity(elements.len());
    for element in elements {
        let value = element.number()?;
        if overflows(dtype, value) {
            let message = format!("{dtype} cannot hold this");
            return Err(element.problem(message, "use a smaller value, or `inf`"));
        }
        values.push(value);
    }
    Ok(Recipe::of_values(dtype, &values))
}

/// Integers do not pass through `f64`, which would round the largest.
fn integers(elements: &[&Node], dtype: DType, limits: RangeInclusive<i128>) -> Result<Recipe> {
    let mut bytes = Vec::new();
    for element in elements {
        let whole = match element.value {
            Value::Int(n) => Some(n),
            Value::Bool(flag) => Some(flag.into()),
            Value::Float(x, _) if x.fract() == 0.0 => Some(x as i128),
            _ => None,
        };
        let Some(whole) = whole.filter(|n| limits.contains(n)) else {
            let (least, most) = limits.into_inner();
            let wanted = format!("a whole number from {least} to {most}, for {dtype}");
            return Err(element.not(&wanted));
        };
        bytes.extend(&whole.to_le_bytes()[..dtype.size()]);
    }
    Ok(Recipe::Data(bytes.into()))
}

/// Loads the tensor that `node` names.
fn load(node: &Node, folder: &Path, stated: Stated) -> Result<Tensor> {
    let place = Place::parse(folder, &node.text()?);
    place.read(stated).map_err(|error| {
        let fix = match error {
            FileError::NoDType | FileError::Npy(NpyError::Ambiguous) => {
                "give this tensor a `dtype`"
            }
            FileError::Length { .. } => "correct its `dtype` or its `shape`",
            _ => "name a .npy, .npz, .safetensors, .pt or .bin file, relative to the spec",
        };
        node.problem(
            format!("cannot read {}: {error}", place.path.display()),
            fix,
        )
    })
}

/// The elements of the file that `node` names, in `dtype`.
fn converted(node: &Node, tensor: &Tensor, dtype: DType) -> Result<Recipe> {
    if tensor.dtype == dtype {
        return Ok(Recipe::Data(tensor.bytes().into()));
    }
    let limits = dtype.limits();
    let fits = |x: f64| match limits {
        Some((least, most)) => x.fract() == 0.0 && (least..=most).contains(&(x as i128)),
        None => !overflows(dtype, x),
    };
    let values = tensor.values();
    if let Some(x) = values.iter().find(|&&x| !fits(x)) {
        let message = format!("the file holds {x}, which {dtype} cannot");
        return Err(node.problem(message, format!("set `dtype: {}`", tensor.dtype)));
    }
    Ok(Recipe::of_values(dtype, &values))
}
