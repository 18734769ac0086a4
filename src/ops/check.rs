//! Checks that several shape rules share, and the error that any of them can give.

use std::ops::RangeInclusive;

use super::{Call, Meta};

/// Arguments that the op does not accept.
#[derive(Debug, thiserror::Error)]
#[error("{problem}")]
pub struct ArgumentError {
    /// The parameter to point at.
    pub at: String,
    pub problem: String,
    /// What the user can do about it.
    pub fix: String,
}

pub fn invalid(at: &str, problem: impl Into<String>, fix: impl Into<String>) -> ArgumentError {
    ArgumentError {
        at: at.into(),
        problem: problem.into(),
        fix: fix.into(),
    }
}

/// The tensor must have one of these ranks. `axes` names the dimensions for the user, as in
/// `[N, C, H, W]`.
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
    let fix = format!("give it the shape {axes}");
    Err(invalid(&tensor.name, problem, fix))
}

/// If the tensor is given, it must have this shape.
#[track_caller]
pub fn shape(call: &Call, name: &str, expected: &[usize]) -> Result<(), ArgumentError> {
    if let Some(tensor) = call.optional(name)
        && tensor.shape != expected
    {
        let problem = format!(
            "`{name}` has the shape {:?}, which does not fit the other arguments",
            tensor.shape
        );
        let fix = format!("give it the shape {expected:?}");
        return Err(invalid(name, problem, fix));
    }
    Ok(())
}

/// Those of the named tensors that are given must have the first argument's dtype.
#[track_caller]
pub fn same_dtype(call: &Call, names: &[&str]) -> Result<(), ArgumentError> {
    let first = call.first();
    for name in names {
        if let Some(other) = call.optional(name)
            && other.dtype != first.dtype
        {
            let problem = format!(
                "`{name}` is {}, but `{}` is {}",
                other.dtype, first.name, first.dtype
            );
            let fix = "set `dtype` once for the whole case";
            return Err(invalid(name, problem, fix));
        }
    }
    Ok(())
}

/// The integers of an attribute, none of which may be below `least`.
#[track_caller]
pub fn at_least(call: &Call, name: &str, least: usize) -> Result<Vec<usize>, ArgumentError> {
    let allowed = least as i64..=i64::from(i32::MAX);
    let mut sizes = Vec::new();
    for n in call.ints(name) {
        if !allowed.contains(&n) {
            let fix = format!("use a value from {least} to {}", allowed.end());
            return Err(invalid(name, format!("`{name}` cannot be {n}"), fix));
        }
        sizes.push(n as usize);
    }
    Ok(sizes)
}

/// The axis that `dim` stands for in a tensor of this rank, counting from the end if it is
/// negative. `name` is the attribute that holds it.
pub fn axis(name: &str, dim: i64, rank: usize) -> Result<usize, ArgumentError> {
    // As in PyTorch, a 0-d tensor answers to 0 and -1.
    let limit = rank.max(1) as i64;
    if !(-limit..limit).contains(&dim) {
        let problem = format!("a tensor of {rank} dimensions has no dimension {dim}");
        let fix = format!("use {} to {}", -limit, limit - 1);
        return Err(invalid(name, problem, fix));
    }
    Ok(dim.rem_euclid(limit) as usize)
}

/// The axes of the first tensor that an attribute names, sorted. To name none is to name all.
#[track_caller]
pub fn axes(call: &Call, name: &str) -> Result<Vec<usize>, ArgumentError> {
    let rank = call.first().rank();
    let mut axes = Vec::new();
    for dim in call.ints(name) {
        let axis = axis(name, dim, rank)?;
        if axes.contains(&axis) {
            let problem = format!("dimension {axis} is named twice");
            return Err(invalid(name, problem, "name it once"));
        }
        axes.push(axis);
    }
    if axes.is_empty() || rank == 0 {
        return Ok((0..rank).collect());
    }
    axes.sort_unstable();
    Ok(axes)
}

/// The shape that is left when `dim` is reduced, given `keepdim`.
pub fn reduced(call: &Call) -> Result<Vec<usize>, ArgumentError> {
    let axes = axes(call, "dim")?;
    let mut shape = Vec::new();
    for (axis, &size) in call.first().shape.iter().enumerate() {
        if !axes.contains(&axis) {
            shape.push(size);
        } else if call.flag("keepdim") {
            shape.push(1);
        }
    }
    Ok(shape)
}
