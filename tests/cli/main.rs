//! Tests that drive the real binary against real backends.

mod auto;
mod backends;
mod capture;
mod catalog;
mod compare;
mod custom;
mod expect;
mod faults;
mod files;
mod frameworks;
mod gate;
mod goldens;
mod native;
mod onnx;
mod output;
mod packages;
mod probe;
mod released;
mod reports;
mod rules;
mod services;
mod snapshots;
mod specs;
mod support;
mod tools;
mod verdicts;
