//! PyTorch's rules for the dtype of a result.

use crate::ops::check::{ArgumentError, invalid};
use crate::ops::{Attr, Call, Output};
use crate::tensor::DType;

/// The outputs of an op that has just one.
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

/// The shape rule of a pointwise op whose result need not be whole.
pub fn floating_output(call: &Call) -> Result<Vec<Output>, ArgumentError> {
    let input = call.first();
    Ok(output(floating(input.dtype), &input.shape))
}

/// Where dtypes of two categories meet, that of the later category wins, however narrow it is.
#[derive(PartialEq, PartialOrd)]
enum Category {
    Bool,
    Integer,
    Floating,
}

fn category(dtype: DType) -> Category {
    if dtype.is_float() {
        Category::Floating
    } else if dtype == DType::Bool {
        Category::Bool
    } else {
        Category::Integer
    }
}

/// `a`, unless `b` is of a higher category.
fn higher(a: DType, b: DType) -> DType {
    if category(b) > category(a) { b } else { a }
}

/// Whether both are floating or neither is, and `wide` has every value of `narrow`.
fn holds(wide: DType, narrow: DType) -> bool {
    if let Some(wide) = wide.float()
        && let Some(narrow) = narrow.float()
    {
        wide.unit <= narrow.unit && wide.max >= narrow.max
    } else if let Some((wide_least, wide_most)) = wide.limits()
        && let Some((least, most)) = narrow.limits()
    {
        wide_least <= least && wide_most >= most
    } else {
        false
    }
}

/// The dtype in which two others meet, if PyTorch lets them.
fn promote(a: DType, b: DType) -> Option<DType> {
    use DType::{F32, I16, U16, U32, U64};
    if a == b || category(a) != category(b) {
        return Some(higher(a, b));
    }
    let never_promotes = |dtype| DType::is_floating_code(dtype) || matches!(dtype, U16 | U32 | U64);
    if never_promotes(a) || never_promotes(b) {
        return None;
    }
    [a, b, I16, F32]
        .into_iter()
        .find(|&wide| holds(wide, a) && holds(wide, b))
}

/// The dtype in which these arguments meet. Numbers count for less than 0-d tensors, and those for
/// less than other tensors: the lesser only decide when they are of a higher category.
pub fn common(call: &Call, names: &[&str]) -> Result<DType, ArgumentError> {
    let mut of_tensors = None;
    let mut of_scalars = None;
    let mut of_numbers = None;
    for name in names {
        let (tier, dtype) = match call.optional(name) {
            Some(tensor) if tensor.rank() > 0 => (&mut of_tensors, tensor.dtype),
            Some(tensor) => (&mut of_scalars, tensor.dtype),
            None => match call.get(name) {
                Attr::Int(_) => (&mut of_numbers, DType::I64),
                Attr::Float(_) => (&mut of_numbers, DType::F32),
                _ => continue,
            },
        };
        let so_far = tier.unwrap_or(dtype);
        let Some(promoted) = promote(so_far, dtype) else {
            let problem = format!("PyTorch cannot combine {dtype} with {so_far}");
            let fix = "set `dtype` once for the whole case";
            return Err(invalid(name, problem, fix));
        };
        *tier = Some(promoted);
    }
    let tiers = [of_tensors, of_scalars, of_numbers].into_iter().flatten();
    let result = tiers.reduce(higher).unwrap_or(call.first().dtype);
    refuse_narrowing(call, names, result)?;
    Ok(result)
}

/// Refuses any of these tensors that is floating, and that `result` cannot hold.
fn refuse_narrowing(call: &Call, names: &[&str], result: DType) -> Result<(), ArgumentError> {
    for name in names {
        if let Some(tensor) = call.optional(name)
            && tensor.dtype.is_float()
            && !holds(result, tensor.dtype)
        {
            let dtype = tensor.dtype;
            let problem = format!("`{name}` is {dtype}, and would be rounded to {result}");
            let fix = format!("make it {result}, or give it the shape [1]");
            return Err(invalid(name, problem, fix));
        }
    }
    Ok(())
}

/// The dtype that the attribute `dtype` converts the input to. Without it, that is `otherwise`.
pub fn requested(call: &Call, otherwise: DType) -> Result<DType, ArgumentError> {
    let Attr::DType(dtype) = *call.get("dtype") else {
        return Ok(otherwise);
    };
    let input = call.first().dtype;
    if !holds(dtype, input) {
        let problem =
            format!("only a cast that widens can be checked, and {input} to {dtype} is not one");
        return Err(invalid("dtype", problem, format!("make the input {dtype}")));
    }
    Ok(dtype)
}

/// Refuses any of these tensors that is bool.
pub fn refuse_bool(call: &Call, names: &[&str]) -> Result<(), ArgumentError> {
    for name in names {
        if let Some(tensor) = call.optional(name)
            && tensor.dtype == DType::Bool
        {
            let problem = format!("`{}` takes no bool tensor", call.name);
            return Err(invalid(name, problem, "use an integer or a floating dtype"));
        }
    }
    Ok(())
}

/// Refuses any of these numbers that is out of the range of `dtype`.
pub fn in_range(call: &Call, names: &[&str], dtype: DType) -> Result<(), ArgumentError> {
    let max = dtype.float().map_or(0.0, |format| format.max);
    let (least, most) = match dtype.limits() {
        Some((least, most)) => (least as f64, most as f64),
        None => (-max, max),
    };
    let fits = |x: f64| (least..=most).contains(&x) || (dtype.is_float() && !x.is_finite());
    for name in names {
        if let Some(number) = call.maybe_float(name)
            && !fits(number)
        {
            let problem = format!("{dtype} cannot hold {}", call.get(name));
            let fix = format!("give `{name}` a value from {least:?} to {most:?}");
            return Err(invalid(name, problem, fix));
        }
    }
    Ok(())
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
