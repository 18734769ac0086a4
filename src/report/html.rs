//! The HTML report: one file that holds the JSON report and a script to show it.

use super::json::Report;
use crate::engine::{ReportError, Run};

const PAGE: &str = include_str!("html/page.html");
const STYLE: &str = include_str!("html/style.css");
const SCRIPT: &str = concat!(
    include_str!("html/script.js"),
    include_str!("html/layers.js")
);

pub fn render(run: &Run) -> Result<String, ReportError> {
    let json = serde_json::to_string(&Report::of(run))?;
    // With no `<` in it, the data cannot end its element.
    let data = json.replace('<', "\\u003c");
    // The data goes in last, so that it is never searched for a placeholder.
    Ok(PAGE
        .replacen("/*STYLE*/", STYLE, 1)
        .replacen("/*SCRIPT*/", SCRIPT, 1)
        .replacen("/*DATA*/", &data, 1))
}
