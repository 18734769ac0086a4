//! What a worker's words show of its device. Libraries have no other way in common to tell.

use crate::case::{Address, Framework};
use crate::protocol::Ready;

/// PyTorch says this, once in a process, when an NPU or MPS lacks an op.
pub const CPU_FALLBACK: &str = "will fall back to run on the CPU";

const OUT_OF_MEMORY: &[&str] = &[
    "out of memory",
    "out_of_memory",
    "resource_exhausted",
    "alloc_failed",
    "failed to allocate memory",
    "can't allocate memory",
];
const DEVICE_ERRORS: &[&str] = &[
    "cuda error",
    "cuda_error",
    "cuda failure",
    "hip error",
    "triton error",
    "npu function error",
    "illegal memory access",
    "device-side assert",
];

fn mentions(message: &str, phrases: &[&str]) -> bool {
    let message = message.to_lowercase();
    phrases.iter().any(|phrase| message.contains(phrase))
}

pub fn is_out_of_memory(message: &str) -> bool {
    mentions(message, OUT_OF_MEMORY)
}

/// A kernel may use a device of its own accord, whatever its backend's is.
pub fn is_device_error(message: &str) -> bool {
    mentions(message, DEVICE_ERRORS)
}

/// Whether any error may have left a dead context, which the worker could not tell us of.
pub fn may_die_unseen(address: &Address, ready: &Ready) -> bool {
    match address.framework {
        Framework::C => true,
        // These wait for their device after an error, and say whether it still works.
        Framework::Torch | Framework::TorchCompile | Framework::Tinygrad => false,
        _ => !ready.device.is_empty() && !ready.device.to_lowercase().starts_with("cpu"),
    }
}
