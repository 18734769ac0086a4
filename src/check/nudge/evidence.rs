//! Whether a tensor's errors stayed or changed between two runs.

use crate::tensor::View;

/// The most elements of a tensor that are looked at, and the most wrong ones besides.
pub const SAMPLED: usize = 1 << 18;
/// An element whose true value moved by more than this share says nothing, as the error of any
/// formula would move with it.
const MOST_MOVEMENT: f64 = 0.3;
/// An error has stayed if it moved by less than this share of itself. By chance, a fifth do.
const STAYED: f64 = 0.5;
/// The errors have changed if at most this share of them stayed.
const CHANGED_BELOW: f64 = 0.35;
/// The errors have stayed if at least this share of them did.
const STAYED_ABOVE: f64 = 0.8;
/// A part that stays is significant if it has this share of the errors' squares. Rounding alone
/// leaves about half of that: an accumulator always drops its smallest terms, and a truncation always
/// loses more of some values than of others.
const LASTING_SHARE: f64 = 0.2;
/// It must also be this many standard deviations beyond what chance gives.
const BEYOND_CHANCE: f64 = 3.0;
/// Fewer errors than this prove nothing.
const FEWEST: usize = 4;

#[derive(Debug, Clone, Copy, PartialEq)]
pub enum Finding {
    Changes,
    Stays,
    /// Something stays beneath errors that change.
    PartStays,
    Unclear,
}

#[derive(Clone, Copy)]
struct Element {
    truth: f64,
    error: f64,
}

/// Some elements of one tensor in one run. The same places are taken in every run.
#[derive(Clone, Default)]
pub struct Sample {
    /// These are spread over the whole tensor.
    spread: Vec<Element>,
    /// These were outside their tolerance on the case's own inputs.
    wrong: Vec<Element>,
}

impl Sample {
    pub fn of(got: View, expected: View, wrong: &[usize]) -> Self {
        // An odd step does not fall on the same few columns of every row.
        let step = (got.len() / SAMPLED) | 1;
        let element = |index| Element {
            truth: expected.at(index),
            error: got.at(index) - expected.at(index),
        };
        // The shape of a result may depend on the values of the inputs.
        let wrong = wrong.iter().copied().filter(|&index| index < got.len());
        Self {
            spread: (0..got.len()).step_by(step).map(element).collect(),
            wrong: wrong.map(element).collect(),
        }
    }

    fn finite(&self) -> impl Iterator<Item = &Element> {
        self.spread.iter().filter(|one| one.error.is_finite())
    }

    fn rms_error(&self) -> f64 {
        let squares: f64 = self.finite().map(|element| element.error.powi(2)).sum();
        (squares / self.finite().count().max(1) as f64).sqrt()
    }

    /// The factor by which the errors follow the true values.
    pub fn common_factor(&self) -> f64 {
        let along: f64 = self.finite().map(|one| one.error * one.truth).sum();
        let squares: f64 = self.finite().map(|one| one.truth.powi(2)).sum();
        if squares > 0.0 { along / squares } else { 0.0 }
    }

    /// Takes a common factor out of the errors.
    pub fn without(mut self, factor: f64) -> Self {
        for one in self.spread.iter_mut().chain(&mut self.wrong) {
            one.error -= factor * one.truth;
        }
        self
    }
}

/// What became of two kinds of error. The largest need not be the ones that fail: in a narrow dtype,
/// they are the last rounding of the largest results.
#[derive(Default)]
pub struct Evidence {
    larger: Count,
    wrong: Count,
    has_wrong: bool,
}

impl Evidence {
    pub fn add(&mut self, before: &Sample, after: &Sample) {
        if before.spread.len() != after.spread.len() {
            return;
        }
        // The smaller errors may be mere rounding beside a wrong formula.
        let least = 0.7 * before.rms_error();
        self.larger.add(&before.spread, &after.spread, least);
        self.wrong.add(&before.wrong, &after.wrong, 0.0);
        self.has_wrong |= !before.wrong.is_empty();
    }

    pub fn finding(&self) -> Finding {
        let larger = self.larger.finding();
        // A tensor may fail by its whole-tensor tests alone.
        if !self.has_wrong {
            return larger;
        }
        match (larger, self.wrong.finding()) {
            (Finding::Changes, Finding::Changes) => Finding::Changes,
            (Finding::Stays, _) | (_, Finding::Stays) => Finding::Stays,
            (Finding::PartStays, _) | (_, Finding::PartStays) => Finding::PartStays,
            _ => Finding::Unclear,
        }
    }
}

/// A count of the errors that could have changed, and of those that did not.
#[derive(Default)]
struct Count {
    compared: usize,
    stayed: usize,
    /// The sum of the first errors' squares.
    squares: f64,
    /// The sum of each first error times the second, in which only a part that stays adds up.
    products: f64,
    /// The sum of those products' squares, which is the variance of their sum by chance.
    variance: f64,
}

impl Count {
    /// Takes in the errors that were larger than `least`.
    fn add(&mut self, before: &[Element], after: &[Element], least: f64) {
        for (old, new) in before.iter().zip(after) {
            let movement = (new.truth - old.truth).abs();
            let has_moved = movement > 0.0 && movement < MOST_MOVEMENT * old.truth.abs();
            let product = old.error * new.error;
            if has_moved && old.error.abs() > least && product.is_finite() {
                self.compared += 1;
                if (new.error - old.error).abs() < STAYED * old.error.abs() {
                    self.stayed += 1;
                }
                self.squares += old.error.powi(2);
                self.products += product;
                self.variance += product.powi(2);
            }
        }
    }

    fn finding(&self) -> Finding {
        if self.compared < FEWEST {
            return Finding::Unclear;
        }
        let share = self.stayed as f64 / self.compared as f64;
        let has_lasting_part = self.products > LASTING_SHARE * self.squares
            && self.products > BEYOND_CHANCE * self.variance.sqrt();
        if share >= STAYED_ABOVE {
            Finding::Stays
        } else if has_lasting_part {
            Finding::PartStays
        } else if share <= CHANGED_BELOW {
            Finding::Changes
        } else {
            Finding::Unclear
        }
    }
}
