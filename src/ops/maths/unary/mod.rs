//! Mathematical functions of one element. In their formulas `x` is the input, `y` the saved output
//! and `g` the upstream gradient.

mod exact;
mod smooth;

use crate::ops::Op;

pub fn ops() -> Vec<Op> {
    let mut ops = exact::ops();
    ops.extend(smooth::ops());
    ops
}
