//! Choices that can spell out any order of axes, and any way for a shape to broadcast. Each axis is
//! a choice by itself, so that the prober crosses and shrinks them.

use super::draw::Draw;

/// Each level is a place among the axes that have not been taken yet.
const PLACES: [&str; 5] = ["first", "second", "third", "fourth", "fifth"];
/// Each level is a number of leading axes.
const AMOUNTS: [&str; 5] = ["none", "one", "two", "three", "all"];

fn position(draw: &mut Draw, name: &str, words: &[&str]) -> usize {
    let chosen = draw.word(name, &words.join(" | "));
    words.iter().position(|word| *word == chosen).unwrap_or(0)
}

/// `count` different axes of a tensor of up to five, in any order.
pub fn axes(draw: &mut Draw, rank: usize, count: usize) -> Vec<usize> {
    let mut left: Vec<_> = (0..rank.min(PLACES.len())).collect();
    let mut taken = Vec::new();
    for turn in &PLACES[..count.min(left.len())] {
        let place = position(draw, &format!("{turn} axis"), &PLACES[..left.len()]);
        taken.push(left.remove(place));
    }
    taken
}

/// Any shape of the input `name` that broadcasts to `full`. `trailing` more axes will follow it.
pub fn broadcastable(draw: &mut Draw, name: &str, full: &[usize], trailing: usize) -> Vec<usize> {
    let lacking = position(draw, &format!("axes that {name} lacks"), &AMOUNTS);
    let mut shape = full[lacking.min(full.len())..].to_vec();
    for (index, size) in shape.iter_mut().rev().enumerate() {
        let axis = index + 1 + trailing;
        let phrase = format!("`{name}` has the size 1 on axis -{axis}");
        if draw.flag_for(&format!("{name} is 1 on axis -{axis}"), &phrase) {
            *size = 1;
        }
    }
    shape
}
