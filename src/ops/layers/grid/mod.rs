//! Sampling at the coordinates that a grid gives.

mod model;
mod sampler;

use super::{planes, pool};
use crate::ops::check::{self, ArgumentError, invalid};
use crate::ops::draw::{Data, Draw};
use crate::ops::split::Rows;
use crate::ops::{Attr, Call, Op, Output, single};
use crate::tensor::generate::Stream;
use crate::tensor::{Recipe, numel};

pub fn ops() -> Vec<Op> {
    let signature = "input: Tensor, grid: Tensor, mode: bilinear | nearest | bicubic = bilinear, \
        padding_mode: zeros | border | reflection = zeros, align_corners: bool = none";
    vec![Op {
        recipe: |_, name| (name == "grid").then_some(Recipe::Range(-1.2, 1.2)),
        ..Op::new("grid_sample", signature, shape, |context| {
            Ok(model::model(context))
        })
        .rows(|_| Rows {
            inputs: &["input", "grid"],
            axes: 1,
        })
        .kinks(model::kinks)
        .probe(probe)
    }]
}

fn shape(call: &Call) -> Result<Vec<Output>, ArgumentError> {
    let (input, grid) = (call.first(), call.tensor("grid"));
    check::rank(input, 4..=5, "[N, C, H, W] or [N, C, D, H, W]")?;
    let count = input.rank() - 2;
    let outer = planes(call, count)?;
    if grid.rank() != input.rank() {
        let problem = format!("a grid of {:?} cannot sample {:?}", grid.shape, input.shape);
        let fix = "give it the shape [N, outH, outW, 2], or [N, outD, outH, outW, 3] for a volume";
        return Err(invalid("grid", problem, fix));
    }
    let plane = &grid.shape[1..=count];
    check::shape(call, "grid", &[&outer[..1], plane, &[count]].concat())?;
    check::same_dtype(call, &["grid"])?;
    single(call, &[outer, plane].concat())
}

fn probe(draw: &mut Draw) {
    let rank = draw.count("axes", "2 | 3");
    let mode = draw.attr("mode", "- | nearest | bicubic");
    // Before PyTorch had a tricubic mode, it refused one.
    let rank = if mode == Attr::Str("bicubic".into()) {
        2
    } else {
        rank
    };
    draw.attr("padding_mode", "- | border | reflection");
    let align = draw.attr("align_corners", "- | true | false") == Attr::Bool(true);
    let plane = draw.plane(&format!("plane{rank}d"), rank);
    let levels = "[2, 3, 4] | [1, 1, 1] | [1, 2, 0] | [2, 1, 17] | [1, 9, 7] | [1, 5, 67]";
    let points = super::window::per_axis(draw, "points", levels, rank).sizes(rank);
    let batch = draw.count("batch", "2 | 1 | 0");
    let channels = pool::draw_channels(draw, &plane).min(17);
    draw.input("input", &[&[batch, channels], &plane[..]].concat())
        .multiplied();
    let shape = [&[batch], &points[..], &[rank]].concat();
    let data = match draw
        .word("coordinates", "inside | around | far | lattice")
        .as_str()
    {
        "inside" => Data::Within(-1.0, 1.0),
        "around" => Data::Fixed(Recipe::Range(-1.5, 1.5)),
        "far" => Data::Fixed(Recipe::Range(-7.0, 7.0)),
        // On pixels and halfway between them, from one before the first to one after the last.
        _ => {
            let stream = Stream::new(draw.seed, "grid");
            let point = |i: usize| {
                let size = plane[rank - 1 - i % rank] as f64;
                let at = (stream.fraction(i) * (2.0 * size + 3.0)).floor() / 2.0 - 1.0;
                if align {
                    2.0 * at / (size - 1.0).max(1.0) - 1.0
                } else {
                    (2.0 * at + 1.0) / size - 1.0
                }
            };
            Data::Values((0..numel(&shape)).map(point).collect())
        }
    };
    draw.input("grid", &shape).data(data);
}
