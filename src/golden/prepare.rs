//! A spec's `prepare`: structured inputs, which are made once and stored with the golden.

use std::borrow::Cow;

use indexmap::IndexMap;

use super::reference::References;
use super::writer::Sink;
use super::{MakeError, staleness};
use crate::backend::{Installed, Job, JobInput, Purpose};
use crate::base::words;
use crate::case::Case;
use crate::protocol::{CallError, CallErrorKind};
use crate::tensor::{DType, Layout, Recipe, Tensor, View, npy};

/// Gives an input these values, in its own dtype.
pub fn put(case: &mut Case, name: &str, values: View) {
    let Some(input) = case.inputs.get_mut(name) else {
        return;
    };
    let source = &mut input.source;
    source.recipe = match values.dtype == source.dtype {
        true => Recipe::Data(values.bytes.into()),
        false => Recipe::of_values(source.dtype, &values.to_values()),
    };
    source.shape = values.shape.into();
    let metas = case.steps[0].tensors_mut().filter(|meta| meta.name == name);
    metas.for_each(|meta| meta.shape = values.shape.into());
}

/// The case as its `prepare` leaves it. What that made goes into `sink`.
pub fn run<'a>(
    case: &'a Case,
    references: &mut References,
    installed: &Installed,
    sink: &mut Sink,
) -> Result<Cow<'a, Case>, MakeError> {
    let Some(address) = &case.custom.prepare else {
        return Ok(Cow::Borrowed(case));
    };
    let failed = |why: &str| {
        CallError::new(
            CallErrorKind::Unavailable,
            format!("`prepare` failed: {why}"),
        )
    };
    let given = case
        .inputs
        .iter()
        .map(|(name, input)| (name, input.source.tensor().widened()));
    let given: Vec<_> = given.collect();
    let feeds = given
        .iter()
        .map(|(name, tensor)| (name.as_str(), JobInput::Tensor(tensor)))
        .collect();
    let steps = &case.steps[..1];
    let job = Job {
        steps,
        inputs: feeds,
        purpose: Purpose::Prepare { seed: case.seed },
        ..Job::default()
    };
    let answer = references
        .backend(address.clone(), installed)
        .call(&job)
        .map_err(|fault| match fault.kind {
            CallErrorKind::Setup => fault,
            _ => CallError {
                detail: fault.detail,
                ..failed(&fault.message)
            },
        })?;

    // It may also have filled an input in place.
    let filled = case.inputs.keys().filter(|name| answer.changed(name));
    let mut made: IndexMap<_, _> = filled
        .filter_map(|name| Some((name, answer.after(name)?)))
        .collect();
    let returned = answer.done.names.iter().zip(answer.outputs());
    made.extend(returned.filter_map(|(name, view)| Some((name, view?.to_tensor()))));
    if let Some(name) = case
        .custom
        .unshaped
        .iter()
        .find(|name| !made.contains_key(name))
    {
        return Err(failed(&format!("it did not return `{name}`, which has no `shape`")).into());
    }
    let mut prepared = case.clone();
    for (name, tensor) in made {
        admit(case, name, &tensor).map_err(|why| failed(&why))?;
        put(&mut prepared, name, tensor.view());
        let source = &prepared.inputs[name].source;
        source
            .check()
            .map_err(|why| failed(&format!("in `{name}`, {why}")))?;
        let (own, dtype) = (source.tensor(), npy::holding(source.dtype));
        let stored = if dtype == own.dtype {
            own
        } else {
            own.cast(dtype)
        };
        let file = sink.put(
            &format!("input.{name}"),
            dtype,
            &stored.shape,
            stored.bytes(),
        )?;
        sink.manifest.prepared.insert(name.clone(), file);
    }
    for (name, input) in &prepared.inputs {
        if let Some((op, extent)) = case.call().op.zip(input.source.extent()) {
            (op.domain)(case.call(), name, extent).map_err(|invalid| failed(&invalid.problem))?;
        }
    }
    sink.manifest.prepare_modules = staleness::relative(address, answer.done.modules.clone());
    Ok(Cow::Owned(prepared))
}

/// Says why a tensor cannot take the place of an input, if it cannot.
fn admit(case: &Case, name: &str, tensor: &Tensor) -> Result<(), String> {
    let input = case.inputs.get(name).ok_or_else(|| {
        let fix = words::choices(name, case.inputs.keys().map(String::as_str));
        format!("it returned `{name}`, which is no input: {fix}")
    })?;
    let (dtype, shape) = (input.source.dtype, &input.source.shape);
    let is_free =
        case.custom.unshaped.iter().any(|own| own == name) && input.layout == Layout::Contiguous;
    if tensor.shape != *shape && !is_free {
        return Err(format!(
            "it gave `{name}` the shape {:?}, not {shape:?}",
            tensor.shape
        ));
    }
    let fits = |x: f64| match dtype.limits() {
        Some((least, most)) => x.fract() == 0.0 && (least..=most).contains(&(x as i128)),
        None => {
            dtype.round(x).is_finite() || x.is_nan() || (x.is_infinite() && dtype != DType::F8E4M3)
        }
    };
    match tensor
        .values()
        .iter()
        .find(|&&x| tensor.dtype != dtype && !fits(x))
    {
        Some(x) => Err(format!("it put {x} into `{name}`, which is {dtype}")),
        None => Ok(()),
    }
}
