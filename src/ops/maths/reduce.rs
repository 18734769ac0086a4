//! Sums, means and variances.

use super::cases::{self, Dims, PEAKS};
use super::dtypes;
use crate::ops::bound::approx::SINGLE;
use crate::ops::bound::lanes::Lanes;
use crate::ops::bound::sum::Sum;
use crate::ops::bound::{Approx, Arith, Bounds, Errors, Model, ModelContext, Operand, texture};
use crate::ops::check::{self, ArgumentError, invalid};
use crate::ops::draw::{Data, Draw};
use crate::ops::split::Rows;
use crate::ops::{Attr, Call, Op, Output};
use crate::tensor::DType;

pub fn ops() -> Vec<Op> {
    let op = |name, signature, model: Model| {
        Op::new(name, signature, reduced, model).rows(Rows::before_dim)
    };
    let spread = |name, model| {
        let signature = "input: Tensor, dim: int[] = none, unbiased: bool = none, \
            keepdim: bool = false, correction: float = none";
        Op {
            shape: spread_shape,
            ..op(name, signature, model).probe(probe_spread)
        }
    };
    let probe = |draw: &mut Draw| {
        cases::Rows::reduced(draw, Dims::SeveralOrAll).input(draw, PEAKS, Data::Wild);
        cases::widening(draw);
    };
    vec![
        op(
            "sum",
            "input: AnyTensor, dim: int[] = none, keepdim: bool = false, dtype: dtype = none",
            |context| Ok(sum(context, false)),
        )
        .probe(probe),
        op(
            "mean",
            "input: Tensor, dim: int[] = none, keepdim: bool = false, dtype: dtype = none",
            |context| Ok(sum(context, true)),
        )
        .probe(probe),
        spread("var", |context| Ok(variance(context, false))),
        spread("std", |context| Ok(variance(context, true))),
        Op::new(
            "cumsum",
            "input: AnyTensor, dim: int, dtype: dtype = none",
            scanned,
            |context| Ok(cumsum(context)),
        )
        .rows(Rows::before_dim)
        .probe(|draw| {
            cases::Rows::choose(draw, Dims::One).input(draw, PEAKS, Data::Wild);
            cases::widening(draw);
        }),
    ]
}

/// As in PyTorch, integers of every width add up in int64.
fn total_dtype(call: &Call) -> Result<DType, ArgumentError> {
    let own = call.first().dtype;
    dtypes::requested(call, if own.is_float() { own } else { DType::I64 })
}

pub fn reduced(call: &Call) -> Result<Vec<Output>, ArgumentError> {
    Ok(dtypes::output(total_dtype(call)?, &check::reduced(call)?))
}

pub fn scanned(call: &Call) -> Result<Vec<Output>, ArgumentError> {
    check::axes(call, "dim")?;
    Ok(dtypes::output(total_dtype(call)?, &call.first().shape))
}

/// For a reduction that has no value on no elements.
pub fn nonempty(call: &Call) -> Result<(), ArgumentError> {
    match check::axes(call, "dim")?
        .into_iter()
        .find(|&axis| call.first().shape[axis] == 0)
    {
        Some(axis) => Err(invalid(
            "input",
            format!(
                "dimension {axis} is empty, and `{}` of nothing has no value",
                call.name
            ),
            "give it a size of 1 or more",
        )),
        None => Ok(()),
    }
}

/// The lanes of the first input along the attribute `dim`.
pub fn lanes(call: &Call) -> Lanes {
    Lanes::new(
        &call.first().shape,
        &check::axes(call, "dim").unwrap_or_default(),
    )
}

fn sum(context: &ModelContext, mean: bool) -> Bounds {
    if context.is_integral() {
        return Bounds::default();
    }
    let (x, lanes) = (context.input("input"), lanes(context.call));
    let scale = |total: Approx| {
        if mean {
            total / lanes.length as f64
        } else {
            total
        }
    };
    let bounds = Bounds::of(Errors::collect(lanes.count, lanes.length, |lane| {
        scale(
            context
                .arith
                .reduction(lanes.length, |j| x.at(lanes.index(lane, j))),
        )
    }));
    let Some(g) = context.upstream() else {
        return bounds;
    };
    let mut grad = lanes.errors(|index, lane| lane.fill(|_| scale(g.at(index))));
    grad.traits.length = 1;
    bounds.with(
        "input",
        if mean || context.narrows("input") {
            grad
        } else {
            grad.copied()
        },
    )
}

/// A mean, and the sum of squared deviations from it, by two passes or by Welford's updates.
pub struct Moments {
    pub mean: Approx,
    pub squares: Approx,
}

impl Moments {
    #[inline(always)]
    #[expect(
        clippy::redundant_closure,
        reason = "a reference to `x` would not be inlined"
    )]
    pub fn of(arith: Arith, count: usize, x: impl Fn(usize) -> Approx) -> Self {
        let mean = (arith.sum(
            count,
            #[inline(always)]
            |j| x(j),
        ) / count as f64)
            .share();
        let squares = arith.sum(
            count,
            #[inline(always)]
            |j| {
                let deviation = x(j) - mean.value;
                deviation * deviation
            },
        );
        // An error in the mean enters the sum of squares only squared, since deviations cancel.
        // A running mean's error drifts, so there they cancel only as far as their partial sums do.
        let deviations = Sum::of(count, |j| Approx::exact(x(j).value - mean.value));
        let drift = 2.0 * mean.work * deviations.size.min(4.0 * deviations.peak);
        let offset = count as f64 * (2.0 * SINGLE * mean.work) * mean.work;
        Self {
            mean,
            squares: squares.blurred(drift + offset),
        }
    }
}

fn spread_shape(call: &Call) -> Result<Vec<Output>, ArgumentError> {
    match call.maybe_float("correction") {
        Some(_) if *call.get("unbiased") != Attr::None => Err(invalid(
            "unbiased",
            "`correction` is set as well",
            "keep only one of the two",
        )),
        Some(correction) if !correction.is_finite() => {
            let problem = format!("`correction` cannot be {}", call.get("correction"));
            Err(invalid(
                "correction",
                problem,
                "give a finite number, such as 0 or 1",
            ))
        }
        _ => reduced(call),
    }
}

fn probe_spread(draw: &mut Draw) {
    cases::Rows::reduced(draw, Dims::SeveralOrAll)
        .input(draw, PEAKS, Data::Wild)
        .multiplied();
    match draw.choose("correction", "- | 0 | 2 | 0.5 | false") {
        unbiased @ Attr::Bool(_) => draw.set("unbiased", unbiased),
        correction => draw.set("correction", correction),
    }
}

/// The variance, or with `rooted` the standard deviation.
fn variance(context: &ModelContext, rooted: bool) -> Bounds {
    let (x, lanes, arith) = (context.input("input"), lanes(context.call), context.arith);
    let unbiased = *context.call.get("unbiased") != Attr::Bool(false);
    let correction = context
        .call
        .maybe_float("correction")
        .unwrap_or(unbiased.into());
    let freedom = (lanes.length as f64 - correction).max(0.0);
    let moments =
        lanes.map(|lane| Moments::of(arith, lanes.length, |j| x.at(lanes.index(lane, j))));
    let result = |lane: usize| {
        let squares = moments[lane].squares;
        let variance = (squares / freedom).flushed();
        match rooted {
            // Rounding decides between 0 / 0 and an infinity.
            _ if freedom == 0.0 && lanes.length > 1 && !arith.is_steady(squares.flushed()) => {
                Approx::WAIVED
            }
            true => arith.root(variance, 2.0),
            false => variance,
        }
    };
    let bounds = Bounds::of(Errors::collect(lanes.count, lanes.length, result));
    let Some(g) = context.upstream() else {
        return bounds;
    };
    // The backward pass may be composed of stored steps, as PyTorch's is.
    let grad = lanes.errors(|index, lane| {
        let (x, g) = (|j| x.at(lanes.index(index, j)), g.at(index));
        if rooted && (0..lanes.length).all(|j| x(j).value - x(0).value == 0.0) {
            // The tip of a cone: no valid slope is steeper than this.
            return lane.fill(|_| arith.jumped(Approx::default(), g.value / freedom.sqrt()));
        }
        let g = if rooted {
            arith.stored(arith.over(g, 2.0 * arith.stored(result(index))))
        } else {
            g
        };
        let (mean, pull) = (
            arith.stored(moments[index].mean),
            arith.stored(2.0 * g / freedom),
        );
        lane.fill(|j| pull * arith.stored(x(j) - mean));
    });
    bounds.with("input", grad)
}

/// Hands `total` each position and the sum of the terms up to it, or from it on if `reversed`.
pub fn running_sums(
    arith: Arith,
    (count, reversed): (usize, bool),
    term: impl Fn(usize) -> Approx,
    mut total: impl FnMut(usize, Approx),
) {
    let position = |j| if reversed { count - 1 - j } else { j };
    let term = |j| term(position(j));
    let (mut sum, mut texture) = (Sum::default(), (1.0, 1.0));
    for j in 0..count {
        // A stretch may round alike though the whole row does not, so each doubling is examined.
        if j.is_power_of_two() {
            let end = count.min(2 * j);
            let peak = Sum::of(end, term).peak;
            texture = texture::of_terms(end, peak, |j| term(j).value);
        }
        sum.add(term(j));
        total(position(j), sum.total(arith, texture.0, texture.1));
    }
}

fn cumsum(context: &ModelContext) -> Bounds {
    if context.is_integral() {
        return Bounds::default();
    }
    let lanes = lanes(context.call);
    // PyTorch converts the upstream gradient to the input's dtype before it adds it up.
    let narrows = context.narrows("input");
    let scan = |terms: &Operand, reversed: bool| {
        lanes.errors(|index, lane| {
            let term = |j| terms.at(lanes.index(index, j));
            let term = |j| {
                if reversed && narrows {
                    context.arith.stored(term(j))
                } else {
                    term(j)
                }
            };
            running_sums(context.arith, (lanes.length, reversed), term, |j, sum| {
                lane.set(j, sum)
            });
        })
    };
    let bounds = Bounds::of(scan(&context.input("input"), false));
    match context.upstream() {
        Some(g) => bounds.with("input", scan(&g, true)),
        None => bounds,
    }
}
