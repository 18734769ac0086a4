//! Mathematical functions of one element.

use std::f64::consts::{FRAC_2_SQRT_PI, FRAC_PI_2, LN_2, LN_10, PI};

use super::{cases, dtypes};
use crate::ops::bound::pointwise::{Pieces, unary};
use crate::ops::bound::{Approx, Arith, Bounds, Model, ModelContext};
use crate::ops::check::{ArgumentError, invalid};
use crate::ops::draw::Draw;
use crate::ops::kinks::slopes_at;
use crate::ops::split::Rows;
use crate::ops::{Call, Op, Output, same_shape};
use crate::tensor::{DType, Recipe};

/// Where a function is defined, or is at its most interesting.
#[derive(Clone, Copy)]
enum Domain {
    Everywhere,
    Positive,
    WithinOne,
    AboveMinusOne,
    AboveOne,
}

impl Domain {
    fn range(self) -> Option<(f64, f64)> {
        match self {
            Self::Everywhere => None,
            Self::Positive => Some((0.125, 4.0)),
            Self::WithinOne => Some((-0.9375, 0.9375)),
            Self::AboveMinusOne => Some((-0.875, 3.0)),
            Self::AboveOne => Some((1.125, 5.0)),
        }
    }
}

/// A smooth function: its name, domain and value, and its gradient given `(x, y, upstream)`.
/// Autograd composes a gradient of whole-tensor steps, so each of those may be stored.
type Function = (
    &'static str,
    Domain,
    fn(Approx) -> Approx,
    fn(Arith, [Approx; 3]) -> Approx,
);

use Domain::*;

const SMOOTH: &[Function] = &[
    ("exp", Everywhere, Approx::exp, |_, [_, y, g]| g * y),
    ("exp2", Everywhere, exp2, |k, [_, y, g]| {
        k.stored(g * y) * k.scalar(LN_2)
    }),
    ("expm1", Everywhere, Approx::exp_m1, |k, [_, y, g]| {
        g * k.stored(y + 1.0)
    }),
    ("log", Positive, Approx::ln, |k, [x, _, g]| {
        g * k.stored(1.0 / x)
    }),
    (
        "log2",
        Positive,
        |x| x.ln() * (1.0 / LN_2),
        |k, [x, _, g]| k.over(g, x * k.scalar(LN_2)),
    ),
    (
        "log10",
        Positive,
        |x| x.ln() * (1.0 / LN_10),
        |k, [x, _, g]| k.over(g, x * k.scalar(LN_10)),
    ),
    ("log1p", AboveMinusOne, Approx::ln_1p, |k, [x, _, g]| {
        k.over(g, x + 1.0)
    }),
    ("sqrt", Positive, sqrt, |k, [_, y, g]| k.over(g, 2.0 * y)),
    ("rsqrt", Positive, Approx::rsqrt, |k, [_, y, g]| {
        k.stored(0.5 * g) * k.stored(k.stored(y * y) * y)
    }),
    (
        "reciprocal",
        Positive,
        |x| (1.0 / x).flushed(),
        |k, [_, y, g]| g * k.stored(y * y),
    ),
    ("sin", Everywhere, sin, |k, [x, _, g]| g * k.stored(cos(x))),
    ("cos", Everywhere, cos, |k, [x, _, g]| {
        g * k.stored(sin(x.blurred(PI)))
    }),
    (
        "tan",
        Everywhere,
        |x| sin(x) / cos(x),
        |k, [_, y, g]| g * k.stored(1.0 + k.stored(y * y)),
    ),
    (
        "asin",
        WithinOne,
        |x| arc(x, libm::asin),
        |k, [x, _, g]| by_root(k, g, 1.0 - k.stored(x * x)),
    ),
    (
        "acos",
        WithinOne,
        |x| arc(x, libm::acos),
        |k, [x, _, g]| by_root(k, g, 1.0 - k.stored(x * x)),
    ),
    ("atan", Everywhere, atan, |k, [x, _, g]| {
        k.over(g, k.stored(x * x) + 1.0)
    }),
    ("sinh", Everywhere, sinh, |k, [x, _, g]| {
        g * k.stored(cosh(x))
    }),
    ("cosh", Everywhere, cosh, |k, [x, _, g]| {
        g * k.stored(sinh(x))
    }),
    ("asinh", Everywhere, asinh, |k, [x, _, g]| {
        by_root(k, g, k.stored(x * x) + 1.0)
    }),
    ("acosh", AboveOne, acosh, |k, [x, _, g]| {
        by_root(k, g, k.stored(x * x) - 1.0)
    }),
    ("atanh", WithinOne, atanh, |k, [x, _, g]| {
        k.over(g, 1.0 - k.stored(x * x))
    }),
    (
        "erf",
        Everywhere,
        |x| x.library(libm::erf(x.value), bell(x)),
        erf_gradient,
    ),
    ("erfc", Everywhere, erfc, erf_gradient),
];

/// Halves, multiples of π/2, and where exponentials leave the range of float16 and of float32.
const LANDMARKS: &[f64] = &[
    0.5,
    -0.5,
    2.0,
    FRAC_PI_2,
    -PI,
    4.0,
    10.0,
    -17.0,
    87.0,
    -87.0,
    100.0 * PI,
];

/// Ties of both parities, and the last ones that bfloat16, float16 and float32 have.
const HALVES: &[f64] = &[
    0.5,
    -0.5,
    1.5,
    -1.5,
    2.5,
    -2.5,
    0.25,
    25.0,
    127.5,
    1023.5,
    1025.0,
    8_388_609.0,
    3e9,
    -3e9,
];

pub fn ops() -> Vec<Op> {
    let exact = |name, model: Model| {
        Op::new(name, "input: AnyTensor", numeric, model)
            .rows(Rows::elements)
            .probe(|draw| cases::pointwise(draw, &[], None))
    };
    // A finite difference across a step says nothing of the gradient, which is zero.
    let stepped = |name, model| Op {
        true_gradient: |_| false,
        ..exact(name, model).probe(halves)
    };
    let mut ops = vec![
        exact("abs", |context| Ok(abs(context)))
            .kinks(|query| slopes_at(query, &[(0.0, -1.0, 1.0)])),
        exact("neg", |context| {
            Ok(copying().model(context, |x| -x, |_, _, g| -g))
        }),
        Op {
            shape: same_shape,
            true_gradient: |_| false,
            ..exact("sign", |context| Ok(sign(context)))
        },
        Op {
            shape: squared,
            ..exact("square", |context| Ok(square(context)))
        },
        stepped("floor", |context| Ok(staircase(context, f64::floor))),
        stepped("ceil", |context| Ok(staircase(context, f64::ceil))),
        stepped("trunc", |context| Ok(staircase(context, f64::trunc))),
        Op {
            true_gradient: |_| false,
            ..Op::new(
                "round",
                "input: AnyTensor, decimals: int = 0",
                rounded,
                |context| Ok(round(context)),
            )
            .rows(Rows::elements)
            .probe(|draw| {
                draw.attr("decimals", "- | 1 | 3 | -1");
                halves(draw);
            })
        },
    ];
    ops.extend(SMOOTH.iter().map(|&(name, domain, ..)| {
        Op {
            recipe: |call, _| {
                let (lo, hi) = function(call)
                    .1
                    .range()
                    .filter(|_| call.first().dtype.is_float())?;
                Some(Recipe::Range(lo, hi))
            },
            ..Op::new(name, "input: AnyTensor", floating, |context| {
                Ok(smooth(context))
            })
            .rows(Rows::elements)
            .probe(probe(domain))
        }
    }));
    ops
}

fn halves(draw: &mut Draw) {
    cases::pointwise(draw, HALVES, None);
}

fn probe(domain: Domain) -> fn(&mut Draw) {
    match domain {
        Everywhere => |draw| cases::pointwise(draw, LANDMARKS, None),
        Positive => |draw| cases::pointwise(draw, LANDMARKS, Positive.range()),
        WithinOne => |draw| cases::pointwise(draw, LANDMARKS, WithinOne.range()),
        AboveMinusOne => |draw| cases::pointwise(draw, LANDMARKS, AboveMinusOne.range()),
        AboveOne => |draw| cases::pointwise(draw, LANDMARKS, AboveOne.range()),
    }
}

fn function(call: &Call) -> &'static Function {
    let found = SMOOTH.iter().find(|function| function.0 == call.name);
    found.unwrap_or_else(|| unreachable!("{} is in the table", call.name))
}

pub fn floating(call: &Call) -> Result<Vec<Output>, ArgumentError> {
    Ok(dtypes::output(
        dtypes::floating(call.first().dtype),
        &call.first().shape,
    ))
}

fn numeric(call: &Call) -> Result<Vec<Output>, ArgumentError> {
    dtypes::numeric(call, &["input"])?;
    same_shape(call)
}

fn squared(call: &Call) -> Result<Vec<Output>, ArgumentError> {
    match call.first() {
        input if input.dtype == DType::Bool => Ok(dtypes::output(DType::I64, &input.shape)),
        _ => same_shape(call),
    }
}

fn rounded(call: &Call) -> Result<Vec<Output>, ArgumentError> {
    match call.int("decimals") {
        0 => numeric(call),
        _ if !call.first().dtype.is_float() => Err(invalid(
            "decimals",
            "integers take no `decimals`",
            "use a floating dtype",
        )),
        -30..=30 => numeric(call),
        n => Err(invalid(
            "decimals",
            format!("`decimals` cannot be {n}"),
            "use -30 to 30",
        )),
    }
}

fn smooth(context: &ModelContext) -> Bounds {
    let (&(_, _, value, gradient), k) = (function(context.call), context.arith);
    let pieces = Pieces {
        is_standard: true,
        ..Pieces::default()
    };
    pieces.model(context, value, |x, y, g| gradient(k, [x, y, g]))
}

fn exp2(x: Approx) -> Approx {
    let y = libm::exp2(x.value);
    let argument = if y == 0.0 {
        Approx::default()
    } else {
        x.rounded(1.5)
    };
    argument.library(y, y * LN_2).flushed()
}

fn sqrt(x: Approx) -> Approx {
    x.library(x.value.sqrt(), 0.5 / x.value.sqrt())
}

/// An angle may be rounded once it is reduced to a half turn, but the reduction must be exact.
fn sin(x: Approx) -> Approx {
    x.blurred(x.value.abs().min(PI))
        .library(libm::sin(x.value), libm::cos(x.value))
}

fn cos(x: Approx) -> Approx {
    x.blurred(x.value.abs().min(PI) + FRAC_PI_2)
        .library(libm::cos(x.value), libm::sin(x.value))
}

fn arc(x: Approx, function: fn(f64) -> f64) -> Approx {
    x.library(function(x.value), 1.0 / (1.0 - x.value * x.value).sqrt())
}

fn atan(x: Approx) -> Approx {
    x.library(libm::atan(x.value), 1.0 / (1.0 + x.value * x.value))
}

fn sinh(x: Approx) -> Approx {
    x.rounded(1.5)
        .library(libm::sinh(x.value), libm::cosh(x.value))
}

fn cosh(x: Approx) -> Approx {
    x.rounded(1.5)
        .library(libm::cosh(x.value), libm::sinh(x.value))
}

fn asinh(x: Approx) -> Approx {
    x.library(libm::asinh(x.value), 1.0 / libm::hypot(x.value, 1.0))
}

fn acosh(x: Approx) -> Approx {
    x.library(libm::acosh(x.value), 1.0 / (x.value * x.value - 1.0).sqrt())
}

fn atanh(x: Approx) -> Approx {
    x.library(libm::atanh(x.value), 1.0 / (1.0 - x.value * x.value))
}

/// The slope of erf.
fn bell(x: Approx) -> f64 {
    FRAC_2_SQRT_PI * libm::exp(-x.value * x.value)
}

/// The tail is an exponential of a rounded square.
fn erfc(x: Approx) -> Approx {
    x.rounded(1.5)
        .library(libm::erfc(x.value), bell(x))
        .rounded(2.0)
        .flushed()
}

fn erf_gradient(k: Arith, [x, _, g]: [Approx; 3]) -> Approx {
    let x = if x.value.abs() > 30.0 {
        Approx::exact(30.0)
    } else {
        x
    };
    g * k.stored(k.scalar(FRAC_2_SQRT_PI) * k.exp(-(x * x)))
}

/// `g` times the reciprocal root of `x`.
fn by_root(k: Arith, g: Approx, x: Approx) -> Approx {
    g * k.stored(k.over(Approx::exact(1.0), k.root(k.stored(x), 2.0)))
}

fn copying() -> Pieces {
    Pieces {
        copies: (true, true),
        ..Pieces::default()
    }
}

fn abs(context: &ModelContext) -> Bounds {
    Pieces {
        corners: vec![(0.0, -1.0, 1.0)],
        ..copying()
    }
    .model(context, Approx::abs, |_, _, g| g)
}

fn square(context: &ModelContext) -> Bounds {
    unary(
        context,
        |x| x * x,
        |x, _, g| g * context.arith.stored(2.0 * x),
    )
}

fn sign(context: &ModelContext) -> Bounds {
    // PyTorch's sign of NaN is 0, and that of most other libraries NaN.
    let forward = |x: Approx| match x.value.is_nan() {
        true => Approx::WAIVED,
        false if x.value.abs() < context.arith.reach(x) => Approx::UNKNOWN,
        false => Approx::default(),
    };
    copying().model(context, forward, |_, _, _| Approx::default())
}

/// `step(x)`, which may be a step off if the errors of `x` reach across one.
fn stepped(k: Arith, x: Approx, step: fn(f64) -> f64) -> Approx {
    let (y, reach) = (Approx::exact(step(x.value)), k.reach(x));
    if x.is_exact() {
        y
    } else {
        k.jumped(y, step(x.value + reach) - step(x.value - reach))
    }
}

fn staircase(context: &ModelContext, step: fn(f64) -> f64) -> Bounds {
    copying().model(
        context,
        |x| stepped(context.arith, x, step),
        |_, _, _| Approx::default(),
    )
}

fn round(context: &ModelContext) -> Bounds {
    let (decimals, k) = (context.call.int("decimals"), context.arith);
    if decimals == 0 {
        return staircase(context, f64::round_ties_even);
    }
    let scale = Approx::constant(libm::pow(10.0, decimals as f64));
    let forward = |x: Approx| match x * scale {
        scaled if scaled.value.abs() > k.working.max && x.value.is_finite() => Approx::WAIVED,
        scaled if !scaled.value.is_finite() => scaled,
        scaled => stepped(k, scaled, f64::round_ties_even) / scale,
    };
    Pieces {
        copies: (false, true),
        ..copying()
    }
    .model(context, forward, |_, _, _| Approx::default())
}
