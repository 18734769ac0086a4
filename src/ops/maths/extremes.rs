//! The greatest and least elements along axes, and their indices.

use std::cmp::Ordering;

use super::dtypes;
use super::probes::{Dims, PEAKS, RowShape};
use super::reduce::{input_lanes, refuse_empty};
use super::ties::{Findings, is_split, wrong_lanes};
use crate::ops::bound::lanes::Lanes;
use crate::ops::bound::{Approx, Arith, Bounds, Errors, ModelContext};
use crate::ops::check::{self, ArgumentError};
use crate::ops::draw::{Data, Draw};
use crate::ops::kinks::{Accepted, Query};
use crate::ops::split::Rows;
use crate::ops::{Call, Op, Output, single};
use crate::tensor::DType;

pub fn ops() -> Vec<Op> {
    vec![
        value_entry::<Greatest>("amax"),
        value_entry::<Least>("amin"),
        index_entry::<Greatest>("argmax"),
        index_entry::<Least>("argmin"),
    ]
}

/// Which extreme an op seeks.
pub trait Extreme {
    /// The op seeks the element that is greatest once it is multiplied by this.
    const SIGN: f64;
    /// The value that never wins, which is what a NaN counts as in a framework that drops it.
    const LOSER: f64 = -Self::SIGN * f64::INFINITY;
}

pub struct Greatest;
pub struct Least;

impl Extreme for Greatest {
    const SIGN: f64 = 1.0;
}

impl Extreme for Least {
    const SIGN: f64 = -1.0;
}

/// PyTorch's order, in which NaNs are equal and above everything, and the two zeros are equal.
pub fn compare(a: f64, b: f64) -> Ordering {
    a.partial_cmp(&b)
        .unwrap_or_else(|| a.is_nan().cmp(&b.is_nan()))
}

/// The greatest of some elements.
pub struct Peak {
    pub top: Approx,
    /// How many of them equal it.
    pub ties: usize,
}

impl Peak {
    pub fn of(arith: Arith, count: usize, x: impl Fn(usize) -> Approx) -> Self {
        let top = (0..count)
            .map(&x)
            .reduce(|a, b| arith.larger(a, b))
            .unwrap_or_default();
        Self {
            top,
            ties: (0..count).filter(|&j| x(j).value == top.value).count(),
        }
    }

    /// What an element of this value gets of `g`. The count of the ties may be rounded to the
    /// dtype, but must not overflow it.
    pub fn share(&self, arith: Arith, x: f64, g: Approx) -> Approx {
        if self.ties == 0 {
            // The top is a NaN, which equals nothing.
            Approx::UNKNOWN
        } else if x != self.top.value {
            Approx::default()
        } else if self.ties == 1 {
            g
        } else {
            arith.stored(g / arith.stored_total(Approx::exact(self.ties as f64)))
        }
    }
}

/// The lanes in which a kernel may see another element as the greatest. `x` gives an element by
/// its lane and position.
pub fn contested(
    lanes: &Lanes,
    x: impl Fn(usize, usize) -> Approx + Sync + Send,
    reach: impl Fn(Approx) -> f64 + Sync + Send,
) -> Vec<usize> {
    let is_contested = lanes.map(|row| {
        let elements = || (0..lanes.length).map(|j| x(row, j));
        // No kernel sees a greatest element that is below this.
        let floor = elements()
            .map(|x| x.value - reach(x))
            .fold(f64::NEG_INFINITY, f64::max);
        let candidates = elements().filter(|&x| x.value + reach(x) >= floor);
        candidates.count() > 1
    });
    (0..lanes.count).filter(|&row| is_contested[row]).collect()
}

/// Gives the elements of the input by lane and position, multiplied by `sign`.
fn signed_elements<'a, 's>(
    context: &ModelContext<'s>,
    lanes: &'a Lanes,
    sign: f64,
) -> impl Fn(usize, usize) -> Approx + Sync + Send + use<'a, 's> {
    let input = context.input("input");
    move |row, j| {
        let x = input.at(lanes.index(row, j));
        Approx {
            value: sign * x.value,
            ..x
        }
    }
}

/// An op that gives the extreme itself.
fn value_entry<E: Extreme>(name: &'static str) -> Op {
    let signature = "input: AnyTensor, dim: int[] = none, keepdim: bool = false";
    Op::new(name, signature, value_shape, |context| {
        Ok(value_model(context, E::SIGN))
    })
    .rows(Rows::before_dim)
    .nan_as(E::LOSER)
    .kinks(|query| tied_extremes(query, |x| E::SIGN * x, |_| 1.0))
    .probe(|draw| probe(draw, Dims::SeveralOrAll))
}

fn value_shape(call: &Call) -> Result<Vec<Output>, ArgumentError> {
    refuse_empty(call)?;
    single(call, &check::reduced(call)?)
}

fn value_model(context: &ModelContext, sign: f64) -> Bounds {
    if context.is_integral() {
        return Bounds::default();
    }
    let arith = context.arith;
    let lanes = input_lanes(context.call);
    let x = signed_elements(context, &lanes, sign);
    let peaks = lanes.map(|row| Peak::of(arith, lanes.length, |j| x(row, j)));
    let mut bounds = Bounds::of(Errors::collect(lanes.count, 1, |row| peaks[row].top).copied());
    if let Some(reach) = context.reach() {
        bounds.doubt = contested(&lanes, &x, reach);
    }
    let Some(g) = context.upstream() else {
        return bounds;
    };
    let mut grad = lanes.errors(|row, lane| {
        lane.fill(|j| peaks[row].share(arith, x(row, j).value, g.at(row)));
    });
    grad.traits.length = 1;
    bounds.with("input", grad.copied())
}

/// Accepts any split of a lane's upstream value among the elements whose `key` is the greatest.
/// `slope` gives the output's slope in an element that wins, which is 1 or -1.
pub fn tied_extremes(
    query: &Query,
    key: impl Fn(f64) -> f64,
    slope: impl Fn(f64) -> f64,
) -> Accepted {
    let Some(upstream) = query.upstream_for("input") else {
        return Accepted::default();
    };
    let lanes = input_lanes(query.call);
    let input = query.input("input");
    let x = input.values();
    let mut findings = Findings::default();
    for row in wrong_lanes(query, &lanes) {
        let indices = || (0..lanes.length).map(|j| lanes.index(row, j));
        let top = indices()
            .map(|i| key(x[i]))
            .fold(f64::NEG_INFINITY, f64::max);
        let tied: Vec<_> = indices().filter(|&i| key(x[i]) == top).collect();
        if tied.len() < 2 {
            continue;
        }
        let shares = tied.iter().map(|&i| slope(x[i]) * query.got.at(i));
        let amount = upstream.view().at(row);
        if is_split(query.got.dtype, shares.collect(), vec![amount]) {
            findings.valid.extend(tied);
        } else {
            findings.has_bad_split = true;
        }
    }
    findings.accepted(query)
}

/// An op that gives the extreme's index.
fn index_entry<E: Extreme>(name: &'static str) -> Op {
    let signature = "input: AnyTensor, dim: int = none, keepdim: bool = false";
    Op::new(name, signature, index_shape, |context| {
        Ok(index_model(context, E::SIGN))
    })
    .rows(Rows::before_dim)
    .nan_as(E::LOSER)
    .kinks(|query| index_kinks(query, E::SIGN))
    .probe(|draw| probe(draw, Dims::OneOrAll))
}

fn index_shape(call: &Call) -> Result<Vec<Output>, ArgumentError> {
    refuse_empty(call)?;
    dtypes::refuse_bool(call, &["input"])?;
    Ok(dtypes::output(DType::I64, &check::reduced(call)?))
}

/// An index has no verdict where an earlier step's errors could change it.
fn index_model(context: &ModelContext, sign: f64) -> Bounds {
    if context.input_errors.is_none() {
        return Bounds::default();
    }
    let arith = context.arith;
    let lanes = input_lanes(context.call);
    let x = signed_elements(context, &lanes, sign);
    let in_doubt = contested(&lanes, x, |x| arith.reach(x));
    Bounds::of(index_errors(lanes.count, &in_doubt))
}

/// The errors of `count` indices, which are exact except that those `in_doubt` have no verdict.
pub fn index_errors(count: usize, in_doubt: &[usize]) -> Errors {
    let mut work = vec![0.0; count];
    for &index in in_doubt {
        work[index] = f64::NAN;
    }
    Errors::new(work, Vec::new(), 1).copied()
}

/// Accepts the index of any element that ties for the extreme.
fn index_kinks(query: &Query, sign: f64) -> Accepted {
    let lanes = input_lanes(query.call);
    let input = query.input("input");
    let input = input.view();
    Accepted::where_(query, |row| {
        let index = query.got.at(row);
        if !(0.0..lanes.length as f64).contains(&index) {
            return false;
        }
        let x = |j| sign * input.at(lanes.index(row, j));
        let chosen = x(index as usize);
        (0..lanes.length).all(|j| compare(x(j), chosen).is_le())
    })
}

fn probe(draw: &mut Draw, dims: Dims) {
    RowShape::choose_reduced(draw, dims).input(draw, PEAKS, Data::Wild);
}
