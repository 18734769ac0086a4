//! Activations, pointwise or along one axis.

use crate::args::Args;
use crate::error::Result;
use crate::ops::{Binding, one};
use crate::shim::call_with_scalars;

pub const OPS: &[Binding] = &[
    ("relu", |a| one(a.input()?.f_relu())),
    ("sigmoid", |a| one(a.input()?.f_sigmoid())),
    ("tanh", |a| one(a.input()?.f_tanh())),
    ("gelu", |a| one(a.input()?.f_gelu(a.str("approximate")?))),
    ("softplus", |a| {
        let scalars = [a.float("beta")?, a.float("threshold")?];
        one(call_with_scalars(c"aten::softplus", a.input()?, &scalars))
    }),
    ("softmax", |a| one(a.input()?.f_softmax(softmax_dim(a)?, None))),
    ("log_softmax", |a| one(a.input()?.f_log_softmax(softmax_dim(a)?, None))),
];

/// Without a `dim`, `torch.nn.functional` picks one by the input's rank.
fn softmax_dim(a: &Args) -> Result<i64> {
    let implicit = if matches!(a.input()?.dim(), 0 | 1 | 3) { 0 } else { 1 };
    Ok(a.maybe("dim", Args::int)?.unwrap_or(implicit))
}
