//! Convolutions, plain and transposed.

use super::window::{self, Window};
use super::{axis_names, planes};
use crate::ops::bound::linear::Linear;
use crate::ops::bound::{Bounds, ModelContext};
use crate::ops::check::{self, ArgumentError, invalid};
use crate::ops::draw::Draw;
use crate::ops::split::Rows;
use crate::ops::{Attr, Call, Op, Output, single};
use crate::protocol::CallError;
use crate::tensor::numel;

macro_rules! pair {
    ($plain:literal, $transposed:literal, $rank:literal) => {{
        let plain = concat!(
            "input: Tensor, weight: Tensor, bias: Tensor = none, ",
            concat!(
                "stride: int[",
                $rank,
                "] = 1, padding: int[",
                $rank,
                "] | same | valid = 0, "
            ),
            concat!("dilation: int[", $rank, "] = 1, groups: int = 1"),
        );
        let transposed = concat!(
            "input: Tensor, weight: Tensor, bias: Tensor = none, ",
            concat!(
                "stride: int[",
                $rank,
                "] = 1, padding: int[",
                $rank,
                "] = 0, "
            ),
            concat!("output_padding: int[", $rank, "] = 0, groups: int = 1, "),
            concat!("dilation: int[", $rank, "] = 1"),
        );
        [
            Op::new($plain, plain, shape, model).probe(|draw| probe(draw, $rank)),
            Op::new($transposed, transposed, transposed_shape, transposed_model)
                .probe(|draw| transposed_probe(draw, $rank)),
        ]
    }};
}

pub fn ops() -> Vec<Op> {
    let pairs = [
        pair!("conv1d", "conv_transpose1d", 1),
        pair!("conv2d", "conv_transpose2d", 2),
        pair!("conv3d", "conv_transpose3d", 3),
    ];
    let batch = |call: &Call| Rows::of_input(call.first().rank() - spatial(call) - 1);
    pairs
        .into_iter()
        .flatten()
        .map(|op| op.rows(batch))
        .collect()
}

/// The number of spatial axes.
fn spatial(call: &Call) -> usize {
    call.ints("stride").len()
}

fn shape(call: &Call) -> Result<Vec<Output>, ArgumentError> {
    let outer = planes(call, spatial(call))?;
    let groups = check::at_least(call, "groups", 1)?[0];
    let (batch, channels) = outer.split_at(outer.len() - 1);
    let (filters, window) = filters(call, channels[0], groups, "groups")?;
    single(call, &[batch, &[filters], &window.output].concat())
}

fn divides(groups: usize, count: usize, what: &str, source: &str) -> Result<(), ArgumentError> {
    if count == 0 {
        return Err(invalid(
            "weight",
            format!("there are no {what}"),
            "give at least one",
        ));
    }
    if count.is_multiple_of(groups) {
        return Ok(());
    }
    let problem = format!("{groups} groups do not divide the {count} {what}");
    Err(invalid(
        source,
        problem,
        format!("make the {what} a multiple of the groups"),
    ))
}

/// Checks the weight's rank and dtype, and gives the kernel. `leading` names its first two axes.
fn kernel<'a>(call: &'a Call, leading: &str) -> Result<&'a [usize], ArgumentError> {
    let (weight, count) = (call.tensor("weight"), spatial(call));
    check::rank(
        weight,
        count + 2..=count + 2,
        &format!("[{leading}, {}]", axis_names(count, "k")),
    )?;
    check::same_dtype(call, &["weight", "bias"])?;
    Ok(&weight.shape[2..])
}

/// Checks the weight and bias of a convolution over `channels`, and gives the number of filters.
/// Channels that `groups` does not divide are blamed on the parameter `source`.
pub fn filters(
    call: &Call,
    channels: usize,
    groups: usize,
    source: &str,
) -> Result<(usize, Window), ArgumentError> {
    let kernel = kernel(call, "filters, C / groups")?;
    let filters = call.tensor("weight").shape[0];
    divides(groups, channels, "input channels", source)?;
    divides(groups, filters, "filters", source)?;
    check::shape(
        call,
        "weight",
        &[&[filters, channels / groups], kernel].concat(),
    )?;
    check::shape(call, "bias", &[filters])?;
    Ok((filters, Window::new(call, kernel, "weight")?))
}

fn transposed_shape(call: &Call) -> Result<Vec<Output>, ArgumentError> {
    let outer = planes(call, spatial(call))?;
    let groups = check::at_least(call, "groups", 1)?[0];
    let (batch, channels) = outer.split_at(outer.len() - 1);
    let (kernel, weight) = (
        kernel(call, "C, filters / groups")?,
        &call.tensor("weight").shape,
    );
    divides(groups, channels[0], "input channels", "groups")?;
    check::shape(call, "weight", &[channels, &weight[1..]].concat())?;
    if weight.contains(&0) {
        return Err(invalid(
            "weight",
            "the weight is empty",
            "make every size at least 1",
        ));
    }
    let filters = weight[1].saturating_mul(groups);
    check::shape(call, "bias", &[filters])?;
    let [stride, dilation] = ["stride", "dilation"].map(|name| check::at_least(call, name, 1));
    let [padding, extra] = ["padding", "output_padding"].map(|name| check::at_least(call, name, 0));
    let (stride, dilation, padding, extra) = (stride?, dilation?, padding?, extra?);
    let mut shape = [batch, &[filters]].concat();
    for (axis, size) in call.first().shape[outer.len()..].iter().enumerate() {
        let limit = stride[axis].max(dilation[axis]);
        if extra[axis] >= limit {
            let problem = format!("{} is not below the stride or the dilation", extra[axis]);
            return Err(invalid(
                "output_padding",
                problem,
                format!("use less than {limit}"),
            ));
        }
        let full = (size - 1)
            .saturating_mul(stride[axis])
            .saturating_add(dilation[axis].saturating_mul(kernel[axis] - 1))
            .saturating_add(extra[axis] + 1);
        if full <= 2 * padding[axis] {
            let problem = format!("padding {padding:?} crops away all {full} outputs of an axis");
            return Err(invalid(
                "padding",
                problem,
                format!("use at most {}", (full - 1) / 2),
            ));
        }
        shape.push(full - 2 * padding[axis]);
    }
    single(call, &shape)
}

pub fn linear(call: &Call) -> Linear {
    let weight = &call.tensor("weight").shape;
    let mut spread = vec![1; weight.len() - 1];
    spread[0] = call.optional("bias").map_or(1, |bias| bias.len());
    Linear {
        factors: &["input", "weight", "mask"],
        length: numel(&weight[1..]),
        addend: Some(("bias", spread)),
        ..Linear::default()
    }
}

/// As im2col does it, the result named `spread` is added up tap by tap, and the gradients of the
/// parameters sample by sample.
fn staged(context: &ModelContext, spread: &'static str) -> Vec<(&'static str, usize)> {
    let (input, count) = (context.whole.first(), spatial(context.call));
    let samples = numel(&input.shape[..input.rank() - count - 1]);
    let taps = numel(&context.call.tensor("weight").shape[2..]);
    let parts = [(spread, taps), ("weight", samples), ("bias", samples)];
    parts.into_iter().filter(|&(_, parts)| parts > 1).collect()
}

fn model(context: &mut ModelContext) -> Result<Bounds, CallError> {
    Linear {
        staged: staged(context, "input"),
        ..linear(context.call)
    }
    .model(context)
}

fn transposed_model(context: &mut ModelContext) -> Result<Bounds, CallError> {
    let weight = &context.call.tensor("weight").shape;
    let length = weight[0] / context.call.int("groups") as usize * numel(&weight[2..]);
    Linear {
        length,
        staged: staged(context, "output"),
        ..linear(context.call)
    }
    .model(context)
}

/// The tensors of a probe case, before the attributes that decide whether the kernel fits.
pub struct Layer {
    pub plane: Vec<usize>,
    pub kernel: Vec<usize>,
    pub groups: usize,
    /// Per group.
    pub channels: usize,
    pub filters: usize,
}

impl Layer {
    /// Sizes give way to one another, so that a plane takes about `budget` products at most.
    pub fn draw(draw: &mut Draw, rank: usize, budget: usize) -> Self {
        let plane = draw.plane("plane", rank);
        let levels = "2 | 1 | 3 | [1, 3, 2] | [2, 1, 4] | [1, 5, 5] | [1, 2, 7]";
        let kernel = window::per_axis(draw, "kernel", levels, rank).sizes(rank);
        let mut room = (budget / numel(&plane) / numel(&kernel)).min(30_000 / numel(&plane));
        let mut fit = |wanted: usize| {
            let size = wanted.min(room).max(1);
            room /= size;
            size
        };
        let groups = fit(draw.count("groups", "1 | 2 | 3 | 8"));
        let channels = fit(draw.count("channels", "2 | 1 | 3 | 8 | 17 | 33 | 64 | 257"));
        let filters = fit(draw.count("filters", "2 | 1 | 3 | 8 | 17 | 65"));
        Self {
            plane,
            kernel,
            groups,
            channels,
            filters,
        }
    }

    fn finish(self, draw: &mut Draw, leading: [usize; 2]) {
        if self.groups > 1 {
            draw.set("groups", Attr::Int(self.groups as i64));
        }
        let outer = window::draw_outer(draw, self.groups * self.channels);
        draw.input("input", &[outer, self.plane].concat())
            .multiplied();
        draw.input("weight", &[&leading, &self.kernel[..]].concat());
        draw.optional("bias", &[self.groups * self.filters]);
    }
}

pub const STRIDES: (&str, &str) = ("stride", "- | 2 | 3 | [3, 2, 1] | [1, 1, 2]");
pub const PADDINGS: (&str, &str) = ("padding", "- | 1 | 3 | [1, 0, 2] | [0, 2, 1]");
pub const DILATIONS: (&str, &str) = ("dilation", "- | 2 | [2, 1, 3]");

fn probe(draw: &mut Draw, rank: usize) {
    let mut layer = Layer::draw(draw, rank, 500_000);
    let levels = format!("{} | same | valid", PADDINGS.1);
    let padding = window::draw_sizes(draw, ("padding", &levels), rank, 0);
    if draw.attrs.get("padding") != Some(&Attr::Str("same".into())) {
        window::draw_sizes(draw, STRIDES, rank, 1);
    }
    let dilation = window::draw_sizes(draw, DILATIONS, rank, 1);
    window::make_room(&mut layer.plane, &layer.kernel, &padding, &dilation);
    let leading = [layer.groups * layer.filters, layer.channels];
    layer.finish(draw, leading);
}

fn transposed_probe(draw: &mut Draw, rank: usize) {
    let mut layer = Layer::draw(draw, rank, 300_000);
    let stride = window::draw_sizes(draw, STRIDES, rank, 1);
    let padding = window::draw_sizes(draw, PADDINGS, rank, 0);
    let dilation = window::draw_sizes(draw, DILATIONS, rank, 1);
    let wanted = window::per_axis(draw, "output_padding", "0 | 1 | [1, 0, 2]", rank).sizes(rank);
    let extra: Vec<_> = (0..rank)
        .map(|axis| wanted[axis].min(stride[axis].max(dilation[axis]) - 1))
        .collect();
    if extra.iter().any(|&size| size > 0) {
        draw.set("output_padding", Attr::of_sizes(&extra));
    }
    let is_large = numel(&layer.plane) > 4096;
    for (axis, size) in layer.plane.iter_mut().enumerate() {
        // On a large plane it is the output that has the chosen size.
        let shrunk = if is_large {
            size.div_ceil(stride[axis])
        } else {
            *size
        };
        let cropped = (2 * padding[axis]).saturating_sub(dilation[axis] * (layer.kernel[axis] - 1));
        *size = shrunk.max(cropped.div_ceil(stride[axis]) + 1);
    }
    let leading = [layer.groups * layer.channels, layer.filters];
    layer.finish(draw, leading);
}
