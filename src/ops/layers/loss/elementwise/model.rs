//! The error models of the elementwise losses. PyTorch composes these losses of other ops, so
//! their steps may pass through the storage dtype.
//!
//! In the formulas, `x` is an element of the input and `t` that of the target.

use rayon::prelude::*;

use super::Weighting;
use crate::ops::bound::{Approx, Arith, Bounds, Errors, ModelContext};
use crate::ops::layers::loss::Reduction;
use crate::tensor::shape::{broadcast_strides, locate};

/// One term of a loss, and its slopes. Only the errors of a slope count, so its sign is free.
struct Term {
    loss: Approx,
    by_input: Approx,
    by_target: Approx,
}

/// What the model needs to know about a loss, besides its terms.
struct Loss {
    weighting: Weighting,
    /// Whether the backward pass divides by the target on the way to its gradient.
    divides_by_target: bool,
}

/// Reads an optional weight by the index of the input's element.
fn broadcast_weight<'a>(
    context: &ModelContext<'a>,
    name: &str,
) -> Option<impl Fn(usize) -> Approx + Sync + use<'a>> {
    let weight = context.optional(name)?;
    let shape = &context.call.first().shape;
    let strides = broadcast_strides(weight.shape, shape);
    Some(move |index| weight.at(locate(index, shape, &strides)))
}

impl Loss {
    fn new(weighting: Weighting) -> Self {
        Self {
            weighting,
            divides_by_target: false,
        }
    }

    /// `term` gets the index of an element, and then `x` and `t`.
    fn model(
        &self,
        context: &ModelContext,
        term: impl Fn(usize, Approx, Approx) -> Term + Sync,
    ) -> Bounds {
        let arith = context.arith;
        let input = context.input("input");
        let target = context.input("target");
        let count = input.values.len();
        let weight = match self.weighting {
            Weighting::Unweighted => None,
            Weighting::Terms | Weighting::TermsAndMean => broadcast_weight(context, "weight"),
        };
        let weigh = |i: usize, y: Approx| weight.as_ref().map_or(y, |w| arith.stored(y) * w(i));
        let reduction = Reduction::new(context, || match &weight {
            Some(weight) if self.weighting == Weighting::TermsAndMean => arith.sum(count, weight),
            _ => Approx::exact(count as f64),
        });
        let weighted_loss = |i: usize| {
            let loss = term(i, input.at(i), target.at(i)).loss;
            if loss.is_waived() {
                return Approx::WAIVED;
            }
            weigh(i, loss)
        };
        let elements = (0..count).into_par_iter().with_min_len(4096);
        let losses: Vec<_> = elements.map(weighted_loss).collect();
        let mut bounds = Bounds::of(reduction.output(&losses, 1));
        let Some(term_gradient) = reduction.term_gradients(context) else {
            return bounds;
        };

        let upstream = context.upstream().map(|g| g.values).unwrap_or_default();
        let gradient = |i: usize, is_of_target: bool| {
            let x = input.at(i);
            let t = target.at(i);
            if !(x.value - t.value).is_finite() {
                return Approx::UNKNOWN;
            }
            let term = term(i, x, t);
            let slope = if is_of_target {
                arith.stored(term.by_target)
            } else {
                arith.stored(term.by_input)
            };
            let mut grad = weigh(i, arith.stored(slope * term_gradient(i)));
            // Any product may underflow before the other factors enlarge it.
            let enlarging = |factor: f64| factor.abs().max(1.0);
            let mut gain = enlarging(slope.value);
            if let Some(weight) = &weight {
                gain *= enlarging(weight(i).value);
            }
            gain *= enlarging(upstream[i % upstream.len()]);
            if is_of_target && self.divides_by_target {
                gain *= enlarging(1.0 / t.value);
            }
            grad.noise += gain * arith.storage.min_normal;
            grad
        };
        for name in ["input", "target"] {
            if context.wants(name) {
                let is_of_target = name == "target";
                let grad = Errors::collect(count, 1, |i| gradient(i, is_of_target));
                bounds = bounds.with(name, grad);
            }
        }
        bounds
    }

    /// The model of a loss whose terms depend on nothing but `x` and `t`.
    fn plain_model(
        &self,
        context: &ModelContext,
        term: fn(Arith, Approx, Approx) -> Term,
    ) -> Bounds {
        let arith = context.arith;
        self.model(context, |_, x, t| term(arith, x, t))
    }
}

pub fn squared_error(context: &ModelContext, weighting: Weighting) -> Bounds {
    Loss::new(weighting).plain_model(context, |arith, x, t| {
        let difference = arith.stored(x - t);
        let slope = 2.0 * difference;
        Term {
            loss: difference * difference,
            by_input: slope,
            by_target: slope,
        }
    })
}

/// A loss that is quadratic up to a distance of `knee`, and from there a line of the slope
/// `steepness`.
pub fn distance(context: &ModelContext, weighting: Weighting, knee: f64, steepness: f64) -> Bounds {
    let arith = context.arith;
    let parameter = |value: f64| {
        if value == 0.0 || value == 1.0 {
            return Approx::exact(value);
        }
        arith.stored(Approx::constant(value)).share()
    };
    let knee = parameter(knee);
    let steepness = parameter(steepness);
    let scaled = |loss: Approx, slope: Approx| Term {
        loss: arith.stored(loss) * steepness,
        by_input: slope * steepness,
        by_target: slope * steepness,
    };
    Loss::new(weighting).model(context, |_, x, t| {
        let size = arith.stored(x - t).abs();
        // Just past the knee, a kernel may still be on the parabola.
        if size.value < knee.value * (1.0 + 4.0 * arith.storage.unit) {
            let half_square = arith.stored(size * arith.stored(0.5 * size));
            scaled(half_square / knee, size / knee)
        } else {
            scaled(size - 0.5 * knee, Approx::exact(1.0))
        }
    })
}

pub fn binary_entropy(context: &ModelContext, weighting: Weighting) -> Bounds {
    Loss::new(weighting).plain_model(context, binary_entropy_term)
}

/// PyTorch holds each logarithm above -100, and the slope's denominator above 1e-12.
fn binary_entropy_term(arith: Arith, x: Approx, t: Approx) -> Term {
    let clamped_log = |p: Approx| {
        let log = p.ln();
        if log.value < -100.0 {
            return Approx::exact(-100.0);
        }
        arith.stored(log)
    };
    let not_x = arith.stored(1.0 - x);
    let not_t = arith.stored(1.0 - t);
    let log_x = clamped_log(x);
    let log_not_x = clamped_log(not_x);
    let loss = -(arith.stored(t * log_x) + arith.stored(not_t * log_not_x));
    if x.value * not_x.value < 2e-12 {
        return Term {
            loss,
            by_input: Approx::UNKNOWN,
            by_target: Approx::UNKNOWN,
        };
    }
    Term {
        loss,
        by_input: -(t / x) + not_t / not_x,
        by_target: log_not_x - log_x,
    }
}

pub fn entropy_of_logits(context: &ModelContext, weighting: Weighting) -> Bounds {
    let arith = context.arith;
    let pos_weight = broadcast_weight(context, "pos_weight");
    Loss::new(weighting).model(context, |i, x, t| {
        if x.value.is_infinite() {
            return Term {
                loss: Approx::WAIVED,
                by_input: Approx::UNKNOWN,
                by_target: Approx::UNKNOWN,
            };
        }
        let stored = |x| arith.stored(x);
        let pos_weight = pos_weight.as_ref().map(|weight| weight(i));
        let gain = match pos_weight {
            Some(p) => stored(stored(stored(p - 1.0) * t) + 1.0),
            None => Approx::exact(1.0),
        };
        // The softplus of `-x`, in the form that cannot overflow.
        let tail = (1.0 + (-x.abs()).exp()).ln();
        let softplus = stored(tail + (-x.value).max(0.0));
        let weighted_target = pos_weight.map_or(t, |p| stored(p * t));
        let weighted_softplus = pos_weight.map_or(softplus, |p| p * softplus);
        let predicted = stored(stored(gain + weighted_target.error()) * stored(x.sigmoid()));
        Term {
            loss: stored(stored(1.0 - t) * x) + stored(gain * softplus),
            by_input: predicted - weighted_target,
            by_target: stored(weighted_softplus) - stored(softplus + x),
        }
    })
}

pub fn divergence(context: &ModelContext) -> Bounds {
    if context.call.flag("log_target") {
        return Loss::new(Weighting::Unweighted).plain_model(context, log_divergence_term);
    }
    let loss = Loss {
        weighting: Weighting::Unweighted,
        divides_by_target: true,
    };
    loss.plain_model(context, divergence_term)
}

fn divergence_term(arith: Arith, x: Approx, t: Approx) -> Term {
    if t.value == 0.0 {
        let loss = if x.value.is_finite() {
            Approx::default()
        } else {
            Approx::WAIVED
        };
        return Term {
            loss,
            by_input: Approx::default(),
            by_target: Approx::UNKNOWN,
        };
    }
    let log = arith.stored(t.ln());
    // The slope of `t * ln(t)` has the term `t / t`.
    let one = arith.stored(arith.stored(t) / t);
    Term {
        loss: arith.stored(t * log) - arith.stored(t * x),
        by_input: -t,
        by_target: arith.stored(log + one) - arith.stored(x),
    }
}

/// The term of a divergence whose target holds logarithms.
fn log_divergence_term(arith: Arith, x: Approx, t: Approx) -> Term {
    let probability = arith.stored(t.exp());
    let excess = arith.stored(t - x);
    let loss = if t.value.is_infinite() {
        Approx::WAIVED
    } else {
        probability * excess
    };
    // The excess meets the upstream gradient before the probability shrinks it.
    let may_overflow = 8.0 * excess.value.abs() > arith.storage.max;
    let by_target = if may_overflow {
        Approx::UNKNOWN
    } else {
        arith.stored(probability * excess) + arith.stored(probability)
    };
    Term {
        loss,
        by_input: -probability,
        by_target,
    }
}
