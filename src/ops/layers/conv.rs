//! Convolutions.

use super::window::Window;
use crate::bound::linear::Linear;
use crate::ops::check::{self, Invalid, invalid};
use crate::ops::split::Rows;
use crate::ops::{Call, Op, Output, single};
use crate::tensor::numel;

pub fn ops() -> Vec<Op> {
    let signature = "input: Tensor, weight: Tensor, bias: Tensor = none, stride: int[2] = 1, \
        padding: int[2] | same | valid = 0, dilation: int[2] = 1, groups: int = 1";
    vec![
        Op::new("conv2d", signature, conv2d, |scene| linear(scene.call).model(scene))
            .rows(|call| Rows::of_input(call.first().rank() + 1 - call.tensor("weight").rank())),
    ]
}

fn conv2d(call: &Call) -> Result<Vec<Output>, Invalid> {
    let input = call.first();
    check::rank(input, 3..=4, "[N, C, H, W] or [C, H, W]")?;
    let groups = check::at_least(call, "groups", 1)?[0];
    let (batch, channels) = (&input.shape[..input.rank() - 3], input.shape[input.rank() - 3]);
    let (filters, window) = filters(call, channels, groups, "groups")?;
    single(call, &[batch, &[filters], &window.output].concat())
}

/// Checks the weight and bias of a convolution over `channels`, and gives the number of filters.
/// Channels that `groups` does not divide are blamed on the parameter `source`.
pub fn filters(
    call: &Call,
    channels: usize,
    groups: usize,
    source: &str,
) -> Result<(usize, Window), Invalid> {
    let weight = call.tensor("weight");
    check::rank(weight, 4..=4, "[filters, C / groups, kH, kW]")?;
    check::same_dtype(call, &["weight", "bias"])?;
    let (filters, kernel) = (weight.shape[0], &weight.shape[2..]);
    for (count, what) in [(channels, "input channels"), (filters, "filters")] {
        if count == 0 {
            return Err(invalid("weight", format!("there are no {what}"), "give at least one"));
        }
        if count % groups != 0 {
            let problem = format!("{groups} groups do not divide the {count} {what}");
            return Err(invalid(
                source,
                problem,
                format!("make the {what} a multiple of the groups"),
            ));
        }
    }
    check::shape(call, "weight", &[&[filters, channels / groups], kernel].concat())?;
    check::shape(call, "bias", &[filters])?;
    Ok((filters, Window::new(call, kernel, "weight")?))
}

pub fn linear(call: &Call) -> Linear {
    let weight = &call.tensor("weight").shape;
    let mut spread = vec![1; weight.len() - 1];
    spread[0] = weight[0];
    Linear {
        factors: &["input", "weight", "mask"],
        length: numel(&weight[1..]),
        addend: Some(("bias", spread)),
        overlap: None,
    }
}
