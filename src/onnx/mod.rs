//! ONNX conformance: cases that bring their own model and expected outputs.

mod attempt;
mod case;
mod compare;
mod element;
mod error;
mod find;
mod proto;
mod read;
mod saved;
mod subject;
mod suite;
mod task;
mod value;
mod wire;

pub use attempt::attempt;
pub use case::Case;
pub use error::CaseError;
pub use find::find_cases;
pub use saved::{SavedValue, save_outputs};
pub use subject::Subject;
pub use suite::{MODELS, Suite};
pub use task::{OnnxTask, Origin};
