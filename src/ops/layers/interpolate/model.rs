//! The error model of the modes that blend, one axis at a time.

use rayon::prelude::*;

use super::axis::{Axis, Tap};
use crate::ops::bound::linear::SCATTERED;
use crate::ops::bound::sum::growth;
use crate::ops::bound::texture::Texture;
use crate::ops::bound::{Approx, Bounds, Errors, ModelContext, Operand};
use crate::ops::layers::WAIVED;
use crate::ops::layers::filter::{self, Filter};
use crate::tensor::numel;

/// For each position of a result on one axis, the positions that it is a weighted sum of.
type Matrix = Vec<Vec<Tap>>;

pub fn blend(context: &ModelContext, axes: &[Axis]) -> Bounds {
    let (call, x) = (context.call, context.input("input"));
    let (antialias, align) = (call.flag("antialias"), call.flag("align_corners"));
    // PyTorch's antialiasing gets an output of one column wrong, so it is no reference there.
    let is_column =
        antialias && axes[1].output == 1 && axes[0].output != axes[0].input && axes[0].output > 1;
    if is_column || axes.iter().any(|axis| axis.is_disputed(align)) {
        let waived = |count| Errors::collect(count, 1, |_| WAIVED);
        return Bounds::of(waived(context.results.outputs[0].len()))
            .with("input", waived(x.values.len()));
    }
    let filter = match call.text("mode") {
        "bicubic" if antialias => Filter::Cubic(-0.5),
        "bicubic" => Filter::CUBIC,
        "lanczos" => Filter::Lanczos,
        _ => Filter::Linear,
    };
    let taps = if antialias {
        Axis::antialiased
    } else {
        Axis::taps
    };
    let matrix = |axis: &Axis| {
        (0..axis.output)
            .map(|at| taps(axis, at, filter, align))
            .collect()
    };
    let matrices: Vec<Matrix> = axes.iter().map(matrix).collect();
    let bounds = Bounds::of(apply(context, &x, &matrices, false));
    let Some(g) = context.upstream() else {
        return bounds;
    };
    let transposed: Vec<_> = matrices
        .iter()
        .zip(axes)
        .map(|(m, a)| transpose(m, a.input))
        .collect();
    bounds.with("input", apply(context, &g, &transposed, true))
}

fn transpose(matrix: &Matrix, size: usize) -> Matrix {
    let mut result = vec![Vec::new(); size];
    for (row, taps) in matrix.iter().enumerate() {
        taps.iter()
            .for_each(|&(column, weight)| result[column].push((row, weight)));
    }
    result
}

/// Weights may be stored, and so may the tensor between two axes. A backward pass `scatters`.
fn apply(context: &ModelContext, x: &Operand, matrices: &[Matrix], scatters: bool) -> Errors {
    let (arith, mut shape) = (context.arith, x.shape.to_vec());
    let mut sizes: Vec<_> = (0..x.values.len()).map(|i| filter::size(x.at(i))).collect();
    let mut length = 1;
    for (axis, matrix) in (2..).zip(matrices) {
        let (from, inner) = (shape[axis], numel(&shape[axis + 1..]));
        shape[axis] = matrix.len();
        length *= matrix.iter().map(Vec::len).max().unwrap_or(0).max(1);
        let element = |index: usize| {
            let (line, taps) = (
                index / inner / matrix.len(),
                &matrix[index / inner % matrix.len()],
            );
            let size = |at: usize| sizes[(line * from + at) * inner + index % inner];
            let terms = taps
                .iter()
                .map(|&(at, weight)| filter::term(arith.stored(weight), size(at)));
            terms.fold(Approx::default(), |sum, term| Approx {
                value: sum.value + term.value,
                work: sum.work + term.work,
                shared: sum.shared + term.storage() + 0.5 * term.value,
                noise: 0.0,
            })
        };
        sizes = (0..numel(&shape))
            .into_par_iter()
            .with_min_len(1024)
            .map(element)
            .collect();
    }
    let texture = Texture::of(&x.values, x.shape);
    let summing = growth(length, texture.bias(length));
    let storing = if scatters {
        0.5 * growth(length.min(SCATTERED), texture.alike())
    } else {
        0.0
    };
    Errors::collect(sizes.len(), length, |i| {
        let sum = sizes[i].rounded(summing);
        filter::verdict(Approx {
            shared: sum.shared + storing * sum.value,
            ..sum
        })
    })
}
