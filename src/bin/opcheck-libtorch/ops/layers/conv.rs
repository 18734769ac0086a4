//! Convolutions.

use tch::Tensor;

use super::deform_conv::deform_conv2d;
use super::{optional_bias, per_axis};
use crate::args::{Arg, Args};
use crate::ops::{Binding, Outputs, one};

pub const OPS: &[Binding] = &[
    ("conv1d", |a| conv(a, 1)),
    ("conv2d", |a| conv(a, 2)),
    ("conv3d", |a| conv(a, 3)),
    ("conv_transpose1d", |a| transposed(a, 1)),
    ("conv_transpose2d", |a| transposed(a, 2)),
    ("conv_transpose3d", |a| transposed(a, 3)),
    ("deform_conv2d", deform_conv2d),
];

fn conv(args: &Args, rank: usize) -> Outputs {
    let input = args.input()?;
    let weight = args.tensor("weight")?;
    let bias = optional_bias(args)?;
    let stride = per_axis(args, "stride", rank)?;
    let dilation = per_axis(args, "dilation", rank)?;
    let groups = args.int("groups")?;
    if let Arg::Str(padding) = args.get("padding") {
        let conv = match rank {
            1 => Tensor::f_conv1d_padding,
            2 => Tensor::f_conv2d_padding,
            _ => Tensor::f_conv3d_padding,
        };
        return one(conv(input, weight, bias, stride, padding, dilation, groups));
    }
    let padding = per_axis(args, "padding", rank)?;
    let conv = match rank {
        1 => Tensor::f_conv1d,
        2 => Tensor::f_conv2d,
        _ => Tensor::f_conv3d,
    };
    one(conv(input, weight, bias, stride, padding, dilation, groups))
}

fn transposed(args: &Args, rank: usize) -> Outputs {
    let conv = match rank {
        1 => Tensor::f_conv_transpose1d,
        2 => Tensor::f_conv_transpose2d,
        _ => Tensor::f_conv_transpose3d,
    };
    one(conv(
        args.input()?,
        args.tensor("weight")?,
        optional_bias(args)?,
        per_axis(args, "stride", rank)?,
        per_axis(args, "padding", rank)?,
        per_axis(args, "output_padding", rank)?,
        args.int("groups")?,
        per_axis(args, "dilation", rank)?,
    ))
}
