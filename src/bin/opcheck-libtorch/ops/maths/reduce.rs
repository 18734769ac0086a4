//! Reductions and scans.

use tch::Kind;

use crate::args::{Arg, Args};
use crate::dtype;
use crate::error::Result;
use crate::ops::{Binding, Outputs, one};

pub const OPS: &[Binding] = &[
    ("sum", sum),
    ("mean", mean),
    ("prod", prod),
    ("var", var),
    ("std", std),
    ("amax", |a| one(a.input()?.f_amax(dims(a)?, keepdim(a)?))),
    ("amin", |a| one(a.input()?.f_amin(dims(a)?, keepdim(a)?))),
    ("argmax", |a| one(a.input()?.f_argmax(dim(a)?, keepdim(a)?))),
    ("argmin", |a| one(a.input()?.f_argmin(dim(a)?, keepdim(a)?))),
    ("vector_norm", |a| vector_norm(a, a.float("ord")?)),
    ("norm", norm),
    ("normalize", normalize),
    ("softmax", |a| {
        one(a.input()?.f_softmax(a.int("dim")?, kind(a)?))
    }),
    ("log_softmax", |a| {
        one(a.input()?.f_log_softmax(a.int("dim")?, kind(a)?))
    }),
    ("logsumexp", |a| {
        one(a.input()?.f_logsumexp(dims(a)?, keepdim(a)?))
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

fn sum(args: &Args) -> Outputs {
    let input = args.input()?;
    one(input.f_sum_dim_intlist(&dims(args)?[..], keepdim(args)?, kind(args)?))
}

fn mean(args: &Args) -> Outputs {
    let input = args.input()?;
    one(input.f_mean_dim(&dims(args)?[..], keepdim(args)?, kind(args)?))
}

fn prod(args: &Args) -> Outputs {
    let input = args.input()?;
    let keepdim = keepdim(args)?;
    one(match dim(args)? {
        Some(dim) => input.f_prod_dim_int(dim, keepdim, kind(args)?),
        None => input.f_prod(kind(args)?),
    })
}

fn var(args: &Args) -> Outputs {
    let input = args.input()?;
    one(input.f_var_correction(&dims(args)?[..], correction(args)?, keepdim(args)?))
}

fn std(args: &Args) -> Outputs {
    let input = args.input()?;
    one(input.f_std_correction(&dims(args)?[..], correction(args)?, keepdim(args)?))
}

fn norm(args: &Args) -> Outputs {
    // The only word that `p` can be is `fro`.
    let is_frobenius = matches!(args.get("p"), Arg::Str(_));
    let order = if is_frobenius { 2.0 } else { args.float("p")? };
    vector_norm(args, order)
}

/// tch lacks `linalg_vector_norm`, but libtorch's `norm` is a call to it.
fn vector_norm(args: &Args, order: f64) -> Outputs {
    let input = args.input()?;
    let dims = dims(args)?;
    let keepdim = keepdim(args)?;
    one(match kind(args)? {
        Some(kind) => input.f_norm_scalaropt_dim_dtype(order, dims, keepdim, kind),
        None => input.f_norm_scalaropt_dim(order, dims, keepdim),
    })
}

fn normalize(args: &Args) -> Outputs {
    let input = args.input()?;
    let keepdim = true;
    let norm = input.f_norm_scalaropt_dim(args.float("p")?, dims(args)?, keepdim)?;
    let divisor = norm.f_clamp_min(args.float("eps")?)?.f_expand_as(input)?;
    one(input.f_div(&divisor))
}

/// The one axis to reduce, or `None` for all of them.
fn dim(args: &Args) -> Result<Option<i64>> {
    args.maybe("dim", Args::int)
}

/// The axes to reduce: all of them if `dim` names none.
fn dims(args: &Args) -> Result<Vec<i64>> {
    let rank = args.input()?.dim() as i64;
    Ok(match args.maybe("dim", Args::ints)? {
        Some(dims) if !dims.is_empty() => dims,
        _ => (0..rank).collect(),
    })
}

fn keepdim(args: &Args) -> Result<bool> {
    args.bool("keepdim")
}

/// The dtype that the caller wants the result in.
fn kind(args: &Args) -> Result<Option<Kind>> {
    args.maybe("dtype", |args, name| dtype::kind(args.str(name)?))
}

fn correction(args: &Args) -> Result<f64> {
    let unbiased = args.maybe("unbiased", Args::bool)?.unwrap_or(true);
    let correction = args.maybe("correction", Args::float)?;
    Ok(correction.unwrap_or(f64::from(unbiased)))
}
