//! Looking up rows of a table.

use super::check_number;
use crate::ops::bound::{Approx, Arith, Bounds, Errors, ModelContext, selection};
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
    let op = Op::new("embedding", signature, shape, model)
        .rows(rows)
        .recipe(|call, name| (name == "input").then(|| Recipe::Range(0.0, entries(call) as f64)))
        .domain(domain)
        .true_gradient(true_gradient)
        .probe(probe);
    vec![Op {
        updates: |call| if renormalises(call) { &["weight"] } else { &[] },
        ..op
    }]
}

/// The number of rows in the table.
fn entries(call: &Call) -> usize {
    call.tensor("weight").shape.first().copied().unwrap_or(0)
}

/// Whether the rows that are looked up are first scaled down, in place, to `max_norm`.
fn renormalises(call: &Call) -> bool {
    call.maybe_float("max_norm").is_some()
}

fn true_gradient(call: &Call) -> bool {
    call.maybe_int("padding_idx").is_none()
        && !call.flag("scale_grad_by_freq")
        && !renormalises(call)
}

fn shape(call: &Call) -> Result<Vec<Output>, ArgumentError> {
    let input = call.first();
    let weight = call.tensor("weight");
    check::rank(weight, 2..=2, "[entries, width]")?;
    if ![DType::I64, DType::I32].contains(&input.dtype) {
        let problem = format!("indices cannot be {}", input.dtype);
        return Err(invalid("input", problem, "use int64"));
    }
    let count = entries(call) as i128;
    if count == 0 {
        let problem = "the table has no entries";
        return Err(invalid("weight", problem, "give at least one"));
    }
    if let Some(row) = call.maybe_int("padding_idx")
        && !(-count..count).contains(&row.into())
    {
        let problem = format!("a table of {count} entries has no entry {row}");
        let fix = format!("use {} to {}", -count, count - 1);
        return Err(invalid("padding_idx", problem, fix));
    }
    check_number(call, "max_norm", |x| x > 0.0, "a positive number")?;
    if call.float("norm_type") != f64::INFINITY {
        check_number(call, "norm_type", |x| x > 0.0, "a positive number, or inf")?;
    }
    if call.flag("sparse") {
        let problem = "only dense gradients can be checked";
        return Err(invalid("sparse", problem, "leave it out"));
    }
    Ok(vec![Output {
        name: "output".into(),
        dtype: weight.dtype,
        shape: [&input.shape, &weight.shape[1..]].concat(),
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
    if call.flag("scale_grad_by_freq") || renormalises(call) {
        Rows::NONE
    } else {
        Rows::elements(call)
    }
}

fn model(context: &mut ModelContext) -> Result<Bounds, CallError> {
    let indices = context.input("input").values;
    let mut uses = vec![0; entries(context.call)];
    for &row in indices.iter() {
        uses[row as usize] += 1;
    }
    // Scaling rounds each term once more, and other pieces of the call add terms of their own.
    let pieces = context.whole.first().len().div_ceil(indices.len().max(1));
    let scaled = usize::from(context.call.flag("scale_grad_by_freq"));
    let overlap = uses.iter().max().map_or(1, |most| most * pieces + scaled);
    let mut bounds = selection::model(context, overlap)?;
    let Some(max_norm) = context.call.maybe_float("max_norm") else {
        return Ok(bounds);
    };

    let weight = context.input("weight");
    let width = weight.shape[1];
    let norm_type = context.call.float("norm_type");
    let mut scales = vec![None; uses.len()];
    for (row, scale) in scales.iter_mut().enumerate() {
        if uses[row] > 0 {
            let values = &weight.values[row * width..][..width];
            let norm = norm(context.arith, values, norm_type);
            *scale = renormalising_scale(context.arith, norm, max_norm);
        }
    }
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

/// The `p`-norm of a row of the table.
fn norm(arith: Arith, row: &[f64], p: f64) -> Approx {
    if p == f64::INFINITY {
        return Approx::exact(row.iter().map(|x| x.abs()).fold(0.0, f64::max));
    }
    let sum = arith.sum(row.len(), |i| power(Approx::exact(row[i].abs()), p));
    power(sum, 1.0 / p)
}

fn power(x: Approx, exponent: f64) -> Approx {
    let y = x.value.powf(exponent);
    if y == 0.0 {
        return x;
    }
    x.library(y, exponent * y / x.value).rounded(y.ln().abs())
}

/// The factor that a kernel may apply to a row, or `None` if its norm is clearly below the limit.
fn renormalising_scale(arith: Arith, norm: Approx, max_norm: f64) -> Option<Approx> {
    if norm.value * (1.0 + 4.0 * arith.storage.unit + 1e-3) < max_norm {
        return None;
    }
    Some(arith.stored(Approx::constant(max_norm) / (arith.stored(norm) + 1e-7)))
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
    draw.attr("padding_idx", "- | 0 | -1 | +1");
    draw.attr("scale_grad_by_freq", "- | true");
    let mut data = Data::Wild;
    if draw.attr("max_norm", "- | 1.5") != Attr::None {
        draw.attr("norm_type", "- | 1.0 | 3.0");
        data = Data::Mild;
    }
    draw.input("weight", &[entries, width]).data(data);
}
