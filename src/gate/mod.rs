//! What a CI run's verdicts are compared with: expectations, and a baseline of error figures.

mod baseline;
mod compare;
mod entry;
pub mod expect;
mod noise;
mod patterns;
pub mod record;

pub use baseline::{Baseline, BaselineError};
pub use compare::{BlindSpot, Change, ChangeKind, Gate};
pub use noise::is_blind_unless_measured;
