//! Normalisations.

use tch::Tensor;

use crate::args::Args;
use crate::error::Result;
use crate::ops::{Binding, Outputs, one};

/// What `torch.nn.functional` passes by default.
const USE_CUDNN: bool = true;

pub const OPS: &[Binding] = &[
    ("batch_norm", |a| per_channel(a, true)),
    ("instance_norm", |a| per_channel(a, false)),
    ("rms_norm", |a| {
        let (shape, weight) = (
            a.ints("normalized_shape")?,
            a.maybe("weight", Args::tensor)?,
        );
        one(a
            .input()?
            .f_rms_norm(shape, weight, a.maybe("eps", Args::float)?))
    }),
    ("group_norm", |a| {
        let (groups, [weight, bias]) = (a.int("num_groups")?, affine(a)?);
        one(a
            .input()?
            .f_group_norm(groups, weight, bias, a.float("eps")?, USE_CUDNN))
    }),
    ("layer_norm", |a| {
        let (shape, [weight, bias]) = (a.ints("normalized_shape")?, affine(a)?);
        one(a
            .input()?
            .f_layer_norm(shape, weight, bias, a.float("eps")?, USE_CUDNN))
    }),
];

fn affine(a: &Args) -> Result<[Option<&Tensor>; 2]> {
    Ok([
        a.maybe("weight", Args::tensor)?,
        a.maybe("bias", Args::tensor)?,
    ])
}

fn per_channel(a: &Args, is_batch: bool) -> Outputs {
    let norm = if is_batch {
        Tensor::f_batch_norm
    } else {
        Tensor::f_instance_norm
    };
    let measures = a.bool(if is_batch {
        "training"
    } else {
        "use_input_stats"
    })?;
    let [mean, var] = ["running_mean", "running_var"].map(|name| a.maybe(name, Args::tensor));
    let ([weight, bias], momentum, eps) = (affine(a)?, a.float("momentum")?, a.float("eps")?);
    one(norm(
        a.input()?,
        weight,
        bias,
        mean?,
        var?,
        measures,
        momentum,
        eps,
        USE_CUDNN,
    ))
}
