//! Norms of vectors, and division by them.

use super::cases::{self, Dims, PEAKS};
use super::order::{Peak, contested, tied_extremes};
use super::reduce::{lanes, nonempty, reduced};
use crate::ops::bound::pointwise::finite;
use crate::ops::bound::{Approx, Arith, Bounds, Errors, ModelContext};
use crate::ops::check::{self, ArgumentError, invalid};
use crate::ops::draw::{Data, Draw};
use crate::ops::kinks::{Accepted, Query};
use crate::ops::split::Rows;
use crate::ops::{Attr, Call, Op, Output, same_shape};

const ORDERS: &str = "- | 1 | inf | 3 | 0 | -inf | 0.5 | -1 | 1.5 | 2";

pub fn ops() -> Vec<Op> {
    let norm = |name, signature| Op {
        differentiable: |call| order(call) != 0.0,
        ..Op::new(name, signature, norm_shape, |context| Ok(norm(context))).kinks(kinks)
    };
    let ops = [
        norm(
            "vector_norm",
            "input: Tensor, ord: float = 2, dim: int[] = none, keepdim: bool = false, \
            dtype: dtype = none",
        )
        .probe(|draw| probe_norm(draw, "ord")),
        norm(
            "norm",
            "input: Tensor, p: float | fro = fro, dim: int[] = none, keepdim: bool = false, \
            dtype: dtype = none",
        )
        .probe(|draw| probe_norm(draw, "p")),
        Op::new(
            "normalize",
            "input: Tensor, p: float = 2, dim: int[] = 1, eps: float = 1e-12",
            normalize_shape,
            |context| Ok(normalize(context)),
        )
        .probe(|draw| {
            let rows = cases::Rows::choose(draw, Dims::Several);
            let p = draw.attr("p", "- | 1 | inf | 3 | 0.5");
            rows.input(draw, PEAKS, Data::Wild).limit(limit(&p));
            draw.attr("eps", "- | 0.001 | 2.0");
        }),
    ];
    ops.map(|op| op.rows(Rows::before_dim)).into()
}

fn order(call: &Call) -> f64 {
    call.maybe_float("ord")
        .or(call.maybe_float("p"))
        .unwrap_or(2.0)
}

/// The largest data whose powers stay in range.
fn limit(order: &Attr) -> f64 {
    if *order == Attr::Int(3) { 1e10 } else { 1e15 }
}

fn probe_norm(draw: &mut Draw, name: &str) {
    let rows = cases::Rows::reduced(draw, Dims::SeveralOrAll);
    let order = draw.attr(name, ORDERS);
    rows.input(draw, PEAKS, Data::Wild).limit(limit(&order));
    cases::widening(draw);
}

fn check_order(call: &Call) -> Result<(), ArgumentError> {
    let name = if call.name == "vector_norm" {
        "ord"
    } else {
        "p"
    };
    match order(call) {
        p if p.is_nan() => Err(invalid(
            name,
            "the order cannot be NaN",
            "give a number, or inf",
        )),
        p if p < 0.0 || p.is_infinite() => nonempty(call),
        _ => check::axes(call, "dim").map(drop),
    }
}

fn norm_shape(call: &Call) -> Result<Vec<Output>, ArgumentError> {
    check_order(call)?;
    if call.text("p") == "fro" && call.ints("dim").len() > 2 {
        return Err(invalid(
            "dim",
            "`fro` takes at most two dimensions",
            "set `p: 2`",
        ));
    }
    reduced(call)
}

fn normalize_shape(call: &Call) -> Result<Vec<Output>, ArgumentError> {
    check_order(call)?;
    super::dtypes::in_range(call, &["eps"], call.first().dtype)?;
    same_shape(call)
}

/// The norm of one lane.
struct Norm {
    arith: Arith,
    order: f64,
    result: Approx,
    /// For an infinite order, the greatest size or the negated least one.
    peak: Option<Peak>,
}

/// The size of `x`, negated for a negative order.
fn directed(x: Approx, order: f64) -> Approx {
    Approx {
        value: x.value.abs().copysign(order),
        ..x
    }
}

impl Norm {
    fn of(arith: Arith, order: f64, count: usize, x: impl Fn(usize) -> Approx) -> Self {
        let peak = order
            .is_infinite()
            .then(|| Peak::of(arith, count, |j| directed(x(j), order)));
        let power = |x: Approx| match order {
            0.0 if x.value.abs() < arith.reach(x) => arith.jumped(Approx::exact(1.0), 1.0),
            0.0 => Approx::exact(f64::from(x.value != 0.0)),
            1.0 => x.abs(),
            2.0 if x.value == 0.0 => x * x,
            2.0 => (x * x).flushed(),
            _ => x.abs().pow(arith.scalar(order)),
        };
        let result = match &peak {
            Some(peak) => peak.top.abs(),
            None => {
                let terms: Vec<_> = (0..count).map(|j| power(x(j))).collect();
                match arith.sum(count, |j| terms[j]) {
                    total if order == 0.0 => total,
                    total if total.value.is_infinite() => {
                        finite(Approx::exact(libm::pow(total.value, 1.0 / order)))
                    }
                    total => arith.root(total, order),
                }
            }
        };
        Self {
            arith,
            order,
            result,
            peak,
        }
    }

    /// What an element gets of the upstream value `g`.
    fn gradient(&self, x: Approx, g: Approx) -> Approx {
        let (k, p, saved) = (self.arith, self.order, self.arith.stored(self.result));
        let power = |base: Approx| k.stored(base.abs().pow(k.scalar(p - 1.0)));
        match &self.peak {
            _ if !saved.value.is_finite() => Approx::UNKNOWN,
            Some(peak) => peak.share(k, directed(x, p).value, g),
            None if p == 0.0 => Approx::default(),
            None if p == 1.0 => g,
            None if p < 1.0 && (x.value == 0.0 || saved.value == 0.0) => Approx::UNKNOWN,
            None if saved.value == 0.0 && saved.is_exact() => Approx::default(),
            None if !k.is_steady(saved) => Approx::UNKNOWN,
            None if p == 2.0 => (g * k.stored(x / saved)).widest(x * k.stored(g / saved)),
            None => (power(x) * k.stored(k.over(g, power(saved))))
                .widest(k.stored(power(x) * g) * k.stored(saved.pow(k.scalar(1.0 - p)))),
        }
    }
}

fn norm(context: &ModelContext) -> Bounds {
    let (x, lanes, p) = (
        context.input("input"),
        lanes(context.call),
        order(context.call),
    );
    let x = |lane, j| x.at(lanes.index(lane, j));
    let norms = lanes.map(|lane| Norm::of(context.arith, p, lanes.length, |j| x(lane, j)));
    let output = Errors::collect(lanes.count, lanes.length, |lane| norms[lane].result);
    let mut bounds = Bounds::of(if p.is_infinite() {
        output.copied()
    } else {
        output
    });
    bounds.doubt = match context.reach() {
        Some(reach) if p.is_infinite() => contested(&lanes, |i, j| directed(x(i, j), p), reach),
        Some(reach) if p <= 1.0 => {
            let near_zero = |x: Approx| x.value.abs() <= reach(x);
            (0..lanes.count)
                .filter(|&i| (0..lanes.length).any(|j| near_zero(x(i, j))))
                .collect()
        }
        _ => Vec::new(),
    };
    let Some(g) = context.upstream() else {
        return bounds;
    };
    let grad = lanes.errors(|i, lane| lane.fill(|j| norms[i].gradient(x(i, j), g.at(i))));
    bounds.with("input", grad)
}

fn kinks(query: &Query) -> Accepted {
    let Some(upstream) = query
        .upstream()
        .filter(|_| query.tensor.is_gradient_of("input"))
    else {
        return Accepted::default();
    };
    let (p, lanes, input) = (order(query.call), lanes(query.call), query.input("input"));
    let x = input.values();
    // Where a size is zero, any slope whose dual norm is at most 1 is valid.
    let dual = if p.is_infinite() { 1.0 } else { p / (p - 1.0) };
    let slack = 1.0 + 4.0 * query.got.dtype.unit();
    let mut valid = vec![false; x.len()];
    for lane in (0..lanes.count).filter(|_| p >= 1.0 || p.is_infinite()) {
        let indices = (0..lanes.length).map(|j| lanes.index(lane, j));
        let zeros: Vec<_> = indices.filter(|&i| x[i] == 0.0).collect();
        let limit = slack * upstream.view().at(lane).abs();
        let slope = |i: usize| (query.got.at(i).abs() / limit.max(f64::MIN_POSITIVE)).powf(dual);
        if p == 1.0 {
            zeros
                .iter()
                .for_each(|&i| valid[i] = query.got.at(i).abs() <= limit);
        } else if (p < 0.0 || zeros.len() == lanes.length)
            && zeros.iter().map(|&i| slope(i)).sum::<f64>() <= 1.0
        {
            zeros.iter().for_each(|&i| valid[i] = true);
        }
    }
    let at_zero = Accepted::where_(query, |index| valid[index]);
    if p.is_finite() {
        return at_zero;
    }
    let wrong: Vec<_> = query
        .wrong
        .iter()
        .copied()
        .filter(|&index| !valid[index])
        .collect();
    let rest = Query {
        wrong: &wrong,
        ..*query
    };
    at_zero.join(tied_extremes(&rest, |x| x.abs().copysign(p), f64::signum))
}

/// PyTorch composes it as `x / max(norm, eps)`, so every step may be stored.
fn normalize(context: &ModelContext) -> Bounds {
    let (x, lanes, k) = (context.input("input"), lanes(context.call), context.arith);
    let (p, eps) = (order(context.call), k.scalar(context.call.float("eps")));
    let x = |lane, j| x.at(lanes.index(lane, j));
    let norms = lanes.map(|lane| Norm::of(k, p, lanes.length, |j| x(lane, j)));
    let divisor = |lane: usize| k.larger(norms[lane].result, eps).share();
    let bounds = Bounds::of(lanes.errors(|i, lane| {
        let is_infinite = divisor(i).value.is_infinite();
        lane.fill(|j| {
            if is_infinite {
                Approx::WAIVED
            } else {
                k.over(x(i, j), divisor(i))
            }
        });
    }));
    let Some(g) = context.upstream() else {
        return bounds;
    };
    let grad = lanes.errors(|i, lane| {
        let (g, norm) = (|j| g.at(lanes.index(i, j)), &norms[i]);
        let divided = |value: Approx| k.stored(k.over(value, divisor(i)));
        let (gap, reach) = (
            norm.result.value - eps.value,
            k.reach(k.stored(norm.result)) + k.reach(eps),
        );
        if gap < -reach {
            return lane.fill(|j| divided(g(j)));
        }
        let terms: Vec<_> = (0..lanes.length)
            .map(|j| k.stored(g(j) * divided(divided(x(i, j)))))
            .collect();
        let pull = k.stored(k.sum(lanes.length, |j| terms[j]));
        let on_kink = |x: Approx| match &norm.peak {
            Some(peak) => {
                let size = directed(x, p);
                let is_top = size.value == peak.top.value;
                (is_top && peak.ties > 1) || (!x.is_exact() && k.may_cross(size, peak.top))
            }
            None => p == 1.0 && x.value.abs() <= k.reach(x),
        };
        lane.fill(|j| match x(i, j) {
            x if gap <= reach || on_kink(x) => Approx::UNKNOWN,
            x => divided(g(j)).abs() + k.stored(norm.gradient(x, pull)).abs(),
        });
    });
    bounds.with("input", grad)
}
