//! Resizing.

mod axis;
mod model;

use axis::Axis;

use super::{adaptive, axis_names, checked, planes, pool, window};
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
    call.text("mode").starts_with("nearest")
}

fn shape(call: &Call) -> Result<Vec<Output>, ArgumentError> {
    let (input, mode) = (call.first(), call.text("mode"));
    check::rank(input, 3..=5, "[N, C, L], [N, C, H, W] or [N, C, D, H, W]")?;
    let count = match mode {
        "linear" => 1,
        "bilinear" | "bicubic" | "lanczos" => 2,
        "trilinear" => 3,
        _ => input.rank() - 2,
    };
    let axes_of_mode = format!("[N, C, {}] for `mode: {mode}`", axis_names(count, ""));
    check::rank(input, count + 2..=count + 2, &axes_of_mode)?;
    if (is_nearest(call) || mode == "area") && *call.get("align_corners") != Attr::None {
        let problem = format!("`mode: {mode}` has no corners to align");
        return Err(invalid("align_corners", problem, "leave it out"));
    }
    if call.flag("antialias") && !["bilinear", "bicubic", "lanczos"].contains(&mode) {
        let problem = format!("`mode: {mode}` has no antialiasing");
        return Err(invalid(
            "antialias",
            problem,
            "use bilinear, bicubic or lanczos",
        ));
    }
    if mode == "lanczos" && (!call.flag("antialias") || call.flag("align_corners")) {
        let problem = "lanczos is always antialiased, and never aligns corners";
        return Err(invalid(
            "mode",
            problem,
            "set `antialias: true` and no `align_corners`",
        ));
    }
    let mut shape = planes(call, count)?.to_vec();
    shape.extend(axes(call)?.iter().map(|axis| axis.output));
    single(call, &shape)
}

/// The value of an attribute on each spatial axis.
fn per_axis<'a>(call: &'a Call, name: &str) -> Result<Vec<&'a Attr>, ArgumentError> {
    let count = call.first().rank() - 2;
    match call.get(name) {
        Attr::List(items) if items.len() == count => Ok(items.iter().collect()),
        Attr::List(items) => {
            let problem = format!(
                "`{name}` has {} values for {count} spatial axes",
                items.len()
            );
            Err(invalid(
                name,
                problem,
                format!("give {count}, or one number for all"),
            ))
        }
        one => Ok(vec![one; count]),
    }
}

fn axes(call: &Call) -> Result<Vec<Axis>, ArgumentError> {
    let [sized, scaled] = ["size", "scale_factor"].map(|name| *call.get(name) != Attr::None);
    let recompute = call.flag("recompute_scale_factor");
    if sized == scaled {
        let problem = "exactly one of `size` and `scale_factor` must be given";
        return Err(invalid(
            "size",
            problem,
            "give one, such as `scale_factor: 2`",
        ));
    }
    if sized && recompute {
        let problem = "with `size`, there is no scale factor to recompute";
        return Err(invalid("recompute_scale_factor", problem, "leave it out"));
    }
    check::at_least(call, "size", 1)?;
    let axis = |(given, &input): (&Attr, &usize)| match *given {
        Attr::Float(scale) => match (input as f64 * scale).floor() {
            output if (1.0..=i32::MAX.into()).contains(&output) => Ok(Axis {
                input,
                output: output as usize,
                scale: (!recompute).then_some(scale),
            }),
            output => {
                let problem = format!("a scale of {scale} takes a size of {input} to {output}");
                Err(invalid(
                    "scale_factor",
                    problem,
                    "make every size at least 1, and below 2^31",
                ))
            }
        },
        _ => Ok(Axis {
            input,
            output: given.sizes(1).iter().sum(),
            scale: None,
        }),
    };
    let given = per_axis(call, if sized { "size" } else { "scale_factor" })?;
    given
        .into_iter()
        .zip(&call.first().shape[2..])
        .map(axis)
        .collect()
}

fn sizes(axes: &[Axis]) -> (Vec<usize>, Vec<usize>) {
    axes.iter().map(|axis| (axis.input, axis.output)).unzip()
}

/// The elements that each output of a nearest mode may be a copy of.
fn candidates(call: &Call) -> Regions {
    let (axes, centred) = (checked(axes(call)), call.text("mode") == "nearest-exact");
    let (input, output) = sizes(&axes);
    Regions::new(&input, &output, |axis, at| axes[axis].nearest(at, centred))
}

fn model(context: &mut ModelContext) -> Result<Bounds, CallError> {
    let axes = checked(axes(context.call));
    if context.call.text("mode") == "area" {
        let (input, output) = sizes(&axes);
        return adaptive::between(&input, &output).average_model(context);
    }
    if !is_nearest(context.call) {
        return Ok(model::blend(context, &axes));
    }
    let regions = candidates(context.call);
    let mut bounds = selection::model(context, regions.overlap())?;
    if context.margin.is_some() {
        let mut members = Vec::new();
        let contested = |&output: &usize| {
            regions.members(output, &mut members);
            members.len() > 1
        };
        bounds.doubt = (0..context.results.outputs[0].len())
            .filter(contested)
            .collect();
    }
    Ok(bounds)
}

/// Where a coordinate is within rounding of a boundary, the element on either side is right. The
/// gradient must then go to the one that the kernel's forward pass took.
fn kinks(query: &Query) -> Accepted {
    if !is_nearest(query.call) {
        return Accepted::default();
    }
    let (regions, x) = (
        candidates(query.call),
        query.input("input").view().to_values(),
    );
    let same = |a: f64, b: f64| a == b || (a.is_nan() && b.is_nan());
    let mut members = Vec::new();
    if query.tensor.is_output("output") {
        return Accepted::where_(query, |output| {
            regions.members(output, &mut members);
            members.iter().any(|&i| same(x[i], query.got.at(output)))
        });
    }
    let count = numel(&checked(shape(query.call))[0].shape);
    let copies = query
        .outputs
        .first()
        .copied()
        .flatten()
        .filter(|y| y.len() == count);
    regions.share_gradient(query, |output, members| {
        regions.members(output, members);
        let was_taken = |&i: &usize| copies.is_some_and(|y| same(x[i], y.at(output)));
        if let Some(first) = members
            .iter()
            .copied()
            .find(was_taken)
            .filter(|_| members.len() > 1)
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
    let (mode, antialias) = method
        .split_once('+')
        .map_or((&*method, false), |m| (m.0, true));
    let (rank, blends) = match mode {
        "linear" => (1, true),
        "bilinear" | "bicubic" => (2, true),
        "trilinear" => (3, true),
        _ => (draw.count("axes", "2 | 1 | 3"), false),
    };
    if mode != "nearest" {
        draw.set("mode", Attr::Str(mode.into()));
    }
    if antialias {
        draw.set("antialias", Attr::Bool(true));
    }
    if blends {
        draw.attr("align_corners", "- | true | false");
    }
    let mut plane = draw.plane(&format!("plane{rank}d"), rank);
    // Whole numbers are sizes, and the others are scales.
    let levels = "2.0 | 0.5 | 1.3 | 0.7 | 1.0 | [1.5, 3.0, 0.4] | 1 | 3 | [2, 7, 5] | [4, 3, 19] \
        | [1, 2, 300]";
    let target = window::per_axis(draw, "resize", levels, rank);
    let scales: Vec<_> = match &target {
        Attr::List(items) => items.clone(),
        one => vec![one.clone(); rank],
    };
    if matches!(scales[0], Attr::Float(_)) {
        for (size, scale) in plane.iter_mut().zip(&scales) {
            let &Attr::Float(scale) = scale else { continue };
            // A large plane is scaled up to its chosen size, rather than from it.
            let shrunk = if *size > 60 {
                (*size as f64 / scale.max(1.0)) as usize
            } else {
                *size
            };
            *size = shrunk.max((1.0 / scale).ceil() as usize);
        }
        draw.set("scale_factor", target);
        draw.attr("recompute_scale_factor", "- | true");
    } else {
        draw.set("size", target);
    }
    let channels = pool::draw_channels(draw, &plane).min(17);
    let shape = [vec![draw.count("batch", "2 | 1 | 0"), channels], plane].concat();
    draw.input("input", &shape);
}
