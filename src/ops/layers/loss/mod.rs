//! Losses.

mod classes;
mod elementwise;

use crate::ops::bound::{Approx, Arith, Errors, ModelContext};
use crate::ops::check::ArgumentError;
use crate::ops::draw::{Data, Draw};
use crate::ops::{Call, Op, Output, single};
use crate::tensor::Recipe;

/// The recipe of a weight that the spec gives none.
const WEIGHTS: Recipe = Recipe::Range(0.5, 2.0);

/// The same for probabilities.
const PROBABILITIES: Recipe = Recipe::Range(0.0, 1.0);

pub fn ops() -> Vec<Op> {
    let mut ops = elementwise::ops();
    ops.extend(classes::ops());
    ops
}

fn is_reduced(call: &Call) -> bool {
    call.text("reduction") != "none"
}

/// The result of a loss whose terms have this shape.
fn outputs(call: &Call, terms: &[usize]) -> Result<Vec<Output>, ArgumentError> {
    single(call, if is_reduced(call) { &[] } else { terms })
}

/// Adds a weight to a probe case, or leaves it out.
fn draw_weight(draw: &mut Draw, name: &str, shape: &[usize]) {
    if let Some(slot) = draw.optional(name, shape) {
        slot.data(Data::Fixed(Recipe::Range(0.25, 3.0)));
    }
}

/// `x` after a trip through the storage dtype that must not overflow, though it may round.
fn narrowed(mut x: Approx) -> Approx {
    x.shared += x.value.abs();
    x
}

/// Whether the storage dtype holds `x` as it is, as it does a small count.
fn is_held(arith: Arith, x: Approx) -> bool {
    x.storage() == 0.0 && arith.storage.round(x.value) == x.value
}

/// `x` after a trip through the storage dtype, which costs nothing if that holds it.
fn kept(arith: Arith, x: Approx) -> Approx {
    if is_held(arith, x) {
        x
    } else {
        arith.stored(x)
    }
}

/// How the terms of a loss become its output.
struct Reduction {
    arith: Arith,
    is_reduced: bool,
    /// What their sum is divided by.
    divisor: Option<Approx>,
}

impl Reduction {
    /// `mean_divisor` is asked only under `reduction: mean`.
    fn new(context: &ModelContext, mean_divisor: impl FnOnce() -> Approx) -> Self {
        let call = context.call;
        let batch = call.first().shape.first();
        let divisor = match call.text("reduction") {
            "mean" => Some(mean_divisor()),
            "batchmean" => batch.map(|&size| Approx::exact(size as f64)),
            _ => None,
        };
        let arith = context.arith;
        Self {
            arith,
            is_reduced: is_reduced(call),
            divisor: divisor.map(|x| if is_held(arith, x) { x } else { narrowed(x) }),
        }
    }

    /// The errors of the output. `length` is that of a reduction within each term.
    fn output(&self, terms: &[Approx], length: usize) -> Errors {
        if !self.is_reduced {
            return Errors::collect(terms.len(), length, |i| terms[i]);
        }
        Errors::collect(1, terms.len().max(length), |_| self.reduce(terms))
    }

    fn reduce(&self, terms: &[Approx]) -> Approx {
        if terms.iter().any(|term| term.is_waived()) {
            return Approx::WAIVED;
        }
        let total = self.arith.sum(terms.len(), |i| self.arith.stored(terms[i]));
        match self.divisor {
            Some(divisor) => narrowed(total) / divisor,
            None => total,
        }
    }

    /// The gradient that arrives at each term, if the case has gradients.
    fn term_gradients<'a>(
        &self,
        context: &ModelContext<'a>,
    ) -> Option<impl Fn(usize) -> Approx + Sync + use<'a>> {
        let upstream = context.upstream()?;
        let Self {
            arith, is_reduced, ..
        } = *self;
        let reciprocal = self.divisor.map(|divisor| kept(arith, 1.0 / divisor));
        Some(move |term: usize| {
            let g = upstream.at(if is_reduced { 0 } else { term });
            reciprocal.map_or(g, |reciprocal| kept(arith, g * reciprocal).share())
        })
    }
}
