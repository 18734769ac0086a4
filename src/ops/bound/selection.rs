//! The model of ops that only select or move data. Their outputs are exact, and so are their
//! gradients unless several upstream values meet in one element.

use super::approx::SINGLE;
use super::linear::scattered;
use super::texture::Texture;
use super::{Bounds, Errors, ModelContext};
use crate::protocol::CallError;
use crate::tensor::Tensor;

/// `overlap` is the most output elements that can come from one input element.
pub fn model(context: &mut ModelContext, overlap: usize) -> Result<Bounds, CallError> {
    let mut output = Errors::default();
    if let Some(errors) = context.input_errors {
        output.work = moved(context, &errors.work, SINGLE)?;
        output.stored = moved(
            context,
            &errors.stored,
            context.arith.storage.unit.max(SINGLE),
        )?;
    }
    let mut bounds = Bounds::of(output);
    let Some(upstream) = context.upstream else {
        return Ok(bounds);
    };
    let mut gather = |weight: &(dyn Fn(usize, f64) -> f64 + Sync)| {
        Ok::<_, CallError>(
            (context.rerun)(context.call, context.inputs, Some(&upstream.map(weight)))?.grads,
        )
    };
    if overlap > 1 {
        let texture = Texture::of(&upstream.values(), &upstream.shape);
        let (of_sizes, of_result) = texture.coefficients(overlap);
        for (name, sizes) in gather(&|_, g| g.abs())? {
            let work = sizes.map(|_, size| {
                if size.is_finite() {
                    of_sizes * size
                } else {
                    0.0
                }
            });
            let stored = scattered(&sizes, overlap, texture);
            let mut errors = Errors::new(work.values().into_owned(), stored, overlap);
            errors.traits.growth = of_result;
            bounds.grads.insert(name, errors);
        }
    }
    if let Some(inherited) = context.upstream_errors {
        for (is_work, plane) in [(true, &inherited.work), (false, &inherited.stored)] {
            for (name, passed) in gather(&|i, _| plane.get(i).copied().unwrap_or(0.0))? {
                let errors = bounds.grads.entry(name).or_default();
                let plane = if is_work {
                    &mut errors.work
                } else {
                    &mut errors.stored
                };
                plane.resize(passed.len(), 0.0);
                plane
                    .iter_mut()
                    .zip(passed.values().iter())
                    .for_each(|(e, more)| *e += more);
            }
        }
    }
    Ok(bounds)
}

/// How far the output moves, in units of `unit`, when the input moves by its errors either way.
fn moved(context: &mut ModelContext, errors: &[f64], unit: f64) -> Result<Vec<f64>, CallError> {
    if errors.is_empty() {
        return Ok(Vec::new());
    }
    let base = context.results.outputs[0].values();
    let mut result = vec![0.0; base.len()];
    for sign in [1.0, -1.0] {
        let mut inputs = context.inputs.clone();
        inputs[0] = Tensor::map(&inputs[0], |i, x| x + sign * unit * errors[i]);
        let shifted = (context.rerun)(context.call, &inputs, None)?;
        for ((error, y), base) in result
            .iter_mut()
            .zip(&*shifted.outputs[0].values())
            .zip(&*base)
        {
            let distance = (y - base).abs() / unit;
            // A NaN distance from a finite value is an input without a verdict, and must stay one.
            if distance > *error || (distance.is_nan() && base.is_finite()) {
                *error = distance;
            }
        }
    }
    Ok(result)
}
