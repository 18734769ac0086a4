//! Activations that are made of pieces, which meet at corners.

use super::{probe_around, probe_exponential};
use crate::ops::bound::pointwise::{Corner, Pieces};
use crate::ops::bound::{Approx, Arith, Bounds, ModelContext};
use crate::ops::check::{ArgumentError, invalid};
use crate::ops::draw::Draw;
use crate::ops::kinks::slopes_at;
use crate::ops::maths::dtypes;
use crate::ops::split::Rows;
use crate::ops::{Call, Op, Output, same_shape};

pub fn ops() -> Vec<Op> {
    vec![
        entry::<Relu>(),
        entry::<Relu6>(),
        entry::<LeakyRelu>(),
        entry::<Elu>(),
        entry::<Selu>(),
        entry::<Celu>(),
        entry::<Hardtanh>(),
        entry::<Hardsigmoid>(),
        entry::<Hardswish>(),
        entry::<Hardshrink>(),
        entry::<Softshrink>(),
        entry::<Threshold>(),
    ]
}

/// All that sets one of these activations apart from the others.
trait Piecewise {
    const NAME: &str;
    const SIGNATURE: &str;
    /// As [`Op::nan_as`].
    const NAN_AS: Option<f64>;
    /// The attributes that may be NaN.
    const MAY_BE_NAN: &[&str] = &[];

    /// Refuses attributes that the dtype can hold, but that make no sense for this op.
    fn check(_: &Call) -> Result<(), ArgumentError> {
        Ok(())
    }

    /// The points that have no derivative. Both the error model and the kinks follow from them.
    fn corners(call: &Call) -> Vec<Corner>;

    /// `pieces` has the corners, and is otherwise at its defaults.
    fn model(context: &ModelContext, pieces: Pieces) -> Bounds;

    fn probe(draw: &mut Draw);
}

fn entry<A: Piecewise>() -> Op {
    let op = Op::new(A::NAME, A::SIGNATURE, shape::<A>, |context| {
        let pieces = Pieces {
            corners: A::corners(context.call),
            ..Pieces::default()
        };
        Ok(A::model(context, pieces))
    })
    .rows(Rows::elements)
    .kinks(|query| slopes_at(query, &A::corners(query.call)))
    .probe(A::probe);
    Op {
        nan_as: A::NAN_AS,
        ..op
    }
}

fn shape<A: Piecewise>(call: &Call) -> Result<Vec<Output>, ArgumentError> {
    dtypes::refuse_bool(call, &["input"])?;
    check_numbers(call, A::MAY_BE_NAN)?;
    A::check(call)?;
    same_shape(call)
}

/// The input's dtype must be able to hold every number that the spec gives.
fn check_numbers(call: &Call, may_be_nan: &[&str]) -> Result<(), ArgumentError> {
    let dtype = call.first().dtype;
    for arg in call.args.iter().filter(|arg| arg.given) {
        let Some(value) = arg.value.as_float() else {
            continue;
        };
        let name = arg.name.as_str();
        dtypes::in_range(call, &[name], dtype)?;
        if value.is_nan() && !may_be_nan.contains(&name) {
            let problem = format!("`{name}` cannot be NaN");
            return Err(invalid(name, problem, "give a number"));
        }
        if !dtype.is_float() && value.fract() != 0.0 {
            let problem = format!("{dtype} cannot hold {value}");
            let fix = "give a whole number, or use a floating dtype";
            return Err(invalid(name, problem, fix));
        }
    }
    Ok(())
}

/// An attribute, as a kernel may have rounded it.
fn number(context: &ModelContext, name: &str) -> Approx {
    context.arith.scalar(context.call.float(name))
}

/// `value` if the gate is open, and else an exact zero.
fn gated(is_open: bool, value: Approx) -> Approx {
    if is_open { value } else { Approx::default() }
}

/// The corners of a function that is flat except between `lo` and `hi`.
fn rising(lo: f64, hi: f64, slope: f64) -> Vec<Corner> {
    vec![(lo, 0.0, slope), (hi, slope, 0.0)]
}

/// The model of `min(max(x, lo), hi)`.
fn clamped(context: &ModelContext, mut pieces: Pieces, lo: Approx, hi: Approx) -> Bounds {
    let arith = context.arith;
    pieces.copies = (true, true);
    pieces.model(
        context,
        |x| arith.smaller(arith.larger(x, lo), hi),
        |x, _, g| gated(x.value >= lo.value && x.value <= hi.value, g),
    )
}

struct Relu;

impl Piecewise for Relu {
    const NAME: &str = "relu";
    const SIGNATURE: &str = "input: AnyTensor";
    const NAN_AS: Option<f64> = Some(f64::NEG_INFINITY);

    fn corners(_: &Call) -> Vec<Corner> {
        vec![(0.0, 0.0, 1.0)]
    }

    fn model(context: &ModelContext, pieces: Pieces) -> Bounds {
        let infinity = Approx::exact(f64::INFINITY);
        clamped(context, pieces, Approx::exact(0.0), infinity)
    }

    fn probe(draw: &mut Draw) {
        probe_around(draw, &[]);
    }
}

struct Relu6;

impl Piecewise for Relu6 {
    const NAME: &str = "relu6";
    const SIGNATURE: &str = "input: AnyTensor";
    const NAN_AS: Option<f64> = Some(f64::NEG_INFINITY);

    fn corners(_: &Call) -> Vec<Corner> {
        rising(0.0, 6.0, 1.0)
    }

    fn model(context: &ModelContext, pieces: Pieces) -> Bounds {
        clamped(context, pieces, Approx::exact(0.0), Approx::exact(6.0))
    }

    fn probe(draw: &mut Draw) {
        probe_around(draw, &[6.0]);
    }
}

struct Hardtanh;

impl Piecewise for Hardtanh {
    const NAME: &str = "hardtanh";
    const SIGNATURE: &str = "input: AnyTensor, min_val: float = -1, max_val: float = 1";
    const NAN_AS: Option<f64> = Some(f64::NEG_INFINITY);

    fn check(call: &Call) -> Result<(), ArgumentError> {
        if call.float("min_val") > call.float("max_val") {
            let problem = "`min_val` is greater than `max_val`";
            return Err(invalid("min_val", problem, "swap them"));
        }
        Ok(())
    }

    fn corners(call: &Call) -> Vec<Corner> {
        rising(call.float("min_val"), call.float("max_val"), 1.0)
    }

    fn model(context: &ModelContext, pieces: Pieces) -> Bounds {
        let lo = number(context, "min_val");
        let hi = number(context, "max_val");
        clamped(context, pieces, lo, hi)
    }

    fn probe(draw: &mut Draw) {
        draw.attr("min_val", "- | -2.5 | 0.0 | 0.3 | 1.0");
        draw.attr("max_val", "- | 6.0 | 1.7 | +0.0");
        probe_around(draw, &[-2.5, 0.3, 1.7, 6.0]);
    }
}

struct LeakyRelu;

impl Piecewise for LeakyRelu {
    const NAME: &str = "leaky_relu";
    const SIGNATURE: &str = "input: Tensor, negative_slope: float = 0.01";
    const NAN_AS: Option<f64> = None;

    fn corners(call: &Call) -> Vec<Corner> {
        vec![(0.0, call.float("negative_slope"), 1.0)]
    }

    fn model(context: &ModelContext, pieces: Pieces) -> Bounds {
        let slope = number(context, "negative_slope");
        let leak = |x: Approx, value: Approx| if x.value > 0.0 { value } else { value * slope };
        pieces.model(context, |x| leak(x, x), |x, _, g| leak(x, g))
    }

    fn probe(draw: &mut Draw) {
        draw.attr("negative_slope", "- | 0.2 | 0.0 | -0.5 | 3.0");
        probe_around(draw, &[]);
    }
}

/// `scale * x` above zero, and `depth * (exp(rate * x) - 1)` below it.
struct ExponentialUnit {
    scale: Approx,
    depth: Approx,
    rate: Approx,
}

impl ExponentialUnit {
    fn model(self, context: &ModelContext, pieces: Pieces) -> Bounds {
        let Self { scale, depth, rate } = self;
        let forward = |x: Approx| {
            if x.value > 0.0 {
                scale * x
            } else {
                depth * (rate * x).exp_m1()
            }
        };
        let backward = |x: Approx, y: Approx, g: Approx| {
            if x.value > 0.0 {
                return g * scale;
            }
            // The slope may be taken from the saved output, as `y + depth`.
            let from_input = g * rate * depth * (rate * x).exp();
            from_input.widest(g * rate * (y + depth))
        };
        pieces.model(context, forward, backward)
    }
}

struct Elu;

impl Piecewise for Elu {
    const NAME: &str = "elu";
    const SIGNATURE: &str = "input: Tensor, alpha: float = 1";
    const NAN_AS: Option<f64> = None;

    fn corners(call: &Call) -> Vec<Corner> {
        vec![(0.0, call.float("alpha"), 1.0)]
    }

    fn model(context: &ModelContext, pieces: Pieces) -> Bounds {
        let unit = ExponentialUnit {
            scale: Approx::exact(1.0),
            depth: number(context, "alpha"),
            rate: Approx::exact(1.0),
        };
        unit.model(context, pieces)
    }

    fn probe(draw: &mut Draw) {
        draw.attr("alpha", "- | 0.3 | 2.0 | 0.0 | -1.0");
        probe_exponential(draw);
    }
}

struct Selu;

impl Selu {
    const ALPHA: f64 = 1.673_263_242_354_377_3;
    const SCALE: f64 = 1.050_700_987_355_480_5;
}

impl Piecewise for Selu {
    const NAME: &str = "selu";
    const SIGNATURE: &str = "input: Tensor";
    const NAN_AS: Option<f64> = None;

    fn corners(_: &Call) -> Vec<Corner> {
        vec![(0.0, Self::ALPHA * Self::SCALE, Self::SCALE)]
    }

    fn model(context: &ModelContext, pieces: Pieces) -> Bounds {
        let scale = Approx::constant(Self::SCALE);
        let unit = ExponentialUnit {
            scale,
            depth: scale * Approx::constant(Self::ALPHA),
            rate: Approx::exact(1.0),
        };
        unit.model(context, pieces)
    }

    fn probe(draw: &mut Draw) {
        probe_exponential(draw);
    }
}

struct Celu;

impl Piecewise for Celu {
    const NAME: &str = "celu";
    const SIGNATURE: &str = "input: Tensor, alpha: float = 1";
    const NAN_AS: Option<f64> = None;

    fn check(call: &Call) -> Result<(), ArgumentError> {
        if call.float("alpha") == 0.0 {
            let problem = "celu divides by `alpha`, which is 0";
            return Err(invalid("alpha", problem, "give another value"));
        }
        Ok(())
    }

    fn corners(_: &Call) -> Vec<Corner> {
        vec![(0.0, 1.0, 1.0)]
    }

    fn model(context: &ModelContext, pieces: Pieces) -> Bounds {
        let unit = ExponentialUnit {
            scale: Approx::exact(1.0),
            depth: number(context, "alpha"),
            rate: 1.0 / Approx::constant(context.call.float("alpha")),
        };
        unit.model(context, pieces)
    }

    fn probe(draw: &mut Draw) {
        draw.attr("alpha", "- | 0.3 | 2.0");
        probe_exponential(draw);
    }
}

/// `x / 6 + 1 / 2`, clamped to between 0 and 1.
fn hard_ramp(arith: Arith, x: Approx) -> Approx {
    let one = Approx::exact(1.0);
    if x.value.abs() > 4.0 {
        return gated(x.value > 0.0, one);
    }
    let line = x * Approx::constant(1.0 / 6.0) + 0.5;
    arith.smaller(arith.larger(line, Approx::exact(0.0)), one)
}

/// A kernel may compare the rounded [`hard_ramp`], rather than `x`, with the ramp's ends. So
/// close to an end, `gradient` may be that of the other side.
fn near_ramp_ends(arith: Arith, x: Approx, g: Approx, gradient: Approx) -> Approx {
    let gap = (x.value.abs() - 3.0).abs();
    if gap > 0.0 && gap < 24.0 * arith.working.unit {
        arith.jumped(gradient, 0.5 * g.value)
    } else {
        gradient
    }
}

struct Hardsigmoid;

impl Piecewise for Hardsigmoid {
    const NAME: &str = "hardsigmoid";
    const SIGNATURE: &str = "input: Tensor";
    const NAN_AS: Option<f64> = Some(f64::NEG_INFINITY);

    fn corners(_: &Call) -> Vec<Corner> {
        rising(-3.0, 3.0, 1.0 / 6.0)
    }

    fn model(context: &ModelContext, pieces: Pieces) -> Bounds {
        let arith = context.arith;
        let slope = arith.scalar(1.0 / 6.0);
        let backward = |x: Approx, _, g: Approx| {
            let gradient = gated(x.value.abs() <= 3.0, g * slope);
            near_ramp_ends(arith, x, g, gradient)
        };
        pieces.model(context, |x| hard_ramp(arith, x), backward)
    }

    fn probe(draw: &mut Draw) {
        probe_around(draw, &[-3.0, 3.0, -2.5, 2.5]);
    }
}

struct Hardswish;

impl Piecewise for Hardswish {
    const NAME: &str = "hardswish";
    const SIGNATURE: &str = "input: Tensor";
    const NAN_AS: Option<f64> = None;

    fn corners(_: &Call) -> Vec<Corner> {
        vec![(-3.0, 0.0, -0.5), (3.0, 1.5, 1.0)]
    }

    fn model(context: &ModelContext, pieces: Pieces) -> Bounds {
        let arith = context.arith;
        let forward = |x: Approx| (x * hard_ramp(arith, x)).rounded(2.0);
        let backward = |x: Approx, _, g: Approx| {
            let gradient = if x.value.abs() <= 3.0 {
                g * (x / 3.0 + 0.5)
            } else {
                gated(x.value > 0.0, g).rounded(2.0)
            };
            near_ramp_ends(arith, x, g, gradient)
        };
        pieces.model(context, forward, backward)
    }

    fn probe(draw: &mut Draw) {
        probe_around(draw, &[-3.0, 3.0, -1.5]);
    }
}

/// The corners of a function that is zero within `lambd` of zero, and has the slope 1 elsewhere.
fn shrink_corners(call: &Call) -> Vec<Corner> {
    let lambd = call.float("lambd");
    vec![(-lambd, 1.0, 0.0), (lambd, 0.0, 1.0)]
}

fn survives_shrinking(x: Approx, lambd: Approx) -> bool {
    x.value.abs() > lambd.value || x.value.is_nan()
}

/// `more` are further levels of `lambd`.
fn probe_shrink(draw: &mut Draw, more: &str) {
    draw.attr("lambd", &format!("- | 0.0 | 0.3 | 2.0{more}"));
    probe_around(draw, &[0.5, -0.5, 0.3, -0.3, 2.0, -2.0]);
}

struct Hardshrink;

impl Piecewise for Hardshrink {
    const NAME: &str = "hardshrink";
    const SIGNATURE: &str = "input: Tensor, lambd: float = 0.5";
    const NAN_AS: Option<f64> = Some(0.0);

    fn corners(call: &Call) -> Vec<Corner> {
        shrink_corners(call)
    }

    fn model(context: &ModelContext, mut pieces: Pieces) -> Bounds {
        let lambd = number(context, "lambd");
        pieces.jumps = true;
        pieces.copies = (true, true);
        pieces.model(
            context,
            |x| gated(survives_shrinking(x, lambd), x),
            |x, _, g| gated(survives_shrinking(x, lambd), g),
        )
    }

    fn probe(draw: &mut Draw) {
        probe_shrink(draw, " | +-0.5");
    }
}

struct Softshrink;

impl Piecewise for Softshrink {
    const NAME: &str = "softshrink";
    const SIGNATURE: &str = "input: Tensor, lambd: float = 0.5";
    const NAN_AS: Option<f64> = Some(0.0);

    fn check(call: &Call) -> Result<(), ArgumentError> {
        if !(0.0..f64::INFINITY).contains(&call.float("lambd")) {
            let problem = format!("`lambd` cannot be {}", call.get("lambd"));
            let fix = "give a finite value of 0 or more";
            return Err(invalid("lambd", problem, fix));
        }
        Ok(())
    }

    fn corners(call: &Call) -> Vec<Corner> {
        shrink_corners(call)
    }

    fn model(context: &ModelContext, mut pieces: Pieces) -> Bounds {
        let arith = context.arith;
        let lambd = number(context, "lambd");
        pieces.copies = (false, true);
        pieces.model(
            context,
            |x| arith.larger(x.abs() - lambd, Approx::exact(0.0)),
            |x, _, g| gated(survives_shrinking(x, lambd), g),
        )
    }

    fn probe(draw: &mut Draw) {
        probe_shrink(draw, "");
    }
}

struct Threshold;

impl Piecewise for Threshold {
    const NAME: &str = "threshold";
    const SIGNATURE: &str = "input: AnyTensor, threshold: float, value: float";
    const NAN_AS: Option<f64> = Some(f64::NEG_INFINITY);
    const MAY_BE_NAN: &[&str] = &["value"];

    fn corners(call: &Call) -> Vec<Corner> {
        vec![(call.float("threshold"), 0.0, 1.0)]
    }

    fn model(context: &ModelContext, mut pieces: Pieces) -> Bounds {
        let threshold = context.call.float("threshold");
        let value = number(context, "value");
        let passes = |x: Approx| x.value > threshold || x.value.is_nan();
        pieces.jumps = true;
        pieces.copies = (true, true);
        pieces.model(
            context,
            |x| if passes(x) { x } else { value },
            |x, _, g| gated(passes(x), g),
        )
    }

    fn probe(draw: &mut Draw) {
        draw.attr("threshold", "1.0 | 0.0 | -0.5 | 0.3");
        draw.attr("value", "0.0 | 20.0 | -0.1");
        probe_around(draw, &[-0.5, 0.3]);
    }
}
