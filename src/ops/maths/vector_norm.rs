//! Norms of vectors, and division by them. In the formulas `p` is the order of the norm.

use super::dtypes;
use super::extremes::{Peak, contested, tied_extremes};
use super::probes::{self, Dims, PEAKS, RowShape};
use super::reduce::{input_lanes, reduced_shape, refuse_empty};
use crate::ops::bound::lanes::Lanes;
use crate::ops::bound::pointwise::finite;
use crate::ops::bound::{Approx, Arith, Bounds, Errors, ModelContext};
use crate::ops::check::{self, ArgumentError, invalid};
use crate::ops::draw::{Data, Draw};
use crate::ops::kinks::{Accepted, Query};
use crate::ops::split::Rows;
use crate::ops::{Attr, Call, Op, Output, same_shape};
use crate::tensor::View;

pub fn ops() -> Vec<Op> {
    let ops = [
        Op::new("vector_norm", VECTOR_NORM, vector_norm_shape, |context| {
            Ok(norm(context, order(context.call, "ord")))
        })
        .differentiable(|call| order(call, "ord") != 0.0)
        .kinks(|query| norm_kinks(query, order(query.call, "ord")))
        .probe(|draw| probe_norm(draw, "ord")),
        Op::new("norm", NORM, norm_shape, |context| {
            Ok(norm(context, order(context.call, "p")))
        })
        .differentiable(|call| order(call, "p") != 0.0)
        .kinks(|query| norm_kinks(query, order(query.call, "p")))
        .probe(|draw| probe_norm(draw, "p")),
        Op::new("normalize", NORMALIZE, normalize_shape, |context| {
            Ok(normalize(context))
        })
        .probe(probe_normalize),
    ];
    ops.map(|op| op.rows(Rows::before_dim)).into()
}

/// The order that the named attribute gives. The word `fro` stands for 2.
fn order(call: &Call, name: &str) -> f64 {
    call.maybe_float(name).unwrap_or(2.0)
}

/// Checks the order in the named attribute, and that `dim` suits it.
fn check_order(call: &Call, name: &str) -> Result<(), ArgumentError> {
    let p = order(call, name);
    if p.is_nan() {
        let fix = "give a number, or inf";
        return Err(invalid(name, "the order cannot be NaN", fix));
    }
    check::axes(call, "dim")?;
    if p < 0.0 || p.is_infinite() {
        refuse_empty(call)?;
    }
    Ok(())
}

/// The largest data whose powers stay in range.
fn data_limit(order: &Attr) -> f64 {
    if *order == Attr::Int(3) { 1e10 } else { 1e15 }
}

/// The size of `x`, negated for a negative order. An infinite order seeks the greatest of these.
fn signed_size(x: Approx, order: f64) -> Approx {
    Approx {
        value: x.value.abs().copysign(order),
        ..x
    }
}

/// The norm of one lane.
struct Norm {
    arith: Arith,
    order: f64,
    result: Approx,
    /// For an infinite order, the greatest [`signed_size`].
    peak: Option<Peak>,
}

impl Norm {
    fn of(arith: Arith, order: f64, count: usize, x: impl Fn(usize) -> Approx) -> Self {
        if order.is_infinite() {
            let peak = Peak::of(arith, count, |j| signed_size(x(j), order));
            return Self {
                arith,
                order,
                result: peak.top.abs(),
                peak: Some(peak),
            };
        }
        let power = |x: Approx| match order {
            0.0 if x.value.abs() < arith.reach(x) => arith.jumped(Approx::exact(1.0), 1.0),
            0.0 => Approx::exact(f64::from(x.value != 0.0)),
            1.0 => x.abs(),
            2.0 if x.value == 0.0 => x * x,
            2.0 => (x * x).flushed(),
            _ => x.abs().pow(arith.scalar(order)),
        };
        let terms: Vec<_> = (0..count).map(|j| power(x(j))).collect();
        let total = arith.sum(count, |j| terms[j]);
        let result = if order == 0.0 {
            total
        } else if total.value.is_infinite() {
            finite(Approx::exact(libm::pow(total.value, 1.0 / order)))
        } else {
            arith.root(total, order)
        };
        Self {
            arith,
            order,
            result,
            peak: None,
        }
    }

    /// What an element gets of the upstream value `g`.
    fn gradient(&self, x: Approx, g: Approx) -> Approx {
        let arith = self.arith;
        let p = self.order;
        let saved = arith.stored(self.result);
        if !saved.value.is_finite() {
            return Approx::UNKNOWN;
        }
        if let Some(peak) = &self.peak {
            return peak.share(arith, signed_size(x, p).value, g);
        }
        if p == 0.0 {
            return Approx::default();
        }
        if p == 1.0 {
            return g;
        }
        if p < 1.0 && (x.value == 0.0 || saved.value == 0.0) {
            return Approx::UNKNOWN;
        }
        if saved.value == 0.0 && saved.is_exact() {
            return Approx::default();
        }
        if !arith.is_steady(saved) {
            return Approx::UNKNOWN;
        }
        // Kernels differ in the order of these steps.
        if p == 2.0 {
            return (g * arith.stored(x / saved)).widest(x * arith.stored(g / saved));
        }
        let power = |base: Approx| arith.stored(base.abs().pow(arith.scalar(p - 1.0)));
        let by_quotient = power(x) * arith.stored(arith.over(g, power(saved)));
        let reciprocal = arith.stored(saved.pow(arith.scalar(1.0 - p)));
        by_quotient.widest(arith.stored(power(x) * g) * reciprocal)
    }

    /// Whether a kernel may see this element on a kink of the norm.
    fn is_on_kink(&self, x: Approx) -> bool {
        let Some(peak) = &self.peak else {
            return self.order == 1.0 && x.value.abs() <= self.arith.reach(x);
        };
        let size = signed_size(x, self.order);
        let is_tied = size.value == peak.top.value && peak.ties > 1;
        is_tied || (!x.is_exact() && self.arith.may_cross(size, peak.top))
    }
}

const VECTOR_NORM: &str = "input: Tensor, ord: float = 2, dim: int[] = none, \
    keepdim: bool = false, dtype: dtype = none";

fn vector_norm_shape(call: &Call) -> Result<Vec<Output>, ArgumentError> {
    check_order(call, "ord")?;
    reduced_shape(call)
}

const NORM: &str = "input: Tensor, p: float | fro = fro, dim: int[] = none, \
    keepdim: bool = false, dtype: dtype = none";

fn norm_shape(call: &Call) -> Result<Vec<Output>, ArgumentError> {
    check_order(call, "p")?;
    if call.text("p") == "fro" && call.ints("dim").len() > 2 {
        let problem = "`fro` takes at most two dimensions";
        return Err(invalid("dim", problem, "set `p: 2`"));
    }
    reduced_shape(call)
}

fn norm(context: &ModelContext, p: f64) -> Bounds {
    let input = context.input("input");
    let lanes = input_lanes(context.call);
    let x = |row, j| input.at(lanes.index(row, j));
    let norms = lanes.map(|row| Norm::of(context.arith, p, lanes.length, |j| x(row, j)));
    let mut output = Errors::collect(lanes.count, lanes.length, |row| norms[row].result);
    if p.is_infinite() {
        output = output.copied();
    }
    let mut bounds = Bounds::of(output);
    if let Some(reach) = context.reach() {
        if p.is_infinite() {
            bounds.doubt = contested(&lanes, |row, j| signed_size(x(row, j), p), reach);
        } else if p <= 1.0 {
            let is_near_zero = |x: Approx| x.value.abs() <= reach(x);
            let has_kink = |&row: &usize| (0..lanes.length).any(|j| is_near_zero(x(row, j)));
            bounds.doubt = (0..lanes.count).filter(has_kink).collect();
        }
    }
    let Some(g) = context.upstream() else {
        return bounds;
    };
    let grad = lanes.errors(|row, lane| lane.fill(|j| norms[row].gradient(x(row, j), g.at(row))));
    bounds.with("input", grad)
}

/// A norm has kinks where elements are zero, and for an infinite order also where sizes tie.
fn norm_kinks(query: &Query, p: f64) -> Accepted {
    let Some(upstream) = query.upstream_for("input") else {
        return Accepted::default();
    };
    let valid = valid_at_zero(query, &input_lanes(query.call), p, upstream.view());
    let at_zero = Accepted::where_(query, |index| valid[index]);
    if p.is_finite() {
        return at_zero;
    }
    let mut still_wrong = query.wrong.to_vec();
    still_wrong.retain(|&index| !valid[index]);
    let rest = Query {
        wrong: &still_wrong,
        ..*query
    };
    at_zero.join(tied_extremes(&rest, |x| x.abs().copysign(p), f64::signum))
}

/// For each element of the input, whether it is a zero at which the kernel's gradient is valid.
/// Where a size is zero, that is any slope whose dual norm is at most 1.
fn valid_at_zero(query: &Query, lanes: &Lanes, p: f64, upstream: View) -> Vec<bool> {
    let input = query.input("input");
    let x = input.values();
    let mut valid = vec![false; x.len()];
    if p < 1.0 && p.is_finite() {
        return valid;
    }
    let dual = if p.is_infinite() { 1.0 } else { p / (p - 1.0) };
    let slack = 1.0 + 4.0 * query.got.dtype.unit();
    for row in 0..lanes.count {
        let indices = (0..lanes.length).map(|j| lanes.index(row, j));
        let zeros: Vec<_> = indices.filter(|&i| x[i] == 0.0).collect();
        let limit = slack * upstream.at(row).abs();
        if p == 1.0 {
            for &i in &zeros {
                valid[i] = query.got.at(i).abs() <= limit;
            }
        } else if p < 0.0 || zeros.len() == lanes.length {
            let slope = |&i: &usize| query.got.at(i).abs() / limit.max(f64::MIN_POSITIVE);
            let powers: f64 = zeros.iter().map(|i| slope(i).powf(dual)).sum();
            for &i in &zeros {
                valid[i] = powers <= 1.0;
            }
        }
    }
    valid
}

/// `order_name` is the attribute that holds the order.
fn probe_norm(draw: &mut Draw, order_name: &str) {
    let rows = RowShape::choose_reduced(draw, Dims::SeveralOrAll);
    let orders = "- | 1 | inf | 3 | 0 | -inf | 0.5 | -1 | 1.5 | 2 | +-2 | +-2.1 | +6";
    let limit = data_limit(&draw.attr(order_name, orders));
    rows.input(draw, PEAKS, Data::Wild).limit(limit);
    probes::widening(draw);
}

const NORMALIZE: &str = "input: Tensor, p: float = 2, dim: int[] = 1, eps: float = 1e-12";

fn normalize_shape(call: &Call) -> Result<Vec<Output>, ArgumentError> {
    check_order(call, "p")?;
    dtypes::in_range(call, &["eps"], call.first().dtype)?;
    same_shape(call)
}

/// PyTorch composes it as `x / max(norm, eps)`, so every step may be stored.
fn normalize(context: &ModelContext) -> Bounds {
    let arith = context.arith;
    let input = context.input("input");
    let lanes = input_lanes(context.call);
    let p = order(context.call, "p");
    let eps = arith.scalar(context.call.float("eps"));
    let x = |row, j| input.at(lanes.index(row, j));
    let norms = lanes.map(|row| Norm::of(arith, p, lanes.length, |j| x(row, j)));
    let divisor = |row: usize| arith.larger(norms[row].result, eps).share();
    let bounds = Bounds::of(lanes.errors(|row, lane| {
        let divisor = divisor(row);
        if divisor.value.is_infinite() {
            lane.fill(|_| Approx::WAIVED);
        } else {
            lane.fill(|j| arith.over(x(row, j), divisor));
        }
    }));
    let Some(g) = context.upstream() else {
        return bounds;
    };
    let grad = lanes.errors(|row, lane| {
        let g = |j| g.at(lanes.index(row, j));
        let norm = &norms[row];
        let divisor = divisor(row);
        let divided = |value: Approx| arith.stored(arith.over(value, divisor));
        let above_eps = norm.result.value - eps.value;
        let reach = arith.reach(arith.stored(norm.result)) + arith.reach(eps);
        if above_eps < -reach {
            lane.fill(|j| divided(g(j)));
            return;
        }
        let terms: Vec<_> = (0..lanes.length)
            .map(|j| arith.stored(g(j) * divided(divided(x(row, j)))))
            .collect();
        let norm_upstream = arith.stored(arith.sum(lanes.length, |j| terms[j]));
        lane.fill(|j| {
            let x = x(row, j);
            if above_eps <= reach || norm.is_on_kink(x) {
                return Approx::UNKNOWN;
            }
            divided(g(j)).abs() + arith.stored(norm.gradient(x, norm_upstream)).abs()
        });
    });
    bounds.with("input", grad)
}

fn probe_normalize(draw: &mut Draw) {
    let rows = RowShape::choose(draw, Dims::Several);
    let limit = data_limit(&draw.attr("p", "- | 1 | inf | 3 | 0.5 | +-1 | +0"));
    rows.input(draw, PEAKS, Data::Wild).limit(limit);
    draw.attr("eps", "- | 0.001 | 2.0");
}
