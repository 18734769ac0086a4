//! Activations that take a slope or a gate from other elements.

use crate::ops::bound::elementwise::Elementwise;
use crate::ops::bound::pointwise::finite;
use crate::ops::bound::{Approx, Bounds, ModelContext};
use crate::ops::check::{self, ArgumentError, invalid};
use crate::ops::draw::{Draw, Size};
use crate::ops::kinks::{Accepted, Query};
use crate::ops::maths::probes::{self, Dims, RowShape};
use crate::ops::maths::reduce::{input_lanes, lanes_of};
use crate::ops::maths::ties::{Slopes, between_slopes};
use crate::ops::split::Rows;
use crate::ops::{Call, Op, Output, same_shape, single};

pub fn ops() -> Vec<Op> {
    vec![
        Op::new("prelu", PRELU, prelu_shape, |context| Ok(prelu(context)))
            .kinks(prelu_kinks)
            .probe(probe_prelu),
        Op::new("glu", GLU, glu_shape, |context| Ok(glu(context)))
            .rows(Rows::before_dim)
            .probe(probe_glu),
    ]
}

const PRELU: &str = "input: Tensor, weight: Tensor";

/// The positions of prelu's operands.
const INPUT: usize = 0;
const WEIGHT: usize = 1;

fn prelu_shape(call: &Call) -> Result<Vec<Output>, ArgumentError> {
    let weight = call.tensor("weight");
    check::same_dtype(call, &["weight"])?;
    check::rank(weight, 0..=1, "[C] or [1]")?;
    if weight.len() != 1 {
        let channels = call.first().shape.get(1).copied().unwrap_or(1);
        check::shape(call, "weight", &[channels])?;
    }
    same_shape(call)
}

/// The input and the weight, which runs along the input's second axis.
fn prelu_operands(call: &Call) -> Elementwise<2> {
    let shape = &call.first().shape;
    let mut weight = vec![1; shape.len().saturating_sub(1)];
    if let Some(channels) = weight.first_mut() {
        *channels = call.tensor("weight").len();
    }
    Elementwise::shaped(call, ["input", "weight"], [shape, &weight])
}

fn prelu(context: &ModelContext) -> Bounds {
    let arith = context.arith;
    let zero = Approx::exact(0.0);
    let forward = |[x, weight]: [Approx; 2]| {
        if arith.may_cross(x, zero) {
            (x * weight).widest(x)
        } else if x.value > 0.0 {
            x
        } else {
            x * weight
        }
    };
    let backward = |operand, [x, weight]: [Approx; 2], g: Approx| {
        if x.value.is_nan() || (operand == WEIGHT && x.value.is_infinite()) {
            Approx::UNKNOWN
        } else if operand == WEIGHT {
            g * arith.smaller(x, zero)
        } else if x.value > 0.0 {
            g
        } else {
            g * weight
        }
    };
    let operands = prelu_operands(context.call);
    let mut bounds = operands.model(context, forward, backward);
    bounds.doubt = operands.doubt(context, |[x, _]| [(x, zero)]);
    bounds
}

/// Only the gradient of the input has a kink, which is at zero.
fn prelu_kinks(query: &Query) -> Accepted {
    let slopes = |operand, [x, weight]: [f64; 2]| {
        if operand == INPUT && x == 0.0 {
            Slopes::between(weight, 1.0)
        } else {
            Slopes::only(0.0)
        }
    };
    between_slopes(query, &prelu_operands(query.call), slopes)
}

fn probe_prelu(draw: &mut Draw) {
    let channels = draw.size("channels", Size::Width);
    let batch = draw.size("batch", Size::Batch);
    let shape = match draw.count("rank", "2 | 0 | 1 | 3 | 4") {
        0 => vec![],
        1 => vec![channels],
        2 => vec![batch, channels],
        3 => {
            let length = draw.size("length", Size::Long);
            vec![batch.min(2), probes::beside(2 * length, channels), length]
        }
        _ => vec![batch, channels, 3, 5],
    };
    draw.input("input", &shape).multiplied();
    let is_shared = shape.len() < 2 || draw.flag("shared weight");
    let weights = if is_shared { 1 } else { shape[1] };
    if is_shared && draw.choose("scalar weight", "false | +true").is_true() {
        draw.input("weight", &[]);
    } else {
        draw.input("weight", &[weights]);
    }
}

const GLU: &str = "input: Tensor, dim: int = -1";

fn glu_shape(call: &Call) -> Result<Vec<Output>, ArgumentError> {
    check::rank(call.first(), 1..=usize::MAX, "[..., 2 * N]")?;
    let axis = check::axes(call, "dim")?[0];
    let mut shape = call.first().shape.clone();
    let size = shape[axis];
    if !size.is_multiple_of(2) {
        let problem = format!("dimension {axis} has the size {size}, and cannot be halved");
        return Err(invalid("input", problem, "give it an even size"));
    }
    shape[axis] = size / 2;
    single(call, &shape)
}

/// The first half of each lane holds the values, and the second half their gates.
fn glu(context: &ModelContext) -> Bounds {
    let arith = context.arith;
    let x = context.input("input");
    let whole = input_lanes(context.call);
    let halves = lanes_of(context.call, &context.results.outputs[0].shape);
    let value = |row, j| x.at(whole.index(row, j));
    let gate = |row, j: usize| finite(value(row, j + halves.length).sigmoid());
    let mut output = halves.errors(|row, lane| {
        lane.fill(|j| {
            let value = value(row, j);
            let gate = gate(row, j);
            // An infinity meets a gate that may or may not have underflowed.
            if value.value.is_infinite() && !arith.is_steady(gate) {
                Approx::WAIVED
            } else {
                (value * gate).rounded(2.0)
            }
        });
    });
    output.traits.length = 1;
    let Some(g) = context.upstream() else {
        return Bounds::of(output);
    };
    let mut grad = whole.errors(|row, lane| {
        lane.fill(|j| {
            let pair = j % halves.length;
            let g = g.at(halves.index(row, pair));
            let gate = arith.stored(gate(row, pair));
            if j < halves.length {
                g * gate
            } else {
                (1.0 - gate) * gate * value(row, pair) * g
            }
        });
    });
    grad.traits.length = 1;
    Bounds::of(output).with("input", grad)
}

fn probe_glu(draw: &mut Draw) {
    let mut rows = RowShape::choose(draw, Dims::One);
    if let Some(size) = rows.shape.get_mut(rows.axis) {
        *size *= 2;
    }
    draw.input("input", &rows.shape).multiplied();
}
