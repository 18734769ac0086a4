//! Pointwise functions, reductions, and ops that move data.

mod activation;
mod binary;
mod cases;
mod dtypes;
mod gated;
mod index;
mod movement;
mod order;
mod product;
pub mod reduce;
mod select;
pub mod softmax;
mod ties;
mod unary;
mod vector_norm;

use super::Family;

pub(super) const FAMILIES: &[Family] = &[
    Family { name: "softmaxes", ops: softmax::ops },
    Family { name: "reductions", ops: reduce::ops },
    Family { name: "reductions", ops: product::ops },
    Family { name: "reductions", ops: vector_norm::ops },
    Family { name: "order", ops: order::ops },
    Family { name: "activations", ops: activation::ops },
    Family { name: "activations", ops: gated::ops },
    Family { name: "unary maths", ops: unary::ops },
    Family { name: "binary maths", ops: binary::ops },
    Family { name: "selections", ops: select::ops },
    Family { name: "indexing", ops: index::ops },
    Family { name: "movement", ops: movement::ops },
];
