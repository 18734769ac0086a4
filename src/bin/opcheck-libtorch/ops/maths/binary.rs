//! Functions of operands that broadcast.

use tch::{Scalar, TchError, Tensor};

use super::{Operand, number, operand};
use crate::args::Args;
use crate::ops::{Binding, Outputs, one};

pub const OPS: &[Binding] = &[
    ("add", |a| scaled(a, Tensor::f_add, Tensor::f_add_scalar)),
    ("sub", |a| scaled(a, Tensor::f_sub, Tensor::f_sub_scalar)),
    ("mul", |a| {
        either(a, "other", Tensor::f_mul, Tensor::f_mul_scalar)
    }),
    ("div", |a| match a.maybe("rounding_mode", Args::str)? {
        None => either(a, "other", Tensor::f_div, Tensor::f_div_scalar),
        Some(mode) => match operand(a, "other")? {
            Operand::Tensor(other) => one(a.input()?.f_div_tensor_mode(other, mode)),
            Operand::Number(other) => one(a.input()?.f_div_scalar_mode(other, mode)),
        },
    }),
    ("floor_divide", |a| {
        either(
            a,
            "other",
            Tensor::f_floor_divide,
            Tensor::f_floor_divide_scalar,
        )
    }),
    ("remainder", |a| {
        either(a, "other", Tensor::f_remainder_tensor, Tensor::f_remainder)
    }),
    ("fmod", |a| {
        either(a, "other", Tensor::f_fmod_tensor, Tensor::f_fmod)
    }),
    ("pow", |a| {
        either(a, "exponent", Tensor::f_pow, Tensor::f_pow_tensor_scalar)
    }),
    ("atan2", |a| one(a.input()?.f_atan2(a.tensor("other")?))),
    ("logaddexp", |a| {
        one(a.input()?.f_logaddexp(a.tensor("other")?))
    }),
    ("maximum", |a| one(a.input()?.f_maximum(a.tensor("other")?))),
    ("minimum", |a| one(a.input()?.f_minimum(a.tensor("other")?))),
    ("clamp", clamp),
    ("where", choose),
];

type OfTensor = fn(&Tensor, &Tensor) -> Result<Tensor, TchError>;
type OfNumber = fn(&Tensor, Scalar) -> Result<Tensor, TchError>;

fn either(a: &Args, name: &str, of_tensor: OfTensor, of_number: OfNumber) -> Outputs {
    match operand(a, name)? {
        Operand::Tensor(other) => one(of_tensor(a.input()?, other)),
        Operand::Number(other) => one(of_number(a.input()?, other)),
    }
}

/// tch leaves out `alpha`, so `other` is scaled first, in the dtype of the result.
fn scaled(a: &Args, of_tensor: OfTensor, of_number: OfNumber) -> Outputs {
    let (input, alpha) = (a.input()?, a.float("alpha")?);
    if alpha == 1.0 {
        return either(a, "other", of_tensor, of_number);
    }
    match (operand(a, "other")?, a.int("other"), a.int("alpha")) {
        (Operand::Tensor(other), ..) => {
            let other = other.f_to_kind(of_tensor(&input.detach(), &other.detach())?.kind())?;
            one(of_tensor(input, &other.f_mul_scalar(number(a, "alpha")?)?))
        }
        (_, Ok(other), Ok(alpha)) => one(of_number(input, other.wrapping_mul(alpha).into())),
        _ => one(of_number(input, (a.float("other")? * alpha).into())),
    }
}

fn clamp(a: &Args) -> Outputs {
    let input = a.input()?;
    one(match (a.maybe("min", operand)?, a.maybe("max", operand)?) {
        (Some(Operand::Number(min)), Some(Operand::Number(max))) => input.f_clamp(min, max),
        (Some(Operand::Number(min)), None) => input.f_clamp_min(min),
        (None, Some(Operand::Number(max))) => input.f_clamp_max(max),
        _ => input.f_clamp_tensor(a.maybe("min", Args::tensor)?, a.maybe("max", Args::tensor)?),
    })
}

fn choose(a: &Args) -> Outputs {
    let condition = a.tensor("condition")?;
    one(match (operand(a, "input")?, operand(a, "other")?) {
        (Operand::Tensor(input), Operand::Tensor(other)) => input.f_where_self(condition, other),
        (Operand::Tensor(input), Operand::Number(other)) => {
            input.f_where_scalarother(condition, other)
        }
        (Operand::Number(input), _) => {
            Tensor::f_where_scalarself(condition, input, a.tensor("other")?)
        }
    })
}
