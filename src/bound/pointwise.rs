//! The model of a function that is applied to each element.

use super::{Approx, Bounds, Errors, Scene};

/// `backward` gets the input, the output as it was saved for the backward pass, and the upstream
/// gradient. It should be the usual formula that loses the most, since sound kernels use it.
pub fn unary(
    scene: &Scene,
    forward: impl Fn(Approx) -> Approx + Sync,
    backward: impl Fn(Approx, Approx, Approx) -> Approx + Sync,
) -> Bounds {
    let (x, arith) = (scene.input("input"), scene.arith);
    let count = x.values.len();
    let bounds = Bounds::of(Errors::collect(count, 1, |i| {
        let y = forward(x.at(i));
        // The limit at an infinite input is exact, though the formula on the way to it is not.
        if x.values[i].is_infinite() && y.value.is_finite() { Approx::constant(y.value) } else { y }
    }));
    let Some(g) = scene.upstream() else { return bounds };
    let grad = Errors::collect(count, 1, |i| match x.at(i) {
        x if x.value.is_finite() => backward(x, arith.stored(forward(x)), g.at(i)),
        _ => Approx::UNKNOWN,
    });
    bounds.with("input", grad)
}

/// The elements that a kernel may see on either side of one of these kinks.
pub fn doubt(scene: &Scene, kinks: &[f64]) -> Vec<usize> {
    let Some(reach) = scene.reach() else { return Vec::new() };
    let x = scene.input("input");
    let near = |i: usize, kink: f64| {
        let at = x.at(i);
        (at.value - kink).abs() <= reach(at)
    };
    (0..x.values.len()).filter(|&i| kinks.iter().any(|&kink| near(i, kink))).collect()
}
