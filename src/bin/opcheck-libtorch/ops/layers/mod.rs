//! The ops that networks are built of.

mod conv;
mod deform_conv;
mod linalg;
mod loss;
mod norm;
mod pool;
mod resample;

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
fn per_axis(a: &Args, name: &str, rank: usize) -> Result<Vec<i64>> {
    let ints = a.ints(name)?;
    Ok(if ints.len() == 1 {
        vec![ints[0]; rank]
    } else {
        ints
    })
}

/// A flag that may be left unset.
fn is_set(a: &Args, name: &str) -> Result<bool> {
    Ok(a.maybe(name, Args::bool)?.unwrap_or(false))
}
