//! The JSON report.

use std::borrow::Cow;
use std::fs;
use std::path::Path;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::engine::Run;
use crate::gate::Gate;
use crate::outcome::{self, Comparison, Header, Operator, Outcome, Summary};

const VERSION: u64 = 1;

/// The report of an opcheck run. Later releases may add keys, and keep these.
#[derive(Serialize, Deserialize, JsonSchema)]
pub struct Report<'a> {
    version: u64,
    /// The version of opcheck that wrote it.
    opcheck: String,
    #[serde(flatten)]
    header: Cow<'a, Header>,
    summary: Cow<'a, Summary>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    gate: Option<Gate>,
    cases: Cow<'a, [Outcome]>,
    #[serde(default, skip_serializing_if = "<[_]>::is_empty")]
    comparisons: Cow<'a, [Comparison]>,
    /// Of ONNX cases: what they showed of each operator.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    coverage: Vec<Operator>,
}

impl<'a> Report<'a> {
    pub fn of(run: &'a Run) -> Self {
        Self {
            version: VERSION,
            opcheck: env!("CARGO_PKG_VERSION").into(),
            header: Cow::Borrowed(&run.header),
            summary: Cow::Borrowed(&run.summary),
            gate: run.gate.clone(),
            cases: Cow::Borrowed(&run.outcomes),
            comparisons: Cow::Borrowed(&run.comparisons),
            coverage: outcome::coverage(&run.outcomes),
        }
    }
}

pub fn render(run: &Run) -> Result<String, String> {
    serde_json::to_string_pretty(&Report::of(run))
        .map(|text| text + "\n")
        .map_err(|error| error.to_string())
}

pub fn schema() -> String {
    format!("{:#}\n", schemars::schema_for!(Report).as_value())
}

pub fn read(path: &Path) -> Result<Run, String> {
    #[derive(Deserialize)]
    struct Versioned {
        version: u64,
    }
    let refuse = |why: String| format!("cannot read the report {}: {why}", path.display());
    let bytes = fs::read(path).map_err(|error| refuse(error.to_string()))?;
    if let Ok(Versioned {
        version: version @ 2..,
    }) = serde_json::from_slice(&bytes)
    {
        return Err(refuse(format!(
            "it has version {version}, from a later opcheck"
        )));
    }
    let Report {
        header,
        summary,
        gate,
        cases,
        comparisons,
        ..
    } = serde_json::from_slice(&bytes).map_err(|error| refuse(error.to_string()))?;
    Ok(Run {
        header: header.into_owned(),
        outcomes: cases.into_owned(),
        summary: summary.into_owned(),
        gate,
        comparisons: comparisons.into_owned(),
    })
}
