//! What a CI run holds its verdicts against: expectations, and a baseline of error figures.

mod baseline;
pub mod expect;
mod noise;
pub mod record;

pub use baseline::{Baseline, Change, ChangeKind, Gate};
