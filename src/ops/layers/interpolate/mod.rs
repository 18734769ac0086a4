//! Resizing.

mod axis;
mod model;

use axis::ResizedAxis;

use super::{adaptive, axis_names, checked, drawing, is_copy, outer_sizes};
use crate::ops::bound::{Bounds, ModelContext, selection};
use crate::ops::check::{self, ArgumentError, invalid};
use crate::ops::draw::Draw;
use crate::ops::kinks::{Accepted, Query};
use crate::ops::layers::regions::Regions;
use crate::ops::split::Rows;
use crate::ops::{Attr, Call, Op, Output, single};
use crate::protocol::CallError;
use crate::tensor::numel;

pub fn ops() -> Vec<Op> {
    let signature = "input: Tensor, size: int[] = none, scale_factor: float[] = none, \
        mode: nearest | nearest-exact | linear | bilinear | bicubic | trilinear | lanczos | area \
        = nearest, align_corners: bool = none, recompute_scale_factor: bool = none, \
        antialias: bool = false";
    let op = Op::new("interpolate", signature, shape, model);
    vec![op.rows(|_| Rows::of_input(2)).kinks(kinks).probe(probe)]
}

fn is_nearest(call: &Call) -> bool {
    matches!(call.text("mode"), "nearest" | "nearest-exact")
}

/// The number of spatial axes of a mode that blends through a filter. The others take any number.
fn blended_rank(mode: &str) -> Option<usize> {
    match mode {
        "linear" => Some(1),
        "bilinear" | "bicubic" | "lanczos" => Some(2),
        "trilinear" => Some(3),
        _ => None,
    }
}

fn shape(call: &Call) -> Result<Vec<Output>, ArgumentError> {
    let input = call.first();
    let mode = call.text("mode");
    check::rank(input, 3..=5, "[N, C, L], [N, C, H, W] or [N, C, D, H, W]")?;
    let rank = blended_rank(mode).unwrap_or(input.rank() - 2);
    let expected = format!("[N, C, {}] for `mode: {mode}`", axis_names(rank, ""));
    check::rank(input, rank + 2..=rank + 2, &expected)?;
    if (is_nearest(call) || mode == "area") && *call.get("align_corners") != Attr::None {
        let problem = format!("`mode: {mode}` has no corners to align");
        return Err(invalid("align_corners", problem, "leave it out"));
    }
    if call.flag("antialias") && !["bilinear", "bicubic", "lanczos"].contains(&mode) {
        let problem = format!("`mode: {mode}` has no antialiasing");
        let fix = "use bilinear, bicubic or lanczos";
        return Err(invalid("antialias", problem, fix));
    }
    if mode == "lanczos" && (!call.flag("antialias") || call.flag("align_corners")) {
        let problem = "lanczos is always antialiased, and never aligns corners";
        let fix = "set `antialias: true` and no `align_corners`";
        return Err(invalid("mode", problem, fix));
    }
    let outer = outer_sizes(call, rank)?;
    let plane = output_plane(&resized_axes(call)?);
    single(call, &[outer, &plane].concat())
}

/// The value of an attribute on each spatial axis.
fn per_axis<'a>(call: &'a Call, name: &str) -> Result<Vec<&'a Attr>, ArgumentError> {
    let rank = call.first().rank() - 2;
    let value = call.get(name);
    let Attr::List(items) = value else {
        return Ok(vec![value; rank]);
    };
    let count = items.len();
    if count != rank {
        let problem = format!("`{name}` has {count} values for {rank} spatial axes");
        let fix = format!("give {rank}, or one number for all");
        return Err(invalid(name, problem, fix));
    }
    Ok(items.iter().collect())
}

fn resized_axes(call: &Call) -> Result<Vec<ResizedAxis>, ArgumentError> {
    let has_size = *call.get("size") != Attr::None;
    let has_scale = *call.get("scale_factor") != Attr::None;
    let recomputes_scale = call.flag("recompute_scale_factor");
    if has_size == has_scale {
        let problem = "exactly one of `size` and `scale_factor` must be given";
        let fix = "give one, such as `scale_factor: 2`";
        return Err(invalid("size", problem, fix));
    }
    if has_size && recomputes_scale {
        let problem = "with `size`, there is no scale factor to recompute";
        return Err(invalid("recompute_scale_factor", problem, "leave it out"));
    }
    check::at_least(call, "size", 1)?;
    let targets = per_axis(call, if has_size { "size" } else { "scale_factor" })?;
    let align_corners = call.flag("align_corners");
    let mut axes = Vec::new();
    for (target, &input) in targets.into_iter().zip(&call.first().shape[2..]) {
        axes.push(match *target {
            Attr::Float(scale) => ResizedAxis {
                input,
                output: scaled_size(input, scale)?,
                scale: (!recomputes_scale).then_some(scale),
                align_corners,
            },
            _ => ResizedAxis {
                input,
                output: target.sizes(1).first().copied().unwrap_or(0),
                scale: None,
                align_corners,
            },
        });
    }
    Ok(axes)
}

fn scaled_size(input: usize, scale: f64) -> Result<usize, ArgumentError> {
    let output = (input as f64 * scale).floor();
    if !(1.0..=i32::MAX.into()).contains(&output) {
        let problem = format!("a scale of {scale} takes a size of {input} to {output}");
        let fix = "make every size at least 1, and below 2^31";
        return Err(invalid("scale_factor", problem, fix));
    }
    Ok(output as usize)
}

fn output_plane(axes: &[ResizedAxis]) -> Vec<usize> {
    axes.iter().map(|axis| axis.output).collect()
}

/// The elements that each output of a nearest mode may be a copy of.
fn candidates(call: &Call) -> Regions {
    let axes = checked(resized_axes(call));
    let centred = call.text("mode") == "nearest-exact";
    let input = &call.first().shape[2..];
    Regions::new(input, &output_plane(&axes), |axis, output| {
        axes[axis].nearest(output, centred)
    })
}

fn model(context: &mut ModelContext) -> Result<Bounds, CallError> {
    let call = context.call;
    if is_nearest(call) {
        return nearest_model(context);
    }
    let axes = checked(resized_axes(call));
    if call.text("mode") == "area" {
        let regions = adaptive::regions_between(&call.first().shape[2..], &output_plane(&axes));
        return regions.average_model(context, &[]);
    }
    Ok(model::blend(context, &axes))
}

fn nearest_model(context: &mut ModelContext) -> Result<Bounds, CallError> {
    let regions = candidates(context.call);
    let mut bounds = selection::model(context, regions.overlap())?;
    if context.margin.is_some() {
        let mut members = Vec::new();
        for output in 0..context.results.outputs[0].len() {
            regions.members(output, &mut members);
            if members.len() > 1 {
                bounds.doubt.push(output);
            }
        }
    }
    Ok(bounds)
}

/// Where a coordinate is within rounding of a boundary, the element on either side is right. The
/// gradient must then go to the one that the kernel's forward pass took.
fn kinks(query: &Query) -> Accepted {
    if !is_nearest(query.call) {
        return Accepted::default();
    }
    let regions = candidates(query.call);
    let x = query.input("input").view().to_values();
    if query.tensor.is_output("output") {
        let mut members = Vec::new();
        return Accepted::where_(query, |output| {
            regions.members(output, &mut members);
            members.iter().any(|&i| is_copy(x[i], query.got.at(output)))
        });
    }
    let count = numel(&checked(shape(query.call))[0].shape);
    let forward = match query.outputs {
        [Some(output), ..] if output.len() == count => Some(*output),
        _ => None,
    };
    regions.share_gradient(query, |output, members| {
        regions.members(output, members);
        let was_taken = |&i: &usize| forward.is_some_and(|y| is_copy(x[i], y.at(output)));
        if members.len() > 1
            && let Some(first) = members.iter().copied().find(was_taken)
        {
            members.retain(was_taken);
            // Listed twice, a lone winner still counts as a choice that the kernel was free to make.
            members.push(first);
        }
    })
}

fn probe(draw: &mut Draw) {
    let levels = "nearest | nearest-exact | linear | bilinear | bicubic | trilinear | area \
        | bilinear+antialias | bicubic+antialias";
    let method = draw.word("method", levels);
    let antialiased = method.strip_suffix("+antialias");
    let mode = antialiased.unwrap_or(&method);
    let rank = blended_rank(mode).unwrap_or_else(|| draw.count("axes", "2 | 1 | 3"));
    if mode != "nearest" {
        draw.set("mode", Attr::Str(mode.into()));
    }
    if antialiased.is_some() {
        draw.set("antialias", Attr::Bool(true));
    }
    if blended_rank(mode).is_some() {
        draw.attr("align_corners", "- | true | false");
    }
    let mut plane = draw.plane(&format!("plane{rank}d"), rank);
    draw_target(draw, &mut plane);
    let channels = drawing::channels(draw, &plane).min(17);
    let batch = draw.count("batch", "2 | 1 | 0");
    draw.input("input", &[&[batch, channels], &plane[..]].concat());
}

/// Sets `size` or `scale_factor`, and fits the plane to a scale.
fn draw_target(draw: &mut Draw, plane: &mut [usize]) {
    // Whole numbers are sizes, and the others are scales.
    let levels = "2.0 | 0.5 | 1.3 | 0.7 | 1.0 | [1.5, 3.0, 0.4] | 1 | 3 | [2, 7, 5] | [4, 3, 19] \
        | [1, 2, 300]";
    let target = drawing::per_axis(draw, "resize", levels, plane.len());
    let per_axis = match &target {
        Attr::List(items) => items.clone(),
        one => vec![one.clone(); plane.len()],
    };
    if !matches!(per_axis[0], Attr::Float(_)) {
        draw.set("size", target);
        return;
    }
    for (size, scale) in plane.iter_mut().zip(per_axis) {
        let Attr::Float(scale) = scale else { continue };
        // A large plane is scaled up to its chosen size, rather than from it.
        if *size > 60 {
            *size = (*size as f64 / scale.max(1.0)) as usize;
        }
        let least = (1.0 / scale).ceil() as usize;
        *size = least.max(*size);
    }
    draw.set("scale_factor", target);
    draw.attr("recompute_scale_factor", "- | true | +false");
}
