//! The error model of the modes that blend, one axis at a time.

use rayon::prelude::*;

use super::axis::{ResizedAxis, Weighted};
use crate::ops::Call;
use crate::ops::bound::linear::SCATTERED;
use crate::ops::bound::sum::growth;
use crate::ops::bound::{Approx, Arith, Bounds, Errors, ModelContext, Operand};
use crate::ops::layers::filter::{self, Filter};
use crate::tensor::numel;

/// For each position of a result on one axis, the positions that it is a weighted sum of.
type Matrix = Vec<Vec<Weighted>>;

#[derive(Clone, Copy)]
enum Pass {
    Forward,
    /// It scatters its terms into a stored tensor.
    Backward,
}

pub fn blend(context: &ModelContext, axes: &[ResizedAxis]) -> Bounds {
    let x = context.input("input");
    if !has_reference(context.call, axes) {
        let waived = |count| Errors::collect(count, 1, |_| Approx::WAIVED);
        let output = waived(context.results.outputs[0].len());
        return Bounds::of(output).with("input", waived(x.values.len()));
    }
    let matrices: Vec<_> = axes.iter().map(|axis| matrix(context.call, axis)).collect();
    let bounds = Bounds::of(resize(context.arith, &x, &matrices, Pass::Forward));
    let Some(g) = context.upstream() else {
        return bounds;
    };
    let transposed: Vec<_> = matrices
        .iter()
        .zip(axes)
        .map(|(matrix, axis)| transpose(matrix, axis.input))
        .collect();
    let grad = resize(context.arith, &g, &transposed, Pass::Backward);
    bounds.with("input", grad)
}

/// Whether PyTorch's result can be trusted. Its antialiasing gets an output of one column wrong,
/// and its kernels disagree about some axes.
fn has_reference(call: &Call, axes: &[ResizedAxis]) -> bool {
    if call.flag("antialias")
        && let [rows, columns] = axes
        && columns.output == 1
        && rows.output != rows.input
        && rows.output > 1
    {
        return false;
    }
    !axes.iter().any(ResizedAxis::is_disputed)
}

fn matrix(call: &Call, axis: &ResizedAxis) -> Matrix {
    let antialias = call.flag("antialias");
    let filter = match call.text("mode") {
        "bicubic" if antialias => Filter::Cubic(-0.5),
        "bicubic" => Filter::CUBIC,
        "lanczos" => Filter::Lanczos,
        _ => Filter::Linear,
    };
    let taps = |output| {
        if antialias {
            axis.antialiased_taps(output, filter)
        } else {
            axis.taps(output, filter)
        }
    };
    (0..axis.output).map(taps).collect()
}

fn transpose(matrix: &Matrix, columns: usize) -> Matrix {
    let mut transposed = vec![Vec::new(); columns];
    for (row, taps) in matrix.iter().enumerate() {
        for tap in taps {
            transposed[tap.position].push(Weighted {
                position: row,
                weight: tap.weight,
            });
        }
    }
    transposed
}

/// The errors of applying one matrix to each spatial axis of `x` in turn.
fn resize(arith: Arith, x: &Operand, matrices: &[Matrix], pass: Pass) -> Errors {
    let mut shape = x.shape.to_vec();
    let mut sizes: Vec<_> = (0..x.values.len()).map(|i| x.at(i).abs()).collect();
    let mut length = 1;
    for (axis, matrix) in (2..).zip(matrices) {
        sizes = resize_axis(arith, &sizes, &shape, axis, matrix);
        shape[axis] = matrix.len();
        length *= matrix.iter().map(Vec::len).max().unwrap_or(0).max(1);
    }
    let texture = x.texture();
    let summing = growth(length, texture.bias(length));
    let storing = match pass {
        Pass::Forward => 0.0,
        Pass::Backward => 0.5 * growth(length.min(SCATTERED), texture.alike()),
    };
    Errors::collect(sizes.len(), length, |i| {
        let mut sum = sizes[i].rounded(summing);
        sum.shared += storing * sum.value;
        filter::waive_if_infinite(sum)
    })
}

/// The sizes of a tensor's elements once one axis is resized. Weights may be stored, and so may
/// the tensor between two axes.
fn resize_axis(
    arith: Arith,
    sizes: &[Approx],
    shape: &[usize],
    axis: usize,
    matrix: &Matrix,
) -> Vec<Approx> {
    let inner = numel(&shape[axis + 1..]);
    let element = |index: usize| {
        let line = index / inner / matrix.len();
        let mut sum = Approx::default();
        for tap in &matrix[index / inner % matrix.len()] {
            let size = sizes[(line * shape[axis] + tap.position) * inner + index % inner];
            let term = filter::term(arith.stored(tap.weight), size);
            sum.value += term.value;
            sum.work += term.work;
            sum.shared = sum.shared + term.storage() + 0.5 * term.value;
        }
        sum
    };
    let count = numel(&shape[..axis]) * matrix.len() * inner;
    (0..count)
        .into_par_iter()
        .with_min_len(1024)
        .map(element)
        .collect()
}
