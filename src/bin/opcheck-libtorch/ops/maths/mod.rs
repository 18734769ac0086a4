//! Pointwise functions, reductions, and ops that move data.

mod activation;
mod binary;
mod movement;
mod reduce;
mod unary;

use tch::{Scalar, Tensor};

use super::Binding;
use crate::args::Args;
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

fn operand<'a>(a: &'a Args, name: &str) -> Result<Operand<'a>> {
    a.tensor(name)
        .map(Operand::Tensor)
        .or_else(|_| number(a, name).map(Operand::Number))
}

/// An integer stays one, since that decides the dtype of the result.
fn number(a: &Args, name: &str) -> Result<Scalar> {
    a.int(name)
        .map(Scalar::int)
        .or_else(|_| a.float(name).map(Scalar::float))
}
