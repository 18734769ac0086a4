//! A tensor seen as independent lanes along some of its axes, for reductions and scans.

use rayon::prelude::*;

use super::{Approx, Errors};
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
}

impl Lanes {
    /// `axes` must be sorted.
    pub fn new(sizes: &[usize], axes: &[usize]) -> Self {
        let others = (0..sizes.len()).filter(|axis| !axes.contains(axis));
        let order: Vec<_> = others.chain(axes.iter().copied()).collect();
        let pick = |from: &[usize]| order.iter().map(|&axis| from[axis]).collect::<Vec<_>>();
        let (moved, strides) = (pick(sizes), pick(&shape::strides(sizes)));
        let (outer, inner) = moved.split_at(sizes.len() - axes.len());
        let (count, length) = (numel(outer), numel(inner));
        Self { count, length, permuted: (!order.is_sorted()).then_some((moved, strides)) }
    }

    /// The row-major index of an element of a lane.
    #[inline(always)]
    pub fn index(&self, lane: usize, position: usize) -> usize {
        let index = lane * self.length + position;
        self.permuted
            .as_ref()
            .map_or(index, |(sizes, strides)| shape::locate(index, sizes, strides))
    }

    /// One result per lane.
    pub fn map<T: Send>(&self, result: impl Fn(usize) -> T + Sync + Send) -> Vec<T> {
        (0..self.count).into_par_iter().with_min_len(self.grain()).map(result).collect()
    }

    /// The errors of a tensor of the original shape, which `fill` computes lane by lane.
    pub fn errors(&self, fill: impl Fn(usize, &mut Lane) + Sync) -> Errors {
        let zeros = || vec![0.0; self.count * self.length];
        let (mut work, mut stored, size) = (zeros(), zeros(), self.length.max(1));
        let lanes = work.par_chunks_mut(size).zip(stored.par_chunks_mut(size)).enumerate();
        lanes
            .with_min_len(self.grain())
            .for_each(|(lane, (work, stored))| fill(lane, &mut Lane { work, stored }));
        let restore = |plane: Vec<f64>| match self.permuted {
            None => plane,
            Some(_) => {
                let mut restored = zeros();
                plane.iter().enumerate().for_each(|(i, &error)| restored[self.index(0, i)] = error);
                restored
            }
        };
        Errors::new(restore(work), restore(stored), self.length)
    }

    fn grain(&self) -> usize {
        (4096 / self.length.max(1)).max(1)
    }
}
