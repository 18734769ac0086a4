//! Finds out whether a user's reference gives the same results each time.
//!
//! Threads and atomics reorder sums, so the last bits may vary. Anything more would be measured as
//! the op's sensitivity, and any kernel would then pass.

use super::error::ReferenceError;
use super::reference::StepReference;
use crate::ops::Call;
use crate::ops::bound::{Results, Tensors, texture};
use crate::protocol::CallError;
use crate::tensor::dtype::pow2;
use crate::tensor::{DType, Tensor};

/// A few random elements often repeat by chance, so a small call is made again until about this
/// many have been compared.
const ELEMENTS_WANTED: usize = 4096;
const MOST_REPEATS: usize = 12;
/// The share of an element's size, and of a typical one's, by which reordered sums may differ.
const FLOAT64_NOISE: f64 = pow2(-36);
const FLOAT32_NOISE: f64 = pow2(-15);
/// The same in 16 bits, counted in roundoffs.
const NARROW_NOISE: f64 = 8.0;
/// The share of that noise, at the size of the operands, that is left where their terms cancel.
const CANCELLED: f64 = pow2(-8);

/// One call of a reference, and what it gave.
pub struct FirstCall<'a> {
    pub call: &'a Call,
    pub inputs: &'a Tensors,
    pub upstream: Option<&'a Tensor>,
    pub results: &'a Results,
    /// The dtype that the reference runs in.
    pub dtype: DType,
}

impl FirstCall<'_> {
    /// Makes the call again, and fails if its results differ.
    pub fn confirm(&self, reference: &mut StepReference) -> Result<(), CallError> {
        let elements = self.inputs.values().map(Tensor::len).max().unwrap_or(0);
        let repeats = (ELEMENTS_WANTED / elements.max(1)).clamp(1, MOST_REPEATS);
        for _ in 0..repeats {
            let again = reference.run(self.call, self.inputs, self.upstream)?;
            if let Some(tensor) = self.first_difference(&again) {
                return Err(ReferenceError::NotDeterministic { tensor }.into());
            }
        }
        Ok(())
    }

    fn first_difference(&self, again: &Results) -> Option<String> {
        let first = self.results;
        if first.outputs.len() != again.outputs.len() {
            return Some("the number of outputs".into());
        }
        let mut outputs = first.outputs.iter().zip(&again.outputs);
        match outputs.position(|(a, b)| self.differ(a, b)) {
            Some(0) => return Some("the first output".into()),
            Some(position) => return Some(format!("the output at index {position}")),
            None => {}
        }
        if let Some(name) = self.first_differing(&first.after, &again.after) {
            return Some(format!("what they leave in `{name}`"));
        }
        let name = self.first_differing(&first.grads, &again.grads)?;
        Some(format!("the gradient of `{name}`"))
    }

    fn first_differing<'t>(&self, first: &'t Tensors, again: &Tensors) -> Option<&'t String> {
        let mut names = first.keys();
        names.find(|&name| again.get(name).is_none_or(|b| self.differ(&first[name], b)))
    }

    fn differ(&self, a: &Tensor, b: &Tensor) -> bool {
        if a.shape != b.shape || a.dtype != b.dtype {
            return true;
        }
        if a.bytes() == b.bytes() {
            return false;
        }
        if !a.dtype.is_float() {
            return true;
        }
        let a = a.values();
        let b = b.values();
        let noise = self.noise(&a, &b);
        let floor = typical_size(&a) + CANCELLED * self.operand_size();
        a.iter().zip(&*b).any(|(&a, &b)| {
            let is_same = a == b || (a.is_nan() && b.is_nan());
            let is_close = a.is_finite() && (a - b).abs() <= noise * (a.abs() + floor);
            !is_same && !is_close
        })
    }

    fn noise(&self, a: &[f64], b: &[f64]) -> f64 {
        if self.dtype.bits() < 32 {
            return NARROW_NOISE * self.dtype.unit();
        }
        // A reference that casts inside gives nothing but float32 values.
        let is_float32 = |&x: &f64| x.is_nan() || DType::F32.round(x) == x;
        if a.iter().chain(b).all(is_float32) {
            FLOAT32_NOISE
        } else {
            FLOAT64_NOISE
        }
    }

    /// The typical size of the smallest operand. A mask of huge numbers is not to excuse anything.
    fn operand_size(&self) -> f64 {
        let operands = self.inputs.values().chain(self.upstream);
        let floating = operands.filter(|tensor| tensor.dtype.is_float());
        let sizes = floating.map(|tensor| typical_size(&tensor.values()));
        let smallest = sizes.filter(|size| *size > 0.0).reduce(f64::min);
        smallest.unwrap_or(0.0)
    }
}

/// The median size of the finite values that are not zero, or 0 if there are none.
fn typical_size(values: &[f64]) -> f64 {
    let mut sorted = texture::sample(values.len(), ELEMENTS_WANTED, |i| values[i].abs());
    sorted.retain(|size| size.is_finite() && *size > 0.0);
    sorted.get(sorted.len() / 2).copied().unwrap_or(0.0)
}
