//! opcheck verifies tensor operators and their gradients against a cached float64 reference.
//!
//! It is a command-line tool, and this library is its body. The README is the place to start.

mod backend;
mod bound;
mod capture;
mod case;
mod cli;
mod digest;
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
mod spec;
mod tensor;
mod words;

pub use cli::main;
