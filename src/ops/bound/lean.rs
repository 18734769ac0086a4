//! Adds up errors over parts of a tensor, to see those that are small but all go one way.
//!
//! The parts are the whole, each row, each slice along an axis, and each axis's last partial tile.
//! Tracing a reference measures how far rounding alone leans in each kind of part. The judge holds
//! a kernel's errors against that.

use std::ops::{AddAssign, Range};

use serde::{Deserialize, Serialize};

/// A part with fewer elements than this shows no more than its elements do.
const FEWEST: usize = 8;
/// Along a longer axis, only the slices of the tail are looked at.
const MOST_SLICES: usize = 1 << 16;
const TILES: [usize; 6] = [8, 16, 32, 64, 128, LARGEST_TILE];
const LARGEST_TILE: usize = 256;

/// The way that errors may lean.
#[derive(Debug, Clone, Copy, PartialEq)]
pub enum Direction {
    /// With the true values, as if those were multiplied by a constant.
    Factor,
    /// Up or down, as if a constant were added.
    Offset,
}

impl Direction {
    pub const BOTH: [Self; 2] = [Self::Factor, Self::Offset];
}

#[derive(Debug, Clone, PartialEq)]
pub enum Part {
    Whole,
    /// All of the last axis, by the row-major index among the other axes.
    Row(usize),
    /// Some indices of one axis.
    Slices {
        axis: usize,
        indices: Range<usize>,
    },
}

/// The deviation of [`Sums::score`] that rounding causes, by the kind of part and the direction.
#[derive(Debug, Default, Clone, Copy, PartialEq, Serialize, Deserialize)]
pub struct Chance {
    whole: [f64; 2],
    rows: [f64; 2],
    columns: [f64; 2],
    slices: [f64; 2],
    tails: [f64; 2],
}

impl Chance {
    /// A few draws may happen to lean less than independent errors of this deviation do.
    pub fn at_least(self, deviation: f64) -> Self {
        let raise = |both: [f64; 2]| both.map(|measured| measured.max(deviation).min(f64::MAX));
        Self {
            whole: raise(self.whole),
            rows: raise(self.rows),
            columns: raise(self.columns),
            slices: raise(self.slices),
            tails: raise(self.tails),
        }
    }

    /// The figure for a part of a tensor with this many axes.
    pub fn of(&mut self, part: &Part, rank: usize, direction: Direction) -> &mut f64 {
        let both = match part {
            Part::Whole => &mut self.whole,
            Part::Row(_) => &mut self.rows,
            Part::Slices { indices, .. } if indices.len() > 1 => &mut self.tails,
            Part::Slices { axis, .. } if axis + 1 == rank => &mut self.columns,
            Part::Slices { .. } => &mut self.slices,
        };
        &mut both[direction as usize]
    }
}

/// One element, with its errors in `N` runs.
pub struct Term<const N: usize> {
    pub value: f64,
    /// An element whose tolerance is 0 or not finite takes no part.
    pub tolerance: f64,
    /// The error that a sound kernel may have in the same direction in every element.
    pub systematic: f64,
    pub errors: [f64; N],
}

/// The sums over a part, for one direction. Errors are counted in tolerances.
#[derive(Clone, Copy)]
pub struct Sums<const N: usize> {
    /// The squares of the direction's components.
    squares: f64,
    /// What an error of one unit along the direction would add to each of `along`.
    response: f64,
    systematic: f64,
    along: [f64; N],
}

impl<const N: usize> Sums<N> {
    const ZERO: Self = Self {
        squares: 0.0,
        response: 0.0,
        systematic: 0.0,
        along: [0.0; N],
    };

    /// How far the errors of a run lean. For independent errors, it has their own deviation.
    pub fn score(&self, run: usize) -> f64 {
        self.along[run] / self.squares.sqrt()
    }

    /// The score that the terms' systematic errors can have.
    pub fn systematic_score(&self) -> f64 {
        self.systematic / self.squares.sqrt()
    }

    /// The relative error, or the offset, that has this score.
    pub fn error_with_score(&self, score: f64) -> f64 {
        score * self.squares.sqrt() / self.response
    }
}

#[derive(Clone, Copy)]
struct Totals<const N: usize> {
    count: usize,
    sums: [Sums<N>; 2],
}

impl<const N: usize> Totals<N> {
    const ZERO: Self = Self {
        count: 0,
        sums: [Sums::ZERO; 2],
    };

    #[inline(always)]
    fn of(term: &Term<N>) -> Self {
        let weight = 1.0 / term.tolerance;
        let value = term.value * weight;
        if !weight.is_normal() || !value.is_finite() {
            return Self::ZERO;
        }
        let sums = |component: f64, unit_error: f64| Sums {
            squares: component * component,
            response: component * unit_error,
            systematic: component.abs() * term.systematic * weight,
            along: term.errors.map(|error| component * error * weight),
        };
        Self {
            count: 1,
            sums: [sums(value, value), sums(1.0, weight)],
        }
    }
}

impl<const N: usize> AddAssign for Totals<N> {
    #[inline(always)]
    fn add_assign(&mut self, other: Self) {
        self.count += other.count;
        for (sums, more) in self.sums.iter_mut().zip(other.sums) {
            sums.squares += more.squares;
            sums.response += more.response;
            sums.systematic += more.systematic;
            for (along, more) in sums.along.iter_mut().zip(more.along) {
                *along += more;
            }
        }
    }
}

/// The totals of the slices along one axis, from the index `first` on.
struct Axis<const N: usize> {
    first: usize,
    slices: Vec<Totals<N>>,
}

impl<const N: usize> Axis<N> {
    fn new(size: usize, len: usize) -> Self {
        let has_useful_slices = len >= FEWEST * size && size <= MOST_SLICES;
        let first = if has_useful_slices {
            0
        } else {
            size.saturating_sub(LARGEST_TILE)
        };
        Self {
            first,
            slices: vec![Totals::ZERO; size - first],
        }
    }

    fn size(&self) -> usize {
        self.first + self.slices.len()
    }

    #[inline(always)]
    fn add(&mut self, index: usize, totals: Totals<N>) {
        if index >= self.first {
            self.slices[index - self.first] += totals;
        }
    }

    /// Each single index, and the indices of each last partial tile.
    fn parts(&self) -> impl Iterator<Item = Range<usize>> {
        let size = self.size();
        let singles = (self.first..size).map(|index| index..index + 1);
        let tails = TILES.into_iter().map(move |tile| size - size % tile..size);
        let tails = tails.filter(|tail| tail.len() > 1);
        singles.chain(tails).filter(move |part| part.len() < size)
    }
}

/// Takes a tensor's elements in row-major order, and gives `visit` the sums of each part.
pub struct Parts<const N: usize, V> {
    visit: V,
    leading: Vec<Axis<N>>,
    last: Axis<N>,
    whole: Totals<N>,
    /// The row that is being filled, its index, and the index of its next element.
    totals: Totals<N>,
    row: usize,
    column: usize,
    has_several_rows: bool,
}

impl<const N: usize, V: FnMut(&Part, Direction, &Sums<N>)> Parts<N, V> {
    pub fn new(shape: &[usize], visit: V) -> Self {
        let len: usize = shape.iter().product();
        let (&columns, leading) = shape.split_last().unwrap_or((&1, &[]));
        Self {
            visit,
            leading: leading.iter().map(|&size| Axis::new(size, len)).collect(),
            last: Axis::new(columns, len),
            whole: Totals::ZERO,
            totals: Totals::ZERO,
            row: 0,
            column: 0,
            has_several_rows: len > columns,
        }
    }

    #[inline(always)]
    pub fn add(&mut self, term: &Term<N>) {
        let totals = Totals::of(term);
        self.totals += totals;
        self.last.add(self.column, totals);
        self.column += 1;
        if self.column == self.last.size() {
            self.finish_row();
        }
    }

    fn finish_row(&mut self) {
        let totals = std::mem::replace(&mut self.totals, Totals::ZERO);
        if self.has_several_rows {
            report(&mut self.visit, &Part::Row(self.row), &totals);
        }
        self.whole += totals;
        let mut rest = self.row;
        for axis in self.leading.iter_mut().rev() {
            axis.add(rest % axis.size(), totals);
            rest /= axis.size();
        }
        self.row += 1;
        self.column = 0;
    }

    pub fn finish(mut self) {
        for (axis, slices) in self.leading.iter().chain([&self.last]).enumerate() {
            for indices in slices.parts() {
                let mut totals = Totals::ZERO;
                for index in indices.clone() {
                    totals += slices.slices[index - slices.first];
                }
                report(&mut self.visit, &Part::Slices { axis, indices }, &totals);
            }
        }
        report(&mut self.visit, &Part::Whole, &self.whole);
    }
}

fn report<const N: usize>(
    visit: &mut impl FnMut(&Part, Direction, &Sums<N>),
    part: &Part,
    totals: &Totals<N>,
) {
    for (direction, sums) in Direction::BOTH.into_iter().zip(&totals.sums) {
        if totals.count >= FEWEST && sums.squares.is_normal() {
            visit(part, direction, sums);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The parts in which every element is 1% too large, if those that are `wrong` are.
    fn parts_that_are_off(shape: &[usize], wrong: impl Fn(usize) -> bool) -> Vec<Part> {
        let mut found = Vec::new();
        let mut parts = Parts::new(shape, |part: &Part, direction, sums: &Sums<1>| {
            let factor = sums.error_with_score(sums.score(0));
            if direction == Direction::Factor && (factor - 0.01).abs() < 1e-9 {
                found.push(part.clone());
            }
        });
        for index in 0..shape.iter().product() {
            let value = 1.0 + index as f64;
            parts.add(&Term {
                value,
                tolerance: value,
                systematic: 0.0,
                errors: [if wrong(index) { 0.01 * value } else { 0.0 }],
            });
        }
        parts.finish();
        found
    }

    #[test]
    fn a_row_a_column_and_a_tail_are_each_a_part() {
        let slices = |axis, indices| Part::Slices { axis, indices };
        let shape = [3, 4, 20];
        assert_eq!(parts_that_are_off(&shape, |i| i / 20 == 5), [Part::Row(5)]);
        assert_eq!(
            parts_that_are_off(&shape, |i| i % 20 == 7),
            [slices(2, 7..8)]
        );
        assert!(parts_that_are_off(&shape, |i| i / 20 % 4 == 1).contains(&slices(1, 1..2)));
        assert_eq!(
            parts_that_are_off(&[1034], |i| i >= 1024)[0],
            slices(0, 1024..1034)
        );
    }
}
