//! Turns a few random draws of a tensor's errors into an allowance for each element.
//!
//! Six draws often understate an element's deviation by half, and once in a million by ten times.
//! So each is raised to the level that like elements show.

use rayon::prelude::*;

use super::plane::size;
use super::texture;

/// The level of a row or a column, whose elements may share one error, is raised by at most this
/// factor.
const SHARED_BAD_LUCK: f64 = 2.5;
/// A shorter row or column has no level of its own.
const SHORTEST_LINE: usize = 8;
const SAMPLE: usize = 4096;
/// In choosing a form, no one element counts as raised by more than this factor.
const MOST_WASTE: f64 = 6.0;
/// Of many measured deviations, the largest is about this many times the true one.
const GOOD_LUCK: f64 = 2.0;

/// How deviations become allowances.
#[derive(Clone, Copy)]
pub struct Margin {
    /// An allowance is this many deviations.
    pub deviations: f64,
    /// An element's deviation is raised by at most this factor.
    pub bad_luck: f64,
}

/// How far the draws have moved each element of one tensor.
pub struct Spread {
    /// The root of the summed squares.
    roots: Vec<f64>,
    /// How many draws gave a number.
    counts: Vec<u8>,
}

impl Spread {
    pub fn new(len: usize) -> Self {
        Self {
            roots: vec![0.0; len],
            counts: vec![0; len],
        }
    }

    /// A movement that is not finite does not count: that draw has left the op's domain.
    pub fn add(&mut self, movement: impl Fn(usize) -> f64 + Sync) {
        let elements = self.roots.par_iter_mut().zip(&mut self.counts).enumerate();
        elements
            .with_min_len(SAMPLE)
            .for_each(|(index, (root, count))| {
                let moved = movement(index);
                if moved.is_finite() {
                    *root = hypot(*root, moved);
                    *count += 1;
                }
            });
    }

    /// The root mean square of each element's movements. It is NaN where no draw counted.
    pub fn deviations(mut self) -> Vec<f64> {
        for (root, &count) in self.roots.iter_mut().zip(&self.counts) {
            *root /= f64::from(count).sqrt();
        }
        self.roots
    }
}

fn hypot(a: f64, b: f64) -> f64 {
    let squares = a * a + b * b;
    if squares.is_normal() || b == 0.0 && a == 0.0 {
        squares.sqrt()
    } else {
        libm::hypot(a, b)
    }
}

/// Replaces each deviation by an allowance. `columns` is the size of the last axis.
///
/// Returns the form that the deviations have most nearly.
pub fn widen(deviations: &mut [f64], values: &[f64], columns: usize, margin: Margin) -> Form {
    let places = texture::sample(deviations.len(), SAMPLE, |index| index as f64);
    let mut places: Vec<_> = places.into_iter().map(|index| index as usize).collect();
    places.retain(|&index| is_measured(deviations[index]));
    let middle = median(places.iter().map(|&index| size(values[index])).collect());

    let forms = [Form::Absolute, Form::Relative, Form::Mixed(middle)];
    let fit = |form| Envelope::fit(form, deviations, values, columns, &places);
    let envelopes: Vec<_> = forms.into_par_iter().map(fit).collect();
    let tightest = envelopes.iter().min_by(|a, b| a.waste.total_cmp(&b.waste));
    let Some(envelope) = tightest else {
        return Form::Relative;
    };
    let rows = deviations.par_chunks_mut(columns).enumerate();
    rows.with_min_len(SAMPLE.div_ceil(columns))
        .for_each(|(row, deviations)| {
            for (column, deviation) in deviations.iter_mut().enumerate() {
                let value = values[row * columns + column];
                let level = envelope.level(row, column, value);
                let most = if was_always_zero(*deviation, value) {
                    f64::INFINITY
                } else {
                    margin.bad_luck
                };
                *deviation = margin.deviations * raised(*deviation, level, most);
            }
        });
    envelope.form
}

/// Two terms that nearly cancel can be rounded to one number in every draw. That says nothing of
/// the error where a kernel rounds them to two.
fn was_always_zero(deviation: f64, value: f64) -> bool {
    (deviation - value.abs()).abs() < 1e-9 * deviation
}

fn is_measured(deviation: f64) -> bool {
    deviation > 0.0 && deviation.is_finite()
}

fn raised(measured: f64, level: f64, most: f64) -> f64 {
    if level > measured {
        level.min(most * measured)
    } else {
        measured
    }
}

/// The median of the numbers that are above zero and finite, or 0 if there are none.
pub fn median(mut numbers: Vec<f64>) -> f64 {
    numbers.retain(|&number| is_measured(number));
    if numbers.is_empty() {
        return 0.0;
    }
    let middle = numbers.len() / 2;
    *numbers.select_nth_unstable_by(middle, f64::total_cmp).1
}

/// How an element's deviation may depend on its value.
#[derive(Clone, Copy, PartialEq)]
pub enum Form {
    /// Not at all, as in a sum of terms of both signs.
    Absolute,
    /// In proportion, as in a softmax.
    Relative,
    /// In proportion for values above this one.
    Mixed(f64),
}

impl Form {
    fn of(self, value: f64) -> f64 {
        match self {
            Self::Absolute => 1.0,
            Self::Relative => size(value),
            Self::Mixed(middle) => size(value) + middle,
        }
    }
}

/// A model of the deviations that nearly all of the true ones are below.
struct Envelope {
    form: Form,
    rows: Vec<f64>,
    columns: Vec<f64>,
    factor: f64,
    /// The sum of the logarithms of the factors by which it raises a sample.
    waste: f64,
}

impl Envelope {
    fn fit(
        form: Form,
        deviations: &[f64],
        values: &[f64],
        columns: usize,
        places: &[usize],
    ) -> Self {
        let rows = deviations.len() / columns;
        let mut envelope = Self {
            form,
            rows: Vec::new(),
            columns: Vec::new(),
            factor: 1.0,
            waste: 0.0,
        };
        let rest = |envelope: &Self, row: usize, column: usize| {
            let index = row * columns + column;
            deviations[index] / envelope.level(row, column, values[index])
        };
        if columns >= SHORTEST_LINE && rows > 1 {
            let mut means = Means::new(rows);
            for_each_place(rows, columns, |r, c| means.add(r, rest(&envelope, r, c)));
            envelope.rows = means.levels();
        }
        if rows >= SHORTEST_LINE && columns > 1 {
            let mut means = Means::new(columns);
            for_each_place(rows, columns, |r, c| means.add(c, rest(&envelope, r, c)));
            envelope.columns = means.levels();
        }

        let rest_at =
            |envelope: &Self, index: usize| rest(envelope, index / columns, index % columns);
        let mut ratios: Vec<_> = places.iter().map(|&at| rest_at(&envelope, at)).collect();
        ratios.sort_unstable_by(|a, b| b.total_cmp(a));
        let nearly_largest = ratios.get(ratios.len() / 1000).copied().unwrap_or(0.0);
        let middle = ratios.get(ratios.len() / 2).copied().unwrap_or(0.0);
        envelope.factor = middle.max(nearly_largest / GOOD_LUCK);
        let waste = |&at: &usize| libm::log(raised(1.0, 1.0 / rest_at(&envelope, at), MOST_WASTE));
        envelope.waste = places.iter().map(waste).sum();
        envelope
    }

    fn level(&self, row: usize, column: usize, value: f64) -> f64 {
        let of_row = self.rows.get(row).unwrap_or(&1.0);
        let of_column = self.columns.get(column).unwrap_or(&1.0);
        self.factor * of_row * of_column * self.form.of(value)
    }
}

fn for_each_place(rows: usize, columns: usize, mut visit: impl FnMut(usize, usize)) {
    for row in 0..rows {
        for column in 0..columns {
            visit(row, column);
        }
    }
}

/// The mean of each row or column.
struct Means {
    sums: Vec<f64>,
    counts: Vec<f64>,
}

impl Means {
    fn new(lines: usize) -> Self {
        Self {
            sums: vec![0.0; lines],
            counts: vec![0.0; lines],
        }
    }

    fn add(&mut self, line: usize, number: f64) {
        if is_measured(number) {
            self.sums[line] += number;
            self.counts[line] += 1.0;
        }
    }

    fn levels(mut self) -> Vec<f64> {
        for (sum, count) in self.sums.iter_mut().zip(self.counts) {
            *sum /= count.max(1.0);
        }
        let middle = median(self.sums.clone());
        for level in &mut self.sums {
            *level = raised(*level, middle, SHARED_BAD_LUCK);
        }
        self.sums
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::tensor::generate::Stream;

    const MARGIN: Margin = Margin {
        deviations: 10.0,
        bad_luck: 6.0,
    };
    const COLUMNS: usize = 200;
    const LEN: usize = 300 * COLUMNS;

    fn normal(seed: u64, index: usize) -> f64 {
        let part = |name| Stream::new(seed, name).signed(index);
        part("a") + part("b") + part("c")
    }

    /// The least and the median of the allowances, each in true deviations.
    fn allowances(truth: impl Fn(usize, f64) -> f64 + Sync) -> (f64, f64) {
        let values: Vec<_> = (0..LEN).map(|i| (3.0 * normal(99, i)).exp()).collect();
        let mut spread = Spread::new(LEN);
        for draw in 0..6 {
            spread.add(|i| truth(i, values[i]) * normal(draw, i));
        }
        let mut widened = spread.deviations();
        widen(&mut widened, &values, COLUMNS, MARGIN);
        let ratios: Vec<_> = (0..LEN).map(|i| widened[i] / truth(i, values[i])).collect();
        (
            ratios.iter().copied().fold(f64::MAX, f64::min),
            median(ratios),
        )
    }

    #[test]
    fn an_allowance_is_neither_unlucky_nor_loose_in_the_usual_shapes_of_error() {
        let by_row = |index: usize| libm::exp((index / COLUMNS) as f64 / 10.0);
        for (least, middle) in [
            allowances(|_, _| 3.0),
            allowances(|_, value| value),
            allowances(|index, _| by_row(index)),
        ] {
            assert!(least > 4.0 && middle < 16.0, "{least} {middle}");
        }
    }

    #[test]
    fn an_element_that_every_draw_cancelled_gets_the_level_of_the_others() {
        let mut deviations = [1.0, 1e-6, 1.0, 1e-6, 1.0, 1.0, 1.0];
        let values = [50.0, -1e-6, 0.5, 3e-6, 900.0, 7.0, 0.01];
        widen(&mut deviations, &values, 7, MARGIN);
        assert_eq!(deviations[1], deviations[0]);
        assert!(deviations[3] < 1e-4);
    }

    #[test]
    fn an_element_that_never_moved_gets_nothing() {
        let mut deviations = [1.0, 0.0, 1.0, f64::NAN];
        widen(&mut deviations, &[1.0; 4], 4, MARGIN);
        assert_eq!(deviations[..3], [10.0, 0.0, 10.0]);
        assert!(deviations[3].is_nan());
    }
}
