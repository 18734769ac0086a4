//! Deformable convolution, with torchvision's meaning.

use rayon::prelude::*;

use super::window::{self, Window};
use super::{checked, conv};
use crate::ops::bound::linear::map_floats;
use crate::ops::bound::{Arith, Bounds, Errors, ModelContext, NO_VERDICT};
use crate::ops::check::{self, ArgumentError, invalid};
use crate::ops::draw::{Data, Draw};
use crate::ops::kinks::{Accepted, Query};
use crate::ops::split::Rows;
use crate::ops::{Call, Op, Output, single};
use crate::protocol::CallError;
use crate::tensor::generate::Stream;
use crate::tensor::{Recipe, Tensor, numel, shape};

pub fn ops() -> Vec<Op> {
    let signature = "input: Tensor, offset: Tensor, weight: Tensor, bias: Tensor = none, \
        stride: int[2] = 1, padding: int[2] = 0, dilation: int[2] = 1, mask: Tensor = none";
    vec![Op {
        recipe: |_, name| (name == "mask").then_some(Recipe::Range(0.0, 1.0)),
        ..Op::new("deform_conv2d", signature, outputs, model)
            .rows(|_| Rows {
                inputs: &["input", "offset", "mask"],
                axes: 1,
            })
            .kinks(kinks)
            .probe(probe)
    }]
}

fn outputs(call: &Call) -> Result<Vec<Output>, ArgumentError> {
    let (input, offset, weight) = (call.first(), call.tensor("offset"), call.tensor("weight"));
    check::rank(input, 4..=4, "[N, C, H, W]")?;
    check::rank(weight, 4..=4, "[filters, C / groups, kH, kW]")?;
    check::rank(
        offset,
        4..=4,
        "[N, 2 * offset groups * kH * kW, outH, outW]",
    )?;
    check::same_dtype(call, &["offset", "mask"])?;
    let (batch, channels) = (input.shape[0], input.shape[1]);
    if weight.shape[1] == 0 || channels % weight.shape[1] != 0 {
        let problem = format!(
            "groups of {} channels do not divide the input's {channels}",
            weight.shape[1]
        );
        return Err(invalid(
            "weight",
            problem,
            "make the weight's second size C / groups",
        ));
    }
    let (filters, window) = conv::filters(
        call,
        channels,
        (channels / weight.shape[1]).max(1),
        "weight",
    )?;
    let taps = numel(&window.kernel);
    let groups = (offset.shape[1] / 2 / taps).max(1);
    let per_tap = |count: usize| {
        [
            &[batch, taps.saturating_mul(count * groups)],
            &window.output[..],
        ]
        .concat()
    };
    check::shape(call, "offset", &per_tap(2))?;
    check::shape(call, "mask", &per_tap(1))?;
    if channels % groups != 0 {
        let problem = format!("{groups} offset groups do not divide the {channels} input channels");
        return Err(invalid(
            "offset",
            problem,
            "make the channels a multiple of the offset groups",
        ));
    }
    single(call, &[&[batch, filters], &window.output[..]].concat())
}

fn window(call: &Call) -> Window {
    checked(Window::new(
        call,
        &call.tensor("weight").shape[2..],
        "weight",
    ))
}

/// A rounded coordinate shifts weight between a sample's four corners, however small their own
/// weights are. So the sizes of terms are taken with every sample at the middle of its cell,
/// where four times the sample is the sum of its corners.
fn model(context: &mut ModelContext) -> Result<Bounds, CallError> {
    let (linear, window) = (conv::linear(context.call), window(context.call));
    let offset = &context.inputs["offset"];
    let mut inputs = map_floats(context.inputs, |tensor| tensor.map(|_, x| x.abs()));
    inputs["offset"] = offset.map(|_, x| x.floor() + 0.5);
    inputs["input"] = inputs["input"].map(|_, x| 4.0 * x);
    let upstream = context.upstream.map(|tensor| tensor.map(|_, g| g.abs()));
    let mut sizes = (context.rerun)(context.call, &inputs, upstream.as_ref())?;
    if let Some(grad) = sizes.grads.get_mut("input") {
        *grad = grad.map(|_, size| 4.0 * size);
    }
    if let Some(grad) = sizes.grads.get_mut("offset") {
        *grad = slope_sizes(context.call, &window, &inputs, upstream.as_ref());
    }
    let mut bounds = linear.bounds(context, &sizes);
    let extent = window
        .input
        .iter()
        .zip(&window.padding)
        .map(|(size, pad)| size + pad + 1)
        .max();
    let widen = |errors: &mut Errors, sizes: &Tensor, of: Option<&str>| {
        let (texture, root) = (
            linear.texture(context, of),
            (errors.traits.length as f64).sqrt(),
        );
        let surviving = (4.0 / root + texture.coherence()).min(1.0);
        let factor = 0.5 * extent.unwrap_or(1) as f64 * surviving;
        for (error, size) in errors.work.iter_mut().zip(&*sizes.values()) {
            *error += factor * size;
        }
        // Samples may be stored before the product, as an im2col buffer is.
        errors.stored.resize(sizes.len(), 0.0);
        for (error, size) in errors.stored.iter_mut().zip(&*sizes.values()) {
            *error += 0.5 * surviving * size;
        }
        errors.traits.independent = false;
    };
    widen(&mut bounds.outputs[0], &sizes.outputs[0], None);
    for (name, errors) in bounds.grads.iter_mut().filter(|(name, _)| *name != "bias") {
        widen(errors, &sizes.grads[name], Some(name));
    }
    linear.inherit(context, &mut bounds)?;
    waive(context, &window, &sizes.outputs[0], &mut bounds);
    Ok(bounds)
}

/// Takes the verdict off what depends on the side of a pixel that a sample is seen on.
fn waive(context: &ModelContext, window: &Window, sizes: &Tensor, bounds: &mut Bounds) {
    let (geometry, offsets) = (
        Geometry::new(context.call, window),
        context.input("offset").values,
    );
    let is_on_pixel = |index: usize| {
        let (sample, axis) = geometry.sample(index, &offsets);
        let at = sample.at[axis];
        (at - at.round()).abs() <= reach(context.arith, at, offsets[index])
    };
    // A chain is not asked about its kinks.
    if let Some(grad) = bounds
        .grads
        .get_mut("offset")
        .filter(|_| context.margin.is_some())
    {
        let kinks = grad
            .work
            .par_iter_mut()
            .enumerate()
            .filter(|(index, _)| is_on_pixel(*index));
        kinks.for_each(|(_, error)| *error = NO_VERDICT);
    }
    // A kernel may skip a corner of no weight, and may blend by differences, which turn an
    // infinity into NaN.
    let x = context.input("input").values;
    let has_nan = x.iter().any(|x| x.is_nan());
    if x.iter().any(|x| x.is_infinite()) || (has_nan && (0..offsets.len()).any(is_on_pixel)) {
        let reached = bounds.outputs[0]
            .work
            .iter_mut()
            .zip(sizes.values().into_owned());
        reached
            .filter(|(_, size)| !size.is_finite())
            .for_each(|(error, _)| *error = NO_VERDICT);
    }
}

/// How far rounding may move a coordinate that has this offset in it.
fn reach(arith: Arith, at: f64, offset: f64) -> f64 {
    4.0 * arith.working.unit * (at.abs() + offset.abs() + 1.0)
}

/// One sampling position: an element of `offset`, less the choice between its two coordinates.
struct Sample {
    batch: usize,
    group: usize,
    tap: usize,
    cell: usize,
    /// The row and the column that are sampled.
    at: [f64; 2],
}

struct Geometry<'a> {
    window: &'a Window,
    input: &'a [usize],
    weight: &'a [usize],
    offset: &'a [usize],
}

impl<'a> Geometry<'a> {
    fn new(call: &'a Call, window: &'a Window) -> Self {
        let shape = |name| &call.tensor(name).shape[..];
        Self {
            window,
            input: shape("input"),
            weight: shape("weight"),
            offset: shape("offset"),
        }
    }

    /// The sample that an element of `offset` moves, and the axis along which it does.
    fn sample(&self, index: usize, offsets: &[f64]) -> (Sample, usize) {
        let (window, cells) = (self.window, numel(&self.window.output));
        let place = shape::coordinates(index, self.offset);
        let (axis, taps) = (place[1] % 2, numel(&window.kernel));
        let (group, tap) = (place[1] / 2 / taps, place[1] / 2 % taps);
        let at = [(0, tap / window.kernel[1]), (1, tap % window.kernel[1])].map(|(along, step)| {
            let base = place[2 + along] * window.stride[along] + step * window.dilation[along];
            base as f64 - window.padding[along] as f64
                + offsets[index - axis * cells + along * cells]
        });
        (
            Sample {
                batch: place[0],
                group,
                tap,
                cell: index % cells,
                at,
            },
            axis,
        )
    }

    /// The input channels that a sample reads.
    fn channels(&self, sample: &Sample) -> std::ops::Range<usize> {
        let count = self.input[1] / (self.offset[1] / 2 / numel(&self.window.kernel));
        sample.group * count..(sample.group + 1) * count
    }

    fn pixel(&self, x: &[f64], sample: &Sample, channel: usize, [row, column]: [f64; 2]) -> f64 {
        let (height, width) = (self.input[2], self.input[3]);
        match (0.0..height as f64).contains(&row) && (0.0..width as f64).contains(&column) {
            true => {
                x[((sample.batch * self.input[1] + channel) * height + row as usize) * width
                    + column as usize]
            }
            false => 0.0,
        }
    }

    /// The filters that read a channel.
    fn filters(&self, channel: usize) -> std::ops::Range<usize> {
        let count = self.weight[0] / (self.input[1] / self.weight[1]);
        channel / self.weight[1] * count..(channel / self.weight[1] + 1) * count
    }

    fn weight_index(&self, filter: usize, channel: usize, tap: usize) -> usize {
        (filter * self.weight[1] + channel % self.weight[1]) * numel(&self.window.kernel) + tap
    }

    fn output_index(&self, sample: &Sample, filter: usize) -> usize {
        (sample.batch * self.weight[0] + filter) * numel(&self.window.output) + sample.cell
    }

    fn mask(&self, mask: Option<&[f64]>, index: usize) -> f64 {
        let cells = numel(&self.window.output);
        mask.map_or(1.0, |mask| mask[index / cells / 2 * cells + index % cells])
    }
}

/// Bounds the summed sizes of the terms in each offset's gradient, by Cauchy and Schwarz.
/// `inputs` holds sizes, with the input multiplied by four.
fn slope_sizes(
    call: &Call,
    window: &Window,
    inputs: &crate::ops::bound::Tensors,
    upstream: Option<&Tensor>,
) -> Tensor {
    let geometry = Geometry::new(call, window);
    let [x, offsets, weight] = ["input", "offset", "weight"].map(|name| inputs[name].values());
    let (mask, g) = (
        inputs.get("mask").map(Tensor::values),
        upstream.map(Tensor::values).unwrap_or_default(),
    );
    let taps = numel(&window.kernel);
    let norm = |values: &mut dyn Iterator<Item = f64>| values.map(|v| v * v).sum::<f64>().sqrt();
    let weight_norms: Vec<_> = (0..geometry.input[1] * taps)
        .map(|i| {
            norm(
                &mut geometry
                    .filters(i / taps)
                    .map(|f| weight[geometry.weight_index(f, i / taps, i % taps)]),
            )
        })
        .collect();
    inputs["offset"].map(|index, _| {
        let (sample, _) = geometry.sample(index, &offsets);
        let [row, column] = sample.at.map(f64::floor);
        let (mut total, mut upstream_norm) = (0.0, (usize::MAX, 0.0));
        for channel in geometry.channels(&sample) {
            let filters = geometry.filters(channel);
            if upstream_norm.0 != filters.start {
                upstream_norm = (
                    filters.start,
                    norm(&mut filters.map(|f| g[geometry.output_index(&sample, f)])),
                );
            }
            let corners = [
                [row, column],
                [row, column + 1.0],
                [row + 1.0, column],
                [row + 1.0, column + 1.0],
            ];
            let sample_size: f64 = corners
                .iter()
                .map(|&at| geometry.pixel(&x, &sample, channel, at))
                .sum();
            total +=
                0.25 * sample_size * weight_norms[channel * taps + sample.tap] * upstream_norm.1;
        }
        total * geometry.mask(mask.as_deref(), index)
    })
}

/// At an integer coordinate, or within rounding of one, a sample has a slope on either side, and
/// anything between them is right. At the edge of the image, so is zero.
fn kinks(query: &Query) -> Accepted {
    let Some(g) = query
        .upstream()
        .filter(|_| query.tensor.is_gradient_of("offset"))
    else {
        return Accepted::default();
    };
    let window = window(query.call);
    let geometry = Geometry::new(query.call, &window);
    let tensors = ["input", "offset", "weight"].map(|name| query.input(name).widened());
    let [x, offsets, weight] = tensors.each_ref().map(Tensor::values);
    let mask = query
        .call
        .optional("mask")
        .map(|_| query.input("mask").view().to_values());
    let (g, arith) = (g.view().to_values(), Arith::of(query.got.dtype));
    let accept = |&index: &usize| {
        let (sample, axis) = geometry.sample(index, &offsets);
        let edge = sample.at[axis].round();
        let reach = reach(arith, edge, offsets[index]);
        if (sample.at[axis] - edge).abs() > reach {
            return None;
        }
        let (across, mut slopes, mut size) = (sample.at[1 - axis], [0.0; 2], 0.0);
        for channel in geometry.channels(&sample) {
            let term = |f| {
                g[geometry.output_index(&sample, f)]
                    * weight[geometry.weight_index(f, channel, sample.tap)]
            };
            let pull = geometry.filters(channel).map(term).sum::<f64>()
                * geometry.mask(mask.as_deref(), index);
            let line = |along: f64| {
                let pixel = |other| {
                    geometry.pixel(
                        &x,
                        &sample,
                        channel,
                        if axis == 0 {
                            [along, other]
                        } else {
                            [other, along]
                        },
                    )
                };
                let share = across - across.floor();
                pixel(across.floor()) * (1.0 - share) + pixel(across.floor() + 1.0) * share
            };
            let [before, here, after] = [edge - 1.0, edge, edge + 1.0].map(line);
            slopes = [
                slopes[0] + pull * (here - before),
                slopes[1] + pull * (after - here),
            ];
            size = libm::hypot(size, pull * (before.abs() + here.abs() + after.abs()));
        }
        let slack = size * (4.0 * arith.storage.unit + 8.0 * reach);
        let (least, most) = (
            slopes[0].min(slopes[1]) - slack,
            slopes[0].max(slopes[1]) + slack,
        );
        Some((index, query.got.at(index).max(least).min(most)))
    };
    Accepted {
        values: query.wrong.par_iter().filter_map(accept).collect(),
        note: None,
    }
}

fn probe(draw: &mut Draw) {
    let mut layer = conv::Layer::draw(draw, 2, 60_000);
    let stride = window::draw_sizes(draw, conv::STRIDES, 2, 1);
    let padding = window::draw_sizes(draw, conv::PADDINGS, 2, 0);
    let dilation = window::draw_sizes(draw, conv::DILATIONS, 2, 1);
    if numel(&layer.plane) * numel(&layer.kernel) > 70_000 {
        layer.kernel = vec![1, 1];
    }
    window::make_room(&mut layer.plane, &layer.kernel, &padding, &dilation);
    let conv::Layer {
        plane,
        kernel,
        groups,
        channels,
        filters,
    } = layer;
    let output = [0, 1].map(|axis| {
        (plane[axis] + 2 * padding[axis] - dilation[axis] * (kernel[axis] - 1) - 1) / stride[axis]
            + 1
    });
    let batch = draw
        .count("batch", "2 | 1 | 0 | 3")
        .min((70_000 / numel(&plane)).max(1));
    let wanted = draw.count("offset groups", "1 | 2 | 3");
    let sets = if (groups * channels).is_multiple_of(wanted) {
        wanted
    } else {
        1
    };
    let per_tap = |count: usize| [batch, count * sets * numel(&kernel), output[0], output[1]];
    let stream = Stream::new(draw.seed, "offset");
    let offsets = match draw
        .word("offsets", "near | small | far | zero | lattice")
        .as_str()
    {
        "near" => Data::Fixed(Recipe::Range(-2.0, 2.0)),
        "small" => Data::Fixed(Recipe::Normal(0.0, 0.01)),
        "far" => Data::Fixed(Recipe::Range(-12.0, 12.0)),
        "zero" => Data::Fixed(Recipe::Constant(0.0)),
        _ => Data::Values(
            (0..numel(&per_tap(2)))
                .map(|i| (4.0 * stream.signed(i)).round() / 2.0)
                .collect(),
        ),
    };
    draw.input("input", &[batch, groups * channels, plane[0], plane[1]])
        .multiplied();
    draw.input("offset", &per_tap(2)).data(offsets);
    draw.input(
        "weight",
        &[groups * filters, channels, kernel[0], kernel[1]],
    );
    draw.optional("bias", &[groups * filters]);
    if let Some(mask) = draw.optional("mask", &per_tap(1)) {
        mask.data(Data::Within(0.0, 1.0));
    }
}
