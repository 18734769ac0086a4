//! The ops that networks are built of.

mod adaptive;
mod attention;
mod conv;
mod deform;
mod embedding;
mod filter;
mod grid;
mod interpolate;
mod loss;
mod matmul;
mod norm;
mod pad;
mod pool;
mod regions;
#[cfg(test)]
mod tests;
mod window;

use super::check::{self, ArgumentError, invalid};
use super::{Call, Family};
use crate::ops::bound::{Approx, NO_VERDICT};
use crate::tensor::shape::broadcast;

pub(super) const FAMILIES: &[Family] = &[
    Family {
        name: "convolutions",
        ops: conv::ops,
    },
    Family {
        name: "convolutions",
        ops: deform::ops,
    },
    Family {
        name: "pools",
        ops: pool::ops,
    },
    Family {
        name: "pools",
        ops: adaptive::ops,
    },
    Family {
        name: "norms",
        ops: norm::ops,
    },
    Family {
        name: "attention",
        ops: attention::ops,
    },
    Family {
        name: "products",
        ops: matmul::ops,
    },
    Family {
        name: "resampling",
        ops: interpolate::ops,
    },
    Family {
        name: "resampling",
        ops: grid::ops,
    },
    Family {
        name: "resampling",
        ops: pad::ops,
    },
    Family {
        name: "embedding",
        ops: embedding::ops,
    },
    Family {
        name: "losses",
        ops: loss::ops,
    },
];

/// An element on which sound kernels differ even in whether it is finite.
const WAIVED: Approx = Approx {
    work: NO_VERDICT,
    ..Approx::UNKNOWN
};

/// The result of a check that the shape rule has made already.
fn checked<T>(result: Result<T, ArgumentError>) -> T {
    result.unwrap_or_else(|_| unreachable!("the shape rule accepted this call"))
}

/// The names of the last `count` spatial axes, each after `prefix`, as in `kH, kW`.
fn axis_names(count: usize, prefix: &str) -> String {
    let names = if count == 1 {
        &["L"]
    } else {
        &["D", "H", "W"][3 - count..]
    };
    names
        .iter()
        .map(|name| format!("{prefix}{name}"))
        .collect::<Vec<_>>()
        .join(", ")
}

/// Checks that the input has channels and `count` spatial axes, and gives the sizes before those.
fn planes(call: &Call, count: usize) -> Result<&[usize], ArgumentError> {
    let (input, axes) = (call.first(), axis_names(count, ""));
    check::rank(
        input,
        count + 1..=count + 2,
        &format!("[N, C, {axes}] or [C, {axes}]"),
    )?;
    if input.shape[input.rank() - count - 1..].contains(&0) {
        let problem = format!("only the batch may be empty in {:?}", input.shape);
        return Err(invalid(
            "input",
            problem,
            "make the channels and the other sizes at least 1",
        ));
    }
    Ok(&input.shape[..input.rank() - count])
}

/// A number that must be finite and, if it is given, pass `test`. `wanted` says what passes.
fn number(
    call: &Call,
    name: &str,
    test: fn(f64) -> bool,
    wanted: &str,
) -> Result<(), ArgumentError> {
    match call.maybe_float(name) {
        Some(x) if !x.is_finite() || !test(x) => Err(invalid(
            name,
            format!("`{name}` cannot be {x}"),
            format!("use {wanted}"),
        )),
        _ => Ok(()),
    }
}

/// If the tensor is given, it must broadcast to this shape.
fn broadcasts(call: &Call, name: &str, full: &[usize]) -> Result<(), ArgumentError> {
    let joint = call.optional(name).and_then(|t| broadcast(&t.shape, full));
    if joint.is_some_and(|joint| joint == full) {
        Ok(())
    } else {
        check::shape(call, name, full)
    }
}
