//! Matrix products, attention and embedding.

use tch::Tensor;

use super::optional_bias;
use crate::args::Args;
use crate::ops::{Binding, Outputs, one};

pub const OPS: &[Binding] = &[
    ("matmul", |a| one(a.input()?.f_matmul(a.tensor("other")?))),
    ("mm", |a| one(a.input()?.f_mm(a.tensor("mat2")?))),
    ("bmm", |a| one(a.input()?.f_bmm(a.tensor("mat2")?))),
    ("linear", linear),
    ("addmm", addmm),
    ("baddbmm", baddbmm),
    ("embedding", embedding),
    ("scaled_dot_product_attention", attention),
];

fn linear(args: &Args) -> Outputs {
    let input = args.input()?;
    one(input.f_linear(args.tensor("weight")?, optional_bias(args)?))
}

fn addmm(args: &Args) -> Outputs {
    let input = args.input()?;
    let left = args.tensor("mat1")?;
    let right = args.tensor("mat2")?;
    let beta = args.float("beta")?;
    let alpha = args.float("alpha")?;
    if beta == 1.0 && alpha == 1.0 {
        return one(input.f_addmm(left, right));
    }
    // tch leaves the scales out of addmm, but not out of its batched form.
    let batch = input.f_baddbmm(&left.f_unsqueeze(0)?, &right.f_unsqueeze(0)?, beta, alpha)?;
    one(batch.f_squeeze_dim(0))
}

fn baddbmm(args: &Args) -> Outputs {
    let input = args.input()?;
    let left = args.tensor("batch1")?;
    let right = args.tensor("batch2")?;
    one(input.f_baddbmm(left, right, args.float("beta")?, args.float("alpha")?))
}

fn embedding(args: &Args) -> Outputs {
    const NO_PADDING: i64 = -1;
    let indices = args.input()?;
    let weight = args.tensor("weight")?;
    let norm_type = args.float("norm_type")?;
    if let Some(max_norm) = args.maybe("max_norm", Args::float)? {
        // As in PyTorch, this changes the weight in place, unseen by autograd.
        let mut rows = weight.f_detach()?;
        let _ = rows.f_embedding_renorm_(&indices.f_contiguous()?, max_norm, norm_type)?;
    }
    let padding_row = match args.maybe("padding_idx", Args::int)? {
        Some(row) if row < 0 => {
            let (row_count, _) = weight.size2()?;
            row + row_count
        }
        Some(row) => row,
        None => NO_PADDING,
    };
    one(Tensor::f_embedding(
        weight,
        indices,
        padding_row,
        args.bool("scale_grad_by_freq")?,
        args.bool("sparse")?,
    ))
}

fn attention(args: &Args) -> Outputs {
    one(Tensor::f_scaled_dot_product_attention(
        args.tensor("query")?,
        args.tensor("key")?,
        args.tensor("value")?,
        args.maybe("attn_mask", Args::tensor)?,
        args.float("dropout_p")?,
        args.bool("is_causal")?,
        args.maybe("scale", Args::float)?,
        args.bool("enable_gqa")?,
    ))
}
