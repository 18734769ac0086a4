//! Pools that are given the size of their output.

use super::regions::{Regions, Span};
use super::{checked, planes, pool, window};
use crate::ops::check::{self, ArgumentError};
use crate::ops::draw::Draw;
use crate::ops::split::Rows;
use crate::ops::{Attr, Call, Op, Output};

macro_rules! pair {
    ($max:literal, $average:literal, $rank:literal, $kinds:literal) => {{
        let plain = concat!("input: Tensor, output_size: ", $kinds);
        let indexed = concat!(
            "input: Tensor, output_size: ",
            $kinds,
            ", return_indices: bool = false"
        );
        let max = Op::new($max, indexed, shape, |context| {
            regions(context.call).max_model(context)
        });
        [
            Op {
                nan_as: Some(f64::NEG_INFINITY),
                ..max
            }
            .kinks(|query| regions(query.call).max_kinks(query))
            .probe(|draw| {
                probe(draw, $rank);
                draw.attr("return_indices", "- | true");
            }),
            Op::new($average, plain, shape, |context| {
                regions(context.call).average_model(context)
            })
            .probe(|draw| probe(draw, $rank)),
        ]
    }};
}

pub fn ops() -> Vec<Op> {
    let pairs = [
        pair!("adaptive_max_pool1d", "adaptive_avg_pool1d", 1, "int[1]"),
        pair!(
            "adaptive_max_pool2d",
            "adaptive_avg_pool2d",
            2,
            "int[2] | size[2]"
        ),
        pair!(
            "adaptive_max_pool3d",
            "adaptive_avg_pool3d",
            3,
            "int[3] | size[3]"
        ),
    ];
    let planes = |call: &Call| Rows::of_input(call.first().rank() - checked(sizes(call)).len());
    pairs
        .into_iter()
        .flatten()
        .map(|op| op.rows(planes))
        .collect()
}

/// The spatial sizes of the output.
fn sizes(call: &Call) -> Result<Vec<usize>, ArgumentError> {
    let given = check::at_least(call, "output_size", 1)?;
    let items = match call.get("output_size") {
        Attr::List(items) if items.contains(&Attr::None) => items,
        _ => return Ok(given),
    };
    let plane = &call.first().shape[planes(call, items.len())?.len()..];
    let size = |(item, &kept): (&Attr, _)| item.sizes(1).first().copied().unwrap_or(kept);
    Ok(items.iter().zip(plane).map(size).collect())
}

fn shape(call: &Call) -> Result<Vec<Output>, ArgumentError> {
    pool::outputs(call, &sizes(call)?)
}

fn regions(call: &Call) -> Regions {
    let (shape, output) = (&call.first().shape, checked(sizes(call)));
    between(&shape[shape.len() - output.len()..], &output)
}

/// The regions that take a plane to another size.
pub fn between(input: &[usize], output: &[usize]) -> Regions {
    Regions::new(input, output, |axis, at| {
        let (from, to) = (input[axis], output[axis]);
        Span::between(at * from / to, ((at + 1) * from).div_ceil(to))
    })
}

fn probe(draw: &mut Draw, rank: usize) {
    let plane = draw.plane("plane", rank);
    let levels = "2 | 1 | 3 | [1, 2, 2] | [2, 7, 5] | [3, -, 4] | [2, 3, 19] | kept";
    let size = match window::per_axis(draw, "output_size", levels, rank) {
        Attr::Str(_) => Attr::of_sizes(&plane),
        size => size,
    };
    draw.set("output_size", size);
    let channels = pool::draw_channels(draw, &plane);
    let shape = [window::draw_outer(draw, channels), plane].concat();
    draw.input("input", &shape);
}
