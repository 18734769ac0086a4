//! One argument of a native call, in the arrays that C reads it from.

use std::ffi::{CStr, CString};
use std::ptr;

use super::abi::{OpcheckArg, OpcheckTensor};

/// Owns what an [`OpcheckArg`] points to. Each item of the argument is added to every array that
/// can hold it, and C is shown the arrays that hold all the items.
#[derive(Default)]
pub struct ArgumentArrays {
    pub name: CString,
    /// The length of a list, or 1.
    pub count: usize,
    pub tensors: Vec<*mut OpcheckTensor>,
    /// For each tensor, the gradient to fill, or null if none is wanted.
    pub grads: Vec<*mut OpcheckTensor>,
    pub ints: Vec<i64>,
    pub floats: Vec<f64>,
    pub text: Option<CString>,
}

impl ArgumentArrays {
    pub fn for_forward(&self) -> OpcheckArg {
        OpcheckArg {
            grads: ptr::null(),
            ..self.for_backward()
        }
    }

    pub fn for_backward(&self) -> OpcheckArg {
        // C reads the first of the tensors unasked, so an empty list must not pass for them.
        let tensor_count = self.count.max(1);
        OpcheckArg {
            name: self.name.as_ptr(),
            count: self.count as i64,
            tensors: if_complete(&self.tensors, tensor_count),
            grads: if_complete(&self.grads, tensor_count),
            ints: if_complete(&self.ints, self.count),
            floats: if_complete(&self.floats, self.count),
            text: self.text.as_deref().map_or(ptr::null(), CStr::as_ptr),
        }
    }
}

/// A pointer to the items if there are `count` of them, and otherwise null.
fn if_complete<T>(items: &[T], count: usize) -> *const T {
    if items.len() == count {
        items.as_ptr()
    } else {
        ptr::null()
    }
}
