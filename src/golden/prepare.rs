//! A spec's `prepare`: structured inputs, which are made once and stored with the golden.

use std::borrow::Cow;
use std::io;

use indexmap::IndexMap;

use super::error::MakeError;
use super::uses::{self, Reads};
use super::writer::Sink;
use super::{References, staleness};
use crate::backend::{Answer, Backend, Installed, Job, JobInput, Purpose};
use crate::base::words;
use crate::case::Case;
use crate::protocol::{CallError, CallErrorKind};
use crate::tensor::source::RecipeError;
use crate::tensor::{DType, Layout, Recipe, Source, Tensor, View, npy};

/// What is wrong with the inputs that `prepare` made.
#[derive(Debug, thiserror::Error)]
enum PrepareError {
    #[error("it did not return `{name}`, which has no `shape`")]
    NotReturned { name: String },
    #[error("it returned `{name}`, which is no input: {advice}")]
    NotAnInput { name: String, advice: String },
    #[error("it gave `{name}` the shape {made:?}, not {expected:?}")]
    Shape {
        name: String,
        made: Vec<usize>,
        expected: Vec<usize>,
    },
    #[error("it put {value} into `{name}`, which is {dtype}")]
    Value {
        name: String,
        value: f64,
        dtype: DType,
    },
    #[error("in `{name}`, {source}")]
    Invalid { name: String, source: RecipeError },
    /// The op does not take these values.
    #[error("{problem}")]
    Domain { problem: String },
}

impl From<PrepareError> for MakeError {
    fn from(error: PrepareError) -> Self {
        Self::Call(failure(&error.to_string()))
    }
}

/// The error of a case whose `prepare` failed. No kernel is to blame for it.
fn failure(why: &str) -> CallError {
    let message = format!("`prepare` failed: {why}");
    CallError::new(CallErrorKind::Unavailable, message)
}

/// Gives an input these values, in its own dtype, under each name that it is passed by.
pub fn replace_input(case: &mut Case, name: &str, values: View) {
    let original = case.sharing.original(name);
    let mut names: Vec<_> = case.inputs.keys().cloned().collect();
    names.retain(|other| case.sharing.original(other) == original);
    for name in names {
        replace_values(case, &name, values);
    }
}

fn replace_values(case: &mut Case, name: &str, values: View) {
    let Some(input) = case.inputs.get_mut(name) else {
        return;
    };
    let source = &mut input.source;
    source.recipe = if values.dtype == source.dtype {
        Recipe::Data(values.bytes.into())
    } else {
        Recipe::of_values(source.dtype, &values.to_values())
    };
    source.shape = values.shape.into();
    for meta in case.steps[0].tensors_mut() {
        if meta.name == name {
            meta.shape = values.shape.into();
        }
    }
}

/// The case as its `prepare` leaves it. The inputs that it made go into `sink`.
pub fn run<'a>(
    case: &'a Case,
    references: &mut References,
    installed: &Installed,
    sink: &mut Sink,
) -> Result<Cow<'a, Case>, MakeError> {
    let Some(address) = &case.custom.prepare else {
        return Ok(Cow::Borrowed(case));
    };
    let answer = call(case, references.backend(address.clone(), installed))?;
    let mut prepared = case.clone();
    for (name, tensor) in made_inputs(case, &answer)? {
        check_replacement(case, &name, &tensor)?;
        replace_input(&mut prepared, &name, tensor.view());
        let input = &prepared.inputs[&name].source;
        if let Err(source) = input.check() {
            return Err(PrepareError::Invalid { name, source }.into());
        }
        let file = store_input(sink, &name, input)?;
        sink.manifest.prepared.insert(name, file);
    }
    check_domain(case, &prepared)?;
    sink.manifest.prepare_modules = staleness::relative(address, &answer.done.modules);
    let reads = Reads::from(answer.done);
    let surroundings = references.surroundings(installed, &sink.manifest.key);
    let used = surroundings.record(address, &reads);
    sink.manifest.add_uses(uses::PREPARE, used);
    Ok(Cow::Owned(prepared))
}

/// Calls `prepare` with the generated inputs.
fn call<'b>(case: &Case, backend: &'b mut Backend) -> Result<Answer<'b>, CallError> {
    let mut generated = Vec::new();
    for (name, input) in &case.inputs {
        generated.push((name.as_str(), input.source.tensor().widened()));
    }
    let inputs = generated
        .iter()
        .map(|(name, tensor)| (*name, JobInput::Tensor(tensor)));
    let job = Job {
        steps: &case.steps[..1],
        inputs: inputs.collect(),
        purpose: Purpose::Prepare { seed: case.seed },
        ..Job::default()
    };
    backend.call(&job).map_err(|error| match error.kind {
        CallErrorKind::Setup => error,
        _ => CallError {
            detail: error.detail,
            ..failure(&error.message)
        },
    })
}

/// The inputs that `prepare` filled in place or returned.
fn made_inputs(case: &Case, answer: &Answer) -> Result<IndexMap<String, Tensor>, PrepareError> {
    let mut made = IndexMap::new();
    for name in case.inputs.keys() {
        if answer.changed(name)
            && let Some(filled) = answer.after(name)
        {
            made.insert(name.clone(), filled);
        }
    }
    for (name, returned) in answer.done.names.iter().zip(answer.outputs()) {
        if let Some(view) = returned {
            made.insert(name.clone(), view.to_tensor());
        }
    }
    for name in &case.custom.unshaped {
        if !made.contains_key(name) {
            return Err(PrepareError::NotReturned { name: name.clone() });
        }
    }
    Ok(made)
}

/// Checks that a tensor can take the place of an input.
fn check_replacement(case: &Case, name: &str, tensor: &Tensor) -> Result<(), PrepareError> {
    let Some(input) = case.inputs.get(name) else {
        return Err(PrepareError::NotAnInput {
            name: name.into(),
            advice: words::choices(name, case.inputs.keys().map(String::as_str)),
        });
    };
    let is_unshaped = case.custom.unshaped.iter().any(|input| input == name);
    let takes_any_shape = is_unshaped && input.layout == Layout::Contiguous;
    if tensor.shape != input.source.shape && !takes_any_shape {
        return Err(PrepareError::Shape {
            name: name.into(),
            made: tensor.shape.clone(),
            expected: input.source.shape.clone(),
        });
    }
    let dtype = input.source.dtype;
    if tensor.dtype != dtype
        && let Some(&value) = tensor.values().iter().find(|&&x| !can_hold(dtype, x))
    {
        let name = name.into();
        return Err(PrepareError::Value { name, value, dtype });
    }
    Ok(())
}

/// Whether an integer dtype holds `x` exactly, or a floating one without overflow.
fn can_hold(dtype: DType, x: f64) -> bool {
    if let Some((least, most)) = dtype.limits() {
        return x.fract() == 0.0 && (least..=most).contains(&(x as i128));
    }
    dtype.round(x).is_finite()
        || (x.is_nan() && dtype.has_nan())
        || (x.is_infinite() && dtype.has_infinity())
}

/// Checks that the op takes the prepared values.
fn check_domain(case: &Case, prepared: &Case) -> Result<(), PrepareError> {
    let Some(op) = case.call().op else {
        return Ok(());
    };
    for (name, input) in &prepared.inputs {
        if let Some(extent) = input.source.extent()
            && let Err(error) = (op.domain)(case.call(), name, extent)
        {
            let problem = error.problem;
            return Err(PrepareError::Domain { problem });
        }
    }
    Ok(())
}

/// Writes an input in a dtype that `.npy` has, and returns the name of its file.
fn store_input(sink: &mut Sink, name: &str, source: &Source) -> io::Result<String> {
    let dtype = npy::holding(source.dtype);
    let mut tensor = source.tensor();
    if tensor.dtype != dtype {
        tensor = tensor.cast(dtype);
    }
    let stem = format!("input.{name}");
    sink.put(&stem, dtype, &tensor.shape, tensor.bytes())
}
