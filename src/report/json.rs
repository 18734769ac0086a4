//! The JSON report.

use serde::Serialize;

use crate::run::{Header, Outcome, Run, Summary};

const VERSION: u32 = 1;

#[derive(Serialize)]
struct Report<'a> {
    version: u32,
    opcheck: &'a str,
    #[serde(flatten)]
    header: &'a Header,
    summary: &'a Summary,
    cases: &'a [Outcome],
}

pub fn render(Run { header, outcomes, summary }: &Run) -> Result<String, String> {
    let report = Report {
        version: VERSION,
        opcheck: env!("CARGO_PKG_VERSION"),
        header,
        summary,
        cases: outcomes,
    };
    serde_json::to_string_pretty(&report).map(|text| text + "\n").map_err(|error| error.to_string())
}
