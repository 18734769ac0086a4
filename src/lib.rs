//! opcheck verifies tensor operators and their gradients against a cached float64 reference.
//!
//! It is a command-line tool, and this library is its body. The README is the place to start.
//! [`worker`] is for writing a backend in Rust.

mod backend;
mod base;
mod capture;
mod case;
mod check;
mod cli;
mod engine;
#[cfg(any(test, fuzzing))]
#[doc(hidden)]
pub mod fuzz;
mod gate;
mod golden;
mod judge;
mod onnx;
mod ops;
mod outcome;
mod probe;
mod protocol;
mod report;
mod repro;
mod setup;
mod spec;
#[cfg(test)]
mod structure;
mod tensor;
pub mod worker;

pub use cli::main;

/// What `opcheck-libtorch` shares with this library. It is not part of the public API.
#[cfg(feature = "libtorch")]
#[doc(hidden)]
pub mod internal {
    pub mod protocol {
        pub use crate::protocol::*;
    }
}
