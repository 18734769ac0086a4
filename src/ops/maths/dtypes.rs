//! PyTorch's rules for the dtype of a result.

use crate::ops::check::{ArgumentError, invalid};
use crate::ops::{Attr, Call, Output};
use crate::tensor::DType;

pub fn output(dtype: DType, shape: &[usize]) -> Vec<Output> {
    vec![Output {
        name: "output".into(),
        dtype,
        shape: shape.to_vec(),
    }]
}

/// The dtype of a result that need not be whole.
pub fn floating(dtype: DType) -> DType {
    if dtype.is_float() { dtype } else { DType::F32 }
}

fn category(dtype: DType) -> u8 {
    u8::from(dtype != DType::Bool) + u8::from(dtype.is_float())
}

/// Whether `wide` is of the same category as `narrow`, and has every one of its values.
fn holds(wide: DType, narrow: DType) -> bool {
    match (
        wide.float(),
        narrow.float(),
        wide.limits().zip(narrow.limits()),
    ) {
        (Some(wide), Some(narrow), _) => wide.unit <= narrow.unit && wide.max >= narrow.max,
        (.., Some((wide, narrow))) => wide.0 <= narrow.0 && wide.1 >= narrow.1,
        _ => false,
    }
}

fn promote(a: DType, b: DType) -> Option<DType> {
    use DType::*;
    if a == b || category(a) != category(b) {
        return Some(if category(a) > category(b) { a } else { b });
    }
    let promotes = |dtype| !matches!(dtype, F8E4M3 | F8E5M2 | U16 | U32 | U64);
    let common = [a, b, I16, F32]
        .into_iter()
        .find(|&wide| holds(wide, a) && holds(wide, b));
    common.filter(|_| promotes(a) && promotes(b))
}

/// The dtype in which these arguments meet. Numbers count for less than 0-d tensors, and those for
/// less than other tensors: the lesser only decide when they are of a higher category.
pub fn common<'a>(
    call: &Call,
    names: impl IntoIterator<Item = &'a str> + Clone,
) -> Result<DType, ArgumentError> {
    let mut tiers: [Option<DType>; 3] = [None; 3];
    for name in names.clone() {
        let (tier, dtype) = match (call.optional(name), call.get(name)) {
            (Some(tensor), _) => (usize::from(tensor.rank() == 0), tensor.dtype),
            (_, Attr::Int(_)) => (2, DType::I64),
            (_, Attr::Float(_)) => (2, DType::F32),
            _ => continue,
        };
        let so_far = tiers[tier].unwrap_or(dtype);
        tiers[tier] = Some(promote(so_far, dtype).ok_or_else(|| {
            let problem = format!("PyTorch cannot combine {dtype} with {so_far}");
            invalid(name, problem, "set `dtype` once for the whole case")
        })?);
    }
    let higher = |a, b| if category(b) > category(a) { b } else { a };
    let result = tiers
        .into_iter()
        .flatten()
        .reduce(higher)
        .unwrap_or(call.first().dtype);
    let mut tensors = names.into_iter().filter_map(|name| call.optional(name));
    match tensors.find(|tensor| tensor.dtype.is_float() && !holds(result, tensor.dtype)) {
        Some(tensor) => Err(invalid(
            &tensor.name,
            format!(
                "`{}` is {}, and would be rounded to {result}",
                tensor.name, tensor.dtype
            ),
            format!("make it {result}, or give it the shape [1]"),
        )),
        None => Ok(result),
    }
}

/// The dtype that the attribute `dtype` converts the input to. Without it, that is `otherwise`.
pub fn requested(call: &Call, otherwise: DType) -> Result<DType, ArgumentError> {
    let own = call.first().dtype;
    match *call.get("dtype") {
        Attr::DType(dtype) if holds(dtype, own) => Ok(dtype),
        Attr::DType(dtype) => Err(invalid(
            "dtype",
            format!("only a cast that widens can be checked, and {own} to {dtype} is not one"),
            format!("make the input {dtype}"),
        )),
        _ => Ok(otherwise),
    }
}

/// Refuses any of these tensors that is bool.
pub fn numeric(call: &Call, names: &[&str]) -> Result<(), ArgumentError> {
    let mut tensors = names.iter().filter_map(|name| call.optional(name));
    match tensors.find(|tensor| tensor.dtype == DType::Bool) {
        Some(tensor) => {
            let problem = format!("`{}` takes no bool tensor", call.name);
            Err(invalid(
                &tensor.name,
                problem,
                "use an integer or a floating dtype",
            ))
        }
        None => Ok(()),
    }
}

/// Refuses any of these numbers that is out of the range of `dtype`.
pub fn in_range(call: &Call, names: &[&str], dtype: DType) -> Result<(), ArgumentError> {
    let max = dtype.float().map_or(0.0, |format| format.max);
    let (least, most) = dtype
        .limits()
        .map_or((-max, max), |(lo, hi)| (lo as f64, hi as f64));
    let fits = |x: f64| (least..=most).contains(&x) || (dtype.is_float() && !x.is_finite());
    match names
        .iter()
        .find(|name| call.maybe_float(name).is_some_and(|x| !fits(x)))
    {
        Some(name) => Err(invalid(
            name,
            format!("{dtype} cannot hold {}", call.get(name)),
            format!("give `{name}` a value from {least:?} to {most:?}"),
        )),
        None => Ok(()),
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use DType::*;

    #[test]
    fn promotion_follows_pytorch() {
        assert_eq!(promote(F16, BF16), Some(F32));
        assert_eq!(promote(U8, I8), Some(I16));
        assert_eq!(promote(I64, F16), Some(F16));
        assert_eq!(promote(Bool, U8), Some(U8));
        assert_eq!(promote(I32, U8), Some(I32));
        assert_eq!(promote(F8E4M3, F32), None);
    }
}
