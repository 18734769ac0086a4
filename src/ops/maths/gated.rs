//! Activations that take a slope or a gate from other elements.

use super::cases::{self, Dims};
use super::reduce::lanes;
use super::ties::between_slopes;
use crate::ops::bound::elementwise::Elementwise;
use crate::ops::bound::lanes::Lanes;
use crate::ops::bound::pointwise::finite;
use crate::ops::bound::{Approx, Bounds, ModelContext};
use crate::ops::check::{self, ArgumentError, invalid};
use crate::ops::draw::{Draw, Size};
use crate::ops::split::Rows;
use crate::ops::{Call, Op, Output, same_shape, single};

pub fn ops() -> Vec<Op> {
    vec![
        Op::new(
            "prelu",
            "input: Tensor, weight: Tensor",
            prelu_shape,
            |context| Ok(prelu(context)),
        )
        .kinks(|query| {
            between_slopes(
                query,
                &sloped(query.call),
                |operand, [x, weight]| match operand {
                    0 if x == 0.0 => (weight, 1.0),
                    _ => (0.0, 0.0),
                },
            )
        })
        .probe(probe_prelu),
        Op::new(
            "glu",
            "input: Tensor, dim: int = -1",
            glu_shape,
            |context| Ok(glu(context)),
        )
        .rows(Rows::before_dim)
        .probe(|draw| {
            let mut rows = cases::Rows::choose(draw, Dims::One);
            rows.shape
                .iter_mut()
                .skip(rows.axis)
                .take(1)
                .for_each(|size| *size *= 2);
            draw.input("input", &rows.shape).multiplied();
        }),
    ]
}

fn prelu_shape(call: &Call) -> Result<Vec<Output>, ArgumentError> {
    let (weight, channels) = (
        call.tensor("weight"),
        call.first().shape.get(1).unwrap_or(&1),
    );
    check::same_dtype(call, &["weight"])?;
    check::rank(weight, 0..=1, "[C] or [1]")?;
    if weight.len() != 1 {
        check::shape(call, "weight", &[*channels])?;
    }
    same_shape(call)
}

/// The input and the weight, which runs along the input's second axis.
fn sloped(call: &Call) -> Elementwise<2> {
    let shape = &call.first().shape;
    let mut weight = vec![1; shape.len().saturating_sub(1)];
    weight
        .iter_mut()
        .take(1)
        .for_each(|size| *size = call.tensor("weight").len());
    Elementwise::shaped(call, ["input", "weight"], [shape, &weight])
}

fn prelu(context: &ModelContext) -> Bounds {
    let (operands, k, zero) = (sloped(context.call), context.arith, Approx::default());
    let forward = |[x, weight]: [Approx; 2]| match x.value > 0.0 {
        _ if k.may_cross(x, zero) => (x * weight).widest(x),
        true => x,
        false => x * weight,
    };
    let backward = |operand, [x, weight]: [Approx; 2], g: Approx| match (operand, x.value > 0.0) {
        _ if x.value.is_nan() => Approx::UNKNOWN,
        (1, _) if x.value.is_infinite() => Approx::UNKNOWN,
        (0, true) => g,
        (0, false) => g * weight,
        _ => g * k.smaller(x, zero),
    };
    let doubt = operands.doubt(context, |[x, _]| [(x, zero)]);
    Bounds {
        doubt,
        ..operands.model(context, forward, backward)
    }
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
            vec![batch.min(2), cases::beside(2 * length, channels), length]
        }
        _ => vec![batch, channels, 3, 5],
    };
    draw.input("input", &shape).multiplied();
    let own = shape
        .get(1)
        .copied()
        .filter(|_| !draw.flag("shared weight"));
    draw.input("weight", &[own.unwrap_or(1)]);
}

fn glu_shape(call: &Call) -> Result<Vec<Output>, ArgumentError> {
    check::rank(call.first(), 1..=usize::MAX, "[..., 2 * N]")?;
    let (axis, mut shape) = (check::axes(call, "dim")?[0], call.first().shape.clone());
    if !shape[axis].is_multiple_of(2) {
        let problem = format!(
            "dimension {axis} has the size {}, and cannot be halved",
            shape[axis]
        );
        return Err(invalid("input", problem, "give it an even size"));
    }
    shape[axis] /= 2;
    single(call, &shape)
}

fn glu(context: &ModelContext) -> Bounds {
    let (x, whole, k) = (context.input("input"), lanes(context.call), context.arith);
    let axes = check::axes(context.call, "dim").unwrap_or_default();
    let halves = Lanes::new(&context.results.outputs[0].shape, &axes);
    let pair = |lane, j: usize| {
        let [value, gate] = [j, j + halves.length].map(|j| x.at(whole.index(lane, j)));
        (value, finite(gate.sigmoid()))
    };
    let mut output = halves.errors(|index, lane| {
        lane.fill(|j| match pair(index, j) {
            // An infinity meets a gate that may or may not have underflowed.
            (value, gate) if value.value.is_infinite() && !k.is_steady(gate) => Approx::WAIVED,
            (value, gate) => (value * gate).rounded(2.0),
        });
    });
    output.traits.length = 1;
    let Some(g) = context.upstream() else {
        return Bounds::of(output);
    };
    let mut grad = whole.errors(|index, lane| {
        lane.fill(|j| {
            let (value, gate) = pair(index, j % halves.length);
            let (g, gate) = (g.at(halves.index(index, j % halves.length)), k.stored(gate));
            if j < halves.length {
                g * gate
            } else {
                (1.0 - gate) * gate * value * g
            }
        });
    });
    grad.traits.length = 1;
    Bounds::of(output).with("input", grad)
}
