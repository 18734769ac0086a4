//! Normalisations.

use tch::Tensor;

use crate::args::Args;
use crate::error::Result;
use crate::ops::{Binding, one};

/// What `torch.nn.functional` passes by default.
const USE_CUDNN: bool = true;

pub const OPS: &[Binding] = &[
    ("group_norm", |a| {
        let (groups, [weight, bias]) = (a.int("num_groups")?, affine(a)?);
        one(a.input()?.f_group_norm(groups, weight, bias, a.float("eps")?, USE_CUDNN))
    }),
    ("layer_norm", |a| {
        let (shape, [weight, bias]) = (a.ints("normalized_shape")?, affine(a)?);
        one(a.input()?.f_layer_norm(shape, weight, bias, a.float("eps")?, USE_CUDNN))
    }),
];

fn affine(a: &Args) -> Result<[Option<&Tensor>; 2]> {
    Ok([a.maybe("weight", Args::tensor)?, a.maybe("bias", Args::tensor)?])
}
