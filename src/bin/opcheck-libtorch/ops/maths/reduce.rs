//! Reductions and scans.

use tch::Kind;

use crate::args::Args;
use crate::dtype;
use crate::error::Result;
use crate::ops::{Binding, Outputs, one};

pub const OPS: &[Binding] = &[
    ("sum", |a| {
        one(a
            .input()?
            .f_sum_dim_intlist(&dims(a)?[..], keep(a)?, kind(a)?))
    }),
    ("mean", |a| {
        one(a.input()?.f_mean_dim(&dims(a)?[..], keep(a)?, kind(a)?))
    }),
    ("prod", |a| match (a.maybe("dim", Args::int)?, keep(a)?) {
        (Some(dim), keep) => one(a.input()?.f_prod_dim_int(dim, keep, kind(a)?)),
        (None, _) => one(a.input()?.f_prod(kind(a)?)),
    }),
    ("var", |a| {
        one(a
            .input()?
            .f_var_correction(&dims(a)?[..], correction(a)?, keep(a)?))
    }),
    ("std", |a| {
        one(a
            .input()?
            .f_std_correction(&dims(a)?[..], correction(a)?, keep(a)?))
    }),
    ("amax", |a| one(a.input()?.f_amax(dims(a)?, keep(a)?))),
    ("amin", |a| one(a.input()?.f_amin(dims(a)?, keep(a)?))),
    ("argmax", |a| {
        one(a.input()?.f_argmax(a.maybe("dim", Args::int)?, keep(a)?))
    }),
    ("argmin", |a| {
        one(a.input()?.f_argmin(a.maybe("dim", Args::int)?, keep(a)?))
    }),
    ("vector_norm", |a| norm(a, a.float("ord")?)),
    ("norm", |a| {
        norm(
            a,
            if a.str("p").is_ok() {
                2.0
            } else {
                a.float("p")?
            },
        )
    }),
    ("normalize", |a| {
        let input = a.input()?;
        let norm = input.f_norm_scalaropt_dim(a.float("p")?, dims(a)?, true)?;
        one(input.f_div(&norm.f_clamp_min(a.float("eps")?)?.f_expand_as(input)?))
    }),
    ("softmax", |a| {
        one(a.input()?.f_softmax(a.int("dim")?, kind(a)?))
    }),
    ("log_softmax", |a| {
        one(a.input()?.f_log_softmax(a.int("dim")?, kind(a)?))
    }),
    ("logsumexp", |a| {
        one(a.input()?.f_logsumexp(dims(a)?, keep(a)?))
    }),
    ("logcumsumexp", |a| {
        one(a.input()?.f_logcumsumexp(a.int("dim")?))
    }),
    ("cumsum", |a| {
        one(a.input()?.f_cumsum(a.int("dim")?, kind(a)?))
    }),
    ("cumprod", |a| {
        one(a.input()?.f_cumprod(a.int("dim")?, kind(a)?))
    }),
];

/// The axes to reduce: all of them if `dim` names none.
fn dims(a: &Args) -> Result<Vec<i64>> {
    let rank = a.input()?.dim() as i64;
    let named = a.maybe("dim", Args::ints)?.filter(|dims| !dims.is_empty());
    Ok(named.unwrap_or_else(|| (0..rank).collect()))
}

fn keep(a: &Args) -> Result<bool> {
    a.bool("keepdim")
}

fn kind(a: &Args) -> Result<Option<Kind>> {
    a.maybe("dtype", |a, name| dtype::kind(a.str(name)?))
}

fn correction(a: &Args) -> Result<f64> {
    let unbiased = a.maybe("unbiased", Args::bool)?.unwrap_or(true);
    Ok(a.maybe("correction", Args::float)?
        .unwrap_or(unbiased.into()))
}

/// tch lacks `linalg_vector_norm`, but libtorch's `norm` is a call to it.
fn norm(a: &Args, order: f64) -> Outputs {
    let (input, dims, keep) = (a.input()?, dims(a)?, keep(a)?);
    one(match kind(a)? {
        Some(kind) => input.f_norm_scalaropt_dim_dtype(order, dims, keep, kind),
        None => input.f_norm_scalaropt_dim(order, dims, keep),
    })
}
