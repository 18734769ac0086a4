//! Losses.

mod classes;
mod elementwise;

use crate::ops::bound::{Approx, Arith, Errors, ModelContext};
use crate::ops::check::ArgumentError;
use crate::ops::{Call, Op, Output, single};

pub fn ops() -> Vec<Op> {
    elementwise::ops()
        .into_iter()
        .chain(classes::ops())
        .collect()
}

fn is_reduced(call: &Call) -> bool {
    call.text("reduction") != "none"
}

/// The result of a loss whose terms have this shape.
fn outputs(call: &Call, terms: &[usize]) -> Result<Vec<Output>, ArgumentError> {
    single(call, if is_reduced(call) { &[] } else { terms })
}

/// How the terms of a loss become its output.
struct Reduction {
    arith: Arith,
    is_reduced: bool,
    /// What their sum is divided by.
    divisor: Option<Approx>,
}

/// `x` after a trip through the storage dtype that must not overflow, though it may round.
fn narrowed(x: Approx) -> Approx {
    Approx {
        shared: x.shared + x.value.abs(),
        ..x
    }
}

impl Reduction {
    /// `mean` gives the divisor of the reduction of that name.
    fn new(context: &ModelContext, mean: impl FnOnce() -> Approx) -> Self {
        let divisor = match context.call.text("reduction") {
            "mean" => Some(mean()),
            "batchmean" => context
                .call
                .first()
                .shape
                .first()
                .map(|&n| Approx::exact(n as f64)),
            _ => None,
        };
        Self {
            arith: context.arith,
            is_reduced: is_reduced(context.call),
            divisor: divisor.map(narrowed),
        }
    }

    /// The errors of the output. `length` is that of a reduction within each term.
    fn output(&self, terms: &[Approx], length: usize) -> Errors {
        if !self.is_reduced {
            return Errors::collect(terms.len(), length, |i| terms[i]);
        }
        Errors::collect(1, terms.len().max(length), |_| {
            if terms.iter().any(|term| term.work == super::WAIVED.work) {
                return super::WAIVED;
            }
            let total = self.arith.sum(terms.len(), |i| self.arith.stored(terms[i]));
            self.divisor
                .map_or(total, |divisor| narrowed(total) / divisor)
        })
    }

    /// The gradient that arrives at each term, if there is one.
    fn pull<'a>(
        &self,
        context: &ModelContext<'a>,
    ) -> Option<impl Fn(usize) -> Approx + Sync + use<'a>> {
        let (g, arith, is_reduced) = (context.upstream()?, self.arith, self.is_reduced);
        let share = self.divisor.map(|divisor| arith.stored(1.0 / divisor));
        Some(move |term: usize| {
            let g = g.at(if is_reduced { 0 } else { term });
            share.map_or(g, |share| arith.stored(g * share).share())
        })
    }
}
