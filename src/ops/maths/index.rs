//! Ops that read or write elements at given indices.

use super::probes::{self, Dims, RowShape};
use crate::ops::bound::{Approx, Bounds, Errors, ModelContext};
use crate::ops::check::{self, ArgumentError, invalid};
use crate::ops::draw::{Data, Draw};
use crate::ops::{Call, Op, Output, same_shape, single};
use crate::tensor::{DType, Recipe, numel, shape};

const READING: &str = "input: AnyTensor, dim: int, index: Index";
const SCATTER: &str = "input: AnyTensor, dim: int, index: Index, src: AnyTensor";

pub fn ops() -> Vec<Op> {
    let ops = [
        Op::new("gather", READING, gather_shape, |context| {
            Ok(read(context, &gathered_places(context)))
        })
        .probe(probe_gather),
        Op::new("index_select", READING, select_shape, |context| {
            Ok(read(context, &selected_places(context)))
        })
        .probe(probe_select),
        Op::new("scatter_add", SCATTER, scatter_shape, |context| {
            Ok(scatter_add(context))
        })
        // PyTorch's backward pass fails on a source that is larger than the index.
        .differentiable(|call| call.tensor("src").shape == call.tensor("index").shape)
        .probe(probe_scatter),
    ];
    ops.map(|op| op.recipe(recipe).domain(domain)).into()
}

/// A 0-d tensor is indexed as if it had one dimension.
fn at_least_1d(shape: &[usize]) -> &[usize] {
    if shape.is_empty() { &[1] } else { shape }
}

fn indexed_axis(call: &Call) -> usize {
    let axes = check::axes(call, "dim").unwrap_or_default();
    axes.first().copied().unwrap_or(0)
}

/// The size of the input along the axis that is indexed.
fn indexed_size(call: &Call) -> usize {
    at_least_1d(&call.first().shape)[indexed_axis(call)]
}

fn recipe(call: &Call, name: &str) -> Option<Recipe> {
    (name == "index").then(|| Recipe::Range(0.0, indexed_size(call).max(1) as f64))
}

fn domain(call: &Call, name: &str, (least, most): (f64, f64)) -> Result<(), ArgumentError> {
    if name != "index" || call.tensor(name).len() == 0 {
        return Ok(());
    }
    let size = indexed_size(call);
    if least >= 0.0 && most < size as f64 {
        return Ok(());
    }
    let outside = if least < 0.0 { least } else { most };
    let problem = format!("the index {outside} is outside a dimension of size {size}");
    let fix = format!("use `range: [0, {size}]`, whose end is excluded");
    Err(invalid(name, problem, fix))
}

fn check_index(call: &Call) -> Result<(), ArgumentError> {
    check::axes(call, "dim")?;
    let index = call.tensor("index");
    if !matches!(index.dtype, DType::I64 | DType::I32) {
        let problem = format!("`index` is {}", index.dtype);
        return Err(invalid("index", problem, "make it int64"));
    }
    if indexed_size(call) == 0 && index.len() > 0 {
        let axis = indexed_axis(call);
        let problem = format!("dimension {axis} is empty, so no index is valid");
        return Err(invalid("input", problem, "give it a size of 1 or more"));
    }
    Ok(())
}

/// The index must have the rank of the named tensor, and fit inside it on every axis but `except`.
fn check_fit(call: &Call, name: &str, except: Option<usize>) -> Result<(), ArgumentError> {
    let index = &call.tensor("index").shape;
    let other = &call.tensor(name).shape;
    let inner = at_least_1d(index);
    let outer = at_least_1d(other);
    let fits = |axis: usize| inner[axis] <= outer[axis] || Some(axis) == except;
    if inner.len() == outer.len() && (0..inner.len()).all(fits) {
        return Ok(());
    }
    let problem =
        format!("`index` has the shape {index:?}, which does not fit inside `{name}`, {other:?}");
    let mut fix = "give it as many dimensions, none of them larger".to_owned();
    if except.is_some() {
        fix += ", except along `dim`";
    }
    Err(invalid("index", problem, fix))
}

fn gather_shape(call: &Call) -> Result<Vec<Output>, ArgumentError> {
    check_index(call)?;
    check_fit(call, "input", Some(indexed_axis(call)))?;
    single(call, &call.tensor("index").shape)
}

fn scatter_shape(call: &Call) -> Result<Vec<Output>, ArgumentError> {
    gather_shape(call)?;
    check::same_dtype(call, &["src"])?;
    check_fit(call, "src", None)?;
    same_shape(call)
}

fn select_shape(call: &Call) -> Result<Vec<Output>, ArgumentError> {
    check_index(call)?;
    let index = call.tensor("index");
    check::rank(index, 0..=1, "[N]")?;
    let mut shape = call.first().shape.clone();
    if let Some(size) = shape.get_mut(indexed_axis(call)) {
        *size = index.len();
    } else if index.len() != 1 {
        // A 0-d input takes just one index.
        check::shape(call, "index", &[1])?;
    }
    single(call, &shape)
}

/// For each element of the index, the element of the input that it points at.
fn gathered_places(context: &ModelContext) -> Vec<usize> {
    let index = context.input("index");
    let index_shape = at_least_1d(index.shape);
    let mut strides = shape::strides(at_least_1d(&context.call.first().shape));
    // Along the indexed axis, the index's value counts in place of its position.
    let step = std::mem::take(&mut strides[indexed_axis(context.call)]);
    let place = |i| shape::locate(i, index_shape, &strides) + index.values[i] as usize * step;
    (0..index.values.len()).map(place).collect()
}

/// For each element of `index_select`'s output, the element of the input that it is.
fn selected_places(context: &ModelContext) -> Vec<usize> {
    let indices = context.input("index").values;
    let axis = indexed_axis(context.call);
    let shape = at_least_1d(&context.call.first().shape);
    let inner = numel(&shape[axis + 1..]);
    let place = |i: usize| {
        let outer = i / inner / indices.len();
        let selected = indices[i / inner % indices.len()] as usize;
        (outer * shape[axis] + selected) * inner + i % inner
    };
    (0..context.results.outputs[0].len()).map(place).collect()
}

/// The errors of a tensor like the input, into which `term(i)` is added at `places[i]`. It starts
/// out as `initial`, or else as zeros.
fn accumulated(
    context: &ModelContext,
    places: &[usize],
    initial: Option<&(dyn Fn(usize) -> Approx + Sync)>,
    term: impl Fn(usize) -> Approx + Sync,
) -> Errors {
    let arith = context.arith;
    let count = context.call.first().len();

    // The terms that arrive at a place are `by_place[starts[place]..starts[place + 1]]`.
    let mut by_place: Vec<_> = (0..places.len()).collect();
    by_place.sort_by_key(|&i| places[i]);
    let mut starts = vec![0; count + 1];
    for &place in places {
        starts[place + 1] += 1;
    }
    let most_arrivals = starts.iter().copied().max().unwrap_or(0);
    for place in 0..count {
        starts[place + 1] += starts[place];
    }

    let initial_terms = usize::from(initial.is_some());
    let mut errors = Errors::collect(count, 1, |place| {
        let arrivals = &by_place[starts[place]..starts[place + 1]];
        arith.scattered(initial_terms + arrivals.len(), |j| match initial {
            Some(initial) if j == 0 => initial(place),
            _ => term(arrivals[j - initial_terms]),
        })
    });
    errors.traits.length = initial_terms + most_arrivals;
    // Where only one term arrives, it is exact. The others have their rounding in the planes.
    errors.copied()
}

/// The model of an op whose outputs are the elements of the input at these places.
fn read(context: &ModelContext, places: &[usize]) -> Bounds {
    if context.is_integral() {
        return Bounds::default();
    }
    let x = context.input("input");
    let bounds = Bounds::of(Errors::collect(places.len(), 1, |i| x.at(places[i])).copied());
    let Some(g) = context.upstream() else {
        return bounds;
    };
    bounds.with("input", accumulated(context, places, None, |i| g.at(i)))
}

fn scatter_add(context: &ModelContext) -> Bounds {
    if context.is_integral() {
        return Bounds::default();
    }
    let x = context.input("input");
    let src = context.input("src");
    let places = gathered_places(context);
    let index_shape = at_least_1d(&context.call.tensor("index").shape);
    let src_strides = shape::strides(at_least_1d(src.shape));
    let term = |i| src.at(shape::locate(i, index_shape, &src_strides));
    let bounds = Bounds::of(accumulated(context, &places, Some(&|i| x.at(i)), term));
    let Some(g) = context.upstream() else {
        return bounds;
    };
    let of_input = Errors::collect(x.values.len(), 1, |i| g.at(i)).copied();
    let of_src = Errors::collect(places.len(), 1, |i| g.at(places[i])).copied();
    bounds.with("input", of_input).with("src", of_src)
}

/// Chooses how many indices there are along the indexed axis.
fn index_count(draw: &mut Draw, rows: &RowShape) -> usize {
    let others = numel(&rows.shape) / rows.length().max(1);
    probes::beside(others, draw.count("indices", "3 | 1 | 0 | 17 | 65 | 1025"))
}

/// Chooses the shape of an index that has the input's rank.
fn full_index_shape(draw: &mut Draw, rows: &RowShape) -> Vec<usize> {
    let count = index_count(draw, rows);
    let is_smaller = draw.flag("smaller index");
    let mut shape = rows.shape.clone();
    for (axis, size) in shape.iter_mut().enumerate() {
        if axis == rows.axis {
            *size = count;
        } else if is_smaller && *size > 1 {
            *size -= 1;
        }
    }
    shape
}

fn add_input_and_index(draw: &mut Draw, rows: &RowShape, index_shape: &[usize]) {
    draw.input("input", &rows.shape);
    let end = rows.length().max(1) as f64;
    let start = if draw.flag_for(
        "last indices",
        "the indices are the last ones of their axis",
    ) {
        (end - 2.0).max(0.0)
    } else {
        0.0
    };
    let is_narrow = draw.choose("int32 indices", "false | +true").is_true();
    draw.input("index", index_shape)
        .dtype(if is_narrow { DType::I32 } else { DType::I64 })
        .data(Data::Within(start, end));
}

fn probe_gather(draw: &mut Draw) {
    let rows = RowShape::choose(draw, Dims::One);
    let index_shape = full_index_shape(draw, &rows);
    add_input_and_index(draw, &rows, &index_shape);
}

fn probe_select(draw: &mut Draw) {
    let rows = RowShape::choose(draw, Dims::One);
    let count = index_count(draw, &rows);
    let count = if rows.shape.is_empty() { 1 } else { count };
    let is_scalar = draw.choose("scalar index", "false | +true").is_true();
    let index_shape: &[usize] = if is_scalar { &[] } else { &[count] };
    add_input_and_index(draw, &rows, index_shape);
}

fn probe_scatter(draw: &mut Draw) {
    let rows = RowShape::choose(draw, Dims::One);
    let index_shape = full_index_shape(draw, &rows);
    add_input_and_index(draw, &rows, &index_shape);
    let margin = usize::from(draw.flag("larger src"));
    let src_shape: Vec<_> = index_shape.iter().map(|size| size + margin).collect();
    draw.input("src", &src_shape).data(Data::Wild);
}
