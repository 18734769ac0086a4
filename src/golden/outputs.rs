//! The outputs of a custom op: what its reference and its spec say that they are.

use std::collections::HashSet;

use super::error::{MakeError, ReferenceError};
use super::writer::{Sink, Writer};
use crate::case::Case;
use crate::ops::Output;
use crate::ops::bound::{Errors, sensitivity};
use crate::tensor::{DType, Tensor, TensorName, nibbles};

/// The dtype of a floating output about which nothing else is known.
pub fn floating_dtype(case: &Case) -> DType {
    if case.dtype.is_float() {
        case.dtype
    } else {
        DType::F32
    }
}

/// What a kernel must return, given the reference's results. `attribute_dtypes` has the dtype of
/// each result that follows an attribute.
pub fn discovered(
    case: &Case,
    results: &[Tensor],
    attribute_dtypes: &[Option<DType>],
) -> Result<Vec<Output>, ReferenceError> {
    let mut outputs = Vec::new();
    for (position, tensor) in results.iter().enumerate() {
        let declared = case.custom.outputs.get(position);
        let name = match (declared, position) {
            (Some(declared), _) => declared.name.clone(),
            (None, 0) => "output".into(),
            (None, _) => format!("output{position}"),
        };
        let dtype = if let Some(dtype) = declared.and_then(|declared| declared.dtype) {
            dtype
        } else if let Some(Some(dtype)) = attribute_dtypes.get(position) {
            *dtype
        } else if tensor.dtype.is_float() {
            floating_dtype(case)
        } else {
            tensor.dtype
        };

        if let Some(misfit) = declared.and_then(|declared| declared.misfit(&tensor.shape)) {
            return Err(ReferenceError::UnlikeSpec(misfit));
        }
        if dtype.is_float() != tensor.dtype.is_float() && !case.custom.ignores(position) {
            return Err(ReferenceError::OutputDType {
                name,
                returned: tensor.dtype,
                expected: dtype,
            });
        }
        let shape = tensor.shape.clone();
        let has_pairs = shape.last().is_some_and(|size| size.is_multiple_of(2));
        if nibbles::carrier(dtype).is_some() && !has_pairs {
            return Err(ReferenceError::UnlikeSpec(format!(
                "`{name}` has the shape {shape:?}, but {dtype} needs a last axis of even size"
            )));
        }
        outputs.push(Output { name, dtype, shape });
    }
    Ok(outputs)
}

/// Converts the stored plane of a custom op's result to the roundoff of that result's `dtype`, in
/// which a bound counts it. The op's intermediates have the case's dtype, where that is narrower,
/// and are never float8.
pub fn rescale(case: &Case, dtype: DType, errors: &mut Errors) {
    if !errors.traits.inferred || !dtype.is_float() {
        return;
    }
    let mut intermediate = floating_dtype(case);
    if intermediate.is_code() {
        intermediate = DType::BF16;
    }
    if intermediate.unit() > dtype.unit() || dtype.is_code() {
        let factor = intermediate.unit() / dtype.unit();
        for error in &mut errors.stored {
            *error *= factor;
        }
    }
}

/// Writes the outputs that the spec gives, for a case that has no reference. The files of those in
/// `wide` get the wider dtype.
pub fn write_given(
    case: &Case,
    sink: &mut Sink,
    wide: &HashSet<TensorName>,
) -> Result<(), MakeError> {
    if case.custom.raises.is_some() {
        return Ok(());
    }
    let inputs = case.inputs.values();
    let input_shapes: Vec<_> = inputs.map(|input| &input.source.shape[..]).collect();
    for declared in &case.custom.outputs {
        let Some(values) = &declared.values else {
            continue;
        };
        let dtype = declared.dtype.unwrap_or(floating_dtype(case));
        let mut errors = sensitivity::of_literal(values, &input_shapes);
        rescale(case, dtype, &mut errors);

        let name = TensorName::output(&declared.name);
        let is_wide = wide.contains(&name);
        let mut writer = Writer::new(sink, name, dtype, &values.shape, is_wide)?;
        writer.push(values, errors)?;
        writer.finish(sink)?;
    }
    Ok(())
}
