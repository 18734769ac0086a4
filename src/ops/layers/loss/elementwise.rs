//! Losses that compare each element of the input with the same element of the target.

use rayon::prelude::*;

use super::{Reduction, is_reduced, outputs};
use crate::ops::bound::{Approx, Arith, Bounds, Errors, Model, ModelContext};
use crate::ops::check::{self, ArgumentError, invalid};
use crate::ops::draw::{Data, Draw};
use crate::ops::kinks::{Accepted, Query};
use crate::ops::layers::{WAIVED, broadcasts, number};
use crate::ops::split::Rows;
use crate::ops::{Attr, Call, Op, Output, any_shape};
use crate::tensor::generate::Stream;
use crate::tensor::shape::{broadcast_strides, locate};
use crate::tensor::{Recipe, numel};

macro_rules! signature {
    ($before:literal, $after:literal) => {
        concat!(
            "input: Tensor, target: Tensor",
            $before,
            ", reduction: mean | sum | none = mean",
            $after
        )
    };
}

pub fn ops() -> Vec<Op> {
    let op = |name, signature, model: Model| Op {
        recipe,
        domain,
        ..Op::new(name, signature, shape, model).rows(rows)
    };
    let weighted = signature!("", ", weight: Constant = none");
    let huber = signature!("", ", delta: float = 1, weight: Constant = none");
    let binary = signature!(", weight: Constant = none", "");
    let logits = signature!(", weight: Constant = none", ", pos_weight: Constant = none");
    let divergence = "input: Tensor, target: Tensor, \
        reduction: mean | batchmean | sum | none = mean, log_target: bool = false";
    vec![
        op("mse_loss", weighted, |context| Ok(model(context, squared))).probe(probe_weighted),
        op("l1_loss", weighted, |context| {
            Ok(distance(context, 0.0, 1.0))
        })
        .kinks(kinks)
        .probe(probe_weighted),
        op(
            "smooth_l1_loss",
            signature!("", ", beta: float = 1"),
            |context| Ok(distance(context, context.call.float("beta"), 1.0)),
        )
        .kinks(kinks)
        .probe(|draw| {
            probe_distance(draw);
            draw.attr("beta", "- | 0.0 | 0.3 | 2.5");
        }),
        op("huber_loss", huber, |context| {
            Ok(distance(
                context,
                context.call.float("delta"),
                context.call.float("delta"),
            ))
        })
        .probe(|draw| {
            probe_weighted(draw);
            draw.attr("delta", "- | 0.3 | 2.5");
        }),
        op("binary_cross_entropy", binary, |context| {
            Ok(model(context, binary_entropy))
        })
        .probe(|draw| drop(probe_binary(draw, Data::Within(0.0, 1.0)))),
        op("binary_cross_entropy_with_logits", logits, |context| {
            Ok(with_logits(context))
        })
        .probe(probe_logits),
        op("kl_div", divergence, |context| {
            Ok(model(
                context,
                if context.call.flag("log_target") {
                    log_divergence
                } else {
                    kl
                },
            ))
        })
        .probe(probe_divergence),
    ]
}

fn is_binary(call: &Call) -> bool {
    call.name.starts_with("binary_cross_entropy")
}

fn shape(call: &Call) -> Result<Vec<Output>, ArgumentError> {
    let shape = &call.first().shape;
    check::shape(call, "target", shape)?;
    let fits = if is_binary(call) {
        broadcasts
    } else {
        check::shape
    };
    ["weight", "pos_weight"]
        .iter()
        .try_for_each(|name| fits(call, name, shape))?;
    check::same_dtype(call, &["target", "weight", "pos_weight"])?;
    number(call, "beta", |beta| beta >= 0.0, "0 or more")?;
    number(call, "delta", |delta| delta > 0.0, "a positive number")?;
    outputs(call, shape)
}

fn rows(call: &Call) -> Rows {
    let alike = call
        .tensors()
        .all(|tensor| tensor.shape == call.first().shape);
    let axes = if alike && !is_reduced(call) {
        call.first().rank()
    } else {
        0
    };
    Rows {
        inputs: &["input", "target", "weight", "pos_weight"],
        axes,
    }
}

/// The greatest value of an input that must not be negative.
fn ceiling(call: &Call, name: &str) -> Option<f64> {
    match (call.name.as_str(), name) {
        ("binary_cross_entropy", "input" | "target") => Some(1.0),
        ("kl_div", "target") if !call.flag("log_target") => Some(f64::INFINITY),
        _ => None,
    }
}

fn recipe(call: &Call, name: &str) -> Option<Recipe> {
    let is_probability = ceiling(call, name).is_some() || (is_binary(call) && name == "target");
    match name {
        "weight" | "pos_weight" => Some(Recipe::Range(0.5, 2.0)),
        _ => is_probability.then_some(Recipe::Range(0.0, 1.0)),
    }
}

fn domain(call: &Call, name: &str, (least, greatest): (f64, f64)) -> Result<(), ArgumentError> {
    if ceiling(call, name).is_some_and(|ceiling| least < 0.0 || greatest > ceiling) {
        let problem =
            format!("`{name}` holds probabilities, not values from {least} to {greatest}");
        return Err(invalid(name, problem, "use `range: [0, 1]`"));
    }
    Ok(())
}

/// One term of a loss, and its slopes by the input and by the target.
struct Term {
    loss: Approx,
    slopes: [Approx; 2],
}

/// Reads an optional weight by the index of the input's element.
fn spread<'a>(
    context: &ModelContext<'a>,
    name: &str,
) -> Option<impl Fn(usize) -> Approx + Sync + use<'a>> {
    let (weight, shape) = (context.optional(name)?, &context.call.first().shape);
    let strides = broadcast_strides(weight.shape, shape);
    Some(move |index| weight.at(locate(index, shape, &strides)))
}

/// Whether a mean is over the weights, rather than over the number of terms.
fn divides_by_weights(call: &Call) -> bool {
    ["mse_loss", "l1_loss"].contains(&call.name.as_str()) && call.optional("weight").is_some()
}

fn model(context: &ModelContext, term: fn(Arith, Approx, Approx) -> Term) -> Bounds {
    let arith = context.arith;
    indexed_model(context, |_, x, t| term(arith, x, t))
}

/// PyTorch composes these losses of other ops, so their steps may pass through the storage dtype.
fn indexed_model(
    context: &ModelContext,
    term: impl Fn(usize, Approx, Approx) -> Term + Sync,
) -> Bounds {
    let (x, t, arith) = (
        context.input("input"),
        context.input("target"),
        context.arith,
    );
    let (count, weight) = (x.values.len(), spread(context, "weight"));
    let weigh = |i: usize, y: Approx| weight.as_ref().map_or(y, |w| arith.stored(y) * w(i));
    let reduction = Reduction::new(context, || match &weight {
        Some(weight) if divides_by_weights(context.call) => arith.sum(count, weight),
        _ => Approx::exact(count as f64),
    });
    let loss = |i: usize| match term(i, x.at(i), t.at(i)).loss {
        loss if loss.work == WAIVED.work => WAIVED,
        loss => weigh(i, loss),
    };
    let losses: Vec<_> = (0..count)
        .into_par_iter()
        .with_min_len(4096)
        .map(loss)
        .collect();
    let bounds = Bounds::of(reduction.output(&losses, 1));
    let Some(pull) = reduction.pull(context) else {
        return bounds;
    };
    let upstream = context.upstream().map(|g| g.values).unwrap_or_default();
    let divides_by_target = context.call.name == "kl_div" && !context.call.flag("log_target");
    let wanted = ["input", "target"]
        .into_iter()
        .enumerate()
        .filter(|(_, name)| context.wants(name));
    wanted.fold(bounds, |bounds, (which, name)| {
        let grad = Errors::collect(count, 1, |i| match (x.at(i), t.at(i)) {
            (x, t) if (x.value - t.value).is_finite() => {
                let slope = arith.stored(term(i, x, t).slopes[which]);
                let grad = weigh(i, arith.stored(slope * pull(i)));
                // Any product may underflow before the other factors enlarge it.
                let weight = weight.as_ref().map_or(0.0, |weight| weight(i).value);
                let mut factors = [slope.value, weight, upstream[i % upstream.len()], 0.0];
                if divides_by_target && name == "target" {
                    factors[3] = 1.0 / t.value;
                }
                let gain: f64 = factors.iter().map(|factor| factor.abs().max(1.0)).product();
                Approx {
                    noise: grad.noise + gain * arith.storage.min_normal,
                    ..grad
                }
            }
            _ => Approx::UNKNOWN,
        });
        bounds.with(name, grad)
    })
}

fn squared(arith: Arith, x: Approx, t: Approx) -> Term {
    let difference = arith.stored(x - t);
    Term {
        loss: difference * difference,
        slopes: [2.0 * difference; 2],
    }
}

/// Quadratic up to a distance of `knee`, and from there a line of the slope `steepness`.
fn distance(context: &ModelContext, knee: f64, steepness: f64) -> Bounds {
    let arith = context.arith;
    let [knee, steepness] = [knee, steepness].map(|x| match x {
        0.0 | 1.0 => Approx::exact(x),
        _ => arith.stored(Approx::constant(x)).share(),
    });
    indexed_model(context, |_, x, t| {
        let difference = arith.stored(x - t);
        let size = Approx {
            value: difference.value.abs(),
            ..difference
        };
        // Just past the knee, a kernel may still be on the parabola.
        let (loss, slope) = match size.value < knee.value * (1.0 + 4.0 * arith.storage.unit) {
            true => (
                arith.stored(size * arith.stored(0.5 * size)) / knee,
                size / knee,
            ),
            false => (size - 0.5 * knee, Approx::exact(1.0)),
        };
        Term {
            loss: arith.stored(loss) * steepness,
            slopes: [slope * steepness; 2],
        }
    })
}

/// Where the input equals the target, an absolute difference has every slope from -1 to 1.
fn kinks(query: &Query) -> Accepted {
    let call = query.call;
    let is_sharp = query.tensor.starts_with("grad.") && call.float("beta") == 0.0;
    let Some(g) = query.upstream().filter(|_| is_sharp) else {
        return Accepted::default();
    };
    let values = |name| query.input(name).view().to_values();
    let (x, t, weight) = (
        values("input"),
        values("target"),
        call.optional("weight").map(|_| values("weight")),
    );
    let divisor = match (call.text("reduction"), &weight) {
        ("mean", Some(weight)) => weight.iter().sum(),
        ("mean", None) => x.len() as f64,
        _ => 1.0,
    };
    let nearest = |&i: &usize| {
        let pull = g.view().at(if is_reduced(call) { 0 } else { i }) / divisor;
        let most = (pull * weight.as_ref().map_or(1.0, |weight| weight[i])).abs();
        (x[i] == t[i]).then(|| (i, query.got.at(i).max(-most).min(most)))
    };
    Accepted {
        values: query.wrong.iter().filter_map(nearest).collect(),
        note: None,
    }
}

fn binary_entropy(arith: Arith, x: Approx, t: Approx) -> Term {
    // PyTorch holds each logarithm above -100, and the slope's denominator above 1e-12.
    let log = |p: Approx| match p.ln() {
        log if log.value < -100.0 => Approx::exact(-100.0),
        log => arith.stored(log),
    };
    let (rest, others) = (arith.stored(1.0 - x), arith.stored(1.0 - t));
    let (hit, miss) = (log(x), log(rest));
    let slopes = match x.value * rest.value {
        product if product < 2e-12 => [Approx::UNKNOWN; 2],
        _ => [-(t / x) + others / rest, miss - hit],
    };
    Term {
        loss: -(arith.stored(t * hit) + arith.stored(others * miss)),
        slopes,
    }
}

fn with_logits(context: &ModelContext) -> Bounds {
    let (arith, positive) = (context.arith, spread(context, "pos_weight"));
    indexed_model(context, |i, x, t| {
        if x.value.is_infinite() {
            return Term {
                loss: WAIVED,
                slopes: [Approx::UNKNOWN; 2],
            };
        }
        let stored = |x| arith.stored(x);
        let positive = positive.as_ref().map(|weight| weight(i));
        let gain = positive.map_or(Approx::exact(1.0), |p| {
            stored(stored(stored(p - 1.0) * t) + 1.0)
        });
        let tail = (1.0
            + Approx {
                value: -x.value.abs(),
                ..x
            }
            .exp())
        .ln();
        let softplus = stored(tail + (-x.value).max(0.0));
        let wanted = positive.map_or(t, |p| stored(p * t));
        let by_input = stored(stored(gain + wanted.error()) * stored(x.sigmoid())) - wanted;
        let by_target = stored(positive.map_or(softplus, |p| p * softplus)) - stored(softplus + x);
        let loss = stored(stored(1.0 - t) * x) + stored(gain * softplus);
        Term {
            loss,
            slopes: [by_input, by_target],
        }
    })
}

fn kl(arith: Arith, x: Approx, t: Approx) -> Term {
    if t.value == 0.0 {
        let loss = if x.value.is_finite() {
            Approx::default()
        } else {
            WAIVED
        };
        return Term {
            loss,
            slopes: [Approx::default(), Approx::UNKNOWN],
        };
    }
    let log = arith.stored(t.ln());
    // The slope of `t * ln(t)` has the term `t / t`.
    let one = arith.stored(arith.stored(t) / t);
    let loss = arith.stored(t * log) - arith.stored(t * x);
    Term {
        loss,
        slopes: [-t, arith.stored(log + one) - arith.stored(x)],
    }
}

fn log_divergence(arith: Arith, x: Approx, t: Approx) -> Term {
    let (p, excess) = (arith.stored(t.exp()), arith.stored(t - x));
    let loss = if t.value.is_infinite() {
        WAIVED
    } else {
        p * excess
    };
    // The excess meets the upstream gradient before the probability shrinks it.
    let may_overflow = 8.0 * excess.value.abs() > arith.storage.max;
    let by_target = arith.stored(p * excess) + arith.stored(p);
    Term {
        loss,
        slopes: [
            -p,
            if may_overflow {
                Approx::UNKNOWN
            } else {
                by_target
            },
        ],
    }
}

/// Gives the shape of the input.
fn probe_distance(draw: &mut Draw) -> Vec<usize> {
    let shape = any_shape(draw);
    draw.attr("reduction", "- | none | sum");
    let (input, target) = match draw.word("target", "varied | zero | tied").as_str() {
        "varied" => (Data::Wild, Data::Mild),
        "zero" => (Data::Wild, Data::Fixed(Recipe::Constant(0.0))),
        // Differences of exactly 0, and of exactly the default knee.
        _ => (
            halves(draw, "input", &shape, 5.0),
            halves(draw, "target", &shape, 3.0),
        ),
    };
    draw.input("input", &shape).data(input).multiplied();
    draw.input("target", &shape).data(target);
    shape
}

/// Values from among the first `count` of 0, 0.5, 1 and so on.
fn halves(draw: &Draw, name: &str, shape: &[usize], count: f64) -> Data {
    let stream = Stream::new(draw.seed, name);
    Data::Values(
        (0..numel(shape))
            .map(|i| (count * stream.fraction(i)).floor() / 2.0)
            .collect(),
    )
}

fn probe_weighted(draw: &mut Draw) {
    let shape = probe_distance(draw);
    draw_weight(draw, "weight", &shape);
}

fn draw_weight(draw: &mut Draw, name: &str, shape: &[usize]) {
    if let Some(slot) = draw.optional(name, shape) {
        slot.data(Data::Fixed(Recipe::Range(0.25, 3.0)));
    }
}

fn draw_probabilities(draw: &mut Draw, shape: &[usize]) -> Data {
    match draw.word("target", "varied | labels").as_str() {
        "varied" => Data::Within(0.0, 1.0),
        _ => halves(draw, "target", shape, 3.0),
    }
}

fn probe_binary(draw: &mut Draw, data: Data) -> Vec<usize> {
    let shape = any_shape(draw);
    draw.attr("reduction", "- | none | sum");
    let target = draw_probabilities(draw, &shape);
    draw.input("input", &shape).data(data).multiplied();
    draw.input("target", &shape).data(target);
    let shared = if draw.flag("broadcast weight") {
        shape.len().saturating_sub(1)
    } else {
        0
    };
    draw_weight(draw, "weight", &shape[shared..]);
    shape
}

fn probe_logits(draw: &mut Draw) {
    let shape = probe_binary(draw, Data::Wild);
    draw_weight(draw, "pos_weight", &shape[shape.len().saturating_sub(1)..]);
}

fn probe_divergence(draw: &mut Draw) {
    let shape = any_shape(draw);
    draw.attr("reduction", "- | none | sum | batchmean");
    let target = match draw.attr("log_target", "- | true") {
        Attr::None => draw_probabilities(draw, &shape),
        _ => Data::Within(-12.0, 0.0),
    };
    draw.input("input", &shape).multiplied();
    draw.input("target", &shape).data(target);
}
