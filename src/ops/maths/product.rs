//! Products along an axis.

use super::probes::{self, Dims, FACTORS, Interval, RowShape};
use super::reduce::{SCAN, Start, input_lanes, reduced_shape, running_sums, scanned_shape};
use crate::ops::bound::running::Product;
use crate::ops::bound::{Approx, Arith, Bounds, Errors, ModelContext};
use crate::ops::check::{ArgumentError, invalid};
use crate::ops::draw::{Data, Draw};
use crate::ops::split::Rows;
use crate::ops::{Call, Op, Output};
use crate::tensor::Recipe;

pub fn ops() -> Vec<Op> {
    let ops = [
        Op::new("prod", PROD, prod_shape, |context| Ok(prod(context))).probe(probe_prod),
        Op::new("cumprod", SCAN, scanned_shape, |context| {
            Ok(cumprod(context))
        })
        .probe(probe_cumprod),
    ];
    ops.map(|op| op.rows(Rows::before_dim).recipe(recipe))
        .into()
}

/// The range of factors around 1 of which this many have a product of ordinary size.
fn near_one(count: usize) -> Interval {
    let width = (1.0 / (count.max(4) as f64).sqrt()).max(1.0 / 128.0);
    Interval::new(1.0 - width, 1.0 + width)
}

/// A product of many standard normals is zero in any format.
fn recipe(call: &Call, _: &str) -> Option<Recipe> {
    let length = input_lanes(call).length;
    let would_vanish = call.first().dtype.is_float() && length > 8;
    would_vanish.then(|| near_one(length).recipe())
}

fn probe_factors(draw: &mut Draw, rows: &RowShape) {
    let data = if !draw.dtype.is_float() || draw.flag("any factors") {
        Data::Wild
    } else {
        near_one(rows.length()).data()
    };
    rows.input(draw, FACTORS, data).multiplied();
    probes::widening(draw);
}

/// The product of none of the factors, of the first, of the first two, and so on.
fn partial_products(arith: Arith, factors: impl ExactSizeIterator<Item = Approx>) -> Vec<Approx> {
    let mut partials = Vec::with_capacity(factors.len() + 1);
    partials.push(Approx::exact(1.0));
    let mut product = Product::new();
    for factor in factors {
        product.multiply(factor);
        partials.push(product.total(arith));
    }
    partials
}

const PROD: &str = "input: AnyTensor, dim: int = none, keepdim: bool = false, dtype: dtype = none";

fn prod_shape(call: &Call) -> Result<Vec<Output>, ArgumentError> {
    if call.flag("keepdim") && call.maybe_int("dim").is_none() {
        let fix = "set `dim`, or leave it out";
        return Err(invalid("keepdim", "`keepdim` needs `dim`", fix));
    }
    reduced_shape(call)
}

fn prod(context: &ModelContext) -> Bounds {
    if context.is_integral() {
        return Bounds::default();
    }
    let arith = context.arith;
    let x = context.input("input");
    let lanes = input_lanes(context.call);
    let length = lanes.length;
    let factor = |row, j| x.at(lanes.index(row, j));
    let factors = |row: usize| (0..length).map(move |j| factor(row, j));
    let bounds = Bounds::of(Errors::collect(lanes.count, length, |row| {
        partial_products(arith, factors(row))[length]
    }));
    let Some(g) = context.upstream() else {
        return bounds;
    };
    // The other factors are those before times those after, or the saved result over this one.
    let grad = lanes.errors(|row, lane| {
        let before = partial_products(arith, factors(row));
        let after = partial_products(arith, factors(row).rev());
        let result = arith.stored(before[length]);
        let g = g.at(row);
        lane.fill(|j| {
            let x = factor(row, j);
            let mut others = arith.stored(before[j]) * arith.stored(after[length - 1 - j]);
            if x.value != 0.0 {
                others = others.widest(result / x);
            }
            g * arith.stored(others)
        });
    });
    bounds.with("input", grad)
}

fn probe_prod(draw: &mut Draw) {
    let rows = RowShape::choose_reduced(draw, Dims::OneOrAll);
    probe_factors(draw, &rows);
}

fn cumprod(context: &ModelContext) -> Bounds {
    if context.is_integral() {
        return Bounds::default();
    }
    let arith = context.arith;
    let x = context.input("input");
    let lanes = input_lanes(context.call);
    let length = lanes.length;
    let factor = |row, j| x.at(lanes.index(row, j));
    let bounds = Bounds::of(lanes.errors(|row, lane| {
        let partials = partial_products(arith, (0..length).map(|j| factor(row, j)));
        lane.fill(|j| partials[j + 1]);
    }));
    let Some(g) = context.upstream() else {
        return bounds;
    };
    let grad = lanes.errors(|row, lane| {
        let x = |j| factor(row, j);
        let g = |j| g.at(lanes.index(row, j));
        let head = partial_products(arith, (0..length).map(x));
        if (0..length).any(|j| !(head[j + 1].work + x(j).value).is_finite()) {
            lane.fill(|_| Approx::UNKNOWN);
            return;
        }
        let weighted = |j, partial| arith.stored(g(j) * arith.stored(partial));

        // Before the first zero, a gradient is the weighted sum of the later results, over its
        // own factor.
        let first_zero = (0..length).find(|&j| x(j).value == 0.0);
        running_sums(
            arith,
            first_zero.unwrap_or(length),
            Start::Last,
            |j| weighted(j, head[j + 1]),
            |j, sum| lane.set(j, arith.stored(sum) / x(j)),
        );
        let Some(zero) = first_zero else {
            return;
        };

        // That zero's gradient is built from the factors on either side. Later ones are zero,
        // unless a kernel may see something else than zero there.
        let tail = partial_products(arith, (zero + 1..length).map(x));
        let sum = arith.sum(tail.len(), |j| weighted(zero + j, tail[j]));
        let later = arith.stored(arith.stored(sum) + g(zero).error());
        lane.set(zero, arith.stored(head[zero]) * later);
        if !x(zero).is_exact() {
            for j in zero + 1..length {
                lane.set(j, Approx::UNKNOWN);
            }
        }
    });
    bounds.with("input", grad)
}

fn probe_cumprod(draw: &mut Draw) {
    let rows = RowShape::choose(draw, Dims::One);
    probe_factors(draw, &rows);
}
