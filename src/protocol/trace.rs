//! The messages by which a reference is traced. `docs/auto.md` says what for.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

/// Makes a call one of a series on the same inputs, which begins with [`TracePass::Truth`].
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Trace {
    pub pass: TracePass,
    /// Picks the random errors.
    pub draw: u32,
    /// The case's dtype, and that of each floating input as a kernel gets it.
    pub dtype: String,
    pub dtypes: BTreeMap<String, String>,
    /// The coarsest floating dtype among the kernel's attributes.
    pub attribute_dtype: Option<String>,
    /// Only the reference's own answer is right for an exact element that lies on a kink.
    pub strict_kinks: bool,
    pub errors: TraceErrors,
    /// Every error is made this many times larger.
    pub gain: f64,
    /// If set, the elements near kinks are worked out after this call, from so many draws.
    pub concludes: Option<u32>,
    /// If the op quantises, the positions of the outputs that are floating codes. Such an output is
    /// returned as it was before its cast.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub codes: Option<Vec<usize>>,
    /// Values that replace the results of ops, each after the number of its op.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub pins: Vec<(u32, Vec<f64>)>,
}

#[derive(Debug, Clone, Copy, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum TracePass {
    /// Computes in float64 whatever the reference casts to. It ends any series.
    Wide,
    /// The same, and records the reference's ops.
    Truth,
    /// Adds errors, and measures how far they move the operands of kinks.
    Rounding,
    /// Adds errors, and measures nothing.
    Probe,
    /// Takes elements across the kinks that rounding can reach.
    Kinks,
}

/// The roundoffs of one draw, each 0 if that kind of error is left out.
#[derive(Debug, Clone, Copy, Default, Serialize, Deserialize)]
pub struct TraceErrors {
    pub pointwise: f64,
    pub sums: f64,
    /// Of the operands and the result of every op that computes.
    pub operands: f64,
    /// Whether tensors are rounded to 16 bits, where a kernel may do so.
    pub narrow: bool,
    /// Whether functions such as tanh are a GPU's approximations.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub fast: bool,
}

/// What a traced call showed, besides its results.
#[derive(Debug, Clone, Default, Serialize, Deserialize)]
pub struct Traced {
    /// The most terms in a sum of the forward pass, and of either pass.
    pub longest_forward_sum: usize,
    pub longest_sum: usize,
    pub has_kinks: bool,
    /// In the reply to a call that `concludes`: whether any element is within reach of a kink.
    pub near_kinks: bool,
    /// The ops that are no part of the framework, whose operands were shaken.
    pub extensions: Vec<String>,
    /// With `codes`: for each output, the number of the op that gives just its values, if one does.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub writers: Vec<Option<u32>>,
    /// The positions of those outputs whose op is a cast to 16 bits.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub narrowed: Vec<usize>,
}
