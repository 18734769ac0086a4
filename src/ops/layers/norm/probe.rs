//! The cases that `opcheck probe` tries for the normalisations.

use super::ChannelNorm;
use crate::ops::Attr;
use crate::ops::draw::{Data, Draw, Size};
use crate::tensor::numel;

pub fn channels(draw: &mut Draw, norm: ChannelNorm) {
    let mut shape = draw_image(draw, 1);
    // PyTorch's instance norm has no backward pass for an empty batch.
    if norm == ChannelNorm::Instance {
        shape[0] = shape[0].max(1);
    }
    draw.input("input", &shape).multiplied();
    let statistics = draw.word("statistics", "measured | tracked | running");
    let measures = statistics != "running";
    let measures_by_default = norm == ChannelNorm::Instance;
    if measures != measures_by_default {
        draw.set(norm.measuring_flag(), Attr::Bool(measures));
    }
    let per_channel = &shape[1..2];
    if statistics != "measured" {
        draw.input("running_mean", per_channel);
        draw.input("running_var", per_channel)
            .data(Data::Within(0.0, 2.0));
    }
    if statistics == "tracked" {
        draw.attr("momentum", "- | 0.7 | 1.0 | 0.0");
    }
    draw_parameters(draw, &["weight", "bias"], per_channel);
}

pub fn groups(draw: &mut Draw) {
    let groups = draw.attr("num_groups", "2 | 1 | 3 | 32").sizes(1)[0];
    let shape = draw_image(draw, groups);
    draw.input("input", &shape).multiplied();
    draw_parameters(draw, &["weight", "bias"], &shape[1..2]);
}

/// The probe of a norm over trailing axes, which has these optional `parameters`.
pub fn trailing(draw: &mut Draw, parameters: &[&str]) {
    let length = draw.size("length", Size::Long);
    let levels = "[2] | [] | [1] | [0] | [2, 3] | [67] | [4099]";
    let mut outer = draw.choose("rows", levels).sizes(1);
    if let Some(rows) = outer.last_mut() {
        let room = (40_000 / length.max(1)).max(1);
        *rows = room.min(*rows);
    }
    let normalized = match draw.count("normalized axes", "1 | 2 | 3") {
        1 => vec![length],
        2 => vec![3, length.div_ceil(3)],
        _ => vec![2, length.div_ceil(4), 2],
    };
    let shape = [&outer[..], &normalized].concat();
    draw.input("input", &shape).multiplied();
    draw.set("normalized_shape", Attr::of_sizes(&normalized));
    draw_parameters(draw, parameters, &normalized);
}

/// A shape `[N, C, ...]`, with `groups` times as many channels as are chosen.
fn draw_image(draw: &mut Draw, groups: usize) -> Vec<usize> {
    let levels = "[4, 5] | [] | [1] | [2] | [67] | [4099] | [1, 1] | [8, 8] | [9, 17] | [33, 15] \
        | [64, 64] | [96, 96] | [259, 257] | [3, 4, 5] | [17, 16, 15]";
    let plane = draw.choose("plane", levels).sizes(1);
    let room = (40_000 / numel(&plane) / groups).max(1);
    let channels = draw
        .count("channels", "2 | 1 | 3 | 8 | 17 | 33 | 65")
        .min(room);
    let batch = draw
        .count("batch", "2 | 1 | 0 | 3 | 9 | 300")
        .min((room / channels).max(2));
    [&[batch, groups * channels], &plane[..]].concat()
}

fn draw_parameters(draw: &mut Draw, names: &[&str], shape: &[usize]) {
    for name in names {
        draw.optional(name, shape);
    }
    draw.attr("eps", "- | 0.1 | 1e-8");
}
