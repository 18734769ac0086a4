//! Ops that only rearrange elements, and so are exact.

use super::dtypes;
use super::probes::{self, Dims, RowShape};
use crate::ops::bound::{Bounds, ModelContext, selection};
use crate::ops::check::{self, ArgumentError, invalid};
use crate::ops::draw::{Data, Draw, Size};
use crate::ops::patterns;
use crate::ops::split::Rows;
use crate::ops::{Attr, Call, Op, Output, same_shape, single};
use crate::protocol::CallError;
use crate::tensor::{Recipe, numel};

const CAT: &str = "tensors: AnyTensor[], dim: int = 0";
const OVER_DIMS: &str = "input: AnyTensor, dims: int[]";
const TRIANGLE: &str = "input: AnyTensor, diagonal: int = 0";

pub fn ops() -> Vec<Op> {
    vec![
        Op::new("cat", CAT, cat_shape, cat).probe(probe_cat),
        Op::new("flip", OVER_DIMS, flip_shape, rearranged).probe(probe_flip),
        Op::new("permute", OVER_DIMS, permute_shape, rearranged).probe(probe_permute),
        triangle("tril"),
        triangle("triu"),
    ]
}

/// The model of an op that moves each element to one place at most.
fn rearranged(context: &mut ModelContext) -> Result<Bounds, CallError> {
    selection::model(context, 1)
}

fn cat_shape(call: &Call) -> Result<Vec<Output>, ArgumentError> {
    for tensor in call.tensors() {
        check::rank(tensor, 1..=usize::MAX, "[N, ...]")?;
    }
    let names: Vec<_> = call.tensors().map(|tensor| tensor.name.as_str()).collect();
    let dtype = dtypes::common(call, &names)?;
    for tensor in call.tensors() {
        if tensor.dtype.is_float() != dtype.is_float() {
            let problem = format!(
                "`{}` is {}, and would be rounded to {dtype}",
                tensor.name, tensor.dtype
            );
            return Err(invalid(&tensor.name, problem, format!("make it {dtype}")));
        }
    }
    // PyTorch passes over tensors of the shape [0], whatever the rank of the others.
    let mut parts = call.tensors().filter(|tensor| tensor.shape != [0]);
    let mut shape = parts.next().map_or(vec![0], |first| first.shape.clone());
    let axis = check::axis("dim", call.int("dim"), shape.len())?;
    for part in parts {
        let mut expected = shape.clone();
        expected[axis] = part.shape.get(axis).copied().unwrap_or(1);
        check::shape(call, &part.name, &expected)?;
        shape[axis] = shape[axis].saturating_add(expected[axis]);
    }
    Ok(dtypes::output(dtype, &shape))
}

/// The gradient of an input that is narrower than the output is rounded.
fn cat(context: &mut ModelContext) -> Result<Bounds, CallError> {
    let mut bounds = rearranged(context)?;
    for name in context.results.grads.keys() {
        if context.narrows(name) {
            let grad = bounds.grads.entry(name.clone()).or_default();
            grad.traits.rounds = true;
        }
    }
    Ok(bounds)
}

fn probe_cat(draw: &mut Draw) {
    let rows = RowShape::choose(draw, Dims::One);
    let count = draw.count("tensors", "2 | 1 | 3 | 5");
    let count = probes::beside(8 * numel(&rows.shape), count);
    // The level `same` has no lengths, so the others keep that of the first.
    let lengths = draw.choose("other lengths", "[3] | [1] | [0] | same | [16, 0, 7] | +[]");
    // PyTorch passes over a tensor of the shape [0], whatever the rank of the others.
    let has_placeholder = lengths == Attr::List(Vec::new());
    let mut lengths = lengths.sizes(1).into_iter().cycle();
    for i in 0..count {
        let mut shape = rows.shape.clone();
        let mut data = Data::Wild;
        if i > 0 {
            data = Data::Fixed(Recipe::Range(0.0, 100.0));
            if let Some(size) = shape.get_mut(rows.axis)
                && let Some(length) = lengths.next()
            {
                *size = length;
            }
        }
        if has_placeholder && i == 1 {
            shape = vec![0];
        }
        draw.input(&format!("tensors.{i}"), &shape).data(data);
    }
}

fn flip_shape(call: &Call) -> Result<Vec<Output>, ArgumentError> {
    check::axes(call, "dims")?;
    same_shape(call)
}

fn probe_flip(draw: &mut Draw) {
    let rows = RowShape::choose(draw, Dims::Several);
    draw.input("input", &rows.shape);
    let is_none = draw.choose("no axes", "false | +true").is_true();
    let dims = match draw.attrs.shift_remove("dim") {
        _ if is_none => Attr::List(Vec::new()),
        Some(list @ Attr::List(_)) => list,
        Some(one) => Attr::List(vec![one]),
        None => Attr::List(Vec::new()),
    };
    draw.set("dims", dims);
}

fn permute_shape(call: &Call) -> Result<Vec<Output>, ArgumentError> {
    check::axes(call, "dims")?;
    let input = call.first();
    let dims = call.ints("dims");
    if dims.len() != input.rank() {
        let problem = format!("`dims` names {} dimensions of {}", dims.len(), input.rank());
        return Err(invalid("dims", problem, "name each dimension once"));
    }
    let mut shape = Vec::new();
    for dim in dims {
        shape.push(input.shape[check::axis("dims", dim, input.rank())?]);
    }
    single(call, &shape)
}

fn probe_permute(draw: &mut Draw) {
    let orders = "[1, 0] | [0] | [] | [0, 1] | [2, 0, 1] | [1, 2, 0] | [0, -1, -2] | [0, 2, 3, 1] \
        | [0, 3, 1, 2] | [0, 2, 1, 3] | [4, 2, 0, 3, 1] | +any";
    let mut dims = draw.choose("dims", orders);
    if matches!(dims, Attr::Str(_)) {
        let rank = draw.count("rank", "3 | 4 | 5");
        dims = Attr::of_sizes(&patterns::axes(draw, rank, rank));
    }
    let rank = dims.sizes(1).len();
    draw.set("dims", dims);
    let width = draw.size("width", Size::Width);
    let length = draw.size("length", Size::Long);
    let sizes = [1, 3, 2, probes::beside(6 * length, width), length];
    draw.input("input", &sizes[5 - rank..]);
}

/// An op that keeps one triangle of each matrix.
fn triangle(name: &'static str) -> Op {
    Op::new(name, TRIANGLE, triangle_shape, rearranged)
        .rows(|call| Rows::of_input(call.first().rank() - 2))
        .probe(probe_triangle)
}

fn triangle_shape(call: &Call) -> Result<Vec<Output>, ArgumentError> {
    check::rank(call.first(), 2..=usize::MAX, "[..., M, N]")?;
    same_shape(call)
}

fn probe_triangle(draw: &mut Draw) {
    let rows = draw.size("rows", Size::Width);
    let columns = draw.size("columns", Size::Width);
    let mut shape = draw
        .choose("batch", "[] | [2] | [0] | [2, 1] | +[2, 3] | +[2, 1, 3]")
        .sizes(1);
    shape.extend([rows, columns]);
    draw.input("input", &shape);
    draw.attr("diagonal", "- | 1 | -1 | 3 | -7 | 1000 | -1000");
}
