//! opcheck verifies tensor operators and their gradients against a cached float64 reference.
//!
//! It is a command-line tool, and this library is its body. The README is the place to start.
//! [`worker`] is for writing a backend in Rust.

mod backend;
mod bound;
mod capture;
mod case;
mod cli;
mod digest;
#[cfg(any(test, fuzzing))]
#[doc(hidden)]
pub mod fuzz;
mod gate;
mod golden;
mod interrupt;
mod judge;
mod memory;
mod onnx;
mod ops;
mod paths;
mod probe;
mod protocol;
mod report;
mod repro;
mod run;
mod setup;
mod spec;
mod tensor;
mod words;
pub mod worker;

pub use cli::main;
