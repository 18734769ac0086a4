//! Sums, means and variances, and what every op along an axis shares.

use super::dtypes;
use super::probes::{self, Dims, PEAKS, RowShape};
use crate::ops::bound::approx::SINGLE;
use crate::ops::bound::lanes::{Elements, Lanes, Terms};
use crate::ops::bound::sum::Sum;
use crate::ops::bound::{Approx, Arith, Bounds, Errors, ModelContext, Operand, texture};
use crate::ops::check::{self, ArgumentError, invalid};
use crate::ops::draw::{Data, Draw};
use crate::ops::split::Rows;
use crate::ops::{Attr, Call, Op, Output, single};
use crate::tensor::DType;

pub fn ops() -> Vec<Op> {
    let ops = [
        Op::new("sum", SUM, reduced_shape, |context| {
            Ok(sum(context, Total::Sum))
        })
        .probe(probe_sum),
        Op::new("mean", MEAN, reduced_shape, |context| {
            Ok(sum(context, Total::Mean))
        })
        .probe(probe_sum),
        Op::new("var", SPREAD, spread_shape, |context| {
            Ok(spread(context, Spread::Variance))
        })
        .probe(probe_spread),
        Op::new("std", SPREAD, spread_shape, |context| {
            Ok(spread(context, Spread::Deviation))
        })
        .probe(probe_spread),
        Op::new("cumsum", SCAN, scanned_shape, |context| Ok(cumsum(context))).probe(probe_cumsum),
    ];
    ops.map(|op| op.rows(Rows::before_dim)).into()
}

/// The dtype of a sum or a product. As in PyTorch, that is int64 for integers of every width.
fn total_dtype(call: &Call) -> Result<DType, ArgumentError> {
    let input = call.first().dtype;
    dtypes::requested(call, if input.is_float() { input } else { DType::I64 })
}

/// The shape rule of a reduction that has `dim`, `keepdim` and `dtype`.
pub fn reduced_shape(call: &Call) -> Result<Vec<Output>, ArgumentError> {
    Ok(dtypes::output(total_dtype(call)?, &check::reduced(call)?))
}

/// The shape rule of an op that has `dim` and `dtype`, and keeps the shape of its input.
pub fn scanned_shape(call: &Call) -> Result<Vec<Output>, ArgumentError> {
    check::axes(call, "dim")?;
    Ok(dtypes::output(total_dtype(call)?, &call.first().shape))
}

/// Refuses an empty axis among those of `dim`, for a reduction that has no value on no elements.
pub fn refuse_empty(call: &Call) -> Result<(), ArgumentError> {
    for axis in check::axes(call, "dim")? {
        if call.first().shape[axis] == 0 {
            let problem = format!(
                "dimension {axis} is empty, and `{}` of nothing has no value",
                call.name
            );
            return Err(invalid("input", problem, "give it a size of 1 or more"));
        }
    }
    Ok(())
}

/// The lanes along the attribute `dim` of a tensor that has the first input's rank.
pub fn lanes_of(call: &Call, shape: &[usize]) -> Lanes {
    Lanes::new(shape, &check::axes(call, "dim").unwrap_or_default())
}

/// The lanes of the first input along the attribute `dim`.
pub fn input_lanes(call: &Call) -> Lanes {
    lanes_of(call, &call.first().shape)
}

const SUM: &str = "input: AnyTensor, dim: int[] = none, keepdim: bool = false, dtype: dtype = none";
const MEAN: &str = "input: Tensor, dim: int[] = none, keepdim: bool = false, dtype: dtype = none";

#[derive(Clone, Copy, PartialEq)]
enum Total {
    Sum,
    Mean,
}

fn sum(context: &ModelContext, total: Total) -> Bounds {
    if context.is_integral() {
        return Bounds::default();
    }
    let arith = context.arith;
    let x = context.input("input");
    let lanes = input_lanes(context.call);
    let scale = |value: Approx| match total {
        Total::Sum => value,
        Total::Mean => value / lanes.length as f64,
    };
    let bounds = Bounds::of(Errors::collect(lanes.count, lanes.length, |row| {
        scale(arith.reduction(lanes.length, |j| x.at(lanes.index(row, j))))
    }));
    let Some(g) = context.upstream() else {
        return bounds;
    };
    let mut grad = lanes.errors(|row, lane| lane.fill(|_| scale(g.at(row))));
    grad.traits.length = 1;
    if total == Total::Sum && !context.narrows("input") {
        grad = grad.copied();
    }
    bounds.with("input", grad)
}

fn probe_sum(draw: &mut Draw) {
    RowShape::choose_reduced(draw, Dims::SeveralOrAll).input(draw, PEAKS, Data::Wild);
    probes::widening(draw);
}

/// A mean, and the sum of squared deviations from it, by two passes or by Welford's updates.
pub struct Moments {
    pub mean: Approx,
    pub squares: Approx,
}

impl Moments {
    pub fn of(arith: Arith, x: &Elements) -> Self {
        let count = x.values.len();
        let terms = Terms {
            lanes: [x],
            part: 0..count,
        };
        let total = terms.sum(arith, |[x]| x);
        let mean = (total / count as f64).share();
        let squares = terms.sum(
            arith,
            #[inline(always)]
            move |[x]| {
                let deviation = x - mean.value;
                deviation * deviation
            },
        );
        // An error in the mean enters the sum of squares only squared, since deviations cancel.
        // A running mean's error drifts, so there they cancel only as far as their partial sums do.
        let deviations = terms.added(move |[x]| Approx::exact(x.value - mean.value));
        let drift = 2.0 * mean.work * deviations.size.min(4.0 * deviations.peak);
        let offset = count as f64 * (2.0 * SINGLE * mean.work) * mean.work;
        Self {
            mean,
            squares: squares.blurred(drift + offset),
        }
    }
}

const SPREAD: &str = "input: Tensor, dim: int[] = none, unbiased: bool = none, \
    keepdim: bool = false, correction: float = none";

#[derive(Clone, Copy, PartialEq)]
enum Spread {
    Variance,
    /// The standard deviation.
    Deviation,
}

fn spread_shape(call: &Call) -> Result<Vec<Output>, ArgumentError> {
    if let Some(correction) = call.maybe_float("correction") {
        if *call.get("unbiased") != Attr::None {
            let problem = "`correction` is set as well";
            return Err(invalid("unbiased", problem, "keep only one of the two"));
        }
        if !correction.is_finite() {
            let problem = format!("`correction` cannot be {}", call.get("correction"));
            let fix = "give a finite number, such as 0 or 1";
            return Err(invalid("correction", problem, fix));
        }
    }
    single(call, &check::reduced(call)?)
}

/// What the sum of squares of `count` elements is divided by.
fn degrees_of_freedom(call: &Call, count: usize) -> f64 {
    let is_unbiased = *call.get("unbiased") != Attr::Bool(false);
    let correction = call.maybe_float("correction").unwrap_or(is_unbiased.into());
    (count as f64 - correction).max(0.0)
}

fn spread(context: &ModelContext, spread: Spread) -> Bounds {
    let arith = context.arith;
    let x = context.input("input");
    let lanes = input_lanes(context.call);
    let freedom = degrees_of_freedom(context.call, lanes.length);
    let moments = lanes.map(|row| Moments::of(arith, &lanes.read(&x, row)));
    let result = |row: usize| {
        let squares = moments[row].squares;
        if freedom == 0.0 && lanes.length > 1 && !arith.is_steady(squares.flushed()) {
            // Rounding decides between 0 / 0 and an infinity.
            return Approx::WAIVED;
        }
        if lanes.length == 0 && freedom > 0.0 {
            // No elements have no mean, whatever a negative correction leaves to divide by.
            return Approx::WAIVED;
        }
        let variance = (squares / freedom).flushed();
        match spread {
            Spread::Variance => variance,
            Spread::Deviation => arith.root(variance, 2.0),
        }
    };
    let bounds = Bounds::of(Errors::collect(lanes.count, lanes.length, result));
    let Some(upstream) = context.upstream() else {
        return bounds;
    };
    // The backward pass may be composed of stored steps, as PyTorch's is.
    let grad = lanes.errors(|row, lane| {
        let x = |j| x.at(lanes.index(row, j));
        let mut g = upstream.at(row);
        if spread == Spread::Deviation {
            let is_constant = (0..lanes.length).all(|j| x(j).value - x(0).value == 0.0);
            if is_constant {
                // The tip of a cone: no valid slope is steeper than this.
                lane.fill(|_| arith.jumped(Approx::default(), g.value / freedom.sqrt()));
                return;
            }
            g = arith.stored(arith.over(g, 2.0 * arith.stored(result(row))));
        }
        let mean = arith.stored(moments[row].mean);
        let factor = arith.stored(2.0 * g / freedom);
        lane.fill(|j| factor * arith.stored(x(j) - mean));
    });
    bounds.with("input", grad)
}

fn probe_spread(draw: &mut Draw) {
    let rows = RowShape::choose_reduced(draw, Dims::SeveralOrAll);
    rows.input(draw, PEAKS, Data::Wild).multiplied();
    match draw.choose("correction", "- | 0 | 2 | 0.5 | false | +true | +-1") {
        unbiased @ Attr::Bool(_) => draw.set("unbiased", unbiased),
        correction => draw.set("correction", correction),
    }
}

/// The signature of a running sum or product.
pub const SCAN: &str = "input: AnyTensor, dim: int, dtype: dtype = none";

/// The end of a lane at which a running sum starts.
#[derive(Clone, Copy, PartialEq)]
pub enum Start {
    First,
    Last,
}

/// Hands `report` each position, and the sum of the terms from the start up to that position.
pub fn running_sums(
    arith: Arith,
    count: usize,
    start: Start,
    term: impl Fn(usize) -> Approx,
    mut report: impl FnMut(usize, Approx),
) {
    let position = |step| match start {
        Start::First => step,
        Start::Last => count - 1 - step,
    };
    let term = |step| term(position(step));
    let mut sum = Sum::default();
    let mut texture = (1.0, 1.0);
    for step in 0..count {
        // A stretch may round alike though the whole row does not, so each doubling is examined.
        if step.is_power_of_two() {
            let end = count.min(2 * step);
            let peak = Sum::of(end, term).peak;
            texture = texture::of_terms(end, peak, |j| term(j).value);
        }
        sum.add(term(step));
        let (alike, bias) = texture;
        report(position(step), sum.total(arith, alike, bias));
    }
}

fn cumsum(context: &ModelContext) -> Bounds {
    if context.is_integral() {
        return Bounds::default();
    }
    let arith = context.arith;
    let lanes = input_lanes(context.call);
    let narrows = context.narrows("input");
    let scan = |terms: &Operand, start: Start| {
        // PyTorch converts the upstream gradient to the input's dtype before it adds it up.
        let converts = narrows && start == Start::Last;
        lanes.errors(|row, lane| {
            let term = |j| {
                let term = terms.at(lanes.index(row, j));
                if converts { arith.stored(term) } else { term }
            };
            running_sums(arith, lanes.length, start, term, |j, sum| lane.set(j, sum));
        })
    };
    let bounds = Bounds::of(scan(&context.input("input"), Start::First));
    let Some(g) = context.upstream() else {
        return bounds;
    };
    bounds.with("input", scan(&g, Start::Last))
}

fn probe_cumsum(draw: &mut Draw) {
    RowShape::choose(draw, Dims::One).input(draw, PEAKS, Data::Wild);
    probes::widening(draw);
}
