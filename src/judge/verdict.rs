//! What the judge says of one tensor. These types are part of the JSON report.

use schemars::JsonSchema;
use serde::{Deserialize, Deserializer, Serialize, Serializer};

use super::leaning::Leaning;
use super::picture::Picture;
use super::suspect::Suspicion;
use crate::tensor::TensorName;

/// A number that JSON spells as a string when it is not finite.
#[derive(Debug, Clone, Copy, Default, PartialEq)]
pub struct Figure(pub f64);

impl JsonSchema for Figure {
    fn schema_name() -> std::borrow::Cow<'static, str> {
        "Figure".into()
    }

    fn json_schema(_: &mut schemars::SchemaGenerator) -> schemars::Schema {
        schemars::json_schema!({"anyOf": [{"type": "number"}, {"enum": ["inf", "-inf", "nan"]}]})
    }
}

impl Serialize for Figure {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        if self.0.is_finite() {
            serializer.serialize_f64(self.0)
        } else {
            serializer.serialize_str(&self.0.to_string().to_lowercase())
        }
    }
}

impl<'de> Deserialize<'de> for Figure {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let value = serde_json::Value::deserialize(deserializer)?;
        let number = match &value {
            serde_json::Value::String(text) => text.parse().ok(),
            other => other.as_f64(),
        };
        match number {
            Some(number) => Ok(Self(number)),
            None => Err(serde::de::Error::custom("expected a number")),
        }
    }
}

#[derive(Debug, Clone, Copy, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
#[schemars(rename = "Standing")]
pub enum TensorStatus {
    Pass,
    Fail,
    /// None of the tensor's elements has a verdict.
    #[default]
    Unchecked,
}

#[derive(Debug, Clone, Default, Serialize, Deserialize, JsonSchema)]
pub struct Verdict {
    #[schemars(with = "String")]
    pub name: TensorName,
    pub status: TensorStatus,
    pub dtype: String,
    pub shape: Vec<usize>,
    /// The rule that the tensor was judged by.
    pub tolerance: String,
    pub elements: usize,
    /// Elements that are outside their tolerance.
    pub mismatched: usize,
    /// Elements about which rounding allows no statement.
    pub unjudged: usize,
    /// Elements that differ from the reference, but are another right answer at a kink.
    pub at_kinks: usize,
    /// Elements of a custom op that have wide room, because rounding can cross a kink before them.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub near_kinks: Option<usize>,
    pub max_abs: Figure,
    pub max_rel: Figure,
    pub mean_rel: Figure,
    /// The root mean square of the errors.
    pub rms: Figure,
    /// The root mean square of the expected values.
    pub scale: Figure,
    /// About how many independent errors are behind `rms`.
    pub independent: Figure,
    /// The largest share of its tolerance that an element took.
    pub used: Figure,
    /// The shares of the two whole-tensor allowances, under `auto`.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub whole: Option<Whole>,
    /// The smallest relative error that would have failed the tensor, had every element had it.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub sharpness: Option<Figure>,
    /// How `auto` came by the bound of a custom op.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub bound: Option<BoundSource>,
    /// The largest error in ulp, where a probe has swept the values of a dtype.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub max_ulp: Option<UlpError>,
    /// Of two dumps, the errors in roundings of the dtype.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub roundings: Option<Roundings>,
    /// How `rms` varies from run to run, if that was measured.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub variation: Option<Variation>,
    /// The length of the sums that `auto` allows for in a custom op, where the spec declares none.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub inferred_reduction: Option<usize>,
    /// Why the tensor failed, or has no verdict.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub message: Option<String>,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub worst: Vec<Element>,
    /// Patterns in the errors, and what would explain them.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub diagnosis: Vec<String>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub picture: Option<Picture>,
    #[serde(skip)]
    pub defect: Option<Defect>,
    /// The part whose errors lean too far, if one does.
    #[serde(skip)]
    pub leaning: Option<Leaning>,
    /// What has yet to be tried out before the diagnosis is complete.
    #[serde(skip)]
    pub suspicion: Option<Suspicion>,
}

#[derive(Debug, Clone, Copy, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum BoundSource {
    /// The rounding of each of the reference's steps was carried to its results.
    Traced,
    /// The reference's inputs were moved slightly.
    Shaken,
}

/// The error of a pointwise op at one input, in spacings of its dtype at the true result.
#[derive(Debug, Clone, Copy, Serialize, Deserialize, JsonSchema)]
pub struct UlpError {
    pub ulp: Figure,
    pub input: Figure,
}

/// One rounding is the dtype's unit roundoff, times the size of the value.
#[derive(Debug, Clone, Copy, Serialize, Deserialize, JsonSchema)]
pub struct Roundings {
    /// The root mean square of the errors, against that of the values.
    pub typical: Figure,
    /// The largest error, against its own value or a typical one, whichever is larger.
    pub largest: Figure,
}

/// A tensor's RMS error over several runs on the same inputs.
#[derive(Debug, Clone, Copy, Serialize, Deserialize, JsonSchema)]
pub struct Variation {
    pub runs: usize,
    pub mean: Figure,
    /// The standard deviation, which is 0 for a deterministic kernel.
    pub deviation: Figure,
}

/// The kind of a failure, by which the prober tells one fault from another.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub enum Defect {
    Missing,
    Shape,
    DType,
    /// An input that the kernel should have left alone.
    Changed,
    /// A write to memory that belongs to no element of an input.
    Stray,
    /// Bits that depend on the other rows of the batch.
    Batch,
    /// A NaN or an infinity where there should be none, or none where there should be one.
    Special,
    Values,
}

#[derive(Debug, Clone, Copy, Default, Serialize, Deserialize, JsonSchema)]
pub struct Whole {
    pub rms: Figure,
    pub bias: Figure,
}

#[derive(Debug, Clone, Serialize, Deserialize, JsonSchema)]
pub struct Element {
    pub index: Vec<usize>,
    pub got: Figure,
    pub expected: Figure,
    pub tolerance: Figure,
}

impl Verdict {
    /// A failure that needs no look at the values.
    pub fn broken(name: &TensorName, defect: Defect, message: String) -> Self {
        let unknown = Figure(f64::NAN);
        Self {
            name: name.clone(),
            status: TensorStatus::Fail,
            max_abs: unknown,
            max_rel: unknown,
            mean_rel: unknown,
            rms: unknown,
            used: unknown,
            message: Some(message),
            defect: Some(defect),
            ..Self::default()
        }
    }

    /// A tensor about which nothing can be said, for this reason.
    pub fn unchecked(name: &TensorName, why: &str) -> Self {
        Self {
            status: TensorStatus::Unchecked,
            defect: None,
            ..Self::broken(name, Defect::Values, why.into())
        }
    }

    /// The largest share of any allowance, whole-tensor ones included.
    pub fn share(&self) -> f64 {
        match self.whole {
            Some(whole) => self.used.0.max(whole.rms.0).max(whole.bias.0),
            None => self.used.0,
        }
    }
}
