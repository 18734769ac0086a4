//! Convolutions.

use tch::Tensor;

use super::deform_conv::deform_conv2d;
use super::per_axis;
use crate::args::Args;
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

fn conv(a: &Args, rank: usize) -> Outputs {
    let (input, weight, bias) = (
        a.input()?,
        a.tensor("weight")?,
        a.maybe("bias", Args::tensor)?,
    );
    let (stride, dilation) = (per_axis(a, "stride", rank)?, per_axis(a, "dilation", rank)?);
    let groups = a.int("groups")?;
    if let Ok(mode) = a.str("padding") {
        let conv = [
            Tensor::f_conv1d_padding,
            Tensor::f_conv2d_padding,
            Tensor::f_conv3d_padding,
        ];
        return one(conv[rank - 1](
            input, weight, bias, stride, mode, dilation, groups,
        ));
    }
    let conv = [Tensor::f_conv1d, Tensor::f_conv2d, Tensor::f_conv3d][rank - 1];
    one(conv(
        input,
        weight,
        bias,
        stride,
        per_axis(a, "padding", rank)?,
        dilation,
        groups,
    ))
}

fn transposed(a: &Args, rank: usize) -> Outputs {
    let (input, weight, bias) = (
        a.input()?,
        a.tensor("weight")?,
        a.maybe("bias", Args::tensor)?,
    );
    let [stride, padding, extra, dilation] =
        ["stride", "padding", "output_padding", "dilation"].map(|name| per_axis(a, name, rank));
    let conv = [
        Tensor::f_conv_transpose1d,
        Tensor::f_conv_transpose2d,
        Tensor::f_conv_transpose3d,
    ];
    one(conv[rank - 1](
        input,
        weight,
        bias,
        stride?,
        padding?,
        extra?,
        a.int("groups")?,
        dilation?,
    ))
}
