//! Signs, squares and roundings. Of an integer, each of them is an integer.

use crate::ops::bound::pointwise::{Corner, Pieces, unary};
use crate::ops::bound::{Approx, Arith, Bounds, Model, ModelContext};
use crate::ops::check::{ArgumentError, invalid};
use crate::ops::draw::Draw;
use crate::ops::kinks::slopes_at;
use crate::ops::maths::{dtypes, probes};
use crate::ops::split::Rows;
use crate::ops::{Call, Op, Output, ShapeRule, same_shape};
use crate::tensor::DType;

pub fn ops() -> Vec<Op> {
    vec![
        plain("abs", numeric_shape, |context| Ok(abs(context)))
            .kinks(|query| slopes_at(query, &[ABS_CORNER])),
        plain("neg", numeric_shape, |context| Ok(neg(context))),
        plain("sign", same_shape, |context| Ok(sign(context))).true_gradient(never),
        plain("square", square_shape, |context| Ok(square(context))),
        rounding("floor", |context| Ok(staircase(context, f64::floor))),
        rounding("ceil", |context| Ok(staircase(context, f64::ceil))),
        rounding("trunc", |context| Ok(staircase(context, f64::trunc))),
        Op::new("round", ROUND, round_shape, |context| Ok(round(context)))
            .rows(Rows::elements)
            .true_gradient(never)
            .probe(probe_round),
    ]
}

/// A function that has no attributes.
fn plain(name: &'static str, shape: ShapeRule, model: Model) -> Op {
    Op::new(name, "input: AnyTensor", shape, model)
        .rows(Rows::elements)
        .probe(|draw| probes::pointwise(draw, &[], None))
}

/// A function that rounds to a whole number.
fn rounding(name: &'static str, model: Model) -> Op {
    plain(name, numeric_shape, model)
        .true_gradient(never)
        .probe(probe_halves)
}

/// A finite difference across a step says nothing of the gradient, which is zero.
fn never(_: &Call) -> bool {
    false
}

fn numeric_shape(call: &Call) -> Result<Vec<Output>, ArgumentError> {
    dtypes::refuse_bool(call, &["input"])?;
    same_shape(call)
}

/// A function whose output and gradient add no error of their own.
fn copying() -> Pieces {
    Pieces {
        copies: (true, true),
        ..Pieces::default()
    }
}

fn zero_gradient(_x: Approx, _y: Approx, _g: Approx) -> Approx {
    Approx::default()
}

const ABS_CORNER: Corner = (0.0, -1.0, 1.0);

fn abs(context: &ModelContext) -> Bounds {
    let pieces = Pieces {
        corners: vec![ABS_CORNER],
        ..copying()
    };
    pieces.model(context, Approx::abs, |_, _, g| g)
}

fn neg(context: &ModelContext) -> Bounds {
    copying().model(context, |x| -x, |_, _, g| -g)
}

fn sign(context: &ModelContext) -> Bounds {
    let forward = |x: Approx| {
        if x.value.is_nan() {
            // PyTorch's sign of NaN is 0, and that of most other libraries NaN.
            Approx::WAIVED
        } else if x.value.abs() < context.arith.reach(x) {
            Approx::UNKNOWN
        } else {
            Approx::default()
        }
    };
    copying().model(context, forward, zero_gradient)
}

fn square_shape(call: &Call) -> Result<Vec<Output>, ArgumentError> {
    let input = call.first();
    if input.dtype == DType::Bool {
        return Ok(dtypes::output(DType::I64, &input.shape));
    }
    same_shape(call)
}

fn square(context: &ModelContext) -> Bounds {
    let arith = context.arith;
    unary(context, |x| x * x, |x, _, g| g * arith.stored(2.0 * x))
}

/// `step(x)`, which may be a step off if the errors of `x` reach across one.
fn stepped(arith: Arith, x: Approx, step: fn(f64) -> f64) -> Approx {
    let y = Approx::exact(step(x.value));
    if x.is_exact() {
        return y;
    }
    let reach = arith.reach(x);
    arith.jumped(y, step(x.value + reach) - step(x.value - reach))
}

fn staircase(context: &ModelContext, step: fn(f64) -> f64) -> Bounds {
    let arith = context.arith;
    copying().model(context, |x| stepped(arith, x, step), zero_gradient)
}

/// Tries ties of both parities, and the last ones that bfloat16, float16 and float32 have.
fn probe_halves(draw: &mut Draw) {
    let small = [0.5, -0.5, 1.5, -1.5, 2.5, -2.5, 0.25, 25.0];
    let large = [127.5, 1023.5, 1025.0, 8_388_609.0, 3e9, -3e9];
    probes::pointwise(draw, &[&small[..], &large].concat(), None);
}

const ROUND: &str = "input: AnyTensor, decimals: int = 0";

fn round_shape(call: &Call) -> Result<Vec<Output>, ArgumentError> {
    let decimals = call.int("decimals");
    if decimals != 0 && !call.first().dtype.is_float() {
        let problem = "integers take no `decimals`";
        return Err(invalid("decimals", problem, "use a floating dtype"));
    }
    if !(-30..=30).contains(&decimals) {
        let problem = format!("`decimals` cannot be {decimals}");
        return Err(invalid("decimals", problem, "use -30 to 30"));
    }
    numeric_shape(call)
}

fn round(context: &ModelContext) -> Bounds {
    let decimals = context.call.int("decimals");
    if decimals == 0 {
        return staircase(context, f64::round_ties_even);
    }
    let arith = context.arith;
    let scale = Approx::constant(libm::pow(10.0, decimals as f64));
    let forward = |x: Approx| {
        let scaled = x * scale;
        if scaled.value.abs() > arith.working.max && x.value.is_finite() {
            Approx::WAIVED
        } else if scaled.value.is_finite() {
            stepped(arith, scaled, f64::round_ties_even) / scale
        } else {
            scaled
        }
    };
    let pieces = Pieces {
        copies: (false, true),
        ..Pieces::default()
    };
    pieces.model(context, forward, zero_gradient)
}

fn probe_round(draw: &mut Draw) {
    draw.attr("decimals", "- | 1 | 3 | -1");
    probe_halves(draw);
}
