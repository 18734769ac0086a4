//! The cases that `opcheck probe` tries for the elementwise losses.

use crate::ops::draw::{Data, Draw};
use crate::ops::layers::loss::draw_weight;
use crate::ops::{Attr, any_shape, patterns};
use crate::tensor::generate::Stream;
use crate::tensor::{Recipe, numel};

pub fn weighted_distance(draw: &mut Draw) {
    let shape = draw_distance(draw);
    draw_weight(draw, "weight", &shape);
}

pub fn smooth_l1(draw: &mut Draw) {
    draw_distance(draw);
    draw.attr("beta", "- | 0.0 | 0.3 | 2.5");
}

pub fn huber(draw: &mut Draw) {
    weighted_distance(draw);
    draw.attr("delta", "- | 0.3 | 2.5");
}

pub fn binary_entropy(draw: &mut Draw) {
    draw_binary(draw, Data::Within(0.0, 1.0));
}

pub fn entropy_of_logits(draw: &mut Draw) {
    let shape = draw_binary(draw, Data::Wild);
    let weight_shape = match draw.word("pos_weight shape", "classes | +any").as_str() {
        "any" => patterns::broadcastable(draw, "pos_weight", &shape, 0),
        _ => last_axis(&shape).to_vec(),
    };
    draw_weight(draw, "pos_weight", &weight_shape);
}

pub fn divergence(draw: &mut Draw) {
    let shape = any_shape(draw);
    draw.attr("reduction", "- | none | sum | batchmean");
    let target = match draw.attr("log_target", "- | true") {
        Attr::None => draw_probabilities(draw, &shape),
        _ => Data::Within(-12.0, 0.0),
    };
    add_inputs(draw, &shape, Data::Wild, target);
}

fn add_inputs(draw: &mut Draw, shape: &[usize], input: Data, target: Data) {
    draw.input("input", shape).data(input).multiplied();
    draw.input("target", shape).data(target);
}

fn last_axis(shape: &[usize]) -> &[usize] {
    &shape[shape.len().saturating_sub(1)..]
}

/// Adds the input and the target of a loss on their distance, and gives their shape.
fn draw_distance(draw: &mut Draw) -> Vec<usize> {
    let shape = any_shape(draw);
    draw.attr("reduction", "- | none | sum");
    match draw
        .word(
            "target",
            "varied | zero: the target is 0 | tied: the differences are exactly 0, 0.5 or 1",
        )
        .as_str()
    {
        "varied" => add_inputs(draw, &shape, Data::Wild, Data::Mild),
        "zero" => add_inputs(draw, &shape, Data::Wild, Data::Fixed(Recipe::Constant(0.0))),
        // Differences of exactly 0, and of exactly the default knee.
        _ => {
            let input = halves(draw, "input", &shape, 5.0);
            let target = halves(draw, "target", &shape, 3.0);
            add_inputs(draw, &shape, input, target);
        }
    }
    shape
}

/// Values from among the first `count` of 0, 0.5, 1 and so on.
fn halves(draw: &Draw, name: &str, shape: &[usize], count: f64) -> Data {
    let stream = Stream::new(draw.seed, name);
    let value = |i| (count * stream.fraction(i)).floor() / 2.0;
    Data::Values((0..numel(shape)).map(value).collect())
}

fn draw_probabilities(draw: &mut Draw, shape: &[usize]) -> Data {
    match draw
        .word(
            "target",
            "varied | labels: the targets are exactly 0, 0.5 or 1",
        )
        .as_str()
    {
        "varied" => Data::Within(0.0, 1.0),
        _ => halves(draw, "target", shape, 3.0),
    }
}

/// Adds the inputs that both binary entropies have, and gives the shape of the first.
fn draw_binary(draw: &mut Draw, input: Data) -> Vec<usize> {
    let shape = any_shape(draw);
    draw.attr("reduction", "- | none | sum");
    let target = draw_probabilities(draw, &shape);
    add_inputs(draw, &shape, input, target);
    let weight_shape = match draw.choose("broadcast weight", "false | true | +any") {
        Attr::Bool(false) => shape.clone(),
        Attr::Bool(true) => last_axis(&shape).to_vec(),
        _ => patterns::broadcastable(draw, "weight", &shape, 0),
    };
    draw_weight(draw, "weight", &weight_shape);
    shape
}
