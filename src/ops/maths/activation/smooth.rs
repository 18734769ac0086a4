//! Smooth activations of one element.

use std::f64::consts::{FRAC_1_SQRT_2, FRAC_2_SQRT_PI};

use super::{probe_around, probe_exponential};
use crate::ops::bound::fast;
use crate::ops::bound::pointwise::unary;
use crate::ops::bound::{Approx, Bounds, Model, ModelContext};
use crate::ops::draw::Draw;
use crate::ops::kinks::{Accepted, Query, slopes_at};
use crate::ops::maths::dtypes;
use crate::ops::split::Rows;
use crate::ops::{Op, same_shape};

/// Beyond this a logistic gate is exactly 1 in float32, and its slope 0.
const SATURATED: f64 = 20.0;

pub fn ops() -> Vec<Op> {
    vec![
        entry("gelu", GELU, |context| Ok(gelu(context)))
            .probe(probe_gelu)
            .fast(fast::GELU),
        plain("silu", |context| Ok(silu(context))).fast(fast::SILU),
        plain("mish", |context| Ok(mish(context))),
        promoting("sigmoid", |context| Ok(sigmoid(context))).fast(fast::SIGMOID),
        plain("logsigmoid", |context| Ok(logsigmoid(context))),
        promoting("tanh", |context| Ok(tanh(context))).fast(fast::TANH),
        entry("softplus", SOFTPLUS, |context| Ok(softplus(context)))
            .kinks(softplus_kinks)
            .probe(probe_softplus),
        plain("softsign", |context| Ok(softsign(context))),
        plain("tanhshrink", |context| Ok(tanhshrink(context))),
    ]
}

fn entry(name: &'static str, signature: &'static str, model: Model) -> Op {
    Op::new(name, signature, same_shape, model).rows(Rows::elements)
}

/// An activation that has no attributes.
fn plain(name: &'static str, model: Model) -> Op {
    entry(name, "input: Tensor", model).probe(probe_exponential)
}

/// An activation that has no attributes, and takes integers as well.
fn promoting(name: &'static str, model: Model) -> Op {
    Op::new(name, "input: AnyTensor", dtypes::floating_output, model)
        .rows(Rows::elements)
        .probe(probe_exponential)
}

const GELU: &str = "input: Tensor, approximate: none | tanh = none";

/// The gate by which gelu multiplies its input is `(1 + odd) / 2`.
struct GeluGate {
    odd: Approx,
    /// The slope of the whole gate.
    slope: Approx,
}

impl GeluGate {
    #[inline(always)]
    fn by_erf(x: Approx) -> Self {
        let z = x * Approx::constant(FRAC_1_SQRT_2);
        let bell = (-(z * z)).exp() * Approx::constant(FRAC_2_SQRT_PI);
        Self {
            // Only its absolute error matters here, so kernels use a short polynomial.
            odd: z.library(libm::erf(z.value), bell.value).blurred(4.0),
            slope: bell * Approx::constant(0.5 * FRAC_1_SQRT_2),
        }
    }

    #[inline(always)]
    fn by_tanh(x: Approx) -> Self {
        let scale = Approx::constant(FRAC_2_SQRT_PI * FRAC_1_SQRT_2);
        let cubic = Approx::constant(0.044_715);
        let odd = (scale * (x + cubic * x * x * x)).tanh();
        Self {
            odd,
            slope: 0.5 * (1.0 - odd * odd) * scale * (1.0 + 3.0 * cubic * x * x),
        }
    }
}

fn gelu(context: &ModelContext) -> Bounds {
    let arith = context.arith;
    let by_tanh = context.call.text("approximate") == "tanh";
    let gate = |x: Approx| {
        if by_tanh {
            GeluGate::by_tanh(x)
        } else {
            GeluGate::by_erf(x)
        }
    };
    // Beyond this the gate is exactly 0 or 1 in any format.
    let is_saturated = |x: Approx| x.value.abs() > 10.0;
    let step = |x: Approx| Approx::exact(f64::from(x.value > 0.0)).blurred(1e-6);
    let forward = |x: Approx| {
        if is_saturated(x) {
            x * step(x)
        } else {
            0.5 * x * (1.0 + gate(x).odd)
        }
    };
    let backward = |x: Approx, _, g: Approx| {
        if by_tanh && x.value * x.value > arith.working.max {
            return Approx::UNKNOWN;
        }
        if is_saturated(x) {
            return g * step(x);
        }
        let GeluGate { odd, slope } = gate(x);
        g * (0.5 * (1.0 + odd) + x * slope)
    };
    unary(context, forward, backward)
}

fn probe_gelu(draw: &mut Draw) {
    draw.attr("approximate", "- | tanh");
    let landmarks = [-2.7, -3.5, 2.7, 5.0, -5.0, 11.0, -11.0, 45.0, -45.0, 300.0];
    probe_around(draw, &landmarks);
}

/// `x`, but no further than where a gate saturates: its size then multiplies an exact zero.
fn unsaturated(x: Approx) -> Approx {
    if x.value > 2.0 * SATURATED {
        Approx::exact(2.0 * SATURATED)
    } else {
        x
    }
}

/// `ln(1 + exp(z))`
fn soft_ramp(z: Approx) -> Approx {
    if z.value > 0.0 {
        z + (-z).exp().ln_1p()
    } else {
        z.exp().ln_1p()
    }
}

fn silu(context: &ModelContext) -> Bounds {
    let backward = |x, _, g: Approx| {
        let x = unsaturated(x);
        let gate = x.sigmoid();
        g * gate * (1.0 + x * (1.0 - gate))
    };
    unary(context, |x| (x * x.sigmoid()).rounded(2.0), backward)
}

fn mish(context: &ModelContext) -> Bounds {
    let gate = |x| soft_ramp(unsaturated(x)).tanh();
    let backward = |x, _, g: Approx| {
        let x = unsaturated(x);
        let gate = gate(x);
        g * (gate + x * x.sigmoid() * (1.0 - gate * gate))
    };
    unary(context, |x| x * gate(x), backward)
}

fn sigmoid(context: &ModelContext) -> Bounds {
    unary(context, Approx::sigmoid, |_, y, g| g * (y * (1.0 - y)))
}

fn logsigmoid(context: &ModelContext) -> Bounds {
    let arith = context.arith;
    let backward = |x: Approx, _, g: Approx| g * arith.stored((-x).sigmoid());
    unary(context, |x| -soft_ramp(-x), backward)
}

fn tanh(context: &ModelContext) -> Bounds {
    unary(context, Approx::tanh, |_, y, g| g * (1.0 - y * y))
}

const SOFTPLUS: &str = "input: Tensor, beta: float = 1, threshold: float = 20";

fn softplus(context: &ModelContext) -> Bounds {
    let arith = context.arith;
    let beta = Approx::constant(context.call.float("beta"));
    let threshold = context.call.float("threshold");
    // The function jumps at its threshold, so an input within rounding of it has two answers.
    let branch = |x: Approx, linear: Approx, curve: &dyn Fn(Approx) -> Approx| {
        let z = x * beta;
        let is_sharp = x.is_exact() && z.value == threshold;
        if !is_sharp && (z.value - threshold).abs() < arith.reach(z) {
            let curved = curve(z);
            arith.jumped(linear.widest(curved), linear.value - curved.value)
        } else if z.value > threshold {
            linear
        } else {
            curve(z)
        }
    };
    let forward = |x: Approx| {
        if x.value.is_finite() {
            branch(x, x, &|z| soft_ramp(z) / beta)
        } else {
            soft_ramp(x * beta) / beta
        }
    };
    let backward = |x, _, g: Approx| branch(x, g, &|z| g * z.sigmoid());
    unary(context, forward, backward)
}

/// The curve meets the straight line at the threshold, and its slope there is not quite 1.
fn softplus_kinks(query: &Query) -> Accepted {
    let threshold = query.call.float("threshold");
    let at = threshold / query.call.float("beta");
    let curve_slope = Approx::exact(threshold).sigmoid().value;
    slopes_at(query, &[(at, curve_slope, 1.0)])
}

fn probe_softplus(draw: &mut Draw) {
    draw.attr("beta", "- | 2.0 | 0.3 | -1.0");
    draw.attr("threshold", "- | 1.0 | 5.0");
    probe_exponential(draw);
}

/// PyTorch composes it as `x / (|x| + 1)`, and its gradient is a difference of two quotients.
fn softsign(context: &ModelContext) -> Bounds {
    let arith = context.arith;
    let divided = |dividend, x: Approx| arith.over(dividend, x.abs() + 1.0);
    let backward = |x, y: Approx, g: Approx| {
        let by_numerator = arith.stored(divided(g, x));
        let by_denominator = arith.stored(g * arith.stored(divided(y.abs(), x)));
        by_numerator - by_denominator
    };
    unary(context, |x| divided(x, x), backward)
}

/// PyTorch composes it as `x - tanh(x)`, and so loses everything near zero.
fn tanhshrink(context: &ModelContext) -> Bounds {
    let arith = context.arith;
    let backward = |x: Approx, _, g: Approx| {
        let tanh = arith.stored(x.tanh());
        g - arith.stored(g * (1.0 - tanh * tanh))
    };
    unary(context, |x| x - arith.stored(x.tanh()), backward)
}
