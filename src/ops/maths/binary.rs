//! Arithmetic on two operands that broadcast.

use super::{cases, dtypes};
use crate::ops::bound::elementwise::Elementwise;
use crate::ops::bound::pointwise::finite;
use crate::ops::bound::{Approx, Arith, Bounds, Model, ModelContext};
use crate::ops::check::{self, ArgumentError, invalid};
use crate::ops::draw::{Data, Draw};
use crate::ops::split::Rows;
use crate::ops::{Attr, Call, Op, Output, any_shape};
use crate::tensor::{DType, Recipe, shape};

const PAIR: [&str; 2] = ["input", "other"];
const POWER: [&str; 2] = ["input", "exponent"];

/// Numbers to stand for the second operand.
const NUMBERS: &str = "2 | 0.1 | -3 | 0.5 | 1 | 1000.0";

pub fn ops() -> Vec<Op> {
    let op = |name, signature, model: Model| Op::new(name, signature, shape, model).rows(rows);
    let dividing = |name, signature, model| Op {
        recipe: |call, name| match call.optional("other").filter(|_| name == "other")?.dtype {
            DType::Bool => Some(Recipe::Constant(1.0)),
            dtype if dtype.is_float() => Some(Recipe::Range(0.25, 2.0)),
            _ => Some(Recipe::Range(1.0, 8.0)),
        },
        domain: nonzero_divisor,
        // A finite difference across a step says nothing of the gradient, which is zero.
        true_gradient: |call| call.text("rounding_mode").is_empty(),
        ..op(name, signature, model).probe(probe_division)
    };
    let plain = "input: AnyTensor, other: AnyTensor | int | float";
    let scaled = "input: AnyTensor, other: AnyTensor | int | float, alpha: int | float = 1";
    let probe_sum = |draw: &mut Draw| {
        draw.attr("alpha", "- | 2 | -0.3 | 0");
        operands(draw, PAIR, Some(NUMBERS), 1e30);
    };
    vec![
        op("add", scaled, |context| Ok(add(context, 1.0))).probe(probe_sum),
        op("sub", scaled, |context| Ok(add(context, -1.0))).probe(probe_sum),
        op("mul", plain, |context| {
            let backward = |operand: usize, factors: [Approx; 2], g| g * factors[1 - operand];
            Ok(Elementwise::of(context.call, PAIR).model(context, |[a, b]| a * b, backward))
        })
        .probe(|draw| operands(draw, PAIR, Some(NUMBERS), 1e15)),
        dividing(
            "div",
            "input: AnyTensor, other: AnyTensor | int | float, rounding_mode: trunc | floor = none",
            |context| match context.call.text("rounding_mode") {
                "" => Ok(divide(context)),
                mode => Ok(whole_quotient(context, mode == "floor")),
            },
        )
        .probe(|draw| {
            draw.attr("rounding_mode", "- | trunc | floor");
            probe_division(draw);
        }),
        Op {
            differentiable: |_| false,
            ..dividing("floor_divide", plain, |context| {
                Ok(whole_quotient(context, true))
            })
        },
        dividing("remainder", plain, |context| Ok(remainder(context, true))),
        dividing("fmod", plain, |context| Ok(remainder(context, false))),
        Op {
            recipe: power_recipe,
            ..op(
                "pow",
                "input: AnyTensor, exponent: AnyTensor | int | float",
                |context| Ok(power(context)),
            )
            .probe(probe_power)
        },
        op("atan2", "input: AnyTensor, other: AnyTensor", |context| {
            Ok(atan2(context))
        })
        .probe(|draw| operands(draw, PAIR, None, 1e15)),
        op("logaddexp", "input: Tensor, other: Tensor", |context| {
            Ok(logaddexp(context))
        })
        .probe(|draw| operands(draw, PAIR, None, 1e30)),
    ]
}

/// The shape that the tensors among the arguments broadcast to.
pub fn broadcast(call: &Call) -> Result<Vec<usize>, ArgumentError> {
    call.tensors().try_fold(Vec::new(), |full, tensor| {
        shape::broadcast(&full, &tensor.shape).ok_or_else(|| {
            invalid(
                &tensor.name,
                format!(
                    "the shape {:?} does not broadcast against {full:?}",
                    tensor.shape
                ),
                "counting from the last, make each pair of sizes equal, or one of them 1",
            )
        })
    })
}

/// Elements are independent problems unless a gradient is summed over some of them.
pub fn rows(call: &Call) -> Rows {
    let names: Vec<_> = call.tensors().map(|tensor| tensor.name.as_str()).collect();
    let known: [&[&str]; 7] = [
        &["input"],
        &PAIR,
        &POWER,
        &["input", "min"],
        &["input", "max"],
        &["input", "min", "max"],
        &["condition", "input", "other"],
    ];
    match known.into_iter().find(|&inputs| inputs == names) {
        Some(inputs)
            if call
                .tensors()
                .all(|tensor| tensor.shape == call.first().shape) =>
        {
            Rows {
                inputs,
                axes: call.first().rank(),
            }
        }
        _ => Rows::NONE,
    }
}

fn result_dtype(call: &Call) -> Result<DType, ArgumentError> {
    let common = dtypes::common(call, ["input", "other", "exponent"])?;
    Ok(match call.name.as_str() {
        "div" if call.text("rounding_mode").is_empty() => dtypes::floating(common),
        "atan2" => dtypes::floating(common),
        _ => common,
    })
}

fn shape(call: &Call) -> Result<Vec<Output>, ArgumentError> {
    let dtype = result_dtype(call)?;
    let name = call.name.as_str();
    if name == "sub" || (dtype == DType::Bool && !matches!(name, "add" | "mul")) {
        dtypes::numeric(call, &PAIR)?;
    }
    // PyTorch takes part of these gradients in each operand's own dtype, so no one bound fits.
    if matches!(name, "atan2" | "pow") && call.tensors().all(|tensor| tensor.dtype.is_float()) {
        check::same_dtype(call, &["other", "exponent"])?;
    }
    dtypes::in_range(call, &["exponent", "alpha"], dtype)?;
    if dtype.is_float() {
        dtypes::in_range(call, &["other"], dtype).or_else(|problem| match name {
            // These keep a number in the working precision.
            "mul" | "div" => dtypes::in_range(call, &["other"], DType::F32).or(Err(problem)),
            _ => Err(problem),
        })?;
    } else if let Attr::Float(alpha) = call.get("alpha") {
        let problem = format!("integers cannot be scaled by {alpha:?}");
        return Err(invalid(
            "alpha",
            problem,
            "write it as an integer, or use a floating dtype",
        ));
    } else if call.int("exponent") < 0 {
        let problem = "integers have no negative powers";
        return Err(invalid(
            "exponent",
            problem,
            "write it as a float, such as -1.0",
        ));
    } else if let Some(divisor) = call.maybe_float("other") {
        nonzero_divisor(call, "other", (divisor, divisor))?;
    }
    Ok(dtypes::output(dtype, &broadcast(call)?))
}

fn nonzero_divisor(
    call: &Call,
    name: &str,
    (least, most): (f64, f64),
) -> Result<(), ArgumentError> {
    let divides = matches!(
        call.name.as_str(),
        "div" | "floor_divide" | "remainder" | "fmod"
    );
    if divides
        && name == "other"
        && (least == 0.0 || most == 0.0)
        && !result_dtype(call)?.is_float()
    {
        return Err(invalid(
            name,
            "integers cannot be divided by 0",
            "keep `other` away from 0",
        ));
    }
    Ok(())
}

fn power_recipe(call: &Call, name: &str) -> Option<Recipe> {
    let is_float = call.optional(name)?.dtype.is_float();
    let is_whole = call
        .maybe_float("exponent")
        .is_some_and(|x| x >= 0.0 && x.fract() == 0.0);
    match name {
        "input" if is_float && !is_whole => Some(Recipe::Range(0.125, 4.0)),
        "exponent"
            if call
                .tensor(name)
                .dtype
                .limits()
                .is_some_and(|limits| limits.1 > 1) =>
        {
            Some(Recipe::Range(0.0, 4.0))
        }
        _ => None,
    }
}

/// Adds two operands. The second may be one of `numbers`, and wild data stays below `limit`.
pub fn operands(draw: &mut Draw, names: [&str; 2], numbers: Option<&str>, limit: f64) {
    let mut forms = "tensors | both_wild".to_owned();
    forms += if numbers.is_some() { " | number" } else { "" };
    forms += if draw.dtype.is_float() {
        " | special"
    } else {
        ""
    };
    match (draw.word("operands", &forms).as_str(), numbers) {
        ("special", _) => cases::special_pairs(draw, names),
        ("number", Some(numbers)) => {
            let shape = any_shape(draw);
            draw.input(names[0], &shape).limit(limit);
            draw.attr(names[1], numbers);
        }
        (form, _) => {
            let [first, second] = cases::broadcasting(draw);
            draw.input(names[0], &first).limit(limit);
            let data = if form == "both_wild" {
                Data::Wild
            } else {
                Data::Mild
            };
            draw.input(names[1], &second).data(data).limit(limit);
        }
    }
}

fn probe_division(draw: &mut Draw) {
    operands(draw, PAIR, Some(NUMBERS), 1e15);
    if !draw.dtype.is_float() && draw.inputs.len() == 2 {
        let is_signed = draw.dtype.limits().is_some_and(|limits| limits.0 < 0);
        let negative = is_signed && draw.flag("negative divisor");
        draw.inputs[1].data(if negative {
            Data::Within(-9.0, 0.0)
        } else {
            Data::Within(1.0, 9.0)
        });
    }
}

fn probe_power(draw: &mut Draw) {
    let exponents = "2 | 3 | 0.5 | -1 | 0 | 1 | -0.5 | -2 | 1.7 | 7 | -3.0";
    operands(draw, POWER, Some(exponents), 1e15);
    if !draw.dtype.is_float() {
        draw.inputs
            .iter_mut()
            .skip(1)
            .for_each(|slot| slot.data = Data::Within(0.0, 6.0));
    } else if draw.inputs[0].data == Data::Wild && !draw.flag("any base") {
        draw.inputs[0].data(Data::Within(0.0, 4.0));
    }
}

fn add(context: &ModelContext, sign: f64) -> Bounds {
    let (k, alpha) = (
        context.arith,
        context.arith.scalar(sign * context.call.float("alpha")),
    );
    let is_plain = alpha.value.abs() == 1.0;
    let scaled = |x: Approx| match is_plain {
        true => x.through(alpha.value * x.value, 1.0),
        false => k.stored(alpha * x),
    };
    let backward = |operand, _, g| if operand == 0 { g } else { scaled(g) };
    let operands = Elementwise::of(context.call, PAIR).copies(false, true);
    let forward = |[a, b]: [Approx; 2]| match scaled(b) {
        // Whether the infinity survives depends on whether the product is fused with the sum.
        b if b.storage() == f64::INFINITY => Approx::WAIVED,
        b => a + b,
    };
    operands.model(context, forward, backward)
}

fn divide(context: &ModelContext) -> Bounds {
    let k = context.arith;
    let backward = |operand, [a, b]: [Approx; 2], g: Approx| match operand {
        0 => g / b,
        _ => g * k.stored(k.stored(a / b) / b),
    };
    let forward = |[a, b]: [Approx; 2]| match b.value.is_infinite() {
        true => Approx::exact(a.value / b.value),
        false => a / b,
    };
    Elementwise::of(context.call, PAIR).model(context, forward, backward)
}

/// The quotient, rounded down or toward zero. A kernel may round it to nearest first, as `nearest`
/// does, and so cross a whole number. That is no excuse where the division comes out even.
fn quotient(k: Arith, [a, b]: [Approx; 2], floors: bool, nearest: Approx) -> Approx {
    let step = if floors { f64::floor } else { f64::trunc };
    let whole = Approx::exact(step(a.value / b.value));
    let is_even = a.is_exact() && b.is_exact() && libm::fmod(a.value, b.value) == 0.0;
    if is_even && k.reach(nearest) < 0.5 {
        return whole;
    }
    let (lo, hi) = (
        nearest.value - k.reach(nearest),
        nearest.value + k.reach(nearest),
    );
    // Rounding may lose a tiny quotient, but keeps its sign.
    let lo = if nearest.value >= 0.0 && a.is_exact() {
        lo.max(0.0)
    } else {
        lo
    };
    k.jumped(whole, (step(hi) - whole.value).max(whole.value - step(lo)))
}

fn whole_quotient(context: &ModelContext, floors: bool) -> Bounds {
    let k = context.arith;
    let forward = |[a, b]: [Approx; 2]| match a.value.is_infinite() || b.value.is_infinite() {
        // Python's floor division and the floor of a division disagree on infinities.
        true if floors && !(a.value + b.value).is_nan() => Approx::WAIVED,
        true => Approx::exact(0.0),
        false => quotient(k, [a, b], floors, k.stored(a / b)),
    };
    let backward = |_, [a, b]: [Approx; 2], _| match (a.value / b.value).is_finite() {
        true => Approx::default(),
        false => Approx::UNKNOWN,
    };
    Elementwise::of(context.call, PAIR)
        .copies(false, true)
        .model(context, forward, backward)
}

/// PyTorch documents both as `a - div(a, b, rounding_mode) * b`, which loses a rounding of `a`.
fn remainder(context: &ModelContext, floors: bool) -> Bounds {
    let k = context.arith;
    let forward = |[a, b]: [Approx; 2]| match b.value.is_infinite() && a.value.is_finite() {
        true => Approx::WAIVED,
        false => a - quotient(k, [a, b], floors, a / b) * b,
    };
    let backward = |operand, [a, b]: [Approx; 2], g: Approx| match operand {
        _ if !(a.value / b.value).is_finite() || b.value.is_infinite() => Approx::UNKNOWN,
        0 => g,
        _ => k.stored(g * k.stored(quotient(k, [a, b], floors, k.stored(a / b)))),
    };
    Elementwise::of(context.call, PAIR)
        .copies(false, true)
        .model(context, forward, backward)
}

fn power(context: &ModelContext) -> Bounds {
    let k = context.arith;
    let forward = |[a, b]: [Approx; 2]| {
        // A square root, which kernels use for these, has other rules than a power at -0 and -inf.
        let is_edge = a.value.is_sign_negative() && (a.value == 0.0 || a.value.is_infinite());
        match a.pow(b) {
            _ if is_edge && b.value.abs() == 0.5 => Approx::WAIVED,
            y if a.value.is_finite() && b.value.is_finite() => y,
            y => finite(y),
        }
    };
    let backward = |operand, [a, b]: [Approx; 2], g: Approx| match operand {
        _ if !a.value.is_finite() || !b.value.is_finite() => Approx::UNKNOWN,
        0 if b.value == 0.0 => Approx::default(),
        0 => {
            let lower = b - 1.0;
            let lower = if b.is_exact() {
                k.scalar(lower.value)
            } else {
                k.stored(lower)
            };
            g * k.stored(b * k.stored(k.stored(a.pow(lower))))
        }
        _ if a.value == 0.0 && b.value > 0.0 => Approx::default(),
        _ => g * k.stored(k.stored(a.pow(b)) * k.stored(a.ln())),
    };
    Elementwise::of(context.call, POWER).model(context, forward, backward)
}

fn atan2(context: &ModelContext) -> Bounds {
    let k = context.arith;
    let forward = |[a, b]: [Approx; 2]| {
        let (y, squares) = (
            libm::atan2(a.value, b.value),
            a.value * a.value + b.value * b.value,
        );
        let moved = a.through(y, b.value / squares) + b.through(0.0, a.value / squares);
        match b.value <= 0.0 && a.value.abs() < k.reach(a) {
            true => Approx::UNKNOWN,
            false => moved.rounded(5.0).flushed(),
        }
    };
    let backward = |operand: usize, sides: [Approx; 2], g: Approx| {
        let [a, b] = sides.map(|side| k.stored(side * side));
        k.stored(g * sides[1 - operand]) * k.stored(k.over(Approx::exact(1.0), a + b))
    };
    Elementwise::of(context.call, PAIR).model(context, forward, backward)
}

fn logaddexp(context: &ModelContext) -> Bounds {
    let k = context.arith;
    let forward = |[a, b]: [Approx; 2]| {
        let (high, low) = if a.value >= b.value { (a, b) } else { (b, a) };
        high + (1.0 + (low - high).exp()).ln()
    };
    // The share of an operand may be taken from the saved output, or from the other operand.
    let backward = |operand: usize, pair: [Approx; 2], g: Approx| {
        let (own, rival) = (pair[operand], pair[1 - operand]);
        let direct = match rival.value - own.value {
            _ if (own.value + rival.value).is_nan() || rival.value == f64::INFINITY => {
                Approx::UNKNOWN
            }
            gap if gap > 700.0 => Approx::default(),
            _ => k.over(g, 1.0 + k.exp(rival - own)),
        };
        direct.widest(g * k.exp(own - k.stored(forward(pair))))
    };
    Elementwise::of(context.call, PAIR).model(context, forward, backward)
}
