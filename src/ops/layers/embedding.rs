//! Looking up rows of a table.

use super::number;
use crate::ops::bound::{Approx, Bounds, Errors, ModelContext, selection};
use crate::ops::check::{self, ArgumentError, invalid};
use crate::ops::draw::{Data, Draw, Size};
use crate::ops::split::Rows;
use crate::ops::{Attr, Call, Op, Output};
use crate::protocol::CallError;
use crate::tensor::{DType, Recipe};

pub fn ops() -> Vec<Op> {
    let signature = "input: Index, weight: Tensor, padding_idx: int = none, \
        max_norm: float = none, norm_type: float = 2, scale_grad_by_freq: bool = false, \
        sparse: bool = false";
    vec![Op {
        recipe: |call, name| (name == "input").then(|| Recipe::Range(0.0, entries(call) as f64)),
        domain,
        updates: |call| if renormalises(call) { &["weight"] } else { &[] },
        true_gradient: |call| {
            call.maybe_int("padding_idx").is_none()
                && !call.flag("scale_grad_by_freq")
                && !renormalises(call)
        },
        ..Op::new("embedding", signature, shape, model)
            .rows(rows)
            .probe(probe)
    }]
}

fn entries(call: &Call) -> usize {
    call.tensor("weight").shape.first().copied().unwrap_or(0)
}

fn renormalises(call: &Call) -> bool {
    call.maybe_float("max_norm").is_some()
}

fn shape(call: &Call) -> Result<Vec<Output>, ArgumentError> {
    let (input, weight) = (call.first(), call.tensor("weight"));
    check::rank(weight, 2..=2, "[entries, width]")?;
    if ![DType::I64, DType::I32].contains(&input.dtype) {
        return Err(invalid(
            "input",
            format!("indices cannot be {}", input.dtype),
            "use int64",
        ));
    }
    let count = entries(call) as i128;
    if count == 0 {
        return Err(invalid(
            "weight",
            "the table has no entries",
            "give at least one",
        ));
    }
    if let Some(row) = call
        .maybe_int("padding_idx")
        .filter(|&i| !(-count..count).contains(&i.into()))
    {
        let problem = format!("a table of {count} entries has no entry {row}");
        return Err(invalid(
            "padding_idx",
            problem,
            format!("use {} to {}", -count, count - 1),
        ));
    }
    number(call, "max_norm", |x| x > 0.0, "a positive number")?;
    if call.float("norm_type") != f64::INFINITY {
        number(call, "norm_type", |x| x > 0.0, "a positive number, or inf")?;
    }
    if call.flag("sparse") {
        return Err(invalid(
            "sparse",
            "only dense gradients can be checked",
            "leave it out",
        ));
    }
    let shape = [&input.shape, &weight.shape[1..]].concat();
    Ok(vec![Output {
        name: "output".into(),
        dtype: weight.dtype,
        shape,
    }])
}

fn domain(call: &Call, name: &str, (least, greatest): (f64, f64)) -> Result<(), ArgumentError> {
    let count = entries(call);
    if name == "input" && (least < 0.0 || greatest >= count as f64) {
        let problem =
            format!("indices from {least} to {greatest} leave the table's {count} entries");
        return Err(invalid(name, problem, format!("use `range: [0, {count}]`")));
    }
    Ok(())
}

/// A frequency is counted over all indices, and an update must see all of them.
fn rows(call: &Call) -> Rows {
    match call.flag("scale_grad_by_freq") || renormalises(call) {
        true => Rows::NONE,
        false => Rows::elements(call),
    }
}

fn model(context: &mut ModelContext) -> Result<Bounds, CallError> {
    let indices = context.input("input").values;
    let mut uses = vec![0; entries(context.call)];
    indices.iter().for_each(|&row| uses[row as usize] += 1);
    // Scaling rounds each term once more, and other pieces of the call add terms of their own.
    let pieces = context.whole.first().len().div_ceil(indices.len().max(1));
    let scaled = usize::from(context.call.flag("scale_grad_by_freq"));
    let overlap = uses.iter().max().map_or(1, |most| most * pieces + scaled);
    let mut bounds = selection::model(context, overlap)?;
    let Some(limit) = context.call.maybe_float("max_norm") else {
        return Ok(bounds);
    };

    let (weight, arith) = (context.input("weight"), context.arith);
    let (width, p) = (weight.shape[1], context.call.float("norm_type"));
    let scale = |row: usize| {
        let size = |column: usize| weight.values[row * width + column].abs();
        let power = |x: Approx, p: f64| {
            let y = x.value.powf(p);
            if y == 0.0 {
                x
            } else {
                x.library(y, p * y / x.value).rounded(y.ln().abs())
            }
        };
        let norm = match p {
            f64::INFINITY => Approx::exact((0..width).map(size).fold(0.0, f64::max)),
            _ => power(
                arith.sum(width, |column| power(Approx::exact(size(column)), p)),
                1.0 / p,
            ),
        };
        let scale = arith.stored(Approx::constant(limit) / (arith.stored(norm) + 1e-7));
        let is_short = norm.value * (1.0 + 4.0 * arith.storage.unit + 1e-3) < limit;
        (uses[row] > 0 && !is_short).then_some(scale)
    };
    let scales: Vec<_> = (0..uses.len()).map(scale).collect();
    let entry = |row: usize, column: usize| {
        let x = weight.at(row * width + column);
        scales[row].map_or(x, |scale| x * scale)
    };
    let looked_up = |i: usize| entry(indices[i / width] as usize, i % width);
    bounds.outputs[0] = Errors::collect(indices.len() * width, width, looked_up);
    let after = Errors::collect(weight.values.len(), width, |i| entry(i / width, i % width));
    bounds.after.insert("weight".into(), after);
    Ok(bounds)
}

fn probe(draw: &mut Draw) {
    let entries = draw.count("entries", "5 | 1 | 2 | 300 | 70001");
    let length = draw.size("length", Size::Long);
    let room = (150_000 / entries.max(length)).max(1);
    let width = draw.size("width", Size::Width).min(room);
    let shape: &[usize] = match draw.count("rank", "1 | 0 | 2") {
        0 => &[],
        1 => &[length],
        _ => &[2, length.div_ceil(2)],
    };
    let dtype = if draw.flag("int32 indices") {
        DType::I32
    } else {
        DType::I64
    };
    draw.input("input", shape)
        .dtype(dtype)
        .data(Data::Within(0.0, entries as f64));
    draw.attr("padding_idx", "- | 0 | -1");
    draw.attr("scale_grad_by_freq", "- | true");
    let mut data = Data::Wild;
    if draw.attr("max_norm", "- | 1.5") != Attr::None {
        draw.attr("norm_type", "- | 1.0 | 3.0");
        data = Data::Mild;
    }
    draw.input("weight", &[entries, width]).data(data);
}
