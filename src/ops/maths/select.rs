//! Ops whose every output is one of several operands that broadcast.

use super::binary::{broadcast, operands, rows};
use super::ties::{between_operands, between_slopes};
use super::{cases, dtypes};
use crate::ops::bound::elementwise::Elementwise;
use crate::ops::bound::{Approx, Bounds, Model, ModelContext};
use crate::ops::check::{ArgumentError, invalid};
use crate::ops::draw::{Data, Draw};
use crate::ops::kinks::{Accepted, Query};
use crate::ops::{Attr, Call, Op, Output};
use crate::tensor::{DType, Recipe};

const PAIR: [&str; 2] = ["input", "other"];

pub fn ops() -> Vec<Op> {
    let extreme = |name, nan_as, model: Model| Op {
        nan_as: Some(nan_as),
        ..Op::new(
            name,
            "input: AnyTensor, other: AnyTensor",
            pair_shape,
            model,
        )
        .rows(rows)
        .probe(|draw| operands(draw, PAIR, None, 1e30))
    };
    let clamp_signature = "input: AnyTensor, min: AnyTensor | int | float = none, \
        max: AnyTensor | int | float = none";
    let where_signature =
        "condition: Mask, input: AnyTensor | int | float, other: AnyTensor | int | float";
    vec![
        extreme("maximum", f64::NEG_INFINITY, |context| {
            Ok(extremum(context, 1.0))
        })
        .kinks(|query| between_operands(query, &Elementwise::of(query.call, PAIR), |a, b| a > b)),
        extreme("minimum", f64::INFINITY, |context| {
            Ok(extremum(context, -1.0))
        })
        .kinks(|query| between_operands(query, &Elementwise::of(query.call, PAIR), |a, b| a < b)),
        Op {
            nan_as: Some(f64::NEG_INFINITY),
            recipe: |call, name| match name {
                "min" if call.tensor(name).dtype.is_float() => Some(Recipe::Range(-1.5, 0.0)),
                "max" if call.tensor(name).dtype.is_float() => Some(Recipe::Range(0.0, 1.5)),
                _ => None,
            },
            ..Op::new("clamp", clamp_signature, clamp_shape, |context| {
                Ok(clamp(context))
            })
            .rows(rows)
            .kinks(clamp_kinks)
            .probe(probe_clamp)
        },
        Op::new("where", where_signature, where_shape, |context| {
            Ok(choose(context))
        })
        .rows(rows)
        .probe(probe_where),
    ]
}

fn pair_shape(call: &Call) -> Result<Vec<Output>, ArgumentError> {
    Ok(dtypes::output(
        dtypes::common(call, PAIR)?,
        &broadcast(call)?,
    ))
}

/// `sign` is 1 for the greater operand, and -1 for the lesser.
fn extremum(context: &ModelContext, sign: f64) -> Bounds {
    let (k, operands) = (
        context.arith,
        Elementwise::of(context.call, PAIR).copies(true, true),
    );
    let forward = |[a, b]: [Approx; 2]| {
        if sign > 0.0 {
            k.larger(a, b)
        } else {
            k.smaller(a, b)
        }
    };
    let backward = |operand: usize, pair: [Approx; 2], g: Approx| match (
        sign * pair[operand].value,
        sign * pair[1 - operand].value,
    ) {
        (own, rival) if own > rival => g,
        (own, rival) if own < rival => Approx::default(),
        (own, rival) if own == rival => k.stored(0.5 * g),
        _ => Approx::UNKNOWN,
    };
    let doubt = operands.doubt(context, |[a, b]| [(a, b)]);
    Bounds {
        doubt,
        ..operands.model(context, forward, backward)
    }
}

fn clamp_shape(call: &Call) -> Result<Vec<Output>, ArgumentError> {
    let is_tensor = |name| (*call.get(name) != Attr::None).then(|| call.optional(name).is_some());
    match (is_tensor("min"), is_tensor("max")) {
        (None, None) => return Err(invalid("min", "there is no bound", "set `min` or `max`")),
        (Some(min), Some(max)) if min != max => {
            let problem = "one bound is a tensor, and the other a number";
            return Err(invalid(
                "max",
                problem,
                "make both tensors, or both numbers",
            ));
        }
        _ => {}
    }
    let dtype = dtypes::common(call, ["input", "min", "max"])?;
    if dtype == DType::Bool {
        dtypes::numeric(call, &["input"])?;
    }
    dtypes::in_range(call, &["min", "max"], dtype)?;
    Ok(dtypes::output(dtype, &broadcast(call)?))
}

fn clamp_operands(call: &Call) -> Elementwise<3> {
    let mut operands = Elementwise::of(call, ["input", "min", "max"]).copies(true, true);
    operands.numbers[1] = call.maybe_float("min").unwrap_or(f64::NEG_INFINITY);
    operands.numbers[2] = call.maybe_float("max").unwrap_or(f64::INFINITY);
    operands
}

/// The least and greatest slope of `min(max(x, lo), hi)` in one of the three.
fn clamp_slopes(operand: usize, [x, lo, hi]: [f64; 3]) -> (f64, f64) {
    let (own, rival) = [(x, lo), (lo, x), (hi, hi)][operand];
    let (surely, maybe) = match operand {
        2 => (x.max(lo) > hi, x.max(lo) >= hi),
        _ => (own > rival && own < hi, own >= rival && own <= hi),
    };
    (surely.into(), maybe.into())
}

fn clamp(context: &ModelContext) -> Bounds {
    let (k, operands) = (context.arith, clamp_operands(context.call));
    let backward = |operand, all: [Approx; 3], g: Approx| {
        let values = all.map(|x| x.value);
        // A bound that the dtype cannot hold moves onto a neighbour in some kernels.
        let moved = |bound: f64| bound != values[0] && k.storage.round(bound) == values[0];
        match clamp_slopes(operand, values) {
            _ if values.iter().any(|&x| x.is_nan() || moved(x)) => Approx::UNKNOWN,
            (_, 0.0) => Approx::default(),
            (1.0, _) => g,
            _ => k.stored(g),
        }
    };
    let forward = |[x, lo, hi]: [Approx; 3]| k.smaller(k.larger(x, lo), hi);
    let doubt = operands.doubt(context, |[x, lo, hi]| [(x, lo), (x, hi), (lo, hi)]);
    Bounds {
        doubt,
        ..operands.model(context, forward, backward)
    }
}

fn clamp_kinks(query: &Query) -> Accepted {
    between_slopes(query, &clamp_operands(query.call), clamp_slopes)
}

fn probe_clamp(draw: &mut Draw) {
    let names: &[&str] = match draw.word("bounds", "both | min | max").as_str() {
        "both" => &["min", "max"],
        "min" => &["min"],
        _ => &["max"],
    };
    if draw.flag("tensor bounds") {
        let [input, bounds] = cases::broadcasting(draw);
        draw.input("input", &input);
        for name in names {
            draw.input(name, &bounds);
        }
    } else {
        for &name in names {
            draw.attr(
                name,
                if name == "min" {
                    "0 | -1 | -0.3 | 2"
                } else {
                    "1 | 0 | 0.7 | 6.0"
                },
            );
        }
        cases::pointwise(draw, &[-0.3, 0.7, 2.0, 6.0], None);
    }
}

fn where_shape(call: &Call) -> Result<Vec<Output>, ArgumentError> {
    if PAIR.iter().all(|name| call.optional(name).is_none()) {
        let problem = "`input` and `other` are both numbers";
        return Err(invalid(
            "input",
            problem,
            "make one of them a tensor, under `inputs`",
        ));
    }
    let dtype = dtypes::common(call, PAIR)?;
    dtypes::in_range(call, &PAIR, dtype)?;
    Ok(dtypes::output(dtype, &broadcast(call)?))
}

fn choose(context: &ModelContext) -> Bounds {
    let chosen = |condition: Approx| if condition.value != 0.0 { 1 } else { 2 };
    Elementwise::of(context.call, ["condition", "input", "other"])
        .copies(true, true)
        .model(
            context,
            |all| all[chosen(all[0])],
            |operand, all, g| {
                if operand == chosen(all[0]) {
                    g
                } else {
                    Approx::default()
                }
            },
        )
}

fn probe_where(draw: &mut Draw) {
    let [first, second] = cases::broadcasting(draw);
    let condition = if draw.flag("condition like other") {
        &second
    } else {
        &first
    };
    draw.input("condition", condition)
        .dtype(DType::Bool)
        .data(Data::Within(0.0, 2.0));
    draw.input("input", &first).data(Data::Wild);
    if draw.attr("other", "- | 0 | -0.1 | -inf") == Attr::None {
        draw.input("other", &second).data(Data::Wild);
    }
}
