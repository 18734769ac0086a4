//! The outputs of a custom op: what its reference and its spec say that they are.

use super::MakeError;
use super::writer::{Sink, Writer};
use crate::case::Case;
use crate::ops::Output;
use crate::ops::bound::{Errors, sensitivity};
use crate::protocol::{CallError, CallErrorKind};
use crate::tensor::{DType, Tensor};

fn floating(case: &Case) -> DType {
    if case.dtype.is_float() {
        case.dtype
    } else {
        DType::F32
    }
}

/// What a kernel must return, given the reference's results. `told` has the dtype of each one that
/// follows an attribute.
pub fn discovered(
    case: &Case,
    results: &[Tensor],
    told: &[Option<DType>],
) -> Result<Vec<Output>, CallError> {
    let output = |(index, tensor): (usize, &Tensor)| {
        let declared = case.custom.outputs.get(index);
        let numbered = || {
            if index == 0 {
                "output".into()
            } else {
                format!("output{index}")
            }
        };
        let name = declared.map_or_else(numbered, |own| own.name.clone());
        let usual = if tensor.dtype.is_float() {
            floating(case)
        } else {
            tensor.dtype
        };
        let dtype = declared
            .and_then(|own| own.dtype)
            .or(told.get(index).copied().flatten());
        let dtype = dtype.unwrap_or(usual);
        let misfit = declared
            .and_then(|own| own.misfit(&tensor.shape))
            .or_else(|| {
                let is_unlike =
                    dtype.is_float() != tensor.dtype.is_float() && !case.custom.ignores(index);
                is_unlike.then(|| {
                    format!(
                        "it returned {} for `{name}`, which is {dtype}",
                        tensor.dtype
                    )
                })
            });
        match misfit {
            Some(why) => Err(CallError::new(CallErrorKind::Error, why)),
            None => Ok(Output {
                name,
                dtype,
                shape: tensor.shape.clone(),
            }),
        }
    };
    results.iter().enumerate().map(output).collect()
}

/// A model counts stored intermediates in the roundoff of the result's own dtype. In a custom op
/// they have the case's, where that is narrower, and are never float8.
pub fn rescale(case: &Case, dtype: DType, errors: &mut Errors) {
    let between = if floating(case).size() > 1 {
        floating(case)
    } else {
        DType::BF16
    };
    if errors.traits.inferred
        && dtype.is_float()
        && (between.unit() > dtype.unit() || dtype.size() == 1)
    {
        errors
            .stored
            .iter_mut()
            .for_each(|error| *error *= between.unit() / dtype.unit());
    }
}

/// Writes the outputs of a case that has no reference.
pub fn write_given(
    case: &Case,
    sink: &mut Sink,
    is_wide: impl Fn(&str) -> bool,
) -> Result<(), MakeError> {
    let shapes: Vec<_> = case
        .inputs
        .values()
        .map(|input| &input.source.shape[..])
        .collect();
    for own in case
        .custom
        .outputs
        .iter()
        .filter(|_| case.custom.raises.is_none())
    {
        let Some(values) = &own.values else { continue };
        let dtype = own.dtype.unwrap_or(floating(case));
        let mut errors = sensitivity::of_literal(values, &shapes);
        rescale(case, dtype, &mut errors);
        let output = Output {
            name: own.name.clone(),
            dtype,
            shape: values.shape.clone(),
        };
        let mut writer = Writer::new(sink, output, is_wide(&own.name))?;
        writer.push(values, errors)?;
        writer.finish(sink)?;
    }
    Ok(())
}
