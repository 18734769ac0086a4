//! The ops that networks are built of.

mod attention;
mod conv;
mod deform;
mod matmul;
mod norm;
mod pool;
mod window;

use super::Family;

pub(super) const FAMILIES: &[Family] = &[
    Family { name: "convolutions", ops: conv::ops },
    Family { name: "convolutions", ops: deform::ops },
    Family { name: "pools", ops: pool::ops },
    Family { name: "norms", ops: norm::ops },
    Family { name: "attention", ops: attention::ops },
    Family { name: "products", ops: matmul::ops },
];
