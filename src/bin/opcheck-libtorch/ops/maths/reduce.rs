//! Reductions and scans.

use crate::args::Args;
use crate::error::Result;
use crate::ops::{Binding, one};

pub const OPS: &[Binding] = &[
    ("sum", |a| one(a.input()?.f_sum_dim_intlist(&dims(a)?[..], a.bool("keepdim")?, None))),
    ("mean", |a| one(a.input()?.f_mean_dim(&dims(a)?[..], a.bool("keepdim")?, None))),
    ("var", |a| {
        let correction = a.maybe("correction", Args::float)?.unwrap_or(1.0);
        one(a.input()?.f_var_correction(&dims(a)?[..], correction, a.bool("keepdim")?))
    }),
    ("logsumexp", |a| one(a.input()?.f_logsumexp(dims(a)?, a.bool("keepdim")?))),
    ("cumsum", |a| one(a.input()?.f_cumsum(a.int("dim")?, None))),
];

/// The axes to reduce: all of them if `dim` is none.
fn dims(a: &Args) -> Result<Vec<i64>> {
    let rank = a.input()?.dim() as i64;
    Ok(a.maybe("dim", Args::ints)?.unwrap_or_else(|| (0..rank).collect()))
}
