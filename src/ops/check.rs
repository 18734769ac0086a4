//! Checks that several shape rules share, and the complaint that any of them can make.

use std::ops::RangeInclusive;

use super::{Call, Meta};

/// Arguments that the op does not accept.
#[derive(Debug)]
pub struct ArgumentError {
    /// The parameter to point at.
    pub at: String,
    pub problem: String,
    pub fix: String,
}

pub fn invalid(at: &str, problem: impl Into<String>, fix: impl Into<String>) -> ArgumentError {
    ArgumentError {
        at: at.into(),
        problem: problem.into(),
        fix: fix.into(),
    }
}

/// `axes` names the dimensions, as in `[N, C, H, W]`.
pub fn rank(
    tensor: &Meta,
    allowed: RangeInclusive<usize>,
    axes: &str,
) -> Result<(), ArgumentError> {
    if allowed.contains(&tensor.rank()) {
        return Ok(());
    }
    let problem = format!(
        "`{}` has {} dimensions: {:?}",
        tensor.name,
        tensor.rank(),
        tensor.shape
    );
    Err(invalid(
        &tensor.name,
        problem,
        format!("give it the shape {axes}"),
    ))
}

/// If the tensor is given, it must have this shape.
pub fn shape(call: &Call, name: &str, expected: &[usize]) -> Result<(), ArgumentError> {
    match call.optional(name) {
        Some(tensor) if tensor.shape != expected => Err(invalid(
            name,
            format!(
                "`{name}` has the shape {:?}, which does not fit the other arguments",
                tensor.shape
            ),
            format!("give it the shape {expected:?}"),
        )),
        _ => Ok(()),
    }
}

/// Those of the named tensors that are given must have the first argument's dtype.
pub fn same_dtype(call: &Call, names: &[&str]) -> Result<(), ArgumentError> {
    let first = call.first();
    match names
        .iter()
        .filter_map(|name| call.optional(name))
        .find(|t| t.dtype != first.dtype)
    {
        Some(other) => Err(invalid(
            &other.name,
            format!(
                "`{}` is {}, but `{}` is {}",
                other.name, other.dtype, first.name, first.dtype
            ),
            "set `dtype` once for the whole case",
        )),
        None => Ok(()),
    }
}

/// The integers of an attribute, none of which may be below `least`.
pub fn at_least(call: &Call, name: &str, least: usize) -> Result<Vec<usize>, ArgumentError> {
    let allowed = least as i64..=i64::from(i32::MAX);
    let ints = call.ints(name);
    match ints.iter().find(|n| !allowed.contains(n)) {
        Some(n) => {
            let fix = format!("use a value from {least} to {}", allowed.end());
            Err(invalid(name, format!("`{name}` cannot be {n}"), fix))
        }
        None => Ok(ints.into_iter().map(|n| n as usize).collect()),
    }
}

/// The axes of the first tensor that an attribute names, sorted. No axes means all of them.
pub fn axes(call: &Call, name: &str) -> Result<Vec<usize>, ArgumentError> {
    let rank = call.first().rank();
    // As in PyTorch, a 0-d tensor answers to 0 and -1.
    let limit = rank.max(1) as i64;
    let mut axes = Vec::new();
    for dim in call.ints(name) {
        if !(-limit..limit).contains(&dim) {
            let problem = format!("a tensor of {rank} dimensions has no dimension {dim}");
            return Err(invalid(
                name,
                problem,
                format!("use {} to {}", -limit, limit - 1),
            ));
        }
        let axis = dim.rem_euclid(limit) as usize;
        if axes.contains(&axis) {
            return Err(invalid(
                name,
                format!("dimension {axis} is named twice"),
                "name it once",
            ));
        }
        axes.push(axis);
    }
    axes.sort_unstable();
    Ok(if axes.is_empty() || rank == 0 {
        (0..rank).collect()
    } else {
        axes
    })
}

/// The shape that is left when `dim` is reduced, given `keepdim`.
pub fn reduced(call: &Call) -> Result<Vec<usize>, ArgumentError> {
    let (axes, keep) = (axes(call, "dim")?, call.flag("keepdim"));
    let sizes = call.first().shape.iter().enumerate();
    Ok(sizes
        .filter_map(|(i, &n)| {
            if axes.contains(&i) {
                keep.then_some(1)
            } else {
                Some(n)
            }
        })
        .collect())
}
