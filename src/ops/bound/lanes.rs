//! A tensor seen as independent lanes along some of its axes, for reductions and scans.

use std::borrow::Cow;
use std::ops::Range;

use rayon::prelude::*;

use super::{Approx, Errors, Operand};
use crate::tensor::{numel, shape};

pub struct Lanes {
    pub count: usize,
    pub length: usize,
    /// The shape and strides with the lanes' axes moved last, unless they are last already.
    permuted: Option<(Vec<usize>, Vec<usize>)>,
}

/// Receives the errors of a lane's elements, in order.
pub struct Lane<'a> {
    work: &'a mut [f64],
    stored: &'a mut [f64],
}

impl Lane<'_> {
    #[inline(always)]
    pub fn set(&mut self, position: usize, element: Approx) {
        (self.work[position], self.stored[position]) = element.planes();
    }

    #[inline(always)]
    pub fn fill(&mut self, element: impl Fn(usize) -> Approx) {
        for (position, (work, stored)) in self.work.iter_mut().zip(&mut *self.stored).enumerate() {
            (*work, *stored) = element(position).planes();
        }
    }

    /// Fills `part` with a function of the elements of two lanes. Where those are exact, as they
    /// are outside a chain, it runs on vectors.
    #[inline(always)]
    pub fn combine(
        &mut self,
        part: Range<usize>,
        [a, b]: [&Elements; 2],
        element: impl Fn(Approx, Approx) -> Approx,
    ) {
        if !(a.are_exact() && b.are_exact()) {
            return part.for_each(|j| self.set(j, element(a.at(j), b.at(j))));
        }
        let (work, stored) = (&mut self.work[part.clone()], &mut self.stored[part.clone()]);
        on_vectors(
            &a.values[part.clone()],
            &b.values[part],
            work,
            stored,
            element,
        );
    }
}

#[multiversion::multiversion(targets("x86_64+avx2"))]
fn on_vectors<F: Fn(Approx, Approx) -> Approx>(
    a: &[f64],
    b: &[f64],
    work: &mut [f64],
    stored: &mut [f64],
    element: F,
) {
    for (((work, stored), &a), &b) in work.iter_mut().zip(stored).zip(a).zip(b) {
        (*work, *stored) = element(Approx::exact(a), Approx::exact(b)).planes();
    }
}

/// The elements of one lane of an operand, side by side.
pub struct Elements<'a> {
    pub values: Cow<'a, [f64]>,
    /// The two planes of the errors that they already carry.
    errors: Option<[Vec<f64>; 2]>,
}

impl Elements<'_> {
    pub fn are_exact(&self) -> bool {
        self.errors.is_none()
    }

    #[inline(always)]
    pub fn at(&self, position: usize) -> Approx {
        let (work, noise) = self.errors.as_ref().map_or((0.0, 0.0), |[work, stored]| {
            (work[position], stored[position])
        });
        Approx {
            value: self.values[position],
            work,
            shared: 0.0,
            noise,
        }
    }
}

impl Lanes {
    pub fn read<'a>(&self, of: &'a Operand, lane: usize) -> Elements<'a> {
        let gather = |from: &[f64]| {
            let at = |position| from.get(self.index(lane, position)).copied().unwrap_or(0.0);
            (0..self.length).map(at).collect::<Vec<_>>()
        };
        let values = match self.permuted {
            None => Cow::Borrowed(&of.values[lane * self.length..][..self.length]),
            Some(_) => Cow::Owned(gather(&of.values)),
        };
        Elements {
            values,
            errors: of
                .errors
                .map(|own| [gather(&own.work), gather(&own.stored)]),
        }
    }

    /// `axes` must be sorted.
    pub fn new(sizes: &[usize], axes: &[usize]) -> Self {
        let others = (0..sizes.len()).filter(|axis| !axes.contains(axis));
        let order: Vec<_> = others.chain(axes.iter().copied()).collect();
        let pick = |from: &[usize]| order.iter().map(|&axis| from[axis]).collect::<Vec<_>>();
        let (moved, strides) = (pick(sizes), pick(&shape::strides(sizes)));
        let (outer, inner) = moved.split_at(sizes.len() - axes.len());
        let (count, length) = (numel(outer), numel(inner));
        Self {
            count,
            length,
            permuted: (!order.is_sorted()).then_some((moved, strides)),
        }
    }

    /// The row-major index of an element of a lane.
    #[inline(always)]
    pub fn index(&self, lane: usize, position: usize) -> usize {
        let index = lane * self.length + position;
        self.permuted.as_ref().map_or(index, |(sizes, strides)| {
            shape::locate(index, sizes, strides)
        })
    }

    /// One result per lane.
    pub fn map<T: Send>(&self, result: impl Fn(usize) -> T + Sync + Send) -> Vec<T> {
        (0..self.count)
            .into_par_iter()
            .with_min_len(self.grain())
            .map(result)
            .collect()
    }

    /// The errors of a tensor of the original shape, which `fill` computes lane by lane.
    pub fn errors(&self, fill: impl Fn(usize, &mut Lane) + Sync) -> Errors {
        let zeros = || vec![0.0; self.count * self.length];
        let (mut work, mut stored, size) = (zeros(), zeros(), self.length.max(1));
        let lanes = work
            .par_chunks_mut(size)
            .zip(stored.par_chunks_mut(size))
            .enumerate();
        lanes
            .with_min_len(self.grain())
            .for_each(|(lane, (work, stored))| fill(lane, &mut Lane { work, stored }));
        let restore = |plane: Vec<f64>| match self.permuted {
            None => plane,
            Some(_) => {
                let mut restored = zeros();
                plane
                    .iter()
                    .enumerate()
                    .for_each(|(i, &error)| restored[self.index(0, i)] = error);
                restored
            }
        };
        Errors::new(restore(work), restore(stored), self.length)
    }

    fn grain(&self) -> usize {
        (4096 / self.length.max(1)).max(1)
    }
}
