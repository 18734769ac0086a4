//! The test that a traced gradient has the right sum over each set of tied inputs.

use std::collections::HashMap;

use super::block::{BLOCK, visit_blocks};
use super::check::TensorCheck;
use super::scan::Gauge;
use crate::ops::bound::ties::class_of;
use crate::tensor::View;

#[derive(Default)]
struct Total {
    error: f64,
    allowed: f64,
}

/// Counts the sets of equal elements of `input` whose gradients have a wrong sum.
pub fn wrong_sums(check: &TensorCheck, input: View) -> usize {
    let Gauge::Auto(formula) = check.gauge else {
        return 0;
    };
    let Some(extra) = check.expected.bound.extra else {
        return 0;
    };
    let mut totals = HashMap::<u64, Total>::new();
    visit_blocks(check.got, &check.expected, check.gauge, |block, count| {
        let mut rooms = [0.0; BLOCK];
        extra.add_to(block.start, &mut rooms[..count]);
        for (i, &room) in rooms.iter().enumerate().filter(|(_, room)| **room > 0.0) {
            let class = class_of(input.at(block.start + i));
            let total = totals.entry(class).or_default();
            total.error += block.got[i] - block.expected[i];
            if block.tolerance[i] < room {
                // The element is not finite or has no verdict, and so neither has the sum.
                total.allowed = f64::INFINITY;
            } else {
                // Taking the room away again leaves an error of its last place.
                let rounding = formula.rounding * block.got[i].abs() + f64::EPSILON * room;
                total.allowed += block.tolerance[i] - room + rounding;
            }
        }
    });
    let is_wrong = |total: &&Total| total.error.abs() > total.allowed;
    totals.values().filter(is_wrong).count()
}
