//! The model of a custom op, about which only the reference is known.
//!
//! It measures how far each result moves when every input is shaken by a small relative amount.
//! That is what a rounding of each term would do to it.

use super::approx::SINGLE;
use super::plane::size;
use super::precision::inferred_steps;
use super::texture::{self, Texture};
use super::{Bounds, Errors, ModelContext, Results, Tensors};
use crate::protocol::CallError;
use crate::tensor::dtype::pow2;
use crate::tensor::generate::Stream;
use crate::tensor::{DType, Tensor, numel};

const DRAWS: u64 = 6;
pub const FINE: f64 = pow2(-30);
/// For a reference that rounds to float32, and so would swallow the fine shake.
const COARSE: f64 = pow2(-14);
/// For one that runs in 16 bits.
const ROUGH: f64 = pow2(-5);

/// The draws fall short of an element's true sensitivity by this factor once in five million.
const BAD_LUCK: f64 = 16.0;

fn tensors(results: &Results) -> impl Iterator<Item = &Tensor> {
    results
        .outputs
        .iter()
        .chain(results.after.values())
        .chain(results.grads.values())
}

pub fn model(context: &mut ModelContext) -> Result<Bounds, CallError> {
    let step = match context.rounds_to {
        DType::F64 => FINE,
        DType::F32 => COARSE,
        _ => ROUGH,
    };
    let mut sensitivities = shake(context, step)?;
    if step == FINE
        && tensors(context.results)
            .zip(&sensitivities)
            .any(|(t, s)| swallowed(t, s))
    {
        sensitivities = shake(context, COARSE)?;
    }
    let involved = context.inputs.values().chain(&context.results.outputs);
    let shapes: Vec<_> = involved.map(|tensor| &tensor.shape[..]).collect();
    let floats = context
        .inputs
        .values()
        .chain(context.upstream)
        .filter(|t| t.dtype.is_float());
    let textures: Vec<_> = floats.map(|t| Texture::of(&t.values(), &t.shape)).collect();
    let outputs = context.results.outputs.len();
    let mut errors =
        tensors(context.results)
            .zip(sensitivities)
            .enumerate()
            .map(|(i, (tensor, s))| {
                if !tensor.dtype.is_float() {
                    return Errors::default();
                }
                let length = reduction_length(&shapes, &tensor.shape);
                let of = i.checked_sub(outputs + context.results.after.len());
                let of = of
                    .and_then(|index| context.results.grads.get_index(index))
                    .map(|own| own.0);
                let unseen = of.map_or(0.0, |name| cancelled(context, &context.inputs[name], &s));
                let s: Vec<_> = s.into_iter().map(|own| own + unseen).collect();
                let mut errors = bound(tensor, &s, length, of.is_some());
                let bias = textures
                    .iter()
                    .map(|texture| texture.bias(length))
                    .fold(0.0, f64::max);
                errors.traits.growth = 0.5 * bias * length as f64;
                // Terms that round alike do so in a sum that goes on to cancel, too.
                let alike = 1.0 + 0.1 * bias * length as f64 / inferred_steps(length);
                errors.work.iter_mut().for_each(|error| *error *= alike);
                errors
            });
    let outputs = errors.by_ref().take(outputs).collect();
    let after = context
        .results
        .after
        .keys()
        .cloned()
        .zip(errors.by_ref())
        .collect();
    let grads = context.results.grads.keys().cloned().zip(errors).collect();
    Ok(Bounds {
        outputs,
        after,
        grads,
        ..Bounds::default()
    })
}

/// A gradient that no shake moves may be a difference of equal terms, as that of a softmax over one
/// element is, and a kernel need not cancel them exactly. Then this is about their size, else 0.
fn cancelled(context: &ModelContext, input: &Tensor, sensitivity: &[f64]) -> f64 {
    let sum = |tensor: &Tensor| tensor.values().iter().map(|&x| size(x)).sum::<f64>();
    let mean = |tensor: &Tensor| sum(tensor) / tensor.len().max(1) as f64;
    let outputs = context
        .results
        .outputs
        .iter()
        .filter(|own| own.dtype.is_float());
    let loss = context.upstream.map_or(0.0, sum) * outputs.map(mean).fold(0.0, f64::max);
    let share: f64 = input
        .values()
        .iter()
        .zip(sensitivity)
        .map(|(&x, s)| size(x) * s)
        .sum();
    if !(share < SINGLE * loss && sum(input) > 0.0) {
        return 0.0;
    }
    let factors = context.inputs.values().filter(|own| own.dtype.is_float());
    loss / sum(input) * factors.map(mean).fold(1.0, f64::max)
}

/// Values that a spec gives cannot be shaken. Each is taken to be as sensitive as they are large
/// on average.
pub fn of_literal(result: &Tensor, inputs: &[&[usize]]) -> Errors {
    if !result.dtype.is_float() {
        return Errors::default();
    }
    let sizes = result.values().iter().map(|&y| size(y)).sum::<f64>();
    let sensitivity = vec![sizes / result.len() as f64; result.len()];
    bound(
        result,
        &sensitivity,
        reduction_length(inputs, &result.shape),
        false,
    )
}

fn shaken(tensor: &Tensor, stream: Stream, step: f64, errors: Option<&Errors>) -> Tensor {
    let inherited = |i: usize| errors.and_then(|e| e.stored.get(i)).copied().unwrap_or(0.0);
    // Amounts vary as well as signs, so that two equal terms cannot cancel exactly.
    let amount = |i| stream.signed(i) + 0.5_f64.copysign(stream.signed(i));
    let shake = |i, x: f64| x + step * amount(i) * x.abs().max(inherited(i));
    match tensor.dtype.is_float() {
        true => tensor.map(|i, x| if x.is_finite() { shake(i, x) } else { x }),
        false => tensor.clone(),
    }
}

pub fn shaken_inputs(context: &ModelContext, draw: u64, step: f64) -> Tensors {
    let one = |(name, tensor): (&String, _)| {
        (
            name.clone(),
            shaken(tensor, Stream::new(draw, name), step, None),
        )
    };
    context.inputs.iter().map(one).collect()
}

/// For each result, the root mean square of its movement over the draws, per unit of `step`.
fn shake(context: &mut ModelContext, step: f64) -> Result<Vec<Vec<f64>>, CallError> {
    let mut squares: Vec<_> = tensors(context.results)
        .map(|t| vec![0.0; t.len()])
        .collect();
    for draw in 0..DRAWS {
        let (inputs, stream) = (shaken_inputs(context, draw, step), Stream::new(draw, ""));
        let upstream = context
            .upstream
            .map(|t| shaken(t, stream, step, context.upstream_errors));
        let moved = (context.rerun)(context.call, &inputs, upstream.as_ref())?;
        for ((sums, base), moved) in squares
            .iter_mut()
            .zip(tensors(context.results))
            .zip(tensors(&moved))
        {
            if moved.shape == base.shape {
                for ((sum, a), b) in sums.iter_mut().zip(&*base.values()).zip(&*moved.values()) {
                    *sum = libm::hypot(*sum, if a == b { 0.0 } else { (a - b) / step });
                }
            }
        }
    }
    squares
        .iter_mut()
        .flatten()
        .for_each(|root| *root /= (DRAWS as f64).sqrt());
    Ok(squares)
}

/// Whether most elements that could have moved did not.
fn swallowed(tensor: &Tensor, sensitivity: &[f64]) -> bool {
    let values = tensor.values();
    let live = values
        .iter()
        .zip(sensitivity)
        .filter(|(x, _)| x.is_finite() && **x != 0.0);
    let (still, all) = live.fold((0, 0), |(still, all), (_, &s)| {
        (still + usize::from(s == 0.0), all + 1)
    });
    tensor.dtype.is_float() && 2 * still > all
}

/// A length that no reduction behind `result` is likely to exceed. It is the largest of: the
/// longest axis of a tensor; the elements of the largest tensor per element of the result; and the
/// smallest product of several axes that one tensor has and the result lacks, as in a convolution.
fn reduction_length(shapes: &[&[usize]], result: &[usize]) -> usize {
    let longest = shapes.iter().copied().flatten().copied().max().unwrap_or(1);
    let largest = shapes.iter().map(|shape| numel(shape)).max().unwrap_or(1);
    let contracted = |shape: &&[usize]| {
        let mut left = shape.to_vec();
        for size in result.iter().chain(&[1; 8]) {
            let at = left.iter().position(|own| own == size);
            at.map(|at| left.remove(at));
        }
        (left.len() > 1).then(|| numel(&left))
    };
    let joint = shapes.iter().filter_map(contracted).min().unwrap_or(1);
    longest
        .max(largest / numel(result).max(1))
        .max(joint)
        .max(1)
}

fn bound(result: &Tensor, sensitivity: &[f64], length: usize, is_gradient: bool) -> Errors {
    let values = result.values();
    // Percentiles stand in for means here, since a kink makes a few sensitivities enormous.
    let percentile = |share: f64, value: &dyn Fn(usize) -> f64| {
        let mut sorted = texture::sample(values.len(), 4096, value);
        sorted.retain(|x| x.is_finite() && *x > 0.0);
        sorted
            .get((share * sorted.len() as f64) as usize)
            .copied()
            .unwrap_or(0.0)
    };
    let typical = percentile(0.7, &|i| sensitivity[i]);
    let relative = percentile(0.5, &|i| sensitivity[i] / values[i].abs());
    // A sum that happened not to move is raised to its neighbours' level. An element that is
    // small because its terms are, as in a softmax, keeps a bound in proportion to itself.
    let scale = |(&s, &y): (&f64, &f64)| match y.is_finite() {
        true => {
            y.abs()
                + if s < typical {
                    typical.min(BAD_LUCK * s + relative * y.abs())
                } else {
                    s
                }
        }
        false => 0.0,
    };
    let work: Vec<_> = sensitivity.iter().zip(values.iter()).map(scale).collect();
    // Shaking the inputs cannot show cancellation inside a kernel, such as `1 + erf(x)`, or
    // `1 - y * y` on an output that was saved for the backward pass.
    let hidden = percentile(0.9, &|i| work[i]);
    let saved = if is_gradient { hidden } else { 0.0 };
    let stored = work.iter().map(|scale| scale + saved).collect();
    let mut errors = Errors::new(work, stored, length);
    errors.traits.floor = 8.0 * hidden;
    errors.traits.operands = Some(8.0);
    errors.traits.inferred = true;
    errors
}
