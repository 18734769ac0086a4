//! Resizing, sampling on a grid, and padding.

use tch::Tensor;

use super::pool::adaptive_avg_pool;
use super::{is_set, per_axis};
use crate::args::{Arg, Args};
use crate::error::{Error, Result};
use crate::ops::{Binding, Outputs, one};

pub const OPS: &[Binding] = &[
    ("interpolate", interpolate),
    ("grid_sample", |a| {
        let mode = code(a, "mode", &["bilinear", "nearest", "bicubic"])?;
        let padding = code(a, "padding_mode", &["zeros", "border", "reflection"])?;
        one(a.input()?.f_grid_sampler(
            a.tensor("grid")?,
            mode,
            padding,
            is_set(a, "align_corners")?,
        ))
    }),
    ("pad", |a| {
        one(a.input()?.f_pad(
            a.ints("pad")?,
            a.str("mode")?,
            a.maybe("value", Args::float)?,
        ))
    }),
];

/// The number by which libtorch knows a word.
fn code(a: &Args, name: &str, words: &[&str]) -> Result<i64> {
    let word = a.str(name)?;
    let position = words.iter().position(|&known| known == word);
    position
        .map(|i| i as i64)
        .ok_or_else(|| Error::Failed(format!("there is no {name} `{word}`")))
}

/// The size of the output, and on each axis the scale that the kernel is told of.
fn target(a: &Args, plane: &[i64]) -> Result<(Vec<i64>, [Option<f64>; 3])> {
    let recompute = is_set(a, "recompute_scale_factor")?;
    if let Some(size) = a.maybe("size", |a, name| per_axis(a, name, plane.len()))? {
        return Ok((size, [None; 3]));
    }
    let scales = match a.get("scale_factor") {
        Arg::List(items) => items
            .iter()
            .filter_map(|x| {
                if let Arg::Float(x) = x {
                    Some(*x)
                } else {
                    None
                }
            })
            .collect(),
        _ => vec![a.float("scale_factor")?; plane.len()],
    };
    let size = plane
        .iter()
        .zip(&scales)
        .map(|(&size, scale)| (size as f64 * scale) as i64);
    Ok((
        size.collect(),
        [0, 1, 2].map(|axis| scales.get(axis).copied().filter(|_| !recompute)),
    ))
}

fn interpolate(a: &Args) -> Outputs {
    let x: &Tensor = a.input()?;
    let (size, [p, q, r]) = target(a, x.size().get(2..).unwrap_or_default())?;
    let (mode, align) = (a.str("mode")?, is_set(a, "align_corners")?);
    one(match (mode, size.len(), a.bool("antialias")?) {
        ("area", _, false) => return adaptive_avg_pool(x, size),
        ("nearest", 1, false) => x.f_upsample_nearest1d(size, p),
        ("nearest", 2, false) => x.f_upsample_nearest2d(size, p, q),
        ("nearest", 3, false) => x.f_upsample_nearest3d(size, p, q, r),
        ("nearest-exact", 1, false) => x.f_internal_upsample_nearest_exact1d(size, p),
        ("nearest-exact", 2, false) => x.f_internal_upsample_nearest_exact2d(size, p, q),
        ("nearest-exact", 3, false) => x.f_internal_upsample_nearest_exact3d(size, p, q, r),
        ("linear", 1, false) => x.f_upsample_linear1d(size, align, p),
        ("bilinear", 2, false) => x.f_upsample_bilinear2d(size, align, p, q),
        ("bicubic", 2, false) => x.f_upsample_bicubic2d(size, align, p, q),
        ("trilinear", 3, false) => x.f_upsample_trilinear3d(size, align, p, q, r),
        ("bilinear", 2, true) => x.f_internal_upsample_bilinear2d_aa(size, align, p, q),
        ("bicubic", 2, true) => x.f_internal_upsample_bicubic2d_aa(size, align, p, q),
        ("lanczos", 2, true) => x.f_internal_upsample_lanczos2d_aa(size, align, p, q),
        _ => {
            return Err(Error::Failed(format!(
                "interpolate: `{mode}` does not fit these arguments"
            )));
        }
    })
}
