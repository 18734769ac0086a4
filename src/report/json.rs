//! The JSON report.

use std::borrow::Cow;
use std::path::{Path, PathBuf};
use std::{fs, io};

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::engine::{ReportError, Run};
use crate::gate::Gate;
use crate::outcome::{self, Comparison, Header, Operator, Outcome, Summary};

const VERSION: u64 = 1;

#[derive(Debug, thiserror::Error)]
pub enum ReadError {
    #[error("cannot read the report {}: {source}", path.display())]
    Io { path: PathBuf, source: io::Error },
    #[error("cannot read the report {}: {source}", path.display())]
    Json {
        path: PathBuf,
        source: serde_json::Error,
    },
    #[error(
        "cannot read the report {}: it has version {version}, from a later opcheck",
        path.display()
    )]
    LaterVersion { path: PathBuf, version: u64 },
}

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

    pub fn into_run(self) -> Run {
        let mut outcomes = self.cases.into_owned();
        for outcome in &mut outcomes {
            outcome.restore_after_reading();
        }
        Run {
            header: self.header.into_owned(),
            outcomes,
            summary: self.summary.into_owned(),
            gate: self.gate,
            comparisons: self.comparisons.into_owned(),
        }
    }
}

pub fn render(run: &Run) -> Result<String, ReportError> {
    let json = serde_json::to_string_pretty(&Report::of(run))?;
    Ok(json + "\n")
}

pub fn schema() -> String {
    format!("{:#}\n", schemars::schema_for!(Report).as_value())
}

/// The one key that a report of any version is sure to have.
#[derive(Deserialize)]
struct Versioned {
    version: u64,
}

pub fn read(path: &Path) -> Result<Run, ReadError> {
    let bytes = fs::read(path).map_err(|source| ReadError::Io {
        path: path.into(),
        source,
    })?;
    if let Ok(Versioned { version }) = serde_json::from_slice(&bytes)
        && version > VERSION
    {
        return Err(ReadError::LaterVersion {
            path: path.into(),
            version,
        });
    }
    let report: Report = serde_json::from_slice(&bytes).map_err(|source| ReadError::Json {
        path: path.into(),
        source,
    })?;
    Ok(report.into_run())
}
