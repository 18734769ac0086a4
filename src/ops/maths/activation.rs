//! Activations of one element.

use std::f64::consts::{FRAC_1_SQRT_2, FRAC_2_SQRT_PI};

use super::{cases, dtypes};
use crate::ops::bound::pointwise::{Corner, Pieces, unary};
use crate::ops::bound::{Approx, Bounds, ModelContext};
use crate::ops::check::{ArgumentError, invalid};
use crate::ops::draw::Draw;
use crate::ops::kinks::slopes_at;
use crate::ops::split::Rows;
use crate::ops::{Call, Op, Output, same_shape};

const SELU_ALPHA: f64 = 1.673_263_242_354_377_3;
const SELU_SCALE: f64 = 1.050_700_987_355_480_5;

/// Beyond this a logistic gate is exactly 1 in float32, and its slope 0.
const SATURATED: f64 = 20.0;

/// Where gates saturate, and where exponentials leave the range of float16 and of float32.
const EXPONENTIAL: &[f64] = &[
    5.0, -5.0, 11.0, -11.0, 20.0, -20.0, 45.0, -45.0, 89.0, -89.0, 100.0,
];

pub fn ops() -> Vec<Op> {
    let smooth = |name, signature, model| {
        Op::new(name, signature, same_shape, model)
            .rows(Rows::elements)
            .probe(exponential)
    };
    let bent = |name, signature, nan_as, probe| Op {
        nan_as,
        ..Op::new(name, signature, checked, |context| Ok(piecewise(context)))
            .rows(Rows::elements)
            .kinks(|query| slopes_at(query, &corners(query.call)))
            .probe(probe)
    };
    let (plain, lowest) = ("input: Tensor", Some(f64::NEG_INFINITY));
    vec![
        bent("relu", "input: AnyTensor", lowest, |draw| around(draw, &[])),
        bent("relu6", "input: AnyTensor", lowest, |draw| {
            around(draw, &[6.0])
        }),
        bent(
            "leaky_relu",
            "input: Tensor, negative_slope: float = 0.01",
            None,
            |draw| {
                draw.attr("negative_slope", "- | 0.2 | 0.0 | -0.5 | 3.0");
                around(draw, &[]);
            },
        ),
        bent("elu", "input: Tensor, alpha: float = 1", None, |draw| {
            draw.attr("alpha", "- | 0.3 | 2.0 | 0.0 | -1.0");
            exponential(draw);
        }),
        bent("selu", plain, None, exponential),
        bent("celu", "input: Tensor, alpha: float = 1", None, |draw| {
            draw.attr("alpha", "- | 0.3 | 2.0");
            exponential(draw);
        }),
        bent(
            "hardtanh",
            "input: AnyTensor, min_val: float = -1, max_val: float = 1",
            lowest,
            |draw| {
                draw.attr("min_val", "- | -2.5 | 0.0 | 0.3 | 1.0");
                draw.attr("max_val", "- | 6.0 | 1.7");
                around(draw, &[-2.5, 0.3, 1.7, 6.0]);
            },
        ),
        bent("hardsigmoid", plain, lowest, |draw| {
            around(draw, &[-3.0, 3.0, -2.5, 2.5])
        }),
        bent("hardswish", plain, None, |draw| {
            around(draw, &[-3.0, 3.0, -1.5])
        }),
        bent(
            "hardshrink",
            "input: Tensor, lambd: float = 0.5",
            Some(0.0),
            shrinking,
        ),
        bent(
            "softshrink",
            "input: Tensor, lambd: float = 0.5",
            Some(0.0),
            shrinking,
        ),
        bent(
            "threshold",
            "input: AnyTensor, threshold: float, value: float",
            lowest,
            |draw| {
                draw.attr("threshold", "1.0 | 0.0 | -0.5 | 0.3");
                draw.attr("value", "0.0 | 20.0 | -0.1");
                around(draw, &[-0.5, 0.3]);
            },
        ),
        smooth(
            "gelu",
            "input: Tensor, approximate: none | tanh = none",
            |context| Ok(gelu(context)),
        )
        .probe(|draw| {
            draw.attr("approximate", "- | tanh");
            around(
                draw,
                &[-2.7, -3.5, 2.7, 5.0, -5.0, 11.0, -11.0, 45.0, -45.0, 300.0],
            );
        }),
        smooth("silu", plain, |context| Ok(silu(context))),
        smooth("mish", plain, |context| Ok(mish(context))),
        Op {
            shape: super::unary::floating,
            ..smooth("sigmoid", "input: AnyTensor", |context| {
                Ok(unary(context, Approx::sigmoid, |_, y, g| {
                    g * (y * (1.0 - y))
                }))
            })
        },
        smooth("logsigmoid", plain, |context| {
            let k = context.arith;
            Ok(unary(
                context,
                |x| -soft_ramp(-x),
                |x, _, g| g * k.stored((-x).sigmoid()),
            ))
        }),
        Op {
            shape: super::unary::floating,
            ..smooth("tanh", "input: AnyTensor", |context| {
                Ok(unary(context, Approx::tanh, |_, y, g| g * (1.0 - y * y)))
            })
        },
        smooth(
            "softplus",
            "input: Tensor, beta: float = 1, threshold: float = 20",
            |context| Ok(softplus(context)),
        )
        .probe(|draw| {
            draw.attr("beta", "- | 2.0 | 0.3 | -1.0");
            draw.attr("threshold", "- | 1.0 | 5.0");
            exponential(draw);
        })
        .kinks(|query| slopes_at(query, &corners(query.call))),
        smooth("softsign", plain, |context| Ok(softsign(context))),
        smooth("tanhshrink", plain, |context| {
            // PyTorch composes it as written, and so loses everything near zero.
            let k = context.arith;
            let tanh = |x: Approx| k.stored(x.tanh());
            let backward = |x, _, g: Approx| g - k.stored(g * (1.0 - tanh(x) * tanh(x)));
            Ok(unary(context, |x| x - tanh(x), backward))
        }),
    ]
}

fn around(draw: &mut Draw, landmarks: &[f64]) {
    cases::pointwise(draw, landmarks, None);
}

fn exponential(draw: &mut Draw) {
    around(draw, EXPONENTIAL);
}

fn shrinking(draw: &mut Draw) {
    draw.attr("lambd", "- | 0.0 | 0.3 | 2.0");
    around(draw, &[0.5, -0.5, 0.3, -0.3, 2.0, -2.0]);
}

fn checked(call: &Call) -> Result<Vec<Output>, ArgumentError> {
    dtypes::numeric(call, &["input"])?;
    let dtype = call.first().dtype;
    for arg in call.args.iter().filter(|arg| arg.given) {
        let (name, Some(value)) = (arg.name.as_str(), call.maybe_float(&arg.name)) else {
            continue;
        };
        dtypes::in_range(call, &[name], dtype)?;
        if value.is_nan() && name != "value" {
            return Err(invalid(
                name,
                format!("`{name}` cannot be NaN"),
                "give a number",
            ));
        }
        if !dtype.is_float() && value.fract() != 0.0 {
            let problem = format!("{dtype} cannot hold {value}");
            return Err(invalid(
                name,
                problem,
                "give a whole number, or use a floating dtype",
            ));
        }
    }
    match call.name.as_str() {
        "celu" if call.float("alpha") == 0.0 => Err(invalid(
            "alpha",
            "celu divides by `alpha`, which is 0",
            "give another value",
        )),
        "softshrink" if !(0.0..f64::INFINITY).contains(&call.float("lambd")) => {
            let problem = format!("`lambd` cannot be {}", call.get("lambd"));
            Err(invalid(
                "lambd",
                problem,
                "give a finite value of 0 or more",
            ))
        }
        "hardtanh" if call.float("min_val") > call.float("max_val") => Err(invalid(
            "min_val",
            "`min_val` is greater than `max_val`",
            "swap them",
        )),
        _ => same_shape(call),
    }
}

fn corners(call: &Call) -> Vec<Corner> {
    let rising = |lo: f64, hi: f64, slope: f64| vec![(lo, 0.0, slope), (hi, slope, 0.0)];
    match call.name.as_str() {
        "relu" => vec![(0.0, 0.0, 1.0)],
        "relu6" => rising(0.0, 6.0, 1.0),
        "hardtanh" => rising(call.float("min_val"), call.float("max_val"), 1.0),
        "hardsigmoid" => rising(-3.0, 3.0, 1.0 / 6.0),
        "hardswish" => vec![(-3.0, 0.0, -0.5), (3.0, 1.5, 1.0)],
        "leaky_relu" => vec![(0.0, call.float("negative_slope"), 1.0)],
        "elu" => vec![(0.0, call.float("alpha"), 1.0)],
        "celu" => vec![(0.0, 1.0, 1.0)],
        "selu" => vec![(0.0, SELU_ALPHA * SELU_SCALE, SELU_SCALE)],
        "threshold" => vec![(call.float("threshold"), 0.0, 1.0)],
        "softplus" => {
            let threshold = call.float("threshold");
            vec![(
                threshold / call.float("beta"),
                Approx::exact(threshold).sigmoid().value,
                1.0,
            )]
        }
        _ => vec![
            (-call.float("lambd"), 1.0, 0.0),
            (call.float("lambd"), 0.0, 1.0),
        ],
    }
}

fn piecewise(context: &ModelContext) -> Bounds {
    let (call, k, zero) = (context.call, context.arith, Approx::default());
    let number = |name| k.scalar(call.float(name));
    let pieces = |jumps, copies| Pieces {
        corners: corners(call),
        jumps,
        copies,
        ..Pieces::default()
    };
    let gated = |open: bool, g: Approx| if open { g } else { zero };
    let clamped = |lo: Approx, hi: Approx| {
        pieces(false, (true, true)).model(
            context,
            |x| k.smaller(k.larger(x, lo), hi),
            |x, _, g| gated(x.value >= lo.value && x.value <= hi.value, g),
        )
    };
    // The slope may be taken from the saved output, as `y + depth`.
    let exponential = |scale: Approx, depth: Approx, rate: Approx| {
        pieces(false, (false, false)).model(
            context,
            |x| {
                if x.value > 0.0 {
                    scale * x
                } else {
                    depth * (rate * x).exp_m1()
                }
            },
            |x, y, g| match x.value > 0.0 {
                true => g * scale,
                false => (g * rate * depth * (rate * x).exp()).widest(g * rate * (y + depth)),
            },
        )
    };
    let (one, sixth) = (Approx::exact(1.0), Approx::constant(1.0 / 6.0));
    let ramp = |x: Approx| k.smaller(k.larger(x * sixth + 0.5, zero), one);
    let ramp = |x: Approx| {
        if x.value.abs() > 4.0 {
            gated(x.value > 0.0, one)
        } else {
            ramp(x)
        }
    };
    // A kernel may compare the rounded ramp, rather than `x`, with its ends.
    let near_ends = |x: Approx, g: Approx, gradient: Approx| match (x.value.abs() - 3.0).abs() {
        gap if gap > 0.0 && gap < 24.0 * k.working.unit => k.jumped(gradient, 0.5 * g.value),
        _ => gradient,
    };
    let (lambd, threshold) = (number("lambd"), call.float("threshold"));
    let outside = |x: Approx| x.value.abs() > lambd.value || x.value.is_nan();
    match call.name.as_str() {
        "relu" => clamped(zero, Approx::exact(f64::INFINITY)),
        "relu6" => clamped(zero, Approx::exact(6.0)),
        "hardtanh" => clamped(number("min_val"), number("max_val")),
        "leaky_relu" => {
            let slope = number("negative_slope");
            let leak = |x: Approx, value: Approx| match x.value > 0.0 {
                true => value,
                false => value * slope,
            };
            pieces(false, (false, false)).model(context, |x| leak(x, x), |x, _, g| leak(x, g))
        }
        "elu" => exponential(one, number("alpha"), one),
        "celu" => exponential(
            one,
            number("alpha"),
            1.0 / Approx::constant(call.float("alpha")),
        ),
        "selu" => {
            let scale = Approx::constant(SELU_SCALE);
            exponential(scale, scale * Approx::constant(SELU_ALPHA), one)
        }
        "hardsigmoid" => pieces(false, (false, false)).model(context, ramp, |x, _, g| {
            near_ends(x, g, gated(x.value.abs() <= 3.0, g * k.scalar(1.0 / 6.0)))
        }),
        "hardswish" => pieces(false, (false, false)).model(
            context,
            |x| (x * ramp(x)).rounded(2.0),
            |x, _, g| match x.value.abs() <= 3.0 {
                true => near_ends(x, g, g * (x / 3.0 + 0.5)),
                false => near_ends(x, g, gated(x.value > 0.0, g).rounded(2.0)),
            },
        ),
        "threshold" => {
            let passes = |x: Approx| x.value > threshold || x.value.is_nan();
            let forward = |x| if passes(x) { x } else { number("value") };
            pieces(true, (true, true)).model(context, forward, |x, _, g| gated(passes(x), g))
        }
        "hardshrink" => pieces(true, (true, true)).model(
            context,
            |x| gated(outside(x), x),
            |x, _, g| gated(outside(x), g),
        ),
        _ => pieces(false, (false, true)).model(
            context,
            |x| k.larger(x.abs() - lambd, zero),
            |x, _, g| gated(outside(x), g),
        ),
    }
}

fn gelu(context: &ModelContext) -> Bounds {
    let by_tanh = context.call.text("approximate") == "tanh";
    let constant = Approx::constant;
    // The gate's odd part, and the gate's slope.
    let gate = |x: Approx| {
        if by_tanh {
            let (scale, cubic) = (
                constant(FRAC_2_SQRT_PI * FRAC_1_SQRT_2),
                constant(0.044_715),
            );
            let t = (scale * (x + cubic * x * x * x)).tanh();
            (t, 0.5 * (1.0 - t * t) * scale * (1.0 + 3.0 * cubic * x * x))
        } else {
            let z = x * constant(FRAC_1_SQRT_2);
            let bell = (-(z * z)).exp() * constant(FRAC_2_SQRT_PI);
            // Only its absolute error matters here, so kernels use a short polynomial.
            (
                z.library(libm::erf(z.value), bell.value).blurred(4.0),
                bell * constant(0.5 * FRAC_1_SQRT_2),
            )
        }
    };
    // Beyond this the gate is exactly 0 or 1 in any format.
    let saturated = |x: Approx| x.value.abs() > 10.0;
    let step = |x: Approx| Approx::exact(f64::from(x.value > 0.0)).blurred(1e-6);
    unary(
        context,
        |x| {
            if saturated(x) {
                x * step(x)
            } else {
                0.5 * x * (1.0 + gate(x).0)
            }
        },
        |x, _, g| match gate(x) {
            _ if by_tanh && x.value * x.value > context.arith.working.max => Approx::UNKNOWN,
            _ if saturated(x) => g * step(x),
            (odd, slope) => g * (0.5 * (1.0 + odd) + x * slope),
        },
    )
}

/// `x`, but no further than where a gate saturates: its size then multiplies an exact zero.
fn unsaturated(x: Approx) -> Approx {
    if x.value > 2.0 * SATURATED {
        Approx::exact(2.0 * SATURATED)
    } else {
        x
    }
}

fn silu(context: &ModelContext) -> Bounds {
    let backward = |x, _, g: Approx| {
        let (x, gate) = (unsaturated(x), unsaturated(x).sigmoid());
        g * gate * (1.0 + x * (1.0 - gate))
    };
    unary(context, |x| (x * x.sigmoid()).rounded(2.0), backward)
}

fn mish(context: &ModelContext) -> Bounds {
    let gate = |x| soft_ramp(unsaturated(x)).tanh();
    let backward = |x, _, g: Approx| {
        let x = unsaturated(x);
        g * (gate(x) + x * x.sigmoid() * (1.0 - gate(x) * gate(x)))
    };
    unary(context, |x| x * gate(x), backward)
}

/// `ln(1 + exp(z))`
fn soft_ramp(z: Approx) -> Approx {
    if z.value > 0.0 {
        z + (-z).exp().ln_1p()
    } else {
        z.exp().ln_1p()
    }
}

fn softplus(context: &ModelContext) -> Bounds {
    let beta = Approx::constant(context.call.float("beta"));
    let threshold = context.call.float("threshold");
    // The function jumps at its threshold, so an input within rounding of it has two answers.
    let branch = |x: Approx, linear: Approx, curved: &dyn Fn(Approx) -> Approx| {
        let z = x * beta;
        let is_sharp = x.is_exact() && z.value == threshold;
        match z.value > threshold {
            _ if !is_sharp && (z.value - threshold).abs() < context.arith.reach(z) => {
                let (a, b) = (linear, curved(z));
                context.arith.jumped(a.widest(b), a.value - b.value)
            }
            true => linear,
            false => curved(z),
        }
    };
    let forward = |x: Approx| match x.value.is_finite() {
        true => branch(x, x, &|z| soft_ramp(z) / beta),
        false => soft_ramp(x * beta) / beta,
    };
    unary(context, forward, |x, _, g| {
        branch(x, g, &|z| g * z.sigmoid())
    })
}

/// PyTorch composes it as `x / (|x| + 1)`, and its gradient is a difference of two quotients.
fn softsign(context: &ModelContext) -> Bounds {
    let k = context.arith;
    let divided = |dividend, x: Approx| k.over(dividend, x.abs() + 1.0);
    unary(
        context,
        |x| divided(x, x),
        |x, y, g| k.stored(divided(g, x)) - k.stored(g * k.stored(divided(y.abs(), x))),
    )
}
