//! Matrix products, attention and embedding.

use tch::Tensor;

use crate::args::Args;
use crate::ops::{Binding, Outputs, one};

pub const OPS: &[Binding] = &[
    ("matmul", |a| one(a.input()?.f_matmul(a.tensor("other")?))),
    ("mm", |a| one(a.input()?.f_mm(a.tensor("mat2")?))),
    ("bmm", |a| one(a.input()?.f_bmm(a.tensor("mat2")?))),
    ("linear", |a| {
        one(a
            .input()?
            .f_linear(a.tensor("weight")?, a.maybe("bias", Args::tensor)?))
    }),
    ("addmm", addmm),
    ("baddbmm", |a| {
        let (left, right) = (a.tensor("batch1")?, a.tensor("batch2")?);
        one(a
            .input()?
            .f_baddbmm(left, right, a.float("beta")?, a.float("alpha")?))
    }),
    ("embedding", embedding),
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

fn addmm(a: &Args) -> Outputs {
    let (input, left, right) = (a.input()?, a.tensor("mat1")?, a.tensor("mat2")?);
    let (beta, alpha) = (a.float("beta")?, a.float("alpha")?);
    if (beta, alpha) == (1.0, 1.0) {
        return one(input.f_addmm(left, right));
    }
    // tch leaves the scales out of addmm, but not out of its batched form.
    one(input
        .f_baddbmm(&left.f_unsqueeze(0)?, &right.f_unsqueeze(0)?, beta, alpha)?
        .f_squeeze_dim(0))
}

fn embedding(a: &Args) -> Outputs {
    const NO_PADDING: i64 = -1;
    let (indices, weight, norm_type) = (a.input()?, a.tensor("weight")?, a.float("norm_type")?);
    if let Some(limit) = a.maybe("max_norm", Args::float)? {
        let _ =
            weight
                .f_detach()?
                .f_embedding_renorm_(&indices.f_contiguous()?, limit, norm_type)?;
    }
    let padding = match a.maybe("padding_idx", Args::int)? {
        Some(row) if row < 0 => row + weight.size2()?.0,
        row => row.unwrap_or(NO_PADDING),
    };
    one(Tensor::f_embedding(
        weight,
        indices,
        padding,
        a.bool("scale_grad_by_freq")?,
        a.bool("sparse")?,
    ))
}
