//! Resizing, sampling on a grid, and padding.

use super::pool::adaptive_avg_pool;
use super::{is_set, per_axis};
use crate::args::{Arg, Args};
use crate::error::{Error, Result};
use crate::ops::{Binding, Outputs, one};

pub const OPS: &[Binding] = &[
    ("interpolate", interpolate),
    ("grid_sample", grid_sample),
    ("pad", pad),
];

fn pad(args: &Args) -> Outputs {
    let input = args.input()?;
    let value = args.maybe("value", Args::float)?;
    one(input.f_pad(args.ints("pad")?, args.str("mode")?, value))
}

fn grid_sample(args: &Args) -> Outputs {
    one(args.input()?.f_grid_sampler(
        args.tensor("grid")?,
        code(args, "mode", &["bilinear", "nearest", "bicubic"])?,
        code(args, "padding_mode", &["zeros", "border", "reflection"])?,
        is_set(args, "align_corners")?,
    ))
}

/// The number by which libtorch knows the argument's word, which is its position in `words`.
fn code(args: &Args, name: &'static str, words: &[&str]) -> Result<i64> {
    let word = args.str(name)?;
    match words.iter().position(|&known| known == word) {
        Some(position) => Ok(position as i64),
        None => Err(Error::UnknownWord {
            name,
            word: word.into(),
        }),
    }
}

/// What `interpolate` resizes to.
struct Target {
    size: Vec<i64>,
    /// The scale of each axis, for the kernel to sample by. If there are none, the kernel works
    /// them out from the sizes.
    scales: Vec<f64>,
}

impl Target {
    /// `input_size` leaves out the batch and the channels.
    fn of(args: &Args, input_size: &[i64]) -> Result<Self> {
        let rank = input_size.len();
        let recompute_scales = is_set(args, "recompute_scale_factor")?;
        if let Some(size) = args.maybe("size", |args, name| per_axis(args, name, rank))? {
            let scales = Vec::new();
            return Ok(Self { size, scales });
        }
        let mut scales = match args.get("scale_factor") {
            Arg::List(items) => items.iter().filter_map(Arg::as_float).collect(),
            _ => vec![args.float("scale_factor")?; rank],
        };
        let axes = input_size.iter().zip(&scales);
        let size = axes
            .map(|(&size, scale)| (size as f64 * scale) as i64)
            .collect();
        if recompute_scales {
            scales.clear();
        }
        Ok(Self { size, scales })
    }
}

fn interpolate(args: &Args) -> Outputs {
    let x = args.input()?;
    let Target { size, scales } = Target::of(args, x.size().get(2..).unwrap_or_default())?;
    let [s0, s1, s2] = [0, 1, 2].map(|axis| scales.get(axis).copied());
    let mode = args.str("mode")?;
    let align = is_set(args, "align_corners")?;
    let antialias = args.bool("antialias")?;
    one(match (mode, size.len(), antialias) {
        ("area", _, false) => return adaptive_avg_pool(x, size),
        ("nearest", 1, false) => x.f_upsample_nearest1d(size, s0),
        ("nearest", 2, false) => x.f_upsample_nearest2d(size, s0, s1),
        ("nearest", 3, false) => x.f_upsample_nearest3d(size, s0, s1, s2),
        ("nearest-exact", 1, false) => x.f_internal_upsample_nearest_exact1d(size, s0),
        ("nearest-exact", 2, false) => x.f_internal_upsample_nearest_exact2d(size, s0, s1),
        ("nearest-exact", 3, false) => x.f_internal_upsample_nearest_exact3d(size, s0, s1, s2),
        ("linear", 1, false) => x.f_upsample_linear1d(size, align, s0),
        ("bilinear", 2, false) => x.f_upsample_bilinear2d(size, align, s0, s1),
        ("bicubic", 2, false) => x.f_upsample_bicubic2d(size, align, s0, s1),
        ("trilinear", 3, false) => x.f_upsample_trilinear3d(size, align, s0, s1, s2),
        ("bilinear", 2, true) => x.f_internal_upsample_bilinear2d_aa(size, align, s0, s1),
        ("bicubic", 2, true) => x.f_internal_upsample_bicubic2d_aa(size, align, s0, s1),
        ("lanczos", 2, true) => x.f_internal_upsample_lanczos2d_aa(size, align, s0, s1),
        _ => return Err(Error::InterpolateMode { mode: mode.into() }),
    })
}
