//! The ways in which a worker can surround a call with other passes.

use serde::{Deserialize, Serialize};

/// Passes on other data, which must not change a call's results.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Sequence {
    /// The very same tensors were used before, with other contents.
    Refilled,
    /// The results are read only after another call.
    Kept,
    /// Another forward pass comes between the forward and the backward pass.
    Interleaved,
    /// The backward pass is the second over its graph.
    BackwardTwice,
}

impl Sequence {
    pub const ALL: [Self; 4] = [
        Self::Refilled,
        Self::Kept,
        Self::Interleaved,
        Self::BackwardTwice,
    ];

    /// Its name in a spec, and in the protocol.
    pub fn word(self) -> &'static str {
        match self {
            Self::Refilled => "refilled",
            Self::Kept => "kept",
            Self::Interleaved => "interleaved",
            Self::BackwardTwice => "backward_twice",
        }
    }

    pub fn needs_gradients(self) -> bool {
        matches!(self, Self::Interleaved | Self::BackwardTwice)
    }
}

/// A call's sequence, and where the data of its other passes lies.
#[derive(Debug, Clone, Copy, Serialize, Deserialize)]
pub struct SequenceRequest {
    pub kind: Sequence,
    /// Each tensor's other contents lie this many bytes after its own.
    pub shift: usize,
}
