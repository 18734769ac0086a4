//! Quotients and remainders. In the formulas `a` is divided by `b`, and `g` is the upstream
//! gradient.

use super::binary::{NUMBERS, TENSOR_OR_NUMBER, check_factor};
use super::dtypes;
use super::operands::{self, PAIR};
use crate::ops::bound::elementwise::Elementwise;
use crate::ops::bound::{Approx, Arith, Bounds, Model, ModelContext};
use crate::ops::check::{ArgumentError, invalid};
use crate::ops::draw::{Data, Draw};
use crate::ops::{Call, Op, Output};
use crate::tensor::{DType, Recipe};

pub fn ops() -> Vec<Op> {
    vec![
        Op::new("div", DIV, div_shape, |context| Ok(div(context)))
            .rows(operands::pair_rows)
            .recipe(divisor_recipe)
            .domain(div_domain)
            // A finite difference across a step says nothing of the gradient, which is zero.
            .true_gradient(|call| rounding_mode(call).is_none())
            .probe(probe_div),
        whole("floor_divide", |context| {
            Ok(whole_quotient(context, Rounding::Floor))
        })
        .differentiable(|_| false),
        whole("remainder", |context| {
            Ok(remainder(context, Rounding::Floor))
        }),
        whole("fmod", |context| Ok(remainder(context, Rounding::Trunc))),
    ]
}

/// An op that always rounds its quotient, and so gives integers for integers.
fn whole(name: &'static str, model: Model) -> Op {
    Op::new(name, TENSOR_OR_NUMBER, whole_shape, model)
        .rows(operands::pair_rows)
        .recipe(divisor_recipe)
        .domain(whole_domain)
        .probe(probe_division)
}

/// How a quotient becomes a whole number.
#[derive(Clone, Copy, PartialEq)]
enum Rounding {
    Floor,
    Trunc,
}

impl Rounding {
    fn apply(self, x: f64) -> f64 {
        match self {
            Self::Floor => x.floor(),
            Self::Trunc => x.trunc(),
        }
    }
}

fn whole_shape(call: &Call) -> Result<Vec<Output>, ArgumentError> {
    let dtype = dtypes::common(call, &PAIR)?;
    if dtype.is_float() {
        dtypes::in_range(call, &["other"], dtype)?;
    } else {
        check_integer_division(call, dtype)?;
    }
    operands::output(call, dtype)
}

fn check_integer_division(call: &Call, dtype: DType) -> Result<(), ArgumentError> {
    if dtype == DType::Bool {
        dtypes::refuse_bool(call, &PAIR)?;
    }
    if call.maybe_float("other") == Some(0.0) {
        return Err(zero_divisor());
    }
    Ok(())
}

fn whole_domain(call: &Call, name: &str, (least, most): (f64, f64)) -> Result<(), ArgumentError> {
    let reaches_zero = least == 0.0 || most == 0.0;
    if name == "other" && reaches_zero && !dtypes::common(call, &PAIR)?.is_float() {
        return Err(zero_divisor());
    }
    Ok(())
}

fn zero_divisor() -> ArgumentError {
    let problem = "integers cannot be divided by 0";
    invalid("other", problem, "keep `other` away from 0")
}

/// Keeps the divisor away from zero.
fn divisor_recipe(call: &Call, name: &str) -> Option<Recipe> {
    if name != "other" {
        return None;
    }
    Some(match call.optional("other")?.dtype {
        DType::Bool => Recipe::Constant(1.0),
        dtype if dtype.is_float() => Recipe::Range(0.25, 2.0),
        _ => Recipe::Range(1.0, 8.0),
    })
}

fn probe_division(draw: &mut Draw) {
    operands::probe(draw, PAIR, Some(NUMBERS), 1e15);
    if draw.dtype.is_float() || draw.inputs.len() < 2 {
        return;
    }
    let is_signed = draw.dtype.limits().is_some_and(|(least, _)| least < 0);
    let divisors = if is_signed && draw.flag_for("negative divisor", "the divisor is negative") {
        Data::Within(-9.0, 0.0)
    } else {
        Data::Within(1.0, 9.0)
    };
    draw.inputs[1].data(divisors);
}

const DIV: &str =
    "input: AnyTensor, other: AnyTensor | int | float, rounding_mode: trunc | floor = none";

/// How `div` rounds its quotient, if it does.
fn rounding_mode(call: &Call) -> Option<Rounding> {
    match call.text("rounding_mode") {
        "floor" => Some(Rounding::Floor),
        "trunc" => Some(Rounding::Trunc),
        _ => None,
    }
}

fn div_shape(call: &Call) -> Result<Vec<Output>, ArgumentError> {
    let mut dtype = dtypes::common(call, &PAIR)?;
    if rounding_mode(call).is_none() {
        dtype = dtypes::floating(dtype);
    }
    if dtype.is_float() {
        check_factor(call, dtype)?;
    } else {
        check_integer_division(call, dtype)?;
    }
    operands::output(call, dtype)
}

/// Without a rounding mode the quotient is floating, and so any divisor will do.
fn div_domain(call: &Call, name: &str, extent: (f64, f64)) -> Result<(), ArgumentError> {
    match rounding_mode(call) {
        Some(_) => whole_domain(call, name, extent),
        None => Ok(()),
    }
}

fn div(context: &ModelContext) -> Bounds {
    match rounding_mode(context.call) {
        Some(rounding) => whole_quotient(context, rounding),
        None => true_quotient(context),
    }
}

fn probe_div(draw: &mut Draw) {
    draw.attr("rounding_mode", "- | trunc | floor");
    probe_division(draw);
}

fn true_quotient(context: &ModelContext) -> Bounds {
    let arith = context.arith;
    let forward = |[a, b]: [Approx; 2]| {
        if b.value.is_infinite() {
            Approx::exact(a.value / b.value)
        } else {
            a / b
        }
    };
    let backward = |operand, [a, b]: [Approx; 2], g: Approx| {
        if operand == 0 {
            g / b
        } else {
            g * arith.stored(arith.stored(a / b) / b)
        }
    };
    Elementwise::of(context.call, PAIR).model(context, forward, backward)
}

/// The quotient as a whole number. A kernel may round it to nearest first, as `nearest` does, and
/// so cross a whole number. That is no excuse where the division comes out even.
fn quotient(arith: Arith, [a, b]: [Approx; 2], rounding: Rounding, nearest: Approx) -> Approx {
    let whole = Approx::exact(rounding.apply(a.value / b.value));
    let reach = arith.reach(nearest);
    let is_even = a.is_exact() && b.is_exact() && libm::fmod(a.value, b.value) == 0.0;
    if is_even && reach < 0.5 {
        return whole;
    }
    let hi = nearest.value + reach;
    let mut lo = nearest.value - reach;
    // Rounding may lose a tiny quotient, but keeps its sign.
    if nearest.value >= 0.0 && a.is_exact() {
        lo = lo.max(0.0);
    }
    let steps_up = rounding.apply(hi) - whole.value;
    let steps_down = whole.value - rounding.apply(lo);
    arith.jumped(whole, steps_up.max(steps_down))
}

fn whole_quotient(context: &ModelContext, rounding: Rounding) -> Bounds {
    let arith = context.arith;
    let forward = |[a, b]: [Approx; 2]| {
        if !a.value.is_infinite() && !b.value.is_infinite() {
            quotient(arith, [a, b], rounding, arith.stored(a / b))
        } else if rounding == Rounding::Floor && !(a.value + b.value).is_nan() {
            // Python's floor division and the floor of a division disagree on infinities.
            Approx::WAIVED
        } else {
            Approx::exact(0.0)
        }
    };
    let backward = |_, [a, b]: [Approx; 2], _| {
        if (a.value / b.value).is_finite() {
            Approx::default()
        } else {
            Approx::UNKNOWN
        }
    };
    Elementwise::of(context.call, PAIR)
        .copying_gradients()
        .model(context, forward, backward)
}

/// PyTorch documents both remainders as `a - div(a, b, rounding_mode) * b`, which loses a rounding
/// of `a`.
fn remainder(context: &ModelContext, rounding: Rounding) -> Bounds {
    let arith = context.arith;
    let forward = |[a, b]: [Approx; 2]| {
        if b.value.is_infinite() && a.value.is_finite() {
            Approx::WAIVED
        } else {
            a - quotient(arith, [a, b], rounding, a / b) * b
        }
    };
    let backward = |operand, [a, b]: [Approx; 2], g: Approx| {
        if !(a.value / b.value).is_finite() || b.value.is_infinite() {
            Approx::UNKNOWN
        } else if operand == 0 {
            g
        } else {
            let whole = quotient(arith, [a, b], rounding, arith.stored(a / b));
            arith.stored(g * arith.stored(whole))
        }
    };
    Elementwise::of(context.call, PAIR)
        .copying_gradients()
        .model(context, forward, backward)
}
