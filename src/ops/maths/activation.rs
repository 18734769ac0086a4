//! Activations.

use std::f64::consts::{FRAC_1_SQRT_2, FRAC_2_SQRT_PI};

use crate::bound::pointwise::{doubt, unary};
use crate::bound::{Approx, Bounds, Errors, Model, Scene};
use crate::judge::kinks::slopes_at;
use crate::ops::split::Rows;
use crate::ops::{Op, same_shape};

pub fn ops() -> Vec<Op> {
    let op = |name, signature, model: Model| {
        Op::new(name, signature, same_shape, model).rows(Rows::elements)
    };
    vec![
        op("relu", "input: AnyTensor", |scene| Ok(relu(scene)))
            .kinks(|query| slopes_at(query, &[(0.0, 0.0, 1.0)])),
        op("sigmoid", "input: Tensor", |scene| {
            Ok(unary(scene, Approx::sigmoid, |_, y, g| g * (y * (1.0 - y))))
        }),
        op("tanh", "input: Tensor", |scene| {
            Ok(unary(scene, Approx::tanh, |_, y, g| g * (1.0 - y * y)))
        }),
        op("gelu", "input: Tensor, approximate: none | tanh = none", |scene| Ok(gelu(scene))),
        op("softplus", "input: Tensor, beta: float = 1, threshold: float = 20", |scene| {
            Ok(softplus(scene))
        }),
    ]
}

fn relu(scene: &Scene) -> Bounds {
    let mut bounds = Bounds::of(Errors::default());
    let (x, reach) = (scene.input("input"), scene.arith.storage.unit.max(1e-3));
    if x.errors.is_some() {
        // Well below zero, an earlier step's error is clipped away with the value.
        let passed = |x: Approx| {
            if x.value > -reach * (x.work + x.storage()) { x } else { Approx::default() }
        };
        bounds = Bounds::of(Errors::collect(x.values.len(), 1, |i| passed(x.at(i))).copied());
    }
    bounds.doubt = doubt(scene, &[0.0]);
    let Some(g) = scene.upstream() else { return bounds };
    let grad = Errors::collect(x.values.len(), 1, |i| match x.values[i] {
        x if x.is_nan() => Approx::UNKNOWN,
        x if x > 0.0 => g.at(i),
        _ => Approx::default(),
    });
    bounds.with("input", grad.copied())
}

fn gelu(scene: &Scene) -> Bounds {
    let by_tanh = scene.call.text("approximate") == "tanh";
    let constant = Approx::constant;
    // The gate's odd part, and the gate's slope.
    let gate = |x: Approx| {
        if by_tanh {
            let (scale, cubic) = (constant(FRAC_2_SQRT_PI * FRAC_1_SQRT_2), constant(0.044_715));
            let t = (scale * (x + cubic * x * x * x)).tanh();
            (t, 0.5 * (1.0 - t * t) * scale * (1.0 + 3.0 * cubic * x * x))
        } else {
            let z = x * constant(FRAC_1_SQRT_2);
            let bell = (-(z * z)).exp() * constant(FRAC_2_SQRT_PI);
            (z.library(libm::erf(z.value), bell.value), bell * constant(0.5 * FRAC_1_SQRT_2))
        }
    };
    // Beyond this the gate is exactly 0 or 1 in any format.
    let saturated = |x: Approx| x.value.abs() > 10.0;
    let step = |x: Approx| Approx::exact(f64::from(x.value > 0.0)).blurred(1e-6);
    unary(
        scene,
        |x| if saturated(x) { x * step(x) } else { 0.5 * x * (1.0 + gate(x).0) },
        |x, _, g| match gate(x) {
            _ if saturated(x) => g * step(x),
            (odd, slope) => g * (0.5 * (1.0 + odd) + x * slope),
        },
    )
}

fn softplus(scene: &Scene) -> Bounds {
    let beta = Approx::constant(scene.call.float("beta"));
    let threshold = scene.call.float("threshold");
    // The function jumps at its threshold, so an input within rounding of it has two answers.
    let branch = |x: Approx, linear: Approx, curved: &dyn Fn(Approx) -> Approx| match x * beta {
        z if z.value != threshold && (z.value - threshold).abs() < 2e-7 * z.work => Approx::UNKNOWN,
        z if z.value > threshold => linear,
        z => curved(z),
    };
    let curve = |z: Approx| {
        let e = (if z.value > 0.0 { -z } else { z }).exp();
        let tail = e.library(libm::log1p(e.value), 1.0 / (1.0 + e.value));
        (if z.value > 0.0 { z + tail } else { tail }) / beta
    };
    unary(scene, |x| branch(x, x, &curve), |x, _, g| branch(x, g, &|z| g * z.sigmoid()))
}
