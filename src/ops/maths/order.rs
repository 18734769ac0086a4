//! Ops that pick elements by their order: extremes, their indices, and sorting.

use std::cmp::Ordering;
use std::collections::{BTreeMap, BTreeSet};

use super::cases::{self, Dims, PEAKS};
use super::dtypes;
use super::reduce::{lanes, nonempty};
use super::ties::{NOT_A_SPLIT, is_split};
use crate::ops::bound::lanes::Lanes;
use crate::ops::bound::{Approx, Arith, Bounds, Errors, Model, ModelContext, selection};
use crate::ops::check::{self, ArgumentError, invalid};
use crate::ops::draw::{Data, Draw};
use crate::ops::kinks::{Accepted, Query};
use crate::ops::split::Rows;
use crate::ops::{Attr, Call, Op, Output, single};
use crate::protocol::CallError;
use crate::tensor::DType;

pub fn ops() -> Vec<Op> {
    let extreme = |name, nan_as| Op {
        nan_as: Some(nan_as),
        ..Op::new(
            name,
            "input: AnyTensor, dim: int[] = none, keepdim: bool = false",
            extreme_shape,
            |context| Ok(extreme(context)),
        )
        .kinks(|query| tied_extremes(query, |x| direction(query.call) * x, |_| 1.0))
        .probe(|draw| {
            cases::Rows::reduced(draw, Dims::SeveralOrAll).input(draw, PEAKS, Data::Wild);
        })
    };
    let position = |name, nan_as| Op {
        nan_as: Some(nan_as),
        ..Op::new(
            name,
            "input: AnyTensor, dim: int = none, keepdim: bool = false",
            position_shape,
            |context| Ok(position(context)),
        )
        .kinks(position_kinks)
        .probe(|draw| {
            cases::Rows::reduced(draw, Dims::OneOrAll).input(draw, PEAKS, Data::Wild);
        })
    };
    let ranked = |name, signature| {
        Op::new(name, signature, ranked_shape, ranked as Model).kinks(ranked_kinks)
    };
    let ops = [
        extreme("amax", f64::NEG_INFINITY),
        extreme("amin", f64::INFINITY),
        position("argmax", f64::NEG_INFINITY),
        position("argmin", f64::INFINITY),
        ranked(
            "sort",
            "input: AnyTensor, dim: int = -1, descending: bool = false, stable: bool = false",
        )
        .probe(|draw| {
            cases::Rows::choose(draw, Dims::One).input(draw, PEAKS, Data::Wild);
            draw.attr("descending", "- | true");
            draw.attr("stable", "- | true");
        }),
        ranked(
            "topk",
            "input: AnyTensor, k: int, dim: int = -1, largest: bool = true, sorted: bool = true",
        )
        .probe(probe_topk),
    ];
    ops.map(|op| op.rows(Rows::before_dim)).into()
}

/// 1 for an op that seeks the greatest element, and -1 for the least.
fn direction(call: &Call) -> f64 {
    if call.name.ends_with("max") {
        1.0
    } else {
        -1.0
    }
}

/// PyTorch's order, in which NaNs are equal and above everything, and so are the two zeros equal.
fn compare(a: f64, b: f64) -> Ordering {
    a.partial_cmp(&b)
        .unwrap_or_else(|| a.is_nan().cmp(&b.is_nan()))
}

fn extreme_shape(call: &Call) -> Result<Vec<Output>, ArgumentError> {
    nonempty(call)?;
    single(call, &check::reduced(call)?)
}

fn position_shape(call: &Call) -> Result<Vec<Output>, ArgumentError> {
    nonempty(call)?;
    dtypes::numeric(call, &["input"])?;
    Ok(dtypes::output(DType::I64, &check::reduced(call)?))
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

    /// What an element of this value gets of `g`. PyTorch divides by a stored count of the ties.
    pub fn share(&self, arith: Arith, x: f64, g: Approx) -> Approx {
        match self.ties {
            0 => Approx::UNKNOWN,
            _ if x != self.top.value => Approx::default(),
            1 => g,
            ties => arith.stored(arith.over(g, Approx::exact(ties as f64))),
        }
    }
}

/// The lanes in which a kernel may see another element as the greatest.
pub fn contested(
    lanes: &Lanes,
    x: impl Fn(usize, usize) -> Approx + Sync + Send,
    reach: impl Fn(Approx) -> f64 + Sync + Send,
) -> Vec<usize> {
    let is_contested = lanes.map(|lane| {
        let elements = || (0..lanes.length).map(|j| x(lane, j));
        let floor = elements()
            .map(|x| x.value - reach(x))
            .fold(f64::NEG_INFINITY, f64::max);
        elements().filter(|&x| x.value + reach(x) >= floor).count() > 1
    });
    (0..lanes.count)
        .filter(|&lane| is_contested[lane])
        .collect()
}

/// The elements of the input by lane and position, negated if the op seeks the least.
fn directed<'a, 's>(
    context: &ModelContext<'s>,
    lanes: &'a Lanes,
) -> impl Fn(usize, usize) -> Approx + Sync + Send + use<'a, 's> {
    let (x, sign) = (context.input("input"), direction(context.call));
    move |lane, j| {
        let x = x.at(lanes.index(lane, j));
        Approx {
            value: sign * x.value,
            ..x
        }
    }
}

fn extreme(context: &ModelContext) -> Bounds {
    if context.is_integral() {
        return Bounds::default();
    }
    let (lanes, k) = (lanes(context.call), context.arith);
    let x = directed(context, &lanes);
    let peaks = lanes.map(|lane| Peak::of(k, lanes.length, |j| x(lane, j)));
    let mut bounds = Bounds::of(Errors::collect(lanes.count, 1, |lane| peaks[lane].top).copied());
    bounds.doubt = context
        .reach()
        .map_or(Vec::new(), |reach| contested(&lanes, &x, reach));
    let Some(g) = context.upstream() else {
        return bounds;
    };
    let mut grad = lanes.errors(|index, lane| {
        lane.fill(|j| peaks[index].share(k, x(index, j).value, g.at(index)));
    });
    grad.traits.length = 1;
    bounds.with("input", grad.copied())
}

/// An index has no verdict where an earlier step's errors could change it.
fn position(context: &ModelContext) -> Bounds {
    if context.input_errors.is_none() {
        return Bounds::default();
    }
    let (lanes, k) = (lanes(context.call), context.arith);
    let mut work = vec![0.0; lanes.count];
    for lane in contested(&lanes, directed(context, &lanes), |x| k.reach(x)) {
        work[lane] = f64::NAN;
    }
    Bounds::of(Errors::new(work, Vec::new(), 1).copied())
}

/// The lanes that hold a wrong element.
fn wrong_lanes(query: &Query, lanes: &Lanes) -> Vec<usize> {
    let mut is_wrong = vec![false; query.got.len()];
    query.wrong.iter().for_each(|&index| is_wrong[index] = true);
    let holds_one = lanes.map(|lane| (0..lanes.length).any(|j| is_wrong[lanes.index(lane, j)]));
    (0..lanes.count).filter(|&lane| holds_one[lane]).collect()
}

/// Accepts the kernel's value for those of the wrong elements that are in `valid`.
fn accept(query: &Query, valid: &BTreeSet<usize>, note: Option<&str>) -> Accepted {
    Accepted {
        note: note.map(Into::into),
        ..Accepted::where_(query, |i| valid.contains(&i))
    }
}

/// Accepts any split of a lane's upstream value among the elements whose `key` is the greatest.
/// `slope` gives the output's slope in an element that wins, which is 1 or -1.
pub fn tied_extremes(
    query: &Query,
    key: impl Fn(f64) -> f64,
    slope: impl Fn(f64) -> f64,
) -> Accepted {
    let Some(upstream) = query
        .upstream()
        .filter(|_| query.tensor.is_gradient_of("input"))
    else {
        return Accepted::default();
    };
    let (lanes, input) = (lanes(query.call), query.input("input"));
    let (x, mut valid, mut note) = (input.values(), BTreeSet::new(), None);
    for lane in wrong_lanes(query, &lanes) {
        let indices = || (0..lanes.length).map(|j| lanes.index(lane, j));
        let top = indices()
            .map(|i| key(x[i]))
            .fold(f64::NEG_INFINITY, f64::max);
        let members: Vec<_> = indices().filter(|&i| key(x[i]) == top).collect();
        let got = members
            .iter()
            .map(|&i| slope(x[i]) * query.got.at(i))
            .collect();
        if is_split(query.got.dtype, got, vec![upstream.view().at(lane)]) {
            valid.extend(members.iter().filter(|_| members.len() > 1));
        } else if members.len() > 1 {
            note = Some(NOT_A_SPLIT);
        }
    }
    accept(query, &valid, note)
}

fn position_kinks(query: &Query) -> Accepted {
    let (lanes, input, sign) = (
        lanes(query.call),
        query.input("input"),
        direction(query.call),
    );
    let input = input.view();
    Accepted::where_(query, |lane| {
        let (at, index) = (|j| lanes.index(lane, j), query.got.at(lane));
        let best = (0..lanes.length)
            .map(|j| sign * input.at(at(j)))
            .max_by(|a, b| compare(*a, *b));
        (0.0..lanes.length as f64).contains(&index)
            && best.is_some_and(|best| compare(best, sign * input.at(at(index as usize))).is_eq())
    })
}

fn ranked_shape(call: &Call) -> Result<Vec<Output>, ArgumentError> {
    let (axes, mut shape) = (check::axes(call, "dim")?, call.first().shape.clone());
    if let Some(k) = call.maybe_int("k") {
        dtypes::numeric(call, &["input"])?;
        let (least, most) = axes.first().map_or((1, 1), |&axis| (0, shape[axis]));
        let Some(k) = usize::try_from(k)
            .ok()
            .filter(|k| (least..=most).contains(k))
        else {
            let problem = format!("{k} elements cannot be taken from {most}");
            return Err(invalid(
                "k",
                problem,
                format!("use a value from {least} to {most}"),
            ));
        };
        axes.iter().for_each(|&axis| shape[axis] = k);
    }
    let mut outputs = single(call, &shape)?;
    outputs.push(Output {
        name: "indices".into(),
        dtype: DType::I64,
        shape,
    });
    Ok(outputs)
}

fn probe_topk(draw: &mut Draw) {
    let rows = cases::Rows::choose(draw, Dims::One);
    rows.input(draw, PEAKS, Data::Wild);
    let k = match draw.choose("k", "2 | 1 | 0 | 5 | 33 | 257 | all") {
        Attr::Int(k) => k.min(rows.length() as i64),
        _ => rows.length() as i64,
    };
    draw.set("k", Attr::Int(k));
    draw.attr("largest", "- | false");
    draw.attr("sorted", "- | false");
}

/// The lanes of an output of `sort` or `topk`.
fn output_lanes(call: &Call, shape: &[usize]) -> Lanes {
    Lanes::new(shape, &check::axes(call, "dim").unwrap_or_default())
}

fn ranked(context: &mut ModelContext) -> Result<Bounds, CallError> {
    if context.is_integral() {
        return Ok(Bounds::default());
    }
    let mut bounds = selection::model(context, 1)?;
    if context.input_errors.is_none() && context.margin.is_none() {
        return Ok(bounds);
    }
    // In a chain, an output's origin is in doubt if another input lies within rounding of it.
    let (x, y, k) = (
        context.input("input"),
        &context.results.outputs[0],
        context.arith,
    );
    let (lanes, picks, y) = (
        lanes(context.call),
        output_lanes(context.call, &y.shape),
        y.values(),
    );
    let declared = context.reach();
    let reach = |x: Approx| declared.as_ref().map_or(k.reach(x), |reach| reach(x));
    let doubt = lanes.map(|lane| {
        let elements = || (0..lanes.length).map(|j| x.at(lanes.index(lane, j)));
        let gap = 2.0 * elements().map(reach).fold(0.0, f64::max);
        let mut sorted: Vec<_> = elements().map(|x| x.value).collect();
        sorted.sort_unstable_by(|a, b| compare(*a, *b));
        let rivals = |y: f64| {
            sorted.partition_point(|&x| x <= y + gap) - sorted.partition_point(|&x| x < y - gap)
        };
        let outputs = (0..picks.length).map(|j| picks.index(lane, j));
        outputs
            .filter(|&output| rivals(y[output]) > 1)
            .collect::<Vec<_>>()
    });
    bounds.doubt = doubt.concat();
    bounds.doubt.sort_unstable();
    let mut work = vec![0.0; y.len()];
    bounds
        .doubt
        .iter()
        .for_each(|&output| work[output] = f64::NAN);
    bounds
        .outputs
        .push(Errors::new(work, Vec::new(), 1).copied());
    Ok(bounds)
}

/// A value's identity under [`compare`].
fn identity(x: f64) -> u64 {
    if x.is_nan() {
        f64::NAN.to_bits()
    } else {
        (x + 0.0).to_bits()
    }
}

/// Equal elements may come in any order unless the sort is stable, and all of them may if `sorted`
/// is false. The indices and the gradient are held to the order of the kernel's own values.
fn ranked_kinks(query: &Query) -> Accepted {
    let call = query.call;
    let expected = ranked_shape(call)
        .map(|outputs| outputs[0].shape.clone())
        .unwrap_or_default();
    let values = query
        .outputs
        .first()
        .copied()
        .flatten()
        .filter(|view| view.shape == expected);
    let Some(values) = values.filter(|_| !call.flag("stable")) else {
        return Accepted::default();
    };
    let (lanes, picks, input) = (
        lanes(call),
        output_lanes(call, &expected),
        query.input("input"),
    );
    let x = |lane, j| input.view().at(lanes.index(lane, j));
    let outputs = |lane: usize| {
        (0..picks.length)
            .map(|j| picks.index(lane, j))
            .collect::<Vec<_>>()
    };
    let (mut valid, mut note) = (BTreeSet::new(), None);
    match (query.tensor.as_str(), query.upstream()) {
        ("output", _) if *call.get("sorted") == Attr::Bool(false) => {
            let sorted = |mut values: Vec<f64>| {
                let order = |a: &f64, b: &f64| compare(*a, *b);
                values.sort_unstable_by(|a, b| {
                    if call.flag("largest") {
                        order(b, a)
                    } else {
                        order(a, b)
                    }
                });
                values
                    .into_iter()
                    .take(picks.length)
                    .map(identity)
                    .collect::<Vec<_>>()
            };
            for lane in wrong_lanes(query, &picks) {
                let got = outputs(lane).into_iter().map(|i| values.at(i)).collect();
                if sorted(got) == sorted((0..lanes.length).map(|j| x(lane, j)).collect()) {
                    valid.extend(outputs(lane));
                }
            }
        }
        ("indices", _) => {
            for lane in wrong_lanes(query, &picks) {
                let mut uses = BTreeMap::<u64, usize>::new();
                for output in outputs(lane) {
                    *uses.entry(query.got.at(output).to_bits()).or_default() += 1;
                }
                valid.extend(outputs(lane).into_iter().filter(|&output| {
                    let index = query.got.at(output);
                    (0.0..lanes.length as f64).contains(&index)
                        && uses[&index.to_bits()] == 1
                        && compare(x(lane, index as usize), values.at(output)).is_eq()
                }));
            }
        }
        ("grad.input", Some(upstream)) => {
            for lane in wrong_lanes(query, &lanes) {
                let mut groups = BTreeMap::<u64, (Vec<usize>, Vec<f64>)>::new();
                for j in 0..lanes.length {
                    groups
                        .entry(identity(x(lane, j)))
                        .or_default()
                        .0
                        .push(lanes.index(lane, j));
                }
                for output in outputs(lane) {
                    let group = groups.entry(identity(values.at(output))).or_default();
                    group.1.push(upstream.view().at(output));
                }
                for (members, amounts) in groups.into_values() {
                    let got: Vec<_> = members.iter().map(|&i| query.got.at(i)).collect();
                    let is_valid = match got[..] {
                        [alone] => alone == amounts.iter().sum::<f64>(),
                        _ => is_split(query.got.dtype, got, amounts),
                    };
                    match is_valid {
                        true => valid.extend(members),
                        false if members.len() > 1 => note = Some(NOT_A_SPLIT),
                        false => {}
                    }
                }
            }
        }
        _ => {}
    }
    accept(query, &valid, note)
}
