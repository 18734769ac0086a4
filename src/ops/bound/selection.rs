//! The model of ops that only select or move data. Their outputs are exact, and so are their
//! gradients unless several upstream values meet in one element.

use super::approx::SINGLE;
use super::linear::scattered;
use super::texture::Texture;
use super::{Bounds, ErrorKind, Errors, ModelContext, Tensors};
use crate::protocol::CallError;
use crate::tensor::Tensor;

/// `overlap` is the most output elements that can come from one input element.
pub fn model(context: &mut ModelContext, overlap: usize) -> Result<Bounds, CallError> {
    model_given(context, overlap, None)
}

/// `sizes` are the gradients for the sizes of the upstream values, if the op has worked them out.
/// That saves a run of the reference.
pub fn model_given(
    context: &mut ModelContext,
    overlap: usize,
    sizes: Option<Tensors>,
) -> Result<Bounds, CallError> {
    let mut output = Errors::default();
    if let Some(errors) = context.input_errors {
        let storage_unit = context.arith.storage.unit.max(SINGLE);
        output.work = moved(context, &errors.work, SINGLE)?;
        output.stored = moved(context, &errors.stored, storage_unit)?;
    }
    let mut bounds = Bounds::of(output);
    let Some(upstream) = context.upstream else {
        return Ok(bounds);
    };
    if overlap > 1 {
        let texture = Texture::of_tensor(upstream);
        let sizes = match sizes {
            Some(known) => known,
            None => gradients(context, &upstream.map(|_, g| g.abs()))?,
        };
        for (name, sizes) in sizes {
            let errors = summed(&sizes, overlap, texture);
            bounds.grads.insert(name, errors);
        }
    }
    let Some(inherited) = context.upstream_errors else {
        return Ok(bounds);
    };
    for kind in ErrorKind::BOTH {
        let inherited = inherited.plane(kind);
        let errors = upstream.map(|i, _| inherited.get(i).copied().unwrap_or(0.0));
        for (name, passed) in gradients(context, &errors)? {
            let plane = bounds.grads.entry(name).or_default().plane_mut(kind);
            plane.resize(passed.len(), 0.0);
            for (error, more) in plane.iter_mut().zip(passed.values().iter()) {
                *error += more;
            }
        }
    }
    Ok(bounds)
}

/// The reference's gradients for another upstream gradient.
fn gradients(context: &mut ModelContext, upstream: &Tensor) -> Result<Tensors, CallError> {
    let results = (context.rerun)(context.call, context.inputs, Some(upstream))?;
    Ok(results.grads)
}

/// The errors of sums of up to `count` upstream values, whose sizes add up to `sizes`.
fn summed(sizes: &Tensor, count: usize, texture: Texture) -> Errors {
    let coefficients = texture.coefficients(count);
    let work = sizes.map(|_, size| {
        if size.is_finite() {
            coefficients.of_sizes * size
        } else {
            0.0
        }
    });
    let stored = scattered(sizes, count, texture);
    let mut errors = Errors::new(work.into_values(), stored, count);
    errors.traits.growth = coefficients.of_result;
    errors
}

/// How far the output moves, in units of `unit`, when the input moves by its errors either way.
fn moved(context: &mut ModelContext, errors: &[f64], unit: f64) -> Result<Vec<f64>, CallError> {
    if errors.is_empty() {
        return Ok(Vec::new());
    }
    let base = context.results.outputs[0].values();
    let mut furthest = vec![0.0; base.len()];
    for sign in [1.0, -1.0] {
        let mut inputs = context.inputs.clone();
        inputs[0] = inputs[0].map(|i, x| x + sign * unit * errors[i]);
        let results = (context.rerun)(context.call, &inputs, None)?;
        let shifted = results.outputs[0].values();
        for ((furthest, y), base) in furthest.iter_mut().zip(&*shifted).zip(&*base) {
            let distance = (y - base).abs() / unit;
            // A NaN distance from a finite value is an input without a verdict, and must stay one.
            if distance > *furthest || (distance.is_nan() && base.is_finite()) {
                *furthest = distance;
            }
        }
    }
    Ok(furthest)
}
