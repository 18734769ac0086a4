//! Safe wrappers around `shim.cpp`, which supplies what tch leaves out of libtorch.

use std::ffi::{CStr, c_char};
use std::ptr;

use tch::{TchError, Tensor};
use torch_sys::C_tensor;

type Result<T> = std::result::Result<T, TchError>;

/// Null for success, or a message that lasts until this thread's next call into the shim.
#[repr(transparent)]
#[must_use]
struct Status(*const c_char);

impl Status {
    fn check(self) -> Result<()> {
        if self.0.is_null() {
            return Ok(());
        }
        // SAFETY: only the shim makes a `Status`, and each is checked before the next call.
        let message = unsafe { CStr::from_ptr(self.0) };
        Err(TchError::Torch(message.to_string_lossy().into_owned()))
    }
}

// SAFETY: these match the definitions in `shim.cpp`. Those marked `safe` take no pointers.
#[link(name = "opcheck_shim", kind = "static")]
unsafe extern "C" {
    safe fn opcheck_version() -> *const c_char;
    safe fn opcheck_load_cuda() -> Status;
    safe fn opcheck_use_full_precision() -> Status;
    safe fn opcheck_synchronize_cuda(index: usize) -> Status;
    safe fn opcheck_poison_allocations(on: bool);
    fn opcheck_grad(
        outputs: *const *const C_tensor,
        upstream: *const *const C_tensor,
        output_count: usize,
        inputs: *const *const C_tensor,
        grads: *mut *mut C_tensor,
        input_count: usize,
    ) -> Status;
    fn opcheck_call_with_scalars(
        name: *const c_char,
        input: *const C_tensor,
        scalars: *const f64,
        count: usize,
        output: *mut *mut C_tensor,
    ) -> Status;
}

pub fn version() -> String {
    // SAFETY: the shim returns a string literal.
    let version = unsafe { CStr::from_ptr(opcheck_version()) };
    version.to_string_lossy().into_owned()
}

/// Registers the CUDA kernels. libtorch looks for them only once, so call this before all else.
pub fn load_cuda() -> Result<()> {
    opcheck_load_cuda().check()
}

pub fn use_full_precision() -> Result<()> {
    opcheck_use_full_precision().check()
}

pub fn synchronize_cuda(index: usize) -> Result<()> {
    opcheck_synchronize_cuda(index).check()
}

/// Runs `body` with libtorch's CPU allocator filling each new block with NaNs, if `on`.
pub fn with_poison<T>(on: bool, body: impl FnOnce() -> T) -> T {
    opcheck_poison_allocations(on);
    let result = body();
    opcheck_poison_allocations(false);
    result
}

/// An output that a backward pass starts from, and its gradient.
pub struct Root<'a> {
    pub output: &'a Tensor,
    pub upstream: &'a Tensor,
}

/// The gradient of each input, or `None` for one that the roots do not depend on.
///
/// Unlike the gradient of `(output * upstream).sum()`, this shows the backward kernel the
/// upstream's own strides.
pub fn grad(roots: &[Root], inputs: &[&Tensor]) -> Result<Vec<Option<Tensor>>> {
    let outputs: Vec<_> = roots.iter().map(|root| root.output.as_ptr()).collect();
    let upstream: Vec<_> = roots.iter().map(|root| root.upstream.as_ptr()).collect();
    let inputs: Vec<_> = inputs.iter().map(|input| input.as_ptr()).collect();
    let mut grads = vec![ptr::null_mut(); inputs.len()];
    // SAFETY: each array is as long as its count says, and the tensors are borrowed throughout.
    let status = unsafe {
        opcheck_grad(
            outputs.as_ptr(),
            upstream.as_ptr(),
            roots.len(),
            inputs.as_ptr(),
            grads.as_mut_ptr(),
            inputs.len(),
        )
    };
    status.check()?;
    let adopt = |grad: *mut C_tensor| {
        if grad.is_null() {
            return None;
        }
        // SAFETY: a pointer that is not null is to a new tensor, which nothing else owns.
        Some(unsafe { Tensor::from_ptr(grad) })
    };
    Ok(grads.into_iter().map(adopt).collect())
}

/// Calls an operator such as `aten::softplus`, whose optional scalars tch does not expose.
pub fn call_with_scalars(name: &CStr, input: &Tensor, scalars: &[f64]) -> Result<Tensor> {
    let mut output = ptr::null_mut();
    // SAFETY: every pointer is borrowed throughout, and `scalars` comes with its length.
    let status = unsafe {
        opcheck_call_with_scalars(
            name.as_ptr(),
            input.as_ptr(),
            scalars.as_ptr(),
            scalars.len(),
            &mut output,
        )
    };
    status.check()?;
    // SAFETY: on success `output` is a new tensor, which nothing else owns.
    Ok(unsafe { Tensor::from_ptr(output) })
}
