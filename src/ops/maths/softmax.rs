//! Softmax and its relatives.

use super::cases::{self, Dims, MASKS};
use super::reduce::{lanes, reduced, scanned};
use crate::ops::Op;
use crate::ops::bound::running::LogSum;
use crate::ops::bound::{Approx, Arith, Bounds, Errors, ModelContext};
use crate::ops::draw::{Data, Draw};
use crate::ops::split::Rows;

pub fn ops() -> Vec<Op> {
    let along = "input: Tensor, *, dim: int, dtype: dtype = none";
    let over = "input: Tensor, dim: int[], keepdim: bool = false";
    let probe = |draw: &mut Draw| {
        cases::Rows::choose(draw, Dims::One).input(draw, MASKS, Data::Wild);
        cases::widening(draw);
    };
    let ops = [
        Op::new("softmax", along, scanned, |context| Ok(softmax(context))).probe(probe),
        Op::new("log_softmax", along, scanned, |context| {
            Ok(log_softmax(context))
        })
        .probe(probe),
        Op::new("logsumexp", over, reduced, |context| Ok(logsumexp(context))).probe(|draw| {
            cases::Rows::reduced(draw, Dims::Several).input(draw, MASKS, Data::Wild);
        }),
        Op::new(
            "logcumsumexp",
            "input: Tensor, dim: int",
            scanned,
            |context| Ok(logcumsumexp(context)),
        )
        .probe(|draw| {
            cases::Rows::choose(draw, Dims::One).input(draw, MASKS, Data::Wild);
        }),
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
        let mut this = Self {
            peak,
            total: Approx::default(),
        };
        // An online softmax rescales its sum at each new maximum: a few more exponentials.
        this.total = arith
            .sum(count, |j| this.shifted(x(j)).exp())
            .rounded(8.0)
            .share();
        this
    }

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

fn softmax(context: &ModelContext) -> Bounds {
    let (x, lanes, arith) = (context.input("input"), lanes(context.call), context.arith);
    let rows = lanes.map(|row| Normaliser::of(arith, lanes.length, |j| x.at(lanes.index(row, j))));
    let y = |row: usize, j| rows[row].probability(x.at(lanes.index(row, j)));
    let bounds =
        Bounds::of(lanes.errors(|row, lane| lane.fill(|j| rows[row].unless_undefined(y(row, j)))));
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
    let (x, lanes, arith) = (context.input("input"), lanes(context.call), context.arith);
    let rows = lanes.map(|row| Normaliser::of(arith, lanes.length, |j| x.at(lanes.index(row, j))));
    // PyTorch keeps a row's sum, and then its logarithm, in the storage dtype.
    let logs = lanes.map(|row| arith.stored(arith.stored_total(rows[row].total).ln()));
    let y = |row: usize, j| rows[row].shifted(x.at(lanes.index(row, j))) - logs[row];
    let bounds =
        Bounds::of(lanes.errors(|row, lane| lane.fill(|j| rows[row].unless_undefined(y(row, j)))));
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

/// PyTorch composes this op of others, so every step may pass through the storage dtype.
fn logsumexp(context: &ModelContext) -> Bounds {
    let (x, lanes, arith) = (context.input("input"), lanes(context.call), context.arith);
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
    let bounds = Bounds::of(Errors::collect(lanes.count, lanes.length, |row| {
        results[row]
    }));
    let Some(g) = context.upstream() else {
        return bounds;
    };
    let grad = lanes.errors(|row, lane| {
        let saved = arith.stored(results[row]);
        lane.fill(|j| g.at(row) * arith.exp(x.at(lanes.index(row, j)) - saved));
    });
    bounds.with("input", grad)
}

fn logcumsumexp(context: &ModelContext) -> Bounds {
    let (x, lanes, arith) = (context.input("input"), lanes(context.call), context.arith);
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
        let (saved, mut sums) = (results(row), [LogSum::EMPTY; 2]);
        for j in (0..lanes.length).rev() {
            let (x, g) = (x.at(lanes.index(row, j)), g.at(lanes.index(row, j)));
            let term = arith.stored(arith.stored(g.abs().ln()) - arith.stored(saved[j]));
            sums[usize::from(g.value < 0.0)].add(arith, term);
            let [gains, losses] = sums.map(|sum| arith.exp(arith.stored(sum.total(arith)) + x));
            lane.set(
                j,
                if saved[j].value.is_finite() {
                    gains - losses
                } else {
                    Approx::UNKNOWN
                },
            );
        }
    });
    bounds.with("input", grad)
}
