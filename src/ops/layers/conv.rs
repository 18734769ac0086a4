//! Convolutions, plain and transposed.

use super::drawing::{self, SizesAttr};
use super::window::{Window, WindowParams};
use super::{axis_names, outer_sizes};
use crate::ops::bound::linear::{Addend, Computed, Linear, Staged};
use crate::ops::bound::{Bounds, ModelContext};
use crate::ops::check::{self, ArgumentError, invalid};
use crate::ops::draw::Draw;
use crate::ops::split::Rows;
use crate::ops::{Attr, Call, Op, Output, single};
use crate::protocol::CallError;
use crate::tensor::numel;

pub fn ops() -> Vec<Op> {
    let plain = |name, signature| Op {
        has_winograd: true,
        ..Op::new(name, signature, shape, model).rows(rows)
    };
    let transposed =
        |name, signature| Op::new(name, signature, transposed_shape, transposed_model).rows(rows);
    vec![
        plain(
            "conv1d",
            "input: Tensor, weight: Tensor, bias: Tensor = none, stride: int[1] = 1, \
             padding: int[1] | same | valid = 0, dilation: int[1] = 1, groups: int = 1",
        )
        .probe(|draw| probe(draw, 1)),
        transposed(
            "conv_transpose1d",
            "input: Tensor, weight: Tensor, bias: Tensor = none, stride: int[1] = 1, \
             padding: int[1] = 0, output_padding: int[1] = 0, groups: int = 1, \
             dilation: int[1] = 1",
        )
        .probe(|draw| transposed_probe(draw, 1)),
        plain(
            "conv2d",
            "input: Tensor, weight: Tensor, bias: Tensor = none, stride: int[2] = 1, \
             padding: int[2] | same | valid = 0, dilation: int[2] = 1, groups: int = 1",
        )
        .probe(|draw| probe(draw, 2)),
        transposed(
            "conv_transpose2d",
            "input: Tensor, weight: Tensor, bias: Tensor = none, stride: int[2] = 1, \
             padding: int[2] = 0, output_padding: int[2] = 0, groups: int = 1, \
             dilation: int[2] = 1",
        )
        .probe(|draw| transposed_probe(draw, 2)),
        plain(
            "conv3d",
            "input: Tensor, weight: Tensor, bias: Tensor = none, stride: int[3] = 1, \
             padding: int[3] | same | valid = 0, dilation: int[3] = 1, groups: int = 1",
        )
        .probe(|draw| probe(draw, 3)),
        transposed(
            "conv_transpose3d",
            "input: Tensor, weight: Tensor, bias: Tensor = none, stride: int[3] = 1, \
             padding: int[3] = 0, output_padding: int[3] = 0, groups: int = 1, \
             dilation: int[3] = 1",
        )
        .probe(|draw| transposed_probe(draw, 3)),
    ]
}

pub const WINDOW: WindowParams = WindowParams {
    kernel_source: "weight",
    has_dilation: true,
    has_ceil_mode: false,
};

fn spatial_rank(call: &Call) -> usize {
    call.ints("stride").len()
}

/// 1, or 0 for an input without a batch.
fn channel_axis(call: &Call) -> usize {
    call.first().rank() - spatial_rank(call) - 1
}

fn rows(call: &Call) -> Rows {
    Rows::of_input(channel_axis(call))
}

fn shape(call: &Call) -> Result<Vec<Output>, ArgumentError> {
    let outer = outer_sizes(call, spatial_rank(call))?;
    let groups = check::at_least(call, "groups", 1)?[0];
    let (batch, channels) = outer.split_at(outer.len() - 1);
    let window = check_weight(call, channels[0], groups, "groups")?;
    let filters = call.tensor("weight").shape[0];
    single(call, &[batch, &[filters], &window.output].concat())
}

/// Checks that `groups` divides a `count` of `what`, and blames the parameter `source` if not.
fn check_divides(
    groups: usize,
    count: usize,
    what: &str,
    source: &str,
) -> Result<(), ArgumentError> {
    if count == 0 {
        let problem = format!("there are no {what}");
        return Err(invalid("weight", problem, "give at least one"));
    }
    if !count.is_multiple_of(groups) {
        let problem = format!("{groups} groups do not divide the {count} {what}");
        let fix = format!("make the {what} a multiple of the groups");
        return Err(invalid(source, problem, fix));
    }
    Ok(())
}

/// Checks the weight's rank and dtype, and gives the kernel. `leading` names its first two axes.
fn kernel<'a>(call: &'a Call, leading: &str) -> Result<&'a [usize], ArgumentError> {
    let weight = call.tensor("weight");
    let rank = spatial_rank(call);
    let expected = format!("[{leading}, {}]", axis_names(rank, "k"));
    check::rank(weight, rank + 2..=rank + 2, &expected)?;
    check::same_dtype(call, &["weight", "bias"])?;
    Ok(&weight.shape[2..])
}

/// Checks the weight and bias of a convolution over `channels`, and gives its window. Sizes that
/// `groups` does not divide are blamed on the parameter `groups_source`.
pub fn check_weight(
    call: &Call,
    channels: usize,
    groups: usize,
    groups_source: &str,
) -> Result<Window, ArgumentError> {
    let kernel = kernel(call, "filters, C / groups")?;
    let filters = call.tensor("weight").shape[0];
    check_divides(groups, channels, "input channels", groups_source)?;
    check_divides(groups, filters, "filters", groups_source)?;
    let weight_shape = [&[filters, channels / groups], kernel].concat();
    check::shape(call, "weight", &weight_shape)?;
    check::shape(call, "bias", &[filters])?;
    Window::new(call, kernel, WINDOW)
}

fn transposed_shape(call: &Call) -> Result<Vec<Output>, ArgumentError> {
    let outer = outer_sizes(call, spatial_rank(call))?;
    let groups = check::at_least(call, "groups", 1)?[0];
    let (batch, channels) = outer.split_at(outer.len() - 1);
    let kernel = kernel(call, "C, filters / groups")?;
    let weight = &call.tensor("weight").shape;
    check_divides(groups, channels[0], "input channels", "groups")?;
    check::shape(call, "weight", &[channels, &weight[1..]].concat())?;
    if weight.contains(&0) {
        let fix = "make every size at least 1";
        return Err(invalid("weight", "the weight is empty", fix));
    }
    let filters = weight[1].saturating_mul(groups);
    check::shape(call, "bias", &[filters])?;
    let plane = transposed_plane(call, &call.first().shape[outer.len()..], kernel)?;
    single(call, &[batch, &[filters], &plane].concat())
}

/// The spatial sizes of a transposed convolution's output.
fn transposed_plane(
    call: &Call,
    input: &[usize],
    kernel: &[usize],
) -> Result<Vec<usize>, ArgumentError> {
    let stride = check::at_least(call, "stride", 1)?;
    let dilation = check::at_least(call, "dilation", 1)?;
    let padding = check::at_least(call, "padding", 0)?;
    let output_padding = check::at_least(call, "output_padding", 0)?;
    let mut plane = Vec::new();
    for (axis, size) in input.iter().enumerate() {
        let extra = output_padding[axis];
        let limit = stride[axis].max(dilation[axis]);
        if extra >= limit {
            let problem = format!("{extra} is not below the stride or the dilation");
            let fix = format!("use less than {limit}");
            return Err(invalid("output_padding", problem, fix));
        }
        let full = (size - 1)
            .saturating_mul(stride[axis])
            .saturating_add(dilation[axis].saturating_mul(kernel[axis] - 1))
            .saturating_add(extra + 1);
        if full <= 2 * padding[axis] {
            let problem = format!("padding {padding:?} crops away all {full} outputs of an axis");
            let fix = format!("use at most {}", (full - 1) / 2);
            return Err(invalid("padding", problem, fix));
        }
        plane.push(full - 2 * padding[axis]);
    }
    Ok(plane)
}

/// A plain convolution as a sum of products, with nothing staged.
pub fn linear(call: &Call) -> Linear {
    let weight = &call.tensor("weight").shape;
    let addend = call.optional("bias").map(|bias| {
        let mut shape = vec![1; weight.len() - 1];
        shape[0] = bias.len();
        Addend {
            name: "bias",
            shape,
            alpha: 1.0,
            beta: 1.0,
        }
    });
    Linear {
        factors: &["input", "weight"],
        length: numel(&weight[1..]),
        addend,
        ..Linear::default()
    }
}

/// As im2col does it, the tensor `by_tap` is added up tap by tap, and the gradients of the
/// parameters sample by sample.
fn stages(context: &ModelContext, by_tap: Computed<'static>) -> Vec<Staged> {
    let whole = context.whole;
    let samples = numel(&whole.first().shape[..channel_axis(whole)]);
    let taps = numel(&context.call.tensor("weight").shape[2..]);
    let mut stages = vec![
        Staged {
            tensor: by_tap,
            parts: taps,
        },
        Staged::gradient("weight", samples),
        Staged::gradient("bias", samples),
    ];
    stages.retain(|stage| stage.parts > 1);
    stages
}

fn model(context: &mut ModelContext) -> Result<Bounds, CallError> {
    let mut linear = linear(context.call);
    linear.staged = stages(context, Computed::Gradient("input"));
    linear.model(context)
}

fn transposed_model(context: &mut ModelContext) -> Result<Bounds, CallError> {
    let weight = &context.call.tensor("weight").shape;
    let groups = context.call.int("groups") as usize;
    let mut linear = linear(context.call);
    linear.length = weight[0] / groups * numel(&weight[2..]);
    linear.staged = stages(context, Computed::Output);
    linear.model(context)
}

/// The sizes of a probe case, before the attributes that decide whether the kernel fits.
pub struct DrawnLayer {
    pub plane: Vec<usize>,
    pub kernel: Vec<usize>,
    pub groups: usize,
    pub channels_per_group: usize,
    pub filters_per_group: usize,
}

impl DrawnLayer {
    /// Sizes give way to one another, so that a plane takes about `budget` products at most.
    pub fn new(draw: &mut Draw, rank: usize, budget: usize) -> Self {
        let plane = draw.plane("plane", rank);
        let levels = "2 | 1 | 3 | [1, 3, 2] | [2, 1, 4] | [1, 5, 5] | [1, 2, 7]";
        let kernel = drawing::per_axis(draw, "kernel", levels, rank).sizes(rank);
        let mut room = (budget / numel(&plane) / numel(&kernel)).min(30_000 / numel(&plane));
        let mut fit = |wanted: usize| {
            let size = wanted.min(room).max(1);
            room /= size;
            size
        };
        let groups = fit(draw.count("groups", "1 | 2 | 3 | 8"));
        let channels_per_group = fit(draw.count("channels", "2 | 1 | 3 | 8 | 17 | 33 | 64 | 257"));
        let filters_per_group = fit(draw.count("filters", "2 | 1 | 3 | 8 | 17 | 65"));
        Self {
            plane,
            kernel,
            groups,
            channels_per_group,
            filters_per_group,
        }
    }

    pub fn channels(&self) -> usize {
        self.groups * self.channels_per_group
    }

    pub fn filters(&self) -> usize {
        self.groups * self.filters_per_group
    }

    /// The shape of a plain convolution's weight.
    pub fn weight_shape(&self) -> Vec<usize> {
        [&[self.filters(), self.channels_per_group], &self.kernel[..]].concat()
    }

    fn add_inputs(&self, draw: &mut Draw, weight_shape: &[usize]) {
        if self.groups > 1 {
            draw.set("groups", Attr::Int(self.groups as i64));
        }
        let shape = drawing::image_shape(draw, self.channels(), &self.plane);
        draw.input("input", &shape).multiplied();
        draw.input("weight", weight_shape);
        draw.optional("bias", &[self.filters()]);
    }
}

pub const STRIDE: SizesAttr = SizesAttr {
    name: "stride",
    levels: "- | 2 | 3 | [3, 2, 1] | [1, 1, 2]",
    default: 1,
};

pub const PADDING: SizesAttr = SizesAttr {
    name: "padding",
    levels: "- | 1 | 3 | [1, 0, 2] | [0, 2, 1]",
    default: 0,
};

pub const DILATION: SizesAttr = SizesAttr {
    name: "dilation",
    levels: "- | 2 | [2, 1, 3]",
    default: 1,
};

fn probe(draw: &mut Draw, rank: usize) {
    let mut layer = DrawnLayer::new(draw, rank, 500_000);
    let padding_or_word = SizesAttr {
        levels: &format!("{} | same | valid", PADDING.levels),
        ..PADDING
    };
    let padding = padding_or_word.draw(draw, rank);
    if draw.attrs.get("padding") != Some(&Attr::Str("same".into())) {
        STRIDE.draw(draw, rank);
    }
    let dilation = DILATION.draw(draw, rank);
    drawing::make_room(&mut layer.plane, &layer.kernel, &padding, &dilation);
    layer.add_inputs(draw, &layer.weight_shape());
}

fn transposed_probe(draw: &mut Draw, rank: usize) {
    let mut layer = DrawnLayer::new(draw, rank, 300_000);
    let stride = STRIDE.draw(draw, rank);
    let padding = PADDING.draw(draw, rank);
    let dilation = DILATION.draw(draw, rank);
    let wanted = drawing::per_axis(draw, "output_padding", "0 | 1 | [1, 0, 2]", rank).sizes(rank);
    let output_padding: Vec<_> = (0..rank)
        .map(|axis| wanted[axis].min(stride[axis].max(dilation[axis]) - 1))
        .collect();
    if output_padding.iter().any(|&size| size > 0) {
        draw.set("output_padding", Attr::of_sizes(&output_padding));
    }
    let is_large = numel(&layer.plane) > 4096;
    for (axis, size) in layer.plane.iter_mut().enumerate() {
        // On a large plane it is the output that has the chosen size.
        if is_large {
            *size = size.div_ceil(stride[axis]);
        }
        let cropped = (2 * padding[axis]).saturating_sub(dilation[axis] * (layer.kernel[axis] - 1));
        let least = cropped.div_ceil(stride[axis]) + 1;
        *size = least.max(*size);
    }
    let leading = [layer.channels(), layer.filters_per_group];
    layer.add_inputs(draw, &[&leading, &layer.kernel[..]].concat());
}
