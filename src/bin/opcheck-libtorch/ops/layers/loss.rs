//! Losses.

use tch::{Reduction, TchError, Tensor};

use super::optional_weight;
use crate::args::Args;
use crate::error::Result;
use crate::ops::{Binding, Outputs, one};

pub const OPS: &[Binding] = &[
    ("mse_loss", |a| {
        weighted(a, MeanOver::Weights, Tensor::f_mse_loss)
    }),
    ("l1_loss", |a| {
        weighted(a, MeanOver::Weights, Tensor::f_l1_loss)
    }),
    ("huber_loss", huber),
    ("smooth_l1_loss", smooth_l1),
    ("cross_entropy", cross_entropy),
    ("nll_loss", nll),
    ("binary_cross_entropy", binary_cross_entropy),
    (
        "binary_cross_entropy_with_logits",
        binary_cross_entropy_with_logits,
    ),
    ("kl_div", kl_div),
];

fn huber(args: &Args) -> Outputs {
    let delta = args.float("delta")?;
    weighted(args, MeanOver::Elements, |input, target, reduction| {
        input.f_huber_loss(target, reduction, delta)
    })
}

fn smooth_l1(args: &Args) -> Outputs {
    let input = args.input()?;
    let target = args.tensor("target")?;
    one(match args.float("beta")? {
        0.0 => input.f_l1_loss(target, reduction(args)?),
        beta => input.f_smooth_l1_loss(target, reduction(args)?, beta),
    })
}

fn cross_entropy(args: &Args) -> Outputs {
    one(args.input()?.f_cross_entropy_loss(
        args.tensor("target")?,
        optional_weight(args)?,
        reduction(args)?,
        args.int("ignore_index")?,
        args.float("label_smoothing")?,
    ))
}

fn nll(args: &Args) -> Outputs {
    one(args.input()?.f_nll_loss_nd(
        args.tensor("target")?,
        optional_weight(args)?,
        reduction(args)?,
        args.int("ignore_index")?,
    ))
}

fn binary_cross_entropy(args: &Args) -> Outputs {
    let input = args.input()?;
    let weight = match optional_weight(args)? {
        Some(weight) => Some(weight.f_expand_as(input)?),
        None => None,
    };
    one(input.f_binary_cross_entropy(args.tensor("target")?, weight, reduction(args)?))
}

fn binary_cross_entropy_with_logits(args: &Args) -> Outputs {
    one(args.input()?.f_binary_cross_entropy_with_logits(
        args.tensor("target")?,
        optional_weight(args)?,
        args.maybe("pos_weight", Args::tensor)?,
        reduction(args)?,
    ))
}

fn kl_div(args: &Args) -> Outputs {
    let input = args.input()?;
    let target = args.tensor("target")?;
    let loss = input.f_kl_div(target, reduction(args)?, args.bool("log_target")?)?;
    if args.str("reduction")? == "batchmean"
        && let Some(&batch) = input.size().first()
    {
        return one(loss.f_div_scalar(batch));
    }
    Ok(vec![loss])
}

/// `batchmean` is a sum here, which [`kl_div`] then divides.
fn reduction(args: &Args) -> Result<Reduction> {
    Ok(match args.str("reduction")? {
        "none" => Reduction::None,
        "mean" => Reduction::Mean,
        _ => Reduction::Sum,
    })
}

/// What the mean of a weighted loss divides by.
enum MeanOver {
    /// The sum of the weights.
    Weights,
    /// The number of elements.
    Elements,
}

/// Computes a loss for which libtorch has no weight, and applies one as `torch.nn.functional` does.
fn weighted(
    args: &Args,
    mean_over: MeanOver,
    loss: impl Fn(&Tensor, &Tensor, Reduction) -> std::result::Result<Tensor, TchError>,
) -> Outputs {
    let input = args.input()?;
    let target = args.tensor("target")?;
    let reduction = reduction(args)?;
    let Some(weight) = optional_weight(args)? else {
        return one(loss(input, target, reduction));
    };
    let terms = loss(input, target, Reduction::None)?.f_mul(weight)?;
    one(match (reduction, mean_over) {
        (Reduction::None, _) => Ok(terms),
        (Reduction::Mean, MeanOver::Weights) => terms.f_sum(None)?.f_div(&weight.f_sum(None)?),
        (Reduction::Mean, MeanOver::Elements) => terms.f_mean(None),
        _ => terms.f_sum(None),
    })
}
