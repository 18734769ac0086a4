//! Losses.

use tch::{Reduction, TchError, Tensor};

use crate::args::Args;
use crate::error::Result;
use crate::ops::{Binding, Outputs, one};

pub const OPS: &[Binding] = &[
    ("mse_loss", |a| weighted(a, true, Tensor::f_mse_loss)),
    ("l1_loss", |a| weighted(a, true, Tensor::f_l1_loss)),
    ("huber_loss", |a| {
        let delta = a.float("delta")?;
        weighted(a, false, |x, t, reduction| {
            x.f_huber_loss(t, reduction, delta)
        })
    }),
    ("smooth_l1_loss", |a| {
        let (x, t, reduction) = operands(a)?;
        one(match a.float("beta")? {
            0.0 => x.f_l1_loss(t, reduction),
            beta => x.f_smooth_l1_loss(t, reduction, beta),
        })
    }),
    ("cross_entropy", |a| {
        let ((x, t, reduction), ignored) = (operands(a)?, a.int("ignore_index")?);
        one(x.f_cross_entropy_loss(
            t,
            weight(a)?,
            reduction,
            ignored,
            a.float("label_smoothing")?,
        ))
    }),
    ("nll_loss", |a| {
        let (x, t, reduction) = operands(a)?;
        one(x.f_nll_loss_nd(t, weight(a)?, reduction, a.int("ignore_index")?))
    }),
    ("binary_cross_entropy", |a| {
        let (x, t, reduction) = operands(a)?;
        let weight = weight(a)?.map(|weight| weight.f_expand_as(x)).transpose()?;
        one(x.f_binary_cross_entropy(t, weight, reduction))
    }),
    ("binary_cross_entropy_with_logits", |a| {
        let ((x, t, reduction), positive) = (operands(a)?, a.maybe("pos_weight", Args::tensor)?);
        one(x.f_binary_cross_entropy_with_logits(t, weight(a)?, positive, reduction))
    }),
    ("kl_div", |a| {
        let (x, t, reduction) = operands(a)?;
        let loss = x.f_kl_div(t, reduction, a.bool("log_target")?)?;
        match (a.str("reduction")?, x.size().first()) {
            ("batchmean", Some(&batch)) => one(loss.f_div_scalar(batch)),
            _ => Ok(vec![loss]),
        }
    }),
];

fn operands(a: &Args) -> Result<(&Tensor, &Tensor, Reduction)> {
    let reduction = match a.str("reduction")? {
        "none" => Reduction::None,
        "mean" => Reduction::Mean,
        _ => Reduction::Sum,
    };
    Ok((a.input()?, a.tensor("target")?, reduction))
}

fn weight(a: &Args) -> Result<Option<&Tensor>> {
    a.maybe("weight", Args::tensor)
}

/// libtorch has no weight for these losses: `torch.nn.functional` applies it.
fn weighted(
    a: &Args,
    mean_is_over_weights: bool,
    loss: impl Fn(&Tensor, &Tensor, Reduction) -> std::result::Result<Tensor, TchError>,
) -> Outputs {
    let (x, t, reduction) = operands(a)?;
    let Some(weight) = weight(a)? else {
        return one(loss(x, t, reduction));
    };
    let terms = loss(x, t, Reduction::None)?.f_mul(weight)?;
    one(match reduction {
        Reduction::None => Ok(terms),
        Reduction::Mean if mean_is_over_weights => terms.f_sum(None)?.f_div(&weight.f_sum(None)?),
        Reduction::Mean => terms.f_mean(None),
        _ => terms.f_sum(None),
    })
}
