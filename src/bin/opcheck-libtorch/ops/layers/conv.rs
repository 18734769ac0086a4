//! Convolutions.

use super::deform_conv::deform_conv2d;
use crate::args::Args;
use crate::ops::{Binding, Outputs, one};

pub const OPS: &[Binding] = &[("conv2d", conv2d), ("deform_conv2d", deform_conv2d)];

fn conv2d(a: &Args) -> Outputs {
    let (input, weight, bias) = (a.input()?, a.tensor("weight")?, a.maybe("bias", Args::tensor)?);
    let (stride, dilation, groups) = (a.pair("stride")?, a.pair("dilation")?, a.int("groups")?);
    one(match a.str("padding") {
        Ok(mode) => input.f_conv2d_padding(weight, bias, stride, mode, dilation, groups),
        Err(_) => input.f_conv2d(weight, bias, stride, a.pair("padding")?, dilation, groups),
    })
}
