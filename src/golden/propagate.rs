//! Adjusts a model's errors for what lies outside its own step: the other steps of a chain, NaNs
//! that the kernel drops, and a tensor that is passed twice.

use super::step::Computed;
use crate::case::Case;
use crate::ops::Call;
use crate::ops::bound::precision::inferred_steps;
use crate::ops::bound::{Arith, Errors, NO_VERDICT, SAFETY, plane};
use crate::tensor::Tensor;

/// A tensor's errors as the next step meets them, if it has any. They are then all in the two
/// planes, and include the tensor's own rounding.
pub fn handed_on(case: &Case, tensor: &Tensor, mut errors: Errors) -> Option<Errors> {
    if errors.is_exact() {
        return None;
    }
    let params = errors.traits;
    let values = tensor.values();
    let min_normal = Arith::of(case.dtype).storage.min_normal;
    let steps = if params.inferred {
        inferred_steps(params.length)
    } else {
        1.0
    };
    errors.work.resize(values.len(), 0.0);
    errors.stored.resize(values.len(), 0.0);
    for (i, &value) in values.iter().enumerate() {
        let size = plane::size(value);
        errors.work[i] = steps * errors.work[i] + params.growth * size + params.floor;
        errors.stored[i] += f64::from(params.rounds) * (size + min_normal);
    }
    if case.terms.precision.fast_transcendentals {
        let unit = SAFETY * Arith::of(case.dtype).working.unit;
        for (work, room) in errors.work.iter_mut().zip(&errors.extra) {
            *work += room / unit;
        }
    }
    Some(errors)
}

/// Has a step's bound remember the sums of the steps before it, so that a spec's declaration of
/// precision reaches those as well.
pub fn inherit(errors: &mut Errors, earlier: Option<&Errors>) {
    let Some(earlier) = earlier else {
        return;
    };
    let params = &mut errors.traits;
    params.length = params.length.max(earlier.traits.length);
    params.independent &= earlier.traits.independent;
    if !params.rounds {
        params.operands = earlier.traits.operands;
    }
}

/// Under `nan: drop`, nothing says what a window of NaNs gives, or what a NaN's gradient is. Those
/// elements get no verdict.
pub fn waive_dropped_nans(case: &Case, piece: &Call, computed: &mut Computed) {
    let outputs = &computed.results.outputs;
    let bounds = &mut computed.bounds;
    if let Some(op) = piece.op
        && let Some(stand_in) = op.nan_as
        && stand_in.is_infinite()
    {
        bounds.outputs.resize_with(outputs.len(), Errors::default);
        for (errors, output) in bounds.outputs.iter_mut().zip(outputs) {
            if output.shape == outputs[0].shape {
                waive_where(errors, &outputs[0], |y| y == stand_in);
            }
        }
    }
    for meta in piece.tensors() {
        if computed.results.grads.contains_key(&meta.name) {
            let input = case.inputs[&meta.name].source.part(meta.start, &meta.shape);
            let errors = bounds.grads.entry(meta.name.clone()).or_default();
            waive_where(errors, &input, f64::is_nan);
        }
    }
}

/// Waives each element whose counterpart in `tensor` meets the condition.
fn waive_where(errors: &mut Errors, tensor: &Tensor, condition: impl Fn(f64) -> bool) {
    let values = tensor.values();
    errors.work.resize(values.len(), 0.0);
    for (error, &value) in errors.work.iter_mut().zip(&*values) {
        if condition(value) {
            *error = NO_VERDICT;
        }
    }
}

/// A tensor that is passed for several inputs has one gradient, the sum of theirs. Each of those
/// inputs gets that sum.
pub fn add_up_repeated(case: &Case, computed: &mut Computed) {
    let grads = &mut computed.results.grads;
    let bounds = &mut computed.bounds.grads;
    for (name, original) in &case.sharing.same_as {
        if !grads.contains_key(name) || !grads.contains_key(original) {
            continue;
        }
        let mut total = Errors::default();
        for part in [original, name] {
            let errors = bounds.entry(part.clone()).or_default();
            let unit = case.inputs[part].source.dtype.unit();
            add_term(&mut total, errors, &grads[part], unit);
        }
        let term = grads[name].values().into_owned();
        grads[original] = grads[original].map(|index, value| value + term[index]);
        bounds[original] = total;
    }
    for (name, original) in &case.sharing.same_as {
        if grads.contains_key(name) && grads.contains_key(original) {
            grads[name] = grads[original].clone();
            bounds[name] = bounds[original].clone();
        }
    }
}

/// Adds the errors of one term of a sum. The term may be rounded to `unit` before it is added.
fn add_term(total: &mut Errors, errors: &Errors, term: &Tensor, unit: f64) {
    let values = term.values();
    let is_first = total.work.is_empty();
    total.traits = if is_first {
        errors.traits
    } else {
        total.traits.join(errors.traits)
    };
    total.traits.rounds = true;
    total.work.resize(values.len(), 0.0);
    total.extra.resize(values.len(), 0.0);
    total
        .stored
        .resize(total.stored.len().max(errors.stored.len()), 0.0);
    let at = |plane: &[f64], index: usize| plane.get(index).copied().unwrap_or(0.0);
    for (index, &value) in values.iter().enumerate() {
        let size = plane::size(value);
        total.work[index] += at(&errors.work, index) + errors.traits.growth * size;
        total.extra[index] += at(&errors.extra, index) + 2.0 * unit * size;
    }
    for (sum, error) in total.stored.iter_mut().zip(&errors.stored) {
        *sum += error;
    }
}
