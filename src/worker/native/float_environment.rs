//! Keeps one call's rounding mode and flush-to-zero flag from reaching the next.

use std::ffi::c_int;

/// Larger than `fenv_t` on every platform, and as strictly aligned.
type Buffer = [u128; 8];

unsafe extern "C" {
    fn fegetenv(environment: *mut Buffer) -> c_int;
    fn fesetenv(environment: *const Buffer) -> c_int;
}

/// The floating-point environment of this thread. Dropping this puts it back.
pub struct Saved(Buffer);

impl Saved {
    pub fn now() -> Self {
        let mut saved = Buffer::default();
        // SAFETY: the buffer has room for an `fenv_t`.
        unsafe { fegetenv(&mut saved) };
        Self(saved)
    }
}

impl Drop for Saved {
    fn drop(&mut self) {
        // SAFETY: `fegetenv` filled the buffer.
        unsafe { fesetenv(&self.0) };
    }
}
