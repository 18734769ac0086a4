//! The engine.

mod events;

pub use events::{Audience, Event, ReportError, Reporter, Run};
