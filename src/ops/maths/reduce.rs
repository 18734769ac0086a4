//! Reductions and scans.

use crate::bound::approx::SINGLE;
use crate::bound::lanes::Lanes;
use crate::bound::sum::Sum;
use crate::bound::{Approx, Arith, Bounds, Errors, Model, Operand, Scene, texture};
use crate::ops::check::{self, Invalid};
use crate::ops::split::Rows;
use crate::ops::{Call, Op, Output, single};
use crate::tensor::DType;

pub fn ops() -> Vec<Op> {
    let op = |name, signature, model: Model| {
        Op::new(name, signature, reduced, model).rows(Rows::before_dim)
    };
    vec![
        op("sum", "input: AnyTensor, dim: int[] = none, keepdim: bool = false", |scene| {
            Ok(sum(scene, false))
        }),
        op("mean", "input: Tensor, dim: int[] = none, keepdim: bool = false", |scene| {
            Ok(sum(scene, true))
        }),
        op(
            "var",
            "input: Tensor, dim: int[] = none, correction: float = 1, keepdim: bool = false",
            |scene| Ok(variance(scene)),
        ),
        Op {
            shape: scanned,
            ..op("cumsum", "input: AnyTensor, dim: int", |scene| Ok(cumsum(scene)))
        },
    ]
}

/// As in PyTorch, integers of every width add up in int64.
fn widened(mut outputs: Vec<Output>) -> Vec<Output> {
    if !outputs[0].dtype.is_float() {
        outputs[0].dtype = DType::I64;
    }
    outputs
}

pub fn reduced(call: &Call) -> Result<Vec<Output>, Invalid> {
    single(call, &check::reduced(call)?).map(widened)
}

pub fn scanned(call: &Call) -> Result<Vec<Output>, Invalid> {
    check::axes(call, "dim")?;
    single(call, &call.first().shape).map(widened)
}

/// The lanes of the first input along the attribute `dim`.
pub fn lanes(call: &Call) -> Lanes {
    Lanes::new(&call.first().shape, &check::axes(call, "dim").unwrap_or_default())
}

fn sum(scene: &Scene, mean: bool) -> Bounds {
    let (x, lanes) = (scene.input("input"), lanes(scene.call));
    let scale = |total: Approx| if mean { total / lanes.length as f64 } else { total };
    let bounds = Bounds::of(Errors::collect(lanes.count, lanes.length, |lane| {
        scale(scene.arith.sum(lanes.length, |j| x.at(lanes.index(lane, j))))
    }));
    let Some(g) = scene.upstream() else { return bounds };
    let mut grad = lanes.errors(|index, lane| lane.fill(|_| scale(g.at(index))));
    grad.traits.length = 1;
    bounds.with("input", if mean { grad } else { grad.copied() })
}

/// A mean, and the sum of squared deviations from it, by two passes or by Welford's updates.
pub struct Moments {
    pub mean: Approx,
    pub squares: Approx,
}

impl Moments {
    #[inline(always)]
    pub fn of(arith: Arith, count: usize, x: impl Fn(usize) -> Approx) -> Self {
        let mean = (arith.sum(count, &x) / count as f64).share();
        let deviation = |j| x(j) - mean.value;
        let squares = arith.sum(count, |j| deviation(j) * deviation(j));
        // An error in the mean enters the sum of squares only squared, since deviations cancel.
        // A running mean's error drifts, so there they cancel only as far as their partial sums do.
        let deviations = Sum::of(count, |j| Approx::exact(x(j).value - mean.value));
        let drift = 2.0 * mean.work * deviations.size.min(4.0 * deviations.peak);
        let offset = count as f64 * (2.0 * SINGLE * mean.work) * mean.work;
        Self { mean, squares: squares.blurred(drift + offset) }
    }
}

fn variance(scene: &Scene) -> Bounds {
    let (x, lanes, arith) = (scene.input("input"), lanes(scene.call), scene.arith);
    let freedom = (lanes.length as f64 - scene.call.float("correction")).max(0.0);
    let moments =
        lanes.map(|lane| Moments::of(arith, lanes.length, |j| x.at(lanes.index(lane, j))));
    let bounds = Bounds::of(Errors::collect(lanes.count, lanes.length, |lane| {
        moments[lane].squares / freedom
    }));
    let Some(g) = scene.upstream() else { return bounds };
    // The backward pass may be composed of stored steps, as PyTorch's is.
    let grad = lanes.errors(|index, lane| {
        let (mean, pull) =
            (arith.stored(moments[index].mean), arith.stored(2.0 * g.at(index) / freedom));
        lane.fill(|j| pull * arith.stored(x.at(lanes.index(index, j)) - mean));
    });
    bounds.with("input", grad)
}

fn cumsum(scene: &Scene) -> Bounds {
    let lanes = lanes(scene.call);
    let scan = |terms: &Operand, reversed: bool| {
        lanes.errors(|index, lane| {
            let position = |j| if reversed { lanes.length - 1 - j } else { j };
            let term = |j| terms.at(lanes.index(index, position(j)));
            let peak = Sum::of(lanes.length, term).peak;
            let (alike, bias) = texture::of_terms(lanes.length, peak, |j| term(j).value);
            let mut sum = Sum::default();
            for j in 0..lanes.length {
                sum.add(term(j));
                lane.set(position(j), sum.total(scene.arith, alike, bias));
            }
        })
    };
    let bounds = Bounds::of(scan(&scene.input("input"), false));
    match scene.upstream() {
        Some(g) => bounds.with("input", scan(&g, true)),
        None => bounds,
    }
}
