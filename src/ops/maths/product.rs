//! Products along an axis.

use super::cases::{self, Dims, FACTORS};
use super::reduce::{lanes, reduced, running_sums, scanned};
use crate::ops::bound::running::Product;
use crate::ops::bound::{Approx, Arith, Bounds, Errors, ModelContext};
use crate::ops::check::{ArgumentError, invalid};
use crate::ops::draw::{Data, Draw};
use crate::ops::split::Rows;
use crate::ops::{Call, Op, Output};
use crate::tensor::Recipe;

pub fn ops() -> Vec<Op> {
    let over = "input: AnyTensor, dim: int = none, keepdim: bool = false, dtype: dtype = none";
    let along = "input: AnyTensor, dim: int, dtype: dtype = none";
    let ops = [
        Op::new("prod", over, shape, |context| Ok(prod(context))).probe(|draw| {
            let rows = cases::Rows::reduced(draw, Dims::OneOrAll);
            factors(draw, &rows);
        }),
        Op::new("cumprod", along, scanned, |context| Ok(cumprod(context))).probe(|draw| {
            let rows = cases::Rows::choose(draw, Dims::One);
            factors(draw, &rows);
        }),
    ];
    ops.map(|op| Op {
        recipe,
        ..op.rows(Rows::before_dim)
    })
    .into()
}

fn shape(call: &Call) -> Result<Vec<Output>, ArgumentError> {
    if call.flag("keepdim") && call.maybe_int("dim").is_none() {
        return Err(invalid(
            "keepdim",
            "`keepdim` needs `dim`",
            "set `dim`, or leave it out",
        ));
    }
    reduced(call)
}

/// The range of factors around 1 of which this many have a product of ordinary size.
fn near_one(count: usize) -> (f64, f64) {
    let width = (1.0 / (count.max(4) as f64).sqrt()).max(1.0 / 128.0);
    (1.0 - width, 1.0 + width)
}

/// A product of many standard normals is zero in any format.
fn recipe(call: &Call, _: &str) -> Option<Recipe> {
    let length = lanes(call).length;
    let (lo, hi) = near_one(length);
    (call.first().dtype.is_float() && length > 8).then_some(Recipe::Range(lo, hi))
}

fn factors(draw: &mut Draw, rows: &cases::Rows) {
    let (lo, hi) = near_one(rows.length());
    let is_wild = !draw.dtype.is_float() || draw.flag("any factors");
    rows.input(
        draw,
        FACTORS,
        if is_wild {
            Data::Wild
        } else {
            Data::Within(lo, hi)
        },
    )
    .multiplied();
    cases::widening(draw);
}

/// The product of none of the factors, of the first, of the first two, and so on.
fn partial_products(arith: Arith, factors: impl Iterator<Item = Approx>) -> Vec<Approx> {
    let mut product = Product::new();
    let partials = factors.map(|factor| {
        product.multiply(factor);
        product.total(arith)
    });
    [Approx::exact(1.0)].into_iter().chain(partials).collect()
}

fn prod(context: &ModelContext) -> Bounds {
    if context.is_integral() {
        return Bounds::default();
    }
    let (x, lanes, k) = (context.input("input"), lanes(context.call), context.arith);
    let factors = |lane: usize| {
        let (x, lanes) = (&x, &lanes);
        (0..lanes.length).map(move |j| x.at(lanes.index(lane, j)))
    };
    let bounds = Bounds::of(Errors::collect(lanes.count, lanes.length, |lane| {
        partial_products(k, factors(lane))[lanes.length]
    }));
    let Some(g) = context.upstream() else {
        return bounds;
    };
    // The other factors are those before times those after, or the saved result over this one.
    let grad = lanes.errors(|index, lane| {
        let before = partial_products(k, factors(index));
        let after = partial_products(k, factors(index).rev());
        let (result, g) = (k.stored(before[lanes.length]), g.at(index));
        lane.fill(|j| {
            let sides = k.stored(before[j]) * k.stored(after[lanes.length - 1 - j]);
            match x.at(lanes.index(index, j)) {
                x if x.value == 0.0 => g * k.stored(sides),
                x => g * k.stored(sides.widest(result / x)),
            }
        });
    });
    bounds.with("input", grad)
}

fn cumprod(context: &ModelContext) -> Bounds {
    if context.is_integral() {
        return Bounds::default();
    }
    let (x, lanes, k) = (context.input("input"), lanes(context.call), context.arith);
    let (x, length) = (|lane, j| x.at(lanes.index(lane, j)), lanes.length);
    let bounds = Bounds::of(lanes.errors(|index, lane| {
        let partials = partial_products(k, (0..length).map(|j| x(index, j)));
        lane.fill(|j| partials[j + 1]);
    }));
    let Some(g) = context.upstream() else {
        return bounds;
    };
    // Before the first zero, a gradient is the weighted sum of the later results over its own
    // factor. That zero's is built from the factors on either side, and later ones are zero.
    let grad = lanes.errors(|index, lane| {
        let (x, g) = (|j| x(index, j), |j| g.at(lanes.index(index, j)));
        let zero = (0..length).find(|&j| x(j).value == 0.0).unwrap_or(length);
        let head = partial_products(k, (0..length).map(x));
        let weighted = |j, partial| k.stored(g(j) * k.stored(partial));
        if (0..length).any(|j| !(head[j + 1].work + x(j).value).is_finite()) {
            return lane.fill(|_| Approx::UNKNOWN);
        }
        running_sums(
            k,
            (zero, true),
            |j| weighted(j, head[j + 1]),
            |j, sum| {
                lane.set(j, k.stored(sum) / x(j));
            },
        );
        if zero < length {
            let tail = partial_products(k, (zero + 1..length).map(x));
            let sum = k.sum(tail.len(), |j| weighted(zero + j, tail[j]));
            lane.set(
                zero,
                k.stored(head[zero]) * k.stored(k.stored(sum) + g(zero).error()),
            );
            if !x(zero).is_exact() {
                (zero + 1..length).for_each(|j| lane.set(j, Approx::UNKNOWN));
            }
        }
    });
    bounds.with("input", grad)
}
