//! The ops that networks are built of.

mod conv;
mod deform_conv;
mod linalg;
mod loss;
mod norm;
mod pool;
mod resample;

use tch::Tensor;

pub use deform_conv::DeformShapeError;

use super::Binding;
use crate::args::Args;
use crate::error::Result;

pub const FAMILIES: &[&[Binding]] = &[
    conv::OPS,
    linalg::OPS,
    loss::OPS,
    norm::OPS,
    pool::OPS,
    resample::OPS,
];

/// An integer for each of `rank` axes, where one may stand for all.
fn per_axis(args: &Args, name: &str, rank: usize) -> Result<Vec<i64>> {
    let ints = args.ints(name)?;
    Ok(match ints[..] {
        [all] => vec![all; rank],
        _ => ints,
    })
}

/// A flag that may be left unset.
fn is_set(args: &Args, name: &str) -> Result<bool> {
    Ok(args.maybe(name, Args::bool)?.unwrap_or(false))
}

fn optional_weight(args: &Args) -> Result<Option<&Tensor>> {
    args.maybe("weight", Args::tensor)
}

fn optional_bias(args: &Args) -> Result<Option<&Tensor>> {
    args.maybe("bias", Args::tensor)
}
