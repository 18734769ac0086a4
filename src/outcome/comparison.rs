//! How several backends' results for one tensor compare. These types are part of the JSON report.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::judge::Figure;

/// A level of Ascend's dual benchmark, from the most lenient on.
#[derive(Debug, Clone, Copy, PartialEq, PartialOrd, Serialize, Deserialize, JsonSchema)]
pub enum Level {
    L0,
    L1,
    L2,
}

impl Level {
    /// The most that the largest relative, the mean relative and the RMS error may be, as
    /// multiples of the peer's.
    pub fn limits(self) -> [f64; 3] {
        match self {
            Self::L0 => [10.0, 2.0, 2.0],
            Self::L1 => [5.0, 1.5, 1.5],
            Self::L2 => [2.0, 1.2, 1.2],
        }
    }
}

/// One tensor of one case, across the backends that returned it.
#[derive(Debug, Clone, Serialize, Deserialize, JsonSchema)]
pub struct Comparison {
    pub id: String,
    pub tensor: String,
    /// The backend with the least RMS error, unless several share it.
    pub closest: Option<String>,
    pub pairs: Vec<Pair>,
    /// The level that `--dual` asks of each backend against the first.
    pub required: Option<Level>,
}

#[derive(Debug, Clone, Serialize, Deserialize, JsonSchema)]
pub struct Pair {
    pub peer: String,
    pub backend: String,
    pub identical: bool,
    /// The largest difference between the two.
    pub max_abs: Figure,
    /// The backend's largest relative, mean relative and RMS error, as multiples of the peer's.
    pub ratios: [Figure; 3],
    /// The strictest level that the ratios meet.
    pub level: Option<Level>,
    /// Whether the peer is the first backend, which `--dual` holds the others to.
    pub benchmark: bool,
}

impl Comparison {
    pub fn misses_level(&self) -> bool {
        self.pairs
            .iter()
            .any(|pair| pair.benchmark && pair.level < self.required)
    }
}
