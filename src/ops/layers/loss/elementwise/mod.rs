//! Losses that compare each element of the input with the same element of the target.

mod model;
mod probe;

use super::{PROBABILITIES, WEIGHTS, is_reduced, outputs};
use crate::ops::check::{self, ArgumentError, invalid};
use crate::ops::kinks::{Accepted, Query};
use crate::ops::layers::{check_broadcasts, check_number};
use crate::ops::split::Rows;
use crate::ops::{Call, Op, Output};
use crate::tensor::{Recipe, Role};

/// What a loss does with its parameter `weight`, which multiplies each term.
#[derive(Clone, Copy, PartialEq)]
enum Weighting {
    /// The op has no such parameter.
    Unweighted,
    /// A mean is still over the number of terms.
    Terms,
    /// A mean is over the sum of the weights.
    TermsAndMean,
}

pub fn ops() -> Vec<Op> {
    let ops = [
        mse_loss(),
        l1_loss(),
        smooth_l1_loss(),
        huber_loss(),
        binary_cross_entropy(),
        binary_cross_entropy_with_logits(),
        kl_div(),
    ];
    ops.map(|op| op.rows(rows)).into()
}

fn mse_loss() -> Op {
    let signature = "input: Tensor, target: Tensor, reduction: mean | sum | none = mean, \
        weight: Constant = none";
    Op::new("mse_loss", signature, weighted_shape, |context| {
        Ok(model::squared_error(context, Weighting::TermsAndMean))
    })
    .recipe(|_, name| recipe(name, &[]))
    .probe(probe::weighted_distance)
}

fn l1_loss() -> Op {
    let signature = "input: Tensor, target: Tensor, reduction: mean | sum | none = mean, \
        weight: Constant = none";
    Op::new("l1_loss", signature, weighted_shape, |context| {
        Ok(model::distance(context, Weighting::TermsAndMean, 0.0, 1.0))
    })
    .kinks(|query| slopes_at_zero(query, Weighting::TermsAndMean))
    .probe(probe::weighted_distance)
    .recipe(|_, name| recipe(name, &[]))
}

fn smooth_l1_loss() -> Op {
    let signature =
        "input: Tensor, target: Tensor, reduction: mean | sum | none = mean, beta: float = 1";
    let shape = |call: &Call| {
        let outputs = unweighted_shape(call)?;
        check_number(call, "beta", |beta| beta >= 0.0, "0 or more")?;
        Ok(outputs)
    };
    Op::new("smooth_l1_loss", signature, shape, |context| {
        let beta = context.call.float("beta");
        Ok(model::distance(context, Weighting::Unweighted, beta, 1.0))
    })
    .kinks(|query| {
        if query.call.float("beta") == 0.0 {
            slopes_at_zero(query, Weighting::Unweighted)
        } else {
            Accepted::default()
        }
    })
    .probe(probe::smooth_l1)
}

fn huber_loss() -> Op {
    let signature = "input: Tensor, target: Tensor, reduction: mean | sum | none = mean, \
        delta: float = 1, weight: Constant = none";
    let shape = |call: &Call| {
        let outputs = weighted_shape(call)?;
        check_number(call, "delta", |delta| delta > 0.0, "a positive number")?;
        Ok(outputs)
    };
    Op::new("huber_loss", signature, shape, |context| {
        let delta = context.call.float("delta");
        Ok(model::distance(context, Weighting::Terms, delta, delta))
    })
    .recipe(|_, name| recipe(name, &[]))
    .probe(probe::huber)
}

fn binary_cross_entropy() -> Op {
    let signature = "input: Tensor, target: Tensor, weight: Constant = none, \
        reduction: mean | sum | none = mean";
    Op::new(
        "binary_cross_entropy",
        signature,
        |call| broadcast_shape(call, &["weight"]),
        |context| Ok(model::binary_entropy(context, Weighting::Terms)),
    )
    .recipe(|_, name| recipe(name, &["input", "target"]))
    .domain(|_, name, (least, greatest)| match name {
        "input" | "target" => check_probabilities(name, least, greatest, 1.0),
        _ => Ok(()),
    })
    .probe(probe::binary_entropy)
}

fn binary_cross_entropy_with_logits() -> Op {
    let signature = "input: Tensor, target: Tensor, weight: Constant = none, \
        reduction: mean | sum | none = mean, pos_weight: Constant = none";
    Op::new(
        "binary_cross_entropy_with_logits",
        signature,
        |call| broadcast_shape(call, &["weight", "pos_weight"]),
        |context| Ok(model::entropy_of_logits(context, Weighting::Terms)),
    )
    .recipe(|_, name| recipe(name, &["target"]))
    .probe(probe::entropy_of_logits)
}

fn kl_div() -> Op {
    fn holds_probabilities(call: &Call, name: &str) -> bool {
        name == "target" && !call.flag("log_target")
    }
    let signature = "input: Tensor, target: Tensor, \
        reduction: mean | batchmean | sum | none = mean, log_target: bool = false";
    Op::new("kl_div", signature, unweighted_shape, |context| {
        Ok(model::divergence(context))
    })
    .recipe(|call, name| holds_probabilities(call, name).then_some(PROBABILITIES))
    .domain(|call, name, (least, greatest)| {
        if holds_probabilities(call, name) {
            check_probabilities(name, least, greatest, f64::INFINITY)?;
        }
        Ok(())
    })
    .probe(probe::divergence)
}

fn unweighted_shape(call: &Call) -> Result<Vec<Output>, ArgumentError> {
    let shape = &call.first().shape;
    check::shape(call, "target", shape)?;
    check::same_dtype(call, &["target"])?;
    outputs(call, shape)
}

/// The shape rule of a loss whose `weight` has the input's shape.
fn weighted_shape(call: &Call) -> Result<Vec<Output>, ArgumentError> {
    let shape = &call.first().shape;
    check::shape(call, "target", shape)?;
    check::shape(call, "weight", shape)?;
    check::same_dtype(call, &["target", "weight"])?;
    outputs(call, shape)
}

/// The shape rule of a loss whose `weights` broadcast to the input's shape.
fn broadcast_shape(call: &Call, weights: &[&str]) -> Result<Vec<Output>, ArgumentError> {
    let shape = &call.first().shape;
    check::shape(call, "target", shape)?;
    for name in weights {
        check_broadcasts(call, name, shape)?;
    }
    check::same_dtype(call, &["target"])?;
    check::same_dtype(call, weights)?;
    outputs(call, shape)
}

fn rows(call: &Call) -> Rows {
    let input = call.first();
    let nothing_broadcasts = call.tensors().all(|tensor| tensor.shape == input.shape);
    let is_pointwise = nothing_broadcasts && !is_reduced(call);
    Rows {
        inputs: &["input", "target", "weight", "pos_weight"],
        axes: if is_pointwise { input.rank() } else { 0 },
    }
}

/// The recipe of the input `name`, in a loss whose inputs named in `probabilities` hold those.
fn recipe(name: &str, probabilities: &[&str]) -> Option<Recipe> {
    if name == "weight" || name == "pos_weight" {
        return Some(WEIGHTS);
    }
    probabilities.contains(&name).then_some(PROBABILITIES)
}

fn check_probabilities(
    name: &str,
    least: f64,
    greatest: f64,
    ceiling: f64,
) -> Result<(), ArgumentError> {
    if least < 0.0 || greatest > ceiling {
        let problem =
            format!("`{name}` holds probabilities, not values from {least} to {greatest}");
        return Err(invalid(name, problem, "use `range: [0, 1]`"));
    }
    Ok(())
}

/// Where the input equals the target, an absolute difference has every slope from -1 to 1.
fn slopes_at_zero(query: &Query, weighting: Weighting) -> Accepted {
    if query.tensor.role() != Role::Gradient {
        return Accepted::default();
    }
    let Some(upstream) = query.upstream() else {
        return Accepted::default();
    };
    let call = query.call;
    let values = |name| query.input(name).view().to_values();
    let x = values("input");
    let target = values("target");
    let has_weight = weighting != Weighting::Unweighted && call.optional("weight").is_some();
    let weight = has_weight.then(|| values("weight"));
    let divisor = match (call.text("reduction"), &weight) {
        ("mean", Some(weight)) if weighting == Weighting::TermsAndMean => weight.iter().sum(),
        ("mean", _) => x.len() as f64,
        _ => 1.0,
    };
    let is_reduced = is_reduced(call);
    let mut accepted = Accepted::default();
    for &i in query.wrong {
        if x[i] == target[i] {
            let g = upstream.view().at(if is_reduced { 0 } else { i }) / divisor;
            let most = (g * weight.as_ref().map_or(1.0, |weight| weight[i])).abs();
            let nearest_valid = query.got.at(i).max(-most).min(most);
            accepted.values.push((i, nearest_valid));
        }
    }
    accepted
}
