//! Arithmetic on two operands that broadcast. In the formulas they are `a` and `b`, and `g` is the
//! upstream gradient.

use super::operands::{self, PAIR};
use super::{division, dtypes};
use crate::ops::bound::elementwise::Elementwise;
use crate::ops::bound::pointwise::finite;
use crate::ops::bound::{Approx, Bounds, ModelContext};
use crate::ops::check::{self, ArgumentError, invalid};
use crate::ops::draw::{Data, Draw};
use crate::ops::{Attr, Call, Op, Output};
use crate::tensor::{DType, Recipe};

/// The signature of an op whose second operand may be a number.
pub const TENSOR_OR_NUMBER: &str = "input: AnyTensor, other: AnyTensor | int | float";

/// The numbers that a probe tries as the second operand.
pub const NUMBERS: &str = "2 | 0.1 | -3 | 0.5 | 1 | 1000.0";

pub fn ops() -> Vec<Op> {
    let mut ops = vec![
        Op::new("add", SUM, add_shape, |context| Ok(add(context, 1.0)))
            .rows(operands::pair_rows)
            .probe(probe_sum),
        Op::new("sub", SUM, sub_shape, |context| Ok(add(context, -1.0)))
            .rows(operands::pair_rows)
            .probe(probe_sum),
        Op::new("mul", TENSOR_OR_NUMBER, mul_shape, |context| {
            Ok(mul(context))
        })
        .rows(operands::pair_rows)
        .probe(|draw| operands::probe(draw, PAIR, Some(NUMBERS), 1e15)),
    ];
    ops.extend(division::ops());
    ops.extend([
        Op::new("pow", POW, pow_shape, |context| Ok(pow(context)))
            .rows(|call| operands::rows(call, &[&["input"], &POW_OPERANDS]))
            .recipe(pow_recipe)
            .probe(probe_pow),
        Op::new("atan2", ATAN2, atan2_shape, |context| Ok(atan2(context)))
            .rows(operands::pair_rows)
            .probe(|draw| operands::probe(draw, PAIR, None, 1e15)),
        Op::new("logaddexp", LOGADDEXP, operands::pair_shape, |context| {
            Ok(logaddexp(context))
        })
        .rows(operands::pair_rows)
        .probe(|draw| operands::probe(draw, PAIR, None, 1e30)),
    ]);
    ops
}

const SUM: &str = "input: AnyTensor, other: AnyTensor | int | float, alpha: int | float = 1";

fn add_shape(call: &Call) -> Result<Vec<Output>, ArgumentError> {
    let dtype = dtypes::common(call, &PAIR)?;
    dtypes::in_range(call, &["alpha"], dtype)?;
    if dtype.is_float() {
        dtypes::in_range(call, &["other"], dtype)?;
    } else if let Attr::Float(alpha) = call.get("alpha") {
        let problem = format!("integers cannot be scaled by {alpha:?}");
        let fix = "write it as an integer, or use a floating dtype";
        return Err(invalid("alpha", problem, fix));
    }
    operands::output(call, dtype)
}

fn sub_shape(call: &Call) -> Result<Vec<Output>, ArgumentError> {
    dtypes::common(call, &PAIR)?;
    dtypes::refuse_bool(call, &PAIR)?;
    add_shape(call)
}

/// The model of `a + sign * alpha * b`.
fn add(context: &ModelContext, sign: f64) -> Bounds {
    let arith = context.arith;
    let alpha = arith.scalar(sign * context.call.float("alpha"));
    let is_unscaled = alpha.value.abs() == 1.0;
    let scaled = |x: Approx| {
        if is_unscaled {
            x.through(alpha.value * x.value, 1.0)
        } else {
            arith.stored(alpha * x)
        }
    };
    let forward = |[a, b]: [Approx; 2]| {
        let term = scaled(b);
        // Whether an overflow survives depends on whether the product is fused with the sum.
        if term.storage() == f64::INFINITY {
            Approx::WAIVED
        } else {
            a + term
        }
    };
    let backward = |operand, _, g| if operand == 0 { g } else { scaled(g) };
    Elementwise::of(context.call, PAIR)
        .copying_gradients()
        .model(context, forward, backward)
}

fn probe_sum(draw: &mut Draw) {
    draw.attr("alpha", "- | 2 | -0.3 | 0");
    operands::probe(draw, PAIR, Some(NUMBERS), 1e30);
}

fn mul_shape(call: &Call) -> Result<Vec<Output>, ArgumentError> {
    let dtype = dtypes::common(call, &PAIR)?;
    if dtype.is_float() {
        check_factor(call, dtype)?;
    }
    operands::output(call, dtype)
}

/// A number that multiplies or divides is kept in the working precision, so it may be out of the
/// range of a narrower `dtype`.
pub fn check_factor(call: &Call, dtype: DType) -> Result<(), ArgumentError> {
    if dtypes::in_range(call, &["other"], DType::F32).is_ok() {
        return Ok(());
    }
    dtypes::in_range(call, &["other"], dtype)
}

fn mul(context: &ModelContext) -> Bounds {
    let backward = |operand: usize, factors: [Approx; 2], g| g * factors[1 - operand];
    Elementwise::of(context.call, PAIR).model(context, |[a, b]| a * b, backward)
}

const POW: &str = "input: AnyTensor, exponent: AnyTensor | int | float";
const POW_OPERANDS: [&str; 2] = ["input", "exponent"];

/// PyTorch takes part of some ops' gradients in each operand's own dtype. If those are floating
/// and differ, no one bound fits.
fn refuse_mixed_floats(call: &Call, second: &str) -> Result<(), ArgumentError> {
    if call.tensors().all(|tensor| tensor.dtype.is_float()) {
        check::same_dtype(call, &[second])?;
    }
    Ok(())
}

fn pow_shape(call: &Call) -> Result<Vec<Output>, ArgumentError> {
    let dtype = dtypes::common(call, &POW_OPERANDS)?;
    if dtype == DType::Bool {
        dtypes::refuse_bool(call, &["input"])?;
    }
    refuse_mixed_floats(call, "exponent")?;
    dtypes::in_range(call, &["exponent"], dtype)?;
    let is_negative = call.maybe_int("exponent").is_some_and(|n| n < 0);
    if is_negative && !dtype.is_float() {
        let problem = "integers have no negative powers";
        let fix = "write it as a float, such as -1.0";
        return Err(invalid("exponent", problem, fix));
    }
    operands::output(call, dtype)
}

/// A floating base is positive unless its power is whole, and an integer exponent is not negative.
fn pow_recipe(call: &Call, name: &str) -> Option<Recipe> {
    let dtype = call.optional(name)?.dtype;
    let exponent = call.maybe_float("exponent");
    let is_whole = exponent.is_some_and(|x| x >= 0.0 && x.fract() == 0.0);
    let is_integer = !dtype.is_float() && dtype != DType::Bool;
    match name {
        "input" if dtype.is_float() && !is_whole => Some(Recipe::Range(0.125, 4.0)),
        "exponent" if is_integer => Some(Recipe::Range(0.0, 4.0)),
        _ => None,
    }
}

fn pow(context: &ModelContext) -> Bounds {
    let arith = context.arith;
    let forward = |[a, b]: [Approx; 2]| {
        // A square root, which kernels use for these, has other rules than a power at -0 and -inf.
        let is_edge = a.value.is_sign_negative() && (a.value == 0.0 || a.value.is_infinite());
        if is_edge && b.value.abs() == 0.5 {
            Approx::WAIVED
        } else if a.value.is_finite() && b.value.is_finite() {
            a.pow(b)
        } else {
            finite(a.pow(b))
        }
    };
    let of_base = |a: Approx, b: Approx, g: Approx| {
        if b.value == 0.0 {
            return Approx::default();
        }
        let lower = if b.is_exact() {
            arith.scalar(b.value - 1.0)
        } else {
            arith.stored(b - 1.0)
        };
        // If the lower exponent is rounded, so is the parity that gives the power its sign.
        if a.value < 0.0 && b.value.fract() == 0.0 && !lower.is_exact() {
            return Approx::UNKNOWN;
        }
        g * arith.stored(b * arith.stored(arith.stored(a.pow(lower))))
    };
    let of_exponent = |a: Approx, b: Approx, g: Approx| {
        if a.value == 0.0 && b.value > 0.0 {
            return Approx::default();
        }
        g * arith.stored(arith.stored(a.pow(b)) * arith.stored(a.ln()))
    };
    let backward = |operand, [a, b]: [Approx; 2], g: Approx| {
        if !a.value.is_finite() || !b.value.is_finite() {
            Approx::UNKNOWN
        } else if operand == 0 {
            of_base(a, b, g)
        } else {
            of_exponent(a, b, g)
        }
    };
    Elementwise::of(context.call, POW_OPERANDS).model(context, forward, backward)
}

fn probe_pow(draw: &mut Draw) {
    let exponents = "2 | 3 | 0.5 | -1 | 0 | 1 | -0.5 | -2 | 1.7 | 7 | -3.0";
    operands::probe(draw, POW_OPERANDS, Some(exponents), 1e15);
    if draw.dtype.is_float() {
        if draw.inputs[0].data == Data::Wild && !draw.flag("any base") {
            draw.inputs[0].data(Data::Within(0.0, 4.0));
        }
    } else if let Some(exponent) = draw.inputs.get_mut(1) {
        exponent.data(Data::Within(0.0, 6.0));
    }
}

const ATAN2: &str = "input: AnyTensor, other: AnyTensor";

fn atan2_shape(call: &Call) -> Result<Vec<Output>, ArgumentError> {
    let dtype = dtypes::floating(dtypes::common(call, &PAIR)?);
    refuse_mixed_floats(call, "other")?;
    operands::output(call, dtype)
}

fn atan2(context: &ModelContext) -> Bounds {
    let arith = context.arith;
    let forward = |[a, b]: [Approx; 2]| {
        let may_cross_cut = b.value <= 0.0 && a.value.abs() < arith.reach(a);
        if may_cross_cut {
            return Approx::UNKNOWN;
        }
        let y = libm::atan2(a.value, b.value);
        let squares = a.value * a.value + b.value * b.value;
        let moved = a.through(y, b.value / squares) + b.through(0.0, a.value / squares);
        moved.rounded(5.0).flushed()
    };
    let backward = |operand: usize, sides: [Approx; 2], g: Approx| {
        let [a, b] = sides;
        let squares = arith.stored(a * a) + arith.stored(b * b);
        let reciprocal = arith.stored(arith.over(Approx::exact(1.0), squares));
        arith.stored(g * sides[1 - operand]) * reciprocal
    };
    Elementwise::of(context.call, PAIR).model(context, forward, backward)
}

const LOGADDEXP: &str = "input: Tensor, other: Tensor";

fn logaddexp(context: &ModelContext) -> Bounds {
    let arith = context.arith;
    let forward = |[a, b]: [Approx; 2]| {
        let (high, low) = if a.value >= b.value { (a, b) } else { (b, a) };
        high + (1.0 + (low - high).exp()).ln()
    };
    // The share of an operand may be taken from the other operand, or from the saved output.
    let backward = |operand: usize, pair: [Approx; 2], g: Approx| {
        let x = pair[operand];
        let rival = pair[1 - operand];
        let from_rival = if (x.value + rival.value).is_nan() || rival.value == f64::INFINITY {
            Approx::UNKNOWN
        } else if rival.value - x.value > 700.0 {
            Approx::default()
        } else {
            arith.over(g, 1.0 + arith.exp(rival - x))
        };
        let from_output = g * arith.exp(x - arith.stored(forward(pair)));
        from_rival.widest(from_output)
    };
    Elementwise::of(context.call, PAIR).model(context, forward, backward)
}
