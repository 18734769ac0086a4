//! Functions of operands that broadcast.

use tch::{Scalar, TchError, Tensor};

use super::{Operand, number, operand};
use crate::args::{Arg, Args};
use crate::ops::{Binding, Outputs, one};

pub const OPS: &[Binding] = &[
    ("add", |a| scaled(a, Tensor::f_add, Tensor::f_add_scalar)),
    ("sub", |a| scaled(a, Tensor::f_sub, Tensor::f_sub_scalar)),
    ("mul", |a| binary(a, Tensor::f_mul, Tensor::f_mul_scalar)),
    ("div", div),
    ("floor_divide", |a| {
        binary(a, Tensor::f_floor_divide, Tensor::f_floor_divide_scalar)
    }),
    ("remainder", |a| {
        binary(a, Tensor::f_remainder_tensor, Tensor::f_remainder)
    }),
    ("fmod", |a| binary(a, Tensor::f_fmod_tensor, Tensor::f_fmod)),
    ("pow", pow),
    ("atan2", |a| one(a.input()?.f_atan2(a.tensor("other")?))),
    ("logaddexp", |a| {
        one(a.input()?.f_logaddexp(a.tensor("other")?))
    }),
    ("maximum", |a| one(a.input()?.f_maximum(a.tensor("other")?))),
    ("minimum", |a| one(a.input()?.f_minimum(a.tensor("other")?))),
    ("clamp", clamp),
    ("where", where_),
];

type WithTensor = fn(&Tensor, &Tensor) -> Result<Tensor, TchError>;
type WithNumber = fn(&Tensor, Scalar) -> Result<Tensor, TchError>;

/// Calls one function or the other, as `other` is a tensor or a number.
fn binary(args: &Args, with_tensor: WithTensor, with_number: WithNumber) -> Outputs {
    let input = args.input()?;
    one(match operand(args, "other")? {
        Operand::Tensor(other) => with_tensor(input, other),
        Operand::Number(other) => with_number(input, other),
    })
}

/// tch leaves out `alpha`, so `other` is scaled first, in the dtype of the result.
fn scaled(args: &Args, with_tensor: WithTensor, with_number: WithNumber) -> Outputs {
    let input = args.input()?;
    let alpha = args.float("alpha")?;
    if alpha == 1.0 {
        return binary(args, with_tensor, with_number);
    }
    one(match (args.get("other"), args.get("alpha")) {
        (Arg::Tensor(other), _) => {
            let result_kind = with_tensor(&input.detach(), &other.detach())?.kind();
            let other = other.f_to_kind(result_kind)?;
            with_tensor(input, &other.f_mul_scalar(number(args, "alpha")?)?)
        }
        (Arg::Int(other), Arg::Int(alpha)) => with_number(input, other.wrapping_mul(*alpha).into()),
        _ => with_number(input, (args.float("other")? * alpha).into()),
    })
}

fn div(args: &Args) -> Outputs {
    let Some(mode) = args.maybe("rounding_mode", Args::str)? else {
        return binary(args, Tensor::f_div, Tensor::f_div_scalar);
    };
    let input = args.input()?;
    one(match operand(args, "other")? {
        Operand::Tensor(other) => input.f_div_tensor_mode(other, mode),
        Operand::Number(other) => input.f_div_scalar_mode(other, mode),
    })
}

fn pow(args: &Args) -> Outputs {
    let input = args.input()?;
    one(match operand(args, "exponent")? {
        Operand::Tensor(exponent) => input.f_pow(exponent),
        Operand::Number(exponent) => input.f_pow_tensor_scalar(exponent),
    })
}

fn clamp(args: &Args) -> Outputs {
    let input = args.input()?;
    let min = args.maybe("min", operand)?;
    let max = args.maybe("max", operand)?;
    one(match (min, max) {
        (Some(Operand::Number(min)), Some(Operand::Number(max))) => input.f_clamp(min, max),
        (Some(Operand::Number(min)), None) => input.f_clamp_min(min),
        (None, Some(Operand::Number(max))) => input.f_clamp_max(max),
        _ => {
            let min = args.maybe("min", Args::tensor)?;
            let max = args.maybe("max", Args::tensor)?;
            input.f_clamp_tensor(min, max)
        }
    })
}

fn where_(args: &Args) -> Outputs {
    let condition = args.tensor("condition")?;
    one(match (operand(args, "input")?, operand(args, "other")?) {
        (Operand::Tensor(input), Operand::Tensor(other)) => input.f_where_self(condition, other),
        (Operand::Tensor(input), Operand::Number(other)) => {
            input.f_where_scalarother(condition, other)
        }
        (Operand::Number(input), _) => {
            Tensor::f_where_scalarself(condition, input, args.tensor("other")?)
        }
    })
}
