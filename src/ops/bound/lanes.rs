//! A tensor seen as independent lanes along some of its axes, for reductions and scans.

use std::borrow::Cow;
use std::ops::Range;

use rayon::prelude::*;

use super::sum::{Sum, exact_at};
use super::{Approx, Arith, Errors, Operand, texture};
use crate::tensor::{numel, shape};

/// Each lane holds the elements that differ only along the chosen axes, such as a row of a softmax.
pub struct Lanes {
    pub count: usize,
    /// The number of elements in a lane.
    pub length: usize,
    /// `None` if the lanes' axes are last already, so that each lane is contiguous.
    permuted: Option<Permuted>,
}

/// A tensor's axes, with those of the lanes moved last.
struct Permuted {
    sizes: Vec<usize>,
    strides: Vec<usize>,
}

/// Receives the errors of a lane's elements, in order.
pub struct Lane<'a> {
    work: &'a mut [f64],
    stored: &'a mut [f64],
}

impl Lane<'_> {
    #[inline(always)]
    pub fn set(&mut self, position: usize, element: Approx) {
        self.work[position] = element.work;
        self.stored[position] = element.storage();
    }

    #[inline(always)]
    pub fn fill(&mut self, element: impl Fn(usize) -> Approx) {
        for (position, (work, stored)) in self.work.iter_mut().zip(&mut *self.stored).enumerate() {
            let element = element(position);
            *work = element.work;
            *stored = element.storage();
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
            for j in part {
                self.set(j, element(a.at(j), b.at(j)));
            }
            return;
        }
        let work = &mut self.work[part.clone()];
        let stored = &mut self.stored[part.clone()];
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
        let element = element(Approx::exact(a), Approx::exact(b));
        *work = element.work;
        *stored = element.storage();
    }
}

/// The elements of one lane of an operand, side by side.
pub struct Elements<'a> {
    pub values: Cow<'a, [f64]>,
    /// The errors that they already carry.
    errors: Option<Errors>,
}

impl Elements<'_> {
    pub fn exact(values: Vec<f64>) -> Self {
        let values = values.into();
        let errors = None;
        Self { values, errors }
    }

    pub fn are_exact(&self) -> bool {
        self.errors.is_none()
    }

    #[inline(always)]
    pub fn at(&self, position: usize) -> Approx {
        let mut element = Approx::exact(self.values[position]);
        if let Some(errors) = &self.errors {
            element.work = errors.work[position];
            element.noise = errors.stored[position];
        }
        element
    }
}

/// A part of some lanes, whose elements make the terms of a sum. Where those are exact, as they are
/// outside a chain, the sum runs on vectors.
pub struct Terms<'a, const N: usize> {
    pub lanes: [&'a Elements<'a>; N],
    pub part: Range<usize>,
}

impl<const N: usize> Terms<'_, N> {
    /// As [`Sum::of`].
    #[inline(always)]
    pub fn added(&self, term: impl Fn([Approx; N]) -> Approx + Copy) -> Sum {
        match self.exact_values() {
            Some(operands) => Sum::of_exact(operands, term),
            None => Sum::of(self.part.len(), |j| term(self.at(j))),
        }
    }

    /// As [`Arith::sum`].
    #[inline(always)]
    pub fn sum(&self, arith: Arith, term: impl Fn([Approx; N]) -> Approx + Copy) -> Approx {
        let count = self.part.len();
        let Some(operands) = self.exact_values() else {
            return arith.sum(count, |j| term(self.at(j)));
        };
        let sum = Sum::of_exact(operands, term);
        let (alike, bias) = texture::of_terms(
            count,
            sum.peak,
            #[inline(always)]
            move |j| term(exact_at(operands, j)).value,
        );
        sum.total(arith, alike, bias)
    }

    fn at(&self, index: usize) -> [Approx; N] {
        self.lanes.map(|lane| lane.at(self.part.start + index))
    }

    #[inline(always)]
    fn exact_values(&self) -> Option<[&[f64]; N]> {
        let are_exact = self.lanes.iter().all(|lane| lane.are_exact());
        are_exact.then(|| self.lanes.map(|lane| &lane.values[self.part.clone()]))
    }
}

impl Lanes {
    /// The lanes along `axes`, which must be sorted, of a tensor with these sizes.
    pub fn new(sizes: &[usize], axes: &[usize]) -> Self {
        let others = (0..sizes.len()).filter(|axis| !axes.contains(axis));
        let order: Vec<_> = others.chain(axes.iter().copied()).collect();
        let reorder = |by_axis: &[usize]| order.iter().map(|&axis| by_axis[axis]).collect();
        let permuted = Permuted {
            sizes: reorder(sizes),
            strides: reorder(&shape::strides(sizes)),
        };
        let (outer, inner) = permuted.sizes.split_at(sizes.len() - axes.len());
        Self {
            count: numel(outer),
            length: numel(inner),
            permuted: (!order.is_sorted()).then_some(permuted),
        }
    }

    /// The row-major index of an element of a lane.
    #[inline(always)]
    pub fn index(&self, lane: usize, position: usize) -> usize {
        let index = lane * self.length + position;
        match &self.permuted {
            Some(permuted) => shape::locate(index, &permuted.sizes, &permuted.strides),
            None => index,
        }
    }

    /// One lane of an operand, for a model that reads its elements several times.
    pub fn read<'a>(&self, operand: &'a Operand, lane: usize) -> Elements<'a> {
        let gather = |from: &[f64]| -> Vec<f64> {
            let at = |position| from.get(self.index(lane, position)).copied().unwrap_or(0.0);
            (0..self.length).map(at).collect()
        };
        let values = match self.permuted {
            None => Cow::Borrowed(&operand.values[lane * self.length..][..self.length]),
            Some(_) => Cow::Owned(gather(&operand.values)),
        };
        let errors = operand.errors.map(|errors| Errors {
            work: gather(&errors.work),
            stored: gather(&errors.stored),
            extra: Vec::new(),
            traits: errors.traits,
        });
        Elements { values, errors }
    }

    /// Computes one result per lane, in parallel.
    pub fn map<T: Send>(&self, result: impl Fn(usize) -> T + Sync + Send) -> Vec<T> {
        (0..self.count)
            .into_par_iter()
            .with_min_len(self.lanes_per_task())
            .map(result)
            .collect()
    }

    /// The errors of a tensor of the original shape, which `fill` computes lane by lane.
    pub fn errors(&self, fill: impl Fn(usize, &mut Lane) + Sync) -> Errors {
        let mut work = vec![0.0; self.count * self.length];
        let mut stored = vec![0.0; self.count * self.length];
        let length = self.length.max(1);
        work.par_chunks_mut(length)
            .zip(stored.par_chunks_mut(length))
            .enumerate()
            .with_min_len(self.lanes_per_task())
            .for_each(|(lane, (work, stored))| fill(lane, &mut Lane { work, stored }));
        Errors::new(self.row_major(work), self.row_major(stored), self.length)
    }

    /// Puts a plane that is laid out lane after lane back into the tensor's order.
    fn row_major(&self, plane: Vec<f64>) -> Vec<f64> {
        if self.permuted.is_none() {
            return plane;
        }
        let mut restored = vec![0.0; plane.len()];
        for (i, error) in plane.into_iter().enumerate() {
            restored[self.index(0, i)] = error;
        }
        restored
    }

    fn lanes_per_task(&self) -> usize {
        (4096 / self.length.max(1)).max(1)
    }
}
