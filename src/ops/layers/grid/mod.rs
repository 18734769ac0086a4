//! Sampling at the coordinates that a grid gives.

mod kinks;
mod model;
mod sampler;

use super::{drawing, outer_sizes};
use crate::ops::check::{self, ArgumentError, invalid};
use crate::ops::draw::{Data, Draw};
use crate::ops::split::Rows;
use crate::ops::{Attr, Call, Op, Output, single};
use crate::tensor::generate::Stream;
use crate::tensor::{Recipe, numel};

pub fn ops() -> Vec<Op> {
    let signature = "input: Tensor, grid: Tensor, mode: bilinear | nearest | bicubic = bilinear, \
        padding_mode: zeros | border | reflection = zeros, align_corners: bool = none";
    let op = Op::new("grid_sample", signature, shape, |context| {
        Ok(model::model(context))
    })
    .rows(|_| Rows {
        inputs: &["input", "grid"],
        axes: 1,
    })
    .kinks(kinks::kinks)
    .recipe(|_, name| (name == "grid").then_some(Recipe::Range(-1.2, 1.2)))
    .probe(probe);
    vec![op]
}

fn shape(call: &Call) -> Result<Vec<Output>, ArgumentError> {
    let input = call.first();
    let grid = call.tensor("grid");
    check::rank(input, 4..=5, "[N, C, H, W] or [N, C, D, H, W]")?;
    let rank = input.rank() - 2;
    let outer = outer_sizes(call, rank)?;
    if grid.rank() != input.rank() {
        let problem = format!("a grid of {:?} cannot sample {:?}", grid.shape, input.shape);
        let fix = "give it the shape [N, outH, outW, 2], or [N, outD, outH, outW, 3] for a volume";
        return Err(invalid("grid", problem, fix));
    }
    let plane = &grid.shape[1..=rank];
    check::shape(call, "grid", &[&outer[..1], plane, &[rank]].concat())?;
    check::same_dtype(call, &["grid"])?;
    single(call, &[outer, plane].concat())
}

fn probe(draw: &mut Draw) {
    let mut rank = draw.count("axes", "2 | 3");
    let mode = draw.attr("mode", "- | nearest | bicubic");
    // Before PyTorch had a tricubic mode, it refused one.
    if mode == Attr::Str("bicubic".into()) {
        rank = 2;
    }
    draw.attr("padding_mode", "- | border | reflection");
    let align_corners = draw.attr("align_corners", "- | true | false") == Attr::Bool(true);
    let plane = draw.plane(&format!("plane{rank}d"), rank);
    let levels = "[2, 3, 4] | [1, 1, 1] | [1, 2, 0] | [2, 1, 17] | [1, 9, 7] | [1, 5, 67]";
    let points = drawing::per_axis(draw, "points", levels, rank).sizes(rank);
    let batch = draw.count("batch", "2 | 1 | 0");
    let channels = drawing::channels(draw, &plane).min(17);
    let input_shape = [&[batch, channels], &plane[..]].concat();
    draw.input("input", &input_shape).multiplied();
    let grid_shape = [&[batch], &points[..], &[rank]].concat();
    let coordinates = draw.word(
        "coordinates",
        "inside | around: some points lie outside the image \
        | far: some points lie far outside the image \
        | lattice: the points lie on pixels or halfway between them",
    );
    let data = match coordinates.as_str() {
        "inside" => Data::Within(-1.0, 1.0),
        "around" => Data::Fixed(Recipe::Range(-1.5, 1.5)),
        "far" => Data::Fixed(Recipe::Range(-7.0, 7.0)),
        _ => lattice(draw.seed, numel(&grid_shape), &plane, align_corners),
    };
    draw.input("grid", &grid_shape).data(data);
}

/// Coordinates on pixels and halfway between them, from one before the first to one after the last.
fn lattice(seed: u64, count: usize, plane: &[usize], align_corners: bool) -> Data {
    let stream = Stream::new(seed, "grid");
    let rank = plane.len();
    let coordinate = |i: usize| {
        let size = plane[rank - 1 - i % rank] as f64;
        let pixel = (stream.fraction(i) * (2.0 * size + 3.0)).floor() / 2.0 - 1.0;
        if align_corners {
            2.0 * pixel / (size - 1.0).max(1.0) - 1.0
        } else {
            (2.0 * pixel + 1.0) / size - 1.0
        }
    };
    Data::Values((0..count).map(coordinate).collect())
}
