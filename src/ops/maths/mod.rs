//! Pointwise functions, reductions, and ops that move data.

mod activation;
pub mod reduce;
pub mod softmax;

use super::Family;

pub(super) const FAMILIES: &[Family] = &[
    Family { name: "softmaxes", ops: softmax::ops },
    Family { name: "reductions", ops: reduce::ops },
    Family { name: "activations", ops: activation::ops },
];
