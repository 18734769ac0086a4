//! The test of a traced tensor for errors that lean one way, in the whole of it or in a part.

use super::Expected;
use super::block::visit_blocks;
use super::scan::Gauge;
use crate::base::words::short;
use crate::ops::bound::lean::{Direction, Part, Parts, Sums, Term};
use crate::tensor::{View, shape};

/// Chance moves a score by less than this many of its measured deviations.
const DEVIATIONS: f64 = 6.0;
/// The same for a whole tensor, if chance is small beside the systematic allowance. It then comes
/// from a few roundings that all the elements share, and those have no long tails.
const DEVIATIONS_OF_FEW: f64 = 4.0;
/// The share of the last rounding's term that all elements may have in common, as from a constant
/// that is rounded to the dtype.
const COMMON_ROUNDING: f64 = 0.75;

/// The part of a tensor that leans furthest.
#[derive(Debug, Clone)]
pub struct Leaning {
    /// The share of its allowance that it took. More than 1 is a failure.
    pub share: f64,
    /// The part as a Python index, such as `[:, 3]`. It is `None` for the whole.
    pub index: Option<String>,
    pub direction: Direction,
    /// The relative error, or the offset.
    pub error: f64,
    /// The least common factor that the test of the whole would see.
    pub sharpness: f64,
}

impl Leaning {
    /// Returns `None` unless the bound has measured how far rounding leans.
    pub fn of(got: View, expected: &Expected, gauge: Gauge) -> Option<Self> {
        let Gauge::Auto(formula) = gauge else {
            return None;
        };
        let mut chance = formula.chance?;
        let shape = got.shape;
        let mut worst = Self {
            share: 0.0,
            index: None,
            direction: Direction::Factor,
            error: 0.0,
            sharpness: f64::INFINITY,
        };
        let mut worst_part = Part::Whole;
        let mut parts = Parts::new(shape, |part: &Part, direction, sums: &Sums<1>| {
            let deviation = *chance.of(part, shape.len(), direction);
            let is_whole = *part == Part::Whole;
            let allowed = allowed_score(deviation, sums.systematic_score(), is_whole);
            let share = sums.score(0).abs() / allowed;
            if is_whole && direction == Direction::Factor {
                worst.sharpness = sums.error_with_score(allowed);
            }
            // The whole comes last. If it fails too, its parts are beside the point.
            let explains_parts = is_whole && share > 1.0 && share > 0.7 * worst.share;
            if share > worst.share || (explains_parts && worst_part != Part::Whole) {
                worst.share = worst.share.max(share);
                worst.direction = direction;
                worst.error = sums.error_with_score(sums.score(0));
                worst_part = part.clone();
            }
        });
        visit_blocks(got, expected, gauge, |block, count| {
            for i in 0..count {
                let value = block.expected[i];
                let rounding = COMMON_ROUNDING * formula.rounding * value.abs();
                let is_computed = block.model[i] > 0.0;
                parts.add(&Term {
                    value,
                    tolerance: if is_computed { block.tolerance[i] } else { 0.0 },
                    systematic: rounding + formula.underflow + formula.common * block.model[i],
                    errors: [block.got[i] - value],
                });
            }
        });
        parts.finish();
        worst.index = python_index(&worst_part, shape);
        Some(worst)
    }

    pub fn failure(&self) -> Option<String> {
        if self.share <= 1.0 {
            return None;
        }
        let subject = match &self.index {
            Some(index) => format!("those of {index} are"),
            None => "together they are".into(),
        };
        let is_up = self.error > 0.0;
        let how = match self.direction {
            Direction::Factor => {
                let percent = short(100.0 * self.error.abs(), 2);
                format!("{percent}% too {}", if is_up { "large" } else { "small" })
            }
            Direction::Offset => {
                let offset = short(self.error.abs(), 2);
                format!("{offset} too {}", if is_up { "high" } else { "low" })
            }
        };
        let times = short(self.share, 3);
        Some(format!(
            "each element is within its bound, but {subject} {how}, {times} times what rounding explains"
        ))
    }
}

fn allowed_score(deviation: f64, systematic: f64, is_whole: bool) -> f64 {
    let with_deviations = |times: f64| ((times * deviation).powi(2) + systematic.powi(2)).sqrt();
    if is_whole {
        with_deviations(DEVIATIONS_OF_FEW).max(DEVIATIONS * deviation - systematic)
    } else {
        with_deviations(DEVIATIONS)
    }
}

fn python_index(part: &Part, shape: &[usize]) -> Option<String> {
    let mut items = vec![String::from(":"); shape.len()];
    match part {
        Part::Whole => return None,
        Part::Row(row) => {
            let leading = shape::coordinates(*row, &shape[..shape.len() - 1]);
            for (item, index) in items.iter_mut().zip(leading) {
                *item = index.to_string();
            }
        }
        Part::Slices { axis, indices } if indices.len() == 1 => {
            items[*axis] = indices.start.to_string();
        }
        Part::Slices { axis, indices } => items[*axis] = format!("{}:", indices.start),
    }
    Some(format!("[{}]", items.join(", ")))
}
