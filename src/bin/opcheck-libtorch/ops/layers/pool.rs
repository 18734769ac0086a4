//! Pooling.

use tch::Tensor;

use super::per_axis;
use crate::args::{Arg, Args};
use crate::error::Result;
use crate::ops::{Binding, Outputs, one};

pub const OPS: &[Binding] = &[
    ("max_pool1d", |a| max_pool(a, 1)),
    ("max_pool2d", |a| max_pool(a, 2)),
    ("max_pool3d", |a| max_pool(a, 3)),
    ("avg_pool1d", |a| avg_pool(a, 1)),
    ("avg_pool2d", |a| avg_pool(a, 2)),
    ("avg_pool3d", |a| avg_pool(a, 3)),
    ("adaptive_max_pool1d", |a| adaptive_max_pool(a, 1)),
    ("adaptive_max_pool2d", |a| adaptive_max_pool(a, 2)),
    ("adaptive_max_pool3d", |a| adaptive_max_pool(a, 3)),
    ("adaptive_avg_pool1d", |a| {
        adaptive_avg_pool(a.input()?, output_size(a, 1)?)
    }),
    ("adaptive_avg_pool2d", |a| {
        adaptive_avg_pool(a.input()?, output_size(a, 2)?)
    }),
    ("adaptive_avg_pool3d", |a| {
        adaptive_avg_pool(a.input()?, output_size(a, 3)?)
    }),
];

fn max_pool(a: &Args, rank: usize) -> Outputs {
    let [kernel, stride, padding] = window(a, rank)?;
    let (input, ceil) = (a.input()?, a.bool("ceil_mode")?);
    let dilation = per_axis(a, "dilation", rank)?;
    if !a.bool("return_indices")? {
        let pool = [
            Tensor::f_max_pool1d,
            Tensor::f_max_pool2d,
            Tensor::f_max_pool3d,
        ][rank - 1];
        return one(pool(input, kernel, stride, padding, dilation, ceil));
    }
    let pools = [
        Tensor::f_max_pool1d_with_indices,
        Tensor::f_max_pool2d_with_indices,
        Tensor::f_max_pool3d_with_indices,
    ];
    let (max, indices) = pools[rank - 1](input, kernel, stride, padding, dilation, ceil)?;
    Ok(vec![max, indices])
}

fn avg_pool(a: &Args, rank: usize) -> Outputs {
    let [kernel, stride, padding] = window(a, rank)?;
    let (input, ceil, count_pad) = (
        a.input()?,
        a.bool("ceil_mode")?,
        a.bool("count_include_pad")?,
    );
    if rank == 1 {
        return one(input.f_avg_pool1d(kernel, stride, padding, ceil, count_pad));
    }
    let pool = [Tensor::f_avg_pool2d, Tensor::f_avg_pool3d][rank - 2];
    let divisor = a.maybe("divisor_override", Args::int)?;
    one(pool(
        input, kernel, stride, padding, ceil, count_pad, divisor,
    ))
}

/// Kernel size, stride and padding.
fn window(a: &Args, rank: usize) -> Result<[Vec<i64>; 3]> {
    let kernel = per_axis(a, "kernel_size", rank)?;
    let stride = a.maybe("stride", |a, name| per_axis(a, name, rank))?;
    Ok([
        kernel.clone(),
        stride.unwrap_or(kernel),
        per_axis(a, "padding", rank)?,
    ])
}

fn adaptive_max_pool(a: &Args, rank: usize) -> Outputs {
    let pools = [
        Tensor::f_adaptive_max_pool1d,
        Tensor::f_adaptive_max_pool2d,
        Tensor::f_adaptive_max_pool3d,
    ];
    let (max, indices) = pools[rank - 1](a.input()?, output_size(a, rank)?)?;
    Ok(if a.bool("return_indices")? {
        vec![max, indices]
    } else {
        vec![max]
    })
}

pub fn adaptive_avg_pool(input: &Tensor, size: Vec<i64>) -> Outputs {
    one(match size.len() {
        1 => input.f_adaptive_avg_pool1d(size),
        2 => input.f_adaptive_avg_pool2d(size),
        _ => input.f_adaptive_avg_pool3d(size),
    })
}

/// An axis whose size is none keeps the input's.
fn output_size(a: &Args, rank: usize) -> Result<Vec<i64>> {
    match a.get("output_size") {
        Arg::List(items) if items.len() == rank => {
            let shape = a.input()?.size();
            let size = |(item, &kept): (&Arg, _)| {
                if let Arg::Int(size) = item {
                    *size
                } else {
                    kept
                }
            };
            Ok(items
                .iter()
                .zip(&shape[shape.len().saturating_sub(rank)..])
                .map(size)
                .collect())
        }
        _ => per_axis(a, "output_size", rank),
    }
}
