//! The `auto` bound: how far rounding can take a sound kernel from the truth, element by element.
//! `docs/auto.md` gives the formula and its reasons.
//!
//! A model runs when a golden is made. It counts error in units of roundoff, so that one stored
//! bound serves whatever precision a spec declares later.
//!
//! # Writing a model
//!
//! A [`Model`] reads the op's inputs from a [`ModelContext`] and returns [`Bounds`]: the [`Errors`]
//! of each output and gradient. Most ops fit a model that is already here:
//!
//! | the op | use |
//! |---|---|
//! | applies a function to each element | [`pointwise::unary`], or [`pointwise::Pieces`] if it has corners |
//! | combines operands that broadcast | [`elementwise::Elementwise`] |
//! | only selects or moves data | [`selection::model`] |
//! | is a sum of products | [`linear::Linear`] |
//! | reduces or scans along axes | [`lanes::Lanes`], with [`Arith::sum`] |
//!
//! For any other, write the textbook formula on [`Approx`] numbers, which count their own
//! roundings, and gather the elements with [`Errors::collect`]. Then go through the ways in which a
//! sound kernel may depart from that formula:
//!
//! - It keeps an intermediate in a tensor: [`Arith::stored`].
//! - It uses a formula that rounds more: [`Approx::rounded`], or [`Approx::blurred`] if that one
//!   cancels.
//! - It uses either of two formulas: [`Approx::widest`].
//! - It may overflow, or the mathematics has no answer: [`Approx::UNKNOWN`] or [`Approx::WAIVED`].
//!
//! Leave out the last rounding, to the result's dtype: every tolerance has it already. Allow only
//! what a sound kernel does, since any more room hides faults. Raise [`REVISION`] when a model
//! changes.

pub mod approx;
pub mod codes;
mod context;
pub mod elementwise;
mod errors;
pub mod extra;
pub mod fast;
mod fit;
pub mod lanes;
pub mod lean;
pub mod linear;
pub mod plane;
pub mod pointwise;
pub mod precision;
pub mod running;
pub mod selection;
pub mod sensitivity;
mod spread;
pub mod steadiness;
pub mod steps;
pub mod sum;
pub mod texture;
pub mod ties;
pub mod traced;

pub use approx::{Approx, Arith};
pub use context::{ModelContext, Operand, Results, Tensors};
pub use errors::{BoundParams, Bounds, ErrorKind, Errors};

use crate::protocol::CallError;

/// Raised whenever a model changes, which makes stored goldens stale.
pub const REVISION: u32 = 4;

/// The models count to first order, for one textbook algorithm. This factor covers the others.
pub const SAFETY: f64 = 2.0;

/// A working error that waives the verdict even on an output that should be NaN or infinite.
/// Any other error that is not finite waives it only on finite outputs and on gradients, because
/// arithmetic on a NaN gives such errors by itself, and a NaN must not go missing.
pub const NO_VERDICT: f64 = f64::NEG_INFINITY;

/// An op's error model. It fails only if it runs the reference again, and that fails.
pub type Model = fn(&mut ModelContext) -> Result<Bounds, CallError>;
