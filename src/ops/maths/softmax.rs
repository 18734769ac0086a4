//! Softmax and its relatives.

use super::probes::{self, Dims, MASKS, RowShape};
use super::reduce::{input_lanes, scanned_shape};
use crate::ops::bound::running::LogSum;
use crate::ops::bound::{Approx, Arith, Bounds, Errors, ModelContext};
use crate::ops::check::{self, ArgumentError};
use crate::ops::draw::{Data, Draw};
use crate::ops::split::Rows;
use crate::ops::{Call, Op, Output, same_shape, single};

pub fn ops() -> Vec<Op> {
    let ops = [
        Op::new("softmax", SOFTMAX, scanned_shape, |context| {
            Ok(softmax(context))
        })
        .probe(probe_softmax),
        Op::new("log_softmax", SOFTMAX, scanned_shape, |context| {
            Ok(log_softmax(context))
        })
        .probe(probe_softmax),
        Op::new("logsumexp", LOGSUMEXP, logsumexp_shape, |context| {
            Ok(logsumexp(context))
        })
        .probe(probe_logsumexp),
        Op::new(
            "logcumsumexp",
            LOGCUMSUMEXP,
            logcumsumexp_shape,
            |context| Ok(logcumsumexp(context)),
        )
        .probe(probe_logcumsumexp),
    ];
    ops.map(|op| op.rows(Rows::before_dim)).into()
}

/// Kernels may scale by log2(e) before they subtract the maximum, or subtract a stored
/// logsumexp, and so round numbers as large as the inputs. Past this size that is not sound.
const SCALED_FIRST: f64 = 4096.0;

/// A row's maximum, and the sum of its exponentials after that is subtracted.
#[derive(Clone, Copy)]
pub struct Normaliser {
    peak: f64,
    pub total: Approx,
}

impl Normaliser {
    #[inline(always)]
    pub fn of(arith: Arith, count: usize, x: impl Fn(usize) -> Approx) -> Self {
        let peak = (0..count)
            .map(|j| x(j).value)
            .fold(f64::NEG_INFINITY, f64::max);
        let mut normaliser = Self {
            peak,
            total: Approx::default(),
        };
        // An online softmax rescales its sum at each new maximum: a few more exponentials.
        let total = arith.sum(count, |j| normaliser.shifted(x(j)).exp());
        normaliser.total = total.rounded(8.0).share();
        normaliser
    }

    /// `x` less the row's maximum.
    #[inline(always)]
    fn shifted(self, x: Approx) -> Approx {
        (x - self.peak).blurred((x.value.abs() + self.peak.abs()).min(SCALED_FIRST))
    }

    /// A row that is all -inf, or that holds +inf, has no distribution.
    #[inline(always)]
    fn unless_undefined(self, result: Approx) -> Approx {
        if self.peak.is_infinite() {
            Approx::WAIVED
        } else {
            result
        }
    }

    #[inline(always)]
    pub fn probability(self, x: Approx) -> Approx {
        self.shifted(x).exp() / self.total
    }

    #[inline(always)]
    pub fn log_probability(self, x: Approx) -> Approx {
        self.shifted(x) - self.total.ln()
    }
}

const SOFTMAX: &str = "input: Tensor, *, dim: int, dtype: dtype = none";

fn softmax(context: &ModelContext) -> Bounds {
    let arith = context.arith;
    let x = context.input("input");
    let lanes = input_lanes(context.call);
    let rows = lanes.map(|row| Normaliser::of(arith, lanes.length, |j| x.at(lanes.index(row, j))));
    let y = |row: usize, j| rows[row].probability(x.at(lanes.index(row, j)));
    let output = lanes.errors(|row, lane| lane.fill(|j| rows[row].unless_undefined(y(row, j))));
    let bounds = Bounds::of(output);
    let Some(g) = context.upstream() else {
        return bounds;
    };
    let grad = lanes.errors(|row, lane| {
        let saved: Vec<_> = (0..lanes.length).map(|j| arith.stored(y(row, j))).collect();
        let g = |j| g.at(lanes.index(row, j));
        let mean = arith.sum(lanes.length, |j| g(j) * saved[j]);
        lane.fill(|j| saved[j] * g(j) - saved[j] * mean);
    });
    bounds.with("input", grad)
}

fn log_softmax(context: &ModelContext) -> Bounds {
    let arith = context.arith;
    let x = context.input("input");
    let lanes = input_lanes(context.call);
    let rows = lanes.map(|row| Normaliser::of(arith, lanes.length, |j| x.at(lanes.index(row, j))));
    // PyTorch keeps a row's sum, and then its logarithm, in the storage dtype.
    let logs = lanes.map(|row| arith.stored(arith.stored_total(rows[row].total).ln()));
    let y = |row: usize, j| rows[row].shifted(x.at(lanes.index(row, j))) - logs[row];
    let output = lanes.errors(|row, lane| lane.fill(|j| rows[row].unless_undefined(y(row, j))));
    let bounds = Bounds::of(output);
    let Some(g) = context.upstream() else {
        return bounds;
    };
    let grad = lanes.errors(|row, lane| {
        let g = |j| g.at(lanes.index(row, j));
        let total = arith.sum(lanes.length, g);
        lane.fill(|j| g(j) - arith.exp(y(row, j)) * total);
    });
    bounds.with("input", grad)
}

fn probe_softmax(draw: &mut Draw) {
    RowShape::choose(draw, Dims::One).input(draw, MASKS, Data::Wild);
    probes::widening(draw);
}

const LOGSUMEXP: &str = "input: Tensor, dim: int[], keepdim: bool = false";

fn logsumexp_shape(call: &Call) -> Result<Vec<Output>, ArgumentError> {
    single(call, &check::reduced(call)?)
}

/// PyTorch composes this op of others, so every step may pass through the storage dtype.
fn logsumexp(context: &ModelContext) -> Bounds {
    let arith = context.arith;
    let x = context.input("input");
    let lanes = input_lanes(context.call);
    let results = lanes.map(|row| {
        let x = |j| x.at(lanes.index(row, j));
        let normaliser = Normaliser::of(arith, lanes.length, x);
        let composed = arith.sum(lanes.length, |j| arith.exp(normaliser.shifted(x(j))));
        let total = Approx {
            work: normaliser.total.work,
            ..composed
        };
        arith.stored(arith.stored_total(total).ln()) + normaliser.peak
    });
    let output = Errors::collect(lanes.count, lanes.length, |row| results[row]);
    let bounds = Bounds::of(output);
    let Some(g) = context.upstream() else {
        return bounds;
    };
    let grad = lanes.errors(|row, lane| {
        let saved = arith.stored(results[row]);
        lane.fill(|j| g.at(row) * arith.exp(x.at(lanes.index(row, j)) - saved));
    });
    bounds.with("input", grad)
}

fn probe_logsumexp(draw: &mut Draw) {
    RowShape::choose_reduced(draw, Dims::Several).input(draw, MASKS, Data::Wild);
}

const LOGCUMSUMEXP: &str = "input: Tensor, dim: int";

fn logcumsumexp_shape(call: &Call) -> Result<Vec<Output>, ArgumentError> {
    check::axes(call, "dim")?;
    same_shape(call)
}

fn logcumsumexp(context: &ModelContext) -> Bounds {
    let arith = context.arith;
    let x = context.input("input");
    let lanes = input_lanes(context.call);
    let results = |row: usize| -> Vec<Approx> {
        let mut sum = LogSum::EMPTY;
        let step = |j| {
            sum.add(arith, x.at(lanes.index(row, j)));
            sum.total(arith)
        };
        (0..lanes.length).map(step).collect()
    };
    let bounds = Bounds::of(lanes.errors(|row, lane| {
        let results = results(row);
        lane.fill(|j| results[j]);
    }));
    let Some(g) = context.upstream() else {
        return bounds;
    };
    // PyTorch adds up the positive and the negative terms apart, each as stored logarithms.
    let grad = lanes.errors(|row, lane| {
        let saved = results(row);
        let mut gains = LogSum::EMPTY;
        let mut losses = LogSum::EMPTY;
        for j in (0..lanes.length).rev() {
            let x = x.at(lanes.index(row, j));
            let g = g.at(lanes.index(row, j));
            let term = arith.stored(arith.stored(g.abs().ln()) - arith.stored(saved[j]));
            if g.value < 0.0 {
                losses.add(arith, term);
            } else {
                gains.add(arith, term);
            }
            let part = |sum: LogSum| arith.exp(arith.stored(sum.total(arith)) + x);
            let gradient = if saved[j].value.is_finite() {
                part(gains) - part(losses)
            } else {
                Approx::UNKNOWN
            };
            lane.set(j, gradient);
        }
    });
    bounds.with("input", grad)
}

fn probe_logcumsumexp(draw: &mut Draw) {
    RowShape::choose(draw, Dims::One).input(draw, MASKS, Data::Wild);
}
