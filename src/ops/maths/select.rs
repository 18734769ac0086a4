//! Ops whose every output is one of several operands that broadcast.

use super::extremes::{Extreme, Greatest, Least};
use super::operands::{self, PAIR, Shapes};
use super::ties::{Slopes, between_operands, between_slopes};
use super::{dtypes, probes};
use crate::ops::bound::elementwise::Elementwise;
use crate::ops::bound::{Approx, Bounds, ModelContext};
use crate::ops::check::{ArgumentError, invalid};
use crate::ops::draw::{Data, Draw};
use crate::ops::kinks::{Accepted, Query};
use crate::ops::split::Rows;
use crate::ops::{Attr, Call, Op, Output};
use crate::tensor::{DType, Recipe};

pub fn ops() -> Vec<Op> {
    vec![
        extremum_entry::<Greatest>("maximum"),
        extremum_entry::<Least>("minimum"),
        Op::new("clamp", CLAMP, clamp_shape, |context| Ok(clamp(context)))
            .rows(clamp_rows)
            .recipe(clamp_recipe)
            .nan_as(f64::NEG_INFINITY)
            .kinks(clamp_kinks)
            .probe(probe_clamp),
        Op::new("where", WHERE, where_shape, |context| Ok(choose(context)))
            .rows(|call| operands::rows(call, &[&WHERE_OPERANDS]))
            .probe(probe_where),
    ]
}

/// An op that gives the greater of two operands, or the lesser.
fn extremum_entry<E: Extreme>(name: &'static str) -> Op {
    let signature = "input: AnyTensor, other: AnyTensor";
    Op::new(name, signature, operands::pair_shape, |context| {
        Ok(extremum(context, E::SIGN))
    })
    .rows(operands::pair_rows)
    .nan_as(E::LOSER)
    .kinks(|query| {
        let operands = Elementwise::of(query.call, PAIR);
        between_operands(query, &operands, |a, b| E::SIGN * a > E::SIGN * b)
    })
    .probe(|draw| operands::probe(draw, PAIR, None, 1e30))
}

/// `sign` is 1 for the greater operand, and -1 for the lesser.
fn extremum(context: &ModelContext, sign: f64) -> Bounds {
    let arith = context.arith;
    let forward = |[a, b]: [Approx; 2]| {
        if sign > 0.0 {
            arith.larger(a, b)
        } else {
            arith.smaller(a, b)
        }
    };
    let backward = |operand: usize, pair: [Approx; 2], g: Approx| {
        let x = sign * pair[operand].value;
        let rival = sign * pair[1 - operand].value;
        if x > rival {
            g
        } else if x < rival {
            Approx::default()
        } else if x == rival {
            arith.stored(0.5 * g)
        } else {
            Approx::UNKNOWN
        }
    };
    let operands = Elementwise::of(context.call, PAIR)
        .copying_output()
        .copying_gradients();
    let mut bounds = operands.model(context, forward, backward);
    bounds.doubt = operands.doubt(context, |[a, b]| [(a, b)]);
    bounds
}

const CLAMP: &str = "input: AnyTensor, min: AnyTensor | int | float = none, \
    max: AnyTensor | int | float = none";
const CLAMP_OPERANDS: [&str; 3] = ["input", "min", "max"];

/// The positions of clamp's bounds among its operands.
const MIN: usize = 1;
const MAX: usize = 2;

fn clamp_shape(call: &Call) -> Result<Vec<Output>, ArgumentError> {
    let has_min = *call.get("min") != Attr::None;
    let has_max = *call.get("max") != Attr::None;
    if !has_min && !has_max {
        return Err(invalid("min", "there is no bound", "set `min` or `max`"));
    }
    let is_tensor = |name| call.optional(name).is_some();
    if has_min && has_max && is_tensor("min") != is_tensor("max") {
        let problem = "one bound is a tensor, and the other a number";
        let fix = "make both tensors, or both numbers";
        return Err(invalid("max", problem, fix));
    }
    let dtype = dtypes::common(call, &CLAMP_OPERANDS)?;
    if dtype == DType::Bool {
        dtypes::refuse_bool(call, &["input"])?;
    }
    dtypes::in_range(call, &["min", "max"], dtype)?;
    operands::output(call, dtype)
}

fn clamp_rows(call: &Call) -> Rows {
    let cuttable: [&[&str]; 4] = [
        &["input"],
        &["input", "min"],
        &["input", "max"],
        &CLAMP_OPERANDS,
    ];
    operands::rows(call, &cuttable)
}

/// Keeps floating bounds in order.
fn clamp_recipe(call: &Call, name: &str) -> Option<Recipe> {
    match name {
        "min" if call.tensor(name).dtype.is_float() => Some(Recipe::Range(-1.5, 0.0)),
        "max" if call.tensor(name).dtype.is_float() => Some(Recipe::Range(0.0, 1.5)),
        _ => None,
    }
}

/// A bound that is left out is infinite.
fn clamp_operands(call: &Call) -> Elementwise<3> {
    let mut operands = Elementwise::of(call, CLAMP_OPERANDS)
        .copying_output()
        .copying_gradients();
    operands.numbers[MIN] = call.maybe_float("min").unwrap_or(f64::NEG_INFINITY);
    operands.numbers[MAX] = call.maybe_float("max").unwrap_or(f64::INFINITY);
    operands
}

/// Whether the output is a given operand.
enum Selected {
    Yes,
    No,
    /// It ties with another operand.
    Tied,
}

/// Whether `min(max(x, lo), hi)` is the operand at this position.
fn clamp_selects(operand: usize, [x, lo, hi]: [f64; 3]) -> Selected {
    let (wins, wins_or_ties) = match operand {
        MAX => (x.max(lo) > hi, x.max(lo) >= hi),
        MIN => (lo > x && lo < hi, lo >= x && lo <= hi),
        _ => (x > lo && x < hi, x >= lo && x <= hi),
    };
    if wins {
        Selected::Yes
    } else if wins_or_ties {
        Selected::Tied
    } else {
        Selected::No
    }
}

fn clamp(context: &ModelContext) -> Bounds {
    let arith = context.arith;
    let forward = |[x, lo, hi]: [Approx; 3]| arith.smaller(arith.larger(x, lo), hi);
    let backward = |operand, all: [Approx; 3], g: Approx| {
        let values = all.map(|x| x.value);
        let x = values[0];
        // A bound that the dtype cannot hold moves onto a neighbour in some kernels.
        let moves_onto_x = |bound: f64| bound != x && arith.storage.round(bound) == x;
        if values
            .iter()
            .any(|&value| value.is_nan() || moves_onto_x(value))
        {
            return Approx::UNKNOWN;
        }
        match clamp_selects(operand, values) {
            Selected::Yes => g,
            Selected::No => Approx::default(),
            Selected::Tied => arith.stored(g),
        }
    };
    let operands = clamp_operands(context.call);
    let mut bounds = operands.model(context, forward, backward);
    bounds.doubt = operands.doubt(context, |[x, lo, hi]| [(x, lo), (x, hi), (lo, hi)]);
    bounds
}

fn clamp_kinks(query: &Query) -> Accepted {
    let slopes = |operand, values| match clamp_selects(operand, values) {
        Selected::Yes => Slopes::only(1.0),
        Selected::No => Slopes::only(0.0),
        Selected::Tied => Slopes::between(0.0, 1.0),
    };
    between_slopes(query, &clamp_operands(query.call), slopes)
}

fn probe_clamp(draw: &mut Draw) {
    let names: &[&str] = match draw.word("bounds", "both | min | max").as_str() {
        "both" => &["min", "max"],
        "min" => &["min"],
        _ => &["max"],
    };
    if draw.flag("tensor bounds") {
        let shapes = Shapes::choose(draw, names[0]);
        draw.input("input", &shapes.first);
        draw.input(names[0], &shapes.second);
        if let Some(name) = names.get(1) {
            let shape = Shapes::third(draw, name, &shapes.second);
            draw.input(name, &shape);
        }
        return;
    }
    if names.contains(&"min") {
        draw.attr("min", "0 | -1 | -0.3 | 2");
    }
    if names.contains(&"max") {
        draw.attr("max", "1 | 0 | 0.7 | 6.0");
    }
    probes::pointwise(draw, &[-0.3, 0.7, 2.0, 6.0], None);
}

const WHERE: &str =
    "condition: Mask, input: AnyTensor | int | float, other: AnyTensor | int | float";
const WHERE_OPERANDS: [&str; 3] = ["condition", "input", "other"];

fn where_shape(call: &Call) -> Result<Vec<Output>, ArgumentError> {
    if PAIR.iter().all(|name| call.optional(name).is_none()) {
        let problem = "`input` and `other` are both numbers";
        let fix = "make one of them a tensor, under `inputs`";
        return Err(invalid("input", problem, fix));
    }
    let dtype = dtypes::common(call, &PAIR)?;
    dtypes::in_range(call, &PAIR, dtype)?;
    operands::output(call, dtype)
}

/// The model of `where`.
fn choose(context: &ModelContext) -> Bounds {
    // The position of the operand that the condition picks.
    let chosen = |[condition, ..]: [Approx; 3]| if condition.value == 0.0 { 2 } else { 1 };
    let backward = |operand, all, g| {
        if operand == chosen(all) {
            g
        } else {
            Approx::default()
        }
    };
    Elementwise::of(context.call, WHERE_OPERANDS)
        .copying_output()
        .copying_gradients()
        .model(context, |all| all[chosen(all)], backward)
}

fn probe_where(draw: &mut Draw) {
    let Shapes { first, second } = Shapes::choose(draw, "other");
    let condition = if draw.flag("condition like other") {
        &second
    } else {
        &first
    };
    let condition = Shapes::third(draw, "condition", condition);
    draw.input("condition", &condition)
        .dtype(DType::Bool)
        .data(Data::Within(0.0, 2.0));
    let other = draw.attr("other", "- | 0 | -0.1 | -inf");
    if other != Attr::None || draw.attr("input", "- | +1 | +-0.5") == Attr::None {
        draw.input("input", &first).data(Data::Wild);
    }
    if other == Attr::None {
        draw.input("other", &second).data(Data::Wild);
    }
}
