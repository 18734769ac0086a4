//! Pools that are given the size of their output.

use super::regions::{Regions, Span};
use super::{checked, drawing, outer_sizes, pool};
use crate::ops::check::{self, ArgumentError};
use crate::ops::draw::Draw;
use crate::ops::split::Rows;
use crate::ops::{Attr, Call, Op, Output};

pub fn ops() -> Vec<Op> {
    vec![
        max_pool(
            "adaptive_max_pool1d",
            "input: Tensor, output_size: int[1], return_indices: bool = false",
        )
        .probe(|draw| probe_max(draw, 1)),
        average_pool("adaptive_avg_pool1d", "input: Tensor, output_size: int[1]")
            .probe(|draw| probe(draw, 1)),
        max_pool(
            "adaptive_max_pool2d",
            "input: Tensor, output_size: int[2] | size[2], return_indices: bool = false",
        )
        .probe(|draw| probe_max(draw, 2)),
        average_pool(
            "adaptive_avg_pool2d",
            "input: Tensor, output_size: int[2] | size[2]",
        )
        .probe(|draw| probe(draw, 2)),
        max_pool(
            "adaptive_max_pool3d",
            "input: Tensor, output_size: int[3] | size[3], return_indices: bool = false",
        )
        .probe(|draw| probe_max(draw, 3)),
        average_pool(
            "adaptive_avg_pool3d",
            "input: Tensor, output_size: int[3] | size[3]",
        )
        .probe(|draw| probe(draw, 3)),
    ]
}

fn max_pool(name: &'static str, signature: &'static str) -> Op {
    Op::new(name, signature, max_shape, |context| {
        regions(context.call).max_model(context)
    })
    .optional_outputs(&["indices"])
    .nan_as(f64::NEG_INFINITY)
    .kinks(|query| regions(query.call).max_kinks(query))
    .rows(rows)
}

fn average_pool(name: &'static str, signature: &'static str) -> Op {
    Op::new(name, signature, average_shape, |context| {
        regions(context.call).average_model(context, &[])
    })
    .rows(rows)
}

/// The spatial sizes of the output. A null in `output_size` keeps the input's size.
fn output_plane(call: &Call) -> Result<Vec<usize>, ArgumentError> {
    let given = check::at_least(call, "output_size", 1)?;
    let items = match call.get("output_size") {
        Attr::List(items) if items.contains(&Attr::None) => items,
        _ => return Ok(given),
    };
    let outer_rank = outer_sizes(call, items.len())?.len();
    let mut plane = call.first().shape[outer_rank..].to_vec();
    for (size, item) in plane.iter_mut().zip(items) {
        if let Some(&given) = item.sizes(1).first() {
            *size = given;
        }
    }
    Ok(plane)
}

fn max_shape(call: &Call) -> Result<Vec<Output>, ArgumentError> {
    pool::max_outputs(call, &output_plane(call)?)
}

fn average_shape(call: &Call) -> Result<Vec<Output>, ArgumentError> {
    pool::outputs(call, &output_plane(call)?)
}

fn rows(call: &Call) -> Rows {
    Rows::of_input(call.first().rank() - checked(output_plane(call)).len())
}

fn regions(call: &Call) -> Regions {
    let shape = &call.first().shape;
    let output = checked(output_plane(call));
    regions_between(&shape[shape.len() - output.len()..], &output)
}

/// The regions that take a plane to another size.
pub fn regions_between(input: &[usize], output: &[usize]) -> Regions {
    Regions::new(input, output, |axis, position| {
        let first = position * input[axis] / output[axis];
        let end = ((position + 1) * input[axis]).div_ceil(output[axis]);
        Span::between(first, end)
    })
}

fn probe(draw: &mut Draw, rank: usize) {
    let plane = draw.plane("plane", rank);
    let levels = "2 | 1 | 3 | [1, 2, 2] | [2, 7, 5] | [3, -, 4] | [2, 3, 19] | kept";
    let size = match drawing::per_axis(draw, "output_size", levels, rank) {
        Attr::Str(_) => Attr::of_sizes(&plane),
        size => size,
    };
    draw.set("output_size", size);
    drawing::input_of_planes(draw, &plane);
}

fn probe_max(draw: &mut Draw, rank: usize) {
    probe(draw, rank);
    draw.attr("return_indices", "- | true");
}
