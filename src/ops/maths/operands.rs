//! What ops on operands that broadcast have in common: their output, their rows and their probes.

use super::{dtypes, probes};
use crate::ops::check::{ArgumentError, invalid};
use crate::ops::draw::{Data, Draw, Size};
use crate::ops::split::Rows;
use crate::ops::{Call, Output, any_shape, patterns};
use crate::tensor::{DType, shape};

/// The usual names of two operands.
pub const PAIR: [&str; 2] = ["input", "other"];

const BROADCASTS: &str =
    "same | row | column | scalar | first_row | first_scalar | outer | channels | +any";

/// One output of this dtype, with the shape that the tensors among the arguments broadcast to.
pub fn output(call: &Call, dtype: DType) -> Result<Vec<Output>, ArgumentError> {
    let mut full = Vec::new();
    for tensor in call.tensors() {
        let Some(joined) = shape::broadcast(&full, &tensor.shape) else {
            let problem = format!(
                "the shape {:?} does not broadcast against {full:?}",
                tensor.shape
            );
            let fix = "counting from the last, make each pair of sizes equal, or one of them 1";
            return Err(invalid(&tensor.name, problem, fix));
        };
        full = joined;
    }
    Ok(dtypes::output(dtype, &full))
}

/// The shape rule of an op that takes any two tensors that PyTorch can combine.
pub fn pair_shape(call: &Call) -> Result<Vec<Output>, ArgumentError> {
    output(call, dtypes::common(call, &PAIR)?)
}

/// Elements are independent problems unless a gradient is summed over some of them. `cuttable`
/// lists each set of operands that may be the call's tensors, in the order of the signature. A
/// call with another set is computed whole.
pub fn rows(call: &Call, cuttable: &[&'static [&'static str]]) -> Rows {
    let first = call.first();
    if call.tensors().any(|tensor| tensor.shape != first.shape) {
        return Rows::NONE;
    }
    let names: Vec<_> = call.tensors().map(|tensor| tensor.name.as_str()).collect();
    match cuttable.iter().find(|&&inputs| inputs == names) {
        Some(inputs) => Rows {
            inputs,
            axes: first.rank(),
        },
        None => Rows::NONE,
    }
}

/// The rows of an op on [`PAIR`], of which `other` may be a number.
pub fn pair_rows(call: &Call) -> Rows {
    rows(call, &[&["input"], &PAIR])
}

/// Adds two operands. The second may be one of `numbers`, and wild data stays below `limit`.
pub fn probe(draw: &mut Draw, names: [&str; 2], numbers: Option<&str>, limit: f64) {
    let mut forms = "tensors | both_wild".to_owned();
    if numbers.is_some() {
        forms += " | number";
    }
    if draw.dtype.is_float() {
        forms += " | special: zeros, ones, halves or small whole numbers meet";
    }
    let form = draw.word("operands", &forms);
    let [first, second] = names;
    if form == "special" {
        special_pairs(draw, first, second);
    } else if form == "number"
        && let Some(numbers) = numbers
    {
        let shape = any_shape(draw);
        draw.input(first, &shape).limit(limit);
        draw.attr(second, numbers);
    } else {
        let shapes = Shapes::choose(draw, second);
        let data = if form == "both_wild" {
            Data::Wild
        } else {
            Data::Mild
        };
        draw.input(first, &shapes.first).limit(limit);
        draw.input(second, &shapes.second).data(data).limit(limit);
    }
}

/// The shapes of two operands that broadcast against each other.
pub struct Shapes {
    pub first: Vec<usize>,
    pub second: Vec<usize>,
}

impl Shapes {
    fn new(first: &[usize], second: &[usize]) -> Self {
        Self {
            first: first.to_vec(),
            second: second.to_vec(),
        }
    }

    /// The shape of a third operand: `usual`, unless the two broadcast in any way at all.
    pub fn third(draw: &mut Draw, name: &str, usual: &[usize]) -> Vec<usize> {
        if draw.word("broadcast", BROADCASTS) == "any" {
            return any_broadcast(draw, name);
        }
        usual.to_vec()
    }

    /// `second` is the name of the operand that goes with `input`.
    pub fn choose(draw: &mut Draw, second: &str) -> Self {
        let form = draw.word("broadcast", BROADCASTS);
        if form == "same" {
            let shape = any_shape(draw);
            return Self::new(&shape, &shape);
        }
        if form == "any" {
            let first = any_broadcast(draw, "input");
            return Self::new(&first, &any_broadcast(draw, second));
        }
        let length = draw.size("length", Size::Long);
        let batch = probes::beside(length, draw.size("batch", Size::Batch));
        match form.as_str() {
            "row" => Self::new(&[length, batch], &[batch]),
            "column" => Self::new(&[batch, length], &[batch, 1]),
            "scalar" => Self::new(&[batch, length], &[]),
            "first_row" => Self::new(&[length], &[batch, length]),
            "first_scalar" => Self::new(&[], &[length]),
            "outer" => Self::new(&[batch, 1], &[1, length]),
            _ => Self::new(&[batch.min(2), 2, 2, length], &[2, 1, 1]),
        }
    }
}

/// Adds two inputs that hold every pair of the values at which binary functions have rules.
fn special_pairs(draw: &mut Draw, first: &str, second: &str) {
    let inf = f64::INFINITY;
    let values: &[f64] = if draw.flag_for("not finite", "NaN and the infinities are among them") {
        &[0.0, 1.0, -1.0, 0.5, -3.0, inf, -inf, f64::NAN]
    } else {
        &[
            0.0, -0.0, 1.0, -1.0, 0.5, -0.5, 2.0, -2.0, 3.0, -3.0, 7.0, -7.5, 49.0,
        ]
    };
    let count = values.len();
    let by_row = (0..count * count).map(|i| values[i / count]).collect();
    let by_column = values.repeat(count);
    probes::literal_input(draw, first, &[count, count], by_row);
    probes::literal_input(draw, second, &[count, count], by_column);
}

fn any_broadcast(draw: &mut Draw, name: &str) -> Vec<usize> {
    let length = draw.size("length", Size::Long).min(2049);
    patterns::broadcastable(draw, name, &[2, 4, 3, length], 0)
}
