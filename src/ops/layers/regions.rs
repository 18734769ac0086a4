//! The input elements behind each output of a pool, and what every pool derives from them.

use std::collections::BTreeMap;
use std::hint::select_unpredictable;

use rayon::prelude::*;

use crate::ops::bound::linear::Linear;
use crate::ops::bound::{Bounds, ModelContext, Tensors, selection};
use crate::ops::kinks::{Accepted, Query, Share, share_among_ties};
use crate::protocol::CallError;
use crate::tensor::{Tensor, numel};

/// Evenly spaced positions on one axis.
#[derive(Debug, Clone, Copy)]
pub struct Span {
    pub first: usize,
    pub step: usize,
    pub count: usize,
}

impl Span {
    /// Every position from `first` up to `end`, which is excluded.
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

/// For each output of a plane, the region of the input's plane that it reads.
pub struct Regions {
    input: Vec<usize>,
    /// By spatial axis, then by the position of the output on it.
    spans: Vec<Vec<Span>>,
}

impl Regions {
    /// `span` gets an axis and the position of an output on it.
    pub fn new(input: &[usize], output: &[usize], span: impl Fn(usize, usize) -> Span) -> Self {
        let along = |axis: usize| (0..output[axis]).map(|at| span(axis, at)).collect();
        Self {
            input: input.to_vec(),
            spans: (0..input.len()).map(along).collect(),
        }
    }

    fn outputs_per_plane(&self) -> usize {
        self.spans.iter().map(Vec::len).product()
    }

    /// The most elements in any one region.
    fn length(&self) -> usize {
        let longest = |spans: &Vec<Span>| spans.iter().map(|span| span.count).max().unwrap_or(0);
        self.spans.iter().map(longest).product()
    }

    /// The most regions that hold any one element.
    pub fn overlap(&self) -> usize {
        let mut overlap = 1;
        for (spans, &size) in self.spans.iter().zip(&self.input) {
            let mut counts = vec![0; size];
            for position in spans.iter().flat_map(|span| span.positions()) {
                counts[position] += 1;
            }
            overlap *= counts.into_iter().max().unwrap_or(0);
        }
        overlap
    }

    /// Replaces `members` with the row-major input indices in the region of an output index.
    pub fn members(&self, output: usize, members: &mut Vec<usize>) {
        let mut output_stride = self.outputs_per_plane();
        members.clear();
        members.push(output / output_stride);
        // Each axis in turn replaces every index so far with those of its span.
        for (spans, size) in self.spans.iter().zip(&self.input) {
            output_stride /= spans.len();
            let span = spans[output / output_stride % spans.len()];
            let outer_count = members.len();
            for member in 0..outer_count {
                let start = members[member] * size;
                members.extend(span.positions().map(|position| start + position));
            }
            members.drain(..outer_count);
        }
    }

    /// The error model of an average. `scales` names the op's attribute, if it has one, that
    /// replaces the divisor.
    pub fn average_model(
        &self,
        context: &mut ModelContext,
        scales: &'static [&'static str],
    ) -> Result<Bounds, CallError> {
        let linear = Linear {
            factors: &["input"],
            length: self.length(),
            overlap: Some(self.overlap()),
            scales,
            ..Linear::default()
        };
        linear.model(context)
    }

    /// The error model of a maximum.
    pub fn max_model(&self, context: &mut ModelContext) -> Result<Bounds, CallError> {
        let overlap = self.overlap();
        let sizes = (overlap > 1)
            .then(|| self.upstream_sizes(context))
            .flatten();
        let mut bounds = selection::model_given(context, overlap, sizes)?;
        if context.wants("input") {
            self.waive_undefined_gradients(context, &mut bounds);
        }
        bounds.doubt = self.contested_maxima(context);
        Ok(bounds)
    }

    /// The summed sizes of the upstream values that reach each element of the input. It is `None`
    /// unless the reference gives each value to the first of its region's maxima.
    fn upstream_sizes(&self, context: &ModelContext) -> Option<Tensors> {
        let upstream = context
            .upstream
            .filter(|upstream| upstream.len() > 0)?
            .values();
        let grad = context.results.grads.get("input")?;
        let expected = grad.values();
        let x = context.input("input").values;
        let peaks = context.results.outputs[0].values();
        let plane_size = numel(&self.input).max(1);
        let count = self.outputs_per_plane();
        let mut sizes = vec![0.0; x.len()];
        let add_plane = |(plane, sizes): (usize, &mut [f64])| {
            let inputs = plane * plane_size..(plane + 1) * plane_size;
            let outputs = plane * count..(plane + 1) * count;
            let winners = self.first_maxima(&x[inputs.clone()], &peaks[outputs.clone()])?;
            let mut unexplained = expected[inputs].to_vec();
            for (winner, value) in winners.into_iter().zip(&upstream[outputs]) {
                unexplained[winner] -= value;
                sizes[winner] += value.abs();
            }
            let mut pairs = unexplained.iter().zip(sizes);
            let agrees = pairs.all(|(rest, size)| rest.abs() <= 1e-12 * *size);
            agrees.then_some(())
        };
        let planes = sizes.par_chunks_mut(plane_size).enumerate();
        planes.try_for_each(add_plane)?;
        let sizes = Tensor::from_values(&grad.shape, sizes);
        Some(Tensors::from([("input".into(), sizes)]))
    }

    /// For each region of one plane, its first element that equals its peak, if each has one.
    fn first_maxima(&self, x: &[f64], peaks: &[f64]) -> Option<Vec<usize>> {
        let (across, outer_spans) = self.spans.split_last()?;
        let (width, outer_input) = self.input.split_last()?;
        let outer = Self {
            input: outer_input.to_vec(),
            spans: outer_spans.to_vec(),
        };
        let mut winners = vec![usize::MAX; peaks.len()];
        let mut input_rows = Vec::new();
        let rows = winners
            .chunks_mut(across.len())
            .zip(peaks.chunks(across.len()));
        for (row, (winners, peaks)) in rows.enumerate() {
            outer.members(row, &mut input_rows);
            for start in input_rows.iter().map(|input_row| input_row * width) {
                for ((winner, &peak), span) in winners.iter_mut().zip(peaks).zip(across) {
                    for index in span.positions().map(|position| start + position) {
                        // A branch here would be mispredicted for every region.
                        let candidate = select_unpredictable(x[index] == peak, index, usize::MAX);
                        *winner = candidate.min(*winner);
                    }
                }
            }
        }
        (!winners.contains(&usize::MAX)).then_some(winners)
    }

    /// A maximum that is NaN, or that ties with padding at -inf, has no derivative.
    fn waive_undefined_gradients(&self, context: &ModelContext, bounds: &mut Bounds) {
        let mut members = Vec::new();
        for (output, &peak) in context.results.outputs[0].values().iter().enumerate() {
            if peak.is_nan() || peak == f64::NEG_INFINITY {
                let work = &mut bounds.grads.entry("input".into()).or_default().work;
                work.resize(context.call.first().len(), 0.0);
                self.members(output, &mut members);
                for &member in &members {
                    work[member] = f64::NAN;
                }
            }
        }
    }

    /// In a chain, the outputs at which rounding may make another element the maximum.
    fn contested_maxima(&self, context: &ModelContext) -> Vec<usize> {
        let Some(reach) = context.reach() else {
            return Vec::new();
        };
        let x = context.input("input");
        let peaks = context.results.outputs[0].values();
        let contested = |members: &mut Vec<usize>, output: usize| {
            self.members(output, members);
            let furthest = members.iter().map(|&i| reach(x.at(i))).fold(0.0, f64::max);
            let may_win = |i: usize| x.values[i] + reach(x.at(i)) + furthest >= peaks[output];
            let rivals = members.iter().filter(|&&i| may_win(i)).count();
            (rivals > 1).then_some(output)
        };
        (0..peaks.len())
            .into_par_iter()
            .map_init(Vec::new, contested)
            .flatten()
            .collect()
    }

    /// Among tied maxima, any index is right, and so is any split of the gradient.
    pub fn max_kinks(&self, query: &Query) -> Accepted {
        let x = query.input("input").view().to_values();
        // Leaves in `members` those that equal the region's maximum, which is NaN if any is.
        let winners = |output: usize, members: &mut Vec<usize>| {
            self.members(output, members);
            let mut peak = f64::NEG_INFINITY;
            for &i in members.iter() {
                if x[i] > peak || x[i].is_nan() {
                    peak = x[i];
                }
            }
            members.retain(|&i| x[i] == peak || x[i].is_nan());
        };
        if query.tensor.is_gradient_of("input") {
            return self.share_gradient(query, winners);
        }
        if !query.tensor.is_output("indices") {
            return Accepted::default();
        }
        let plane_size = numel(&self.input);
        let mut members = Vec::new();
        Accepted::where_(query, |output| {
            winners(output, &mut members);
            let index = query.got.at(output);
            members.iter().any(|&i| (i % plane_size) as f64 == index)
        })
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
        let plane_size = numel(&self.input);
        let mut wrong_by_plane = BTreeMap::<usize, Vec<usize>>::new();
        for &i in query.wrong {
            wrong_by_plane.entry(i / plane_size).or_default().push(i);
        }
        let share = |output: usize| {
            let mut members = Vec::new();
            winners(output, &mut members);
            Share {
                amount: upstream.view().at(output),
                members,
            }
        };
        let count = self.outputs_per_plane();
        let judge_plane = |(plane, wrong): (usize, Vec<usize>)| {
            let shares: Vec<_> = (plane * count..(plane + 1) * count).map(share).collect();
            share_among_ties(query, &shares, &wrong)
        };
        wrong_by_plane
            .into_par_iter()
            .map(judge_plane)
            .reduce(Accepted::default, Accepted::join)
    }
}
