//! The input elements behind each output of a pool, and what every pool derives from them.

use std::collections::BTreeMap;

use rayon::prelude::*;

use crate::ops::bound::linear::Linear;
use crate::ops::bound::{Bounds, ModelContext, selection};
use crate::ops::kinks::{Accepted, Query, Share, share_among_ties};
use crate::protocol::CallError;
use crate::tensor::numel;

/// Evenly spaced positions on one axis.
#[derive(Debug, Clone, Copy)]
pub struct Span {
    pub first: usize,
    pub step: usize,
    pub count: usize,
}

impl Span {
    pub fn between(first: usize, end: usize) -> Self {
        Self {
            first,
            step: 1,
            count: end - first,
        }
    }

    fn positions(self) -> impl Iterator<Item = usize> {
        (0..self.count).map(move |tap| self.first + tap * self.step)
    }
}

pub struct Regions {
    input: Vec<usize>,
    /// By spatial axis, then by the position of the output on it.
    spans: Vec<Vec<Span>>,
}

impl Regions {
    pub fn new(input: &[usize], output: &[usize], span: impl Fn(usize, usize) -> Span) -> Self {
        let along = |axis: usize| (0..output[axis]).map(|at| span(axis, at)).collect();
        Self {
            input: input.to_vec(),
            spans: (0..input.len()).map(along).collect(),
        }
    }

    /// The number of outputs in a plane.
    fn cells(&self) -> usize {
        self.spans.iter().map(Vec::len).product()
    }

    /// The most elements in any one region.
    pub fn length(&self) -> usize {
        let longest = |spans: &Vec<Span>| spans.iter().map(|span| span.count).max().unwrap_or(0);
        self.spans.iter().map(longest).product()
    }

    /// The most regions that hold any one element.
    pub fn overlap(&self) -> usize {
        let along = |(spans, &size): (&Vec<Span>, &usize)| {
            let mut counts = vec![0; size];
            spans
                .iter()
                .flat_map(|span| span.positions())
                .for_each(|at| counts[at] += 1);
            counts.into_iter().max().unwrap_or(0)
        };
        self.spans.iter().zip(&self.input).map(along).product()
    }

    /// Replaces `members` with the row-major input indices in the region of an output index.
    pub fn members(&self, output: usize, members: &mut Vec<usize>) {
        let mut cells = self.cells();
        members.clear();
        members.push(output / cells);
        for (spans, size) in self.spans.iter().zip(&self.input) {
            cells /= spans.len();
            let (span, outer) = (spans[output / cells % spans.len()], members.len());
            for member in 0..outer {
                let start = members[member] * size;
                members.extend(span.positions().map(|at| start + at));
            }
            members.drain(..outer);
        }
    }

    pub fn average_model(&self, context: &mut ModelContext) -> Result<Bounds, CallError> {
        let (length, overlap) = (self.length(), Some(self.overlap()));
        let scales = &["divisor_override"];
        Linear {
            factors: &["input"],
            length,
            overlap,
            scales,
            ..Linear::default()
        }
        .model(context)
    }

    pub fn max_model(&self, context: &mut ModelContext) -> Result<Bounds, CallError> {
        let mut bounds = selection::model(context, self.overlap())?;
        if context.wants("input") {
            // A maximum that is NaN, or that ties with padding at -inf, has no derivative.
            let is_void = |peak: f64| peak.is_nan() || peak == f64::NEG_INFINITY;
            let (peaks, mut members) = (context.results.outputs[0].values(), Vec::new());
            for output in (0..peaks.len()).filter(|&output| is_void(peaks[output])) {
                let work = &mut bounds.grads.entry("input".into()).or_default().work;
                work.resize(context.call.first().len(), 0.0);
                self.members(output, &mut members);
                members.iter().for_each(|&member| work[member] = f64::NAN);
            }
        }
        if let Some(reach) = context.reach() {
            let (x, peaks) = (context.input("input"), context.results.outputs[0].values());
            let contested = |members: &mut Vec<usize>, output: usize| {
                self.members(output, members);
                let furthest = members.iter().map(|&i| reach(x.at(i))).fold(0.0, f64::max);
                let rivals = members
                    .iter()
                    .filter(|&&i| x.values[i] + reach(x.at(i)) + furthest >= peaks[output]);
                (rivals.count() > 1).then_some(output)
            };
            bounds.doubt = (0..peaks.len())
                .into_par_iter()
                .map_init(Vec::new, contested)
                .flatten()
                .collect();
        }
        Ok(bounds)
    }

    pub fn max_kinks(&self, query: &Query) -> Accepted {
        let (x, plane) = (query.input("input").view().to_values(), numel(&self.input));
        // Leaves in `members` those that equal the region's maximum, which is NaN if any is.
        let winners = |output: usize, members: &mut Vec<usize>| {
            self.members(output, members);
            let larger = |peak: f64, x: f64| if x > peak || x.is_nan() { x } else { peak };
            let peak = members
                .iter()
                .map(|&i| x[i])
                .fold(f64::NEG_INFINITY, larger);
            members.retain(|&i| x[i] == peak || x[i].is_nan());
        };
        let mut members = Vec::new();
        match query.tensor.as_str() {
            "indices" => Accepted::where_(query, |output| {
                winners(output, &mut members);
                members
                    .iter()
                    .any(|&i| (i % plane) as f64 == query.got.at(output))
            }),
            "grad.input" => self.share_gradient(query, winners),
            _ => Accepted::default(),
        }
    }

    /// Accepts a gradient that gives each upstream value to the elements that `winners` names.
    pub fn share_gradient(
        &self,
        query: &Query,
        winners: impl Fn(usize, &mut Vec<usize>) + Sync,
    ) -> Accepted {
        let Some(upstream) = query.upstream() else {
            return Accepted::default();
        };
        let (plane, cells) = (numel(&self.input), self.cells());
        let mut planes = BTreeMap::<usize, Vec<usize>>::new();
        query
            .wrong
            .iter()
            .for_each(|&i| planes.entry(i / plane).or_default().push(i));
        let judge = |(index, wrong): (usize, Vec<usize>)| {
            let share = |output: usize| {
                let mut members = Vec::new();
                winners(output, &mut members);
                Share {
                    amount: upstream.view().at(output),
                    members,
                }
            };
            let shares: Vec<_> = (index * cells..(index + 1) * cells).map(share).collect();
            share_among_ties(query, &shares, &wrong)
        };
        planes
            .into_par_iter()
            .map(judge)
            .reduce(Accepted::default, Accepted::join)
    }
}
