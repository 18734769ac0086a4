//! The smooth functions of a maths library.

use std::f64::consts::{FRAC_2_SQRT_PI, FRAC_PI_2, LN_2, LN_10, PI};

use crate::ops::bound::fast;
use crate::ops::bound::pointwise::Pieces;
use crate::ops::bound::{Approx, Arith, Bounds, Model, ModelContext};
use crate::ops::maths::probes::Interval;
use crate::ops::maths::{dtypes, probes};
use crate::ops::split::Rows;
use crate::ops::{Call, Op};
use crate::protocol::CallError;
use crate::tensor::Recipe;

pub fn ops() -> Vec<Op> {
    let mut ops = exponentials();
    ops.extend(roots());
    ops.extend(trigonometric());
    ops.extend(hyperbolic());
    ops.extend(error_functions());
    ops
}

/// Where a function is defined, or is at its most interesting.
trait Domain {
    /// Where the function's inputs are drawn from, unless that is everywhere.
    const INPUTS: Option<Interval>;
}

struct Everywhere;
struct Positive;
struct WithinOne;
struct AboveMinusOne;
struct AboveOne;

impl Domain for Everywhere {
    const INPUTS: Option<Interval> = None;
}

impl Domain for Positive {
    const INPUTS: Option<Interval> = Some(Interval::new(0.125, 4.0));
}

impl Domain for WithinOne {
    const INPUTS: Option<Interval> = Some(Interval::new(-0.9375, 0.9375));
}

impl Domain for AboveMinusOne {
    const INPUTS: Option<Interval> = Some(Interval::new(-0.875, 3.0));
}

impl Domain for AboveOne {
    const INPUTS: Option<Interval> = Some(Interval::new(1.125, 5.0));
}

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

fn entry<D: Domain>(name: &'static str, model: Model) -> Op {
    Op::new(name, "input: AnyTensor", dtypes::floating_output, model)
        .rows(Rows::elements)
        .recipe(|call, _| recipe(call, D::INPUTS))
        .probe(|draw| probes::pointwise(draw, LANDMARKS, D::INPUTS))
}

fn recipe(call: &Call, inputs: Option<Interval>) -> Option<Recipe> {
    if call.first().dtype.is_float() {
        inputs.map(Interval::recipe)
    } else {
        None
    }
}

/// A function's gradient, given `x`, `y` and `g`. Autograd composes it of whole-tensor steps, so
/// each of those may be stored.
type Gradient = fn(Arith, Approx, Approx, Approx) -> Approx;

/// The formulas are function pointers, so that the loops are compiled once for all of these ops.
fn model(
    context: &ModelContext,
    value: fn(Approx) -> Approx,
    gradient: Gradient,
) -> Result<Bounds, CallError> {
    let arith = context.arith;
    let pieces = Pieces {
        is_standard: true,
        ..Pieces::default()
    };
    Ok(pieces.model(context, value, |x, y, g| gradient(arith, x, y, g)))
}

fn exponentials() -> Vec<Op> {
    vec![
        entry::<Everywhere>("exp", |context| {
            model(context, Approx::exp, |_, _, y, g| g * y)
        }),
        entry::<Everywhere>("exp2", |context| {
            model(context, exp2, |arith, _, y, g| {
                arith.stored(g * y) * arith.scalar(LN_2)
            })
        }),
        entry::<Everywhere>("expm1", |context| {
            model(context, Approx::exp_m1, |arith, _, y, g| {
                g * arith.stored(y + 1.0)
            })
        }),
        entry::<Positive>("log", |context| {
            model(context, Approx::ln, |arith, x, _, g| {
                g * arith.stored(1.0 / x)
            })
        })
        .fast(fast::LOGARITHM),
        entry::<Positive>("log2", |context| {
            model(context, log2, |arith, x, _, g| {
                arith.over(g, x * arith.scalar(LN_2))
            })
        })
        .fast(fast::LOGARITHM),
        entry::<Positive>("log10", |context| {
            model(context, log10, |arith, x, _, g| {
                arith.over(g, x * arith.scalar(LN_10))
            })
        })
        .fast(fast::LOGARITHM),
        entry::<AboveMinusOne>("log1p", |context| {
            model(context, Approx::ln_1p, |arith, x, _, g| {
                arith.over(g, x + 1.0)
            })
        }),
    ]
}

fn roots() -> Vec<Op> {
    vec![
        entry::<Positive>("sqrt", |context| {
            model(context, sqrt, |arith, _, y, g| arith.over(g, 2.0 * y))
        }),
        entry::<Positive>("rsqrt", |context| {
            model(context, Approx::rsqrt, |arith, _, y, g| {
                arith.stored(0.5 * g) * arith.stored(arith.stored(y * y) * y)
            })
        }),
        entry::<Positive>("reciprocal", |context| {
            model(context, reciprocal, |arith, _, y, g| {
                g * arith.stored(y * y)
            })
        }),
    ]
}

fn trigonometric() -> Vec<Op> {
    vec![
        entry::<Everywhere>("sin", |context| {
            model(context, sin, |arith, x, _, g| g * arith.stored(cos(x)))
        })
        .fast(fast::SINE),
        entry::<Everywhere>("cos", |context| {
            model(context, cos, |arith, x, _, g| {
                g * arith.stored(sin(x.blurred(PI)))
            })
        })
        .fast(fast::SINE),
        entry::<Everywhere>("tan", |context| {
            model(context, tan, |arith, _, y, g| {
                g * arith.stored(1.0 + arith.stored(y * y))
            })
        }),
        entry::<WithinOne>("asin", |context| {
            model(context, |x| arc(x, libm::asin), arc_gradient)
        }),
        entry::<WithinOne>("acos", |context| {
            model(context, |x| arc(x, libm::acos), arc_gradient)
        }),
        entry::<Everywhere>("atan", |context| {
            model(context, atan, |arith, x, _, g| {
                arith.over(g, arith.stored(x * x) + 1.0)
            })
        }),
    ]
}

fn hyperbolic() -> Vec<Op> {
    vec![
        entry::<Everywhere>("sinh", |context| {
            model(context, sinh, |arith, x, _, g| g * arith.stored(cosh(x)))
        }),
        entry::<Everywhere>("cosh", |context| {
            model(context, cosh, |arith, x, _, g| g * arith.stored(sinh(x)))
        }),
        entry::<Everywhere>("asinh", |context| {
            model(context, asinh, |arith, x, _, g| {
                over_root(arith, g, arith.stored(x * x) + 1.0)
            })
        }),
        entry::<AboveOne>("acosh", |context| {
            model(context, acosh, |arith, x, _, g| {
                over_root(arith, g, arith.stored(x * x) - 1.0)
            })
        }),
        entry::<WithinOne>("atanh", |context| {
            model(context, atanh, |arith, x, _, g| {
                arith.over(g, 1.0 - arith.stored(x * x))
            })
        }),
    ]
}

fn error_functions() -> Vec<Op> {
    vec![
        entry::<Everywhere>("erf", |context| model(context, erf, erf_gradient)),
        entry::<Everywhere>("erfc", |context| model(context, erfc, erf_gradient)),
    ]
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

fn log2(x: Approx) -> Approx {
    x.ln() * (1.0 / LN_2)
}

fn log10(x: Approx) -> Approx {
    x.ln() * (1.0 / LN_10)
}

fn sqrt(x: Approx) -> Approx {
    x.library(x.value.sqrt(), 0.5 / x.value.sqrt())
}

fn reciprocal(x: Approx) -> Approx {
    (1.0 / x).flushed()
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

fn tan(x: Approx) -> Approx {
    sin(x) / cos(x)
}

/// The arcsine or the arccosine, whose slopes differ only in sign.
fn arc(x: Approx, function: fn(f64) -> f64) -> Approx {
    x.library(function(x.value), 1.0 / (1.0 - x.value * x.value).sqrt())
}

fn arc_gradient(arith: Arith, x: Approx, _y: Approx, g: Approx) -> Approx {
    over_root(arith, g, 1.0 - arith.stored(x * x))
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

fn erf(x: Approx) -> Approx {
    x.library(libm::erf(x.value), bell(x))
}

/// The tail is an exponential of a rounded square.
fn erfc(x: Approx) -> Approx {
    x.rounded(1.5)
        .library(libm::erfc(x.value), bell(x))
        .rounded(2.0)
        .flushed()
}

fn erf_gradient(arith: Arith, x: Approx, _y: Approx, g: Approx) -> Approx {
    // The slope is zero in every format long before this, and a larger square could overflow.
    let x = if x.value.abs() > 30.0 {
        Approx::exact(30.0)
    } else {
        x
    };
    g * arith.stored(arith.scalar(FRAC_2_SQRT_PI) * arith.exp(-(x * x)))
}

/// `g` times the reciprocal of the root of `square`.
fn over_root(arith: Arith, g: Approx, square: Approx) -> Approx {
    let root = arith.root(arith.stored(square), 2.0);
    g * arith.stored(arith.over(Approx::exact(1.0), root))
}
