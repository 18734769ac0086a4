//! Tests that drive the real binary against real backends.

mod auto;
mod backends;
mod capture;
mod catalog;
mod compare;
mod custom;
mod expect;
mod gate;
mod goldens;
mod onnx;
mod output;
mod probe;
mod reports;
mod rules;
mod specs;
mod support;
