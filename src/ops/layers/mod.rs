//! The ops that networks are built of.

mod adaptive;
mod attention;
mod conv;
mod deform;
mod drawing;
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
mod window;

use super::check::{self, ArgumentError, invalid};
use super::{Call, Family};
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
    let prefixed: Vec<_> = names.iter().map(|name| format!("{prefix}{name}")).collect();
    prefixed.join(", ")
}

/// Checks that the input has channels and `spatial_rank` spatial axes. Gives the sizes before the
/// spatial ones: the batch, if there is one, and the channels.
fn outer_sizes(call: &Call, spatial_rank: usize) -> Result<&[usize], ArgumentError> {
    let input = call.first();
    let axes = axis_names(spatial_rank, "");
    let expected = format!("[N, C, {axes}] or [C, {axes}]");
    check::rank(input, spatial_rank + 1..=spatial_rank + 2, &expected)?;
    let channel_axis = input.rank() - spatial_rank - 1;
    if input.shape[channel_axis..].contains(&0) {
        let problem = format!("only the batch may be empty in {:?}", input.shape);
        let fix = "make the channels and the other sizes at least 1";
        return Err(invalid("input", problem, fix));
    }
    Ok(&input.shape[..=channel_axis])
}

/// If the attribute is given, it must be finite and pass `test`. `wanted` says what passes.
fn check_number(
    call: &Call,
    name: &str,
    test: fn(f64) -> bool,
    wanted: &str,
) -> Result<(), ArgumentError> {
    if let Some(x) = call.maybe_float(name)
        && !(x.is_finite() && test(x))
    {
        let problem = format!("`{name}` cannot be {x}");
        return Err(invalid(name, problem, format!("use {wanted}")));
    }
    Ok(())
}

/// If the tensor is given, it must broadcast to the shape `full`.
fn check_broadcasts(call: &Call, name: &str, full: &[usize]) -> Result<(), ArgumentError> {
    if let Some(tensor) = call.optional(name)
        && broadcasts_to(&tensor.shape, full)
    {
        return Ok(());
    }
    check::shape(call, name, full)
}

fn broadcasts_to(shape: &[usize], full: &[usize]) -> bool {
    broadcast(shape, full).is_some_and(|joint| joint == full)
}

/// Whether `b` could be a copy of `a`, which holds for two NaNs too.
fn is_copy(a: f64, b: f64) -> bool {
    a == b || (a.is_nan() && b.is_nan())
}
