//! Fits each block of a plane with the line that bounds its errors most tightly.
//!
//! Each lane of a vector holds another block. A function that is generic over `Simd` gets its
//! instruction set only by being inlined into `dispatch!`, so each is `#[inline(always)]`.

use fearless_simd::prelude::*;
use fearless_simd::{Level, dispatch, f64x4};

use super::plane::{BLOCK, Line};

const LANES: usize = 4;

type Block = [f64; BLOCK];
/// The elements of several blocks, side by side.
type Blocks<S> = [f64x4<S>; BLOCK];

/// A line for each lane.
#[derive(Clone, Copy)]
struct Lines<S: Simd> {
    slope: f64x4<S>,
    offset: f64x4<S>,
}

/// Writes the codes of each block's line.
pub fn fit_all(errors: &[Block], expected: &[Block], codes: &mut [[u16; 2]]) {
    dispatch!(Level::new(), simd => {
        let groups = errors.chunks(LANES).zip(expected.chunks(LANES));
        for ((errors, expected), codes) in groups.zip(codes.chunks_mut(LANES)) {
            let lines = fit(&side_by_side(simd, errors), &side_by_side(simd, expected));
            for (lane, code) in codes.iter_mut().enumerate() {
                let slope = lines.slope[lane];
                let offset = lines.offset[lane];
                *code = Line { slope, offset }.codes();
            }
        }
    });
}

/// If there are too few blocks, the last one is repeated.
#[inline(always)]
fn side_by_side<S: Simd>(simd: S, blocks: &[Block]) -> Blocks<S> {
    let block = |lane: usize| &blocks[lane.min(blocks.len() - 1)];
    let blocks = [block(0), block(1), block(2), block(3)];
    let mut elements = [f64x4::splat(simd, 0.0); BLOCK];
    for (i, element) in elements.iter_mut().enumerate() {
        let [a, b, c, d] = blocks;
        *element = f64x4::load_array(simd, [a[i], b[i], c[i], d[i]]);
    }
    elements
}

/// The tightest of three lines: flat, through the origin, or with the slope of the largest element.
#[inline(always)]
fn fit<S: Simd>(errors: &Blocks<S>, expected: &Blocks<S>) -> Lines<S> {
    let simd = errors[0].simd;
    let zero = f64x4::splat(simd, 0.0);
    let one = f64x4::splat(simd, 1.0);
    let mut sizes = [zero; BLOCK];
    let mut largest_error = zero;
    let mut largest_size = zero;
    for i in 0..BLOCK {
        let size = expected[i].abs();
        sizes[i] = size.simd_lt(f64::INFINITY).select(size, zero);
        largest_error = larger(largest_error, errors[i]);
        largest_size = larger(largest_size, sizes[i]);
    }

    // A line's waste is the sum, over the elements, of its bound divided by the true error.
    let mut waste_per_slope = zero;
    let mut waste_per_offset = zero;
    let mut steepest = zero;
    let mut slope = zero;
    let least_error = largest_error * 1e-100;
    for i in 0..BLOCK {
        let own_slope = errors[i] / sizes[i];
        let weight = one / (errors[i] + least_error);
        let is_largest = sizes[i].simd_eq(largest_size) & largest_size.simd_gt(zero);
        steepest = larger(steepest, own_slope);
        slope = larger(slope, is_largest.select(own_slope, zero));
        waste_per_slope += sizes[i] * weight;
        waste_per_offset += weight;
    }
    let mut offset = zero;
    for i in 0..BLOCK {
        offset = larger(offset, errors[i] - slope * sizes[i]);
    }
    let like_largest = Lines { slope, offset };
    let through_origin = Lines {
        slope: steepest,
        offset: zero,
    };

    // If the largest error is zero or infinite, this waste is NaN, and the flat line stays.
    let mut least_waste = largest_error * waste_per_offset;
    let mut best = Lines {
        slope: zero,
        offset: largest_error,
    };
    for line in [like_largest, through_origin] {
        let waste = line.slope * waste_per_slope + line.offset * waste_per_offset;
        let is_better = waste.simd_lt(least_waste);
        least_waste = is_better.select(waste, least_waste);
        best.slope = is_better.select(line.slope, best.slope);
        best.offset = is_better.select(line.offset, best.offset);
    }
    best
}

/// Returns `a` unless `b` is larger, so that a `b` that is NaN, as from 0 / 0, is passed over.
#[inline(always)]
fn larger<S: Simd>(a: f64x4<S>, b: f64x4<S>) -> f64x4<S> {
    b.simd_gt(a).select(b, a)
}
