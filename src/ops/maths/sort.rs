//! `sort` and `topk`, which give elements in order, and their indices.

use std::collections::BTreeMap;

use super::dtypes;
use super::extremes::{compare, index_errors};
use super::probes::{Dims, PEAKS, RowShape};
use super::reduce::{input_lanes, lanes_of};
use super::ties::{Findings, is_split, wrong_lanes};
use crate::ops::bound::lanes::Lanes;
use crate::ops::bound::{Approx, Bounds, ModelContext, selection};
use crate::ops::check::{self, ArgumentError, invalid};
use crate::ops::draw::{Data, Draw};
use crate::ops::kinks::{Accepted, Query};
use crate::ops::split::Rows;
use crate::ops::{Attr, Call, Op, Output, ShapeRule, single};
use crate::protocol::CallError;
use crate::tensor::{DType, Tensor, View};

pub fn ops() -> Vec<Op> {
    vec![
        Op::new("sort", SORT, sort_shape, model)
            .rows(Rows::before_dim)
            .kinks(sort_kinks)
            .probe(probe_sort),
        Op::new("topk", TOPK, topk_shape, model)
            .rows(Rows::before_dim)
            .kinks(topk_kinks)
            .probe(probe_topk),
    ]
}

fn values_and_indices(call: &Call, shape: &[usize]) -> Result<Vec<Output>, ArgumentError> {
    let mut outputs = single(call, shape)?;
    outputs.push(Output {
        name: "indices".into(),
        dtype: DType::I64,
        shape: shape.to_vec(),
    });
    Ok(outputs)
}

const SORT: &str =
    "input: AnyTensor, dim: int = -1, descending: bool = false, stable: bool = false";

fn sort_shape(call: &Call) -> Result<Vec<Output>, ArgumentError> {
    check::axes(call, "dim")?;
    values_and_indices(call, &call.first().shape)
}

/// Equal elements may come in any order, unless the sort is stable.
fn sort_kinks(query: &Query) -> Accepted {
    if query.call.flag("stable") {
        return Accepted::default();
    }
    let Some(ranking) = Ranking::of(query, sort_shape) else {
        return Accepted::default();
    };
    ranking.with_ties_in_any_order().accepted(query)
}

fn probe_sort(draw: &mut Draw) {
    RowShape::choose(draw, Dims::One).input(draw, PEAKS, Data::Wild);
    draw.attr("descending", "- | true");
    draw.attr("stable", "- | true");
}

const TOPK: &str =
    "input: AnyTensor, k: int, dim: int = -1, largest: bool = true, sorted: bool = true";

fn topk_shape(call: &Call) -> Result<Vec<Output>, ArgumentError> {
    let axis = check::axes(call, "dim")?.first().copied();
    dtypes::refuse_bool(call, &["input"])?;
    let mut shape = call.first().shape.clone();
    // A 0-d tensor has no axis, and gives its one element.
    let least = usize::from(axis.is_none());
    let most = axis.map_or(1, |axis| shape[axis]);
    let k = call.int("k");
    let is_allowed = usize::try_from(k).is_ok_and(|k| (least..=most).contains(&k));
    if !is_allowed {
        let problem = format!("{k} elements cannot be taken from {most}");
        let fix = format!("use a value from {least} to {most}");
        return Err(invalid("k", problem, fix));
    }
    if let Some(axis) = axis {
        shape[axis] = k as usize;
    }
    values_and_indices(call, &shape)
}

/// Equal elements may come in any order, and all of them may if `sorted` is false.
fn topk_kinks(query: &Query) -> Accepted {
    let Some(ranking) = Ranking::of(query, topk_shape) else {
        return Accepted::default();
    };
    let findings = if query.tensor.is_output("output") && !query.call.flag("sorted") {
        ranking.values_in_any_order(query.call.flag("largest"))
    } else {
        ranking.with_ties_in_any_order()
    };
    findings.accepted(query)
}

fn probe_topk(draw: &mut Draw) {
    let rows = RowShape::choose(draw, Dims::One);
    rows.input(draw, PEAKS, Data::Wild);
    let length = rows.length() as i64;
    let k = match draw.choose("k", "2 | 1 | 0 | 5 | 33 | 257 | all") {
        Attr::Int(k) => k.min(length),
        _ => length,
    };
    draw.set("k", Attr::Int(k));
    draw.attr("largest", "- | false");
    draw.attr("sorted", "- | false");
}

fn model(context: &mut ModelContext) -> Result<Bounds, CallError> {
    if context.is_integral() {
        return Ok(Bounds::default());
    }
    let mut bounds = selection::model(context, 1)?;
    let is_in_chain = context.input_errors.is_some() || context.margin.is_some();
    if is_in_chain {
        bounds.doubt = outputs_in_doubt(context);
        let count = context.results.outputs[0].len();
        bounds.outputs.push(index_errors(count, &bounds.doubt));
    }
    Ok(bounds)
}

/// The outputs whose origin is in doubt, because another input lies within rounding of them.
fn outputs_in_doubt(context: &ModelContext) -> Vec<usize> {
    let arith = context.arith;
    let x = context.input("input");
    let output = &context.results.outputs[0];
    let y = output.values();
    let inputs = input_lanes(context.call);
    let outputs = lanes_of(context.call, &output.shape);
    let declared_reach = context.reach();
    let reach = |x: Approx| match &declared_reach {
        Some(reach) => reach(x),
        None => arith.reach(x),
    };
    let by_lane = inputs.map(|row| {
        let elements = || (0..inputs.length).map(|j| x.at(inputs.index(row, j)));
        let gap = 2.0 * elements().map(reach).fold(0.0, f64::max);
        let mut sorted: Vec<_> = elements().map(|x| x.value).collect();
        sorted.sort_unstable_by(|a, b| compare(*a, *b));
        let count_near = |y: f64| {
            sorted.partition_point(|&x| x <= y + gap) - sorted.partition_point(|&x| x < y - gap)
        };
        (0..outputs.length)
            .map(|j| outputs.index(row, j))
            .filter(|&output| count_near(y[output]) > 1)
            .collect::<Vec<_>>()
    });
    let mut doubt = by_lane.concat();
    doubt.sort_unstable();
    doubt
}

/// A key that two values share if they are equal under [`compare`].
fn identity(x: f64) -> u64 {
    if x.is_nan() {
        f64::NAN.to_bits()
    } else {
        (x + 0.0).to_bits()
    }
}

/// The values that a kernel picked, beside the input that it picked them from. Its indices and its
/// gradient are held to the order of these values, and not to that of the golden's.
struct Ranking<'a> {
    query: &'a Query<'a>,
    input: Tensor,
    values: View<'a>,
    input_lanes: Lanes,
    output_lanes: Lanes,
}

/// The elements of one lane of the input that are equal.
#[derive(Default)]
struct Tie {
    /// Their row-major indices.
    members: Vec<usize>,
    /// The upstream values of the outputs that equal them.
    amounts: Vec<f64>,
}

impl<'a> Ranking<'a> {
    /// There is no ranking unless the kernel gave values of the right shape.
    fn of(query: &'a Query<'a>, shape_rule: ShapeRule) -> Option<Self> {
        let expected = shape_rule(query.call).ok()?;
        let values = (*query.outputs.first()?)?;
        if values.shape != expected[0].shape {
            return None;
        }
        Some(Self {
            query,
            input: query.input("input"),
            values,
            input_lanes: input_lanes(query.call),
            output_lanes: lanes_of(query.call, values.shape),
        })
    }

    fn x(&self, row: usize, position: usize) -> f64 {
        self.input.view().at(self.input_lanes.index(row, position))
    }

    /// The row-major indices of one lane of an output.
    fn outputs(&self, row: usize) -> impl Iterator<Item = usize> {
        (0..self.output_lanes.length).map(move |j| self.output_lanes.index(row, j))
    }

    /// Finds the lanes of values that hold the largest elements, or else the least, in any order.
    fn values_in_any_order(&self, largest: bool) -> Findings {
        let top = |mut values: Vec<f64>| -> Vec<u64> {
            values.sort_unstable_by(|a, b| compare(*a, *b));
            if largest {
                values.reverse();
            }
            values.truncate(self.output_lanes.length);
            values.into_iter().map(identity).collect()
        };
        let mut findings = Findings::default();
        for row in wrong_lanes(self.query, &self.output_lanes) {
            let picked = self.outputs(row).map(|output| self.values.at(output));
            let offered = (0..self.input_lanes.length).map(|j| self.x(row, j));
            if top(picked.collect()) == top(offered.collect()) {
                findings.valid.extend(self.outputs(row));
            }
        }
        findings
    }

    /// Examines the indices or the gradient, whichever is being judged.
    fn with_ties_in_any_order(&self) -> Findings {
        if self.query.tensor.is_output("indices") {
            self.indices()
        } else if let Some(upstream) = self.query.upstream_for("input") {
            self.gradient(upstream.view())
        } else {
            Findings::default()
        }
    }

    /// An index is valid if it points at its value, and no other index of its lane is the same.
    fn indices(&self) -> Findings {
        let indices = self.query.got;
        let mut findings = Findings::default();
        for row in wrong_lanes(self.query, &self.output_lanes) {
            let mut uses = BTreeMap::<u64, usize>::new();
            for output in self.outputs(row) {
                *uses.entry(indices.at(output).to_bits()).or_default() += 1;
            }
            for output in self.outputs(row) {
                let index = indices.at(output);
                let is_valid = (0.0..self.input_lanes.length as f64).contains(&index)
                    && uses[&index.to_bits()] == 1
                    && compare(self.x(row, index as usize), self.values.at(output)).is_eq();
                if is_valid {
                    findings.valid.insert(output);
                }
            }
        }
        findings
    }

    /// Equal elements may split the upstream values of the outputs that equal them.
    fn gradient(&self, upstream: View) -> Findings {
        let gradient = self.query.got;
        let mut findings = Findings::default();
        for row in wrong_lanes(self.query, &self.input_lanes) {
            for Tie { members, amounts } in self.ties(row, upstream).into_values() {
                let got: Vec<_> = members.iter().map(|&i| gradient.at(i)).collect();
                let is_valid = match got[..] {
                    [alone] => alone == amounts.iter().sum::<f64>(),
                    _ => is_split(gradient.dtype, got, amounts),
                };
                if is_valid {
                    findings.valid.extend(members);
                } else if members.len() > 1 {
                    findings.has_bad_split = true;
                }
            }
        }
        findings
    }

    /// The elements of a lane, grouped by their [`identity`].
    fn ties(&self, row: usize, upstream: View) -> BTreeMap<u64, Tie> {
        let mut ties = BTreeMap::<u64, Tie>::new();
        for j in 0..self.input_lanes.length {
            let tie = ties.entry(identity(self.x(row, j))).or_default();
            tie.members.push(self.input_lanes.index(row, j));
        }
        for output in self.outputs(row) {
            let tie = ties.entry(identity(self.values.at(output))).or_default();
            tie.amounts.push(upstream.at(output));
        }
        ties
    }
}
