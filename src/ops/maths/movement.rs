//! Ops that only rearrange elements, and so are exact.

use super::cases::{self, Dims};
use super::dtypes;
use crate::ops::bound::{Bounds, ModelContext, selection};
use crate::ops::check::{self, ArgumentError, invalid};
use crate::ops::draw::{Data, Draw, Size};
use crate::ops::split::Rows;
use crate::ops::{Attr, Call, Meta, Op, Output, ShapeRule, same_shape, single};
use crate::protocol::CallError;
use crate::tensor::{Recipe, numel};

pub fn ops() -> Vec<Op> {
    let op = |name, signature, shape: ShapeRule| {
        Op::new(name, signature, shape, |context| {
            selection::model(context, 1)
        })
    };
    let triangle = |name| {
        op(name, "input: AnyTensor, diagonal: int = 0", triangle_shape)
            .rows(|call| Rows::of_input(call.first().rank() - 2))
            .probe(probe_triangle)
    };
    vec![
        Op::new("cat", "tensors: AnyTensor[], dim: int = 0", cat_shape, cat).probe(probe_cat),
        op("flip", "input: AnyTensor, dims: int[]", flip_shape).probe(probe_flip),
        op("permute", "input: AnyTensor, dims: int[]", permute_shape).probe(probe_permute),
        triangle("tril"),
        triangle("triu"),
    ]
}

fn cat_shape(call: &Call) -> Result<Vec<Output>, ArgumentError> {
    call.tensors()
        .try_for_each(|tensor| check::rank(tensor, 1..=usize::MAX, "[N, ...]"))?;
    let dtype = dtypes::common(
        call,
        call.tensors().map(|t| t.name.as_str()).collect::<Vec<_>>(),
    )?;
    if let Some(odd) = call
        .tensors()
        .find(|tensor| tensor.dtype.is_float() != dtype.is_float())
    {
        let problem = format!(
            "`{}` is {}, and would be rounded to {dtype}",
            odd.name, odd.dtype
        );
        return Err(invalid(&odd.name, problem, format!("make it {dtype}")));
    }
    // PyTorch passes over tensors of the shape [0], whatever the rank of the others.
    let parts: Vec<&Meta> = call
        .tensors()
        .filter(|tensor| tensor.shape != [0])
        .collect();
    let mut shape = parts.first().map_or(vec![0], |first| first.shape.clone());
    let (dim, rank) = (call.int("dim"), shape.len() as i64);
    if !(-rank..rank).contains(&dim) {
        let problem = format!("a tensor of {rank} dimensions has no dimension {dim}");
        return Err(invalid(
            "dim",
            problem,
            format!("use {} to {}", -rank, rank - 1),
        ));
    }
    let axis = dim.rem_euclid(rank) as usize;
    for part in parts.iter().skip(1) {
        let mut expected = shape.clone();
        expected[axis] = part.shape.get(axis).copied().unwrap_or(1);
        check::shape(call, &part.name, &expected)?;
        shape[axis] = shape[axis].saturating_add(expected[axis]);
    }
    Ok(dtypes::output(dtype, &shape))
}

fn cat(context: &mut ModelContext) -> Result<Bounds, CallError> {
    let mut bounds = selection::model(context, 1)?;
    for name in context
        .results
        .grads
        .keys()
        .filter(|name| context.narrows(name))
    {
        bounds.grads.entry(name.clone()).or_default().traits.rounds = true;
    }
    Ok(bounds)
}

fn probe_cat(draw: &mut Draw) {
    let rows = cases::Rows::choose(draw, Dims::One);
    let count = draw.count("tensors", "2 | 1 | 3 | 5");
    let others = draw.choose("other lengths", "[3] | [1] | [0] | same | [16, 0, 7]");
    let lengths = Some(others.sizes(1)).filter(|lengths| !lengths.is_empty());
    for i in 0..cases::beside(8 * numel(&rows.shape), count) {
        let mut shape = rows.shape.clone();
        if let Some((size, lengths)) = shape.get_mut(rows.axis).zip(lengths.as_ref())
            && i > 0
        {
            *size = lengths[(i - 1) % lengths.len()];
        }
        let data = if i == 0 {
            Data::Wild
        } else {
            Data::Fixed(Recipe::Range(0.0, 100.0))
        };
        draw.input(&format!("tensors.{i}"), &shape).data(data);
    }
}

fn flip_shape(call: &Call) -> Result<Vec<Output>, ArgumentError> {
    check::axes(call, "dims")?;
    same_shape(call)
}

fn probe_flip(draw: &mut Draw) {
    let rows = cases::Rows::choose(draw, Dims::Several);
    draw.input("input", &rows.shape);
    let dims = match draw.attrs.shift_remove("dim") {
        Some(list @ Attr::List(_)) => list,
        one => Attr::List(one.into_iter().collect()),
    };
    draw.set("dims", dims);
}

fn permute_shape(call: &Call) -> Result<Vec<Output>, ArgumentError> {
    let (input, dims) = (call.first(), call.ints("dims"));
    check::axes(call, "dims")?;
    if dims.len() != input.rank() {
        let problem = format!("`dims` names {} dimensions of {}", dims.len(), input.rank());
        return Err(invalid("dims", problem, "name each dimension once"));
    }
    let size = |dim: &i64| input.shape[dim.rem_euclid(input.rank() as i64) as usize];
    single(call, &dims.iter().map(size).collect::<Vec<_>>())
}

fn probe_permute(draw: &mut Draw) {
    let orders = "[1, 0] | [0] | [] | [0, 1] | [2, 0, 1] | [1, 2, 0] | [0, -1, -2] | [0, 2, 3, 1] \
        | [0, 3, 1, 2] | [0, 2, 1, 3] | [4, 2, 0, 3, 1]";
    let rank = draw.attr("dims", orders).sizes(1).len();
    let (width, length) = (
        draw.size("width", Size::Width),
        draw.size("length", Size::Long),
    );
    let sizes = [1, 3, 2, cases::beside(6 * length, width), length];
    draw.input("input", &sizes[5 - rank..]);
}

fn triangle_shape(call: &Call) -> Result<Vec<Output>, ArgumentError> {
    check::rank(call.first(), 2..=usize::MAX, "[..., M, N]")?;
    same_shape(call)
}

fn probe_triangle(draw: &mut Draw) {
    let matrix = [
        draw.size("rows", Size::Width),
        draw.size("columns", Size::Width),
    ];
    let batch = draw.choose("batch", "[] | [2] | [0] | [2, 1]").sizes(1);
    draw.input("input", &[&batch[..], &matrix].concat());
    draw.attr("diagonal", "- | 1 | -1 | 3 | -7 | 1000 | -1000");
}
