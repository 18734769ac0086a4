//! ONNX conformance: cases that bring their own model and expected outputs.

mod attempt;
mod case;
mod compare;
mod element;
mod proto;
mod subject;
mod suite;
mod task;
mod value;
mod wire;

pub use attempt::attempt;
pub use case::{Case, find};
pub use subject::Subject;
pub use suite::{MODELS, Suite};
pub use task::{OnnxTask, Origin};
