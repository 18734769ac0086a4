//! Padding, and cropping by a negative amount.

use super::{checked, drawing, outer_sizes};
use crate::ops::bound::{Bounds, ModelContext, selection};
use crate::ops::check::{ArgumentError, invalid};
use crate::ops::draw::Draw;
use crate::ops::split::Rows;
use crate::ops::{Attr, Call, Op, Output, single};
use crate::protocol::CallError;
use crate::tensor::DType;

pub fn ops() -> Vec<Op> {
    let signature = "input: AnyTensor, pad: int[], \
        mode: constant | reflect | replicate | circular = constant, value: float = none";
    let op = Op::new("pad", signature, shape, model)
        .rows(|call| Rows::of_input(call.first().rank() - call.ints("pad").len() / 2))
        .probe(probe);
    vec![Op { resolve, ..op }]
}

/// An axis of the input, and what is added on either side of it. A negative amount crops.
struct PaddedAxis {
    size: i128,
    before: i128,
    after: i128,
}

impl PaddedAxis {
    /// Checks that `mode` can pad by these amounts, and gives the size of the result.
    fn padded_size(&self, mode: &str) -> Result<usize, ArgumentError> {
        let size = self.size;
        let amounts = [self.before, self.after];
        let kept = size + self.before.min(0) + self.after.min(0);
        // Every mode but `constant` needs an element to copy.
        let least_kept = i128::from(mode != "constant");
        if kept < least_kept {
            let problem = format!("{amounts:?} crops too much from an axis of {size}");
            return Err(invalid("pad", problem, "crop less"));
        }
        let most = match mode {
            "reflect" => size - 1,
            "circular" => kept,
            _ => i32::MAX.into(),
        };
        if self.before.max(self.after) > most {
            let problem = format!("`{mode}` cannot add {amounts:?} to an axis of {size}");
            let fix = format!("add at most {most} on each side");
            return Err(invalid("pad", problem, fix));
        }
        Ok(usize::try_from(size + self.before + self.after).unwrap_or(usize::MAX))
    }

    /// The most outputs along this axis that hold any one element.
    fn overlap(&self, mode: &str) -> usize {
        let before = self.before.max(0) as usize;
        let after = self.after.max(0) as usize;
        match mode {
            "constant" => 1,
            "replicate" if self.size == 1 => 1 + before + after,
            "replicate" => 1 + before.max(after),
            _ => 1 + before.min(1) + after.min(1),
        }
    }
}

/// The padded axes, from the last one backwards.
fn padded_axes(call: &Call) -> Result<Vec<PaddedAxis>, ArgumentError> {
    let pad = call.ints("pad");
    let shape = &call.first().shape;
    if !pad.len().is_multiple_of(2) || pad.len() > 2 * shape.len() {
        let problem = format!("{pad:?} cannot pad a tensor of {} dimensions", shape.len());
        let fix =
            "give two numbers, before and after, for each padded axis from the last backwards";
        return Err(invalid("pad", problem, fix));
    }
    let mut axes = Vec::new();
    for (amounts, &size) in pad.chunks(2).zip(shape.iter().rev()) {
        axes.push(PaddedAxis {
            size: size as i128,
            before: amounts[0].into(),
            after: amounts[1].into(),
        });
    }
    Ok(axes)
}

fn shape(call: &Call) -> Result<Vec<Output>, ArgumentError> {
    let axes = padded_axes(call)?;
    let mode = call.text("mode");
    if mode != "constant" {
        if !(1..=3).contains(&axes.len()) {
            let problem = format!("`{mode}` cannot pad {} axes", axes.len());
            return Err(invalid("pad", problem, "give 2, 4 or 6 numbers"));
        }
        outer_sizes(call, axes.len())?;
    }
    check_value(call)?;
    let mut shape = call.first().shape.clone();
    for (axis, size) in axes.iter().zip(shape.iter_mut().rev()) {
        *size = axis.padded_size(mode)?;
    }
    single(call, &shape)
}

fn check_value(call: &Call) -> Result<(), ArgumentError> {
    let value = call.float("value");
    let dtype = call.first().dtype;
    if value != 0.0 && call.text("mode") != "constant" {
        let problem = "only `mode: constant` has a value";
        return Err(invalid("value", problem, "leave it out"));
    }
    if !is_in_range(value, dtype) {
        let problem = format!("{dtype} cannot hold {value}");
        return Err(invalid("value", problem, "use one it can"));
    }
    Ok(())
}

fn is_in_range(value: f64, dtype: DType) -> bool {
    if let Some(format) = dtype.float() {
        return !value.is_finite() || value.abs() <= format.max;
    }
    let Some((least, greatest)) = dtype.limits() else {
        return true;
    };
    (least as f64..=greatest as f64).contains(&value)
}

/// The padding holds the value as the input's dtype has it.
fn resolve(call: &mut Call) {
    let dtype = call.first().dtype;
    if dtype.is_float()
        && let Some(value) = call.maybe_float("value")
    {
        call.set("value", Attr::Float(dtype.round(value)));
    }
}

fn model(context: &mut ModelContext) -> Result<Bounds, CallError> {
    let mode = context.call.text("mode");
    let axes = checked(padded_axes(context.call));
    let overlap = axes.iter().map(|axis| axis.overlap(mode)).product();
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
        pad.extend(allowed_amounts(pair, size, &mode));
    }
    draw.set("pad", Attr::List(pad));
    if mode == Attr::None {
        draw.attr("value", "- | 0.1 | -3.0 | -inf");
    }
    drawing::input_of_planes(draw, &plane);
}

/// The amounts nearest to `wanted` that leave an element of an axis, and that `mode` can add.
fn allowed_amounts(wanted: &[Attr], size: usize, mode: &Attr) -> Vec<Attr> {
    let mut kept = size as i64;
    let mut amounts = Vec::new();
    for wanted in wanted {
        let amount = match *wanted {
            Attr::Int(amount) => amount.max(1 - kept),
            _ => 0,
        };
        kept += amount.min(0);
        amounts.push(amount);
    }
    let most = match mode {
        Attr::Str(mode) if mode == "reflect" => kept - 1,
        Attr::Str(mode) if mode == "circular" => kept,
        _ => i64::MAX,
    };
    amounts
        .into_iter()
        .map(|amount| Attr::Int(amount.min(most)))
        .collect()
}
