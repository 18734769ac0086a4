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

struct Window {
    kernel: Vec<i64>,
    stride: Vec<i64>,
    padding: Vec<i64>,
    ceil_mode: bool,
}

impl Window {
    fn of(args: &Args, rank: usize) -> Result<Self> {
        let kernel = per_axis(args, "kernel_size", rank)?;
        let stride = args.maybe("stride", |args, name| per_axis(args, name, rank))?;
        let stride = stride.filter(|stride| !stride.is_empty());
        Ok(Self {
            stride: stride.unwrap_or_else(|| kernel.clone()),
            kernel,
            padding: per_axis(args, "padding", rank)?,
            ceil_mode: args.bool("ceil_mode")?,
        })
    }
}

fn max_pool(args: &Args, rank: usize) -> Outputs {
    let input = args.input()?;
    let Window {
        kernel,
        stride,
        padding,
        ceil_mode,
    } = Window::of(args, rank)?;
    let dilation = per_axis(args, "dilation", rank)?;
    if args.bool("return_indices")? {
        let pool = match rank {
            1 => Tensor::f_max_pool1d_with_indices,
            2 => Tensor::f_max_pool2d_with_indices,
            _ => Tensor::f_max_pool3d_with_indices,
        };
        let (max, indices) = pool(input, kernel, stride, padding, dilation, ceil_mode)?;
        return Ok(vec![max, indices]);
    }
    let pool = match rank {
        1 => Tensor::f_max_pool1d,
        2 => Tensor::f_max_pool2d,
        _ => Tensor::f_max_pool3d,
    };
    one(pool(input, kernel, stride, padding, dilation, ceil_mode))
}

fn avg_pool(args: &Args, rank: usize) -> Outputs {
    let input = args.input()?;
    let Window {
        kernel,
        stride,
        padding,
        ceil_mode,
    } = Window::of(args, rank)?;
    let count_pad = args.bool("count_include_pad")?;
    let pool = match rank {
        1 => return one(input.f_avg_pool1d(kernel, stride, padding, ceil_mode, count_pad)),
        2 => Tensor::f_avg_pool2d,
        _ => Tensor::f_avg_pool3d,
    };
    let divisor = args.maybe("divisor_override", Args::int)?;
    one(pool(
        input, kernel, stride, padding, ceil_mode, count_pad, divisor,
    ))
}

fn adaptive_max_pool(args: &Args, rank: usize) -> Outputs {
    let pool = match rank {
        1 => Tensor::f_adaptive_max_pool1d,
        2 => Tensor::f_adaptive_max_pool2d,
        _ => Tensor::f_adaptive_max_pool3d,
    };
    let (max, indices) = pool(args.input()?, output_size(args, rank)?)?;
    if args.bool("return_indices")? {
        Ok(vec![max, indices])
    } else {
        Ok(vec![max])
    }
}

pub fn adaptive_avg_pool(input: &Tensor, size: Vec<i64>) -> Outputs {
    one(match size.len() {
        1 => input.f_adaptive_avg_pool1d(size),
        2 => input.f_adaptive_avg_pool2d(size),
        _ => input.f_adaptive_avg_pool3d(size),
    })
}

/// The size of each pooled axis. An axis whose size is `None` keeps the input's.
fn output_size(args: &Args, rank: usize) -> Result<Vec<i64>> {
    let sizes = match args.get("output_size") {
        Arg::List(sizes) if sizes.len() == rank => sizes,
        _ => return per_axis(args, "output_size", rank),
    };
    let shape = args.input()?.size();
    let pooled_axes = &shape[shape.len().saturating_sub(rank)..];
    let axes = sizes.iter().zip(pooled_axes);
    Ok(axes
        .map(|(size, &kept)| size.as_int().unwrap_or(kept))
        .collect())
}
