//! Whether a tensor's errors stayed or changed between two runs.

use crate::judge::Suspect;
use crate::tensor::View;

/// The most elements of a tensor that are looked at.
const SAMPLED: usize = 1 << 18;
/// An element whose true value moved by more than this share says nothing, as the error of any
/// formula would move with it.
const MOST_MOVEMENT: f64 = 0.3;
/// An error has stayed if it moved by less than this share of itself. By chance, a fifth do.
const STAYED: f64 = 0.5;
/// The errors have changed if at most this share of them stayed.
const CHANGED_BELOW: f64 = 0.35;
/// The errors have stayed if at least this share of them did.
const STAYED_ABOVE: f64 = 0.8;
/// Truncation leaves at least this share of the errors' size, besides a common factor.
const LEAST_SCATTER: f64 = 0.2;
/// Fewer errors than this prove nothing.
const FEWEST: usize = 4;

#[derive(Debug, Clone, Copy, PartialEq)]
pub enum Finding {
    Changes,
    Stays,
    Unclear,
}

#[derive(Clone, Copy)]
struct Element {
    truth: f64,
    error: f64,
}

/// Some elements of one tensor in one run. The same places are taken in every run.
#[derive(Clone, Default)]
pub struct Sample(Vec<Element>);

impl Sample {
    pub fn of(got: View, expected: View) -> Self {
        // An odd step does not fall on the same few columns of every row.
        let step = (got.len() / SAMPLED) | 1;
        let element = |index| Element {
            truth: expected.at(index),
            error: got.at(index) - expected.at(index),
        };
        Self((0..got.len()).step_by(step).map(element).collect())
    }

    fn finite(&self) -> impl Iterator<Item = &Element> {
        self.0.iter().filter(|element| element.error.is_finite())
    }

    fn rms_error(&self) -> f64 {
        let squares: f64 = self.finite().map(|element| element.error.powi(2)).sum();
        (squares / self.finite().count().max(1) as f64).sqrt()
    }

    /// The factor by which the errors follow the true values.
    fn common_factor(&self) -> f64 {
        let along: f64 = self.finite().map(|one| one.error * one.truth).sum();
        let squares: f64 = self.finite().map(|one| one.truth.powi(2)).sum();
        along / squares
    }

    fn without(&self, factor: f64) -> Self {
        let rest = |one: &Element| Element {
            truth: one.truth,
            error: one.error - factor * one.truth,
        };
        Self(self.0.iter().map(rest).collect())
    }
}

/// A count of the larger errors that could have changed, and of those that did not.
#[derive(Default)]
pub struct Evidence {
    compared: usize,
    stayed: usize,
}

impl Evidence {
    pub fn add(&mut self, before: &Sample, after: &Sample, suspect: &Suspect) {
        if before.0.len() != after.0.len() {
            return;
        }
        // Operands that are truncated make every product too small, and that part stays.
        let factor = before.common_factor();
        if suspect.may_truncate && factor < 0.0 {
            let rest = before.without(factor);
            if rest.rms_error() > LEAST_SCATTER * before.rms_error() {
                self.count(&rest, &after.without(factor));
                return;
            }
        }
        self.count(before, after);
    }

    fn count(&mut self, before: &Sample, after: &Sample) {
        // The smaller errors may be mere rounding beside a wrong formula.
        let least = 0.7 * before.rms_error();
        for (old, new) in before.0.iter().zip(&after.0) {
            let movement = (new.truth - old.truth).abs();
            let has_moved = movement > 0.0 && movement < MOST_MOVEMENT * old.truth.abs();
            if has_moved && old.error.abs() > least && new.error.is_finite() {
                self.compared += 1;
                if (new.error - old.error).abs() < STAYED * old.error.abs() {
                    self.stayed += 1;
                }
            }
        }
    }

    pub fn finding(&self) -> Finding {
        if self.compared < FEWEST {
            return Finding::Unclear;
        }
        let share = self.stayed as f64 / self.compared as f64;
        if share <= CHANGED_BELOW {
            Finding::Changes
        } else if share >= STAYED_ABOVE {
            Finding::Stays
        } else {
            Finding::Unclear
        }
    }
}
