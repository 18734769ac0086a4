//! ONNX conformance: cases that bring their own model and expected outputs.

mod attempt;
mod case;
mod compare;
mod coverage;
mod element;
mod proto;
mod subject;
mod suite;
mod value;
mod wire;

pub use attempt::attempt;
pub use case::{Case, find};
pub use coverage::{Operator, Seen, coverage};
pub use subject::{Subject, Use};
pub use suite::{MODELS, Suite};
