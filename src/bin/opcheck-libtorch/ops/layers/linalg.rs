//! Matrix products and attention.

use tch::Tensor;

use crate::args::Args;
use crate::ops::{Binding, one};

pub const OPS: &[Binding] = &[
    ("matmul", |a| one(a.input()?.f_matmul(a.tensor("other")?))),
    ("scaled_dot_product_attention", |a| {
        one(Tensor::f_scaled_dot_product_attention(
            a.tensor("query")?,
            a.tensor("key")?,
            a.tensor("value")?,
            a.maybe("attn_mask", Args::tensor)?,
            a.float("dropout_p")?,
            a.bool("is_causal")?,
            a.maybe("scale", Args::float)?,
            a.bool("enable_gqa")?,
        ))
    }),
];
