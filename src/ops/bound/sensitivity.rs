//! The model of a custom op, about which only the reference is known.
//!
//! It measures how far each result moves when every input is shaken by a small relative amount.
//! That is what a rounding of each term would do to it.

use super::approx::SINGLE;
use super::plane::size;
use super::precision::inferred_steps;
use super::texture::{self, Texture};
use super::{Bounds, Errors, ModelContext, Tensors};
use crate::protocol::CallError;
use crate::tensor::dtype::pow2;
use crate::tensor::generate::Stream;
use crate::tensor::{DType, Tensor, numel};

const DRAWS: u64 = 6;
/// The shake for a reference that computes in float64.
pub const FINE: f64 = pow2(-30);
/// The shake for one that rounds to float32, and so would swallow the fine shake.
const COARSE: f64 = pow2(-14);
/// The shake for one that runs in 16 bits.
const ROUGH: f64 = pow2(-5);

/// The draws fall short of an element's true sensitivity by this factor once in five million.
const BAD_LUCK: f64 = 16.0;

fn is_float(tensor: &&Tensor) -> bool {
    tensor.dtype.is_float()
}

pub fn model(context: &mut ModelContext) -> Result<Bounds, CallError> {
    let mut sensitivities = measure(context)?.into_iter();
    let results = context.results;
    let involved = context.inputs.values().chain(&results.outputs);
    let shapes: Vec<_> = involved.map(|tensor| &tensor.shape[..]).collect();
    let inputs = context.inputs.values().filter(is_float);
    let mut textures: Vec<_> = inputs.map(Texture::of_tensor).collect();
    // The forward pass has the same bound whether or not there is a backward one.
    let forward_operands = textures.len();
    textures.extend(context.upstream.map(Texture::of_tensor));

    let inputs = context.inputs.values().filter(is_float);
    let input_size = inputs.map(typical_size).fold(0.0, f64::max);

    // It is called in the order of `Results::all`. For a gradient, it gets the input as well.
    let mut next_errors = |result: &Tensor, input: Option<&Tensor>| {
        let mut sensitivity = sensitivities.next().unwrap_or_default();
        if !result.dtype.is_float() {
            return Errors::default();
        }
        if let Some(input) = input {
            let unseen = cancelled(context, input, &sensitivity);
            for element in &mut sensitivity {
                *element += unseen;
            }
        }
        let length = reduction_length(&shapes, &result.shape);
        let mut operand_size = input_size;
        if input.is_some() {
            operand_size = input_size.max(1.0) * context.upstream.map_or(1.0, typical_size);
        }
        let mut errors = bound(result, &sensitivity, length, input.is_some(), operand_size);
        match input {
            Some(_) => add_bias(&mut errors, &textures),
            None => add_bias(&mut errors, &textures[..forward_operands]),
        }
        errors
    };
    let mut bounds = Bounds::default();
    for output in &results.outputs {
        bounds.outputs.push(next_errors(output, None));
    }
    for (name, after) in &results.after {
        bounds.after.insert(name.clone(), next_errors(after, None));
    }
    for (name, grad) in &results.grads {
        let errors = next_errors(grad, Some(&context.inputs[name]));
        bounds.grads.insert(name.clone(), errors);
    }
    Ok(bounds)
}

/// The sensitivities of each of the results, by the smallest shake that the reference registers.
fn measure(context: &mut ModelContext) -> Result<Vec<Vec<f64>>, CallError> {
    let step = match context.rounds_to {
        DType::F64 => FINE,
        DType::F32 => COARSE,
        _ => ROUGH,
    };
    let mut sensitivities = shake(context, step)?;
    let results = context.results;
    let mut pairs = results.all().zip(&sensitivities);
    let first_still = pairs.position(|(tensor, sensitivity)| is_mostly_still(tensor, sensitivity));
    if step == FINE
        && let Some(first_still) = first_still
    {
        // What the gradients need must not change the bound of the forward pass.
        let forward = results.outputs.len() + results.after.len();
        let kept = if first_still < forward { 0 } else { forward };
        sensitivities.truncate(kept);
        sensitivities.extend(shake(context, COARSE)?.into_iter().skip(kept));
    }
    Ok(sensitivities)
}

/// Allows for sums whose terms round alike, as far as any operand's texture suggests it.
fn add_bias(errors: &mut Errors, textures: &[Texture]) {
    let length = errors.traits.length;
    let biases = textures.iter().map(|texture| texture.bias(length));
    let bias = biases.fold(0.0, f64::max);
    errors.traits.growth = 0.5 * bias * length as f64;
    // Terms that round alike do so in a sum that goes on to cancel, too.
    let factor = 1.0 + 0.1 * bias * length as f64 / inferred_steps(length);
    for error in &mut errors.work {
        *error *= factor;
    }
}

fn total_size(tensor: &Tensor) -> f64 {
    tensor.values().iter().map(|&x| size(x)).sum()
}

/// A size that most of the elements are below, and that a mask of huge numbers does not reach.
fn typical_size(tensor: &Tensor) -> f64 {
    let values = tensor.values();
    4.0 * percentile(0.25, values.len(), &|i| values[i].abs())
}

fn mean_size(tensor: &Tensor) -> f64 {
    total_size(tensor) / tensor.len().max(1) as f64
}

/// A gradient that no shake moves may be a difference of equal terms, as that of a softmax over one
/// element is, and a kernel need not cancel them exactly. Then this is about their size, else 0.
fn cancelled(context: &ModelContext, input: &Tensor, sensitivity: &[f64]) -> f64 {
    let outputs = context.results.outputs.iter().filter(is_float);
    let output_size = outputs.map(mean_size).fold(0.0, f64::max);
    let loss_size = context.upstream.map_or(0.0, total_size) * output_size;
    let values = input.values();
    let pairs = values.iter().zip(sensitivity);
    let movement: f64 = pairs.map(|(&x, sensitivity)| size(x) * sensitivity).sum();
    let is_still = movement < SINGLE * loss_size && total_size(input) > 0.0;
    if !is_still {
        return 0.0;
    }
    let factors = context.inputs.values().filter(is_float);
    loss_size / total_size(input) * factors.map(mean_size).fold(1.0, f64::max)
}

/// The errors of values that a spec gives, which cannot be shaken. Each is taken to be as sensitive
/// as they are typically large. `inputs` are the shapes of the op's inputs.
pub fn of_literal(result: &Tensor, inputs: &[&[usize]]) -> Errors {
    if !result.dtype.is_float() {
        return Errors::default();
    }
    let typical = typical_size(result).min(mean_size(result));
    let sensitivity = vec![typical; result.len()];
    let length = reduction_length(inputs, &result.shape);
    bound(result, &sensitivity, length, false, typical)
}

/// Moves each finite element by about `step` times its size, or times its storage error if that is
/// the greater.
fn shaken(tensor: &Tensor, stream: Stream, step: f64, errors: Option<&Errors>) -> Tensor {
    if !tensor.dtype.is_float() {
        return tensor.clone();
    }
    let inherited = errors.map_or(&[][..], |errors| &errors.stored);
    tensor.map(|i, x| {
        if !x.is_finite() {
            return x;
        }
        // Amounts vary as well as signs, so that two equal terms cannot cancel exactly.
        let random = stream.signed(i);
        let amount = random + 0.5_f64.copysign(random);
        let scale = x.abs().max(inherited.get(i).copied().unwrap_or(0.0));
        x + step * amount * scale
    })
}

/// The inputs, shaken in the directions that the number `draw` picks.
pub fn shaken_inputs(context: &ModelContext, draw: u64, step: f64) -> Tensors {
    let mut inputs = Tensors::new();
    for (name, tensor) in context.inputs {
        let stream = Stream::new(draw, name);
        inputs.insert(name.clone(), shaken(tensor, stream, step, None));
    }
    inputs
}

/// For each result, the root mean square of its movement over the draws, per unit of `step`.
/// A draw that changes a result's shape, as at the threshold of a selection, does not count for it.
fn shake(context: &mut ModelContext, step: f64) -> Result<Vec<Vec<f64>>, CallError> {
    let mut movements: Vec<_> = context
        .results
        .all()
        .map(|tensor| vec![0.0; tensor.len()])
        .collect();
    let mut counted_draws = vec![0_u32; movements.len()];
    for draw in 0..DRAWS {
        let inputs = shaken_inputs(context, draw, step);
        let stream = Stream::new(draw, "");
        let upstream = context
            .upstream
            .map(|tensor| shaken(tensor, stream, step, context.upstream_errors));
        let results = (context.rerun)(context.call, &inputs, upstream.as_ref());
        let results = results.map_err(|error| CallError {
            message: format!(
                "on inputs that were moved slightly, to measure its sensitivity: {}",
                error.message
            ),
            ..error
        })?;
        let pairs = context.results.all().zip(results.all());
        for (index, (base, moved)) in pairs.enumerate() {
            if moved.shape == base.shape {
                add_movement(&mut movements[index], &base.values(), &moved.values(), step);
                counted_draws[index] += 1;
            }
        }
    }
    for (movement, draws) in movements.iter_mut().zip(counted_draws) {
        for element in movement {
            *element /= f64::from(draws.max(1)).sqrt();
        }
    }
    Ok(movements)
}

/// Adds one draw to the roots of the summed squares of each element's movements.
fn add_movement(roots: &mut [f64], base: &[f64], moved: &[f64], step: f64) {
    for ((root, a), b) in roots.iter_mut().zip(base).zip(moved) {
        // Equal infinities have not moved, though their difference is NaN.
        let movement = if a == b { 0.0 } else { (a - b) / step };
        *root = libm::hypot(*root, movement);
    }
}

/// Whether most elements that could have moved did not.
fn is_mostly_still(tensor: &Tensor, sensitivity: &[f64]) -> bool {
    if !tensor.dtype.is_float() {
        return false;
    }
    let mut movable = 0;
    let mut still = 0;
    for (&x, &sensitivity) in tensor.values().iter().zip(sensitivity) {
        if x.is_finite() && x != 0.0 {
            movable += 1;
            still += usize::from(sensitivity == 0.0);
        }
    }
    2 * still > movable
}

/// A length that no reduction behind `result` is likely to exceed. It is the largest of: the
/// longest axis of a tensor; the elements of the largest tensor per element of the result; and the
/// smallest product of several axes that one tensor has and the result lacks, as in a convolution.
fn reduction_length(shapes: &[&[usize]], result: &[usize]) -> usize {
    let longest_axis = shapes.iter().copied().flatten().copied().max().unwrap_or(1);
    let largest = shapes.iter().map(|shape| numel(shape)).max().unwrap_or(1);
    let per_element = largest / numel(result).max(1);
    let contractions = shapes.iter().filter_map(|shape| contracted(shape, result));
    let contraction = contractions.min().unwrap_or(1);
    longest_axis.max(per_element).max(contraction).max(1)
}

/// The product of the sizes in `shape` that `result` lacks, if there are several besides 1.
fn contracted(shape: &[usize], result: &[usize]) -> Option<usize> {
    let mut lacking = shape.to_vec();
    for size in result.iter().chain(&[1; 8]) {
        if let Some(axis) = lacking.iter().position(|other| other == size) {
            lacking.remove(axis);
        }
    }
    (lacking.len() > 1).then(|| numel(&lacking))
}

/// The number that this `share` of the positive, finite values are below, or 0 if there are none.
/// Percentiles stand in for means here, since a kink makes a few sensitivities enormous.
fn percentile(share: f64, count: usize, value: &dyn Fn(usize) -> f64) -> f64 {
    let mut sorted = texture::sample(count, 4096, value);
    sorted.retain(|x| x.is_finite() && *x > 0.0);
    let rank = (share * sorted.len() as f64) as usize;
    sorted.get(rank).copied().unwrap_or(0.0)
}

/// The errors of a result whose elements have these sensitivities. `operand_size` is that of the
/// numbers which the op works on.
fn bound(
    result: &Tensor,
    sensitivity: &[f64],
    length: usize,
    is_gradient: bool,
    operand_size: f64,
) -> Errors {
    let values = result.values();
    let count = values.len();
    let typical = percentile(0.7, count, &|i| sensitivity[i]);
    let relative = percentile(0.5, count, &|i| sensitivity[i] / values[i].abs());
    let working_error = |(&measured, &y): (&f64, &f64)| {
        if !y.is_finite() {
            return 0.0;
        }
        // A sum that happened not to move is raised to its neighbours' level. An element that is
        // small because its terms are, as in a softmax, keeps a bound in proportion to itself.
        if measured < typical {
            y.abs() + typical.min(BAD_LUCK * measured + relative * y.abs())
        } else {
            y.abs() + measured
        }
    };
    let work: Vec<_> = sensitivity
        .iter()
        .zip(&*values)
        .map(working_error)
        .collect();
    // Shaking the inputs cannot show cancellation inside a kernel, such as `1 + erf(x)`, or
    // `1 - y * y` on an output that was saved for the backward pass. Such terms have the size of the
    // operands, or of the smaller results. A fill value or a huge result says nothing about them.
    let of_moved = |i: usize| if sensitivity[i] > 0.0 { work[i] } else { 0.0 };
    let large = percentile(0.9, count, &of_moved);
    let small = percentile(0.25, count, &of_moved);
    let hidden = large.min(operand_size).max(small);
    let saved = if is_gradient { hidden } else { 0.0 };
    let stored = work.iter().map(|error| error + saved).collect();
    let mut errors = Errors::new(work, stored, length);
    errors.traits.floor = 8.0 * hidden;
    errors.traits.operands = Some(8.0);
    errors.traits.inferred = true;
    errors
}
