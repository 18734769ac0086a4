//! Ops that read or write elements at given indices.

use super::cases::{self, Dims};
use crate::ops::bound::{Approx, Bounds, Errors, Model, ModelContext};
use crate::ops::check::{self, ArgumentError, invalid};
use crate::ops::draw::{Data, Draw};
use crate::ops::{Call, Op, Output, ShapeRule, same_shape, single};
use crate::tensor::{DType, Recipe, numel, shape};

pub fn ops() -> Vec<Op> {
    let op = |name, signature, shape: ShapeRule, model: Model| Op {
        recipe: |call, name| {
            (name == "index").then(|| Recipe::Range(0.0, extent(call).max(1) as f64))
        },
        domain,
        ..Op::new(name, signature, shape, model)
    };
    let reading = "input: AnyTensor, dim: int, index: Index";
    vec![
        op("gather", reading, gather_shape, |context| {
            Ok(read(context, &gathered(context)))
        })
        .probe(|draw| {
            probe_gather(draw);
        }),
        op("index_select", reading, select_shape, |context| {
            Ok(read(context, &selected(context)))
        })
        .probe(probe_select),
        Op {
            // PyTorch's backward pass fails on a source that is larger than the index.
            differentiable: |call| call.tensor("src").shape == call.tensor("index").shape,
            ..op(
                "scatter_add",
                "input: AnyTensor, dim: int, index: Index, src: AnyTensor",
                scatter_shape,
                |context| Ok(scatter_add(context)),
            )
            .probe(|draw| {
                let mut shape = probe_gather(draw);
                if draw.flag("larger src") {
                    shape.iter_mut().for_each(|size| *size += 1);
                }
                draw.input("src", &shape).data(Data::Wild);
            })
        },
    ]
}

/// A 0-d tensor is indexed as if it had one dimension.
fn sizes(shape: &[usize]) -> &[usize] {
    if shape.is_empty() { &[1] } else { shape }
}

/// The axis that is indexed.
fn axis(call: &Call) -> usize {
    check::axes(call, "dim")
        .ok()
        .and_then(|axes| axes.first().copied())
        .unwrap_or(0)
}

fn extent(call: &Call) -> usize {
    sizes(&call.first().shape)[axis(call)]
}

fn domain(call: &Call, name: &str, (least, most): (f64, f64)) -> Result<(), ArgumentError> {
    let size = extent(call);
    if name != "index" || call.tensor(name).len() == 0 || (least >= 0.0 && most < size as f64) {
        return Ok(());
    }
    let outside = if least < 0.0 { least } else { most };
    let problem = format!("the index {outside} is outside a dimension of size {size}");
    Err(invalid(
        name,
        problem,
        format!("use `range: [0, {size}]`, whose end is excluded"),
    ))
}

fn check_index(call: &Call) -> Result<(), ArgumentError> {
    check::axes(call, "dim")?;
    let index = call.tensor("index");
    if !matches!(index.dtype, DType::I64 | DType::I32) {
        return Err(invalid(
            "index",
            format!("`index` is {}", index.dtype),
            "make it int64",
        ));
    }
    if extent(call) == 0 && index.len() > 0 {
        let problem = format!("dimension {} is empty, so no index is valid", axis(call));
        return Err(invalid("input", problem, "give it a size of 1 or more"));
    }
    Ok(())
}

/// The index must have the rank of the named tensor, and fit inside it but along `except`.
fn check_fit(call: &Call, name: &str, except: Option<usize>) -> Result<(), ArgumentError> {
    let (index, other) = (&call.tensor("index").shape, &call.tensor(name).shape);
    let fits = |(axis, (inner, outer))| inner <= outer || Some(axis) == except;
    let (inner, outer) = (sizes(index), sizes(other));
    if inner.len() == outer.len() && inner.iter().zip(outer).enumerate().all(fits) {
        return Ok(());
    }
    let but = if except.is_some() {
        ", except along `dim`"
    } else {
        ""
    };
    Err(invalid(
        "index",
        format!("`index` has the shape {index:?}, which does not fit inside `{name}`, {other:?}"),
        format!("give it as many dimensions, none of them larger{but}"),
    ))
}

fn gather_shape(call: &Call) -> Result<Vec<Output>, ArgumentError> {
    check_index(call)?;
    check_fit(call, "input", Some(axis(call)))?;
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
    let (index, mut shape) = (call.tensor("index"), call.first().shape.clone());
    check::rank(index, 0..=1, "[N]")?;
    match shape.get_mut(axis(call)) {
        Some(size) => *size = index.len(),
        None if index.len() != 1 => check::shape(call, "index", &[1])?,
        None => {}
    }
    single(call, &shape)
}

/// For each element of the index, the element of the input that it points at.
fn gathered(context: &ModelContext) -> Vec<usize> {
    let (index, axis) = (context.input("index"), axis(context.call));
    let mut strides = shape::strides(sizes(&context.call.first().shape));
    let step = std::mem::take(&mut strides[axis]);
    let place = |(i, &at): (usize, &f64)| {
        shape::locate(i, sizes(index.shape), &strides) + at as usize * step
    };
    index.values.iter().enumerate().map(place).collect()
}

/// For each element of `index_select`'s output, the element of the input that it is.
fn selected(context: &ModelContext) -> Vec<usize> {
    let (index, axis) = (context.input("index"), axis(context.call));
    let shape = sizes(&context.call.first().shape);
    let (inner, count) = (numel(&shape[axis + 1..]), index.values.len());
    let place = |i: usize| {
        let (outer, at) = (i / inner / count, index.values[i / inner % count] as usize);
        (outer * shape[axis] + at) * inner + i % inner
    };
    (0..context.results.outputs[0].len()).map(place).collect()
}

/// The errors of a tensor like the input, into which `term(i)` is added at `places[i]`.
fn accumulated(
    context: &ModelContext,
    places: &[usize],
    start: Option<&(dyn Fn(usize) -> Approx + Sync)>,
    term: impl Fn(usize) -> Approx + Sync,
) -> Errors {
    let count = context.call.first().len();
    let mut order: Vec<_> = (0..places.len()).collect();
    order.sort_by_key(|&i| places[i]);
    let mut ends = vec![0; count + 1];
    places.iter().for_each(|&place| ends[place + 1] += 1);
    let extra = usize::from(start.is_some());
    let longest = ends.iter().max().unwrap_or(&0) + extra;
    (0..count).for_each(|place| ends[place + 1] += ends[place]);
    let mut errors = Errors::collect(count, 1, |place| {
        let arrivals = &order[ends[place]..ends[place + 1]];
        context
            .arith
            .scattered(arrivals.len() + extra, |j| match start {
                Some(start) if j == 0 => start(place),
                _ => term(arrivals[j - extra]),
            })
    });
    errors.traits.length = longest;
    // Where only one term arrives, it is exact. The others have their rounding in the planes.
    errors.copied()
}

fn read(context: &ModelContext, places: &[usize]) -> Bounds {
    if context.is_integral() {
        return Bounds::default();
    }
    let x = context.input("input");
    let bounds = Bounds::of(Errors::collect(places.len(), 1, |i| x.at(places[i])).copied());
    match context.upstream() {
        Some(g) => bounds.with("input", accumulated(context, places, None, |i| g.at(i))),
        None => bounds,
    }
}

fn scatter_add(context: &ModelContext) -> Bounds {
    if context.is_integral() {
        return Bounds::default();
    }
    let (x, src, places) = (
        context.input("input"),
        context.input("src"),
        gathered(context),
    );
    let (index, strides) = (
        sizes(&context.call.tensor("index").shape),
        shape::strides(sizes(src.shape)),
    );
    let term = |i| src.at(shape::locate(i, index, &strides));
    let bounds = Bounds::of(accumulated(context, &places, Some(&|i| x.at(i)), term));
    let Some(g) = context.upstream() else {
        return bounds;
    };
    bounds
        .with(
            "input",
            Errors::collect(x.values.len(), 1, |i| g.at(i)).copied(),
        )
        .with(
            "src",
            Errors::collect(places.len(), 1, |i| g.at(places[i])).copied(),
        )
}

/// Adds the input and the index, and gives the shape of the index.
fn indexed(
    draw: &mut Draw,
    index_shape: fn(&mut Draw, &cases::Rows, usize) -> Vec<usize>,
) -> Vec<usize> {
    let rows = cases::Rows::choose(draw, Dims::One);
    let others = numel(&rows.shape) / rows.length().max(1);
    let count = cases::beside(others, draw.count("indices", "3 | 1 | 0 | 17 | 65 | 1025"));
    let shape = index_shape(draw, &rows, count);
    draw.input("input", &rows.shape);
    let end = rows.length().max(1) as f64;
    let start = if draw.flag("last indices") {
        (end - 2.0).max(0.0)
    } else {
        0.0
    };
    draw.input("index", &shape).data(Data::Within(start, end));
    shape
}

fn probe_gather(draw: &mut Draw) -> Vec<usize> {
    indexed(draw, |draw, rows, count| {
        let less = usize::from(draw.flag("smaller index"));
        let size = |(axis, &size): (usize, &usize)| match size {
            _ if axis == rows.axis => count,
            0 | 1 => size,
            _ => size - less,
        };
        rows.shape.iter().enumerate().map(size).collect()
    })
}

fn probe_select(draw: &mut Draw) {
    indexed(draw, |_, rows, count| {
        vec![if rows.shape.is_empty() { 1 } else { count }]
    });
}
