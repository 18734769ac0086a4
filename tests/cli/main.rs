//! Tests that drive the real binary against real backends.

mod onnx;
mod support;
