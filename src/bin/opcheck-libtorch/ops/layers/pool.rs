//! Pooling.

use crate::args::Args;
use crate::error::Result;
use crate::ops::{Binding, Outputs, one};

pub const OPS: &[Binding] = &[("max_pool2d", max_pool2d), ("avg_pool2d", avg_pool2d)];

fn max_pool2d(a: &Args) -> Outputs {
    let [kernel, stride, padding] = window(a)?;
    let (input, dilation, ceil) = (a.input()?, a.pair("dilation")?, a.bool("ceil_mode")?);
    if !a.bool("return_indices")? {
        return one(input.f_max_pool2d(kernel, stride, padding, dilation, ceil));
    }
    let (max, indices) =
        input.f_max_pool2d_with_indices(kernel, stride, padding, dilation, ceil)?;
    Ok(vec![max, indices])
}

fn avg_pool2d(a: &Args) -> Outputs {
    let [kernel, stride, padding] = window(a)?;
    let (ceil, count_pad) = (a.bool("ceil_mode")?, a.bool("count_include_pad")?);
    let divisor = a.maybe("divisor_override", Args::int)?;
    one(a.input()?.f_avg_pool2d(kernel, stride, padding, ceil, count_pad, divisor))
}

/// Kernel size, stride and padding.
fn window(a: &Args) -> Result<[[i64; 2]; 3]> {
    let kernel = a.pair("kernel_size")?;
    Ok([kernel, a.maybe("stride", Args::pair)?.unwrap_or(kernel), a.pair("padding")?])
}
