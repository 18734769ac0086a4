//! Deformable convolution, with torchvision's meaning.

mod geometry;
mod kinks;
mod model;

use super::{conv, drawing};
use crate::ops::check::{self, ArgumentError, invalid};
use crate::ops::draw::{Data, Draw};
use crate::ops::split::Rows;
use crate::ops::{Call, Op, Output, single};
use crate::tensor::generate::Stream;
use crate::tensor::{Recipe, numel};

pub fn ops() -> Vec<Op> {
    let signature = "input: Tensor, offset: Tensor, weight: Tensor, bias: Tensor = none, \
        stride: int[2] = 1, padding: int[2] = 0, dilation: int[2] = 1, mask: Tensor = none";
    let op = Op::new("deform_conv2d", signature, shape, model::model)
        .rows(|_| Rows {
            inputs: &["input", "offset", "mask"],
            axes: 1,
        })
        .kinks(kinks::kinks)
        .recipe(|_, name| (name == "mask").then_some(Recipe::Range(0.0, 1.0)))
        .probe(probe);
    vec![op]
}

fn shape(call: &Call) -> Result<Vec<Output>, ArgumentError> {
    let [input, offset, weight] = ["input", "offset", "weight"].map(|name| call.tensor(name));
    check::rank(input, 4..=4, "[N, C, H, W]")?;
    check::rank(weight, 4..=4, "[filters, C / groups, kH, kW]")?;
    let expected = "[N, 2 * offset groups * kH * kW, outH, outW]";
    check::rank(offset, 4..=4, expected)?;
    check::same_dtype(call, &["offset", "mask"])?;
    let batch = input.shape[0];
    let channels = input.shape[1];
    let per_group = weight.shape[1];
    if per_group == 0 || channels % per_group != 0 {
        let problem =
            format!("groups of {per_group} channels do not divide the input's {channels}");
        let fix = "make the weight's second size C / groups";
        return Err(invalid("weight", problem, fix));
    }
    let groups = (channels / per_group).max(1);
    let window = conv::check_weight(call, channels, groups, "weight")?;
    let with_channels = |count: usize| [&[batch, count], &window.output[..]].concat();

    let taps = numel(&window.kernel);
    let offset_groups = (offset.shape[1] / 2 / taps).max(1);
    let offset_shape = with_channels(taps.saturating_mul(2 * offset_groups));
    check::shape(call, "offset", &offset_shape)?;
    let mask_shape = with_channels(taps.saturating_mul(offset_groups));
    check::shape(call, "mask", &mask_shape)?;
    if channels % offset_groups != 0 {
        let problem =
            format!("{offset_groups} offset groups do not divide the {channels} input channels");
        let fix = "make the channels a multiple of the offset groups";
        return Err(invalid("offset", problem, fix));
    }
    single(call, &with_channels(weight.shape[0]))
}

fn probe(draw: &mut Draw) {
    let mut layer = conv::DrawnLayer::new(draw, 2, 60_000);
    let stride = conv::STRIDE.draw(draw, 2);
    let padding = conv::PADDING.draw(draw, 2);
    let dilation = conv::DILATION.draw(draw, 2);
    if numel(&layer.plane) * numel(&layer.kernel) > 70_000 {
        layer.kernel = vec![1, 1];
    }
    drawing::make_room(&mut layer.plane, &layer.kernel, &padding, &dilation);
    let [height, width] = [0, 1].map(|axis| {
        let extent = dilation[axis] * (layer.kernel[axis] - 1) + 1;
        (layer.plane[axis] + 2 * padding[axis] - extent) / stride[axis] + 1
    });
    let room = (70_000 / numel(&layer.plane)).max(1);
    let batch = draw.count("batch", "2 | 1 | 0 | 3").min(room);
    let mut offset_groups = draw.count("offset groups", "1 | 2 | 3");
    if !layer.channels().is_multiple_of(offset_groups) {
        offset_groups = 1;
    }
    let samples = offset_groups * numel(&layer.kernel);
    let offset_shape = [batch, 2 * samples, height, width];
    let offsets = draw_offsets(draw, numel(&offset_shape));
    let input_shape = [batch, layer.channels(), layer.plane[0], layer.plane[1]];
    draw.input("input", &input_shape).multiplied();
    draw.input("offset", &offset_shape).data(offsets);
    draw.input("weight", &layer.weight_shape());
    draw.optional("bias", &[layer.filters()]);
    if let Some(mask) = draw.optional("mask", &[batch, samples, height, width]) {
        mask.data(Data::Within(0.0, 1.0));
    }
}

fn draw_offsets(draw: &mut Draw, count: usize) -> Data {
    let kind = draw.word(
        "offsets",
        "near | small: the offsets are tiny | far: the offsets reach far \
        | zero: the offsets are 0 | lattice: the samples lie on pixels or halfway between them",
    );
    match kind.as_str() {
        "near" => Data::Fixed(Recipe::Range(-2.0, 2.0)),
        "small" => Data::Fixed(Recipe::Normal(0.0, 0.01)),
        "far" => Data::Fixed(Recipe::Range(-12.0, 12.0)),
        "zero" => Data::Fixed(Recipe::Constant(0.0)),
        // On pixels and halfway between them.
        _ => {
            let stream = Stream::new(draw.seed, "offset");
            let offset = |i| (4.0 * stream.signed(i)).round() / 2.0;
            Data::Values((0..count).map(offset).collect())
        }
    }
}
