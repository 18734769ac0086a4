//! Normalisations.

use super::{optional_bias, optional_weight};
use crate::args::Args;
use crate::ops::{Binding, Outputs, one};

/// What `torch.nn.functional` passes by default.
const USE_CUDNN: bool = true;

pub const OPS: &[Binding] = &[
    ("batch_norm", batch_norm),
    ("instance_norm", instance_norm),
    ("group_norm", group_norm),
    ("layer_norm", layer_norm),
    ("rms_norm", rms_norm),
];

fn batch_norm(args: &Args) -> Outputs {
    one(args.input()?.f_batch_norm(
        optional_weight(args)?,
        optional_bias(args)?,
        args.maybe("running_mean", Args::tensor)?,
        args.maybe("running_var", Args::tensor)?,
        args.bool("training")?,
        args.float("momentum")?,
        args.float("eps")?,
        USE_CUDNN,
    ))
}

fn instance_norm(args: &Args) -> Outputs {
    one(args.input()?.f_instance_norm(
        optional_weight(args)?,
        optional_bias(args)?,
        args.maybe("running_mean", Args::tensor)?,
        args.maybe("running_var", Args::tensor)?,
        args.bool("use_input_stats")?,
        args.float("momentum")?,
        args.float("eps")?,
        USE_CUDNN,
    ))
}

fn group_norm(args: &Args) -> Outputs {
    one(args.input()?.f_group_norm(
        args.int("num_groups")?,
        optional_weight(args)?,
        optional_bias(args)?,
        args.float("eps")?,
        USE_CUDNN,
    ))
}

fn layer_norm(args: &Args) -> Outputs {
    one(args.input()?.f_layer_norm(
        args.ints("normalized_shape")?,
        optional_weight(args)?,
        optional_bias(args)?,
        args.float("eps")?,
        USE_CUDNN,
    ))
}

fn rms_norm(args: &Args) -> Outputs {
    one(args.input()?.f_rms_norm(
        args.ints("normalized_shape")?,
        optional_weight(args)?,
        args.maybe("eps", Args::float)?,
    ))
}
