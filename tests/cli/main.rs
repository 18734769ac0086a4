//! Tests that drive the real binary against real backends.

mod support;
