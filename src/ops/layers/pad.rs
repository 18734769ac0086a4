//! Padding, and cropping by a negative amount.

use super::{checked, planes, window};
use crate::ops::bound::{Bounds, ModelContext, selection};
use crate::ops::check::{ArgumentError, invalid};
use crate::ops::draw::Draw;
use crate::ops::split::Rows;
use crate::ops::{Attr, Call, Op, Output, single};
use crate::protocol::CallError;

pub fn ops() -> Vec<Op> {
    let signature = "input: AnyTensor, pad: int[], \
        mode: constant | reflect | replicate | circular = constant, value: float = none";
    let op = Op::new("pad", signature, shape, model)
        .rows(|call| Rows::of_input(call.first().rank() - call.ints("pad").len() / 2))
        .probe(probe);
    vec![Op { resolve, ..op }]
}

/// A padded axis: its size, and what is added before and after it.
struct Axis {
    size: i128,
    pads: [i128; 2],
}

/// The padded axes, from the last one backwards.
fn axes(call: &Call) -> Result<Vec<Axis>, ArgumentError> {
    let (pad, shape) = (call.ints("pad"), &call.first().shape);
    if pad.len() % 2 != 0 || pad.len() > 2 * shape.len() {
        let problem = format!("{pad:?} cannot pad a tensor of {} dimensions", shape.len());
        let fix =
            "give two numbers, before and after, for each padded axis from the last backwards";
        return Err(invalid("pad", problem, fix));
    }
    let axis = |(pads, &size): (&[i64], &usize)| Axis {
        size: size as i128,
        pads: [pads[0].into(), pads[1].into()],
    };
    Ok(pad.chunks(2).zip(shape.iter().rev()).map(axis).collect())
}

fn shape(call: &Call) -> Result<Vec<Output>, ArgumentError> {
    let (axes, mode, mut shape) = (axes(call)?, call.text("mode"), call.first().shape.clone());
    if mode != "constant" {
        if !(1..=3).contains(&axes.len()) {
            let problem = format!("`{mode}` cannot pad {} axes", axes.len());
            return Err(invalid("pad", problem, "give 2, 4 or 6 numbers"));
        }
        planes(call, axes.len())?;
    }
    check_value(call)?;
    for (Axis { size, pads }, result) in axes.into_iter().zip(shape.iter_mut().rev()) {
        let (kept, padded) = (
            size + pads[0].min(0) + pads[1].min(0),
            size + pads[0] + pads[1],
        );
        if kept < i128::from(mode != "constant") {
            let problem = format!("{pads:?} crops too much from an axis of {size}");
            return Err(invalid("pad", problem, "crop less"));
        }
        let most = match mode {
            "reflect" => size - 1,
            "circular" => kept,
            _ => i32::MAX.into(),
        };
        if pads[0].max(pads[1]) > most {
            let problem = format!("`{mode}` cannot add {pads:?} to an axis of {size}");
            return Err(invalid(
                "pad",
                problem,
                format!("add at most {most} on each side"),
            ));
        }
        *result = usize::try_from(padded).unwrap_or(usize::MAX);
    }
    single(call, &shape)
}

fn check_value(call: &Call) -> Result<(), ArgumentError> {
    let (value, dtype) = (call.float("value"), call.first().dtype);
    if value != 0.0 && call.text("mode") != "constant" {
        return Err(invalid(
            "value",
            "only `mode: constant` has a value",
            "leave it out",
        ));
    }
    let fits = match (dtype.float(), dtype.limits()) {
        (Some(format), _) => !value.is_finite() || value.abs() <= format.max,
        (None, limits) => limits.is_none_or(|(lo, hi)| (lo as f64..=hi as f64).contains(&value)),
    };
    match fits {
        true => Ok(()),
        false => Err(invalid(
            "value",
            format!("{dtype} cannot hold {value}"),
            "use one it can",
        )),
    }
}

/// The padding holds the value as the input's dtype has it.
fn resolve(call: &mut Call) {
    let dtype = call.first().dtype;
    if let Some(value) = call.maybe_float("value").filter(|_| dtype.is_float()) {
        call.set("value", Attr::Float(dtype.round(value)));
    }
}

fn model(context: &mut ModelContext) -> Result<Bounds, CallError> {
    let mode = context.call.text("mode");
    let copies = |Axis { size, pads }: Axis| {
        let [before, after] = pads.map(|pad| pad.max(0) as usize);
        match mode {
            "constant" => 1,
            "replicate" if size == 1 => 1 + before + after,
            "replicate" => 1 + before.max(after),
            _ => 1 + before.min(1) + after.min(1),
        }
    };
    let overlap = checked(axes(context.call))
        .into_iter()
        .map(copies)
        .product();
    selection::model(context, overlap)
}

fn probe(draw: &mut Draw) {
    let mode = draw.attr("mode", "- | reflect | replicate | circular");
    let rank = draw.count("axes", "1 | 2 | 3");
    let plane = draw.plane(&format!("plane{rank}d"), rank);
    let levels = "[1, 1, 1, 1, 1, 1] | [0, 0, 0, 0, 0, 0] | [2, 0, 0, 1, 1, 0] | [0, 3, 2, 1, 0, 2] \
        | [9, 17, 4, 5, 2, 3] | [-1, 2, 1, -1, 0, -1] | [-1, -2, 0, 0, -1, 1]";
    let Attr::List(wanted) = draw.choose("pad", levels) else {
        return;
    };
    let mut pad = Vec::new();
    for (pair, &size) in wanted.chunks(2).zip(plane.iter().rev()) {
        let mut kept = size as i64;
        let pair = [&pair[0], &pair[1]].map(|pad| {
            let pad = if let Attr::Int(pad) = pad {
                (*pad).max(1 - kept)
            } else {
                0
            };
            kept += pad.min(0);
            pad
        });
        let most = match &mode {
            Attr::Str(mode) if mode == "reflect" => kept - 1,
            Attr::Str(mode) if mode == "circular" => kept,
            _ => i64::MAX,
        };
        pad.extend(pair.map(|pad| Attr::Int(pad.min(most))));
    }
    draw.set("pad", Attr::List(pad));
    if mode == Attr::None {
        draw.attr("value", "- | 0.1 | -3.0 | -inf");
    }
    let channels = super::pool::draw_channels(draw, &plane);
    let shape = [window::draw_outer(draw, channels), plane].concat();
    draw.input("input", &shape);
}
