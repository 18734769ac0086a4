//! Pointwise functions, reductions, and ops that move data.

mod activation;
mod binary;
mod movement;
mod reduce;
mod unary;

use tch::{Scalar, Tensor};

use super::Binding;
use crate::args::{Arg, Args};
use crate::error::Result;

pub const FAMILIES: &[&[Binding]] = &[
    activation::OPS,
    binary::OPS,
    movement::OPS,
    reduce::OPS,
    unary::OPS,
];

/// An argument that may be a tensor or a number.
enum Operand<'a> {
    Tensor(&'a Tensor),
    Number(Scalar),
}

fn operand<'a>(args: &'a Args, name: &str) -> Result<Operand<'a>> {
    match args.get(name) {
        Arg::Tensor(tensor) => Ok(Operand::Tensor(tensor)),
        _ => number(args, name).map(Operand::Number),
    }
}

/// An integer stays one, since that decides the dtype of the result.
fn number(args: &Args, name: &str) -> Result<Scalar> {
    match args.get(name) {
        Arg::Int(int) => Ok(Scalar::int(*int)),
        _ => args.float(name).map(Scalar::float),
    }
}
