//! Tells whether the kinks of a traced reference only move gradient between equal inputs.
//!
//! That is what tied maxima do. Each of them then has room for the whole upstream value, but their
//! sum is still known, so a kernel that gives each a full copy can be failed.

use std::collections::HashMap;

use super::plane::size;

/// A sum this small, relative to its terms, is zero but for the draw's own rounding.
const CANCELLED: f64 = 1e-9;

/// The key under which equal inputs meet.
pub fn class_of(input: f64) -> u64 {
    (input + 0.0).to_bits()
}

#[derive(Default)]
struct Total {
    movement: f64,
    size: f64,
}

impl Total {
    fn add(&mut self, value: f64, movement: f64) {
        self.movement += movement;
        self.size += size(value) + movement.abs();
    }

    fn cancels(&self) -> bool {
        self.movement.abs() <= CANCELLED * self.size
    }
}

/// Whether one draw's movements of a gradient add up to zero over each set of equal inputs.
pub fn keeps_sums(input: &[f64], gradient: &[f64], movement: impl Fn(usize) -> f64) -> bool {
    let moved = || (0..gradient.len()).filter(|&index| movement(index).abs() > 0.0);
    // Most kinks are not ties, and the sum of everything shows that cheaply.
    let mut whole = Total::default();
    for index in moved() {
        whole.add(gradient[index], movement(index));
    }
    if !whole.cancels() {
        return false;
    }
    let mut totals = HashMap::<u64, Total>::new();
    for index in moved() {
        let total = totals.entry(class_of(input[index])).or_default();
        total.add(gradient[index], movement(index));
    }
    totals.values().all(Total::cancels)
}
